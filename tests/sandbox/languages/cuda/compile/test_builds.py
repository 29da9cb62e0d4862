"""The builder as the worker sees it: paths, caching, limits and the machine's own faults."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from kernelproof_sandbox import languages
from kernelproof_sandbox.build.builder import Builder
from kernelproof_sandbox.build.prepared import Recipe, RecipeCache
from kernelproof_sandbox.build.request import Target
from kernelproof_sandbox.build.session import Session
from kernelproof_sandbox.common.source_map import SourceLine
from kernelproof_sandbox.isolation.policy import Limits
from kernelproof_sandbox.languages.cuda.compile import readiness, recipes
from kernelproof_sandbox.languages.cuda.compile.main_unit import compile_main
from kernelproof_sandbox.languages.cuda.compile.recipes import HeaderOptions, make_header_recipe
from kernelproof_sandbox.languages.cuda.request import ExtensionRequest
from kernelproof_sandbox.protocol import Cancelled
from tests.sandbox.languages.cuda.building import place_of


def returning(expression, name="same_name", before="", **changes):
    source = f"{before}\nint64_t f() {{ return {expression}; }}"
    return ExtensionRequest(name, [source], functions={"f": "f"}, **changes)


def without_torch(source, **changes):
    """Takes the stock path, which is quick without torch's headers."""
    return ExtensionRequest(
        "bare", [source], is_python_module=False, no_implicit_headers=True, **changes
    )


def test_one_name_does_not_mix_up_sources_or_flags(build, load):
    requests = [returning("1"), returning("2")]
    requests += [
        returning("MY_N", extra_cflags=[f"-DMY_N={n}"], extra_ldflags=[""]) for n in (3, 4)
    ]
    outcomes = [build(request) for request in requests]
    assert [outcome.path for outcome in outcomes] == ["split"] * 4
    assert [load(outcome).f() for outcome in outcomes] == [1, 2, 3, 4]


def test_requests_at_once_build_once_and_damage_is_mended(build, load, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(build, [returning("5")] * 3))
    assert sorted(outcome.path for outcome in outcomes) == ["cached", "cached", "split"]
    outcomes[0].artifact.write_bytes(b"damaged")
    mended = build(returning("5"))
    assert mended.path == "split"
    assert load(replace(mended, artifact=shutil.copy(mended.artifact, tmp_path))).f() == 5


def test_an_edit_inside_a_kernel_recompiles_only_device_code(cuda, build, monkeypatch):
    source = "__global__ void k(int* x) { *x = 1; }\nvoid f() { k<<<1, 1>>>(nullptr); }"
    request = ExtensionRequest("edited", ["void f();"], [source], {"f": "f"}, with_cuda=True)
    first, ran, run_in = build(request), [], Session._run_in

    def record(session, folder, step):
        # A worker of another test may still be building, in a cache of its own.
        if first.artifact.is_relative_to(session.environment.cache.path("")):
            ran.append(step.outputs[0])
        return run_in(session, folder, step)

    monkeypatch.setattr(Session, "_run_in", record)
    second = build(replace(request, cuda_sources=[source.replace("= 1", "= 2")]))
    assert ran == ["device.fatbin", "library.so"]
    assert first.artifact.read_bytes() != second.artifact.read_bytes()


def test_operators_and_own_headers_need_no_module(build):
    source = """#include "own/factor.h"
        torch::Tensor scale(torch::Tensor x) {
          at::parallel_for(0, 1, 1, [&](int64_t, int64_t) { x = x * FACTOR; });
          return x;
        }
        TORCH_LIBRARY(TORCH_EXTENSION_NAME, m) { m.def("scale", scale); }"""
    headers = {"own/factor.h": "constexpr int FACTOR = 3;"}
    outcome = build(
        ExtensionRequest("built_ops", [source], is_python_module=False, headers=headers)
    )
    assert (outcome.status, outcome.path) == ("built", "split")
    torch.ops.load_library(outcome.artifact)
    assert torch.ops.built_ops.scale(torch.ones(1)).item() == 3


def test_what_only_gcc_accepts_still_builds(build, load):
    outcome = build(returning("__builtin_has_attribute(f, cold) + 6"))
    assert (outcome.path, load(outcome).f()) == ("split", 6)


@pytest.mark.slow
def test_openmp_and_native_code_take_the_split_path(build, load):
    before = """#include <omp.h>
        int team() {
          int size = 0;
          #pragma omp parallel num_threads(3)
          size = omp_get_num_threads();
          return size;
        }"""
    flags = ["-O3", "-fopenmp", "-march=native"]
    outcome = build(returning("team()", before=before, extra_cflags=flags))
    assert (outcome.path, load(outcome).f()) == ("split", 3)


@pytest.mark.slow
def test_unusual_bindings_get_the_real_pybind11(build, load):
    source = "std::map<int, int> f(torch::Tensor x) { return {{1, torch::nn::ReLU()(x).dim()}}; }"
    outcome = build(ExtensionRequest("unusual", [source], functions={"f": "f"}))
    assert (outcome.path, load(outcome).f(torch.ones(2, 2))) == ("split", {1: 2})


def test_the_stock_path_records_its_reason_and_finds_link_errors(build):
    built = build(without_torch("int g() { return 1; }"))
    assert (built.status, built.path) == ("built", "stock")
    assert built.fallback_reason == "none of its sources has torch's headers"
    sources = {"h.cpp": "int g(); int h = g();", "g.cpp": "int g() { return 1; }"}
    several = build(without_torch("", sources=sources))
    assert (several.status, several.path) == ("built", "stock")
    unlinked = build(without_torch("\nint g(); int h() { return g(); }"))
    assert unlinked.status == "failed"
    assert unlinked.diagnostics[0].message == "undefined symbol: g()"
    assert place_of(unlinked.diagnostics[0]) == SourceLine("cpp", 2)


def test_a_kernels_failure_is_cached(build):
    first, second = (build(without_torch("int x = ;")) for _ in range(2))
    assert (first.status, first.path) == ("failed", "stock")
    assert (second.status, second.path, second.diagnostics) == (
        "failed",
        "cached",
        first.diagnostics,
    )


def test_a_compiler_cannot_read_the_cache(build):
    entry = build(returning("7")).artifact.with_name("record.json")
    outcome = build(without_torch(f'#include "{entry}"'))
    assert entry.exists()
    assert outcome.status == "failed"
    assert "same_name" not in outcome.log


ENDLESS = (
    "template <int N, int P> struct T : T<N - 1, P * 2 % 99991>, T<N - 1, (P * 2 + 1) % 99991> {};"
)
ENDLESS += "template <int P> struct T<0, P> {}; T<800, 1> t;"


def test_an_endless_build_times_out_or_is_cancelled(build, new_builds, arch):
    builds = new_builds()
    assert build(returning("8"), builds=builds).status == "built"
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        builds.build(
            without_torch(ENDLESS).to_compile_request(),
            Target(arch),
            cancel,
            lambda _: cancel.set(),
        )
    builds._environment = replace(builds._environment, deadline_s=1)
    assert build(without_torch(ENDLESS), builds=builds).status == "timeout"


def test_the_workers_limits_bind_a_compiler(build, new_builds):
    builds = new_builds(limits=Limits(disk_bytes=20 << 20))
    outcome = build(returning("big[1]", before="char big[30 << 20] = {1};"), builds=builds)
    assert outcome.status == "failed"
    assert "limit on disk" in outcome.diagnostics[0].message


def test_a_full_disk_is_named_and_not_remembered(build, monkeypatch):
    def copy_to_a_full_disk(*_):
        Path("/dev/full").write_text("library")

    with monkeypatch.context() as patch:
        patch.setattr("kernelproof_sandbox.build.session.copy_out", copy_to_a_full_disk)
        outcome = build(without_torch("int full;"))
    assert outcome.status == "broken"
    assert re.fullmatch("The disk that holds /.* is full.", outcome.diagnostics[0].message)
    assert build(without_torch("int full;")).status == "built"


def test_an_error_does_not_wait_for_the_other_parts(cuda, build):
    source = "__global__ void k() { misspelt; }"
    outcome = build(ExtensionRequest("m", [ENDLESS], [source], with_cuda=True))
    assert (outcome.status, place_of(outcome.diagnostics[0])) == ("failed", SourceLine("cuda", 1))


def test_an_error_in_the_cpp_sources_saves_a_doubtful_kernel_the_stock_build(cuda, build):
    source = "__managed__ int count; __global__ void k() { count++; }"
    outcome = build(
        ExtensionRequest("m", ["int f() { return misspelt; }"], [source], with_cuda=True)
    )
    assert (outcome.status, outcome.path) == ("failed", "split")
    assert place_of(outcome.diagnostics[0]) == SourceLine("cpp", 1)


def test_gccs_header_comes_with_its_templates_instantiated(toolchain, cache_dir, fork_server):
    if toolchain.cxx.is_clang:
        pytest.skip("needs g++")
    session = Builder(cache_dir, fork_server, languages.known()).session(
        Target(""), threading.Event(), print
    )
    recipe = make_header_recipe(toolchain, toolchain.cxx, HeaderOptions(toolchain.torch.standard))
    folder = session.prepare(recipe)
    assert (folder / "probe.o").exists(), (folder / "plugin.log").read_text()


def test_gccs_header_brings_no_code_into_a_file_that_uses_none(toolchain, cache_dir, fork_server):
    if toolchain.cxx.is_clang:
        pytest.skip("needs g++")
    session = Builder(cache_dir, fork_server, languages.known()).session(
        Target(""), threading.Event(), print
    )
    session.use_clang = False
    built = compile_main(session, ExtensionRequest("m", ["int one() { return 1; }"]))
    names = [symbol.demangled for symbol in built.symbols.values()]
    assert "one()" in names
    assert not [name for name in names if "IValue" in name]


def test_a_missing_compiler_is_the_machines_fault_and_not_remembered(
    build, new_builds, monkeypatch
):
    builds = new_builds()
    with monkeypatch.context() as patch:
        patch.setenv("CXX", "/missing/c++")
        outcome = build(returning("9"), builds=builds)
        assert outcome.status == "broken"
        assert "/missing/c++" in outcome.diagnostics[0].message
        assert [(each.works, each.required) for each in builds.capabilities()] == [(False, True)]
    assert build(returning("9"), builds=builds).status == "built"
    assert builds.versions()["torch"] == torch.__version__


def test_an_architecture_that_nvcc_lacks_is_the_machines_fault(cuda, new_builds):
    request = ExtensionRequest("m", [""], ["int x;"], with_cuda=True)
    outcome = new_builds().build(
        request.to_compile_request(), Target("3.0"), threading.Event(), print
    )
    assert outcome.status == "broken"
    assert "compute capability 3.0" in outcome.diagnostics[0].message


def test_a_torch_without_cuda_builds_no_cuda(new_builds, toolchain, monkeypatch, build):
    cpu_only = replace(toolchain, torch=replace(toolchain.torch, cuda=None))
    monkeypatch.setattr("kernelproof_sandbox.build.builder.find_toolchain", lambda: cpu_only)
    outcome = build(ExtensionRequest("m", [""], ["int x;"], with_cuda=True), builds=new_builds())
    assert outcome.status == "unsupported"
    assert "without CUDA" in outcome.diagnostics[0].message


def test_the_native_architecture_has_the_targets_instructions(cuda, build, arch):
    source = f"""__global__ void k() {{
        #ifdef __CUDA_ARCH__
        static_assert(__CUDA_ARCH__ == {arch.replace(".", "")}0);
        #endif
        }}"""
    options = {"extra_cuda_cflags": ["-arch=native"], "with_cuda": True, "is_python_module": False}
    outcome = build(ExtensionRequest("native", [], [source], **options))
    assert (outcome.status, outcome.path) == ("built", "split"), outcome


def test_an_unknown_torch_gets_the_stock_build_and_a_note(
    new_builds, toolchain, monkeypatch, build
):
    unknown = replace(toolchain, torch=replace(toolchain.torch, is_known=False))
    monkeypatch.setattr("kernelproof_sandbox.build.builder.find_toolchain", lambda: unknown)
    # Without torch's headers, the stock build of the self-test takes a moment instead of a minute.
    monkeypatch.setattr(readiness, "make_known_good", lambda _: without_torch("int good;"))
    builds = new_builds()
    outcome = build(without_torch("int one;"), builds=builds)
    assert (outcome.status, outcome.path) == ("built", "stock")
    assert f"load_inline of PyTorch {torch.__version__}" in outcome.fallback_reason
    [row] = [each for each in builds.capabilities() if each.name == "split build"]
    assert not (row.works or row.required)


def test_a_cached_library_gets_back_the_prepared_one_that_it_links_to(
    build, new_builds, toolchain, tmp_path, monkeypatch
):
    """A small recipe stands for the bindings, which other tests are using."""
    builds = new_builds()
    assert build(returning("10"), builds=builds).status == "built"
    own = RecipeCache(tmp_path / "prepared", str, 1 << 20, 1)
    builds._environment = replace(builds._environment, prepared=own)
    small = Recipe("bindings", {}, [["sh", "-c", "echo code > lib.so; sleep 0.02"]], ["lib.so"])
    monkeypatch.setattr(recipes, "make_bindings_recipe", lambda _: small)
    (library := own.get(small) / "lib.so").write_bytes(bytes(5))
    assert build(returning("10"), builds=builds).path == "cached"
    assert library.read_text() == "code\n"
