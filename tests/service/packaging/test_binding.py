"""Tests what a package does at run time. The kernels are plain PyTorch, so no sandbox is needed."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from kernelproof_sandbox.packaging import jobs
from kernelproof_sandbox.packaging.observation import Refusal

GATED = """
    TOKENS, WIDTH = 8, 6
    class Model(nn.Module):
        def __init__(self, width, scale=0.5, activation=torch.relu):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(width))
            self.gate, self.up = nn.Linear(width, 4, bias=False), nn.Linear(width, 4, bias=False)
            self.scale, self.activation = scale, activation
        def forward(self, x):
            x = x * self.gain
            return self.activation(self.gate(x)) * self.up(x) * self.scale
    def get_inputs():
        return [torch.randn(TOKENS, WIDTH)]
    def get_init_inputs():
        return [WIDTH]
"""
KERNEL = """
    class ModelNew(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.gamma = nn.Parameter(torch.ones(width))
            a, b = nn.Linear(width, 4, bias=False), nn.Linear(width, 4, bias=False)
            {}
        def forward(self, x):
            gate, up = ((x * self.gamma) @ {}).chunk(2, -1)
            return gate.relu() * up * 0.5
"""
RENAMED = KERNEL.format("self.a, self.b = a, b", "torch.cat([self.a.weight, self.b.weight]).t()")
FUSED = KERNEL.format(
    "self.register_buffer('w', torch.cat([a.weight, b.weight]).detach().t().contiguous())", "self.w"
)
RESCALED = KERNEL.format("self.w = 3 * torch.cat([a.weight, b.weight]).detach().t()", "self.w / 3")
ONE_LINEAR = KERNEL.replace("a, b = nn.Linear(width, 4, bias=False), nn", "pass  # ").format(
    "self.both = nn.Linear(width, 8, bias=False)", "self.both.weight.t()"
)


@pytest.fixture(scope="module")
def gated(make_package):
    return make_package(GATED, RENAMED, backward=True, TOKENS=(2, 20, 2))


@pytest.fixture(scope="module")
def forward_only(make_package):
    return make_package(GATED, RENAMED, TOKENS=(2, 20, 2))


@pytest.fixture(autouse=True)
def without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def make_trained(package, *arguments):
    model = package.reference.Model(*arguments)
    for parameter in model.parameters():
        parameter.data.normal_()
    return model


def count(binding):
    return binding.kernel_calls, binding.fallback_calls


@pytest.mark.parametrize("kernel", [RENAMED, FUSED, RESCALED, ONE_LINEAR], ids=range(4))
def test_a_state_dict_reaches_the_kernel_however_it_keeps_its_weights(make_package, kernel):
    package = make_package(GATED, kernel)
    model, x = package.ModelNew(6), torch.randn(8, 6)
    for assign in (False, False, True):
        trained = make_trained(package, 6)
        model.load_state_dict(trained.state_dict(), assign=assign)
        assert_close(model(x), trained(x))
    model.up.weight.mul_(2)
    assert_close(model(x), package.reference.Model.forward(model, x))
    assert count(model.binding) == (4, 0)
    assert package.package.spec["derives"] == (kernel != RENAMED)


def test_a_weight_that_the_kernel_lacks_is_refused(make_package):
    kernel = RENAMED.replace("nn.Parameter(torch.ones(width))", "1.0")
    with pytest.raises(Refusal, match="no counterpart of the reference's `gain`"):
        make_package(GATED, kernel)


@pytest.mark.parametrize(
    "x",
    [torch.ones(22, 6), torch.ones(7, 6), torch.ones(0, 6), torch.ones(6, 8).t(), torch.ones(6)],
    ids=["too long", "off the step", "empty", "strided", "another rank"],
)
def test_an_unverified_input_runs_the_reference_or_raises(gated, x):
    model = gated.ModelNew(6)
    assert_close(model(x), gated.reference.Model.forward(model, x))
    assert count(model.binding) == (0, 1)
    model.binding.strict = True
    with pytest.raises(gated.UnverifiedError, match="TOKENS from 2 to 20 in steps of 2"):
        model(x)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: setattr(model, "scale", 2.0), "`scale`"),
        (lambda model: setattr(model, "up", nn.Linear(6, 4)), "`up`"),
        (lambda model: model.gate.register_forward_hook(lambda *_: None), "`gate` has a hook"),
        (lambda model: model.double(), "float64"),
    ],
)
def test_a_changed_module_does_not_run_the_kernel(gated, change, cause):
    model, x = gated.ModelNew(6), torch.randn(8, 6)
    assert model.binding.explain(x) is None
    change(model)
    assert cause in model.binding.explain(x)


def test_autocast_runs_the_reference(gated):
    model, x = gated.ModelNew(6), torch.randn(8, 6)
    with torch.no_grad(), torch.autocast("cpu"):
        assert model(x).dtype == torch.bfloat16
        assert "autocast is on" in model.binding.explain(x)
    assert (model.binding.kernel_calls, model.binding.fallback_calls) == (0, 1)


class Subclass(torch.Tensor):
    pass


def with_gradients(model, x):
    with torch.enable_grad():
        return model(x)


def under_autocast(model, x):
    with torch.autocast("cpu"):
        return model(x)


def with_a_transposed_weight(model, x):
    model.up.weight.data = model.up.weight.data.t().contiguous().t()
    return model(x)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "call",
    [
        lambda model, x: model(x[:7]),
        lambda model, x: model(x.t().contiguous().t()),
        lambda model, x: model(x.double()),
        lambda model, x: model(x.to("meta")),
        lambda model, x: model(x.to_sparse()),
        lambda model, x: model(x.as_subclass(Subclass)),
        lambda model, x: model(torch.nested.nested_tensor([*x])),
        lambda model, x: model(x.tolist()),
        lambda model, x: model(x, x),
        lambda model, x: torch.vmap(model)(x[None]),
        lambda model, x: (setattr(model, "scale", 2.0), model(x)),
        with_gradients,
        under_autocast,
        with_a_transposed_weight,
    ],
)
def test_a_verified_call_does_not_let_a_similar_one_through(forward_only, call, mode):
    model = forward_only.ModelNew(6)
    model.binding.strict = True
    with mode():
        x = torch.randn(8, 6)
        assert_close(model(x), model(x))
        with pytest.raises(forward_only.UnverifiedError):
            call(model, x)
    assert count(model.binding) == (2, 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "trace",
    [
        lambda model, x: make_fx(model)(x).code,
        lambda model, x: str(torch.jit.trace(model, x, check_trace=False).graph),
    ],
)
def test_a_trace_records_the_operator_also_after_plain_calls(forward_only, trace):
    model, x = forward_only.ModelNew(6), torch.randn(8, 6)
    model(x)
    assert forward_only.operator.namespace in trace(model, x)


def test_a_repeated_call_is_not_matched_again(forward_only, monkeypatch):
    model, sizes = forward_only.ModelNew(6), (2, 4, 6)
    for tokens in sizes:
        model(torch.randn(tokens, 6))
    monkeypatch.delattr(type(model.binding).__base__, "match")
    for tokens in sizes:
        x = torch.randn(tokens, 6)
        assert_close(model(x), forward_only.reference.Model.forward(model, x))
    assert count(model.binding) == (6, 0)


def test_other_constructor_arguments_run_the_reference(gated):
    x = torch.randn(8, 6)
    assert gated.ModelNew(width=6, scale=0.5).binding.explain(x) is None
    assert "`activation`" in gated.ModelNew(6, activation=torch.tanh).binding.explain(x)
    assert gated.ModelNew(5)(x[:, :5]).shape == (8, 4)


def test_a_live_module_shares_its_weights_and_keeps_its_own_forward(gated):
    module, x = make_trained(gated, 6), torch.randn(8, 6)
    binding = gated.bind(module, lambda x: "original")
    assert_close(binding(x), module(x))
    module.gain.data.mul_(2)
    assert_close(binding(x), module(x))
    assert binding(x[:7]) == "original"
    assert count(binding) == (2, 1)
    with pytest.raises(gated.UnverifiedError, match=r"`gain` must be a tensor of shape \[6\]"):
        gated.bind(make_trained(gated, 5))


def test_a_copy_follows_its_own_weights(gated):
    model, x = gated.ModelNew(6), torch.randn(8, 6)
    before = model(x)
    torch.save(model, file := io.BytesIO())
    for other in (
        copy.deepcopy(model),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ):
        other.up.weight.mul_(2)
        assert_close(other(x), 2 * before)
        assert count(other.binding) == (1, 0)
    assert_close(model(x), before)


@torch.enable_grad()
@pytest.mark.parametrize("way", ["eager", "operator", "unverified"])
def test_gradients_are_the_references(gated, forward_only, way):
    package = forward_only if way == "unverified" else gated
    module, x = make_trained(package, 6), torch.randn(8, 6, requires_grad=True)
    binding, leaves = package.bind(module), [x, *module.parameters()]
    actual = package.operator(*leaves) if way == "operator" else binding(x)
    assert_close(*(torch.autograd.grad(y.square().sum(), leaves) for y in (actual, module(x))))
    assert count(binding) == {"eager": (1, 0), "operator": (0, 0), "unverified": (0, 1)}[way]


@pytest.mark.slow
def test_compiled_code_keeps_the_ranges_and_the_counts(gated):
    model = gated.ModelNew(6)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for tokens in (8, 4, 20, 22, 7, 6):
        x = torch.randn(tokens, 6)
        assert_close(compiled(x), gated.reference.Model.forward(model, x))
    assert count(model.binding) == (4, 2)


def test_writes_are_declared_and_reach_a_misaligned_input(make_package):
    problem = """
        class Model(nn.Module):
            def forward(self, cache, x):
                cache.add_(x)
        def get_inputs(n=8):
            return [torch.randn(n), torch.randn(n)]
    """
    package = make_package(problem, n=(1, 9))
    assert "(Tensor(a0!) cache, Tensor x, SymInt handle=0) -> ()" in str(package.operator._schema)
    model, memory = package.ModelNew(), torch.zeros(6)
    assert model(memory[1:], torch.ones(5)) is None
    assert memory.tolist() == [0, 1, 1, 1, 1, 1]
    model(memory, torch.ones(6))
    model(memory, memory)
    model(memory, memory.view(6))
    assert count(model.binding) == (2, 2)
    torch.compile(model, fullgraph=True, backend="eager")(memory, torch.ones(6))
    assert count(model.binding) == (3, 2)


def test_a_kernels_scratch_space_never_reaches_the_caller(make_package):
    problem = """
        class Model(nn.Module):
            def forward(self, x):
                return x * 2
        def get_inputs():
            return [torch.randn(4)]
    """
    kernel = """
        OUT = torch.empty(4)
        class ModelNew(nn.Module):
            def forward(self, x):
                return OUT.copy_(x.mul_(2))
    """
    model, x = make_package(problem, kernel, overwrites_inputs=True).ModelNew(), torch.ones(4)
    first, _ = model(x), model(torch.zeros(4))
    assert (first.tolist(), x.tolist(), count(model.binding)) == ([2] * 4, [1] * 4, (2, 0))


def test_keywords_containers_integers_and_several_shapes_are_recognised(make_package):
    problem = """
        class Model(nn.Module):
            def forward(self, pair, length, *, flip=False):
                joined = torch.cat(pair, 1)
                half = pair[0][:, ::2] * length
                return {"joined": joined.flip(0) if flip else joined, "half": half}
        def get_inputs(b=2, t=6, dtype=torch.float32):
            pair = torch.ones(t, b, dtype=dtype).t(), torch.ones(b, 3, dtype=dtype)
            return {"pair": pair, "length": t + 3}
        def get_shapes():
            return [{}, {"dtype": torch.float64}]
    """
    package = make_package(problem, b=(1, 5), t=(1, 30))
    model = package.ModelNew()
    for dtype in (torch.float32, torch.float64):
        pair = torch.randn(11, 3, dtype=dtype).t(), torch.randn(3, 3, dtype=dtype)
        for length, flip in ((14, False), (15, False), (14, True)):
            expected = package.reference.Model()(pair, length, flip=flip)
            assert_close(model(pair, length=length, flip=flip), expected)
    assert count(model.binding) == (2, 4)
    shapes = [each.shape for each in package.package.calls[0].allocate(*pair, 14)]
    assert shapes == [(3, 14), (3, 6)]


def test_running_statistics_are_updated_in_the_module(make_package):
    problem = """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm = nn.BatchNorm1d(3)
            def forward(self, x):
                return self.norm(x)
        def get_inputs():
            return [torch.randn(5, 3)]
    """
    package = make_package(problem)
    model, reference, x = package.ModelNew(), package.reference.Model(), torch.randn(5, 3)
    for training in (True, True, False):
        assert_close(model.train(training)(x), reference.train(training)(x))
    assert_close(model.state_dict(), reference.state_dict())
    assert count(model.binding) == (2, 1)


def test_an_input_may_be_empty_but_a_result_may_not(make_package):
    problem = """
        class Model(nn.Module):
            def forward(self, cache, x):
                return torch.cat([cache, x])
        def get_inputs(n=8):
            return [torch.randn(0, 3), torch.randn(n, 3)]
    """
    model, x = make_package(problem, n=(1, 9)).ModelNew(), torch.randn(5, 3)
    assert_close(model(torch.empty(0, 3), x), x)
    assert len(model(x, x)) == 10
    assert count(model.binding) == (1, 1)
    with pytest.raises(Refusal, match="returns an empty tensor"):
        make_package(problem.replace("[cache, x]", "[cache]"))


def test_shapes_that_depend_on_values_are_refused(make_package):
    problem = """
        class Model(nn.Module):
            def forward(self, x):
                return x[x > 0]
        def get_inputs():
            return [torch.randn(500)]
    """
    with pytest.raises(Refusal, match="change from one draw"):
        make_package(problem)


@pytest.mark.extra
def test_a_package_for_a_slice_passes_its_own_tests(make_package):
    problem = """
        class Model(nn.Module):
            def forward(self, x):
                return x * 2
        def get_inputs():
            return [torch.randn(4, 12)[:, :4]]
    """
    assert jobs.run_tests(make_package(problem).package)["opcheck"] == "passed"


def test_kernelize_swaps_the_layer_in(make_package):
    kernels = pytest.importorskip("kernels")
    package = make_package(GATED, FUSED, hub=True)

    class Layer(package.reference.Model):
        pass

    kernels.replace_kernel_forward_from_hub(Layer, "Gated")
    hub = package.package.folder.parent / "hub"
    mapping = {"Gated": {"cpu": kernels.LocalLayerRepository(hub, layer_name="Example")}}
    model, x = nn.Sequential(Layer(6), Layer(4)), torch.randn(8, 6)
    expected = model(x)
    with kernels.use_kernel_mapping(mapping):
        kernels.kernelize(model, mode=kernels.Mode.INFERENCE, device="cpu", use_fallback=False)
    assert_close(model(x), expected)
    assert [count(layer._kernel_binding) for layer in model] == [(1, 0), (0, 1)]
