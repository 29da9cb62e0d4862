"""Whose fault a failed emulated build is."""

import threading
from dataclasses import replace

import pytest
import torch

from kernelproof_sandbox import languages
from kernelproof_sandbox.build.builder import Builder
from kernelproof_sandbox.build.request import Diagnostic, Target
from kernelproof_sandbox.build.toolchain import find_cuda
from kernelproof_sandbox.common.source_map import SourceLine
from kernelproof_sandbox.languages.cuda.emulator import emulated_build, missing_features
from kernelproof_sandbox.languages.cuda.request import ExtensionRequest
from tests.sandbox.languages.cuda.building import place_of
from tests.sandbox.languages.cuda.emulator.forking import emulate, in_fork, load
from tests.sandbox.languages.cuda.emulator.sources import request_for

needs_nvcc = pytest.mark.skipif(not find_cuda(), reason="needs nvcc")


def extension(device="", host="", before="", **more):
    """`device` is on line 3, and `host` on line 6."""
    source = f"""{before}
__global__ void twice(float* x) {{
  {device}; x[threadIdx.x] *= 2;
}}
void run(torch::Tensor x) {{
  {host}; twice<<<1, x.numel()>>>(x.data_ptr<float>());
}}"""
    return request_for("twice", source, **more)


def run(outcome):
    kernels, emulator = emulate(outcome)
    x = torch.arange(3.0)
    kernels.run(x)
    return x.tolist(), emulator.take_faults()


@pytest.fixture
def without_nvcc(cache_dir, fork_server, monkeypatch, request):
    """The toolchain is the usual one, so that its prepared headers serve."""
    monkeypatch.setattr(emulated_build, "_nvcc_works", lambda _: False)
    builds = Builder(cache_dir, fork_server, languages.known())

    def build(wanted):
        marked = replace(wanted, cpp_sources=[*wanted.cpp_sources, "// without nvcc"])
        return builds.build(
            marked.to_compile_request(), Target("9.0", True), threading.Event(), lambda _: None
        )

    return build


@needs_nvcc
def test_a_feature_that_nvcc_accepts_is_unsupported_and_named(build):
    outcome = build(extension('asm volatile("mov.f32 %0, %0;" : "+f"(x[0]))'))
    assert outcome.status == "unsupported"
    assert "inline PTX" in outcome.diagnostics[0].message
    assert place_of(outcome.diagnostics[0]) == SourceLine("cuda", 3)


@needs_nvcc
def test_every_feature_that_is_missing_is_named_at_once(build):
    device = 'cooperative_groups::this_cluster().sync(); asm("exit;") /* not cub */'
    before = "#include <cooperative_groups.h>"
    outcome = build(extension(device, "cudaLaunchAttribute attribute", before))
    message = outcome.diagnostics[0].message
    assert "thread block clusters" in message and "inline PTX" in message and "CUB" not in message


@needs_nvcc
def test_any_other_gap_is_not_the_kernels_fault(build):
    outcome = build(extension("x[0] = __fadd_rd(x[0], 1)"))
    assert (outcome.status, place_of(outcome.diagnostics[0])) == (
        "unsupported",
        SourceLine("cuda", 3),
    )
    assert "nvcc accepts it" in outcome.diagnostics[0].message


@needs_nvcc
@pytest.mark.parametrize(
    ("request_", "said"),
    [
        (extension("x[0] = on_host()", before="float on_host() { return 1; }"), "__host__"),
        (extension("__shared__ volatile float big[20000]; x[0] = big[threadIdx.x]"), "shared"),
    ],
)
def test_what_only_nvcc_rejects_fails(build, request_, said):
    outcome = build(request_)
    assert outcome.status == "failed"
    assert said in outcome.diagnostics[0].message


@pytest.mark.parametrize(
    ("request_", "feature"),
    [
        (extension(host="cublasHandle_t handle", before="#include <cublas_v2.h>"), "cuBLAS"),
        (extension("nvcuda::wmma::fragment<> f", before="#include <mma.h>"), "tensor cores"),
        (extension("cub::BlockReduce<float, 32> r", before="#include <cub/cub.cuh>"), "CUB"),
        (extension(host="curandGenerator_t g", before="#include <curand.h>"), "cuRAND's host API"),
    ],
)
def test_libraries_are_named(without_nvcc, request_, feature):
    outcome = without_nvcc(request_)
    assert outcome.status == "unsupported"
    assert f"uses {feature}," in outcome.diagnostics[0].message


def test_unused_features_and_gpu_flags_do_no_harm(without_nvcc):
    unused = '#include <cudnn.h>\n__device__ void never() { asm("trap;"); }'
    flags = ["-O3", "--use_fast_math", "-gencode=arch=compute_90,code=sm_90", "-DSHIFT=1"]
    request = extension(
        'asm volatile("" ::: "memory"); x[threadIdx.x] += SHIFT',
        before=unused,
        extra_cuda_cflags=flags,
        extra_ldflags=["-lcudnn"],
    )
    assert in_fork(run, without_nvcc(request)) == ([2, 4, 6], [])


def test_without_nvcc_a_plain_mistake_still_fails(without_nvcc):
    outcome = without_nvcc(extension("x[0] = misspelt"))
    assert (outcome.status, place_of(outcome.diagnostics[0])) == ("failed", SourceLine("cuda", 3))


def test_without_nvcc_half_types_still_need_their_header(without_nvcc):
    source = "__global__ void convert(float* x) { x[0] = __half2float(__float2half(x[0])); }"
    options = {"with_cuda": True, "is_python_module": False, "no_implicit_headers": True}
    outcome = without_nvcc(ExtensionRequest("bare", [], [source], **options))
    assert outcome.status == "unsupported"
    assert "'__float2half' was not declared" in outcome.diagnostics[0].message


@pytest.mark.parametrize(
    ("message", "doubtful"),
    [
        ("'__fadd_rd' was not declared in this scope", True),
        ("'cudaMallocPitch' was not declared in this scope", True),
        ("'idx' was not declared in this scope; did you mean '__idx'?", False),
        ("expected ';' before 'cudaFree'", False),
    ],
)
def test_without_nvcc_names_that_cuda_may_have_get_the_benefit_of_the_doubt(message, doubtful):
    assert missing_features.may_be_missing_name(Diagnostic(message)) == doubtful


def test_accessors_and_accumulation_types(without_nvcc):
    source = """#include <ATen/AccumulateType.h>
template <class T>
__global__ void twice(torch::PackedTensorAccessor32<T, 1, torch::RestrictPtrTraits> x) {
  at::acc_type<T, true> value = x[threadIdx.x];
  x[threadIdx.x] = std::max<T>(value * 2, 1);
}
void run(torch::Tensor x) {
  twice<float><<<1, 3>>>(x.packed_accessor32<float, 1, torch::RestrictPtrTraits>());
}"""
    assert in_fork(run, without_nvcc(request_for("twice", source))) == ([1, 2, 4], [])


@pytest.mark.slow
def test_a_source_that_cannot_be_split_is_compiled_whole(without_nvcc):
    source = """template <class F> __global__ void each(F f) { f(threadIdx.x); }
void run(torch::Tensor x) {
  float* data = x.data_ptr<float>();
  each<<<1, 3>>>([=] __device__(int i) { data[i] *= 2; });
  each<<<1, 4>>>([=] __device__(int i) { data[i] += 0.0f; });
}"""
    x, [fault] = in_fork(run, without_nvcc(request_for("twice", source)))
    assert (x, fault.kind, fault.where) == ([0, 2, 4], "out_of_bounds", SourceLine("cuda", 5))


def call_add_one(outcome):
    return load(outcome).add_one(torch.zeros(1)).item()


def test_an_extension_without_cuda_code_sees_gpu_tensors_too(build):
    source = "torch::Tensor add_one(torch::Tensor x) { TORCH_CHECK(x.is_cuda()); return x + 1; }"
    outcome = build(ExtensionRequest("plain", [source], functions={"add_one": ""}))
    assert in_fork(call_add_one, outcome) == 1
