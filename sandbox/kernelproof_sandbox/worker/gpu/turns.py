"""Decides when the trials that share a device may work on it: together, or one alone to be timed.

A trial that is not at work keeps its memory, but its processes are stopped.
"""

import contextlib
import sys
import threading
import time

from kernelproof_sandbox.protocol import Cancelled
from kernelproof_sandbox.worker.gpu import gpus, leases

# A turn is never cut shorter than this, since a timing has to warm up again after each break.
LEAST_TURN_S = 1.5
# The driver starts CUDA for one process at a time. If all trials started at once, none could be
# checked until the last had started.
_STARTS_AT_ONCE = 2
_FULL_SHARE = 0.5  # of the GPU's memory. From there on, a new trial waits for others to end
_POLL_S = 0.05


class Turns:
    """One trial's turns on a device. Turns are given in the order in which they are asked for."""

    def __init__(self, device: str, cancel: threading.Event) -> None:
        self._device, self._cancel = device, cancel
        self._turn, self._start = contextlib.ExitStack(), contextlib.ExitStack()
        self._presence = leases.Presence(device)
        self._since = 0.0
        self._is_alone: bool | None = None  # None between turns
        self.had_neighbours = False

    def begin_start(self, gpu: gpus.Gpu | None) -> None:
        """Takes a shared turn, and waits until there is room for the trial's processes to start.

        The turn comes first, so that all new trials start in the same break between timings.
        """
        while True:
            self.take(alone=False)
            starts = leases.lease([f"{self._device}.start"], self._cancel, _STARTS_AT_ONCE)
            self._start.enter_context(starts)
            if not self._lacks_memory(gpu):
                break
            self.end_start()
            self.end_turn()
            while self._lacks_memory(gpu):
                if self._cancel.wait(_POLL_S):
                    raise Cancelled
        self._since = time.monotonic()
        self._presence.show()

    def _lacks_memory(self, gpu: gpus.Gpu | None) -> bool:
        return gpu is not None and _is_full(gpu) and self._presence.sees_others()

    def end_start(self) -> None:
        self._start.close()

    def end_turn(self) -> None:
        self._turn.close()
        self._is_alone = None

    def take(self, alone: bool) -> None:
        """Ends the present turn, if any, and waits for the next."""
        self.end_turn()
        at_once = 1 if alone else sys.maxsize
        self._turn.enter_context(leases.lease([f"{self._device}.work"], self._cancel, at_once))
        self._is_alone, self._since = alone, time.monotonic()

    def can_go_on(self, alone: bool) -> bool:
        """Whether the present turn is of that kind, and is not keeping others waiting too long."""
        is_long = time.monotonic() - self._since > LEAST_TURN_S
        is_over = is_long and leases.is_wanted(f"{self._device}.work")
        return alone == self._is_alone and not is_over

    def look_for_neighbours(self) -> None:
        self.had_neighbours = self.had_neighbours or self._presence.sees_others()

    def close(self) -> None:
        for held in (self._presence, self._start, self._turn):
            held.close()


def _is_full(gpu: gpus.Gpu) -> bool:
    return gpus.read_used_bytes(gpu) > _FULL_SHARE * gpu.properties.total_memory
