"""Watches one call of the reference: its arguments, its results, and what of itself it uses."""

import contextlib
import dataclasses
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from kernelproof_sandbox.harness.model.runner import is_same
from kernelproof_sandbox.harness.operators import OperatorWatcher, storage_of, tensors_in
from kernelproof_sandbox.packaging.runtime.examples import Arguments, collect_tensors
from kernelproof_sandbox.packaging.runtime.tensors import list_tensors

Node = dict[str, Any]  # one value of a call, as JSON
_SCALARS = (bool, int, float, str, type(None))


class Refusal(Exception):
    """The kernel cannot be packaged. The message is for the user."""


@dataclass
class Observation:
    call: dict[str, Any]
    settings: dict[str, Any]  # the plain attributes that forward read
    classes: dict[str, str]  # of the submodules that it called
    read: set[str]  # weights, by name
    written: set[str]
    is_random: bool


class _StorageWatcher(OperatorWatcher):
    def __init__(self) -> None:
        super().__init__()
        self.storages: set[int] = set()

    def run(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.storages.update(map(storage_of, tensors_in([args, kwargs])))
        return operator(*args, **kwargs)


def observe(model: nn.Module, arguments: Arguments) -> Observation:
    weights = {name: holder[key] for name, holder, key in list_tensors(model)}
    inputs = collect_tensors(arguments)
    before = {id(t): (t.detach().clone(), t._version) for t in (*inputs, *weights.values())}
    generators = _read_generators()
    with (
        torch.no_grad(),
        _watch_attributes(model) as (settings, classes),
        _StorageWatcher() as seen,
    ):
        result = model(*arguments[0], **arguments[1])

    def has_changed(tensor: Tensor) -> bool:
        value, version = before[id(tensor)]
        return tensor._version != version or not is_same(tensor, value)

    after = {name: holder[key] for name, holder, key in list_tensors(model)}
    if replaced := [name for name in after if after[name] is not weights.get(name)]:
        raise Refusal(f"The reference's forward sets `{replaced[0]}`, which an operator cannot.")
    written = {id(tensor) for tensor in inputs if has_changed(tensor)}
    return Observation(
        _describe_call(model, arguments, result, written),
        settings,
        classes,
        {name for name, tensor in weights.items() if storage_of(tensor) in seen.storages},
        {name for name, tensor in weights.items() if has_changed(tensor)},
        generators != _read_generators(),
    )


def _read_generators() -> list[bytes]:
    generators = [torch.default_generator, *torch.cuda.default_generators]
    return [generator.get_state().numpy().tobytes() for generator in generators]


@contextlib.contextmanager
def _watch_attributes(model: nn.Module) -> Iterator[tuple[dict[str, Any], dict[str, str]]]:
    paths = {id(module): path for path, module in model.named_modules()}
    # Such as a bias that this model lacks, and that the kernel would ignore in another.
    settings: dict[str, Any] = {
        f"{path}.{key}".lstrip("."): None
        for path, module in model.named_modules()
        for key, value in (module._parameters | module._buffers | module._modules).items()
        if value is None
    }
    classes: dict[str, str] = {}

    def get_attribute(module: nn.Module, key: str) -> Any:
        value, path = object.__getattribute__(module, key), paths.get(id(module))
        if path and key == "forward":
            classes[path] = type(module).__name__
        items = value if isinstance(value, list | tuple) else [value]
        is_plain = all(isinstance(item, _SCALARS) for item in items)
        is_own = key in object.__getattribute__(module, "__dict__") and key not in _INTERNALS
        if path is not None and is_own and is_plain:
            settings[f"{path}.{key}".lstrip(".")] = value
        return value

    nn.Module.__getattribute__ = get_attribute  # type: ignore[assignment]
    try:
        yield settings, classes
    finally:
        del nn.Module.__getattribute__


_INTERNALS = vars(nn.Module()).keys() - {"training"}


def _describe_call(
    model: nn.Module, arguments: Arguments, result: Any, written: set[int]
) -> dict[str, Any]:
    args, kwargs = arguments
    parameters = inspect.signature(model.forward).parameters.values()
    by_position = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    by_position += [f"arg{at}" for at in range(len(by_position), len(args))]
    given = dict(zip(by_position, args, strict=False)) | kwargs
    defaults = {p.name: p.default for p in parameters if isinstance(p.default, _SCALARS)}
    inputs = collect_tensors(list(given.values()))
    if not inputs:
        raise Refusal("The reference's forward takes no tensor.")

    def describe_input(tensor: Tensor) -> Node:
        return describe_tensor(tensor) | {"written": id(tensor) in written}

    def describe_output(tensor: Tensor) -> Node:
        if not tensor.numel():  # it has no address by which to tell whether it is an input
            raise Refusal("The reference returns an empty tensor.")
        for index, each in enumerate(inputs):
            if _locate(each) == _locate(tensor):
                return {"kind": "input", "index": index}
        return describe_tensor(tensor) | {"stride": [*torch.empty_like(tensor).stride()]}

    return {
        "by_position": by_position,
        "position_count": len(args),
        "given": list(given),
        "defaults": defaults,
        "arguments": _describe(given | defaults | given, "the arguments", describe_input),
        "result": _describe(result, "the result", describe_output),
    }


def _locate(tensor: Tensor) -> object:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def describe_tensor(tensor: Tensor) -> Node:
    if tensor.layout != torch.strided:
        raise Refusal("The reference takes or returns a sparse tensor.")
    dtype = str(tensor.dtype).removeprefix("torch.")
    return {
        "kind": "tensor",
        "dtype": dtype,
        "shape": [*tensor.shape],
        "stride": [*tensor.stride()],
    }


def _describe(value: Any, where: str, describe_leaf: Any) -> Node:
    kind = type(value)
    if isinstance(value, Tensor):
        return dict(describe_leaf(value))
    if value is None or (isinstance(value, _SCALARS) and where != "the result"):
        return {"kind": "integer" if kind is int else "constant", "value": value}
    if isinstance(value, torch.dtype):
        return {"kind": "dtype", "value": str(value).removeprefix("torch.")}
    node: Node = {"kind": "list" if kind is list else "tuple"}
    if isinstance(value, dict) and all(isinstance(key, str | int) for key in value):
        node, items = {"kind": "dict"}, list(value.items())
    elif hasattr(value, "_fields") or dataclasses.is_dataclass(value):
        if not hasattr(sys.modules.get(kind.__module__), kind.__name__):
            raise Refusal(f"The class {kind.__name__} in {where} is not at its file's top level.")
        names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
        node = {"kind": "object", "class": kind.__name__, "module": kind.__module__}
        items = [(name, getattr(value, name)) for name in names]
    elif isinstance(value, list | tuple):
        items = list(enumerate(value))
    else:
        raise Refusal(f"There is a {kind.__name__} in {where} of forward, which no operator has.")
    return node | {"items": [[key, _describe(item, where, describe_leaf)] for key, item in items]}
