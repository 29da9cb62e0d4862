"""`kernelproof problems` with examples, and `kernelproof ladder`."""

import dataclasses
import json

import pytest

from kernelproof.cli.files import read_kernel
from kernelproof_models import builtin_problems, matmul_ladder
from kernelproof_sandbox.protocol import Worker

MATMUL = builtin_problems()["matmul"].examples


def test_lists_and_prints_examples(cli, scripted):
    listing = cli("problems", "matmul", "--examples").stdout
    assert [name for name in MATMUL if name not in listing] == []
    printed = cli("problems", "matmul", "--example", "ladder_1_naive").stdout
    assert printed == MATMUL["ladder_1_naive"].kernel_code


def test_a_saved_example_is_a_folder_that_can_be_submitted(cli, api, tmp_path):
    url = str(api.base_url)
    assert (
        cli("problems", "matmul", "--example", "mojo", "--save", "a/b", "--url", url).exit_code == 0
    )
    example = MATMUL["mojo"]
    assert set(example.files) == {"ops/__init__.mojo", "ops/matmul.mojo"}
    assert read_kernel(str(tmp_path / "a/b"), 1 << 20)[1:] == (example.kernel_code, example.files)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--examples", "needs a problem's name"),
        ("matmul --example rust", "It has: cuda, cutlass, ladder_1_naive"),
        ("matmul --example mojo", "--save FOLDER"),
        ("matmul --kernel --example mojo", "not both"),
        ("matmul --save .", "is not empty"),
        ("matmul --save reference.py", "Cannot write"),
    ],
)
def test_wrong_use_is_named_and_writes_nothing(cli, scripted, tmp_path, arguments, message):
    done = cli("problems", *arguments.split())
    assert done.exit_code == 2 and message in done.stderr
    assert not (tmp_path / "kernel.py").exists()


def test_the_ladder_times_each_step_in_one_run(cli, scripted):
    scripted.workers = lambda: [Worker("0", "H200", "idle")]
    scripted.script = lambda job: {"verdict": "correct", "speedup": 0.5}
    done = cli("ladder", "--size", 1000)
    rows = [row.split() for row in done.stdout.splitlines()[1:8]]
    assert done.exit_code == 0 and "Nothing was timed" not in done.stdout
    assert [row[1] for row in rows] == [
        *("naive", "coalesced", "shared", "registers", "registers", "vectorized", "tensor")
    ]
    assert all({"2.0", "50.0%"} <= set(row) for row in rows)  # 2e9 operations in 1 ms
    reference, steps = matmul_ladder(1000)
    assert {(job.tool, job.reference_code) for job in scripted.jobs} == {
        ("run_benchmark", reference)
    }
    answer = json.loads(cli("ladder", "--json").stdout)
    assert list(answer["steps"]) == list(steps)
    assert {trial["run_id"] for trial in answer["steps"].values()} == {answer["run_id"]}


@pytest.mark.parametrize(
    ("verdict", "reason", "exit_code"),
    [
        ("no_verdict", "unsupported_feature", 0),
        ("no_verdict", "toolchain", 3),
        ("incorrect", None, 1),
    ],
)
def test_without_a_gpu_the_ladder_only_checks(cli, scripted, verdict, reason, exit_code):
    run = scripted.run

    def last_step_differs(job, *rest):
        changes = {"verdict": verdict, "reason": reason} if "wmma" in job.kernel_code else {}
        return dataclasses.replace(run(job, *rest), **changes)

    scripted.run = last_step_differs
    done = cli("ladder")
    assert done.exit_code == exit_code and "Nothing was timed" in done.stdout
    assert ("7 tensor cores  needs a GPU" in done.stdout) == (exit_code == 0)
    assert {job.tool for job in scripted.jobs} == {"run_correctness"}
