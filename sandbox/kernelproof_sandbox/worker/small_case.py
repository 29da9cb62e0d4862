"""Looks for bad accesses and data races in the small case of a large problem that failed on a GPU.

The emulator comes first, since it needs no GPU. The sanitizer is for what it cannot run.
"""

import contextlib
import dataclasses
from collections.abc import Callable

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.report import EarlyVerdict, Report
from kernelproof_sandbox.common.sizes import resize
from kernelproof_sandbox.protocol import Finding, Job, Result
from kernelproof_sandbox.worker.context import Context
from kernelproof_sandbox.worker.profiling.nvidia_tools import (
    FOLLOW_UP_CHECKERS,
    may_be_memory_fault,
    sanitize,
)
from kernelproof_sandbox.worker.trial import hold_device

_EMULATION_S = 10
_FAULTS = (Code.OUT_OF_BOUNDS, Code.MISALIGNED, Code.DEADLOCK, Code.RACE, Code.UNWRITTEN_MEMORY)


def follow_up_small_case(
    job: Job, context: Context, report: Report, run_job: Callable[[Job], Result]
) -> None:
    """Adds the faults found at the smaller sizes to the report. Its verdict stays as it is."""
    sizes = report.suspect.sizes if report.suspect else {}
    wanted = job.options.sanitize_failures and job.tool != "run_sanitizer"
    if not (sizes and wanted and may_be_memory_fault(report)):
        return
    context.stopwatch.begin("emulation")
    if (faults := emulate_small_case(job, sizes, run_job)) is not None:
        known = {finding.code for finding in report.findings if finding.severity == "error"}
        report.add_causes([fault for fault in faults if fault.code not in known], sizes)
    elif report.kernel_names:
        sanitize(context, hold_device(context), report, FOLLOW_UP_CHECKERS)


def emulate_small_case(
    job: Job, sizes: dict[str, int], run_job: Callable[[Job], Result]
) -> list[Finding] | None:
    """Returns the faults that the emulator finds, or None if it cannot run the kernel."""
    options = dataclasses.replace(
        job.options, device="cpu", gpu_type=None, baseline="eager", timeout_s=_EMULATION_S
    )
    reference = resize(job.reference_code, sizes)
    with contextlib.suppress(EarlyVerdict):
        result = run_job(Job("run_correctness", job.kernel_code, reference, options, job.files))
        faults = [f for f in result.findings if f.code in _FAULTS and f.severity == "error"]
        if faults or result.verdict in ("correct", "incorrect"):
            return faults
    return None
