"""Writes the host half: plain C++, with a stub for each kernel and each launch as a call."""

import re
from dataclasses import dataclass

from . import linkage
from .edits import Edits
from .items import Item
from .launches import to_call
from .limits import require_splittable
from .parameters import name_parameters
from .program import Program
from .pruning import prune
from .tokens import Unsplittable

# Headers that only nvcc can read, and the names that they declare.
_DEVICE_HEADER = re.compile(
    r"cub/.*|thrust/.*|cooperative_groups.*|mma\.h|cuda_(pipeline|awbarrier).*"
    r"|cuda/(pipeline|barrier|ptx|atomic|semaphore|annotated_ptr)"
)
_DEVICE_NAME = re.compile(r"cub|thrust|cooperative_groups|nvcuda|wmma")


@dataclass(frozen=True)
class HostHalf:
    text: str
    unchanged_lines: frozenset[tuple[str, int]]  # an error on one of these is the source's own


def write_host_half(program: Program) -> HostHalf:
    """Returns the host half. Raises `Unsplittable` if it might not mean what the source does."""
    require_splittable(program)
    edits = program.edits()
    linkage.share_symbols(program, edits)
    unused, used = prune(
        program,
        _DEVICE_NAME,
        _find_used_names(program),
        lambda item: linkage.find_kept_names(program, item, "device_function"),
    )
    for item in unused:
        linkage.remove(program, item, edits)
    _remove_device_functions(program, used, edits)
    for kernel in program.walk("kernel"):
        _write_stub(program, kernel, edits)
    for launch in program.launches:
        edits.overwrite(launch.start, launch.end, to_call(program.text, launch))
    for index, token in enumerate(program.tokens):
        if token.text == "__noinline__" and program.tokens[index - 1].text != "(":
            edits.replace(token.start, token.end, "__attribute__((noinline))")
    lacks_headers = _remove_device_headers(program, used, edits)
    return HostHalf(edits.apply(), frozenset() if lacks_headers else _find_unchanged_lines(program))


def _find_used_names(program: Program) -> set[str]:
    names: set[str] = set()
    for item in program.items:
        if item.kind not in ("type", "other", "device_function"):
            names |= linkage.find_kept_names(program, item, "kernel")
    return names


def _remove_device_functions(program: Program, used: set[str], edits: Edits) -> None:
    """Removes the device functions.

    One that host code names stays declared as unavailable, so that calling it is an error, as with
    nvcc.
    """
    for item in program.items:
        if item.kind != "device_function":
            continue
        if item.name not in used - {"operator"} or linkage.is_member_definition(program, item):
            linkage.remove(program, item, edits)
            continue
        linkage.remove_body(program, item, edits)
        marker = next(token for token in program.head(item) if token.text == "__device__")
        edits.replace(marker.start, marker.end, "KP_DEVICE_ONLY")
    for owner in program.walk("type"):
        for member in owner.members:
            if member.kind == "device_function":
                linkage.remove_body(program, member, edits)


def _write_stub(program: Program, kernel: Item, edits: Edits) -> None:
    if not kernel.body:
        return
    addresses = "".join(
        f"kp::kp_address({parameter.name}){'...' * parameter.is_pack}, "
        for parameter in name_parameters(program, kernel, edits)
    )
    edits.replace(*program.span(*kernel.body), f"{{ KP_STUB({addresses}nullptr) }}")


def _remove_device_headers(program: Program, used: set[str], edits: Edits) -> bool:
    """Removes the headers that only nvcc can read. Returns whether the rest may still need them."""
    headers = [each for each in program.directives if _DEVICE_HEADER.fullmatch(each.header or "")]
    for directive in headers:
        edits.replace(directive.start, directive.end)
    libraries = sorted(used & {"cub", "thrust"})
    if headers and libraries:
        raise Unsplittable(f"its host code uses {libraries[0]}, whose kernels are in headers")
    return bool(headers) and any(_DEVICE_NAME.fullmatch(name) for name in used)


def _find_unchanged_lines(program: Program) -> frozenset[tuple[str, int]]:
    lines = {line for item in program.walk("host_function") for line in program.lines(item)}
    for directive in program.directives:
        lines.update(range(program.line(directive.start), program.line(directive.end) + 1))
    for kernel in program.walk("kernel"):
        lines.difference_update(program.lines(kernel))
    return program.find_places(lines)
