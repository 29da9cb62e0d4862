"""Softmax in Helion, with a fixed configuration so that it does not tune."""

import helion
import helion.language as hl
import torch
import torch.nn as nn


@helion.kernel(config=helion.Config(block_sizes=[1], num_warps=4))
def softmax(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :]
        weights = torch.exp(values - values.amax(dim=1, keepdim=True))
        out[rows, :] = weights / weights.sum(dim=1, keepdim=True)
    return out


class ModelNew(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return softmax(x)
