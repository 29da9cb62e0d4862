# Written by a language model.
"""Cumulative sum along the last axis, with one read and one write of each element.

A block holds up to 32,768 values of a row in registers. Each warp scans a contiguous part with
shuffles, and then adds the totals of the warps before it. Longer rows take several such steps
with a carry. No algebraic shortcut. Rows must be a multiple of 4 long.
"""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>

constexpr int THREADS = 1024;
constexpr int HELD = 8;  // float4 vectors in each thread

__device__ __forceinline__ float warp_scan(float v, int lane) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const float other = __shfl_up_sync(~0u, v, step);
    if (lane >= step) v += other;
  }
  return v;
}

__global__ void __launch_bounds__(THREADS)
scan_kernel(const float4* __restrict__ x, float4* __restrict__ y, int vectors) {
  __shared__ float totals[2][THREADS / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  x += (long)blockIdx.x * vectors;
  y += (long)blockIdx.x * vectors;
  float carry = 0.f;
  for (int start = 0, side = 0; start < vectors; start += THREADS * HELD, side ^= 1) {
    const int first = start + warp * 32 * HELD + lane;
    float4 v[HELD];
#pragma unroll
    for (int i = 0; i < HELD; ++i) v[i] = first + 32 * i < vectors ? x[first + 32 * i] : float4{};
    float total = 0.f;
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
      v[i].y += v[i].x, v[i].z += v[i].y, v[i].w += v[i].z;
      const float through = warp_scan(v[i].w, lane), previous = __shfl_up_sync(~0u, through, 1);
      const float before = total + (lane ? previous : 0.f);
      v[i] = make_float4(v[i].x + before, v[i].y + before, v[i].z + before, v[i].w + before);
      total += __shfl_sync(~0u, through, 31);
    }
    if (lane == 0) totals[side][warp] = total;
    __syncthreads();
    const float through = warp_scan(lane < THREADS / 32 ? totals[side][lane] : 0.f, lane);
    const float previous = __shfl_sync(~0u, through, max(warp - 1, 0));
    const float before = carry + (warp ? previous : 0.f);
    carry += __shfl_sync(~0u, through, 31);
#pragma unroll
    for (int i = 0; i < HELD; ++i)
      if (first + 32 * i < vectors)
        y[first + 32 * i] =
            make_float4(v[i].x + before, v[i].y + before, v[i].z + before, v[i].w + before);
  }
}

torch::Tensor scan_rows(torch::Tensor x) {
  const long n = x.size(-1);
  TORCH_CHECK(n % 4 == 0, "rows must be a multiple of 4 long");
  auto y = torch::empty_like(x);
  scan_kernel<<<x.numel() / n, THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(
      (const float4*)x.data_ptr<float>(), (float4*)y.data_ptr<float>(), n / 4);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}
"""

DECLARATION = """
torch::Tensor scan_rows(torch::Tensor x);
"""
extension = load_inline(
    "row_scan", DECLARATION, SOURCE, functions=["scan_rows"], extra_cuda_cflags=["-O3"]
)


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        rows = x.transpose(self.dim, -1).contiguous()
        return extension.scan_rows(rows).transpose(self.dim, -1)
