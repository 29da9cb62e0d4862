"""Tests the error map, the list of worst elements, and the markers for unwritten memory."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelproof_sandbox.harness.probes.markers import choose_marker, choose_poison, is_marker
from kernelproof_sandbox.judge.diagnosis.evidence import max_abs_difference
from kernelproof_sandbox.judge.diagnosis.unwritten import format_percent
from kernelproof_sandbox.judge.diagnosis.wrong_values import describe_worst_elements, map_errors
from kernelproof_sandbox.judge.numerics.tolerances import Tolerance

EXACT = Tolerance(0, 0)


def test_a_small_map_has_a_cell_for_each_element():
    actual = torch.tensor([[0.0, 1, 0], [0, 0, 1]])
    assert map_errors("output", actual, torch.zeros(2, 3), EXACT).wrong_share == actual.tolist()


def test_one_wrong_element_shows_in_a_large_map():
    actual = torch.zeros(480, 4800)
    actual[-1, 0] = 1
    shares = map_errors("output", actual, torch.zeros_like(actual), EXACT).wrong_share
    assert (shares[-1][0], sum(map(sum, shares))) == (0.001, 0.001)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(1, 40), max_size=3), st.floats(0, 1))
def test_a_map_is_small_and_shows_errors_only_if_there_are_some(shape, share):
    wrong = torch.rand(shape, generator=torch.Generator().manual_seed(0)) < share
    found = map_errors("output", wrong.float(), torch.zeros(shape), EXACT)
    cells = torch.tensor(found.wrong_share)
    assert found.shape == shape
    assert max(cells.shape) <= 24
    assert (cells.any(), (cells == 1).all()) == (wrong.any(), wrong.all())


def test_the_worst_elements_come_first_and_nan_is_worst():
    actual = torch.tensor([[1.0, 0.0], [torch.nan, -5.0]])
    assert describe_worst_elements(actual, torch.zeros(2, 2), EXACT) == [
        "[1, 0] is nan, not 0",
        "[1, 1] is -5, not 0",
        "[0, 0] is 1, not 0",
    ]


def test_integers_keep_all_their_digits():
    actual, expected = torch.tensor(123456789), torch.tensor(123456788)
    assert describe_worst_elements(actual, expected, EXACT) == ["it is 123456789, not 123456788"]


def test_distance_ignores_matching_nan_but_not_a_new_one():
    first = torch.tensor([torch.nan, torch.inf, 1.0])
    assert max_abs_difference(first, torch.tensor([torch.nan, torch.inf, 3.0])) == 2
    assert max_abs_difference(first, torch.tensor([0.0, torch.inf, 1.0])) == torch.inf


def test_nearly_all_is_not_rounded_to_all():
    assert [format_percent(s) for s in (23 / 24, 0.99999, 1)] == ["95.8%", "Over 99.9%", "100%"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_markers_are_recognised_and_act_as_zero(dtype):
    markers = torch.tensor([choose_marker(dtype, index) for index in range(300)], dtype=dtype)
    assert is_marker(markers).all()
    assert (markers + 1 == 1).all()
    assert not is_marker(torch.tensor([0, 1e-4, choose_poison(dtype)], dtype=dtype)).any()
