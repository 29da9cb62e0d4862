"""Counts the problems whose generated Triton kernels compile and are right. It needs no GPU.

    python -m benchmarks.optimize.generator_coverage REFERENCE.py... [--shrink-to 1e6]

Each problem's kernels are generated for an H100 and compiled at full size. They are then generated
again at reduced sizes and checked, which without a GPU is done by Triton's interpreter.
"""

import argparse
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.optimize.kernelbench import shrink
from kernelproof.client.tensor_files import find_tensor_files
from kernelproof.core.settings import Settings
from kernelproof_sandbox.common.report import EarlyVerdict
from kernelproof_sandbox.common.setups import JudgeSetup
from kernelproof_sandbox.devices import EMULATED_DEVICE
from kernelproof_sandbox.isolation.forkserver import ForkServer
from kernelproof_sandbox.isolation.policy import Limits
from kernelproof_sandbox.protocol import Job, Options, Tool
from kernelproof_sandbox.worker.executor import LocalExecutor
from kernelproof_sandbox.worker.generation import run_generator


def judge_generated(
    server: ForkServer, executor: LocalExecutor, job: Job
) -> Iterator[tuple[str, str, str]]:
    """Runs the job with each generated kernel, and yields its origin, verdict and summary."""
    setup = JudgeSetup("run_generate", job.reference_code, job.options, "cuda", EMULATED_DEVICE)
    never = threading.Event()
    try:
        generated = run_generator(server, Limits(), setup, job.tensor_files, never).generated
    except EarlyVerdict as early:
        yield "any", "not generated", str(early)
        return
    for each in generated:
        if not each.kernel_code:
            yield each.origin, "not generated", each.description
            continue
        result = executor.run(replace(job, kernel_code=each.kernel_code), lambda *_: None, never)
        yield each.origin, result.verdict, result.summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("references", nargs="+", type=Path)
    parser.add_argument("--shrink-to", type=float, default=1e6, help="the sizes' largest product")
    parser.add_argument("--backward", action="store_true")
    arguments = parser.parse_args()
    options = Options(backward=arguments.backward, num_checks=2, seed=1)
    counts = Counter[tuple[str, str, str]]()
    with closing(ForkServer()) as server, closing(LocalExecutor(Settings().cache_dir)) as executor:
        for path in arguments.references:
            code = path.read_text()
            tensor_files = {name: f.read() for name, f in find_tensor_files(path, code).items()}
            steps: dict[Tool, str] = {
                "run_compile": code,
                "run_correctness": shrink(code, arguments.shrink_to),
            }
            for tool, reference in steps.items():
                job = Job(tool, "", reference, options, tensor_files=tensor_files)
                for origin, verdict, text in judge_generated(server, executor, job):
                    counts[tool, origin, verdict] += 1
                    cause = "" if verdict in ("compiled", "correct") else " ".join(text.split())
                    print(path, tool, origin, verdict, cause[:400], sep="\t", flush=True)
    for kind, count in sorted(counts.items()):
        print(*kind, count, sep="\t")


if __name__ == "__main__":
    main()
