"""What the candidate offers to a language: builds, launches, and ways to report errors."""

import contextlib
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from kernelproof_sandbox.common.messages import Launch, TunedLaunch, Tuning
from kernelproof_sandbox.common.submission import Place, Submission
from kernelproof_sandbox.devices import DeviceProperties

from .interface import CompileError, CompileRequest, Processor

T = TypeVar("T")
_MAX_TUNED_LAUNCHES = 200


class NotBuiltYet(BaseException):
    """Ends the first pass, which cannot go on without a build.

    It is not an Exception, so that the kernel does not catch it.
    """


class Address(int):
    """Stands for a tensor among a launch's arguments, where a language has only its address."""


class Built:
    """The result of `LanguageHost.build`.

    In the first pass the build may not have been done yet.
    """

    def __init__(self, archive: Path | None) -> None:
        self._archive = archive

    @property
    def folder(self) -> Path:
        """The folder that `Language.compile` filled. Ends the first pass if it is not built yet."""
        if self._archive is None:
            raise NotBuiltYet
        folder = Path.home() / ".built" / self._archive.stem
        if not folder.exists():
            with tarfile.open(self._archive) as archive:
                archive.extractall(folder)  # safe: this process is as confined as the builder was
        return folder


class Tuners:
    """The judge's setting for a language's autotuners, and the launches that they have made."""

    def __init__(self) -> None:
        self.setting = Tuning()
        self.in_forward = False
        self.expects_errors = False
        self.cleanup = contextlib.ExitStack()  # closed at the end of each request
        self._launches: list[TunedLaunch] = []

    @contextlib.contextmanager
    def expect_errors(self) -> Iterator[None]:
        """Marks a tuning, in which some configurations may fail without fault of the kernel."""
        expected, self.expects_errors = self.expects_errors, True
        try:
            yield
        finally:
            self.expects_errors = expected

    def record(self, launch: TunedLaunch) -> None:
        if launch not in self._launches and len(self._launches) < _MAX_TUNED_LAUNCHES:
            self._launches.append(launch)

    def take_launches(self) -> list[TunedLaunch]:
        launches, self._launches = self._launches, []
        return launches


class LanguageHost(Protocol):
    """The argument of `Language.hook`. `candidate/host.py` implements and explains it."""

    device: DeviceProperties
    on_gpu: bool
    processor: Processor
    first_pass: bool
    compile_ahead_s: float | None
    deadline: float | None
    schedule: int
    submission: Submission
    extensions: Any
    tuners: Tuners

    @property
    def watching(self) -> bool: ...
    @property
    def faulted(self) -> bool: ...
    def pause_watching(self) -> contextlib.AbstractContextManager[None]: ...
    def build(self, request: CompileRequest) -> Built: ...
    def launch(
        self,
        kernel: str,
        run: Callable[[], T],
        arguments: Iterable[Any] = (),
        describe: Callable[[T], Launch] | None = None,
    ) -> T | None: ...
    def watch_library(self, library: Path, name: str, function: Callable[..., Any]) -> Any: ...
    def describe_launch(
        self, kernel: str, grid: Sequence[int] = (), block: Sequence[int] = (), **known: int
    ) -> Launch: ...
    def note_failed_launch(self, launch: Launch) -> None: ...
    def note_error(self, kernel: str, error: Exception) -> None: ...
    def note_compiling(self, seconds: float) -> None: ...
    def hint_at_rounding(self, message: str, kernel: str) -> None: ...
    def hint_at_unused_input(self, message: str, kernel: str) -> None: ...
    def claim_device_kernels(self, pattern: str) -> None: ...
    def note_fault(self, kind: str, kernel: str, message: str, place: Place | None) -> None: ...
    def note_compile_error(self, refusal: CompileError) -> CompileError: ...
    def locate(self, path: str, line: int) -> Place | None: ...


def read_folder(folder: Path, suffixes: Iterable[str]) -> dict[str, str]:
    """Returns the text of the files with these suffixes, by relative path, except hidden ones."""
    paths = sorted(path for suffix in suffixes for path in folder.rglob(f"*{suffix}"))
    named = {str(path.relative_to(folder)): path for path in paths if path.is_file()}
    return {name: path.read_text() for name, path in named.items() if "/." not in f"/{name}"}
