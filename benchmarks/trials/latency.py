"""Measures how long a caller waits: after an edit, and behind a slow or wrong kernel.

    python -m benchmarks.trials.latency --edit PAIR... --behind PAIR...

Each PAIR is a folder with `kernel.py` and `reference.py`. It is sent to `run_benchmark` with
default options, over HTTP to a warm service.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from benchmarks.real_kernels import with_new_constant
from benchmarks.trials.stream import submit
from benchmarks.trials.throughput import prepare_headers
from benchmarks.trials.turnaround import start_warm_service
from kernelproof_models import builtin_problems

_HEAD_START_S = 0.5


def time_edit(client: httpx.Client, pair: Path) -> float:
    """Returns the seconds of a trial whose kernel differs from a built one in its body."""
    prepare_headers(client, pair)
    start = time.monotonic()
    trial = submit(client, with_new_constant, pair)
    seconds = time.monotonic() - start
    print(f"{pair.name}: {trial['verdict']} in {seconds:.1f} s; {trial['times']}", flush=True)
    return seconds


def list_waits_behind(client: httpx.Client, pair: Path) -> list[float]:
    """Checks a small kernel again and again while another is judged, and returns its waits."""
    problem, waits = builtin_problems()["add_one"], []
    quick = {"kernel_code": problem.kernel_code, "reference_code": problem.reference_code}
    client.post("/v1/tools/run_compile", json=quick).raise_for_status()
    prepare_headers(client, pair)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(submit, client, str, pair)
        time.sleep(_HEAD_START_S)
        while not slow.done():
            answer = client.post("/v1/tools/run_correctness", json=quick).raise_for_status()
            waits.append(answer.json()["times"]["queue_s"])
    print(f"Behind {pair.name}, which is {slow.result()['verdict']}: {waits}", flush=True)
    return waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--edit", type=Path, nargs="+", default=[], metavar="PAIR")
    parser.add_argument("--behind", type=Path, nargs="+", default=[], metavar="PAIR")
    options = parser.parse_args()
    with start_warm_service() as client:
        if seconds := [time_edit(client, pair) for pair in options.edit]:
            print(f"An edit takes a median of {statistics.median(seconds):.1f} s (target 2.5)")
        if waits := [wait for pair in options.behind for wait in list_waits_behind(client, pair)]:
            print(
                f"{sum(wait < 5 for wait in waits)} of {len(waits)} quick trials waited under 5 s "
                f"(target 95%), and the longest {max(waits):.1f} s"
            )


if __name__ == "__main__":
    main()
