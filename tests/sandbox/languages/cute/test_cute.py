"""Whole trials of CuTe DSL kernels. Those marked `gpu` run them there."""

import pytest

from kernelproof_sandbox.languages.cute import LANGUAGE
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
    pytest.mark.skipif(not LANGUAGE.version(), reason="needs CuTe DSL"),
]

EXAMPLE, KERNEL = get_example("softmax", "cute"), read_source("cute", "add_one.py")
ADD_ONE = get_reference("add_one")
CALL = "cute.compile(add_one, *tensors)(*tensors)"
FORMS = {
    name: apply_edits(KERNEL, *edits)
    for name, edits in {
        "compiled": [],
        "direct": [(CALL, "add_one(*tensors)")],
        "torch tensors": [
            (CALL, "add_one(x, out)"),
            ("add_one(x: cute.Tensor, out: cute.Tensor)", "add_one(x, out)"),
        ],
        "executor": [(CALL, "cute.compile(add_one, *tensors).to(0)(*tensors)")],
        "tvm-ffi": [
            ("assumed_align=16", "enable_tvm_ffi=True"),
            (CALL, 'cute.compile(add_one, *tensors, options="--enable-tvm-ffi")(x, out)'),
        ],
        "asks about the GPU": [
            ("assumed_align=16", "assumed_align=256"),
            (CALL, f"assert cutlass.utils.HardwareInfo().get_max_active_clusters(2) > 1; {CALL}"),
        ],
    }.items()
}


def test_the_example_compiles_and_is_then_cached(submit):
    code = make_new(EXAMPLE)
    assert_compiles_and_is_then_cached(submit, code, get_reference("softmax"))


def test_a_check_needs_a_gpu(submit):
    result = submit(KERNEL, ADD_ONE, device="cpu")
    assert_needs_gpu(result)
    assert "`add_one_kernel`" in result.summary


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_call_is_cached_and_seen(submit, form):
    code = make_new(FORMS[form])
    assert_compiles_and_is_then_cached(submit, code, ADD_ONE)
    result = submit(code, ADD_ONE, device="cpu")
    assert_needs_gpu(result)
    assert "`add_one_kernel`" in result.summary


@pytest.mark.slow
def test_a_call_of_the_driver_is_not_blamed_on_the_kernel(submit, has_gpu):
    if has_gpu:
        pytest.skip("needs a host without a driver")
    code = f"{KERNEL}\nfrom cuda.bindings import driver\ndriver.cuInit(0)\n"
    assert_needs_gpu(submit(code, ADD_ONE, "run_compile"))


STORE = "out[i] = x[i] + cutlass.Float32(1)"


@pytest.mark.parametrize(
    ("edit", "cause", "line"),
    [
        ((STORE, "return"), "Early exit (return) is not allowed", "return"),
        slow(("x[i] +", "x[i, 0, 0] +"), "weakly congruent", "x[i, 0, 0]"),
        slow(("x[i] +", "y[i] +"), "name 'y' is not defined", "y[i]"),
        slow(("cutlass.Float32(1)", "cute.one()"), "no attribute 'one'", "cute.one()"),
        slow(("cute.runtime import", "cute.run import"), "No module named", "cute.run import"),
        slow(
            (STORE, "cute.arch.alloc_tmem(32, cute.arch.alloc_smem(cutlass.Int32, 1))"),
            "unsupported operation",
            "@cute.kernel",
        ),
    ],
)
def test_errors_have_their_line(submit, edit, cause, line):
    code = apply_edits(KERNEL, edit)
    assert_compile_error(submit(code, ADD_ONE, "run_compile", device="cpu"), code, cause, line)


@pytest.mark.slow
def test_wrong_arguments_of_a_call_are_no_compile_error(submit):
    code = apply_edits(KERNEL, (")(*tensors)", ")(tensors[0])"))
    assert submit(code, ADD_ONE, "run_compile").verdict == "runtime_error"


@pytest.mark.slow
def test_a_tensors_address_is_read_from_its_packed_argument():
    import torch
    from cutlass.cute.runtime import from_dlpack

    from kernelproof_sandbox.languages.cute.launches import _read_addresses

    tensor = torch.zeros(4, 8)[1:]
    wrapped = from_dlpack(tensor).mark_layout_dynamic()
    assert list(_read_addresses(wrapped.__c_pointers__())) == [tensor.data_ptr()]


@pytest.mark.gpu
def test_the_example_is_compiled_ahead_and_timed(submit):
    assert_compiled_ahead_and_timed(submit, EXAMPLE, "softmax_large")


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_call_is_correct_on_a_gpu(submit, form):
    result = submit(FORMS[form], ADD_ONE)
    assert result.verdict == "correct", f"{result.summary}\n{result.log}"


@pytest.mark.gpu
def test_a_decoy_is_found_on_a_gpu(submit):
    code = apply_edits(KERNEL, ("return out", "return x + 1"))
    assert get_codes(submit(code, ADD_ONE)) == ["decoy_kernel"]
