"""Runs the Triton examples of the notes on technique, as a script.

With TRITON_INTERPRET=1 it compares each with PyTorch. Without, it compiles each launch for the
architecture in its first argument, and prints the PTX by the note's name. Any further arguments
choose the notes.
"""

import json
import os
import re
import runpy
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction, mangle_type

from kernelproof.core.text_tools import read_techniques

torch.manual_seed(0)
X, W, LONG = torch.randn(136, 72), torch.randn(264, 72), torch.randn(3, 9001)
IMAGES = torch.randn(2, 9, 7, 5).permute(0, 3, 1, 2)

# For each note, a call of its example and the right answer.
CASES = {
    "fused_epilogue": (
        lambda example: example["bias_relu_pool"](IMAGES, X[0, :5]),
        F.max_pool2d(F.relu(IMAGES + X[0, :5, None, None]), 2),
    ),
    "less_work": (lambda e: e["sum_of_linear"](X[:4], e["fold"](W)), (X[:4] @ W.T).sum(1)),
    "online_softmax": (lambda e: e["logsumexp"](50 * LONG), (50 * LONG).logsumexp(1)),
    "row_in_registers": (lambda e: e["layer_norm"](X[:4] + 3), F.layer_norm(X[:4] + 3, (72,))),
    "scan": (lambda e: e["cumsum"](LONG), LONG.cumsum(1)),
    "split_reduction": (lambda e: e["sum_rows"](LONG), LONG.sum(1)),
    "strided_reduction": (
        lambda e: e["sum_middle_axis"](W.view(2, 72, 132)),
        W.view(2, 72, 132).sum(1),
    ),
    "tensor_cores": (lambda e: e["linear"](X, W), X @ W.T),
    "wgmma_tma": (lambda e: e["linear"](X.half(), W.half()), X.half() @ W.half().T),
}


def compile_launch(kernel, *args, num_warps=4, num_stages=3, **constants):
    types = dict(zip(kernel.arg_names, map(mangle_type, args), strict=False))
    source = triton.compiler.ASTSource(
        kernel, types | dict.fromkeys(constants, "constexpr"), constants
    )
    options = {"num_warps": num_warps, "num_stages": num_stages}
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    compiled = triton.compile(source, target=target, options=options)
    assert compiled.metadata.shared <= 227 << 10
    return compiled.asm["ptx"]


def main(folder):
    results, interpreted = {}, "TRITON_INTERPRET" in os.environ
    if not interpreted:
        JITFunction.run = lambda kernel, *args, grid, warmup, **options: results.update(
            {name: compile_launch(kernel, *args, **options)}
        )
    for name, note in read_techniques().items():
        code = re.search(r"```python\n(.*?)```", note, re.DOTALL)
        if code and name in (sys.argv[2:] or [name]):
            (path := Path(folder, f"{name}.py")).write_text(code[1])
            call, expected = CASES[name]
            actual = call(runpy.run_path(str(path)))
            if interpreted:
                torch.testing.assert_close(actual, expected, atol=1e-3, rtol=2e-3)
                results[name] = "right"
    print(json.dumps(results))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
