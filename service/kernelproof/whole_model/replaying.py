"""Spares a Triton kernel's frequent calls most of their time on the host.

That time is several times a PyTorch operator's. It decides the speed of a model with many short
launches, where it can exceed all that the kernels gain on the GPU.
"""

from math import gcd
from typing import Any

import torch
from torch import Tensor
from triton.runtime import driver

from kernelproof.whole_model.launches import Plan, record

CALLS_BEFORE_RECORDING = 10  # recording waits for the GPU, which rare calls would not repay

_MOST_SHAPES = 1024
_MOST_PLANS = 16  # for one shape
_ALIGNMENT = 128  # bytes; a launch may have been chosen for the alignment of its inputs
_TensorGuards: Any = torch._C._dynamo.guards.TensorGuards
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_grad_enabled = torch.is_grad_enabled


class Replayer:
    """Wraps a package's binding. A call like one that it ran repeats that one's launches."""

    def __init__(self, binding: Any) -> None:
        self.replays = 0
        self._binding = binding
        self._has_several_gpus = torch.cuda.device_count() > 1
        # Both go by the shape of the first input. A count is of the calls that ran the kernel since
        # the last recording. A plan comes with the test of its inputs, and whether autograd was on.
        self._counts: dict[torch.Size, int] = {}
        self._plans: dict[torch.Size, tuple[tuple[Any, bool, Plan], ...]] = {}

    def run(self, *inputs: Tensor) -> Any:
        if _count_dispatch_modes():
            return self._binding(*inputs)
        # The guards test every input's class, type, device, layout and need for gradients. They
        # also see autocast, and transforms such as vmap.
        for check, was_grad_enabled, plan in self._plans.get(inputs[0].shape, ()):
            if was_grad_enabled is _is_grad_enabled() and check(*inputs):
                addresses = [*map(Tensor.data_ptr, inputs)]
                is_other_gpu = self._has_several_gpus and not _is_current(plan.device)
                if is_other_gpu or gcd(*addresses) % _ALIGNMENT:  # any one is not aligned
                    return self._binding(*inputs)
                self.replays += 1
                return plan.run(inputs, addresses)
        return self._count_or_record(inputs)

    def _count_or_record(self, inputs: tuple[Tensor, ...]) -> Any:
        if len(self._counts) > _MOST_SHAPES:
            self._counts, self._plans = {}, {}
        shape, before = inputs[0].shape, self._binding.kernel_calls
        count, plans = self._counts.get(shape, 0), self._plans.get(shape, ())
        if count != CALLS_BEFORE_RECORDING or not _may_record(inputs):
            result = self._binding(*inputs)
            if count < CALLS_BEFORE_RECORDING and self._binding.kernel_calls > before:
                self._counts[shape] = count + 1
            return result
        result, plan = record(self._binding, inputs)
        self._counts[shape] = 0
        if self._binding.kernel_calls > before:  # and not what it falls back to
            if plan and len(plans) < _MOST_PLANS:
                guards = _TensorGuards(*inputs, dynamic_dims_sizes=None, dynamic_dims_strides=None)
                self._plans[shape] = (*plans, (guards.check, _is_grad_enabled(), plan))
            else:
                self._counts[shape] = CALLS_BEFORE_RECORDING + 1  # never again
        return result


def needs_gradients(inputs: tuple[Tensor, ...]) -> bool:
    """Whether autograd must see the call, which a replay would hide from it."""
    return _is_grad_enabled() and any(each.requires_grad for each in inputs)


def _may_record(inputs: tuple[Tensor, ...]) -> bool:
    if any(type(each) not in (Tensor, torch.nn.Parameter) for each in inputs):
        return False
    if needs_gradients(inputs):
        return False
    if torch._C._are_functorch_transforms_active() or len({*map(id, inputs)}) < len(inputs):
        return False
    if gcd(*map(Tensor.data_ptr, inputs)) % _ALIGNMENT or not _is_current(inputs[0].device):
        return False
    return not (inputs[0].is_cuda and torch.cuda.is_current_stream_capturing())


def _is_current(device: torch.device) -> bool:
    """Whether Triton would launch on this device."""
    return bool(driver.active.get_current_device() == device.index)
