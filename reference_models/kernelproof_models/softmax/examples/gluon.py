"""Softmax in Gluon, with one program for each row and a layout of its own choice."""

import torch
import torch.nn as nn
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

WARPS = 4


@gluon.jit
def softmax_kernel(x_ptr, out_ptr, columns, BLOCK: gl.constexpr, LAYOUT: gl.constexpr):
    lanes = gl.arange(0, BLOCK, layout=LAYOUT)
    offsets = gl.program_id(0).to(gl.int64) * columns + lanes
    inside = lanes < columns
    row = gl.load(x_ptr + offsets, mask=inside, other=-float("inf"))
    weights = gl.exp(row - gl.max(row, axis=0))
    gl.store(out_ptr + offsets, weights / gl.sum(weights, axis=0), mask=inside)


class ModelNew(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.contiguous()
        rows, columns = x.shape
        out = torch.empty_like(x)
        # Each thread holds runs of 4 elements, which it can load in one instruction.
        layout = gl.BlockedLayout([4], [32], [WARPS], [0])
        block = triton.next_power_of_2(columns)
        softmax_kernel[(rows,)](x, out, columns, BLOCK=block, LAYOUT=layout, num_warps=WARPS)
        return out
