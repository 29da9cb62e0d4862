"""Preparing ahead of time gives way to trials, and ends with its worker."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kernelproof_sandbox.build.idle import IdlePreparer
from kernelproof_sandbox.build.prepared import Recipe, RecipeCache
from kernelproof_sandbox.languages import cuda
from kernelproof_sandbox.worker.executor import LocalExecutor

QUIET_S = 0.02


def recipe(name, script="true"):
    return Recipe(f"headers-{name}", {}, [["sh", "-c", f"{script} && touch out"]], ["out"])


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "getloadavg", lambda: (0, 0, 0))
    monkeypatch.setattr("kernelproof_sandbox.build.idle._LARGEST_RECIPE_BYTES", 100)
    (tmp_path / "prepared").mkdir()
    return RecipeCache(tmp_path / "prepared", str, 1000, 1)


@pytest.fixture
def idle():
    with contextlib.closing(IdlePreparer(QUIET_S)) as idle:
        yield idle


def list_made(prepared):
    return sorted(path.parent.name.split("-")[1] for path in prepared.folder.glob("*/out"))


def test_a_trial_kills_the_compiler_which_starts_again_later(idle, prepared, tmp_path):
    script = "{ test -e ../../pid || { echo $$ > pid; mv pid ../..; sleep 60; }; }"
    trials = []
    thread = idle.start(prepared, [recipe("a", script), recipe("b")], lambda: bool(trials))
    wait_until((tmp_path / "pid").exists)
    trials.append("running")
    idle.interrupt()
    wait_until(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))
    thread.join(5 * QUIET_S)
    assert list_made(prepared) == []
    trials.clear()
    thread.join()
    assert list_made(prepared) == ["a", "b"]


def test_nothing_starts_while_other_programs_use_the_host(idle, prepared, monkeypatch):
    monkeypatch.setattr(os, "getloadavg", lambda: (os.cpu_count() / 2, 0, 0))
    thread = idle.start(prepared, [recipe("a")], lambda: False)
    thread.join(5 * QUIET_S)
    idle.close()
    thread.join()
    assert list_made(prepared) == []


def test_a_failure_is_passed_over_and_a_full_cache_ends_the_work(idle, prepared):
    recipes = [recipe("a", "false"), recipe("b", "head -c 900 /dev/zero > large"), recipe("c")]
    idle.start(prepared, recipes, lambda: False).join()
    assert list_made(prepared) == ["b"]


def test_closing_a_worker_ends_its_warm_up(tmp_path, monkeypatch):
    started = tmp_path / "started"
    slow = recipe("slow", f"touch {started} && while test -e {started}; do sleep 0.05; done")
    monkeypatch.setattr(cuda, "warm_up", lambda session: session.prepare(slow))
    with ThreadPoolExecutor(1) as pool:
        with contextlib.closing(LocalExecutor(tmp_path / "cache")) as executor:
            warming = pool.submit(executor.warm_up)
            wait_until(started.exists)
        try:
            assert warming.result(timeout=30) is None
        finally:
            started.unlink()
