"""Puts the library's kernels into a graph, and writes what is left of it as PyTorch calls."""

import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import fx

from kernelproof_sandbox.common.definitions import copy_definitions
from kernelproof_sandbox.generator.cpp import copy_cpp_definitions, write_extension
from kernelproof_sandbox.generator.library.matching import Match, find_match
from kernelproof_sandbox.generator.library.regions import is_mutation, name_arguments, name_of
from kernelproof_sandbox.generator.source import Code, Unsupported, to_source
from kernelproof_sandbox.generator.tracing import Program, Trace
from kernelproof_sandbox.protocol import Constant

_TRITON, _CPP = (Path(__file__).with_name(name) for name in ("triton_kernels.py", "kernels.cpp"))
_CONSTANTS: dict[str, list[Constant]] = {
    "TILE": [1024, 2048, 4096, 8192],
    "PER_THREAD": [8, 16, 32],
    "LANES": [32, 64],
}
# These update running statistics, though their schemas do not say so.
_HIDDEN_WRITERS = ("batch_norm", "instance_norm")


def write_program(trace: Trace, on_gpu: bool) -> Program:
    """Returns the graph with each region that a kernel computes replaced by a call of it."""
    graph, used = trace.module.graph, set()
    for node in filter(_returns_its_input, list(graph.nodes)):
        node.replace_all_uses_with(node.all_input_nodes[0])
        graph.erase_node(node)
    order = {each: place for place, each in enumerate(graph.nodes)}
    for node in reversed(list(graph.nodes)):
        if node in order and (match := find_match(node, order)):
            _replace(graph, match, order)
            used.add(match.operator.name)
            order = {each: place for place, each in enumerate(graph.nodes)}
    if not used:
        raise Unsupported("no part of the reference is an operator of the library")
    names = sorted(used)
    if on_gpu:
        kernels = copy_definitions(used, _TRITON.read_text())
    else:
        kernels = write_extension(
            copy_cpp_definitions(" ".join(names), _CPP.read_text()), names, "extension"
        )
    return Program(
        trace,
        f"The library's {', '.join(names)}, with PyTorch for the rest of the reference.",
        kernels,
        list(_write_statements(trace, "" if on_gpu else "extension.")),
        {name: values for name, values in _CONSTANTS.items() if f"{name} = " in kernels},
        needs_strides=False,
    )


def write_plain_program(trace: Trace) -> Program:
    """Returns the graph as PyTorch calls, with no kernel."""
    return Program(trace, "", "", list(_write_statements(trace, "")), needs_strides=False)


def _returns_its_input(node: fx.Node) -> bool:
    """Whether a node is a dropout that is off, or a cast to the tensor's own type and device.

    Such a call would take the host's time, and keep the operators around it from being one kernel.
    """
    if (name := name_of(node)) not in ("dropout", "to") or not (given := name_arguments(node)):
        return False
    if name == "dropout":
        return not (given["train"] and given["p"])
    before, after = node.all_input_nodes[0].meta["val"], node.meta["val"]
    is_same = (before.dtype, before.device) == (after.dtype, after.device)
    return is_same and not given.get("copy") and given.get("memory_format") is None


def _replace(graph: fx.Graph, match: Match, order: dict[fx.Node, int]) -> None:
    """Calls the kernel as soon as its operands exist, and erases the nodes that nothing needs."""
    nodes, total = match.region.nodes, match.total
    ready = max(order[node] for node in match.region.operands)
    place = next(node for node in nodes if order[node] > ready)
    if total and any(order[user] < order[place] for user in total.users if user not in nodes):
        total = None
    arguments = [*match.operands.values(), *match.settings.values(), nodes[-1].meta["val"].dtype]
    with graph.inserting_before(place):
        results = {}
        if match.operator.name == "norm":  # it returns a list, with the sum if that has a dtype
            arguments.append(total and total.meta["val"].dtype)
            call = graph.call_method("norm", tuple(arguments))
            for index, node in enumerate(filter(None, [nodes[-1], total])):
                results[node] = graph.call_function(operator.getitem, (call, index))
        else:
            results[nodes[-1]] = graph.call_method(match.operator.name, tuple(arguments))
    for node, result in results.items():
        result.meta["val"] = node.meta["val"]
        node.replace_all_uses_with(result)
    for node in reversed(nodes):
        if not node.users:
            graph.erase_node(node)


def _write_statements(trace: Trace, prefix: str) -> Iterator[str]:
    graph = trace.module.graph
    graph.eliminate_dead_code(_has_effect)
    inputs = zip(graph.find_nodes(op="placeholder"), trace.inputs, strict=True)
    names = {node: Code(each.name) for node, each in inputs}
    last_user = {each: node for node in graph.nodes for each in node.all_input_nodes}
    for node in graph.nodes:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), names.__getitem__)
        if node.op == "output":
            yield f"return {to_source(args[0])}"
        elif node.op != "placeholder":
            names[node] = Code(f"{node.name}_out")
            yield f"{names[node]} = {_write_call(node, prefix, args, kwargs)}"
            done = [n for n in node.all_input_nodes if last_user[n] is node and _holds_memory(n)]
            yield from [f"del {', '.join(names[each] for each in done)}"] * bool(done)


def _has_effect(node: fx.Node) -> bool:
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    changes_state = node.op == "call_function" and not is_operator and "val" not in node.meta
    writes = is_mutation(node) or name_of(node) in _HIDDEN_WRITERS
    return node.op in ("placeholder", "output") or writes or changes_state


def _holds_memory(node: fx.Node) -> bool:
    return node.op != "placeholder" and not isinstance(node.meta.get("val"), torch.SymInt)


def _write_call(node: fx.Node, prefix: str, args: Any, kwargs: Any) -> str:
    if isinstance(size := node.meta.get("val"), torch.SymInt):
        return to_source(size)
    if node.target is operator.getitem:
        return f"{args[0]}[{args[1]}]"
    if node.op == "call_method":
        function = f"{prefix}{node.target}"
    elif isinstance(node.target, torch._ops.OpOverload):
        function = f"torch.ops.{node.target}".replace("torch.ops.aten.", "aten.")
    elif name_of(node) in vars(operator):
        function = f"operator.{name_of(node)}"
    else:
        raise Unsupported(f"the reference calls {name_of(node)}")
    keywords = [f"{name}={to_source(value)}" for name, value in kwargs.items()]
    return f"{function}({', '.join([*map(to_source, args), *keywords])})"
