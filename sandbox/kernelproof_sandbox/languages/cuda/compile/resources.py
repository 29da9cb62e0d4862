"""Reads from a build's log what ptxas says of each kernel under `--resource-usage`."""

import re
import textwrap

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import strip_name_prefixes
from kernelproof_sandbox.protocol import Finding

_MAX_KERNELS = 6
_NAME_LIMIT = 80
_KERNEL = re.compile(
    r"^ptxas info +: Function properties for (?P<name>.*)\n"
    r" +\d+ bytes stack frame, (?P<spilled>\d+) bytes spill stores.*\n"
    r"ptxas info +: Used (?P<registers>\d+) registers",
    re.MULTILINE,
)
_SLOW_CODE = re.compile(r"Potential Performance Loss: (.*)")


def describe_resources(log: str) -> list[Finding]:
    """Returns a note on registers and spills, worst kernel first, and one on slow code."""
    kernels = {
        (int(found["spilled"]), int(found["registers"]), _shorten(found["name"]))
        for found in _KERNEL.finditer(log)
    }
    rows = [
        f"`{name}` {registers}" + f", and spills {spilled} bytes" * bool(spilled)
        for spilled, registers, name in sorted(kernels, reverse=True)[:_MAX_KERNELS]
    ]
    messages = [f"Registers for each thread: {'; '.join(rows)}."] if rows else []
    if slow := _SLOW_CODE.search(log):
        messages.append(f"ptxas warns of slow code: {textwrap.shorten(slow[1], 300)}")
    return [Code.KERNEL_RESOURCES.finding(message) for message in messages]


def _shorten(signature: str) -> str:
    """Keeps the name and template arguments of a demangled kernel."""
    return re.sub(r"(?<=[\w>])\(.*", "", strip_name_prefixes(signature))[:_NAME_LIMIT]
