# Written by a language model.
# Replaces: (?s)F\.conv2d\(\w+, \w+, None, \(1, 1\), \(0, 0\), \(1, 1\), 1\).*\d, 1, 1\), torch\.bf
"""A 1x1 stride-1 convolution as one matrix product that reads and writes NCHW.

The columns of the product are the pixels of all images, so no tile is wasted on small images and
neither tensor is transposed. Only images of odd size, which asynchronous copies cannot read, are
first repacked.
"""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["batch"])
def to_channels_last(x, packed, batch, C: tl.constexpr, HW: tl.constexpr):
    channel = tl.program_id(0) % (C // 64) * 64 + tl.arange(0, 64)[None, :]
    pixel = tl.program_id(0) // (C // 64) * 64 + tl.arange(0, 64)[:, None]
    image = pixel // HW
    source = x + (image.to(tl.int64) * (C * HW) + pixel % HW) + channel * HW
    values = tl.load(source, mask=image < batch)
    tl.store(packed + pixel.to(tl.int64) * C + channel, values, mask=image < batch)


def fitting(configs: list[triton.Config], args: dict, **_: object) -> list[triton.Config]:
    return [config for config in configs if args["CO"] % config.kwargs["BM"] == 0]


@triton.autotune(
    configs=[
        triton.Config({"BM": 64, "BN": 128, "BK": 64}, num_warps=4, num_stages=3),
        triton.Config({"BM": 128, "BN": 128, "BK": 32}, num_warps=8, num_stages=5),
        triton.Config({"BM": 128, "BN": 128, "BK": 64}, num_warps=4, num_stages=3),
        triton.Config({"BM": 256, "BN": 128, "BK": 64}, num_warps=8, num_stages=4),
    ],
    key=["batch", "CI", "CO", "HW"],
    prune_configs_by={"early_config_prune": fitting},
)
@triton.jit(do_not_specialize=["batch"])
def pointwise_conv(
    x,
    w,
    y,
    batch,
    CI: tl.constexpr,
    CO: tl.constexpr,
    HW: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    # Neighbouring programs share their pixels, which therefore come from memory once.
    channel = tl.program_id(0) % (CO // BM) * BM + tl.arange(0, BM)[:, None]
    pixel = tl.program_id(0) // (CO // BM) * BN + tl.arange(0, BN)[None, :]
    image = pixel // HW
    inside = image < batch
    k = tl.arange(0, BK)
    if HW % 2 == 1:
        source = x + pixel.to(tl.int64) * CI + k[:, None]
    else:
        source = x + (image.to(tl.int64) * (CI * HW) + pixel % HW) + k[:, None] * HW
    STEP: tl.constexpr = 1 if HW % 2 == 1 else HW
    weights = w + channel * CI + k[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, CI, BK):
        values = tl.load(source + start * STEP, mask=inside, other=0.0)
        total = tl.dot(tl.load(weights + start), values, total)
    target = y + (image.to(tl.int64) * (CO * HW) + pixel % HW) + channel * HW
    result = total.to(y.dtype.element_ty)
    if HW % 2 == 1:
        # Triton lays threads along the first axis of a store that it cannot vectorise.
        tl.store(target.T, result.T, mask=inside.T)
    else:
        tl.store(target, result, mask=inside)


class ModelNew(torch.nn.Module):
    def forward(self, hidden_states: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        x = hidden_states.contiguous()
        batch, inputs, height, width = x.shape
        outputs, area = weight.shape[0], height * width
        assert inputs % 64 == 0 and outputs % 64 == 0
        pixels = batch * area
        y = x.new_empty((batch, outputs, height, width))
        if area % 2:
            packed = x.new_empty((pixels, inputs))
            to_channels_last[((pixels + 63) // 64 * (inputs // 64),)](
                x, packed, batch, inputs, area
            )
            x = packed

        def grid(meta: dict) -> tuple[int]:
            return ((pixels + meta["BN"] - 1) // meta["BN"] * (outputs // meta["BM"]),)

        pointwise_conv[grid](x, weight.contiguous(), y, batch, inputs, outputs, area)
        return y
