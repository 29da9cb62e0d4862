"""Turns the failures and faults that a candidate reports into findings and verdicts."""

from kernelproof_sandbox.common.findings import FINDINGS, Code
from kernelproof_sandbox.common.messages import Failure, Fault, Hint, HostTensor
from kernelproof_sandbox.common.report import EarlyVerdict, verdict_for
from kernelproof_sandbox.common.runtime_hints import find_hint
from kernelproof_sandbox.protocol import Finding

TEXT_LIMIT = 1000
# The whole message for a failure of these kinds. `{}` stands for the candidate's own text.
_MESSAGES: dict[str, str] = {
    Code.CALLS_REFERENCE: "The kernel uses the reference's `Model`, which is not available to it. "
    "Derive ModelNew from torch.nn.Module and compute the result yourself.",
    Code.MISSING_MODEL: "The file ran, but left no class named ModelNew.",
    Code.NOT_PLAIN_TENSOR: "{}. Return plain tensors that already hold their values.",
    Code.PATCHED_TIMER: "The kernel replaced {}, on which timing relies.",
    Code.BACKGROUND_WORK: "Another thread called `{}` after forward had returned. "
    "All work must be started before forward returns.",
    Code.NO_GRADIENT: "`backward` is set, but {} has no gradient. "
    "Wrap the kernel in a torch.autograd.Function.",
    Code.UNSUPPORTED_FEATURE: "{}",
    Code.COMPILE_FAILED: "{}",
}
# The other kinds of fault are named as their findings are.
_FAULT_CODES = {"lost_update": Code.RACE, "unset_shared": Code.UNWRITTEN_MEMORY}


def verdict_for_failure(failure: Failure, launch_findings: list[Finding]) -> EarlyVerdict:
    """Gives the verdict for a failure. A failed launch is named before the exception it caused."""
    text = failure.message[:TEXT_LIMIT]
    if failure.kind == "unsupported":
        return _unsupported(text)
    code = FINDINGS[failure.kind]
    if code in _MESSAGES:
        return verdict_for(code, _MESSAGES[code].format(text), failure.line)
    message = " ".join(filter(None, [text, find_hint(text)]))
    causes = [_host_tensor_finding(failure.host_tensor)] if failure.host_tensor else []
    return EarlyVerdict(*causes, *launch_findings, code.finding(message, failure.line))


def _host_tensor_finding(call: HostTensor) -> Finding:
    message = (
        f"Before the GPU's fault, `{call.function}` was given tensors on the GPU together with "
        f"data on the CPU, in argument {call.arguments}. A kernel cannot read that. Make it a "
        "parameter or a buffer, so that it moves with the model, or create it on the GPU."
    )
    return Code.HOST_TENSOR.finding(message[:TEXT_LIMIT], call.line)


def verdict_for_fault(fault: Fault) -> EarlyVerdict:
    """Gives the verdict for a fault that an emulator found, other than a data race."""
    if fault.kind == "unsupported":
        return _unsupported(fault.message[:TEXT_LIMIT])
    if fault.kind == "too_large":
        return verdict_for(
            Code.TOO_LARGE,
            f"The problem is too large to emulate in time: {fault.message[:TEXT_LIMIT]} "
            "Use smaller sizes, fewer `num_checks`, a longer `timeout_s`, or a GPU.",
        )
    return EarlyVerdict(fault_finding(fault))


def _unsupported(feature: str) -> EarlyVerdict:
    message = f"The CPU emulator does not support {feature.rstrip('.')}. Check this on a GPU."
    return verdict_for(Code.UNSUPPORTED_FEATURE, message)


def hint_finding(hint: Hint) -> Finding:
    message = f"In `{hint.kernel}`: {hint.message}"[:TEXT_LIMIT]
    if hint.kind == "unused_input":
        return Code.UNUSED_INPUT.finding(message)
    return Code.PRECISION_HINT.finding(message)


def fault_finding(fault: Fault) -> Finding:
    message = f"In `{fault.kernel}`: {fault.message}"[:TEXT_LIMIT]
    return (_FAULT_CODES.get(fault.kind) or FINDINGS[fault.kind]).finding(message, fault.line)
