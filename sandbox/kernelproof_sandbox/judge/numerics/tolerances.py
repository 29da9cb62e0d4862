"""Chooses the tolerance of each output."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from torch import Tensor

from kernelproof_sandbox.harness.model.values import Outputs, largest, sample

FULL_TOLERANCE, HALF_TOLERANCE = 1e-4, 1e-2
OUTLIER_RATIO = 100
_CHUNK = 1 << 25
_SCALE_SAMPLE = 1 << 14
_LEAST_FILL = 1e3  # masks add -1e4 and beyond
_SMALL_UPDATE = 0.1  # of the input's scale
_UPDATE_ROUNDING = 8  # in units of eps: what a few operations do to the updated value

_Bound = Annotated[float | None, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Tolerance:
    atol: float
    rtol: float
    of_actual: bool = False  # rtol scales with the kernel's value, not the reference's


@dataclass(frozen=True)
class Declared:
    """One entry of a problem's `TOLERANCES`."""

    __pydantic_config__: ClassVar = ConfigDict(extra="forbid")
    atol: _Bound = None
    rtol: _Bound = None


def parse_tolerances(table: Any) -> dict[str, Declared]:
    try:
        return TypeAdapter(dict[str, Declared]).validate_python(table) if table else {}
    except ValidationError as error:
        place = "".join(f"[{key!r}]" for key in error.errors()[0]["loc"])
        form = '{"output": {"atol": 1e-3, "rtol": 1e-3}}'
        raise ValueError(f"TOLERANCES{place} is wrong; it has the form {form}") from None


@dataclass(frozen=True)
class Tolerances:
    """Chooses each output's tolerance from the options, the problem and the output itself."""

    atol: float | None = None
    rtol: float | None = None
    half: bool = False  # the half types' tolerance holds, whatever the output is
    plain_allclose: bool = False  # as `torch.allclose(reference, kernel)`, for any output
    declared: Mapping[str, Declared] = field(default_factory=dict)  # by path
    chosen: Mapping[str, Tolerance] = field(default_factory=dict)  # by path, for one call

    def is_overridden(self, path: str) -> bool:
        return self._overrides(path) != (None, None)

    def without_overrides(self) -> "Tolerances":
        return Tolerances(half=self.half)

    def for_call(self, values_before: Outputs, expected: Outputs) -> "Tolerances":
        """Fixes the tolerance of each output of one call.

        A small update in place, such as an optimizer's, is held to a tolerance in proportion to the
        update. One in proportion to the values would pass a kernel that updates nothing.
        """
        chosen = {path: self.tolerance(tensor, path) for path, tensor in expected.items()}
        for path in values_before.keys() & expected.keys():
            earlier, after = values_before[path], expected[path]
            if is_inexact(after) and after.numel() and after.shape == earlier.shape:
                before, now = (widen(sample(t, _SCALE_SAMPLE)) for t in (earlier, after))
                share = scale_of(now - before) / scale_of(now) if (now != before).any() else 1
                if share < _SMALL_UPDATE and not self.is_overridden(path):
                    usual, least = chosen[path], _UPDATE_ROUNDING * torch.finfo(after.dtype).eps
                    rtol = min(usual.rtol, max(usual.rtol * share, least))
                    chosen[path] = Tolerance(usual.atol * share, rtol)
        return dataclasses.replace(self, chosen=chosen)

    def tolerance(self, expected: Tensor, path: str = "") -> Tolerance:
        if path in self.chosen:
            return self.chosen[path]
        atol, rtol = self._overrides(path)
        if self.plain_allclose:
            default = HALF_TOLERANCE if self.half else FULL_TOLERANCE
            atol, rtol = (default if each is None else each for each in (atol, rtol))
            return Tolerance(atol, rtol, of_actual=True)
        if not is_inexact(expected):
            return Tolerance(atol or 0, 0)  # with any rtol, index 503 could pass for 500
        default = HALF_TOLERANCE if self.half or is_half(expected) else FULL_TOLERANCE
        if atol is None:
            limits = torch.finfo(expected.dtype)
            atol = max(default * scale_of(expected), limits.smallest_normal * limits.eps)
        return Tolerance(atol, default if rtol is None else rtol)

    def _overrides(self, path: str) -> tuple[float | None, float | None]:
        """Returns the trial's own `atol` and `rtol`, or else the problem's for this output."""
        declared = self.declared.get(path, Declared())
        atol = declared.atol if self.atol is None else self.atol
        return atol, declared.rtol if self.rtol is None else self.rtol


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def is_half(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() <= 2


def widen(tensor: Tensor) -> Tensor:
    """Converts to a type that holds differences without overflow or further rounding."""
    if is_inexact(tensor):
        return tensor.float() if is_half(tensor) else tensor
    return tensor.long()


def sample_magnitudes(tensor: Tensor, count: int) -> Tensor:
    return widen(sample(tensor, count)).abs()


def scale_of(expected: Tensor) -> float:
    """Returns an output's typical magnitude, which its default `atol` is proportional to.

    It is the upper quartile of the distinct magnitudes, so zeros and fill values do not affect it.
    """
    sampled = sample_magnitudes(expected, _SCALE_SAMPLE).cpu().double()
    magnitudes = torch.from_numpy(np.unique(sampled.numpy()))  # much faster than torch sorts
    magnitudes = magnitudes[magnitudes.isfinite() & (magnitudes > 0)]
    if len(magnitudes):
        magnitudes = _drop_added_fill(magnitudes)
        return float(magnitudes[(len(magnitudes) - 1) * 3 // 4])
    peaks = [largest(widen(chunk).abs().nan_to_num(0, 0, 0)) for chunk in chunks(expected)]
    return max(peaks, default=0) or 1.0


def _drop_added_fill(ascending: Tensor) -> Tensor:
    """Drops a tight cluster far above the other magnitudes, which an additive mask leaves."""
    top = float(ascending[-1])
    rest = ascending[ascending < 0.9 * top]
    apart = top >= _LEAST_FILL and len(rest) and rest[-1] * OUTLIER_RATIO < top
    return rest if apart else ascending


def chunks(tensor: Tensor) -> Iterator[Tensor]:
    if tensor.numel():
        yield from tensor.reshape(-1).split(_CHUNK)
