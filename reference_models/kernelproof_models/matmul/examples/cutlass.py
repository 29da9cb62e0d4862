"""A float32 matmul from CUTLASS's C++ templates, through `load_inline`."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

CUDA_SOURCE = """
#include <c10/cuda/CUDAStream.h>
#include <cutlass/gemm/device/gemm.h>

using RowMajor = cutlass::layout::RowMajor;
using Gemm = cutlass::gemm::device::Gemm<float, RowMajor, float, RowMajor, float, RowMajor>;

torch::Tensor matmul(torch::Tensor a, torch::Tensor b) {
  const int rows = a.size(0), inner = a.size(1), columns = b.size(1);
  auto out = torch::empty({rows, columns}, a.options());
  Gemm::Arguments arguments({rows, columns, inner},
                            {a.data_ptr<float>(), inner},
                            {b.data_ptr<float>(), columns},
                            {out.data_ptr<float>(), columns},
                            {out.data_ptr<float>(), columns},
                            {1.0f, 0.0f});
  auto status = Gemm()(arguments, nullptr, c10::cuda::getCurrentCUDAStream());
  TORCH_CHECK(status == cutlass::Status::kSuccess, cutlassGetStatusString(status));
  return out;
}
"""

extension = load_inline(
    "cutlass_matmul",
    "torch::Tensor matmul(torch::Tensor a, torch::Tensor b);",
    CUDA_SOURCE,
    functions=["matmul"],
)


class ModelNew(nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return extension.matmul(a.contiguous(), b.contiguous())
