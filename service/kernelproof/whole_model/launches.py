"""Records what a call of a Triton kernel does on the host, so that it can be done again cheaply.

Most such calls only allocate their results and launch. For inputs of the same layout they do so
with the same arguments, yet Triton and the kernel's own code work those out anew each time.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.compiler import CompiledKernel
from triton.runtime import driver

Sizes = tuple[int, ...]

_aten = torch.ops.aten
_ALLOCATIONS = {
    _aten.empty,
    _aten.empty_like,
    _aten.empty_strided,
    _aten.new_empty,
    _aten.new_empty_strided,
}
_LEAST_ADDRESS = 1 << 32  # a larger number may be a pointer, which would be stale in a later call
_MOST_BYTES = 1 << 30  # of a call; beyond that, the GPU takes longer than the host anyway
_patching = threading.Lock()


class _NotRepeatable(Exception):
    pass


@dataclass
class Plan:
    """Tensors are numbered: first the inputs, then the buffers, then the views of both."""

    device: torch.device
    buffers: list[tuple[Sizes, Sizes, torch.dtype]] = field(default_factory=list)
    views: list[tuple[int, Sizes, Sizes, int]] = field(default_factory=list)  # base, layout, offset
    # Each has a launcher, its arguments, and the places of the tensors among them.
    launches: list[tuple[Any, list[Any], list[tuple[int, int]]]] = field(default_factory=list)
    outputs: int | list[int] = 0

    def run(self, inputs: Sequence[Tensor], allocate: Any = torch.empty_strided) -> Any:
        tensors = [*inputs]
        for shape, strides, dtype in self.buffers:
            tensors.append(allocate(shape, strides, dtype=dtype, device=self.device))
        for number, shape, strides, offset in self.views:
            base = tensors[number]
            tensors.append(base.as_strided(shape, strides, base.storage_offset() + offset))
        for launch, recorded, places in self.launches:
            arguments = recorded.copy()
            for place, number in places:
                arguments[place] = tensors[number]
            launch(*arguments)
        if isinstance(self.outputs, int):
            return tensors[self.outputs]
        return tuple([tensors[number] for number in self.outputs])


def record(function: Callable[..., Any], inputs: Sequence[Tensor]) -> tuple[Any, Plan | None]:
    """Calls the function. Returns its result, and a plan if that gives the same bits.

    There is none if the call did anything but allocate, take views and launch on its own stream.
    """
    with _Recorder(inputs) as recorder, _watch_launches(recorder.launches):
        result = function(*inputs)
    with suppress(_NotRepeatable, torch.OutOfMemoryError):
        plan = recorder.make_plan(result)
        again = tree_leaves(plan.run(inputs, _allocate_filled))
        if all(map(_has_same_bits, again, tree_leaves(result))):
            return result, plan
    return result, None


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.launches: list[tuple[Any, ...]] = []
        self._plan, self._computes = Plan(inputs[0].device), False
        self._owners = [*inputs]  # and the buffers, which thus keep addresses of their own

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if operator.overloadpacket in _ALLOCATIONS and result.device == self._plan.device:
            self._plan.buffers.append((tuple(result.shape), result.stride(), result.dtype))
            self._owners.append(result)
        elif not operator.is_view:
            self._computes = True
        return result

    def make_plan(self, result: Any) -> Plan:
        if self._computes or not self.launches or not isinstance(result, Tensor | tuple):
            raise _NotRepeatable
        if sum(each.nbytes for each in self._owners) > _MOST_BYTES:
            raise _NotRepeatable
        plan, own_stream = self._plan, driver.active.get_current_stream(self._plan.device.index)
        for kernel, grid, stream, arguments in self.launches:
            places = [
                (at, self._number(a)) for at, a in enumerate(arguments) if isinstance(a, Tensor)
            ]
            others = [None if isinstance(each, Tensor) else each for each in arguments]
            if stream != own_stream or not all(map(_is_constant, others)):
                raise _NotRepeatable
            plan.launches.append((kernel[(*map(int, grid), 1, 1)[:3]], others, places))
        is_single = isinstance(result, Tensor)
        plan.outputs = self._number(result) if is_single else [*map(self._number, result)]
        return plan

    def _number(self, tensor: Any) -> int:
        """Returns the number of an input or a buffer, or adds the tensor as a view of one."""
        if not isinstance(tensor, Tensor):
            raise _NotRepeatable
        for number, owner in enumerate(self._owners):
            if owner is tensor:
                return number
        memory = tensor.untyped_storage().data_ptr()
        bases = [n for n, o in enumerate(self._owners) if o.untyped_storage().data_ptr() == memory]
        if len(bases) != 1 or (base := self._owners[bases[0]]).dtype != tensor.dtype:
            raise _NotRepeatable
        offset = int(tensor.storage_offset() - base.storage_offset())
        if (tensor.shape, tensor.stride(), offset) == (base.shape, base.stride(), 0):
            return bases[0]
        self._plan.views.append((bases[0], tuple(tensor.shape), tensor.stride(), offset))
        return len(self._owners) + len(self._plan.views) - 1


@contextmanager
def _watch_launches(launches: list[tuple[Any, ...]]) -> Iterator[None]:
    """Notes this thread's launches. Triton hands all of a launch to `launch_metadata` first."""
    thread = threading.get_ident()

    def note(kernel: Any, grid: Any, stream: int, *arguments: Any) -> Any:
        if threading.get_ident() == thread:
            launches.append((kernel, grid, stream, arguments))
        return original(kernel, grid, stream, *arguments)

    with _patching:
        original = CompiledKernel.launch_metadata
        with mock.patch.object(CompiledKernel, "launch_metadata", note):
            yield


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    if isinstance(value, int):
        return value < _LEAST_ADDRESS
    return value is None or isinstance(value, float | str)


def _allocate_filled(*layout: Sizes, **kind: Any) -> Tensor:
    """Returns memory that cannot still hold an earlier call's result."""
    tensor = torch.empty_strided(*layout, **kind)
    tensor.untyped_storage().fill_(0xFF)  # type: ignore[attr-defined]
    return tensor


def _has_same_bits(*tensors: Tensor) -> bool:
    first, second = (each.flatten().contiguous().view(torch.uint8) for each in tensors)
    return first.equal(second)
