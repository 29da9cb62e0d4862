"""Rewrites Inductor's Triton kernels as plain ones, each with a function that launches it."""

import ast
import inspect
import math
import re
from dataclasses import dataclass
from typing import Any
from unittest import mock

from torch._inductor.runtime import hints, triton_helpers, triton_heuristics

from kernelproof_sandbox.common.definitions import copy_definitions
from kernelproof_sandbox.generator.source import Unsupported
from kernelproof_sandbox.generator.symbols import Symbols
from kernelproof_sandbox.protocol import Constant

Config = dict[str, int]  # block sizes, and `num_warps`
Constants = dict[str, list[Constant]]

_IMPORTS = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice"""
_GRIDS = {
    "Grid1D": "({X},)",
    "Grid2D": "({X}, {Y})",
    "Grid3D": "({X}, {Y}, {Z})",
    "Grid2DWithYZOverflow": "split_grid({X}, {Y})",
    "SplitScanGrid": "({R0_}, xnumel)",
}
_SCALAR_TYPES = {"i32": "tl.int32", "i64": "tl.int64", "fp32": "tl.float32", "fp64": "tl.float64"}
# For fewer elements, the time that `triton.autotune` adds to each launch outweighs its gain.
_LEAST_TO_AUTOTUNE = 1 << 23


@dataclass(frozen=True)
class _Kernel:
    name: str
    function: ast.FunctionDef
    configs: list[Config]
    elements: int
    inductor_meta: dict[str, Any]


def write_triton_kernels(sources: dict[str, str], symbols: Symbols) -> tuple[str, Constants]:
    """Returns the kernels' source, and values to try for its constants, the largest kernel's first.

    A kernel for sizes that vary is not left to `triton.autotune`, which would tune it for whichever
    call came first.
    """
    if not sources:
        return "", {}
    parts: list[str] = []
    spaces: list[tuple[int, Constants]] = []
    for name, source in sources.items():
        kernel, combiners = _read_kernel(name, source)
        parts += [each for each in combiners if each not in parts]
        if not symbols.has_ranges:
            _make_sizes_constant(kernel.function)
        if kernel.elements >= _LEAST_TO_AUTOTUNE and not symbols.environment.var_to_range:
            parts.append(_write_autotuned(kernel))
        else:
            parts.append(_write_with_constants(kernel))
            spaces.append((kernel.elements, _list_values(kernel)))
    code = re.sub(r"\btl_math\.", "tl.math.", "\n\n\n".join(parts))
    spaces.sort(key=lambda each: -each[0])
    constants = {name: values for _, space in spaces for name, values in space.items()}
    return f"{_IMPORTS}\n\n{_add_helpers(code)}", constants


def _read_kernel(name: str, source: str) -> tuple[_Kernel, list[str]]:
    """Returns a kernel, and the source of the other functions in its module."""
    *others, function = [n for n in ast.parse(source).body if isinstance(n, ast.FunctionDef)]
    decorator = function.decorator_list.pop(0)
    names = vars(hints) | {"triton_heuristics": triton_heuristics, "__file__": ""}

    def record(size_hints: dict[str, int], configs: list[Any], *_: Any, **meta: Any) -> Any:
        return size_hints, configs, meta

    with (
        mock.patch.object(triton_heuristics, "cached_autotune", record),
        mock.patch("torch.cuda.is_available", lambda: True),  # or it proposes other block sizes
    ):
        size_hints, proposed, meta = eval(ast.unparse(decorator), names)
    if (grid := meta["inductor_meta"]["grid_type"]) not in _GRIDS:
        raise Unsupported(f"a kernel has a {grid}")
    function.name = f"{name}_kernel"
    for parameter in function.args.args:  # or Triton would make a constant of a size that is 1
        if kind := _SCALAR_TYPES.get(meta["triton_meta"]["signature"].get(parameter.arg)):
            parameter.annotation = ast.Name(kind)
    parameters = [each.arg for each in function.args.args]
    configs = [
        {k: v for k, v in each.kwargs.items() if k in parameters} | {"num_warps": each.num_warps}
        for each in proposed
    ]
    elements = math.prod(size_hints.values())
    kernel = _Kernel(name, function, configs, elements, meta["inductor_meta"])
    return kernel, [ast.unparse(each) for each in others]


def _make_sizes_constant(function: ast.FunctionDef) -> None:
    """Has Triton compile the kernel for each shape, which spares it 64-bit divisions by sizes."""
    for parameter in function.args.args:
        if re.fullmatch(r"ks\d+", size := parameter.arg):
            parameter.arg, parameter.annotation = size.upper(), ast.Name("tl.constexpr")
            # The assignment makes a scalar of it, which the body expects.
            function.body[:0] = ast.parse(f"{size} = {parameter.arg}").body


def _write_autotuned(kernel: _Kernel) -> str:
    rows = []
    for config in _add_neighbours(kernel):
        blocks = {name: size for name, size in config.items() if name != "num_warps"}
        rows.append(f"        triton.Config({blocks}, {config['num_warps']}, num_stages=1),\n")
    workspaces = [name for name in _list_arguments(kernel) if name.startswith("ws_ptr")]
    updated = sorted({*kernel.inductor_meta.get("mutated_arg_names", ()), *workspaces})
    restore = f"    restore_value={updated},\n" * bool(updated)
    grid = _write_grid(kernel, {name: f"meta[{name!r}]" for name in kernel.configs[0]})
    return (
        f"@triton.autotune(\n    [\n{''.join(rows)}    ],\n    key=[],\n{restore})\n"
        + _write_launch(kernel, f"lambda meta: {grid}", {})
    )


def _write_with_constants(kernel: _Kernel) -> str:
    names = {name: _name_constant(kernel, name) for name in kernel.configs[0]}
    definitions = "".join(f"{names[name]} = {size}\n" for name, size in kernel.configs[0].items())
    launch = _write_launch(kernel, _write_grid(kernel, names), names | {"num_stages": "1"})
    return f"{definitions}\n\n{launch}"


def _name_constant(kernel: _Kernel, name: str) -> str:
    prefix, *_, number = kernel.name.split("_")
    return f"{prefix}_{number}_{name}".upper()


def _add_neighbours(kernel: _Kernel) -> list[Config]:
    """Returns Inductor's configurations, and its first with each value halved and doubled."""
    first, configs = kernel.configs[0], [*kernel.configs]
    for name, value in first.items():
        most = 32 if name == "num_warps" else hints.TRITON_MAX_BLOCK[name.removesuffix("BLOCK")]
        # The workspace of a split scan has room only for blocks of a least size.
        least = kernel.inductor_meta.get("min_split_scan_rblock", 1) if name == "R0_BLOCK" else 1
        configs += [
            first | {name: near} for near in (value // 2, value * 2) if least <= near <= most
        ]
    return [each for place, each in enumerate(configs) if each not in configs[:place]]


def _list_values(kernel: _Kernel) -> Constants:
    configs = _add_neighbours(kernel)
    return {_name_constant(kernel, n): [*sorted({c[n] for c in configs})] for n in configs[0]}


def _list_arguments(kernel: _Kernel) -> list[str]:
    return [each.arg for each in kernel.function.args.args if each.arg not in kernel.configs[0]]


def _write_grid(kernel: _Kernel, blocks: dict[str, str]) -> str:
    counts = {}
    for axis in ("X", "Y", "Z", "R0_"):
        size, block = f"{axis.lower()}numel", blocks.get(f"{axis}BLOCK")
        counts[axis] = f"-(-{size} // {block})" if block else size
    return _GRIDS[kernel.inductor_meta["grid_type"]].format(**counts)


def _write_launch(kernel: _Kernel, grid: str, settings: dict[str, str]) -> str:
    arguments = ", ".join(_list_arguments(kernel))
    keywords = "".join(f", {name}={value}" for name, value in settings.items())
    return (
        f"{ast.unparse(kernel.function)}\n\n\ndef {kernel.name}({arguments}):\n    grid = {grid}\n"
        f"    {kernel.function.name}[grid]({arguments}{keywords})"
    )


def _add_helpers(code: str) -> str:
    """Puts copies of the functions of Inductor's that the code calls before it."""
    wanted = set(re.findall(r"\btriton_helpers\.(\w+)", code))
    module = re.sub(
        r"^from \.triton_compat import \(.*?\)",
        "from triton.language.standard import _log2",
        inspect.getsource(triton_helpers),
        flags=re.MULTILINE | re.DOTALL,
    )
    helpers = re.sub(r"(?<![\w.])math\.", "tl.math.", copy_definitions(wanted, module))
    return f"{helpers}\n\n\n{code.replace('triton_helpers.', '')}".strip()
