"""Repeats one call of the kernel in new sandboxes, with the candidate under a tool of NVIDIA's."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from kernelproof_sandbox.common.channel import Channel, ChannelClosed
from kernelproof_sandbox.common.setups import Replay
from kernelproof_sandbox.isolation.forkserver import wait_for
from kernelproof_sandbox.worker.context import MESSAGE_TIMEOUT_S, Context
from kernelproof_sandbox.worker.gpu.gpus import Gpu
from kernelproof_sandbox.worker.supervisor import (
    JUDGE,
    Child,
    NeedsBuild,
    ReferenceCrashedOnInputKind,
    Supervisor,
)

_UNDER_TOOL = "kernelproof_sandbox.candidate.under_tool:run"
_IMPORT_TIMEOUT_S, _REPORT_TIMEOUT_S = 60, 30
_FAILURES = (ChannelClosed, TimeoutError, NeedsBuild, ReferenceCrashedOnInputKind)


@dataclasses.dataclass(frozen=True)
class _Tool:
    candidate: Child
    judge_end: Channel
    results: Channel


def replay_under_tools(
    context: Context,
    gpu: Gpu,
    commands: dict[str, tuple[list[str], Replay]],
    environment: dict[str, str],
    timeout_s: float,
    alone: bool = False,
) -> dict[str, str]:
    """Replays a call under each command, and returns their logs by name.

    A log is empty if the replay failed or timed out. With `alone`, other trials stop meanwhile.
    """
    options = dataclasses.replace(context.setup.options, timeout_s=timeout_s)
    setup = dataclasses.replace(context.setup, options=options, host_exchange=True)
    replays = [
        dataclasses.replace(context, setup=dataclasses.replace(setup, replay=call), logs={})
        for _, call in commands.values()
    ]
    with contextlib.ExitStack() as stack:
        # A tool needs a new interpreter, which takes seconds to import torch.
        with _leave_gpu_to_others(context, alone):
            tools = [
                stack.enter_context(_start_tool(replay, gpu, command, environment))
                for replay, (command, _) in zip(replays, commands.values(), strict=True)
            ]
            deadline = time.monotonic() + _IMPORT_TIMEOUT_S
            for tool in tools:
                with contextlib.suppress(*_FAILURES):
                    wait_for([tool.candidate.channel], deadline, context.cancel)
                    tool.candidate.channel.receive(MESSAGE_TIMEOUT_S)
        with ThreadPoolExecutor(len(tools)) as pool:
            logs = dict(zip(commands, pool.map(lambda t: _replay(t, gpu), tools), strict=True))
    for (name, log), replay in zip(logs.items(), replays, strict=True):
        context.logs[name] = (log or replay.logs.get("kernel", ""))[:16_000]
    return logs


@contextlib.contextmanager
def _leave_gpu_to_others(context: Context, then_alone: bool) -> Iterator[None]:
    """Gives up the turn on a shared GPU for the block, whose time counts as `start`."""
    if context.turns:
        context.turns.end_start()
        context.turns.end_turn()
    with context.stopwatch.counting("start"):
        yield
    if context.turns:
        with context.stopwatch.counting("queue"):
            context.turns.take(then_alone)


@contextlib.contextmanager
def _start_tool(
    replay: Context, gpu: Gpu, command: list[str], environment: dict[str, str]
) -> Iterator[_Tool]:
    (judge_end, candidate_end), (results, far_end) = Channel.pair(), Channel.pair()
    with contextlib.ExitStack() as stack:
        for channel in (judge_end, candidate_end, results, far_end):
            stack.callback(channel.close)
        started = stack.enter_context(
            replay.sandbox("kernel", _UNDER_TOOL, gpu, candidate_end, far_end)
        )
        with contextlib.suppress(ChannelClosed):
            results.send({"command": command, "environment": environment})
        yield _Tool(Child(*started, replay), judge_end, results)


def _replay(tool: _Tool, gpu: Gpu) -> str:
    replay = tool.candidate.context
    with contextlib.suppress(*_FAILURES):
        with replay.sandbox("reference", JUDGE, gpu, tool.judge_end) as judge:
            outcome = Supervisor(Child(*judge, replay), {"candidate": tool.candidate}).run()
        # Once the judge has ended, the candidate exits and the tool writes its log.
        if outcome.verdict != "timeout":
            wait_for([tool.results], time.monotonic() + _REPORT_TIMEOUT_S, replay.cancel)
            return str(tool.results.receive(MESSAGE_TIMEOUT_S).get("log"))
    return ""
