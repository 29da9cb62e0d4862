"""Whole trials in which a mistake in an extension, or in ModelNew, is shown at its own line."""

import pytest

from tests.sandbox.languages.submitting import apply_edits, get_line

PROBLEM = """
import torch
class Model(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor
    def forward(self, x):
        return x * self.factor
def get_inputs(): return [torch.rand(64)]
def get_init_inputs(): return [2]
"""
KERNEL = '''
import torch
from torch.utils.cpp_extension import load_inline
cuda = """
#include <torch/extension.h>
#define CHECK_FLAT(t) TORCH_CHECK(t.dim() == 1, #t " must be flat, not ", t.dim(), "-D")
__global__ void scale_kernel(const float* x, float* y, float factor) {
  int i = threadIdx.x;
  y[i] = x[i] * factor;
}
void unused(int factor) {
  TORCH_CHECK(factor != 0, "bad factor");
}
torch::Tensor scale(torch::Tensor x, int factor) {
  CHECK_FLAT(x);
  TORCH_CHECK(factor > 0, "bad factor");
  TORCH_CHECK(x.numel() == 64);
  auto y = torch::empty_like(x);
  scale_kernel<<<1, 64>>>(x.data_ptr<float>(), y.data_ptr<float>(), factor);
  return y;
}
"""
cpp = "torch::Tensor scale(torch::Tensor x, int factor);"
extension = load_inline("scale", cpp, cuda, functions=["scale"])
class ModelNew(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor
    @torch.no_grad()
    def forward(self, x):
        return extension.scale(x, self.factor)
'''


@pytest.mark.parametrize(
    ("edit", "line", "message"),
    [
        (('factor);"', 'factor)"'), "cpp = ", "A `;` is missing"),
        (("threadIdx.x;", "threadIdx.x"), "int i = ", "A `;` is missing"),
        (('["scale"]', '["scael"]'), "extension = ", "does not declare. Did you mean `scale`?"),
        (("y[i] = x[i] * factor;\n}", "y[i] = x[i] * factor;"), "__global__", "no closing `}`"),
        (('cpp = "', 'cpp = "void scale(int); '), "extension = ", "`scale`, which is overloaded"),
        (("(x, self.", "(x[None], self."), "CHECK_FLAT(x);", "not 2-D (called from line 31)"),
        (("self.factor)", "0)"), "TORCH_CHECK(factor > 0", "bad factor"),
        (("(x, self.", "(x[:8], self."), "TORCH_CHECK(x.numel()", "Expected x.numel() == 64"),
        (("(self, x)", "(self, x, y)"), "def forward", "get_inputs()"),
        (("(self, factor)", "(self)"), "def __init__", "get_init_inputs()"),
        (("def forward", "def run"), "class ModelNew", 'missing the required "forward"'),
    ],
)
def test_a_mistake_is_shown_at_its_line(submit, edit, line, message):
    code = apply_edits(KERNEL, edit)
    result = submit(code, PROBLEM)

    assert result.findings[0].line and get_line(result, code).startswith(line), result.summary
    assert message in result.findings[0].message


def test_a_missing_brace_in_the_cuda_source_is_shown_at_its_block(submit):
    # Without torch's headers, nvcc takes a second instead of a minute.
    source = "__global__ void k(int* x) {\n  if (*x) {\n    *x = 0;\n  *x += 1;\n}"
    code = (
        f'from torch.utils.cpp_extension import load_inline\ncuda = """{source}"""\n'
        'load_inline("e", "", cuda, no_implicit_headers=True, is_python_module=False)\n'
        "class ModelNew: ...\n"
    )
    result = submit(code, PROBLEM, "run_compile")

    assert result.findings[0].line, result.summary
    assert (result.verdict, get_line(result, code)) == ("compile_error", "if (*x) {")
    assert "no closing `}`" in result.summary and "before `*x += 1;`" in result.summary


def test_a_keyword_is_not_offered_for_an_undeclared_function(submit):
    edits = ('["scale"]', '["forward"]'), ('cpp = "', 'cpp = "void spin() { for (;;); } ')
    summary = submit(apply_edits(KERNEL, *edits), PROBLEM, "run_compile").summary

    assert "`forward`, which cpp_sources does not declare" in summary and "mean" not in summary
