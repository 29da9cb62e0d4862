"""Runs one launch in Triton's interpreter, with every memory access checked.

The kernel has already compiled for a GPU. So any other exception is a limitation of the
interpreter, and is reported as unsupported, not as the kernel's fault.
"""

import contextlib
import dataclasses
import functools
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice as libdevice_stubs
from triton.language.extra.cuda import libdevice
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from kernelproof_sandbox.common.submission import Place

from ..host import LanguageHost
from ..in_candidate import refuse_without_gpu
from ..interface import Diagnostic, Unsupported
from . import philox, reductions
from .accesses import CheckedBuilder, OutOfTime
from .arithmetic import to_handle
from .hooks import find_tensors
from .memory import DataRace, MemoryChecker, OutOfBounds, Region
from .programs import GridTooLarge, run_programs
from .syntax import as_python

_FAULT_KINDS = {
    OutOfBounds: "out_of_bounds",
    OutOfTime: "too_large",
    GridTooLarge: "grid_too_large",
}
# In these modules, `if mask:` asks whether an argument was given, not what its value is.
_TRITON_MODULES = ("triton.language.core", "triton.language.semantic")
_SYNCHRONIZATION = re.compile(r"\batomic_\w+|\bvolatile\b")


class Interpreter:
    """Interprets launches, and reports their faults to the host."""

    def __init__(self, host: LanguageHost) -> None:
        self._host = host
        # Triton's patches all refer to this one object, so change its class instead of replacing
        # it.
        self._builder = builder = interpreter.interpreter_builder
        builder.__class__ = CheckedBuilder
        precisions = (*builder.options.allowed_dot_input_precisions, "bf16x3", "bf16x6")
        builder.options = dataclasses.replace(
            builder.options, sanitize_overflow=False, allowed_dot_input_precisions=precisions
        )
        # The original builds a table of all types on each call, which most operations make.
        interpreter._get_np_dtype = _cache_by_name(interpreter._get_np_dtype)
        philox.install()
        self._patches: list[tuple[Any, str, Any]] | None = None

    def launch(self, source: Any, grid: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
        """Run every program of the grid. Do nothing if an earlier launch has faulted."""
        function, host = source.fn, self._host
        if host.faulted:
            return
        if function.is_gluon():
            refuse_without_gpu(host, function.__name__)
        named = dict(zip(function.arg_names, arguments, strict=False))
        regions = [Region.from_tensor(f"`{n}`", t) for n in named for t in find_tensors(named[n])]
        reported: set[str] = set()

        def report(race: DataRace) -> None:
            if race.kind not in reported:
                reported.add(race.kind)
                place = self._locate(reversed(list(traceback.walk_stack(sys._getframe()))))
                host.note_fault(race.kind, function.__name__, race.message, place)

        self._builder.start_launch(MemoryChecker(regions, grid), report, host.deadline)
        try:
            with self._patch_tl(), torch._C._DisableTorchDispatch(), np.errstate(all="ignore"):
                values = [_convert_argument(named[name], source.signature[name]) for name in named]
                self._run_programs(function, grid, values)
        except (OutOfBounds, OutOfTime, GridTooLarge) as error:
            place = self._locate(traceback.walk_tb(error.__traceback__))
            host.note_fault(_FAULT_KINDS[type(error)], function.__name__, str(error), place)
        except Exception as error:
            raise host.note_compile_error(self._describe_unsupported(function, error)) from error

    def _run_programs(self, function: Any, grid: tuple[int, ...], values: list[Any]) -> None:
        host = self._host
        # Odd schedules run the programs in reverse, to expose a dependence on their order. A kernel
        # with locks is exempt: it may wait for lower-numbered programs, which a GPU starts first.
        backwards = host.schedule % 2 and not _SYNCHRONIZATION.search(host.submission.python)
        self._builder.set_grid_dim(*grid)
        run_programs(
            self._builder, functools.partial(as_python(function), *values), bool(backwards)
        )

    def _describe_unsupported(self, function: Any, error: Exception) -> Unsupported:
        cause = str(error) if isinstance(error, NotImplementedError) else repr(error)
        message = (
            f"`{function.__name__}` compiles for a GPU, but Triton's interpreter cannot run it "
            f"({cause[:300]}). Check it on a GPU."
        )
        place = self._locate(traceback.walk_tb(error.__traceback__))
        return Unsupported(Diagnostic(message, *dataclasses.astuple(place) if place else ()))

    def _locate(self, frames: Iterable[tuple[FrameType, int]]) -> Place | None:
        """Return the innermost submitted line in `frames`, which start with the outermost."""
        places = [self._host.locate(frame.f_code.co_filename, line) for frame, line in frames]
        return next(filter(None, reversed(places)), None)

    @contextlib.contextmanager
    def _patch_tl(self) -> Iterator[None]:
        """Patch `triton.language` for one launch only: the compiler needs it unpatched."""
        self._patches = self._patches or _collect_patches()
        scope = interpreter._LangPatchScope()
        try:
            for patch in self._patches:
                scope.set_attr(*patch)
            yield
        finally:
            scope.restore()


def _collect_patches() -> list[tuple[Any, str, Any]]:
    """List the patches as (owner, name, value): Triton's own, and then ours.

    Triton is slow to work out its patches, so they are recorded once and reused.
    """
    scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_builtin(libdevice, interpreter.interpreter_builder, scope)
    patches = [(owner, name, vars(owner)[name]) for owner, name, _ in scope._changes]
    patches += [(libdevice_stubs, name, f) for owner, name, f in patches if owner is libdevice]
    scope.restore()
    vectorized = {"reduce": reductions.reduce, "associative_scan": reductions.scan}
    for owner in (tl, tl.core):
        patches += [(owner, name, function) for name, function in vectorized.items()]
    methods = {name: f for name, f in vars(tl.tensor).items() if isinstance(f, JITFunction)}
    methods |= vectorized
    return [
        *patches,
        *((tl.tensor, name, _as_method(function)) for name, function in methods.items()),
        (tl.tensor, "__index__", lambda self: int(self.handle.data.item())),
        (tl.tensor, "__bool__", _tensor_to_bool),
        # Triton builds these types anew in most operations, which is slow.
        (tl.block_type, "to_ir", lambda self, _: self),
        (tl.block_type, "with_element_ty", _with_element_type),
        (JITFunction, "__call__", lambda self, *args, **kwargs: as_python(self)(*args, **kwargs)),
    ]


def _cache_by_name(get_np_dtype: Callable[[Any], Any]) -> Callable[[Any], Any]:
    known: dict[str, Any] = {}

    def look_up(dtype: Any) -> Any:
        if (name := dtype.scalar.name) not in known:
            known[name] = get_np_dtype(dtype)
        return known[name]

    return look_up


def _with_element_type(block: Any, element: Any) -> Any:
    return block if element is block.element_ty else tl.block_type(element, block.shape)


def _as_method(function: Any) -> Any:
    return lambda *args, **kwargs: function(*args, **kwargs)


def _tensor_to_bool(tensor: Any) -> bool:
    """Replace `tl.tensor.__bool__`. Raise `BranchOnBlock` for more than one element."""
    if sys._getframe(1).f_globals.get("__name__") in _TRITON_MODULES:
        return True
    if tensor.handle.data.size > 1:
        raise reductions.BranchOnBlock
    return bool(tensor.handle.data.item())


def _convert_argument(value: Any, kind: Any) -> Any:
    """Convert a launch argument for the interpreter.

    `kind` is its type in the compiled kernel's signature.
    """
    if isinstance(kind, tuple):
        items = list(map(_convert_argument, value, kind))
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if kind == "constexpr":
        return tl.core._unwrap_if_constexpr(value)
    if isinstance(value, int | float):
        dtype = tl.str_to_ty(kind, None)
        return tl.tensor(to_handle(np.array([value]), dtype), dtype)
    converted = interpreter._implicit_cvt(value)
    if isinstance(converted, tl.tensor):
        converted.handle.attr["origin"] = value.data_ptr()
    return converted
