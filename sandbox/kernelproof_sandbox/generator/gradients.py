"""Traces the backward pass of a function, on tensors that have no memory."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from kernelproof_sandbox.generator.source import Unsupported

_META, _GPU = torch.device("meta"), torch.device("cuda:0")


def trace_gradients(
    call: Callable[..., list[Any]], values: list[Any], wanted: list[bool]
) -> fx.GraphModule:
    """Returns a graph from `values`, the inputs and then the outputs' gradients, to the gradients
    of the `wanted` inputs.

    It computes anew what it needs of the forward pass, so that only the inputs have to be saved.
    """

    def compute(*given: Any) -> list[Any]:
        pairs = zip(given, wanted, strict=False)
        inputs = [x.detach().requires_grad_() if wants else _copy(x) for x, wants in pairs]
        with torch.enable_grad():
            results = zip(call(*inputs), given[len(wanted) :], strict=True)
            if not (differentiable := [pair for pair in results if pair[0].requires_grad]):
                raise Unsupported("`backward` is set, but no output has a gradient")
            outputs, grads = zip(*differentiable, strict=True)
            leaves = list(itertools.compress(inputs, wanted))
            found = iter(torch.autograd.grad(outputs, leaves, grads, allow_unused=True))
        return [next(found) if wants else None for wants in wanted]

    # Autograd needs a real GPU even for fake tensors on one, so the meta device stands in for it.
    traced: fx.GraphModule = make_fx(compute)(*map(_leave_gpu, values))
    for node in traced.graph.nodes:
        if node.kwargs.get("device") == _META:
            node.update_kwarg("device", _GPU)
    return traced


def _copy(value: Any) -> Any:
    """Keeps the forward pass from updating running statistics a second time."""
    return value.clone() if isinstance(value, Tensor) else value


def _leave_gpu(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_cuda:
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=_META)
    return value
