"""Rejects sources whose halves would compile, but mean something else than the whole source."""

from .includes import read_marker
from .macros import SPACES
from .program import Program
from .tokens import Unsplittable, names_in

_LONGEST_TEMPLATE_ARGUMENTS = 100  # tokens


def require_splittable(program: Program) -> None:
    words = program.words(0, len(program.tokens))
    if "__managed__" in words:
        raise Unsplittable("it has a __managed__ variable")
    if "__COUNTER__" in words:
        raise Unsplittable("it uses __COUNTER__, which each half would count separately")
    if any(each.keyword == "line" and not read_marker(each) for each in program.directives):
        raise Unsplittable("it has a #line directive")
    if any((each.header or "").startswith(("cutlass/", "cute/")) for each in program.directives):
        raise Unsplittable("it uses CUTLASS, whose headers hold kernels")
    _require_spaces_in_heads(program)
    _require_kernels_launched(program)
    if any(word.startswith("cuda") and "Symbol" in word for word in words):
        _require_shared_symbols(program)


def _require_spaces_in_heads(program: Program) -> None:
    """Requires `__device__` and the like to be on plain declarations.

    Anywhere else it marks a device lambda, a local class or a macro that was not expanded.
    """
    understood = {index for item in program.walk() for index in item.head}
    for item in program.walk("kernel", "device_function"):
        understood.update(range(*item.body) if item.body else ())
    for index, token in enumerate(program.tokens):
        if token.text in SPACES and index not in understood:
            ((_, line),) = program.find_places({program.line(token.start)})
            raise Unsplittable(f"{token.text} on line {line} is not on a plain declaration")
    if any(member.kind == "kernel" for owner in program.walk("type") for member in owner.members):
        raise Unsplittable("a class declares a kernel")


def _require_kernels_launched(program: Program) -> None:
    """Requires kernels to be launched, and other functions to be called.

    A C++ compiler, unlike nvcc, would not check that: a stub is like any other function.
    """
    kernels = {item.name for item in program.walk("kernel")}
    functions = {item.name for item in program.walk("host_function", "shared_function")}
    for launch in program.launches:
        if launch.name in functions - kernels:
            raise Unsplittable(f"it launches {launch.name}, which is not a kernel")
    only_kernels = kernels - functions
    for item in program.walk("host_function"):
        for index in range(*item.body) if item.body else ():
            if program.tokens[index].text in only_kernels and _is_called(program, index):
                raise Unsplittable(f"it calls {program.tokens[index].text} without <<<...>>>")


def _is_called(program: Program, index: int) -> bool:
    tokens = program.tokens
    if tokens[index - 1].text in (".", "->", "::"):
        return False
    at, angles = index + 1, 0
    while tokens[at].text == "<" or angles:
        if at > index + _LONGEST_TEMPLATE_ARGUMENTS:
            return False
        if tokens[at].text in (";", "}") or tokens[at].text == tokens[at + 1].text == "<":
            return False
        angles += (tokens[at].text == "<") - (tokens[at].text == ">")
        at += 1
    return tokens[at].text == "("


def _require_shared_symbols(program: Program) -> None:
    """Rejects host code that names a constant or template device variable.

    Those have no symbol that both halves are sure to define.
    """
    on_host: set[str] = set()
    for item in program.walk("host_function"):
        on_host |= program.words(item.first, item.last)
    for variable in program.walk("device_variable"):
        constant = names_in(program.head(variable)) & {"const", "constexpr"}
        if (variable.is_template or constant) and variable.name in on_host:
            raise Unsplittable(f"host code looks up the constant or template {variable.name}")
