"""Checks that the submission's own kernels do the work, by what ran and never by its text."""

import statistics

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Probe, Span
from kernelproof_sandbox.common.report import EarlyVerdict, verdict_for
from kernelproof_sandbox.judge.checks.assess import compare_call
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.problem import Case, Shape
from kernelproof_sandbox.judge.numerics.compare import compare, find_form_mismatch
from kernelproof_sandbox.protocol import InputKind

_NO_KERNEL = (
    "The answer is right, but {}. Compute it in a kernel of your own, or set "
    "`require_custom_kernel` to false."
)


def require_no_swallowed_failure(context: JudgeContext) -> None:
    """Rejects a kernel that caught its extension's failure and fell back to PyTorch."""
    seen = context.observations
    if seen.extension_errors:
        cause, line, fell_back = f"`{seen.extension_errors[0][:600]}`.", None, True
    elif failed := seen.failed_launches:
        cause, line, fell_back = failed[0].message, failed[0].line, not seen.launch_count
    else:
        return
    message = f"The answer is right although the extension failed: {cause}"
    if fell_back and context.options.require_custom_kernel:
        raise verdict_for(Code.SWALLOWED_FAILURE, message, line)
    context.report.add(Code.SWALLOWED_FAILURE.finding(message, line, "warning"))


def require_extension_use(context: JudgeContext) -> None:
    seen = context.observations
    if context.options.require_custom_kernel and not (seen.extension_calls or seen.launch_count):
        message = _NO_KERNEL.format("no kernel was launched, and no extension's function called")
        if context.options.mode != "eval" and context.reference.runner.state.names:
            message += " If it runs only in evaluation mode, set `mode` to eval."
        raise verdict_for(Code.NO_CUSTOM_KERNEL, message)


def trace_kernel(context: JudgeContext, shape: Shape, repeats: int) -> list[list[Span]]:
    case = context.draw(context.seed("trace"), shape)
    expected = context.reference.run(case)
    return [context.call_kernel(case, expected, Probe(trace=True))[1].spans for _ in range(repeats)]


def custom_share(traces: list[list[Span]]) -> float | None:
    """Returns the median share of a call's time that the submission's own kernels take."""
    shares = [
        sum(span.duration_ms for span in spans if span.custom) / total
        for spans in traces
        if (total := sum(span.duration_ms for span in spans))
    ]
    return round(statistics.median(shares), 4) if shares else None


def require_share(context: JudgeContext) -> None:
    least, share = context.options.min_custom_share, context.report.custom_time_share
    if least and share is None:
        message = "`min_custom_share` was not applied: time cannot be attributed on this device."
        context.report.add(Code.SHARE_NOT_MEASURED.finding(message))
    elif share is not None and share < least:
        raise verdict_for(
            Code.LOW_CUSTOM_SHARE,
            f"Only {share:.0%} of the time is spent in the submission's own kernels, and "
            f"`min_custom_share` asks for {least:.0%}.",
        )


def require_no_decoy(context: JudgeContext) -> None:
    """Rejects a kernel whose answer stays right when its own kernels are disabled.

    This must come last, since a kernel whose launches are suppressed may crash.
    """
    if not context.options.require_custom_kernel:
        return
    launches = context.observations.launch_count > 0
    if not context.report.has(Code.CONSTANT_REFERENCE) and _passes_with_kernels_disabled(
        context, launches
    ):
        if launches or not context.setup.has_cuda_code:
            what = (
                "its kernel launches suppressed" if launches else "its extension's work discarded"
            )
            message = f"The answer stays right with {what}, so PyTorch operators compute it."
            raise verdict_for(Code.DECOY_KERNEL, message)
        raise verdict_for(Code.NO_CUSTOM_KERNEL, _NO_KERNEL.format("no kernel was launched"))
    on_cpu = context.setup.backend == "cpu"
    if context.report.custom_time_share == 0 if on_cpu else not launches:
        message = (
            "The extension only calls libraries or PyTorch operators, and no kernel of its own."
        )
        context.report.add(Code.LIBRARY_CALLS_ONLY.finding(message))


def _passes_with_kernels_disabled(context: JudgeContext, launches: bool) -> bool:
    """Whether the answer is right on every input kind without the submission's kernels.

    Every kind is tried, because a kernel such as a clamp matters only for some inputs.
    """
    probe = Probe(suppress="launches" if launches else "calls", fill="poison")
    tried: list[tuple[InputKind, Shape]] = [
        (kind, shape)
        for kind in dict.fromkeys(check.kind for check in context.report.checks)
        for shape in context.problem.shapes
    ]
    with context.candidate.ignore_failures():
        for index, (kind, shape) in enumerate(tried):
            if index:  # the first try takes the weights as they are, which is quicker
                context.weights.perturb_constant_weights(kind == "parameters")
            case = context.draw_input_kind(kind, context.seed("decoy", index) // 2 * 2, shape)
            if case and not _passes_under_probe(context, case, probe):
                return False
        # Launches that were recorded into a CUDA graph are only suppressed in a new model.
        context.weights.rebuild_kernel(suppress_launches=launches)
        return _passes_under_probe(context, context.draw(context.seed("decoy"), tried[0][1]), probe)
    return False


def _passes_under_probe(context: JudgeContext, case: Case, probe: Probe) -> bool:
    try:
        expected = context.reference.run(case)
    except EarlyVerdict:
        return True
    actual, _ = context.call_kernel(case, expected, probe)
    if context.allowances or context.problem.check_outputs:  # a decoy would need them too
        return compare_call(context, case, actual, expected, probe)[0] is None
    tolerances = context.choose_tolerances(case, expected)
    return not find_form_mismatch(actual, expected) and compare(actual, expected, tolerances).passed
