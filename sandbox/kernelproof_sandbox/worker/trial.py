"""Takes one trial through its steps: the first pass and builds, then the judge on a device."""

import contextlib
import dataclasses
from collections.abc import Iterator

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.report import EarlyVerdict, Report, baseline_verdict, verdict_for
from kernelproof_sandbox.isolation.policy import ConfinementError
from kernelproof_sandbox.languages.cuda.compile.resources import describe_resources
from kernelproof_sandbox.worker.context import Context
from kernelproof_sandbox.worker.first_pass import discover_and_build
from kernelproof_sandbox.worker.gpu.gpus import Gpu, GpuDisabled, health_check
from kernelproof_sandbox.worker.gpu.leases import lease
from kernelproof_sandbox.worker.gpu.timing_cores import find_timing_cpu
from kernelproof_sandbox.worker.gpu.turns import Turns
from kernelproof_sandbox.worker.neighbours import MustRunAlone
from kernelproof_sandbox.worker.supervisor import (
    NeedsBuild,
    ReferenceCrashedOnInputKind,
    run_judge_and_candidate,
)
from kernelproof_sandbox.worker.verdict import VERDICT_STEPS, raise_if_disk_is_full


def run_trial(context: Context) -> Report:
    context.progress("building", "Looking for builds")
    try:
        warnings = discover_and_build(context)
        if context.setup.tool == "run_compile":
            _require_something_built(context)
            log = f"{context.builds.log}\n{context.logs.get('kernel', '')}"  # Triton's is there
            return Report("compiled", findings=[*warnings, *describe_resources(log)])
        if context.setup.options.baseline == "kernel":  # a reference rarely has builds
            _build_baseline(context)
        report = _judge_until_done(context)
    except EarlyVerdict as early:
        return raise_if_disk_is_full(context, early.write_to_report())
    if report.compile_s is not None:
        context.builds.note_compiled_in_candidate(report.compile_s)
    _add_compiler_hints(report)
    return report


def _build_baseline(context: Context) -> None:
    """Builds what the baseline's process asks for, if there is one."""
    if not (baseline := context.baseline):
        return
    try:
        discover_and_build(baseline)
    except EarlyVerdict as early:
        raise baseline_verdict(early) from None
    if context.backend == "cpu" and baseline.builds.needs_gpu:
        raise verdict_for(Code.BASELINE_FAILED, "The baseline kernel needs a GPU to be timed.")


def _require_something_built(context: Context) -> None:
    if context.builds.record is None and context.builds.other_languages:
        raise verdict_for(Code.NOTHING_BUILT, "A call of forward on zeros compiled no kernel.")
    if context.builds.record is None:
        raise verdict_for(
            Code.NOTHING_BUILT,
            "Importing the file and constructing ModelNew called no `load_inline`, so nothing was "
            "compiled. A build inside forward needs run_correctness.",
        )


def _judge_until_done(context: Context) -> Report:
    """Runs the judge, and again after a late build, a crash on one input kind or interference."""
    while True:
        try:
            with hold_device(context) as gpu:
                context.progress("running", "Running the kernel")
                context.stopwatch.begin("start")
                return _judge_once(context, gpu)
        except MustRunAlone:
            context.trials_per_device = 1
        except NeedsBuild:
            context.stopwatch.begin("build")
            context.builds.build_pending(context.cancel, lambda t: context.progress("building", t))
            if context.baseline and context.baseline.builds.pending:
                _build_baseline(context)
        except ReferenceCrashedOnInputKind as crash:
            skipped = [*context.setup.skipped_kinds, *crash.args]
            context.setup = dataclasses.replace(context.setup, skipped_kinds=skipped)


def _judge_once(context: Context, gpu: Gpu | None) -> Report:
    if gpu and gpu.fault:
        raise GpuDisabled(gpu.fault)
    try:
        run, report = run_judge_and_candidate(context, gpu)
    except ConfinementError:
        if gpu:
            health_check(gpu)
        raise
    for step in VERDICT_STEPS:
        report = step(run, report)
    if (held := run.gpu_bytes_before) and report.benchmark and not context.had_neighbours:
        message = f"Another process holds {held >> 20} MiB of the GPU; times may be off."
        report.add(Code.CONTENDED_GPU.finding(message))
    return report


@contextlib.contextmanager
def hold_device(context: Context) -> Iterator[Gpu | None]:
    """Locks a GPU for the block, or the CPU if the trial is timed there."""
    by_uuid = {gpu.uuid: gpu for gpu in context.gpus}
    if by_uuid:
        context.progress("running", "Waiting for a GPU")
    with contextlib.ExitStack() as stack:
        name, context.turns = "cpu", None
        if by_uuid or (context.backend == "cpu" and context.setup.is_timed):
            with context.stopwatch.counting("queue"):
                at_once = context.trials_per_device
                name = stack.enter_context(lease([*by_uuid] or [name], context.cancel, at_once))
                if at_once > 1:
                    turns = stack.enter_context(contextlib.closing(Turns(name, context.cancel)))
                    turns.begin_start(by_uuid.get(name))
                    context.turns = turns
        gpu = by_uuid.get(name)
        context.setup = dataclasses.replace(
            context.setup,
            shares_device=bool(context.turns),
            timing_cpu=find_timing_cpu(gpu, context.timing_cores) if gpu else None,
        )
        yield gpu


def _add_compiler_hints(report: Report) -> None:
    """Adds what a language's compiler noticed to a wrong answer, unless a probe said more."""
    causes = {finding.code for finding in report.findings if finding.severity == "error"}
    adds_something: dict[str, bool] = {
        Code.PRECISION_HINT: causes <= {Code.WRONG_VALUES, Code.ROUNDING_ERROR},
        Code.UNUSED_INPUT: Code.UNUSED_PARAMETER not in causes,
    }
    if Code.WRONG_VALUES in causes:
        report.findings += [hint for hint in report.hints if adds_something[hint.code]]
