# Written by a language model.
"""Softmax of very long rows, with one read and one write of each element.

A row is split over several blocks, each of which keeps its piece in registers. A block posts its
piece's maximum and sum of exponentials, waits for those of the row's other pieces, and then
scales and writes its own. Pieces are handed out by a ticket counter, so a row's blocks start
together and the wait cannot deadlock. No algebraic shortcut. Rows must be a multiple of 4 long.
"""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cfloat>

constexpr int THREADS = 256;
constexpr int HELD = 8;      // float4 vectors in each thread
constexpr int RESIDENT = 5;  // blocks on a multiprocessor

__device__ __forceinline__ float warp_sum(float v) {
  for (int step = 16; step; step /= 2) v += __shfl_xor_sync(~0u, v, step);
  return v;
}

__device__ __forceinline__ float warp_max(float v) {
  for (int step = 16; step; step /= 2) v = fmaxf(v, __shfl_xor_sync(~0u, v, step));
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

// Merges pairs of (maximum, sum of exponentials relative to it).
__device__ __forceinline__ float2 warp_merge(float2 s) {
  const float peak = warp_max(s.x);
  return make_float2(peak, warp_sum(s.y * __expf(s.x - peak)));
}

__global__ void __launch_bounds__(THREADS, RESIDENT)
softmax_kernel(const float4* __restrict__ x, float4* __restrict__ y, Mailbox* boxes, int* counter,
               int vectors, int pieces) {
  __shared__ int ticket;
  __shared__ float2 of_warp[THREADS / 32], of_row;
  const int t = threadIdx.x;
  if (t == 0) ticket = atomicAdd(counter, 1) + 1;  // the counter starts at -1
  __syncthreads();
  const int row = ticket / pieces, first = ticket % pieces * THREADS * HELD + t;
  const long at = (long)row * vectors + first;
  const int left = vectors - first;

  float4 v[HELD];
#pragma unroll
  for (int i = 0; i < HELD; ++i)
    v[i] = i * THREADS < left ? x[at + i * THREADS]
                              : make_float4(-INFINITY, -INFINITY, -INFINITY, -INFINITY);
  float peak = -FLT_MAX, sum = 0.f;
#pragma unroll
  for (int i = 0; i < HELD; ++i)
    peak = fmaxf(peak, fmaxf(fmaxf(v[i].x, v[i].y), fmaxf(v[i].z, v[i].w)));
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    v[i] = make_float4(__expf(v[i].x - peak), __expf(v[i].y - peak), __expf(v[i].z - peak),
                       __expf(v[i].w - peak));
    sum += (v[i].x + v[i].y) + (v[i].z + v[i].w);
  }

  float2 s = warp_merge(make_float2(peak, sum));
  if (t % 32 == 0) of_warp[t / 32] = s;
  __syncthreads();
  if (t < 32) {
    s = warp_merge(t < THREADS / 32 ? of_warp[t] : make_float2(-FLT_MAX, 0.f));
    if (t == 0) post(boxes + ticket, s.x, s.y);
    __syncwarp();
    s = make_float2(-FLT_MAX, 0.f);
    for (int piece = t; piece < pieces; piece += 32) {
      const float2 other = receive(boxes + row * pieces + piece);
      const float top = fmaxf(s.x, other.x);
      s = make_float2(top, s.y * __expf(s.x - top) + other.y * __expf(other.x - top));
    }
    s = warp_merge(s);
    if (t == 0) of_row = s;
  }
  __syncthreads();

  const float k = __fdividef(__expf(peak - of_row.x), of_row.y);
#pragma unroll
  for (int i = 0; i < HELD; ++i)
    if (i * THREADS < left)
      y[at + i * THREADS] = make_float4(v[i].x * k, v[i].y * k, v[i].z * k, v[i].w * k);
}

torch::Tensor softmax_rows(torch::Tensor x) {
  const int vectors = x.size(1) / 4, pieces = (vectors + THREADS * HELD - 1) / (THREADS * HELD);
  const int sms = at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
  TORCH_CHECK(x.dim() == 2 && x.size(1) % 4 == 0, "rows must be a multiple of 4 long");
  TORCH_CHECK(pieces <= sms * RESIDENT, "a row must fit in the GPU's registers");
  const long blocks = x.size(0) * pieces;
  auto y = torch::empty_like(x);
  auto boxes = torch::full({blocks + 1}, -1, x.options().dtype(torch::kInt64));
  int64_t* words = boxes.data_ptr<int64_t>();
  softmax_kernel<<<blocks, THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(
      (const float4*)x.data_ptr<float>(), (float4*)y.data_ptr<float>(), (Mailbox*)words,
      (int*)(words + blocks), vectors, pieces);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}
"""

DECLARATION = """
torch::Tensor softmax_rows(torch::Tensor x);
"""
extension = load_inline(
    "softmax_in_registers",
    DECLARATION,
    SOURCE,
    functions=["softmax_rows"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def forward(self, x):
        return extension.softmax_rows(x.contiguous())
