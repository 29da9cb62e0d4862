import math
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelproof_sandbox.judge.numerics import tolerances
from kernelproof_sandbox.judge.numerics.compare import compare, find_form_mismatch, finite_count
from kernelproof_sandbox.judge.numerics.domains import Domain
from kernelproof_sandbox.judge.numerics.rounding import Allowance, jitter
from kernelproof_sandbox.judge.numerics.tolerances import Tolerances, scale_of

pytestmark = pytest.mark.usefixtures("one_thread")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int8, torch.uint8]
SHAPES = [(), (0,), (2, 0), (1,), (3,), (4,), (2, 3), (7,)]


def elements(dtype):
    """Eighths, so that no rounding decides a case on the tolerance's edge."""
    if dtype == torch.bool:
        return st.booleans()
    if dtype in INTEGERS:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        return st.integers(0, 9) | st.sampled_from([low, low + 1, high - 1, high])
    special = st.sampled_from([math.nan, math.inf, -math.inf, -0.0, 57344.0, -57344.0])
    return st.integers(-24, 24).map(lambda n: n / 8) | special


@st.composite
def pairs(draw):
    dtype = draw(st.sampled_from([*FLOATS, *INTEGERS, torch.bool, torch.float8_e5m2]))
    shape = draw(st.sampled_from(SHAPES))
    expected = [draw(elements(dtype)) for _ in range(math.prod(shape))]
    actual = [draw(st.just(value) | elements(dtype)) for value in expected]
    return [torch.tensor(values, dtype=dtype).reshape(shape) for values in (actual, expected)]


def is_right(actual, expected, atol, rtol):
    if math.isfinite(actual) and math.isfinite(expected):
        return abs(actual - expected) <= atol + rtol * abs(expected)
    return actual == expected or (math.isnan(actual) and math.isnan(expected))


def passes(actual, expected, **rules):
    return compare({"o": actual}, {"o": expected}, Tolerances(**rules)).passed


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@settings(seeded, max_examples=400)
@given(pairs(), st.sampled_from([0, 0.25, 1]), st.sampled_from([0, 0.125]), st.integers(1, 8))
def test_comparison_agrees_with_plain_python(pair, atol, rtol, chunk):
    with mock.patch.object(tolerances, "_CHUNK", chunk):
        found = compare({"o": pair[0]}, {"o": pair[1]}, Tolerances(atol, rtol))
    values = list(zip(*(tensor.reshape(-1).tolist() for tensor in pair), strict=True))
    distances = [abs(a - b) for a, b in values if math.isfinite(a) and math.isfinite(b)]
    rtol *= pair[1].is_floating_point()
    assert found.wrong == sum(not is_right(a, b, atol, rtol) for a, b in values)
    assert found.max_diff == (pytest.approx(max(distances)) if distances else None)
    mean = pytest.approx(sum(distances) / len(distances)) if distances else None
    assert found.avg_diff == mean


@seeded
@given(pairs())
def test_by_default_everything_equals_itself_and_integers_are_exact(pair):
    actual, expected = pair
    assert passes(expected.clone(), expected)
    if not expected.is_floating_point():
        assert passes(actual, expected) == torch.equal(actual, expected)


@settings(seeded, max_examples=60)
@given(st.sampled_from(FLOATS), st.integers(0, 70_000), st.sampled_from([math.nan, math.inf]))
def test_one_non_finite_element_is_found_anywhere_among_many(dtype, place, value):
    expected = noise(70_001).to(dtype)
    actual = expected.index_fill(0, torch.tensor(place), value)
    found = compare({"o": actual}, {"o": expected}, Tolerances())
    assert (found.wrong, found.max_diff, finite_count(actual)) == (1, 0, 70_000)


def test_values_whose_sum_overflows_are_still_finite():
    assert finite_count(torch.full((9,), 3e38)) == 9


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.complex64, torch.uint16, torch.bool])
def test_one_wrong_element_among_many_of_a_rare_type(dtype):
    expected = noise(40_000).abs().to(dtype)
    actual = noise(40_000).abs().index_fill(0, torch.tensor(39_999), 0)
    expected[-1] = 1
    assert compare({"o": actual.to(dtype)}, {"o": expected}, Tolerances()).wrong == 1


def test_strides_do_not_matter():
    expected = noise(5, 7)
    assert passes(expected.T.contiguous().T, expected)


@pytest.mark.parametrize(
    ("actual", "code"),
    [
        ({}, "wrong_structure"),
        ({"o": torch.zeros(1, 2)}, "wrong_shape"),
        ({"o": torch.zeros(2).half()}, "wrong_dtype"),
    ],
)
def test_form(actual, code):
    assert find_form_mismatch(actual, {"o": torch.zeros(2)}).code == code


@seeded
@given(st.integers(-25, 25), st.sampled_from([10, 1000, 20_000]), st.integers(0, 99))
def test_the_default_tolerance_follows_the_outputs_scale(exponent, size, seed):
    expected = noise(size, seed=seed) * 10.0**exponent
    assert passes(expected + 1e-6 * 10.0**exponent, expected)
    assert not passes(expected + 1e-2 * 10.0**exponent, expected)
    assert not passes(torch.zeros(size), expected)


@pytest.mark.parametrize("fill", [0, -1e4, -1e9, -math.inf, math.nan])
@pytest.mark.parametrize("share", [0.5, 0.9])
def test_fill_values_do_not_sway_the_scale(fill, share):
    data = noise(4000)
    masked = torch.arange(4000) < share * 4000
    assert 0.8 < scale_of(data.masked_fill(masked, fill)) < 1.5
    assert 0.8 < scale_of(data + torch.where(masked, fill, 0.0)) < 1.5


def test_the_scale_of_large_and_of_sparse_outputs():
    assert scale_of(1e4 + noise(1000)) == pytest.approx(1e4, rel=0.01)
    sparse = torch.zeros(1 << 20)
    sparse[12_345] = 1e-7
    assert not passes(torch.zeros_like(sparse), sparse)


def test_half_types_widen_the_default_and_overrides_replace_it():
    expected = noise(100)
    assert not passes(expected * 1.005, expected)
    assert passes(expected * 1.005, expected, half=True)
    assert passes((expected * 1.002).half(), expected.half())
    assert not passes(expected * 1.005, expected, half=True, atol=0, rtol=1e-3)


def allowance_for(actual, expected):
    return Allowance({"o": actual}, {"o": expected}, Tolerances())


def passes_with_own_error(actual, expected, exact):
    (allowance := allowance_for(actual, expected)).allow_own_error({"o": exact})
    return allowance.comparison.passed


def test_the_references_own_error_is_allowed_and_little_more():
    exact = noise(2000).double()
    expected = exact.float() + 1e-3 * noise(2000, seed=1)
    as_good = exact.float() + 1e-3 * noise(2000, seed=2)
    assert not passes(as_good, expected)
    assert passes_with_own_error(as_good, expected, exact)
    assert not passes_with_own_error(as_good + 0.05, expected, exact)


def test_the_rounding_of_masked_elements_excuses_no_others():
    masked = torch.arange(2000) % 2 * -1e9
    expected, exact = noise(2000) + masked, noise(2000).double() + masked
    assert not passes_with_own_error(expected + 0.01, expected, exact)


@seeded
@given(pairs(), st.integers(1, 8))
def test_the_finite_values_that_the_reference_moved_to_are_allowed(pair, chunk):
    moved, expected = pair
    with mock.patch.object(tolerances, "_CHUNK", chunk):
        (allowance := allowance_for(moved, expected)).allow_movement({"o": moved})
        allowance.allow_own_error({"o": expected})  # it only ever grows
    values = zip(*(tensor.reshape(-1).tolist() for tensor in pair), strict=True)
    assert allowance.comparison.wrong == sum(not is_right(a, b, math.inf, 0) for a, b in values)


@pytest.mark.parametrize(
    ("actual", "is_index", "passed"),
    [
        ([6, 5], True, True),
        ([4, 5], True, False),
        ([4, 5], False, True),
        ([90, 5], False, False),
        ([3, 6], False, False),
    ],
)
def test_an_integer_that_flipped_stays_among_the_references_values(actual, is_index, passed):
    allowance = allowance_for(torch.tensor(actual), torch.tensor([3, 5]))
    allowance.rows = {"o": 2} if is_index else {}
    allowance.allow_movement({"o": torch.tensor([6, 5])})
    assert allowance.comparison.passed == passed


@pytest.mark.parametrize(("value", "passed"), [(1e5, True), (1.5e5, False), (-1e5, False)])
def test_a_jump_of_the_reference_widens_no_tolerance(value, passed):
    expected = noise(2000)
    jumped, actual = expected.clone(), expected.clone()
    jumped[7], actual[7] = 1e5, value
    (allowance := allowance_for(actual, expected)).allow_movement({"o": jumped})
    assert allowance.comparison.passed == passed
    assert not passed or allowance.comparison.max_diff == 0


@pytest.mark.parametrize("dtype", FLOATS)
def test_jitter_is_of_the_size_of_rounding(dtype):
    tensor = noise(500).relu().to(dtype)
    moved = jitter(tensor, Domain())
    assert not torch.equal(moved, tensor)
    assert ((moved - tensor).abs() <= 33 * torch.finfo(dtype).eps * tensor).all()
    assert jitter(tensor, Domain(fixed=True)) is tensor


@pytest.mark.parametrize(
    ("errors", "used"),
    [([0, 0], 0), ([0.25, 0], 0.25), ([0, 5.5], 0.5), ([0.75, 5.5], 0.75), ([1.5, 0], None)],
)
def test_a_pass_says_how_much_of_the_tolerance_was_used(errors, used):
    expected = torch.tensor([0.0, 80.0])
    given = mock.Mock(tolerance=lambda *_: tolerances.Tolerance(atol=1, rtol=0.125))
    comparison = compare({"out": expected + torch.tensor(errors)}, {"out": expected}, given)
    assert comparison.tolerance_used == used
