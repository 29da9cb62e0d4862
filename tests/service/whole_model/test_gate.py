"""The gate's decisions, on a clock that only the test's kernels and model move."""

import random
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from kernelproof.whole_model import reports, timing
from kernelproof.whole_model.agreement import Agreement
from kernelproof.whole_model.gate import gate_folder
from kernelproof.whole_model.records import Profile, Report
from kernelproof.whole_model.workload import Call, Workload
from tests.service.whole_model.models import add_package, draw_ids, make_model

SAVE = "from kernelproof.whole_model.timing import time\ntime.saved_ms += {}\n"
RIGHT = "return Model()(*inputs)"


@pytest.fixture
def gate(folder, monkeypatch):
    """An example call takes 20 ms and some noise, less what kernels say that they saved."""
    clock, noise = SimpleNamespace(saved_ms=0, monotonic=lambda: 0), random.Random(0)

    def time_workload_ms(workload):
        clock.saved_ms = 0
        workload.run()
        return 20 + noise.random() - clock.saved_ms

    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr(timing, "time_workload_ms", time_workload_ms)
    monkeypatch.setattr(timing, "_SERIES", [(20, 15), (20, 60)])
    workload = Workload(make_model(), [Call((draw_ids(),))])
    return lambda: gate_folder(workload, folder, with_compile=False)


def test_only_a_kernel_that_ran_agrees_and_saves_time_stays(folder, gate):
    add_package(folder, "add_norm", SAVE.format(2) + RIGHT)
    add_package(folder, "silu_mul", SAVE.format(3) + RIGHT + " * 1.001")
    add_package(folder, "embedding", RIGHT)
    add_package(folder, "linear", SAVE.format(1) + RIGHT, accepts="False")
    add_package(folder, "linear_2", "raise IndexError('no such row')")
    result = gate()
    reasons = {name: gated.rejection for name, gated in result.kernels.items()}
    assert result.kept == ["add_norm"]
    assert "the outputs differ: output of call 1 moves by" in reasons["silu_mul"]
    assert reasons["embedding"] == "The model's time does not fall beyond noise."
    assert reasons["linear"] == "It never ran. It was not verified for this call."
    assert "raises IndexError: no such row" in reasons["linear_2"]
    assert result.kernels["add_norm"].calls == 3
    assert result.kernels["add_norm"].saved_ms == pytest.approx(6, abs=0.5)
    assert result.eager_ms - result.applied_ms == pytest.approx(6, abs=0.5)
    text = reports.format_result(Report(profile=Profile.read(folder), result=result))
    assert text.startswith("Model is 1.4") and "Not kept:" in text


def test_a_kernel_whose_calls_another_takes_is_told_so(folder, gate):
    profile = Profile.read(folder)
    (norm,) = [spot for spot in profile.hot_spots if spot.name == "add_norm"]
    profile.hot_spots.append(norm.model_copy(update={"name": "add_norm_2"}))
    profile.write(folder)
    (folder / "add_norm_2").mkdir()
    shutil.copy(folder / "add_norm/reference.py", folder / "add_norm_2")
    for name in ("add_norm", "add_norm_2"):
        add_package(folder, name, SAVE.format(2) + RIGHT)
    result = gate()
    assert result.kept == ["add_norm"]
    assert "Another kernel was verified" in result.kernels["add_norm_2"].rejection


def test_a_gain_that_a_harmful_kernel_hides_is_found(folder, gate):
    """`add_norm` costs time, and leaves none for the earlier `embedding` to save."""
    add_package(folder, "embedding", SAVE.format(3) + RIGHT)
    add_package(folder, "add_norm", SAVE.format(0) + "time.saved_ms = -2\n" + RIGHT)
    result = gate()
    assert result.kept == ["embedding"]
    assert result.kernels["embedding"].saved_ms == pytest.approx(3, abs=0.5)


def test_nothing_changes_if_nothing_helps(folder, gate):
    add_package(folder, "add_norm", SAVE.format(-1) + RIGHT)
    add_package(folder, "silu_mul", "return (")
    result = gate()
    assert (result.kept, result.applied_ms) == ([], None)
    assert result.kernels["silu_mul"].rejection.startswith("It did not load")
    text = reports.format_result(Report(profile=Profile.read(folder), result=result))
    assert text.startswith("No kernel made Model faster")


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_other_rounding_agrees_and_an_error_does_not(dtype, error):
    model = make_model().to(dtype)
    weights = [(weight.data_ptr(), weight.clone()) for weight in model.parameters()]
    agreement = Agreement(Workload(model, [Call((draw_ids(),))]))
    for (address, values), weight in zip(weights, model.parameters(), strict=True):
        assert weight.data_ptr() == address and weight.equal(values)
    for block in model.blocks:
        weight = block.norm.weight
        block.norm.forward = lambda x, w=weight: nn.functional.rms_norm(
            x.double(), [32], w.double(), 1e-6
        ).to(dtype)
    assert agreement.find_difference() is None
    for fault, message in [
        (lambda y: y * (1 + error), "moves by"),
        (lambda y: y.index_put((torch.tensor(0),) * 3, y[0, 0, 0] + 20 * error), "moves by"),
        (lambda y: y.index_put((torch.tensor(0),) * 3, y.new_tensor(torch.nan)), "NaN"),
        (lambda y: y.double(), "another shape or type"),
    ]:
        with model.register_forward_hook(lambda *call, fault=fault: fault(call[2])):
            assert message in agreement.find_difference()


def test_gradients_are_compared():
    model = make_model()
    agreement = Agreement(Workload(model, [Call((draw_ids(),))], backward=True))
    assert agreement.find_difference() is None
    model.blocks[0].up.weight.register_hook(lambda gradient: gradient * 1.01)
    assert "blocks.0.up.weight" in agreement.find_difference()


@pytest.mark.parametrize(
    ("gain_ms", "kept", "rounds"), [(0, (0, 3), 250), (0.4, (90, 100), 400), (3, (100, 100), 100)]
)
def test_a_small_lead_gets_more_rounds(monkeypatch, gain_ms, kept, rounds):
    """With a noise of 1 ms, 100 rounds would show a gain of 0.4 ms less than half of the time."""
    noise, now = random.Random(0), SimpleNamespace(gain_ms=0, run=lambda: None)
    monkeypatch.setattr(timing, "time_workload_ms", lambda _: noise.gauss(10 - now.gain_ms, 1))
    monkeypatch.setattr(timing.gc, "collect", lambda: None)

    def gain(ms):
        return lambda: nullcontext(setattr(now, "gain_ms", ms))

    variants = {"old": gain(0), "new": gain(gain_ms)}
    runs = [timing.time_in_rounds(now, variants, [("new", "old")]) for _ in range(100)]
    assert kept[0] <= sum(timing.is_faster(each["new"], each["old"]) for each in runs) <= kept[1]
    assert sum(len(each["new"]) for each in runs) <= 100 * rounds


def test_noise_is_rarely_taken_for_a_gain():
    noise = random.Random(0)

    def draw(shift):
        return [noise.gauss(10 - shift, 1) for _ in range(40)]

    assert sum(timing.is_faster(draw(0), draw(0)) for _ in range(300)) <= 6
    assert all(timing.is_faster(draw(3), draw(0)) for _ in range(50))
