"""Reports TileLang's compiles to the candidate, saves them, and lets them work without a GPU."""

import time
from pathlib import Path
from typing import Any

import tilelang.cache
from tilelang.autotuner import AutoTuner
from tilelang.cache.kernel_cache import KernelCache
from tilelang.jit import JITKernel

from ..host import LanguageHost
from ..in_candidate import pause_limit, record_errors
from ..interface import Diagnostic, Unsupported
from ..patching import Method, replace_method
from ..saved_files import SavedFiles
from . import errors

_LINKED_TO_DRIVER = ("cython", "nvrtc")  # ways to call a kernel that cannot be built without it


def install(host: LanguageHost) -> None:
    compiles = _Compiles(host)
    replace_method(JITKernel, "_compile_and_create_adapter", compiles.compile)
    replace_method(KernelCache, "_publish_kernel_to_disk", compiles.save)
    replace_method(KernelCache, "_load_kernel_from_disk", compiles.restore)
    replace_method(AutoTuner, "run", compiles.tune)
    if not host.on_gpu:
        replace_method(tilelang.cache, "_resolve_cache_dispatch", compiles.choose_backend)
        AutoTuner._benchmark_target = lambda *_, **__: (1.0, None)  # its time, and the reference's


class _Compiles:
    """The wrappers of TileLang's methods. Each gets the original, and then its arguments."""

    def __init__(self, host: LanguageHost) -> None:
        self._host, self._saved = host, SavedFiles()
        self._tuning_errors: list[Exception] = []

    def compile(self, compile_: Method, kernel: Any, function: Any, *args: Any) -> Any:
        start, name = time.monotonic(), str(function.attrs["global_symbol"])
        try:
            with pause_limit(self._host), record_errors(self._host, name):
                return compile_(kernel, function, *args)
        except Exception as error:
            errors.note_function(error, function)
            self._tuning_errors.append(error)
            raise
        finally:
            self._host.note_compiling(time.monotonic() - start)

    def save(self, publish: Method, cache: Any, key: str, *args: Any) -> Any:
        with pause_limit(self._host):  # this compiles the host code
            folder = publish(cache, key, *args)
            if self._host.first_pass:
                # The manifest comes last, and so shows that the entry is whole.
                files = sorted(Path(folder).iterdir(), key=lambda f: f.name == cache.manifest_path)
                for file in files:
                    self._saved.save(key, file.name, file.read_bytes())
        return folder

    def restore(self, load: Method, cache: Any, key: str, *args: Any) -> Any:
        if cache.manifest_path in (files := self._saved.read(key)):
            folder = Path(cache._get_write_cache_path(key))
            if not folder.exists():
                folder.mkdir(parents=True)
                for name, content in files.items():
                    (folder / name).write_bytes(content)
            self._host.note_compiling(0)
        return load(cache, key, *args)

    def tune(self, run: Method, *args: Any, **kwargs: Any) -> Any:
        """If no configuration works, raises the first one's error, which the tuner only logs."""
        self._tuning_errors.clear()
        try:
            with self._host.tuners.expect_errors(), pause_limit(self._host):
                return run(*args, **kwargs)
        except RuntimeError:
            if self._tuning_errors:
                raise self._tuning_errors[0] from None
            raise

    def choose_backend(self, resolve: Method, target: Any, host: Any, name: Any, *args: Any) -> Any:
        """Without a GPU nothing is launched, so the default way to call a kernel will do."""
        chosen = resolve(target, host, name, *args)
        context = chosen[1]
        if context.execution_backend.name == "cutedsl":
            message = "TileLang's `cutedsl` target compiles only on a GPU. Check it on one."
            raise self._host.note_compile_error(Unsupported(Diagnostic(message)))
        if (
            context.target.kind.name == "cuda"
            and context.execution_backend.name in _LINKED_TO_DRIVER
        ):
            return resolve(target, host, "tvm_ffi", *args)
        return chosen
