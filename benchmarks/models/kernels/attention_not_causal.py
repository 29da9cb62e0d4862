# Written by a language model.
# Replaces: attention\(.*, attn_mask=None, dropout_p=0\.0, scale=0\.125, is_causal=False\)
"""Unmasked attention with head size 64, in one pass with an online softmax.

On short sequences the start and end of each tile weigh heavily. Small tiles let several programs
share a multiprocessor, so that one's softmax and stores overlap with another's products. The
output is physically [batch, tokens, heads, 64].
"""

import torch
import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"BM": 128, "BN": 64}, num_warps=4, num_stages=3),
        triton.Config({"BM": 128, "BN": 64}, num_warps=8, num_stages=3, maxnreg=128),
        triton.Config({"BM": 64, "BN": 64}, num_warps=4, num_stages=3, maxnreg=128),
    ],
    key=["tokens"],
)
@triton.jit
def attend(
    q,
    k,
    v,
    out,
    tokens,
    HEADS: tl.constexpr,
    WHOLE: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    SCALE: tl.constexpr = 0.125 * 1.4426950408889634
    PITCH: tl.constexpr = HEADS * 64
    blocks = tl.cdiv(tokens, BM)
    head = tl.program_id(0) // blocks
    base = (head // HEADS).to(tl.int64) * tokens * PITCH + head % HEADS * 64
    row = tl.program_id(0) % blocks * BM + tl.arange(0, BM)[:, None]
    dim = tl.arange(0, 64)[None, :]
    key = tl.arange(0, BN)
    queries = tl.load(q + base + (row * PITCH + dim), mask=row < tokens, other=0.0)
    offset = key[:, None] * PITCH + dim
    peak = tl.full((BM,), float("-inf"), tl.float32)
    weight = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, 64), tl.float32)
    for start in range(0, tokens, BN):
        block = base + start * PITCH
        if WHOLE:
            keys = tl.load(k + block + offset)
            values = tl.load(v + block + offset)
        else:
            keys = tl.load(k + block + offset, mask=start + key[:, None] < tokens, other=0.0)
            values = tl.load(v + block + offset, mask=start + key[:, None] < tokens, other=0.0)
        scores = tl.dot(queries, keys.T)
        if not WHOLE:
            scores = tl.where(start + key[None, :] < tokens, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * SCALE)
        shares = tl.exp2(scores * SCALE - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        weight = weight * decay + tl.sum(shares, 1)
        total = tl.dot(shares.to(values.dtype), values, total * decay[:, None])
        peak = new_peak
    result = (total * (1.0 / weight)[:, None]).to(out.dtype.element_ty)
    tl.store(out + base + (row * PITCH + dim), result, mask=row < tokens)


def tokens_first(x: torch.Tensor) -> torch.Tensor:
    """Return x stored as [batch, tokens, heads, 64], as a projection leaves it."""
    _, heads, tokens, _ = x.shape
    if x.stride() == (tokens * heads * 64, 64, heads * 64, 1):
        return x
    return x.transpose(1, 2).contiguous().transpose(1, 2)


class ModelNew(torch.nn.Module):
    def forward(
        self, query_layer: torch.Tensor, key_layer: torch.Tensor, value_layer: torch.Tensor
    ) -> torch.Tensor:
        batch, heads, tokens, size = query_layer.shape
        assert size == 64 and query_layer.shape == key_layer.shape == value_layer.shape
        q, k, v = tokens_first(query_layer), tokens_first(key_layer), tokens_first(value_layer)
        out = torch.empty_like(q)

        def grid(meta: dict) -> tuple[int]:
            return (batch * heads * ((tokens + meta["BM"] - 1) // meta["BM"]),)

        attend[grid](q, k, v, out, tokens, heads, tokens % 64 == 0)
        return out
