"""Finds the problems on which no kernel can be judged, before any kernel is blamed."""

from typing import Any

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.report import EarlyVerdict, verdict_for
from kernelproof_sandbox.harness import operators
from kernelproof_sandbox.harness.model.values import Outputs
from kernelproof_sandbox.judge.models.problem import Case, Problem
from kernelproof_sandbox.judge.models.reference import Reference
from kernelproof_sandbox.judge.numerics.compare import compare, find_form_mismatch
from kernelproof_sandbox.judge.numerics.tolerances import Declared, Tolerances, chunks

_NOISY_SHARE = 0.02  # fewer elements may differ through the order of atomic additions


def require_passable(
    reference: Reference, case: Case, expected: Outputs, tolerances: Tolerances
) -> None:
    """Raises `no_verdict` if the reference gives NaN or draws random numbers.

    KernelBench fails every kernel on such a problem, which is not the kernel's fault.
    """
    if any(chunk.isnan().any() for tensor in expected.values() for chunk in chunks(tensor)):
        message = "The reference gives NaN, which under KernelBench's rules equals nothing."
        raise verdict_for(Code.REFERENCE_NOT_FINITE, message)
    # KernelBench does not reseed between the two models, so they draw different numbers.
    again = reference.run(case.with_seed(case.inputs.seed + 1))
    if (
        find_form_mismatch(again, expected)
        or compare(again, expected, tolerances).wrong_share > _NOISY_SHARE
    ):
        raise verdict_for(
            Code.REFERENCE_RANDOM,
            "The reference draws random numbers, as dropout does. Under KernelBench's rules the "
            "kernel draws others, so none can pass. The strict rules can judge it.",
        )


class _FillEmpty(operators.OperatorWatcher):
    """Fills every tensor from `torch.empty` and its relatives with one value."""

    def __init__(self, value: int) -> None:
        super().__init__()
        self._value, self.count = value, 0

    def run(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        if operators.name_of(operator) in operators.EMPTY and result.numel():
            self.count += 1
            result.fill_(self._value)
        return result


def require_initialised_outputs(reference: Reference, case: Case) -> None:
    """Raises `no_verdict` if the reference's outputs depend on memory that it never wrote."""
    try:
        with_zeros = reference.run(case, watcher := _FillEmpty(0))
        with_ones = reference.run(case, _FillEmpty(1)) if watcher.count else None
    except EarlyVerdict:  # some operators cannot be watched
        return
    if not with_ones or find_form_mismatch(with_ones, with_zeros):
        return
    if not (difference := compare(with_ones, with_zeros, Tolerances(half=True))).passed:
        again = reference.run(case, _FillEmpty(0))
        if compare(again, with_zeros, Tolerances(half=True)).passed:  # so the fill was the cause
            raise verdict_for(
                Code.REFERENCE_RANDOM,
                f"{difference.wrong} elements of the reference's {difference.first_wrong} depend "
                "on memory from `torch.empty` that it never wrote, so they cannot be compared.",
            )


def require_known_outputs(problem: Problem, case: Case, expected: Outputs) -> dict[str, Declared]:
    """Returns the problem's `TOLERANCES` by path. Raises `no_verdict` if one names no output."""
    paths = {name: f"input `{name}`" for name in case.names} | {path: path for path in expected}
    for name in problem.tolerances:
        if name not in paths and not name.startswith(("gradient of ", "buffer `")):
            names = ", ".join(path.removeprefix("input ").strip("`") for path in expected)
            message = f"The problem's TOLERANCES names {name!r}, but its outputs are: {names}."
            raise verdict_for(Code.REFERENCE_FAILED, message)
    return {paths.get(name, name): each for name, each in problem.tolerances.items()}
