"""Keeps an instance of the kernel's ModelNew in step with another module's weights."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from .construction import Tracked
from .tensors import ALIGNMENT, copy_with_strides, list_tensors

Spec = dict[str, Any]  # the content of a package's `spec.json`
Constructor = Callable[[Callable[[Tracked], None], bool], nn.Module]


class _Steps:
    """Counts the steps of all optimizers, since some change weights and not their versions."""

    count = 0
    hook: Any = None

    @classmethod
    def watch(cls) -> None:
        cls.hook = cls.hook or register_optimizer_step_post_hook(cls._note_step)

    @classmethod
    def _note_step(cls, *_: Any) -> None:
        cls.count += 1


class Instance:
    """The kernel's ModelNew for one set of weights.

    Weights that it uses as they are, it shares. If it derives anything from them, as
    `spec["derives"]` says, it is constructed again whenever they have changed.
    """

    def __init__(self, spec: Spec, construct: Constructor) -> None:
        self._spec, self._construct = spec, construct
        self._derives: bool = spec["derives"]
        self._is_on_gpu = False  # kept, since reading a device's type is slow
        self._model: nn.Module | None = None
        self._places: list[tuple[dict[str, Any], str, int, torch.Size]] = []
        self._stamp: list[Any] | None = None
        self._held: list[Tensor] = []  # so that no other tensor gets an address in `_stamp`
        self._captured: list[nn.Module] = []  # the models whose tensors CUDA graphs read
        self.calls = 0
        self.fallbacks = 0

    def get_model(self, weights: Sequence[Tensor], device: torch.device) -> nn.Module:
        """Returns the model, ready to be called with these weights."""
        stamp: list[Any]
        if self._derives:
            stamp = [(w.data_ptr(), w.is_inference() or w._version) for w in weights]
            may_have_stepped = _Steps.count and any(w.requires_grad for w in weights)
            stamp += [may_have_stepped and _Steps.count, device]
        else:
            stamp = [*[(id(weight), weight.data_ptr()) for weight in weights], device]
        if stamp != self._stamp or self._model is None:
            self._update(weights, device)
            self._stamp, self._is_on_gpu = stamp, device.type == "cuda"
        assert self._model is not None
        is_new = self._derives and self._is_on_gpu and self._model not in self._captured
        if is_new and torch.cuda.is_current_stream_capturing():
            self._captured.append(self._model)
        return self._model

    def refresh(self, weights: Sequence[Tensor]) -> None:
        """Derives from the weights now, if it has before."""
        if self._derives and self._stamp:
            device, self._stamp = self._stamp[-1], None
            self.get_model(weights, device)

    def release_unless(self, weights: Sequence[Tensor]) -> None:
        """Frees what it derived if the weights have moved, as from a GPU whose memory is wanted."""
        if self._derives and any(
            old.device != new.device or old.dtype != new.dtype
            for old, new in zip(self._held, weights, strict=False)
        ):
            self._forget()

    def _forget(self) -> None:
        self._model, self._stamp, self._places, self._held = None, None, [], []

    def _update(self, weights: Sequence[Tensor], device: torch.device) -> None:
        given = weights
        if any(weight.data_ptr() % ALIGNMENT for weight in weights):
            self._derives = True
            weights = [copy_with_strides(w) if w.data_ptr() % ALIGNMENT else w for w in weights]
        if self._derives or self._stamp is None or self._stamp[-1] != device:
            if self._derives:
                _Steps.watch()
            self._forget()
            with torch.inference_mode(False):
                self._model = self._build(weights, device)
                self._update_captured(self._model)
        for holder, key, index, shape in self._places:
            weight = weights[index]
            holder[key] = weight if weight.shape == shape else weight.view(shape)
        self._held = [weight.detach() for weight in given] if self._derives else list(given)

    def _build(self, weights: Sequence[Tensor], device: torch.device) -> nn.Module:
        spec = self._spec

        def write(place: Any, target: Tensor) -> None:
            for piece in spec["pieces"]:
                if piece["place"] == place:
                    _write_piece(target, weights[piece["weight"]], piece)

        model = self._construct(
            lambda tracked: write([tracked.index, tracked.version], tracked.data),
            not spec["derives"] and not spec["draws_own_weights"],
        )
        for name, holder, key in list(list_tensors(model)):
            write(name, holder[key].detach())
        shared = [place for place in list_tensors(model) if place[0] in spec["shared"]]
        for name, holder, key in shared:
            own, index = holder[key], spec["shared"][name]
            self._places.append((holder, key, index, own.shape))
            own.requires_grad_(False).data = weights[index].detach().view(own.shape)
        model.to(device=device, dtype=spec["precision"] and getattr(torch, spec["precision"]))
        return model.train(spec["training"])

    def _update_captured(self, model: nn.Module) -> None:
        new = {name: holder[key] for name, holder, key in list_tensors(model)}
        for old in self._captured:
            for name, holder, key in list_tensors(old):
                if name not in self._spec["shared"] and name in new:
                    holder[key].detach().copy_(new[name].detach())


def _write_piece(target: Tensor, weight: Tensor, piece: dict[str, Any]) -> None:
    """Writes a weight into a run of `target`'s elements, taken with its dimensions in an order."""
    ordered = target.permute(piece["order"])
    flat = ordered.contiguous().view(-1)
    flat[piece["offset"] : piece["offset"] + weight.numel()].copy_(weight.detach().reshape(-1))
    if not ordered.is_contiguous():
        ordered.copy_(flat.view(ordered.shape))
