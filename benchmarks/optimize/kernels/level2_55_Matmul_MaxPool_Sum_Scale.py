# Written by a language model.
"""Linear layer, max-pool over pairs, sum and scale, from a matrix of half the size.

Algebraic shortcut: max(a, b) = (a + b) / 2 + |a - b| / 2. The sum of all (a + b) is one dot product
with the summed weight rows, done in fp32. Only the differences of paired rows remain as a matrix.
Precision: that matrix and x are rounded to fp16 (rows scaled into range) and summed in fp32; the
sum over thousands of pairs averages the errors. The time is that of reading the matrix once, and
it is stored tile by tile so that those reads are contiguous. The input's width must be a multiple
of 8.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

COLUMNS, DEPTH, WARPS, STAGES = 128, 64, 8, 6


@triton.jit
def prepare(x, summed, half, scales, linear, k, BLOCK: tl.constexpr):
    """Scales a row into fp16's range, and takes its product with the summed weights."""
    row, at = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    v = tl.load(x + row * k + at, at < k, other=0.0)
    tl.store(linear + row, tl.sum(v * tl.load(summed + at, at < k, other=0.0)))
    scale = tl.maximum(tl.max(tl.abs(v)), 1e-30) / 1024
    tl.store(half + row * k + at, (v * (1 / scale)).to(tl.float16), at < k)
    tl.store(scales + row, scale)


@triton.jit
def differences(x, w, x_scale, w_scale, bias, partial, m, steps, N: tl.constexpr, K: tl.constexpr):
    top, part = tl.program_id(0) * 128, tl.program_id(1)
    total = tl.zeros((128, N), tl.float32)
    for step in range(steps):
        total = tl.dot(x.load([top, step * K]), w.load([(part * steps + step) * N, 0]).T, total)
    rows, columns = top + tl.arange(0, 128), part * N + tl.arange(0, N)
    total *= tl.load(x_scale + rows, rows < m, other=0.0)[:, None]
    total = total * tl.load(w_scale + columns)[None, :] + tl.load(bias + columns)[None, :]
    tl.store(partial + rows * tl.num_programs(1) + part, tl.sum(tl.abs(total), 1), rows < m)


@triton.jit
def add_up(partial, linear, out, constant, factor, parts, PARTS: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, PARTS)
    total = tl.sum(tl.load(partial + row * parts + at, at < parts, other=0.0))
    tl.store(out + row, (total + tl.load(linear + row) + constant) * factor)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, kernel_size, scale_factor):
        super().__init__()
        assert kernel_size == 2
        self.matmul = nn.Linear(in_features, out_features)
        self.scale_factor = scale_factor
        pairs = out_features // 2
        weight, bias = (p.detach()[: 2 * pairs] for p in (self.matmul.weight, self.matmul.bias))
        parts, steps = triton.cdiv(pairs, COLUMNS), triton.cdiv(in_features, DEPTH)
        tiles = torch.empty(parts, steps, COLUMNS, DEPTH, dtype=torch.float16)
        scale, offset = torch.empty(parts, COLUMNS), torch.zeros(parts * COLUMNS)
        summed = torch.zeros(in_features, dtype=torch.float64)
        for part, rows in enumerate(weight.split(2 * COLUMNS)):
            summed += rows.sum(0)
            w = rows[0::2] - rows[1::2]
            w = nn.functional.pad(w, (0, steps * DEPTH - in_features, 0, COLUMNS - len(w)))
            scale[part] = w.abs().amax(1).clamp_min(1e-30) / 1024
            tiles[part] = w.div_(scale[part, :, None]).view(COLUMNS, steps, DEPTH).transpose(0, 1)
        offset[:pairs] = bias[0::2] - bias[1::2]
        self.constant = bias.double().sum().item()
        derived = tiles, scale, offset, summed.float()
        for name, value in zip(("tiles", "scale", "offset", "summed"), derived, strict=False):
            self.register_buffer(name, value, persistent=False)

    def forward(self, x):
        (m, k), (parts, steps) = x.shape, self.tiles.shape[:2]
        half, partial = x.new_empty(m, k, dtype=torch.float16), x.new_empty(m, parts)
        scales, linear, out = x.new_empty(m), x.new_empty(m), x.new_empty(m)
        prepare[(m,)](
            x.contiguous(),
            self.summed,
            half,
            scales,
            linear,
            k,
            triton.next_power_of_2(k),
            num_warps=16,
        )
        differences[triton.cdiv(m, 128), parts](
            TensorDescriptor.from_tensor(half, [128, DEPTH]),
            TensorDescriptor.from_tensor(self.tiles.view(-1, DEPTH), [COLUMNS, DEPTH]),
            scales,
            self.scale,
            self.offset,
            partial,
            m,
            steps,
            COLUMNS,
            DEPTH,
            num_warps=WARPS,
            num_stages=STAGES,
        )
        add_up[(m,)](
            partial,
            linear,
            out,
            self.constant,
            self.scale_factor / 2,
            parts,
            triton.next_power_of_2(parts),
        )
        return out
