"""Element-by-element comparison of a kernel's outputs with the reference's."""

import cmath
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.harness.model.values import Outputs, largest
from kernelproof_sandbox.judge.numerics.tolerances import Tolerance, Tolerances, chunks, widen
from kernelproof_sandbox.protocol import Finding


@dataclass(frozen=True)
class Difference:
    """How one output differs. The statistics are over the elements that are finite in both."""

    tolerance: Tolerance
    count: int
    wrong: int
    finite: int
    largest: float
    total: float
    tolerance_used: float = 0.0  # no element's error is a larger share of what it is allowed


@dataclass(frozen=True)
class Comparison:
    outputs: dict[str, Difference]

    @property
    def passed(self) -> bool:
        return self.wrong == 0

    @property
    def wrong(self) -> int:
        return sum(difference.wrong for difference in self.outputs.values())

    @property
    def wrong_share(self) -> float:
        return max((d.wrong / d.count for d in self.outputs.values() if d.count), default=0)

    @property
    def first_wrong(self) -> str:
        return next(path for path, difference in self.outputs.items() if difference.wrong)

    @property
    def max_diff(self) -> float | None:
        return max((d.largest for d in self.outputs.values() if d.finite), default=None)

    @property
    def tolerance_used(self) -> float | None:
        """The most of its tolerance that an element used, or more. None if one failed."""
        shares = (d.tolerance_used for d in self.outputs.values() if d.finite)
        return max(shares, default=None) if self.passed else None

    @property
    def avg_diff(self) -> float | None:
        finite = sum(d.finite for d in self.outputs.values())
        return sum(d.total for d in self.outputs.values()) / finite if finite else None


def distance_between(first: Tensor, second: Tensor) -> Tensor:
    if first.dtype != torch.int64 or second.dtype != torch.int64:
        return (widen(first) - widen(second)).abs()
    # Subtraction is exact between equal signs, and may wrap around between opposite ones.
    exact, rounded = (first - second).double(), first.double() - second.double()
    return exact.where((first < 0) == (second < 0), rounded).abs()


def find_wrong_elements(
    actual: Tensor, expected: Tensor, tolerance: Tolerance, slack: Tensor | None = None
) -> Tensor:
    """Marks each element that is not close, nor the same infinity, nor NaN in both."""
    actual, expected = widen(actual), widen(expected)
    close = distance_between(actual, expected) <= _allowed_error(actual, expected, tolerance, slack)
    close &= expected.isfinite() & actual.isfinite()
    return ~(close | (actual == expected) | (actual.isnan() & expected.isnan()))


def _allowed_error(
    actual: Tensor, expected: Tensor, tolerance: Tolerance, slack: Tensor | None
) -> Tensor:
    base = widen(actual if tolerance.of_actual else expected)
    allowed = (base * float(tolerance.rtol)).abs() + tolerance.atol
    return allowed if slack is None else allowed + slack


def finite_count(tensor: Tensor) -> int:
    """Counts the finite elements. A finite sum shows in one pass that all its terms are."""
    return sum(
        len(chunk) if cmath.isfinite(chunk.sum().item()) else int(chunk.isfinite().count_nonzero())
        for chunk in map(widen, chunks(tensor))
    )


def compare(
    actual: Outputs,
    expected: Outputs,
    tolerances: Tolerances,
    slack: Mapping[str, Tensor] | None = None,
) -> Comparison:
    """Compares each output. Call `find_form_mismatch` first, since the shapes must agree."""
    return Comparison(
        {
            path: _measure_difference(
                actual[path], wanted, tolerances.tolerance(wanted, path), (slack or {}).get(path)
            )
            for path, wanted in expected.items()
        }
    )


def find_form_mismatch(
    actual: Outputs, expected: Outputs, any_type: Collection[str] = ()
) -> Finding | None:
    """Returns a finding if the outputs differ in structure, shape or type.

    The paths in `any_type` may differ in type.
    """
    if actual.keys() != expected.keys():
        got, wanted = (", ".join(list(paths)[:8]) or "no tensor" for paths in (actual, expected))
        message = f"The kernel returns {got[:200]}, but the reference returns {wanted}."
        return Code.WRONG_STRUCTURE.finding(message)
    for path, tensor in expected.items():
        if actual[path].shape != tensor.shape:
            shapes = f"{list(actual[path].shape)}, but the reference's has {list(tensor.shape)}"
            return Code.WRONG_SHAPE.finding(f"The kernel's {path} has shape {shapes}.")
        if actual[path].dtype != tensor.dtype and path not in any_type:
            types = f"{actual[path].dtype}, but the reference's is {tensor.dtype}"
            return Code.WRONG_DTYPE.finding(f"The kernel's {path} is {types}.")
    return None


def _measure_difference(
    actual: Tensor, expected: Tensor, tolerance: Tolerance, slack: Tensor | None
) -> Difference:
    slacks = chunks(slack) if slack is not None else None
    wrong, non_finite, worst, total, used = 0, 0, 0.0, 0.0, 0.0
    for got, wanted in zip(chunks(actual), chunks(expected), strict=True):
        got, extra = got.to(wanted.device), next(slacks) if slacks else None
        distance = distance_between(got, wanted)
        # Usually every value is finite and within `atol`, which the largest distance shows.
        if not math.isfinite(peak := largest(distance)):
            wrong += int(find_wrong_elements(got, wanted, tolerance, extra).count_nonzero())
            non_finite += len(distance) - finite_count(distance)
            peak = largest(distance.nan_to_num_(0, 0, 0))
            used = max(used, min(peak / tolerance.atol, 1) if tolerance.atol else float(peak > 0))
        elif peak > tolerance.atol:
            allowed = _allowed_error(got, wanted, tolerance, extra)
            wrong += len(distance) - int((distance <= allowed).count_nonzero())
            used = 1 if wrong else max(used, largest((distance / allowed).nan_to_num_(0)))
        elif peak:
            used = max(used, peak / tolerance.atol)
        worst = max(worst, peak)
        total += float(distance.sum(dtype=torch.float64))
    total = total if math.isfinite(total) else worst
    count = expected.numel()
    return Difference(tolerance, count, wrong, count - non_finite, worst, total, used)
