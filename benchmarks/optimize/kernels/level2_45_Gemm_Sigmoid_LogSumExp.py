# Written by a language model.
"""Linear, sigmoid, linear and logsumexp as two tensor-core products with fused epilogues.

Precision: both products take fp16 operands (rows scaled into range) and sum in fp32, and the
sigmoid uses the hardware's 11-bit tanh. That is TF32's accuracy; the logsumexp averages the errors.
The sigmoid is written 1/2 + tanh(z/2)/2, with the halves folded into the weights and biases. The
second product keeps only each tile's logsumexp. No shortcut removes products.
The input and hidden widths must be multiples of 8.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS, COLUMNS, WARPS, STAGES = 128, 256, 8, 4  # of the first product


@triton.jit
def to_half(x, half, scales, k, BLOCK: tl.constexpr):
    """Scales a row to a maximum of 1024, so that fp16 neither overflows nor underflows."""
    row, at = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    v = tl.load(x + row * k + at, at < k, other=0.0)
    scale = tl.maximum(tl.max(tl.abs(v)), 1e-30) / 1024
    tl.store(half + row * k + at, (v * (1 / scale)).to(tl.float16), at < k)
    tl.store(scales + row, scale)


def weight_to_half(w):
    scale = w.abs().amax(1).clamp_min(1e-30) / 1024
    return (w / scale[:, None]).half(), scale


@triton.jit
def product(x, w, w_scale, bias, x_scale, top, left, n, k, M: tl.constexpr, N: tl.constexpr):
    total = tl.zeros((M, N), tl.float32)
    for at in range(0, k, 64):
        total = tl.dot(x.load([top, at]), w.load([left, at]).T, total)
    columns = left + tl.arange(0, N)
    total = total * x_scale * tl.load(w_scale + columns, columns < n, other=0.0)[None, :]
    return total + tl.load(bias + columns, columns < n, other=-float("inf"))[None, :]


@triton.jit
def hidden_layer(
    x, w, out, x_scale, w_scale, bias, m, n, k: tl.constexpr, M: tl.constexpr, N: tl.constexpr
):
    top, left = tl.program_id(1) * M, tl.program_id(0) * N
    rows = top + tl.arange(0, M)
    scale = tl.load(x_scale + rows, rows < m, other=0.0)[:, None]
    z = product(x, w, w_scale, bias, scale, top, left, n, k, M, N)
    z = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [z], tl.float32, True, 1)
    out.store([top, left], z.to(tl.float16))


@triton.jit
def logsumexp(v):
    most = tl.max(v, 1)
    return most + tl.log(tl.sum(tl.exp(v - most[:, None]), 1))


@triton.jit
def output_layer(x, w, partial, w_scale, bias, m, n, k, M: tl.constexpr, N: tl.constexpr):
    top, left = tl.program_id(1) * M, tl.program_id(0) * N
    y = product(x, w, w_scale, bias, 1.0, top, left, n, k, M, N)
    rows = top + tl.arange(0, M)
    tl.store(partial + tl.program_id(0) * m + rows, logsumexp(y), rows < m)


@triton.jit
def combine(partial, out, m, parts, PARTS: tl.constexpr):
    rows, part = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, PARTS)[None, :]
    inside = (rows[:, None] < m) & (part < parts)
    v = tl.load(partial + part * m + rows[:, None], inside, other=-float("inf"))
    tl.store(out + rows, logsumexp(v), rows < m)


class ModelNew(nn.Module):
    def __init__(self, input_size, hidden_size, output_size):
        super().__init__()
        self.linear1 = nn.Linear(input_size, hidden_size)
        self.linear2 = nn.Linear(hidden_size, output_size)
        w1, w2 = self.linear1.weight.detach() / 2, self.linear2.weight.detach() / 2
        derived = (
            *weight_to_half(w1),
            self.linear1.bias / 2,
            *weight_to_half(w2),
            self.linear2.bias + w2.double().sum(1).float(),
        )
        for name, value in zip(
            ("w1", "scale1", "bias1", "w2", "scale2", "bias2"), derived, strict=False
        ):
            self.register_buffer(name, value.detach(), persistent=False)

    def forward(self, x):
        (m, k), (n, h), tiles = x.shape, self.w2.shape, TensorDescriptor.from_tensor
        half, hidden = (x.new_empty(m, width, dtype=torch.float16) for width in (k, h))
        parts = triton.cdiv(n, 256)
        scales, partial, out = x.new_empty(m), x.new_empty(parts, m), x.new_empty(m)
        to_half[(m,)](x.contiguous(), half, scales, k, triton.next_power_of_2(k))
        hidden_layer[triton.cdiv(h, COLUMNS), triton.cdiv(m, ROWS)](
            tiles(half, [ROWS, 64]),
            tiles(self.w1, [COLUMNS, 64]),
            tiles(hidden, [ROWS, COLUMNS]),
            scales,
            self.scale1,
            self.bias1,
            m,
            h,
            k,
            ROWS,
            COLUMNS,
            num_warps=WARPS,
            num_stages=STAGES,
        )
        output_layer[parts, triton.cdiv(m, 128)](
            tiles(hidden, [128, 64]),
            tiles(self.w2, [256, 64]),
            partial,
            self.scale2,
            self.bias2,
            m,
            n,
            h,
            128,
            256,
            num_warps=8,
            num_stages=4,
        )
        combine[(triton.cdiv(m, 128),)](partial, out, m, parts, triton.next_power_of_2(parts))
        return out
