"""Generated kernels are judged like any other: C++ for the CPU, and Triton for a GPU."""

import ast
import functools
import threading

import pytest
import torch
from safetensors.torch import save

from kernelproof_sandbox.common.setups import JudgeSetup
from kernelproof_sandbox.devices import EMULATED_DEVICE
from kernelproof_sandbox.isolation.policy import Limits
from kernelproof_sandbox.protocol import Job, Options
from kernelproof_sandbox.worker.generation import run_generator
from tests.sandbox.generator import references
from tests.sandbox.generator.references import X, problem

SLOW = pytest.mark.slow


@pytest.fixture(scope="module")
def generate(fork_server):
    @functools.cache
    def generate(reference, backend, **options):
        setup = JudgeSetup("run_generate", reference, Options(**options), backend, EMULATED_DEVICE)
        result = run_generator(fork_server, Limits(), setup, {}, threading.Event())
        return {each.origin: each for each in reversed(result.generated)}

    return generate


@pytest.fixture
def judge(run_trial):
    def judge(kernel, reference, backend, **options):
        assert kernel.kernel_code, kernel.description
        device = "cpu" if backend == "cpu" else "auto"
        return run_trial(kernel.kernel_code, reference, device=device, num_checks=2, **options)

    return judge


@pytest.mark.parametrize(
    ("name", "origin", "backend"),
    [
        ("BLOCK", "library", "cpu"),
        ("BLOCK", "library", "cuda"),
        ("ATTENTION", "inductor", "cpu"),
        ("CONVOLUTION", "inductor", "cuda"),
        pytest.param("BLOCK", "inductor", "cpu", marks=SLOW),
        pytest.param("BLOCK", "inductor", "cuda", marks=SLOW),
        pytest.param("ATTENTION", "inductor", "cuda", marks=SLOW),
        pytest.param("CONVOLUTION", "inductor", "cpu", marks=SLOW),
        pytest.param("ROPE", "library", "cuda", marks=SLOW),
    ],
)
@pytest.mark.extra
def test_a_generated_kernel_is_correct_and_stands_alone(generate, judge, name, origin, backend):
    reference = getattr(references, name)
    kernel = generate(reference, backend)[origin]
    result = judge(kernel, reference, backend)
    assert result.verdict == "correct", result.summary
    code = ast.unparse(ast.parse(kernel.kernel_code).body[1:])  # without its docstring
    assert not any(word in code for word in ("_inductor", "torch.compile", "kernelproof"))


def test_the_library_finds_each_of_its_operators(generate):
    description = generate(references.BLOCK, "cuda")["library"].description
    for kernel in ("norm", "activate", "rope", "softmax", "cross_entropy"):
        assert kernel in description


@SLOW
@pytest.mark.parametrize("origin", ["library", "inductor"])
def test_gradients_agree(generate, judge, origin):
    kernel = generate(references.RMS_NORM, "cuda", backward=True)[origin]
    result = judge(kernel, references.RMS_NORM, "cuda", backward=True)
    assert result.verdict == "correct", result.summary


@pytest.mark.extra
def test_the_gradient_of_a_loss_is_the_only_tensor_as_large_as_its_logits(generate, judge):
    inputs = "[torch.randn(6, 50), torch.tensor([3, -100, 49, 0, 7, 7])]"
    reference = problem("x, y: return F.cross_entropy(x, y)", inputs)
    kernel = generate(reference, "cuda", backward=True)["inductor"]
    assert kernel.kernel_code.count("empty_strided((6, 50)") == 1
    result = judge(kernel, reference, "cuda", backward=True)
    assert result.verdict == "correct", result.summary


@pytest.mark.extra
def test_a_backward_pass_that_only_hands_on_gradients_needs_no_kernel(generate, judge):
    reference = problem("x, y: return x + y", f"[{X}, {X}]")
    kernel = generate(reference, "cuda", backward=True)["inductor"]
    result = judge(kernel, reference, "cuda", backward=True)
    assert result.verdict == "correct", result.summary


@pytest.mark.parametrize(
    ("product", "inputs", "backward"),
    [
        ("F.linear(x, y)", [(2, 65, 128), (131, 128)], False),
        pytest.param("F.linear(x, y, y[:, 0])", [(130, 129), (131, 129)], False, marks=SLOW),
        pytest.param("F.linear(x, y)", [(130, 128), (131, 128)], True, marks=SLOW),
    ],
)
@pytest.mark.extra
def test_a_product_with_unaligned_rows_is_padded(generate, judge, product, inputs, backward):
    drawn = f"[torch.randn(shape).half() for shape in {inputs}]"
    reference = problem(f"x, y: return {product}", drawn)
    kernel = generate(reference, "cuda", backward=backward)["inductor"]
    assert "(130, 136)" in kernel.kernel_code
    result = judge(kernel, reference, "cuda", backward=backward)
    assert result.verdict == "correct", result.summary


@pytest.mark.parametrize(
    "ranges", ["", pytest.param("SIZE_RANGES = {'tokens': (2, 9)}", marks=SLOW)]
)
@pytest.mark.extra
def test_listed_sizes_are_compiled_in_and_ranges_are_not(generate, judge, ranges):
    reference = problem("x: return x - x.mean(-1, keepdim=True)", "[torch.randn(4, tokens)]")
    reference += f"\n{ranges}\ndef get_shapes():\n    return [{{'tokens': 5}}, {{'tokens': 8}}]\n"
    kernel = generate(reference, "cuda")["inductor"]
    assert ("KS0: tl.constexpr" in kernel.kernel_code) == (not ranges)
    result = judge(kernel, reference, "cuda")
    assert result.verdict == "correct", result.summary


@pytest.mark.parametrize("parts", ["[empty, x]", "[x]"])
@pytest.mark.parametrize("order", [(0, 2, 1, 3), (0, 3, 1, 2)])
@pytest.mark.extra
def test_a_concatenation_has_pytorchs_layout(generate, parts, order):
    drawn = f"[torch.empty(0), torch.randn(2, 3, 4, 5).permute{order}]"
    reference = problem(f"empty, x: return torch.cat({parts}, 2) + 1", drawn)
    exec(reference, module := {})
    expected = module["Model"]()(*module["get_inputs"]())
    kernel = generate(reference, "cuda")["inductor"]
    assert f"empty_strided({tuple(expected.shape)}, {expected.stride()}" in kernel.kernel_code


def test_a_backward_pass_without_gradients_is_named_as_the_cause(generate):
    kernel = generate(problem("x: return x > 0", f"[{X}]"), "cuda", backward=True)["inductor"]
    assert "no output has a gradient" in kernel.description


@pytest.mark.parametrize(
    ("step", "stays"),
    [
        ("F.dropout(x + y, 0.1, False).to(x.device).to(x.dtype)", False),
        ("F.dropout(x + y, 0.1, True)", True),
        ("(x + y).to(x.dtype, copy=True).relu_()", True),
    ],
)
def test_steps_that_do_nothing_are_left_out_of_a_library_kernel(generate, step, stays):
    reference = problem(f"x, y: return F.layer_norm({step}, x.shape[-1:])", f"[{X}, {X}]")
    code = generate(reference, "cuda", mode="train")["library"].kernel_code
    assert ("aten.dropout" in code or "aten.to" in code) == stays
    assert ("aten.add" in code) == stays


def test_an_operator_that_only_resembles_one_of_the_library_is_not_replaced(generate):
    reference = problem("x: return x * torch.rsqrt(x.abs().mean(-1, keepdim=True))", f"[{X}]")
    assert generate(reference, "cpu")["library"].kernel_code is None


def test_control_flow_that_depends_on_values_gives_no_kernel_and_a_reason(generate):
    kernels = generate(problem("x: return x + 1 if x.sum() > 0 else x - 1", f"[{X}]"), "cpu")
    assert [each.kernel_code for each in kernels.values()] == [None, None]
    assert all(each.description.startswith("No kernel") for each in kernels.values())


def test_a_problem_with_real_tensors_gets_a_kernel(executor):
    labels = "load_file(Path(__file__).with_name('real.safetensors'))['labels']"
    imports = "from pathlib import Path\nfrom safetensors.torch import load_file\n"
    inputs = f"[torch.randn(3, 40), {labels}]"
    reference = imports + problem("x, y: return F.cross_entropy(x, y)", inputs)
    files = {"real.safetensors": save({"labels": torch.tensor([3, -100, 39])})}
    job = Job("run_generate", "", reference, Options(device="cpu"), tensor_files=files)
    result = executor.run(job, lambda *_: None, threading.Event())
    assert [bool(each.kernel_code) for each in result.generated] == [True, True], result.summary
