"""Runs the kernel on each set of inputs, and records how it did."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import CallResponse, Probe
from kernelproof_sandbox.common.report import EarlyVerdict
from kernelproof_sandbox.common.rules import rules_of
from kernelproof_sandbox.common.setups import Replay
from kernelproof_sandbox.harness.model.values import Outputs
from kernelproof_sandbox.judge.checks.assess import compare_call
from kernelproof_sandbox.judge.checks.autotuning import TuningChecks
from kernelproof_sandbox.judge.checks.check_warnings import CheckWarnings, non_finite_count
from kernelproof_sandbox.judge.checks.problem_checker import require_reference_passes
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.mismatch import Mismatch
from kernelproof_sandbox.judge.models.problem import Case, Shape
from kernelproof_sandbox.protocol import Check, InputKind

_KINDS: tuple[InputKind, ...] = ("drawn", "signed", "regional", "parameters", "rescaled")
_SMALL_BYTES = 1 << 30  # a larger mismatch is not kept in memory while more checks run
_CHEAP_CHECK_S = 0.2  # of a GPU's time
_MATCHING_BUDGET_S = 10
_CLEARLY_WORSE = 1.2  # the ratio of errors at which a matching is given up for a less likely one


@dataclass(frozen=True)
class _PlannedCheck:
    kind: InputKind
    seed: int
    shape: Shape
    probe: Probe = field(default_factory=Probe)


class _Outcome(NamedTuple):
    mismatch: Mismatch | None
    check: Check
    actual: Outputs
    expected: Outputs
    called: CallResponse


def run_checks(context: JudgeContext) -> Mismatch | None:
    """Runs every check, and returns the first mismatch.

    After a mismatch the other checks still run if they are cheap, so that their errors are
    reported.
    """
    plan = sorted(_plan(context), key=lambda planned: planned.kind == "parameters")
    warnings, tuning = CheckWarnings(context), TuningChecks(context)
    first: Mismatch | None = None
    untuned = list(context.problem.timed_shapes) if context.setup.tunes_alone else []
    for done, planned in enumerate(plan):
        context.steps.begin("timing" if planned.shape in untuned else "checks")
        untuned = [shape for shape in untuned if shape != planned.shape]
        start = context.steps.read_clock()
        if first is None:
            shape_index = context.problem.shapes.index(planned.shape)
            context.report.suspect = Replay(planned.kind, planned.seed, shape_index)
        try:
            mismatch = _check(context, planned, warnings, tuning, 1 / (len(plan) - done + 1))
        except EarlyVerdict:
            if first is None:
                raise
            break
        first = first or mismatch
        if first and not _is_worth_continuing(context, first, context.steps.read_clock() - start):
            break
    warnings.finish()
    if first:
        return tuning.explain(first)
    context.report.suspect = Replay("drawn", plan[0].seed, 0)
    return tuning.run()


def replay_call(context: JudgeContext, replay: Replay) -> None:
    """Calls the kernel once on the inputs of an earlier check, for one of NVIDIA's tools."""
    planned = _PlannedCheck(replay.kind, replay.seed, context.problem.shapes[replay.shape_index])
    context.call_kernel(*_prepare_case(context, planned, CheckWarnings(context)), Probe())


def _plan(context: JudgeContext) -> Iterator[_PlannedCheck]:
    for shape_index, shape in enumerate(context.problem.shapes):
        if seeds := context.problem.kernelbench_seeds:
            yield from (_PlannedCheck("drawn", seed, shape) for seed in seeds)
            continue
        rescalings = itertools.count()
        for index, kind in zip(range(context.options.num_checks), itertools.cycle(_KINDS)):
            if kind == "parameters" and not context.weights.defaults:
                kind = "rescaled"
            seed = context.seed("check", shape_index, index)
            if kind == "rescaled":  # even seeds grow the inputs, odd ones shrink them
                seed += next(rescalings) % 2 - seed % 2
            # Fresh memory often holds zeros, which would hide what a kernel leaves unwritten.
            probe = Probe(fill="poison" if index == 0 else None)
            if kind in context.setup.skipped_kinds or not rules_of(context.options).varies_inputs:
                kind = "drawn"
            yield _PlannedCheck(kind, seed, shape, probe)
        if context.options.backward and "strided_gradients" not in context.setup.skipped_kinds:
            yield _PlannedCheck("strided_gradients", context.seed("strided", shape_index), shape)


def _check(
    context: JudgeContext,
    planned: _PlannedCheck,
    warnings: CheckWarnings,
    tuning: TuningChecks,
    share_of_time: float,
) -> Mismatch | None:
    case, expected = _prepare_case(context, planned, warnings)

    def call(expected: Outputs) -> _Outcome:
        actual, called = context.call_kernel(case, expected, planned.probe, share_of_time)
        if context.setup.tunes_alone:  # comparing may take long, and others can work beside it
            context.steps.begin("checks")
        mismatch, check = compare_call(context, case, actual, expected, planned.probe)
        return _Outcome(mismatch, check, actual, expected, called)

    outcome = call(expected)
    tuning.record(planned.shape, outcome.called.tuned_launches, passed=not outcome.mismatch)
    if outcome.mismatch and not context.report.checks:
        # With `backward`, the matching decides which parameters' gradients are outputs.
        backward = context.options.backward
        outcome = _try_other_matchings(
            context, outcome, lambda: call(context.reference.run(case) if backward else expected)
        )
    mismatch, check, actual, expected, called = outcome
    context.report.checks.append(check)
    if not mismatch:
        warnings.record_passed_check(case, actual, expected, called, check)
    return mismatch


def _try_other_matchings(
    context: JudgeContext, first: _Outcome, call: Callable[[], _Outcome]
) -> _Outcome:
    """Calls the kernel with its weights matched in other ways, until it is right.

    If it never is, the guess that came closest is kept, so that the diagnosis finds the other bugs.
    """
    weights, deadline = context.weights, context.steps.read_clock() + _MATCHING_BUDGET_S
    best, best_matching = first, weights.matching
    least_error = _CLEARLY_WORSE * (first.check.avg_diff or math.inf)
    for matching in weights.list_other_matchings():
        weights.use(matching)
        outcome = call()
        if not outcome.mismatch:
            return outcome
        if matching.guessed and (error := outcome.check.avg_diff or math.inf) < least_error:
            best, best_matching, least_error = outcome, matching, error / _CLEARLY_WORSE
        if matching.guessed and context.steps.read_clock() > deadline:
            break
    weights.use(best_matching)
    return best


def _prepare_case(
    context: JudgeContext, planned: _PlannedCheck, warnings: CheckWarnings
) -> tuple[Case, Outputs]:
    """Returns inputs of the planned kind with the reference's outputs.

    If the reference itself fails on that kind, it returns the problem's own inputs.
    """
    if planned.kind != "drawn":
        # If these inputs break the CUDA context, the worker starts again without this kind.
        context.worker.send({"input_kind": planned.kind})
        prepared = _try_input_kind(context, planned, warnings)
        context.device.wait()
        context.worker.send({"input_kind": None})
        if prepared:
            return prepared
    context.weights.perturb_constant_weights(False)
    case, expected = context.reference.run_and_observe(context.draw(planned.seed, planned.shape))
    warnings.record_reference_output(expected)
    require_reference_passes(context, case, expected)
    return case, expected


def _try_input_kind(
    context: JudgeContext, planned: _PlannedCheck, warnings: CheckWarnings
) -> tuple[Case, Outputs] | None:
    try:
        context.weights.perturb_constant_weights(planned.kind == "parameters")
        if (case := context.draw_input_kind(planned.kind, planned.seed, planned.shape)) is None:
            return None
        case, expected = context.reference.run_and_observe(case)
        require_reference_passes(context, case, expected)
        bad, count = non_finite_count(expected)
        if not bad or (warnings.reference_is_non_finite and bad < count):
            return case, expected
    except EarlyVerdict as early:
        if early.verdict != "no_verdict":
            raise
    message = f"The {planned.kind} inputs were left out: the reference fails or gives NaN on them."
    context.report.add(Code.VARIANT_DROPPED.finding(message))
    return None


def _is_worth_continuing(context: JudgeContext, first: Mismatch, last_check_s: float) -> bool:
    if context.device.on_gpu and last_check_s > _CHEAP_CHECK_S:
        return False
    quick = context.candidate.slowest_call_s < min(2, context.candidate.time_left_s / 10)
    return quick and first.byte_count < _SMALL_BYTES
