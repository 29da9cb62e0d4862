"""Turns device code into C++ that runs on the emulator. Every line keeps its number.

A kernel stays an ordinary function. Its body becomes a closure over its parameters, which it hands
to the runtime, so templates, overloads and default arguments need no help.
"""

from collections.abc import Sequence

from ..splitting.edits import Edits
from ..splitting.items import Item
from ..splitting.launches import to_call
from ..splitting.parameters import name_parameters
from ..splitting.program import Program
from ..splitting.tokens import Token, Unsplittable, spell, split_at_commas
from .shared_variables import rewrite_shared_variables

_ASM = {"asm", "__asm", "__asm__"}


def to_cpp(source: str) -> str:
    """Rewrites CUDA as C++. Raises `Unsplittable` if its declarations cannot be parsed."""
    program = Program(source)
    edits = program.edits()
    for kernel in program.walk("kernel"):
        _make_self_launching(program, kernel, edits)
    for launch in program.launches:
        edits.overwrite(launch.start, launch.end, to_call(program.text, launch))
    rewrite_shared_variables(program, edits)
    for item in program.walk("kernel", "device_function", "shared_function"):
        _mark_inline_ptx(program.tokens[item.first : item.last + 1], edits)
    for directive in program.directives:
        _mark_inline_ptx(directive.tokens, edits)
    return edits.apply()


def _make_self_launching(program: Program, kernel: Item, edits: Edits) -> None:
    """Wraps a kernel's body in a closure that the runtime calls once for each thread."""
    if not kernel.body:
        return
    try:
        names = [each.name for each in name_parameters(program, kernel, edits) if not each.is_pack]
    except Unsplittable:
        names = []  # they only improve messages
    arguments = ", ".join(f'kp::kp_argument("{name}", {name})' for name in names)
    opening, closing = (program.tokens[index] for index in kernel.body)
    launch = f"kp::kp_start({_read_launch_bound(program, kernel)}, {{{arguments}}}, [=]() mutable"
    edits.overwrite(opening.start, opening.end, f"{{ {launch} {{")
    edits.overwrite(closing.start, closing.end, "}); }")


def _read_launch_bound(program: Program, kernel: Item) -> str:
    assert kernel.body
    for index in range(kernel.first, kernel.body[0]):
        if program.tokens[index].text == "__launch_bounds__" and index + 1 in program.partners:
            bounds = program.tokens[index + 2 : program.partners[index + 1]]
            return f"({spell(split_at_commas(bounds)[0])})" if bounds else "0"
    return "0"


def _mark_inline_ptx(tokens: Sequence[Token], edits: Edits) -> None:
    """Replaces `asm(...)` with a macro that cannot link.

    An empty one is only a compiler barrier, and stays.
    """
    for index, token in enumerate(tokens):
        if token.text not in _ASM:
            continue
        after = tokens[index + 1 : index + 5]
        qualified = bool(after) and "volatile" in after[0].text
        texts = [each.text for each in after[qualified:]]
        if texts[:2] == ["(", '""'] and texts[2:3] in ([":"], ["::"], [")"]):
            continue
        edits.overwrite(token.start, token.end, "KP_INLINE_PTX")
        if qualified:
            edits.overwrite(after[0].start, after[0].end, "")
