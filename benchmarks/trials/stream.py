"""Measures a GPU's throughput on a stream of kernels, which may be right, wrong or slow.

    python -m benchmarks.trials.stream FOLDER --released PYTHON --trials-per-device 1 6
    python -m benchmarks.trials.stream tests/verdicts/production --versions 16

FOLDER holds `<id>/kernel.py` and `<id>/reference.py`. Each setting gets a new service, to which all
the kernels are sent at once through `run_benchmark`, altered so that no build is cached. With
--versions they differ only in a constant. The first setting is the baseline for the others' rates,
verdicts and speed-ups. A second run resumes from --results.
"""

import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from benchmarks.real_kernels import Results, never_seen, parser_for, with_new_constant
from benchmarks.served import Served
from benchmarks.trials.throughput import prepare_headers, read_sources

Trial = dict[str, Any]
Edit = Callable[[str], str]


def submit(client: httpx.Client, edit: Edit, pair: Path) -> Trial:
    kernel, reference = read_sources(pair)
    request = {"kernel_code": edit(kernel), "reference_code": reference}
    return client.post("/v1/tools/run_benchmark", json=request).raise_for_status().json()


def run_stream(pairs: list[Path], edit: Edit, python: str, at_once: str) -> dict[str, Any]:
    """Returns the trials, and their number in an hour."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Served(Path(folder), python, KERNELPROOF_TRIALS_PER_DEVICE=at_once) as served,
        served.client(limits=httpx.Limits(max_connections=None)) as client,
        ThreadPoolExecutor(len(pairs)) as pool,
    ):
        served.wait_until_warm()
        list(pool.map(partial(prepare_headers, client), dict.fromkeys(pairs)))
        start = time.monotonic()
        trials = list(pool.map(partial(submit, client, edit), pairs))
        return {"rate": 3600 * len(trials) / (time.monotonic() - start), "trials": trials}


def print_steps(trials: list[Trial]) -> None:
    totals: Counter[str] = Counter()
    for trial in trials:
        totals.update(trial.get("times") or {})
    print("  " + ", ".join(f"{step} {seconds:.0f}" for step, seconds in totals.items()))


def print_differences(pairs: list[Path], baseline: list[Trial], trials: list[Trial]) -> None:
    changes = []
    for pair, before, after in zip(pairs, baseline, trials, strict=True):
        if before["verdict"] != after["verdict"]:
            print(f"  {pair.name} is {after['verdict']}, and was {before['verdict']}")
        elif before["benchmark"] and after["benchmark"]:
            changes.append(abs(after["benchmark"]["speedup"] / before["benchmark"]["speedup"] - 1))
    if changes:
        print(f"  Speed-ups differ by {statistics.median(changes):.1%}, at most {max(changes):.1%}")


def main() -> None:
    parser = parser_for(__doc__, "stream.jsonl")
    parser.add_argument("--released", metavar="PYTHON", help="of another version, to run first")
    parser.add_argument("--trials-per-device", nargs="*", default=[""])
    parser.add_argument("--versions", type=int, default=1, help="how often each kernel is sent")
    options = parser.parse_args()
    pairs = [pair for pair in options.pairs for _ in range(options.versions)]
    edit = with_new_constant if options.versions > 1 else never_seen
    settings = {"released": (options.released, "")} if options.released else {}
    for at_once in options.trials_per_device:
        settings[f"{at_once} at once" if at_once else "default"] = sys.executable, at_once
    results, first = Results(options.results), None
    for name, setting in settings.items():
        run = results.once(name, "stream", partial(run_stream, pairs, edit, *setting))
        first, rate, trials = first or run, run["rate"], run["trials"]
        verdicts = dict(Counter(trial["verdict"] for trial in trials))
        print(f"{name}: {rate:.0f} an hour, {rate / first['rate']:.2f}x; {verdicts}")
        print_steps(trials)
        if run is not first:
            print_differences(pairs, first["trials"], trials)


if __name__ == "__main__":
    main()
