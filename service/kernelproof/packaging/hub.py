"""Describes the layer that Hugging Face `kernels` swaps in, from the problem's source."""

import ast
from typing import Any

from kernelproof.schema.errors import invalid_request
from kernelproof_sandbox.common.definitions import find_forward


def describe_layer(problem: str, name: str) -> dict[str, Any]:
    """Returns the layer's name, and the parameters of `forward`, which `kernelize` compares."""
    if not (forward := find_forward(ast.parse(problem).body)):
        raise invalid_request("The Hugging Face layout needs `forward` defined in `class Model`.")
    signature = forward.args
    for node in ast.walk(signature):
        if isinstance(node, ast.arg):
            node.annotation = None
    for default in filter(None, [*signature.defaults, *signature.kw_defaults]):
        try:
            ast.literal_eval(default)
        except ValueError:
            message = f"The Hugging Face layout needs literal defaults, not {ast.unparse(default)}."
            raise invalid_request(message) from None
    module, *arguments = (each.arg for each in (*signature.posonlyargs, *signature.args))
    arguments += [f"*{signature.vararg.arg}"] if signature.vararg else []
    arguments += [f"{each.arg}={each.arg}" for each in signature.kwonlyargs]
    arguments += [f"**{signature.kwarg.arg}"] if signature.kwarg else []
    return {
        "layer": name.title().replace("_", ""),
        "parameters": ast.unparse(signature),
        "module": module,
        "arguments": ", ".join(arguments),
    }
