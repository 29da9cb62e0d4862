"""Triton kernels.

Triton compiles in the candidate process, not in a builder: if possible in a pass of its own, before
the trial holds a GPU. Without a GPU, kernels are still compiled for one, and each launch runs in
Triton's interpreter.
"""

import re
from typing import TYPE_CHECKING

from ..interface import CompileError, JitLanguage, find_version

if TYPE_CHECKING:
    from ..host import LanguageHost


class Triton(JitLanguage):
    name = "triton"
    title = "Triton"
    distribution = "triton"
    install = "pip install triton"
    places_barriers = True

    def used_in(self, python: str) -> bool:
        """Return whether the source uses `triton.jit`, or names packages that do.

        An import alone is not enough: many CUDA and PyTorch kernels import Triton and never use it.
        """
        by_name = re.search(r"\btriton\.(?:runtime\.)?jit\b|\bTRITON_PACKAGES\b", python)
        return bool(
            by_name or ("triton" in python and re.search(r"@(?:\w+\.)?jit\b(?!\.)", python))
        )

    def version(self) -> str | None:
        return super().version() or find_version("pytorch-triton")

    def hook(self, host: "LanguageHost") -> None:
        from . import hooks

        hooks.install(host)

    def explain_exception(self, error: BaseException) -> CompileError | None:
        from . import errors

        return errors.explain(error)


LANGUAGE = Triton()
