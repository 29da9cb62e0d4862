"""Keeps a kernel's replays under `torch.compile`, whose graphs can call only operators.

A package has an operator of its own, but that checks each call in Python and launches through
Triton. In a model with many short launches, that costs more than the kernels gain.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernelproof.whole_model.graphs.compiling import pretend_to_compile
from kernelproof.whole_model.graphs.patterns import Pattern
from kernelproof.whole_model.records import digest
from kernelproof.whole_model.replaying import needs_gradients

Function = Callable[..., Any]

_NAMESPACE = "kernelproof_replays"
_library = torch.library.Library(_NAMESPACE, "FRAGMENT")  # compiled code may outlive its `apply`
_numbers = itertools.count()


def define_operator(title: str, pattern: Pattern, replay: Function, binding: Any) -> Function:
    """Returns a function to trace in place of `binding`. Its verified calls will run `replay`."""
    # Inductor's cache on disk knows an operator only by its name.
    name = f"{title}_{digest(repr(pattern))[:8]}_{next(_numbers)}"
    input_count, output_count = pattern.input_count, len(pattern.outputs)
    parameters = ", ".join(f"Tensor input_{index}" for index in range(input_count))
    schema = f"{name}({parameters}) -> ({', '.join(['Tensor'] * output_count)})"

    def run(*inputs: Tensor) -> Any:
        result = replay(*inputs)
        outputs = _unshare([result] if output_count == 1 else [*result], inputs)
        return outputs[0] if output_count == 1 else tuple(outputs)

    def run_fake(*inputs: Tensor) -> Any:
        with pretend_to_compile():
            return binding(*inputs)

    _library.define(schema, tags=[torch.Tag.needs_exact_strides])
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"{_NAMESPACE}::{name}", run_fake, lib=_library)
    operator = getattr(getattr(torch.ops, _NAMESPACE), name).default

    def trace(*inputs: Tensor) -> Any:
        return (binding if needs_gradients(inputs) or binding.explain(*inputs) else operator)(
            *inputs
        )

    return trace


def _unshare(outputs: list[Tensor], inputs: tuple[Tensor, ...]) -> list[Tensor]:
    """Inductor takes each result of an operator for the start of memory that nothing else uses."""
    used = [each.untyped_storage().data_ptr() for each in inputs]
    for index, output in enumerate(outputs):
        if output.storage_offset() or output.data_ptr() in used:
            outputs[index] = output.clone()
        used.append(output.data_ptr())
    return outputs
