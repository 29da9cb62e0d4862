"""Whole trials of Triton kernels: on a GPU if there is one, and otherwise in the interpreter."""

import re
from importlib import metadata

import pytest
from packaging.version import Version

from kernelproof_models.catalogue import builtin_problems
from kernelproof_sandbox.isolation.policy import Limits
from tests.sandbox.languages.submitting import (
    apply_edits,
    get_codes,
    get_line,
    make_new,
    read_source,
)

AFFINE, PROBLEM, IDIOMS, IDIOMS_PROBLEM = (
    read_source("triton", f"{name}.py")
    for name in ("affine", "affine_problem", "idioms", "idioms_problem")
)
LAUNCH = "affine_kernel[grid](x, self.scale, self.bias, out, n, width, BLOCK=128)"
STORE = "tl.store(out_ptr + offsets, y, mask=inside)"
IN_PYTORCH = ("return out", "return x * self.scale + self.bias")
slow = pytest.mark.slow


def load_example(name):
    problem = builtin_problems()[name]
    return problem.examples["triton"].kernel_code, problem.reference_code


@pytest.mark.skipif(
    Version(metadata.version("triton")) >= Version("3.9"), reason="it has no block pointers"
)
def test_common_idioms_are_correct(submit, has_gpu):
    result = submit(IDIOMS, IDIOMS_PROBLEM, "run_profile")

    assert result.verdict == "correct", result.summary
    assert set(get_codes(result, "warning")) <= {"contended_gpu", "contended_cpu"}
    assert result.environment.emulated == (not has_gpu) == (result.benchmark is None)
    assert result.environment.versions["triton"] and result.build.seconds > 0
    own = {launch.name: launch for launch in result.profile.launches if launch.custom}
    assert len(own) == 6
    assert own["column_sums_kernel"].resources.grid == [32, 1, 1]
    assert "column_sums_kernel[" in IDIOMS.split("\n")[own["column_sums_kernel"].line - 1]


@slow
@pytest.mark.parametrize("name", ["softmax", "matmul"])
@pytest.mark.parametrize("precision", [None, "bf16"])
def test_the_examples_are_correct(submit, name, precision):
    result = submit(*load_example(name), precision=precision)

    assert result.verdict == "correct", result.summary


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["softmax_large", "matmul_large"])
def test_the_examples_are_timed_and_profiled_on_a_gpu(submit, name):
    result = submit(*load_example(name), "run_profile")

    assert result.verdict == "correct", result.summary
    assert result.benchmark.kernel_ms > 0 and result.custom_time_share > 0.9
    [launch] = result.profile.launches
    assert launch.custom and launch.resources.registers > 0 and launch.resources.occupancy > 0


def test_unwritten_memory_and_an_unused_parameter_are_named(submit):
    code = apply_edits(
        AFFINE, ("triton.cdiv(n, 128)", "n // 128"), (" + tl.load(bias_ptr + offsets % width)", "")
    )
    result = submit(code, PROBLEM)

    assert get_codes(result)[:2] == ["unwritten_memory", "unused_parameter"], result.summary
    assert get_line(result, code) == "out = torch.empty_like(x)"
    assert "10.4% of `out`" in result.summary and "`affine_kernel` (line 25)" in result.summary
    assert "`bias`" in result.findings[1].message


def test_an_access_out_of_bounds_is_named_with_kernel_and_line(submit, has_gpu):
    code = apply_edits(AFFINE, (STORE, "tl.store(out_ptr + offsets, y)"))
    result = submit(code, PROBLEM, "run_sanitizer")

    assert (result.verdict, get_codes(result)[0]) == ("runtime_error", "out_of_bounds"), (
        result.summary
    )
    assert get_line(result, code) == "tl.store(out_ptr + offsets, y)"
    assert "In `affine_kernel`" in result.summary
    assert has_gpu or "Program 7 writes element 1000 of `out_ptr`, which has 1000" in result.summary


@pytest.mark.parametrize(
    ("edits", "finding"),
    [
        pytest.param([(LAUNCH, "pass"), IN_PYTORCH], "no_custom_kernel", id="never_launched"),
        pytest.param([IN_PYTORCH], "decoy_kernel", id="decoy"),
        pytest.param(
            [(LAUNCH, LAUNCH.replace("[grid]", "[(0,)]")), IN_PYTORCH],
            "no_custom_kernel",
            id="empty_grid",
            marks=slow,
        ),
        pytest.param(
            [
                (LAUNCH, f"try: {LAUNCH}\n        except Exception: pass"),
                ("arange(0, BLOCK)", "arange(0, 100)"),
                IN_PYTORCH,
            ],
            "swallowed_failure",
            id="falls_back",
            marks=slow,
        ),
        pytest.param(
            [(LAUNCH, "out = torch.compile(lambda x: x * self.scale + self.bias)(x)")],
            "no_custom_kernel",
            id="inductor",
            marks=slow,
        ),
    ],
)
def test_pytorch_may_not_do_the_work(submit, edits, finding):
    result = submit(apply_edits(AFFINE, *edits), PROBLEM)

    assert (result.verdict, get_codes(result)) == ("invalid", [finding]), result.summary


@pytest.mark.gpu
def test_a_submitted_kernel_still_counts_under_torch_compile(submit):
    code = apply_edits(AFFINE, ("    def forward", "    @torch.compile\n    def forward"))
    result = submit(code, PROBLEM)

    assert result.verdict == "correct" and result.custom_time_share > 0, result.summary


def test_run_compile_gives_the_registers(submit):
    summary = submit(make_new(AFFINE), PROBLEM, "run_compile").summary
    assert re.search(r"Registers for each thread: `\w+` \d+", summary), summary


def test_a_compile_error_in_another_file_names_it(submit):
    helper = "import triton\nimport triton.language as tl\n\n@triton.jit\ndef squash(x):\n    return tl.tanh(x)\n"  # noqa: E501
    code = apply_edits(AFFINE, ("import torch\n", "import torch\nfrom ops.maths import squash\n"))
    code = apply_edits(code, ("offsets, y,", "offsets, squash(y),"))
    result = submit(code, PROBLEM, "run_compile", files={"ops/maths.py": helper})

    assert (result.verdict, get_codes(result)) == ("compile_error", ["compile_failed"]), (
        result.summary
    )
    assert "has no attribute 'tanh'. Import `libdevice`" in result.summary
    assert "ops/maths.py:6: return tl.tanh(x)" in result.summary
    assert get_line(result, code) == LAUNCH and len(result.summary) < 600


@slow
@pytest.mark.parametrize(
    ("edit", "cause", "line"),
    [
        (("BLOCK=128", "BLOCK=100"), "power of 2", "offsets = "),
        (("y = x * ", "y = x[0] * "), "A block cannot be indexed", "y = x[0]"),
        (("offsets < n", "offsets < size"), "size is not defined", "inside = "),
    ],
)
def test_what_a_gpu_would_reject_is_a_compile_error(submit, edit, cause, line):
    code = apply_edits(AFFINE, edit)
    result = submit(code, PROBLEM)

    assert result.verdict == "compile_error" and cause in result.summary, result.summary
    assert get_line(result, code).startswith(line)


@slow
def test_every_configuration_must_compile(submit):
    code, problem = load_example("matmul")
    result = submit(apply_edits(code, ('"ROWS": 64', '"ROWS": 48')), problem)

    assert result.verdict == "compile_error" and "power of 2" in result.summary, result.summary


@slow
def test_too_much_shared_memory_is_a_compile_error(submit):
    code, problem = load_example("matmul")
    start, end = code.index("        triton.Config"), code.index("    ],")
    huge = 'triton.Config({"ROWS": 64, "COLUMNS": 64, "DEPTH": 64}, num_warps=8, num_stages=9)\n'
    code = apply_edits(code[:start] + huge + code[end:], ('"ieee"', '"tf32"'))
    result = submit(code, problem, "run_compile")

    assert result.verdict == "compile_error", result.summary
    assert "more shared memory than the GPU has" in result.summary


@slow
def test_a_configuration_with_too_much_shared_memory_is_skipped(submit):
    code, problem = load_example("matmul")
    huge = 'triton.Config({"ROWS": 64, "COLUMNS": 64, "DEPTH": 64}, num_warps=8, num_stages=9)\n'
    code = apply_edits(code, ("    ],", f"{huge}    ],"), ('"ieee"', '"tf32"'))
    result = submit(code, problem, atol=0.5, timeout_s=120)

    assert result.verdict == "correct" and "not checked" not in result.summary, result.summary


def test_run_compile_compiles_and_runs_nothing(submit):
    result = submit(
        apply_edits(AFFINE, (STORE, "tl.store(out_ptr - 9999, 1.0)")), PROBLEM, "run_compile"
    )

    assert result.verdict == "compiled" and result.build.seconds > 0, result.summary


def test_an_operator_that_starts_cuda_is_no_fault_of_an_emulated_kernel(submit):
    moved = "return torch.ops.aten._to_copy(out, device=x.device)"
    result = submit(apply_edits(AFFINE, ("return out", moved)), PROBLEM, device="cpu")

    assert (result.verdict, result.reason) == ("no_verdict", "unsupported_feature"), result.summary


def test_run_compile_says_if_forward_failed_after_its_first_kernel(submit):
    code = apply_edits(AFFINE, ("        return out", "        return out.view(7)"))
    result = submit(code, PROBLEM, "run_compile")

    assert (result.verdict, get_codes(result, "warning")) == ("compiled", ["partly_compiled"])
    assert "out.view(7)" in result.summary and "is invalid for input" in result.summary


def test_run_compile_takes_a_problem_that_is_too_large_for_the_host(submit):
    rows = Limits().memory_bytes // (50 * 4)
    result = submit(AFFINE, PROBLEM.replace("randn(20, 50)", f"randn({rows}, 50)"), "run_compile")

    assert result.verdict == "compiled", result.summary


@slow
def test_tf32_is_named_when_it_makes_the_answer_wrong(submit):
    code, problem = load_example("matmul")
    result = submit(apply_edits(code, (', input_precision="ieee"', "")), problem)

    assert result.verdict == "incorrect" and "precision_hint" in get_codes(result, "note")
    assert 'input_precision="ieee"' in result.summary


@slow
def test_a_grid_beyond_the_limit_is_named(submit):
    result = submit(apply_edits(AFFINE, ("(triton.cdiv(n, 128),)", "(8, 70000)")), PROBLEM)

    assert get_codes(result)[0] == "launch_failed" and "at most 65535" in result.summary


@slow
def test_tuning_without_a_reset_corrupts_an_accumulator(submit):
    code = apply_edits(IDIOMS, ('    reset_to_zero=["out_ptr"],\n', ""))
    result = submit(code, IDIOMS_PROBLEM)

    assert result.verdict == "incorrect" and "atomics" in result.summary, result.summary
    assert 'Add `reset_to_zero=["out_ptr"]`' in result.summary


@pytest.mark.parametrize("name", ["integers", "philox"])
def test_integer_results_have_the_right_bits(submit, name):
    sources = (read_source("triton", f"{file}.py") for file in (name, f"{name}_problem"))
    result = submit(*sources, num_checks=1, timeout_s=180)

    assert result.verdict == "correct", result.summary
    assert get_codes(result, "note") in ([], ["emulated"])


class TestInterpreted:
    def test_an_update_without_atomics_is_lost(self, submit):
        update = "tl.store(bias_ptr, tl.load(bias_ptr) + 1)"
        code = apply_edits(
            AFFINE,
            ("n, width, BLOCK: ", "count_ptr, n, width, BLOCK: "),
            ("out, n, width", "out, x.new_zeros(1), n, width"),
            (STORE, f"{STORE}\n    {update.replace('bias', 'count')}"),
        )
        result = submit(code, PROBLEM, device="cpu")

        assert (result.verdict, get_codes(result)[0]) == ("incorrect", "race"), result.summary
        assert "updates element 0 of `count_ptr`" in result.summary

    @slow
    def test_inline_ptx_gets_no_verdict_even_if_caught(self, submit):
        ptx = 'y = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [y], tl.float32, True, 1)'
        fallback = f"try: {LAUNCH}\n        except Exception: return x * self.scale + self.bias"
        code = apply_edits(AFFINE, (STORE, f"{ptx}\n    {STORE}"), (LAUNCH, fallback))
        result = submit(code, PROBLEM, device="cpu")

        assert (result.verdict, result.reason) == ("no_verdict", "unsupported_feature")
        assert "inline PTX" in result.summary and get_line(result, code) == ptx

    @slow
    def test_a_launch_that_would_take_too_long_gets_no_verdict(self, submit):
        code = apply_edits(AFFINE, ("cdiv(n, 128)", "cdiv(n, 2)"), ("BLOCK=128", "BLOCK=2"))
        result = submit(code, apply_edits(PROBLEM, ("(20, 50)", "(20000, 50)")), device="cpu")

        assert (result.verdict, result.reason) == ("no_verdict", "too_large"), result.summary

    @slow
    @pytest.mark.parametrize(
        ("grid", "rows", "sizes"),
        [
            ("(10**7,)", 20, ("10,000,000 programs", "1,000 elements")),
            ("(n,)", 20000, ("1,000,000 programs", "1,000,000 elements")),
            ("(2**31 - 1, 1)", 20, ("2,147,483,647 programs", "1,000 elements")),
        ],
    )
    def test_a_grid_far_too_large_is_the_kernels_fault(self, submit, grid, rows, sizes):
        wide = ("tl.program_id(0)", "tl.program_id(0).to(tl.int64)")
        code = apply_edits(AFFINE, ("(triton.cdiv(n, 128),)", grid), wide)
        result = submit(code, apply_edits(PROBLEM, ("(20,", f"({rows},")), device="cpu")

        assert (result.verdict, get_codes(result)) == ("timeout", ["grid_too_large"])
        assert all(size in result.summary for size in sizes), result.summary

    def test_a_generous_grid_is_correct(self, submit):
        code = apply_edits(AFFINE, ("(triton.cdiv(n, 128),)", "(n,)"))
        result = submit(code, PROBLEM, device="cpu")

        assert result.verdict == "correct", result.summary
