"""Times every shape of a problem, and combines the timings."""

import contextlib
import ctypes
import dataclasses
import os
import statistics
from collections.abc import Iterator
from typing import get_args

from kernelproof_sandbox.common.channel import Channel
from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Span
from kernelproof_sandbox.judge.checks.custom_kernel import trace_kernel
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.problem import label_of
from kernelproof_sandbox.judge.timing import throughput
from kernelproof_sandbox.judge.timing.baseline import prepare_baseline
from kernelproof_sandbox.judge.timing.compiled import save_compile_cache
from kernelproof_sandbox.judge.timing.coverage import coverage
from kernelproof_sandbox.judge.timing.device_alone import take_device
from kernelproof_sandbox.judge.timing.gpu_state import GpuState
from kernelproof_sandbox.judge.timing.rounds import Measurement, NoTrace, Rounds, Sides
from kernelproof_sandbox.judge.timing.sides import (
    BaselineKernelSide,
    KernelSide,
    ReferenceSide,
    blame_baseline,
)
from kernelproof_sandbox.judge.timing.statistics import Round, estimate, outcome
from kernelproof_sandbox.judge.timing.stopping import MIN_ROUNDS
from kernelproof_sandbox.judge.timing.verification import Verifier
from kernelproof_sandbox.protocol import Benchmark, Measure, Speedup, Timing

_TRACES, _ONE_TRACE_MS = 3, 20.0
_SAMPLES_KEPT = 100
_BASELINE_NAMES = {
    "eager": "the reference",
    "compile": "the compiled reference",
    "kernel": "the baseline kernel",
}
# A timing is contended if in this share of rounds a side waited so much of the time for a core.
_CONTENDED_ROUNDS, _CONTENDED_SHARE = 0.25, 0.1


def run_benchmark(context: JudgeContext, baseline_channel: Channel | None) -> list[list[Span]]:
    """Times the kernel, and puts the result in the report. Returns the kernel's traces.

    `baseline_channel` leads to the process that can be timed in the reference's place.
    """
    shapes = context.problem.timed_shapes
    works = [throughput.measure_work(context, shape) for shape in shapes]
    baseline = prepare_baseline(context, baseline_channel) if baseline_channel else None
    sides = _prepare_sides(context, baseline, convolves=any(work.convolves for work in works))
    waits, gpu_times = _time_shapes(context, sides)
    save_compile_cache()
    measure = context.options.measure if all(gpu_times) else "caller_wait"
    if measure != context.options.measure:
        message = "GPU time cannot be measured here, so the speed-up uses the caller's wait."
        context.report.add(Code.NO_GPU_TIME.finding(message))
    timings, traces = [], []
    for shape, work, wait, gpu_time in zip(shapes, works, waits, gpu_times, strict=True):
        repeats = _TRACES if wait.host[0].kernel_ms[0] < _ONE_TRACE_MS else 1
        own_traces = (gpu_time and gpu_time.traces) or trace_kernel(context, shape, repeats)
        timing = _summarise_shape(context, sides.gpu, work, measure, wait, gpu_time)
        timings.append(
            dataclasses.replace(timing, shape=label_of(shape), coverage=coverage(own_traces))
        )
        traces += own_traces[:_TRACES]
    wait_mean, gpu_mean = (_average([getattr(t, m) for t in timings]) for m in get_args(Measure))
    context.report.baseline = _BASELINE_NAMES[context.options.baseline]
    context.report.benchmark = Benchmark(
        **vars(gpu_mean if measure == "gpu_time" else wait_mean),
        measure=measure,
        shapes=timings,
        caller_wait=wait_mean,
        gpu_time=gpu_mean,
    )
    return traces


def _time_shapes(
    context: JudgeContext, sides: Sides
) -> tuple[list[Measurement], list[Measurement | None]]:
    """Returns each shape's waits and GPU times, once the outputs that were kept are verified."""
    shapes, verifier = context.problem.timed_shapes, Verifier(context, sides.tf32)
    gpu_times: list[Measurement | None] = [None] * len(shapes)
    warm = (Rounds(context, sides, verifier, shape, "caller_wait").warm_up() for shape in shapes)
    # The first shape warms up before the trial needs the device alone. The others do so in turn,
    # since each holds its inputs in memory.
    first = next(warm)
    take_device(context)
    with _pin_to_one_cpu(context, sides), contextlib.suppress(NoTrace):
        waits = [first.time_waits()]
        del first
        waits += map(Rounds.time_waits, warm)
        # Trace only afterwards: once the profiler is attached, it slows every later launch.
        if context.device.on_gpu:
            gpu_times = [
                Rounds(context, sides, verifier, shape, "gpu_time").time_gpu(wait)
                for shape, wait in zip(shapes, waits, strict=True)
            ]
    context.steps.begin("checks")  # which other trials may run beside
    verifier.verify_pending()
    return waits, gpu_times


def _prepare_sides(context: JudgeContext, baseline: JudgeContext | None, convolves: bool) -> Sides:
    tf32 = context.options.tf32 if context.device.on_gpu else "off"
    if tf32 == "default" and not convolves:  # a change would only cost a new ModelNew
        tf32 = context.reference.tf32
    # Timing uses a different TF32 setting than checking. Rebuild ModelNew, which may have cached
    # the old one, for example in a CUDA graph.
    if tf32 != context.reference.tf32:
        with blame_baseline():
            if baseline:
                baseline.weights.rebuild_kernel(tf32=tf32)
        context.weights.rebuild_kernel(tf32=tf32)
    other = BaselineKernelSide(baseline) if baseline else ReferenceSide(context, tf32)
    return Sides(KernelSide(context), other, tf32, GpuState(context.device.on_gpu))


@contextlib.contextmanager
def _pin_to_one_cpu(context: JudgeContext, sides: Sides) -> Iterator[None]:
    """Makes both sides launch from one core. Cores differ in speed and distance from the GPU."""
    allowed = os.sched_getaffinity(0)
    if (cpu := context.setup.timing_cpu) is None and context.device.on_gpu:
        cpu = ctypes.CDLL(None).sched_getcpu()
    try:
        sides.kernel.pin(cpu)
        sides.baseline.pin(cpu)
        os.sched_setaffinity(0, allowed if cpu is None else [cpu])
        yield
    finally:
        os.sched_setaffinity(0, allowed)
        context.worker.send({"resume": "candidate"})


def _summarise_shape(
    context: JudgeContext,
    gpu: GpuState,
    work: throughput.Work,
    measure: Measure,
    waits: Measurement,
    gpu_times: Measurement | None,
) -> Timing:
    wait = _to_speedup(_choose_rounds(context, waits))
    gpu_time = _to_speedup(_choose_rounds(context, gpu_times)) if gpu_times else None
    primary = gpu_times if gpu_times and measure == "gpu_time" else waits
    rounds, shares = _choose_rounds(context, primary), primary.cpu_wait_shares
    if (busy := sum(share > _CONTENDED_SHARE for share in shares)) > _CONTENDED_ROUNDS * len(
        shares
    ):
        message = (
            f"In {busy} of {len(shares)} rounds a model had to wait for a CPU core, so the "
            "speed-up may be far off. Time it again on an idle machine."
        )
        if not context.report.has(Code.CONTENDED_CPU):
            context.report.add(Code.CONTENDED_CPU.finding(message))
    l2_bytes = context.setup.device.l2_cache_size
    if finding := throughput.warn_if_faster_than_memory(
        work, wait.kernel_ms, wait.reference_ms, gpu, l2_bytes
    ):
        context.report.add(finding)
    return Timing(
        **vars(gpu_time if primary is gpu_times else wait),
        kernel_gpu_ms=gpu_time.kernel_ms if gpu_time else None,
        reference_gpu_ms=gpu_time.reference_ms if gpu_time else None,
        throughput=throughput.throughput(work, (gpu_time or wait).kernel_ms, gpu),
        kernel_samples_ms=_thin_out([time for each in rounds for time in each.kernel_ms]),
        reference_samples_ms=_thin_out([time for each in rounds for time in each.reference_ms]),
        discarded_rounds=len(primary.host) - len(rounds),
        caller_wait=wait,
        gpu_time=gpu_time,
    )


def _choose_rounds(context: JudgeContext, measured: Measurement) -> list[Round]:
    """Leaves out the throttled rounds, unless too few would remain."""
    if not measured.throttled or len(measured.kept) >= MIN_ROUNDS // 2:
        return measured.kept
    if len(measured.throttled) > len(measured.kept):
        message = "The GPU was throttled in most rounds, so both times are longer than it can do."
        context.report.add(Code.THROTTLED_GPU.finding(message))
    return measured.kept + measured.throttled


def _to_speedup(rounds: list[Round]) -> Speedup:
    found = estimate(rounds)
    return Speedup(
        found.kernel_ms,
        found.reference_ms,
        found.speedup,
        *found.interval,
        outcome(*found.interval),
    )


def _average(speedups: list[Speedup | None]) -> Speedup | None:
    """Returns the geometric means over the shapes, or None if the measure is missing."""
    if None in speedups:
        return None
    kernel_ms, reference_ms, speedup, low, high = (
        statistics.geometric_mean(getattr(each, name) for each in speedups)
        for name in ("kernel_ms", "reference_ms", "speedup", "speedup_low", "speedup_high")
    )
    return Speedup(kernel_ms, reference_ms, speedup, low, high, outcome(low, high))


def _thin_out(times_ms: list[float]) -> list[float]:
    step = -(-len(times_ms) // _SAMPLES_KEPT)
    return [float(f"{time:.4g}") for time in times_ms[::step]]
