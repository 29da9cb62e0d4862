"""A Triton driver for hosts without a GPU: it compiles for a GPU and interprets each launch."""

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import _allocation
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from ..host import LanguageHost
from ..patching import replace_method
from .hooks import GRID_LIMITS, LAUNCH_SETTINGS
from .interpreter import Interpreter
from .tuning import run_once

_WARP, _MAX_THREADS = 32, 1024


def install(host: LanguageHost, compiles_all: bool) -> None:
    """Make the interpreting driver Triton's active one, and replace autotuning."""
    triton.runtime.driver.set_active(_InterpreterDriver(host))
    _FirstFitTuning(compiles_all).install()
    # Code copied from Inductor's output calls these private functions.
    torch._C._cuda_getCurrentRawStream = lambda *_: 0
    vars(torch.cuda)["_DeviceGuard"] = torch.cuda.device
    vars(torch._C._dynamo.guards)["_empty_strided_cuda"] = lambda shape, strides, dtype: (
        torch.empty_strided(shape, strides, dtype=dtype)
    )


class _InterpreterDriver:
    """Stands in for Triton's CUDA driver. Triton dictates the method names."""

    def __init__(self, host: LanguageHost) -> None:
        self._device, self._interpreter = host.device, Interpreter(host)
        properties = {
            "max_shared_mem": host.device.shared_memory_per_block_optin,
            "max_num_regs": host.device.regs_per_multiprocessor,
            "multiprocessor_count": host.device.multi_processor_count,
            "warpSize": _WARP,
        }
        self.utils = SimpleNamespace(
            get_device_properties=lambda *_: dict(properties),
            # Returns the module, function, registers, spills and maximum threads. The register
            # count is not 0, because some kernels' host code divides by it.
            load_binary=lambda *_: (1, 1, 32, 0, _MAX_THREADS),
            unload_module=lambda *_: None,
        )

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        def launch(*args: Any) -> None:
            grid = tuple(map(operator.index, args[:3]))
            if any(size > limit for size, limit in zip(grid, GRID_LIMITS, strict=True)):
                raise RuntimeError("Triton Error [CUDA]: invalid argument")
            if metadata.global_scratch_size:  # raises unless the kernel has set an allocator
                allocate = _allocation._allocator.get()
                allocate(metadata.global_scratch_size, metadata.global_scratch_align, 0)
            if min(grid) > 0:
                self._interpreter.launch(source, grid, args[LAUNCH_SETTINGS:])

        return launch

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", 10 * self._device.major + self._device.minor, _WARP)

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return self._device.major, self._device.minor

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return run_once

    def get_empty_cache_for_benchmark(self) -> None: ...

    def clear_cache(self, cache: None) -> None: ...


class _FirstFitTuning:
    """Makes the autotuner choose the first configuration that fits the GPU.

    Later configurations go through the compiler's front end only, so their errors are still found.
    They are compiled in full if the judge has time to check them, or if `compiles_all`.
    """

    def __init__(self, compiles_all: bool) -> None:
        self._compiles_all = compiles_all
        # The kernel arguments of the last tuning that found a configuration.
        self._tuned_arguments: object = None
        self._front_end_only = False

    def install(self) -> None:
        Autotuner.do_bench = staticmethod(run_once)
        replace_method(Autotuner, "_bench", self._bench)
        replace_method(JITFunction, "_do_compile", self._compile)

    def _bench(self, bench: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
        self._front_end_only = has_config = self._tuned_arguments is tuner.nargs
        try:
            times = bench(tuner, *args, **kwargs)
        finally:
            self._front_end_only = False
        if math.isfinite(times[0]):
            self._tuned_arguments = tuner.nargs
        return [math.inf] * len(times) if has_config else times

    def _compile(self, compile_: Callable[..., Any], function: Any, *args: Any) -> Any:
        if self._compiles_all or not self._front_end_only:
            return compile_(function, *args)
        _, signature, device, constants, options, attributes, _ = args
        _, _, target, backend, _ = function.device_caches[device]
        context = triton._C.libtriton.ir.context()
        triton._C.libtriton.ir.load_dialects(context)
        backend.load_dialects(context)
        functions = backend.get_codegen_implementation(options)
        source = function.ASTSource(function, signature, constants, attributes)
        source.make_ir(target, options, functions, backend.get_module_map(), context)
        return None  # Triton does not launch a kernel that compiles to None
