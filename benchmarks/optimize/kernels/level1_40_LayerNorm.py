# Written by a language model.
"""Layer norm of a few huge rows, reading the input, weight and bias once each.

One block on each multiprocessor owns a slice of the columns, and keeps that slice's weight and
bias in shared memory and registers. All blocks walk through the rows together: a block holds its
slice in registers, exchanges (mean, squared deviations) with the others, and writes the result.
The next row is prefetched into L2 during the exchange. No algebraic shortcut. Rows must be a
multiple of 4 long, with at most 32,768 values for each multiprocessor.
"""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_pipeline.h>

constexpr int THREADS = 512;
// The next three count float4 vectors of each thread.
constexpr int HELD = 16;
constexpr int SHARED_BIAS = 12;  // the rest of the bias is in registers
constexpr int AHEAD = 12;        // of the next row, prefetched during the exchange

__device__ __forceinline__ float warp_sum(float v) {
  for (int step = 16; step; step /= 2) v += __shfl_xor_sync(~0u, v, step);
  return v;
}

// A mailbox carries two floats between blocks in one 64-bit word. It starts as all ones,
// which no arithmetic result equals (a computed NaN is 0x7fffffff).
using Mailbox = volatile unsigned long long;

__device__ __forceinline__ void post(Mailbox* box, float a, float b) {
  *box = (unsigned long long)__float_as_uint(b) << 32 | __float_as_uint(a);
}

__device__ __forceinline__ float2 receive(Mailbox* box) {
  unsigned long long word;
  while ((word = *box) == ~0ull) __nanosleep(40);
  return make_float2(__uint_as_float((unsigned)word), __uint_as_float((unsigned)(word >> 32)));
}

struct Moments { float count, mean, m2; };  // m2: squared deviations from the mean

__device__ __forceinline__ Moments warp_merge(Moments m) {
  const float count = warp_sum(m.count);
  const float mean = warp_sum(m.count * m.mean) / fmaxf(count, 1.f), d = m.mean - mean;
  return {count, mean, warp_sum(m.m2 + m.count * d * d)};
}

// Every thread gets the block's result. Successive calls must alternate their scratch.
__device__ __forceinline__ Moments block_merge(Moments m, Moments* scratch) {
  m = warp_merge(m);
  const int lane = threadIdx.x % 32;
  if (lane == 0) scratch[threadIdx.x / 32] = m;
  __syncthreads();
  return warp_merge(lane < THREADS / 32 ? scratch[lane] : Moments{0.f, 0.f, 0.f});
}

// The block asks L2 for `count` vectors, 4 KiB to a thread.
__device__ __forceinline__ void prefetch(const float4* from, int count) {
  const int at = threadIdx.x * 256, bytes = min(count - at, 256) * 16;
  if (bytes > 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from + at), "r"(bytes));
}

__global__ void __launch_bounds__(THREADS, 1)
layer_norm_kernel(const float4* x, float4* y, const float4* weight, const float4* bias,
                  Mailbox* boxes, int rows, int vectors, int piece, float eps) {
  extern __shared__ float4 shared[];
  __shared__ Moments scratch[2][THREADS / 32];
  const int t = threadIdx.x, first = blockIdx.x * piece + t;
  auto length_of = [&](int block) { return min(piece, vectors - block * piece); };
  const int length = length_of(blockIdx.x), left = length - t;
  const float count = 4 * ((left + THREADS - 1) / THREADS);
  x += first, y += first, weight += first, bias += first;
  float4 *my_weight = shared + t, *my_bias = my_weight + HELD * THREADS;

  float4 v[HELD], held_bias[HELD - SHARED_BIAS];
#pragma unroll
  for (int i = 0; i < HELD; ++i) v[i] = i * THREADS < left ? __ldcs(x + i * THREADS) : float4{};
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    const int at = i * THREADS;
    if (at < left) __pipeline_memcpy_async(my_weight + at, weight + at, 16);
    if (i >= SHARED_BIAS) held_bias[i - SHARED_BIAS] = at < left ? __ldcs(bias + at) : float4{};
    else if (at < left) __pipeline_memcpy_async(my_bias + at, bias + at, 16);
  }
  __pipeline_commit();

  for (int row = 0; row < rows; ++row, y += vectors) {
    const bool more = row + 1 < rows;
    x += vectors;  // now the next row
    Moments m{count, 0.f, 0.f};
#pragma unroll
    for (int i = 0; i < HELD; ++i) m.mean += (v[i].x + v[i].y) + (v[i].z + v[i].w);
    m.mean /= fmaxf(count, 1.f);
    if (more) prefetch(x - t, min(length, AHEAD * THREADS));
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
      const float a = v[i].x - m.mean, b = v[i].y - m.mean;
      const float c = v[i].z - m.mean, d = v[i].w - m.mean;
      if (i * THREADS < left) m.m2 += a * a + b * b + c * c + d * d;
    }

    m = block_merge(m, scratch[0]);
    if (t == 0) post(boxes + row * gridDim.x + blockIdx.x, m.mean, m.m2);
    __syncwarp();
    m = {0.f, 0.f, 0.f};
    if (t < gridDim.x) {
      const float2 other = receive(boxes + row * gridDim.x + t);
      m = {4.f * length_of(t), other.x, other.y};
    }
    m = block_merge(m, scratch[1]);

    const float mean = m.mean, k = rsqrtf(m.m2 / m.count + eps);
    __pipeline_wait_prior(0);
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
      const int at = i * THREADS;
      if (at < left) {
        const float4 w = my_weight[at];
        const float4 b = i < SHARED_BIAS ? my_bias[at] : held_bias[max(i - SHARED_BIAS, 0)];
        __stcs(y + at,
               make_float4((v[i].x - mean) * k * w.x + b.x, (v[i].y - mean) * k * w.y + b.y,
                           (v[i].z - mean) * k * w.z + b.z, (v[i].w - mean) * k * w.w + b.w));
        if (more) v[i] = __ldcs(x + at);
      }
    }
  }
}

torch::Tensor layer_norm_rows(torch::Tensor x, torch::Tensor w, torch::Tensor b, double epsilon) {
  const int sms = at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
  int rows = x.numel() / w.numel(), vectors = w.numel() / 4;
  int piece = (vectors + sms * 32 - 1) / (sms * 32) * 32;
  TORCH_CHECK(w.numel() % 4 == 0 && piece <= HELD * THREADS, "unsupported shape");
  const int blocks = (vectors + piece - 1) / piece, bytes = (HELD + SHARED_BIAS) * THREADS * 16;
  auto y = torch::empty_like(x);
  auto boxes = torch::full({rows * blocks}, -1, x.options().dtype(torch::kInt64));
  void* p[] = {x.data_ptr(), y.data_ptr(), w.data_ptr(), b.data_ptr(), boxes.data_ptr()};
  float eps = epsilon;
  void* args[] = {p, p + 1, p + 2, p + 3, p + 4, &rows, &vectors, &piece, &eps};
  C10_CUDA_CHECK(cudaFuncSetAttribute(
      layer_norm_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  C10_CUDA_CHECK(cudaLaunchCooperativeKernel(
      (void*)layer_norm_kernel, blocks, THREADS, args, bytes, at::cuda::getCurrentCUDAStream()));
  return y;
}
"""

DECLARATION = """
torch::Tensor layer_norm_rows(torch::Tensor x, torch::Tensor w, torch::Tensor b, double epsilon);
"""
extension = load_inline(
    "layer_norm_on_chip",
    DECLARATION,
    SOURCE,
    functions=["layer_norm_rows"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self, normalized_shape):
        super().__init__()
        self.ln = nn.LayerNorm(normalized_shape)

    def forward(self, x):
        return extension.layer_norm_rows(x.contiguous(), self.ln.weight, self.ln.bias, self.ln.eps)
