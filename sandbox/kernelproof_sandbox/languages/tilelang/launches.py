"""Sends each call of a compiled TileLang kernel through the candidate."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tilelang import tvm
from tilelang.jit import JITKernel

from ..host import LanguageHost
from ..in_candidate import is_installed, launch_on_gpu
from ..patching import replace_method

_DEVICE_KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)")


def install(host: LanguageHost) -> None:
    """Wraps every kernel, whether it was compiled or came from the cache."""

    def set_adapter(original: Callable[..., None], kernel: Any, adapter: Any) -> None:
        original(kernel, adapter)
        kernel.torch_function = adapter.func = _wrap_kernel(host, kernel)

    replace_method(JITKernel, "_set_adapter", set_adapter)


def _wrap_kernel(host: LanguageHost, kernel: Any) -> Callable[..., Any]:
    function, name = kernel.torch_function, str(kernel.prim_func.attrs["global_symbol"])
    span = kernel.prim_func.span
    is_own = span is None or not is_installed(span.source_name.name)
    is_for_cpu = kernel.target.kind.name == "c"
    for device_kernel in _DEVICE_KERNEL.findall(kernel.get_kernel_source()) if is_own else ():
        host.claim_device_kernels(rf"^{device_kernel}\b")

    def call(*args: Any, **kwargs: Any) -> Any:
        if host.tuners.expects_errors:  # the tuner times it, on threads and tensors of its own
            return function(*args, **kwargs)
        tensors, results = list(args), []

        def run() -> None:
            results.append(result := function(*args, **kwargs))
            tensors.extend(result if isinstance(result, list) else [result])

        if is_for_cpu and is_own:
            host.launch(name, run, tensors)
        else:
            launch_on_gpu(host, name, is_own, run, tensors)
        return results[0] if results else _allocate_outputs(kernel, args)

    return call


def _allocate_outputs(kernel: Any, inputs: Sequence[Any]) -> Any:
    """Returns what a call that was skipped would have: its `out_idx`, but not written."""
    function, indices = kernel.prim_func, kernel.out_idx
    given = [each for index, each in enumerate(function.params) if index not in indices]
    if len(inputs) != len(given):
        raise ValueError(f"Kernel expected {len(given)} inputs, but {len(inputs)} are provided.")
    sizes: dict[Any, int] = {}
    for parameter, value in zip(given, inputs, strict=True):
        if isinstance(value, torch.Tensor) and parameter in function.buffer_map:
            sizes.update(zip(function.buffer_map[parameter].shape, value.shape, strict=False))
        elif isinstance(value, int):
            sizes[parameter] = value
    known = {v: tvm.tirx.const(n, v.dtype) for v, n in sizes.items() if isinstance(v, tvm.tirx.Var)}
    device = "cpu" if kernel.target.kind.name == "c" else "cuda"
    outputs = []
    for index in indices:
        shape = function.buffer_map[function.params[index]].shape
        bound = (tvm.tirx.stmt_functor.substitute(size, known) for size in shape)
        lengths = [int(tvm.arith.Analyzer().simplify(size)) for size in bound]
        outputs.append(
            torch.empty(lengths, dtype=kernel.params[index].torch_dtype(), device=device)
        )
    return outputs[0] if len(outputs) == 1 else outputs
