"""Forks the processes of one sandbox and runs an entry function in it."""

import contextlib
import os
import pkgutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from kernelproof_sandbox.common import serialization
from kernelproof_sandbox.common.channel import Channel, ChannelClosed
from kernelproof_sandbox.isolation import libc, namespaces
from kernelproof_sandbox.isolation.confine import confine
from kernelproof_sandbox.isolation.lifeline import kill_group_on_exit
from kernelproof_sandbox.isolation.policy import ConfinementError, Layer, Policy
from kernelproof_sandbox.isolation.users import choose_user_id
from kernelproof_sandbox.isolation.visibility import make_view

_SIGNAL_STATUS = 128


class SandboxProcess:
    """The keeper's handle on a sandbox's first process, which waits to be told what to run."""

    def __init__(self, group: int, output: int, channel: Channel, relayed: bool) -> None:
        self.group = group
        self.output = output  # a pipe with its stdout and stderr
        self._channel = channel
        # whether the first process is an init that reports a child's status
        self._relayed = relayed
        self._returncode: int | None = None

    def start(self, entry: str, policy: Policy, descriptors: Sequence[int]) -> None:
        """Confine the process, and have it call `entry` with a channel for each descriptor.

        The descriptors are closed in this process.
        """
        try:
            self._channel.send({"entry": entry, "policy": serialization.dump(policy)}, descriptors)
            error = self._channel.receive().get("error")
        except ChannelClosed:
            error = "its first process died"
        self._channel.close()
        for descriptor in descriptors:
            os.close(descriptor)
        if error:
            raise ConfinementError(error)

    def has_exited(self) -> bool:
        return bool(os.waitid(os.P_PID, self.group, os.WEXITED | os.WNOHANG | os.WNOWAIT))

    def end(self) -> int:
        """Kill the process group, wait for every member, and return the entry's return code."""
        if self._returncode is None:
            for kill in (os.kill, os.killpg):  # it may not have created its process group yet
                with contextlib.suppress(ProcessLookupError):
                    kill(self.group, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(self.group, 0)[1])
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.wait()
            is_signal = self._relayed and code > _SIGNAL_STATUS
            self._returncode = _SIGNAL_STATUS - code if is_signal else code
        return self._returncode


def fork(body: Callable[[], int | None]) -> int:
    """Run `body` in a child process, which then exits with its result. Return the child's pid."""
    if pid := os.fork():
        return pid
    code = 1
    try:
        code = body() or 0
    except BaseException:
        traceback.print_exc()
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(code)


@contextlib.contextmanager
def launch(shared: list[Path], layers: Collection[Layer]) -> Iterator[SandboxProcess]:
    """Fork the first process of a sandbox. It is killed when the block ends or the caller dies.

    This changes the caller's namespaces, so call it only in a process forked for the purpose.
    """
    user = choose_user_id()
    in_namespaces = "namespaces" in layers
    output, output_end = os.pipe()
    channel, far_end = Channel.pair()

    def first_process() -> int:
        os.setsid()
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(output_end, 1)
        os.dup2(output_end, 2)
        _close_all_but([far_end.fileno()])
        return _run_request(far_end, shared, layers, user)

    if in_namespaces:
        namespaces.unshare()
    pid = fork(first_process)
    os.close(output_end)
    far_end.close()
    sandbox = SandboxProcess(pid, output, channel, relayed=in_namespaces)
    with kill_group_on_exit(pid):
        try:
            yield sandbox
        finally:
            sandbox.end()


def _run_request(keeper: Channel, shared: list[Path], layers: Collection[Layer], user: int) -> int:
    """Receive the keeper's request, confine this process, and run the entry function."""
    request, descriptors = keeper.receive_with_descriptors()
    policy = serialization.load(Policy, request["policy"])
    view = make_view(policy, shared)

    def set_up(step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            keeper.send({"error": repr(error)})
            raise

    def run_entry() -> None:
        set_up(lambda: confine(policy, view, layers, user))
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)  # a change of user clears it
        keeper.send({})
        keeper.close()
        tempfile.tempdir = None
        pkgutil.resolve_name(request["entry"])(*map(Channel.adopt, descriptors))

    if "namespaces" not in layers:
        run_entry()
        return 0
    set_up(lambda: namespaces.enter_root(view))
    return _run_as_init(fork(run_entry))


def _run_as_init(child: int) -> int:
    """Act as process 1 of the PID namespace: reap processes until `child` exits.

    Process 1 ignores most signals, so the entry runs in a child. If a signal kills that child, the
    return value is 128 plus the signal's number, as in a shell.
    """
    _close_all_but([])
    while (ended := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    return _SIGNAL_STATUS - code if code < 0 else min(code, _SIGNAL_STATUS)


def _close_all_but(kept: Iterable[int]) -> None:
    first = 3
    for descriptor in sorted(kept):
        if first < descriptor:
            os.closerange(first, descriptor)
        first = descriptor + 1
    os.closerange(first, os.sysconf("SC_OPEN_MAX"))
