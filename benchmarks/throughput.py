"""Whole trials on a warm service: against KernelBench's evaluator, in a burst, and the GPU's share.

    KERNELPROOF_CLANG=none python benchmarks/throughput.py FOLDER --kernelbench CHECKOUT --jobs 6

The sample is of the folder's kernels that are correct here, and every submission is never seen.
KernelBench's evaluator runs in a sandbox with torch already imported, and needs a GPU; the other
rows also run with C++ kernels on a CPU. A second run carries on from --results.
"""

import contextlib
import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from real_kernels import SAMPLE_SIZE, Results, confined_answer, never_seen, parser_for, sample
from turnaround import warm_service

from kernelproof_models import builtin_problems
from kernelproof_sandbox.build.toolchain import find_toolchain
from kernelproof_sandbox.isolation.forkserver import ForkServer
from kernelproof_sandbox.worker import gpus, leases

Sources = tuple[str, str]  # kernel and reference

_EVALUATE = """
import importlib.util, json, os, sys, time, unittest.mock, torch.utils.cpp_extension
for name in ("dotenv", "litellm", "openai", "requests", "tqdm"):  # imported, but not to evaluate
    if not importlib.util.find_spec(name):
        sys.modules[name] = unittest.mock.MagicMock()
sys.path.insert(0, os.environ["KERNELBENCH"])
torch.utils.cpp_extension.CUDA_HOME = os.environ["CUDA_HOME"]
from kernelbench.eval import eval_kernel_against_ref

start = time.monotonic()
result = eval_kernel_against_ref(
    open("reference.py").read(), open("kernel.py").read(), num_correct_trials=5,
    num_perf_trials=100, measure_performance=True, build_dir=os.path.abspath("build"),
)
with open("answer.json", "w") as file:
    json.dump({"seconds": time.monotonic() - start, "correct": result.correctness}, file)
"""


def sources_of(pair: Path) -> Sources:
    return (pair / "kernel.py").read_text(), (pair / "reference.py").read_text()


def trial(
    client: httpx.Client, sources: Sources, tool: str = "run_benchmark", build: str = "auto"
) -> dict[str, Any]:
    request = {"kernel_code": never_seen(sources[0]), "reference_code": sources[1], "build": build}
    start = time.monotonic()
    answer = client.post(f"/v1/tools/{tool}", json=request, timeout=3600).raise_for_status().json()
    return {
        "seconds": time.monotonic() - start,
        "verdict": answer["verdict"],
        "timed": bool(answer["benchmark"]),
        "summary": answer["summary"][:300],
        "build": answer["build"],
    }


def by_kernelbench(server: ForkServer, checkout: Path, pair: Path, gpu: str | None) -> Any:
    toolchain, source = find_toolchain(), checkout.resolve() / "src"
    home = str(toolchain.require_cuda().home)
    answer, output = confined_answer(
        server,
        _EVALUATE,
        dict(zip(("kernel.py", "reference.py"), sources_of(pair), strict=True)),
        timeout_s=900,
        readable=(source, *toolchain.folders),
        gpu=gpu,
        environment=toolchain.environment(True) | {"KERNELBENCH": str(source), "CUDA_HOME": home},
    )
    if not answer:
        raise SystemExit(f"KernelBench's evaluator failed on {pair.name}:\n{output[-2000:]}")
    return answer


def per_hour(client: httpx.Client, kernels: list[Sources], count: int, **how: str) -> float:
    """Of `count` submitted at once, counting those that succeed."""
    start = time.monotonic()
    with ThreadPoolExecutor(count) as pool:
        rows = list(
            pool.map(lambda n: trial(client, kernels[n % len(kernels)], **how), range(count))
        )
    good = sum(row["verdict"] in ("correct", "compiled") for row in rows)
    print(f"{good} of {count} succeeded with {how}", flush=True)
    return 3600 * good / (time.monotonic() - start)


def held_s(client: httpx.Client, sources: Sources, tool: str, devices: list[str]) -> float:
    """How long a trial keeps the lock that gives it a device."""
    held, done = [0.0], threading.Event()

    def watch() -> None:
        last = time.monotonic()
        while not done.wait(0.005):
            before, last = last, time.monotonic()
            held[0] += (last - before) * any(map(leases.is_held, devices))

    threading.Thread(target=watch, daemon=True).start()
    row = trial(client, sources, tool)
    done.set()
    assert row["verdict"] == "correct", row
    return held[0]


def main() -> None:
    parser = parser_for(__doc__, "throughput.jsonl")
    parser.add_argument("--kernelbench", type=Path, help="a checkout; without one, no such row")
    parser.add_argument("--jobs", type=int, default=1, help="KernelBench evaluations side by side")
    parser.add_argument("--sample", type=int, default=SAMPLE_SIZE)
    parser.add_argument("--burst", type=int, default=64)
    parser.add_argument("--stock-burst", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    results, uuids = Results(options.results), [gpu.uuid for gpu in gpus.find_gpus()]
    with warm_service() as client:

        def is_timed(pair: Path) -> bool:  # this also prepares any header that its flags need
            return results.once(pair.name, "first", partial(trial, client, sources_of(pair)))[
                "timed"
            ]

        pairs = list(sample(options.pairs, is_timed, options.sample))
        if not pairs:
            parser.error("no kernel of the folder is correct and timed on this machine")
        kernels = [sources_of(pair) for pair in pairs]
        for pair, sources in zip(pairs, kernels, strict=True):
            results.once(pair.name, "ours", partial(trial, client, sources))
        ours = {pair.name: results.all("ours")[pair.name]["seconds"] for pair in pairs}
        print(f"run_benchmark, median of {len(ours)}: {statistics.median(ours.values()):.1f} s")

        problem = builtin_problems()["add_one"]
        small = (problem.kernel_code, problem.reference_code) if uuids else kernels[0]
        for tool in ("run_correctness", "run_benchmark")[not uuids :]:  # a CPU is held only to time
            hold = partial(held_s, client, small, tool, uuids or ["cpu"])
            holds = [results.once(str(n), f"held by {tool}", hold) for n in range(3)]
            print(f"A small {tool} holds its device for {statistics.median(holds):.2f} s")

        def rate(name: str, count: int, **how: str) -> float:
            return results.once(name, "per hour", partial(per_hour, client, kernels, count, **how))

        builds = rate("builds", options.burst, tool="run_compile")
        trials = rate("trials", options.burst, tool="run_benchmark")
        print(f"An hour, with {options.burst} at once: {builds:.0f} builds or {trials:.0f} trials")
        if options.stock_burst:  # stock's trials could come no faster than its builds
            stock = rate("stock", options.stock_burst, tool="run_compile", build="stock")
            print(f"Against {stock:.0f} stock builds: {builds / stock:.1f}x, {trials / stock:.1f}x")
    if options.kernelbench:
        with contextlib.closing(ForkServer()) as server, ThreadPoolExecutor(options.jobs) as pool:

            def ratio(pair: Path) -> float | None:
                gpu = next(iter(uuids), None)
                evaluate = partial(by_kernelbench, server, options.kernelbench, pair, gpu)
                theirs = results.once(pair.name, "kernelbench", evaluate)
                return theirs["seconds"] / ours[pair.name] if theirs["correct"] else None

            ratios = list(filter(None, pool.map(ratio, pairs)))
        print(f"Against KernelBench, median of {len(ratios)}: {statistics.median(ratios):.1f}x")


if __name__ == "__main__":
    main()
