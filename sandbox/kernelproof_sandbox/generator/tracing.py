"""Traces a reference into a graph of PyTorch operators, on tensors that have no memory."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from kernelproof_sandbox.common.size_ranges import choose_in_ranges, read_size_ranges, with_sizes
from kernelproof_sandbox.generator.gradients import trace_gradients
from kernelproof_sandbox.generator.source import Code, Unsupported, to_source
from kernelproof_sandbox.generator.symbols import Symbols
from kernelproof_sandbox.harness.model import modules, torch_flags
from kernelproof_sandbox.harness.model.construction import drops_dropout, float_type
from kernelproof_sandbox.protocol import Constant, Options

_MOST_LITERAL_ELEMENTS = 4096
T = TypeVar("T")


@dataclass(frozen=True)
class Input:
    """An input of the graph."""

    name: str
    source: str  # how `forward` gets it, such as `x` or `self.norm.weight`
    value: Any  # a fake tensor, or a symbolic size
    written: bool = False

    @property
    def is_given(self) -> bool:
        """Whether it is an argument of `forward` or a weight."""
        return not self.source.startswith(("torch.tensor(", "grads["))


@dataclass(frozen=True)
class Trace:
    module: fx.GraphModule
    inputs: list[Input]
    parameters: str  # of `forward`, after `self`
    fixed: dict[str, Any]  # the arguments that are no tensors, whose values the graph assumes
    result: str  # what `forward` returns, in terms of the graph's outputs, `out`
    symbols: Symbols


@dataclass(frozen=True)
class Program:
    """The kernels for a graph, and the statements that call them and return its outputs."""

    trace: Trace
    description: str
    kernels: str
    statements: list[str]
    constants: dict[str, list[Constant]] = field(default_factory=dict)  # values worth trying
    needs_strides: bool = True  # the statements assume the strides of the traced inputs


class Reference:
    """A problem's model, with the arguments of `forward` in each of its shapes."""

    def __init__(self, code: str, options: Options, device: torch.device) -> None:
        self._dtype, self._device = float_type(options), device
        if drops_dropout(options):
            torch_flags.DropoutStub().install()
        problem = modules.run_module("reference", code, {})
        self._model: nn.Module = _without_memory(
            lambda: problem.Model(*(problem.get_init_inputs() or []))
        )
        if drops_dropout(options):
            torch_flags.turn_off_dropout(self._model)
        elif options.mode != "as_built":
            self._model.train(options.mode == "train")
        has_state = any(True for _ in self._model.buffers())
        self._may_read_mode = has_state or "training" in code or not drops_dropout(options)
        self._signature = inspect.signature(self._model.forward)
        timed = self._list_calls(problem)
        calls = [*timed]
        self._ranges = read_size_ranges(code)
        for sizes in choose_in_ranges(self._ranges):
            calls += self._list_calls(modules.run_module("resized", with_sizes(code, sizes), {}))
        self._leaves, structures = zip(*map(pytree.tree_flatten, calls), strict=True)
        if any(structure != structures[0] for structure in structures):
            raise Unsupported("the problem's shapes have different arguments")
        self._arguments = calls[0]
        self._typical = max(range(len(timed)), key=lambda i: _count_elements(self._leaves[i]))

    @functools.cached_property
    def needed_mode(self) -> dict[str, bool]:
        """The value of `self.training`, if the model computes something else in the other mode."""
        if not self._may_read_mode:
            return {}
        modes = {module: module.training for module in self._model.modules()}
        own = self.trace().module.code
        self._model.train(not self._model.training)
        try:
            differs = self.trace().module.code != own
        except Exception:
            differs = True
        for module, training in modes.items():
            module.training = training
        return {"self.training": self._model.training} if differs else {}

    def trace(self, widen: bool = False, backward: bool = False) -> Trace:
        """Returns the graph of one call. With `widen`, it takes any number of rows if it can.

        With `backward`, it also takes the outputs' gradients, and returns those of the inputs.
        """
        symbols = Symbols(self._typical, bool(self._ranges))
        mode = FakeTensorMode(shape_env=symbols.environment, allow_non_fake_inputs=True)
        arguments = self._make_arguments(symbols, mode, widen)
        with mode:
            weights = self._make_weights()
        fixed = {s: v for s, v in arguments.items() if not isinstance(v, Tensor | torch.SymInt)}
        given = {source: value for source, value in arguments.items() if source not in fixed}
        results: list[str] = []

        def call(*values: Any) -> list[Any]:
            leaves = (arguments | dict(zip(given, values, strict=False))).values()
            bound = self._signature.bind_partial()
            bound.arguments = pytree.tree_unflatten(leaves, pytree.tree_structure(self._arguments))
            state = dict(zip(weights, values[len(given) :], strict=True))
            outputs: list[Any] = []
            result = torch.func.functional_call(self._model, state, bound.args, bound.kwargs)
            results.append(to_source(_name_outputs(result, outputs)))
            return outputs

        values = given | {_spell_attribute(name): weight for name, weight in weights.items()}
        with mode, torch.no_grad():
            if backward:
                learns = [name for name, w in self._model.named_parameters() if w.requires_grad]
                wanted = [*map(_is_float, given.values()), *(name in learns for name in weights)]
                outputs = call(*values.values())
                values |= {f"grads[{i}]": torch.empty_like(each) for i, each in enumerate(outputs)}
                traced = trace_gradients(call, list(values.values()), wanted)
            else:
                traced = make_fx(call, pre_dispatch=True)(*values.values())
            values |= _lift_constants(traced)
        inputs = _name_inputs(values)
        module = fx.GraphModule(nn.Module(), traced.graph)
        return Trace(module, inputs, self._list_parameters(), fixed, results[0], symbols)

    def _list_calls(self, problem: ModuleType) -> list[dict[str, Any]]:
        shapes = problem.get_shapes() if hasattr(problem, "get_shapes") else [{}]
        return [self._bind(_without_memory(problem.get_inputs, **shape)) for shape in shapes]

    def _bind(self, drawn: Any) -> dict[str, Any]:
        args, kwargs = ((), drawn) if isinstance(drawn, dict) else (drawn, {})
        return dict(self._signature.bind(*args, **kwargs).arguments)

    def _make_arguments(self, symbols: Symbols, mode: Any, widen: bool) -> dict[str, Any]:
        """Returns each tensor or number among the arguments, by how `forward` gets it."""
        paths = [path for path, _ in pytree.tree_leaves_with_path(self._arguments)]
        made = {}
        for (name, *inner), values in zip(paths, zip(*self._leaves, strict=True), strict=True):
            value = values[0]
            if isinstance(value, Tensor):
                sizes, strides = symbols.make_layout(values, widen)
                with mode:
                    value = self._make_tensor(value, sizes, strides)
            elif type(value) is int:
                value = symbols.make_size(values)
            made[name.key + pytree.keystr(tuple(inner))] = value  # type: ignore[attr-defined]
        return made

    def _make_weights(self) -> dict[str, Tensor]:
        """Returns parameters and buffers as moving the model leaves them, and other tensors."""
        named = [*self._model.named_parameters(), *self._model.named_buffers()]
        made = {name: self._make_tensor(t, t.shape, t.stride()) for name, t in named}
        for prefix, module in self._model.named_modules():
            for name, t in vars(module).items():
                if isinstance(t, Tensor):
                    made[f"{prefix}.{name}".lstrip(".")] = torch.empty_strided(
                        t.shape, t.stride(), dtype=t.dtype, device=t.device
                    )
        return made

    def _make_tensor(self, like: Tensor, sizes: Any, strides: Any) -> Tensor:
        dtype = self._dtype if self._dtype and like.is_floating_point() else like.dtype
        return torch.empty_strided(sizes, strides, dtype=dtype, device=self._device)

    def _list_parameters(self) -> str:
        """Returns those parameters of `forward` that the problem gives."""
        kept, skipped = [], False
        for name, each in self._signature.parameters.items():
            if name in self._arguments:
                kind = max(each.kind, each.KEYWORD_ONLY) if skipped else each.kind
                kept.append(inspect.Parameter(name, kind))
            skipped |= name not in self._arguments
        return str(inspect.Signature(kept))[1:-1]


def _without_memory(make: Callable[..., T], **arguments: Any) -> T:
    """Calls a function on fake tensors, or on real ones if it needs their values."""
    try:
        with FakeTensorMode(allow_non_fake_inputs=True):
            return make(**arguments)
    except Exception:
        return make(**arguments)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _count_elements(leaves: list[Any]) -> int:
    return sum(leaf.numel() for leaf in leaves if isinstance(leaf, Tensor))


def _spell_attribute(path: str) -> str:
    source = "self"
    for part in path.split("."):
        source = f"{source}.{part}" if part.isidentifier() else f"getattr({source}, {part!r})"
    return source


def _name_outputs(value: Any, outputs: list[Any]) -> Any:
    """Appends each tensor of a result to `outputs`, and returns the result with their names."""
    if isinstance(value, Tensor | torch.SymInt):
        outputs.append(value)
        return Code(f"out[{len(outputs) - 1}]")
    if isinstance(value, dict):
        return {key: _name_outputs(item, outputs) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_name_outputs(item, outputs) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _lift_constants(traced: fx.GraphModule) -> dict[str, Tensor]:
    """Makes inputs of the tensors that `forward` spells out, and returns them by their source."""
    graph, lifted = traced.graph, dict[str, Tensor]()
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(traced, node.target)
        if type(tensor) is not Tensor or tensor.is_meta or tensor.numel() > _MOST_LITERAL_ELEMENTS:
            raise Unsupported("forward uses a tensor that is no input and no attribute of a module")
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            values = tensor.tolist()
        source = f"torch.tensor({to_source(values)}, dtype={tensor.dtype})"
        inputs = graph.find_nodes(op="placeholder")
        if not tensor.dim():
            with graph.inserting_before(node):
                settings: dict[str, Any] = {"dtype": tensor.dtype, "device": tensor.device}
                new = graph.call_function(torch.ops.aten.full.default, ([], values), settings)
        elif source in lifted:
            new = inputs[list(lifted).index(source) - len(lifted)]
        else:
            lifted[source] = torch.empty(tensor.shape, dtype=tensor.dtype)
            with graph.inserting_after(inputs[-1]):
                new = graph.placeholder(node.name)
        new.meta["val"] = torch.empty(tensor.shape, dtype=tensor.dtype)
        node.replace_all_uses_with(new)
        graph.erase_node(node)
    return lifted


def _name_inputs(values: dict[str, Any]) -> list[Input]:
    """Names each input after its source, with a prefix that keeps it apart from other names."""
    inputs: list[Input] = []
    for source, value in values.items():
        words = re.findall(r"\w+", source.split("tensor(")[0], re.ASCII)
        name = "_".join(["in", *(w for w in words if w not in ("self", "getattr"))])
        name += f"_{len(inputs)}" * any(each.name == name for each in inputs)
        inputs.append(Input(name, source, value, getattr(value, "_version", 0) > 0))
    return inputs
