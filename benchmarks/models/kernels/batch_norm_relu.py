# Written by a language model.
# Replaces: (?s)F\.batch_norm\([^\n]*, False, 0\.1, 1e-05\)\n.* (\w+) = F\.relu\(\w+\)\s+return \1\n
"""Inference batch norm and ReLU in NCHW, with an optional residual that may have its own norm.

One flat pass with 16-byte accesses, whatever the image size. A vector of 8 values lies in at most
two channels, so the statistics are loaded and inverted per vector and not per element.
"""

import torch
import triton
import triton.language as tl

VECTORS = 256


@triton.jit
def affine(channel, mean, var, weight, bias):
    scale = tl.load(weight + channel).to(tl.float32)
    scale *= tl.rsqrt(tl.load(var + channel).to(tl.float32) + 1e-5)
    shift = tl.load(bias + channel).to(tl.float32) - tl.load(mean + channel).to(tl.float32) * scale
    return scale, shift


@triton.jit
def normalize(values, start, mean, var, weight, bias, C: tl.constexpr, HW: tl.constexpr):
    """Normalize vectors of 8 values, which begin at the offsets `start` from an image."""
    plane = start // HW
    scale, shift = affine(plane % C, mean, var, weight, bias)
    result = values.to(tl.float32) * scale + shift
    if HW % 8 != 0:
        scale, shift = affine((plane + 1) % C, mean, var, weight, bias)
        same = tl.arange(0, 8)[None, :] < HW - start % HW
        result = tl.where(same, result, values.to(tl.float32) * scale + shift)
    return result


@triton.jit
def norm_relu(
    y,
    x,
    mean,
    var,
    weight,
    bias,
    residual,
    mean_2,
    var_2,
    weight_2,
    bias_2,
    C: tl.constexpr,
    HW: tl.constexpr,
    VECTORS: tl.constexpr,
    size,
):
    first = tl.program_id(0).to(tl.int64) * (VECTORS * 8)
    vector = tl.arange(0, VECTORS)[:, None] * 8
    start = (first % (C * HW)).to(tl.int32) + vector
    offset = first + vector + tl.arange(0, 8)[None, :]
    inside = offset < size
    values = tl.load(x + offset, mask=inside)
    if residual is not None:
        other = tl.load(residual + offset, mask=inside)
    result = normalize(values, start, mean, var, weight, bias, C, HW)
    if residual is not None:
        if mean_2 is not None:
            result += normalize(other, start, mean_2, var_2, weight_2, bias_2, C, HW)
        else:
            result += other.to(tl.float32)
    result = tl.maximum(result, 0.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(y + offset, result.to(y.dtype.element_ty), mask=inside)


class ModelNew(torch.nn.Module):
    def forward(
        self,
        hidden_states: torch.Tensor,
        running_mean: torch.Tensor,
        running_var: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor,
        hidden_state: torch.Tensor | None = None,
        running_mean_2: torch.Tensor | None = None,
        running_var_2: torch.Tensor | None = None,
        weight_2: torch.Tensor | None = None,
        bias_2: torch.Tensor | None = None,
    ) -> torch.Tensor:
        x = hidden_states.contiguous()
        residual = None if hidden_state is None else hidden_state.contiguous()
        _, channels, height, width = x.shape
        assert height * width >= 8
        y = torch.empty_like(x)
        size = x.numel()
        norm_relu[((size + VECTORS * 8 - 1) // (VECTORS * 8),)](
            y,
            x,
            running_mean,
            running_var,
            weight,
            bias,
            residual,
            running_mean_2,
            running_var_2,
            weight_2,
            bias_2,
            channels,
            height * width,
            VECTORS,
            size,
        )
        return y
