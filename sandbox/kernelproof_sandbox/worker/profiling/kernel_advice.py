"""Advises on one custom kernel, by its class, its counters and the GPU's generation."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from kernelproof_sandbox.common.roofline import Limit, exceeds_compute_peak, find_limit
from kernelproof_sandbox.devices import DeviceProperties
from kernelproof_sandbox.protocol import Counters, ProfiledLaunch, Throughput

_SATURATED = 0.6  # share of a unit's peak throughput from which it is the bottleneck
_MAX_EXCESS = 1.5  # memory transactions, as a multiple of the ideal number
_MAX_TRAFFIC = 1.3  # bytes moved, as a multiple of the problem's
_TILE_BYTES = 32 << 10  # shared memory from which a kernel is taken to multiply tiles

# What a kernel that already uses tensor cores needs to reach their peak, by major version.
_PIPELINES = {
    9: (
        "On Hopper only wgmma reaches the peak; mma.sync and wmma do not. Feed it by TMA, with "
        "tiles such as 128x256x64 in 3 or 4 stages. Triton's tl.dot on descriptors emits both",
        "wgmma_tma",
    ),
    10: (
        "On this GPU only tcgen05.mma reaches the peak; mma.sync and wmma do not. Feed it by TMA. "
        "Triton's tl.dot on descriptors emits both",
        "wgmma_tma",
    ),
}
_MMA_PIPELINE = (
    "Feed mma.sync by ldmatrix from swizzled shared memory, with tiles such as 128x128x32 that "
    "cp.async fills 3 or 4 stages ahead. Triton's tl.dot does all of this",
    "tensor_cores",
)
_OLD_PIPELINE = "Use larger tiles, and load the next while this one is multiplied", "tensor_cores"


@dataclass(frozen=True)
class Tip:
    """One piece of advice: a possible bottleneck, and the change that would relieve it."""

    time_share: float  # a rough estimate of what the change can save, used only for ranking
    bottleneck: str
    change: str
    technique: str | None = None  # the name of a note that get_technique reads

    def scale(self, factor: float) -> Self:
        return dataclasses.replace(self, time_share=self.time_share * factor)

    def describe_change(self) -> str:
        return self.change + f" See the technique `{self.technique}`." * bool(self.technique)


@dataclass(frozen=True)
class Kernel:
    """A custom kernel, as one of its launches shows it."""

    launch: ProfiledLaunch
    device: DeviceProperties
    time_share: float  # of all the call's launches
    rates: Throughput | None  # the call's, if this kernel does the problem's main work

    @property
    def name(self) -> str:
        return f"`{self.launch.name}`"


def suggest_for_kernel(kernel: Kernel) -> Iterator[Tip]:
    """Yields tips whose `time_share` is of this kernel's own time."""
    limit, counters = find_limit(kernel.rates), kernel.launch.counters
    on_faster_unit = _uses_faster_unit(kernel, limit)
    multiplies = on_faster_unit or bool(limit and limit.unit)
    yield from _suggest_from_resources(kernel, multiplies)
    # A tensor-core kernel copies narrow tiles, which looks uncoalesced but is not what limits it.
    if counters and not (on_faster_unit or (limit and limit.on_tensor_cores)):
        yield from _suggest_coalescing(kernel.name, counters)
    if counters and (conflicts := counters.bank_conflict_excess or 1) > _MAX_EXCESS:
        yield Tip(
            0.7 * (1 - 1 / conflicts),
            f"bank conflicts: {kernel.name} needs {conflicts:.1f} times the ideal shared accesses",
            f"Pad or swizzle the shared arrays of {kernel.name}.",
            "shared_transpose",
        )
    if on_faster_unit:
        yield _suggest_pipeline(kernel, 0.3)
    elif limit and multiplies:
        yield _suggest_for_products(kernel, limit)
    else:
        yield _suggest_for_streaming(kernel, limit)


def _uses_faster_unit(kernel: Kernel, limit: Limit | None) -> bool:
    """Whether a kernel seems to multiply tiles on tensor cores that its limit does not show.

    One that beats the peak either does that, or does less work. One that beats the plain fp32 units
    and leaves memory idle may do several products for each of the reference's.
    """
    resources, rates = kernel.launch.resources, kernel.rates
    if not (rates and resources and resources.shared_bytes >= _TILE_BYTES):
        return False
    beats_fp32 = (rates.tflop_per_s or 0) > kernel.device.peak_tflop_per_s.get("fp32", math.inf)
    is_memory_idle = bool(limit and not limit.unit and limit.share < _SATURATED)
    return exceeds_compute_peak(rates) or (beats_fp32 and is_memory_idle)


def _suggest_for_products(kernel: Kernel, limit: Limit) -> Tip:
    """Advises a kernel whose matrix products, not its bytes, set the least time it could take."""
    name, device = kernel.name, kernel.device
    reached = f"the call is at {limit.share:.0%} of the {limit.name} limit"
    if not limit.on_tensor_cores:
        change = f"Reuse operands in {name}: shared tiles, and 8x8 outputs a thread in registers."
        if device.major >= 8:
            change += ' Or use tensor cores at near fp32 accuracy, by tl.dot with "tf32x3".'
        return Tip(0.45, f"operand traffic in {name}: {reached}", change, "register_tiles")
    gain = 0.9 * (1 - limit.share)
    if limit.rate / kernel.time_share <= device.peak_tflop_per_s.get("fp32", 0):
        change = (
            f"{name} is no faster than it could be without tensor cores. Multiply tiles on them, "
            "with tl.dot or a library, and reuse each tile from shared memory."
        )
        return Tip(gain, f"little use of the tensor cores: {reached}", change, "tensor_cores")
    return _suggest_pipeline(kernel, gain, f": {reached}")


def _suggest_pipeline(kernel: Kernel, gain: float, evidence: str = "") -> Tip:
    major = kernel.device.major
    how, technique = _PIPELINES.get(major, _MMA_PIPELINE if major >= 8 else _OLD_PIPELINE)
    return Tip(gain, f"the tensor cores' pipeline in {kernel.name}{evidence}", f"{how}.", technique)


def _suggest_for_streaming(kernel: Kernel, limit: Limit | None) -> Tip:
    """Advises a kernel that ought to run at the speed of memory."""
    name, counters = kernel.name, kernel.launch.counters or Counters()
    compute, memory, dram = counters.compute_share, counters.memory_share, counters.dram_share or 0
    widen = f"Keep more bytes in flight in {name}: 16-byte loads, and several for each thread."
    if compute is None or memory is None:
        if limit is None:
            return Tip(0.1, f"{name} itself", f"Work on {name}: it is the longest-running code.")
        change = f"Read each value once, in one launch. {widen}"
        return Tip(0.2, f"{name}, which memory bandwidth ought to limit", change, "wide_loads")
    if dram >= _SATURATED:
        return _suggest_for_bandwidth(kernel, limit, dram, widen)
    if memory >= max(compute, _SATURATED):
        change = f"Reuse values in {name}: use tiles, and more outputs per thread in registers."
        return Tip(0.35, f"cache and shared-memory traffic in {name}", change, "register_tiles")
    if compute >= _SATURATED:
        change = (
            f"Issue fewer instructions in {name}: vector loads, no integer division for each "
            "element, no double constants, and one exp or reciprocal where there are several."
        )
        bottleneck = f"instruction throughput: {name} is at {compute:.0%} of its peak"
        return Tip(0.35, bottleneck, change, "wide_loads")
    bottleneck = f"latency: {name} keeps neither memory nor the arithmetic units busy"
    if (active := counters.achieved_occupancy or 1) < 0.3:
        change = (
            f"Only {active:.0%} of the possible warps are active. Give {name} more, shorter blocks."
        )
        return Tip(0.35, bottleneck, change, "split_reduction")
    return Tip(0.35, bottleneck, f"{widen} Replace barriers with shuffles.", "warp_reduction")


def _suggest_for_bandwidth(kernel: Kernel, limit: Limit | None, dram: float, widen: str) -> Tip:
    """Advises a kernel that keeps memory busy.

    Nsight Compute's share is not quoted, since the summary has one already, for the needed bytes.
    """
    name = kernel.name
    if limit and (traffic := dram * kernel.time_share / limit.share) > _MAX_TRAFFIC:
        return Tip(
            1 - 1 / traffic,
            f"memory bandwidth: {name} moves {traffic:.1f} times the bytes that the problem needs",
            f"In {name}, read each value once: hold the row on chip, or merge the passes over it.",
            "row_in_registers",
        )
    if kernel.time_share < 0.9:
        change = (
            f"Fuse {name} with its neighbours, so that what lies between them is never written."
        )
        return Tip(0.35, f"memory bandwidth, which {name} keeps busy", change, "fused_epilogue")
    return Tip(0.2, f"memory bandwidth, which {name} nearly fills", widen, "wide_loads")


def _suggest_coalescing(name: str, counters: Counters) -> Iterator[Tip]:
    if (sectors := counters.sector_excess or 1) > _MAX_EXCESS:
        yield Tip(
            0.5 + 0.5 * (1 - 1 / sectors),
            f"uncoalesced global memory: {name} moves {sectors:.1f} times the sectors it needs",
            f"In {name}, let consecutive threads touch consecutive addresses.",
            "strided_reduction",
        )


def _suggest_from_resources(kernel: Kernel, multiplies: bool) -> Iterator[Tip]:
    """Yields tips from a launch's grid, occupancy and local memory."""
    name, multiprocessors = kernel.name, kernel.device.multi_processor_count
    if not (resources := kernel.launch.resources):
        return
    if (blocks := math.prod(resources.grid)) < multiprocessors // 2:
        yield Tip(
            0.9 * (1 - blocks / multiprocessors),
            f"too few blocks: {name} has {blocks} for {multiprocessors} multiprocessors",
            f"Spread the work of {name} over more blocks.",
            "split_reduction",
        )
    if (threads := math.prod(resources.block)) < 32:
        yield Tip(
            0.8 * (1 - threads / 32),
            f"idle lanes: {name} has {threads} threads per block, and a warp has 32",
            f"Give {name} at least a full warp in each block.",
            "warp_reduction",
        )
    elif not multiplies and 0 < (resources.occupancy or 0) < 0.25:  # large tiles need few warps
        yield Tip(
            0.25,
            f"low occupancy: {name} can fill only {resources.occupancy:.0%} of a multiprocessor",
            f"Use fewer registers ({resources.registers}) or less shared memory "
            f"({resources.shared_bytes} bytes) in {name}.",
        )
    if resources.local_bytes >= 64:  # sinf and printf use a little local memory themselves
        yield Tip(
            0.3,
            f"local memory: {name} has {resources.local_bytes} bytes per thread outside registers",
            f"In {name}, use smaller tiles or more warps, and unroll so that the indices of "
            "per-thread arrays are constants.",
        )
