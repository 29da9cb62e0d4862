"""Both models, ready to be called on the same inputs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelproof_sandbox.common.channel import Channel
from kernelproof_sandbox.common.messages import CallResponse, Probe
from kernelproof_sandbox.common.report import Report
from kernelproof_sandbox.common.seeds import derive_seed
from kernelproof_sandbox.common.setups import JudgeSetup
from kernelproof_sandbox.harness.model.runner import Device
from kernelproof_sandbox.harness.model.values import Outputs
from kernelproof_sandbox.harness.transfer.exchange import bytes_needed, spec_of
from kernelproof_sandbox.judge.models.observations import Observations
from kernelproof_sandbox.judge.models.problem import Case, Problem, Shape
from kernelproof_sandbox.judge.models.reference import Reference
from kernelproof_sandbox.judge.models.remote import Candidate
from kernelproof_sandbox.judge.models.steps import Steps
from kernelproof_sandbox.judge.models.weights import Weights
from kernelproof_sandbox.judge.numerics.input_kinds import vary
from kernelproof_sandbox.judge.numerics.tolerances import Tolerances
from kernelproof_sandbox.protocol import Finding, InputKind, Options


@dataclass(frozen=True)
class JudgeContext:
    """All that the checks, the diagnosis and the timing of one trial work with."""

    setup: JudgeSetup
    worker: Channel
    steps: Steps
    report: Report
    device: Device
    problem: Problem
    reference: Reference
    candidate: Candidate
    weights: Weights
    observations: Observations
    tolerances: Tolerances
    # The notes on the allowances that the kernel has needed so far, by the allowance's name.
    allowances: dict[str, Finding] = field(default_factory=dict)
    test_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))  # statistical

    @property
    def options(self) -> Options:
        return self.setup.options

    def seed(self, *purpose: object) -> int:
        return derive_seed(self.options.seed or 0, *purpose)

    def draw(self, seed: int, shape: Shape) -> Case:
        return self._add_cotangents(self.problem.draw(seed, shape))

    def draw_input_kind(self, kind: InputKind, seed: int, shape: Shape) -> Case | None:
        """Draws inputs and changes them into `kind`. Returns None if that changes nothing."""
        case = self.problem.draw(seed, shape)
        if kind in ("drawn", "parameters", "strided_gradients"):
            return self._add_cotangents(case.with_tensors(case.inputs.tensors, kind=kind))
        varied = vary(kind, case.inputs.tensors, case.domains, seed)
        return (
            None if varied is None else self._add_cotangents(case.with_tensors(varied, kind=kind))
        )

    def choose_tolerances(self, case: Case, expected: Outputs) -> Tolerances:
        return self.tolerances.for_call(self.reference.get_values_before(case), expected)

    def call_kernel(
        self, case: Case, expected: Outputs, probe: Probe, share_of_time: float = 1
    ) -> tuple[Outputs, CallResponse]:
        """Calls the kernel once.

        Its outputs are copied at once, so that it cannot change them later.
        """
        self.steps.offer_device()
        answered = self.candidate.call(
            [case.inputs], bytes_needed_for(expected), probe, share_of_time
        )
        return self.copy_outputs(answered.outputs[0]), answered.called

    def copy_outputs(self, outputs: Outputs) -> Outputs:
        copies = {
            path: tensor if tensor.is_meta else tensor.to(self.device.torch, copy=True)
            for path, tensor in outputs.items()
        }
        self.device.wait()
        return copies

    def _add_cotangents(self, case: Case) -> Case:
        return self.reference.add_cotangents(case) if self.options.backward else case


def bytes_needed_for(outputs: Outputs) -> int:
    return bytes_needed(map(spec_of, outputs.values()))
