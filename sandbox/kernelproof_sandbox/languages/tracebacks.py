"""Reads the exceptions of compilers that trace Python, where any can be a compile error."""

import traceback
from pathlib import Path
from types import ModuleType

from .interface import CompileError, Diagnostic

_CAUSE_LIMIT = 500


def passes_through(error: BaseException, *modules: str) -> bool:
    """Whether the traceback has a frame in one of these modules or packages."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(_is_inside(frame.f_globals.get("__name__"), *modules) for frame, _ in frames)


def is_missing_name(error: BaseException, package: str) -> bool:
    """Whether the code imported or used a name that `package` does not have."""
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        return _is_inside(error.obj.__name__, package)
    return isinstance(error, ImportError) and _is_inside(error.name, package)


def make_compile_error(
    title: str, cause: str, error: BaseException, *places: tuple[str | None, int | None]
) -> CompileError:
    """Reports `cause` at the first of `places` that is submitted, or else by the traceback."""
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    known = [*places, *((frame.f_code.co_filename, line) for frame, line in frames)]
    own = (
        place for place in known if place[1] and Path(place[0] or "").is_relative_to(Path.home())
    )
    cause = " ".join(cause.replace(f"{Path.home()}/", "").split()) or type(error).__name__
    message = f"{title} cannot compile this: {cause[:_CAUSE_LIMIT]}"
    message += "" if message.endswith((".", "?", "!")) else "."
    return CompileError(Diagnostic(message, *next(own, (None, None))))


def _is_inside(module: object, *packages: str) -> bool:
    return f"{module}.".startswith(tuple(f"{package}." for package in packages))
