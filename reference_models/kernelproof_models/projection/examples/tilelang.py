"""A pipelined tensor-core matmul in TileLang, compiled once for any batch size."""

import tilelang
import tilelang.language as T
import torch
import torch.nn as nn


@tilelang.jit(out_idx=[2])
def make_projection(inner, columns, tile=64, depth=64):
    batch = T.dynamic("batch")

    @T.prim_func
    def project(
        x: T.Tensor((batch, inner), "float16"),
        weight: T.Tensor((inner, columns), "float16"),
        out: T.Tensor((batch, columns), "float16"),
    ):
        with T.Kernel(T.ceildiv(columns, tile), T.ceildiv(batch, tile), threads=128) as (j, i):
            x_tile = T.alloc_shared((tile, depth), "float16")
            weight_tile = T.alloc_shared((depth, tile), "float16")
            total = T.alloc_fragment((tile, tile), "float32")
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(inner, depth), num_stages=3):
                T.copy(x[i * tile, k * depth], x_tile)
                T.copy(weight[k * depth, j * tile], weight_tile)
                T.gemm(x_tile, weight_tile, total)
            T.copy(total, out[i * tile, j * tile])

    return project


class ModelNew(nn.Module):
    def forward(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        project = make_projection(*weight.shape)
        return project(x.contiguous(), weight.contiguous())
