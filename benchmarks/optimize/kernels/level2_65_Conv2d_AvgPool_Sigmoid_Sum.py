# Written by a language model.
"""3x3 convolution, 4x4 average pool, sigmoid and sum, in one pass over the input.

Algebraic shortcut: the pool moves in front of the convolution. A pooled output is the weights times
nine 4x4 box sums of each input channel, which is a sixteenth of the products. A warp walks down 16
pooled columns, forms the box sums in fp32 registers and multiplies them on tensor cores.
Precision: that product is a single TF32 one, as in PyTorch's default for convolutions.
Takes any batch, height, and width divisible by 4, with 8 input and 64 output channels.
"""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
constexpr int STRIP = 24;  // pooled rows of a warp

DEVICE uint32_t to_tf32(float v) {
  uint32_t r;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r) : "f"(v));
  return r;
}
// d (16 pixels x 8 outputs) += a (16 pixels x 8 inputs) times b.
DEVICE void multiply(float* d, const uint32_t* a, float b0, float b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(__float_as_uint(b0)),
        "r"(__float_as_uint(b1)));
}
DEVICE float warp_sum(float v) {
  UNROLL for (int bit = 16; bit; bit /= 2) v += __shfl_xor_sync(~0u, v, bit);
  return v;
}

// The weights and bias come multiplied by -log2(e), for the sigmoid.
__global__ __launch_bounds__(128, 3) void pooled_conv(
    const float* __restrict__ x, const float4* __restrict__ weight, const float2* __restrict__ bias,
    float* __restrict__ partial, int H, int W, int across, int tasks) {
  __shared__ float4 w[9 * 4 * 32];
  __shared__ float2 offsets[32];
  for (int i = threadIdx.x; i < 9 * 4 * 32; i += 128) w[i] = weight[i];
  if (threadIdx.x < 32) offsets[threadIdx.x] = bias[threadIdx.x];
  __syncthreads();
  const int lane = threadIdx.x % 32, task = blockIdx.x * 4 + threadIdx.x / 32;
  if (task >= tasks) return;
  const int PW = (W - 2) / 4, column = task % across * 16 + lane / 4;
  const int top = task / across * STRIP, end = min(top + STRIP, (H - 2) / 4);
  const float* from[4];  // a lane has two pooled columns of two channels
  UNROLL for (int i = 0; i < 4; ++i)
    from[i] = x + ((size_t)blockIdx.y * 8 + lane % 4 + i / 2 * 4) * H * W
              + 4 * min(column + i % 2 * 8, PW - 1);
  auto row_sums = [&](int i, int y, float* s) {  // of 4 neighbours, at 3 shifts
    const float4 a = __ldg((const float4*)(from[i] + y * W));
    const float2 b = __ldg((const float2*)(from[i] + y * W + 4));
    const float middle = a.z + a.w;
    s[0] = a.x + a.y + middle, s[1] = a.y + b.x + middle, s[2] = b.x + b.y + middle;
  };
  float s[4][6][3], total = 0;
  UNROLL for (int i = 0; i < 4; ++i)
    row_sums(i, 4 * top, s[i][4]), row_sums(i, 4 * top + 1, s[i][5]);

  for (int y = top; y < end; ++y) {
    uint32_t box[9][4];
    UNROLL for (int i = 0; i < 4; ++i) {
      UNROLL for (int k = 0; k < 3; ++k) s[i][0][k] = s[i][4][k], s[i][1][k] = s[i][5][k];
      UNROLL for (int r = 2; r < 6; ++r) row_sums(i, 4 * y + r, s[i][r]);
      UNROLL for (int k = 0; k < 3; ++k) {
        const float middle = s[i][2][k] + s[i][3][k];
        box[k][i] = to_tf32(s[i][0][k] + s[i][1][k] + middle);
        box[3 + k][i] = to_tf32(s[i][1][k] + s[i][4][k] + middle);
        box[6 + k][i] = to_tf32(s[i][4][k] + s[i][5][k] + middle);
      }
    }
    float sums[2] = {};
    _Pragma("unroll 1") for (int j = 0; j < 4; ++j) {  // 16 output channels at a time
      const float2 b0 = offsets[8 * j + lane % 4], b1 = offsets[8 * j + 4 + lane % 4];
      float d[8] = {b0.x, b0.y, b0.x, b0.y, b1.x, b1.y, b1.x, b1.y};
      UNROLL for (int tap = 0; tap < 9; ++tap) {
        const float4 b = w[(tap * 4 + j) * 32 + lane];
        multiply(d, box[tap], b.x, b.y), multiply(d + 4, box[tap], b.z, b.w);
      }
      UNROLL for (int i = 0; i < 8; ++i) sums[i / 2 % 2] += __fdividef(1.f, 1.f + exp2f(d[i]));
    }
    total += (column < PW ? sums[0] : 0.f) + (column + 8 < PW ? sums[1] : 0.f);
  }
  total = warp_sum(total);
  if (lane == 0) partial[blockIdx.y * tasks + task] = total;
}

__global__ void add_up(const float* partial, float* out, int tasks) {
  float total = 0;
  for (int i = threadIdx.x; i < tasks; i += 32) total += partial[blockIdx.x * tasks + i];
  total = warp_sum(total);
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}

// Host
torch::Tensor run(torch::Tensor x, torch::Tensor weight, torch::Tensor bias) {
  const int B = x.size(0), H = x.size(2), W = x.size(3);
  TORCH_CHECK(W % 4 == 0, "the width must be divisible by 4");
  const int across = ((W - 2) / 4 + 15) / 16, tasks = across * (((H - 2) / 4 - 1) / STRIP + 1);
  auto partial = torch::empty({B, tasks}, x.options()), out = torch::empty({B}, x.options());
  auto stream = at::cuda::getCurrentCUDAStream();
  pooled_conv<<<dim3((tasks + 3) / 4, B), 128, 0, stream>>>(
      x.data_ptr<float>(), (const float4*)weight.data_ptr(), (const float2*)bias.data_ptr(),
      partial.data_ptr<float>(), H, W, across, tasks);
  add_up<<<B, 32, 0, stream>>>(partial.data_ptr<float>(), out.data_ptr<float>(), tasks);
  return out;
}
"""
extension = load_inline(
    "pooled_conv",
    "torch::Tensor run(torch::Tensor, torch::Tensor, torch::Tensor);",
    SOURCE,
    functions=["run"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)
LOG2_E = 1.4426950408889634


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, pool_kernel_size):
        super().__init__()
        assert (in_channels, out_channels, kernel_size, pool_kernel_size) == (8, 64, 3, 4)
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size)
        w = self.conv.weight.detach() * (-LOG2_E / 16)
        w = ((w.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)  # round to TF32
        w = w.view(4, 2, 8, 2, 4, 9).permute(5, 0, 2, 4, 1, 3).contiguous()  # as mma wants them
        self.register_buffer("packed", w, persistent=False)
        self.register_buffer("offset", self.conv.bias.detach() * -LOG2_E, persistent=False)

    def forward(self, x):
        return extension.run(x.contiguous(), self.packed, self.offset)
