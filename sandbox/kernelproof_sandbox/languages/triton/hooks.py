"""Reports Triton's compiles and launches to the candidate, with or without a GPU.

Every launch of a compiled kernel, however it was tuned or warmed up, goes through the launcher that
`CompiledKernel._init_handles` makes. Without a GPU, only the driver behind it differs.
"""

import dataclasses
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import triton
from triton.compiler.compiler import CompiledKernel
from triton.runtime import cache
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from kernelproof_sandbox.common.messages import Launch
from kernelproof_sandbox.common.setups import SANITIZING

from ..host import LanguageHost
from ..in_candidate import record_errors
from ..patching import Method, replace_method
from . import errors
from .errors import is_submitted
from .saved_cache import SavedCache
from .tuning import TunerWatcher, run_once

# A launcher's arguments start with the grid, the stream and so on. The kernel's own follow.
LAUNCH_SETTINGS = 9
GRID_LIMITS = (2**31 - 1, 65535, 65535)
_INVALID_VALUE = 1  # cudaErrorInvalidValue
_WARP, _MAX_BLOCKS, _REGISTER_UNIT, _RESERVED_SHARED_BYTES = 32, 32, 8, 1024
_TF32_HINT = (
    "`tl.dot` rounds float32 operands to TF32, which has about 3 digits. Pass "
    '`input_precision="ieee"`, or "tf32x3" to keep the tensor cores.'
)


def install(host: LanguageHost) -> None:
    """Patch Triton so that `host` sees each compile and launch of a submitted kernel."""
    # Ignore TRITON_INTERPRET if the kernel sets it: that mode would bypass these hooks.
    triton.knobs.runtime.interpret = False
    # The original hashes 500 MB of compiler files, and the worker's key has the version anyway.
    cache.triton_key = lambda: triton.__version__
    saved = SavedCache()
    if not host.on_gpu:
        from . import driver

        driver.install(host, compiles_all=saved.exists())
        triton.knobs.nvidia.dump_ptxas_log = host.first_pass  # run_compile reports its registers
    elif re.search(r"\bcompile\b", host.submission.python):
        _watch_inductor(host)
    if host.compile_ahead_s is None:
        saved.restore()
    else:
        from . import compile_ahead

        saved.record()
        compile_ahead.install(host)
    _Watcher(host, saved).install()


class _Watcher:
    """Wraps Triton's compiler, autotuner and kernel loader, to report to the host."""

    def __init__(self, host: LanguageHost, saved: SavedCache) -> None:
        self._host, self._saved = host, saved

    def install(self) -> None:
        replace_method(JITFunction, "_do_compile", self._compile)
        replace_method(Autotuner, "_bench", self._tune)
        if SANITIZING in os.environ:  # where launches are slow, and their times mean nothing
            Autotuner.do_bench = staticmethod(run_once)
        TunerWatcher(self._host).install()
        original = CompiledKernel._init_handles

        def init_handles(kernel: Any) -> None:  # called for every launch
            if kernel.module is None:
                self._load(original, kernel)

        CompiledKernel._init_handles = init_handles

    def _compile(self, original: Method, function: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_submitted(function):
            return original(function, *args, **kwargs)
        start, kernel = time.monotonic(), None
        try:
            with record_errors(self._host, function.__name__):
                kernel = original(function, *args, **kwargs)
            return kernel
        except Exception as error:
            errors.mark_as_compile_error(error, function)
            raise
        finally:
            if not self._saved.holds(kernel):
                self._host.note_compiling(time.monotonic() - start)

    def _tune(self, bench: Method, *args: Any, **kwargs: Any) -> Any:
        # The tuner's timings must not include our checks.
        with self._host.tuners.expect_errors(), self._host.pause_watching():
            return bench(*args, **kwargs)

    def _load(self, init_handles: Callable[[Any], None], kernel: Any) -> None:
        if not is_submitted(getattr(kernel.src, "fn", None)):
            return init_handles(kernel)
        with record_errors(self._host, kernel.name):
            init_handles(kernel)
        kernel._run = _wrap_launcher(self._host, kernel)
        return None


def _wrap_launcher(host: LanguageHost, kernel: Any) -> Callable[..., Any]:
    """Return a launcher that runs the kernel's own through `host.launch`.

    It must hold no reference to `kernel`, which Triton unloads when the last one is dropped.
    """
    launcher, name = kernel._run, kernel.name
    template, uses_tf32 = _describe_resources(host, kernel), _uses_tf32(kernel.asm.get("ttir", ""))

    def launch(*args: Any) -> Any:
        if not host.watching:
            return host.launch(name, lambda: launcher(*args))
        grid = args[:3]
        if 0 in grid:  # Triton launches nothing
            return launcher(*args)

        def describe(_: object) -> Launch:
            here = host.describe_launch(name, grid)
            return dataclasses.replace(template, grid=here.grid, line=here.line)

        if uses_tf32:
            host.hint_at_rounding(_TF32_HINT, name)
        try:
            return host.launch(name, lambda: launcher(*args), find_tensors(args), describe)
        except RuntimeError:
            if any(size > limit for size, limit in zip(grid, GRID_LIMITS, strict=True)):
                host.note_failed_launch(dataclasses.replace(describe(None), error=_INVALID_VALUE))
            raise

    return launch


def find_tensors(value: Any) -> Iterator[Any]:
    """Yield the tensors in `value`, also from tuples, descriptors and `triton.reinterpret`."""
    if isinstance(value, tuple):
        for item in value:
            yield from find_tensors(item)
    elif hasattr(base := getattr(value, "base", value), "untyped_storage"):
        yield base


def _describe_resources(host: LanguageHost, kernel: Any) -> Launch:
    """Return a `Launch` with the kernel's resource use and occupancy, and no grid yet."""
    device, threads = host.device, kernel.metadata.num_warps * _WARP
    shared, registers = kernel.metadata.shared, kernel.n_regs
    block_registers = -(-registers // _REGISTER_UNIT) * _REGISTER_UNIT * threads
    blocks = block_registers and min(
        _MAX_BLOCKS,
        device.regs_per_multiprocessor // block_registers,
        device.max_threads_per_multi_processor // threads,
        device.shared_memory_per_multiprocessor // (shared + _RESERVED_SHARED_BYTES),
    )
    return Launch(
        kernel.name,
        [],
        [threads, 1, 1],
        shared,
        registers=registers,
        max_threads_per_block=kernel.n_max_threads,
        blocks_per_multiprocessor=blocks,
        max_dynamic_shared_bytes=device.shared_memory_per_block_optin,
        local_bytes=4 * kernel.n_spills,
    )


def _uses_tf32(ttir: str) -> bool:
    """Return whether the Triton IR has a `tl.dot` that rounds float32 operands to TF32."""
    return bool(re.search(r"inputPrecision = tf32\b[^:\n]*: tensor<[\dx]+xf32>", ttir))


def _watch_inductor(host: LanguageHost) -> None:
    """Report launches of submitted kernels that run under `torch.compile`.

    Inductor copies the kernel and uses a launcher of its own, which `_Watcher` does not see.
    """
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    def run(original: Method, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if not tuner.custom_kernel:
            return original(tuner, *args, **kwargs)
        return host.launch(tuner.fn.__name__, lambda: original(tuner, *args, **kwargs), args)

    replace_method(CachingAutotuner, "run", run)
