"""Constructs both models at other sizes than the problem's own."""

import dataclasses

from kernelproof_sandbox.common.sizes import Size, find_sizes, resize
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.problem import Problem
from kernelproof_sandbox.judge.models.reference import Reference
from kernelproof_sandbox.judge.models.weights import Weights


def list_free_sizes(context: JudgeContext) -> dict[str, Size]:
    """Returns the problem's sizes, except those that the kernel's source seems to rely on."""
    sizes = find_sizes(context.setup.reference_code).items()
    return {name: size for name, size in sizes if size.value not in context.setup.fixed_values}


def resize_reference(context: JudgeContext, sizes: dict[str, int]) -> JudgeContext:
    """Raises `EarlyVerdict` if the reference cannot be constructed at these sizes."""
    code = resize(context.setup.reference_code, sizes)
    problem = Problem(code, context.options, context.device.torch)
    recipe, settings = problem.describe().construct, context.reference.settings
    reference = Reference(problem, recipe, context.device, settings)
    return dataclasses.replace(context, problem=problem, reference=reference)


def resize_kernel(resized: JudgeContext) -> JudgeContext:
    """Constructs ModelNew for a resized reference that has run once.

    The kernel cannot be called at its earlier sizes afterwards.
    """
    arguments = resized.problem.describe().construct.init_inputs
    recipe = dataclasses.replace(resized.weights.recipe, init_inputs=arguments)
    weights = Weights(resized.reference, resized.candidate, recipe)
    weights.match_as(resized.weights)
    return dataclasses.replace(resized, weights=weights)
