"""Calls a model once and times the call. Every call of either model goes through here."""

import contextlib
import ctypes
import gc
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any

import torch
from torch import Tensor, nn

from kernelproof_sandbox.harness.model.layouts import place
from kernelproof_sandbox.harness.model.state import State, label_buffer
from kernelproof_sandbox.harness.model.torch_flags import seed_everything
from kernelproof_sandbox.harness.model.values import Inputs, Outputs, output_leaves

Watcher = contextlib.AbstractContextManager[Any]
_MOST_CYCLES_PER_MS = 2e6
_WARM_UP_LAUNCHES = 8192


class NoGradient(Exception):
    """A backward pass was asked for, but the named output has no gradient."""


class Device:
    """The GPU or CPU that the models run on, and how to synchronise with it."""

    def __init__(self, on_gpu: bool) -> None:
        self.torch = torch.device("cuda", 0) if on_gpu else torch.device("cpu")
        self.on_gpu = on_gpu
        # This waits for every stream. It is looked up now, before a kernel can replace it.
        self.wait: Callable[[], None] = torch._C._cuda_synchronize if on_gpu else lambda: None
        self._flush_buffer: Tensor | None = None
        self._has_launched_many = False
        keep_freed_memory()
        if on_gpu:
            l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
            self._flush_buffer = torch.zeros(l2_bytes // 2, device=self.torch)  # twice its size

    def reserved_bytes(self) -> int:
        """Returns the GPU memory that this process's allocator holds."""
        if not self.on_gpu:
            return 0
        return int(torch.cuda.memory_stats_as_nested_dict()["reserved_bytes"]["all"]["current"])

    def warm_up_launches(self) -> None:
        """Launches some thousands of tiny kernels, the first time that it is called.

        The judge has launched many kernels before it times one, and a candidate few. This evens
        that out.
        """
        if self._flush_buffer is not None and not self._has_launched_many:
            self._has_launched_many = True
            element = self._flush_buffer[:1]
            for _ in range(_WARM_UP_LAUNCHES):
                element.add_(0)

    def hold(self, time_ms: float) -> None:
        """Launches a kernel that spins on one thread, for at least this long."""
        torch._C._cuda_sleep(int(time_ms * _MOST_CYCLES_PER_MS))

    def flush_cache(self) -> None:
        """Evicts the L2 cache by reading a buffer of twice its size.

        Reading leaves clean lines. Writing would charge their write-back to the next kernel.
        """
        if self._flush_buffer is not None:
            self._flush_buffer.sum()


@dataclass(frozen=True)
class ForwardResult:
    value: object  # as forward returned it
    outputs: Outputs
    elapsed_ms: float  # until the device was idle
    host_ms: float  # until forward returned
    inputs: list[Tensor]  # the model's own copies, as it left them
    touched: list[int]  # the inputs that an in-place operator wrote to, even if to no effect

    def mutated_inputs(self, originals: list[Tensor]) -> list[int]:
        """Returns the indices of the inputs whose values the call changed."""
        pairs = enumerate(zip(self.inputs, originals, strict=True))
        return [index for index, (now, was) in pairs if not is_same(now, was.to(now.device))]


def is_same(first: Tensor, second: Tensor) -> bool:
    """Like `torch.equal`, but NaN equals NaN."""
    return torch.equal(first, second) or bool(
        ((first == second) | (first.isnan() & second.isnan())).all()
    )


class _PassGradient(torch.autograd.Function):
    """Gives a leaf's gradient to a tensor with the same values, which keeps its own layout."""

    @staticmethod
    def forward(_: Any, leaf: Tensor, boxed: list[Tensor]) -> Tensor:
        return boxed[0].detach()

    @staticmethod
    def backward(_: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


class Runner:
    def __init__(self, model: nn.Module, device: Device) -> None:
        self.model = model
        self.forward: Callable[..., Any] = model
        self.device = device
        self.state = State(model, [])
        self.gradients: dict[str, Tensor] = {}
        self.buffers: list[str] = []  # the names of those that are outputs too
        self.in_call = False

    def want_gradients(self, names: dict[str, str]) -> None:
        """Adds parameters' gradients to the outputs. `names` maps labels to parameters."""
        parameters = dict(self.model.named_parameters())
        self.gradients = {label: parameters[name].requires_grad_() for label, name in names.items()}

    def run(
        self, inputs: Inputs, watcher: Watcher | None = None, hold_ms: float = 0
    ) -> ForwardResult:
        """Calls the model on copies of the inputs, always from the same state and seed.

        With `hold_ms`, the GPU is kept waiting that long first, while the call's launches queue up.
        """
        placed = place(inputs.tensors, inputs.layouts, self.device.torch)
        given, targets = list(placed.tensors), {}
        for index in itertools.compress(itertools.count(), inputs.differentiable):
            # A model may write to its input, which autograd refuses for a leaf.
            leaf = targets[f"input {index}"] = given[index].detach().requires_grad_()
            is_dense = inputs.layouts[index].storage is None
            given[index] = leaf.clone() if is_dense else _PassGradient.apply(leaf, [given[index]])
        targets |= self.gradients
        aliases = [tensor.detach() for tensor in given]  # unaffected by `t_()` and its like
        versions = [tensor._version for tensor in aliases]
        arguments, cotangents = inputs.assemble(given)
        args, kwargs = ([], arguments) if isinstance(arguments, dict) else (arguments, {})
        self.state.restore()
        seed_everything(inputs.seed, self.device.torch)
        wait = self.device.wait
        self.device.flush_cache()
        wait()
        with torch.set_grad_enabled(bool(cotangents)), watcher or contextlib.nullcontext():
            gc.disable()
            self.in_call = True
            try:
                start = perf_counter_ns()
                if hold_ms:
                    self.device.hold(hold_ms)
                value = self.forward(*args, **kwargs)
                gradients = _backward(value, cotangents, targets) if cotangents else {}
                self.in_call = False
                host_ns = perf_counter_ns() - start
                wait()
                elapsed_ns = perf_counter_ns() - start
            finally:
                self.in_call = False
                gc.enable()
        if hold_ms:
            self.device.hold(0)  # marks the end of the call in the trace
        outputs = {path: leaf.detach() for path, leaf in output_leaves(value)}
        outputs |= {name: aliases[index] for index, name in inputs.written.items()}
        for index, gaps in placed.copy_gaps(list(inputs.written)):
            outputs[f"the memory around {inputs.written[index]}"] = gaps
        for name in self.buffers:
            outputs[label_buffer(name)] = self.model.get_buffer(name).detach()
        for name, gradient in gradients.items():
            gradient = torch.zeros_like(targets[name]) if gradient is None else gradient
            outputs.update(output_leaves(gradient, f"gradient of {name}"))
        touched = [index for index, was in enumerate(versions) if aliases[index]._version != was]
        return ForwardResult(value, outputs, elapsed_ns / 1e6, host_ns / 1e6, aliases, touched)


def keep_freed_memory() -> None:
    """Fixes malloc's thresholds for returning memory to the system.

    By default they adapt to a process's history, which would make one model's calls slower.
    """
    trim_threshold, mmap_threshold = -1, -3
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 1 << 30)
    libc.mallopt(mmap_threshold, 32 << 20)


def _backward(
    value: object, cotangents: Outputs, targets: dict[str, Tensor]
) -> dict[str, Tensor | None]:
    """Computes the gradients of `targets`, starting from the outputs' `cotangents`."""
    leaves = dict(output_leaves(value))
    if any(path not in leaves or leaves[path].shape != t.shape for path, t in cotangents.items()):
        return {}  # the comparison will name the wrong shape
    for path in cotangents:
        if not leaves[path].requires_grad:
            raise NoGradient(path)
    gradients = torch.autograd.grad(
        [leaves[path] for path in cotangents],
        list(targets.values()),
        list(cotangents.values()),
        allow_unused=True,
    )
    return dict(zip(targets, gradients, strict=True))
