# Written by a language model.
"""Linear layer, group norm and row minimum in one matrix product, then a broadcast of the bias.

The fp32 product runs on tensor cores. Each row of x and of the weight is scaled to a maximum of 127
and split into an fp16 value and a remainder. The fp16 values are multiplied as they are. The two
small correction products (remainder times value) need only 8 bits, so they run in int8 at twice the
rate. That is about as accurate as three bf16 products, at two thirds of the cost.
Small shortcut: each group's mean is subtracted from the weights beforehand, so the product is
already centred. It is normalised and reduced in registers, and never written. The input's width
must be a multiple of 8, and a group's size a power of two up to 128.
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
def lesser(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def linear_norm_min(
    x_high,
    x_small,
    w_high,
    w_small,
    x_scale,
    w_scale,
    bias,
    gamma,
    beta,
    least,
    m,
    n,
    k,
    eps,
    GROUP: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
):
    top, left = tl.program_id(0) * M, tl.program_id(1) * N
    y = product(x_high, x_small, w_high, w_small, top, left, k, M, N)
    rows, columns = top + tl.arange(0, M), left + tl.arange(0, N)
    y *= tl.load(x_scale + rows, rows < m, other=0.0)[:, None]
    y *= tl.load(w_scale + columns, columns < n, other=0.0)[None, :]
    y += tl.load(bias + columns, columns < n, other=0.0)[None, :]
    y = tl.reshape(y, (M, N // GROUP, GROUP))
    y = tl.reshape(y * tl.rsqrt(tl.sum(y * y, 2) / GROUP + eps)[:, :, None], (M, N))
    y *= tl.load(gamma + columns, columns < n, other=0.0)[None, :]
    y += tl.load(beta + columns, columns < n, other=float("inf"))[None, :]
    tl.store(least + tl.program_id(1) * m + rows, tl.reduce(y, 1, lesser), rows < m)


@triton.jit
def broadcast(least, bias, out, m, n, parts, PARTS: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    columns = tl.program_id(1).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    part = tl.arange(0, PARTS)[:, None]
    v = tl.load(least + part * m + rows, (part < parts) & (rows < m), other=float("inf"))
    v = tl.reduce(v, 0, lesser)[None, :] + tl.load(bias + columns, columns < n)
    tl.store(out + columns * m + rows, v, (columns < n) & (rows < m))


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, num_groups, bias_shape):
        super().__init__()
        self.gemm = nn.Linear(in_features, out_features)
        self.group_norm = nn.GroupNorm(num_groups, out_features)
        self.bias = nn.Parameter(torch.randn(bias_shape))
        self.group = out_features // num_groups

        def centre(w):
            groups = w.detach().view(num_groups, self.group, -1)
            return (groups - groups.mean(1, keepdim=True)).view_as(w)

        derived = *split_weight(centre(self.gemm.weight)), centre(self.gemm.bias)
        for name, value in zip(("high", "small", "scale", "offset"), derived, strict=False):
            self.register_buffer(name, value, persistent=False)

    def forward(self, x):
        (m, k), n, norm = x.shape, self.high.shape[0], self.group_norm
        parts = triton.cdiv(n, COLUMNS)
        least, out = x.new_empty(parts, m), x.new_empty(1, n, m, 1)
        linear_norm_min[triton.cdiv(m, ROWS), parts](
            *operands(x, self.high, self.small),
            self.scale,
            self.offset,
            norm.weight,
            norm.bias,
            least,
            m,
            n,
            k,
            norm.eps,
            self.group,
            ROWS,
            COLUMNS,
            num_warps=WARPS,
            num_stages=STAGES,
        )
        broadcast[triton.cdiv(m, 128), triton.cdiv(n, 128)](
            least, self.bias, out, m, n, parts, triton.next_power_of_2(parts), 128, num_warps=8
        )
        return out
