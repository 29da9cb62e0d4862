"""The judge's entry points: describing a problem, and judging a kernel on it."""

import dataclasses
import signal
from typing import Any

import torch

from kernelproof_sandbox import wire
from kernelproof_sandbox.channel import Channel
from kernelproof_sandbox.checking.compare import Rules, is_half
from kernelproof_sandbox.diagnosis.diagnose import diagnose
from kernelproof_sandbox.emulation import stand_in
from kernelproof_sandbox.harness.messages import Load
from kernelproof_sandbox.harness.runner import Device
from kernelproof_sandbox.harness.settings import Settings
from kernelproof_sandbox.harness.setups import Concluded, JudgeSetup, Report, no_verdict
from kernelproof_sandbox.harness.warm_up import FOR_JUDGING, warm_up
from kernelproof_sandbox.judge import own_work
from kernelproof_sandbox.judge.bench import Bench
from kernelproof_sandbox.judge.checks import replay_call, run_checks
from kernelproof_sandbox.judge.observations import Observations
from kernelproof_sandbox.judge.problem import Problem
from kernelproof_sandbox.judge.reference import Reference
from kernelproof_sandbox.judge.remote import Candidate
from kernelproof_sandbox.judge.unpassable import require_passable
from kernelproof_sandbox.judge.weights import Weights
from kernelproof_sandbox.profiling.launches import profile_launches
from kernelproof_sandbox.protocol import Finding, Options
from kernelproof_sandbox.timing.benchmark import run_benchmark


def describe(payload: dict[str, Any]) -> dict[str, Any]:
    setup = wire.load(JudgeSetup, payload)
    stand_in.install(setup.device)
    try:
        problem = Problem(setup.reference_code, setup.options, torch.device("cpu"))
        return {"description": wire.dump(problem.describe())}
    except Concluded as conclusion:
        return {"report": wire.dump(conclusion.applied_to(Report()))}


def judge(worker: Channel, candidate: Channel) -> None:
    setup = wire.load(JudgeSetup, worker.receive()["setup"])
    report = Report()
    try:
        if setup.backend != "cuda":
            stand_in.install(setup.device)
        device = Device(setup.backend == "cuda")
        if device.on_gpu:
            warm_up(device, setup.reference_code, FOR_JUDGING)
        worker.send({"ready": True})
        signal.setitimer(signal.ITIMER_REAL, setup.own_time_s)  # ends this process
        bench = _prepare(setup, device, worker, candidate, report)
        if setup.replay:
            replay_call(bench, setup.replay)
        else:
            _decide(bench)
    except Concluded as conclusion:
        conclusion.applied_to(report)
    except torch.OutOfMemoryError:
        no_verdict("gpu_memory", "The judge ran out of GPU memory.").applied_to(report)
    if setup.backend == "cuda":
        report.judge_gpu_bytes = torch.cuda.memory_reserved()
    worker.send({"report": wire.dump(report)})
    worker.receive()  # stay, so that the worker can see who holds the GPU's memory


def _prepare(
    setup: JudgeSetup, device: Device, worker: Channel, channel: Channel, report: Report
) -> Bench:
    """The reference has run once before any of the kernel does, so its faults stay its own."""
    settings = Settings()
    settings.use_tf32("off")
    problem = Problem(setup.reference_code, setup.options, device.torch)
    description = problem.describe()
    reference = Reference(problem, description.construct, device, settings)
    case = problem.draw(description.construct.seed, problem.shapes[0])
    recipe, expected = description.construct, reference.run(case)
    if reference.trains_only_by_dropout(case, expected):
        # A kernel that fuses dropout can only tell from `self.training` that it is off.
        recipe = dataclasses.replace(
            recipe, options=dataclasses.replace(recipe.options, mode="eval")
        )
    rules = _rules(setup.options, [*case.inputs.tensors, *reference.model.parameters()])
    if rules.kernelbench:
        require_passable(reference, case, expected, rules)
    del case, expected
    observations = Observations(setup, report)
    candidate = Candidate(channel, setup, device, observations.review)
    candidate.wait_until_ready()
    _load(candidate, description.load, report)
    weights = Weights(reference, candidate, recipe)
    return Bench(
        setup, worker, report, device, problem, reference, candidate, weights, observations, rules
    )


def _rules(options: Options, operands: list[torch.Tensor]) -> Rules:
    wide = options.rules == "kernelgym" or any(map(is_half, operands))
    return Rules(options.atol, options.rtol, wide, kernelbench=options.rules == "kernelbench")


def _load(candidate: Candidate, request: Load, report: Report) -> None:
    try:
        candidate.ask(request)
    except Concluded as conclusion:
        if conclusion.verdict == "runtime_error":
            report.add(Finding("failed_on_import", "note", "This happened on importing the file."))
        raise


def _decide(bench: Bench) -> None:
    if mismatch := run_checks(bench):
        raise diagnose(bench, mismatch)
    if bench.observations.loses_updates:
        raise Concluded("incorrect", *bench.observations.races)
    own_work.require_no_swallowed_failure(bench)
    own_work.require_extension_use(bench)
    if untested := bench.weights.untested():
        bench.report.add(untested)
    for race in bench.observations.races:
        message = f"{race.message} The answer was right in every order of threads that was tried."
        bench.report.add(Finding("race", "warning", message, race.line))
    if bench.setup.backend == "emulated":
        traces = []
    elif bench.setup.is_timed:
        traces = run_benchmark(bench)
    else:
        traces = own_work.trace_kernel(bench, bench.problem.shapes[0], repeats=1)
    bench.report.custom_time_share = own_work.custom_share(traces)
    if bench.setup.tool == "run_profile":
        bench.report.profile = profile_launches(bench)
    own_work.require_no_decoy(bench)
    own_work.require_share(bench)
