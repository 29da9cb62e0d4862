"""Decides when to stop timing. The closer the two times are, the more rounds are needed."""

import math
from dataclasses import dataclass

from kernelproof_sandbox.judge.timing.statistics import Round, estimate, rough_speedup

MIN_ROUNDS = 8
_SETTLED, _PRECISE = 0.01, 0.05
_CLOSE_RATIO = 1.1
_LEAST_S, _NOISY_S, _MOST_S = 0.25, 1.0, 3.0
_BRIEF_S, _BRIEF_ROUNDS, _BRIEF_NOISE = 0.3, 4, 0.02
# Minimum rounds before stopping early. Two outputs are verified in each of these, so that a kernel
# that skips its work in most calls is caught. Fewer suffice if every output is verified.
CLEAR_ROUNDS, _CLEAR_SINGLE_CALLS = 6, 4


@dataclass(frozen=True)
class Stopping:
    calls_per_round: int
    asked_s: float | None = None
    is_brief: bool = False  # for the measure that is only reported beside the other

    def is_due(self, kept: list[Round], discarded: int, elapsed_s: float) -> bool:
        count = len(kept)
        if self.is_brief:
            is_over = count + discarded >= MIN_ROUNDS or elapsed_s > _BRIEF_S
            return is_over or (count == _BRIEF_ROUNDS and estimate(kept).noise <= _BRIEF_NOISE)
        if count + discarded >= MIN_ROUNDS and elapsed_s > (self.asked_s or _MOST_S):
            return True
        may_be_clear = (
            count >= (_CLEAR_SINGLE_CALLS if self.calls_per_round == 1 else CLEAR_ROUNDS)
            and elapsed_s > _LEAST_S
            and not self.asked_s
            and _margin_over_close(rough_speedup(kept)) > 0
        )
        # An estimate costs more as rounds add up, so it is made ever more rarely.
        if count.bit_count() > 2 + may_be_clear or not (may_be_clear or count >= MIN_ROUNDS):
            return False
        found = estimate(kept)
        if may_be_clear and found.noise <= _margin_over_close(found.speedup):
            return found.noise <= _PRECISE or elapsed_s > _NOISY_S
        return count >= MIN_ROUNDS and found.noise <= _SETTLED


def _margin_over_close(speedup: float) -> float:
    """Returns how far the log speed-up lies beyond the range in which times are close."""
    return abs(math.log(speedup)) - math.log(_CLOSE_RATIO)
