"""Runs a judge and a candidate side by side, and serves their requests to the worker."""

import contextlib
import dataclasses
import signal
import time
from contextlib import closing
from dataclasses import dataclass
from typing import get_args

from kernelproof_sandbox.common import serialization
from kernelproof_sandbox.common.channel import Channel, ChannelClosed
from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.report import Report, verdict_for
from kernelproof_sandbox.common.setups import Step
from kernelproof_sandbox.common.sizes import find_fixed_values
from kernelproof_sandbox.isolation.forkserver import Sandbox, wait_for
from kernelproof_sandbox.isolation.policy import ExitInfo
from kernelproof_sandbox.worker.context import MESSAGE_TIMEOUT_S, Context
from kernelproof_sandbox.worker.exits import describe_exceeded_limit, describe_exit
from kernelproof_sandbox.worker.gpu import gpus

JUDGE = "kernelproof_sandbox.judge.main:judge"
_CANDIDATE = "kernelproof_sandbox.candidate.main:serve"
_PROBE_ALLOWANCE_S = 120


class NeedsBuild(Exception):
    """The candidate asked for a build that the first pass had not found."""


class ReferenceCrashedOnInputKind(Exception):
    """The judge died while the reference ran on the named kind of input."""


@dataclass
class Child:
    sandbox: Sandbox
    channel: Channel
    context: Context
    ready: bool = False
    has_setup: bool = False


@dataclass(frozen=True)
class Execution:
    """What the worker saw of one run of judge and candidate, which the judge could not see."""

    context: Context
    gpu: gpus.Gpu | None
    candidate_started: bool  # it got as far as loading the kernel
    candidate_exit: ExitInfo | None  # if it ended before the judge did
    gpu_bytes_before: int  # held by other processes
    gpu_bytes_at_end: int  # held by all processes, when the judge reported
    gpu_bytes_most: int  # the same, at the end of whichever step had the most


def run_judge_and_candidate(context: Context, gpu: gpus.Gpu | None) -> tuple[Execution, Report]:
    """Starts both processes, waits for the judge's report, and stops them."""
    bytes_before = gpus.read_used_bytes(gpu) if gpu else 0
    if context.turns:
        context.turns.look_for_neighbours()
    with contextlib.ExitStack() as stack:
        owners = {"candidate": context} | (
            {"baseline": context.baseline} if context.baseline else {}
        )
        ends = {
            role: [stack.enter_context(closing(end)) for end in Channel.pair()] for role in owners
        }
        judge_ends = [near for near, _ in ends.values()]
        judge = Child(
            *stack.enter_context(context.sandbox("reference", JUDGE, gpu, *judge_ends)), context
        )
        children = {
            role: Child(
                *stack.enter_context(owner.sandbox("kernel", _CANDIDATE, gpu, ends[role][1])), owner
            )
            for role, owner in owners.items()
        }
        candidate, supervisor = children["candidate"], Supervisor(judge, children, gpu)
        report = supervisor.run()
        exit_info = candidate.sandbox.end(grace_s=1) if report.has(Code.CRASHED) else None
        bytes_at_end = gpus.read_used_bytes(gpu) if gpu else 0
        if context.turns:
            context.turns.look_for_neighbours()
        for child in (*children.values(), judge):
            child.sandbox.stop()
    gpu_bytes = bytes_before, bytes_at_end, max(bytes_at_end, supervisor.gpu_bytes_most)
    return Execution(context, gpu, candidate.ready, exit_info, *gpu_bytes), report


class Supervisor:
    """Waits for the judge's report. Meanwhile it answers the candidate's requests for builds."""

    def __init__(
        self, judge: Child, candidates: dict[str, Child], gpu: gpus.Gpu | None = None
    ) -> None:
        """`candidates` are by role: the `candidate`, and perhaps a `baseline`."""
        self._context, self._judge, self._candidates = judge.context, judge, candidates
        self._input_kind: str | None = None
        self._paused: set[str] = set()  # by the judge
        self._gpu, self.gpu_bytes_most = gpu, 0
        self._waited_s = 0.0
        self._refuses_builds = False
        self._listening = {child.channel: child for child in (*candidates.values(), judge)}

    def run(self) -> Report:
        context = self._context
        setup = dataclasses.replace(
            context.setup,
            backend=context.backend,
            has_cuda_code=context.builds.has_cuda,
            may_race=context.builds.may_race,
            fixed_values=find_fixed_values(context.kernel_code),
        )
        # The judge enforces both time limits. This deadline only catches a judge that hangs.
        allowed_s = setup.own_time_s + 3 * setup.options.timeout_s + _PROBE_ALLOWANCE_S
        deadline = time.monotonic() + allowed_s
        try:
            self._start(self._candidates["candidate"])
            self._judge.channel.send({"setup": serialization.dump(setup)})
            while True:
                ready = wait_for([*self._listening], deadline + self._waited_s, context.cancel)
                if (child := self._listening[ready[0]]) is not self._judge:
                    self._serve_candidate(child)
                elif report := self._serve_judge():
                    return report
        except (ChannelClosed, TimeoutError, ValueError) as error:
            return self._explain_missing_report(ran_out_of_time=isinstance(error, TimeoutError))

    def _start(self, child: Child) -> None:
        """Sends a candidate its setup, without which it does not touch the device."""
        if not child.has_setup:
            child.has_setup = True
            with contextlib.suppress(ChannelClosed):
                setup = child.context.candidate_setup(self._context.backend)
                child.channel.send({"setup": serialization.dump(setup)})

    def _serve_candidate(self, child: Child) -> None:
        channel = child.channel
        try:
            message = channel.receive(MESSAGE_TIMEOUT_S)
            if not child.ready:
                child.ready = True
            elif answer := child.context.builds.answer(message):
                channel.send(answer, timeout_s=MESSAGE_TIMEOUT_S)
            elif self._refuses_builds:
                channel.send({"error": "Nothing more is built."}, timeout_s=MESSAGE_TIMEOUT_S)
            else:
                raise NeedsBuild
        except (ChannelClosed, TimeoutError, ValueError, KeyError):
            del self._listening[channel]
            if not self._context.setup.replay:  # a tool outlives its candidate, to write a report
                child.sandbox.end(grace_s=1)  # the judge will notice

    def _serve_judge(self) -> Report | None:
        match self._judge.channel.receive(MESSAGE_TIMEOUT_S):
            case {"report": report}:
                return serialization.load(Report, report)
            case {"ready": True}:
                self._judge.ready = True
            case {"start": str() as role} if role in self._candidates:
                self._start(self._candidates[role])
            case {"step": step}:
                self._judge.channel.send({"waited_s": self._begin_step(step)})
            case {"refuse_builds": True}:
                self._refuses_builds = True
                self._judge.channel.send({})
            case {"input_kind": kind}:
                self._input_kind = kind
            case {"pause": str() as role} if role in self._candidates:
                self._candidates[role].sandbox.pause()
                self._paused.add(role)
            case {"resume": str() as role} if role in self._candidates:
                self._candidates[role].sandbox.resume()
                self._paused.discard(role)
        return None

    def _begin_step(self, step: Step) -> float:
        """Waits for the turn that the judge's next step needs, and returns how long that took.

        A `build` needs none, and the candidates stay stopped until the step after it.
        """
        if step not in get_args(Step):
            raise ValueError(f"the judge named no step: {step!r}")
        context, alone = self._context, step == "timing"
        if context.setup.replay:  # several run side by side, within a step of the trial
            return 0
        context.stopwatch.begin(step)
        starting = [each for each in self._listening.values() if each.has_setup and not each.ready]
        may_be_starting = step not in ("timing", "build")  # starting CUDA disturbs any timing
        for child in () if may_be_starting else starting:
            self._serve_candidate(child)
        if not context.turns:
            return 0
        context.turns.end_start()
        context.turns.look_for_neighbours()
        if self._gpu:
            self.gpu_bytes_most = max(self.gpu_bytes_most, gpus.read_used_bytes(self._gpu))
        # A process that is stopped while it starts CUDA may hold up the others in the driver.
        if (step != "build" and context.turns.can_go_on(alone)) or (starting and may_be_starting):
            return 0
        running = [child for role, child in self._candidates.items() if role not in self._paused]
        start = time.monotonic()
        for child in running:
            child.sandbox.pause()
        if step == "build":
            context.turns.end_turn()
            return 0
        with context.stopwatch.counting("queue"):
            context.turns.take(alone)
        for child in running:
            child.sandbox.resume()
        self._waited_s += (waited_s := time.monotonic() - start)
        return waited_s

    def _explain_missing_report(self, ran_out_of_time: bool) -> Report:
        """Gives `no_verdict` for a judge that died or ran out of time."""
        exit_info = self._judge.sandbox.end(grace_s=0 if ran_out_of_time else 2)
        if ran_out_of_time or exit_info.returncode == -signal.SIGALRM:
            seconds = self._context.setup.own_time_s
            message = f"The reference needed more than {seconds:.0f} s. Raise `timeout_s`."
            return verdict_for(Code.REFERENCE_TIMEOUT, message).write_to_report()
        if self._input_kind and self._input_kind not in self._context.setup.skipped_kinds:
            raise ReferenceCrashedOnInputKind(self._input_kind)
        cause = describe_exceeded_limit(exit_info, self._context.limits) or describe_exit(exit_info)
        if not self._judge.ready:
            early = verdict_for(Code.DEVICE_FAILED, f"At its start the judge {cause}")
        else:
            early = verdict_for(Code.REFERENCE_FAILED, f"The reference's process {cause}")
        return early.write_to_report()
