"""Adds what NVIDIA's sanitizer and profiler find to a report.

A tool that is missing or fails to run adds a note. It never fails the trial.
"""

import dataclasses
import functools
import shutil
from contextlib import AbstractContextManager, nullcontext
from pathlib import PurePath

from kernelproof_sandbox.build.toolchain import find_cuda
from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.report import EarlyVerdict, Report
from kernelproof_sandbox.common.sizes import describe_sizes
from kernelproof_sandbox.common.source_map import source_line
from kernelproof_sandbox.common.submission import KERNEL_FILE
from kernelproof_sandbox.worker.context import Context
from kernelproof_sandbox.worker.gpu.gpus import Gpu
from kernelproof_sandbox.worker.profiling import counters, sanitizer
from kernelproof_sandbox.worker.profiling.advice import add_advice
from kernelproof_sandbox.worker.profiling.replay import replay_under_tools

# Of the GPU's time, when the sanitizer was not asked for. CUDA takes long to start under it.
_MOST_DIAGNOSIS_S, _START_S, _LEAST_TIMEOUT_S = 5.0, 2.4, 1.0
FOLLOW_UP_CHECKERS = ("memcheck", "racecheck")
_ALL_CHECKERS = (*FOLLOW_UP_CHECKERS, "synccheck")
# Neither a memory error nor a data race would explain a wrong answer better than one of these.
_EXPLAINED = (
    *(Code.UNWRITTEN_MEMORY, Code.DIFFERENT_STEP, Code.UNUSED_PARAMETER, Code.EXTRA_PARAMETER),
    *(Code.TRANSPOSED_PARAMETER, Code.PERMUTED_OUTPUT, Code.CONSTANT_FACTOR, Code.CONSTANT_OFFSET),
    *(Code.ROUNDING_ERROR, Code.WRONG_WHEN_TIMED),
)


def run_nvidia_tools(context: Context, gpu: Gpu | None, report: Report) -> Report:
    """Adds the sanitizer's findings, or the profiler's counters and advice, to the report."""
    if gpu and report.kernel_names and report.suspect:
        if checkers := _choose_checkers(context, report):
            sanitize(context, nullcontext(gpu), report, checkers)
        elif report.profile and counters.choose_launches(report.profile, report.benchmark):
            _collect_ncu_counters(context, gpu, report)
    if report.profile:
        report.profile = add_advice(report.profile, context.setup.device, report.benchmark)
    if context.setup.tool == "run_sanitizer" and report.verdict == "correct":
        _report_sanitizer_coverage(context, report)
    return report


def may_be_memory_fault(report: Report) -> bool:
    """Whether a bad access or a data race could be the cause of the report's wrong answer."""
    unexplained = report.has(Code.WRONG_VALUES) and not report.has(*_EXPLAINED)
    return unexplained or report.has(Code.NONDETERMINISTIC)


@functools.cache
def find_tool(name: str) -> str | None:
    """Finds one of NVIDIA's programs on PATH, or in the toolkit that builds use."""
    cuda = find_cuda()
    return shutil.which(name) or (shutil.which(name, path=cuda.home / "bin") if cuda else None)


def _choose_checkers(context: Context, report: Report) -> tuple[str, ...]:
    """Returns the compute-sanitizer checkers to run. If there are any, memcheck is the first."""
    faulted = report.has(Code.DEVICE_FAULT)
    if context.setup.tool == "run_sanitizer":
        return _ALL_CHECKERS if faulted or report.verdict in ("correct", "incorrect") else ()
    if not context.setup.options.sanitize_failures:
        return ()
    if faulted:
        return () if report.has(Code.HOST_TENSOR) else ("memcheck",)
    # A large problem would not finish. Its small case is followed up once the GPU is released.
    return FOLLOW_UP_CHECKERS if may_be_memory_fault(report) and not report.is_large else ()


def sanitize(
    context: Context,
    hold_gpu: AbstractContextManager[Gpu | None],
    report: Report,
    checkers: tuple[str, ...],
) -> None:
    """Runs the checkers in parallel, and adds their findings to the report.

    `hold_gpu` is entered only if they can run, so that no trial waits for a GPU in vain.
    """
    if not (program := find_tool("compute-sanitizer")):
        report.add(Code.NO_SANITIZER.finding("compute-sanitizer is not installed."))
        return
    if (timeout_s := _choose_timeout_s(context)) is None:
        message = "The probes left no time for compute-sanitizer. `run_sanitizer` runs it."
        report.add(Code.NO_SANITIZER.finding(message))
        return
    assert report.suspect is not None
    if not context.builds.may_race:  # racecheck would take minutes on a large problem
        checkers = ("memcheck",)
    kernels, sizes = report.kernel_names, report.suspect.sizes
    # A bad access may show only at the problem's own sizes, so memcheck keeps them.
    smaller = dataclasses.replace(report.suspect, sizes=report.racecheck_sizes or sizes)
    calls = dict.fromkeys(checkers, smaller) | {"memcheck": report.suspect}
    commands = {c: (sanitizer.build_command(program, c, kernels), calls[c]) for c in checkers}

    def locate(kernel: str, file: str, line: int) -> int | None:
        if context.builds.other_languages and PurePath(file).name == KERNEL_FILE:
            return line  # Triton's line tables name the Python file
        where = source_line(file, line)
        return context.builds.submitted_line(kernel, where) if where else None

    with hold_gpu as gpu:
        assert gpu is not None
        context.progress("running", "Running compute-sanitizer")
        context.stopwatch.begin("diagnosis")
        logs = replay_under_tools(context, gpu, commands, sanitizer.ENVIRONMENT, timeout_s)
    found = {name: sanitizer.parse_findings(log, kernels, locate) for name, log in logs.items()}
    if failed := [c for c, log in logs.items() if not (found[c] or sanitizer.has_run(log))]:
        message = f"compute-sanitizer's {' and '.join(failed)} did not finish; see the log."
        message += " `run_sanitizer` gives it more time." * (context.setup.tool != "run_sanitizer")
        report.add(Code.NO_SANITIZER.finding(message))
    others = [finding for checker in checkers[1:] for finding in found[checker]]
    if report.verdict == "correct":
        others = [dataclasses.replace(finding, severity="warning") for finding in others]
    report.add_causes([*found["memcheck"], *others] if sizes else others, smaller.sizes)
    # At the problem's own sizes a bad access decides the verdict, as under the emulator.
    if found["memcheck"] and not sizes:
        EarlyVerdict(*found["memcheck"]).write_to_report(report)


def _choose_timeout_s(context: Context) -> float | None:
    """Returns the kernel's time under the sanitizer, or None if too little is left to try."""
    timeout_s = context.setup.options.timeout_s
    if context.setup.tool == "run_sanitizer":
        return timeout_s
    left_s = _MOST_DIAGNOSIS_S - _START_S - context.stopwatch.read().diagnosis_s
    return min(timeout_s, left_s) if left_s > _LEAST_TIMEOUT_S else None


def _collect_ncu_counters(context: Context, gpu: Gpu, report: Report) -> None:
    """Adds Nsight Compute's counters to the profile, or a note on why there are none."""
    assert report.profile is not None and report.suspect is not None
    cause = "is not installed"
    if program := find_tool("ncu"):
        context.progress("running", "Running Nsight Compute")
        chosen = counters.choose_launches(report.profile, report.benchmark)
        commands = {"ncu": (counters.build_command(program, chosen), report.suspect)}
        timeout_s = context.setup.options.timeout_s
        log = replay_under_tools(context, gpu, commands, {}, timeout_s, alone=True)["ncu"]
        if measured := counters.read_counters(log):
            launches = counters.attach_counters(report.profile.launches, measured)
            report.profile = dataclasses.replace(report.profile, launches=launches)
            context.logs.pop("ncu")  # a table of hundreds of columns
            return
        denied = "ERR_NVGPUCTRPERM" in log
        cause = "lacks permission to read counters" if denied else "gave no counters; see the log"
    message = f"Nsight Compute {cause}, so throughput, coalescing and bank conflicts are missing."
    report.add(Code.NO_COUNTERS.finding(message))


def _report_sanitizer_coverage(context: Context, report: Report) -> None:
    """Adds a note on what was checked, so that a clean result is not taken for more."""
    if not report.kernel_names or context.backend == "cpu":
        report.add(Code.NO_SANITIZER.finding("No CUDA kernel was launched to sanitize."))
    elif not report.has(Code.NO_SANITIZER, Code.RACE, Code.BAD_BARRIER):
        tool = "compute-sanitizer" if context.gpus else "The emulator"
        message = f"{tool} found no bad access, shared-memory race or bad barrier."
        if sizes := describe_sizes(report.racecheck_sizes):
            message += f" The problem is large, so the last two were looked for at {sizes}."
        if not context.builds.may_race:
            message = f"{tool} found no bad access. The compiler places this kernel's barriers."
        if not (context.gpus or context.builds.has_cuda):
            message = "No access was out of bounds on the CPU."
        report.add(Code.SANITIZER_CLEAN.finding(message))
