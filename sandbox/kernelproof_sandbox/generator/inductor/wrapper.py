"""Rewrites the Python module that Inductor generates, so that it calls only PyTorch."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from kernelproof_sandbox.generator.inductor.cpp_kernels import write_cpp_kernels
from kernelproof_sandbox.generator.inductor.triton_kernels import write_triton_kernels
from kernelproof_sandbox.generator.source import Unsupported
from kernelproof_sandbox.generator.tracing import Program, Trace

# Calls that only serve Inductor's own launcher, or assert what `expect` has checked.
_DROPPED = re.compile(
    r"args\.clear|torch\.cuda\.set_device|get_raw_stream|assert_\w+|copy_(if_)?misaligned"
)
_RENAMED = {
    "reinterpret_tensor": "view",
    "torch.ops.kernelproof.attention.default": "torch.nn.functional.scaled_dot_product_attention",
    "inf": "math.inf",
    "nan": "math.nan",
}
_ALLOCATION = re.compile(r"empty_strided_(cuda|cpu|cpu_pinned)")
_KERNEL_PREFIX = re.compile(r"^(triton_[a-z]+|cpp)_(fused_*)?")


def convert(source: str, trace: Trace, prefix: str) -> Program:
    """Returns the program in a module that Inductor generated. Its kernels' names get a prefix."""
    tree = ast.parse(source)
    triton, cpp = dict(_find_kernels(tree, "triton")), dict(_find_kernels(tree, "cpp_pybinding"))
    short = {name: _shorten(name, prefix) for name in (*triton, *cpp)}
    call = next(n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef) and n.name == "call")
    arguments = re.findall(r"\barg\d+_1\b", ast.unparse(call.body[0]))
    if len(arguments) != len(trace.inputs):
        raise Unsupported("Inductor changed the inputs")
    names = dict(zip(arguments, (each.name for each in trace.inputs), strict=True))
    names |= {f"{name}.run": short[name] for name in triton}
    names |= {name: f"{prefix}.{short[name]}" for name in cpp}
    body = _Rewriter(_RENAMED | names).visit(ast.Module(call.body[1:], []))
    launchers, constants = write_triton_kernels(
        {short[name]: text for name, (_, text) in triton.items()}, trace.symbols
    )
    extension = write_cpp_kernels({short[name]: each for name, each in cpp.items()}, prefix)
    return Program(
        trace,
        "Fused kernels, converted from what PyTorch's Inductor generates for the reference.",
        f"{launchers}\n\n{extension}".strip(),
        ast.unparse(ast.fix_missing_locations(body)).split("\n"),
        constants,
    )


def _find_kernels(tree: ast.Module, language: str) -> Iterator[tuple[str, Any]]:
    """Yields each kernel's name, with the two arguments that Inductor would compile it from."""
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(_, method), [first, second])):
                if method == language:
                    yield name, (ast.literal_eval(first), ast.literal_eval(second))


def _shorten(name: str, prefix: str) -> str:
    """Returns a name such as `fused_add_relu_0` for `triton_poi_fused_add_relu_0`."""
    *operators, number = _KERNEL_PREFIX.sub("", name).split("_")
    return "_".join([prefix, *[word for word in operators if word][:5], number])


def _parse(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


class _Rewriter(ast.NodeTransformer):
    def __init__(self, names: dict[str, str]) -> None:
        self._names = names

    def visit_With(self, node: ast.With) -> Any:  # selects the GPU, which is the current one
        return self.generic_visit(node).body  # type: ignore[attr-defined]

    def visit_Delete(self, node: ast.Delete) -> Any:
        is_input = all(ast.unparse(target) in self._names for target in node.targets)
        return None if is_input else self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        is_dropped = isinstance(node.value, ast.Call) and _is_dropped(node.value)
        return None if is_dropped else self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> Any:
        match node.value:
            # Which strides PyTorch gives a result depends on the GPU and its libraries.
            case ast.Call(ast.Name(function), [ast.Name(name), *rest]) if (
                function in ("assert_size_stride", "assert_tensor_metadata")
                and name not in self._names
            ):
                layout = ", ".join(map(ast.unparse, rest[:2]))
                return ast.parse(f"{name} = with_strides({name}, {layout})").body
            case ast.Call() as call if _is_dropped(call):
                return None
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        node.keywords = [keyword for keyword in node.keywords if keyword.arg != "stream"]
        function = ast.unparse(node.func)
        if function == "device":
            return _parse("'cpu'" if "'cpu'" in ast.unparse(node) else "device")
        if allocation := _ALLOCATION.fullmatch(function):
            sizes, strides, dtype = map(ast.unparse, node.args)
            device = "device" if allocation[1] == "cuda" else "'cpu'"
            node = _parse(
                f"torch.empty_strided({sizes}, {strides}, dtype={dtype}, device={device})"
            )  # type: ignore[assignment]
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if (name := ast.unparse(node)) in self._names:
            return _parse(self._names[name])
        if name == f"extern_kernels.{node.attr}":
            return _parse(f"torch.{node.attr}")
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> Any:
        return _parse(self._names.get(node.id) or node.id)


def _is_dropped(call: ast.Call) -> bool:
    return bool(_DROPPED.fullmatch(ast.unparse(call.func)))
