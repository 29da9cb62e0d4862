# Written by a language model.
"""3x3 convolution, minimum over channels and two tanh in one Hopper (wgmma) kernel.

A block walks down a strip 128 pixels wide and keeps the last input rows in shared memory. The
weights stay in registers. Each fp32 product is three bf16 ones (high*high, high*low, low*high)
summed in fp32. The convolution's output is reduced in registers and never written.
No algebraic shortcut. Takes any batch and image size, with 16 input and 64 output channels.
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
// d (64 x 128) += a (64 x 16, in registers) times the tile b, asynchronously.
DEVICE void multiply(float (&d)[64], const uint4& a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31,"
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47,"
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63},"
      "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
      : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28),
        FOUR(32), FOUR(36), FOUR(40), FOUR(44), FOUR(48), FOUR(52), FOUR(56), FOUR(60)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
}
DEVICE void pin(float (&d)[64]) {  // keeps the compiler from moving uses of d past this point
  UNROLL for (int i = 0; i < 64; ++i) asm volatile("" : "+f"(d[i]) :: "memory");
}
DEVICE void begin(float (&d)[64]) { pin(d); asm volatile("wgmma.fence.sync.aligned;"); }
DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVICE void finish(float (&d)[64]) { asm volatile("wgmma.wait_group.sync.aligned 0;"); pin(d); }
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

constexpr int WIDE = 128, PITCH = WIDE + 2, ROW = 4 * PITCH;  // a row: 2 high and 2 low planes
constexpr int STRIP = 64;                                    // output rows of a block

// Lanes that differ in `bit` each keep half of v[0 : 2 * N], with the maximum over both.
template <int N> DEVICE void fold(float* v, int bit) {
  const bool upper = threadIdx.x & bit;
  UNROLL for (int i = 0; i < N; ++i)
    v[i] = max_nan(upper ? v[i + N] : v[i], __shfl_xor_sync(~0u, upper ? v[i] : v[i + N], bit));
}

// The weights and bias are negated, so the minimum is minus a maximum.
__global__ __launch_bounds__(128, 2) void conv_min(
    const float* __restrict__ x, const uint4* __restrict__ weight, const float* __restrict__ bias,
    float* __restrict__ out, int H, int W) {
  __shared__ uint4 shared[4 * ROW];
  __shared__ float best[2][4][WIDE];
  const int t = threadIdx.x, warp = t / 32, g = t % 32 / 4, q = t % 4;
  const int left = blockIdx.x * WIDE, top = blockIdx.y * STRIP, end = min(top + STRIP, H - 2);
  x += (size_t)blockIdx.z * 16 * H * W;
  out += (size_t)blockIdx.z * (H - 2) * (W - 2);
  uint4 w[18];
  UNROLL for (int i = 0; i < 18; ++i) w[i] = weight[i * 128 + t];
  const float bias0 = bias[warp * 16 + g], bias1 = bias[warp * 16 + g + 8];

  // A thread fetches one pixel, and one value of the two pixels to the right of the strip.
  // Reads past the image are clamped: they only reach outputs that are not stored.
  float next[16], edge;
  auto fetch = [&](int y) {
    const float* row = x + min(y, H - 1) * W;
    UNROLL for (int c = 0; c < 16; ++c) next[c] = row[c * H * W + min(left + t, W - 1)];
    if (t < 32) edge = row[t / 2 * H * W + min(left + WIDE + t % 2, W - 1)];
  };
  auto stash = [&](int y) {
    uint4* row = shared + (y & 3) * ROW;
    store_split(next, row + t, row + 2 * PITCH + t);
    store_split(next + 8, row + PITCH + t, row + 3 * PITCH + t);
    if (t < 32) {
      uint32_t high, low;
      split(edge, 0.f, high, low);
      uint16_t* to = (uint16_t*)(row + t / 16 * PITCH + WIDE + t % 2) + t / 2 % 8;
      to[0] = high, to[2 * PITCH * 8] = low;
    }
  };
  for (int y = top; y < top + 3; ++y) fetch(y), stash(y);
  publish();

  for (int y = top; y < end; ++y) {
    if (y + 1 < end) fetch(y + 3);
    float d[64];
    UNROLL for (int i = 0; i < 64; ++i) d[i] = i & 2 ? bias1 : bias0;
    begin(d);
    UNROLL for (int tap = 0; tap < 9; ++tap) {
      const uint32_t at = address(shared) + ((y + tap / 3) & 3) * ROW + tap % 3;
      multiply(d, w[tap], tile(at + 2 * PITCH, PITCH));
      multiply(d, w[9 + tap], tile(at, PITCH));
      multiply(d, w[tap], tile(at, PITCH));
    }
    commit();
    stash(y + 3);
    finish(d);
    float v[32];
    UNROLL for (int i = 0; i < 32; ++i) v[i] = max_nan(d[2 * i - i % 2], d[2 * i - i % 2 + 2]);
    fold<16>(v, 16), fold<8>(v, 8), fold<4>(v, 4);
    auto& of = best[y & 1];
    UNROLL for (int i = 0; i < 4; ++i) of[warp][16 * g + i / 2 * 8 + 2 * q + i % 2] = v[i];
    publish();
    const float least = -max_nan(max_nan(of[0][t], of[1][t]), max_nan(of[2][t], of[3][t]));
    if (left + t < W - 2) out[y * (W - 2) + left + t] = tanhf(tanhf(least));
  }
}

// Host
torch::Tensor run(torch::Tensor x, torch::Tensor weight, torch::Tensor bias) {
  const int B = x.size(0), H = x.size(2), W = x.size(3);
  auto out = torch::empty({B, 1, H - 2, W - 2}, x.options());
  dim3 grid((W - 3) / WIDE + 1, (H - 3) / STRIP + 1, B);
  conv_min<<<grid, 128, 0, at::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), (const uint4*)weight.data_ptr(), bias.data_ptr<float>(),
      out.data_ptr<float>(), H, W);
  return out;
}
"""
extension = load_inline(
    "conv_min_tanh",
    "torch::Tensor run(torch::Tensor, torch::Tensor, torch::Tensor);",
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
    def __init__(self, in_channels, out_channels, kernel_size):
        super().__init__()
        assert (in_channels, out_channels, kernel_size) == (16, 64, 3)
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size)
        taps = -self.conv.weight.detach().permute(2, 3, 0, 1)
        self.register_buffer("packed", fragments(torch.stack(split(taps))), persistent=False)
        self.register_buffer("offset", -self.conv.bias.detach(), persistent=False)

    def forward(self, x):
        return extension.run(x.contiguous(), self.packed, self.offset)
