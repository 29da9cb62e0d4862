"""Measures how often the first finding names the cause of a real kernel's wrong answer.

    python -m benchmarks.verdicts.real_bugs FOLDER --output real_bugs.jsonl

FOLDER holds `<id>/kernel.py` and `<id>/reference.py` for any of the ids in `real_bugs_labels.json`.
Kernels that the output file already holds are not run again. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kernelproof_sandbox.common.sizes import resize
from kernelproof_sandbox.protocol import Executor, Finding, Job, Options
from kernelproof_sandbox.worker.executor import LocalExecutor

LABELS = Path(__file__).with_name("real_bugs_labels.json")
MIN_TRUE_SHARE, MAX_FALSE_SHARE = 0.75, 0.03
LAUNCHER_LINES = 20  # before a launch, which set its arguments and its grid

# The kinds of labelled cause for which each finding is true. Any other finding only describes the
# output, or says that something failed, and so names no cause.
KINDS_BY_CODE = {
    "race": {"race"},
    "nondeterministic": {"race", "uninitialised"},
    "unwritten_memory": {"uninitialised", "launch_grid", "wrong_index"},
    "launch_failed": {"launch_grid", "shared_memory_limit"},
    "out_of_bounds": {"wrong_index"},
    "host_tensor": {"host_pointer"},
    "ignores_strides": {"non_contiguous"},
    "transposed_parameter": {"transposed_weight", "wrong_weight_layout"},
    "unused_parameter": {"missing_bias", "unmatched_weight"},
    "extra_parameter": {"extra_bias"},
    "wrong_dependence": {
        *("wrong_index", "wrong_loop_bounds", "partial_reduction", "wrong_dimension"),
        *("wrong_padding", "wrong_weight_layout", "transposed_weight", "non_contiguous"),
    },
    "unread_input": {"partial_reduction", "wrong_loop_bounds", "wrong_index"},
    "wrong_tail": {"partial_reduction", "wrong_loop_bounds", "launch_grid"},
    "wrong_batches": {"wrong_index", "launch_grid"},
    "rounding_error": {"rounding", "approximate_activation", "unstable_variance"},
}
# A `different_step` finding is true if each change in its message has a label of that kind.
KINDS_BY_CHANGE = {
    "in evaluation mode": "eval_mode_statistics",
    "approximated with": "approximate_activation",
    "without its bias": "missing_bias",
    "count_include_pad|in the mode": "wrong_padding",
    "left out|replaced by": "missing_step",
    "done before": "step_order",
    r"\) along dimension": "wrong_dimension",
    "as a sum|as a mean|dividing the variance|exact form\\.|in training mode\\.": "wrong_formula",
    "using a (flipped )?filter": "wrong_weight_layout",
    "using a (stride|padding|dilation)|group's input|groups' input": "wrong_index",
}

Record = dict[str, Any]


def run(executor: Executor, folder: Path, options: Options, sizes: dict[str, int]) -> Record:
    code, reference = ((folder / name).read_text() for name in ("kernel.py", "reference.py"))
    job = Job("run_correctness", code, resize(reference, sizes), options)
    result = executor.run(job, lambda *_: None, threading.Event())
    first = next((finding for finding in result.findings if finding.severity == "error"), None)
    return {
        "id": folder.name,
        "verdict": result.verdict,
        "code": first.code if first else None,
        "message": first.message if first else "",
        "diagnosis_s": result.times.diagnosis_s if result.times else 0,
        "step_lines": find_step_lines(code, first) if first and first.code == "wrong_step" else [],
        "findings": [f"{finding.code}: {finding.message}" for finding in result.findings],
    }


def find_step_lines(code: str, finding: Finding) -> list[int]:
    """Returns the lines of the step that a finding blames: its launch, and its kernel's body."""
    lines = list(range(finding.line - LAUNCHER_LINES, finding.line + 3)) if finding.line else []
    name = re.escape(finding.message.split("`")[1])
    if body := re.search(rf"__global__[^;{{]*?\b{name}\s*\(.*?^\}}", code, re.S | re.M):
        lines += range(code.count("\n", 0, body.start()) + 1, code.count("\n", 0, body.end()) + 2)
    return lines


def grade(label: Record, record: Record) -> str:
    """Returns whether the first finding names a "true" cause, a "false" one, or "none"."""
    kinds = {cause["kind"] for cause in label["causes"]} or {label["status"]}
    kinds |= {"wrong_weight_layout"} if "transposed_weight" in kinds else set()
    named = {kind for text, kind in KINDS_BY_CHANGE.items() if re.search(text, record["message"])}
    if record["code"] == "different_step" or (record["code"] == "wrong_step" and named):
        return "true" if named and named <= kinds else "false"
    if record["code"] == "wrong_step":
        lines = {cause["kernel_line"] for cause in label["causes"]}
        return "true" if lines & set(record["step_lines"]) else "false"
    if record["code"] not in KINDS_BY_CODE:
        return "none"
    return "true" if KINDS_BY_CODE[record["code"]] & kinds else "false"


def print_report(labels: dict[str, Record], records: dict[str, Record]) -> bool:
    """Prints each kernel's grade and the totals. Returns whether the targets are met."""
    counts: Counter[str] = Counter()
    for name, record in records.items():
        label = labels[name]
        # A kernel that passes once its weights are matched has no cause to name.
        is_graded = record["verdict"] not in ("correct", "no_verdict")
        named = grade(label, record) if is_graded else "-"
        counts[named] += is_graded
        kinds = ", ".join(cause["kind"] for cause in label["causes"]) or label["status"]
        print(f"{named:6} {name:22} {record['code'] or record['verdict']:22} {kinds}")
    total = max(counts.total(), 1)
    for named in ("true", "false", "none"):
        print(f"  {named:6} {counts[named]:3} {counts[named] / total:6.1%}")
    if seconds := [record["diagnosis_s"] for record in records.values() if record["diagnosis_s"]]:
        print(f"Diagnosis: median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s")
    return counts["true"] >= MIN_TRUE_SHARE * total and counts["false"] <= MAX_FALSE_SHARE * total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="above 1, the times include neighbours")
    parser.add_argument("--output", type=Path, default=Path("real_bugs.jsonl"))
    arguments = parser.parse_args()
    labels = {label["id"]: label for label in json.loads(LABELS.read_text())["kernels"]}
    cache = Path(os.environ.get("KERNELPROOF_CACHE_DIR") or Path.home() / ".cache/kernelproof")
    with (
        contextlib.closing(LocalExecutor(cache)) as executor,
        arguments.output.open("a", buffering=1) as output,
        ThreadPoolExecutor(arguments.jobs) as pool,
    ):
        rows = map(json.loads, arguments.output.read_text().splitlines())
        records = {row["id"]: row for row in rows}

        def judge(name: str) -> Record:
            sizes = labels[name]["small_sizes"] if arguments.device == "cpu" else {}
            options = Options(device=arguments.device, seed=0)
            return run(executor, arguments.folder / name, options, sizes)

        names = [n for n in labels if n not in records and (arguments.folder / n).is_dir()]
        for record in pool.map(judge, names):
            records[record["id"]] = record
            output.write(json.dumps(record) + "\n")
    met = []
    for title, set_aside in (("Developed on", False), ("Set aside", True)):
        if part := {
            n: r for n, r in records.items() if labels[n].get("set_aside", False) == set_aside
        }:
            print(f"{title}:")
            met.append(print_report(labels, part))
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
