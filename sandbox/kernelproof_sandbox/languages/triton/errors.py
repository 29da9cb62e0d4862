"""Reduces a Triton compile error to one sentence, at the innermost submitted line."""

import ast
import contextlib
import gc
import re
import sys
from typing import Any

from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import JITFunction

from ..in_candidate import is_installed
from ..interface import CompileError, Diagnostic
from .hints import find_hint

_FUNCTION_ATTRIBUTE = "raised_while_compiling"
_MESSAGE_LIMIT = 350
# The modules of Triton code that another language has generated from submitted code.
generated_modules: set[str] = set()


def is_submitted(function: Any) -> bool:
    """Return whether `function` is a Triton function that the submission defines.

    So are those of the installed packages that the kernel lists in `TRITON_PACKAGES`.
    Kernels that Inductor generates do not count: their modules are named as parts of torch.
    """
    if not isinstance(function, JITFunction):
        return False
    if function.__module__ in generated_modules:
        return True
    package = str(function.__module__).partition(".")[0]
    claimed = package in getattr(sys.modules.get("kernel"), "TRITON_PACKAGES", ())
    installed = is_installed(function.fn.__code__.co_filename)
    return (claimed or not installed) and package not in ("torch", "triton")


def definition_line(function: Any) -> int:
    """Return the line number of the function's `def`, below any decorators."""
    decorators = next(i for i, row in enumerate(function.raw_src) if re.match(r"\s*def\s", row))
    return int(function.starting_line_number) + decorators


def mark_as_compile_error(error: Exception, function: Any) -> None:
    """Record on `error` that it was raised while compiling `function`, for `explain`."""
    setattr(error, _FUNCTION_ATTRIBUTE, function)


def explain(error: BaseException) -> CompileError | None:
    """Convert a Triton exception to a `CompileError`. Return None if it is not a compile error."""
    if isinstance(error, OutOfResources):
        message = (
            f"The kernel needs more {error.name} than the GPU has: {error.required}, with a "
            f"limit of {error.limit}. Use smaller blocks, or lower `num_stages` or `num_warps`."
        )
        return CompileError(Diagnostic(message))
    if (function := getattr(error, _FUNCTION_ATTRIBUTE, None)) is None:
        return None
    file, line = function.fn.__code__.co_filename, definition_line(function)
    cause, link = _summarize(error), error
    while isinstance(link, CompilationError):
        cause = link.error_message or _summarize(link.__cause__ or link)
        if owner := _find_function(link.src):
            file = owner.fn.__code__.co_filename
            line = definition_line(owner) + getattr(link.node, "lineno", 1) - 1
        link = link.__cause__ or ValueError()
    cause = _unwrap_repr(cause).partition(" The following argument types")[0]  # Triton's own types
    cause = " ".join(cause.split())[:_MESSAGE_LIMIT].rstrip(".")
    message = f"Triton cannot compile `{function.__name__}`: {cause}. {find_hint(cause) or ''}"
    return CompileError(Diagnostic(message.rstrip(), file, line))


def _summarize(error: BaseException) -> str:
    """Return the useful part of an exception's message."""
    if isinstance(error, PTXASError) and (found := re.search(r"; \w+ +: (.*)", str(error))):
        return f"ptxas: {found[1]}"
    if "PassManager" in str(error):
        return "one of its passes failed, and the log has the reason"
    return str(error) or type(error).__name__


def _find_function(source: str | None) -> Any:
    """Find the submitted Triton function with this source text.

    A `CompilationError` holds the source of the function that failed, but not the function.
    """
    functions = (each for each in gc.get_objects() if issubclass(type(each), JITFunction))
    return next((each for each in functions if each.src == source and is_submitted(each)), None)


def _unwrap_repr(text: str) -> str:
    """Turn `NameError('n is not defined')` into `n is not defined`."""
    if call := re.fullmatch(r"\w+\((['\"].*['\"])\)", text, re.DOTALL):
        with contextlib.suppress(SyntaxError, ValueError):
            return str(ast.literal_eval(call[1]))
    return text
