"""Changes how Inductor decomposes matrix products and concatenations.

Large 16-bit products whose rows are not aligned, such as GPT-2's 50,257 logits, are padded. cuBLAS
has only a slow kernel for those. Inductor pads too, but only after timing both on a GPU.

A concatenation keeps PyTorch's layout. If all its parts but one are empty, as in a new key-value
cache, Inductor would keep that part's, and a package would have to copy the result again.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._inductor.decomposition import select_decomp_table
from torch._prims_common import suggest_memory_format
from torch.nn.functional import pad

from kernelproof_sandbox.common.alignment import count_padding

aten = torch.ops.aten


def list_decompositions() -> dict[Any, Callable[..., Any]]:
    """Returns Inductor's decompositions, with those changes."""
    table = select_decomp_table()

    def mm(left: Tensor, right: Tensor) -> Any:
        product = _multiply_padded(left, right)
        return table[aten.mm.default](left, right) if product is None else product.contiguous()

    def addmm(bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
        if (beta, alpha) != (1, 1) or (product := _multiply_padded(left, right, bias)) is None:
            return table[aten.addmm.default](bias, left, right, beta=beta, alpha=alpha)
        return product.contiguous()

    def cat(tensors: list[Tensor], dim: int = 0) -> Any:
        if (joined := table[aten.cat.default](tensors, dim)) is NotImplemented:
            return joined
        first, *others = {suggest_memory_format(each) for each in tensors}
        return joined.contiguous(memory_format=torch.contiguous_format if others else first)

    return table | {aten.mm.default: mm, aten.addmm.default: addmm, aten.cat.default: cat}


def _multiply_padded(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """Returns the product as a view of a padded one, or None if padding would not pay."""
    rows, columns = left.shape[0], right.shape[1]
    if not left.is_cuda or left.element_size() != 2:
        return None
    if bias is not None and bias.shape != (columns,):
        return None
    more_rows, more_inner, more_columns = count_padding([*left.shape, columns])
    if type(left.stride(1)) is int and left.stride(1) == 1:  # then the rows' number does not matter
        more_rows = 0
    if not (more_rows or more_inner or more_columns):
        return None
    left, right = _pad(left, more_rows, more_inner), _pad(right, more_inner, more_columns)
    if bias is None:
        return torch.mm(left, right)[:rows, :columns]
    return torch.addmm(pad(bias, (0, more_columns)), left, right)[:rows, :columns]


def _pad(matrix: Tensor, rows: int, columns: int) -> Tensor:
    return pad(matrix, (0, columns, 0, rows)) if rows or columns else matrix
