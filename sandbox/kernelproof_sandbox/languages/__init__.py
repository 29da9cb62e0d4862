"""The languages of kernels. Each is a package or a module here that sets `LANGUAGE`."""

import functools
import importlib
import pkgutil

from kernelproof_sandbox.common.submission import Submission
from kernelproof_sandbox.protocol import Capability

from .interface import Language


@functools.cache
def known() -> dict[str, Language]:
    """Returns every language by name. A module with `_` in its name is a helper, and is skipped."""
    names = [module.name for module in pkgutil.iter_modules(__path__) if "_" not in module.name]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return {m.LANGUAGE.name: m.LANGUAGE for m in modules if hasattr(m, "LANGUAGE")}


def used_by(submission: Submission) -> list[Language]:
    """Returns the languages that a submission's Python code uses, and those they build on."""
    python = submission.python
    used = [language for language in known().values() if language.used_in(python)]
    names = {name for language in used for name in (language.name, *language.builds_on)}
    return [language for name, language in known().items() if name in names]


def capabilities() -> list[Capability]:
    return [row for language in known().values() for row in language.capabilities()]
