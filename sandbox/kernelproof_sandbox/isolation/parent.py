"""The process that every sandbox is forked from. It imports torch and never touches CUDA."""

import contextlib
import functools
import gc
import importlib
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from kernelproof_sandbox.common.channel import Channel, ChannelClosed
from kernelproof_sandbox.isolation import libc
from kernelproof_sandbox.isolation.folders import sweep
from kernelproof_sandbox.isolation.keeper import run_keeper
from kernelproof_sandbox.isolation.launch import fork
from kernelproof_sandbox.isolation.layers import probe_layers
from kernelproof_sandbox.isolation.visibility import find_shared_paths

_WORKER_EXIT_S = 5
_HUGE_PAGE = 2 << 20
_MADV_COLLAPSE = 25
_OWN_MEMORY = re.compile(r"^(\w+)-(\w+) rw-p \S+ \S+ 0 +(?:\[heap\])?$", re.MULTILINE)


def main() -> None:
    """Probe the layers, import the preloaded modules, and fork a keeper for each request."""
    worker = Channel.adopt(int(sys.argv[1]))
    worker_process = psutil.Process(os.getppid())
    settings = worker.receive()
    tempfile.tempdir = settings["temporary"]
    if settings["reserved_cpus"]:
        os.sched_setaffinity(0, os.sched_getaffinity(0) - set(settings["reserved_cpus"]))

    def remove_stale_folders() -> None:
        sweep(Path(settings["temporary"]))
        with contextlib.suppress(OSError):
            for place in Path(settings["cache"]).iterdir() if settings["cache"] else ():
                sweep(place)

    def serve_worker(work: Callable[[], None]) -> None:
        """Run `work`, and remove the worker's folders if the worker disappears.

        A killed worker cannot clean up, so the parent and every keeper that outlives it do.
        """
        try:
            work()
        except ChannelClosed:
            # Wait for the worker to exit: it holds its folders' locks until then.
            _wait_for_exit(worker_process)
            with contextlib.suppress(ChildProcessError):
                # Keepers that were killed with it also hold locks until they have exited.
                while True:
                    os.wait()
            remove_stale_folders()

    def become_keeper(control: int) -> None:
        worker.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        serve_worker(lambda: run_keeper(Channel.adopt(control), shared, layers))

    def fork_keepers() -> None:
        worker.send({"layers": layers})
        while True:
            _, (control,) = worker.receive_with_descriptors()
            fork(functools.partial(become_keeper, control))
            os.close(control)

    remove_stale_folders()  # left by an earlier worker that was killed with all its processes
    shared = find_shared_paths([Path(path) for path in settings["hidden"]])
    layers = probe_layers(shared, settings["without"])  # before preloading, while forks are cheap
    if settings["preload"]:
        _preload(settings["preload"])
        _use_huge_pages()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    serve_worker(fork_keepers)
    os._exit(0)


def _wait_for_exit(process: psutil.Process) -> None:
    deadline = time.monotonic() + _WORKER_EXIT_S
    with contextlib.suppress(psutil.Error):
        while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.01)


def _preload(modules: list[str]) -> None:
    # Importing torch asks for the device count. Use NVML for that: once CUDA is initialized, no
    # forked process can use it.
    os.environ.update(CUDA_VISIBLE_DEVICES="", PYTORCH_NVML_BASED_CUDA_CHECK="1")
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()  # or garbage collection in each fork would copy these pages
    gc.enable()
    del os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"]


def _use_huge_pages() -> None:
    """Move this process's private memory into huge pages, which needs Linux 6.1.

    Fork and exit spend most of their time on page tables, and huge pages make those far smaller.
    """
    for region in _OWN_MEMORY.findall(Path("/proc/self/maps").read_text()):
        start, end = (int(address, 16) for address in region)
        for page in range(start + -start % _HUGE_PAGE, end - _HUGE_PAGE + 1, _HUGE_PAGE):
            with contextlib.suppress(OSError):
                libc.call("madvise", page, _HUGE_PAGE, _MADV_COLLAPSE)


if __name__ == "__main__":
    main()
