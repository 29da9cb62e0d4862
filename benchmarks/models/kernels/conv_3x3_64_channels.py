# Written by a language model.
# Replaces: (?s)F\.conv2d\(\w+, \w+, None, \(1, 1\), \(1, 1\), \(1, 1\), 1\).*\(\(64, 64, 3, 3\),
"""A padded 3x3 convolution from 64 to 64 channels that reads and writes NCHW, in one launch.

With so few channels, cuDNN's transposes cost as much as its product. Here the whole filter stays
in shared memory. Moving an input row up or down keeps it aligned, but moving it sideways does not,
so the two outer filter columns have sums of their own, which are moved by a pixel in registers.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def roll_8(x, RIGHT: tl.constexpr):
    """Rotate the last axis of [A, B, C, 8] by one place, by renaming registers."""
    A: tl.constexpr = x.shape[0]
    B: tl.constexpr = x.shape[1]
    C: tl.constexpr = x.shape[2]
    even, odd = x.reshape(A, B, C, 2, 2, 2).split()
    x04, x26 = even.split()
    x15, x37 = odd.split()
    if RIGHT:
        x3, x7 = x37.split()
        result = tl.join(tl.join(tl.join(x7, x3), x15), tl.join(x04, x26))
    else:
        x0, x4 = x04.split()
        result = tl.join(tl.join(x15, x37), tl.join(x26, tl.join(x4, x0)))
    return result.reshape(A, B, C, 8)


@triton.jit
def swap(x, AXIS: tl.constexpr):
    """Exchange the two entries along an axis, which takes one shuffle."""
    bits = x.to(tl.int32, bitcast=True)
    return (tl.xor_sum(bits, AXIS, keep_dims=True) ^ bits).to(tl.float32, bitcast=True)


@triton.jit
def roll_32(x, RIGHT: tl.constexpr):
    """Rotate the last axis of [A, B, 32] by one place. Four lanes share it, in turns."""
    A: tl.constexpr = x.shape[0]
    B: tl.constexpr = x.shape[1]
    x = x.reshape(A, B, 8, 4).permute(0, 1, 3, 2)
    lane = tl.arange(0, 4)[None, None, :, None]
    x = tl.where(lane == (3 if RIGHT else 0), roll_8(x, RIGHT), x).reshape(A, B, 2, 2, 8)
    low = tl.arange(0, 2)[None, None, None, :, None]
    x = swap(tl.where(low == (1 if RIGHT else 0), swap(x, 2), x), 3)
    return x.reshape(A, B, 4, 8).permute(0, 1, 3, 2).reshape(A, B, 32)


@triton.jit
def combine(left, right):
    """Return left[p - 1] + right[p + 1], cyclically in rows of 64 pixels."""
    ROWS: tl.constexpr = left.shape[1] // 64
    left_even, left_odd = left.reshape(64, ROWS, 32, 2).split()
    right_even, right_odd = right.reshape(64, ROWS, 32, 2).split()
    even = roll_32(left_odd, True) + right_odd
    odd = left_even + roll_32(right_even, False)
    return tl.join(even, odd).reshape(64, ROWS * 64)


@triton.jit
def filter_row(w, ROW: tl.constexpr):
    taps = w + tl.arange(0, 64)[:, None] * 9 + tl.arange(0, 64)[None, :] * (64 * 9) + ROW * 3
    return tl.load(taps).T, tl.load(taps + 1).T, tl.load(taps + 2).T


@triton.jit(do_not_specialize=["tiles"])
def conv_rows(x, w, y, tiles, H: tl.constexpr, W: tl.constexpr, PROGRAMS: tl.constexpr):
    w00, w01, w02 = filter_row(w, 0)
    w10, w11, w12 = filter_row(w, 1)
    w20, w21, w22 = filter_row(w, 2)
    # A tile is two rows, each filled up to 64 pixels with zeros that also serve as the padding.
    pixel = tl.arange(0, 128)[None, :]
    offset = tl.arange(0, 64)[:, None] * (H * W) + (pixel // 64 * W + pixel % 64)
    inside = pixel % 64 < W
    for tile in range(tl.program_id(0), tiles, PROGRAMS):
        top = tile % (H // 2) * 2
        start = tl.cast(tile // (H // 2), tl.int64) * (64 * H * W) + top * W
        row = top + pixel // 64
        above = tl.load(x + start - W + offset, mask=inside & (row > 0), other=0.0)
        level = tl.load(x + start + offset, mask=inside, other=0.0)
        below = tl.load(x + start + W + offset, mask=inside & (row < H - 1), other=0.0)
        left = tl.dot(w20, below, tl.dot(w10, level, tl.dot(w00, above)))
        right = tl.dot(w22, below, tl.dot(w12, level, tl.dot(w02, above)))
        total = combine(left, right)
        total = tl.dot(w21, below, tl.dot(w11, level, tl.dot(w01, above, total)))
        tl.store(y + start + offset, total.to(y.dtype.element_ty), mask=inside)


class ModelNew(torch.nn.Module):
    def forward(self, hidden_states: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        x = hidden_states.contiguous()
        batch, _, height, width = x.shape
        assert weight.shape == (64, 64, 3, 3) and height % 2 == 0 and width < 64
        y = torch.empty_like(x)
        tiles = batch * height // 2
        programs = 132  # One for each multiprocessor of an H100 or H200.
        conv_rows[(min(tiles, programs),)](
            x, weight.contiguous(), y, tiles, height, width, programs, num_warps=4, num_stages=3
        )
        return y
