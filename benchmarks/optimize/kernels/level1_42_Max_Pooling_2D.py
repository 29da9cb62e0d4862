# Written by a language model.
"""Max pooling with a 4 x 4 window and stride 1, as a vertical and then a horizontal maximum.

A block takes a strip of output rows. Its threads load whole input rows 16 bytes at a time, take
the vertical maxima in registers and leave them in shared memory. The strip's output is one
contiguous range, which is written in aligned 128-byte lines whatever the output's width.
The only shortcut is that a maximum is separable. The input's width must be a multiple of 4.
"""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>

constexpr int THREADS = 128;
constexpr int WINDOW = 4;
constexpr int STRIP = 8;   // output rows of a block
constexpr int MARGIN = 4;  // columns of -inf on each side of a row in shared memory

__device__ __forceinline__ float max_nan(float a, float b) {  // NaN wins, as in PyTorch
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__global__ void __launch_bounds__(THREADS)
pool_kernel(const float* __restrict__ x, float* __restrict__ y, int height, int width,
            int out_height, int out_width, int padding, int strips) {
  extern __shared__ float4 shared[];
  float* tile = (float*)shared;
  const int t = threadIdx.x, pitch = width + 2 * MARGIN, top = blockIdx.x % strips * STRIP;
  const long plane = blockIdx.x / strips;
  const float4 lowest = make_float4(-INFINITY, -INFINITY, -INFINITY, -INFINITY);
  x += plane * height * width;

  for (int column = 4 * t; column < width; column += 4 * THREADS) {
    float4 v[STRIP + WINDOW - 1];
#pragma unroll
    for (int i = 0; i < STRIP + WINDOW - 1; ++i) {
      const int row = top - padding + i;
      v[i] = row >= 0 && row < height ? *(const float4*)(x + row * width + column) : lowest;
    }
#pragma unroll
    for (int i = 0; i < STRIP; ++i) {
      float4 m = v[i];
#pragma unroll
      for (int j = 1; j < WINDOW; ++j)
        m = make_float4(max_nan(m.x, v[i + j].x), max_nan(m.y, v[i + j].y),
                        max_nan(m.z, v[i + j].z), max_nan(m.w, v[i + j].w));
      *(float4*)(tile + i * pitch + MARGIN + column) = m;
    }
  }
  if (t < 2 * STRIP) *(float4*)(tile + t / 2 * pitch + t % 2 * (MARGIN + width)) = lowest;
  __syncthreads();

  const long start = (plane * out_height + top) * out_width;
  const int rows = min(STRIP, out_height - top);
  y += start;
  int at = t - (int)(start % 32);  // so that each warp's stores fill one line
  if (at < 0) at += THREADS;
  const unsigned reciprocal = ~0u / out_width + 1;  // at / out_width, as a multiplication
#pragma unroll 4
  for (; at < rows * out_width; at += THREADS) {
    const int row = __umulhi(at, reciprocal);
    const float* from = tile + at + row * (pitch - out_width) + MARGIN - padding;
    float m = from[0];
#pragma unroll
    for (int j = 1; j < WINDOW; ++j) m = max_nan(m, from[j]);
    y[at] = m;
  }
}

torch::Tensor max_pool(torch::Tensor x, int64_t padding) {
  const int height = x.size(2), width = x.size(3), bytes = STRIP * (width + 2 * MARGIN) * 4;
  const int out_height = height + 2 * padding - WINDOW + 1;
  const int out_width = width + 2 * padding - WINDOW + 1, strips = (out_height + STRIP - 1) / STRIP;
  TORCH_CHECK(width % 4 == 0 && out_width > 1 && bytes <= 48 * 1024, "unsupported width");
  auto y = torch::empty({x.size(0), x.size(1), out_height, out_width}, x.options());
  const long blocks = x.size(0) * x.size(1) * strips;
  pool_kernel<<<blocks, THREADS, bytes, at::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), height, width, out_height, out_width, padding,
      strips);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}
"""

DECLARATION = """
torch::Tensor max_pool(torch::Tensor x, int64_t padding);
"""
extension = load_inline(
    "separable_max_pool", DECLARATION, SOURCE, functions=["max_pool"], extra_cuda_cflags=["-O3"]
)


class ModelNew(nn.Module):
    def __init__(self, kernel_size, stride, padding, dilation):
        super().__init__()
        assert (kernel_size, stride, dilation) == (4, 1, 1) and 0 <= padding <= 2
        self.padding = padding

    def forward(self, x):
        return extension.max_pool(x.contiguous(), self.padding)
