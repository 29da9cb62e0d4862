"""Sets up the pass that compiles a kernel's Triton code before its trial holds a GPU."""

import contextlib
from collections.abc import Callable
from typing import Any

from triton.backends.nvidia import driver as nvidia
from triton.runtime.jit import JITFunction

from ..host import LanguageHost
from ..in_candidate import limit_other_work, pause_limit
from ..patching import replace_method


def install(host: LanguageHost) -> None:
    """Limits the time that this process spends on anything but compiling."""

    def compile_fully(compile_: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with pause_limit(host):
            kernel = compile_(*args, **kwargs)
            _compile_host_modules(kernel)
            return kernel

    replace_method(JITFunction, "_do_compile", compile_fully)
    limit_other_work(host)


def _compile_host_modules(kernel: Any) -> None:
    """Has Triton compile the C modules that load and launch a kernel on a real GPU.

    Each constructor caches its module first, and may then fail because this process has no GPU.
    """
    with contextlib.suppress(Exception):
        nvidia.CudaUtils()
    with contextlib.suppress(Exception):
        nvidia.CudaLauncher(kernel.src, kernel.metadata)
