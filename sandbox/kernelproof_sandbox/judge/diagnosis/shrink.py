"""Finds smaller sizes of a large problem at which the kernel fails in the same way."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from kernelproof_sandbox.common.messages import Probe
from kernelproof_sandbox.common.report import EarlyVerdict
from kernelproof_sandbox.common.sizes import Size, shrink_sizes
from kernelproof_sandbox.harness.model.values import sample
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.mismatch import Mismatch
from kernelproof_sandbox.judge.models.problem import Case
from kernelproof_sandbox.judge.models.reference import Reference
from kernelproof_sandbox.judge.models.resized import (
    list_free_sizes,
    resize_kernel,
    resize_reference,
)
from kernelproof_sandbox.judge.numerics.compare import Comparison, compare, find_form_mismatch
from kernelproof_sandbox.judge.numerics.tolerances import scale_of, widen

# The inputs, outputs and weights of a problem that is quick to probe, emulate and sanitize.
_SMALL_ELEMENTS = 1 << 18
_UNITS = (256, 128, 64, 32, 16, 8)  # see `shrink_sizes`. Larger ones are safer for a kernel's tiles
_BUDGET_S = {"cuda": 1.0, "cpu": 6.0, "emulated": 10.0}
_SAMPLE = 1 << 14
_WIDESPREAD = 0.25  # the share of wrong elements from which a fault is not a local one
_MAX_ERROR_RATIO = 10


@dataclass(frozen=True)
class SmallCase:
    """Both models at smaller sizes, and the wrong answer there."""

    sizes: dict[str, int]
    context: JudgeContext
    mismatch: Mismatch
    comparison: Comparison


def is_large(reference: Reference, mismatch: Mismatch) -> bool:
    outputs = sum(tensor.numel() for tensor in mismatch.expected.values())
    return outputs + _count_operands(reference, mismatch.case) > _SMALL_ELEMENTS


def find_small_case(
    context: JudgeContext, mismatch: Mismatch, comparison: Comparison
) -> SmallCase | None:
    """Tries the first sizes that are small, and then larger ones.

    This constructs ModelNew at those sizes, so the kernel cannot be called at full size afterwards.
    """
    deadline = time.monotonic() + _BUDGET_S[context.setup.backend]
    candidates = []
    for sizes, small in _shrink_reference(context, mismatch):
        candidates.append((sizes, small))
        if _is_small(small, mismatch) or time.monotonic() > deadline:
            break
    for sizes, small in reversed(candidates):
        with contextlib.suppress(EarlyVerdict):
            found = _call_kernel(sizes, small, mismatch)
            if found and _is_alike(mismatch, comparison, found):
                return found
        if context.candidate.is_dead or time.monotonic() > deadline:
            break
    return None


def _shrink_reference(
    context: JudgeContext, mismatch: Mismatch
) -> Iterator[tuple[dict[str, int], JudgeContext]]:
    """Yields the reference at ever smaller sizes, where it can be constructed."""
    sizes = list_free_sizes(context)
    batch = _find_batch(sizes, mismatch.case)
    plans = [shrink_sizes(sizes, unit, batch) for unit in _UNITS]
    for index, plan in enumerate(plans):
        if not plan or plan in plans[:index]:
            continue
        with contextlib.suppress(EarlyVerdict):
            yield plan, resize_reference(context, plan)


def _find_batch(sizes: dict[str, Size], case: Case) -> str | None:
    """Names the size that counts a batch of images or sequences, which kernels do not tile."""
    shapes = [tensor.shape for tensor in case.inputs.tensors if tensor.ndim > 2]
    names = [name for name, size in sizes.items() if shapes and size.value == shapes[0][0]]
    names = [name for name in names if "batch" in name.lower()] or names
    return names[0] if len(names) == 1 else None


def _count_operands(reference: Reference, case: Case) -> int:
    return sum(t.numel() for t in (*case.inputs.tensors, *reference.model.parameters()))


def _is_small(small: JudgeContext, original: Mismatch) -> bool:
    with contextlib.suppress(EarlyVerdict):
        case = small.problem.draw(original.case.seed, _choose_shape(small))
        if (operands := _count_operands(small.reference, case)) <= _SMALL_ELEMENTS:
            outputs = small.reference.run(case).values()
            return operands + sum(tensor.numel() for tensor in outputs) <= _SMALL_ELEMENTS
    return False


def _choose_shape(small: JudgeContext) -> dict[str, object]:
    suspect = small.report.suspect
    return small.problem.shapes[suspect.shape_index if suspect else 0]


def _call_kernel(
    sizes: dict[str, int], small: JudgeContext, original: Mismatch
) -> SmallCase | None:
    """Repeats the failed check at the smaller sizes. Returns None unless its values are wrong."""
    kind, seed, shape = original.case.kind, original.case.seed, _choose_shape(small)
    small.reference.run_and_observe(small.problem.draw(seed, shape))  # finds what it changes
    small = resize_kernel(small)
    small.weights.perturb_constant_weights(kind == "parameters")
    if (case := small.draw_input_kind(kind, seed, shape)) is None:
        return None
    expected = small.reference.run(case)
    actual, _ = small.call_kernel(case, expected, Probe(fill="poison"))
    if find_form_mismatch(actual, expected):
        return None
    comparison = compare(actual, expected, small.choose_tolerances(case, expected))
    mismatch = Mismatch(case, actual, expected, comparison)
    return None if comparison.passed else SmallCase(sizes, small, mismatch, comparison)


def _is_alike(mismatch: Mismatch, comparison: Comparison, small: SmallCase) -> bool:
    """Whether the same output is wrong, about as widely and by about as much."""
    if small.comparison.first_wrong != (path := comparison.first_wrong):
        return False
    large_one, small_one = comparison.outputs[path], small.comparison.outputs[path]
    is_widespread = {each.wrong >= _WIDESPREAD * each.count for each in (large_one, small_one)}
    is_finite = {each.finite == each.count for each in (large_one, small_one)}
    low, high = sorted(_measure_error(each, path) for each in (mismatch, small.mismatch))
    # A local fault may lie outside the sample, so its size is not compared.
    same_size = is_widespread == {False} or high <= _MAX_ERROR_RATIO * low
    return len(is_widespread) == len(is_finite) == 1 and same_size


def _measure_error(mismatch: Mismatch, path: str) -> float:
    """Returns the mean error of a sample, in proportion to the reference's values."""
    actual, expected = (
        widen(sample(outputs[path], _SAMPLE)).cpu()
        for outputs in (mismatch.actual, mismatch.expected)
    )
    error = float((actual - expected).abs().double().mean()) / scale_of(expected)
    return error if math.isfinite(error) else math.inf
