"""Chooses smaller sizes for compute-sanitizer's racecheck, which takes minutes on a large problem.

A smaller batch is tried first, since each block of the kernel then still does the same work.
"""

import contextlib

import torch

from kernelproof_sandbox.common.messages import Probe
from kernelproof_sandbox.common.report import EarlyVerdict
from kernelproof_sandbox.common.sizes import shrink_sizes
from kernelproof_sandbox.harness.model.values import Outputs
from kernelproof_sandbox.judge.checks.assess import compare_call
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.problem import Case
from kernelproof_sandbox.judge.models.resized import (
    list_free_sizes,
    resize_kernel,
    resize_reference,
)

# Of the inputs, outputs and weights together: what is too large, and what a batch is cut to.
_MOST_ELEMENTS, _WANTED_ELEMENTS = 1 << 25, 1 << 22
_UNITS = (1024, 256, 64)  # see `shrink_sizes`


def choose_racecheck_sizes(context: JudgeContext) -> dict[str, int]:
    """Returns sizes at which the kernel is still right, or none if the problem's own must do.

    The kernel cannot be called at the problem's own sizes afterwards.
    """
    # A build for other sizes would start the trial again, and its failure would be the verdict.
    context.worker.send({"refuse_builds": True})
    context.worker.receive()
    chosen: dict[str, int] = {}
    with context.candidate.ignore_failures(), contextlib.suppress(torch.OutOfMemoryError):
        case, _, least = _run_reference(context)
        for sizes in _list_plans(context, case, least):
            if least <= _MOST_ELEMENTS or context.candidate.is_dead:
                break
            context.steps.begin("checks")
            with contextlib.suppress(EarlyVerdict):
                small = resize_reference(context, sizes)
                case, expected, count = _run_reference(small)
                if count < least and _is_right(resize_kernel(small), case, expected):
                    chosen, least = sizes, count
    return chosen


def _run_reference(context: JudgeContext) -> tuple[Case, Outputs, int]:
    """Also returns how many elements the call has."""
    drawn = context.draw(context.seed("racecheck"), context.problem.shapes[0])
    case, expected = context.reference.run_and_observe(drawn)
    tensors = *case.inputs.tensors, *expected.values(), *context.reference.model.parameters()
    return case, expected, sum(tensor.numel() for tensor in tensors)


def _list_plans(context: JudgeContext, case: Case, elements: int) -> list[dict[str, int]]:
    """Lists a smaller batch, and then ever smaller values of every size."""
    sizes = list_free_sizes(context)
    rows = max(case.inputs.tensors, key=torch.numel, default=torch.empty(())).shape[:1]
    names = [name for name, size in sizes.items() if (size.value,) == rows]
    batch = min(names, key=lambda name: "batch" not in name.lower(), default=None)
    plans: list[dict[str, int]] = [{}]
    if batch:  # a power of two is the likeliest to fill a kernel's tiles
        wanted = max(2, rows[0] * _WANTED_ELEMENTS // elements)
        plans = [{batch: 1 << (wanted.bit_length() - 1)}]
    for unit in _UNITS:
        plans += [shrink_sizes(sizes, unit, batch) | plans[0], shrink_sizes(sizes, unit, None)]
    return [plan for index, plan in enumerate(plans) if plan and plan not in plans[:index]]


def _is_right(small: JudgeContext, case: Case, expected: Outputs) -> bool:
    actual, _ = small.call_kernel(case, expected, Probe())
    return compare_call(small, case, actual, expected)[0] is None
