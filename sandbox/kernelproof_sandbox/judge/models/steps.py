"""Tells the worker which step of the trial begins, which is when other trials can take a turn."""

import signal
import time

from kernelproof_sandbox.common.channel import Channel
from kernelproof_sandbox.common.setups import Step
from kernelproof_sandbox.harness.model.runner import Device

_BETWEEN_OFFERS_S = 0.1


class Steps:
    def __init__(self, worker: Channel, device: Device) -> None:
        self._worker, self._device = worker, device
        self._step: Step = "start"
        self._waited_s = self._asked_at = 0.0

    def begin(self, step: Step) -> float:
        """Waits until the trial may do the step, and returns how long other trials made it wait.

        The judge's own time limit is paused meanwhile.
        """
        self._device.wait()
        own_time_s, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        self._worker.send({"step": step})
        waited_s = float(self._worker.receive()["waited_s"])
        signal.setitimer(signal.ITIMER_REAL, own_time_s)
        self._waited_s += waited_s
        self._step, self._asked_at = step, time.monotonic()
        return waited_s

    def offer_device(self) -> None:
        """Lets waiting trials go first in the middle of a check, which may take many calls.

        It does nothing in other steps: a timing must not be broken up, and the budgets of a
        diagnosis go by the wall clock.
        """
        if self._step == "checks" and time.monotonic() - self._asked_at > _BETWEEN_OFFERS_S:
            self.begin("checks")

    def read_clock(self) -> float:
        """Like `time.monotonic`, but it stands still during other trials' turns.

        Budgets go by this clock, so that a busy device does not cut a check short.
        """
        return time.monotonic() - self._waited_s
