"""Compiles host code with a precompiled header: by clang if possible, and otherwise by g++."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelproof_sandbox.build.prepared import PreparationError
from kernelproof_sandbox.build.request import BuildError, Diagnostic
from kernelproof_sandbox.build.session import Session, Step, StepFailed
from kernelproof_sandbox.build.toolchain import Compiler

from ..request import ExtensionRequest
from ..splitting.tokens import Unsplittable
from . import plain_errors, recipes
from .diagnostics import parse_errors
from .flags import Flags, get_macro_name, to_directives
from .header_names import HeaderNames, load_names
from .implicit_headers import HeaderPlan, plan_headers
from .recipes import PRECOMPILED, HeaderOptions

OBJECT = "host.o"
_HEADER_SWITCH = re.compile(
    r"-[DU](NDEBUG|__CUDA_NO_(HALF2?|BFLOAT162?)_(OPERATORS|CONVERSIONS)__)"
)
_BINDING_HEADERS = ("bindings.h", "light_pybind11.h")
_NEEDS_PYBIND11 = "kp_needs_pybind11"


@dataclass(frozen=True)
class HostUnit:
    """One C++ translation unit: main.cpp, or the host half of the CUDA source."""

    file_name: str  # in messages and line tables
    text: str
    flags: Flags
    cuda: bool  # compiled as nvcc's host pass would, against the toolkit's headers
    has_extension_h: bool  # whether load_inline itself includes torch/extension.h
    preamble: str = ""  # after the precompiled header
    arguments: list[str] = field(default_factory=list)  # first on the command line
    sees_toolkit: bool = False
    unchanged_lines: frozenset[tuple[str, int]] | None = None  # of a host half; see `HostHalf`

    def is_own_error(self, error: Diagnostic) -> bool:
        """Whether an error is in the submitted source, and not caused by splitting it."""
        return self.unchanged_lines is None or (error.file, error.line) in self.unchanged_lines


@dataclass(frozen=True)
class Symbol:
    kind: str  # nm's letter
    size: int
    demangled: str


@dataclass(frozen=True)
class HostObject:
    path: Path
    symbols: dict[str, Symbol]
    by_clang: bool = False

    def defines(self, name: str) -> bool:
        return name in self.symbols and self.symbols[name].kind not in "Uwv"


def get_header_names(session: Session, cuda: bool) -> HeaderNames:
    folder = session.prepare(recipes.make_names_recipe(session.toolchain, cuda))
    return load_names(folder / recipes.NAMES)


def compile_host(session: Session, request: ExtensionRequest, unit: HostUnit) -> HostObject:
    """Compiles a unit with the fastest compiler and the fewest headers that work.

    Raises `BuildError` only for what `load_inline`'s own compiler would reject too, and
    `Unsplittable` for any other failure.
    """
    names = get_header_names(session, unit.cuda)
    plan = plan_headers(names, request, unit.text, unit.has_extension_h)
    options = replace(_read_options(session, unit, names), full=plan.surely_full)
    source = unit.text + "".join(unit.flags.macros)
    rejection = StepFailed("", crashed=True)
    errors: list[Diagnostic] = []
    for compiler in _choose_compilers(session, options):
        while header := _precompile(session, compiler, options):
            try:
                built = _compile(session, request, unit, plan, compiler, options, header)
            except StepFailed as error:
                rejection, errors = error, [] if error.crashed else parse_errors(error.output)
                is_final = options.full or not plan.possibly_full
                if is_final or (errors and plain_errors.needs_no_header(errors[0], names)):
                    break
            else:
                if _NEEDS_PYBIND11 not in built.symbols:
                    return built
                if options.full:
                    raise Unsplittable(f"it uses the name {_NEEDS_PYBIND11}")
            options = replace(options, full=True)
        by_clang = header and compiler.is_clang
        if by_clang and errors and plain_errors.gcc_would_agree(errors[0], source):
            break
    # An error "after instantiation" may be due to precompiling, which instantiates templates that
    # a plain header would leave until the end of the file.
    if not errors or not unit.is_own_error(errors[0]) or "after instantiation" in errors[0].message:
        cause = errors[0].message if errors else "the compiler gave no reason"
        raise Unsplittable(f"its host half did not compile: {cause[:200]}")
    session.log.append(rejection.output)
    raise BuildError("failed", *errors, cacheable=True)


def choose_recipe(session: Session, compiler: Compiler, options: HeaderOptions) -> recipes.Recipe:
    """Returns the recipe for a unit's precompiled header.

    clang's serves every optimisation level, but g++ crashes on one from another level.
    """
    if compiler.is_clang:
        options = replace(options, optimisation="-O0")
    return recipes.make_header_recipe(session.toolchain, compiler, options)


def _read_options(session: Session, unit: HostUnit, names: HeaderNames) -> HeaderOptions:
    """Returns the options that the unit's precompiled header must have been made with."""
    flags, torch = unit.flags, session.toolchain.torch
    if int(flags.standard[-2:]) < torch.oldest_standard:
        message = (
            f"The headers of PyTorch {torch.version} need C++{torch.oldest_standard} or "
            f"later, but the flags ask for -std={flags.standard}."
        )
        diagnostic = Diagnostic(message, hint="Remove the -std flag.")
        raise BuildError("failed", diagnostic, cacheable=True)
    switches = {}
    for flag in flags.macros:
        if _HEADER_SWITCH.fullmatch(flag):
            switches[get_macro_name(flag)] = flag
        elif get_macro_name(flag) in names.words:
            raise Unsplittable(f"the flag {flag[:60]} changes a name that torch's headers use")
    given = set(torch.nvcc_flags) if unit.cuda else set()
    changes = [
        flag
        for name, flag in sorted(switches.items())
        if (f"-D{name}" in given) != flag.startswith("-D")
    ]
    tuning, macros = tuple(flags.tuning), tuple(changes)
    return HeaderOptions(flags.standard, unit.cuda, False, flags.optimisation, tuning, macros)


def _choose_compilers(session: Session, options: HeaderOptions) -> Iterator[Compiler]:
    """Yields the compilers to try.

    Code tuned for the CPU gets only g++, which is the compiler and the OpenMP runtime that it was
    tuned for.
    """
    tuned = options.tuning or options.optimisation == "-Ofast"
    if session.toolchain.clang and session.use_clang and not tuned:
        yield session.toolchain.clang
    yield session.toolchain.cxx


def _precompile(session: Session, compiler: Compiler, options: HeaderOptions) -> Path | None:
    """Returns the precompiled header, or None if clang cannot make it."""
    recipe = choose_recipe(session, compiler, options)
    if session.prepared.path(recipe) in session.environment.unusable:
        return None
    try:
        return session.prepare(recipe) / PRECOMPILED
    except PreparationError as error:
        if compiler == session.toolchain.cxx:
            raise Unsplittable(f"no header could be precompiled for its flags: {error}") from None
        session.environment.unusable.add(session.prepared.path(recipe))
        return None


def _compile(
    session: Session,
    request: ExtensionRequest,
    unit: HostUnit,
    plan: HeaderPlan,
    compiler: Compiler,
    options: HeaderOptions,
    header: Path,
) -> HostObject:
    toolchain = session.toolchain
    command = [compiler.path, *unit.arguments]
    command += recipes.list_flags(toolchain, compiler, options)
    if unit.sees_toolkit and not unit.cuda:
        command += toolchain.include_flags(cuda=True)
    command += [*recipes.list_header_flags(compiler, header), "-c", "unit.cpp", "-o", OBJECT]
    macros = _write_macros(request, unit, compiler, options)
    text = plan.text(options.full, macros + unit.preamble, unit.file_name)
    files = {"unit.cpp": text, unit.file_name: unit.text}
    if "light_pybind11.h" in text:
        files |= {name: recipes.read_own_file(f"native/{name}") for name in _BINDING_HEADERS}
    built = make_object(session, files, [command], unit.cuda or unit.sees_toolkit)
    return replace(built, by_clang=compiler.is_clang)


def make_object(
    session: Session, files: dict[str, str], commands: list[list[str]], cuda: bool
) -> HostObject:
    """Runs commands that write `OBJECT`, and lists its symbols. Raises `StepFailed`."""
    listings = [
        ["nm", "-p", "-P", OBJECT, ">", "symbols.txt"],
        ["nm", "-p", "-C", OBJECT, ">", "names.txt"],
    ]
    outputs = [OBJECT, "symbols.txt", "names.txt"]
    environment = session.toolchain.environment(cuda, files.values())
    done = session.run(Step(files, [*commands, *listings], outputs, environment=environment))
    return HostObject(done.folder / OBJECT, _read_symbols(done.folder))


def _write_macros(
    request: ExtensionRequest, unit: HostUnit, compiler: Compiler, options: HeaderOptions
) -> str:
    """Returns -D and -U flags as directives that follow the precompiled header.

    Since torch's headers never use these macros, units that differ in them can share one header.
    """
    lines = []
    if "TORCH_EXTENSION_NAME" in unit.text:
        lines.append(f"#define TORCH_EXTENSION_NAME {request.name}")
    if compiler.is_clang and options.optimisation != "-O0":
        lines += ["#undef __NO_INLINE__", "#define __OPTIMIZE__ 1"]
    lines += [to_directives(f) for f in unit.flags.macros if not _HEADER_SWITCH.fullmatch(f)]
    return "".join(line + "\n" for line in lines)


def _read_symbols(folder: Path) -> dict[str, Symbol]:
    mangled, demangled = (
        (folder / name).read_text(errors="replace").splitlines()
        for name in ("symbols.txt", "names.txt")
    )
    symbols = {}
    for row, readable in zip(mangled, demangled, strict=False):
        name, kind, *numbers = row.split()
        size = int(numbers[1], 16) if len(numbers) > 1 else 0
        symbols[name] = Symbol(kind, size, readable[19:])
    return symbols
