"""Skips PyTorch's work on large tensors, for the passes on the CPU that need only their shapes."""

import math
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.utils._pytree import tree_map_only

from kernelproof_sandbox.harness import operators

# From this size on, malloc maps new pages, which are zero and take no memory until written.
_LARGE_BYTES = 32 << 20


class SkipLargeOperators(operators.OperatorWatcher):
    """An operator on large tensors gives zeros of the right shape, and changes nothing in place.

    A problem that fills a GPU would otherwise outgrow the host's memory, and take minutes.
    """

    def run(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _can_skip(operator, kwargs) and _has_large_argument(operator, args, kwargs):
            # This fails if the result depends on values. Any true error is raised again below.
            with suppress(Exception):
                result, originals = _run_on_meta(operator, args, kwargs)
                return tree_map_only(Tensor, lambda t: _to_real(t, originals), result)
        return operator(*args, **kwargs)


def _can_skip(operator: Any, kwargs: dict[str, Any]) -> bool:
    only_lays_out = operator.is_view or torch.Tag.inplace_view in operator.tags
    is_for_cpu = torch.device(kwargs.get("device") or "cpu").type == "cpu"
    is_costly = operator.namespace == "aten" and operators.name_of(operator) not in operators.EMPTY
    return is_costly and is_for_cpu and not only_lays_out


def _has_large_argument(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether it is given a large tensor or, as `rand` is, the size of one."""
    named = zip(operator._schema.arguments, args, strict=False)
    sizes = [value for argument, value in named if argument.name == "size"]
    if any(isinstance(size, list) and 4 * math.prod(size) >= _LARGE_BYTES for size in sizes):
        return True
    return any(t.is_cpu and _is_large(t) for t in operators.tensors_in([args, kwargs]))


def _is_large(tensor: Tensor) -> bool:
    return tensor.numel() * tensor.element_size() >= _LARGE_BYTES


def _run_on_meta(
    operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, dict[Tensor, Tensor]]:
    """Returns a result without values, and the argument that each stand-in was made for."""
    originals: dict[Tensor, Tensor] = {}

    def to_meta(tensor: Tensor) -> Tensor:
        originals[meta := _allocate_like(tensor, "meta")] = tensor
        return meta

    args, kwargs = tree_map_only(Tensor, to_meta, (args, kwargs))
    if any(argument.name == "device" for argument in operator._schema.arguments):
        kwargs["device"] = torch.device("meta")
    result = operator(*args, **kwargs)
    # Real convolutions keep the channels last, but the one for meta tensors has no backend to ask.
    if operator is torch.ops.aten.convolution.default:
        layouts = {*map(suggest_memory_format, args[:2])} - {torch.contiguous_format}
        result = torch.empty_like(result, memory_format=layouts.pop()) if layouts else result
    return result, originals


def _to_real(meta: Tensor, originals: dict[Tensor, Tensor]) -> Tensor:
    if meta in originals:  # written in place, or given as `out`
        original = originals[meta]
        return original if original.shape == meta.shape else original.resize_(meta.shape)
    tensor = _allocate_like(meta, "cpu")
    return tensor if _is_large(tensor) else tensor.zero_()


def _allocate_like(tensor: Tensor, device: str) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
