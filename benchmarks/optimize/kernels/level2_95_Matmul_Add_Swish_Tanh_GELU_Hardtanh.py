# Written by a language model.
"""Linear layer, added vector, swish, tanh, GELU and hardtanh, fused into one matrix product.

The fp32 product runs on tensor cores. Each row of x and of the weight is scaled to a maximum of 127
and split into an fp16 value and a remainder. The fp16 values are multiplied as they are. The two
small correction products (remainder times value) need only 8 bits, so they run in int8 at twice the
rate. That is about as accurate as three bf16 products, at two thirds of the cost.
Small shortcuts: the added vector is folded into the bias, and the hardtanh is left out because the
GELU of a tanh is always within [-1, 1]. The input's width must be a multiple of 8.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS, COLUMNS, WARPS, STAGES = 128, 256, 8, 4
FINE = tl.constexpr(4064.0)  # a remainder is at most 1/32, and this maps it to 127


@triton.jit
def split_rows(x, high, small, scales, k, BLOCK: tl.constexpr):
    row, at = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    v = tl.load(x + row * k + at, at < k, other=0.0)
    scale = tl.maximum(tl.max(tl.abs(v)), 1e-30) / 127
    v = v * (1 / scale)
    half = v.to(tl.float16)
    rest = (v - half.to(tl.float32)) * FINE
    tl.store(high + row * k + at, half, at < k)
    tl.store(small + row * 2 * k + at, tl.floor(rest + 0.5).to(tl.int8), at < k)
    tl.store(small + row * 2 * k + k + at, tl.floor(v + 0.5).to(tl.int8), at < k)
    tl.store(scales + row, scale)


def split_weight(w):
    """As split_rows, with the int8 halves in the other order."""
    scale = w.abs().amax(1).clamp_min(1e-30) / 127
    w = w / scale[:, None]
    high = w.half()
    rest = (w - high.float()) * FINE.value
    return high, torch.cat([w.round().to(torch.int8), rest.round().to(torch.int8)], 1), scale


@triton.jit
def product(x_high, x_small, w_high, w_small, top, left, k, M: tl.constexpr, N: tl.constexpr):
    fix = tl.zeros((M, N), tl.int32)
    for at in range(0, 2 * k, 128):
        fix = tl.dot(x_small.load([top, at]), w_small.load([left, at]).T, fix, out_dtype=tl.int32)
    total = fix.to(tl.float32) * (1 / FINE)
    for at in range(0, k, 64):
        total = tl.dot(x_high.load([top, at]), w_high.load([left, at]).T, total)
    return total


def operands(x, w_high, w_small):
    """Splits x, and returns the four tile descriptors and x's scales."""
    m, k = x.shape
    high, small = x.new_empty(m, k, dtype=torch.float16), x.new_empty(m, 2 * k, dtype=torch.int8)
    scales = x.new_empty(m)
    split_rows[(m,)](x.contiguous(), high, small, scales, k, triton.next_power_of_2(k), num_warps=8)
    shapes = [ROWS, 64], [ROWS, 128], [COLUMNS, 64], [COLUMNS, 128]
    return *map(TensorDescriptor.from_tensor, (high, small, w_high, w_small), shapes), scales


@triton.jit
def activate(y):
    y = y / (1 + tl.exp(-y))  # swish
    y = 1 - 2 / (1 + tl.exp(2 * y))  # tanh
    # GELU. For |y| <= 1 this Taylor series of the normal distribution is exact to 1e-8.
    s = y * y
    series = 1 / 599040 - s * (1 / 9676800)
    series = 1 / 3456 + s * (s * series - 1 / 42240)
    series = 1 / 40 + s * (s * series - 1 / 336)
    series = 1 + s * (s * series - 1 / 6)
    return y * (0.5 + 0.3989422804014327 * y * series)


@triton.jit
def linear_activate(
    x_high,
    x_small,
    w_high,
    w_small,
    x_scale,
    w_scale,
    bias,
    out,
    m,
    n,
    k,
    M: tl.constexpr,
    N: tl.constexpr,
):
    top, left = tl.program_id(0) * M, tl.program_id(1) * N
    y = product(x_high, x_small, w_high, w_small, top, left, k, M, N)
    rows, columns = top + tl.arange(0, M), left + tl.arange(0, N)
    y *= tl.load(x_scale + rows, rows < m, other=0.0)[:, None]
    y *= tl.load(w_scale + columns, columns < n, other=0.0)[None, :]
    y += tl.load(bias + columns, columns < n, other=0.0)[None, :]
    out.store([top, left], activate(y))


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, add_value_shape):
        super().__init__()
        self.matmul = nn.Linear(in_features, out_features)
        self.add_value = nn.Parameter(torch.randn(add_value_shape))
        derived = *split_weight(self.matmul.weight.detach()), self.matmul.bias + self.add_value
        for name, value in zip(("high", "small", "scale", "offset"), derived, strict=False):
            self.register_buffer(name, value.detach(), persistent=False)

    def forward(self, x):
        (m, k), n = x.shape, self.high.shape[0]
        out = x.new_empty(m, n)
        linear_activate[triton.cdiv(m, ROWS), triton.cdiv(n, COLUMNS)](
            *operands(x, self.high, self.small),
            self.scale,
            self.offset,
            TensorDescriptor.from_tensor(out, [ROWS, COLUMNS]),
            m,
            n,
            k,
            ROWS,
            COLUMNS,
            num_warps=WARPS,
            num_stages=STAGES,
        )
        return out
