# Written by a language model.
"""3x3 convolution, subtraction, hardswish, 2x2 max-pool and mish in one Hopper (wgmma) kernel.

A block takes 64 output channels. Each of its two warpgroups walks down a strip 64 pixels wide, with
the last input rows in shared memory. Each fp32 product is three fp16 ones, summed in fp32: the
weights' high parts stay in registers and their low parts in shared memory. Only pooled values are
written. No algebraic shortcut, except that the subtracted value is folded into the bias.
Takes any batch and image size, with 64 input channels and a multiple of 64 output channels.
Inputs must lie within fp16's range (65504); larger ones give NaN.
"""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>
#include <cuda_fp16.h>
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
// d (64 x 64) += a (64 x 16, in registers) times the tile b, asynchronously.
DEVICE void multiply(float (&d)[32], const uint4& a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31},"
      "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
      : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
}
// The same, with a in shared memory.
DEVICE void multiply(float (&d)[32], uint64_t a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31},"
      "%32, %33, 1, 1, 1, 0, 0;"
      : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
      : "l"(a), "l"(b));
}
DEVICE void pin(float (&d)[32]) {  // keeps the compiler from moving uses of d past this point
  UNROLL for (int i = 0; i < 32; ++i) asm volatile("" : "+f"(d[i]) :: "memory");
}
DEVICE void begin(float (&d)[32]) { pin(d); asm volatile("wgmma.fence.sync.aligned;"); }
DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVICE void finish(float (&d)[32]) { asm volatile("wgmma.wait_group.sync.aligned 0;"); pin(d); }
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

// Two floats as fp16 pairs, with high + low equal to them in 22 bits.
DEVICE void split(float a, float b, uint32_t& high, uint32_t& low) {
  __half2 h = __floats2half2_rn(a, b);
  high = reinterpret_cast<uint32_t&>(h);
  h = __floats2half2_rn(a - __low2float(h), b - __high2float(h));
  low = reinterpret_cast<uint32_t&>(h);
}
DEVICE void store_split(const float* v, uint4* high, uint4* low) {  // 8 channels of a pixel
  uint4 h, l;
  split(v[0], v[1], h.x, l.x), split(v[2], v[3], h.y, l.y);
  split(v[4], v[5], h.z, l.z), split(v[6], v[7], h.w, l.w);
  *high = h, *low = l;
}

constexpr int WIDE = 64, PITCH = WIDE + 2, ROW = 16 * PITCH;  // a row: 8 high and 8 low planes
constexpr int STRIP = 126, STEPS = 36, LOW = STEPS * 128;     // STEPS: 9 taps of 4 x 16 channels
constexpr int BYTES = (LOW + 8 * ROW) * 16;

DEVICE float hardswish(float v) { return v * __saturatef(v * (1.f / 6) + 0.5f); }
DEVICE float mish(float v) {  // tanh(log(1 + e)) = n / (n + 2), with n = e (e + 2)
  const float e = __expf(fminf(v, 20.f)), n = e * (e + 2.f);
  return v * __fdividef(n, n + 2.f);
}

__global__ __launch_bounds__(256, 1) void conv_pool(
    const float* __restrict__ x, const uint4* __restrict__ high, const uint4* __restrict__ low,
    const float* __restrict__ bias, float* __restrict__ out, float unit, int C, int H, int W) {
  extern __shared__ uint4 shared[];
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), t = threadIdx.x % 128;
  const int warp = t / 32, lane = t % 32, PH = (H - 2) / 2, PW = (W - 2) / 2;
  const int part = blockIdx.x % (C / 64), left = (blockIdx.x / (C / 64) * 2 + group) * WIDE;
  const int top = blockIdx.y * STRIP, end = min(top + STRIP, 2 * PH);
  const int channel = part * 64 + warp * 16 + lane / 4, column = left / 2 + t % 4;
  x += (size_t)blockIdx.z * 64 * H * W;
  out += ((size_t)blockIdx.z * C + channel) * PH * PW + column;
  for (int i = threadIdx.x; i < LOW; i += 256) shared[i] = low[part * LOW + i];
  uint4* ring = shared + LOW + group * 4 * ROW;

  // A warp fetches 16 channels of a row: a lane two pixels, and one value right of the strip.
  // Reads past the image are clamped: they only reach outputs that are not stored.
  float next[2][16], edge;
  auto fetch = [&](int y) {
    const float* row = x + (warp * 16 * H + min(y, H - 1)) * W;
    UNROLL for (int i = 0; i < 2; ++i) {
      const float* from = row + min(left + 32 * i + lane, W - 1);
      UNROLL for (int c = 0; c < 16; ++c, from += H * W) next[i][c] = *from;
    }
    edge = row[lane / 2 * H * W + min(left + WIDE + lane % 2, W - 1)];
  };
  auto stash = [&](int y) {
    uint4* row = ring + (y & 3) * ROW + 2 * warp * PITCH;
    UNROLL for (int i = 0; i < 4; ++i) {
      uint4* to = row + i % 2 * PITCH + i / 2 * 32 + lane;
      store_split(next[i / 2] + i % 2 * 8, to, to + 8 * PITCH);
    }
    uint32_t h, l;
    split(edge, 0.f, h, l);
    uint16_t* to = (uint16_t*)(row + lane / 16 * PITCH + WIDE + lane % 2) + lane / 2 % 8;
    to[0] = h, to[8 * PITCH * 8] = l;
  };
  for (int y = top; y < top + 3; ++y) fetch(y), stash(y);
  uint4 w[STEPS];
  UNROLL for (int i = 0; i < STEPS; ++i) w[i] = high[(part * STEPS + i) * 128 + t];
  const float bias0 = bias[channel], bias1 = bias[channel + 8];
  publish(group);
  __syncthreads();

  float above[16];
  for (int y = top; y < end; ++y) {
    if (y + 1 < end) fetch(y + 3);
    float d[32];
    UNROLL for (int i = 0; i < 32; ++i) d[i] = 0.f;
    begin(d);
    UNROLL for (int i = 0; i < STEPS; ++i) {
      const uint32_t at = address(ring) + ((y + i / 12) & 3) * ROW + i / 4 % 3 + i % 4 * 2 * PITCH;
      multiply(d, w[i], tile(at + 8 * PITCH, PITCH));
      multiply(d, tile(address(shared) + i * 128, 64), tile(at, PITCH));
      multiply(d, w[i], tile(at, PITCH));
    }
    commit();
    stash(y + 3);
    finish(d);
    publish(group);
    UNROLL for (int i = 0; i < 32; ++i) d[i] = d[i] * unit + (i & 2 ? bias1 : bias0);
    if (y % 2 == 0) {
      UNROLL for (int i = 0; i < 16; ++i)
        above[i] = max_nan(hardswish(d[2 * i]), hardswish(d[2 * i + 1]));
    } else {
      UNROLL for (int i = 0; i < 16; ++i) {
        const float most = max_nan(above[i], max_nan(hardswish(d[2 * i]), hardswish(d[2 * i + 1])));
        const float result = mish(most);
        if (column + i / 2 * 4 < PW) out[(i % 2 * 8 * PH + y / 2) * PW + i / 2 * 4] = result;
      }
    }
  }
}

// Host
torch::Tensor run(torch::Tensor x, torch::Tensor high, torch::Tensor low, torch::Tensor bias,
                  double unit) {
  const int B = x.size(0), C = bias.numel(), H = x.size(2), W = x.size(3);
  const int PH = (H - 2) / 2, PW = (W - 2) / 2;
  auto out = torch::empty({B, C, PH, PW}, x.options());
  dim3 grid(((PW - 1) / WIDE + 1) * (C / 64), (2 * PH - 1) / STRIP + 1, B);
  cudaFuncSetAttribute(conv_pool, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES);
  conv_pool<<<grid, 256, BYTES, at::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), (const uint4*)high.data_ptr(), (const uint4*)low.data_ptr(),
      bias.data_ptr<float>(), out.data_ptr<float>(), unit, C, H, W);
  return out;
}
"""
extension = load_inline(
    "conv_hardswish_pool",
    "torch::Tensor run(torch::Tensor, torch::Tensor, torch::Tensor, torch::Tensor, double);",
    SOURCE,
    functions=["run"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
)


def split(w):
    high = w.half()
    return high, (w - high.float()).half()


def fragments(w):
    """fp16 matrices [..., 64, 16] in the order in which a warpgroup's registers hold them."""
    w = w.reshape(-1, 4, 2, 8, 2, 4, 2).permute(0, 1, 3, 5, 4, 2, 6)
    return w.reshape(-1, 128, 8).contiguous().view(torch.int32)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, subtract_value, pool_kernel_size):
        super().__init__()
        assert (in_channels, out_channels % 64, kernel_size, pool_kernel_size) == (64, 0, 3, 2)
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size)
        w = self.conv.weight.detach()
        self.unit = max(w.abs().max().item(), 1e-30) / 1024  # brings the weights into fp16's range
        # [part, tap, k step, channel, k]
        high, low = split((w / self.unit).view(-1, 64, 4, 16, 9).permute(0, 4, 2, 1, 3))
        low = low.reshape(-1, 64, 2, 8).transpose(1, 2).contiguous().view(torch.int32)
        self.register_buffer("high", fragments(high), persistent=False)
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("offset", self.conv.bias.detach() - subtract_value, persistent=False)

    def forward(self, x):
        return extension.run(x.contiguous(), self.high, self.low, self.offset, self.unit)
