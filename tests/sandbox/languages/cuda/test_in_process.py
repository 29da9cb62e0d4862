"""`kernelproof.load_inline` and `kernelproof.load`, in this process."""

import inspect
import random

import pytest
import torch
from torch.utils import cpp_extension

import kernelproof
from kernelproof_sandbox.build.prepared import write_files
from kernelproof_sandbox.build.toolchain import find_cuda
from kernelproof_sandbox.languages.cuda import in_process
from tests.sandbox.languages.cuda.building import read_case
from tests.sandbox.languages.cuda.compile.libraries import watching

pytestmark = pytest.mark.filterwarnings("error:Using PyTorch's own")


@pytest.fixture(autouse=True)
def empty_torch_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "torch"))


@pytest.mark.parametrize("name", ["load_inline", "load"])
def test_the_signatures_are_torchs(name):
    ours, theirs = getattr(kernelproof, name), getattr(cpp_extension, name)
    assert inspect.signature(ours) == inspect.signature(theirs)
    with pytest.raises(TypeError, match="missing a required argument"):
        ours("only_a_name")


def test_an_extension_is_built_once_and_follows_its_headers(tmp_path, capsys):
    source = '#include "factor.h"\ntorch::Tensor f(torch::Tensor x) { return x * FACTOR; }'

    def load(factor):
        (tmp_path / "factor.h").write_text(f"#define FACTOR {factor}")
        folders = [str(tmp_path)]
        module = kernelproof.load_inline(
            "scaled", source, functions="f", extra_include_paths=folders, verbose=True
        )
        return module.f(torch.ones(1)).item(), "Compiling" in capsys.readouterr().err

    # The cache outlasts the test, and other tests seed `random`.
    new = random.SystemRandom().randrange(3, 1 << 24)
    assert load(2)[0] == 2
    assert [load(new), load(new)] == [(new, True), (new, False)]


def test_an_error_names_its_file_and_line(tmp_path):
    (tmp_path / "op.cpp").write_text("#include <torch/types.h>\nint f() { return misspelt; }")
    with pytest.raises(RuntimeError, match=r"extension 'wrong':\nop.cpp:2: .*misspelt"):
        kernelproof.load("wrong", [tmp_path / "op.cpp"], is_python_module=False)


def test_what_the_sandbox_cannot_build_is_left_to_torch(tmp_path):
    (tmp_path / "op.cpp").write_text('extern "C" int answer() { return 42; }')
    with pytest.warns(UserWarning, match="PyTorch's own load.*torch's headers"):
        library = kernelproof.load("plain", [str(tmp_path / "op.cpp")], is_python_module=False)
    assert library.startswith(str(tmp_path / "torch"))


def test_a_header_that_only_the_sandbox_cannot_see_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "private.h").write_text("")
    monkeypatch.setitem(in_process._TORCH, "load_inline", lambda name, cpp_sources: "by torch")
    with pytest.warns(UserWarning, match="private.h"):
        assert kernelproof.load_inline("far", f'#include "{tmp_path}/private.h"') == "by torch"


@pytest.mark.skipif(not find_cuda(), reason="needs nvcc")
def test_several_cuda_sources_launch_their_own_kernels(tmp_path, monkeypatch, has_gpu):
    if not has_gpu:
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    write_files(tmp_path, read_case("two-sources")[2])
    names = ("bind.cpp", "scale.cu", "shift.cu")
    module = kernelproof.load("two_sources", [str(tmp_path / "csrc" / name) for name in names])
    x = torch.ones(3, device="cuda" if has_gpu else "cpu")
    with watching(module.__file__, skip=not has_gpu) as launches:
        y = module.shift(module.scale(x))

    assert len({launch.kernel for launch in launches}) == 4
    assert not has_gpu or y.tolist() == [19] * 3


@pytest.mark.slow
def test_a_kernel_that_uses_it_is_judged_like_any_other(submit):
    kernel, reference, files = read_case("header-build")
    kernel = kernel.replace("torch.utils.cpp_extension", "kernelproof")
    result = submit(kernel, reference, files=files)
    assert result.verdict == "correct", result.summary
