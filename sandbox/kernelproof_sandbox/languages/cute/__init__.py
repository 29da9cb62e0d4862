"""CuTe DSL kernels. They compile in the candidate, if possible before it has a GPU."""

import os
from typing import TYPE_CHECKING

from ..in_candidate import limit_other_work
from ..interface import CompileError, JitLanguage
from . import errors

if TYPE_CHECKING:
    from ..host import LanguageHost

_FIRST_WITH_OWN_FEATURES = 9  # from this generation on, `sm_NNa` has all of a chip's instructions


class Cute(JitLanguage):
    name, title, distribution = "cute", "CuTe DSL", "nvidia-cutlass-dsl"
    imports = ("cutlass",)
    install = "pip install 'kernelproof[cute]'"
    caches_run_compile = True

    def hook(self, host: "LanguageHost") -> None:
        # Where it sees no GPU, the DSL compiles for sm_100.
        major, minor = host.device.major, host.device.minor
        os.environ["CUTE_DSL_ARCH"] = (
            f"sm_{major}{minor}{'a' * (major >= _FIRST_WITH_OWN_FEATURES)}"
        )
        from . import compiles, launches, without_gpu

        compiles.install(host)
        launches.install(host)
        if not host.on_gpu:
            without_gpu.install(host.device)
        limit_other_work(host)

    def explain_exception(self, error: BaseException) -> CompileError | None:
        return errors.explain(error, self.install)


LANGUAGE = Cute()
