"""A tensor that stays on the CPU is named as the cause of the GPU's fault."""

import pytest

from tests.sandbox.programs import kernel, line_of, outcome, problem

EXTENSION = """
source = '''
__global__ void add(const float* x, const float* y, float* out) {
    out[threadIdx.x] = x[threadIdx.x] + y[threadIdx.x];
}
torch::Tensor run(torch::Tensor x, torch::Tensor y) {
    auto out = torch::empty_like(x);
    add<<<1, x.numel()>>>(x.data_ptr<float>(), y.data_ptr<float>(), out.data_ptr<float>());
    return out;
}
'''
declaration = "torch::Tensor run(torch::Tensor, torch::Tensor);"
ext = load_inline("add", declaration, source, functions=["run"])
"""


@pytest.mark.gpu
def test_a_plain_attribute_that_did_not_move_with_the_model(run_trial):
    code = kernel("return ext.run(x, self.ones)", "self.ones = torch.ones(8, 40)", EXTENSION)
    result = run_trial(code, problem(), sanitize_failures=False)
    assert outcome(result) == ("runtime_error", "host_tensor"), result.summary
    assert "argument 2" in result.summary
    assert result.findings[0].line == line_of("return ext.run", code)
