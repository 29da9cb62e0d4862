import tilelang
import tilelang.language as T
import torch

TARGET = "cuda" if torch.cuda.is_available() else "c"


def build(block):
    length = T.dynamic("length")

    @T.prim_func
    def add_one(x: T.Tensor((length,), "float32"), out: T.Tensor((length,), "float32")):
        with T.Kernel(T.ceildiv(length, block)) as start:
            for i in T.Parallel(block):
                if start * block + i < length:
                    out[start * block + i] = x[start * block + i] + 1

    return add_one


kernel = tilelang.compile(build(128), out_idx=[1], target=TARGET)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return kernel(x)
