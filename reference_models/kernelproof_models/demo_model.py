"""A small model for `make demo`: the feed-forward blocks of a language model."""

import torch
from torch import Tensor, nn

BLOCKS, WIDTH = 4, 32  # narrow, so that its matrix products leave time to be saved
TOKENS = 524288 if torch.cuda.is_available() else 16384


class Block(nn.Module):
    """A gated projection, a residual connection and RMSNorm, as language models spell them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, 2 * width, bias=False)
        self.up = nn.Linear(width, 2 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.down(nn.functional.silu(self.gate(x)) * self.up(x))
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class Model(nn.Sequential):
    def __init__(self, blocks: int, width: int) -> None:
        super().__init__(*(Block(width) for _ in range(blocks)))


def get_inputs() -> list[Tensor]:
    return [torch.randn(TOKENS, WIDTH)]


def get_init_inputs() -> list[int]:
    return [BLOCKS, WIDTH]
