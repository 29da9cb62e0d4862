"""Tests and lays out tensors, for the generated `calls.py` and the code around it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

ALIGNMENT = 16  # bytes, as vector loads need
ABSENT = object()  # an argument that was not given
_PLAIN_TYPES = (Tensor, nn.Parameter)
_STRIDED = torch.strided
_SUMMARY_SIZE = 64


def equals(value: Any, constant: Any) -> bool:
    return type(value) is type(constant) and bool(value == constant)


def is_integer(value: Any) -> bool:
    return isinstance(value, int | torch.SymInt) and not isinstance(value, bool)


def is_sequence(value: Any, length: int) -> bool:
    return isinstance(value, list | tuple) and len(value) == length


def has_keys(value: Any, *keys: str | int) -> bool:
    return isinstance(value, dict) and len(value) == len(keys) and all(k in value for k in keys)


def has_fields(value: Any, *names: str) -> bool:
    return all(hasattr(value, name) for name in names)


def is_plain(value: Any, dtype: torch.dtype, rank: int) -> bool:
    """Whether a value is an ordinary dense tensor of this type and number of dimensions."""
    if type(value) not in _PLAIN_TYPES and not (
        isinstance(value, Tensor) and torch.compiler.is_compiling() and _is_traced(value)
    ):
        return False
    is_dense: bool = value.layout is _STRIDED and not value.is_nested
    return is_dense and value.dtype is dtype and value.ndim == rank


def is_weight(
    value: Any, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]
) -> bool:
    """Does the work of `is_plain` and `has_layout`, and quickly where the answer is yes."""
    if type(value) is nn.Parameter and value.dtype is dtype and value.layout is _STRIDED:
        return value.shape == shape and (
            value.stride() == strides or has_layout(value, shape, strides)
        )
    return is_plain(value, dtype, len(shape)) and has_layout(value, shape, strides)


def _is_traced(tensor: Tensor) -> bool:
    return type(tensor).__name__ in ("FakeTensor", "FunctionalTensor")


def has_layout(tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether a tensor has this shape and these strides, ignoring those that step over nothing."""
    if tensor.shape != shape:
        return False
    actual = tensor.stride()
    return actual == strides or all(
        shape[at] == 1 or actual[at] == strides[at] for at in range(len(shape))
    )


def is_same_memory(first: Tensor, second: Tensor) -> bool:
    if torch.compiler.is_compiling():
        return first is second
    return first.data_ptr() == second.data_ptr()


def allocate(shape: Sequence[int], order: Sequence[int], dtype: torch.dtype, device: Any) -> Tensor:
    """Returns a dense tensor whose dimensions lie in `order`, from the outermost."""
    return torch.empty_permuted(shape, [*order], dtype=dtype, device=device)


def in_order(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """Returns the tensor, or a copy if it is not laid out as `allocate` would."""
    if tensor.permute([*order]).is_contiguous():
        return tensor
    return allocate(tensor.shape, order, tensor.dtype, tensor.device).copy_(tensor)


def copy_with_strides(tensor: Tensor) -> Tensor:
    """Copies a tensor to new, aligned memory, with the same strides."""
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def list_tensors(model: nn.Module) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yields the name of each parameter, buffer and tensor attribute, its dictionary and key."""
    for prefix, module in model.named_modules(remove_duplicate=False):
        holders: list[dict[str, Any]] = [module._parameters, module._buffers, vars(module)]
        for holder in holders:
            for key, value in holder.items():
                if isinstance(value, Tensor):
                    yield f"{prefix}.{key}".lstrip("."), holder, key


def summarise(tensor: Tensor) -> Tensor:
    """Returns a few values and the mean, by which to recognise a constant after rounding."""
    values = tensor.detach().flatten().cpu().double().nan_to_num().clamp(-1e4, 1e4)
    places = torch.arange(_SUMMARY_SIZE, dtype=torch.float64, device="cpu") * 0.6180339887 % 1
    return torch.cat([values[(places * len(values)).long()], values.mean()[None]])


def describe(value: Any) -> str:
    """Describes an argument for a message."""
    if isinstance(value, Tensor) and value.is_nested:  # it may have no shape
        return "a nested tensor"
    if isinstance(value, Tensor):
        is_strided = value.layout == torch.strided and not value.is_contiguous()
        strides = f" with strides {value.stride()}" if is_strided else ""
        dtype = str(value.dtype).removeprefix("torch.")
        return f"{dtype}{list(value.shape)}{strides} on {value.device}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value))}]"
    if isinstance(value, dict):
        return ", ".join(f"{key}={describe(item)}" for key, item in value.items())
    return repr(value)[:80]
