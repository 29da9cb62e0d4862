"""GPU memory that another process can map through a file descriptor.

The driver's virtual memory API shares exactly one allocation, and needs no common namespace.
"""

import weakref
from typing import Any

import torch
from cuda.bindings import driver

GRANULARITY = 2 << 20
_AS_DESCRIPTOR = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
_ON_DEVICE = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE


class DriverError(Exception):
    pass


class OutOfMemory(DriverError):
    pass


def create(size: int) -> tuple[torch.Tensor, int]:
    """Allocates `size` bytes. Returns them as a tensor, and the descriptor that shares them."""
    properties = driver.CUmemAllocationProp()
    properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.requestedHandleTypes, properties.location.type = _AS_DESCRIPTOR, _ON_DEVICE
    try:
        handle = _call(driver.cuMemCreate, size, properties, 0)
    except OutOfMemory:
        torch.cuda.empty_cache()
        handle = _call(driver.cuMemCreate, size, properties, 0)
    try:
        descriptor = _call(driver.cuMemExportToShareableHandle, handle, _AS_DESCRIPTOR, 0)
        return _map(handle, size), descriptor
    finally:
        _call(driver.cuMemRelease, handle)  # the mapping keeps the memory


def attach(descriptor: int, size: int) -> torch.Tensor:
    handle = _call(driver.cuMemImportFromShareableHandle, descriptor, _AS_DESCRIPTOR)
    try:
        return _map(handle, size)
    finally:
        _call(driver.cuMemRelease, handle)


class _Mapping:
    """A mapped range of addresses, which is unmapped once no tensor refers to it."""

    def __init__(self, address: int, size: int) -> None:
        interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
        self.__cuda_array_interface__ = interface
        weakref.finalize(self, _unmap, address, size)


def _map(handle: Any, size: int) -> torch.Tensor:
    address = int(_call(driver.cuMemAddressReserve, size, 0, 0, 0))
    _call(driver.cuMemMap, address, size, 0, handle, 0)
    access = driver.CUmemAccessDesc()
    access.location.type = _ON_DEVICE
    access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    _call(driver.cuMemSetAccess, address, size, [access], 1)
    return torch.as_tensor(_Mapping(address, size), device="cuda")


def _unmap(address: int, size: int) -> None:
    driver.cuCtxSynchronize()
    driver.cuMemUnmap(address, size)
    driver.cuMemAddressFree(address, size)


def _call(function: Any, *arguments: Any) -> Any:
    """Calls a function of the driver, and returns its first result after the status."""
    status, *results = function(*arguments)
    if status:
        is_full = status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        raise (OutOfMemory if is_full else DriverError)(
            f"{function.__name__} failed with {status.name}"
        )
    return results[0] if results else None
