"""Reduces an error of CuTe DSL's tracer or compiler to its cause, at a submitted line."""

import re

from ..interface import CompileError, Diagnostic, Unsupported
from ..tracebacks import is_missing_name, make_compile_error, passes_through

_COMPILER = ("cutlass.base_dsl.dsl", "cutlass.base_dsl.compiler")
# A direct call of a `cute.jit` function launches from inside the compiler.
_RUNTIME = ("cutlass.base_dsl.jit_executor", f"{__package__}.launches")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PLACE = re.compile(r"--> (.+?):(\d+)")
_NO_DRIVER = re.compile(r"(?:dlopen|load|find)\b.{0,60}libcuda\.so|\"cuda\" is an NVIDIA driver")


def explain(error: BaseException, install: str) -> CompileError | None:
    """Returns None for an exception that was not raised in compiling."""
    if isinstance(error, ModuleNotFoundError) and error.name == "tvm_ffi":
        return Unsupported(Diagnostic(f"apache-tvm-ffi is not installed. Run `{install}`."))
    text = _COLOUR.sub("", str(error))
    if _NO_DRIVER.search(text):
        return Unsupported(Diagnostic("The kernel calls the CUDA driver, and so needs a GPU."))
    in_compiler = passes_through(error, *_COMPILER) and not passes_through(error, *_RUNTIME)
    if not (in_compiler or is_missing_name(error, "cutlass")):
        return None
    places = [(file, int(line)) for file, line in _PLACE.findall(text)]
    return make_compile_error("CuTe DSL", _summarize(error), error, *places)


def _summarize(error: BaseException) -> str:
    """The DSL's own exceptions print as a page, but keep its parts as attributes."""
    parts = vars(error)
    if "message" not in parts:
        return str(error)
    if backend := parts.get("ptxas_error") or parts.get("nvvm_error"):
        return str(backend)
    cause = _COLOUR.sub("", str(parts["message"])).strip().removeprefix("error: ")
    if "ICE" in cause.split() and parts.get("cause"):  # stands for any failure of its passes
        cause = str(parts["cause"])
    cause = cause.partition("-->")[0].strip()
    advice = parts.get("suggestion") or ""
    return f"{cause.rstrip('.')}. {advice if isinstance(advice, str) else advice[0]}"
