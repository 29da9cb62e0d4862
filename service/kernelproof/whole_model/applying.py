"""Implements `kernelproof.apply`.

The model's classes and weights are not touched. The modules that hold hot spots are traced, and in
their graphs each chain of operators that a kernel was verified against is replaced by its call.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from torch import Tensor, fx, nn

from kernelproof.packaging import import_package
from kernelproof.packaging.imports import TORCH_BUILDER, list_package_imports
from kernelproof.whole_model import reports
from kernelproof.whole_model.graphs.compiling import pretend_to_compile
from kernelproof.whole_model.graphs.patterns import (
    Match,
    Pattern,
    Rewriter,
    describe_graph,
    find_matches,
)
from kernelproof.whole_model.graphs.steps import value_of
from kernelproof.whole_model.graphs.tracing import Tracing, unwrap
from kernelproof.whole_model.records import (
    PACKAGE_FOLDER,
    FolderError,
    HotSpot,
    Profile,
    Result,
    digest_package,
)
from kernelproof.whole_model.structure import check_structure

Function = Callable[..., Any]


class Kernel:
    """A hot spot's kernel in a live model, and what it has done there."""

    def __init__(self, spot: HotSpot, package: ModuleType, may_replay: bool) -> None:
        self.name = spot.name
        self.enabled = True
        self.modules: list[str] = []  # those in which it has replaced operators
        self.fallback_reason: str | None = None  # of the first call that took the original path
        self.roots = spot.roots
        self._package, self._operators = package, spot.operators
        steps, outputs = tuple(spot.operators.steps), tuple(spot.operators.outputs)
        self.pattern = Pattern(len(spot.operators.dtypes), steps, outputs)
        self._may_replay = may_replay
        self._bindings: list[Any] = []
        self._replayers: list[Any] = []

    @property
    def calls(self) -> int:
        """How often the kernel ran. Replays of a CUDA graph are not counted."""
        return self.replays + sum(binding.kernel_calls for binding in self._bindings)

    @property
    def replays(self) -> int:
        """How many of those calls repeated an earlier one's launches, which saves the host time."""
        return sum(replayer.replays for replayer in self._replayers)

    @property
    def fallback_calls(self) -> int:
        return sum(binding.fallback_calls for binding in self._bindings)

    def fits(self, match: Match) -> bool:
        """Whether the inputs there have the kernel's types and fixed sizes.

        This only chooses among kernels. The package decides in each call whether it is verified.
        """
        values = map(value_of, match.inputs)
        return all(map(_fits, values, self._operators.dtypes, self._operators.dims))

    def bind(self, original: Function, for_compiler: bool) -> Function:
        """Returns a function that runs the kernel for verified calls, and otherwise `original`."""

        def fall_back(*inputs: Tensor) -> Any:
            if self.fallback_reason is None and type(inputs[0]) in (Tensor, nn.Parameter):
                self.fallback_reason = binding.explain(*inputs)
            return original(*inputs)

        def run_kernel(*inputs: Tensor) -> Any:
            return call(*inputs) if self.enabled else original(*inputs)

        # The problem's Model has neither weights nor a mode, so any module can stand for it.
        call = binding = self._package.bind(nn.Module().eval(), fall_back)
        self._bindings.append(binding)
        if self._may_replay:
            # These need Triton.
            from kernelproof.whole_model.replay_operator import define_operator
            from kernelproof.whole_model.replaying import Replayer

            self._replayers.append(replayer := Replayer(binding))
            call = replayer.run
            if for_compiler:
                call = define_operator(self.name, self.pattern, call, binding)
        return run_kernel


def _fits(value: Any, dtype: str, dims: list[int | str]) -> bool:
    if not isinstance(value, Tensor) or (str(value.dtype), value.ndim) != (dtype, len(dims)):
        return False
    pairs = zip(value.shape, dims, strict=True)
    return all(size == wanted for size, wanted in pairs if type(size) is type(wanted))


class Applied:
    """The kernels in a model. Print it to see what they replaced, and how often each ran."""

    def __init__(
        self, model: nn.Module, kernels: Sequence[Kernel], untraced: Sequence[str]
    ) -> None:
        self.kernels = {kernel.name: kernel for kernel in kernels}
        self._functions: dict[tuple[tuple[Kernel, ...], bool], Function] = {}
        roots = dict.fromkeys(root for kernel in kernels for root in kernel.roots)
        self.tracing = Tracing(model, roots, untraced if roots else (), self._rewrite)
        self.tracing.install()

    def undo(self) -> None:
        """Takes the kernels out, which leaves the model as it was."""
        self.tracing.remove()

    def backend(
        self,
        graph: fx.GraphModule,
        inputs: list[Any],
        mode: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> Any:
        """A backend for `torch.compile` that keeps the kernels, and gives Inductor the rest."""
        from torch import _inductor  # slow to import

        self._rewrite("", graph, for_compiler=True)
        options = _inductor.list_mode_options(mode or "default") | (options or {})
        # A package accepts tensors without values only while this is set, as torch 2.11 does not.
        with pretend_to_compile():
            return _inductor.compile(graph, inputs, options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        if not self.kernels:
            return "No kernel passed the last gate, so nothing was changed."
        rows = [
            (k.name, str(k.calls), str(k.fallback_calls), reports.list_modules(k.modules))
            for k in self.kernels.values()
        ]
        table = reports.align([("Kernel", "Ran", "Original ran", "Replaces operators in"), *rows])
        reasons = [k.fallback_reason for k in self.kernels.values() if k.fallback_reason]
        return "\n".join([*table, *reasons])

    def _rewrite(self, root: str, module: fx.GraphModule, for_compiler: bool = False) -> Function:
        """Replaces the longest chains first, since a short one may be a part of them."""
        steps, rewriter = describe_graph(module.graph), Rewriter(module.graph)
        patterns = dict.fromkeys(kernel.pattern for kernel in self.kernels.values())
        longest_first = sorted(patterns, key=lambda pattern: -len(pattern.steps))
        for match in [match for each in longest_first for match in find_matches(each, steps)]:
            same = (k for k in self.kernels.values() if k.pattern == match.pattern)
            fitting = tuple(kernel for kernel in same if kernel.fits(match))
            if fitting and rewriter.replace(match, self._chain(fitting, for_compiler)):
                for kernel in fitting:
                    kernel.modules = [*dict.fromkeys([*kernel.modules, match.locate(root)])]
        module.recompile()
        return module.forward

    def _chain(self, kernels: tuple[Kernel, ...], for_compiler: bool) -> Function:
        """Returns a function that tries each kernel in turn, and last the operators themselves."""
        if (key := (kernels, for_compiler)) not in self._functions:
            first, others = kernels[0], kernels[1:]
            original = self._chain(others, for_compiler) if others else first.pattern.to_function()
            self._functions[key] = first.bind(original, for_compiler)
        return self._functions[key]


def load_kernel(folder: Path, spot: HotSpot) -> Kernel:
    package = import_package(path := folder / spot.name / PACKAGE_FOLDER)
    package.load()  # builds now, and not in the middle of the model's first call
    imports = list_package_imports(path)  # an extension's launches cannot be recorded
    return Kernel(spot, package, "triton" in imports and TORCH_BUILDER not in imports)


def apply(model: nn.Module, folder: str | os.PathLike[str]) -> Applied:
    """Puts the kernels that passed the last gate into the model, in place.

    This runs the folder's code in this process, as an import would. Raises `FolderError` if the
    model or a kernel is not the one that was verified.
    """
    model, path = unwrap(model), Path(folder).expanduser()
    profile = Profile.read(path)
    check_structure(model, profile)
    advice = f"Run `kernelproof optimize MODEL.py --whole-model -o {path}`."
    if (result := Result.find(path)) is None:
        raise FolderError(f"No kernel in {path} has been through the last gate. {advice}")
    spots = [spot for spot in profile.hot_spots if spot.name in result.kept]
    for spot in spots:
        if digest_package(path, spot.name) != result.kernels[spot.name].digest:
            raise FolderError(f"The package of {spot.name} has changed since the gate. {advice}")
    return Applied(model, [load_kernel(path, spot) for spot in spots], profile.untraced)
