"""Tests trials that share a device. Without a GPU, timed trials share the CPU in the same way."""

import contextlib
import dataclasses
import itertools
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from kernelproof_sandbox.devices import EMULATED_DEVICE
from kernelproof_sandbox.isolation.folders import temporary_folder
from kernelproof_sandbox.isolation.forkserver import ForkServer
from kernelproof_sandbox.isolation.policy import Policy
from kernelproof_sandbox.protocol import Job, Options
from kernelproof_sandbox.worker.executor import LocalExecutor
from kernelproof_sandbox.worker.gpu import gpus
from kernelproof_sandbox.worker.gpu.gpus import Gpu, find_gpus
from kernelproof_sandbox.worker.gpu.leases import Presence, is_held
from kernelproof_sandbox.worker.gpu.timing_cores import assign_cores
from kernelproof_sandbox.worker.gpu.turns import Turns
from kernelproof_sandbox.worker.settings import WorkerSettings
from kernelproof_sandbox.worker.stopwatch import Stopwatch
from tests.sandbox.programs import kernel, outcome, problem

TOP = "import os, time"
OPTIONS = Options(require_custom_kernel=False, num_checks=2, seed=1)


@pytest.fixture(scope="module")
def sharing(cache_dir):
    settings = WorkerSettings(trials_per_device=3)
    with contextlib.closing(LocalExecutor(cache_dir, settings=settings)) as executor:
        yield executor


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch, has_gpu):
    if not has_gpu:
        monkeypatch.setenv("KERNELPROOF_LOCK_DIR", str(tmp_path))


def find_device_name():
    return next((gpu.uuid for gpu in find_gpus()), "cpu")


def benchmark(executor, code, progress=lambda *_: None, **options):
    job = Job("run_benchmark", code, problem(), dataclasses.replace(OPTIONS, **options))
    return executor.run(job, progress, threading.Event())


def test_no_other_kernel_runs_during_a_timing_and_a_long_timing_lets_others_in(
    sharing, monkeypatch
):
    steps, begin = {}, Stopwatch.begin

    def record(stopwatch, step):
        steps.setdefault(threading.get_ident(), []).append((time.monotonic(), step))
        begin(stopwatch, step)

    def run(timing_s):
        # Its thread would go on printing in another trial's timing, if it were not stopped.
        top = f"""\
{TOP}, threading
def tick():
    while not time.sleep(0.05):
        print("tick", time.monotonic(), flush=True)
"""
        init = "threading.Thread(target=tick, daemon=True).start()"
        result = benchmark(sharing, kernel(init=init, top=top), timing_s=timing_s)
        assert result.verdict == "correct", result.summary
        pairs = itertools.pairwise(steps[threading.get_ident()])
        timed = [(start, end) for (start, step), (end, _) in pairs if step == "timing"]
        return timed, [float(at) for at in re.findall(r"tick ([\d.]+)\n", result.log)]

    monkeypatch.setattr(Stopwatch, "begin", record)
    with ThreadPoolExecutor(2) as pool:
        (first, first_ticks), (second, second_ticks) = pool.map(run, (2.5, 2.5))
    assert first_ticks and second_ticks
    for timed, ticks in ((first, second_ticks), (second, first_ticks)):
        assert not [at for at in ticks for start, end in timed if start + 0.2 < at < end - 0.2]
    assert first[0][0] < second[-1][0] and second[0][0] < first[-1][0]


def test_a_check_of_many_calls_lets_another_trial_be_timed(sharing, monkeypatch):
    checking, begin = threading.Event(), Stopwatch.begin

    def record(stopwatch, step):
        if step == "checks":
            checking.set()
        begin(stopwatch, step)

    monkeypatch.setattr(Stopwatch, "begin", record)
    # Its one check compares distributions, in a hundred calls or more.
    slow = kernel("time.sleep(0.5)\nreturn x + 1 - torch.rand_like(x)", top=TOP)
    options = dataclasses.replace(OPTIONS, num_checks=1, timeout_s=600)
    job = Job("run_benchmark", slow, problem("return x + torch.rand_like(x)"), options)
    cancel = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(sharing.run, job, lambda *_: None, cancel)
        try:
            assert checking.wait(60)
            second = benchmark(sharing, kernel(), timing_s=0.05)
            assert not first.done()
        finally:
            cancel.set()
    assert second.verdict == "correct"
    assert second.times.queue_s < 25  # the check takes twice as long


@pytest.mark.parametrize(("comment", "alone"), [("# autotune", True), ("", False)])
def test_a_kernel_that_autotunes_is_first_called_alone(sharing, monkeypatch, comment, alone):
    turns, take = [], Turns.take

    def record(self, alone):
        take(self, alone)
        turns.append((time.monotonic(), alone))

    monkeypatch.setattr(Turns, "take", record)
    say = 'print("at", time.monotonic(), flush=True)'
    code = kernel(f"{say}\nreturn x + 1", say, f"{TOP}\n{comment}")
    result = benchmark(sharing, code, timing_s=0.05)
    assert result.verdict == "correct", result.summary
    times = [at for at in map(float, re.findall(r"at ([\d.]+)\n", result.log)) if at > turns[0][0]]
    constructor, first, second = (max(t for t in turns if t[0] < at)[1] for at in times[:3])
    assert (constructor, first, second) == (alone, alone, False)


def test_new_trials_start_in_the_same_break_between_timings():
    def start(turns):
        turns.begin_start(None)
        started.append(turns)
        turns.end_start()
        turns.end_turn()

    started = []
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(5) as pool:
        timed, next_timed, *new = (
            stack.enter_context(contextlib.closing(Turns("busy", threading.Event())))
            for _ in range(6)
        )
        timed.take(alone=True)
        assert not wait([pool.submit(start, turns) for turns in new], 0.3).done
        taken = pool.submit(next_timed.take, True)
        assert not wait([taken], 0.3).done
        timed.end_turn()
        taken.result(10)
        count = len(started)
        next_timed.end_turn()
    assert count == 4


def test_a_crash_beside_others_is_confirmed_alone_and_a_wrong_answer_is_not(sharing):
    def count_runs(forward):
        said = []
        result = benchmark(sharing, kernel(forward, top=TOP), lambda _, text: said.append(text))
        return outcome(result)[0], said.count("Running the kernel")

    assert count_runs("os._exit(3)") == ("runtime_error", 1)
    with contextlib.closing(Presence(find_device_name())) as neighbour:
        neighbour.show()
        assert count_runs("os._exit(3)") == ("runtime_error", 2)
        assert count_runs("return x + 2") == ("incorrect", 1)


def test_a_judge_that_lacks_memory_runs_again_alone_even_without_neighbours(sharing):
    said = []
    job = Job("run_benchmark", kernel(), problem("raise torch.OutOfMemoryError"), OPTIONS)
    result = sharing.run(job, lambda _, text: said.append(text), threading.Event())
    assert (result.verdict, said.count("Running the kernel")) == ("no_verdict", 2)


@pytest.mark.extra
def test_the_device_is_free_while_the_baseline_compiles(sharing):
    lock, free = f"{find_device_name()}.work", []
    with ThreadPoolExecutor(1) as pool:
        trial = pool.submit(benchmark, sharing, kernel(), baseline="compile", timing_s=0.05)
        while not wait([trial], 0.02).done:
            free.append(not is_held(lock))
    assert trial.result().verdict == "correct"
    spells = "".join("-" if each else "x" for each in free).strip("-")
    assert spells.count("-") * 0.02 > trial.result().times.timing_s


def test_a_new_trial_waits_while_others_fill_the_memory(monkeypatch):
    gpu, used = Gpu("filled", EMULATED_DEVICE), [EMULATED_DEVICE.total_memory]
    monkeypatch.setattr(gpus, "read_used_bytes", lambda _: used[0])
    first, second = (Turns(gpu.uuid, threading.Event()) for _ in range(2))
    with contextlib.closing(first), contextlib.closing(second), ThreadPoolExecutor(1) as pool:
        first.begin_start(gpu)  # the memory is another program's, which may never give it back
        waiting = pool.submit(second.begin_start, gpu)
        assert not wait([waiting], 0.3).done
        used[0] = 0
        waiting.result(10)
        first.look_for_neighbours()
        assert first.had_neighbours


@pytest.mark.parametrize(
    ("numbers", "count", "expected"),
    [([0], 8, {0: [7, 15]}), ([1, 5], 8, {1: [6, 14], 5: [2, 10]}), ([0], 3, {}), ([4], 4, {})],
)
def test_each_gpu_gets_a_core_of_its_own_if_enough_are_left(numbers, count, expected):
    assert assign_cores(numbers, [[core, core + count] for core in range(count)]) == expected


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_a_sandbox_starts_off_the_reserved_cpus():
    reserved, *others = sorted(os.sched_getaffinity(0))
    with contextlib.closing(ForkServer(preload=(), reserved_cpus=[reserved])) as server:
        code = "sorted(__import__('os').sched_getaffinity(0))"
        with temporary_folder() as folder:
            assert server.call("builtins:eval", code, Policy(folder), 30).value == others


def test_the_steps_times_add_up_and_a_far_slower_kernel_gets_two_rounds(executor):
    start = time.monotonic()
    result = benchmark(executor, kernel("time.sleep(0.1)\nreturn x + 1", top=TOP))
    times = dataclasses.asdict(result.times)
    assert sum(times.values()) <= time.monotonic() - start + 0.01
    assert [step for step, seconds in times.items() if not seconds] in (
        ["diagnosis_s", "emulation_s"],
        ["queue_s", "diagnosis_s", "emulation_s"],
    )
    assert min(times["checks_s"], times["timing_s"]) >= 0.2
    assert len(result.benchmark.shapes[0].kernel_samples_ms) == 2
