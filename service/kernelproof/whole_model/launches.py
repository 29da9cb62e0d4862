"""Records what a call of a Triton kernel does on the host, so that it can be done again cheaply.

Most such calls only allocate their results and launch. For inputs of the same layout they do so
with the same arguments, yet Triton and the kernel's own code work those out anew each time.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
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
_STREAM_PLACE = 3  # among a launcher's arguments, after the grid
_patching = threading.Lock()


class _NotRepeatable(Exception):
    pass


@dataclass
class Plan:
    """Tensors are numbered: the inputs, then the buffers, then the results that are views."""

    device: torch.device
    buffers: list[tuple[Sizes, Sizes, torch.dtype]] = field(default_factory=list)
    views: list[tuple[int, Sizes, Sizes, int]] = field(default_factory=list)  # base, layout, offset
    # Each has a launcher, its arguments, and for each pointer its place, tensor and byte offset.
    launches: list[tuple[Any, list[Any], list[tuple[int, int, int]]]] = field(default_factory=list)
    kernels: list[CompiledKernel] = field(default_factory=list)  # loaded only while they live
    outputs: int | list[int] = 0

    def __post_init__(self) -> None:
        # Inductor's code allocates with this too, since it skips PyTorch's dispatcher.
        self._allocate = getattr(torch._C._dynamo.guards, f"_empty_strided_{self.device.type}")
        self._find_stream = partial(driver.active.get_current_stream, self.device.index)

    def run(self, inputs: Sequence[Tensor], addresses: list[int], poisons: bool = False) -> Any:
        """Takes the inputs' addresses, and extends that list. The device must be the current one.

        With `poisons`, no buffer can still hold an earlier call's result.
        """
        tensors, stream = [*inputs], self._find_stream()
        for layout in self.buffers:
            tensors.append(buffer := self._allocate(*layout))
            addresses.append(buffer.data_ptr())
            if poisons:
                buffer.untyped_storage().fill_(0xFF)
        for launch, recorded, pointers in self.launches:
            arguments = recorded.copy()
            arguments[_STREAM_PLACE] = stream
            for place, number, offset in pointers:
                arguments[place] = addresses[number] + offset
            launch(*arguments)
        for number, shape, strides, offset in self.views:
            base = tensors[number]
            tensors.append(base.as_strided(shape, strides, base.storage_offset() + offset))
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
        again = tree_leaves(plan.run(inputs, [each.data_ptr() for each in inputs], poisons=True))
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
        for launch in self.launches:
            self._add_launch(*launch)
        is_single = isinstance(result, Tensor)
        self._plan.outputs = self._number(result) if is_single else [*map(self._number, result)]
        return self._plan

    def _add_launch(self, kernel: Any, grid: Any, stream: int, given: tuple[Any, ...]) -> None:
        if stream != driver.active.get_current_stream(self._plan.device.index):
            raise _NotRepeatable
        if not all(isinstance(each, Tensor) or _is_constant(each) for each in given):
            raise _NotRepeatable
        # What a launcher takes between the grid and the kernel's arguments. Three are for hooks.
        settings = (stream, kernel.function, kernel.packed_metadata, None, None, None)
        arguments, pointers = [*(*map(int, grid), 1, 1)[:3], *settings, *given], []
        for place, each in enumerate(arguments):
            if isinstance(each, Tensor):
                owner = self._owners[number := self._find_owner(each)]
                pointers.append((place, number, each.data_ptr() - owner.data_ptr()))
                arguments[place] = None
        self._plan.launches.append((kernel.run, arguments, pointers))
        self._plan.kernels.append(kernel)

    def _find_owner(self, tensor: Any) -> int:
        """Returns the number of the input or buffer whose memory the tensor uses."""
        if not isinstance(tensor, Tensor):
            raise _NotRepeatable
        owners, memory = [*enumerate(self._owners)], tensor.untyped_storage().data_ptr()
        found = [number for number, owner in owners if owner is tensor]
        found = found or [n for n, owner in owners if owner.untyped_storage().data_ptr() == memory]
        if len(found) != 1:
            raise _NotRepeatable
        return found[0]

    def _number(self, result: Any) -> int:
        """Returns the number of an input or a buffer, or adds the result as a view of one."""
        base = self._owners[number := self._find_owner(result)]
        if base.dtype != result.dtype:
            raise _NotRepeatable
        offset = int(result.storage_offset() - base.storage_offset())
        if (result.shape, result.stride(), offset) == (base.shape, base.stride(), 0):
            return number
        self._plan.views.append((number, tuple(result.shape), result.stride(), offset))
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


def _has_same_bits(*tensors: Tensor) -> bool:
    first, second = (each.flatten().contiguous().view(torch.uint8) for each in tensors)
    return first.equal(second)
