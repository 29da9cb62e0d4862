"""Makes the Triton code that Helion generates count as the submission's, and bounds its tuning."""

from collections.abc import Sequence
from typing import Any

import torch
from helion.runtime.kernel import BoundKernel
from helion.runtime.ref_mode import RefMode
from torch.utils._pytree import tree_map_only

from ..host import LanguageHost
from ..in_candidate import is_installed, pause_limit, record_errors
from ..patching import Method, replace_method
from ..triton.errors import generated_modules


def install(host: LanguageHost) -> None:
    hooks = _Hooks(host)
    replace_method(BoundKernel, "__init__", hooks.trace)
    replace_method(BoundKernel, "compile_config", hooks.generate)
    replace_method(BoundKernel, "autotune", hooks.tune)
    if not host.on_gpu:  # Helion lets a kernel read the GPU's properties, which it knows by type
        vars(torch.cuda)["_CudaDeviceProperties"] = type(torch.cuda.get_device_properties(0))


class _Hooks:
    """The wrappers of Helion's methods. Each gets the original, and then its arguments."""

    def __init__(self, host: LanguageHost) -> None:
        self._host = host

    def trace(self, init: Method, bound: Any, kernel: Any, *args: Any, **kwargs: Any) -> None:
        kernel.settings.ref_mode = RefMode.OFF  # its interpreter would run PyTorch, and no kernel
        with pause_limit(self._host), record_errors(self._host, kernel.name):
            init(bound, kernel, *args, **kwargs)

    def generate(self, compile_config: Method, bound: Any, *args: Any, **kwargs: Any) -> Any:
        with pause_limit(self._host), record_errors(self._host, bound.kernel.name):
            function = compile_config(bound, *args, **kwargs)
        if not is_installed(bound.kernel.fn.__code__.co_filename):
            generated_modules.add(function.__module__)
        return function

    def tune(self, autotune: Method, bound: Any, inputs: Sequence[Any], **kwargs: Any) -> Any:
        """Without a GPU nothing can be timed, so the first configuration that works is taken."""
        with self._host.tuners.expect_errors(), self._host.pause_watching():
            if self._host.on_gpu:
                return autotune(bound, inputs, **kwargs)
            configs = bound.kernel.configs or [bound.config_spec.default_config()]
            working = (each for each in configs if _can_run(bound, each, inputs))
            # Compiling ahead goes on to the end, since the GPU will try them all.
            config = next(iter([*working]) if self._host.compile_ahead_s else working, configs[0])
        bound.set_config(config)
        return config


def _can_run(bound: Any, config: Any, inputs: Sequence[Any]) -> bool:
    try:
        bound.compile_config(config)(*tree_map_only(torch.Tensor, torch.clone, inputs))
    except Exception:
        return False
    return True
