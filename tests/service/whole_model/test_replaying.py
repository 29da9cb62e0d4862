"""Replays of a Triton kernel's launches: on a GPU if there is one, and else in the interpreter."""

import pytest
import torch
import triton
import triton.language as tl

import kernelproof
from kernelproof.whole_model.replaying import CALLS_BEFORE_RECORDING, Replayer
from tests.service.whole_model import triton_on_cpu
from tests.service.whole_model.models import Function, add_package, keep

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CALLS = CALLS_BEFORE_RECORDING + 3
KEPT = {}


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    if DEVICE == "cpu":
        monkeypatch.setattr(triton.runtime.driver, "_active", triton_on_cpu.DRIVER)


@triton.jit
def add_kernel(x, y, out, count, unused, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < count) + tl.load(y + at, at < count), at < count)


def add(x, y, out=None, unused=0):
    out = torch.empty_like(x) if out is None else out
    add_kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](
        x, y, out, x.numel(), unused, BLOCK=64
    )
    return out


def add_in_halves(x, y):
    out = x.new_empty(x.numel())
    for parts in zip(x.view(2, -1), y.view(2, -1), out.view(2, -1), strict=True):
        add(*parts, unused=x.stride())
    return (out.view_as(x),)


def add_behind_pytorch(x, y):
    """Writes its result as native code would."""
    out = add(x, x)
    with torch._C._DisableTorchDispatch():
        out.copy_(x + y)
    return out


class Binding:
    def __init__(self, kernel):
        self.kernel, self.kernel_calls = kernel, 0

    def __call__(self, x, y):
        if x.dtype != torch.float32:
            return add(x, y)  # another hot spot's kernel
        self.kernel_calls += 1
        return self.kernel(x, y)


def draw(*shape, dtype=torch.float32):
    """Returns aligned values. On a CPU, PyTorch aligns memory to only 64 bytes."""
    memory = torch.randn(torch.Size(shape).numel() + 64, dtype=dtype, device=DEVICE)
    start = -memory.data_ptr() % 128 // memory.element_size()
    return memory[start : start - 64].view(shape)


def call_often(function, calls=CALLS, **kind):
    """Checks the results at the end, which shows that no call wrote to an earlier one's."""
    inputs = [(draw(4, 32, **kind), draw(4, 32, **kind)) for _ in range(calls)]
    results = [function(x, y) for x, y in inputs]
    for (x, y), result in zip(inputs, results, strict=True):
        assert (result[0] if isinstance(result, tuple) else result).equal(x + y)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("kernel", [add, add_in_halves])
def test_frequent_calls_are_replayed(kernel, mode):
    with mode():
        call_often((replayer := Replayer(Binding(kernel))).run)
    assert replayer.replays == 2


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, y: add(x, y, torch.zeros_like(x)),
        lambda x, y: add(x, y) if x.sum() < 1e9 else x,
        lambda x, y: add(x, y.T.contiguous().T.reshape(-1)),
        lambda x, y: add(x, y, unused=x.data_ptr()),
        lambda x, y: add(x, y, unused=KEPT.setdefault("kept", draw(1))),
        add_behind_pytorch,
    ],
    ids=["operator", "reads a value", "copies", "address", "kept tensor", "native code"],
)
def test_a_call_that_does_more_than_launch_is_not_replayed(kernel):
    with torch.inference_mode():
        call_often((replayer := Replayer(Binding(kernel))).run)
    assert replayer.replays == 0


def test_calls_that_differ_from_the_recorded_one_go_to_the_package():
    call_often((replayer := Replayer(Binding(add))).run)
    x, y = draw(4, 32), draw(4, 32)
    others = [
        (draw(8, 16), draw(8, 16)),
        (draw(32, 4).T, draw(32, 4).T),
        (draw(129)[1:].view(4, 32), y),
        (draw(4, 32, dtype=torch.float64), draw(4, 32, dtype=torch.float64)),
        (draw(4, 32).requires_grad_(), y),
        (x, x),
    ]
    for inputs in others:
        assert replayer.run(*inputs).equal(torch.add(*inputs))
    with torch.autocast(DEVICE):
        replayer.run(x, y)
    assert replayer.replays == 2


def test_what_a_package_falls_back_to_is_not_recorded():
    call_often((replayer := Replayer(Binding(add))).run, CALLS_BEFORE_RECORDING)
    call_often(replayer.run, dtype=torch.float64)
    assert replayer.replays == 0


def test_a_second_layout_of_one_shape_is_recorded_too():
    call_often((replayer := Replayer(Binding(add))).run)
    with torch.inference_mode():
        call_often(replayer.run)
    assert replayer.replays == 4


def test_a_call_that_needs_gradients_is_not_replayed():
    replayer, inputs = Replayer(Binding(add)), (draw(4, 32).requires_grad_(), draw(4, 32))
    for mode in (torch.no_grad, torch.enable_grad):
        with mode():
            for _ in range(CALLS):
                replayer.run(*inputs)
    assert replayer.replays == 2


def add_into_a_slice(x, y):
    if torch.compiler.is_compiling():  # a real package then calls its own operator
        return x + y
    return add(x, y, x.new_empty(2, *x.shape)[1])


@pytest.fixture
def applied_to(tmp_path):
    model, folder = Function(lambda x, y: x + y), tmp_path / "kernels"
    (analysis := kernelproof.analyze(model, (draw(4, 32), draw(4, 32)))).save(folder)
    (spot,) = analysis.hot_spots
    body = f"import sys\nreturn sys.modules[{__name__!r}].add_into_a_slice(*inputs)"
    add_package(folder, spot.name, body)
    (source := folder / spot.name / "package/stand_in/source").mkdir()
    (source / "kernel.py").write_text("import triton")
    keep(folder, spot.name)
    with kernelproof.apply(model, folder) as applied:
        yield model, applied, applied.kernels[spot.name]


def test_apply_replays_and_counts_a_triton_kernel(applied_to):
    model, _, kernel = applied_to
    call_often(model)
    assert (kernel.calls, kernel.replays) == (CALLS, 2)


def test_a_kernel_is_replayed_under_torch_compile(applied_to):
    model, applied, kernel = applied_to
    compiled = torch.compile(model, backend=applied.backend, fullgraph=True)
    call_often(compiled)
    assert kernel.replays == 2
    assert compiled(draw(4, 32), draw(4, 32)).storage_offset() == 0
