# Written by a language model.
"""Batch norm that keeps a channel on the chip between its statistics and its output.

One block on each multiprocessor takes a piece of one sample's plane, and all blocks walk through
the channels together. A block keeps most of its piece in shared memory and registers; the rest is
read last, so that its second read hits L2. The blocks exchange (mean, squared deviations), merge
them, and write the result. DRAM thus sees about one read and one write, not two reads and a write.
Running statistics are updated. No algebraic shortcut. Needs planes that are a multiple of 4 in
size, and no more samples than multiprocessors.
"""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_pipeline.h>

constexpr int THREADS = 256;
// The next four count float4 vectors of each thread.
constexpr int IN_SHARED = 56;
constexpr int IN_REGISTERS = 44;
constexpr int IN_FLIGHT = 7;  // loads issued together, of the part that is read twice
constexpr int AHEAD = 16;     // of the next channel, prefetched during the exchange
constexpr int KEPT = (IN_SHARED + IN_REGISTERS) * THREADS;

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

// Sums about a shift that is one of the values, so that the variance does not cancel.
struct ShiftedSums {
  float shift, sum, squares;
  __device__ __forceinline__ void add(float4 v) {
    const float a = v.x - shift, b = v.y - shift, c = v.z - shift, d = v.w - shift;
    sum += (a + b) + (c + d);
    squares += a * a + b * b + c * c + d * d;
  }
};

__global__ void __launch_bounds__(THREADS, 1)
batch_norm_kernel(const float4* x, float4* y, const float* weight, const float* bias,
                  float* running_mean, float* running_var, int64_t* batches, Mailbox* boxes,
                  int channels, int plane, int splits, int piece, float eps, float momentum) {
  extern __shared__ float4 shared[];
  __shared__ Moments scratch[2][THREADS / 32];
  const int t = threadIdx.x;
  auto length_of = [&](int block) { return min(piece, plane - block % splits * piece); };
  const int length = length_of(blockIdx.x), left = length - t;
  const long start = (long)(blockIdx.x / splits) * channels * plane + blockIdx.x % splits * piece;
  x += start + t;
  y += start + t;
  float4* mine = shared + t;
  for (int i = 0; i < IN_SHARED * THREADS && i < left; i += THREADS)
    __pipeline_memcpy_async(mine + i, x + i, 16);

  if (blockIdx.x == 0) {
    for (int c = t; c < channels; c += THREADS) {
      running_mean[c] *= 1.f - momentum;
      running_var[c] *= 1.f - momentum;
    }
    if (t == 0) ++*batches;
  }

  for (int c = 0; c < channels; ++c, x += plane, y += plane) {
    __pipeline_commit();
    const bool more = c + 1 < channels;
    asm volatile("" : "+l"(x), "+l"(y));  // else each offset is hoisted into registers, and spills
    const float gamma = weight[c], beta = bias[c];
    float4 held[IN_REGISTERS], passing[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_REGISTERS; ++i) {
      const int at = (IN_SHARED + i) * THREADS;
      held[i] = at < left ? __ldcs(x + at) : float4{};
    }
    prefetch(x - t + KEPT, length - KEPT);
    __pipeline_wait_prior(0);

    ShiftedSums s{left > 0 ? mine->x : 0.f, 0.f, 0.f};
#pragma unroll 4
    for (int i = 0; i < min(IN_SHARED * THREADS, left); i += THREADS) s.add(mine[i]);
#pragma unroll
    for (int i = 0; i < IN_REGISTERS; ++i)
      if ((IN_SHARED + i) * THREADS < left) s.add(held[i]);
#pragma unroll 1
    for (int at = KEPT; at < left; at += IN_FLIGHT * THREADS) {
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i)
        passing[i] = at + i * THREADS < left ? __ldcg(x + at + i * THREADS)
                                             : make_float4(s.shift, s.shift, s.shift, s.shift);
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i) s.add(passing[i]);
    }
    if (more) prefetch(x - t + plane, min(length, AHEAD * THREADS));

    const float count = 4 * ((left + THREADS - 1) / THREADS), offset = s.sum / fmaxf(count, 1.f);
    Moments m = block_merge({count, s.shift + offset, s.squares - s.sum * offset}, scratch[0]);
    if (t == 0) post(boxes + c * gridDim.x + blockIdx.x, m.mean, m.m2);
    __syncwarp();
    m = {0.f, 0.f, 0.f};
    if (t < gridDim.x) {
      const float2 other = receive(boxes + c * gridDim.x + t);
      m = {4.f * length_of(t), other.x, other.y};
    }
    m = block_merge(m, scratch[1]);

    const float mean = m.mean, scale = gamma * rsqrtf(m.m2 / m.count + eps);
    auto write = [&](int at, float4 v) {
      __stcs(y + at, make_float4((v.x - mean) * scale + beta, (v.y - mean) * scale + beta,
                                 (v.z - mean) * scale + beta, (v.w - mean) * scale + beta));
    };
#pragma unroll 1
    for (int at = KEPT; at < left; at += IN_FLIGHT * THREADS) {
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i)
        passing[i] = at + i * THREADS < left ? __ldcs(x + at + i * THREADS) : float4{};
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i)
        if (at + i * THREADS < left) write(at + i * THREADS, passing[i]);
    }
#pragma unroll 4
    for (int i = 0; i < min(IN_SHARED * THREADS, left); i += THREADS) {
      write(i, mine[i]);
      if (more) __pipeline_memcpy_async(mine + i, x + plane + i, 16);
    }
#pragma unroll
    for (int i = 0; i < IN_REGISTERS; ++i)
      if ((IN_SHARED + i) * THREADS < left) write((IN_SHARED + i) * THREADS, held[i]);

    if (blockIdx.x == 0 && t == 0) {  // atomics, only so that the thread need not wait for a load
      atomicAdd(running_mean + c, momentum * mean);
      atomicAdd(running_var + c, momentum * m.m2 / (m.count - 1.f));
    }
  }
}

torch::Tensor batch_norm_train(torch::Tensor x, std::vector<torch::Tensor> state, double epsilon,
                               double rate) {
  const int sms = at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
  const int samples = x.size(0), pixels = x.size(2) * x.size(3), most = std::min(sms, THREADS);
  TORCH_CHECK(pixels % 4 == 0 && samples <= most, "unsupported shape");
  int channels = x.size(1), plane = pixels / 4, splits = most / samples;
  int piece = (plane + splits * THREADS - 1) / (splits * THREADS) * THREADS;
  splits = (plane + piece - 1) / piece;
  const int blocks = samples * splits, bytes = IN_SHARED * THREADS * 16;
  auto y = torch::empty_like(x);
  auto boxes = torch::full({channels * blocks}, -1, x.options().dtype(torch::kInt64));
  void* p[] = {x.data_ptr(),        y.data_ptr(),        state[0].data_ptr(), state[1].data_ptr(),
               state[2].data_ptr(), state[3].data_ptr(), state[4].data_ptr(), boxes.data_ptr()};
  float eps = epsilon, momentum = rate;
  void* args[] = {p,     p + 1,     p + 2,  p + 3,   p + 4,  p + 5, p + 6,
                  p + 7, &channels, &plane, &splits, &piece, &eps,  &momentum};
  C10_CUDA_CHECK(cudaFuncSetAttribute(
      batch_norm_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  C10_CUDA_CHECK(cudaLaunchCooperativeKernel(
      (void*)batch_norm_kernel, blocks, THREADS, args, bytes, at::cuda::getCurrentCUDAStream()));
  return y;
}
"""

DECLARATION = """
torch::Tensor batch_norm_train(torch::Tensor x, std::vector<torch::Tensor> state, double epsilon,
                               double rate);
"""
extension = load_inline(
    "batch_norm_on_chip",
    DECLARATION,
    SOURCE,
    functions=["batch_norm_train"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self, num_features):
        super().__init__()
        self.bn = nn.BatchNorm2d(num_features)

    def forward(self, x):
        bn = self.bn
        if not self.training:
            return bn(x)
        state = [bn.weight, bn.bias, bn.running_mean, bn.running_var, bn.num_batches_tracked]
        return extension.batch_norm_train(x.contiguous(), state, bn.eps, bn.momentum)
