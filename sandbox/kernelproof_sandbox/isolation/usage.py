"""Measures a process group against its limits."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import psutil

from kernelproof_sandbox.isolation.policy import Limit, Limits

_MAX_FILES = 50_000
_BLOCK_BYTES = 512
_GONE = (FileNotFoundError, NotADirectoryError)  # changed while it was being measured


def check_processes(group: int, limits: Limits) -> Limit | None:
    """Return the process, thread or memory limit that the group exceeds, if any."""
    members = _list_members(group)
    if len(members) > limits.processes:
        return "processes"
    statuses = [_read_status(pid) for pid in members]
    if sum(status.get("Threads", 0) for status in statuses) > limits.threads:
        return "processes"
    # Memory is polled, not capped with an rlimit, because CUDA reserves terabytes of addresses.
    resident = [1024 * (s.get("VmRSS", 0) - s.get("RssFile", 0)) for s in statuses]
    if sum(resident) <= limits.memory_bytes:
        return None
    own = sum(map(_measure_pss, members, resident))
    return "memory" if own > limits.memory_bytes else None


def check_files(folder: Path, limits: Limits, group: int | None = None) -> Limit | None:
    """Return the limit that the files in `folder` exceed, if any.

    With `group`, also count the deleted files and memfd files that its processes hold open.
    """
    on_disk, in_memory = _measure_unlinked(group) if group else (0, 0)
    if in_memory > limits.memory_bytes:
        return "memory"
    try:
        for count, size in enumerate(_file_sizes(folder)):
            on_disk += size
            if on_disk >= limits.disk_bytes or count >= _MAX_FILES:
                return "disk"
    except OSError:  # a folder that is too deep or unreadable could hide any amount
        return "disk"
    return "disk" if on_disk >= limits.disk_bytes else None


def _file_sizes(folder: Path) -> Iterator[int]:
    pending = [str(folder)]
    while pending:
        with contextlib.suppress(*_GONE), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(*_GONE):
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    yield entry.stat(follow_symlinks=False).st_blocks * _BLOCK_BYTES


def _measure_unlinked(group: int) -> tuple[int, int]:
    """Return the bytes that the group holds open in deleted files, and in memfd files."""
    deleted: dict[tuple[int, int], int] = {}
    in_memory: dict[tuple[int, int], int] = {}
    for link in (link for pid in _list_members(group) for link in _list_descriptors(pid)):
        with contextlib.suppress(OSError):
            status, is_memfd = link.stat(), str(link.readlink()).startswith("/memfd:")
            if stat.S_ISREG(status.st_mode) and (is_memfd or not status.st_nlink):
                sizes = in_memory if is_memfd else deleted
                sizes[status.st_dev, status.st_ino] = status.st_blocks * _BLOCK_BYTES
    return sum(deleted.values()), sum(in_memory.values())


def _list_descriptors(pid: int) -> list[Path]:
    try:
        return list(Path(f"/proc/{pid}/fd").iterdir())
    except OSError:
        return []


def _list_members(group: int) -> list[int]:
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if os.getpgid(pid) == group:
                members.append(pid)
    return members


def _read_status(pid: int) -> dict[str, int]:
    try:
        rows = [line.split() for line in Path(f"/proc/{pid}/status").read_bytes().splitlines()]
    except OSError:
        return {}
    wanted = (b"Threads:", b"VmRSS:", b"RssFile:")  # gVisor lacks the last
    return {row[0][:-1].decode(): int(row[1]) for row in rows if row and row[0] in wanted}


def _measure_pss(pid: int, resident: int) -> int:
    """Return the proportional set size, which counts pages shared between forks only once.

    Reading it is slow, so it is used only when the resident sizes add up to more than the limit.
    """
    try:
        return min(resident, psutil.Process(pid).memory_full_info().pss)
    except psutil.Error:
        return resident
