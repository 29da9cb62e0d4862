"""Triton compiles before the trial holds a GPU, into a cache entry that is one kernel's alone."""

import uuid

import pytest

from kernelproof_sandbox.worker import first_pass
from tests.sandbox.languages.submitting import apply_edits, read_source

TUNED, PROBLEM = read_source("triton", "tuned.py"), read_source("triton", "tuned_problem.py")
FORWARD = "        return Square.apply(x)"
CACHE_FILE = 'import os\nSAVED = os.path.expanduser("~/.jit-cache")\n'


@pytest.fixture
def submit_new(submit, compiling_ahead):
    """No earlier test run has cached its kernels."""
    mark = f"\n# {uuid.uuid4()}\n"
    return lambda code, **options: submit(code + mark, PROBLEM, **options)


def test_no_configuration_is_compiled_again_and_a_trial_cannot_change_the_entry(submit_new):
    spoil = """        y = Square.apply(x)
        if x.any():
            open(SAVED, "w").write("spoilt")
        return y"""
    code = CACHE_FILE + apply_edits(TUNED, (FORWARD, spoil))
    first, second = submit_new(code), submit_new(code, seed=2)

    assert (first.verdict, second.verdict) == ("correct", "correct"), first.summary
    assert (first.build.path, second.build.path) == ("jit", "cached")


@pytest.mark.slow
def test_what_a_kernel_writes_into_its_entry_reaches_no_other(submit_new):
    look = "assert 'a message' not in open(SAVED).read()\n"
    write = "open(SAVED, 'a').write('a message\\n')\n"
    in_forward = "        {}" + FORWARD
    writer = CACHE_FILE + apply_edits(TUNED, (FORWARD, in_forward.format(write)))
    reader = CACHE_FILE + apply_edits(TUNED, (FORWARD, in_forward.format(look)))

    assert [submit_new(code).verdict for code in (writer, reader)] == ["correct", "correct"]


@pytest.mark.slow
def test_a_model_that_is_slow_on_the_cpu_is_left_to_compile_later(submit_new, monkeypatch):
    monkeypatch.setattr(first_pass, "_AHEAD_S", 2.0)
    wait = "        if not x.any():\n            __import__('time').sleep(600)\n"
    result = submit_new(apply_edits(TUNED, (FORWARD, wait + FORWARD)), timeout_s=600)

    assert (result.verdict, result.build.path) == ("correct", "jit"), result.summary
    assert result.build.seconds < 300
