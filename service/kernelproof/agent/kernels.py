"""Ranks a run's correct kernels, and runs the sanitizer on those that may be delivered.

On a GPU, a kernel with a barrier race usually gives right answers, so it passes every check. Only
run_sanitizer reports it, and then as a warning beside the verdict `correct`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from kernelproof.client import Backend
from kernelproof.client.calls import OnProgress
from kernelproof.core.text_tools import first_line
from kernelproof.schema import formats
from kernelproof.schema.records import Trial, rank_by_speed
from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.roofline import find_limit

MAX_TRIALS_READ = 1000

_HAZARDS = (Code.RACE, Code.BAD_BARRIER, Code.OUT_OF_BOUNDS, Code.MISALIGNED)
_UNFINISHED_VERDICTS = (None, "no_verdict", "timeout")


@dataclass(frozen=True)
class Kernel:
    """A trial with the sources that its verdict is about."""

    trial: Trial
    code: str
    files: dict[str, str]

    @property
    def identity(self) -> object:
        return self.code, frozenset(self.files.items())


class RunKernels:
    """The kernels of one run. All that it knows is in the run's trials, so it survives a resume."""

    def __init__(self, backend: Backend, run_id: str) -> None:
        self._backend = backend
        self._run_id = run_id
        self._read: dict[str, Kernel] = {}  # by trial id
        self._sanitized: dict[object, Trial] = {}  # by identity

    def rank(self) -> list[Kernel]:
        """Return the distinct correct kernels, each with its best trial, fastest first."""
        distinct: dict[object, Kernel] = {}
        correct = [kernel for kernel in self._read_all() if kernel.trial.verdict == "correct"]
        for kernel in sorted(correct, key=lambda each: rank_by_speed(each.trial), reverse=True):
            distinct.setdefault(kernel.identity, kernel)
        return list(distinct.values())

    def sanitize_fastest(self, watch: OnProgress) -> Iterator[tuple[Kernel, Trial]]:
        """Yield each kernel that beat the baseline with its sanitizer trial, fastest first.

        The sanitizer runs only when the caller gets to a kernel that has no such trial yet.
        """
        for kernel in self.rank():
            if is_faster(kernel.trial):
                if kernel.identity not in self._sanitized:
                    self._sanitized[kernel.identity] = self._backend.run_tool(
                        "run_sanitizer",
                        base_trial_id=kernel.trial.id,
                        run_id=self._run_id,
                        on_progress=watch,
                    )
                yield kernel, self._sanitized[kernel.identity]

    def find_best(self) -> Trial | None:
        """Return the best trial of a kernel that the sanitizer has not found fault with."""
        return next((k.trial for k in self.rank() if not self.is_rejected(k.trial.id)), None)

    def is_rejected(self, trial_id: str) -> bool:
        """Return whether the sanitizer faulted a correct trial's kernel, as of the last `rank`."""
        kernel = self._read.get(trial_id)
        sanitized = kernel and self._sanitized.get(kernel.identity)
        return bool(sanitized and find_hazard(sanitized))

    def _read_all(self) -> list[Kernel]:
        """Return the kernels of correct and sanitizer trials, and note the sanitizer's results."""
        page = self._backend.trials(run_id=self._run_id, status="done", limit=MAX_TRIALS_READ)
        wanted = [e.id for e in page.items if e.verdict == "correct" or e.tool == "run_sanitizer"]
        for trial_id in wanted:
            if trial_id not in self._read:
                kernel = read_kernel(self._backend, self._backend.trial(trial_id))
                self._read[trial_id] = kernel
                if kernel.trial.tool == "run_sanitizer":
                    # A race may show in only some trials, so a clean one never replaces another.
                    if find_hazard(kernel.trial):
                        self._sanitized[kernel.identity] = kernel.trial
                    elif kernel.trial.verdict == "correct":
                        self._sanitized.setdefault(kernel.identity, kernel.trial)
        return [self._read[trial_id] for trial_id in wanted]


def read_kernel(backend: Backend, trial: Trial) -> Kernel:
    if (tuned := trial.autotune) and tuned.kernel_code is not None:
        return Kernel(trial, tuned.kernel_code, tuned.files)
    given = backend.submission(trial.id)
    return Kernel(trial, given.kernel_code, given.files)


def get_speedup(trial: Trial) -> float:
    """Return a trial's speed-up, or 0 unless it is correct and timed."""
    return trial.benchmark.speedup if trial.benchmark and trial.verdict == "correct" else 0.0


def describe_result(trial: Trial) -> str:
    if trial.benchmark and trial.verdict == "correct":
        return f"Correct, {formats.describe_speedups(trial.benchmark)}."
    return first_line(trial.summary) or "It was cancelled."


def describe_near_limit(trial: Trial | None, counts_operations: bool) -> str | None:
    """Say which of the GPU's limits a trial is near to in all of its shapes, or return None.

    The limit on operations is the weaker one, since algebra or another unit may get past it.
    """
    shapes = trial.benchmark.shapes if trial and trial.benchmark else []
    limits = [find_limit(shape.throughput) for shape in shapes]
    near = [x for x in limits if x and x.is_near and (x.unit is None or counts_operations)]
    if not near or len(near) < len(limits):
        return None
    return f"Little is left to gain: the best kernel is at {near[0].describe()}."


def is_faster(trial: Trial) -> bool:
    timing = trial.benchmark
    return trial.verdict == "correct" and timing is not None and timing.outcome == "faster"


def find_hazard(sanitized: Trial) -> str | None:
    """Return why a sanitizer trial forbids delivering its kernel, or None if it does not."""
    for finding in sanitized.findings:
        if finding.code in _HAZARDS:
            return finding.message + f" (line {finding.line})" * bool(finding.line)
    if sanitized.verdict not in ("correct", *_UNFINISHED_VERDICTS):
        return first_line(sanitized.summary) or sanitized.verdict
    return None


def describe_sanitizing(sanitized: Trial) -> str:
    """Say whether the sanitizer checked a kernel in which it found no hazard."""
    causes = [each.message for each in sanitized.findings if each.code == Code.NO_SANITIZER]
    if sanitized.verdict in _UNFINISHED_VERDICTS:
        causes.append(first_line(sanitized.summary))
    if causes:
        return f"It was not checked for races and memory errors: {causes[0]}"
    clean = [each.message for each in sanitized.findings if each.code == Code.SANITIZER_CLEAN]
    races = "race or " * all("race" in message for message in clean)  # not looked for in Triton
    return f"The sanitizer found no {races}memory error in trial {sanitized.id}."
