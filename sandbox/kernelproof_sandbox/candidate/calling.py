"""Makes the calls of ModelNew that the judge asks for, with the probe that it names."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

import torch

from kernelproof_sandbox.candidate.buffers import BufferWatcher
from kernelproof_sandbox.candidate.cpu_trace import CpuTrace
from kernelproof_sandbox.candidate.extension_calls import discard_work
from kernelproof_sandbox.candidate.kernel import Kernel
from kernelproof_sandbox.candidate.stages import StageRecorder
from kernelproof_sandbox.common.messages import Call, CallInputs, CallResponse, Probe, Span
from kernelproof_sandbox.harness.probes.gpu_trace import trace_gpu
from kernelproof_sandbox.harness.probes.perturbation import change_element, perturb_weights
from kernelproof_sandbox.harness.transfer.exchange import Exchange, dtype_of
from kernelproof_sandbox.harness.transfer.slots import Slots, to_inputs


def run_calls(kernel: Kernel, exchange: Exchange, request: Call) -> CallResponse:
    slots, probe = Slots(request.calls, request.slot_bytes), request.probe
    assert kernel.runner is not None
    # A trace shows the gaps between launches, which the hook would widen.
    kernel.launches.watch(probe is not None and not probe.trace)
    if probe is None:
        response = slots.run_timed(exchange, kernel.runner, request.hold_ms)
        return dataclasses.replace(response, spans=_mark_own(kernel, response.spans))
    kernel.launches.suppress = probe.suppress == "launches"
    kernel.host.deadline = time.monotonic() + request.time_left_s
    kernel.host.schedule = request.calls[0].seed + probe.schedule
    kernel.host.tuners.setting = probe.tuning or kernel.host.tuners.setting
    if kernel.emulator:
        kernel.emulator.set_schedule(kernel.host.schedule)
        kernel.emulator.set_time_limit(request.time_left_s)
    buffers = BufferWatcher(probe, kernel.lines, kernel.device.on_gpu) if probe.fill else None
    stages = StageRecorder(kernel.lines, kernel.device, kernel.setup.device.total_memory)
    spans: list[Span] = []
    model = kernel.runner.model
    with perturb_weights(model, probe.perturbed), change_element(model, probe.element):
        watcher = _apply_probe(kernel, probe, buffers, stages, spans)
        ran = slots.run(0, exchange, kernel.runner, watcher)
        mutated = ran.mutated_inputs(slots.input_views(0, exchange))
        result = slots.write_outputs(0, exchange, ran)
    kernel.device.wait()
    if kernel.device.on_gpu:
        spans = _mark_own(kernel, spans)
    tuned = kernel.host.tuners.take_launches()
    described = buffers.buffers(ran.outputs) if buffers and probe.inspect else []
    return CallResponse([result], mutated, spans, described, stages.stages, tuned_launches=tuned)


def dry_run_forward(kernel: Kernel, call: CallInputs) -> None:
    """Calls forward on zeros, so that it asks for its builds."""
    assert kernel.runner is not None
    zeros = [torch.zeros(spec.shape, dtype=dtype_of(spec)) for spec in call.tensors]
    kernel.runner.run(to_inputs(call, zeros))


def _mark_own(kernel: Kernel, spans: list[Span]) -> list[Span]:
    return [dataclasses.replace(span, custom=kernel.launches.is_own(span.name)) for span in spans]


@contextlib.contextmanager
def _apply_probe(
    kernel: Kernel,
    probe: Probe,
    buffers: BufferWatcher | None,
    stages: StageRecorder,
    spans: list[Span],
) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(kernel.clear_launch_error)
        stack.callback(setattr, kernel.host, "deadline", None)
        stack.callback(setattr, kernel.calls, "interceptor", None)
        stack.callback(setattr, kernel.launches, "on_arguments", None)
        stack.callback(setattr, kernel.host.tuners, "in_forward", False)
        kernel.host.tuners.in_forward = True
        if probe.fill == "poison" and kernel.device.on_gpu:  # as in the first check
            kernel.calls.interceptor = kernel.calls.look_for_host_tensor
        if probe.suppress == "calls":
            kernel.calls.interceptor = discard_work
        if buffers:
            kernel.launches.on_arguments = stack.enter_context(buffers).note_arguments
        if probe.stages:
            kernel.launches.on_arguments = stack.enter_context(stages).note_launch
            kernel.calls.interceptor = stages.intercept
        if probe.trace and kernel.device.on_gpu:
            stack.enter_context(trace_gpu(spans))
        elif probe.trace:
            kernel.calls.interceptor = stack.enter_context(CpuTrace(spans)).intercept
        yield
