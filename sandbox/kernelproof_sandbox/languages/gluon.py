"""Gluon kernels. Gluon is a part of Triton, whose hooks see its compiles and launches too."""

from typing import TYPE_CHECKING

from . import triton
from .interface import JitLanguage

if TYPE_CHECKING:
    from .host import LanguageHost


class Gluon(JitLanguage):
    name, title = "gluon", "Gluon"
    imports = ("triton.experimental.gluon",)
    builds_on = ("triton",)
    install = triton.Triton.install

    def version(self) -> str | None:
        return triton.LANGUAGE.version()

    def hook(self, host: "LanguageHost") -> None:
        """Leaves everything to Triton's hook."""


LANGUAGE = Gluon()
