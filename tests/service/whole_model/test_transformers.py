"""Architectures from `transformers`, with each hot spot's own reference as its kernel."""

import inspect

import pytest
import torch

import kernelproof
from benchmarks.models.model_files import list_cases
from tests.service.whole_model.models import keep_references, load

pytestmark = pytest.mark.extra

CASES = list_cases(small=True)


def make(name):
    problem = load(CASES[name].code)
    return problem["Model"]().eval(), problem["get_inputs"]


def count_sums_before_norms(analysis):
    """Of one layer. Its last sum joins the next layer's norm only if the loop over them is traced.

    Older versions of `transformers` would then build an attention mask, so there it is not.
    """
    return 1 if analysis.profile.untraced else 2


@pytest.mark.parametrize(
    ("name", "expected", "sum_and_norm"),
    [
        ("llama", {"apply_rotary_pos_emb": 2, "silu_activation_mul": 2}, "add_llama_rms_norm"),
        ("gpt2", {"new_gelu_activation": 2}, "add_layer_norm"),
        ("bert", {"gelu_activation": 2, "add_layer_norm": 4}, None),
        ("resnet", {"batch_norm2d_relu": 8}, None),
    ],
)
def test_hot_spots_are_found_and_put_back(name, expected, sum_and_norm, tmp_path):
    model, get_inputs = make(name)
    inputs = get_inputs(batch=2)
    analysis = kernelproof.analyze(model, kwargs=inputs)
    calls = {spot.name: spot.calls for spot in analysis.hot_spots if not spot.in_library}
    assert expected.items() <= calls.items() and analysis.profile.library_share > 0
    if sum_and_norm:
        assert calls[sum_and_norm] == 2 * count_sums_before_norms(analysis)
    keep_references(analysis, tmp_path / "kernels")
    with torch.no_grad():
        before = model(**inputs)[0]
        with kernelproof.apply(model, tmp_path / "kernels") as applied:
            assert model(**inputs)[0].equal(before)
    assert sum(kernel.calls for kernel in applied.kernels.values()) == sum(calls.values())


def test_generate_runs_the_kernels_at_sizes_that_were_not_analyzed(tmp_path):
    model, get_inputs = make("generate")
    ranges, signature = {"batch": (1, 8), "tokens": (1, 64)}, inspect.signature(model.forward)
    analysis = kernelproof.analyze(
        model, kwargs=get_inputs(), method="generate", size_ranges=ranges
    )
    (rope,) = [spot for spot in analysis.hot_spots if spot.name.startswith("apply_rotary")]
    assert rope.size_ranges == ranges
    keep_references(analysis, tmp_path / "kernels")
    inputs = get_inputs(batch=5, tokens=13)
    before = model.generate(**inputs)
    with kernelproof.apply(model, tmp_path / "kernels") as applied:
        assert inspect.signature(model.forward) == signature
        assert model.generate(**inputs).equal(before)
    layers, steps = 2, 4
    assert applied.kernels[rope.name].calls == layers * steps
    sums = count_sums_before_norms(analysis)
    assert applied.kernels["add_llama_rms_norm"].calls == sums * layers * steps


def test_a_training_step_gets_a_kernel_for_its_loss(tmp_path):
    model, get_inputs = make("training")
    model, inputs = model.train().bfloat16(), get_inputs(batch=2, tokens=16)
    analysis = kernelproof.analyze(model, kwargs=inputs, backward=True)
    (loss,) = [spot for spot in analysis.hot_spots if "cross_entropy" in str(spot.operators.steps)]
    assert "torch.bfloat16" in loss.operators.dtypes  # so the conversion to fp32 is fused too
    keep_references(analysis, tmp_path / "kernels")
    before = torch.autograd.grad(model(**inputs).loss, [*model.parameters()])
    with kernelproof.apply(model, tmp_path / "kernels") as applied:
        after = torch.autograd.grad(model(**inputs).loss, [*model.parameters()])
    torch.testing.assert_close(after, before)
    assert applied.kernels[loss.name].calls == 1
