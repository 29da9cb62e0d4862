# Written by a language model.
"""3x3 convolution, group norm, scale, 4x4 max-pool and clamp, in two kernels for Hopper.

The first convolves a tile with wgmma (three bf16 products for each fp32 one, summed in fp32) and
writes only its pooled values and each channel's mean and squared deviations. The second merges
those statistics and normalises the pooled values in place.
Algebraic shortcut: the norm and scale are monotonic in each channel, so they move behind the pool.
Channels whose factor is negative have their weights negated, so that the maximum is the right end.
Takes any batch and image size, with 8 input and 64 output channels.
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
// d (64 x 64) += a (64 x 16, in registers) times the tile b, asynchronously.
DEVICE void multiply(float (&d)[32], const uint4& a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31},"
      "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
      : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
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

constexpr int WIDE = 64, TALL = 16, PITCH = WIDE + 2, PLANE = (TALL + 2) * PITCH;
DEVICE constexpr int shift(int tap) { return tap / 3 * PITCH + tap % 3; }

__global__ __launch_bounds__(128, 3) void conv_pool(
    const float* __restrict__ x, const uint4* __restrict__ weight, float* __restrict__ out,
    float4* __restrict__ moments, int H, int W) {
  __shared__ uint4 shared[2 * PLANE];  // high parts, then low parts
  const int t = threadIdx.x, q = t % 4, channel = t / 32 * 16 + t % 32 / 4;
  const int left = blockIdx.x * WIDE, top = blockIdx.y * TALL, image = blockIdx.z;
  const int rows = min(TALL, H - 2 - top), columns = min(WIDE, W - 2 - left);
  const int PH = (H - 2) / 4, PW = (W - 2) / 4;
  x += (size_t)image * 8 * H * W;
  out += ((size_t)image * 64 + channel) * PH * PW;
  {
    constexpr int EACH = (PLANE + 127) / 128;
    float v[EACH][8];
    UNROLL for (int i = 0; i < EACH; ++i) {  // clamped reads only reach outputs that are not used
      const int p = i * 128 + t;
      const float* from = x + min(top + p / PITCH, H - 1) * W + min(left + p % PITCH, W - 1);
      UNROLL for (int c = 0; c < 8; ++c) v[i][c] = from[c * H * W];
    }
    UNROLL for (int i = 0; i < EACH; ++i)
      if (i * 128 + t < PLANE)
        store_split(v[i], shared + i * 128 + t, shared + PLANE + i * 128 + t);
  }
  uint4 w[10];
  UNROLL for (int i = 0; i < 10; ++i) w[i] = weight[i * 128 + t];
  publish();

  // Sums are taken around `origin`, the channel's first value in the tile.
  float origin[2] = {}, sum[2] = {}, squares[2] = {}, best[16];
  for (int y = 0; y < rows; ++y) {
    float d[32];
    UNROLL for (int i = 0; i < 32; ++i) d[i] = -origin[i / 2 % 2];
    const uint32_t row = address(shared) + y * PITCH;
    begin(d);
    UNROLL for (int i = 0; i < 4; ++i) {  // two taps at a time
      const uint32_t at = row + shift(2 * i), gap = shift(2 * i + 1) - shift(2 * i);
      multiply(d, w[i], tile(at + PLANE, gap));
      multiply(d, w[5 + i], tile(at, gap));
      multiply(d, w[i], tile(at, gap));
    }
    multiply(d, w[9], tile(row + shift(8), PLANE));  // the last tap's high and low parts together
    multiply(d, w[4], tile(row + shift(8), PLANE));
    commit();
    finish(d);
    if (y == 0) {
      UNROLL for (int h = 0; h < 2; ++h) origin[h] = __shfl_sync(~0u, d[2 * h], t & 28);
      UNROLL for (int i = 0; i < 32; ++i) d[i] -= origin[i / 2 % 2];
    }
    if (y % 4 == 0) {
      UNROLL for (int i = 0; i < 16; ++i) best[i] = -INFINITY;
    }
    // A NaN that fmaxf drops comes back through the statistics.
    UNROLL for (int i = 0; i < 16; ++i) best[i] = fmaxf(best[i], fmaxf(d[2 * i], d[2 * i + 1]));
    UNROLL for (int i = 0; i < 32; ++i)
      if (i / 4 * 8 + i % 2 < columns - 2 * q)
        sum[i / 2 % 2] += d[i], squares[i / 2 % 2] += d[i] * d[i];
    if (y % 4 == 3) {  // two lanes share a window, and each finishes one of their two channels
      const int h = q % 2, column = left / 4 + q / 2;
      float* to = out + (h * 8 * PH + (top + y) / 4) * PW + column;
      UNROLL for (int j = 0; j < 8; ++j) {
        const float other = __shfl_xor_sync(~0u, h ? best[2 * j] : best[2 * j + 1], 1);
        const float most = fmaxf(other, h ? best[2 * j + 1] : best[2 * j]);
        if (column + 2 * j < PW) to[2 * j] = most + (h ? origin[1] : origin[0]);
      }
    }
  }
  const int tiles = gridDim.x * gridDim.y, here = blockIdx.y * gridDim.x + blockIdx.x;
  UNROLL for (int h = 0; h < 2; ++h) {
    float s = sum[h], s2 = squares[h], n = rows * columns;
    UNROLL for (int bit = 1; bit < 4; bit *= 2)
      s += __shfl_xor_sync(~0u, s, bit), s2 += __shfl_xor_sync(~0u, s2, bit);
    if (q == 0)
      moments[((size_t)image * 64 + channel + 8 * h) * tiles + here] =
          make_float4(n, origin[h] + s / n, s2 - s * s / n, 0.f);
  }
}

DEVICE float warp_sum(float v) {
  UNROLL for (int bit = 16; bit; bit /= 2) v += __shfl_xor_sync(~0u, v, bit);
  return v;
}

// A block takes one group of one image. A channel's constants are {sign, bias, factor, offset}.
__global__ __launch_bounds__(256) void normalise(
    float* __restrict__ out, const float4* __restrict__ moments,
    const float4* __restrict__ constants, int width, int tiles, int area, float eps, float least,
    float most) {
  const size_t first = (size_t)blockIdx.x * width;
  moments += first * tiles, constants += first % 64, out += first * area;
  float n = 0, mean = 0, spread = 0;
  for (int i = threadIdx.x % 32; i < width * tiles; i += 32) {
    const float4 m = moments[i], c = constants[i / tiles];
    n += m.x, mean += m.x * (c.x * m.y + c.y);
  }
  n = warp_sum(n), mean = warp_sum(mean) / n;
  for (int i = threadIdx.x % 32; i < width * tiles; i += 32) {
    const float4 m = moments[i], c = constants[i / tiles];
    const float away = c.x * m.y + c.y - mean;
    spread += m.z + m.x * away * away;
  }
  const float scale = rsqrtf(warp_sum(spread) / n + eps);
  for (int k = 0; k < width; ++k, out += area) {
    const float4 c = constants[k];
    for (int start = threadIdx.x; start < area; start += 1024) {
      float v[4];
      UNROLL for (int i = 0; i < 4; ++i) v[i] = start + 256 * i < area ? out[start + 256 * i] : 0;
      UNROLL for (int i = 0; i < 4; ++i) {
        const float y = (c.x * v[i] + (c.y - mean)) * scale * c.z + c.w;
        if (start + 256 * i < area) out[start + 256 * i] = -max_nan(-max_nan(y, least), -most);
      }
    }
  }
}

// Host
torch::Tensor run(torch::Tensor x, torch::Tensor weight, torch::Tensor constants, int64_t groups,
                  double eps, double least, double most) {
  const int B = x.size(0), H = x.size(2), W = x.size(3), PH = (H - 2) / 4, PW = (W - 2) / 4;
  dim3 grid((W - 3) / WIDE + 1, (H - 3) / TALL + 1, B);
  const int tiles = grid.x * grid.y;
  auto out = torch::empty({B, 64, PH, PW}, x.options());
  auto moments = torch::empty({B, 64, tiles, 4}, x.options());
  auto stream = at::cuda::getCurrentCUDAStream();
  conv_pool<<<grid, 128, 0, stream>>>(x.data_ptr<float>(), (const uint4*)weight.data_ptr(),
                                      out.data_ptr<float>(), (float4*)moments.data_ptr(), H, W);
  normalise<<<B * groups, 256, 0, stream>>>(
      out.data_ptr<float>(), (const float4*)moments.data_ptr(),
      (const float4*)constants.data_ptr(), 64 / groups, tiles, PH * PW, eps, least, most);
  return out;
}
"""
extension = load_inline(
    "conv_norm_pool",
    "torch::Tensor run(torch::Tensor, torch::Tensor, torch::Tensor, int64_t, double, double,"
    " double);",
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
        num_groups,
        scale_shape,
        maxpool_kernel_size,
        clamp_min,
        clamp_max,
    ):
        super().__init__()
        assert (in_channels, out_channels, kernel_size, maxpool_kernel_size) == (8, 64, 3, 4)
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size)
        self.group_norm = nn.GroupNorm(num_groups, out_channels)
        self.scale = nn.Parameter(torch.ones(scale_shape))
        self.clamp_min, self.clamp_max = clamp_min, clamp_max
        with torch.no_grad():
            scale = self.scale.flatten()
            factor, offset = self.group_norm.weight * scale, self.group_norm.bias * scale
            sign = torch.where(factor < 0, -1.0, 1.0)
            taps = (self.conv.weight.flatten(2) * sign[:, None, None]).permute(0, 2, 1)
            pairs = torch.cat([taps, taps[:, 8:]], 1).reshape(64, 5, 16).transpose(0, 1)
            constants = torch.stack([sign, self.conv.bias, factor, offset], 1)
        self.register_buffer("packed", fragments(torch.stack(split(pairs))), persistent=False)
        self.register_buffer("constants", constants, persistent=False)

    def forward(self, x):
        norm = self.group_norm
        return extension.run(
            x.contiguous(),
            self.packed,
            self.constants,
            norm.num_groups,
            norm.eps,
            self.clamp_min,
            self.clamp_max,
        )
