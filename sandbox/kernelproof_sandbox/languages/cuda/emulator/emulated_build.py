"""The emulated build. If the machine has nvcc, only nvcc decides that a CUDA source is wrong."""

import contextlib
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernelproof_sandbox.build.request import BuildError, Diagnostic
from kernelproof_sandbox.build.session import Session

from ..compile import split_build
from ..compile.cuda_unit import compile_cuda
from ..compile.main_unit import compile_main
from ..compile.parallel import run_parallel
from ..compile.readiness import make_known_good, require_libraries
from ..compile.stock_build import build_stock
from ..request import ExtensionRequest
from ..splitting.tokens import Unsplittable
from ..units import Unit, list_units
from . import missing_features, native_runtime
from .extension import build_extension
from .source_rewrite import includes_cuda_header

_Result = Path | BuildError | Unsplittable


def build_emulated(session: Session, request: ExtensionRequest) -> Path:
    """Builds for the emulator while nvcc checks the same source.

    Raises `failed` for a source that would not build for a GPU, and `unsupported` for one that only
    the emulator cannot build.
    """
    toolchain = session.toolchain
    native_runtime.require_supported(toolchain)
    session.prepared.start(native_runtime.make_recipe(toolchain))
    for_gpu = replace(session.target, emulated=False)
    real = session.restart(for_gpu)
    has_nvcc = _nvcc_works(session.restart(for_gpu))
    whole = session.target.stock
    try:
        result, accepted = run_parallel(
            session,
            lambda part: _try_build(part, request, whole),
            lambda part: has_nvcc and check_with_nvcc(real.with_cancel(part.cancel), request),
        )
        if has_nvcc and not (accepted and isinstance(result, Path)):
            _require_real_build(real, request)
    except BuildError:
        session.log[:] = real.log or session.log
        raise
    if isinstance(result, Unsplittable) and not whole:
        session.progress(f"Compiling {request.name} in one piece: {result}")
        result = _try_build(session, request, whole=True)
    if isinstance(result, Path):
        return result
    raise _assign_blame(request, result, accepted_by_nvcc=has_nvcc)


def check_with_nvcc(session: Session, request: ExtensionRequest) -> bool:
    """Compiles the CUDA sources as for a GPU, to see whether nvcc accepts them.

    Raises `BuildError` for what load_inline certainly rejects. Returns False if only a stock build
    could tell.
    """
    try:
        run_parallel(session, *(partial(_check_unit, unit=unit) for unit in list_units(request)))
    except Unsplittable:
        return False
    return True


def _check_unit(session: Session, unit: Unit) -> None:
    if unit.is_cuda:
        compile_cuda(session, unit)
    # The emulator's headers declare more than CUDA's, and so could hide a missing include.
    elif unit.request.no_implicit_headers and includes_cuda_header(unit.text):
        compile_main(session, unit.request)


def _nvcc_works(real: Session) -> bool:
    """Whether nvcc accepts a known-good kernel, and so can be trusted. Its steps are cached."""
    try:
        return real.toolchain.has_cuda and check_with_nvcc(real, make_known_good(cuda=True))
    except BuildError:
        return False


def _try_build(session: Session, request: ExtensionRequest, whole: bool) -> _Result:
    """Builds for the emulator. Returns, rather than raises, an error that nvcc may overrule."""
    try:
        return build_extension(session, request, whole)
    except Unsplittable as reason:
        feature = missing_features.find_missing_feature(request, [Diagnostic(str(reason))])
        return BuildError("unsupported", feature) if feature else reason
    except BuildError as error:
        if error.status not in ("failed", "unsupported"):
            raise
        return error


def _require_real_build(real: Session, request: ExtensionRequest) -> None:
    """Raises what a build for a GPU would raise. Most of its steps are cached by now."""
    require_libraries(real.toolchain, request)
    with contextlib.suppress(Unsplittable):
        split_build.build_split(real, request)
        return
    real.progress(f"Asking nvcc about the whole of {request.name}")
    build_stock(real, request)


def _assign_blame(
    request: ExtensionRequest, error: BuildError | Unsplittable, accepted_by_nvcc: bool
) -> BuildError:
    """Decides whether a failed emulated build is the kernel's fault or a limit of the emulator."""
    if isinstance(error, BuildError) and error.status != "failed":
        return error
    errors = error.diagnostics if isinstance(error, BuildError) else [Diagnostic(str(error))]
    if feature := missing_features.find_missing_feature(request, errors):
        return BuildError("unsupported", feature)
    first = errors[0]
    may_be_valid = accepted_by_nvcc or missing_features.may_be_missing_name(first)
    if isinstance(error, BuildError) and not may_be_valid:
        return error
    if accepted_by_nvcc and (feature := missing_features.find_any_feature(request)):
        return BuildError("unsupported", feature)
    opinion = "nvcc accepts it" if accepted_by_nvcc else "there is no nvcc here to ask"
    message = f"The emulator cannot build this kernel, and {opinion}: {first.message}"
    return BuildError("unsupported", replace(first, message=message, hint=missing_features.HINT))
