"""Gives a symbol to each size that differs between a problem's shapes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

Values = tuple[int, ...]  # one size, in each of the problem's shapes


class Symbols:
    """Sizes that are equal in every shape share a symbol."""

    def __init__(self, typical: int, has_ranges: bool) -> None:
        """`typical` is the index of the shape that the code is tuned for."""
        self.has_ranges = has_ranges  # otherwise only a few listed shapes are expected
        self.environment = ShapeEnv()
        self._typical = typical
        self._symbols: dict[Values, Any] = {}

    def make_size(self, values: Values, always: bool = False) -> Any:
        """Returns a number if the size never changes, or else its symbol."""
        if len(set(values)) == 1 and (values[0] < 2 or not always):
            return values[0]
        if values not in self._symbols:
            hint = values[self._typical] if values[self._typical] > 1 else max(*values, 2)
            source = ConstantSource(f"size{len(self._symbols)}")
            symbol = self.environment.create_symbol(hint, source, DimDynamic.DYNAMIC)
            self._symbols[values] = self.environment.create_symintnode(symbol, hint=hint)
        return self._symbols[values]

    def make_layout(self, tensors: Sequence[torch.Tensor], widen: bool) -> tuple[list[Any], ...]:
        """Returns sizes and strides that describe one input in all shapes.

        With `widen`, every dimension but the last has a symbol, if the input is dense.
        """
        columns = list(zip(*(tensor.shape for tensor in tensors), strict=True))
        largest = max(tensors, key=torch.Tensor.numel)
        order = sorted(range(len(columns)), key=lambda dim: (largest.stride(dim), -dim))
        dense = all(tensor.permute(order[::-1]).is_contiguous() for tensor in tensors)
        sizes = [
            self.make_size(values, widen and dense and dim < len(columns) - 1)
            for dim, values in enumerate(columns)
        ]
        if dense:
            inner = [[sizes[d] for d in order[: order.index(dim)]] for dim in range(len(sizes))]
            return sizes, [math.prod(each) for each in inner]
        strides = zip(*(tensor.stride() for tensor in tensors), strict=True)
        return sizes, [self._make_stride(*pair) for pair in zip(strides, columns, strict=True)]

    def list_conditions(self) -> list[Any]:
        """Returns what tracing and compiling assumed of the symbols, as SymPy expressions.

        One that a shape of the problem breaks is left out, as the judge will try that shape. These
        are mostly that a size is not 1.
        """
        by_symbol = {size.node._expr: values for values, size in self._symbols.items()}
        rows = zip(*by_symbol.values(), strict=True)
        shapes = [dict(zip(by_symbol, row, strict=True)) for row in rows]
        found = dict.fromkeys(self.environment.simplify(g.expr) for g in self.environment.guards)
        return [e for e in found if e.free_symbols and all(e.subs(s) == True for s in shapes)]  # noqa: E712

    def _make_stride(self, strides: Values, sizes: Values) -> Any:
        """Returns a number times some of the symbols, or else a new symbol."""
        used = [place for place, size in enumerate(sizes) if size > 1] or [0]
        varying = [values for values in self._symbols if len(set(values)) > 1]
        for count in range(len(varying) + 1):
            for factors in itertools.combinations(varying, count):
                products = [max(math.prod(f[place] for f in factors), 1) for place in used]
                number = strides[used[0]] // products[0]
                if [number * product for product in products] == [strides[p] for p in used]:
                    return number * math.prod(self._symbols[values] for values in factors)
        return self.make_size(strides)
