"""When to stop timing: the closer the race, the more a percent matters."""

import math

from kernelproof_sandbox.timing.statistics import Round, estimate, rough_speedup

MIN_ROUNDS = 8
_SETTLED = 0.006
_PRECISE, _PRECISE_ROUNDS = 0.05, 10
_CLOSE_RACE = 1.1
_LEAST_S, _NOISY_S, _MOST_S = 0.25, 2.0, 5.0


def is_settled(kept: list[Round], discarded: int, elapsed_s: float, asked_s: float | None) -> bool:
    if len(kept) + discarded >= MIN_ROUNDS and elapsed_s > (asked_s or _MOST_S):
        return True
    if len(kept) < MIN_ROUNDS:
        return False
    may_be_clear = not asked_s and elapsed_s > _LEAST_S and _lead(rough_speedup(kept)) > 0
    # An estimate costs more as rounds add up, so it is made ever more rarely.
    if len(kept).bit_count() > 2 + may_be_clear:
        return False
    found = estimate(kept)
    is_clear = may_be_clear and found.noise <= _lead(found.speedup)
    is_precise = len(kept) >= _PRECISE_ROUNDS and found.noise <= _PRECISE
    return found.noise <= _SETTLED or (is_clear and (is_precise or elapsed_s > _NOISY_S))


def _lead(speedup: float) -> float:
    """How far the faster model is beyond a close race, on the scale of the noise."""
    return abs(math.log(speedup)) - math.log(_CLOSE_RACE)
