# Written by a language model.
# Replaces: (?s)F\.batch_norm\(.*, False, 0\.1, 1e-05\).*F\.relu.*max_pool2d\(\w+, 3, 2, 1, 1, c
"""Inference batch norm, ReLU and a 3x3 stride-2 max pool in NCHW, in one pass.

A thread makes four neighbouring outputs from three 16-byte loads and the column to their left,
in place of 36 strided loads. Padding repeats the edge, which does not change a maximum.
"""

import torch
import triton
import triton.language as tl

VECTORS = 128


@triton.jit
def larger(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def column_max(middle, up, inside, scale, W: tl.constexpr):
    """Return the largest scaled value of three rows. The scale may be negative."""
    a = tl.load(middle - up, mask=inside).to(tl.float32)
    b = tl.load(middle, mask=inside).to(tl.float32)
    c = tl.load(middle + W, mask=inside).to(tl.float32)
    return larger(larger(a * scale, b * scale), c * scale)


@triton.jit
def norm_relu_pool(
    y,
    x,
    mean,
    var,
    weight,
    bias,
    C: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    VECTORS: tl.constexpr,
):
    PER_IMAGE: tl.constexpr = C * (H // 2) * (W // 8)
    BLOCKS: tl.constexpr = (PER_IMAGE + VECTORS - 1) // VECTORS
    image = (tl.program_id(0) // BLOCKS).to(tl.int64)
    vector = tl.program_id(0) % BLOCKS * VECTORS + tl.arange(0, VECTORS)[:, None]
    inside = vector < PER_IMAGE
    row, column = vector // (W // 8), vector % (W // 8) * 8
    channel = row // (H // 2) % C
    scale = tl.load(weight + channel).to(tl.float32)
    scale *= tl.rsqrt(tl.load(var + channel).to(tl.float32) + 1e-5)
    shift = tl.load(bias + channel).to(tl.float32) - tl.load(mean + channel).to(tl.float32) * scale

    middle = x + image * (C * H * W) + (row * (2 * W) + column)
    up = (row % (H // 2) > 0).to(tl.int32) * W
    columns = column_max(middle + tl.arange(0, 8)[None, :], up, inside, scale, W)
    left = column_max(middle - (column > 0).to(tl.int32), up, inside, scale, W)
    even, odd = columns.reshape(VECTORS, 4, 2).split()
    odd_15, odd_37 = odd.reshape(VECTORS, 2, 2).split()
    odd_3, _ = odd_37.split()
    before_04 = tl.join(left.reshape(VECTORS), odd_3)
    before = tl.join(before_04, odd_15).reshape(VECTORS, 4)
    result = larger(larger(larger(even, odd), before) + shift, 0.0)
    target = y + image * (PER_IMAGE * 4) + (vector * 4 + tl.arange(0, 4)[None, :])
    tl.store(target, result.to(y.dtype.element_ty), mask=inside)


class ModelNew(torch.nn.Module):
    def forward(
        self,
        hidden_states: torch.Tensor,
        running_mean: torch.Tensor,
        running_var: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor,
    ) -> torch.Tensor:
        x = hidden_states.contiguous()
        batch, channels, height, width = x.shape
        assert height % 2 == 0 and width % 8 == 0
        y = x.new_empty((batch, channels, height // 2, width // 2))
        blocks = (channels * (height // 2) * (width // 8) + VECTORS - 1) // VECTORS
        norm_relu_pool[(batch * blocks,)](
            y, x, running_mean, running_var, weight, bias, channels, height, width, VECTORS
        )
        return y
