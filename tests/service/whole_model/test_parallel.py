import threading
import time

import pytest

from kernelproof.whole_model.parallel import run_tasks


def test_tasks_run_together_and_a_repeated_step_is_shown_once():
    meeting, shown = threading.Barrier(2, timeout=30), []

    def make_task(name):
        def task(show):
            for _ in range(3):
                show(name)
                meeting.wait()
            return name

        return task

    assert run_tasks([make_task("a"), make_task("b")], 2, shown.append) == ["a", "b"]
    assert sorted(shown) == ["a", "b"]


def test_a_failure_ends_the_other_tasks_before_it_is_raised():
    started, ended = threading.Event(), []

    def wait_for_ever(show):
        try:
            while True:
                show("waiting")
                started.set()
                time.sleep(0.01)
        finally:
            ended.append(True)

    def fail(_):
        started.wait(30)
        raise ValueError("the disk is full")

    with pytest.raises(ValueError, match="disk is full"):
        run_tasks([wait_for_ever, fail], 2, lambda _: None)
    assert ended == [True]
