"""`run_compile` reports what ptxas says of each kernel."""

import re

import pytest

from kernelproof_sandbox.build.toolchain import find_cuda
from kernelproof_sandbox.languages.cuda.compile.resources import describe_resources
from tests.sandbox.programs import kernel, problem

SOURCE = """
namespace {
template <int N>
__global__ void __launch_bounds__(1024, 2) keep(float* x) {
  float held[N];
  #pragma unroll
  for (int i = 0; i < N; i++) held[i] = x[i * 1024 + threadIdx.x];
  __syncthreads();
  #pragma unroll
  for (int i = 0; i < N; i++) x[i * 1024 + 1023 - threadIdx.x] = held[i];
}
}
void run(torch::Tensor x) {
  keep<2><<<1, 1024>>>(x.data_ptr<float>());
  keep<64><<<1, 1024>>>(x.data_ptr<float>());
}
"""


@pytest.mark.skipif(not find_cuda(), reason="needs nvcc")
def test_registers_and_spills_are_given_for_each_kernel(run_trial):
    top = f"load_inline('keep', 'void run(torch::Tensor x);', {SOURCE!r}, functions=['run'])"
    for _ in range(2):  # the second build is cached
        summary = run_trial(kernel(top=top), problem(), "run_compile").summary
        assert re.search(r"`keep<64>` 32, and spills \d+ bytes; `keep<2>` \d+\.", summary), summary


def test_a_warning_of_slow_code_is_passed_on():
    loss = "wgmma.mma_async instructions are serialized due to insufficient register resources"
    [note] = describe_resources(f"ptxas info    : (C7512) Potential Performance Loss: {loss}\n")
    assert note.message.endswith(loss)
