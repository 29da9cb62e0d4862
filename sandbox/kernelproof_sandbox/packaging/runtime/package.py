"""A package's kernel: how it is loaded, and how it is called once a call is known as verified."""

import importlib
import itertools
import json
import warnings
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from . import construction, native
from .instance import Instance, Spec
from .tensors import ALIGNMENT, copy_with_strides

Call = Any  # a class of the generated `calls.py`


class UnverifiedError(RuntimeError):
    """The kernel was not verified for this module or call."""


class Package:
    def __init__(self, module_name: str, file: str, calls: Sequence[Call] = ()) -> None:
        self.module_name, self.folder, self.calls = module_name, Path(file).parent, calls
        self.spec: Spec = json.loads((self.folder / "spec.json").read_text(encoding="utf-8"))
        self.operators: list[Any] = []  # one for each of `calls`
        self.count_fallback: Any = None  # the operator that counts in compiled code
        self._kernel: ModuleType | None = None
        self._has_several_gpus: bool | None = None
        self._instances: weakref.WeakValueDictionary[int, Instance] = weakref.WeakValueDictionary()
        self._handles = itertools.count(1)

    @property
    def reference(self) -> ModuleType:
        return importlib.import_module(".reference", self.module_name)

    @cached_property
    def _unbound(self) -> Instance:
        return self.make_instance()

    def load(self) -> ModuleType:
        """Imports the kernel, which builds its native code the first time on a machine."""
        if self._kernel is None:
            if self.spec["emulated"] and torch.cuda.is_available():
                message = f"{self.spec['name']} was only emulated on a CPU, and never ran on a GPU."
                warnings.warn(message, stacklevel=2)
            with torch.random.fork_rng(devices=[]), native.contain(self.folder / "source"):
                self._kernel = importlib.import_module(".source.kernel", self.module_name)
        return self._kernel

    def construct_kernel(
        self, on_read: Callable[[construction.Tracked], None], skips_draws: bool
    ) -> nn.Module:
        make, get_arguments = self.load().ModelNew, self.reference.get_init_inputs
        with native.contain(self.folder / "source"):
            return construction.construct(make, get_arguments, on_read, skips_draws)

    def make_instance(self, spec: Spec | None = None) -> Instance:
        return Instance(spec or self.spec, self.construct_kernel)

    def add_instance(self) -> tuple[int, Instance]:
        """Returns a new instance, and the handle by which an operator finds it while it lives."""
        handle = next(self._handles)
        instance = self._instances[handle] = self.make_instance()
        return handle, instance

    def get_instance(self, handle: int) -> Instance:
        """Any instance gives the right answer, since each follows the weights that it is given."""
        return self._instances.get(handle, self._unbound)

    def run(
        self, call: Call, instance: Instance, inputs: Sequence[Any], weights: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        """Runs the kernel on a verified call, and returns the new tensors among its results."""
        device = inputs[0].device
        if self._has_several_gpus is not False and self._is_other_gpu(device):
            with torch.cuda.device(device):
                return self.run(call, instance, inputs, weights)
        model = instance.get_model(weights, device)
        given = list(inputs)
        for at in call.tensors:
            is_at_risk = self.spec["overwrites_inputs"] and at not in call.written
            if is_at_risk or given[at].data_ptr() % ALIGNMENT:
                given[at] = copy_with_strides(given[at])
        outputs: tuple[Tensor, ...] = call.run(model, *given)
        for at in call.written:
            if given[at] is not inputs[at]:
                inputs[at].copy_(given[at])
            elif not torch.is_grad_enabled():  # or autograd would not know of native code's write
                torch.autograd.graph.increment_version(inputs[at])
        instance.calls += 1
        return tuple(each.clone() for each in outputs) if self.spec["reuses_outputs"] else outputs

    def _is_other_gpu(self, device: torch.device) -> bool:
        """Whether `device` is not the current GPU, on which a kernel launches."""
        if self._has_several_gpus is None:
            self._has_several_gpus = self.spec["device"] == "cuda" and torch.cuda.device_count() > 1
        return self._has_several_gpus and device.index != torch.cuda.current_device()
