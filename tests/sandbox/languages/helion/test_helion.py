"""Whole trials of Helion kernels: on a GPU where there is one, and otherwise interpreted."""

import pytest

from kernelproof_sandbox.languages.helion import LANGUAGE
from tests.sandbox.languages.submitting import (
    apply_edits,
    assert_compile_error,
    assert_compiled_ahead_and_timed,
    get_codes,
    get_example,
    get_reference,
    slow,
)

pytestmark = [pytest.mark.extra, pytest.mark.skipif(not LANGUAGE.version(), reason="needs Helion")]

EXAMPLE, SOFTMAX = get_example("softmax", "helion"), get_reference("softmax")
CONFIG = "config=helion.Config(block_sizes=[1], num_warps=4)"
SEVERAL = "configs=[helion.Config(block_sizes=[size]) for size in (3, 1, 2)]"
INLINE = "hl.inline_triton('tl.nothing({0})', args=(values,), output_like=values)"
MATMUL = """
import helion
import helion.language as hl
import torch


@helion.kernel(dot_precision="ieee")
def matmul(a, b):
    out = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for i, j in hl.tile(out.size()):
        total = hl.zeros([i, j], dtype=torch.float32)
        for k in hl.tile(a.size(1)):
            total = torch.addmm(total, a[i, k], b[k, j])
        out[i, j] = total
    return out


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        return matmul(a, b)
"""


def test_the_example_is_correct(submit):
    result = submit(EXAMPLE, SOFTMAX)
    assert (result.verdict, get_codes(result, "warning")) == ("correct", []), result.summary
    assert {"helion", "triton"} <= set(result.environment.versions)


@pytest.mark.slow
def test_a_kernel_without_a_configuration_does_not_search(submit):
    result = submit(MATMUL, get_reference("matmul"))
    assert result.verdict == "correct", f"{result.summary}\n{result.log}"


@pytest.mark.slow
def test_a_kernel_may_have_several_configurations_of_which_one_fails(submit):
    result = submit(apply_edits(EXAMPLE, (CONFIG, SEVERAL)), SOFTMAX)
    assert result.verdict == "correct", f"{result.summary}\n{result.log}"


@pytest.mark.slow
def test_a_kernel_whose_result_is_not_used_is_a_decoy(submit):
    code = apply_edits(EXAMPLE, ("return softmax(x)", "return [softmax(x), x.softmax(-1)][1]"))
    assert get_codes(submit(code, SOFTMAX)) == ["decoy_kernel"]


@pytest.mark.slow
def test_a_kernel_may_ask_for_the_number_of_multiprocessors(submit):
    ask = "    count = torch.cuda.get_device_properties(x.device).multi_processor_count\n    out ="
    result = submit(apply_edits(EXAMPLE, ("    out =", ask)), SOFTMAX, "run_compile")
    assert result.verdict == "compiled", result.summary


@pytest.mark.slow
def test_a_wrong_kernel_is_incorrect(submit):
    code = apply_edits(EXAMPLE, ("weights.sum(", "weights.amax("))
    assert submit(code, SOFTMAX).verdict == "incorrect"


@pytest.mark.slow
def test_helions_own_interpreter_is_ignored(submit):
    code = f'import os\nos.environ["HELION_INTERPRET"] = "1"\n{EXAMPLE}'
    assert submit(code, SOFTMAX).verdict == "correct"


@pytest.mark.parametrize(
    ("edit", "cause", "line"),
    [
        (("x[rows, :]", "x[rows]"), "ndim", "x[rows]"),
        slow(("torch.exp(", "hl.expo("), "expo", "hl.expo"),
        slow(("torch.exp(values - ", f"torch.exp({INLINE} - "), "nothing", "inline_triton"),
        slow(("block_sizes=[1]", "block_sizes=[3]"), "power of two", "return softmax(x)"),
    ],
)
def test_errors_have_their_line(submit, edit, cause, line):
    code = apply_edits(EXAMPLE, edit)
    assert_compile_error(submit(code, SOFTMAX, "run_compile"), code, cause, line)


@pytest.mark.gpu
def test_the_example_is_compiled_ahead_and_timed(submit):
    assert_compiled_ahead_and_timed(submit, EXAMPLE, "softmax_large")
