# Written by a language model.
# Replaces: (?s)F\.conv2d\(\w+, \w+, None, \(2, 2\), \(3, 3\), \(1, 1\), 1\).*\(\(64, 3, 7, 7\),
"""A 7x7 stride-2 convolution of three channels on tensor cores, writing NCHW directly.

The small input is first padded and interleaved to four channels. One row of any window is then
32 consecutive, 16-byte aligned values, so the convolution is seven pipelined products with no
border masks, and the large output is written once and never transposed.
"""

import torch
import triton
import triton.language as tl

PACK = 512


@triton.jit
def interleave(source, target, readable, writable, PLANE: tl.constexpr):
    """Write three planes and a zero as four consecutive values."""
    red = tl.load(source, mask=readable, other=0.0)
    green = tl.load(source + PLANE, mask=readable, other=0.0)
    blue = tl.load(source + 2 * PLANE, mask=readable, other=0.0)
    values = tl.join(tl.join(red, blue), tl.join(green, tl.zeros_like(red)))
    target = target[:, None] + tl.arange(0, 4)[None, :]
    tl.store(target, values.reshape(red.shape[0], 4), mask=writable[:, None])


@triton.jit
def pack(x, w, packed_x, packed_w, H: tl.constexpr, W: tl.constexpr, BLOCK: tl.constexpr):
    """Make images [H + 6, W + 6, 4] and, in the first programs, weights [64, 7, 8, 4]."""
    FOR_WEIGHTS: tl.constexpr = 64 * 56 // BLOCK
    AREA: tl.constexpr = (H + 6) * (W + 6)
    BLOCKS: tl.constexpr = (AREA + BLOCK - 1) // BLOCK
    if tl.program_id(0) < FOR_WEIGHTS:
        tap = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        weights = w + tap // 56 * 147 + tap % 56 // 8 * 7 + tap % 8
        interleave(weights, packed_w + tap * 4, tap % 8 < 7, tap < 64 * 56, 49)
    else:
        block = tl.program_id(0) - FOR_WEIGHTS
        image = (block // BLOCKS).to(tl.int64)
        pixel = block % BLOCKS * BLOCK + tl.arange(0, BLOCK)
        row, column = pixel // (W + 6) - 3, pixel % (W + 6) - 3
        inside = (row >= 0) & (row < H) & (column >= 0) & (column < W)
        source = x + image * (3 * H * W) + (row * W + column)
        interleave(source, packed_x + (image * AREA + pixel) * 4, inside, pixel < AREA, H * W)


@triton.autotune(
    configs=[
        triton.Config({"BN": 256}, num_warps=4, num_stages=3),
        triton.Config({"BN": 128}, num_warps=4, num_stages=3),
        triton.Config({"BN": 128}, num_warps=4, num_stages=4),
    ],
    key=["batch", "H", "W"],
)
@triton.jit(do_not_specialize=["batch"])
def stem_conv(x, w, y, batch, H: tl.constexpr, W: tl.constexpr, BN: tl.constexpr):
    AREA: tl.constexpr = (H // 2) * (W // 2)
    BLOCKS: tl.constexpr = (AREA + BN - 1) // BN
    PITCH: tl.constexpr = (W + 6) * 4
    image = (tl.program_id(0) // BLOCKS).to(tl.int64)
    pixel = tl.program_id(0) % BLOCKS * BN + tl.arange(0, BN)[None, :]
    channel = tl.arange(0, 64)[:, None]
    k = tl.arange(0, 32)
    corner = pixel // (W // 2) * (2 * PITCH) + pixel % (W // 2) * 8
    source = x + image * ((H + 6) * PITCH) + (corner + k[:, None])
    weights = w + channel * 224 + k[None, :]
    total = tl.zeros((64, BN), tl.float32)
    for row in range(7):
        values = tl.load(source + row * PITCH, mask=pixel < AREA, other=0.0)
        total = tl.dot(tl.load(weights + row * 32), values, total)
    target = y + image * (64 * AREA) + (channel * AREA + pixel)
    tl.store(target, total.to(y.dtype.element_ty), mask=pixel < AREA)


class ModelNew(torch.nn.Module):
    def forward(self, pixel_values: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        x = pixel_values.contiguous()
        batch, _, height, width = x.shape
        assert weight.shape == (64, 3, 7, 7) and height % 2 == 0 and width % 2 == 0
        packed_x = x.new_empty((batch, height + 6, width + 6, 4))
        packed_w = x.new_empty((64, 7, 8, 4))
        y = x.new_empty((batch, 64, height // 2, width // 2))
        blocks = 64 * 56 // PACK + batch * (((height + 6) * (width + 6) + PACK - 1) // PACK)
        pack[(blocks,)](x, weight.contiguous(), packed_x, packed_w, height, width, PACK)

        def grid(meta: dict) -> tuple[int]:
            return (batch * ((height * width // 4 + meta["BN"] - 1) // meta["BN"]),)

        stem_conv[grid](packed_x, packed_w, y, batch, height, width)
        return y
