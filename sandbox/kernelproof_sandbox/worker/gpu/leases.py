"""Locks devices across the host, for a server, the CLI and tests alike."""

import contextlib
import fcntl
import itertools
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelproof_sandbox.protocol import Cancelled

_POLL_S = 0.01
# The devices that each waiter in this process wants, in order of arrival.
_waiting: dict[object, Sequence[str]] = {}

_holders: list[str] = []  # a device's name for each lease that this process holds


@contextlib.contextmanager
def lease(names: Sequence[str], cancel: threading.Event, at_once: int = 1) -> Iterator[str]:
    """Locks whichever of the named devices is free first, and yields its name.

    With `at_once` above 1 the lock is shared with others of that kind, of which this process holds
    at most so many. The operating system releases the lock if the process dies.
    """
    with contextlib.ExitStack() as stack:
        locks = {name: stack.enter_context(_open_lock(name)) for name in names}
        name = _wait_in_turn(locks, cancel, at_once)
        stack.callback(_holders.remove, name)
        yield name


def _wait_in_turn(locks: dict[str, int], cancel: threading.Event, at_once: int) -> str:
    """Polls until it locks a device that no earlier waiter wants, the least used one first.

    The next in line for a device holds a second lock while it waits. Without that, a series of
    overlapping shared leases could keep another process waiting for ever.
    """
    mode = fcntl.LOCK_EX if at_once == 1 else fcntl.LOCK_SH
    with contextlib.ExitStack() as stack:
        next_locks = {name: stack.enter_context(_open_lock(f"{name}.next")) for name in locks}
        _waiting[ticket := object()] = list(locks)
        stack.callback(_waiting.pop, ticket)
        while True:
            ahead = itertools.takewhile(lambda each: each[0] is not ticket, _waiting.copy().items())
            claimed, counts = {name for _, names in ahead for name in names}, Counter(_holders[:])
            for name in sorted(locks, key=counts.__getitem__):
                is_next = name not in claimed and _try_lock(next_locks[name], fcntl.LOCK_EX)
                if is_next and counts[name] < at_once and _try_lock(locks[name], mode):
                    _holders.append(name)
                    return name
            if cancel.wait(_POLL_S):
                raise Cancelled


class Presence:
    """Shows the trials of every worker on the host that this one has processes on a device."""

    def __init__(self, device: str) -> None:
        self._stack = contextlib.ExitStack()
        self._descriptor = self._stack.enter_context(_open_lock(f"{device}.present"))
        self._looking = self._stack.enter_context(_open_lock(f"{device}.looking"))
        self._mode = fcntl.LOCK_UN

    def show(self) -> None:
        self._mode = fcntl.LOCK_SH
        fcntl.flock(self._descriptor, self._mode)

    def sees_others(self) -> bool:
        """Trials look one at a time, since a trial drops its shared lock while it looks."""
        fcntl.flock(self._looking, fcntl.LOCK_EX)
        try:
            return not _try_lock(self._descriptor, fcntl.LOCK_EX)
        finally:
            fcntl.flock(self._descriptor, self._mode)
            fcntl.flock(self._looking, fcntl.LOCK_UN)

    def close(self) -> None:
        self._stack.close()


def is_held(name: str) -> bool:
    with _open_lock(name) as descriptor:
        return not _try_lock(descriptor, fcntl.LOCK_EX)


def is_wanted(name: str) -> bool:
    """Whether anyone on the host is waiting for the device."""
    with _open_lock(f"{name}.next") as descriptor:
        return not _try_lock(descriptor, fcntl.LOCK_SH)


@contextlib.contextmanager
def _open_lock(name: str) -> Iterator[int]:
    folder = os.environ.get("KERNELPROOF_LOCK_DIR") or "/tmp"  # `WorkerSettings` has checked it
    path = Path(folder, f"kernelproof-{name}.lock")
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
        path.chmod(0o444)
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
