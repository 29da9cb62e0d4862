# Written by a language model.
"""Transposed convolution (4x4, stride 2), bias and tanh in one Hopper (wgmma) kernel.

The outputs at (2i - 1 + a, 2j - 1 + b), for a and b in {0, 1}, all read the same 2x2 input pixels,
so the layer is a 2x2 convolution with four times the channels. This skips the zeros of the
transposed convolution, as cuDNN does; there is no other shortcut. A block holds the weights of 16
channels in registers and walks down a strip, with the last input rows in shared memory. Each fp32
product is three bf16 ones, summed in fp32. Results pass through shared memory to be stored in rows.
Takes any batch and image size, with 64 input channels and a multiple of 16 output channels.
"""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>
#include <cuda_bf16.h>
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
// d (64 x 88) += a (64 x 16, in registers) times the tile b, asynchronously.
DEVICE void multiply(float (&d)[44], const uint4& a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n88k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31,"
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43},"
      "{%44, %45, %46, %47}, %48, 1, 1, 1, 0;"
      : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28),
        FOUR(32), FOUR(36), FOUR(40)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
}
DEVICE void pin(float (&d)[44]) {  // keeps the compiler from moving uses of d past this point
  UNROLL for (int i = 0; i < 44; ++i) asm volatile("" : "+f"(d[i]) :: "memory");
}
DEVICE void begin(float (&d)[44]) { pin(d); asm volatile("wgmma.fence.sync.aligned;"); }
DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVICE void finish(float (&d)[44]) { asm volatile("wgmma.wait_group.sync.aligned 0;"); pin(d); }
DEVICE void publish(int group = 0) {  // a warpgroup's barrier, after which wgmma sees its stores
  asm volatile("fence.proxy.async.shared::cta; bar.sync %0, 128;" :: "r"(group + 1) : "memory");
}
DEVICE uint32_t address(const uint4* p) { return __cvta_generic_to_shared(p) / 16; }
DEVICE float max_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
// Describes an operand in shared memory, in units of 16 bytes. Row r has its first 8 values at
// start + r and the other 8 `gap` further on, so a shift by a pixel is only another start.
DEVICE uint64_t tile(uint32_t start, uint32_t gap) { return 8ull << 32 | (start + (gap << 16)); }

// Two floats as bf16 pairs, with high + low equal to them in 16 bits.
DEVICE void split(float a, float b, uint32_t& high, uint32_t& low) {
  __nv_bfloat162 h = __floats2bfloat162_rn(a, b);
  high = reinterpret_cast<uint32_t&>(h);
  h = __floats2bfloat162_rn(a - __uint_as_float(high << 16), b - __uint_as_float(high & ~0xffffu));
  low = reinterpret_cast<uint32_t&>(h);
}
DEVICE void store_split(const float* v, uint4* high, uint4* low) {  // 8 channels of a pixel
  uint4 h, l;
  split(v[0], v[1], h.x, l.x), split(v[2], v[3], h.y, l.y);
  split(v[4], v[5], h.z, l.z), split(v[6], v[7], h.w, l.w);
  *high = h, *low = l;
}

constexpr int WIDE = 88, PITCH = WIDE + 1, ROW = 16 * PITCH;  // a row: 8 high and 8 low planes
constexpr int STRIP = 65, LINE = WIDE / 2;                    // LINE: float4s in an output row
constexpr int BYTES = (3 * ROW + 32 * LINE) * 16;

DEVICE float fast_tanh(float v) { return 1.f - __fdividef(2.f, __expf(2.f * v) + 1.f); }

__global__ __launch_bounds__(128, 2) void deconv_tanh(
    const float* __restrict__ x, const uint4* __restrict__ weight, const float* __restrict__ bias,
    float* __restrict__ out, int C, int H, int W, int OH, int OW) {
  extern __shared__ uint4 shared[];
  const int t = threadIdx.x, warp = t / 32, lane = t % 32, g = lane / 4, q = t % 4;
  const int part = blockIdx.x % (C / 16), left = blockIdx.x / (C / 16) * WIDE;
  const int top = blockIdx.y * STRIP, end = min(top + STRIP, OH / 2 + 1);
  const int channel = part * 16 + warp * 4;
  x += (size_t)blockIdx.z * 64 * H * W;
  out += ((size_t)blockIdx.z * C + channel) * OH * OW;
  uint4 w[32];
  UNROLL for (int i = 0; i < 32; ++i) w[i] = weight[(part * 32 + i) * 128 + t];
  const float offset = bias[channel + g / 2];
  float4* lines = (float4*)(shared + 3 * ROW) + warp * 8 * LINE;

  // A warp fetches 16 channels of a row, and a lane three of its pixels.
  float next[3][16];
  auto fetch = [&](int y) {
    UNROLL for (int i = 0; i < 3; ++i) {
      const int p = 32 * i + lane, column = left - 1 + p;
      const bool inside = y >= 0 && y < H && column >= 0 && column < W && p < PITCH;
      const float* from = x + (warp * 16 * H + y) * W + column;
      UNROLL for (int c = 0; c < 16; ++c) next[i][c] = inside ? from[c * H * W] : 0.f;
    }
  };
  auto stash = [&](int y) {
    uint4* to = shared + (y + 3) % 3 * ROW + 2 * warp * PITCH + lane;
    UNROLL for (int i = 0; i < 3; ++i)
      UNROLL for (int h = 0; h < 2; ++h)
        if (32 * i + lane < PITCH)
          store_split(next[i] + 8 * h, to + h * PITCH + 32 * i, to + (8 + h) * PITCH + 32 * i);
  };
  for (int y = top - 1; y <= top; ++y) fetch(y), stash(y);
  publish();

  for (int y = top; y < end; ++y) {
    fetch(y + 1);
    float d[44];
    UNROLL for (int i = 0; i < 44; ++i) d[i] = offset;
    begin(d);
    UNROLL for (int i = 0; i < 16; ++i) {  // the window's row, its column, and 16 channels
      const uint32_t at = address(shared) + (y + 2 + i / 8) % 3 * ROW + i / 4 % 2
                          + i % 4 * 2 * PITCH;
      multiply(d, w[i], tile(at + 8 * PITCH, PITCH));
      multiply(d, w[16 + i], tile(at, PITCH));
      multiply(d, w[i], tile(at, PITCH));
    }
    commit();
    stash(y + 1);
    finish(d);
    publish();
    UNROLL for (int j = 0; j < WIDE / 8; ++j)
      lines[g * LINE + 4 * j + q] = make_float4(fast_tanh(d[4 * j]), fast_tanh(d[4 * j + 2]),
                                                fast_tanh(d[4 * j + 1]), fast_tanh(d[4 * j + 3]));
    __syncwarp();
    const int column = 2 * left - 1 + lane;
    UNROLL for (int r = 0; r < 8; ++r) {
      const int row = 2 * y - 1 + r % 2;
      float* to = out + (r / 2 * OH + row) * OW + column;
      const float* from = (const float*)(lines + r * LINE) + lane;
      UNROLL for (int i = 0; i < 2 * WIDE; i += 32)
        if ((unsigned)row < OH && (unsigned)(column + i) < OW && i + lane < 2 * WIDE)
          to[i] = from[i];
    }
  }
}

// Host
torch::Tensor run(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, int64_t extra) {
  const int B = x.size(0), C = bias.numel(), H = x.size(2), W = x.size(3);
  const int OH = 2 * H + extra, OW = 2 * W + extra;
  auto out = torch::empty({B, C, OH, OW}, x.options());
  dim3 grid((OW / 2 / WIDE + 1) * (C / 16), OH / 2 / STRIP + 1, B);
  cudaFuncSetAttribute(deconv_tanh, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES);
  deconv_tanh<<<grid, 128, BYTES, at::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), (const uint4*)weight.data_ptr(), bias.data_ptr<float>(),
      out.data_ptr<float>(), C, H, W, OH, OW);
  return out;
}
"""
extension = load_inline(
    "deconv_tanh",
    "torch::Tensor run(torch::Tensor, torch::Tensor, torch::Tensor, int64_t);",
    SOURCE,
    functions=["run"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
)


def split(w):
    high = w.bfloat16()
    return high, (w - high.float()).bfloat16()


def fragments(w):
    """bf16 matrices [..., 64, 16] in the order in which a warpgroup's registers hold them."""
    w = w.reshape(-1, 4, 2, 8, 2, 4, 2).permute(0, 1, 3, 5, 4, 2, 6)
    return w.reshape(-1, 128, 8).contiguous().view(torch.int32)


class ModelNew(nn.Module):
    def __init__(
        self,
        in_channels,
        out_channels,
        kernel_size,
        bias_shape,
        stride=2,
        padding=1,
        output_padding=1,
    ):
        super().__init__()
        assert (in_channels, out_channels % 16, kernel_size, stride, padding) == (64, 0, 4, 2, 1)
        self.conv_transpose = nn.ConvTranspose2d(
            in_channels, out_channels, kernel_size, stride, padding, output_padding
        )
        self.bias = nn.Parameter(torch.randn(bias_shape))
        self.extra = output_padding
        # [k step, k, part, warp, channel, window row, a, window column, b]
        w = self.conv_transpose.weight.detach().reshape(4, 16, -1, 4, 4, 2, 2, 2, 2).flip(5, 7)
        w = w.permute(2, 5, 7, 0, 3, 8, 4, 6, 1)
        offset = (self.conv_transpose.bias - self.bias.flatten()).detach()
        self.register_buffer("packed", fragments(torch.stack(split(w), 1)), persistent=False)
        self.register_buffer("offset", offset, persistent=False)

    def forward(self, x):
        return extension.run(x.contiguous(), self.packed, self.offset, self.extra)
