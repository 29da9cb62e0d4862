"""GPU time beside the wait, other baselines, and a busy CPU."""

import contextlib
import os
import subprocess
import sys
import threading

import pytest

from kernelproof_sandbox.common.messages import CallResult, Span
from kernelproof_sandbox.harness.probes.gpu_time import add_gpu_times
from kernelproof_sandbox.protocol import BaselineKernel, Job, Options
from kernelproof_sandbox.worker.executor import LocalExecutor
from tests.sandbox.programs import kernel, outcome, problem

SLEEPS = "import time\ntime.sleep({})\nreturn x + 1"
LARGE = "torch.randn(2048, 2048)"


def spans(*rows):
    return [Span(name, start, duration, False) for name, start, duration in rows]


def codes(result):
    return [finding.code for finding in result.findings]


@pytest.mark.parametrize(
    ("work", "elapsed_ms", "gpu_ms"),
    [
        ([("a", 1.0, 0.25), ("b", 1.252, 0.25)], 1.51, 0.5),
        ([("long", 1.0, 0.5), ("beside it", 1.1, 0.1)], 1.51, 0.5),
        ([("to the host", 1.0, 0.1), ("and back", 3.0, 0.1)], 3.11, 2.095),
        ([("to the host", 1.0, 0.1)], 5.1, 4.0),
        ([("the host wakes late", 1.0, 0.06)], 1.13, 0.06),
        ([], 1.01, 0.001),
    ],
)
def test_gpu_time_counts_work_and_long_gaps(work, elapsed_ms, gpu_ms):
    trace = spans(
        ("flush", 0, 0), ("spin_kernel", 0, 1), *work, ("spin_kernel", 9, 0), ("copy", 9.5, 1)
    )
    [result], last = add_gpu_times([CallResult({}, elapsed_ms, 0.1)], trace)
    assert result.gpu_ms == pytest.approx(gpu_ms)
    assert last == spans(*work)


def test_a_trace_with_other_markers_gives_no_gpu_time():
    [result], _ = add_gpu_times([CallResult({}, 1, 1)], spans(*[("spin_kernel", 0, 1)] * 3))
    assert result.gpu_ms is None


def test_without_a_gpu_the_wait_is_used_and_that_is_said(run_torch):
    result = run_torch(
        kernel(), problem(), "run_benchmark", device="cpu", measure="gpu_time", timing_s=0.05
    )
    assert (result.benchmark.measure, result.benchmark.gpu_time) == ("caller_wait", None)
    assert result.benchmark.caller_wait.speedup == result.benchmark.speedup
    assert "no_gpu_time" in codes(result)


@pytest.fixture
def time_gpu(run_torch):
    def time_gpu(forward):
        code, reference = kernel(forward), problem(draw=LARGE)
        return run_torch(code, reference, "run_benchmark", measure="gpu_time", timing_s=0.3)

    return time_gpu


@pytest.mark.gpu
def test_gpu_time_leaves_out_the_launch_overhead(time_gpu):
    benchmark = time_gpu("sum(range(10_000))\nreturn x + 1").benchmark
    assert benchmark.speedup == benchmark.gpu_time.speedup
    assert benchmark.gpu_time.speedup > 0.8 > 0.5 > benchmark.caller_wait.speedup


@pytest.mark.gpu
@pytest.mark.parametrize(
    "forward",
    [
        "return (x.cpu() + 1).cuda()",
        "return x.cpu() + 1",
        "with torch.cuda.stream(torch.cuda.Stream()):\n    return x + 0.5 + 0.25 + 0.25",
        "torch.cuda._sleep(1)\nreturn x + 0.5 + 0.5",
    ],
)
def test_gpu_time_counts_work_wherever_it_is_moved(time_gpu, forward):
    result = time_gpu(forward)
    assert result.benchmark.outcome == "slower", result.summary


@pytest.mark.gpu
def test_a_cached_answer_is_wrong_under_the_profiler_too(time_gpu):
    forward = """
        if not torch.autograd._profiler_enabled() or not hasattr(self, "out"):
            self.out = x + 1
        return self.out
    """
    assert outcome(time_gpu(forward)) == ("incorrect", "wrong_when_timed")


@pytest.fixture
def time_against(executor):
    def time_against(baseline, code=None, reference=None, **options):
        options = Options(baseline="kernel", require_custom_kernel=False, timing_s=0.1, **options)
        sources = (code or kernel(), reference or problem())
        job = Job(
            "run_benchmark", *sources, options, baseline=baseline and BaselineKernel(baseline)
        )
        return executor.run(job, lambda *_: None, threading.Event())

    return time_against


def test_another_kernel_is_timed_in_the_references_place(time_against):
    result = time_against(kernel(SLEEPS.format(0.02)))
    assert result.benchmark.reference_ms >= 20
    assert "for the baseline kernel" in result.summary


@pytest.mark.parametrize(("init", "in_judge"), [("", False), ("assert not IN_CANDIDATE", True)])
def test_the_reference_is_timed_in_a_process_like_the_kernels_if_it_runs_there(
    run_torch, init, in_judge
):
    top = "import time\nIN_CANDIDATE = __name__ == 'kernel'"
    reference = problem("time.sleep(0 if IN_CANDIDATE else 0.02)\nreturn x + 1", init, top)
    result = run_torch(kernel(), reference, "run_benchmark", timing_s=0.1)
    assert (result.benchmark.reference_ms >= 20) == in_judge
    assert ("timed in the judge's process" in result.log) == in_judge


@pytest.mark.gpu
def test_a_reference_whose_time_is_all_on_the_gpu_needs_no_process_of_its_own(run_torch):
    top = "assert 'kernel' != __name__, 'a baseline was loaded'"
    forward = "return x.expand(40, -1, -1).sum(-1)"
    reference = problem(forward, top=top, draw="torch.randn(16384, 4096)")
    result = run_torch(kernel(forward), reference, "run_benchmark", timing_s=0.1)
    assert result.benchmark and "a baseline was loaded" not in result.log, result.log


def test_a_baseline_gets_the_references_weights(time_against):
    parts = {"forward": "return self.norm(self.linear(x))"}
    reference = problem(init="self.linear, self.norm = nn.Linear(40, 9), nn.LayerNorm(9)", **parts)
    code = kernel(
        init="torch.rand(3); self.norm, self.linear = nn.LayerNorm(9), nn.Linear(40, 9)", **parts
    )
    assert outcome(time_against(code, code, reference, backward=True)) == ("correct",)


@pytest.mark.parametrize(
    "baseline",
    [
        None,
        "def (",
        kernel("return x + 2"),
        kernel("raise ValueError"),
        kernel("import os\nos._exit(1)"),
    ],
)
def test_a_bad_baseline_is_not_the_kernels_fault(time_against, baseline):
    assert outcome(time_against(baseline)) == ("no_verdict", "baseline_failed")


def test_a_wrong_kernel_is_wrong_whatever_its_baseline(time_against):
    assert time_against(kernel("return x + 2"), kernel("return x + 3")).verdict == "incorrect"


@pytest.mark.extra
def test_what_torch_compile_built_is_given_to_the_next_judge(run_torch, tmp_path):
    top = """
        import os
        from kernelproof_sandbox.common.setups import COMPILE_CACHE
        print("cached" if os.path.exists(COMPILE_CACHE) else "cold")
    """
    with contextlib.closing(LocalExecutor(tmp_path)) as executor:
        results = [
            run_torch(
                kernel(),
                problem(top=top),
                "run_benchmark",
                on=executor,
                baseline="compile",
                timing_s=0.05,
            )
            for _ in range(2)
        ]
    assert [(result.verdict, "cached" in result.log) for result in results] == [
        ("correct", False),
        ("correct", True),
    ]


def test_a_busy_cpu_is_reported(run_torch):
    forward = "sum(range(200_000))\nreturn x + 1"
    with contextlib.ExitStack() as stack:
        for _ in range(3 * len(os.sched_getaffinity(0))):
            # Sandboxes have sessions of their own, and Linux may share the CPU out by session.
            command = [
                sys.executable,
                "-c",
                "import time\nend = time.time() + 60\nwhile time.time() < end: pass",
            ]
            process = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(process.kill)
        result = run_torch(
            kernel(forward), problem(forward), "run_benchmark", device="cpu", timing_s=0.5
        )
    assert "contended_cpu" in codes(result)
