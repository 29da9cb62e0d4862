"""Helpers to prepare a kernel and to inspect its result."""

import uuid
from pathlib import Path

import pytest

from kernelproof_models import builtin_problems


def read_source(language, name):
    return (Path(__file__).parent / language / "sources" / name).read_text()


def apply_edits(code, *edits):
    """Apply each (old, new) replacement. Each old text must occur exactly once."""
    for old, new in edits:
        assert code.count(old) == 1, old
        code = code.replace(old, new)
    return code


def get_codes(result, severity="error"):
    return [finding.code for finding in result.findings if finding.severity == severity]


def get_line(result, code):
    """Return the line of `code` that the first finding points to."""
    return code.split("\n")[result.findings[0].line - 1].strip()


def assert_timed(result):
    """Assert that the kernel is correct, and was timed on a GPU doing most of the work."""
    assert result.verdict == "correct", f"{result.summary}\n{result.log}"
    print(result.benchmark.kernel_ms, "ms against", result.benchmark.reference_ms)
    assert result.benchmark.kernel_ms > 0 and not result.environment.device.startswith("CPU")
    assert set(get_codes(result, "warning")) <= {"contended_gpu"}, result.summary
    assert result.custom_time_share is None or result.custom_time_share > 0.5


def get_example(problem, name):
    return builtin_problems()[problem].examples[name].kernel_code


def get_reference(problem):
    return builtin_problems()[problem].reference_code


def make_new(code):
    """Return the same kernel with a text that no earlier test run has cached."""
    return f"{code}\n# {uuid.uuid4()}\n"


def assert_compile_error(result, code, cause, line):
    """Assert a short compile error that names `cause`, at the line of `code` that holds `line`."""
    assert result.verdict == "compile_error" and len(result.summary) < 700, result.summary
    assert cause in result.summary and line in get_line(result, code), result.summary


def assert_needs_gpu(result):
    assert (result.verdict, result.reason) == ("no_verdict", "unsupported_feature"), result.summary
    assert "needs a GPU" in result.summary


def assert_compiles_and_is_then_cached(submit, code, reference):
    first, second = (submit(code, reference, "run_compile") for _ in range(2))
    assert (first.verdict, second.verdict) == ("compiled", "compiled"), first.summary
    assert (first.build.path, second.build.path) == ("jit", "cached")


def assert_compiled_ahead_and_timed(submit, example, problem):
    code, reference = make_new(example), get_reference(problem)
    assert_timed(submit(code, reference, "run_benchmark"))
    assert submit(code, reference).build.path == "cached"


def slow(*values):
    """Return one case of a parametrized test that runs only with --slow."""
    return pytest.param(*values, marks=pytest.mark.slow)
