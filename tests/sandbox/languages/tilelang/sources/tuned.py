import tilelang
import tilelang.language as T
import torch


@tilelang.autotune(configs=[{"block": 128}, {"block": 96}, {"block": 256}], warmup=1, rep=1)
@tilelang.jit(out_idx=[1])
def build(length, block=128):
    @T.prim_func
    def add_one(x: T.Tensor((length,), "float32"), out: T.Tensor((length,), "float32")):
        with T.Kernel(T.ceildiv(length, block), threads=128) as start:
            for i in T.Parallel(block):
                out[start * block + i] = x[start * block + i] + 1
            if block == 96:
                T.call_extern("handle", "no_such_function")

    return add_one


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return build(len(x))(x)
