"""Tests that weights drawn on several cores equal those that PyTorch draws on one."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from kernelproof_sandbox.harness.model.construction import construct
from kernelproof_sandbox.harness.startup import large_draws, twister
from kernelproof_sandbox.protocol import Options
from tests.sandbox.programs import kernel, problem

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=30)
seeds = st.integers(0, 2**48)
FILLS = [torch.ops.aten.uniform_.default, torch.ops.aten.normal_.default]
LARGE = (2801, 2801)


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(large_draws, "_count_threads", lambda: 4)


@pytest.fixture
def jumps(monkeypatch):
    seen, jump = [], twister.jump_ahead
    monkeypatch.setattr(twister, "jump_ahead", lambda *args: seen.append(args) or jump(*args))
    return seen


def state_after(seed, earlier_draws):
    torch.manual_seed(seed)
    torch.rand(earlier_draws)
    return torch.get_rng_state()


@seeded
@given(seeds, st.integers(1, 2000), st.integers(0, 12))
def test_a_jump_ends_where_drawing_does(seed, earlier, doublings):
    jumped = twister.jump_ahead(state_after(seed, earlier), doublings)
    assert torch.equal(jumped, state_after(seed, earlier + (twister.WORDS << doublings)))


@seeded
@given(seeds, st.integers(0, 700), st.sampled_from(FILLS), st.integers(3, 30), st.integers(-17, 17))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_parts_of_any_length_join_up(dtype, seed, earlier, fill, blocks, remainder):
    whole, split = torch.empty(2, 2 * blocks * twister.WORDS + remainder, dtype=dtype)
    state_after(seed, earlier)
    fill(whole, -0.3, 0.7)
    end = torch.get_rng_state()
    state_after(seed, earlier)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_draws, "_DOUBLINGS", range(3))
        assert large_draws._fill_in_parts(fill, split, (-0.3, 0.7))
    assert torch.equal(split, whole)
    assert torch.equal(torch.get_rng_state(), end)


def model_factory(draw):
    return lambda: nn.ParameterList([draw(), torch.rand(3)])


def assert_built_as_by_pytorch(make):
    torch.manual_seed(7)
    expected = list(make().parameters())
    model, _ = construct(make, 7, Options(), torch.device("cpu"), {})
    torch.testing.assert_close(list(model.parameters()), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("make", "split"),
    [
        (lambda: nn.Linear(*LARGE), True),
        (lambda: nn.Embedding(*LARGE), True),
        (model_factory(lambda: torch.randn(LARGE) * 0.02), True),
        (model_factory(lambda: torch.rand(LARGE, requires_grad=True)), True),
        (lambda: nn.Linear(64, 64), False),
        (lambda: nn.Linear(*LARGE, dtype=torch.float64), False),
        (model_factory(lambda: torch.rand(LARGE, dtype=torch.bfloat16)), True),
        (lambda: nn.Embedding(*LARGE, dtype=torch.float16), True),
        (model_factory(lambda: torch.empty(LARGE).t().uniform_()), False),
        (model_factory(lambda: torch.empty(LARGE).uniform_(generator=torch.Generator())), False),
    ],
)
def test_a_model_gets_the_weights_of_its_seed(make, split, jumps):
    assert_built_as_by_pytorch(make)
    assert bool(jumps) == split


def test_the_default_device_has_no_bearing(jumps):
    def draw():
        with torch.device("meta"):
            return torch.rand(LARGE, device="cpu")

    assert_built_as_by_pytorch(model_factory(draw))
    assert jumps


def test_large_weights_in_a_sandbox_equal_a_plain_draw(run_torch):
    forward, init = "return x + self.weight[::400, ::71]", "self.weight = torch.randn({})"
    own = f"{LARGE}, generator=torch.Generator().manual_seed(torch.initial_seed())"
    reference = problem(forward, init.format(LARGE), draw="torch.randn(8, 40)")
    result = run_torch(kernel(forward, init.format(own)), reference, num_checks=1)
    assert (result.verdict, result.checks[0].max_diff) == ("correct", 0), result.summary


def test_parts_that_do_not_join_are_drawn_again_as_one(monkeypatch):
    monkeypatch.setattr(twister, "jump_ahead", lambda state, doublings: state)
    assert_built_as_by_pytorch(lambda: nn.Linear(*LARGE))


def test_bad_bounds_raise_pytorchs_own_error():
    with pytest.raises(RuntimeError, match="expects to return a"):
        large_draws.run(FILLS[0], (torch.empty(LARGE), 1.0, 0.0), {})
