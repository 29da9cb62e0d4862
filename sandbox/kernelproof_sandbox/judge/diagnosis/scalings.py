"""Detects outputs that are the reference's times a factor, or plus an offset."""

from collections.abc import Iterator

from torch import Tensor

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.judge.diagnosis.wrong_output import MIN_COUNT, WrongOutput
from kernelproof_sandbox.protocol import Finding

_MIN_PER_SLICE = 3
# A value, or a difference between values, below this many times atol would fit any pattern.
_SIGNIFICANT_ATOLS = 20
_SAMPLE = 1 << 20
_MIN_WRONG_SHARE = 0.01
_MOST_ERROR_LEFT = 0.1


def find_uniform_scaling(output: WrongOutput) -> Iterator[Finding]:
    """Reports one factor or offset that applies to the whole output."""
    if output.is_varied:
        yield from _fit_factor_and_offset(output, list(range(output.expected.ndim)))


def find_scaling_per_slice(output: WrongOutput) -> Iterator[Finding]:
    """Reports a factor or offset for each channel, or for each row, as from a wrong normaliser."""
    dimensions = [d for d, size in enumerate(output.expected.shape) if size > 1]
    if not output.is_varied or len(dimensions) < 2:
        return
    if len(dimensions) > 2:
        for kept in dimensions:
            yield from _fit_factor_and_offset(output, [d for d in dimensions if d != kept])
    for dimension in reversed(dimensions):
        yield from _fit_factor_and_offset(output, [dimension])


def find_offset_in_wrong_elements(output: WrongOutput) -> Iterator[Finding]:
    """Reports one offset that applies to all wrong elements, while the others are right.

    Elements that are clamped, such as a count that stops at a limit, hide the offset.
    """
    share = output.wrong_count / output.expected.numel()
    if not output.is_varied or share < 0.5:
        return
    actual, expected = (
        t[output.wrong][:_SAMPLE].double() for t in (output.actual, output.expected)
    )
    offset = float((actual - expected).mean())
    if _count_large(output, expected - expected.mean()) < MIN_COUNT or output.is_close:
        return
    if output.fits(output.actual.double() - offset * output.wrong.double(), output.expected):
        message = (
            f"Wherever {output.path} is wrong, which is {share:.0%} of it, it is the "
            f"reference's plus {offset:.6g}."
        )
        yield Code.CONSTANT_OFFSET.finding(message)


def _fit_factor_and_offset(output: WrongOutput, along: list[int]) -> Iterator[Finding]:
    """Fits a factor, then an offset, that is constant `along` some dimensions, by least squares."""
    # If a few elements barely miss, a factor near 1 or an offset near 0 fits by chance.
    if output.wrong_count < _MIN_WRONG_SHARE * output.expected.numel() and output.is_close:
        return
    actual, expected = output.actual.double(), output.expected.double()

    def mean(values: Tensor) -> Tensor:
        return values.mean(along, keepdim=True)

    def fits(corrected: Tensor) -> bool:
        # A value for each slice takes up enough of a rounding error to pass, but not most of it.
        if slices > 1 and output.is_close:
            before, after = ((t - expected).nan_to_num(0, 0, 0).norm() for t in (actual, corrected))
            if after > _MOST_ERROR_LEFT * before:
                return False
        return output.fits(corrected, expected)

    centre = mean(expected)
    slices = centre.numel()
    needed = max(MIN_COUNT, _MIN_PER_SLICE * slices)
    if min(_count_large(output, expected), _count_large(output, expected - centre)) < needed:
        return
    scope = f"that is the same along dimension {', '.join(map(str, along))}"
    subject = f"The kernel's {output.path} is the reference's"
    mean_square = mean(expected * expected)
    factor = (mean(actual * expected) / mean_square).where(mean_square > 0, 1)
    if fits(actual / factor):
        what = f"a factor {scope} ({_to_text(factor)})" if slices > 1 else _to_text(factor)
        yield Code.CONSTANT_FACTOR.finding(f"{subject} times {what}.")
    offset = mean(actual) - centre
    if fits(actual - offset):
        what = f"an offset {scope} ({_to_text(offset)})" if slices > 1 else _to_text(offset)
        yield Code.CONSTANT_OFFSET.finding(f"{subject} plus {what}.")


def _count_large(output: WrongOutput, values: Tensor) -> int:
    return int((values.abs() > _SIGNIFICANT_ATOLS * output.tolerance.atol).count_nonzero())


def _to_text(values: Tensor) -> str:
    low, high = (f"{float(bound):.6g}" for bound in values.aminmax())
    return low if low == high else f"from {low} to {high}"
