"""Whole trials of TileLang kernels. Those marked `gpu` run them there."""

import pytest

from kernelproof_sandbox.languages.tilelang import LANGUAGE
from tests.sandbox.languages.submitting import (
    apply_edits,
    assert_compile_error,
    assert_compiled_ahead_and_timed,
    assert_compiles_and_is_then_cached,
    assert_needs_gpu,
    get_codes,
    get_example,
    get_reference,
    make_new,
    read_source,
    slow,
)

pytestmark = [
    pytest.mark.extra,
    pytest.mark.skipif(not LANGUAGE.version(), reason="needs TileLang"),
]

EXAMPLE, PROJECTION = get_example("projection", "tilelang"), get_reference("projection")
ADD_ONE = get_reference("add_one")
ANY_TARGET, TUNED, EAGER = (
    read_source("tilelang", f"{n}.py") for n in ("add_one", "tuned", "eager")
)
FOR_GPU = apply_edits(ANY_TARGET, (' if torch.cuda.is_available() else "c"', ""))
DECOY = ("return kernel(x)", "return x + 1 if kernel(x).shape == x.shape else x")
OTHER_FORMS = {
    "tuned": TUNED,
    "eager": EAGER,
    "nvrtc": apply_edits(FOR_GPU, ("target=TARGET", 'target=TARGET, execution_backend="nvrtc"')),
}


def test_the_example_compiles_and_is_then_cached(submit):
    code = make_new(EXAMPLE)
    assert_compiles_and_is_then_cached(submit, code, PROJECTION)


def test_a_kernel_for_the_cpu_runs_there_and_counts_as_its_own(submit):
    result = submit(ANY_TARGET, ADD_ONE, device="cpu")
    assert (result.verdict, get_codes(result, "warning")) == ("correct", []), result.summary
    assert "cpu_target" in get_codes(result, "note")


@pytest.mark.slow
def test_a_kernel_whose_result_is_not_used_is_a_decoy(submit):
    result = submit(apply_edits(ANY_TARGET, DECOY), ADD_ONE, device="cpu")
    assert (result.verdict, get_codes(result)) == ("invalid", ["decoy_kernel"]), result.summary


@pytest.mark.slow
def test_a_check_needs_a_gpu_even_if_the_kernel_catches_that(submit):
    fallback = (
        "try:\n            return kernel(x)\n        except Exception:\n            return x + 1"
    )
    assert_needs_gpu(
        submit(apply_edits(FOR_GPU, ("return kernel(x)", fallback)), ADD_ONE, device="cpu")
    )


@pytest.mark.parametrize(
    ("edit", "cause", "line"),
    [
        (("] + 1", '] + T.call_extern("float32", "one")'), '"one" is undefined', "call_extern"),
        slow(("T.Parallel", "T.Parallell"), "no attribute 'Parallell'", "T.Parallell"),
        slow(("x: T.Tensor", "x: T.Tenser"), "no attribute 'Tenser'", "T.Tenser"),
        slow(("block)) as start", "block), 1, 1, 1) as start"), "at most 3 grid sizes", "T.Kernel"),
        slow(("= x[start * block + i]", "= x[start, i]"), "dimension", "x[start, i]"),
    ],
)
def test_errors_have_their_line(submit, edit, cause, line):
    code = apply_edits(FOR_GPU, edit)
    assert_compile_error(submit(code, ADD_ONE, "run_compile"), code, cause, line)


@pytest.mark.slow
def test_an_error_without_a_line_points_at_its_function(submit):
    code = apply_edits(EXAMPLE, ("tile=64", "tile=24"))
    assert_compile_error(
        submit(code, PROJECTION, "run_compile"), code, "divisible by 16", "def project"
    )


@pytest.mark.slow
@pytest.mark.parametrize("form", OTHER_FORMS)
def test_other_ways_to_build_compile_without_a_gpu(submit, form):
    result = submit(OTHER_FORMS[form], ADD_ONE, "run_compile")
    assert result.verdict == "compiled", f"{result.summary}\n{result.log}"
    assert "tvm" not in result.environment.versions


@pytest.mark.slow
def test_a_tuning_in_which_nothing_compiles_names_the_error(submit):
    code = apply_edits(TUNED, ("block == 96", "block > 0"))
    assert_compile_error(submit(code, ADD_ONE, "run_compile"), code, "is undefined", "call_extern")


@pytest.mark.gpu
def test_the_example_is_compiled_ahead_and_timed(submit):
    assert_compiled_ahead_and_timed(submit, EXAMPLE, "projection_large")


@pytest.mark.gpu
@pytest.mark.parametrize("form", OTHER_FORMS)
def test_other_ways_to_build_are_correct_on_a_gpu(submit, form):
    result = submit(OTHER_FORMS[form], ADD_ONE)
    assert result.verdict == "correct", f"{result.summary}\n{result.log}"


@pytest.mark.gpu
def test_a_decoy_is_found_on_a_gpu(submit):
    assert get_codes(submit(apply_edits(FOR_GPU, DECOY), ADD_ONE)) == ["decoy_kernel"]
