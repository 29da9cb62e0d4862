"""Gets a shared device for this trial alone, so that it can be timed."""

import statistics
import time

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.harness.model.runner import Device
from kernelproof_sandbox.judge.models.context import JudgeContext

# A GPU gives each busy process slices of a millisecond or more. An idle one answers far sooner.
_BUSY_S, _SAMPLES = 3e-4, 9


def take_device(context: JudgeContext) -> float:
    """Waits until the other trials have stopped, and returns how long that took.

    A stopped process's kernel runs on, so the GPU is also tested for work that was left behind.
    """
    waited_s = context.steps.begin("timing")
    if waited_s and context.device.on_gpu and _is_busy(context.device):
        message = "Another process had work on the GPU during the timing; times may be off."
        context.report.add(Code.CONTENDED_GPU.finding(message))
    return waited_s


def _is_busy(device: Device) -> bool:
    def time_empty_launch() -> float:
        start = time.monotonic()
        device.hold(0)
        device.wait()
        return time.monotonic() - start

    return statistics.median(time_empty_launch() for _ in range(_SAMPLES)) > _BUSY_S
