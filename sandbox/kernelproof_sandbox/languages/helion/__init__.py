"""Helion kernels. Helion generates Triton, which is then treated as any other."""

from typing import TYPE_CHECKING, ClassVar

from ..interface import CompileError, JitLanguage

if TYPE_CHECKING:
    from ..host import LanguageHost


class Helion(JitLanguage):
    name, title, distribution = "helion", "Helion", "helion"
    imports = ("helion",)
    builds_on = ("triton",)
    places_barriers = True
    install = "pip install 'kernelproof[helion]'"
    environment: ClassVar[dict[str, str]] = {
        "HELION_AUTOTUNE_EFFORT": "none",  # by default, the first call searches for minutes
        # Other processes would compile and launch where the hooks do not see it.
        "HELION_AUTOTUNE_PRECOMPILE": "",
        "HELION_AUTOTUNE_BENCHMARK_SUBPROCESS": "0",
        "HELION_KEEP_CACHE": "1",  # or a tuning would compile its winner again
    }

    def hook(self, host: "LanguageHost") -> None:
        from . import hooks

        hooks.install(host)

    def explain_exception(self, error: BaseException) -> CompileError | None:
        from . import errors

        return errors.explain(error)


LANGUAGE = Helion()
