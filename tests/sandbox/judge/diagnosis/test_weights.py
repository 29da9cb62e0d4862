"""Tests what is tried, and said, when a weight has no clear counterpart."""

from tests.sandbox.judge.diagnosis.wrong_models import check_wrong, errors, judge, message_of

LAYERS = "self.a, self.b = nn.Linear(20, 12, bias=False), nn.Linear(20, 12, bias=False)"
RIGHT = "self.a(x) * self.b(x).tanh()"
OWN = "self.u, self.v = (nn.Parameter(torch.randn({})) for _ in range(2))"


def test_weights_that_are_renamed_redrawn_swapped_and_transposed_are_matched(run_trial):
    result = judge(
        run_trial, RIGHT, "(x @ self.v) * (x @ self.u).tanh()", LAYERS, OWN.format("20, 12")
    )
    assert result.verdict == "correct", result.summary
    assert "`a.weight` as `v`" in result.summary


def test_a_bias_that_starts_at_zero_is_not_left_paired_with_another_of_zeros(run_trial):
    init = "self.a, self.shift = nn.Linear(20, 12), nn.Parameter(torch.zeros(12))"
    own = "self.w, self.b = nn.Parameter(torch.randn(12, 20)), nn.Parameter(torch.zeros(12))"
    right, forward = "self.a(x).tanh() + self.shift", "F.linear(x, self.w, self.b).tanh()"
    result = judge(run_trial, right, forward, init, own)
    assert result.verdict == "correct", result.summary
    assert "`a.bias` as `b`" in result.summary
    assert "`shift`, so these were only checked at their initial values" in result.summary


def test_no_pairing_makes_a_wrong_kernel_right(run_trial):
    wrong = "F.linear(x, self.u) * F.linear(x, self.v).sin()"
    result = check_wrong(run_trial, RIGHT, wrong, LAYERS, OWN.format("12, 20"))
    assert "`a.weight`" in result.summary


def test_a_weight_that_the_kernel_lacks_is_called_missing(run_trial):
    right, own = "self.a(x)", "self.a = nn.Linear(20, 12, bias=False)"
    result = check_wrong(run_trial, right, right, "self.a = nn.Linear(20, 12)", own)
    assert "`a.bias`" in message_of(result, "unmatched_parameters")
    assert "They are missing" in message_of(result, "unmatched_parameters")


def test_a_bias_that_only_the_kernel_has_is_named(run_trial):
    right, init = "self.a(x).tanh()", "self.a = nn.Linear(20, 12, bias=False)"
    result = check_wrong(run_trial, right, right, init, "self.a = nn.Linear(20, 12)")
    assert errors(result)[0] == "extra_parameter"
    assert "`a.bias`" in result.findings[0].message
