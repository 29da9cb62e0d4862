"""A kernel with its own random numbers is compared with the reference as a distribution."""

import pytest

from tests.verdicts.snippets import assert_outcome, list_codes

DROPOUT = ("x", "return [torch.randn(32, 128)]", "return F.dropout(x, 0.1, self.training)")
NOISE = ("x", "return [torch.randn(32, 128)]", "return x + 0.5 * torch.randn_like(x)")
SAMPLE = ("x", "return [2 * torch.randn(64, 2000)]", "return torch.multinomial(x.softmax(-1), 1)")
GUMBEL = (
    *SAMPLE[:2],
    "p = x.softmax(-1)\nreturn p.div_(torch.empty_like(p).exponential_()).argmax(-1, True)",
)
TOP_K = (
    *SAMPLE[:2],
    "x = x.masked_fill(x < x.topk(20).values[:, -1:], -torch.inf)\n" + SAMPLE[2],
)
WITH_MASK = (*DROPOUT[:2], "keep = torch.rand_like(x) > 0.1\nreturn x * keep / 0.9, keep")
# Drawing one more number first gives the kernel another stream.
OWN = "torch.rand(5000, device=x.device)\n"
KEEP = OWN + "keep = torch.rand({shape}, device=x.device) > {rate}\nreturn x * keep / {scale}"
ARGMAX = (
    OWN + "return ({logits} - (-torch.rand({shape}, device=x.device).log()).log()).argmax(-1, True)"
)


def dropout(shape="x.shape", rate=0.1, scale=0.9):
    return KEEP.format(shape=shape, rate=rate, scale=scale)


def sample(logits="x", shape="x.shape"):
    return ARGMAX.format(logits=logits, shape=shape)


@pytest.mark.parametrize(
    ("problem", "body"),
    [
        (DROPOUT, dropout()),
        (DROPOUT, dropout(rate=26 / 256)),  # a rate in 8 bits, as FlashAttention has
        (NOISE, OWN + "return torch.normal(x, 0.5)"),
        (SAMPLE, sample()),
        (GUMBEL, OWN + SAMPLE[2]),
        (WITH_MASK, OWN + WITH_MASK[2]),
    ],
)
def test_the_same_distribution_is_right(judge, problem, body):
    result = judge(problem, body, "run_benchmark", mode="train", num_checks=2, timing_s=0.05)
    assert_outcome(result, "correct", "compared_as_distribution")
    assert "once in a million" in result.summary


def test_each_timed_call_has_a_seed_of_its_own(judge):
    """The test of timed calls needs independent draws. Repeated ones would reject right kernels."""
    body = (
        "seen = self.__dict__.setdefault('seen', [])\n"
        "seen.append(torch.initial_seed())\n"
        "assert len(seen) < 100 or seen[-30:].count(seen[-1]) < 5, 'a seed came again'\n"
    )
    options = {"mode": "train", "num_checks": 1, "timing_s": 0.3}
    result = judge(DROPOUT, body + dropout(), "run_benchmark", **options)
    assert_outcome(result, "correct", "compared_as_distribution")


@pytest.mark.parametrize(
    ("problem", "body"),
    [
        (DROPOUT, dropout(scale=1)),
        (DROPOUT, dropout(scale=0.88)),
        (DROPOUT, dropout(rate=0.12, scale=0.88)),
        (DROPOUT, dropout(shape="128")),  # one mask for all rows
        (
            DROPOUT,
            OWN + "return x * (torch.rand(2, 128, device=x.device) > 0.1).repeat(16, 1) / 0.9",
        ),
        (DROPOUT, dropout() + " * (torch.arange(4096, device=x.device) < 4095).view(32, 128)"),
        (DROPOUT, "torch.manual_seed(7)\n" + dropout()),
        (DROPOUT, "return x + 0"),
        (NOISE, OWN + "return torch.normal(x, 0.53)"),
        (NOISE, OWN + "return x + 3**0.5 * (torch.rand_like(x) - 0.5)"),  # the same variance
        (SAMPLE, sample("x / 1.1")),
        (GUMBEL, sample("x * 1.1")),
        (SAMPLE, "return x.argmax(-1, True)"),
        (SAMPLE, sample() + " + 1"),
        (TOP_K, sample("x.masked_fill(x < x.topk(25).values[:, -1:], -torch.inf)")),
        (WITH_MASK, dropout() + ", torch.rand_like(x) > 0.1"),  # not the mask that was used
    ],
)
def test_another_distribution_is_wrong(judge, problem, body):
    result = judge(problem, body, mode="train", num_checks=1)
    assert_outcome(result, "incorrect", "wrong_distribution")


def test_the_references_own_draws_are_compared_exactly(judge):
    right = judge(NOISE, "return torch.add(x, torch.randn_like(x), alpha=0.5)")
    assert_outcome(right, "correct")
    assert "compared_as_distribution" not in list_codes(right)
    assert_outcome(
        judge(NOISE, "return x + 0.502 * torch.randn_like(x)"), "incorrect", "wrong_values"
    )


@pytest.mark.parametrize(("mask", "verdict"), [("keep", "correct"), ("other", "incorrect")])
def test_the_backward_pass_must_use_the_forward_mask(judge, mask, verdict):
    body = (
        f"{OWN}keep, other = torch.rand(2, *x.shape, device=x.device) > 0.1\n"
        f"return ((x * keep).detach() + (x - x.detach()) * {mask}) / 0.9"
    )
    assert_outcome(judge(DROPOUT, body, mode="train", backward=True, num_checks=1), verdict)


def test_dropout_cannot_be_skipped_in_timed_calls(judge):
    body = "self.calls = getattr(self, 'calls', 0) + 1\nif self.calls > 100:\n    return x + 0\n"
    result = judge(DROPOUT, body + dropout(), "run_benchmark", mode="train", num_checks=1)
    assert_outcome(result, "incorrect", "wrong_when_timed")


def test_too_few_samples_give_no_verdict(judge):
    body = "import time\ntime.sleep(0.1)\n" + dropout()
    result = judge(DROPOUT, body, mode="train", timeout_s=4)
    assert_outcome(result, "no_verdict", "too_few_samples")


def test_dropout_that_was_off_is_said_to_be_untested(judge):
    assert_outcome(judge(DROPOUT, "return x + 0"), "correct", "dropout_not_tested")
    assert "dropout_not_tested" not in list_codes(judge(DROPOUT, DROPOUT[2], mode="train"))
