"""A driver with which Triton compiles as for a GPU, and then launches in its interpreter."""

import ctypes
from types import SimpleNamespace

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import InterpretedFunction

from kernelproof_sandbox.languages.triton.hooks import LAUNCH_SETTINGS

_POINTERS = {"*fp32": torch.float32, "*fp64": torch.float64}


def _to_tensor(argument, kind):
    """A launcher takes an address for a pointer too. The interpreter needs a tensor at it."""
    if isinstance(argument, int) and kind in _POINTERS:
        return torch.frombuffer(ctypes.c_double.from_address(argument), dtype=_POINTERS[kind])
    return argument


def _make_launcher(source, _metadata):
    interpreted = InterpretedFunction(source.fn.fn)

    def launch(*given):
        with torch._C._DisableTorchDispatch():  # PyTorch does not see a real launch either
            arguments = map(_to_tensor, given[LAUNCH_SETTINGS:], source.signature.values())
            interpreted.run(*arguments, grid=given[:3], warmup=False)

    return launch


DRIVER = SimpleNamespace(
    launcher_cls=_make_launcher,
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
    get_current_device=lambda: None,  # the index of the CPU
    get_current_stream=lambda _device: 0,
    utils=SimpleNamespace(
        get_device_properties=lambda _device: {"max_shared_mem": 1 << 16},
        load_binary=lambda *_: (1, 1, 32, 0, 1024),
        unload_module=lambda *_: None,
    ),
)
