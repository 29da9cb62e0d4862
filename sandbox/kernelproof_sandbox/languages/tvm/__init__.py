"""TVM kernels. The submission writes and schedules TIR in the candidate; a builder compiles it."""

import functools
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from kernelproof_sandbox.build.toolchain import find_cuda

from ..ffi_conflict import APART, find_ffi_conflict
from ..interface import (
    CompileError,
    CompileRequest,
    Diagnostic,
    Language,
    Processor,
    Unsupported,
    find_version,
    imports,
)
from . import errors

if TYPE_CHECKING:
    from ..host import LanguageHost

SCRIPT, LIBRARY = "module.tir", "module.so"

cuda_toolkit = functools.cache(find_cuda)


class Tvm(Language):
    name, title = "tvm", "TVM"
    imports = ("tvm", "tvm_ffi")
    install, install_note = "pip install 'kernelproof[tvm]'", APART
    # Use nvcc. With NVRTC, the default, TVM looks for headers where CUDA 13 no longer keeps them.
    environment: ClassVar[dict[str, str]] = {"TVM_CUDA_COMPILE_MODE": "nvcc"}

    def used_in(self, python: str) -> bool:
        """TileLang carries a TVM of its own, which is what its kernels import."""
        return super().used_in(python) and not imports(python, "tilelang")

    def find_obstacle(self) -> Diagnostic | None:
        return find_ffi_conflict("apache-tvm")

    def version(self) -> str | None:
        if not (version := find_version("apache-tvm")) or self.find_obstacle():
            return None
        cuda = cuda_toolkit()
        return f"{version} with nvcc {cuda.version}" if cuda else f"{version} without nvcc"

    def runs_prebuilt(self) -> bool:
        return importlib.util.find_spec("tvm_ffi") is not None and not self.find_obstacle()

    def hook(self, host: "LanguageHost") -> None:
        from . import modules

        modules.install(host)

    def explain_exception(self, error: BaseException) -> CompileError | None:
        if isinstance(error, ModuleNotFoundError) and error.name == "tvm":
            return Unsupported(Diagnostic(f"TVM is not installed. Run `{self.install}`."))
        return errors.explain_exception(error)

    def compile(self, request: CompileRequest, processor: Processor, output: Path) -> None:
        from . import builder

        builder.build(request, processor, output / LIBRARY)


LANGUAGE = Tvm()
