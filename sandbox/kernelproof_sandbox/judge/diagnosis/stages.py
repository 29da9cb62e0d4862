"""Finds the first step of the kernel whose result (stage) is not one of the reference's."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Probe, Sketch, Stage
from kernelproof_sandbox.harness import operators
from kernelproof_sandbox.harness.model.modules import calling_line
from kernelproof_sandbox.harness.probes.stages import can_sketch, sketch
from kernelproof_sandbox.judge.diagnosis.calls import Call
from kernelproof_sandbox.judge.diagnosis.changes import list_changes_without_bias
from kernelproof_sandbox.judge.diagnosis.evidence import Evidence, OutOfTime
from kernelproof_sandbox.judge.diagnosis.recording import (
    CallChanger,
    Step,
    describe_edits,
    group_edits,
)
from kernelproof_sandbox.judge.diagnosis.wrong_output import MIN_COUNT
from kernelproof_sandbox.protocol import Finding

_TOLERANCE_MULTIPLE = 5  # intermediates get a looser tolerance than the output
_MAX_FUSED = 8  # the calls of the reference that one step of a kernel is taken to cover at most
_LABEL_LIMIT = 80
_MAX_NAMED = 3
_COPIES = ("clone", "contiguous", "reshape", "flatten", "to")


@dataclass(frozen=True)
class _ReferenceStage:
    step: Step
    sketch: Sketch


class _Finished(Exception):
    """Ends a run of the reference whose remaining steps are not needed."""


class _ReferenceRecorder(TorchFunctionMode):
    """Sketches the reference's intermediates that have one of the given sizes."""

    def __init__(self, evidence: Evidence, counts: set[int], span: range | None = None) -> None:
        """With `span`, only the calls with those indices are recorded, and no later one is made."""
        super().__init__()
        self._evidence, self._counts, self._span = evidence, counts, span
        self._index = -1
        self.stages: list[_ReferenceStage] = []

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._evidence.require_time(0)
        self._index += 1
        if self._span and self._index >= self._span.stop:
            raise _Finished
        call = Call(func, args, kwargs or {})
        result = call.run()
        first = result[0] if isinstance(result, tuple) and result else result
        with torch._C.DisableTorchFunction():
            is_wanted = can_sketch(first) and first.numel() in self._counts
            if is_wanted and self._index in (self._span or [self._index]) and _is_new(first, call):
                # Kernels often leave a bias to the next step, which is no fault.
                others = [] if self._span else list_changes_without_bias(call, result)
                step = Step(self._index, call.name, calling_line("reference"))
                for tensor in (first, *(change.apply(call) for change in others)):
                    self.stages.append(_ReferenceStage(step, sketch(tensor)))
        return result


def _is_new(result: torch.Tensor, call: Call) -> bool:
    """Whether a call computed its result, and did not just view or copy an argument."""
    if call.name in _COPIES:
        return False
    arguments = [*operators.tensors_in([call.args, call.kwargs])]
    shares_memory = operators.storage_of(result) in map(operators.storage_of, arguments)
    in_place = any(result is argument for argument in arguments) and result._version > 0
    return in_place or not shares_memory


def find_wrong_step(evidence: Evidence) -> Iterator[Finding]:
    """Names the first step whose result matches nothing in the reference, with both lines.

    A right kernel may have intermediates that the reference never computes. So a stage is blamed
    only if no right stage was computed from it, and if the reference has one of its size that is
    still to come.
    """
    if evidence.has_finding(Code.RACE, Code.UNWRITTEN_MEMORY, Code.NONDETERMINISTIC):
        return
    stages = evidence.run_probe(Probe(fill="marker", stages=True))[1].stages
    if len({(stage.label, stage.line, *stage.sources) for stage in stages}) < 2:
        return
    recorder = _ReferenceRecorder(evidence, {stage.sketch.count for stage in stages})
    evidence.run_reference(recorder)
    comparison = _StageComparison(evidence, stages, recorder.stages)
    for index in range(len(stages)):
        if index not in comparison.cleared and (peer := comparison.find_counterpart(index)):
            yield comparison.explain(index, peer)
            return
    last = max(comparison.matches, default=None)
    # The output itself may agree here, since intermediates get a looser tolerance.
    if last is not None and last < len(stages) - 1:
        yield Code.DIVERGING_STAGE.finding(
            f"The last intermediate that agrees is the result of {_describe(stages[last])}, which "
            f"holds the values of {_describe_step(comparison.matches[last].step)}. The error comes "
            "after it, or is in its layout."
        )


class _StageComparison:
    def __init__(
        self, evidence: Evidence, stages: list[Stage], reference: list[_ReferenceStage]
    ) -> None:
        self._evidence, self._stages, self._reference = evidence, stages, reference
        self._margin = _TOLERANCE_MULTIPLE * max(evidence.tolerances[evidence.path].rtol, 1e-4)
        self.matches: dict[int, _ReferenceStage] = {}
        self._reordered: set[int] = set()
        for index, stage in enumerate(stages):
            peers = [r for r in reference if _has_same_values(stage.sketch, r.sketch, self._margin)]
            exact = [peer for peer in peers if _agree(stage.sketch, peer.sketch, self._margin)]
            if peers:
                self.matches[index] = (exact or peers)[0]
                self._reordered |= set() if exact else {index}
        self.cleared = set().union(*map(self._list_ancestors, self.matches))

    def find_counterpart(self, index: int) -> _ReferenceStage | None:
        """Returns the reference's next stage of the same size as the kernel's stage `index`."""
        earlier = [self.matches[i] for i in self._list_ancestors(index) if i in self.matches]
        reached = max((match.step.index for match in earlier), default=-1)
        matched = {match.step.index for match in self.matches.values()}
        count = self._stages[index].sketch.count
        is_last = index == len(self._stages) - 1
        prepares = _only_prepares(self._stages[index])
        peers = (
            peer
            for peer in self._reference
            if peer.sketch.count == count and reached < peer.step.index not in matched
        )
        return None if prepares or (count < MIN_COUNT and not is_last) else next(peers, None)

    def explain(self, index: int, peer: _ReferenceStage) -> Finding:
        """Blames the stage, unless what it was computed from could not be compared."""
        stage = self._stages[index]
        opening = f"The first step that differs is {_describe(stage)}."
        if change := self._find_change(stage.sketch, peer):
            message = f"{opening} Its result matches the reference's with {change}"
            return Code.WRONG_STEP.finding(message, stage.line)
        result = (
            f"Its result should be that of {_describe_step(peer.step)} or of a later step, but "
            "matches no intermediate of the reference."
        )
        earlier = (self._stages[i] for i in sorted(self._list_ancestors(index) - self.cleared)[:-1])
        if unchecked := [_describe(each) for each in earlier if not _only_prepares(each)]:
            return Code.DIVERGING_STAGE.finding(
                f"The error is in {' or '.join([*dict.fromkeys(unchecked)][:_MAX_NAMED])}, which "
                f"the reference has no counterpart of, or after it up to {_describe(stage)}. "
                + result
            )
        given = dict.fromkeys(filter(None, map(self._describe_source, stage.sources)))
        return Code.WRONG_STEP.finding(" ".join([opening, result, *list(given)[-2:]]), stage.line)

    def _describe_source(self, index: int) -> str | None:
        given = f"It is given the result of {_describe(self._stages[index])}"
        if index in self._reordered:
            return f"{given}, which has the right values in another order."
        return f"{given}, which is right." if index in self.matches else None

    def _find_change(self, wanted: Sketch, peer: _ReferenceStage) -> str | None:
        """Describes a change to the reference's steps near `peer` that gives the stage `wanted`."""
        evidence = self._evidence
        span = range(peer.step.index, peer.step.index + _MAX_FUSED)
        with contextlib.suppress(OutOfTime):
            calls = evidence.recording.calls
            # A step that is left out here may only have been put off until a later one.
            edits = [e for e in calls.edits if e.step.index in span and not e.change.omits]
            for group in (group for groups in group_edits(edits) for group in groups):
                recorder = _ReferenceRecorder(evidence, {wanted.count}, span)
                evidence.require_time(0)
                with contextlib.suppress(Exception):  # it finished, or the change does not fit
                    changer = CallChanger(calls.names, group, lambda: None)
                    evidence.run_reference(_nest(changer, recorder))
                if any(_agree(wanted, each.sketch, self._margin) for each in recorder.stages):
                    return f"{describe_edits(group, calls.edits)}. {group[0].change.fix}"
        return None

    def _list_ancestors(self, index: int) -> set[int]:
        """Returns the stage and all those that it was computed from."""
        found = {index}
        for earlier in range(index, -1, -1):
            if earlier in found:
                found.update(s for s in self._stages[earlier].sources if s < earlier)
        return found


def _only_prepares(stage: Stage) -> bool:
    """Whether it is an operator that reads no earlier stage, as when a weight is rearranged."""
    return not (stage.custom or stage.sources)


@contextlib.contextmanager
def _nest(outer: TorchFunctionMode, inner: TorchFunctionMode) -> Iterator[None]:
    with outer, inner:
        yield


def _has_same_values(first: Sketch, second: Sketch, margin: float) -> bool:
    """Returns whether two tensors seem to hold the same values, in any order."""
    if first.count != second.count or second.high - second.low <= margin * second.rms:
        return False  # constant tensors agree by chance
    pairs = ((first.low, second.low), (first.high, second.high), (first.rms, second.rms))
    return all(abs(a - b) <= margin * max(abs(b), second.rms) for a, b in pairs)


def _agree(first: Sketch, second: Sketch, margin: float) -> bool:
    """Returns whether two tensors hold the same values in the same order."""
    if not _has_same_values(first, second, margin) or len(first.sums) != len(second.sums):
        return False
    ours, theirs = torch.tensor(first.sums), torch.tensor(second.sums)
    return bool((ours - theirs).abs().max() <= margin * theirs.square().mean().sqrt())


def _describe(stage: Stage) -> str:
    name = f"`{stage.label[:_LABEL_LIMIT]}`"
    return f"{name} (line {stage.line})" if stage.line else name


def _describe_step(step: Step) -> str:
    return f"the reference's {step.name}" + (f" (its line {step.line})" if step.line else "")
