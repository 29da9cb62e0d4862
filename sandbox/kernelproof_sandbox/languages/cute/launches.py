"""Sends each call of a compiled CuTe DSL function through the candidate.

One call runs a `cute.jit` function's host code, and so counts as one launch of all its kernels.
"""

import ctypes
import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from cutlass.base_dsl.dsl import BaseDSL
from cutlass.base_dsl.jit_executor import JitExecutor
from cutlass.cute.runtime import _Tensor
from cutlass.cutlass_dsl.cutlass import CutlassBaseDSL

from ..host import Address, LanguageHost
from ..in_candidate import is_installed, launch_on_gpu
from ..patching import Method, replace_method


def install(host: LanguageHost) -> None:
    launches = _Launches(host)
    replace_method(CutlassBaseDSL, "_kernel_helper", launches.note_kernel)
    replace_method(BaseDSL, "post_compilation_cleanup", launches.forget_kernels)
    replace_method(BaseDSL, "_build_jit_function", launches.label)
    replace_method(JitExecutor, "run_compiled_program", launches.run)
    if importlib.util.find_spec("tvm_ffi"):
        from cutlass.cutlass_dsl import tvm_ffi_provider as ffi

        for kind in (ffi.TVMFFIJitCompiledFunction, ffi.TVMFFIJitCompiledFunctionWithKwargs):
            replace_method(kind, "__call__", launches.run_through_ffi)


class _Launches:
    """The wrappers of the DSL's methods. Each gets the original, and then its arguments."""

    def __init__(self, host: LanguageHost) -> None:
        self._host = host
        self._own_kernels: list[str] = []  # in the function that is being compiled

    def note_kernel(self, helper: Method, dsl: Any, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_installed(kernel.__code__.co_filename):
            self._own_kernels.append(kernel.__name__)
        return helper(dsl, kernel, *args, **kwargs)

    def forget_kernels(self, clean_up: Method, dsl: Any) -> None:
        self._own_kernels.clear()
        clean_up(dsl)

    def label(self, build: Method, dsl: Any, *args: Any) -> Any:
        """Notes a function's own kernels on its `execution_args`, which its executors share."""
        function = build(dsl, *args)
        if self._own_kernels:
            function.execution_args.own_kernels = ", ".join(dict.fromkeys(self._own_kernels))
            for device_kernel in function.kernel_info:
                self._host.claim_device_kernels(f"^{re.escape(device_kernel)}")
        return function

    def run(self, run: Method, executor: Any, pointers: list[Any]) -> Any:
        described = executor.jit_module.execution_args
        return self._launch(described, lambda: run(executor, pointers), _read_addresses(pointers))

    def run_through_ffi(self, call: Method, function: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = (
            Address(each.data_ptr) if type(each) is _Tensor else each
            for each in (*args, *kwargs.values())
        )
        described = function.execution_args
        return self._launch(described, lambda: call(function, *args, **kwargs), tensors)

    def _launch(self, described: Any, run: Callable[[], Any], arguments: Iterable[Any]) -> Any:
        own = getattr(described, "own_kernels", "")
        return launch_on_gpu(self._host, own or described.function_name, bool(own), run, arguments)


def _read_addresses(pointers: list[Any]) -> Iterator[Address]:
    """Yields the first word of each packed argument, which for a tensor is its address."""
    for pointer in pointers:
        if start := getattr(pointer, "value", pointer):
            yield Address(ctypes.c_uint64.from_address(start).value)
