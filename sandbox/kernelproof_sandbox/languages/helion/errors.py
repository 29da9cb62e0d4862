"""Reduces an error of Helion, or of Triton on Helion's code, to its cause at a submitted line."""

import linecache
import re
from pathlib import Path

from helion import exc

from ..interface import CompileError
from ..tracebacks import is_missing_name, make_compile_error, passes_through
from ..triton import errors as triton_errors

_ORIGIN = re.compile(r"# src\[(.+?):(\d+)")  # Helion's comment above each statement that it writes


def explain(error: BaseException) -> CompileError | None:
    """Returns None for an exception that was not raised in compiling, or not in Helion's code."""
    if isinstance(error, exc.Base):
        place = getattr(error, "location", None)
        places = [(place.filename, place.lineno)] if place else []
        cause = re.split(r"\n\s*(?:While processing|Original traceback)", str(error))[0]
        return make_compile_error("Helion", cause, error, *places)
    if passes_through(error, "helion._compiler") or is_missing_name(error, "helion"):
        return make_compile_error("Helion", str(error), error)
    if passes_through(error, "helion.runtime") and (refusal := triton_errors.explain(error)):
        first = refusal.diagnostics[0]
        return make_compile_error(
            "Helion", first.message, error, *_find_origin(first.file, first.line)
        )
    return None


def _find_origin(file: str | None, line: int | None) -> list[tuple[str, int]]:
    """Returns the submitted line from which a line of generated Triton came, if it is known."""
    origins = _ORIGIN.findall("".join(linecache.getlines(file or "")[:line]))
    return [(str(Path.home() / name), int(number)) for name, number in origins[-1:]]
