"""The speed-up's interval on simulated rounds, whose true speed-up is known."""

import math

import numpy
import pytest

from kernelproof_sandbox.judge.timing.statistics import Round, estimate, outcome
from kernelproof_sandbox.judge.timing.stopping import Stopping

EXPERIMENTS = 200


def simulated(random, count, speedup, round_noise, spikes):
    """Each round has a drift that both models share, and one for each model alone."""
    shared, own = random.normal(0, 0.02, (count, 1)), random.normal(0, round_noise, (2, count, 1))
    times = numpy.exp(shared + own + random.normal(0, 0.03, (2, count, 5)))
    times *= numpy.where(random.random(times.shape) < spikes, 10, 1)
    return [Round(list(kernel / speedup), list(ours)) for kernel, ours in zip(*times, strict=True)]


@pytest.mark.parametrize(
    ("count", "round_noise", "spikes"), [(6, 0.05, 0), (10, 0, 0), (10, 0.1, 0.1), (30, 0.05, 0.05)]
)
def test_the_noise_alone_covers_the_truth_about_95_times_in_100(count, round_noise, spikes):
    random = numpy.random.default_rng(count)
    found = [estimate(simulated(random, count, 2, round_noise, spikes)) for _ in range(EXPERIMENTS)]
    errors = numpy.array([abs(math.log(each.speedup / 2)) for each in found])
    noises = numpy.array([each.noise for each in found])
    assert (errors <= noises).mean() >= 0.92
    assert numpy.median(noises) < 2 * numpy.quantile(errors, 0.95)  # and not by being wide


@pytest.mark.parametrize(
    ("speedup", "expected"), [(1, "no_difference"), (0.95, "slower"), (1.05, "faster")]
)
def test_five_percent_is_told_from_nothing(speedup, expected):
    random = numpy.random.default_rng(1)
    found = [estimate(simulated(random, 20, speedup, 0.01, 0.02)).interval for _ in range(40)]
    assert [outcome(*interval) for interval in found].count(expected) >= 38


def test_times_of_zero_give_a_finite_interval():
    low, high = estimate([Round([0.0], [0.0])] * 3).interval
    assert 0.98 < low < 1 < high < 1.02


def timed(random, speedup, round_noise, asked_s=None, round_s=0.025):
    """The estimate at which timing stops, and after how long."""
    rounds = simulated(random, 400, speedup, round_noise, 0.05)
    stopping = Stopping(5, asked_s)
    count = next(n for n in range(1, 400) if stopping.is_due(rounds[:n], 0, n * round_s))
    return estimate(rounds[:count]), count * round_s


@pytest.mark.parametrize("speedup", [0.5, 1.3, 10])
def test_a_clear_race_ends_early_with_an_interval_that_holds(speedup):
    random = numpy.random.default_rng(2)
    runs = [timed(random, speedup, 0.04) for _ in range(100)]
    assert numpy.median([seconds for _, seconds in runs]) <= 0.5
    assert max(found.noise for found, _ in runs) <= 0.05
    assert sum(found.interval[0] <= speedup <= found.interval[1] for found, _ in runs) >= 90


def test_noise_is_not_taken_for_a_clear_race():
    random = numpy.random.default_rng(3)
    assert min(timed(random, 1, 0.15, round_s=0.1)[1] for _ in range(30)) > 3


@pytest.mark.parametrize(("speedup", "asked_s"), [(2, 7), (1, 0.3)])
def test_timing_lasts_as_long_as_it_is_asked_to(speedup, asked_s):
    random = numpy.random.default_rng(4)
    assert timed(random, speedup, 0.1, asked_s)[1] == pytest.approx(asked_s, abs=0.05)


def test_rounds_that_are_all_throttled_end_too():
    assert [Stopping(5).is_due([], 10, seconds) for seconds in (1, 6)] == [False, True]


@pytest.mark.parametrize(("calls", "fewest"), [(1, 4), (2, 6)])
def test_few_rounds_suffice_only_if_every_output_is_checked(calls, fewest):
    rounds = [Round([100.0 + n % 3], [1.0]) for n in range(20)]
    assert next(n for n in range(20) if Stopping(calls).is_due(rounds[:n], 0, n / 5)) == fewest


def test_four_single_calls_give_an_interval_that_holds():
    times = numpy.random.default_rng(7).normal(1, 0.01, (EXPERIMENTS, 4, 2))
    found = [estimate([Round([kernel], [2 * ours]) for kernel, ours in each]) for each in times]
    assert numpy.mean([each.interval[0] <= 2 <= each.interval[1] for each in found]) >= 0.95
