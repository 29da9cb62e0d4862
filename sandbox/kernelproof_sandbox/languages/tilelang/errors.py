"""Reduces an error of TileLang's tracer, its passes or nvcc to one sentence at a submitted line."""

import re
from typing import Any

from ..interface import CompileError, Diagnostic, Unsupported
from ..tracebacks import is_missing_name, make_compile_error, passes_through

_DEFINITION = "raised_while_compiling"
_COMPILER = ("tilelang.language", "tilelang.cache", "tilelang.engine")
_NVCC_OUTPUT = "\nCompilation error:\n"  # follows the whole generated source
_NVCC_ERROR = re.compile(
    r"^(?:(.+)\((\d+)\): |ptxas .*?)(?:catastrophic )?(?:error|fatal)[^:]*: (.*)", re.M
)
_PLACE = re.compile(r"\n\s*--> (.+?):(\d+)")
_IR_DUMP = re.compile(r"\s+variable `\w+` is defined in frame:.*", re.DOTALL)
_HINTS = {
    "grid_size.size() <= 3": "`T.Kernel` takes at most 3 grid sizes. Fold the others into one"
}
_CHECK = re.compile(r"^Check failed: .*?(?:is false| vs\. [^\n]*?\)) ?: *(?=\S)")


def note_function(error: Exception, function: Any) -> None:
    """Records where the function that failed is defined, for an error with no line of its own."""
    if span := function.span:
        vars(error)[_DEFINITION] = [(span.source_name.name, span.line)]


def explain(error: BaseException) -> CompileError | None:
    """Returns None for an exception that was not raised in compiling."""
    if not (passes_through(error, *_COMPILER) or is_missing_name(error, "tilelang")):
        return None
    text = str(error)
    if _NVCC_OUTPUT in text:
        return _explain_nvcc(error, text.rpartition(_NVCC_OUTPUT)[2].partition("\nCommand: ")[0])
    cause = _CHECK.sub("", _IR_DUMP.sub("", _PLACE.split(text)[0]).strip()).rstrip(":")
    cause = next((hint for check, hint in _HINTS.items() if check in cause), cause)
    places = [(file, int(line)) for file, line in _PLACE.findall(text)]
    return _make_error(cause, error, places)


def _explain_nvcc(error: BaseException, output: str) -> CompileError:
    """nvcc is at fault if it found no error in the code, for it then crashed or did not start."""
    if not (found := _NVCC_ERROR.search(output)):
        return Unsupported(Diagnostic(f"nvcc failed on TileLang's code: {output.strip()[:300]}"))
    # An error inside one of TileLang's templates is followed by the lines that instantiate it.
    callers = re.findall(r"at line (\d+) of (\S+)", output)
    places = [(found[1], int(found[2] or 0)), *((file, int(line)) for line, file in callers)]
    cause = f"nvcc rejects the generated code: {found[3]}"
    return _make_error(cause, error, places)


def _make_error(cause: str, error: BaseException, places: list[tuple[str, int]]) -> CompileError:
    return make_compile_error("TileLang", cause, error, *places, *vars(error).get(_DEFINITION, ()))
