"""CUDA and C++ through `load_inline`, built by the split, the stock or the emulated build."""

from dataclasses import replace
from pathlib import Path

from kernelproof_sandbox.build.cache import digest
from kernelproof_sandbox.build.prepared import Recipe
from kernelproof_sandbox.build.request import BuildError, CompileRequest, Diagnostic, Target
from kernelproof_sandbox.build.session import Session
from kernelproof_sandbox.protocol import Capability

from ..host import LanguageHost
from ..interface import Language
from .compile import readiness, recipes
from .compile.flags import resolve_native_arch
from .compile.sandboxed import LIBRARY
from .compile.split_build import build_split
from .compile.stock_build import build_stock
from .emulator import native_runtime, source_rewrite
from .emulator.emulated_build import build_emulated
from .request import CUDA, ExtensionRequest
from .splitting.tokens import Unsplittable


class Cuda(Language):
    """Its builds have several steps, which run in parallel and are cached one by one."""

    name, title = CUDA, "CUDA"
    portable = False  # a library links to the prepared files in this host's cache folder
    artifact_name = LIBRARY
    default_path = "split"

    def used_in(self, python: str) -> bool:
        return True  # the problem's imports, or any library, may call `load_inline`

    def version(self) -> str:
        return ""  # each build finds the compilers that it needs, and names one that is missing

    def capabilities(self) -> list[Capability]:
        return []  # the builder reports them

    def hook(self, host: LanguageHost) -> None:
        host.extensions.install()

    def validate_request(self, request: CompileRequest) -> None:
        ExtensionRequest.from_compile_request(request).validate()

    def prepare_build(self, session: Session, request: CompileRequest) -> None:
        """Also remakes the prepared libraries that a cached library links to, if they are lost."""
        extension = ExtensionRequest.from_compile_request(request)
        only_stock = _check_toolchain(session, extension)  # a stock library links to none
        if extension.with_cuda and session.target.emulated:
            native_runtime.require_supported(session.toolchain)
        elif only_stock:
            return
        prepare_to_load(session, request)

    def digest_request(self, session: Session, request: CompileRequest) -> str:
        """An extension without CUDA code is the same for every GPU."""
        extension = _read_request(session, request)
        target = session.target if extension.with_cuda else Target("", stock=session.target.stock)
        machine = session.toolchain.key_for([extension.extra_cflags, extension.extra_cuda_cflags])
        cutlass = session.toolchain.cutlass_for(extension.texts.values())
        return digest(machine, vars(extension), vars(target), cutlass and cutlass.version)

    def run_build(self, session: Session, request: CompileRequest) -> Path:
        try:
            return self._build(session, request)
        except BuildError as error:
            readiness.require_cutlass(session.toolchain, error.diagnostics)
            raise

    def _build(self, session: Session, request: CompileRequest) -> Path:
        extension = _read_request(session, request)
        emulated = extension.with_cuda and session.target.emulated
        if extension.with_cuda and not emulated:
            readiness.require_libraries(session.toolchain, extension)
        session.progress(f"Compiling {request.name}")
        try:
            if emulated:
                return build_emulated(session, extension)
            if (split_problem := _check_toolchain(session, extension)) or session.target.stock:
                raise Unsplittable(split_problem or "a stock build was asked for")
            return build_split(session, extension)
        except Unsplittable as reason:
            if emulated:
                message = f"This kernel cannot be built for the emulator: {reason}."
                raise BuildError("unsupported", Diagnostic(message)) from None
            return self.run_stock_build(session, extension, str(reason))

    def run_stock_build(self, session: Session, request: ExtensionRequest, reason: str) -> Path:
        session.fallback_reason = reason
        session.progress(f"Compiling {request.name} with load_inline itself: {reason}")
        session.log.clear()
        return build_stock(session, request)


def warm_up(session: Session) -> None:
    """Prepares the headers and libraries that the first builds would otherwise wait for."""
    toolchain = session.toolchain
    readiness.check_toolchain(session, toolchain.has_cuda)
    readiness.check_toolchain(session, cuda=False)
    for recipe in readiness.list_usual_recipes(session, toolchain.has_cuda):
        session.prepare(recipe)
    if session.target.emulated:
        native_runtime.require_supported(toolchain)
        session.prepare(native_runtime.make_recipe(toolchain))


def list_idle_recipes(session: Session) -> list[Recipe]:
    """Returns the headers that some builds need, to be prepared while the machine is idle."""
    return [] if session.toolchain.torch.split_problem else readiness.list_rarer_recipes(session)


def prepare_to_load(session: Session, request: CompileRequest) -> None:
    """Prepares the files that a library links to, wherever and whenever it was built."""
    session.prepare(recipes.make_bindings_recipe(session.toolchain))
    if request.arguments.get("with_cuda"):
        make = native_runtime.make_recipe if session.target.emulated else recipes.make_cuda_recipe
        session.prepare(make(session.toolchain))


def _read_request(session: Session, request: CompileRequest) -> ExtensionRequest:
    extension = ExtensionRequest.from_compile_request(request)
    if session.target.emulated and not extension.with_cuda:
        return source_rewrite.accept_cpu_tensors(extension)
    flags = resolve_native_arch(extension.extra_cuda_cflags, session.target.arch)
    return replace(extension, extra_cuda_cflags=flags)


def _check_toolchain(session: Session, extension: ExtensionRequest) -> str | None:
    return readiness.check_toolchain(session, extension.with_cuda and not session.target.emulated)


LANGUAGE = Cuda()
