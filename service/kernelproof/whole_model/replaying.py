"""Spares a Triton kernel's frequent calls most of their time on the host.

That time is several times a PyTorch operator's. It decides the speed of a model with many short
launches, where it can exceed all that the kernels gain on the GPU.
"""

from typing import Any

import torch
from torch import Tensor
from triton.runtime import driver

from kernelproof.whole_model.launches import Plan, record

CALLS_BEFORE_RECORDING = 10  # recording waits for the GPU, which rare calls would not repay

_MOST_LAYOUTS = 1024
_ALIGNMENT = 128  # bytes; a launch may have been chosen for the alignment of its inputs
_TensorGuards: Any = torch._C._dynamo.guards.TensorGuards
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_transforming = torch._C._are_functorch_transforms_active


class Replayer:
    """Wraps a package's binding. A call like one that it ran repeats that one's launches."""

    def __init__(self, binding: Any) -> None:
        self.replays = 0
        self._binding = binding
        self._counts: dict[object, int] = {}  # of the calls that ran the kernel, by their layout
        self._plans: dict[object, tuple[Any, Plan]] = {}  # each with the test of its inputs

    def __call__(self, *inputs: Tensor) -> Any:
        if _count_dispatch_modes() or _is_transforming() or torch.compiler.is_compiling():
            return self._binding(*inputs)
        layout: list[object] = [torch.is_grad_enabled()]
        addresses = 0
        for each in inputs:
            if type(each) not in (Tensor, torch.nn.Parameter):
                return self._binding(*inputs)
            layout += each.shape, each.stride()
            addresses |= each.data_ptr()
        if addresses % _ALIGNMENT:
            return self._binding(*inputs)
        if (found := self._plans.get(key := tuple(layout))) is None:
            return self._count_or_record(key, inputs)
        # The guards test types, devices and the need for gradients. They also see autocast.
        check, plan = found
        if not (check(*inputs) and _is_current(plan.device)):
            return self._binding(*inputs)
        self.replays += 1
        return plan.run(inputs)

    def _count_or_record(self, key: object, inputs: tuple[Tensor, ...]) -> Any:
        count, before = self._counts.get(key, 0), self._binding.kernel_calls
        if count == CALLS_BEFORE_RECORDING and _may_record(inputs):
            self._counts[key] = count + 1
            result, plan = record(self._binding, inputs)
            if plan and self._binding.kernel_calls > before:  # and not what it falls back to
                guards = _TensorGuards(*inputs, dynamic_dims_sizes=None, dynamic_dims_strides=None)
                self._plans[key] = guards.check, plan
            return result
        result = self._binding(*inputs)
        if len(self._counts) > _MOST_LAYOUTS:
            self._counts, self._plans = {}, {}
        if count < CALLS_BEFORE_RECORDING and self._binding.kernel_calls > before:
            self._counts[key] = count + 1
        return result


def _may_record(inputs: tuple[Tensor, ...]) -> bool:
    if torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
        return False
    if len({*map(id, inputs)}) < len(inputs) or not _is_current(inputs[0].device):
        return False
    return not (inputs[0].is_cuda and torch.cuda.is_current_stream_capturing())


def _is_current(device: torch.device) -> bool:
    """Whether Triton would launch on this device."""
    return bool(driver.active.get_current_device() == device.index)
