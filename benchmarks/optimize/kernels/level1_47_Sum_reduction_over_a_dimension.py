# Written by a language model.
"""Sum over the middle axis, with aligned 16-byte loads although the rows have an odd length.

Four rows of n floats are n aligned float4 vectors. A block streams a contiguous slab of such
groups, each thread adding up fixed positions of the group, and then folds the four rows into one
through shared memory. A second kernel adds the slabs. No algebraic shortcut. The summed axis must
be a multiple of 4 long, and the axes after it may hold at most 4,096 values.
"""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>

constexpr int THREADS = 1024;
constexpr int HELD = 4;    // float4 sums in each thread
constexpr int SLAB = 256;  // groups of four rows for each block

__global__ void __launch_bounds__(THREADS)
sum_slabs(const float4* __restrict__ x, float* __restrict__ partial, int groups, int n, int slabs) {
  extern __shared__ float4 shared[];
  const int t = threadIdx.x, first = blockIdx.x % slabs * SLAB, count = min(SLAB, groups - first);
  x += ((long)(blockIdx.x / slabs) * groups + first) * n + t;
  float4 sum[HELD] = {};
  for (int g = 0; g < count; g += 2, x += 2 * n) {
    float4 v[2 * HELD];
#pragma unroll
    for (int i = 0; i < 2 * HELD; ++i) {
      const int group = i / HELD, at = i % HELD * THREADS;
      v[i] = g + group < count && at + t < n ? __ldcs(x + group * n + at) : float4{};
    }
#pragma unroll
    for (int i = 0; i < 2 * HELD; ++i) {
      float4& s = sum[i % HELD];
      s = make_float4(s.x + v[i].x, s.y + v[i].y, s.z + v[i].z, s.w + v[i].w);
    }
  }
#pragma unroll
  for (int i = 0; i < HELD; ++i) shared[i * THREADS + t] = sum[i];
  __syncthreads();
  const float* rows = (const float*)shared;
  for (int c = t; c < n; c += THREADS)
    partial[(long)blockIdx.x * n + c] = rows[c] + rows[n + c] + rows[2 * n + c] + rows[3 * n + c];
}

__global__ void add_slabs(const float* __restrict__ partial, float* __restrict__ y, int n,
                          int slabs) {
  const int c = blockIdx.y * blockDim.x + threadIdx.x;
  if (c >= n) return;
  float sum = 0.f;
  for (int s = 0; s < slabs; ++s) sum += partial[((long)blockIdx.x * slabs + s) * n + c];
  y[(long)blockIdx.x * n + c] = sum;
}

torch::Tensor sum_middle(torch::Tensor x) {
  const int batch = x.size(0), groups = x.size(1) / 4, n = x.size(2);
  TORCH_CHECK(x.size(1) % 4 == 0 && n <= HELD * THREADS, "unsupported shape");
  const int slabs = (groups + SLAB - 1) / SLAB, bytes = HELD * THREADS * 16;
  auto partial = torch::empty({batch, slabs, n}, x.options());
  auto y = torch::empty({batch, n}, x.options());
  auto stream = at::cuda::getCurrentCUDAStream();
  C10_CUDA_CHECK(
      cudaFuncSetAttribute(sum_slabs, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  sum_slabs<<<batch * slabs, THREADS, bytes, stream>>>(
      (const float4*)x.data_ptr<float>(), partial.data_ptr<float>(), groups, n, slabs);
  add_slabs<<<dim3(batch, (n + 255) / 256), 256, 0, stream>>>(
      partial.data_ptr<float>(), y.data_ptr<float>(), n, slabs);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}
"""

DECLARATION = """
torch::Tensor sum_middle(torch::Tensor x);
"""
extension = load_inline(
    "sum_middle_axis", DECLARATION, SOURCE, functions=["sum_middle"], extra_cuda_cflags=["-O3"]
)


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        dim = self.dim % x.dim()
        before, after = x.shape[:dim], x.shape[dim + 1 :]
        y = extension.sum_middle(x.contiguous().view(before.numel(), x.shape[dim], after.numel()))
        return y.view(*before, 1, *after)
