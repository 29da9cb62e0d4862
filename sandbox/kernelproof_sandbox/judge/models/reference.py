"""The reference model, and the ways in which the judge runs it."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Construct, Injection, Tf32, Weight
from kernelproof_sandbox.common.report import EarlyVerdict, verdict_for
from kernelproof_sandbox.harness.model.construction import construct, instantiate
from kernelproof_sandbox.harness.model.runner import (
    Device,
    ForwardResult,
    NoGradient,
    Runner,
    Watcher,
)
from kernelproof_sandbox.harness.model.state import State, label_buffer
from kernelproof_sandbox.harness.model.torch_flags import (
    TorchFlags,
    read_generators,
    seed_everything,
)
from kernelproof_sandbox.harness.model.values import Inputs, Outputs
from kernelproof_sandbox.judge.models.problem import Case, Problem, blame_problem_for
from kernelproof_sandbox.judge.numerics.compare import compare, find_form_mismatch
from kernelproof_sandbox.judge.numerics.domains import Domain
from kernelproof_sandbox.judge.numerics.tolerances import Tolerances, is_inexact


class Reference:
    def __init__(self, problem: Problem, recipe: Construct, device: Device, settings: TorchFlags):
        self._problem, self._recipe, self._device = problem, recipe, device
        self.settings = settings
        self.tf32 = recipe.tf32  # while checking
        settings.use_tf32(self.tf32)
        self._state_names: list[str] | None = None
        self._gradient_names: list[str] = []
        self._buffer_names: list[str] = []
        self.changed_inputs: set[int] = set()
        self.draws_random = False
        self.call_ms: dict[str, float] = {}  # the fastest call of each shape so far
        self.host_ms: dict[str, float] = {}  # likewise, until forward returned
        self.last_result: object = None  # its structure is what `check_outputs` is given
        self.weights = self.build({})

    @property
    def model(self) -> torch.nn.Module:
        return self.runner.model

    def build(self, injections: dict[Injection, Tensor]) -> list[Weight]:
        """Constructs the model anew, with the weights in `injections` replaced."""
        recipe = self._recipe
        with blame_problem_for("Model's constructor"):
            model, weights = construct(
                lambda: instantiate(self._problem.model_class, recipe),
                recipe.seed,
                recipe.options,
                self._device.torch,
                injections,
            )
        self.settings.restore()
        self.runner = self._runner_for(model)
        return weights

    def tensor(self, weight: Weight) -> Tensor:
        prefix, _, name = (weight.name or "").rpartition(".")
        return getattr(self.model.get_submodule(prefix), name).detach()

    def want_gradients(self, names: list[str]) -> None:
        self._gradient_names = names
        self.runner.want_gradients({name: name for name in names})

    def want_buffers(self, names: list[str]) -> None:
        self._buffer_names = self.runner.buffers = names

    def get_values_before(self, case: Case) -> Outputs:
        """Returns what the outputs that are updated in place hold before a call."""
        inputs, state = case.inputs, self.runner.state
        before = {path: inputs.tensors[index] for index, path in inputs.written.items()}
        return before | {label_buffer(name): state.get_saved(name) for name in self._buffer_names}

    def run(self, case: Case, watcher: Watcher | None = None) -> Outputs:
        """Calls the reference, and returns contiguous outputs that later calls do not change."""
        return self._copy_outputs(self._call(case, watcher))

    def run_and_observe(self, case: Case) -> tuple[Case, Outputs]:
        """Like `run`, but also finds which inputs it writes, and whether it draws random numbers.

        Returns the case with those inputs marked as outputs.
        """
        ran = self._call(case)
        generators = read_generators(self._device.torch)
        seed_everything(case.inputs.seed, self._device.torch)
        self.draws_random |= generators != read_generators(self._device.torch)
        changed = {*ran.touched, *ran.mutated_inputs(case.inputs.tensors)}
        # A kernel that updates one view of a tensor must leave the others as they are.
        storages = [layout.storage for layout in case.inputs.layouts]
        shared = {storages[index] for index in changed} - {None}
        changed |= {index for index, storage in enumerate(storages) if storage in shared}
        self.changed_inputs |= changed
        marked = self._problem.mark_written(case, (i for i in changed if i < len(case.names)))
        if marked.inputs.written != case.inputs.written:
            ran = self._call(marked)
        if not ran.outputs:
            message = "The reference's forward returns no tensor, and changes none of its inputs."
            raise verdict_for(Code.REFERENCE_FAILED, message)
        return marked, self._copy_outputs(ran)

    def _call(self, case: Case, watcher: Watcher | None = None) -> ForwardResult:
        cast = " (KernelBench's rules cast its integer inputs to floats)"
        with blame_problem_for("Model.forward" + cast * self._problem.casts_integers):
            ran = self.runner.run(case.inputs, watcher)
        if self._state_names is None:  # the first call shows what a call changes
            self.runner.state.forget_unchanged()
            self.runner.state.restore()
            self._state_names = self.runner.state.names
        for fastest, time_ms in ((self.call_ms, ran.elapsed_ms), (self.host_ms, ran.host_ms)):
            fastest[case.shape_label] = min(fastest.get(case.shape_label, time_ms), time_ms)
        if self._problem.check_outputs:
            self.last_result = ran.value
        return ran

    def _copy_outputs(self, ran: ForwardResult) -> Outputs:
        # An output may be a view of state that the next call resets.
        keep = torch.clone if self._state_names else torch.Tensor.contiguous
        return {
            path: keep(t.to(self._device.torch)).contiguous() for path, t in ran.outputs.items()
        }

    @contextlib.contextmanager
    def use(self, tf32: Tf32, forward: Callable[..., Any] | None = None) -> Iterator[None]:
        """Applies another TF32 setting inside the block, and a compiled form of the model."""
        self.settings.use_tf32(tf32)
        self.runner.forward = self.model if forward is None else forward
        try:
            yield
        finally:
            self.runner.forward = self.model
            self.settings.use_tf32(self.tf32)

    @property
    def has_dropout_off(self) -> bool:
        """Whether the model has dropout that was turned off. Known once it has been called."""
        rates = (getattr(module, "dropout_was", 0) for module in self.model.modules())
        return self._problem.dropout.was_called or any(rates)

    def trains_only_by_dropout(self, case: Case, outputs: Outputs) -> bool:
        """Whether dropout is the only thing in which training and evaluation mode differ."""
        if not self._problem.dropout.was_called:
            return False
        modes = {module: module.training for module in self.model.modules()}
        self.model.eval()
        try:
            evaluated = self.run(case)
        except EarlyVerdict:
            return False
        finally:
            for module, training in modes.items():
                module.training = training
        tolerances = Tolerances()
        return (
            not find_form_mismatch(evaluated, outputs)
            and compare(evaluated, outputs, tolerances).passed
        )

    def run_in_double(self, case: Case, watcher: Watcher | None = None) -> Outputs | None:
        """Runs the reference in fp64. Returns None if it cannot, or memory does not allow it."""
        try:
            self.runner.state.restore()
            runner = self._runner_for(copy.deepcopy(self.model).double())
            tensors = [t.double() if t.is_floating_point() else t for t in case.inputs.tensors]
            torch.set_default_dtype(torch.float64)
            return runner.run(case.inputs.with_tensors(tensors), watcher).outputs
        except Exception:
            return None
        finally:
            self.settings.restore()

    def add_cotangents(self, case: Case) -> Case:
        """Adds a random gradient for each differentiable output, to start a backward pass from."""
        outputs = self.run(case)
        seed_everything(case.seed + 1, self._device.torch)
        returned = {p: t for p, t in outputs.items() if p.startswith("output") and is_inexact(t)}
        draw = _draw_strided if case.kind == "strided_gradients" else torch.randn_like
        cotangents = {path: draw(tensor) for path, tensor in returned.items()}
        wanted = [domain.differentiable for domain in case.domains]
        while cotangents:
            arguments, _ = case.inputs.assemble(case.inputs.tensors)
            inputs = Inputs.of(arguments, cotangents, case.inputs.seed)
            inputs = dataclasses.replace(
                inputs,
                layouts=case.inputs.layouts + inputs.layouts[len(wanted) :],
                differentiable=wanted + [False] * len(cotangents),
                written=case.inputs.written,
            )
            with blame_problem_for("its backward pass"):
                try:
                    self.runner.run(inputs)
                except NoGradient as error:
                    del cotangents[error.args[0]]
                    continue
            domains = case.domains + [Domain(fixed=True)] * len(cotangents)
            return dataclasses.replace(case, inputs=inputs, domains=domains)
        raise verdict_for(Code.REFERENCE_FAILED, "`backward` is set, but no output has a gradient.")

    def _runner_for(self, model: torch.nn.Module) -> Runner:
        runner = Runner(model, self._device)
        runner.state = State(model, self._state_names)
        runner.want_gradients({name: name for name in self._gradient_names})
        runner.buffers = self._buffer_names
        return runner


def _draw_strided(like: Tensor) -> Tensor:
    """Draws a tensor with a gap after each element, as the backward pass of `stack` gives."""
    return torch.randn(*like.shape, 2, dtype=like.dtype, device=like.device)[..., 0]
