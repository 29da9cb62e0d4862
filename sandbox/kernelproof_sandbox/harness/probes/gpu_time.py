"""Works out each call's GPU time: what it would take with no launch overhead, as in a CUDA graph.

A spinning kernel holds the GPU while the host queues the call's launches, and a second one marks
the end of the call. The time is that of all work between them, on any stream. Long gaps in it
count too, so a call gains nothing by fetching its inputs and computing on the host.
"""

import dataclasses

from kernelproof_sandbox.common.messages import CallResult, Span
from kernelproof_sandbox.harness.probes.gpu_trace import measure_busy_ms

_MARKER = "spin_kernel"  # the name of `torch.cuda._sleep`'s kernel
# For launching the first marker and noticing that the GPU is idle, which take 0.05 to 0.07 ms.
_LATENCY_MS = 0.1
# Queued launches start about 1 µs apart. That gap differs between processes, so it is left out.
_LAUNCH_GAP_MS = 0.005
_SHORTEST_MS = 1e-3  # a call that launches nothing counts as this long


def add_gpu_times(
    results: list[CallResult], spans: list[Span]
) -> tuple[list[CallResult], list[Span]]:
    """Fills in `gpu_ms` from the trace of all the calls. Also returns the last call's spans."""
    markers = [index for index, span in enumerate(spans) if _MARKER in span.name]
    if len(markers) != 2 * len(results):  # no profiler, or the model spins too
        return results, []
    timed, work = [], []
    for result, first, last in zip(results, markers[::2], markers[1::2], strict=True):
        work = spans[first + 1 : last]
        traced_ms = measure_busy_ms(work, longest_gap_ms=_LAUNCH_GAP_MS)
        # The host's clock covers what the trace cannot: work on the host that outlasts the hold.
        beyond_hold_ms = result.elapsed_ms - spans[first].duration_ms - _LATENCY_MS
        timed.append(
            dataclasses.replace(result, gpu_ms=max(traced_ms, beyond_hold_ms, _SHORTEST_MS))
        )
    return timed, work
