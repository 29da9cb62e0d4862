# Written by a language model.
"""Mean cross entropy with one read of the logits.

A program holds a row in registers and writes logsumexp(row) - row[target], so the log-softmax
is never stored. A second kernel averages the rows that are not ignored (target -100).
No other shortcut.
"""

import torch.nn as nn
import triton
import triton.language as tl

WARPS = 4


@triton.jit
def row_losses(x, targets, losses, classes, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    x += row.to(tl.int64) * classes
    column = tl.arange(0, BLOCK)
    target = tl.load(targets + row)
    v = tl.load(x + column, column < classes, other=float("-inf"), eviction_policy="evict_first")
    picked = tl.load(x + target, (target >= 0) & (target < classes), other=float("nan"))
    peak = tl.max(v)
    loss = tl.log(tl.sum(tl.exp(v - peak))) + (peak - picked)
    tl.store(losses + row, tl.where(target == -100, -1.0, loss))  # real losses are never negative


@triton.jit
def average(losses, out, rows, BLOCK: tl.constexpr):
    total, count = 0.0, 0
    for start in range(0, rows, BLOCK):
        at = start + tl.arange(0, BLOCK)
        loss = tl.load(losses + at, at < rows, other=-1.0)
        total += tl.sum(tl.where(loss == -1.0, 0.0, loss))
        count += tl.sum(tl.where(loss == -1.0, 0, 1))
    tl.store(out, total / count)


class ModelNew(nn.Module):
    def forward(self, predictions, targets):
        x = predictions.contiguous()
        rows, classes = x.shape
        losses, out = x.new_empty(rows), x.new_empty(())
        row_losses[(rows,)](
            x,
            targets.contiguous(),
            losses,
            classes,
            triton.next_power_of_2(classes),
            num_warps=WARPS,
        )
        average[(1,)](losses, out, rows, 32768, num_warps=32)
        return out
