"""The advice and the share of the limit that follow from a profile, whose counters are made up."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelproof.core.text_tools import read_techniques
from kernelproof_sandbox.common.report import Report
from kernelproof_sandbox.protocol import (
    Benchmark,
    Counters,
    Profile,
    ProfiledLaunch,
    Resources,
    Speedup,
    Throughput,
    Timing,
)
from kernelproof_sandbox.worker.profiling.advice import add_advice
from kernelproof_sandbox.worker.profiling.counters import build_command, choose_launches
from kernelproof_sandbox.worker.summary import summarise
from tests.sandbox.gpus import A100, B200, H100, V100

PRODUCTION = Path(__file__).parents[3] / "verdicts/production"
TECHNIQUES = read_techniques()
CUDNN = "sm90_xmma_fprop_implicit_gemm_f32f32_tf32f32_f32_nhwckrsc_nhwc"


def own(measured=None, name="scale", ms=1.0, blocks=4096, shared=0, occupancy=1.0):
    resources = Resources([blocks, 1, 1], [256, 1, 1], 32, 0, shared, occupancy)
    return ProfiledLaunch(name, True, ms, 0.0, None, resources, measured)


def library(name, ms):
    return ProfiledLaunch(name, False, ms, 0.0)


def make_profile(*launches, **whole_call):
    theirs = sum(launch.time_ms for launch in launches if not launch.custom)
    share = theirs / sum(launch.time_ms for launch in launches)
    return Profile(list(launches), len(launches), **{"pytorch_share": share} | whole_call)


def timed(memory_share, tflop_per_s=None, unit="fp16", gpu=H100, measure="caller_wait", speedup=1):
    peaks, bandwidth = gpu.peak_tflop_per_s, gpu.peak_gb_per_s
    compute = (peaks[unit], unit) if tflop_per_s else ()
    rates = Throughput(memory_share * bandwidth, bandwidth, tflop_per_s, peaks["fp32"], *compute)
    figures = 1.0, speedup, speedup, speedup, speedup, "no_difference"
    return Benchmark(*figures, measure, [Timing(*figures, throughput=rates)], Speedup(*figures))


def summary_of(profile, benchmark, gpu=H100):
    profile = profile and add_advice(profile, gpu, benchmark)
    return summarise(Report("correct", benchmark=benchmark, profile=profile), "")


@pytest.mark.parametrize(
    ("profile", "limit"),
    [
        (make_profile(own(Counters(0.1, 0.9, 0.9, 1, 1, 1))), "memory bandwidth"),
        (make_profile(own(Counters(0.9, 0.3, 0.1, 1, 1, 1))), "instruction throughput"),
        (make_profile(own(Counters(0.1, 0.9, 0.1, 1, 8, 1))), "uncoalesced"),
        (make_profile(own(Counters(0.1, 0.9, 0.1, 1, 1, 16))), "bank conflicts"),
        (make_profile(own(Counters(0.1, 0.1, 0.1, 1, 1, 1))), "latency"),
        (make_profile(own(blocks=2)), "too few blocks"),
        (make_profile(own(), idle_share=0.9), "launch overhead"),
        (make_profile(own(), library("elementwise_kernel", 4)), "PyTorch operators"),
        (make_profile(own(), library(CUDNN, 9)), "a library's matrix products"),
        (make_profile(own(), library(CUDNN, 2), library("nchwToNhwcKernel", 2)), "cuDNN's changes"),
        (make_profile(own(ms=0.002)), "the fixed cost"),
    ],
)
def test_the_largest_limit_is_named(profile, limit):
    result = add_advice(profile, H100)
    assert result.bottleneck.startswith(limit)
    assert 1 <= len(result.advice) <= 3


@pytest.mark.parametrize(
    ("gpu", "rate", "words", "not_words"),
    [
        (H100, 280, ["26% of the fp16/bf16 tensor-core limit", "wgmma", "TMA"], ["tcgen05"]),
        (B200, 280, ["tcgen05", "TMA"], ["Hopper"]),
        (A100, 100, ["cp.async"], ["wgmma", "TMA"]),
        (V100, 40, ["larger tiles"], ["cp.async", "TMA"]),
        (H100, 30, ["little use of the tensor cores"], ["wgmma"]),
        (H100, 720, ["Stop tuning"], ["wgmma"]),
    ],
)
def test_a_half_precision_product_is_advised_by_the_gpus_generation(gpu, rate, words, not_words):
    gemm = own(Counters(0.4, 0.7, 0.2, 0.12, 2, 1), shared=60 << 10, occupancy=0.125)
    text = summary_of(make_profile(gemm), timed(rate / 4000, rate, gpu=gpu), gpu)
    assert [word for word in words if word not in text] == [], text
    assert [word for word in [*not_words, "consecutive", "low occupancy"] if word in text] == []


def test_a_kernel_at_the_memory_limit_has_one_figure_and_is_told_to_stop():
    profile = make_profile(own(Counters(0.3, 0.78, 0.78, 0.9, 1, 1)))
    text = summary_of(profile, timed(0.98))
    assert "Stop tuning" in text and "fuse" not in text.lower()
    assert set(re.findall(r"(\d+)% of the memory", text)) == {"98"} and "78%" not in text
    assert "near the limit" in summary_of(None, timed(0.98))


@pytest.mark.parametrize(
    ("launches", "share", "words"),
    [
        (1, 0.45, "2.0 times the bytes"),
        (1, 0.8, "more bytes in flight"),
        (2, 0.45, "Fuse `k0` with its neighbours"),
    ],
)
def test_a_kernel_that_keeps_memory_busy_is_told_where_the_bytes_go(launches, share, words):
    busy = Counters(0.2, 0.9, 0.9, 1, 1, 1)
    profile = make_profile(*(own(busy, f"k{number}") for number in range(launches)))
    text = summary_of(profile, timed(share))
    assert words in text and "near the limit" not in text


def test_an_epilogue_is_not_taken_for_the_product_that_a_library_does():
    profile = make_profile(library(CUDNN, 1), own(Counters(0.1, 0.9, 0.1, 1, 8, 1)))
    text = summary_of(profile, timed(0.1, 100, "tf32"))
    assert "uncoalesced" in text and "tl.dot" not in text


def test_launch_overhead_is_no_concern_by_gpu_time():
    profile = make_profile(own(), idle_share=0.9)
    assert "launch overhead" in summary_of(profile, timed(0.98))
    assert "launch overhead" not in summary_of(profile, timed(0.98, measure="gpu_time"))


def test_a_limit_that_the_kernel_beats_is_not_one():
    text = summary_of(None, timed(0.4, 500, "fp32"))
    assert "beats the peak" in text and "40% of the memory limit" in text
    assert "limit" not in summary_of(None, timed(30))
    assert "limit" not in summary_of(None, timed(0.06, 500, "fp32"))
    assert "or using tensor cores" in summary_of(None, timed(0.1, 52, "fp32"))


def test_beyond_the_fp32_peak_only_a_kernel_with_tiles_is_taken_for_a_product():
    counters, beyond = Counters(0.5, 0.4, 0.1, 0.12, 2, 1), timed(0.05, 90, "fp32")
    text = summary_of(make_profile(own(counters, shared=96 << 10, occupancy=0.125)), beyond)
    assert "wgmma" in text and "consecutive" not in text and "low occupancy" not in text
    assert "wgmma" not in summary_of(make_profile(own(counters)), beyond)


def test_a_kernel_that_the_baseline_beats_is_never_told_to_stop():
    profile, slower = make_profile(own()), timed(0.1, 720, speedup=0.88)
    text = summary_of(profile, slower)
    assert "67% of the fp16/bf16" in text and "Stop" not in text and "near the limit" not in text
    assert choose_launches(profile, slower) == profile.launches


def test_with_several_shapes_each_has_its_share():
    shapes = [replace(timed(share).shapes[0], shape=f"n={share}") for share in (0.2, 0.9)]
    text = summary_of(None, replace(timed(0.2), shapes=shapes))
    assert "20% of the memory limit at n=0.2; 90%" in text and "near" not in text


SHARES = st.none() | st.floats(0, 1)
LAUNCHES = st.builds(
    own,
    st.none() | st.builds(Counters, *[SHARES] * 4, *[st.none() | st.floats(0, 32)] * 2),
    st.sampled_from("abc"),
    st.floats(1e-4, 10),
    st.integers(1, 300),
    occupancy=SHARES,
) | st.builds(library, st.sampled_from([CUDNN, "nhwcToNchw", "reduce"]), st.floats(1e-4, 10))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(LAUNCHES, min_size=1, max_size=4), st.floats(1e-3, 2), SHARES, st.data())
def test_any_profile_gets_advice_that_names_only_notes_that_exist(launches, memory, compute, data):
    gpu = data.draw(st.sampled_from([V100, A100, H100, B200]))
    unit, peak = data.draw(st.sampled_from(list(gpu.peak_tflop_per_s.items())))
    benchmark = timed(memory, compute and 1.2 * compute * peak, unit, gpu)
    advice = add_advice(make_profile(*launches), gpu, benchmark).advice
    assert 1 <= len(advice) <= 3
    assert set(re.findall(r"technique `(\w+)`", " ".join(advice))) <= set(TECHNIQUES)


def test_counters_are_collected_only_for_the_launches_that_the_advice_reads():
    def choose(*launches, benchmark=None):
        return [launch.name for launch in choose_launches(make_profile(*launches), benchmark)]

    loop = [own(name="a"), own(name="tiny", ms=0.01), own(name="b")] * 30
    assert choose(*loop) == ["a", "b"]
    assert choose(own(ms=0.1), own(ms=1), own(ms=1)) == ["scale"] * 2
    assert len(choose(*(own(ms=2**power) for power in range(20)))) == 6
    assert choose(own(), library(CUDNN, 50)) == choose(own(), benchmark=timed(0.9)) == []

    command = " ".join(build_command("ncu", [own(name="ns::a"), own(name="b")]))
    assert "regex:^(a|b)$ --launch-count 2 " in command and "wavefronts" not in command
    assert "wavefronts" in " ".join(build_command("ncu", [own(shared=128)]))
    slow = " ".join(build_command("ncu", [own(shared=128, ms=500)]))
    assert "sm__throughput" in slow and "_ideal" not in slow


def run_production(run_trial, name, tool="run_profile"):
    sources = [(PRODUCTION / name / file).read_text() for file in ("kernel.py", "reference.py")]
    result = run_trial(*sources, tool, measure="gpu_time")
    print(result.summary)
    assert result.verdict == "correct", result.log
    return result, result.benchmark.shapes[0].throughput


@pytest.mark.gpu
def test_a_real_mma_gemm_on_hopper_is_told_of_wgmma_and_tma(run_trial):
    result, rates = run_production(run_trial, "mma-cp-async-gemm")
    assert rates.compute_unit == "fp16"
    assert rates.peak_tflop_per_s == pytest.approx(16 * rates.peak_fp32_tflop_per_s, rel=0.02)
    assert "wgmma" in result.profile.advice[0] and "TMA" in result.profile.advice[0]
    assert "consecutive" not in result.summary
    assert result.profile.launches[0].counters.compute_share > 0


@pytest.mark.gpu
def test_a_real_rmsnorm_at_the_memory_limit_is_told_to_stop(run_trial):
    result, rates = run_production(run_trial, "fused-add-rmsnorm-inplace")
    moved = rates.gb_per_s * result.benchmark.gpu_time.kernel_ms * 1e6
    assert moved == pytest.approx(4 * 4096 * 4096 * 2, rel=0.01)
    (advice,) = result.profile.advice
    assert advice.startswith("Stop tuning")
    assert len(set(re.findall(r"(\d+)% of the memory", result.summary))) == 1


@pytest.mark.gpu
def test_real_attention_with_grouped_keys_has_a_share_of_the_tensor_peak(run_trial):
    result, rates = run_production(run_trial, "triton-flash-attn-autotune", "run_benchmark")
    assert 0 < rates.tflop_per_s < rates.peak_tflop_per_s
    assert "tensor-core limit" in result.summary


def test_a_thin_product_on_tensor_cores_is_not_advised_like_a_reduction():
    idle = Counters(0.4, 0.3, 0.2, 0.12, 1, 1)
    passes = [own(idle, ms=ms, shared=98 << 10, occupancy=0.125) for ms in (0.25, 0.75)]
    text = summary_of(make_profile(*passes), timed(0.27, 90, "tf32"))
    assert "pipeline" in text and "split_reduction" not in text and "fewer registers" not in text
    assert "x2: 1 ms (0.25 + 0.75)" in text
