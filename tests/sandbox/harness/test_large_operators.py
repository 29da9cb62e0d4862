"""Skipped operators give the shapes, types and strides that real ones would."""

import pytest
import torch
import torch.nn.functional as F

from kernelproof_sandbox.harness.startup import large_operators
from kernelproof_sandbox.harness.startup.large_operators import SkipLargeOperators


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(large_operators, "_LARGE_BYTES", 1024)


def describe(value):
    tensors = value if isinstance(value, tuple) else (value,)
    return [(t.shape, t.stride(), t.dtype, t.device) for t in tensors]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.conv2d(x.to(memory_format=torch.channels_last), torch.ones(8, 4, 3, 3)),
        lambda x: x.transpose(1, 3).half() * 2,
        lambda x: x.max(1),
        lambda x: torch.add(x, x, out=torch.empty(0)),
        lambda x: torch.randint(5, (40, 40)),
        lambda x: x.clone().unsqueeze_(0),
        lambda x: x[x > -1000].new_zeros(3),
    ],
)
def test_a_result_has_the_real_layout(call):
    x = torch.randn(2, 4, 16, 16)
    with SkipLargeOperators():
        skipped = call(x)
    assert describe(skipped) == describe(call(x))


def test_only_work_on_large_tensors_is_skipped():
    x = torch.ones(64, 64)
    with SkipLargeOperators():
        assert x.add_(1) is x
        assert (x.sum().item(), x[0].sum().item()) == (0, 64)
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            x @ torch.ones(3, 3)
