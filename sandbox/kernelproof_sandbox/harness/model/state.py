"""Saves and restores the tensors that a model changes, so that every call starts from the same."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn


class State:
    def __init__(self, model: nn.Module, names: Iterable[str] | None = None) -> None:
        """Remembers the named buffers and tensor attributes, or all of them."""
        wanted = None if names is None else set(names)
        self._saved = {
            name: (holder, key, holder[key], holder[key].detach().clone())
            for name, holder, key in _find_tensors(model)
            if wanted is None or name in wanted
        }

    @property
    def names(self) -> list[str]:
        return list(self._saved)

    def get_saved(self, name: str) -> Tensor:
        return self._saved[name][3]

    def restore(self) -> None:
        with torch.no_grad():
            for holder, key, tensor, value in self._saved.values():
                holder[key] = tensor
                tensor.copy_(value)

    def forget_unchanged(self) -> None:
        """Stops tracking the tensors that still hold their saved values."""
        self._saved = {
            name: (holder, key, tensor, value)
            for name, (holder, key, tensor, value) in self._saved.items()
            if holder.get(key) is not tensor or not torch.equal(tensor, value)
        }


def label_buffer(name: str) -> str:
    """Returns a buffer's path among the outputs."""
    return f"buffer `{name}`"


def _find_tensors(model: nn.Module) -> Iterator[tuple[str, dict[str, Tensor], str]]:
    for prefix, module in model.named_modules():
        for holder in (module._buffers, vars(module)):
            for key, value in holder.items():
                if isinstance(value, Tensor) and value.layout == torch.strided:
                    yield f"{prefix}.{key}".lstrip("."), holder, key
