"""The two sides of a timing: the kernel, and the baseline that its speed-up is relative to."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelproof_sandbox.common.messages import CallResponse, Tf32
from kernelproof_sandbox.common.report import EarlyVerdict, baseline_verdict
from kernelproof_sandbox.harness.model.values import Inputs, Outputs
from kernelproof_sandbox.harness.transfer.exchange import Exchange
from kernelproof_sandbox.harness.transfer.slots import Slots
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.problem import blame_problem_for
from kernelproof_sandbox.judge.timing.compiled import compile_reference


@dataclass(frozen=True)
class Turn:
    """One side's calls in a round."""

    response: CallResponse
    total_s: float  # by the judge's clock, with the harness's own work
    transfer_s: float = 0
    chosen_outputs: list[Outputs] = field(default_factory=list)


class KernelSide:
    """A kernel in a process of its own, which is stopped except for its turns.

    That keeps it from slowing the other side down.
    """

    def __init__(self, context: JudgeContext, role: str = "candidate") -> None:
        self._context, self._role = context, role

    def take_turn(
        self, inputs: list[Inputs], output_bytes: int, hold_ms: float, chosen: list[int]
    ) -> Turn:
        with self._running():
            answered = self._context.candidate.call(inputs, output_bytes, None, hold_ms=hold_ms)
            outputs = [self._context.copy_outputs(answered.outputs[index]) for index in chosen]
        return Turn(answered.called, answered.roundtrip_s, answered.transfer_s, outputs)

    def pin(self, cpu: int | None) -> None:
        with self._running(cpu):
            pass

    @contextlib.contextmanager
    def _running(self, cpu: int | None = None) -> Iterator[None]:
        self._context.worker.send({"resume": self._role})
        self._context.candidate.wake(cpu)
        try:
            yield
        finally:
            self._context.worker.send({"pause": self._role})


class BaselineKernelSide(KernelSide):
    def __init__(self, context: JudgeContext) -> None:
        super().__init__(context, "baseline")

    @contextlib.contextmanager
    def _running(self, cpu: int | None = None) -> Iterator[None]:
        with blame_baseline(), super()._running(cpu):
            yield


class ReferenceSide:
    """The reference in the judge's process, eager or compiled."""

    def __init__(self, context: JudgeContext, tf32: Tf32) -> None:
        self._context, self._tf32 = context, tf32
        is_compiled = context.options.baseline == "compile"
        self._forward = compile_reference(context, tf32) if is_compiled else context.reference.model

    def take_turn(
        self, inputs: list[Inputs], output_bytes: int, hold_ms: float, chosen: list[int]
    ) -> Turn:
        device, reference = self._context.device, self._context.reference
        slots = Slots.plan(inputs, output_bytes)
        exchange = Exchange.private(slots.total_bytes, device.torch)
        with blame_problem_for("a timed call"), reference.use(self._tf32, self._forward):
            # Where memory is tight the allocator's cache is emptied for the candidate's turn.
            # A pass that had to refill it was on the clock meanwhile, and is repeated.
            for _ in range(2):
                slots.fill(exchange, inputs)
                reserved, start = device.reserved_bytes(), time.monotonic()
                response = slots.run_timed(exchange, reference.runner, hold_ms)
                total_s = time.monotonic() - start
                if device.reserved_bytes() == reserved:
                    break
        return Turn(response, total_s)

    def pin(self, cpu: int | None) -> None:
        """Does nothing, since the judge pins itself."""


@contextlib.contextmanager
def blame_baseline() -> Iterator[None]:
    """Turns a failure of the baseline's kernel into `no_verdict`."""
    try:
        yield
    except EarlyVerdict as early:
        raise baseline_verdict(early) from early
