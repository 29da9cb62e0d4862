"""Decides whether one call's outputs are right, allowing for ties, rounding and random numbers."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator

import torch

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Probe
from kernelproof_sandbox.common.report import EarlyVerdict, verdict_for
from kernelproof_sandbox.common.rules import rules_of
from kernelproof_sandbox.harness.model.torch_flags import seed_everything
from kernelproof_sandbox.harness.model.values import Outputs
from kernelproof_sandbox.judge.checks.distribution import OWN_DRAWS, DistributionTest, Sampler
from kernelproof_sandbox.judge.checks.problem_checker import list_checked_paths, run_checker
from kernelproof_sandbox.judge.checks.ties import Ties
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.mismatch import Mismatch
from kernelproof_sandbox.judge.models.problem import Case
from kernelproof_sandbox.judge.numerics.compare import Comparison, compare, find_form_mismatch
from kernelproof_sandbox.judge.numerics.rounding import Allowance, jitter
from kernelproof_sandbox.judge.numerics.tolerances import is_inexact
from kernelproof_sandbox.protocol import Check, Finding

# Of thousands of elements on a rounding boundary, the last may need many runs to cross it. So the
# runs go on for a multiple of the count at which the latest element was settled.
_MIN_JITTERS, _USUAL_JITTERS, _PATIENCE = 3, 48, 5
_MAX_TIE_BREAKS = 16
# Once all but a few of the misses are settled, a busy machine must not cut the runs short.
_JITTER_BUDGET_S, _NEARLY_SETTLED_BUDGET_S = 3.0, 20.0
_FEW = 0.02  # the share of elements that may be near ties
_PROGRESS = 0.8  # a run is worth another if it leaves at most this share of the wrong elements

Rerun = Callable[[], Outputs]


def compare_call(
    context: JudgeContext,
    case: Case,
    actual: Outputs,
    expected: Outputs,
    probe: Probe | None = None,
    as_timed: Rerun | None = None,
) -> tuple[Mismatch | None, Check]:
    """Compares one call's outputs with the reference's. Returns any mismatch, and the record.

    `probe` is that of the call, for further ones. `as_timed` gives the reference's answer under
    TF32, if the kernel ran under TF32 too.
    """
    assessment = _Assessment(context, case, actual, expected)
    is_strict = rules_of(context.options).compares_checked_types
    any_type = [] if is_strict else assessment.checked
    form = find_form_mismatch(actual, expected, any_type)
    outcome = form or assessment.run(probe or Probe(), as_timed)
    label = (case.seed, case.kind, case.shape_label)
    if isinstance(outcome, Finding):
        return Mismatch(case, actual, expected, outcome), Check(False, None, None, *label)
    check = Check(
        outcome.passed, outcome.max_diff, outcome.avg_diff, *label, outcome.tolerance_used
    )
    mismatch = Mismatch(case, actual, expected | assessment.expected, outcome, assessment.cause)
    return None if outcome.passed else mismatch, check


class _Assessment:
    def __init__(self, context: JudgeContext, case: Case, actual: Outputs, expected: Outputs):
        self._context, self._case, self._actual = context, case, actual
        self._all_expected = expected
        self.checked = list_checked_paths(context, expected)
        self.expected = {path: t for path, t in expected.items() if path not in self.checked}
        self._tolerances = context.choose_tolerances(case, self.expected)
        self.cause: Finding | None = None

    def run(self, probe: Probe, as_timed: Rerun | None) -> Comparison | Finding:
        context, case = self._context, self._case
        if context.problem.check_outputs and (
            rejection := run_checker(context, case, self._actual, self._all_expected)
        ):
            return rejection
        comparison = compare(self._actual, self.expected, self._tolerances)
        if comparison.passed:
            return comparison
        if self._tolerances.plain_allclose:
            if case.kind != "timed":
                return comparison
            # KernelBench looks at no timed output, so only one that is wrong by both rules counts.
            strict = dataclasses.replace(context.tolerances, plain_allclose=False)
            self._tolerances = strict.for_call(
                context.reference.get_values_before(case), self.expected
            )
            if (comparison := compare(self._actual, self.expected, self._tolerances)).passed:
                return comparison
        if case.kind != "timed":
            self._require_repeatable()
        if context.reference.draws_random:
            sampler = Sampler(context, case, self._all_expected, probe)
            if OWN_DRAWS in context.allowances or not sampler.shares_draws():
                return DistributionTest(context, sampler, self._all_expected).run() or Comparison(
                    {}
                )
        with contextlib.suppress(torch.OutOfMemoryError):
            for comparison in self._allow_more(as_timed):
                if comparison.passed:
                    break
                context.steps.offer_device()
        return comparison

    def _allow_more(self, as_timed: Rerun | None) -> Iterator[Comparison]:
        """Yields the comparison after each further run of the reference, cheapest first."""
        context, case = self._context, self._case
        under_tf32 = as_timed() if as_timed else None
        if under_tf32:  # this alone settles most timed calls
            allowance = Allowance(self._actual, self.expected, self._tolerances)
            allowance.allow_own_error(under_tf32)
            yield allowance.comparison
        # In fp64 a generator gives other numbers.
        use_double = not context.reference.draws_random
        ties = Ties(context.reference, case, self._actual, self._all_expected)
        adopted = ties.adopt_kernel_choices(use_double)
        self.cause, self.expected = ties.cause, {path: adopted[path] for path in self.expected}
        allowance = Allowance(self._actual, self.expected, self._tolerances)
        yield self._note_ties(allowance.comparison)
        if ties.has_hidden_choices:
            yield from map(self._note_ties, self._try_other_tie_breaks(ties, allowance))
        before = allowance.comparison
        for _ in self._try_other_rounding(ties, allowance, under_tf32, use_double):
            if allowance.comparison.passed:
                self._note_rounding(before, allowance)
            yield allowance.comparison

    def _try_other_tie_breaks(self, ties: Ties, allowance: Allowance) -> Iterator[Comparison]:
        for path, tensor in self.expected.items():
            if not is_inexact(tensor):  # it may be an index, and one between two others is wrong
                allowance.rows[path] = ties.count_rows(tensor)
        has_ties = False
        with contextlib.suppress(EarlyVerdict):
            runs = itertools.islice(ties.break_ties_otherwise(), _MAX_TIE_BREAKS)
            for count, outputs in enumerate(runs, 1):
                if not find_form_mismatch(outputs, self._all_expected):
                    for path, moved in compare(
                        outputs, self.expected, self._tolerances
                    ).outputs.items():
                        if moved.wrong:
                            allowance.rows[path], has_ties = ties.count_rows(outputs[path]), True
                    allowance.allow_choice(outputs)
                    yield allowance.comparison
                if count >= 2 and not has_ties:
                    return

    def _try_other_rounding(
        self, ties: Ties, allowance: Allowance, under_tf32: Outputs | None, use_double: bool
    ) -> Iterator[None]:
        context, case = self._context, self._case
        if under_tf32:
            allowance.allow_own_error(under_tf32)
            yield
        # A tolerance that was asked for is not widened.
        paths = [path for path in self.expected if not self._tolerances.is_overridden(path)]
        if not any(allowance.comparison.outputs[path].wrong for path in paths):
            return
        if use_double and (exact := context.reference.run_in_double(case, ties.keep_choices())):
            allowance.allow_own_error({path: exact[path] for path in paths if path in exact})
            del exact
            yield
        if all(domain.fixed for domain in case.domains):
            return
        start = context.steps.read_clock()
        last_count, missed = _USUAL_JITTERS, allowance.comparison.wrong
        for count in itertools.count(1):
            seed_everything(case.seed + count, context.device.torch)
            jittered = case.with_tensors(list(map(jitter, case.inputs.tensors, case.domains)))
            wrong_before = allowance.comparison.wrong
            with contextlib.suppress(EarlyVerdict):
                outputs = context.reference.run(jittered, ties.keep_choices())
                allowance.allow_movement({path: outputs[path] for path in paths if path in outputs})
            yield
            now = allowance.comparison
            is_promising = now.wrong_share <= _FEW or now.wrong <= max(2, _PROGRESS * wrong_before)
            if now.wrong < wrong_before:
                last_count = max(last_count, _PATIENCE * count)
            budget_s = _NEARLY_SETTLED_BUDGET_S if now.wrong < missed / 10 else _JITTER_BUDGET_S
            may_go_on = count < last_count and context.steps.read_clock() - start < budget_s
            if count >= _MIN_JITTERS and not (is_promising and may_go_on):
                return

    def _note_ties(self, comparison: Comparison) -> Comparison:
        if comparison.passed:
            message = (
                "The kernel chooses otherwise than the reference among tied or nearly tied scores, "
                "or orders what has no promised order. The reference was run with such choices."
            )
            self._context.allowances.setdefault("ties", Code.ALLOWANCE_USED.finding(message))
        return comparison

    def _note_rounding(self, before: Comparison, allowance: Allowance) -> None:
        path = before.first_wrong
        missed = before.outputs[path]
        message = (
            f"{missed.wrong} of {missed.count} elements of {path} miss the tolerance, by up to "
            f"{missed.largest:.2g}. They passed because rounding moves the reference as far."
        )
        self._context.allowances.setdefault("rounding", Code.ALLOWANCE_USED.finding(message))
        if allowance.is_mostly_noise:
            message = (
                "The reference's rounding error is as large as its output, so little is shown."
            )
            self._context.allowances.setdefault("noise", Code.WEAK_CHECK.finding(message))

    def _require_repeatable(self) -> None:
        """Raises `no_verdict` if the reference differs from itself for the same seed."""
        again, expected = self._context.reference.run(self._case), self._all_expected
        defaults = self._context.tolerances.without_overrides()
        if (
            find_form_mismatch(again, expected)
            or compare(again, expected, defaults).wrong_share > _FEW
        ):
            raise verdict_for(
                Code.REFERENCE_RANDOM,
                "The reference gives different answers for the same inputs and seed, "
                "so nothing can be compared with it.",
            )
