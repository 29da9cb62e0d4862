"""Carries what a kernel compiled in one of its processes to the later ones.

The worker passes it on as one file, with a line of JSON for each saved file. Lines are only
appended, so what was compiled survives if the process is killed.
"""

import base64
import contextlib
import functools
import json
from pathlib import Path

from kernelproof_sandbox.common.setups import JIT_CACHE


class SavedFiles:
    """The file in this sandbox's folder.

    The kernel's code may have written anything into it. So it is first read when a compiler looks
    for an entry, by which time any failure counts as the kernel's.
    """

    def __init__(self) -> None:
        self._path = Path.home() / JIT_CACHE

    def exists(self) -> bool:
        """Whether the worker keeps or supplies it. It then exists from the start, even if empty."""
        return self._path.exists()

    def read(self, key: str) -> dict[str, bytes]:
        """Returns the files that earlier processes saved under `key`, by name."""
        return self._entries.get(key, {})

    def save(self, key: str, name: str, content: bytes) -> None:
        line = json.dumps([key, name, base64.b64encode(content).decode()])
        with self._path.open("a") as file:
            file.write(f"{line}\n")

    @functools.cached_property
    def _entries(self) -> dict[str, dict[str, bytes]]:
        entries: dict[str, dict[str, bytes]] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):  # the last line may be cut off
            for line in self._path.read_bytes().splitlines():
                key, name, content = json.loads(line)
                entries.setdefault(key, {})[name] = base64.b64decode(content)
        return entries
