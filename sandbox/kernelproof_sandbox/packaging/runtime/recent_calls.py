"""Recognises a call that is like one of the last few verified calls, mostly in native code.

A launch pushes Python's own code out of the processor's caches, and each small test then takes
twice as long. PyTorch's guards test every tensor's class, type, device, shape, strides and need for
gradients at once. They also see autocast, `torch.jit.trace` and transforms such as vmap.
"""

from typing import Any

import torch
from torch import Tensor

from .package import Call

_KEPT = 4
_TensorGuards: Any = torch._C._dynamo.guards.TensorGuards
_count_dispatch_modes = torch._C._len_torch_dispatch_stack


class RecentCalls:
    def __init__(self) -> None:
        # Each has the call, whether autograd was on, and the test of its tensors. The tuple is
        # replaced and never changed, since other threads may be reading it.
        self._entries: tuple[tuple[Call, bool, Any], ...] = ()

    def add(self, call: Call, inputs: tuple[Any, ...], weights: list[Tensor]) -> None:
        """Notes a call that ran the kernel, unless guards could not recognise it again."""
        if len(inputs) == len(call.tensors) and not _count_dispatch_modes():
            given = (*inputs, *weights)
            guards = _TensorGuards(*given, dynamic_dims_sizes=None, dynamic_dims_strides=None)
            if guards.check(*given):  # they refuse a tensor that is given twice
                entry = call, torch.is_grad_enabled(), guards.check
                self._entries = (entry, *self._entries[: _KEPT - 1])

    def find(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], weights: list[Tensor]
    ) -> tuple[Call, Any]:
        """Returns the verified call that this is, and its inputs. Else None twice."""
        if _count_dispatch_modes():
            return None, None
        is_grad_enabled = torch.is_grad_enabled()
        for call, was_grad_enabled, check in self._entries:
            inputs = call.unpack(*args, **kwargs)
            if inputs is None or is_grad_enabled is not was_grad_enabled:
                continue
            for each in inputs:
                if getattr(each, "is_nested", True):  # guards abort the process on such a tensor
                    return None, None
            if check(*inputs, *weights) and not (call.written and call.has_alias(*inputs)):
                return call, inputs
        return None, None
