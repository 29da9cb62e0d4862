import cutlass
import cutlass.cute as cute
import torch
from cutlass.cute.runtime import from_dlpack


@cute.kernel
def add_one_kernel(x: cute.Tensor, out: cute.Tensor):
    i = cute.arch.block_idx()[0] * 128 + cute.arch.thread_idx()[0]
    if i < cute.size(x):
        out[i] = x[i] + cutlass.Float32(1)


@cute.jit
def add_one(x: cute.Tensor, out: cute.Tensor):
    assert x.memspace == cute.AddressSpace.gmem
    add_one_kernel(x, out).launch(grid=(cute.ceil_div(cute.size(x), 128), 1, 1), block=(128, 1, 1))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        tensors = [from_dlpack(each, assumed_align=16) for each in (x, out)]
        cute.compile(add_one, *tensors)(*tensors)
        return out
