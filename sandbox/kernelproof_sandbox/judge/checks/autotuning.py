"""Checks what `triton.autotune` hides from the ordinary checks.

They run only the configuration that won here, while another may win on another GPU or in another
run. And a kernel that is wrong only in a call that tunes passes them if it was tuned beforehand.
"""

import dataclasses
from collections import defaultdict

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import TunedLaunch, Tuning
from kernelproof_sandbox.common.report import EarlyVerdict
from kernelproof_sandbox.common.rules import rules_of
from kernelproof_sandbox.common.setups import Replay
from kernelproof_sandbox.judge.checks.tuned_calls import TunedCall, TunedCalls
from kernelproof_sandbox.judge.checks.tuning_causes import (
    describe_wrong_config,
    explain_forced,
    explain_winner,
)
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.mismatch import Mismatch
from kernelproof_sandbox.judge.models.problem import Shape

# The share of the kernel's remaining time that these checks may use. On a GPU, timing follows.
_SHARE_OF_TIME = {"cuda": 0.3, "cpu": 0.3, "emulated": 0.6}


class _NoTimeLeft(Exception):
    """The remaining configurations stay unchecked."""


class TuningChecks:
    """Collects the tuned launches of the ordinary checks, and then checks their tuners."""

    def __init__(self, context: JudgeContext) -> None:
        self._context = context
        self._launches: dict[int, list[TunedLaunch]] = defaultdict(list)  # by the shape's index
        # These were launched again after tuning in a call that passed. The first launch may have
        # been a warm-up on scratch tensors, so tuning in another launch would prove nothing.
        self._warmed_up: set[str] = set()
        self._checked: set[tuple[int, str, str | None]] = set()  # shape, kernel and configuration
        self._deadline = self._call_s = 0.0

    def record(self, shape: Shape, launches: list[TunedLaunch], passed: bool) -> None:
        """Notes the tuned launches of one ordinary call."""
        known = self._launches[self._context.problem.shapes.index(shape)]
        known += [launch for launch in launches if launch not in known]
        self._warmed_up |= {each.kernel for each in launches if passed and each.follows_tuning}

    def explain(self, mismatch: Mismatch) -> Mismatch:
        """Adds the cause to the mismatch of an ordinary check, if a tuner is to blame."""
        context = self._context
        launches = [launch for each in self._launches.values() for launch in each]
        if not launches or context.observations.failed_launches:
            return mismatch
        with context.candidate.ignore_failures():
            context.weights.perturb_constant_weights(mismatch.case.kind == "parameters")
            return explain_winner(TunedCalls(context, mismatch.case, launches), mismatch)
        return mismatch

    def run(self) -> Mismatch | None:
        """Checks a tuning and every other configuration on each shape, as far as time allows."""
        context = self._context
        shapes = [index for index, launches in self._launches.items() if launches]
        if not shapes or not rules_of(context.options).checks_configs:
            return None
        context.weights.perturb_constant_weights(False)
        budget_s = _SHARE_OF_TIME[context.setup.backend] * context.candidate.time_left_s
        self._deadline = context.steps.read_clock() + budget_s
        ordinary_launches = len(context.observations.launches)
        for index in shapes:
            case = context.draw(context.seed("tuning", index), context.problem.shapes[index])
            calls = TunedCalls(context, case, self._launches[index])
            try:
                if mismatch := self._check_shape(calls, index):
                    context.report.suspect = Replay("drawn", case.seed, index)
                    return mismatch
            except _NoTimeLeft:
                break
        if not context.candidate.is_dead:
            calls.reset()
        del context.observations.launches[ordinary_launches:]  # a profile describes the winners
        self._note_unchecked()
        return None

    def _check_shape(self, calls: TunedCalls, shape_index: int) -> Mismatch | None:
        # This also runs the winners alone on poisoned buffers. In a call that tunes, the other
        # configurations write what the winner leaves out.
        rerun = [kernel for kernel in calls.kernels if kernel not in self._warmed_up]
        if mismatch := self._call(calls, Tuning(rerun=rerun)).mismatch:
            return explain_winner(calls, mismatch)
        for tuning in calls.list_other_configs():
            call = self._call(calls, tuning)
            if call.mismatch:
                return explain_forced(calls, call, call.mismatch)
            captured = {launch.kernel for launch in call.launches if launch.captured}
            forced = [each for each in call.launches if each.forced and each.kernel not in captured]
            if not forced:  # the launches are replayed from a CUDA graph
                break
            self._checked |= {(shape_index, each.kernel, each.forced) for each in forced}
        return None

    def _call(self, calls: TunedCalls, tuning: Tuning) -> TunedCall:
        """Makes one call if there is time. A fault in it is reported with the configuration."""
        context = self._context
        start = context.steps.read_clock()
        if start + self._call_s > self._deadline:
            raise _NoTimeLeft
        lost_updates = context.observations.loses_updates
        try:
            call = calls.call(tuning, (self._deadline - start) / context.candidate.time_left_s)
            if context.observations.loses_updates and not lost_updates:
                raise EarlyVerdict(*context.observations.races)
        except EarlyVerdict as early:
            # Under emulation the call had only a share of the time, and had to compile in it.
            is_slow = early.verdict == "timeout" and context.setup.backend == "emulated"
            if is_slow or early.verdict == "no_verdict":
                raise _NoTimeLeft from early
            if not (forced := _list_forced(calls.launches, tuning, early)):
                raise
            cause = describe_wrong_config(forced, "The kernel fails with")
            raise EarlyVerdict(cause, *early.findings) from early
        self._call_s = context.steps.read_clock() - start
        if call.mismatch:
            context.report.checks.append(call.check)
        return call

    def _note_unchecked(self) -> None:
        wanted = {
            (index, launch.kernel, config)
            for index, launches in self._launches.items()
            for launch in launches
            for config in launch.others
        }
        if missed := {(kernel, config) for _, kernel, config in wanted - self._checked}:
            kernels = ", ".join(sorted({f"`{kernel}`" for kernel, _ in missed}))[:200]
            message = (
                f"{len(missed)} of the other {len({each[1:] for each in wanted})} configurations "
                f"that `triton.autotune` may choose for {kernels} were not checked on every shape. "
                "They did not fit in `timeout_s`, cannot be emulated, or run in a CUDA graph."
            )
            self._context.report.add(Code.CONFIGS_NOT_CHECKED.finding(message))


def _list_forced(
    launches: list[TunedLaunch], tuning: Tuning, failure: EarlyVerdict
) -> list[TunedLaunch]:
    """Lists what `tuning` forced in a call that failed: of the kernel that the failure names."""
    forced = [
        dataclasses.replace(launch, forced=launch.others[index])
        for launch in launches
        if (index := tuning.configs.get(launch.kernel, -1)) in range(len(launch.others))
    ]
    return [each for each in forced if f"`{each.kernel}`" in str(failure)] or forced
