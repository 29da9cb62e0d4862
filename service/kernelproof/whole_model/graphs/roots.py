"""Chooses the modules to trace: the outermost ones that do no more work when they are traced.

Code may ask whether it is traced, and then take a slower path. `transformers` builds an attention
mask that it would have left out, for example, which rules out the fastest attention kernels.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import nn
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from kernelproof.whole_model.graphs.compiling import pretend_to_compile
from kernelproof.whole_model.graphs.steps import tensors_in


def find_roots(model: nn.Module, run: Callable[[], object]) -> tuple[list[str], list[str]]:
    """Repeats `run`. Returns the paths of the modules to trace, and of those that must not be.

    A trace stops at a module of the second kind, whose own submodules are then roots again.
    """
    eager = _Watcher(None)
    eager.watch(model, run)

    def list_roots(untraced: Collection[str]) -> list[str]:
        paths = (path for parent, path in eager.calls if parent is None or parent in untraced)
        return [path for path in dict.fromkeys(paths) if path not in untraced]

    def list_changed(untraced: Collection[str]) -> list[str]:
        """Lists the roots that run other operators, and those in which an exception ends a run."""
        told = _Watcher(untraced)
        with suppress(Exception):
            told.watch(model, run)
        return [
            path
            for path in list_roots(untraced)
            if told.operators[path] - eager.operators[path] or path in told.stack
        ]

    untraced: list[str] = []
    while changed := list_changed(untraced):
        untraced += changed
    # An outer module may have changed only through an inner one. Its own code, such as the loss
    # after a language model's layers, can then be traced.
    classes = {path: type(model.get_submodule(path)) for path in untraced}
    outer = (parent for parent, path in eager.calls if parent in classes and path in classes)
    for kind in dict.fromkeys(classes[path] for path in outer if path is not None):
        if not list_changed(fewer := [path for path in untraced if classes[path] is not kind]):
            untraced = fewer
    return list_roots(untraced), untraced


class _Watcher(TorchDispatchMode):
    """Counts the operators within each module, and tells some modules that they are traced."""

    supports_higher_order_operators = True

    def __init__(self, untraced: Collection[str] | None) -> None:
        """Tells every module but those in `untraced`. With None, it tells none."""
        super().__init__()
        self.operators: dict[str, Counter[object]] = defaultdict(Counter)
        self.stack: list[str] = []
        self.calls: dict[tuple[str | None, str], None] = {}  # a calling module, and a called one
        self._untraced = untraced
        self._pretence = ExitStack()

    def watch(self, model: nn.Module, run: Callable[[], object]) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._pretence)
            for path, module in model.named_modules():
                if not isinstance(module, torch.jit.ScriptModule):  # it takes no hooks
                    stack.enter_context(
                        module.register_forward_pre_hook(partial(self._enter, path))
                    )
                    stack.enter_context(module.register_forward_hook(self._leave))
            torch.manual_seed(0)
            with self:
                run()

    def _enter(self, path: str, *_: object) -> None:
        self.calls[self.stack[-1] if self.stack else None, path] = None
        self.stack.append(path)
        self._tell_innermost()

    def _leave(self, *_: object) -> None:
        self.stack.pop()
        self._tell_innermost()

    def _tell_innermost(self) -> None:
        self._pretence.close()
        if self.stack and self._untraced is not None and self.stack[-1] not in self._untraced:
            self._pretence.enter_context(pretend_to_compile())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (isinstance(func, OpOverload) and func.is_view):
            shapes = tuple(() if t.is_nested else t.shape for t in tensors_in([args, kwargs]))
            for path in self.stack:
                self.operators[path][func, shapes] += 1
        return func(*args, **kwargs or {})
