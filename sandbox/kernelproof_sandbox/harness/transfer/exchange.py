"""The shared buffer through which tensors pass between judge and candidate."""

import math
import mmap
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from kernelproof_sandbox.common.messages import TensorSpec
from kernelproof_sandbox.harness.transfer import device_memory
from kernelproof_sandbox.isolation import libc

_ALIGNMENT = 256
_DTYPES = {str(kind): kind for kind in vars(torch).values() if isinstance(kind, torch.dtype)}
_copy_into = torch._C.TensorBase.copy_  # a kernel can replace Tensor.copy_, but not this


class Exchange:
    """A block of memory that both processes map, on the GPU where possible."""

    def __init__(self, memory: Tensor, on_device: bool) -> None:
        self._memory = memory
        self.size = memory.numel()
        self.on_device = on_device

    @classmethod
    def create(cls, size: int, on_device: bool) -> tuple["Exchange", int]:
        """Allocates an exchange.

        Also returns a descriptor, to send to the candidate and then close.
        """
        size = round_up(max(size, 1), device_memory.GRANULARITY)
        if on_device:
            memory, descriptor = device_memory.create(size)
            return cls(memory, on_device), descriptor
        # A candidate that shrank it would crash the judge at its next read.
        descriptor = libc.create_fixed_memory_file("exchange", size)
        return cls.attach(descriptor, size, on_device), descriptor

    @classmethod
    def private(cls, size: int, device: torch.device) -> "Exchange":
        """Allocates an exchange that no other process can see, for timing the reference."""
        return cls(torch.empty(size, dtype=torch.uint8, device=device), device.type == "cuda")

    @classmethod
    def attach(cls, descriptor: int, size: int, on_device: bool) -> "Exchange":
        if on_device:
            return cls(device_memory.attach(descriptor, size), on_device)
        return cls(torch.frombuffer(mmap.mmap(descriptor, size), dtype=torch.uint8), on_device)

    def views(self, specs: Iterable[TensorSpec], start: int = 0) -> list[Tensor]:
        """Returns contiguous tensors that lie one after another from the offset `start`."""
        views = []
        for spec in specs:
            memory = self._memory[start : start + _byte_size(spec)]
            views.append(memory.view(dtype_of(spec)).view(spec.shape))
            start += round_up(_byte_size(spec))
        return views

    def write(self, tensors: Sequence[Tensor], start: int = 0) -> None:
        for view, tensor in zip(self.views(map(spec_of, tensors), start), tensors, strict=True):
            _copy_into(view, tensor.detach())


def spec_of(tensor: Tensor) -> TensorSpec:
    return TensorSpec(str(tensor.dtype), list(tensor.shape))


def dtype_of(spec: TensorSpec) -> torch.dtype:
    if spec.dtype not in _DTYPES:
        raise ValueError(f"{spec.dtype[:40]} is no tensor type")
    return _DTYPES[spec.dtype]


def bytes_needed(specs: Iterable[TensorSpec]) -> int:
    """Returns the bytes that these tensors take in an exchange, with their alignment."""
    return sum(round_up(_byte_size(spec)) for spec in specs)


def round_up(size: int, multiple: int = _ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


def _byte_size(spec: TensorSpec) -> int:
    return math.prod(spec.shape) * dtype_of(spec).itemsize
