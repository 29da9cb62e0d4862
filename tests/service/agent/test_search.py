"""The search's decisions, with scripted verdicts: where it starts, what it drops, when it stops."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from kernelproof.agent.budget import Budget
from kernelproof.agent.ideas import record_idea
from kernelproof.agent.search import search_run
from kernelproof.agent.similar import (
    MIN_RESEMBLANCE,
    find_similar_kernels,
    list_steps,
    measure_resemblance,
)
from kernelproof.local import open_backend
from kernelproof.schema.records import TranscriptEntry
from kernelproof_models import builtin_problems
from kernelproof_sandbox.protocol import Generated, Options, Throughput, Timing
from tests.service.agent.scripted_model import call, refuse
from tests.service.agent.test_optimize import (  # noqa: F401
    RACE,
    bench,
    executor_reading_comments,
    model,
    optimize,
    provider,
    source,
    transcript,
)
from tests.service.scripted import REFERENCE

pytestmark = pytest.mark.usefixtures("executor_reading_comments")
# ruff: noqa: F811


def generate(scripted, **kernels):
    scripted.generated = [Generated(origin, "", code) for origin, code in kernels.items()]


def list_tools(scripted):
    return [job.tool for job in scripted.jobs]


def test_the_fastest_correct_start_is_tuned_and_written(cli, scripted):
    tunable = "TILE = 2\n" + source(speedup=2)
    scripted.generated = [
        Generated("library", "", source("incorrect", speedup=9, text="Row 7 is wrong.")),
        Generated("inductor", "", tunable, {"TILE": [2, 3, 1]}),
        Generated("inductor", "", "TILE = 1\n" + source(speedup=1.2), {"TILE": [1, 50]}),
        Generated("inductor", "No kernel, since it is raining."),
    ]
    script = scripted.script
    scripted.script = lambda job: (
        script(job)
        | ({"speedup": 3} if job.tool == "run_benchmark" and "TILE = 3" in job.kernel_code else {})
    )
    result = cli("optimize", "reference.py", "--json", "-o", "k.py")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["origin"], report["turns"]) == (0, "inductor", 0)
    assert Path("k.py").read_text() == tunable.replace("TILE = 2", "TILE = 3")
    assert not any("TILE = 50" in job.kernel_code for job in scripted.jobs)
    for said in ("library: Row 7 is wrong.", "inductor, tuned: Correct, 3.00x", "it is raining"):
        assert said in result.stderr

    scripted.jobs.clear()
    assert cli("optimize", "--resume", report["run_id"]).exit_code == 0
    assert list_tools(scripted).count("run_benchmark") == 1  # the confirmation alone


def test_without_a_winner_nothing_is_written(cli, scripted):
    generate(scripted, library=source(speedup=1.01))
    result = cli("optimize", "reference.py", "-o", "k.py")
    assert (result.exit_code, "Nothing beat" in result.stdout) == (1, True)
    assert not Path("k.py").exists()
    result = cli("optimize", "reference.py", "--hint", "Fuse it.")
    assert (result.exit_code, "need --model" in result.stderr) == (2, True)


def test_the_time_budget_ends_the_starts_and_a_resume_finishes_them(scripted, gate):
    generate(scripted, library=source(speedup=2, gate=gate))
    with open_backend() as backend:
        run = backend.create_run(reference_code=REFERENCE)
        assert search_run(backend, run.id, Budget(max_minutes=0.01)).kernel_code is None
        gate.touch()
        outcome = search_run(backend, run.id, confirm=False)
    assert (outcome.origin, outcome.kernel_code) == ("library", source(speedup=2, gate=gate))
    assert "stock" not in {job.options.build for job in scripted.jobs}


def test_kernels_of_similar_problems_are_tried_with_this_problems_constants(scripted):
    def uses_n(speedup):
        return "M = N\n" + source(speedup=speedup)

    with open_backend() as backend:
        similar = backend.create_run(reference_code=REFERENCE.replace("x", "y") + "N = 1\n")
        for code in (uses_n(2), uses_n(3), source("incorrect", speedup=8)):
            backend.run_tool("run_benchmark", code, run_id=similar.id)
        other = REFERENCE.replace("x + 1", "x.cumsum(0).tanh()")
        backend.run_tool("run_benchmark", source(speedup=9), reference_code=other)
        more_inputs = REFERENCE.replace("self, x", "self, x, y")
        backend.run_tool("run_benchmark", source(speedup=7), reference_code=more_inputs)
        scripted.jobs.clear()
        run = backend.create_run(reference_code=REFERENCE + "N = 2\n")
        outcome = search_run(backend, run.id, confirm=False)
    assert (outcome.origin, list_tools(scripted).count("run_benchmark")) == ("database", 1)
    assert outcome.kernel_code.endswith(f"N = 2\n\n{uses_n(3)}")


def test_a_kernel_without_a_verified_backward_pass_is_no_start_for_training(scripted):
    with open_backend() as backend:
        backend.run_tool("run_benchmark", source(speedup=2), reference_code=REFERENCE)
        runs = [
            backend.create_run(reference_code=REFERENCE, options=Options(backward=backward))
            for backward in (False, True)
        ]
        assert [len(find_similar_kernels(backend, run)) for run in runs] == [1, 0]


def test_a_problem_resembles_itself_at_other_sizes_and_no_other():
    steps = {name: list_steps(each.reference_code) for name, each in builtin_problems().items()}
    for name, own in steps.items():
        alike = {n for n in steps if measure_resemblance(own, steps[n]) >= MIN_RESEMBLANCE}
        stem = name.removesuffix("_large")
        assert {stem, f"{stem}_large"} <= alike and len(alike) <= 4, (name, alike)
    assert measure_resemblance(steps["softmax"], steps["layernorm"]) < MIN_RESEMBLANCE
    assert list_steps("class Model(") == []


def test_the_winner_is_checked_at_sizes_that_the_search_never_had(cli, scripted):
    ranged = REFERENCE.replace("64", "ROWS") + 'ROWS = 64\nSIZE_RANGES = {"ROWS": (1, 512)}\n'
    Path("reference.py").write_text(ranged)
    generate(scripted, library=source(speedup=2))
    script = scripted.script
    scripted.script = lambda job: (
        script(job)
        | ({"verdict": "incorrect", "text": "Too far."} if "= 512" in job.reference_code else {})
    )
    result = cli("optimize", "reference.py")
    assert result.exit_code == 0
    assert "It is also correct with ROWS = 25; ROWS = 1." in result.stdout
    assert "It does not hold with ROWS = 512. Too far." in result.stdout


def test_ideas_get_their_tries_and_lines_take_turns_until_a_plateau(optimize, model, scripted, db):
    generate(scripted, library=source(speedup=2), inductor=source(speedup=3))
    tiles = replace(bench("compile_error", text="No such name."), text="Idea: tiles\nExpected: 5x")
    replies = [
        *(tiles, call("get_history"), bench(speedup=4, text="Bound by memory.")),  # a gain
        *(bench(speedup=4.05), bench("incorrect")),  # dropped
        *(bench(speedup=2.5), bench(speedup=1), bench(speedup=9, sanitized=RACE)),  # library
        *(bench("incorrect"), bench("incorrect")),  # from nothing
        bench(speedup=20),
    ]
    prices = "--input-price", 1000, "--output-price", 5000
    result = optimize(replies, "--starts", "--tries", 2, *prices, "-o", "k.py")
    assert (len(model.requests), "A plateau: 3 ideas" in result.stderr) == (10, True)
    assert Path("k.py").read_text() == source(speedup=4.05)
    assert "Its origin: model" in result.stdout and "Cost: $1.50" in result.stdout

    def read_opening(request):
        return model.requests[request]["messages"][1]["content"]

    assert source(speedup=3) in read_opening(0) and "The profile of" in read_opening(0)
    assert "which is the kernel to improve:\\nBound by memory." in model.conversation_text(3)
    assert source(speedup=2) in read_opening(5) and len(model.requests[5]["messages"]) == 2
    assert re.search(r"Idea: tiles. Expected: 5x. Trial \w+: No such name.", read_opening(5))
    assert "ModelNew(object)" not in read_opening(8) and "Write a new kernel" in read_opening(8)
    lines = [e.data["line"] for e in transcript(db, result.run_id) if "line" in e.data]
    assert (lines, list_tools(scripted).count("run_profile")) == (
        ["inductor", "library", "new 1"],
        4,
    )

    more = optimize(replies[-1:], "--resume", result.run_id, "--plateau", 4, turns=11)
    assert "20.00x" in more.stdout and source(speedup=4, text="Bound by memory.") in read_opening(
        10
    )


@pytest.mark.parametrize(("gb_per_s", "requests"), [(900, 1), (700, 2), (3000, 2)])
def test_the_search_stops_near_the_limit(optimize, model, scripted, gb_per_s, requests):
    def run(job, *rest, run=scripted.run):
        result = run(job, *rest)
        shape = Timing(1, 2, 2, 2, 2, "faster", throughput=Throughput(gb_per_s, 1000, None, None))
        return replace(
            result, benchmark=result.benchmark and replace(result.benchmark, shapes=[shape])
        )

    scripted.run = run
    result = optimize([bench(speedup=2), bench(speedup=2.1)])
    assert len(model.requests) == requests
    assert ("90% of the memory limit" in result.stderr) == (requests == 1)


def test_a_start_that_does_not_fit_the_models_window_is_left_out(optimize, model, scripted):
    generate(scripted, library=source(speedup=2))
    replies = [refuse(400, "prompt is too long"), bench(speedup=1.5)]
    result = optimize(replies, "--starts", turns=1)
    assert "ModelNew(object)" not in model.conversation_text(1)
    assert "Its origin: library" in result.stdout


@pytest.mark.parametrize(
    ("text", "idea", "expected"),
    [
        ("Idea: fuse it\nExpected: 1.5x", "fuse it", 1.5),
        ("Well.\n- **Idea:** fuse it. **Expected:** ~2×\n", "fuse it", 2),  # noqa: RUF001
        ("**Idea**: use 4 warps\r\nexpected: faster", "use 4 warps", None),
        ("No idea. " + "*" * 10**6, "not stated", None),
    ],
    ids=["plain", "markdown", "no number", "none"],
)
def test_an_idea_is_read_as_models_write_it(text, idea, expected):
    with open_backend() as backend:
        trial = backend.run_tool("run_benchmark", source(speedup=2), reference_code=REFERENCE)
    note = record_idea(TranscriptEntry("assistant", text), trial)
    assert note.data == {"idea": idea, "expected": expected, "speedup": 2}


def test_generate_writes_each_kernel_and_edits_start_from_the_first(cli, scripted):
    generate(scripted, library=source(speedup=2), inductor=source(speedup=3))
    result = cli("generate", "-r", "reference.py", "-o", "starts", "--json")
    written = [path.read_text() for path in sorted(Path("starts").iterdir())]
    assert (result.exit_code, written) == (0, [source(speedup=2), source(speedup=3)])
    with open_backend() as backend:
        base = json.loads(result.stdout)["id"]
        edited = backend.run_tool("run_benchmark", base_trial_id=base, reference_code=REFERENCE)
        refused = backend.call_tool("run_generate", {"problem": "add_one", "kernel_code": "x"})
    assert edited.benchmark.speedup == 2 and "takes no kernel" in refused.content
