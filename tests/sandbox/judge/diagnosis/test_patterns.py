"""Tests which pattern is found in a wrong output, and that none is found by chance."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelproof_sandbox.judge.diagnosis.patterns import find_error_pattern
from kernelproof_sandbox.judge.numerics.tolerances import Tolerances

seeded = settings(derandomize=True, deadline=None, max_examples=40)
seeds = st.integers(0, 9999)
shapes = st.lists(st.integers(5, 12), min_size=2, max_size=4)


def draw(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def find_pattern(actual, expected):
    return find_error_pattern("output", actual, expected, Tolerances().tolerance(expected))


def replace_part(tensor, part, values):
    tensor = tensor.clone()
    tensor[part] = values
    return tensor


X, OTHER = draw(6, 10, 37), draw(6, 10, 37, seed=1)
COUNTS = torch.arange(200) % 50
TAIL = (..., slice(32, None))
PATTERNS = [
    (
        replace_part(X, 2, torch.nan),
        X,
        "non_finite_output",
        "NaN where the reference's are not (at index 2",
    ),
    (replace_part(X, (0, 0, 0), torch.inf), X, "non_finite_output", "are infinite"),
    (torch.zeros_like(X), X, "constant_output", "is 0."),
    (X.permute(1, 0, 2).reshape(X.shape), X, "permuted_output", "permute(1, 0, 2)"),
    (X.flip(-1), X, "permuted_output", "in another order"),
    (
        replace_part(X.roll(1, -1), (..., 0), 0),
        X,
        "permuted_output",
        "[0, 0, 1] holds the value of [0, 0, 0]",
    ),
    (X * 1.002, X, "constant_factor", "times 1.002."),
    (X * OTHER[..., :1], X, "constant_factor", "same along dimension 2 "),
    (X * OTHER[0, 0], X, "constant_factor", "same along dimension 0, 1 "),
    (COUNTS * 3, COUNTS, "constant_factor", "times 3."),
    (X - 2, X, "constant_offset", "plus -2."),
    (X + OTHER[0, :, :1], X, "constant_offset", "same along dimension 0, 2 "),
    ((COUNTS + 1).clamp(max=40), COUNTS.clamp(max=40), "constant_offset", "80% of it"),
    (replace_part(X, TAIL, 0), X, "wrong_tail", "indices 32 to 36 of dimension 2"),
    (replace_part(X, TAIL, X[TAIL] + 0.002), X, "wrong_tail", "indices 32 to 36 of dimension 2"),
    (X[:1].expand_as(X), X, "wrong_batches", "indices 1 to 5 of dimension 0"),
    (replace_part(X, (slice(None), 3), 0), X, "wrong_region", "index 3 of dimension 1"),
    (X.bfloat16().float(), X, "rounding_error", "small"),
    (X.half().float(), X, "rounding_error", "small"),
]


@pytest.mark.parametrize(
    ("actual", "expected", "code", "text"), PATTERNS, ids=[f"{c}-{t}" for *_, c, t in PATTERNS]
)
def test_a_pattern_is_named(actual, expected, code, text):
    finding = find_pattern(actual, expected)
    assert finding.code == code
    assert text in finding.message


ONE_HOT = X * (X.amax(-1, keepdim=True) == X)
NO_PATTERN = {
    "right": (X, X),
    "nearly constant": (1100 + OTHER * 0.01, 1000 + X * 0.01),
    "one value in each row": (ONE_HOT * OTHER, ONE_HOT),
    "too few values": (torch.tensor([2.0, 4.0]), torch.tensor([1.0, 2.0])),
    "means of many values": (0.5 + OTHER * 1e-3, 0.5 + X * 1e-3),
    "a few scattered": (torch.tensor([0, 1, 0, 1, 1, 0, 1, 0, 1]), torch.zeros(9).long()),
    "scalar": (torch.tensor(2.0), torch.tensor(1.0)),
    "coarse values": (OTHER.half(), X.half()),
    "integers": ((OTHER * 9).long(), (X * 9).long()),
    "booleans": (OTHER > 0, X > 0),
    "complex": (torch.complex(X, OTHER), torch.complex(OTHER, X)),
}


@pytest.mark.parametrize(("actual", "expected"), NO_PATTERN.values(), ids=NO_PATTERN)
def test_what_fits_by_chance_is_no_pattern(actual, expected):
    assert find_pattern(actual, expected) is None


def test_a_few_elements_that_barely_miss_are_rounding_and_not_a_factor():
    limit = Tolerances().tolerance(X)
    allowed = limit.atol + limit.rtol * X.abs()
    actual = X + allowed * X.sign() * 0.5
    for index in ((0, 1, 2), (3, 7, 30), (5, 2, 11)):
        actual[index] = X[index] + 1.02 * allowed[index] * X[index].sign()
    assert find_pattern(actual, X).code == "rounding_error"


def test_small_errors_that_an_offset_for_each_row_only_lessens_are_rounding():
    atol = Tolerances().tolerance(X).atol
    offsets, noise = 3 * atol * draw(6, 10, 1, seed=2), 0.9 * atol * OTHER.sign()
    noise = (noise - noise.mean(-1, keepdim=True)).clamp(-0.9 * atol, 0.9 * atol) * 0.8
    assert find_pattern(X + offsets + noise, X).code == "rounding_error"
    assert find_pattern(X + offsets, X).code == "constant_offset"


def test_an_infinity_of_the_wrong_sign_is_not_called_new():
    expected = replace_part(X, 0, torch.inf)
    assert find_pattern(replace_part(X, 0, -torch.inf), expected).code == "wrong_region"


def test_nan_where_the_reference_has_it_is_not_blamed():
    expected = replace_part(X, 0, torch.nan)
    assert find_pattern(replace_part(expected, (3, 4), 0), expected).code == "wrong_region"


@seeded
@given(shapes, seeds)
def test_unrelated_outputs_have_no_pattern(shape, seed):
    assert find_pattern(draw(*shape, seed=seed), draw(*shape, seed=seed + 1)) is None


@seeded
@given(shapes, seeds, st.sampled_from([-1, 0.125, 0.9, 37]), st.sampled_from([1e-6, 1, 1e6]))
def test_a_factor_or_offset_is_recovered_at_any_scale(shape, seed, amount, scale):
    expected = draw(*shape, seed=seed) * scale
    for actual, code, value in (
        (expected * amount, "constant_factor", amount),
        (expected + amount * scale, "constant_offset", amount * scale),
    ):
        finding = find_pattern(actual, expected)
        assert finding.code == code
        assert float(finding.message.split()[-1].rstrip(".")) == pytest.approx(value, rel=1e-4)


@seeded
@given(shapes, seeds, st.data())
def test_any_transposition_is_recovered(shape, seed, data):
    identity = list(range(len(shape)))
    order = tuple(data.draw(st.permutations(identity).filter(lambda order: order != identity)))
    expected = draw(*shape, seed=seed)
    assert (
        f"permute{order}" in find_pattern(expected.permute(order).reshape(shape), expected).message
    )
