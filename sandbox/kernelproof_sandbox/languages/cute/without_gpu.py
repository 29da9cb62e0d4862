"""Lets CuTe DSL compile, in a process without a GPU, the same code as it does with one."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from cutlass.cute.runtime import _Tensor
from cutlass.cutlass_dsl.cuda_jit_executor import CudaDialectJitCompiledFunction
from cutlass.utils import HardwareInfo

from kernelproof_sandbox.devices import DeviceProperties

from ..patching import replace_method

_CUDA = 2  # DLPack's kDLCUDA
_ALIGNMENT = 512  # of PyTorch's allocations on a GPU. On the CPU it is 64
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    """The first fields of DLPack's struct."""

    _fields_ = (("data", ctypes.c_uint64), ("device_type", ctypes.c_int32))


class _AsOnGpu:
    """Exports a CPU tensor as it would be on a GPU. Nothing reads it, since nothing is launched.

    Its device is part of its type, and copies such as TMA's compile only for global memory.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        capsule = self._tensor.__dlpack__()
        exported = _DLTensor.from_address(_open_capsule(capsule, b"dltensor"))
        exported.device_type = _CUDA
        exported.data -= self._tensor.untyped_storage().data_ptr() % _ALIGNMENT
        return capsule


def install(device: DeviceProperties) -> None:
    replace_method(_Tensor, "__init__", _wrap_as_on_gpu)
    CudaDialectJitCompiledFunction._load_cuda_library = lambda _: []
    # Persistent kernels size their grids by these, which ask the driver.
    processors = device.multi_processor_count
    HardwareInfo.__init__ = lambda *_, **__: None
    HardwareInfo.get_device_multiprocessor_count = lambda _: processors
    HardwareInfo.get_l2_cache_size_in_bytes = lambda _: device.l2_cache_size
    HardwareInfo.get_max_active_clusters = lambda _, cluster_size, stream=None: (
        processors // cluster_size
    )


def _wrap_as_on_gpu(
    init: Callable[..., None], tensor: Any, source: Any, *args: Any, **kwargs: Any
) -> None:
    init(tensor, _AsOnGpu(source) if isinstance(source, torch.Tensor) else source, *args, **kwargs)
