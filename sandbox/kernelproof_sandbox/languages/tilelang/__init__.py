"""TileLang kernels. They compile in the candidate, if possible before it has a GPU."""

import functools
import os
import re
from typing import TYPE_CHECKING, ClassVar

from kernelproof_sandbox.build.toolchain import INSTALL_CUDA, find_cuda, find_toolchain
from kernelproof_sandbox.common.submission import Submission

from ..ffi_conflict import APART, find_ffi_conflict
from ..in_candidate import limit_other_work
from ..interface import CompileError, Diagnostic, JitLanguage
from . import errors

if TYPE_CHECKING:
    from ..host import LanguageHost

_CPU_TARGET = re.compile(r"""^[^#\n]*\btarget\b.{0,200}["']c["']""", re.MULTILINE | re.IGNORECASE)
_find_cuda = functools.cache(find_cuda)


class TileLang(JitLanguage):
    name, title, distribution = "tilelang", "TileLang", "tilelang"
    imports = ("tilelang",)
    install, install_note = "pip install 'kernelproof[tilelang]'", APART
    caches_run_compile = True
    environment: ClassVar[dict[str, str]] = {
        "TILELANG_EMIT_LINE_DIRECTIVES": "1",  # so that nvcc's errors have the kernel's lines
        "TILELANG_PRINT_ON_COMPILATION": "0",
    }

    def emulates(self, submission: Submission) -> bool:
        """A kernel that names the CPU target chooses it by asking whether there is a GPU."""
        return not _CPU_TARGET.search(submission.python)

    def find_obstacle(self) -> Diagnostic | None:
        if super().version() and not _find_cuda():
            return Diagnostic("No nvcc was found.", hint=INSTALL_CUDA)
        return find_ffi_conflict(self.distribution)

    def version(self) -> str | None:
        return None if self.find_obstacle() else super().version()

    def hook(self, host: "LanguageHost") -> None:
        # On its import, TileLang would take the folder above any `nvcc` on PATH for the toolkit.
        toolchain = find_toolchain()
        os.environ["CUDA_HOME"] = str(toolchain.require_cuda().home)
        os.environ["CPLUS_INCLUDE_PATH"] = toolchain.environment(cuda=True)["CPLUS_INCLUDE_PATH"]
        from . import compiles, launches

        compiles.install(host)
        launches.install(host)
        limit_other_work(host)

    def explain_exception(self, error: BaseException) -> CompileError | None:
        return errors.explain(error)


LANGUAGE = TileLang()
