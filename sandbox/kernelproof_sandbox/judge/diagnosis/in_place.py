"""Finds the inputs and buffers that the reference updates, and that the kernel leaves alone."""

from collections.abc import Iterator

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.harness.model.runner import is_same
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.mismatch import Mismatch
from kernelproof_sandbox.judge.numerics.compare import Comparison
from kernelproof_sandbox.protocol import Finding


def find_missing_updates(
    context: JudgeContext, mismatch: Mismatch, comparison: Comparison
) -> Iterator[Finding]:
    untouched = [
        path
        for path, before in context.reference.get_values_before(mismatch.case).items()
        if path in comparison.outputs
        and comparison.outputs[path].wrong
        and before.shape == mismatch.actual[path].shape
        and is_same(mismatch.actual[path], before)
    ]
    if untouched:
        is_input = untouched[0] in mismatch.case.inputs.written.values()
        target = "the tensor that forward is given" if is_input else "the buffer"
        yield Code.INPUT_NOT_UPDATED.finding(
            f"The reference updates its {' and '.join(untouched[:4])} in place, and the kernel "
            f"does not. Write the new values into {target}, not a copy."
        )
