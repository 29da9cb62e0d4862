"""Routes modules' `forward` through TorchDynamo, which hands each graph of operators to a backend.

Dynamo checks before every call that what it assumed still holds, such as a module's `eps`, and runs
as plain Python whatever it cannot record. So a graph is always what the model would have computed.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType, MethodType
from typing import Any

import torch
import torch._dynamo
from torch import fx, nn

Backend = Callable[[str, fx.GraphModule], Callable[..., Any]]  # gets the traced module's path

MAX_GRAPHS = 32  # of one module; generate() alone needs about eight

_numbers = itertools.count()
# `config.patch` does the same, but takes several times as long, and this is done in every call.
_change_settings = torch._dynamo.config._make_closure_patcher(
    recompile_limit=MAX_GRAPHS,
    record_runtime_overhead=False,  # marks for the profiler, which cost time in every call
    skip_nnmodule_hook_guards=False,  # or a hook that is added later would never run
    suppress_errors=True,  # what Dynamo fails on runs as it did before
)


class Tracing:
    """Replaces `forward` on some modules of a model. Their classes and weights are not touched."""

    def __init__(
        self, model: nn.Module, roots: Iterable[str], untraced: Iterable[str], backend: Backend
    ) -> None:
        """The `untraced` modules run as plain Python, also when one of the `roots` calls them."""
        check_not_traced(model)
        self._is_installed = False
        self._changes = ExitStack()
        self._thread = _ThreadState()
        self._methods = [self._trace(model.get_submodule(path), path, backend) for path in roots]
        self._methods += [self._exclude(model.get_submodule(path)) for path in untraced]

    def install(self) -> None:
        """Does nothing if it is installed. Graphs are kept from one installation to the next."""
        if not self._is_installed:
            for method in self._methods:
                self._changes.enter_context(replace_forward(method.__self__, method))
        self._is_installed = True

    def remove(self) -> None:
        self._is_installed = False
        self._changes.close()

    @contextmanager
    def installed(self) -> Iterator[None]:
        self.install()
        try:
            yield
        finally:
            self.remove()

    def _trace(self, module: nn.Module, path: str, backend: Backend) -> MethodType:
        run = _unbind_forward(module)
        compiled = torch.compile(_copy_function(run), backend=lambda graph, _: backend(path, graph))

        def forward(owner: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            # The owner is another module in a deep copy. After `remove`, a wrapper may still call.
            if torch.compiler.is_compiling() or owner is not module or not self._is_installed:
                return run(owner, *args, **kwargs)
            restore_settings, was_in_root = _change_settings(), self._thread.is_in_root
            self._thread.is_in_root = True
            try:
                return compiled(owner, *args, **kwargs)
            finally:
                self._thread.is_in_root = was_in_root
                restore_settings()

        return self._bind(forward, module)

    def _exclude(self, module: nn.Module) -> MethodType:
        run = _unbind_forward(module)
        plain = torch.compiler.disable(run)

        def forward(owner: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            # The user's own `torch.compile` must still get the whole model.
            return (plain if self._thread.is_in_root else run)(owner, *args, **kwargs)

        return self._bind(forward, module)

    def _bind(self, forward: Callable[..., Any], module: nn.Module) -> MethodType:
        # generate() reads the signature of `forward` to decide what to pass.
        wrapper = _copy_function(forward)
        functools.update_wrapper(wrapper, _find_method(module) or type(module).forward, updated=())
        wrapper.__name__ = "forward"  # pickle finds a method by its name
        vars(wrapper)["is_tracing"] = lambda owner: self._is_installed and owner is module
        return MethodType(wrapper, module)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.is_in_root = False


def _find_method(module: nn.Module) -> Callable[..., Any] | None:
    """Returns the function of the module's `forward`, if that is a method of this module."""
    forward: Any = module.forward
    is_method = isinstance(forward, MethodType) and forward.__self__ is module
    return forward.__func__ if is_method else None


def _unbind_forward(module: nn.Module) -> Callable[..., Any]:
    """Returns the present `forward` as a function whose first argument is the module."""
    method, original = _find_method(module), module.forward

    def run(owner: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return method(owner, *args, **kwargs) if method else original(*args, **kwargs)

    return run


@contextmanager
def replace_forward(module: Any, forward: Callable[..., Any]) -> Iterator[None]:
    """Sets `forward` on the instance. If something else has wrapped it by the end, that stays."""
    attributes = vars(module)
    previous = attributes.get("forward")  # some libraries set one too
    attributes["forward"] = forward
    try:
        yield
    finally:
        if attributes.get("forward") is forward:
            del attributes["forward"]
            attributes.update({"forward": previous} if previous else {})


def check_not_traced(model: nn.Module) -> None:
    for module in model.modules():
        if (is_tracing := getattr(module.forward, "is_tracing", None)) and is_tracing(module):
            raise ValueError("Kernels are applied to this model. Call undo() on them first.")


def unwrap(model: nn.Module) -> nn.Module:
    """Returns the model itself, given it or what `torch.compile` made of it."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")
    return model._orig_mod if isinstance(model, torch._dynamo.OptimizedModule) else model


def _copy_function(function: Any) -> FunctionType:
    """Gives a function code of its own, by whose name Dynamo keeps graphs and varying sizes."""
    code = function.__code__.replace(co_name=f"{function.__name__}_{next(_numbers)}")
    return FunctionType(code, function.__globals__, closure=function.__closure__)
