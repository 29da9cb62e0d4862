"""Tests the host-wide device locks."""

import contextlib
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelproof_sandbox.protocol import Cancelled
from kernelproof_sandbox.worker.gpu.leases import Presence, is_held, is_wanted, lease

NEVER = threading.Event()
HOLDER = """
import sys, threading
from kernelproof_sandbox.worker.gpu.leases import lease
with lease(["a"], threading.Event()) as name:
    print(name, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELPROOF_LOCK_DIR", str(tmp_path))


@pytest.fixture
def no_wait():
    """A cancel event that is already set, so that a lease fails instead of waiting."""
    (cancel := threading.Event()).set()
    return cancel


def test_every_name_is_used_before_anyone_waits(no_wait):
    with lease("ab", NEVER) as first, lease("ab", NEVER) as second:
        assert {first, second} == {"a", "b"}
        with pytest.raises(Cancelled), lease("ab", no_wait):
            pass
    with lease("ab", no_wait) as again:
        assert again == "a"


def test_a_name_has_one_holder_at_a_time():
    holders = {name: threading.Lock() for name in "abc"}

    def hold(_):
        with lease("abc", NEVER) as name:
            if alone := holders[name].acquire(blocking=False):
                time.sleep(0.005)
                holders[name].release()
            return alone

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(hold, range(48))) == [True] * 48


def test_waiters_take_turns_and_keep_nobody_from_another_name(no_wait):
    order, is_waiting = [], threading.Semaphore(0)

    class Announcing(threading.Event):
        announced = False

        def wait(self, timeout):
            if not self.announced:
                self.announced = True
                is_waiting.release()
            return super().wait(timeout)

    def hold(number):
        with lease("a", Announcing()):
            order.append(number)

    with ThreadPoolExecutor(8) as pool, lease("a", NEVER):
        for number in range(8):
            pool.submit(hold, number)
            is_waiting.acquire()
        with lease("ab", no_wait) as other:
            assert other == "b"
    assert order == list(range(8))


def test_a_lease_binds_other_processes_and_ends_with_its_own(no_wait):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], text=True, **pipes) as holder:
        assert holder.stdout.readline() == "a\n"
        with lease("ab", no_wait) as name:
            assert name == "b"
        holder.kill()
    with lease("ab", no_wait) as name:
        assert name == "a"


def test_shared_leases_fill_the_emptiest_name_up_to_their_limit(no_wait):
    with contextlib.ExitStack() as stack:
        names = [stack.enter_context(lease("ab", no_wait, at_once=2)) for _ in range(4)]
        assert names == list("abab")
        assert is_held("a")
        for at_once in (1, 2):
            with pytest.raises(Cancelled), lease("ab", no_wait, at_once):
                pass
    assert not is_held("a")


def test_shared_leases_cannot_keep_another_process_waiting_for_ever(no_wait):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as first:
        first.enter_context(lease("a", NEVER, at_once=2))
        with subprocess.Popen([sys.executable, "-c", HOLDER], text=True, **pipes) as other:
            while not is_wanted("a"):
                time.sleep(0.01)
            with pytest.raises(Cancelled), lease("a", no_wait, at_once=2):
                pass
            first.close()
            assert other.stdout.readline() == "a\n"


def test_trials_that_look_at_the_same_time_see_each_other():
    def count_misses(presence):
        return sum(not presence.sees_others() for _ in range(5000))

    with contextlib.ExitStack() as stack:
        both = [stack.enter_context(contextlib.closing(Presence("a"))) for _ in range(2)]
        for presence in both:
            presence.show()
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(count_misses, both)) == [0, 0]
        both[0].close()
        assert not both[1].sees_others()
