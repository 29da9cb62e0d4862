"""Works on several hot spots at once, so that one's tracing and builds overlap another's trials."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
Show = Callable[[str], None]


class _Stopped(BaseException):
    """Ends a task as Ctrl-C would, so that it cancels its trials."""


def run_tasks(tasks: Sequence[Callable[[Show], T]], at_once: int, show: Show) -> list[T]:
    """Returns the tasks' results. They start in order, and all end if one fails or on Ctrl-C.

    Each task gets a function to show its step with, and must call that often while it waits.
    """
    stop = threading.Event()

    def run(task: Callable[[Show], T]) -> T:
        shown = ""

        def show_step(step: str) -> None:
            nonlocal shown
            if stop.is_set():
                raise _Stopped
            if step != shown:
                show(shown := step)

        return task(show_step)

    if at_once == 1:  # in this thread, where Ctrl-C also ends the wait for a language model
        return [*map(run, tasks)]
    pool = ThreadPoolExecutor(at_once)
    try:
        futures = [pool.submit(run, task) for task in tasks]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
        return [future.result() for future in futures]
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
