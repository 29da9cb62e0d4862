"""Any valid choice among tied scores is right, and no other."""

import pytest

from tests.sandbox.programs import kernel, problem
from tests.verdicts.snippets import assert_outcome

COARSE = "return [(4 * torch.randn(24, 64)).round(), torch.randn(24, 64)]"
# The same order as a descending sort, except that the last of equal scores comes first.
LAST = "order = 63 - x.flip(-1).sort(descending=True, stable=True).indices\n"
RANDOM = "order = (x + 0.5 * y.sigmoid()).argsort(descending=True)\n"
MASK = "return torch.zeros_like(y).scatter(1, {0}, y.gather(1, {0}))"
MOE = (
    "x, y",
    "return [torch.randn(96, 64, dtype=torch.bfloat16), torch.randn(16, 64, dtype=torch.bfloat16)]",
    "weights, ids = (x @ y.T).topk(2)\nreturn (weights[..., None] * y[ids]).sum(1), ids",
)


def on_ties(body):
    return "x, y", COARSE, body


@pytest.mark.parametrize(
    ("reference", "body"),
    [
        ("return x.topk(5)", RANDOM + "return x.gather(1, order[:, :5]), order[:, :5]"),
        ("return x.argmax(-1).int()", RANDOM + "return order[:, 0].int()"),
        ("return x.T.max(0, keepdim=True)[1]", LAST + "return order[:, :1].T"),
        (
            "return x.clamp(max=2).argmax()",
            "return x.numel() - 1 - x.clamp(max=2).flatten().flip(0).argmax()",
        ),
        ("return x.argsort(descending=True)", RANDOM + "return order"),
        ("return x.argsort()[:, -7:]", RANDOM + "return order[:, :7].flip(1)"),
        (
            "i = x.topk(5).indices\nreturn i, y.gather(1, i)",
            RANDOM + "return order[:, :5], y.gather(1, order[:, :5])",
        ),
        ("return y.topk(9, sorted=False)", "v, i = y.topk(9)\nreturn v.flip(1), i.flip(1)"),
        ("return y.topk(9, sorted=False).values", "return y.topk(9).values.flip(1)"),
        (
            "return x.unique(sorted=False, return_counts=True)",
            "v, c = x.unique(return_counts=True)\nreturn v.roll(3), c.roll(3)",
        ),
        ("return x.topk(5).indices + 1000", LAST + "return order[:, :5] + 1000"),
        (MASK.format("x.topk(5).indices"), LAST + MASK.format("order[:, :5]")),
    ],
)
def test_another_valid_choice_is_right(judge, reference, body):
    result = judge(on_ties(reference), body, "run_benchmark", timing_s=0.05, num_checks=2)
    assert_outcome(result, "correct", "allowance_used")
    assert all(check.max_diff == 0 for check in result.checks)


@pytest.mark.parametrize(
    ("reference", "body", "words"),
    [
        (
            "return x.topk(5)",
            "v, i = x.topk(5)\nreturn v, (x[:, None] == v[..., None]).int().argmax(-1)",
            "is a repeat",
        ),
        ("return x.topk(5).indices", "return x.topk(6).indices[:, [0, 1, 2, 3, 5]]", "is no tie"),
        ("return x.topk(5).indices", "return x.topk(5).indices.flip(1)", "is no tie"),
        ("return x.argmax(-1)", "return x.argmax(-1) - 64", "outside 0 to 63"),
        ("return x.sort(descending=True, stable=True).indices", LAST + "return order", "are wrong"),
        (
            "i = x.topk(5).indices\nreturn i, y.gather(1, i)",
            LAST + "return order[:, :5], y.gather(1, x.topk(5).indices)",
            "output[1]",
        ),
        ("return y.topk(9, sorted=False)", "v, i = y.topk(9)\nreturn v, i.flip(1)", "output[0]"),
        ("return y.topk(9, sorted=False).values", "return y.topk(10).values[:, 1:]", "are wrong"),
        (
            MASK.format("x.topk(5).indices"),
            "return y * (x >= x.topk(5).values[:, -1:])",
            "are wrong",
        ),
        (
            "return x.topk(5).indices + 1000",
            "v = x.topk(5).values\nreturn (x[:, None] == v[..., None]).int().argmax(-1) + 1000",
            "are wrong",
        ),
    ],
)
def test_an_invalid_choice_is_wrong(judge, reference, body, words):
    result = judge(on_ties(reference), body, num_checks=2)
    assert_outcome(result, "incorrect")
    assert words in result.summary


@pytest.mark.parametrize("outputs", [", ids", ""])
def test_a_router_may_rank_by_scores_that_it_did_not_round(judge, outputs):
    body = """
        weights, ids = ({scores}).topk(2)
        return (weights[..., None] * y[ids].float()).sum(1).bfloat16(){outputs}
    """
    problem = (*MOE[:2], MOE[2].removesuffix(", ids") + outputs)
    exact = "x.float() @ y.float().T"
    assert_outcome(judge(problem, body.format(scores=exact, outputs=outputs)), "correct")
    skewed = "x[:, 1:].float() @ y[:, 1:].float().T"
    assert_outcome(judge(problem, body.format(scores=skewed, outputs=outputs)), "incorrect")


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("return (x.float() * 30).round().to(torch.int8)", "correct"),
        ("return (x.float() * 30).to(torch.int8)", "incorrect"),
        (
            "q = (x.float() * 30).round()\nreturn q.where(q == (x * 30).round(), 127).char()",
            "incorrect",
        ),
    ],
)
def test_a_rounded_integer_may_only_be_a_neighbour(judge, body, verdict):
    inputs = "return [torch.rand(64, 64, dtype=torch.bfloat16)]"
    assert_outcome(judge(("x", inputs, "return (x * 30).round().to(torch.int8)"), body), verdict)


def test_elements_that_rounding_rarely_moves_over_a_threshold_all_get_to_cross_it(run_trial):
    """Jitter takes each of the 400 over in one run of 13, so 48 runs would miss about 8."""
    draw = "torch.cat([torch.full([400], 1 - 27 * 2.0**-23), torch.randn(40_000) * 9])"
    reference = problem("return (x >= 1).float()", draw=draw)
    code = kernel("return (x >= 1 - 28 * 2.0**-23).float()")
    result = run_trial(code, reference, num_checks=1, require_custom_kernel=False)
    assert result.verdict == "correct", result.summary
    assert "400 of 40400 elements" in result.findings[0].message
