"""Says which of a GPU's limits bounds a problem, and how near a kernel comes to it."""

import math
from dataclasses import dataclass

from kernelproof_sandbox.devices import ComputeUnit
from kernelproof_sandbox.protocol import Throughput, Timing

# The shares from which tuning has little left to gain. No kernel sustains a peak, and tensor cores
# at full load lower the clock.
_NEAR_MEMORY, _NEAR_FP32, _NEAR_TENSOR = 0.85, 0.75, 0.65
# Beyond this share the kernel does not move all of the problem's bytes, which then bound nothing.
# It is above 1, since a call ends with its last writes still in L2.
_MAX_MEMORY = 1.15
# A kernel that beats the peak for operations, and is below this share, is bound by its arithmetic.
_LEAST_MEMORY = 1 / 3
_MIN_SPEEDUP = 0.95  # below this, the baseline itself shows that tuning can gain


@dataclass(frozen=True)
class Limit:
    """A kernel's rate on the reference's bytes or operations, and the GPU's peak."""

    unit: ComputeUnit | None  # None for memory
    rate: float
    peak: float

    @property
    def share(self) -> float:
        return self.rate / self.peak

    @property
    def on_tensor_cores(self) -> bool:
        return self.unit not in (None, "fp32")

    @property
    def is_near(self) -> bool:
        if self.unit is None:
            return self.share >= _NEAR_MEMORY
        return self.share >= (_NEAR_TENSOR if self.on_tensor_cores else _NEAR_FP32)

    @property
    def name(self) -> str:
        unit = "fp16/bf16" if self.unit == "fp16" else self.unit or "memory"
        return f"{unit} tensor-core" if self.on_tensor_cores else unit

    @property
    def way_past(self) -> str:
        """What can still make a kernel faster once it is near this limit."""
        if self.unit is None:
            return "moving fewer bytes"
        return "doing fewer operations" + ", or using tensor cores," * (self.unit == "fp32")

    def describe(self) -> str:
        rates = f"{self.rate:,.{0 if self.rate >= 10 else 2}f} of {self.peak:,.0f}"
        per_s = "TFLOP/s" if self.unit else "GB/s"
        return f"{self.share:.0%} of the {self.name} limit ({rates} {per_s})"


def exceeds_compute_peak(rates: Throughput | None) -> bool:
    """Whether the kernel must do fewer operations than the reference, or use a faster unit."""
    return bool(rates and (rates.tflop_per_s or 0) > (rates.peak_tflop_per_s or math.inf))


def find_limit(rates: Throughput | None) -> Limit | None:
    """Returns the tighter of the limits on memory and on operations, if one is known to apply."""
    if rates is None or not rates.peak_gb_per_s:
        return None
    memory = Limit(None, rates.gb_per_s, rates.peak_gb_per_s)
    least = _LEAST_MEMORY if exceeds_compute_peak(rates) else 0
    limits = [memory] if least <= memory.share <= _MAX_MEMORY else []
    if rates.tflop_per_s and rates.peak_tflop_per_s and not exceeds_compute_peak(rates):
        limits.append(Limit(rates.compute_unit, rates.tflop_per_s, rates.peak_tflop_per_s))
    return max(limits, key=lambda limit: limit.share, default=None)


def find_reached_limit(timing: Timing) -> Limit | None:
    """Returns the limit that a kernel is so near that further tuning is not worth it, if any."""
    limit = find_limit(timing.throughput)
    keeps_up = (timing.gpu_time or timing).speedup >= _MIN_SPEEDUP
    return limit if limit and limit.is_near and keeps_up else None
