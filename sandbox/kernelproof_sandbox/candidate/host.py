"""The candidate's services to a language: builds, launches, and ways to report errors."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from torch import Tensor

from kernelproof_sandbox.candidate.extension_calls import ExtensionCalls
from kernelproof_sandbox.candidate.extensions import Extensions, Function, request_build
from kernelproof_sandbox.candidate.launches import Launches
from kernelproof_sandbox.common.channel import Channel
from kernelproof_sandbox.common.messages import Fault, FaultKind, Hint, Launch
from kernelproof_sandbox.common.setups import CandidateSetup
from kernelproof_sandbox.common.submission import Place
from kernelproof_sandbox.harness.model import modules
from kernelproof_sandbox.languages.host import Address, Built, Tuners
from kernelproof_sandbox.languages.interface import CompileError, CompileRequest, Processor

T = TypeVar("T")


class Host:
    """Implements `LanguageHost`, the argument of `Language.hook`."""

    def __init__(
        self,
        setup: CandidateSetup,
        worker: Channel,
        extensions: Extensions,
        calls: ExtensionCalls,
        launches: Launches,
    ) -> None:
        self.device = setup.device
        self.on_gpu = setup.backend == "cuda"
        self.processor = Processor(setup.arch)
        self.first_pass = setup.first_pass  # builds are only collected, and launches are skipped
        self.compile_ahead_s = setup.compile_ahead_s
        self.extensions = extensions
        self.deadline: float | None = None  # for this call's emulation, by time.monotonic()
        self.schedule = 0  # seeds the order in which an emulator runs this call's threads
        self.tuners = Tuners()
        self.hints: dict[Hint, None] = {}
        self.refusal: CompileError | None = None
        self.faults: list[Fault] = []
        self.compile_s: float | None = None  # spent in a compiler in this process
        self.submission = setup.submission
        self._worker, self._calls, self._launches = worker, calls, launches

    @property
    def watching(self) -> bool:
        """Whether launches are recorded. False in timed calls, where a hook should do the least."""
        return self._launches.watching

    @property
    def faulted(self) -> bool:
        """Whether an emulator has found a fault in this call that stops it. A race does not."""
        return any(not fault.is_race for fault in self.faults)

    @contextlib.contextmanager
    def pause_watching(self) -> Iterator[None]:
        """Stops recording launches, for those that an autotuner times.

        Launches that are to be skipped are still skipped.
        """
        watching = self.watching
        self._launches.watching = watching and (self.first_pass or self._launches.suppress)
        try:
            yield
        finally:
            self._launches.watching = watching

    def build(self, request: CompileRequest) -> Built:
        """Asks the worker for a build. Ask once for each request, and keep the result.

        Raises `BuildFailed`, which the language must let through to the kernel.
        """
        answer = request_build(self._worker, request, f"'{request.name}'")
        return Built(Path(answer["artifact"]) if answer else None)

    def launch(
        self,
        kernel: str,
        run: Callable[[], T],
        arguments: Iterable[Any] = (),
        describe: Callable[[T], Launch] | None = None,
    ) -> T | None:
        """Runs and records one of the submission's kernels, or skips it and returns None.

        `run` must only write into tensors among `arguments`, which were allocated before.
        """
        if not self.watching:
            return self._calls.call(kernel, run)
        if self.first_pass or self._launches.suppress:
            return self._calls.call(kernel, lambda: None)
        result = self._calls.call(kernel, run)
        launch = describe(result) if describe else self.describe_launch(kernel)
        given = (each for each in arguments if isinstance(each, Tensor | Address))
        addresses = [each.data_ptr() if isinstance(each, Tensor) else each for each in given]
        self._launches.record(launch, addresses)
        return result

    def watch_library(self, library: Path, name: str, function: Function) -> Function:
        """Wraps a function of a library that reports its own launches through `kp_set_launch_hook`.

        Use it instead of `launch`.
        """
        self._launches.add_library(library)
        return self._calls.wrap(name, function)

    def describe_launch(
        self, kernel: str, grid: Sequence[int] = (), block: Sequence[int] = (), **known: int
    ) -> Launch:
        """Returns the record of a launch. `known` takes other fields of it, such as `registers`."""
        grid, block = [*map(int, grid), 1, 1, 1][:3], [*map(int, block), 1, 1, 1][:3]
        return Launch(kernel, grid, block, **known, line=modules.calling_line("kernel"))

    def note_failed_launch(self, launch: Launch) -> None:
        self._launches.record(launch, [])

    def note_error(self, kernel: str, error: Exception) -> None:
        """Records an error from outside `launch`, which the kernel must not catch and ignore."""
        self._calls.note_error(kernel, error)

    def note_compiling(self, seconds: float) -> None:
        """Records time spent in a compiler, and moves the emulation's deadline back by as much."""
        self.compile_s = (self.compile_s or 0) + seconds
        self.deadline = self.deadline and self.deadline + seconds

    def hint_at_rounding(self, message: str, kernel: str) -> None:
        """Adds a hint that is shown only if the output is wrong and no other cause is found."""
        self.hints[Hint("rounding", kernel, message)] = None

    def hint_at_unused_input(self, message: str, kernel: str) -> None:
        """Adds a hint that is shown only for a wrong output, if no probe finds an unused input."""
        self.hints[Hint("unused_input", kernel, message)] = None

    def claim_device_kernels(self, pattern: str) -> None:
        """Counts the kernels in a GPU trace whose names match `pattern` as the submission's.

        For languages whose kernels have other names on the GPU than in `launch`.
        """
        self._launches.patterns.append(re.compile(pattern))

    def note_fault(self, kind: str, kernel: str, message: str, place: Place | None) -> None:
        """Records a fault that an emulator saw.

        It counts even if the kernel catches an exception.
        """
        text, line = self.submission.cite(message, place)
        self.faults.append(
            Fault(cast(FaultKind, kind), kernel, text, line or modules.calling_line("kernel"))
        )

    def note_compile_error(self, refusal: CompileError) -> CompileError:
        """Records the error and returns it, to be raised.

        It counts even if the kernel catches it.
        """
        self.refusal = self.refusal or refusal
        return refusal

    def locate(self, path: str, line: int) -> Place | None:
        """Turns a path from Python or a compiler into a place.

        None outside the submission's folder.
        """
        file = Path.home() / path
        return (
            Place(str(file.relative_to(Path.home())), line)
            if file.is_relative_to(Path.home())
            else None
        )
