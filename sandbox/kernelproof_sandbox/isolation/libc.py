"""The C library calls that Python's os module lacks."""

import ctypes
import os
from typing import Any

_LIBC = ctypes.CDLL(None, use_errno=True)

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_CAPBSET_DROP = 24
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
_MFD_ALLOW_SEALING = 2
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 2, 4


def call(name: str, *arguments: Any) -> int:
    """Call a C library function, passing integers as longs. Raise OSError if it fails."""
    widen = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    result: int = getattr(_LIBC, name)(*widen)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}{arguments}: {os.strerror(number)}")
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def create_fixed_memory_file(name: str, size: int) -> int:
    """Return the descriptor of a file in memory whose size cannot change.

    conda's builds of Python have neither `os.memfd_create` nor the constants for seals.
    """
    descriptor = call("memfd_create", name.encode(), _MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    call("fcntl", descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
    return descriptor
