import tilelang
import tilelang.language as T
import torch
from tvm import DataType


@tilelang.jit
def add_one(x):
    length = T.const("length")
    x: T.Tensor((length,), T.float32)
    out = T.empty((length,), T.float32)
    with T.Kernel(T.ceildiv(length, 128), threads=128) as start:
        for i in T.Parallel(128):
            out[start * 128 + i] = x[start * 128 + i] + 1
    return out


class ModelNew(torch.nn.Module):
    def forward(self, x):
        assert DataType("float32").bits == 32
        return add_one(x).view_as(x)
