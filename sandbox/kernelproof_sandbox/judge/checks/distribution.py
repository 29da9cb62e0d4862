"""Compares a kernel that draws its own random numbers with the reference, as a distribution.

Both models are called many times on the same inputs with new seeds. Each pair of calls gives the
differences of some statistics, which `sign_test.py` tests at a known rate of false alarms.
"""

import math
import statistics
from collections import defaultdict

import torch
from torch import Tensor

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Probe
from kernelproof_sandbox.common.report import EarlyVerdict, verdict_for
from kernelproof_sandbox.common.seeds import derive_seed
from kernelproof_sandbox.harness.model.values import Outputs
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.problem import Case
from kernelproof_sandbox.judge.numerics.compare import find_form_mismatch
from kernelproof_sandbox.judge.numerics.sample_statistics import (
    Moments,
    ScoreRecorder,
    Statistics,
    count_oddities,
    measure_distance,
    relate,
    to_numbers,
)
from kernelproof_sandbox.judge.numerics.sign_test import ElementSignTest, SignTest
from kernelproof_sandbox.judge.numerics.tolerances import Tolerance, is_inexact
from kernelproof_sandbox.protocol import Finding

FALSE_ALARM_RATE = 1e-6  # of a whole trial
OWN_DRAWS = "own random numbers"  # its key in `JudgeContext.allowances`
_CALIBRATION_CALLS = 24
# A kernel shares the reference's draws if it is this much closer to the reference under the same
# seed than another seed is, in so many calls. By chance, that happens under once in ten million.
_SHARED_DISTANCE, _SHARED_CALLS = 0.1, 12
# The first check of a trial looks for slight differences, and the others for gross ones.
_FEWEST_PAIRS, _FEWEST_FIRST_PAIRS, _MOST_PAIRS = 48, 96, 4096
# The shift of a mean that must, and that should, be detectable, in standard deviations.
_NEEDED_SHIFT, _WANTED_SHIFT = 0.2, 0.05
_DETECTION_SIGMAS = 8  # standard errors: 6.7 to reach the threshold, and the rest to do so usually
_USUAL_S = {"cuda": 2.0, "cpu": 5.0, "emulated": 5.0}  # after this, the needed shift is enough
_LEAST_TIME_LEFT = 0.25  # of `timeout_s`, kept for the rest of the trial
_TIMED_MARGIN = 0.02  # of the distances
_SCORE_TOLERANCE = Tolerance(1e-4, 0)


def take_rate(context: JudgeContext) -> float:
    """Returns the rate of false alarms for each of the two parts of the trial's next test.

    These rates add up to `FALSE_ALARM_RATE`, however many tests there are.
    """
    number = next(context.test_numbers)
    return FALSE_ALARM_RATE / (2 * number * (number + 1))


class Sampler:
    """Calls either model on one set of inputs under a new seed."""

    def __init__(self, context: JudgeContext, case: Case, expected: Outputs, probe: Probe) -> None:
        self._context, self._case, self._expected, self._probe = context, case, expected, probe
        recorder = ScoreRecorder()
        context.reference.run(case, recorder)
        found = {path: recorder.find_scores(tensor) for path, tensor in expected.items()}
        self._scores = {path: table for path, table in found.items() if table is not None}

    def call_reference(self, *label: object) -> Outputs:
        outputs = self._context.reference.run(self._reseed(label))
        if find_form_mismatch(outputs, self._expected):
            message = "The shapes of the reference's outputs depend on its random numbers."
            raise verdict_for(Code.REFERENCE_RANDOM, f"{message} Nothing can be compared with it.")
        return outputs

    def call_kernel(self, *label: object) -> Outputs:
        outputs, _ = self._context.call_kernel(self._reseed(label), self._expected, self._probe)
        if form := find_form_mismatch(outputs, self._expected):
            raise EarlyVerdict(form)
        return outputs

    def to_numbers(self, outputs: Outputs) -> Outputs:
        return to_numbers(outputs, self._scores)

    def shares_draws(self) -> bool:
        """Whether the kernel draws the reference's own numbers, and so can be compared exactly."""
        previous = self.to_numbers(self._expected)
        for call in range(_SHARED_CALLS):
            wanted = self.to_numbers(self.call_reference("shared", call))
            distance = measure_distance(self.to_numbers(self.call_kernel("shared", call)), wanted)
            if not distance < _SHARED_DISTANCE * measure_distance(previous, wanted):
                return False
            previous = wanted
        return True

    def _reseed(self, label: tuple[object, ...]) -> Case:
        return self._case.with_seed(derive_seed(self._case.inputs.seed, *label))


class DistributionTest:
    def __init__(self, context: JudgeContext, sampler: Sampler, expected: Outputs) -> None:
        self._context, self._sampler, self._expected = context, sampler, expected
        self._moments = self._calibrate()
        rate = take_rate(context)
        self._test = SignTest(rate)
        self._elements = [ElementSignTest(m.mean, rate / len(self._moments)) for m in self._moments]
        # The sums of earlier differences, by which the next is weighted to bring out any pattern.
        self._patterns = [
            torch.zeros(2, *m.mean.shape, device=m.mean.device) for m in self._moments
        ]
        self._history: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._pairs = 0

    def run(self) -> Finding | None:
        """Returns how the distributions differ, or None. Raises `no_verdict` if time runs out."""
        context = self._context
        start = context.steps.read_clock()
        is_first = OWN_DRAWS not in context.allowances
        first_outputs, is_constant = None, True
        while not self._has_enough(is_first, context.steps.read_clock() - start):
            actual = self._sampler.call_kernel("kernel", self._pairs)
            self._add_pair(actual, self._sampler.call_reference("reference", self._pairs))
            first_outputs = first_outputs or actual
            is_constant = is_constant and all(
                torch.equal(t, first_outputs[p]) for p, t in actual.items()
            )
            if self._pairs % 8 == 0 and (cause := self._find_difference()):
                if is_constant and any(each.varying for each in self._moments):
                    cause = "its outputs are the same in every call, whatever the seed"
                return Code.WRONG_DISTRIBUTION.finding(
                    f"The reference is random, and over {self._pairs} calls on the same inputs the "
                    f"kernel follows another distribution: {cause}."
                )
        if is_first:
            context.allowances[OWN_DRAWS] = Code.COMPARED_AS_DISTRIBUTION.finding(
                f"The kernel draws its own random numbers, so {self._pairs} calls of each model "
                "were compared as distributions. That shows a shift of about "
                f"{self._detectable_shift():.2f} standard deviations, and rejects a right kernel "
                "at most once in a million trials."
            )
        return None

    def _calibrate(self) -> list[Moments]:
        tolerances = {
            p: self._context.tolerances.tolerance(t, p) for p, t in self._expected.items()
        }
        first = self._sampler.to_numbers(self._expected)
        moments = [Moments(n, t, tolerances.get(n, _SCORE_TOLERANCE)) for n, t in first.items()]
        for call in range(1, _CALIBRATION_CALLS):
            numbers = self._sampler.to_numbers(self._sampler.call_reference("calibration", call))
            for each in moments:
                each.add(numbers[each.name])
        for each in moments:
            each.finish()
        return moments

    def _add_pair(self, actual: Outputs, expected: Outputs) -> None:
        self._pairs += 1
        numbers = [self._sampler.to_numbers(outputs) for outputs in (actual, expected)]
        ours, theirs = ([m.standardise(n[m.name]) for m in self._moments] for n in numbers)
        margin = max(each.margin for each in self._moments)
        self._add(
            *(self._describe(*each) for each in zip(numbers, (ours, theirs), strict=True)),
            margin=margin,
        )
        self._add(dict(count_oddities(actual)), dict(count_oddities(expected)), margin=0)
        for index, each in enumerate(self._moments):
            self._elements[index].add(numbers[0][each.name] - numbers[1][each.name], each.rounding)
            difference = torch.stack(ours[index]) - torch.stack(theirs[index])
            pattern = self._patterns[index]
            agreement = each.average(pattern * difference) / each.average(pattern**2).sqrt()
            self._test.add(f"pattern:{each.name}", float(agreement.nan_to_num(0)), 3 * margin)
            pattern += difference
            # Elements that share random numbers make a mean vary more from call to call.
            for name in (f"the mean of {each.name}", f"the spread of {each.name}"):
                if self._pairs % 2 == 0:
                    (first, first_wanted), (second, second_wanted) = self._history[name][-2:]
                    change = abs(second - first) - abs(second_wanted - first_wanted)
                    self._test.add(f"the variation between calls in {name}", change)

    def _describe(self, numbers: Outputs, standardised: list[tuple[Tensor, Tensor]]) -> Statistics:
        found: Statistics = {}
        for each, parts in zip(self._moments, standardised, strict=True):
            found |= each.describe(numbers[each.name], *parts)
        return found | dict(relate(self._moments, standardised))

    def _add(self, actual: Statistics, expected: Statistics, *, margin: float) -> None:
        for name, value in actual.items():
            self._history[name].append(pair := (float(value), float(expected[name])))
            self._test.add(name, pair[0] - pair[1], margin)

    def _find_difference(self) -> str | None:
        if rejection := self._test.rejection:
            name, is_higher = rejection
            if name.startswith("pattern:"):
                return f"the elements of {name.partition(':')[2]} have other means or spreads"
            values = ""
            if pairs := self._history.get(name):
                got, wanted = map(statistics.fmean, zip(*pairs, strict=True))
                unit = " standard deviations" * name.startswith(("the mean", "the spread"))
                values = f" ({got:.3g}{unit}, and {wanted:.3g} for the reference)"
            return f"{name} is too {'high' if is_higher else 'low'}{values}"
        for each, test in zip(self._moments, self._elements, strict=True):
            if len(places := test.find_rejected().nonzero()):
                return (
                    f"{len(places)} elements of {each.name}, first {places[0].tolist()}, are "
                    "nearly always above the reference's, or nearly always below"
                )
        return None

    def _detectable_shift(self) -> float:
        """Estimates the least shift that the pairs so far would show, from the reference alone."""
        means = (self._history[f"the mean of {each.name}"] for each in self._moments)
        noise = max(statistics.pstdev(wanted for _, wanted in pairs) for pairs in means)
        margin = max(each.margin for each in self._moments)
        return _DETECTION_SIGMAS * noise * math.sqrt(2 / self._pairs) + margin

    def _has_enough(self, is_first: bool, elapsed_s: float) -> bool:
        context, timeout_s = self._context, self._context.options.timeout_s
        if not self._pairs or self._pairs % 8:
            return False
        shift = self._detectable_shift() if is_first else 0
        enough = self._pairs >= (_FEWEST_FIRST_PAIRS if is_first else _FEWEST_PAIRS)
        enough &= shift <= _NEEDED_SHIFT
        must_stop = self._pairs >= _MOST_PAIRS or elapsed_s > timeout_s
        must_stop |= context.candidate.time_left_s < _LEAST_TIME_LEFT * timeout_s
        if must_stop and not enough:
            raise verdict_for(
                Code.TOO_FEW_SAMPLES,
                "The kernel draws other random numbers than the reference, so the two are compared "
                f"as distributions, and {self._pairs} calls were too few for that. Raise "
                "`timeout_s`, lower `num_checks`, draw more values in each call, or define "
                "`check_outputs`.",
            )
        is_late = elapsed_s > _USUAL_S[context.setup.backend]
        return enough and (must_stop or is_late or shift <= _WANTED_SHIFT)


class TimedDistributionTest:
    """The same for timed calls, each of which has other inputs: it finds work that is skipped."""

    FEWEST_CALLS = _FEWEST_PAIRS

    def __init__(self, context: JudgeContext) -> None:
        self._context, self._test = context, SignTest(take_rate(context))

    def add(self, case: Case, actual: Outputs, expected: Outputs) -> Finding | None:
        """Tests whether the kernel is as far from one call of the reference as another call is."""
        sampler = Sampler(self._context, case, expected, Probe())
        samples = (actual, sampler.call_reference("rival"), sampler.call_reference("anchor"))
        got, rival, anchor = map(sampler.to_numbers, samples)
        for name, values in anchor.items():
            rounding = 0.0
            if name not in expected:  # the scores of indices
                self._test.add(f"the mean of {name}", float((got[name] - rival[name]).mean()))
            elif is_inexact(expected[name]):
                tolerance = self._context.tolerances.tolerance(expected[name], name)
                rounding = tolerance.atol + tolerance.rtol * float(values.abs().mean())
            # Neither is enough alone: leaving dropout out does not change the mean distance.
            for kind, power in (("mean", 1), ("root-mean-square", 2)):
                ours, theirs = (
                    float((each[name] - values).abs().pow(power).mean()) ** (1 / power)
                    for each in (got, rival)
                )
                label = f"the {kind} distance of {name} from the reference's"
                self._test.add(label, ours - theirs, rounding + _TIMED_MARGIN * (ours + theirs))
        if rejection := self._test.rejection:
            how = "high" if rejection[1] else "low"
            return Code.WRONG_DISTRIBUTION.finding(f"In timed calls {rejection[0]} is too {how}.")
        return None
