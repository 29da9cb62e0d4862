"""Whole trials of kernels that turn off the implicit headers and take tensors as addresses.

Their unused macros must not disturb the code that a build adds.
"""

import pytest

from kernelproof_sandbox.build.toolchain import find_cuda
from tests.sandbox.languages.submitting import apply_edits, get_codes, get_line

needs_nvcc = pytest.mark.skipif(not find_cuda(), reason="needs nvcc")

PROBLEM = """import torch
class Model(torch.nn.Module):
    def forward(self, x): return 2 * x
def get_inputs(): return [torch.randn(300)]
def get_init_inputs(): return []
"""
KERNEL = '''import ctypes
import torch
from torch.utils.cpp_extension import load_inline

CUDA = """
#include <cuda_runtime.h>
#include <cstdint>
#define address(p) none
#define argument(p) none
#define launch(p) none
__global__ void twice_kernel(const float* x, uintptr_t y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) ((float*)y)[i] = 2 * x[i];
}
extern "C" void twice(uintptr_t x, uintptr_t y, int n, uintptr_t stream) {
  twice_kernel<<<(n + 127) / 128, 128, 0, (cudaStream_t)stream>>>((const float*)x, y, n);
}
"""
CPP = """
#include <pybind11/pybind11.h>
extern "C" void twice(uintptr_t x, uintptr_t y, int n, uintptr_t stream);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
"""
ext = load_inline("bare", CPP, CUDA, no_implicit_headers=True)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        ext.twice(x.data_ptr(), y.data_ptr(), x.numel(), torch.cuda.current_stream().cuda_stream)
        return y
'''
MODULE = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }\n'
PYBIND11 = "#include <pybind11/pybind11.h>"
WITH_CTYPES = """True, is_python_module=False)
ext = ctypes.CDLL(ext)
ext.twice.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int, ctypes.c_size_t]"""
STYLES = {
    "own module": [],
    "functions": [
        (MODULE, ""),
        ("True)", 'True, functions=["twice"], with_pytorch_error_handling=False)'),
    ],
    "torch in C++ only": [
        (MODULE, ""),
        (PYBIND11, "#include <torch/extension.h>"),
        ("True)", 'True, functions=["twice"])'),
    ],
    "torch in CUDA only": [("#include <cstdint>", "#include <torch/types.h>")],
    "CUDA's runtime in C++": [(PYBIND11, f"{PYBIND11}\n#include <cuda_runtime.h>")],
    "module in CUDA": [
        ('"bare", CPP, CUDA', '"bare", "", CUDA + CPP'),
        ("#include <cstdint>", "#include <cstdint>\n#include <cuda_fp16.h>\n__half unused;"),
    ],
    "ctypes": [('"bare", CPP', '"bare", ""'), ("True)", WITH_CTYPES)],
}


def check(run_trial, *edits):
    code = apply_edits(KERNEL, *edits)
    return run_trial(code, PROBLEM, device="cpu"), code


@pytest.mark.parametrize("style", STYLES)
def test_a_right_kernel_is_correct(run_trial, style):
    result, _ = check(run_trial, *STYLES[style])
    assert (result.verdict, get_codes(result, "warning")) == ("correct", []), result.summary


@pytest.mark.parametrize(
    ("edit", "verdict", "finding"),
    [
        (("i < n", "i <= n"), "runtime_error", "out_of_bounds"),
        (("[i] = 2", "[i / 2] += 2"), "incorrect", "race"),
    ],
)
def test_accesses_through_addresses_are_checked(run_trial, edit, verdict, finding):
    result, code = check(run_trial, edit)
    assert result.verdict == verdict, result.summary
    [line] = [each.line for each in result.findings if each.code == finding]
    assert edit[1] in code.splitlines()[line - 1]


@pytest.mark.parametrize(
    ("edit", "line"),
    [
        (("2 * x[i]", "2 * misspelt"), "misspelt"),
        (("&twice", "&misspelt"), "misspelt"),
        ((MODULE, f"torch::Tensor unused;\n{MODULE}"), "torch::Tensor"),
        pytest.param(("#include <cstdint>\n", ""), "uintptr_t y", marks=needs_nvcc),
        pytest.param(("2 * x[i]", "__half2float(__float2half(2))"), "half", marks=needs_nvcc),
        pytest.param(("2 * x[i]", "fminf(x[i], FLT_MAX)"), "FLT_MAX", marks=needs_nvcc),
        pytest.param(
            (MODULE, f"#include <cuda.h>\ncudaStream_t unused;\n{MODULE}"),
            "cudaStream_t unused",
            marks=needs_nvcc,
        ),
    ],
)
def test_a_mistake_or_a_missing_include_has_its_line(run_trial, edit, line):
    result, code = check(run_trial, edit)
    assert result.verdict == "compile_error", result.summary
    assert line in get_line(result, code)
