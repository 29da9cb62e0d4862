"""Lists the parts of a graph that work on each row alone, and runs them on a few rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.utils import _pytree as pytree

_MOST_NODES, _MOST_OPERANDS, _MOST_REGIONS = 24, 4, 64
_FEW_ROWS = 2
_CASTS = frozenset({"to", "_to_copy", "type_as", "contiguous", "clone"})
_VIEWS = frozenset({"unsqueeze", "squeeze", "flatten", "getitem"})
_ALONG_A_ROW = frozenset({"slice", "chunk", "split", "split_with_sizes", "cat", "concat", "stack"})
_ON_ROWS = frozenset(
    {"mean", "sum", "var", "var_mean", "amax", "max", "logsumexp", "linalg_vector_norm", "gather"}
    | {"softmax", "log_softmax", "layer_norm", "rms_norm", "gelu", "silu", "square"}
    | {"cross_entropy_loss", "nll_loss", "nll_loss_nd"}
)


@dataclass(frozen=True)
class Region:
    """Nodes that compute the last of them from the operands. Both are in the graph's order."""

    nodes: list[fx.Node]
    operands: list[fx.Node]

    @property
    def operators(self) -> list[str]:
        """The names of the operators that compute something."""
        return [name for node in self.nodes if (name := name_of(node)) not in _CASTS | _VIEWS]

    @property
    def numbers(self) -> list[Any]:
        """The numbers among the operators' arguments, with those left at their defaults."""
        found = pytree.tree_leaves([_read_arguments(node) for node in self.nodes])
        return [each for each in found if type(each) in (int, float)]

    def run(self, operands: list[Tensor]) -> dict[fx.Node, Any]:
        """Returns every node's value. Casts between floats are skipped, to rule out rounding."""
        values: dict[fx.Node, Any] = dict(zip(self.operands, operands, strict=True))
        for node in self.nodes:
            arguments = fx.node.map_arg(_read_arguments(node), values.get)
            arguments = pytree.tree_map_only(torch.dtype, _widen, arguments)
            if name_of(node) in _CASTS:
                values[node] = values[node.all_input_nodes[0]]
            else:
                values[node] = node.target(*arguments[0], **arguments[1])  # type: ignore[operator]
        return values


def name_of(node: fx.Node) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0]


def name_arguments(node: fx.Node) -> dict[str, Any] | None:
    """Returns a call's arguments by name, with the defaults, or None if PyTorch cannot tell."""
    named = node.normalized_arguments(node.graph.owning_module, None, None, True)  # type: ignore[arg-type]
    return named.kwargs if named else None


def is_mutation(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def shrink(node: fx.Node) -> Tensor:
    """Returns a tensor without memory that is like a node's value, but has few rows."""
    value = node.meta["val"]
    shape = [min(_get_hint(size), _FEW_ROWS) for size in value.shape]
    if value.is_floating_point() and shape:
        shape[-1] = _get_hint(value.shape[-1])
    return torch.empty(shape, dtype=value.dtype, device="meta")


def list_regions(last: fx.Node, order: dict[fx.Node, int]) -> list[Region]:
    """Returns the regions that end in a node, the largest first."""
    if not (isinstance(last.meta.get("val"), Tensor) and _works_on_rows(last)):
        return []

    def grow(inside: frozenset[fx.Node], kept: frozenset[fx.Node]) -> Iterator[Region]:
        """Decides for the latest open input whether it is an operand or joins the region."""
        inputs = {each for node in inside for each in _list_inputs(node)} - inside - kept
        if not inputs:
            yield Region(*(sorted(each, key=order.__getitem__) for each in (inside, kept)))
            return
        latest = max(inputs, key=order.__getitem__)
        if len(kept) < _MOST_OPERANDS and isinstance(latest.meta.get("val"), Tensor):
            yield from grow(inside, kept | {latest})
        if len(inside) < _MOST_NODES and _works_on_rows(latest):
            yield from grow(inside | {latest}, kept)

    regions = sorted(grow(frozenset([last]), frozenset()), key=lambda each: -len(each.nodes))
    return regions[:_MOST_REGIONS]


def _works_on_rows(node: fx.Node) -> bool:
    """Whether a node may treat each row alone. Its values decide whether it does."""
    name, target = name_of(node), node.target
    if node.op != "call_function" or is_mutation(node):
        return False
    if name in _CASTS:
        before, after = node.all_input_nodes[0].meta["val"], node.meta["val"]
        floats = before.is_floating_point() and after.is_floating_point()
        return bool(floats and before.device == after.device)
    if name in _ALONG_A_ROW:
        named = name_arguments(node)
        rank = pytree.tree_leaves(node.meta["val"])[0].dim()
        return named is not None and named["dim"] % rank == rank - 1
    return name in _VIEWS | _ON_ROWS or torch.Tag.pointwise in getattr(target, "tags", ())


def _list_inputs(node: fx.Node) -> list[fx.Node]:
    return node.all_input_nodes[:1] if name_of(node) in _CASTS else node.all_input_nodes


def _read_arguments(node: fx.Node) -> tuple[list[Any], dict[str, Any]]:
    """Returns a node's arguments, with the defaults that the trace leaves out."""
    schema = getattr(node.target, "_schema", None)
    rest = schema.arguments[len(node.args) :] if schema else []
    keywords = {each.name: each.default_value for each in rest} | dict(node.kwargs)
    if name_of(node) == "rms_norm" and keywords.get("eps", 0) is None:
        keywords["eps"] = torch.finfo(torch.float32).eps  # half types are computed in fp32
    return list(node.args), keywords


def _widen(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else dtype


def _get_hint(size: Any) -> int:
    return int(size) if is_concrete_int(size) else int(size.node.hint)
