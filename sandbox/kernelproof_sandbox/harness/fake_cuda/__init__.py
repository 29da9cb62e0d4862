"""Patches torch so that Python code written for CUDA runs on the CPU.

Tensors requested on a CUDA device are created on the CPU. Queries such as `x.is_cuda`, `x.device`
and `torch.cuda.is_available()` report CUDA only to submitted code. torch and the sandbox get the
real answer, because they would otherwise take code paths that need a driver.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.jit._builtins
import torch.utils._device

from kernelproof_sandbox.devices import DeviceProperties
from kernelproof_sandbox.harness.fake_cuda import cuda_api

NEEDS_DRIVER = "a torch call that needs the CUDA driver"
_NO_DRIVER_ERRORS = ("Found no NVIDIA driver", "No CUDA GPUs are available")
_CPU = torch.device("cpu")
_CUDA = torch.device("cuda", 0)
_TRUSTED_PACKAGES = frozenset({"torch", "kernelproof_sandbox"})

# Functions that take a device, but are missing from torch's own list of constructors.
_MORE_FACTORIES = (
    "empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like",
    "normal", "range", "from_file", "from_dlpack", "load",
)  # fmt: skip
_FACTORY_METHODS = (
    "new", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros",
)  # fmt: skip
_TYPE_NAMES = (
    "Float",
    "Double",
    "Half",
    "BFloat16",
    "Long",
    "Int",
    "Short",
    "Char",
    "Byte",
    "Bool",
)

_unsupported: list[str] = []


class Unsupported(RuntimeError):
    """The code needs something that only a real GPU has."""

    def __init__(self, feature: str) -> None:
        super().__init__(f"{feature} cannot be emulated on a CPU")
        self.feature = feature


def list_unsupported_features() -> list[str]:
    """Returns every GPU-only feature used so far, even if the code caught the exception."""
    return list(_unsupported)


def lacks_driver(error: BaseException) -> bool:
    """Whether PyTorch's C++ failed to start CUDA, as `torch.ops` does when given that device."""
    return isinstance(error, RuntimeError) and str(error).startswith(_NO_DRIVER_ERRORS)


def install(device: DeviceProperties) -> None:
    """Patches torch to imitate `device`, irreversibly. Call it once, in a forked process."""
    _redirect_factories()
    _redirect_moves()
    _redirect_generators()
    _redirect_autocast()
    _redirect_operator_registration()
    _fake_device_queries()
    _refuse_gpu_only_features()
    for name, replacement in cuda_api.build_replacements(device).items():
        _replace(f"cuda.{name}", replacement)
    # Keep the math attention backend enabled: code may select backends that the CPU lacks.
    _replace("_C._set_sdp_use_math", lambda enabled: None)
    # Disable torch.compile. Inductor would slowly generate CPU code, which says nothing about its
    # GPU code.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"


def _replace(path: str, value: object) -> None:
    """Sets the attribute at the dotted `path` under `torch`."""
    *parents, name = path.split(".")
    setattr(functools.reduce(getattr, parents, torch), name, value)


def _map_to_cpu(device: Any) -> Any:
    """Returns the CPU for any spelling of a CUDA device, and any other value unchanged."""
    if isinstance(device, torch.device):
        return _CPU if device.type == "cuda" else device
    if isinstance(device, str):
        return _CPU if device.partition(":")[0] == "cuda" else device
    return _CPU if type(device) is int else device


def _redirect_device_keyword(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `function` so that it allocates on the CPU, unpinned, when it is asked for CUDA."""

    @functools.wraps(function)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        for keyword in ("device", "map_location"):
            if keyword in kwargs:
                kwargs[keyword] = _map_to_cpu(kwargs[keyword])
        kwargs.pop("pin_memory", None)
        return function(*args, **kwargs)

    return redirected


def _redirect_factories() -> None:
    # torch caches this set, which must hold the originals for `with torch.device(...)` to work.
    originals = set(torch.utils._device._device_constructors())
    originals.update(getattr(torch, name) for name in _MORE_FACTORIES)
    for module in (torch, torch.fft):
        for name, value in list(vars(module).items()):
            if callable(value) and not isinstance(value, type) and value in originals:
                redirected = _redirect_device_keyword(value)
                setattr(module, name, redirected)
                # TorchScript recognises operators by identity, so register the wrapper too.
                if operator := torch.jit._builtins._find_builtin(value):
                    torch.jit._builtins._register_builtin(redirected, operator)
    for name in _FACTORY_METHODS:
        setattr(torch.Tensor, name, _redirect_device_keyword(getattr(torch.Tensor, name)))
    for name in _TYPE_NAMES:
        _replace(f"cuda.{name}Tensor", getattr(torch, f"{name}Tensor"))

    start_context = torch.utils._device.DeviceContext.__init__
    _replace(
        "utils._device.DeviceContext.__init__",
        lambda self, device: start_context(self, _map_to_cpu(device)),
    )


def _redirect_moves() -> None:
    move = _redirect_device_keyword(torch.Tensor.to)
    convert: Callable[..., Any] = torch.Tensor.type

    def to(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return move(self, *map(_map_to_cpu, args[:1]), *args[1:], **kwargs)

    def cuda(
        self: torch.Tensor, device: Any = None, non_blocking: bool = False, **more: Any
    ) -> Any:
        return move(self, _CPU, **more)

    def type_(self: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dtype, str):
            dtype = dtype.replace("torch.cuda.", "torch.")
        return convert(self, dtype, *args, **kwargs)

    _replace("Tensor.to", to)
    _replace("Tensor.cuda", cuda)
    _replace("Tensor.type", type_)
    _replace("Tensor.pin_memory", lambda self, device=None: self)
    _replace("Tensor.record_stream", lambda self, stream: None)


def _redirect_generators() -> None:
    original = torch.Generator

    class Redirecting(type(original)):  # type: ignore[misc]
        def __call__(cls, device: Any = _CPU) -> torch.Generator:
            return original(_map_to_cpu(device))

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, original)

    _replace("Generator", Redirecting("Generator", (original,), {}))


def _redirect_autocast() -> None:
    start = torch.autocast.__init__

    def start_on_cpu(
        self: Any, device_type: str, dtype: Any = None, *args: Any, **more: Any
    ) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
        start(self, device_type, dtype, *args, **more)

    _replace("autocast.__init__", start_on_cpu)
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        _replace(name, _redirect_autocast_query(getattr(torch, name)))


def _redirect_autocast_query(query: Callable[[str], Any]) -> Callable[..., Any]:
    def ask(device_type: str = "cuda") -> Any:
        return query("cpu" if device_type == "cuda" and _is_called_by_submission() else device_type)

    if operator := torch.jit._builtins._find_builtin(query):
        torch.jit._builtins._register_builtin(ask, operator)
    return ask


def _redirect_operator_registration() -> None:
    """Registers each custom operator's CUDA implementation for CPU tensors as well."""
    register = torch.library.Library.impl

    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **kwargs: Any) -> None:
        if (dispatch_key or self.dispatch_key) == "CUDA" and self.ns not in ("aten", "prims"):
            register(self, op_name, fn, "CPU", **{**kwargs, "allow_override": True})
        register(self, op_name, fn, dispatch_key, **kwargs)

    _replace("library.Library.impl", impl)


def _is_called_by_submission() -> bool:
    """Returns whether the calling function was called from outside torch and the sandbox."""
    module = sys._getframe(1).f_back
    name = module.f_globals.get("__name__", "") if module else "torch"
    return str(name).partition(".")[0] not in _TRUSTED_PACKAGES


def _fake_device_queries() -> None:
    """Makes tensors and `torch.cuda` report a GPU, but only to submitted code."""
    base = torch._C.TensorBase
    is_cpu = vars(base)["is_cpu"].__get__

    def fake_tensor_query(real: Callable[..., Any], fake: object) -> Callable[..., Any]:
        return lambda self: fake if _is_called_by_submission() and is_cpu(self) else real(self)

    def fake_host_query(real: Callable[[], Any], fake: object) -> Callable[[], Any]:
        return functools.wraps(real)(lambda: fake if _is_called_by_submission() else real())

    for name, fake in (("device", _CUDA), ("is_cuda", True), ("is_cpu", False)):
        _replace(f"Tensor.{name}", property(fake_tensor_query(vars(base)[name].__get__, fake)))
    _replace("Tensor.get_device", fake_tensor_query(base.get_device, 0))
    _replace("cuda.is_available", fake_host_query(torch.cuda.is_available, True))
    _replace("cuda.is_initialized", fake_host_query(torch.cuda.is_initialized, True))
    _replace("cuda.device_count", fake_host_query(torch.cuda.device_count, 1))


def _make_unsupported_stub(feature: str) -> Callable[..., NoReturn]:
    """Returns a function that records the use of `feature` and raises `Unsupported`."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        if feature not in _unsupported:
            _unsupported.append(feature)
        raise Unsupported(feature)

    return refuse


def _refuse_gpu_only_features() -> None:
    class CUDAGraph:
        """Fails only on capture or replay, since some code creates a graph and never uses it."""

        capture_begin = capture_end = replay = _make_unsupported_stub("CUDA graphs")

    _replace("cuda.CUDAGraph", CUDAGraph)
    _replace("cuda.graph_pool_handle", lambda: (0, 0))
    for name in ("graph", "make_graphed_callables"):
        _replace(f"cuda.{name}", _make_unsupported_stub("CUDA graphs"))
    _replace("cuda._compile_kernel", _make_unsupported_stub("NVRTC"))
    _replace("cuda.current_blas_handle", _make_unsupported_stub("cuBLAS"))
    for name in dir(torch):
        if name.startswith("cudnn_") and name != "cudnn_is_acceptable":
            _replace(name, _make_unsupported_stub("cuDNN"))
    # Most other calls that need the driver go through this function. See `lacks_driver`.
    _replace("cuda._lazy_init", _make_unsupported_stub(NEEDS_DRIVER))
