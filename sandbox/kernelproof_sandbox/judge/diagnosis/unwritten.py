"""Finds buffers that the kernel reads or returns without having written them."""

import itertools
from collections.abc import Iterator

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Buffer, Probe
from kernelproof_sandbox.harness.probes.markers import is_marker
from kernelproof_sandbox.judge.diagnosis.evidence import Evidence, is_garbage
from kernelproof_sandbox.protocol import Finding

_MAX_SUSPECTS = 12
_MAX_FINDINGS = 2
# More than this share of the wrong elements must be ones that were left at zero.
_MIN_EXPLAINED_SHARE = 0.9


def find_unwritten_memory(evidence: Evidence) -> Iterator[Finding]:
    yield from itertools.islice(_find_uninitialised(evidence), _MAX_FINDINGS)
    yield from _find_left_at_zero(evidence)


def find_unset_shared_memory(evidence: Evidence) -> Iterator[Finding]:
    """Reports an emulated read of unwritten shared memory, if its huge fill reached the output."""
    read = evidence.context.observations.unset_shared_read
    actual, expected = evidence.actual[evidence.path], evidence.expected[evidence.path]
    if read and is_garbage(actual, expected):
        yield read


def _find_uninitialised(evidence: Evidence) -> Iterator[Finding]:
    """Reports uninitialised buffers whose initial contents affect the output.

    Poisons all buffers, then one at a time. Unused space in a scratch buffer is not a bug, so being
    partly unwritten is not enough.
    """
    fresh = [buffer for buffer in evidence.inspection[1].buffers if not buffer.zeroed]
    if not fresh or not evidence.differs_beyond_noise(evidence.call(Probe(fill="poison"))):
        return
    found = False
    for marked in sorted(fresh, key=lambda buffer: not buffer.unwritten_share)[:_MAX_SUSPECTS]:
        if found and not marked.unwritten_share:
            return
        probe = Probe(fill="marker", poison_only=marked.index, inspect=True)
        outputs, response = evidence.run_probe(probe)
        if evidence.differs_beyond_noise(outputs):
            found = True
            # A written value may equal one of the two fills by chance, so take the smaller share.
            buffer = min([marked, *response.buffers[:1]], key=lambda each: each.unwritten_share)
            yield _make_finding(buffer, right_if_zeroed=evidence.is_right(evidence.baseline))


def _find_left_at_zero(evidence: Evidence) -> Iterator[Finding]:
    """Reports a zero-initialised output whose wrong elements are the ones never written.

    Leaving part of such an output unwritten is otherwise legitimate.
    """
    outputs, response = evidence.inspection
    for buffer in response.buffers:
        if buffer.zeroed and buffer.unwritten_share and buffer.output == evidence.path:
            wrong = evidence.find_wrong(outputs, evidence.path)
            left = wrong & is_marker(outputs[evidence.path])
            if left.count_nonzero() > _MIN_EXPLAINED_SHARE * wrong.count_nonzero():
                yield _make_finding(buffer, right_if_zeroed=False)


def _make_finding(buffer: Buffer, right_if_zeroed: bool) -> Finding:
    name = f"`{buffer.name[:80]}`" if buffer.name else "a buffer"
    subject = f"{name} (shape {buffer.shape[:8]}{', the output' if buffer.output else ''})"
    if buffer.unwritten_share == 1:
        message = f"None of {subject} is ever written."
    elif buffer.unwritten_share:
        where = f": the elements {buffer.pattern[:200]}" if buffer.pattern else ""
        message = f"{format_percent(buffer.unwritten_share)} of {subject} is never written{where}."
    else:
        message = f"The kernel reads or adds to {subject} before anything has set it."
    if buffer.kernel:
        line = f" (line {buffer.kernel_line})" if buffer.kernel_line else ""
        message += f" `{buffer.kernel[:80]}`{line} is the first kernel to be given it"
        stores_too_little = buffer.unwritten_share and not right_if_zeroed
        message += "; check its store index and its grid." if stores_too_little else "."
    if right_if_zeroed:
        message += " With zeros in it the answer is right, so allocate it with zeros."
    return Code.UNWRITTEN_MEMORY.finding(message, buffer.line)


def format_percent(share: float) -> str:
    """Formats a share as a percentage that begins a sentence, without rounding it up to 100%."""
    return f"{100 * share:.3g}%" if share < 0.9995 or share == 1 else "Over 99.9%"
