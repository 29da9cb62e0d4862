"""Decides whether other trials on the same device may have caused a trial's failure."""

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.report import Report
from kernelproof_sandbox.worker.supervisor import Execution

# A kernel that ignores a failed allocation may give any wrong answer once memory is this full.
_TIGHT_MEMORY_SHARE = 0.9
_SIGNS_OF_INTERFERENCE = (
    *(Code.TIME_LIMIT, Code.REFERENCE_TIMEOUT, Code.OUT_OF_MEMORY),
    *(Code.DEVICE_FAULT, Code.DEVICE_FAILED, Code.CRASHED, Code.REFERENCE_FAILED),
    *(Code.PATCHED_TIMER, Code.BASELINE_FAILED, Code.CONTENDED_GPU),
)


class MustRunAlone(Exception):
    """The trial's result cannot be trusted until it has run with the device to itself."""


def raise_if_neighbours_may_be_at_fault(run: Execution, report: Report) -> Report:
    """Raises `MustRunAlone` if a neighbour's fault, memory or work could explain the report."""
    if run.context.turns and report.has(Code.GPU_MEMORY):
        raise MustRunAlone  # only then does the judge fall back to the host's memory
    if run.context.had_neighbours:
        total = run.gpu.properties.total_memory if run.gpu else 0
        was_tight = run.gpu_bytes_most > _TIGHT_MEMORY_SHARE * total
        if report.has(*_SIGNS_OF_INTERFERENCE) or (was_tight and report.verdict != "correct"):
            raise MustRunAlone
    return report
