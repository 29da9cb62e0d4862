"""The judge's entry points: describing a problem, and judging a kernel on it."""

import dataclasses
import signal
from typing import Any

import torch

from kernelproof_sandbox.common import serialization
from kernelproof_sandbox.common.channel import Channel
from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Load
from kernelproof_sandbox.common.report import EarlyVerdict, Report, verdict_for
from kernelproof_sandbox.common.rules import rules_of
from kernelproof_sandbox.common.setups import JudgeSetup
from kernelproof_sandbox.common.sizes import resize
from kernelproof_sandbox.harness import fake_cuda
from kernelproof_sandbox.harness.model.runner import Device
from kernelproof_sandbox.harness.model.torch_flags import TorchFlags
from kernelproof_sandbox.harness.startup.large_operators import SkipLargeOperators
from kernelproof_sandbox.harness.startup.warm_up import FOR_JUDGING, warm_up
from kernelproof_sandbox.harness.transfer.slots import Slots
from kernelproof_sandbox.judge.checks import custom_kernel
from kernelproof_sandbox.judge.checks.correctness import replay_call, run_checks
from kernelproof_sandbox.judge.checks.problem_faults import (
    require_initialised_outputs,
    require_known_outputs,
    require_passable,
)
from kernelproof_sandbox.judge.checks.racecheck_sizes import choose_racecheck_sizes
from kernelproof_sandbox.judge.diagnosis.diagnose import diagnose
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.observations import Observations
from kernelproof_sandbox.judge.models.problem import Problem
from kernelproof_sandbox.judge.models.reference import Reference
from kernelproof_sandbox.judge.models.remote import Candidate
from kernelproof_sandbox.judge.models.steps import Steps
from kernelproof_sandbox.judge.models.weights import Weights
from kernelproof_sandbox.judge.numerics.tolerances import Tolerances, is_half
from kernelproof_sandbox.judge.timing.baseline import start_baseline_early
from kernelproof_sandbox.judge.timing.benchmark import run_benchmark
from kernelproof_sandbox.judge.timing.device_alone import take_device
from kernelproof_sandbox.judge.timing.profile import profile_launches
from kernelproof_sandbox.protocol import Options


def describe(payload: dict[str, Any]) -> dict[str, Any]:
    """Imports the problem on the CPU, and returns what the first pass needs of it.

    With `with_calls`, that includes the shapes and types of the inputs, to call forward with.
    """
    setup = serialization.load(JudgeSetup, payload["setup"])
    fake_cuda.install(setup.device)
    try:
        problem = Problem(setup.reference_code, setup.options, torch.device("cpu"))
        shapes = problem.shapes if payload["with_calls"] else []
        with SkipLargeOperators():
            calls = [Slots.plan([problem.draw_inputs(0, shape)], 0).calls[0] for shape in shapes]
        description = dataclasses.replace(problem.describe(), calls=calls)
        return {"description": serialization.dump(description)}
    except EarlyVerdict as early:
        return {"report": serialization.dump(early.write_to_report())}


def judge(worker: Channel, candidate: Channel, baseline: Channel | None = None) -> None:
    """Judges one kernel, and sends the report to the worker."""
    setup = serialization.load(JudgeSetup, worker.receive()["setup"])
    report = Report()
    try:
        if setup.backend != "cuda":
            fake_cuda.install(setup.device)
        device = Device(setup.backend == "cuda")
        if device.on_gpu:
            warm_up(device, setup.reference_code, FOR_JUDGING)
        worker.send({"ready": True})
        steps = Steps(worker, device)
        steps.begin("weights")
        # SIGALRM ends this process
        signal.setitimer(signal.ITIMER_REAL, setup.own_time_s)
        context = _prepare(setup, device, worker, steps, candidate, report)
        if setup.replay:
            replay_call(context, setup.replay)
        else:
            _decide(context, baseline)
            report.verdict = "correct"
    except EarlyVerdict as early:
        early.write_to_report(report)
    except torch.OutOfMemoryError:
        verdict_for(Code.GPU_MEMORY, "The judge ran out of GPU memory.").write_to_report(report)
    if setup.backend == "cuda":
        report.judge_gpu_bytes = torch.cuda.memory_reserved()
    worker.send({"report": serialization.dump(report)})
    # Stay alive, so that the worker can see which process holds the GPU's memory.
    worker.receive()


def _prepare(
    setup: JudgeSetup,
    device: Device,
    worker: Channel,
    steps: Steps,
    channel: Channel,
    report: Report,
) -> JudgeContext:
    """Constructs both models.

    The reference runs once before any of the kernel's code, so its failures are not blamed on that.
    """
    settings = TorchFlags()
    settings.use_tf32("off")
    code = (
        resize(setup.reference_code, setup.replay.sizes) if setup.replay else setup.reference_code
    )
    problem = Problem(code, setup.options, device.torch)
    description = problem.describe()
    reference = Reference(problem, description.construct, device, settings)
    case = problem.draw(description.construct.seed, problem.shapes[0])
    case, expected = reference.run_and_observe(case)
    recipe = description.construct
    if reference.trains_only_by_dropout(case, expected):
        # A kernel that fuses dropout can only tell from `self.training` that it is off.
        recipe = dataclasses.replace(
            recipe, options=dataclasses.replace(recipe.options, mode="eval")
        )
    tolerances = _choose_tolerances(
        setup.options, [*case.inputs.tensors, *reference.model.parameters()]
    )
    declared = require_known_outputs(problem, case, expected)
    tolerances = dataclasses.replace(tolerances, declared=declared)
    if tolerances.plain_allclose:
        require_passable(reference, case, expected, tolerances)
    else:
        require_initialised_outputs(reference, case)
    del case, expected
    start_baseline_early(setup, worker, reference, device)
    if cause := problem.gpu_draw_error:
        message = f"`get_inputs()` ran on the CPU, which is slower. On the GPU it raised {cause}"
        report.add(Code.INPUTS_DRAWN_ON_CPU.finding(message))
    observations = Observations(setup, report)
    candidate = Candidate(channel, setup, device, observations.review)
    candidate.wait_until_ready()
    if setup.tunes_alone:  # the file or the constructor may tune too
        steps.begin("timing")
    _load(candidate, description.load, report)
    weights = Weights(reference, candidate, recipe)
    return JudgeContext(
        setup,
        worker,
        steps,
        report,
        device,
        problem,
        reference,
        candidate,
        weights,
        observations,
        tolerances,
    )


def _choose_tolerances(options: Options, operands: list[torch.Tensor]) -> Tolerances:
    rule_set = rules_of(options)
    half = rule_set.half_tolerance or any(map(is_half, operands))
    return Tolerances(options.atol, options.rtol, half, rule_set.plain_allclose)


def _load(candidate: Candidate, request: Load, report: Report) -> None:
    try:
        candidate.ask(request)
    except EarlyVerdict as early:
        if early.verdict == "runtime_error":
            report.add(Code.FAILED_ON_IMPORT.finding("This happened on importing the file."))
        raise


def _decide(context: JudgeContext, baseline: Channel | None) -> None:
    """Runs the checks, and then the timing. Raises `EarlyVerdict` unless the kernel is correct."""
    if mismatch := run_checks(context):
        context.steps.begin("diagnosis")
        raise diagnose(context, mismatch)
    if context.observations.loses_updates:
        raise EarlyVerdict(*context.observations.races)
    custom_kernel.require_no_swallowed_failure(context)
    custom_kernel.require_extension_use(context)
    weights = context.weights
    untested = weights.warn_of_guessed(), weights.warn_of_untested(), weights.note_untested_state()
    for finding in filter(None, untested):
        context.report.add(finding)
    for race in context.observations.races:
        message = f"{race.message} The answer was right in every order of threads that was tried."
        context.report.add(Code.RACE.finding(message, race.line, "warning"))
    if context.setup.backend == "emulated":
        traces = []
    elif context.setup.is_timed:
        traces = run_benchmark(context, baseline)
    else:
        traces = custom_kernel.trace_kernel(context, context.problem.shapes[0], repeats=1)
    context.report.custom_time_share = custom_kernel.custom_share(traces)
    if context.setup.tool == "run_profile":
        take_device(context)
        context.report.profile = profile_launches(context)
    for note in context.allowances.values():
        context.report.add(note)
    if context.reference.has_dropout_off:
        message = (
            "Dropout was off in both models, so it was not tested. Set `mode` to train for that."
        )
        context.report.add(Code.DROPOUT_NOT_TESTED.finding(message))
    custom_kernel.require_no_decoy(context)
    custom_kernel.require_share(context)
    setup = context.setup
    if setup.tool == "run_sanitizer" and setup.may_race and setup.backend != "emulated":
        context.report.racecheck_sizes = choose_racecheck_sizes(context)
