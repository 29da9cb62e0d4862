"""Measures how long each step of a trial takes."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator

from kernelproof_sandbox.common.setups import Step
from kernelproof_sandbox.protocol import StepTimes


class Stopwatch:
    """Counts all the time since its creation, each moment towards the step that began last."""

    def __init__(self) -> None:
        self._seconds: dict[Step, float] = defaultdict(float)
        self._step: Step = "build"
        self._since = time.monotonic()

    def begin(self, step: Step) -> None:
        now = time.monotonic()
        self._seconds[self._step] += now - self._since
        self._step, self._since = step, now

    @contextlib.contextmanager
    def counting(self, other: Step) -> Iterator[None]:
        """Counts the block towards another step, and then goes on with the present one."""
        step = self._step
        self.begin(other)
        yield
        self.begin(step)

    def read(self) -> StepTimes:
        self.begin(self._step)
        return StepTimes(**{f"{step}_s": round(s, 3) for step, s in self._seconds.items()})
