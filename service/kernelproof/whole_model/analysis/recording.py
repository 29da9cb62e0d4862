"""Runs a workload, and records every part of the model: its inputs, its time and its limit.

The calls are made twice. The first time shows what each operator does, from which the graphs are
divided. The second time each part is replaced by its own reference, just as a kernel would replace
it later, and is observed there.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.utils import counters

from kernelproof.whole_model.analysis.limits import Meter
from kernelproof.whole_model.analysis.tensors import Values, read_values
from kernelproof.whole_model.graphs import naming
from kernelproof.whole_model.graphs.chains import Survey, Surveyor, divide
from kernelproof.whole_model.graphs.patterns import Match, Pattern, Rewriter
from kernelproof.whole_model.graphs.roots import find_roots
from kernelproof.whole_model.graphs.steps import name_of, tensors_in
from kernelproof.whole_model.graphs.tracing import Tracing
from kernelproof.whole_model.workload import Call, Sizes, Workload, read_sizes

Shapes = tuple[tuple[int, ...], ...]

_GATHERS = {"embedding", "embedding_bag", "index_select", "gather", "getitem"}


@dataclass
class Observation:
    """The calls of one part at one set of shapes."""

    shapes: Shapes
    strides: Shapes
    sizes: Sizes  # of the model's call
    calls: int = 0  # none if only a probe came here
    time_ms: float = 0.0  # of one call
    limit_ms: float = 0.0


@dataclass
class Site:
    """One part at one place in the model."""

    pattern: Pattern
    name: str
    module: str
    root: str  # the module that is traced to reach it
    value_names: list[str]
    in_library: bool
    dtypes: tuple[torch.dtype, ...]
    output_dtypes: tuple[torch.dtype, ...]
    values: list[Values]
    observations: dict[object, Observation] = field(default_factory=dict)
    needs_gradients: bool = False


class Recorder:
    def __init__(self, workload: Workload) -> None:
        self.sites: dict[object, Site] = {}
        self.skipped: Counter[tuple[str, str]] = Counter()  # by what, and why
        self.untraced: list[str] = []
        self._workload = workload
        self._meter = Meter(workload.device)
        self._times: dict[object, tuple[float, float]] = {}
        self._observing = self._probing = False
        self._call = Call()
        self._sizes: Sizes = {}

    def record(self) -> None:
        model, calls = self._workload.model, self._workload.calls
        breaks_before = Counter(counters["graph_break"])
        roots, self.untraced = find_roots(model, self._workload.run)
        for path in self.untraced:
            what = f"The code of {type(model.get_submodule(path)).__name__} between its submodules"
            self.skipped[what, "would do more work if it were traced"] += 1
        with (
            Tracing(model, roots, self.untraced, self._compile).installed(),
            model.register_forward_pre_hook(self._note_sizes, with_kwargs=True),
        ):
            for call in calls:
                self._run(call)
            probes = [probe for probe in self._workload.probes if self._try_probe(probe)]
            self._observing = True
            for call in calls:
                self._run(call)
            self._probing = True
            for probe in probes:
                self._run(probe)
        for reason, count in (counters["graph_break"] - breaks_before).items():
            if not (self.untraced and "torch.compiler.disable" in reason):  # listed above
                self.skipped["Python code", f"cannot be traced: {reason.splitlines()[0]}"] += count

    def _run(self, call: Call) -> None:
        self._call = call
        self._sizes = call.sizes or read_sizes(self._workload.model, call)
        self._workload.prepare(call)()

    def _try_probe(self, probe: Call) -> bool:
        try:
            self._run(probe)
        except Exception as error:
            self.skipped["A call at other sizes", f"failed at {self._sizes}: {error}"] += 1
            return False
        return True

    def _note_sizes(self, model: torch.nn.Module, args: Any, kwargs: Any) -> None:
        named = self._call.sizes if self._workload.method == "forward" else {}
        self._sizes = named or read_sizes(model, Call(args, kwargs))

    def _compile(self, root: str, module: fx.GraphModule) -> Callable[..., Any]:
        survey: Survey | None = None
        is_divided = False

        def run(*inputs: Any) -> Any:
            nonlocal survey, is_divided
            if survey is None:
                survey = (surveyor := Surveyor(module)).survey
                return surveyor.run(*inputs)
            if self._observing and not is_divided:
                self._insert_observers(root, module, survey)
                is_divided = True
            return module.forward(*inputs)

        return run

    def _insert_observers(self, root: str, module: fx.GraphModule, survey: Survey) -> None:
        for node, reason in survey.reasons.items():
            self.skipped[f"`{name_of(node)}`", reason] += 1
        root_class = type(self._workload.model.get_submodule(root)).__name__
        namer, earlier = naming.Namer(survey, root, root_class), Counter[object]()
        observers = []
        for match in divide(survey):
            place = (match.pattern, match.locate(namer.root))
            earlier[place] += 1
            in_library = survey.kinds[match.nodes[0]] == "library"
            key = (place, earlier[place])
            observers.append((match, self._make_observer(match, key, namer, in_library)))
        rewriter = Rewriter(module.graph)
        for match, observer in observers:
            if not rewriter.replace(match, observer):
                what = f"`{name_of(match.nodes[0])}`"
                self.skipped[
                    what, "starts a chain that is interleaved with another, or returns views"
                ] += 1
        module.recompile()

    def _make_observer(
        self, match: Match, key: object, namer: naming.Namer, in_library: bool
    ) -> Callable[..., Any]:
        pattern, function = match.pattern, match.pattern.to_function()
        names = (
            namer.name_part(match),
            match.locate(namer.root),
            namer.root,
            naming.name_values(match),
        )
        gathers = len(match.nodes) == 1 and name_of(match.nodes[0]) in _GATHERS

        def observe(*inputs: Tensor) -> Any:
            result = function(*inputs)
            dtypes = tuple(tensor.dtype for tensor in inputs)
            shapes = tuple(tuple(tensor.shape) for tensor in inputs)
            strides = tuple(tensor.stride() for tensor in inputs)
            site_key = (key, dtypes, tuple(map(len, shapes)))
            if site_key not in self.sites:
                output_dtypes = tuple(tensor.dtype for tensor in tensors_in(result))
                values = _read_inputs(function, inputs)
                site = Site(pattern, *names, in_library, dtypes, output_dtypes, values)
                self.sites[site_key] = site
            site = self.sites[site_key]
            site.needs_gradients |= any(tensor.requires_grad for tensor in tensors_in(result))
            seen = site.observations.setdefault(
                (shapes, strides, *self._sizes.items()), Observation(shapes, strides, self._sizes)
            )
            if not self._probing:
                work = (pattern, dtypes, shapes, strides, *(t.requires_grad for t in inputs))
                if work not in self._times:
                    self._times[work] = self._meter.measure(function, inputs, gathers, in_library)
                seen.time_ms, seen.limit_ms = self._times[work]
                seen.calls += 1
            return result

        return observe


@torch.no_grad()
def _read_inputs(function: Callable[..., Any], inputs: tuple[Tensor, ...]) -> list[Values]:
    """Reads each input's values, and tries whether it may be negative, which a variance may not."""
    found = [read_values(tensor) for tensor in inputs]
    for index, values in enumerate(found):
        if values.real is None and values.low >= 0:
            negated = (*inputs[:index], -inputs[index], *inputs[index + 1 :])
            if not all(bool(t.isfinite().all()) for t in tensors_in(function(*negated))):
                found[index] = dataclasses.replace(values, must_be_positive=True)
    return found
