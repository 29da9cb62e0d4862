"""What the languages that compile in the candidate's own process do there."""

import contextlib
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, TypeVar

from .host import LanguageHost
from .interface import Diagnostic, Unsupported

T = TypeVar("T")


def limit_other_work(host: LanguageHost) -> None:
    """Ends the pass that compiles ahead once it has spent its time on anything but compiling.

    That pass runs the model's PyTorch operators on the CPU, which for a large problem would take
    longer than the compiling that it saves.
    """
    if host.compile_ahead_s is not None:
        signal.setitimer(signal.ITIMER_REAL, host.compile_ahead_s)


@contextlib.contextmanager
def pause_limit(host: LanguageHost) -> Iterator[None]:
    """Keeps the block's time from counting towards `limit_other_work`."""
    left_s = host.compile_ahead_s and signal.setitimer(signal.ITIMER_REAL, 0)[0]
    try:
        yield
    finally:
        if left_s:
            signal.setitimer(signal.ITIMER_REAL, left_s)


@contextlib.contextmanager
def record_errors(host: LanguageHost, kernel: str) -> Iterator[None]:
    """Tells the host about an exception before the submission can catch it, except in tuning."""
    try:
        yield
    except Exception as error:
        if not host.tuners.expects_errors:
            host.note_error(kernel, error)
        raise


def is_installed(source_file: str) -> bool:
    """Whether the file belongs to a package, whose kernels are not the submission's own."""
    return "-packages/" in source_file


def launch_on_gpu(
    host: LanguageHost, kernel: str, is_own: bool, run: Callable[[], T], arguments: Iterable[Any]
) -> T | None:
    """Does `host.launch` for code that only a GPU can run, and that may be a library's."""
    if not host.on_gpu:
        run = lambda: refuse_without_gpu(host, kernel)  # noqa: E731
    if is_own:
        return host.launch(kernel, run, arguments)
    return None if host.first_pass else run()


def refuse_without_gpu(host: LanguageHost, kernel: str) -> NoReturn:
    """Ends the trial without a verdict, even if the submission catches the exception."""
    message = f"`{kernel}` compiles, but needs a GPU to run: its language has no interpreter."
    raise host.note_compile_error(Unsupported(Diagnostic(message)))
