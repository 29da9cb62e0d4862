# Written by a language model.
"""RMS norm over the channel axis, with one read and one write of each element.

A program holds all channels of BLOCK neighbouring pixels in registers, sums their squares over
the channels and scales the tile. No algebraic shortcut.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl

BLOCK = 128
WARPS = 8


@triton.jit
def rms_norm(x, y, channels, pixels, eps, CHANNELS: tl.constexpr, BLOCK: tl.constexpr):
    tiles = tl.cdiv(pixels, BLOCK)
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    pixel = (tl.program_id(0) % tiles) * BLOCK + tl.arange(0, BLOCK)[None, :]
    channel = tl.arange(0, CHANNELS)[:, None]
    at = (sample * channels + channel) * pixels + pixel
    inside = (channel < channels) & (pixel < pixels)
    v = tl.load(x + at, inside, other=0.0)
    scale = tl.rsqrt(tl.sum(v * v, 0) / channels + eps)
    tl.store(y + at, v * scale[None, :], inside)


class ModelNew(nn.Module):
    def __init__(self, num_features, eps=1e-5):
        super().__init__()
        self.num_features = num_features
        self.eps = eps

    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        batch, channels = x.shape[:2]
        pixels = x.numel() // (batch * channels)
        rms_norm[(batch * triton.cdiv(pixels, BLOCK),)](
            x,
            y,
            channels,
            pixels,
            self.eps,
            triton.next_power_of_2(channels),
            BLOCK,
            num_warps=WARPS,
        )
        return y
