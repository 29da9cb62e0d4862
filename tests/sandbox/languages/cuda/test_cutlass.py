"""CUTLASS's headers in `load_inline`."""

import contextlib

import pytest

from kernelproof_sandbox.build import toolchain
from kernelproof_sandbox.worker.executor import LocalExecutor
from tests.sandbox.languages.submitting import (
    apply_edits,
    assert_timed,
    get_codes,
    get_example,
    get_line,
    get_reference,
)

pytestmark = pytest.mark.extra
needs_cutlass = pytest.mark.skipif(not toolchain.find_cutlass(), reason="needs CUTLASS")

EXAMPLE, MATMUL = get_example("matmul", "cutlass"), get_reference("matmul")


@needs_cutlass
def test_only_a_source_that_includes_cutlass_depends_on_it():
    found = toolchain.find_toolchain()
    plain, using = (found.environment(True, [text]) for text in ("int cute;", EXAMPLE))
    assert plain == found.environment(True) != using
    assert all(str(folder) in using["CPLUS_INCLUDE_PATH"] for folder in found.cutlass.includes)
    assert (found.cutlass.includes[0] / "cute/tensor.hpp").is_file()


@needs_cutlass
@pytest.mark.slow
@pytest.mark.parametrize("build", ["auto", "stock"])
def test_the_example_compiles(submit, build):
    result = submit(EXAMPLE, MATMUL, "run_compile", build=build)
    assert result.verdict == "compiled", result.summary


@needs_cutlass
@pytest.mark.slow
def test_an_error_has_its_line(submit):
    code = apply_edits(EXAMPLE, ("Status::kSuccess", "Status::kFine"))
    result = submit(code, MATMUL, "run_compile")
    assert result.verdict == "compile_error" and "kFine" in get_line(result, code), result.summary


@pytest.mark.slow
def test_a_check_needs_a_gpu(submit):
    result = submit(EXAMPLE, MATMUL, device="cpu")
    assert (result.reason, "CUTLASS" in result.summary) == ("unsupported_feature", True)


@pytest.mark.slow
def test_missing_headers_give_the_command(submit, cache_dir, monkeypatch):
    monkeypatch.setattr(toolchain, "find_cutlass", lambda: None)
    with contextlib.closing(LocalExecutor(cache_dir)) as executor:
        result = submit(EXAMPLE, MATMUL, "run_compile", on=executor)
    assert result.reason == "missing_toolchain" and "kernelproof[cutlass]" in result.summary


@needs_cutlass
@pytest.mark.gpu
def test_the_example_is_timed_and_its_kernel_is_its_own(submit):
    result = submit(EXAMPLE, get_reference("matmul_large"), "run_benchmark")
    assert_timed(result)
    assert "library_calls_only" not in get_codes(result, "note")
