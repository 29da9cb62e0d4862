# Written by a language model.
# Replaces: (?s)F\.conv2d\(\w+, \w+, None, \(1, 1\), \(1, 1\), \(1, 1\), 1\).*[268], 3, 3\), torch
# Replaces: (?s)F\.conv2d\(\w+, \w+, None, \(2, 2\), \((0, 0\).*\d, 1, 1|1, 1\).*\d, 3, 3)\), torch
# With: {"STRIDE": 2}
"""An NCHW convolution as an implicit matrix product: 3x3 with padding, or 1x1 with a stride of 2.

cuDNN transposes the input, the weight and the output in extra launches. Here one launch puts the
channels last, keeping only the pixels that the filter reads, and the product writes NCHW itself.
"""

import torch
import triton
import triton.language as tl

STRIDE = 1


@triton.jit
def transpose_tile(
    source,
    target,
    tile,
    count,
    C: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    STEP: tl.constexpr,
):
    """Copy 64 pixels x 64 channels from NCHW to NHWC, taking every STEP-th row and column."""
    ROW: tl.constexpr = (W + STEP - 1) // STEP
    AREA: tl.constexpr = (H + STEP - 1) // STEP * ROW
    channel = tile % (C // 64) * 64 + tl.arange(0, 64)[None, :]
    pixel = tile // (C // 64) * 64 + tl.arange(0, 64)[:, None]
    image, place = pixel // AREA, pixel % AREA
    if STEP > 1:
        place = place // ROW * (STEP * W) + place % ROW * STEP
    source += image.to(tl.int64) * (C * H * W) + place
    values = tl.load(source + channel * (H * W), mask=image < count)
    tl.store(target + pixel.to(tl.int64) * C + channel, values, mask=image < count)


@triton.jit(do_not_specialize=["batch"])
def pack(
    x,
    w,
    packed_x,
    packed_w,
    batch,
    CI: tl.constexpr,
    CO: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    R: tl.constexpr,
    S: tl.constexpr,
):
    """Put the channels last, in the weights (first programs) and in the images."""
    if R == 1:
        transpose_tile(x, packed_x, tl.program_id(0), batch, CI, H, W, S)
    else:
        FOR_WEIGHTS: tl.constexpr = CO * R * R // 64 * (CI // 64)
        if tl.program_id(0) < FOR_WEIGHTS:
            transpose_tile(w, packed_w, tl.program_id(0), CO, CI, R, R, 1)
        else:
            transpose_tile(x, packed_x, tl.program_id(0) - FOR_WEIGHTS, batch, CI, H, W, 1)


@triton.jit
def windows(
    x,
    pixel,
    batch,
    CI: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    R: tl.constexpr,
    S: tl.constexpr,
):
    """Return the address of each window's corner, and a bit for each tap inside the image."""
    ROW: tl.constexpr = (W + S - 1) // S
    AREA: tl.constexpr = (H + S - 1) // S * ROW
    image = pixel // AREA
    if R == 1:
        corner = pixel
        taps = 1
    else:
        row, column = pixel % AREA // ROW * S - 1, pixel % ROW * S - 1
        corner = (image * H + row) * W + column
        across = tl.where(column >= 0, 3, 2) + tl.where(column + 2 < W, 4, 0)
        taps = across * (tl.where(row >= 0, 9, 8) + tl.where(row + 2 < H, 64, 0))
    return x + corner.to(tl.int64) * CI, tl.where(image < batch, taps, 0)


@triton.jit
def store_tile(y, total, channel, pixel, batch, CO: tl.constexpr, AREA: tl.constexpr):
    image = pixel // AREA
    target = y + (image.to(tl.int64) * (CO * AREA) + pixel % AREA) + channel * AREA
    result = total.to(y.dtype.element_ty)
    if AREA % 2 == 1:
        # Triton lays threads along the first axis of a store that it cannot vectorise.
        tl.store(target.T, result.T, mask=batch > image.T)
    else:
        tl.store(target, result, mask=image < batch)


def tiling(rows: int, columns: int, extra: int, warps: int, stages: int) -> triton.Config:
    sizes = {"BM": rows, "BN": columns, "EXTRA": extra}
    return triton.Config(sizes, num_warps=warps, num_stages=stages)


def fitting(configs: list[triton.Config], args: dict, **_: object) -> list[triton.Config]:
    return [config for config in configs if args["CO"] % config.kwargs["BM"] == 0]


@triton.autotune(
    configs=[
        tiling(128, 128, 0, warps=4, stages=3),
        tiling(128, 128, 64, warps=8, stages=4),
        tiling(128, 256, 0, warps=8, stages=4),
        tiling(256, 128, 64, warps=8, stages=4),
    ],
    key=["batch", "CI", "CO", "H", "W", "R"],
    prune_configs_by={"early_config_prune": fitting},
)
@triton.jit(do_not_specialize=["batch"])
def implicit_gemm(
    x,
    w,
    y,
    batch,
    CI: tl.constexpr,
    CO: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    R: tl.constexpr,
    S: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    EXTRA: tl.constexpr,
):
    """Compute BM channels of BN + EXTRA pixels. Tiles of 192 pixels often fill whole waves."""
    AREA: tl.constexpr = ((H + S - 1) // S) * ((W + S - 1) // S)
    channel = tl.program_id(0) % (CO // BM) * BM + tl.arange(0, BM)[:, None]
    first = tl.program_id(0) // (CO // BM) * (BN + EXTRA)
    k = tl.arange(0, 64)
    weights = w + channel * (R * R * CI) + k[None, :]
    pixel = first + tl.arange(0, BN)[None, :]
    corner, taps = windows(x, pixel, batch, CI, H, W, R, S)
    total = tl.zeros((BM, BN), tl.float32)
    if EXTRA:
        pixel_2 = first + BN + tl.arange(0, EXTRA)[None, :]
        corner_2, taps_2 = windows(x, pixel_2, batch, CI, H, W, R, S)
        total_2 = tl.zeros((BM, EXTRA), tl.float32)
    for step in range(R * R * CI // 64):
        tap = step // (CI // 64)
        offset = step * 64 + tap // R * ((W - R) * CI) + k[:, None]
        factors = tl.load(weights + step * 64)
        values = tl.load(corner + offset, mask=(taps & (1 << tap)) != 0, other=0.0)
        if EXTRA:
            values_2 = tl.load(corner_2 + offset, mask=(taps_2 & (1 << tap)) != 0, other=0.0)
        total = tl.dot(factors, values, total)
        if EXTRA:
            total_2 = tl.dot(factors, values_2, total_2)
    store_tile(y, total, channel, pixel, batch, CO, AREA)
    if EXTRA:
        store_tile(y, total_2, channel, pixel_2, batch, CO, AREA)


class ModelNew(torch.nn.Module):
    def forward(self, hidden_states: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        x, w = hidden_states.contiguous(), weight.contiguous()
        batch, inputs, height, width = x.shape
        outputs, _, size, _ = w.shape
        assert inputs % 64 == 0 and outputs % 128 == 0 and size in (1, 3)
        rows, columns = (height + STRIDE - 1) // STRIDE, (width + STRIDE - 1) // STRIDE
        pixels = batch * rows * columns
        kept = pixels if size == 1 else batch * height * width
        packed_x = x.new_empty((kept, inputs))
        packed_w = w if size == 1 else torch.empty_like(w)
        y = x.new_empty((batch, outputs, rows, columns))
        sizes = (batch, inputs, outputs, height, width, size, STRIDE)
        tiles = (kept + 63) // 64 + (0 if size == 1 else outputs * 9 // 64)
        pack[(tiles * (inputs // 64),)](x, w, packed_x, packed_w, *sizes)

        def grid(meta: dict) -> tuple[int]:
            span = meta["BN"] + meta["EXTRA"]
            return ((pixels + span - 1) // span * (outputs // meta["BM"]),)

        implicit_gemm[grid](packed_x, packed_w, y, *sizes)
        return y
