import copy
import io

import pytest
import torch
from torch import nn

import kernelproof
from tests.service.whole_model.models import (
    Function,
    add_package,
    draw_ids,
    keep,
    keep_references,
    make_model,
)

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def kept(folder):
    add_package(
        folder, "add_norm", accepts="inputs[0].dtype == torch.float32 and len(inputs[0]) < 5"
    )
    add_package(folder, "silu_mul")
    keep(folder, "add_norm", "silu_mul")
    return folder


def test_kernels_run_at_other_sizes_are_reported_and_can_be_undone(kept):
    model, original = make_model(1), make_model(1)
    applied = kernelproof.apply(model, kept)
    for ids in (draw_ids(), draw_ids(3, 7), draw_ids(1, 1), draw_ids(6, 9)):
        assert model(ids).equal(original(ids))
    norm = applied.kernels["add_norm"]
    assert (norm.calls, norm.fallback_calls, applied.kernels["silu_mul"].calls) == (9, 3, 12)
    assert norm.modules == ["blocks.0", "blocks.1", "blocks.2"]
    assert "blocks.0 and 2 more" in str(applied) and "not verified for this call" in str(applied)
    with pytest.raises(ValueError, match=r"Call undo\(\)"):
        kernelproof.apply(model, kept)
    applied.undo()
    assert model(ids).equal(original(ids)) and applied.kernels["silu_mul"].calls == 12
    assert not any("forward" in vars(module) for module in model.modules())


def test_the_kernel_s_result_is_what_the_model_uses(folder):
    add_package(folder, "add_norm", "return torch.full_like(inputs[0], 7)")
    keep(folder, "add_norm")
    with kernelproof.apply(model := make_model(), folder):
        assert (model(draw_ids()) == 7).all()


def test_weights_stay_shared_and_the_model_can_be_moved_copied_and_hooked(kept):
    model, other, ids = make_model(1), make_model(2), draw_ids()
    with kernelproof.apply(model, kept) as applied:
        model(ids)
        model.load_state_dict(other.state_dict())
        assert model(ids).equal(other(ids)) and applied.kernels["add_norm"].calls == 6
        twin = copy.deepcopy(model)
        twin.embedding.weight.zero_()
        assert not twin(ids).equal(model(ids))
        torch.save(model.state_dict(), io.BytesIO())
        with model.blocks[2].norm.register_forward_hook(lambda *call: call[2] + 1):
            assert model(ids).equal(other(ids) + 1)
        assert model.double()(ids).equal(other.double()(ids))


def test_a_setting_that_changes_later_takes_the_original_path(kept):
    model, original, ids = make_model(), make_model(), draw_ids()
    with kernelproof.apply(model, kept) as applied:
        model(ids)
        model.blocks[1].norm.eps = original.blocks[1].norm.eps = 0.5
        assert model(ids).equal(original(ids))
    assert applied.kernels["add_norm"].calls == 3 + 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.half(), r"embedding.weight was float32\[50, 32\], and is now float16"),
        (lambda model: model.blocks.append(nn.ReLU()), "blocks.3 was absent"),
        (
            lambda model: setattr(model.blocks[0], "norm", nn.Tanh()),
            r"was Norm\(\), and is now Tanh",
        ),
    ],
)
def test_a_changed_model_is_refused(kept, change, message):
    change(model := make_model())
    with pytest.raises(kernelproof.FolderError, match=message):
        kernelproof.apply(model, kept)


def test_only_what_passed_the_gate_is_applied(folder):
    model = make_model()
    with pytest.raises(kernelproof.FolderError, match="Cannot read"):
        kernelproof.apply(model, folder / "add_norm")
    add_package(folder, "add_norm")
    with pytest.raises(kernelproof.FolderError, match="through the last gate"):
        kernelproof.apply(model, folder)
    keep(folder)
    assert "nothing was changed" in str(kernelproof.apply(model, folder))
    assert "forward" not in vars(model)
    keep(folder, "add_norm")
    add_package(folder, "add_norm", "return inputs[0]")
    with pytest.raises(kernelproof.FolderError, match="has changed since the gate"):
        kernelproof.apply(model, folder)
    (folder / "result.json").write_text("{")
    with pytest.raises(kernelproof.FolderError, match="damaged"):
        kernelproof.apply(model, folder)


def test_torch_compile_traces_the_original_model(kept):
    model, ids = make_model(), draw_ids()
    expected = model(ids)
    with kernelproof.apply(model, kept):
        assert torch.compile(model, backend="eager", fullgraph=True)(ids).equal(expected)


def write_through_a_view(x):
    y = x.sin() * 2
    view = y.view(-1)
    z = view.cos()
    y.add_(1)
    return (view + z).tanh(), y


def write_between_reads(x):
    y = x.exp()
    x.mul_(2)
    return y + x.tanh()


def write_a_temporary(x):
    return (x + 1).relu_().mul_(x)


@pytest.mark.parametrize("function", [write_through_a_view, write_between_reads, write_a_temporary])
def test_operators_that_write_in_place_keep_their_effect(function, tmp_path):
    model, x = Function(function), torch.randn(4, 5)
    keep_references(kernelproof.analyze(model, x), tmp_path / "kernels")
    ours, theirs = x.clone(), x.clone()
    with kernelproof.apply(model, tmp_path / "kernels") as applied:
        torch.testing.assert_close((model(ours), ours), (function(theirs), theirs), rtol=0, atol=0)
    assert applied.kernels and all(kernel.calls for kernel in applied.kernels.values())


def test_the_code_around_a_module_that_must_not_be_traced_gets_kernels(tmp_path):
    class Wary(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Function(lambda x: x.sin() * 2)

        def forward(self, x):
            return self.inner(x + 1 if torch.compiler.is_compiling() else x)

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.wary = Wary()

        def forward(self, x):
            return self.wary(x).exp().sum()

    model, x = Outer(), torch.randn(8)
    analysis, before = kernelproof.analyze(model, x), model(x)
    assert sorted(spot.roots for spot in analysis.hot_spots) == [[""], ["wary.inner"]]
    assert [each.what for each in analysis.skipped] == ["The code of Wary between its submodules"]
    keep_references(analysis, tmp_path / "kernels")
    with kernelproof.apply(model, tmp_path / "kernels") as applied:
        assert model(x).equal(before) and copy.deepcopy(model)(x).equal(before)
        assert [kernel.calls for kernel in applied.kernels.values()] == [1, 1]
        whole = torch.compile(model, backend="eager", fullgraph=True)
        assert whole(x).equal(((x + 1).sin() * 2).exp().sum())
    assert not any("forward" in vars(module) for module in model.modules())
