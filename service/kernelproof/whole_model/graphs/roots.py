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
    """Repeats `run`. Returns the paths of the modules to trace, and of those that must not be."""
    eager = _Watcher(lambda path: False)
    eager.watch(model, run)
    untraced: list[str] = []
    while True:
        outermost = (next((p for p in stack if p not in untraced), None) for stack in eager.stacks)
        roots = [path for path in dict.fromkeys(outermost) if path is not None]
        told = _Watcher(roots.__contains__)
        with suppress(Exception):
            told.watch(model, run)
        if not (changed := _list_changed(roots, told, eager)):
            return roots, untraced
        untraced += changed


def _list_changed(roots: Collection[str], told: "_Watcher", eager: "_Watcher") -> list[str]:
    """Lists the roots that ran other operators, and one in which an exception ended the run."""
    return [
        path for path in roots if told.operators[path] - eager.operators[path] or path in told.stack
    ]


class _Watcher(TorchDispatchMode):
    """Counts the operators within each module, and tells some modules that they are traced."""

    supports_higher_order_operators = True

    def __init__(self, is_told: Callable[[str], bool]) -> None:
        super().__init__()
        self.operators: dict[str, Counter[object]] = defaultdict(Counter)
        self.stack: list[str] = []
        self.stacks: dict[tuple[str, ...], None] = {}
        self._is_told = is_told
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
        self.stack.append(path)
        self.stacks[tuple(self.stack)] = None
        self._tell_innermost()

    def _leave(self, *_: object) -> None:
        self.stack.pop()
        self._tell_innermost()

    def _tell_innermost(self) -> None:
        self._pretence.close()
        if any(map(self._is_told, self.stack)):
            self._pretence.enter_context(pretend_to_compile())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (isinstance(func, OpOverload) and func.is_view):
            shapes = tuple(() if t.is_nested else t.shape for t in tensors_in([args, kwargs]))
            for path in self.stack:
                self.operators[path][func, shapes] += 1
        return func(*args, **kwargs or {})
