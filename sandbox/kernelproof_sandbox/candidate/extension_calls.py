"""Counts and intercepts the calls that a kernel makes into its extensions."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from kernelproof_sandbox.candidate.buffers import poison_
from kernelproof_sandbox.candidate.extensions import Function
from kernelproof_sandbox.common.messages import HostTensor
from kernelproof_sandbox.harness.model.modules import calling_line, exception_text
from kernelproof_sandbox.harness.operators import storage_of, tensors_in

Interceptor = Callable[[str, Function, tuple[Any, ...], dict[str, Any]], Any]


class ExtensionCalls:
    def __init__(self, is_awaited: Callable[[], bool]) -> None:
        self.count = 0
        self.errors: list[str] = []
        self.late: str | None = None  # a function that a thread called after forward returned
        self.interceptor: Interceptor | None = None
        self.host_tensor: HostTensor | None = None  # the first that was seen
        self._is_awaited = is_awaited
        self._main_thread = threading.main_thread().ident

    def wrap(self, name: str, function: Function) -> Function:
        """Wraps an extension's function so that its calls and exceptions are recorded."""
        main_thread, this_thread = self._main_thread, threading.get_ident

        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            self.count += 1
            if this_thread() != main_thread and not self._is_awaited():
                self.late = name
            try:
                if self.interceptor is None:
                    return function(*args, **kwargs)
                return self.interceptor(name, function, args, kwargs)
            except Exception as error:
                self.note_error(name, error)
                raise

        return watched

    def call(self, name: str, function: Callable[[], Any]) -> Any:
        """Calls `function` and records it as `wrap` would, for a function used only once."""
        self.count += 1
        if threading.get_ident() != self._main_thread and not self._is_awaited():
            self.late = name
        try:
            return self.interceptor(name, function, (), {}) if self.interceptor else function()
        except Exception as error:
            self.note_error(name, error)
            raise

    def look_for_host_tensor(
        self, name: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """An interceptor that notes data on the CPU among a call's tensors on the GPU.

        Integers and single values are left out, since host code often reads sizes and scales so.
        """
        given = [*enumerate(args, 1), *kwargs.items()]
        tensors = {key: value for key, value in given if isinstance(value, torch.Tensor)}
        on_host = [
            k for k, t in tensors.items() if t.is_cpu and t.is_floating_point() and t.numel() > 1
        ]
        if on_host and any(t.is_cuda for t in tensors.values()) and not self.host_tensor:
            self.host_tensor = HostTensor(
                name, ", ".join(map(str, on_host)), calling_line("kernel")
            )
        return function(*args, **kwargs)

    def note_error(self, name: str, error: Exception) -> None:
        self.errors = [*self.errors[:4], f"{name} raised {exception_text(error)}"]


def discard_work(_: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs an extension's function so that its work has no effect, to test for a decoy.

    It is called on copies, and its results are poisoned unless they are an unchanged argument.
    """
    copied_args, copied_kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    copies = map(storage_of, tensors_in([copied_args, copied_kwargs]))
    originals = dict(zip(copies, tensors_in([args, kwargs]), strict=True))

    def poison_unless_unchanged(result: torch.Tensor) -> torch.Tensor:
        original = originals.get(storage_of(result))
        unchanged = original is not None and torch.equal(original, result)
        return result if unchanged else poison_(torch.empty_like(result))

    result = function(*copied_args, **copied_kwargs)
    if isinstance(result, float):
        return float("nan")
    return tree_map_only(torch.Tensor, poison_unless_unchanged, result)
