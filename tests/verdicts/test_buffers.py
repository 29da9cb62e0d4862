"""A buffer that the reference's forward changes is an output too."""

import pytest

from tests.sandbox import programs
from tests.verdicts.snippets import assert_outcome, list_codes

IMPORTS = "from torch.nn import functional as F"
CACHE = "self.register_buffer('cache', torch.zeros(24, 40))"
AVERAGE = "self.register_buffer('average', torch.randn(40))"
STORE = "self.cache[8:16] = x\nreturn x * 2"
DECAY = "self.average.lerp_(x.mean(0), 1e-5)\nreturn x * 2"


@pytest.fixture(scope="module")
def judge_stateful(run_trial):
    def judge_stateful(reference, kernel, tool="run_correctness", top="", **options):
        """Takes each model as the source of its constructor and of its forward."""
        (reference_init, reference_forward), (init, forward) = reference, kernel
        problem = programs.problem(reference_forward, reference_init, top)
        options = {"require_custom_kernel": False, "seed": 1} | options
        return run_trial(programs.kernel(forward, init, IMPORTS), problem, tool, **options)

    return judge_stateful


@pytest.mark.parametrize(
    ("constructor", "reference", "kernel"),
    [
        (CACHE, STORE, "self.cache.narrow(0, 8, 8).copy_(x)\nreturn x + x"),
        (
            AVERAGE,
            DECAY,
            "self.average = self.average + 1e-5 * (x.mean(0) - self.average)\nreturn x + x",
        ),
        (CACHE, *["self.cache = torch.cat([self.cache, x])\nreturn x * 2"] * 2),
    ],
)
def test_a_right_update_passes_checks_and_timed_calls(
    judge_stateful, constructor, reference, kernel
):
    result = judge_stateful(
        (constructor, reference), (constructor, kernel), "run_benchmark", timing_s=0.05
    )
    assert_outcome(result, "correct")
    assert "state_not_tested" not in list_codes(result)


@pytest.mark.parametrize(
    ("reference", "body", "code", "name"),
    [
        ((CACHE, STORE), "return x + x", "input_not_updated", "cache"),
        ((CACHE, STORE), "self.cache[7:15] = x\nreturn x + x", "wrong_values", "cache"),
        ((AVERAGE, DECAY), "return x + x", "input_not_updated", "average"),
    ],
)
def test_a_wrong_update_is_rejected_and_named(judge_stateful, reference, body, code, name):
    result = judge_stateful(reference, (reference[0], body))
    assert_outcome(result, "incorrect", code)
    assert f"buffer `{name}`" in result.summary


@pytest.mark.parametrize(
    ("reference", "kernel", "name"),
    [
        ((CACHE, STORE), (CACHE.replace("24, 40", "40, 24"), "return x + x"), "cache"),
        (
            ("self.register_buffer('cache', torch.zeros(24, 40), persistent=False)", STORE),
            (CACHE, "return x + x"),
            "cache",
        ),
        (
            ("self.norm = nn.BatchNorm1d(40)", "return self.norm(x)"),
            (
                "self.norm = nn.BatchNorm1d(40)",
                "return F.batch_norm(x, None, None, self.norm.weight, self.norm.bias, True)",
            ),
            "norm.running_mean",
        ),
    ],
)
def test_state_that_is_not_compared_is_named(judge_stateful, reference, kernel, name):
    result = judge_stateful(reference, kernel)
    assert_outcome(result, "correct", "state_not_tested")
    assert f"also changes `{name}`" in result.summary


def test_a_kernel_without_the_buffer_is_timed_against_a_baseline_that_has_it(judge_stateful):
    result = judge_stateful((CACHE, STORE), ("", "return x + x"), "run_benchmark", timing_s=0.05)
    assert_outcome(result, "correct", "state_not_tested")


def test_a_problem_sets_the_tolerance_of_a_buffer(judge_stateful):
    rounded = CACHE, "self.cache[8:16] = x.bfloat16()\nreturn x + x"
    assert_outcome(judge_stateful((CACHE, STORE), rounded), "incorrect")
    top = 'TOLERANCES = {"buffer `cache`": {"rtol": 1e-2}}'
    assert_outcome(judge_stateful((CACHE, STORE), rounded, top=top), "correct")


def test_kernelbenchs_rules_compare_no_buffer(judge_stateful):
    result = judge_stateful((CACHE, STORE), (CACHE, "return x + x"), rules="kernelbench")
    assert_outcome(result, "correct")
    assert "state_not_tested" not in list_codes(result)
