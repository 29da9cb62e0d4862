"""Builds the native code of several packages at once, since each takes a minute with stock tools.

A process builds only one extension at a time, so each package gets a process of its own. The
libraries stay in PyTorch's cache, from which the caller then loads them.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from kernelproof.packaging.imports import TORCH_BUILDER, list_package_imports

_LOAD = "import sys, kernelproof.packaging as p; p.import_package(sys.argv[1]).load()"
# A build takes up to 4 GB, and a sandbox may by default use half of the memory, for the model too.
_BYTES_FOR_EACH = 10 << 30
_MOST_AT_ONCE = 6


def build_packages(folders: list[Path]) -> None:
    """Ignores failures: the caller meets them again when it loads the package, and reports them."""
    native = [folder for folder in folders if TORCH_BUILDER in list_package_imports(folder)]
    by_memory = psutil.virtual_memory().total // _BYTES_FOR_EACH
    at_once = min(len(native), len(os.sched_getaffinity(0)), by_memory, _MOST_AT_ONCE)
    if at_once > 1:
        with ThreadPoolExecutor(at_once) as pool:
            pool.map(subprocess.call, ([sys.executable, "-c", _LOAD, each] for each in native))
