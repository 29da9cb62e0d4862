"""Softmax in CuTe DSL, with one warp for each row."""

import cutlass
import cutlass.cute as cute
import torch
import torch.nn as nn
from cuda.bindings.driver import CUstream
from cutlass.cute.runtime import from_dlpack

WARP, ROWS_PER_BLOCK = 32, 4


@cute.kernel
def softmax_kernel(x: cute.Tensor, out: cute.Tensor):
    lane, warp, _ = cute.arch.thread_idx()
    block, _, _ = cute.arch.block_idx()
    row = block * ROWS_PER_BLOCK + warp
    rows, columns = x.shape
    if row < rows:
        largest = -cutlass.Float32.inf
        for column in range(lane, columns, WARP):
            largest = cute.arch.fmax(largest, x[row, column])
        largest = cute.arch.warp_reduction_max(largest)
        total = cutlass.Float32(0)
        for column in range(lane, columns, WARP):
            total += cute.exp(x[row, column] - largest)
        total = cute.arch.warp_reduction_sum(total)
        for column in range(lane, columns, WARP):
            out[row, column] = cute.exp(x[row, column] - largest) / total


@cute.jit
def softmax(x: cute.Tensor, out: cute.Tensor, stream: CUstream):
    blocks = cute.ceil_div(x.shape[0], ROWS_PER_BLOCK)
    softmax_kernel(x, out).launch(
        grid=(blocks, 1, 1), block=(WARP, ROWS_PER_BLOCK, 1), stream=stream
    )


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.compiled = None  # for any shape, since the layouts are dynamic

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.detach().contiguous()
        out = torch.empty_like(x)
        tensors = [from_dlpack(each).mark_layout_dynamic(leading_dim=1) for each in (x, out)]
        stream = CUstream(torch.cuda.current_stream().cuda_stream)
        if self.compiled is None:
            self.compiled = cute.compile(softmax, *tensors, stream)
        self.compiled(*tensors, stream)
        return out
