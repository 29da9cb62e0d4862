# Written by a language model.
# Replaces: (?s)F\.linear\(\w+, \w+, None\).*draw\(\(50257, 768\), torch\.bfloat16
"""x @ weight.T for an odd number of output columns, with aligned TMA stores.

Output rows are only 2-byte aligned, which sends cuBLAS to a slow kernel. But every 16th row has
the same alignment. So a tile takes rows that are 16 apart, and starts at the column where those
rows reach a 32-byte boundary, which only shifts the rows of the weight that it reads. A small
second kernel fills in the columns at both ends, and the last rows if 16 does not divide them.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

PERIOD = 16
BLOCK_M = 128
BLOCK_N = 256
BLOCK_K = 64


def set_store_width(args: dict) -> None:
    args["y"].block_shape = [BLOCK_M, BLOCK_N // 2 if args["HALVES"] else BLOCK_N]


@triton.jit
def locate(tile, N: tl.constexpr, PERIOD: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Return a tile's row within the period, its first period and its first column."""
    ACROSS: tl.constexpr = (N - PERIOD + 1) // BN
    phase = tile % PERIOD
    top = tile // (PERIOD * ACROSS) * BM
    left = tile // PERIOD % ACROSS * BN + (PERIOD - phase * N % PERIOD) % PERIOD
    return phase, top, left


@triton.autotune(
    configs=[
        triton.Config({"HALVES": False}, num_warps=8, num_stages=3, pre_hook=set_store_width),
        triton.Config({"HALVES": True}, num_warps=8, num_stages=4, pre_hook=set_store_width),
    ],
    key=["tiles", "N", "K"],
)
@triton.jit(do_not_specialize=["tiles"])
def aligned_tiles(
    x,
    w,
    y,
    tiles,
    N: tl.constexpr,
    K: tl.constexpr,
    PROGRAMS: tl.constexpr,
    PERIOD: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    HALVES: tl.constexpr,
):
    # The stores count tiles on their own, so that the next tile's loads can run ahead of them.
    stored = tl.program_id(0) - PROGRAMS
    for tile in tl.range(tl.program_id(0), tiles, PROGRAMS, flatten=True):
        phase, top, left = locate(tile, N, PERIOD, BM, BN)
        total = tl.zeros((BM, BN), tl.float32)
        for step in range(K // BK):
            rows = x.load([top, phase * K + step * BK])
            total = tl.dot(rows, w.load([left, step * BK]).T, total)
        stored += PROGRAMS
        out_phase, out_top, out_left = locate(stored, N, PERIOD, BM, BN)
        column = out_phase * N + out_left
        if HALVES:
            first, second = total.reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
            y.store([out_top, column], first.to(y.dtype))
            y.store([out_top, column + BN // 2], second.to(y.dtype))
        else:
            y.store([out_top, column], total.to(y.dtype))


@triton.jit(do_not_specialize=["top", "bottom", "left"])
def edge_tiles(x, w, y, top, bottom, left, N: tl.constexpr, K: tl.constexpr, BK: tl.constexpr):
    """Compute 64 x 128 tiles from (top, left) on. Columns past the last wrap to the first."""
    row = (top + tl.program_id(0) * 64 + tl.arange(0, 64)).to(tl.int64)[:, None]
    column = (left + tl.program_id(1) * 128 + tl.arange(0, 128))[None, :]
    column = tl.where(column < N, column, column - N)
    k = tl.arange(0, BK)
    total = tl.zeros((64, 128), tl.float32)
    for start in range(0, K, BK):
        rows = tl.load(x + row * K + start + k[None, :], mask=row < bottom, other=0.0)
        total = tl.dot(rows, tl.load(w + column * K + start + k[:, None]), total)
    # Triton lays threads along the first axis of a store that it cannot vectorise.
    tl.store(y + row.T * N + column.T, total.to(y.dtype.element_ty).T, mask=bottom > row.T)


class ModelNew(torch.nn.Module):
    def forward(self, getitem: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        x, w = getitem.contiguous(), weight.contiguous()
        n, k = w.shape
        assert k % BLOCK_K == 0 and n >= BLOCK_N + PERIOD
        m = x.numel() // k
        y = x.new_empty((*x.shape[:-1], n))
        periods = m // PERIOD
        body = periods * PERIOD
        if periods:
            across = (n - PERIOD + 1) // BLOCK_N
            tiles = (periods + BLOCK_M - 1) // BLOCK_M * PERIOD * across
            programs = 132  # One for each multiprocessor of an H100 or H200.
            aligned_tiles[(min(programs, tiles),)](
                TensorDescriptor(x, [periods, PERIOD * k], [PERIOD * k, 1], [BLOCK_M, BLOCK_K]),
                TensorDescriptor(w, [n, k], [k, 1], [BLOCK_N, BLOCK_K]),
                TensorDescriptor(y, [periods, PERIOD * n], [PERIOD * n, 1], [BLOCK_M, BLOCK_N]),
                tiles,
                n,
                k,
                programs,
                PERIOD,
                BLOCK_M,
                BLOCK_N,
                BLOCK_K,
            )
            left = across * BLOCK_N
            grid = ((body + 63) // 64, (n - left + PERIOD - 1 + 127) // 128)
            edge_tiles[grid](x, w, y, 0, body, left, n, k, BLOCK_K, num_stages=4)
        if body < m:
            edge_tiles[(1, (n + 127) // 128)](x, w, y, body, m, 0, n, k, BLOCK_K, num_stages=4)
        return y
