# Written by a language model.
"""Mean hinge loss with one read of the predictions.

The targets broadcast along the last axis. A program sums max(1 - p * t, 0) over a tile of
ROWS x COLUMNS, whose rows share their targets. A second kernel adds the tiles' sums and divides.
No algebraic shortcut.
"""

import torch.nn as nn
import triton
import triton.language as tl

ROWS = 4
COLUMNS = 4096
WARPS = 16


@triton.jit
def tile_sums(x, targets, sums, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    tiles = tl.cdiv(columns, COLUMNS)
    row = (tl.program_id(0) // tiles).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = (tl.program_id(0) % tiles) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < columns)
    p = tl.load(x + row * columns + column, inside, other=0.0, eviction_policy="evict_first")
    t = tl.load(targets + column, column < columns, other=0.0, eviction_policy="evict_last")
    loss = tl.maximum(1.0 - p * t, 0.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(sums + tl.program_id(0), tl.sum(tl.sum(tl.where(inside, loss, 0.0), 0)))


@triton.jit
def average(sums, out, n, scale, BLOCK: tl.constexpr):
    total = 0.0
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.sum(tl.load(sums + at, at < n, other=0.0))
    tl.store(out, total * scale)


class ModelNew(nn.Module):
    def forward(self, predictions, targets):
        x = predictions.contiguous()
        rows, columns = x.shape
        assert targets.shape == (columns,)
        tiles = triton.cdiv(rows, ROWS) * triton.cdiv(columns, COLUMNS)
        sums, out = x.new_empty(tiles), x.new_empty(())
        tile_sums[(tiles,)](
            x, targets.contiguous(), sums, rows, columns, ROWS, COLUMNS, num_warps=WARPS
        )
        average[(1,)](sums, out, tiles, 1.0 / x.numel(), 32768, num_warps=32)
        return out
