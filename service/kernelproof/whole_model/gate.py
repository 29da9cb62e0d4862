"""The last gate: tries the kernels in the whole model, and keeps those that make it faster.

A kernel stays only if it ran, the model's outputs agree with it, and the model takes longer when
it alone is left out. Those that stay are then applied afresh, and tested and timed together.
"""

import statistics
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kernelproof.whole_model.agreement import Agreement
from kernelproof.whole_model.applying import Applied, Kernel, load_kernel
from kernelproof.whole_model.building import build_packages
from kernelproof.whole_model.graphs.tracing import MAX_GRAPHS, check_not_traced, replace_forward
from kernelproof.whole_model.records import PACKAGE_FOLDER, Gated, Profile, Result, digest_package
from kernelproof.whole_model.structure import check_structure
from kernelproof.whole_model.timing import Variant, is_faster, time_in_rounds
from kernelproof.whole_model.workload import Workload

_MESSAGE_LIMIT = 300


def gate_folder(workload: Workload, folder: Path, with_compile: bool) -> Result:
    """Tries every package in the folder. `with_compile` also times `torch.compile`."""
    profile = Profile.read(folder)
    check_not_traced(workload.model)
    check_structure(workload.model, profile)
    loaders, found = {}, {}
    for spot in profile.hot_spots:
        if digest := digest_package(folder, spot.name):
            loaders[spot.name] = partial(load_kernel, folder, spot)
            found[spot.name] = Gated(digest=digest)
    build_packages([folder / name / PACKAGE_FOLDER for name in loaders])
    with workload.keeping_state():
        return _Gate(workload, loaders, found, profile.untraced).run(with_compile)


class _Gate:
    def __init__(
        self,
        workload: Workload,
        loaders: Mapping[str, Callable[[], Kernel]],
        found: dict[str, Gated],
        untraced: list[str],
    ) -> None:
        self._untraced = untraced
        self._workload, self._loaders, self._found = workload, loaders, found
        self._agreement = Agreement(workload) if loaders else None
        self._notes: list[str] = []

    def run(self, with_compile: bool) -> Result:
        applied = self._apply()
        self._check_each(applied)
        self._time_each(applied)
        if self._kept != [*applied.kernels]:  # the rest may take over some of the dropped places
            applied = self._apply()
        variants: dict[str, Variant] = {"eager": nullcontext}
        if self._kept and (fault := self._find_fault(partial(_enable, applied, self._kept))):
            self._reject_all(f"With all kernels together, {fault}")
        if self._kept:
            variants["applied"] = partial(_enable, applied, self._kept)
        with torch._dynamo.config.patch(recompile_limit=MAX_GRAPHS):
            variants |= self._compile(applied) if with_compile else {}
            gains = [("applied", "eager")] if self._kept else []
            times = time_in_rounds(self._workload, variants, gains)
        if self._kept and not is_faster(times["applied"], times["eager"]):
            self._reject_all("With all kernels together, the model is not faster beyond noise")
        medians = {name: statistics.median(each) for name, each in times.items()}
        return Result(
            eager_ms=medians["eager"],
            applied_ms=medians["applied"] if self._kept else None,
            compile_ms=medians.get("compile"),
            applied_compile_ms=medians.get("both") if self._kept else None,
            rounds=len(times["eager"]),
            kernels=self._found,
            notes=self._notes,
        )

    @property
    def _kept(self) -> list[str]:
        return [name for name, gated in self._found.items() if gated.rejection is None]

    def _reject_all(self, reason: str) -> None:
        for name in self._kept:
            self._found[name].rejection = f"{reason}."

    def _apply(self) -> Applied:
        """Returns the kernels that are left, ready to be put into the model."""
        kernels = []
        for name in self._kept:
            try:
                kernels.append(self._loaders[name]())
            except Exception as error:
                self._found[name].rejection = f"It did not load: {_describe(error)}"
        applied = Applied(self._workload.model, kernels, self._untraced)
        applied.undo()
        return applied

    def _find_fault(self, variant: Variant) -> str | None:
        try:
            with variant():
                self._workload.run()
                difference = self._agreement and self._agreement.find_difference()
        except Exception as error:
            return f"the model raises {_describe(error)}"
        return f"the outputs differ: {difference}" if difference else None

    def _check_each(self, applied: Applied) -> None:
        """Adds the kernels one by one, so that a fault is that of the last."""
        passed: list[str] = []
        for name, kernel in applied.kernels.items():
            variant, gated = partial(_enable, applied, [*passed, name]), self._found[name]
            if fault := self._find_fault(variant):
                gated.rejection = f"With it, {fault}."
                continue
            before = kernel.calls
            with variant():
                self._workload.run()
            gated.calls = kernel.calls - before
            if gated.calls:
                passed.append(name)
            else:
                gated.rejection = f"It never ran. {_explain_no_calls(kernel)}"

    def _time_each(self, applied: Applied) -> None:
        """Drops the worse half of the harmful kernels, and times again, until none hides a gain.

        They hide one if their launches take so long that the GPU waits for the host.
        """
        while names := self._kept:
            variants = {out: partial(_enable, applied, {*names} - {out}) for out in ["", *names]}
            times = time_in_rounds(self._workload, variants, [("", name) for name in names])
            for name in names:
                pairs = zip(times[name], times[""], strict=True)
                self._found[name].saved_ms = statistics.median(off - on for off, on in pairs)
            losers = [name for name in names if not is_faster(times[""], times[name])]
            harmful = [name for name in losers if is_faster(times[name], times[""])]
            harmful.sort(key=lambda name: self._found[name].saved_ms)
            dropped = harmful[: (len(harmful) + 1) // 2] or losers
            for name in dropped:
                self._found[name].rejection = "The model's time does not fall beyond noise."
            if dropped == losers:
                return

    def _compile(self, applied: Applied) -> Iterator[tuple[str, Variant]]:
        """Yields the variants under `torch.compile`, for comparison, as far as they work."""
        model = self._workload.model
        backends: dict[str, Any] = {"compile": "inductor"}
        backends |= {"both": applied.backend} if self._kept else {}
        for name, backend in backends.items():
            variant = partial(replace_forward, model, torch.compile(model.forward, backend=backend))
            fault = self._find_fault(variant)
            if fault:
                kernels = " and the kernels" * (name == "both")
                self._notes.append(f"With torch.compile{kernels}, {fault}. It was not timed.")
            else:
                yield name, variant


def _enable(applied: Applied, names: Collection[str]) -> AbstractContextManager[None]:
    for name, kernel in applied.kernels.items():
        kernel.enabled = name in names
    return applied.tracing.installed()


def _explain_no_calls(kernel: Kernel) -> str:
    if kernel.modules and not kernel.fallback_calls:
        return "Another kernel was verified for the same calls, and took them."
    return kernel.fallback_reason or "Its operators are not in the model."


def _describe(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:_MESSAGE_LIMIT]}"
