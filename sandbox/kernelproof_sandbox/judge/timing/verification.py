"""Checks the outputs of timed calls, so that a kernel cannot skip work while it is timed."""

from dataclasses import dataclass

from kernelproof_sandbox.common.messages import Tf32
from kernelproof_sandbox.harness.model.values import Outputs, byte_count
from kernelproof_sandbox.judge.checks.assess import compare_call
from kernelproof_sandbox.judge.checks.distribution import OWN_DRAWS, TimedDistributionTest
from kernelproof_sandbox.judge.diagnosis.diagnose import reject_timed_mismatch
from kernelproof_sandbox.judge.models.context import JudgeContext, bytes_needed_for
from kernelproof_sandbox.judge.models.mismatch import Mismatch
from kernelproof_sandbox.judge.models.problem import Case
from kernelproof_sandbox.judge.numerics.compare import find_form_mismatch
from kernelproof_sandbox.protocol import Check

_HOST_PENDING_BYTES, _GPU_PENDING_SHARE = 1 << 30, 1 / 32


@dataclass
class _Series:
    """The calls of one shape that are timed by one measure."""

    output_bytes: int
    distribution: TimedDistributionTest
    count: int = 0


class Verifier:
    def __init__(self, context: JudgeContext, tf32: Tf32) -> None:
        self._context, self._tf32 = context, tf32
        self._pending: list[tuple[_Series, Case, Outputs]] = []
        self._pending_bytes = 0
        gpu_bytes = context.setup.device.total_memory if context.device.on_gpu else 0
        self._most_pending_bytes = max(_HOST_PENDING_BYTES, _GPU_PENDING_SHARE * gpu_bytes)

    def begin_series(self, output_bytes: int) -> None:
        self._series = _Series(output_bytes, TimedDistributionTest(self._context))

    @property
    def needs_more(self) -> bool:
        """Whether a kernel with its own random numbers has given too few outputs to judge."""
        is_random = OWN_DRAWS in self._context.allowances
        return is_random and self._series.count < TimedDistributionTest.FEWEST_CALLS

    def add(self, case: Case, actual: Outputs) -> None:
        """Keeps a call to be verified later, unless too much memory is held already.

        Verifying runs the reference. Between rounds, that would leave its code and data in the
        CPU's caches, which the kernel does not get.
        """
        self._series.count += 1
        self._pending.append((self._series, case, actual))
        self._pending_bytes += byte_count([*case.inputs.tensors, *actual.values()])
        if self._pending_bytes > self._most_pending_bytes:
            self.verify_pending()

    def verify_pending(self) -> None:
        """Raises `EarlyVerdict` if the outputs of a call that was kept are wrong."""
        while self._pending:
            self._context.steps.offer_device()
            self._verify(*self._pending.pop(0))
        self._pending_bytes = 0

    def _verify(self, series: _Series, case: Case, actual: Outputs) -> None:
        context, reference = self._context, self._context.reference
        expected = reference.run(case)
        unwritten = any(tensor.is_meta for tensor in actual.values())
        if unwritten and bytes_needed_for(expected) > series.output_bytes:
            return  # an output whose size varies has outgrown its slot

        def as_timed() -> Outputs:
            with reference.use(self._tf32):
                return reference.run(case)

        if OWN_DRAWS in context.allowances and not find_form_mismatch(actual, expected):
            finding = series.distribution.add(case, actual, expected)
            mismatch = Mismatch(case, actual, expected, finding) if finding else None
            check = Check(False, None, None, case.seed, case.kind, case.shape_label)
        else:
            if reference.draws_random:  # a difference leads to further calls of the kernel
                context.worker.send({"resume": "candidate"})
            under_tf32 = None if self._tf32 == "off" else as_timed
            mismatch, check = compare_call(context, case, actual, expected, as_timed=under_tf32)
        if mismatch:
            context.report.checks.append(check)
            raise reject_timed_mismatch(context, mismatch)
