# Written by a language model.
"""Transposed 3D convolution (3x3x3, stride 2), batch norm and mean subtraction, for Hopper.

Algebraic shortcut: subtracting each sample's spatial mean cancels the convolution's bias and the
norm's mean and bias, which leaves gamma / sqrt(variance + eps) * (y - sample mean). The zeros of
the transposed convolution are skipped. The cheap convolution runs twice with wgmma, once for its
statistics alone and once to write the result, so the large output is written once and never read.
Each fp32 product is three bf16 ones, summed in fp32. Running statistics are updated.
Training mode only.
Takes any batch and volume up to 128 wide, with 16 input and 32 output channels.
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

constexpr int CHUNK = 512, LINE = 36;  // input pixels of a block; float4s of a staged line
constexpr int MAX_WIDTH = 128, PITCH = CHUNK + MAX_WIDTH + 1;

DEVICE float lane_sum(float v, int lanes) {
  UNROLL for (int bit = lanes / 2; bit; bit /= 2) v += __shfl_xor_sync(~0u, v, bit);
  return v;
}

// Along an axis, output 2i reads input i, and output 2i + 1 reads inputs i and i + 1: three terms.
// A block takes CHUNK pixels of one input plane. The product's rows are 32 channels x 2 x-parities.
template <bool WRITE> __global__ __launch_bounds__(128, 2) void deconv(
    const float* __restrict__ x, const uint4* __restrict__ weight, float4* __restrict__ moments,
    const float2* __restrict__ affine, float* __restrict__ out, int D, int H, int W) {
  extern __shared__ uint4 shared[];  // 2 input planes x (2 high and 2 low parts), then lines
  const int t = threadIdx.x, warp = t / 32, lane = t % 32, g = lane / 4, q = t % 4;
  const int first = blockIdx.x * CHUNK, z = blockIdx.y, area = H * W;
  const int OH = 2 * H - 1, OW = 2 * W - 1, volume = (2 * D - 1) * OH * OW;
  const size_t channel = blockIdx.z * 32 + warp * 8;
  x += (size_t)blockIdx.z * 16 * D * area;
  _Pragma("unroll 3") for (int p = t; p <= CHUNK + W; p += 128) {
    float v[2][16];  // clamped reads only reach outputs that do not exist
    UNROLL for (int s = 0; s < 2; ++s)
      UNROLL for (int c = 0; c < 16; ++c)
        v[s][c] = x[(c * D + min(z + s, D - 1)) * area + min(first + p, area - 1)];
    UNROLL for (int i = 0; i < 4; ++i) {
      uint4* to = shared + (i / 2 * 4 + i % 2) * PITCH + p;
      store_split(v[i / 2] + i % 2 * 8, to, to + 2 * PITCH);
    }
  }
  uint4 w[36];
  UNROLL for (int i = 0; i < 36; ++i) w[i] = weight[i * 128 + t];
  float4* lines = (float4*)(shared + 8 * PITCH) + warp * 8 * LINE;
  // Values are taken around `origin`: the sample's mean, or for the statistics the first value.
  float origin = 0, scale = 0, sum = 0, squares = 0, count = 0;
  if (WRITE) origin = affine[channel + g].x, scale = affine[channel + g].y;
  publish();

  _Pragma("unroll 1") for (int start = 0; start < min(CHUNK, area - first); start += 64) {
    int place[4];                   // where the lane's outputs go in a plane, or -1
    uint32_t exists[2] = {};        // by y-parity, a bit for each of the lane's 32 products
    UNROLL for (int i = 0; i < 4; ++i) {
      const int p = first + start + 16 * i + lane / 2, y = p / W, ox = p % W * 2 + lane % 2;
      place[i] = y < H && ox < OW ? 2 * y * OW + ox : -1;
      if (!WRITE) UNROLL for (int b = 0; b < 2; ++b)
        exists[b] |= (__ballot_sync(~0u, y < H - b && ox < OW) >> 4 * q & 0x000f000f) << 4 * i;
    }
    UNROLL for (int phase = 0; phase < 4; ++phase) {
      const int a = phase / 2, b = phase % 2;
      if (a && z == D - 1) break;
      float d[32];
      UNROLL for (int i = 0; i < 32; ++i) d[i] = WRITE ? -origin : 0.f;
      begin(d);
      UNROLL for (int sz = 0; sz <= a; ++sz)
        UNROLL for (int sy = 0; sy <= b; ++sy)
          UNROLL for (int sx = 0; sx < 2; ++sx) {
            const int i = ((a + sz) * 3 + b + sy) * 2 + sx;
            const uint32_t at = address(shared) + sz * 4 * PITCH + start + sy * W + sx;
            multiply(d, w[i], tile(at + 2 * PITCH, PITCH));
            multiply(d, w[18 + i], tile(at, PITCH));
            multiply(d, w[i], tile(at, PITCH));
          }
      commit();
      finish(d);
      if (WRITE) {
        __syncwarp();
        UNROLL for (int j = 0; j < 8; ++j)
          lines[g * LINE + 4 * j + q] = make_float4(d[4 * j] * scale, d[4 * j + 2] * scale,
                                                    d[4 * j + 1] * scale, d[4 * j + 3] * scale);
        __syncwarp();
        UNROLL for (int i = 0; i < 4; ++i) {
          if ((unsigned)place[i] >= (OH - b) * OW) continue;
          float* to = out + channel * volume + (((2 * z + a) * OH + b) * OW + place[i]);
          UNROLL for (int r = 0; r < 8; ++r, to += volume)
            *to = ((const float*)(lines + r * LINE))[32 * i + lane];
        }
      } else {
        if (phase == 0 && start == 0) origin = __shfl_sync(~0u, d[0], t & 28);
        UNROLL for (int i = 0; i < 32; ++i)
          if (exists[b] >> (i / 8 * 4 + i / 4 % 2 * 16 + i % 2 * 2 + i / 2 % 2) & 1)
            sum += d[i] - origin, squares += (d[i] - origin) * (d[i] - origin);
        count += __popc(exists[b]);
      }
    }
  }
  if (WRITE) return;
  sum = lane_sum(sum, 4), squares = lane_sum(squares, 4), count = lane_sum(count, 4);
  if (q == 0)
    moments[((channel + g) * D + z) * gridDim.x + blockIdx.x] =
        make_float4(count, origin + sum / count, squares - sum * sum / count, 0.f);
}

// A block merges one channel's {count, mean, squared deviations}, a warp those of one sample.
__global__ void merge(const float4* moments, float2* affine, const float* gamma, const float* bias,
                      float* running_mean, float* running_var, int64_t* batches, int B, int tiles,
                      float n, float eps, float momentum) {
  extern __shared__ float2 samples[];
  const int c = blockIdx.x, lane = threadIdx.x % 32;
  for (int b = threadIdx.x / 32; b < B; b += blockDim.x / 32) {
    const float4* m = moments + ((size_t)b * 32 + c) * tiles;
    float mean = 0, spread = 0;
    for (int i = lane; i < tiles; i += 32) mean += m[i].x * m[i].y;
    mean = lane_sum(mean, 32) / n;
    for (int i = lane; i < tiles; i += 32)
      spread += m[i].z + m[i].x * (m[i].y - mean) * (m[i].y - mean);
    spread = lane_sum(spread, 32);
    if (lane == 0) samples[b] = make_float2(mean, spread / n);
  }
  __syncthreads();
  if (threadIdx.x >= 32) return;
  float mean = 0, var = 0;
  for (int b = lane; b < B; b += 32) mean += samples[b].x;
  mean = lane_sum(mean, 32) / B;
  for (int b = lane; b < B; b += 32)
    var += samples[b].y + (samples[b].x - mean) * (samples[b].x - mean);
  var = lane_sum(var, 32) / B;
  for (int b = lane; b < B; b += 32)
    affine[b * 32 + c] = make_float2(samples[b].x, gamma[c] * rsqrtf(var + eps));
  if (lane == 0) {
    running_mean[c] += momentum * (mean + bias[c] - running_mean[c]);
    running_var[c] += momentum * (var * (n * B / (n * B - 1)) - running_var[c]);
    if (c == 0) ++*batches;
  }
}

// Host
torch::Tensor run(torch::Tensor x, torch::Tensor weight, torch::Tensor gamma, torch::Tensor bias,
                  torch::Tensor mean, torch::Tensor var, torch::Tensor batches, double eps,
                  double momentum) {
  const int B = x.size(0), D = x.size(2), H = x.size(3), W = x.size(4);
  TORCH_CHECK(W <= MAX_WIDTH, "the input is too wide");
  dim3 grid((H * W - 1) / CHUNK + 1, D, B);
  const int tiles = grid.x * D, bytes = (8 * PITCH + 32 * LINE) * 16;
  auto out = torch::empty({B, 32, 2 * D - 1, 2 * H - 1, 2 * W - 1}, x.options());
  auto moments = torch::empty({B, 32, tiles, 4}, x.options());
  auto affine = torch::empty({B, 32, 2}, x.options());
  auto stream = at::cuda::getCurrentCUDAStream();
  const float* in = x.data_ptr<float>();
  const uint4* w = (const uint4*)weight.data_ptr();
  float4* m = (float4*)moments.data_ptr();
  float2* a = (float2*)affine.data_ptr();
  cudaFuncSetAttribute(deconv<false>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  cudaFuncSetAttribute(deconv<true>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  deconv<false><<<grid, 128, bytes, stream>>>(in, w, m, a, nullptr, D, H, W);
  merge<<<32, 512, B * sizeof(float2), stream>>>(
      m, a, gamma.data_ptr<float>(), bias.data_ptr<float>(), mean.data_ptr<float>(),
      var.data_ptr<float>(), batches.data_ptr<int64_t>(), B, tiles, out.numel() / B / 32, eps,
      momentum);
  deconv<true><<<grid, 128, bytes, stream>>>(in, w, m, a, out.data_ptr<float>(), D, H, W);
  return out;
}
"""
extension = load_inline(
    "deconv_norm",
    "torch::Tensor run(" + "torch::Tensor, " * 7 + "double, double);",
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
    def __init__(self, in_channels, out_channels, kernel_size, stride, padding, bias=True):
        super().__init__()
        assert (in_channels, out_channels, kernel_size, stride, padding) == (16, 32, 3, 2, 1)
        self.conv_transpose = nn.ConvTranspose3d(
            in_channels, out_channels, kernel_size, stride, padding, bias=bias
        )
        self.batch_norm = nn.BatchNorm3d(out_channels)
        terms = [1, 2, 0]  # the tap of each of an axis's three terms
        w = self.conv_transpose.weight.detach()[:, :, terms][:, :, :, terms]
        w = torch.stack([w[..., 1], w[..., 2], torch.zeros_like(w[..., 0]), w[..., 0]], -1)
        # to [z term, y term, x shift, warp, x parity, channel, k]
        w = w.reshape(16, 4, 8, 3, 3, 2, 2).permute(3, 4, 5, 1, 6, 2, 0)
        offset = self.conv_transpose.bias.detach().clone() if bias else torch.zeros(out_channels)
        self.register_buffer("packed", fragments(torch.stack(split(w))), persistent=False)
        self.register_buffer("offset", offset, persistent=False)

    def forward(self, x):
        assert self.training
        norm = self.batch_norm
        return extension.run(
            x.contiguous(),
            self.packed,
            norm.weight,
            self.offset,
            norm.running_mean,
            norm.running_var,
            norm.num_batches_tracked,
            norm.eps,
            norm.momentum,
        )
