"""Fixtures that run a kernel through a whole trial."""

import threading

import pytest

from kernelproof_models import builtin_problems
from kernelproof_sandbox.protocol import Job, Options
from kernelproof_sandbox.worker import first_pass, trial


@pytest.fixture(scope="session")
def submit(executor):
    def submit(code, reference, tool="run_correctness", files=None, on=executor, **options):
        options = Options(**{"seed": 1, "num_checks": 2} | options)
        job = Job(tool, code, reference, options, files=files or {})
        return on.run(job, lambda *_: None, threading.Event())

    return submit


@pytest.fixture(scope="session")
def submit_example(submit):
    def submit_example(problem_name, example_name, tool="run_correctness", sizes="", **options):
        problem = builtin_problems()[problem_name]
        example = problem.examples[example_name]
        reference = f"{problem.reference_code}\n{sizes}\n"
        return submit(example.kernel_code, reference, tool, example.files, **options)

    return submit_example


@pytest.fixture
def compiling_ahead(monkeypatch, has_gpu):
    """Makes trials compile ahead even without a GPU, and gives a busy machine the time for it."""

    def discover_and_build(context):
        first_pass.discover_and_build(context)
        first_pass.compile_ahead(context)

    if not has_gpu:
        monkeypatch.setattr(trial, "discover_and_build", discover_and_build)
    monkeypatch.setattr(first_pass, "_AHEAD_S", 60.0)
