"""Takes whole models through `analyze`, `optimize --whole-model` and `apply`, and times the result.

    python -m benchmarks.models.speedups [CASE ...] [--small] [--no-compile] [--folder DIR] [FLAGS]
    python -m benchmarks.models.speedups --kernels benchmarks/models/kernels

The cases are llama, gpt2, bert, resnet, gpt2_logits, generate and training. Other flags, such as
`--model=NAME`, go to `optimize`. With the same --folder, a later run keeps the kernels of an
earlier one, and also tries those that were added as DIR/CASE/HOT_SPOT/kernel.py. Each case is timed
here once more, apart from the gate that chose its kernels.

Each file in --kernels has a line `# Replaces: REGEX`, and is added to every hot spot whose
reference matches that. It may have several. After one, a line such as `# With: {"STRIDE": 2}` sets
constants for those hot spots.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch

import kernelproof
from benchmarks.models.model_files import Case, list_cases
from kernelproof.core.autotune.template import Template
from kernelproof.whole_model.agreement import Agreement
from kernelproof.whole_model.graphs.tracing import MAX_GRAPHS, replace_forward
from kernelproof.whole_model.in_sandbox import load_workload
from kernelproof.whole_model.records import KERNEL_FILE, REFERENCE_FILE
from kernelproof.whole_model.timing import time_in_rounds
from kernelproof_sandbox.protocol import Search

FORWARD_CASES = ("llama", "gpt2", "bert", "resnet")
TARGETS = {"generate": 1.2, "training": 1.15}
_REPLACES = re.compile(r"^# Replaces: (.+)(?:\n# With: (.+))?", re.MULTILINE)


def run_command(*arguments: object) -> float:
    """Returns the command's seconds. Its exit code 1 only says that no kernel was kept."""
    started = time.monotonic()
    command = [sys.executable, "-m", "kernelproof", *map(str, arguments)]
    if (code := subprocess.call(command)) not in (0, 1):
        raise RuntimeError(f"kernelproof {arguments[0]} ended with exit code {code}")
    return time.monotonic() - started


def add_kernels(kernels: Path, folder: Path) -> None:
    for kernel in sorted(kernels.glob("*.py")):
        code = kernel.read_text()
        if not (uses := _REPLACES.findall(code)):
            raise ValueError(f"{kernel} has no line `# Replaces: REGEX`.")
        for pattern, constants in uses:
            filled, _ = Template(code, {}, Search({})).fill(json.loads(constants or "{}"))
            for reference in folder.glob(f"*/{REFERENCE_FILE}"):
                if re.search(pattern, reference.read_text()):
                    reference.with_name(KERNEL_FILE).write_text(filled)


def optimize(case: Case, folder: Path, kernels: Path | None, flags: list[str]) -> None:
    file = folder.with_suffix(".py")
    file.write_text(case.code)
    model = [file, "--method", case.method, *["--backward"] * case.backward]
    analyze_s = 0.0 if folder.exists() else run_command("analyze", *model, "--save", folder)
    if kernels:
        add_kernels(kernels, folder)
    job = [
        "--whole-model",
        "-o",
        folder,
        "--no-compare-compile",
        "--db",
        folder.parent / "trials.db",
    ]
    job_s = analyze_s + run_command("optimize", *model, *job, *flags)
    print(
        f"== {folder.name}: analyze {analyze_s:.0f} s (target 60), all {job_s:.0f} s (target 600)"
    )


def measure(
    case: Case, sizes: dict[str, int], folder: Path, with_compile: bool
) -> dict[str, float]:
    """Returns each variant's speed-up over eager."""
    code = f"{case.code}\n\ndef get_shapes():\n    return [{sizes}]\n"
    workload = load_workload(code, folder.parent / "measured.py", case.method, case.backward)
    model, agreement = workload.model, Agreement(workload)
    with kernelproof.apply(model, folder) as applied:
        difference = agreement.find_difference()
    if difference:
        raise RuntimeError(f"with the kernels, {difference}")
    variants = {"eager": nullcontext, "apply": applied.tracing.installed}
    backends = {"compile": "inductor"} | ({"both": applied.backend} if applied.kernels else {})
    for name, backend in backends.items() if with_compile else ():
        variants[name] = partial(
            replace_forward, model, torch.compile(model.forward, backend=backend)
        )
    print(applied)
    with torch._dynamo.config.patch(recompile_limit=MAX_GRAPHS):
        times = {k: statistics.median(v) for k, v in time_in_rounds(workload, variants).items()}
    speedups = {name: times["eager"] / time_ms for name, time_ms in times.items()}
    listed = ", ".join(f"{name} {speedups[name]:.2f}x" for name in [*variants][1:])
    agreeing = "outputs and gradients" if case.backward else "outputs"
    print(
        f"== {folder.name} {sizes or ''}: eager {times['eager']:.3g} ms, {listed}; {agreeing} agree"
    )
    return speedups


def summarize(results: dict[str, list[dict[str, float]]]) -> None:
    mean = statistics.geometric_mean
    if forward := [results[name][0] for name in FORWARD_CASES if name in results]:
        applied = [each["apply"] for each in forward]
        print(
            f"== apply over eager, {len(forward)} models: {mean(applied):.2f}x, the least "
            f"{min(applied):.2f}x (targets without a language model: 1.3x, and 1x)"
        )
    if forward and "compile" in forward[0]:
        best = [max(s["apply"], s.get("both", 0)) / max(1, s["compile"]) for s in forward]
        print(f"== torch.compile over eager: {mean([each['compile'] for each in forward]):.2f}x")
        print(f"== ours over the better of both: {mean(best):.2f}x (target with a model: 1.1x)")
    for name in TARGETS.keys() & results.keys():
        speedup = mean([each["apply"] for each in results[name]])
        print(f"== {name} over eager: {speedup:.2f}x (target {TARGETS[name]}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--small", action="store_true", help="sizes for a CPU")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--kernels", type=Path, help="a folder of kernels that compete too")
    arguments, flags = parser.parse_known_args()
    cases = list_cases(arguments.small)
    if unknown := {*arguments.cases} - cases.keys():
        parser.error(
            f"{sorted(unknown)} are not among {[*cases]}. Write other flags as --flag=value."
        )
    sys.stdout.reconfigure(line_buffering=True)
    root = (arguments.folder or Path(tempfile.mkdtemp())).resolve()
    root.mkdir(parents=True, exist_ok=True)
    print(f"== Working in {root}")
    results = {}
    for name in arguments.cases or cases:
        case, folder = cases[name], root / name
        try:
            optimize(case, folder, arguments.kernels, flags)
            all_sizes = case.unseen or [{}]
            results[name] = [measure(case, s, folder, not arguments.no_compile) for s in all_sizes]
        except RuntimeError as error:
            print(f"== {name} failed: {error}")
        torch.compiler.reset()
        torch.cuda.empty_cache()
    summarize(results)
    sys.exit(len(results) < len(arguments.cases or cases))


if __name__ == "__main__":
    main()
