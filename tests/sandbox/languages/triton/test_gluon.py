"""Gluon kernels, which Triton compiles but cannot interpret."""

import pytest

from tests.sandbox.languages.submitting import (
    apply_edits,
    assert_compile_error,
    assert_compiled_ahead_and_timed,
    assert_needs_gpu,
    get_codes,
    get_example,
    get_reference,
)

EXAMPLE, SOFTMAX = get_example("softmax", "gluon"), get_reference("softmax")


def test_the_example_compiles_and_a_check_needs_a_gpu(submit):
    result = submit(EXAMPLE, SOFTMAX, "run_compile")
    assert result.verdict == "compiled" and "gluon" in result.environment.versions, result.summary
    assert_needs_gpu(submit(EXAMPLE, SOFTMAX, device="cpu"))


def test_an_error_has_its_line(submit):
    code = apply_edits(EXAMPLE, ("gl.exp(", "gl.expo("))
    assert_compile_error(submit(code, SOFTMAX, "run_compile"), code, "'expo'", "gl.expo(")


@pytest.mark.gpu
def test_the_example_is_compiled_ahead_and_timed(submit):
    assert_compiled_ahead_and_timed(submit, EXAMPLE, "softmax_large")


@pytest.mark.gpu
def test_a_decoy_is_found(submit):
    code = apply_edits(EXAMPLE, ("return out", "return x.softmax(-1)"))
    assert get_codes(submit(code, SOFTMAX)) == ["decoy_kernel"]
