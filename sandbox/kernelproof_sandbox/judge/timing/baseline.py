"""Sets up the process that the kernel is timed against: another kernel, or the reference.

The same model runs about 1% faster in the judge's process than in a candidate's, and more where
launches dominate. So the eager reference is timed in a process just like the kernel's, unless its
time is all on the GPU. That process starts CUDA only when asked to, since that is costly.
"""

import dataclasses
import sys
from typing import Any

from kernelproof_sandbox.common.channel import Channel
from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.report import EarlyVerdict, Report, verdict_for
from kernelproof_sandbox.common.setups import JudgeSetup
from kernelproof_sandbox.harness.model.runner import Device
from kernelproof_sandbox.harness.model.values import byte_count
from kernelproof_sandbox.judge.checks.correctness import run_checks
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.observations import Observations
from kernelproof_sandbox.judge.models.reference import Reference
from kernelproof_sandbox.judge.models.remote import Candidate
from kernelproof_sandbox.judge.models.weights import Weights
from kernelproof_sandbox.judge.timing.device_alone import take_device
from kernelproof_sandbox.judge.timing.sides import blame_baseline

# Beyond these, a second copy of the reference costs too much time or memory.
_LONGEST_CALL_MS, _MOST_WEIGHT_BYTES, _MOST_MEMORY_SHARE = 50.0, 1 << 30, 1 / 8
# The host's speed does not show in a call that takes this long, and whose launches take this share.
_GPU_BOUND_MS, _GPU_BOUND_HOST_SHARE = 0.5, 1 / 3


def start_baseline_early(
    setup: JudgeSetup, worker: Channel, reference: Reference, device: Device
) -> None:
    """Has the process start CUDA during the checks, if it looks as if it will be needed."""
    if setup.options.baseline == "kernel" or _needs_own_process(setup, reference, device):
        worker.send({"start": "baseline"})


def prepare_baseline(context: JudgeContext, channel: Channel) -> JudgeContext | None:
    """Returns the baseline, ready to be called. None means the reference in the judge's process."""
    if context.options.baseline == "kernel":
        return _load_baseline(context, channel)
    setup, reference, device = context.setup, context.reference, context.device
    if _is_cheap_to_copy(setup, reference, device) and _is_gpu_bound(reference):
        # Other trials' work lengthens a call, so this is confirmed with the device alone.
        take_device(context)
        for shape in context.problem.timed_shapes:
            reference.run(context.draw(context.seed("gpu bound"), shape))
    if _needs_own_process(setup, reference, device):
        try:
            return _load_baseline(context, channel)
        except EarlyVerdict as early:
            print(f"The reference is timed in the judge's process. {early}", file=sys.stderr)
    return None


def _needs_own_process(setup: JudgeSetup, reference: Reference, device: Device) -> bool:
    return _is_cheap_to_copy(setup, reference, device) and not _is_gpu_bound(reference)


def _is_cheap_to_copy(setup: JudgeSetup, reference: Reference, device: Device) -> bool:
    return (
        max(reference.call_ms.values()) < _LONGEST_CALL_MS
        and byte_count(reference.model.parameters()) < _MOST_WEIGHT_BYTES
        and device.reserved_bytes() < _MOST_MEMORY_SHARE * setup.device.total_memory
    )


def _is_gpu_bound(reference: Reference) -> bool:
    return all(
        call_ms > max(_GPU_BOUND_MS, reference.host_ms[label] / _GPU_BOUND_HOST_SHARE)
        for label, call_ms in reference.call_ms.items()
    )


def _load_baseline(context: JudgeContext, channel: Channel) -> JudgeContext:
    """Loads the baseline in its own process, and checks it once."""
    context.steps.begin("start")
    context.worker.send({"start": "baseline"})
    context.weights.perturb_constant_weights(False)
    setup = dataclasses.replace(
        context.setup,
        options=dataclasses.replace(context.options, num_checks=1),
        autotunes=context.setup.autotunes and context.options.baseline == "kernel",
    )
    observations = Observations(setup, report := Report())
    candidate = Candidate(channel, setup, context.device, observations.review)
    with blame_baseline():
        candidate.wait_until_ready()
        candidate.ask(context.problem.describe().load)
        weights = Weights(context.reference, candidate, context.weights.recipe)
        own: dict[str, Any] = {
            "candidate": candidate,
            "weights": weights,
            "observations": observations,
        }
        baseline = dataclasses.replace(context, setup=setup, report=report, allowances={}, **own)
        if run_checks(baseline):
            raise verdict_for(Code.WRONG_VALUES, "its outputs are wrong.")
    # The reference now gives the gradients and the buffers that the baseline has.
    if context.options.backward or weights.buffers != context.weights.buffers:
        context.weights.rebuild_kernel()
    return baseline
