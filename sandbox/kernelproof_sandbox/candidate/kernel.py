"""Loads the submitted file, constructs its ModelNew, and collects what is observed of it."""

import ctypes
import dataclasses
import importlib
import inspect
import os
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import torch

from kernelproof_sandbox import languages
from kernelproof_sandbox.build.prepared import write_files
from kernelproof_sandbox.candidate.extension_calls import ExtensionCalls
from kernelproof_sandbox.candidate.extensions import BuildFailed, Extension, Extensions
from kernelproof_sandbox.candidate.host import Host
from kernelproof_sandbox.candidate.launches import Launches
from kernelproof_sandbox.candidate.lines import Lines
from kernelproof_sandbox.candidate.tamper_check import TamperCheck
from kernelproof_sandbox.common.channel import Channel
from kernelproof_sandbox.common.messages import (
    Construct,
    Failure,
    Fault,
    Injection,
    Load,
    Observed,
    Weight,
    short_name,
)
from kernelproof_sandbox.common.setups import CandidateSetup
from kernelproof_sandbox.common.submission import KERNEL_FILE, Place
from kernelproof_sandbox.harness import fake_cuda
from kernelproof_sandbox.harness.model import construction, modules, torch_flags
from kernelproof_sandbox.harness.model.runner import Device, NoGradient, Runner
from kernelproof_sandbox.harness.model.values import NotPlainTensor, from_pickle
from kernelproof_sandbox.harness.transfer.slots import Slots
from kernelproof_sandbox.languages.cuda.emulator.runtime import Emulator
from kernelproof_sandbox.languages.interface import CompileError, Unsupported

_DEVICE_FAULT = re.compile(r"illegal|misaligned|device-side assert|unspecified launch failure")
_WRONG_METHOD = re.compile(
    r'\b(forward|__init__)\(\) (?:takes|missing|got)|is missing the required "(forward)"'
)
_MAX_HINTS = 3


class MissingModel(Exception):
    pass


class Kernel:
    def __init__(self, setup: CandidateSetup, worker: Channel) -> None:
        self.setup = setup
        if setup.backend == "emulated":
            fake_cuda.install(setup.device)
        self.device = Device(setup.backend == "cuda")
        self.runner: Runner | None = None
        self.emulator: Emulator | None = None
        self.lines = Lines(setup.submission.kernel_code)
        self.launches = Launches(self.lines.of_kernel)
        self.calls = ExtensionCalls(lambda: self.runner is None or self.runner.in_call)
        self._module = ModuleType("kernel")
        self._unavailable: dict[str, str] = {}  # the problem's names that failed to load, and why
        self._settings = torch_flags.TorchFlags()
        self._settings.use_tf32("off")
        self._changed_settings: list[str] = []
        self._tamper_check = TamperCheck(self.device, Slots)
        extensions = Extensions(worker, self.calls.wrap, self._attach)
        self.host = Host(setup, worker, extensions, self.calls, self.launches)
        self._languages = [languages.known()[name] for name in setup.languages]
        for language in self._languages:
            os.environ.update(language.environment)
            language.hook(self.host)

    def load(self, request: Load) -> None:
        """Runs the kernel's file, in a namespace that has the problem's imports and constants."""
        namespace, self._unavailable = {}, dict(request.unavailable)
        loaders = ((request.modules, importlib.import_module), (request.values, from_pickle))
        for sources, load in loaders:
            for name, source in sources.items():
                try:
                    namespace[name] = load(source)
                except Exception as error:  # it matters only to a kernel that uses the name
                    self._unavailable[name] = modules.exception_text(error)
        if request.dropout_off:
            torch_flags.DropoutStub().install()
        if request.reference_code:
            reference = modules.run_module("reference", request.reference_code, {})
            namespace |= modules.names_in(reference)
        if files := self.setup.submission.files:
            write_files(Path.home(), files)
            sys.path.insert(0, str(Path.home()))
        self._module = modules.run_module("kernel", self.setup.submission.kernel_code, namespace)
        if not callable(getattr(self._module, "ModelNew", None)):
            raise MissingModel

    def construct(
        self, request: Construct, injections: dict[Injection, torch.Tensor]
    ) -> list[Weight]:
        """Constructs a new ModelNew, and returns the weights that its constructor made."""
        self.runner = None
        self._changed_settings += self._settings.restore()
        self._settings.use_tf32(request.tf32)
        self.launches.watch(True)
        self.launches.suppress = request.suppress_launches
        self.host.tuners.setting = request.tuning or self.host.tuners.setting
        model, weights = construction.construct(
            lambda: construction.instantiate(self._module.ModelNew, request),
            request.seed,
            request.options,
            self.device.torch,
            injections,
        )
        self.device.wait()
        self.runner = Runner(model, self.device)
        return weights

    def clear_launch_error(self) -> None:
        """Clears a CUDA error that the kernel left unchecked, before our operators meet it."""
        if self.device.on_gpu:
            _cuda_runtime().cudaGetLastError()

    def take_observations(self, error: BaseException | None) -> Observed:
        """Returns all that happened since the last reply, `error` included, and resets it."""
        self.host.tuners.cleanup.close()
        launch_count, launches = self.launches.take()
        observed = Observed(
            launch_count,
            launches,
            self.calls.count,
            self.calls.errors,
            self._take_faults(),
            self._changed_settings + self._settings.restore(),
            self._find_broken_rule() or (self._explain_error(error) if error else None),
            self.host.compile_s,
            list(self.host.hints)[:_MAX_HINTS],
        )
        self.calls.count, self.calls.errors, self._changed_settings = 0, [], []
        return observed

    def _attach(self, extension: Extension) -> None:
        self.lines.add(extension)
        if self.setup.emulated_builds and extension.request.with_cuda:
            self.emulator = Emulator.attach(extension.library)
        self.launches.add_library(extension.library)

    def _take_faults(self) -> list[Fault]:
        faults, self.host.faults = self.host.faults, []
        for fault in self.emulator.take_faults() if self.emulator else []:
            kernel = short_name(fault.kernel)
            line = self.lines.in_kernel(kernel, fault.where)
            message = self.lines.renumber_lines(kernel, fault.message)
            faults.append(Fault(fault.kind, kernel, message, line))
        return faults

    def _find_broken_rule(self) -> Failure | None:
        """Returns a failure that stands even if the kernel raised nothing, or caught it."""
        if replaced := self._tamper_check.find_replaced():
            return Failure("patched_timer", replaced)
        if self.calls.late:
            return Failure("background_work", self.calls.late)
        if self.setup.backend == "emulated" and (features := fake_cuda.list_unsupported_features()):
            return Failure("unsupported", features[0])
        refusal, self.host.refusal = self.host.refusal, None
        return self._describe_compile_error(refusal, None) if refusal else None

    def _explain_error(self, error: BaseException) -> Failure:
        """Describes an exception, with its place in the submitted files."""
        if self.setup.backend == "emulated" and fake_cuda.lacks_driver(error):
            return Failure("unsupported", fake_cuda.NEEDS_DRIVER)
        failure = _classify_error(error)
        if failure.kind == "device_fault":
            return dataclasses.replace(failure, host_tensor=self.calls.host_tensor)
        if isinstance(error, NameError) and (cause := self._unavailable.get(error.name or "")):
            advice = f"The problem's `{error.name}` could not be passed to the kernel: {cause}"
            return Failure("exception", f"{failure.message}. {advice}", failure.line)
        explained = (language.explain_exception(error) for language in self._languages)
        if (
            refusal := error
            if isinstance(error, CompileError)
            else next(filter(None, explained), None)
        ):
            return self._describe_compile_error(refusal, failure.line)
        frames = traceback.walk_tb(error.__traceback__)
        places = [self.host.locate(frame.f_code.co_filename, line) for frame, line in frames]
        files = {KERNEL_FILE, *self.setup.submission.files}
        inside = [place for place in places if place and place.file in files]
        if failure.kind not in ("exception", "out_of_memory"):
            return failure
        if not inside:
            method = _WRONG_METHOD.search(failure.message)
            place = self._locate_method(method[1] or method[2]) if method else None
            return Failure(failure.kind, *self.setup.submission.cite(failure.message, place))
        # An extension is called through a wrapper, so its exceptions start outside these files.
        if places[-1] not in inside and (line := self._find_failed_check(error)):
            caller = f" (called from line {failure.line})" if failure.line else ""
            return Failure(failure.kind, failure.message + caller, line)
        message, _ = self.setup.submission.cite(failure.message, inside[-1])
        return Failure(failure.kind, message, failure.line)

    def _find_failed_check(self, error: BaseException) -> int | None:
        function = self.calls.errors[-1].partition(" ")[0] if self.calls.errors else ""
        return self.lines.of_check(str(error), function.rpartition(".")[2])

    def _locate_method(self, name: str) -> Place | None:
        """Finds the `def` of one of ModelNew's methods, or the class if it lacks the method."""
        model = getattr(self._module, "ModelNew", None)
        for definition in (getattr(model, name, None), model):
            try:
                definition = inspect.unwrap(cast(Any, definition))
                file, (rows, first) = (
                    inspect.getfile(definition),
                    inspect.getsourcelines(definition),
                )
            except (OSError, TypeError):  # it has no Python source
                continue
            heads = (at for at, row in enumerate(rows, first) if re.match(r"\s*(def|class)\s", row))
            place = self.host.locate(file, next(heads, first))
            if place and place.file in (KERNEL_FILE, *self.setup.submission.files):
                return place
        return None

    def _describe_compile_error(self, refusal: CompileError, calling_line: int | None) -> Failure:
        first = refusal.diagnostics[0]
        place = self.host.locate(first.file, first.line) if first.file and first.line else None
        message, line = self.setup.submission.cite(first.message, place)
        if isinstance(refusal, Unsupported):
            return Failure("unsupported_feature", message, line or calling_line)
        return Failure("compile_failed", message, line or calling_line)


def _classify_error(error: BaseException) -> Failure:
    message, line = modules.describe_exception(error, "kernel")
    if isinstance(error, NotPlainTensor):
        return Failure("not_plain_tensor", str(error))
    if isinstance(error, NoGradient):
        return Failure("no_gradient", str(error))
    if isinstance(error, MissingModel):
        return Failure("missing_model", "")
    if isinstance(error, BuildFailed):
        return Failure("build_failed", message, line)
    if isinstance(error, NameError) and error.name == "Model":
        return Failure("calls_reference", message, line)
    if isinstance(error, torch.OutOfMemoryError):
        return Failure("out_of_memory", message, line)
    if "CUDA" in message.upper() and _DEVICE_FAULT.search(message):
        # CUDA reports a fault at some later call, so the line would mislead.
        return Failure("device_fault", message)
    return Failure("exception", message, line)


def _cuda_runtime() -> Any:
    return ctypes.CDLL(f"libcudart.so.{str(torch.version.cuda).split('.')[0]}")
