"""Times a function as its caller sees it: until the device has finished."""

import gc
import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

import torch

from kernelproof.whole_model.workload import Workload

Variant = Callable[[], AbstractContextManager[object]]  # puts a model into one of the forms timed

_BATCH_MS = 2.0
_MAX_BATCH = 100
_BATCHES = 5
_WARM_UP_RUNS = 2
_MIN_ROUNDS = 20  # of each series
_SERIES = ((100, 15.0), (300, 60.0))  # each ends after so many rounds or seconds
_FALSE_GAIN_RATE = 0.01 / len(_SERIES)  # since a gain may be accepted after either
_LEAST_PROMISE = 0.4  # a lead that luck gives more often than this is not worth another series


def time_ms(function: Callable[[], object], device: torch.device, calls: int = 1) -> float:
    """Returns the mean time of calls that are made back to back."""
    _wait_for(device)
    start = time.perf_counter()
    for _ in range(calls):
        function()
    _wait_for(device)
    return (time.perf_counter() - start) * 1000 / calls


def best_time_ms(function: Callable[[], object], device: torch.device) -> float:
    """Times a short function. The best of a few batches is the one least disturbed."""
    function()
    calls = min(_MAX_BATCH, math.ceil(_BATCH_MS / time_ms(function, device)))
    return min(time_ms(function, device, calls) for _ in range(_BATCHES))


def time_workload_ms(workload: Workload) -> float:
    device = workload.device
    return sum(time_ms(workload.prepare(call), device) for call in workload.calls)


def time_in_rounds(
    workload: Workload, variants: Mapping[str, Variant], gains: Sequence[tuple[str, str]] = ()
) -> dict[str, list[float]]:
    """Times each variant once a round, in a random order, so that drift affects all alike.

    `gains` pairs a variant with one that it should beat. If one of them is ahead, but not beyond
    noise, a second and longer series of rounds follows, unless another is clearly behind.
    """
    for variant in variants.values():
        with variant():
            for _ in range(_WARM_UP_RUNS):
                workload.run()
    gc.collect()  # tracing leaves much garbage
    times: dict[str, list[float]] = {name: [] for name in variants}
    order = random.Random(0)
    for most_rounds, seconds in _SERIES:
        deadline = time.monotonic() + seconds
        for done in range(most_rounds):
            if done >= _MIN_ROUNDS and time.monotonic() > deadline:
                break
            for name in order.sample([*variants], len(variants)):
                with variants[name]():
                    times[name].append(time_workload_ms(workload))
        if any(is_faster(times[baseline], times[name]) for name, baseline in gains):
            break  # the caller drops that one, and times the rest again
        chances = (_find_chance(times[name], times[baseline]) for name, baseline in gains)
        if not any(_FALSE_GAIN_RATE < chance < _LEAST_PROMISE for chance in chances):
            break
    return times


def is_faster(times: Sequence[float], baseline: Sequence[float]) -> bool:
    """Whether `times` wins more rounds against `baseline` than noise explains, by a sign test."""
    return _find_chance(times, baseline) <= _FALSE_GAIN_RATE


def _find_chance(times: Sequence[float], baseline: Sequence[float]) -> float:
    """Returns how likely it is to win at least as many rounds by luck."""
    wins = sum(new < old for new, old in zip(times, baseline, strict=True))
    ways = sum(math.comb(len(times), k) for k in range(wins, len(times) + 1))
    return ways / (1 << len(times))


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
