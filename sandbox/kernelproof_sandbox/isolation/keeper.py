"""The keeper: an unconfined process that starts one sandbox, enforces its limits and kills it."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Collection
from pathlib import Path

from kernelproof_sandbox.common import serialization
from kernelproof_sandbox.common.channel import Channel
from kernelproof_sandbox.isolation import libc, usage
from kernelproof_sandbox.isolation.folders import mark_in_use
from kernelproof_sandbox.isolation.launch import SandboxProcess, launch
from kernelproof_sandbox.isolation.policy import ConfinementError, ExitInfo, Layer, Limit, Policy

_POLL_S = 0.1
_DISK_POLL_S = 0.5
_KEPT_OUTPUT_BYTES = 32 << 10  # from the start, and as much again from the end
_SIGNALS = {"pause": signal.SIGSTOP, "resume": signal.SIGCONT}


class _Output:
    """Collects a sandbox's output, keeping only its start and its end."""

    def __init__(self) -> None:
        self.total = 0
        self._start = b""
        self._end = b""

    def add(self, data: bytes) -> None:
        self.total += len(data)
        room = _KEPT_OUTPUT_BYTES - len(self._start)
        self._start += data[:room]
        self._end = (self._end + data[room:])[-_KEPT_OUTPUT_BYTES:]

    def text(self) -> str:
        dropped = self.total - len(self._start) - len(self._end)
        gap = f"\n[{dropped} bytes left out]\n".encode() if dropped else b""
        return (self._start + gap + self._end).decode(errors="replace")


def run_keeper(control: Channel, shared: list[Path], layers: Collection[Layer]) -> None:
    """Run the sandbox that the worker requests on `control`, and send back how it exited.

    If the worker has gone, this kills the sandbox and then raises ChannelClosed.
    """
    libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
    with contextlib.ExitStack() as stack:
        try:
            sandbox = stack.enter_context(launch(shared, layers))
            # Read the request only after forking, so that no trial's data is in memory that a later
            # sandbox inherits.
            request, descriptors = control.receive_with_descriptors()
            if not request:  # this is a spare keeper that is no longer needed
                return
            policy = serialization.load(Policy, request["policy"])
            stack.enter_context(mark_in_use(policy.folder))
            stack.callback(sandbox.end)  # kill it before its folder is unlocked for `sweep`
            sandbox.start(request["entry"], policy, descriptors)
        except (ConfinementError, OSError) as error:
            stack.close()
            control.send({"error": str(error)})
            return
        control.send({})
        control.send(serialization.dump(_wait_for_exit(sandbox, policy, control)))


def _wait_for_exit(sandbox: SandboxProcess, policy: Policy, control: Channel) -> ExitInfo:
    """Watch the sandbox until it exits or must be killed, and describe how it ended."""
    output = _Output()
    exceeded = _watch(sandbox, policy, control, output)
    had_exited = sandbox.has_exited()
    returncode = sandbox.end()
    # Do not block: the pipe's write end may still be open, inside an unread socket message.
    os.set_blocking(sandbox.output, False)
    with contextlib.suppress(BlockingIOError):
        while data := os.read(sandbox.output, 1 << 16):
            output.add(data)
    exceeded = exceeded or usage.check_files(policy.folder, policy.limits)
    killed = had_exited and returncode == -signal.SIGKILL and not exceeded
    return ExitInfo(returncode, exceeded, output.text(), killed)


def _watch(
    sandbox: SandboxProcess, policy: Policy, control: Channel, output: _Output
) -> Limit | None:
    """Collect output and obey the worker's commands until the sandbox exits or must be killed.

    Return the limit that it exceeded, if any.
    """
    child_changed = _open_child_signals()
    sources = [child_changed, sandbox.output, control.fileno()]
    next_poll = next_disk_poll = time.monotonic() + _POLL_S
    while not sandbox.has_exited():
        ready, _, _ = select.select(sources, [], [], _POLL_S)
        if child_changed in ready:
            os.read(child_changed, 1 << 16)
        if sandbox.output in ready:
            output.add(data := os.read(sandbox.output, 1 << 16))
            if not data:
                sources.remove(sandbox.output)
            if output.total > policy.limits.output_bytes:
                return "output"
        if control.fileno() in ready:
            if (command := control.receive()["command"]) == "end":
                return None
            with contextlib.suppress(ProcessLookupError):
                os.killpg(sandbox.group, _SIGNALS[command])
        if (now := time.monotonic()) >= next_poll:
            next_poll = now + _POLL_S
            if exceeded := usage.check_processes(sandbox.group, policy.limits):
                return exceeded
        if now >= next_disk_poll:
            next_disk_poll = now + _DISK_POLL_S
            if exceeded := usage.check_files(policy.folder, policy.limits, sandbox.group):
                return exceeded
    return None


def _open_child_signals() -> int:
    """Return a descriptor that becomes readable at each SIGCHLD. gVisor has no `pidfd_open`."""
    read_end, write_end = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return read_end
