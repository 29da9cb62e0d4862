"""Tests that the first wrong step, and a dependence on the wrong elements, are named."""

from tests.sandbox.judge.diagnosis.wrong_models import TOP, check_wrong, errors, message_of
from tests.sandbox.programs import kernel, line_of, problem

STEPS = "a = x.tanh()\nb = a.clone().{}\nreturn b.cumsum(2)"


def test_the_first_wrong_operator_is_named_with_both_lines(run_trial):
    right, wrong = STEPS.format("sin()"), STEPS.format("cos()")
    first = check_wrong(run_trial, right, wrong).findings[0]
    assert (first.code, first.line) == ("wrong_step", line_of("cos()", kernel(wrong, top=TOP)))
    assert f"the reference's sin (its line {line_of('sin()', problem(right, top=TOP))})" in (
        first.message
    )


def test_an_intermediate_that_the_reference_lacks_is_not_blamed(run_trial):
    right = "a = x.sigmoid()\nreturn a.sin()"
    wrong = "e = x.exp()\na = e / (e + 1)\nreturn a.cos()"
    assert "differs is `cos`" in message_of(check_wrong(run_trial, right, wrong), "wrong_step")


def test_a_step_is_not_blamed_for_what_an_unchecked_kernel_gave_it(run_trial):
    top = """
        import triton
        import triton.language as tl

        @triton.jit
        def add_up(x, y):
            part = tl.program_id(0)
            tl.store(y + part, tl.sum(tl.load(x + 8 * part + tl.arange(0, 8))))
    """
    right = "return x.tanh() * x.sin().mean(2, keepdim=True)"
    wrong = "s = x.new_empty(4, 6, 2)\nadd_up[(48,)](x, s)\nreturn x.tanh() * s.sum(2, True) / 16"
    result = check_wrong(run_trial, right, wrong, draw="torch.randn(4, 6, 16)", top=top)
    assert "wrong_step" not in errors(result)
    assert "The error is in `add_up`" in message_of(result, "diverging_stage")


def test_an_output_that_only_just_fails_is_not_said_to_agree(run_trial):
    result = check_wrong(run_trial, "x.tanh().exp()", "(x.tanh() + 3e-4 * x.cos()).exp()")
    assert "`exp`" not in "".join(f.message for f in result.findings if f.code == "diverging_stage")


def test_a_window_that_is_off_by_one_shows_as_a_wrong_dependence(run_trial):
    right = "x[..., :-2] * x[..., 1:-1]"
    result = check_wrong(run_trial, right, "x[..., :-2] * x[..., 2:]")
    assert errors(result)[0] == "wrong_dependence"
    assert "in the kernel, but not in the reference" in result.findings[0].message


def test_a_wrong_formula_of_the_right_elements_gets_no_cause(run_trial):
    result = check_wrong(run_trial, "x.sin()", "x.cos()")
    assert errors(result) == ["wrong_values"]
    assert "an input whose end is never read" in message_of(result, "ruled_out")
