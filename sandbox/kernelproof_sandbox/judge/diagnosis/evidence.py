"""Holds a wrong answer, and calls the kernel or the reference again to experiment on it."""

import contextlib
import time
import traceback
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from kernelproof_sandbox.common.findings import CAUSES
from kernelproof_sandbox.common.messages import CallResponse, Probe
from kernelproof_sandbox.common.report import EarlyVerdict
from kernelproof_sandbox.harness.model.runner import Watcher
from kernelproof_sandbox.harness.model.values import Outputs
from kernelproof_sandbox.judge.diagnosis.recording import CallRecorder
from kernelproof_sandbox.judge.diagnosis.wrong_output import take_leading_part
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.mismatch import Mismatch
from kernelproof_sandbox.judge.models.problem import Case
from kernelproof_sandbox.judge.numerics.compare import (
    Comparison,
    find_form_mismatch,
    find_wrong_elements,
)
from kernelproof_sandbox.judge.numerics.tolerances import Tolerance, scale_of, widen
from kernelproof_sandbox.protocol import Finding

_BUDGET_S = {"cuda": 1.5, "cpu": 6.0, "emulated": 10.0}
_EMULATED_CALLS = 40
_GPU_OVERRUN_S = 1.5
_GPU_BUDGET_WITH_CAUSE_S = 0.6  # a second bug is worth less of a GPU's time than the first
_REPEATS = {"cuda": 3, "cpu": 2, "emulated": 1}
_NOISE_MULTIPLE = 8
# The smallest relative change that counts: just above what reordered atomic additions cause.
_EPS = 1e-5
_HUGE_RATIO = 1e3

_BASELINE_PROBE = Probe(fill="marker")


class Recording(NamedTuple):
    calls: CallRecorder
    outputs: Outputs


class OutOfTime(Exception):
    """The time budget for diagnosis does not allow another call."""


@contextlib.contextmanager
def skip_on_failure() -> Iterator[None]:
    """Abandons a step of the diagnosis that fails or runs out of time.

    A step may run out of memory, for example, and the trial must still get its verdict.
    """
    try:
        yield
    except EarlyVerdict:
        raise
    except OutOfTime:
        pass
    except Exception:
        traceback.print_exc()


class Evidence:
    """A failed check, the findings so far, and the experiments that the diagnoses share.

    `path` names the first wrong output. Any call raises `OutOfTime` once the budget is used up.
    Of a very large output, only a leading part is kept and compared.
    """

    def __init__(
        self,
        context: JudgeContext,
        mismatch: Mismatch,
        comparison: Comparison,
        findings: list[Finding],
        share_of_budget: float = 1,
    ) -> None:
        self.context, self.case, self.findings = context, mismatch.case, findings
        self._whole_expected = mismatch.expected
        self.actual, self.expected = _take_parts(mismatch.actual), _take_parts(mismatch.expected)
        self.path = comparison.first_wrong
        self.is_partial = self.expected[self.path] is not mismatch.expected[self.path]
        self.pattern: Finding | None = None  # in the wrong output, which is listed after any cause
        self.tolerances = {path: each.tolerance for path, each in comparison.outputs.items()}
        self.budget_s = share_of_budget * _choose_budget_s(context)
        self._start = time.monotonic()
        self._call_s = context.candidate.last_call_s if context.device.on_gpu else 0.0

    def has_finding(self, *codes: str) -> bool:
        return any(finding.code in codes for finding in self.findings)

    @property
    def has_cause(self) -> bool:
        return self.has_finding(*CAUSES)

    def require_time(self, needed_s: float | None = None) -> None:
        """Raises `OutOfTime` if the budget lacks this much, or else one call of the kernel."""
        is_brief = self.context.device.on_gpu and self.has_cause
        deadline = self._start + (_GPU_BUDGET_WITH_CAUSE_S if is_brief else self.budget_s)
        if time.monotonic() + (self._call_s if needed_s is None else needed_s) > deadline:
            raise OutOfTime

    def call(self, probe: Probe = _BASELINE_PROBE, case: Case | None = None) -> Outputs:
        """Calls the kernel under `probe`, by default on the inputs that it failed on."""
        return self.run_probe(probe, case)[0]

    def run_probe(self, probe: Probe, case: Case | None = None) -> tuple[Outputs, CallResponse]:
        """Calls the kernel, and returns its outputs and what the probe recorded."""
        self.require_time()
        start = time.monotonic()
        outputs, response = self.context.call_kernel(case or self.case, self._whole_expected, probe)
        if not (probe.inspect or probe.stages):
            self._call_s = time.monotonic() - start
        if form := find_form_mismatch(outputs, self._whole_expected):
            raise EarlyVerdict(form)
        return _take_parts(outputs), response

    def call_reference(self, case: Case) -> Outputs | None:
        """Runs the reference on `case`.

        Returns None if it fails, or if the structure, shapes or dtypes of its outputs change.
        """
        self.require_time(0)
        with contextlib.suppress(EarlyVerdict):
            outputs = self.context.reference.run(case)
            if not find_form_mismatch(outputs, self._whole_expected):
                return _take_parts(outputs)
        return None

    def run_reference(self, watcher: Watcher) -> Outputs:
        """Runs the reference on the failing inputs, under a watcher that may alter or end it."""
        return _take_parts(self.context.reference.runner.run(self.case.inputs, watcher).outputs)

    @cached_property
    def recording(self) -> Recording:
        """The reference's calls of PyTorch functions, and the changes that could be made."""
        calls = CallRecorder(lambda: self.require_time(0))
        return Recording(calls, self.run_reference(calls))

    @cached_property
    def baseline(self) -> Outputs:
        """The outputs that experiments are compared with.

        Uninitialised buffers are filled with markers, which act as zeros, so that stale memory
        cannot hide another bug.
        """
        return self.call()

    @cached_property
    def inspection(self) -> tuple[Outputs, CallResponse]:
        """The outputs of a call with markers in all allocations, and a report on each buffer.

        Do not use these outputs as the baseline: `torch.zeros` buffers get markers too, which
        changes the result of a kernel that tests them for zero.
        """
        return self.run_probe(Probe(fill="marker", inspect=True))

    @cached_property
    def noise(self) -> dict[str, float]:
        """The largest change in each output when the baseline call is repeated.

        Under the emulator, every repeat runs the threads in the same order.
        """
        noise = dict.fromkeys(self.expected, 0.0)
        for _ in range(_REPEATS[self.context.setup.backend]):
            for path, again in self.call().items():
                noise[path] = max(noise[path], max_abs_difference(again, self.baseline[path]))
        return noise

    @cached_property
    def other_inputs(self) -> dict[int, Tensor]:
        """A second random draw of each input tensor, keyed by its position."""
        case = self.case
        other = self.context.draw_input_kind(case.kind, case.seed + 2, case.shape)
        pairs = enumerate(
            zip(case.inputs.tensors, other.inputs.tensors if other else (), strict=False)
        )
        return {index: new for index, (old, new) in pairs if new.shape == old.shape}

    def replace_input(self, index: int, tensor: Tensor) -> Case:
        """Returns a copy of the failing case with `tensor` as its input number `index`."""
        tensors = list(self.case.inputs.tensors)
        tensors[index] = tensor
        return self.case.with_tensors(tensors)

    @cached_property
    def informative_outputs(self) -> list[str]:
        """The outputs in which a change of an input or weight can be expected to show.

        That excludes a wrong output that is non-finite, huge or constant.
        """
        return [
            path
            for path, wanted in self.expected.items()
            if not self.find_wrong(self.baseline, path).any()
            or not _is_degenerate(self.baseline[path], wanted)
        ]

    @property
    def can_detect_changes(self) -> bool:
        """Whether the baseline is still wrong, and its wrong output would show a change."""
        return self.path in self.informative_outputs and not self.is_right(self.baseline)

    def has_changed(self, outputs: Outputs) -> bool:
        """Returns whether any output differs from the baseline, even slightly.

        The threshold is far below the tolerance, because a kernel may use a value and scale it
        down.
        """
        return any(self.find_changed(outputs, path).any() for path in self.baseline)

    def find_changed(self, outputs: Outputs, path: str) -> Tensor:
        """Returns a mask of the elements of one output that differ from the baseline's."""
        return find_wrong_elements(outputs[path], self.baseline[path], self._fine_tolerances[path])

    def differs_beyond_noise(self, outputs: Outputs) -> bool:
        """Returns whether an output differs from the baseline by more than tolerance plus noise."""
        for path, tolerance in self.tolerances.items():
            wider = Tolerance(tolerance.atol + _NOISE_MULTIPLE * self.noise[path], tolerance.rtol)
            if find_wrong_elements(outputs[path], self.baseline[path], wider).any():
                return True
        return False

    def is_right(self, outputs: Outputs) -> bool:
        return not any(self.find_wrong(outputs, path).any() for path in self.expected)

    def find_wrong(self, outputs: Outputs, path: str) -> Tensor:
        """Returns a mask of the elements of one output that differ from the reference's."""
        return find_wrong_elements(outputs[path], self.expected[path], self.tolerances[path])

    @cached_property
    def _fine_tolerances(self) -> dict[str, Tolerance]:
        return {
            path: Tolerance(min(_EPS * scale_of(before), self.tolerances[path].atol / 10), _EPS)
            if before.is_floating_point()
            else Tolerance(0, 0)
            for path, before in self.baseline.items()
        }


def _take_parts(outputs: Outputs) -> Outputs:
    return {path: take_leading_part(tensor) for path, tensor in outputs.items()}


def get_overrun_s(context: JudgeContext) -> float | None:
    """Returns how long a kernel that hangs under a probe may keep a GPU, beyond the budget."""
    return _GPU_OVERRUN_S if context.device.on_gpu else None


def _choose_budget_s(context: JudgeContext) -> float:
    """Returns the time that the diagnosis may take.

    Emulated calls are slow, so their budget grows with the measured time of a call. Otherwise a
    busy host would change what is found.
    """
    budget_s = _BUDGET_S[context.setup.backend]
    if context.setup.backend != "emulated":
        return budget_s
    calls_s = _EMULATED_CALLS * context.candidate.slowest_call_s
    return min(max(budget_s, calls_s), context.options.timeout_s / 2)


def max_abs_difference(first: Tensor, second: Tensor) -> float:
    """Returns the largest absolute difference, or infinity if a differing value is not finite."""
    differing = find_wrong_elements(first, second, Tolerance(0, 0))
    distance = (widen(first) - widen(second)).abs().float().nan_to_num(torch.inf, torch.inf)
    return float(distance.where(differing, 0).max()) if distance.numel() else 0.0


def is_garbage(actual: Tensor, expected: Tensor) -> bool:
    """Returns whether `actual` is non-finite or huge where `expected` is not."""
    non_finite = bool((expected.isfinite() & ~actual.isfinite()).any())
    return non_finite or scale_of(actual) > _HUGE_RATIO * scale_of(expected)


def _is_degenerate(actual: Tensor, expected: Tensor) -> bool:
    values, scale = widen(actual).reshape(-1), scale_of(expected)
    constant = len(values) > 1 and bool(((values - values[0]).abs() < 1e-12 * scale).all())
    return constant or is_garbage(actual, expected)
