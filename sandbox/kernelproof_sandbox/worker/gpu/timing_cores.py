"""Sets a CPU core aside for the timings of each GPU, so that builds do not slow their launches."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

import pynvml

from kernelproof_sandbox.worker.gpu.gpus import Gpu, host_has_gpu

_MOST_SHARE = 0.25  # of the CPUs

Core = list[int]  # the CPUs that are its hardware threads


def reserve_cores() -> dict[int, Core]:
    """Returns a core for each GPU, by the number of its device file."""
    if not host_has_gpu():
        return {}
    files = Path("/dev").glob("nvidia[0-9]*")
    return assign_cores([int(file.name.removeprefix("nvidia")) for file in files], _list_cores())


def assign_cores(gpu_numbers: Collection[int], cores: list[Core]) -> dict[int, Core]:
    """Counts cores from the end, so that two containers with a GPU each choose different ones.

    A host with too few cores gets none.
    """
    if len(gpu_numbers) > _MOST_SHARE * len(cores) or max(gpu_numbers, default=0) >= len(cores):
        return {}
    return {number: cores[-1 - number] for number in gpu_numbers}


def find_timing_cpu(gpu: Gpu, reserved: dict[int, Core]) -> int | None:
    with contextlib.suppress(pynvml.NVMLError, KeyError):  # a MIG slice has no number
        pynvml.nvmlInit()
        return reserved[
            pynvml.nvmlDeviceGetMinorNumber(pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid))
        ][0]
    return None


def _list_cores() -> list[Core]:
    cores: dict[str, Core] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    return list(cores.values())
