import runpy

import pytest
import torch
from torch import nn

import kernelproof
from kernelproof.whole_model.records import Profile
from kernelproof_models import demo_model
from tests.service.whole_model.models import Function, draw_ids, make_model


def by_name(analysis):
    return {spot.name: spot for spot in analysis.hot_spots}


def load_problems(model, tmp_path, *args, **details):
    analysis = kernelproof.analyze(model, args, **details)
    folder = analysis.save(tmp_path / "saved")
    return {name: runpy.run_path(folder / name / "reference.py") for name in by_name(analysis)}


def test_the_demos_model_has_two_hot_spots_outside_the_vendor_libraries():
    model = demo_model.Model(*demo_model.get_init_inputs())
    analysis = kernelproof.analyze(model, (demo_model.get_inputs()[0][:64],))
    calls = {spot.name: spot.calls for spot in analysis.hot_spots if not spot.in_library}
    assert calls == {"silu_mul": 4, "add_pow_mean_rsqrt": 4}


def test_equal_parts_are_merged_across_modules(analysis):
    spots = by_name(analysis)
    assert spots["add_norm"].calls == spots["silu_mul"].calls == 3
    assert spots["add_norm"].modules == ["blocks.0", "blocks.1", "blocks.2"]
    assert spots["add_norm"].shapes == [[[2, 20, 32], [2, 20, 32], [32]]]
    assert sorted(spot.calls for spot in spots.values() if spot.in_library) == [3, 6]
    assert analysis.skipped == []


def test_hot_spots_are_ranked_by_their_possible_gain(analysis):
    gains = [spot.max_speedup for spot in analysis.hot_spots]
    assert gains == sorted(gains, reverse=True)
    assert sum(spot.share for spot in analysis.hot_spots) <= 1 + 1e-9
    for spot in analysis.hot_spots:
        assert 0 < spot.limit_ms <= spot.time_ms
        assert spot.max_speedup == pytest.approx(1 / (1 - spot.possible_gain))
    assert "add_norm" in str(analysis) and "Vendor libraries" in str(analysis)


def test_a_problem_stands_alone_and_computes_the_model_s_part(folder):
    problem = runpy.run_path(folder / "add_norm/reference.py")
    assert "kernelproof" not in (folder / "add_norm/reference.py").read_text()
    assert problem["SIZE_RANGES"] == {"batch": (1, 8), "tokens": (1, 256)}
    x, update, _ = problem["get_inputs"](batch=5, tokens=33)
    norm = make_model().blocks[0].norm
    assert problem["Model"]()(x, update, norm.weight).equal(norm(x + update))
    assert Profile.read(folder).model == "Model"


def test_indices_are_real_and_strides_are_kept(tmp_path):
    model = Function(lambda table, ids: table[ids] * 2)
    table, ids = torch.randn(12, 9).bfloat16().t()[:7, :10], torch.tensor([6, 0, 3])
    (problem,) = load_problems(model, tmp_path, table, ids).values()
    drawn, indices = problem["get_inputs"]()
    assert (drawn.shape, drawn.stride(), drawn.dtype) == (table.shape, (1, 9), torch.bfloat16)
    assert indices.equal(ids)


def test_values_keep_their_range_and_a_variance_stays_positive(tmp_path):
    model = Function(lambda x, variance: x * variance.rsqrt())
    inputs = torch.randn(500) * 3 + 40, torch.rand(500) + 0.1
    (problem,) = load_problems(model, tmp_path, *inputs).values()
    variance, x = problem["get_inputs"]()
    assert float(x.mean()) == pytest.approx(40, abs=1) and float(variance.min()) > 0.09
    assert problem["INPUT_DOMAINS"] == ["positive", "real"]


def test_several_calls_show_which_sizes_vary():
    analysis = kernelproof.analyze(make_model(), draw_ids(2, 20), more_calls=[(draw_ids(2, 1), {})])
    assert by_name(analysis)["add_norm"].size_ranges == {"tokens": (1, 20)}
    assert by_name(analysis)["add_norm"].calls == 6


def test_what_cannot_be_extracted_is_listed_and_stops_nothing():
    def forward(x):
        x = nn.functional.dropout(x.sin() + 1, 0.5)
        if x.sum() > -1e9:
            x = x.cos() * 3
        return x.nonzero()

    analysis = kernelproof.analyze(Function(forward), torch.randn(64))
    reasons = " ".join(f"{each.what} {each.reason}" for each in analysis.skipped)
    assert "`dropout` draws random numbers" in reasons and "cannot be traced" in reasons
    lines = {line for spot in analysis.hot_spots for line, _ in spot.operators.steps}
    assert {"{0}.sin()", "{0}.cos()"} <= lines


def test_code_that_does_more_when_traced_is_left_alone():
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Function(lambda x: x.sin() * (2 + torch.compiler.is_compiling()))

        def forward(self, x):
            return self.inner(x.clone() if torch.compiler.is_compiling() else x)

    analysis = kernelproof.analyze(Outer(), torch.randn(8))
    assert [spot.roots for spot in analysis.hot_spots] == [["inner"]]
    assert "Outer" in analysis.skipped[0].what and not torch.compiler.is_compiling()


def test_a_frozen_part_needs_no_gradients():
    model = nn.Sequential(
        nn.Linear(4, 4).requires_grad_(False), nn.ReLU(), nn.Linear(4, 5), nn.Tanh()
    )
    spots = by_name(kernelproof.analyze(model, torch.randn(6, 4), backward=True))
    assert (spots["relu"].needs_gradients, spots["tanh"].needs_gradients) == (False, True)


def test_the_model_is_left_as_it_was_also_by_a_backward_pass():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh())
    x, before = torch.randn(6, 4), {k: v.clone() for k, v in model.state_dict().items()}
    generator = torch.get_rng_state()
    analysis = kernelproof.analyze(model, x, backward=True)
    assert analysis.profile.backward and "tanh" in by_name(analysis)
    assert all(before[name].equal(value) for name, value in model.state_dict().items())
    assert all(weight.grad is None for weight in model.parameters())
    assert torch.get_rng_state().equal(generator)
    assert not any("forward" in vars(m) or m._forward_hooks for m in model.modules())


@pytest.mark.parametrize(
    ("model", "details", "message"),
    [
        (torch.relu, {}, "must be a torch.nn.Module"),
        (nn.ReLU(), {"size_ranges": {"rows": (1, 2)}}, "but the sizes are"),
        (nn.ReLU(), {"size_ranges": {"batch": (4, 2)}}, r"must be like \(1, 64\)"),
        (nn.ReLU(), {"method": "generate"}, "no attribute 'generate'"),
    ],
)
def test_wrong_use_is_named(model, details, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        kernelproof.analyze(model, torch.ones(2, 3), **details)


def test_saving_overwrites_nothing(analysis, folder):
    with pytest.raises(kernelproof.FolderError, match="not an empty folder"):
        analysis.save(folder)
