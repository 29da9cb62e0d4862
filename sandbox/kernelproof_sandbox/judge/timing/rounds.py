"""Times both sides in alternating rounds of calls, until the speed-up is precise enough."""

import random
import statistics
from dataclasses import dataclass, field

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Span, Tf32
from kernelproof_sandbox.common.report import verdict_for
from kernelproof_sandbox.judge.models.context import JudgeContext, bytes_needed_for
from kernelproof_sandbox.judge.models.problem import Shape
from kernelproof_sandbox.judge.timing.device_alone import take_device
from kernelproof_sandbox.judge.timing.gpu_state import GpuState
from kernelproof_sandbox.judge.timing.inputs import TimedInputs
from kernelproof_sandbox.judge.timing.sides import KernelSide, ReferenceSide, Turn
from kernelproof_sandbox.judge.timing.statistics import Round
from kernelproof_sandbox.judge.timing.stopping import CLEAR_ROUNDS, MIN_ROUNDS, Stopping
from kernelproof_sandbox.judge.timing.verification import Verifier
from kernelproof_sandbox.protocol import Measure

_FEWEST_ROUNDS = 3  # for a kernel too slow for more
_MAX_ROUNDS = 400
# A kernel that is this many times slower than its baseline, and this slow, gets only two rounds.
_FAR_SLOWER, _FAR_SLOWER_MS = 10, 20.0
_BETWEEN_BREAKS_S = 1.0  # how often other trials are offered a shared device
_MAX_CALLS, _ROUND_MS, _ROUND_BYTES = 16, 12.0, 2 << 30
_BRIEF_GPU_CALLS = 8  # a round's most, where GPU time is only reported beside the wait
_ALWAYS_VERIFIED_ROUNDS, _LATER_VERIFIED_SHARE = 20, 0.25
_RANDOM_VERIFIED = 8  # in each round, until a random kernel's outputs are enough for a test
_MESSAGING_S = 0.003  # a generous allowance for one request and its answer
_CLOCK_CHECK_GRACE_S = 2.0  # how long a busy host gets to show that the clocks agree
# The GPU is held this many times as long as a side takes to queue its launches, which the profiler
# slows down. The kernel's hold is bounded by the baseline's, since host work hides in it.
_HOLD_MULTIPLE, _LEAST_HOLD_MS, _MOST_HOLD_MS = 3.0, 0.15, 30.0
_KERNEL_HOLD_MULTIPLE, _ALWAYS_ALLOWED_HOLD_MS = 4.0, 2.0


@dataclass(frozen=True)
class Sides:
    kernel: KernelSide
    baseline: KernelSide | ReferenceSide
    tf32: Tf32
    gpu: GpuState


@dataclass
class Measurement:
    """The rounds of one shape by one measure."""

    kept: list[Round] = field(default_factory=list)
    throttled: list[Round] = field(default_factory=list)
    host: list[Round] = field(default_factory=list)  # the times until forward returned
    cpu_wait_shares: list[float] = field(default_factory=list)  # the larger side's, in each round
    traces: list[list[Span]] = field(default_factory=list)  # of one of the kernel's calls a round


class NoTrace(Exception):
    """The profiler does not work here, so GPU time cannot be measured."""


class Rounds:
    def __init__(
        self,
        context: JudgeContext,
        sides: Sides,
        verifier: Verifier,
        shape: Shape,
        measure: Measure,
    ) -> None:
        self._context, self._sides, self._verifier = context, sides, verifier
        self._is_primary = measure == context.options.measure or not context.device.on_gpu
        self._inputs = TimedInputs(context, shape, measure)
        self._output_bytes = bytes_needed_for(context.reference.run(self._inputs.next()))
        verifier.begin_series(self._output_bytes)
        self._measured = Measurement()
        self._holds_ms = (0.0, 0.0)  # the kernel's and the baseline's
        self._firsts: list[int] = []
        self._unaccounted_s: list[float] = []
        self._secret = random.SystemRandom()
        # Half of the kernel's time is kept back, so that extra rounds never cause its timeout.
        shapes = len(context.problem.timed_shapes)
        self._reserved_time_s = context.candidate.time_left_s * (1 - 0.5 / shapes)

    def warm_up(self) -> "Rounds":
        """Does the work that only first calls have. Other trials may use the device meanwhile."""
        first = self._time_round(1, counts=False)  # plans, lazy builds, compilation
        if self._context.device.on_gpu and self._calls_per_round(max(_medians([first]))) > 1:
            self._time_round(2, counts=False)  # with `Device.warm_up_launches`
        self._unaccounted_s.clear()
        return self

    def time_waits(self) -> Measurement:
        """Measures the time from each call until the device is idle. Call `warm_up` first."""
        single = self._time_round(1, counts=True)
        if (calls := self._calls_per_round(max(*single.kernel_ms, *single.reference_ms))) > 1:
            self._measured = Measurement()
            warm = self._time_round(calls, counts=False)
            calls = self._calls_per_round(max(_medians([warm])))
        self._repeat(calls)
        if (missing_s := self._missing_s()) > 0:
            self._verifier.verify_pending()
            raise verdict_for(
                Code.PATCHED_TIMER,
                f"By the judge's clock, every round took at least {missing_s * 1e3:.1f} ms longer "
                "than the kernel's process reported. Work is being done outside the timed call.",
            )
        return self._measured

    def time_gpu(self, waits: Measurement) -> Measurement:
        """Measures each call's GPU time. `waits` says how long calls and their launches take."""
        kernel_ms, baseline_ms = (
            min(_LEAST_HOLD_MS + _HOLD_MULTIPLE * host_ms, _MOST_HOLD_MS)
            for host_ms in _medians(waits.host)
        )
        allowed_ms = max(_KERNEL_HOLD_MULTIPLE * baseline_ms, _ALWAYS_ALLOWED_HOLD_MS)
        self._holds_ms = min(kernel_ms, allowed_ms), baseline_ms
        call_ms = max(_medians(waits.kept + waits.throttled)) + max(self._holds_ms)
        if call_ms < _MOST_HOLD_MS:  # the profiler's start would show in a short call
            self._time_round(1, counts=False)
        calls = self._calls_per_round(call_ms)
        self._repeat(calls if self._is_primary else min(calls, _BRIEF_GPU_CALLS))
        return self._measured

    def _repeat(self, calls: int) -> None:
        stopping = Stopping(calls, self._context.options.timing_s, is_brief=not self._is_primary)
        read_clock = self._context.steps.read_clock
        start = last_break = read_clock()
        while not self._has_enough_rounds(stopping, read_clock() - start):
            is_due = read_clock() - last_break > _BETWEEN_BREAKS_S
            if is_due and self._context.setup.shares_device:
                waited_s = take_device(self._context)
                last_break = read_clock()
                if waited_s and calls > 1:  # the caches now hold another trial's code and data
                    self._time_round(calls, counts=False)
            self._time_round(calls, counts=True)

    def _has_enough_rounds(self, stopping: Stopping, elapsed_s: float) -> bool:
        kept, throttled, candidate = (
            self._measured.kept,
            self._measured.throttled,
            self._context.candidate,
        )
        if (count := len(kept) + len(throttled)) == 2 and not self._context.options.timing_s:
            kernel_ms, baseline_ms = _medians(kept + throttled)
            if kernel_ms > max(_FAR_SLOWER * baseline_ms, _FAR_SLOWER_MS):
                return True
        if count < _FEWEST_ROUNDS:
            return False
        reserved_s = max(self._reserved_time_s, 8 * candidate.slowest_call_s)
        if count >= _MAX_ROUNDS or candidate.time_left_s < reserved_s:
            return True
        if self._missing_s() > 0 and (count < MIN_ROUNDS or elapsed_s < _CLOCK_CHECK_GRACE_S):
            return False
        if self._is_primary and self._verifier.needs_more:
            return False
        return stopping.is_due(kept, len(throttled), elapsed_s)

    def _calls_per_round(self, call_ms: float) -> int:
        room = min(_ROUND_BYTES, self._context.setup.device.total_memory // 32)
        by_memory = room / max(self._inputs.byte_count, self._output_bytes, 1)
        return max(1, int(min(_MAX_CALLS, _ROUND_MS / max(call_ms, 1e-3), by_memory)))

    def _time_round(self, calls: int, counts: bool) -> Round:
        """Times both sides, in a random order, on the same new inputs. Verifies some outputs."""
        cases = [self._inputs.next() for _ in range(calls)]
        inputs = [case.inputs for case in cases]
        chosen = self._secret.sample(range(calls), min(calls, self._count_to_verify(counts)))
        sides = (self._sides.kernel, self._sides.baseline)
        # The side that goes first is a little faster, so each does once in every two rounds.
        self._firsts = self._firsts or self._secret.sample((0, 1), 2)
        first = self._firsts.pop()
        turns = {
            index: sides[index].take_turn(inputs, self._output_bytes, self._holds_ms[index], chosen)
            for index in (first, 1 - first)
        }
        kernel, baseline, throttled = turns[0], turns[1], self._sides.gpu.is_throttled()
        for index, outputs in zip(chosen, kernel.chosen_outputs, strict=True):
            self._verifier.add(cases[index], outputs)
        cold = (calls + 2) // 4  # a process that has just woken is slow at first
        ours, theirs = kernel.response.results[cold:], baseline.response.results[cold:]
        if not any(self._holds_ms):
            self._compare_clocks(kernel, baseline)
            measured = Round([r.elapsed_ms for r in ours], [r.elapsed_ms for r in theirs])
        elif theirs[0].gpu_ms is None:
            raise NoTrace
        else:  # a kernel that spoils its trace gets the whole wait
            measured = Round(*([r.gpu_ms or r.elapsed_ms for r in side] for side in (ours, theirs)))
        if counts:
            record = self._measured
            (record.throttled if throttled else record.kept).append(measured)
            record.host.append(Round([r.host_ms for r in ours], [r.host_ms for r in theirs]))
            record.cpu_wait_shares.append(max(t.response.cpu_wait_share for t in turns.values()))
            record.traces += [kernel.response.spans] * bool(kernel.response.spans)
        return measured

    def _count_to_verify(self, counts: bool) -> int:
        """Returns how many of the next round's outputs to verify, if it has that many calls."""
        rounds = len(self._measured.host)
        if counts and self._is_primary and self._verifier.needs_more:
            return _RANDOM_VERIFIED
        if counts and self._is_primary and rounds < CLEAR_ROUNDS:
            return 2
        return int(
            rounds < _ALWAYS_VERIFIED_ROUNDS or self._secret.random() < _LATER_VERIFIED_SHARE
        )

    def _compare_clocks(self, kernel: Turn, baseline: Turn) -> None:
        """Records how much of the kernel's turn neither its times nor the harness account for."""
        kernel_s, baseline_s = (
            sum(result.elapsed_ms for result in turn.response.results) / 1e3
            for turn in (kernel, baseline)
        )
        honest_s = 3 * (baseline.total_s - baseline_s + kernel.transfer_s) + _MESSAGING_S
        self._unaccounted_s.append(kernel.total_s - 1.25 * kernel_s - honest_s)

    def _missing_s(self) -> float:
        """Returns how much longer a round took by the judge's clock than the candidate reported.

        Noise only adds time, so the round with the least is the best evidence.
        """
        return min(self._unaccounted_s[1:], default=0)


def _medians(rounds: list[Round]) -> tuple[float, float]:
    return (
        statistics.median(time for each in rounds for time in each.kernel_ms),
        statistics.median(time for each in rounds for time in each.reference_ms),
    )
