"""Supplies inputs for timed calls. No set of them repeats, so that a cached answer is wrong."""

import dataclasses
import random

import torch
from torch import Tensor

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.report import EarlyVerdict, verdict_for
from kernelproof_sandbox.common.seeds import derive_seed
from kernelproof_sandbox.harness.model.values import byte_count
from kernelproof_sandbox.judge.checks.check_warnings import non_finite_count
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.problem import Case, Shape
from kernelproof_sandbox.judge.numerics.compare import compare, find_form_mismatch
from kernelproof_sandbox.judge.numerics.input_kinds import blend, vary

_LARGE_BYTES = 1 << 30
_SETTING_SIZE = 8  # little can be gained by remembering what follows from so few elements
_ANSWERS_COMPARED = 8  # an answer such as an argmax may well be the same for a few sets
_NAMES_SHOWN = 6


class TimedInputs:
    def __init__(self, context: JudgeContext, shape: Shape, measure: str) -> None:
        self._context, self._shape = context, shape
        self._random = random.Random(context.seed("timed", shape, measure))
        first = self._draw()
        self.byte_count = byte_count(first.inputs.tensors)
        self._sets = [first, self._draw()]
        repeated = _find_repeated(*self._sets)
        if all(domain.fixed for domain in first.domains):
            del self._sets[1:]
        elif self.byte_count <= _LARGE_BYTES:
            self._sets.append(self._draw())
        if len(repeated) == len(first.names) or _drop_settings(first, repeated):
            self._note_repeated(self._vary_repeated(repeated))
            if repeated and not context.problem.kernelbench_seeds:
                self._require_changing_answer()

    def next(self) -> Case:
        """Returns a mixture of two drawn sets, which is cheap, or a new draw if no input can be
        mixed.
        """
        if len(self._sets) == 1:
            return dataclasses.replace(self._draw(), kind="timed")
        base, other = self._random.sample(self._sets, 2)
        if len(base.inputs.tensors) != len(other.inputs.tensors):
            return dataclasses.replace(self._draw(), kind="timed")
        weight = self._random.uniform(0.02, 0.25)
        tensors = zip(base.inputs.tensors, other.inputs.tensors, base.domains, strict=True)
        mixed = [blend(a, b, weight, domain) for a, b, domain in tensors]
        # With the drawn set's seed, a random model would repeat its numbers from call to call,
        # and `TimedDistributionTest` would take their chance deviation for a lasting one.
        seed = derive_seed(self._random.getrandbits(48), "forward")
        return base.with_tensors(mixed, kind="timed").with_seed(seed)

    def _draw(self) -> Case:
        return self._context.draw(self._random.getrandbits(48), self._shape)

    def _vary_repeated(self, repeated: set[int]) -> set[int]:
        """Gives the later sets other values for the inputs that every draw repeats, as saved ones
        do. Returns those that stay, because they are fixed or the reference needs them as they are.
        """
        if "regional" in self._context.setup.skipped_kinds:
            return repeated
        first, *later = self._sets
        varied = [self._vary(case, repeated) for case in later]
        if not all(
            new is old or self._suits_reference(new, old)
            for new, old in zip(varied, later, strict=True)
        ):
            return repeated
        self._sets = [first, *varied]
        return repeated & _find_repeated(first, self._sets[-1])

    def _vary(self, case: Case, indices: set[int]) -> Case:
        domains = [
            domain if index in indices else dataclasses.replace(domain, fixed=True)
            for index, domain in enumerate(case.domains)
        ]
        # This kind stays within the range of the values, so the work stays like the real one.
        tensors = vary("regional", case.inputs.tensors, domains, self._random.getrandbits(48))
        return case.with_tensors(tensors) if tensors else case

    def _suits_reference(self, varied: Case, drawn: Case) -> bool:
        """Whether the reference runs on `varied`, and gives NaN only if it does on `drawn` too."""
        run = self._context.reference.run
        try:
            return not non_finite_count(run(varied))[0] or bool(non_finite_count(run(drawn))[0])
        except EarlyVerdict:
            return False

    def _note_repeated(self, indices: set[int]) -> None:
        case = self._sets[0]
        large = _drop_settings(case, indices)
        if names := ", ".join(f"`{case.names[index]}`" for index in large[:_NAMES_SHOWN]):
            message = (
                f"Every timed call had the same {names}. A kernel may keep what it derives from "
                "such an input, and that work is then not timed."
            )
            self._context.report.add(Code.REPEATED_INPUTS.finding(message))

    def _require_changing_answer(self) -> None:
        """Raises `no_verdict` if the answer to one timed call would pass for the others too."""
        context = self._context
        first = context.reference.run(self.next())
        for _ in range(_ANSWERS_COMPARED):
            expected = context.reference.run(case := self.next())
            tolerances = context.choose_tolerances(case, expected)
            if find_form_mismatch(first, expected):
                return
            if not compare(first, expected, tolerances).passed:
                return
        raise verdict_for(
            Code.FIXED_INPUTS,
            "The kernel passed its checks, but cannot be timed: the inputs that decide the answer "
            "are the same in every call, so remembering it would look like a speed-up. Draw one "
            "of them anew for each call, or give a float input a domain other than fixed.",
        )


def _find_repeated(first: Case, second: Case) -> set[int]:
    """Returns the indices of the inputs that are the same in two draws."""
    pairs = zip(first.names, first.inputs.tensors, second.inputs.tensors, strict=False)
    return {index for index, (_, a, b) in enumerate(pairs) if _have_same_bytes(a, b)}


def _drop_settings(case: Case, indices: set[int]) -> list[int]:
    return [i for i in sorted(indices) if case.inputs.tensors[i].numel() > _SETTING_SIZE]


def _have_same_bytes(first: Tensor, second: Tensor) -> bool:
    """Compares bytes, since NaN is not equal to itself and some types have no comparison."""
    if (first.shape, first.dtype) != (second.shape, second.dtype) or not first.numel():
        return False
    flat = [tensor.resolve_conj().flatten().contiguous() for tensor in (first, second)]
    return torch.equal(*(t.as_strided((t.numel(),), (1,)).view(torch.uint8) for t in flat))
