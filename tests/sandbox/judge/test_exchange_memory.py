"""What the judge does when the GPU has no room for the buffer that it shares with the candidate."""

import pytest
import torch

from kernelproof_sandbox.common.setups import JudgeSetup
from kernelproof_sandbox.devices import EMULATED_DEVICE
from kernelproof_sandbox.harness.model.runner import Device
from kernelproof_sandbox.harness.transfer import device_memory
from kernelproof_sandbox.judge.models.remote import Candidate
from kernelproof_sandbox.protocol import Options


def reserve(monkeypatch, error, shares_device):
    def refuse(_):
        raise error("cuMemCreate failed")

    monkeypatch.setattr(device_memory, "create", refuse)
    monkeypatch.setattr(Candidate, "ask", lambda *_: True)
    setup = JudgeSetup(
        "run_benchmark", "", Options(), "cuda", EMULATED_DEVICE, shares_device=shares_device
    )
    device = Device(on_gpu=False)
    device.on_gpu = True
    return Candidate(None, setup, device, print)._reserve(1)


def test_beside_other_trials_it_gives_up_so_that_the_trial_runs_again_alone(monkeypatch):
    with pytest.raises(torch.OutOfMemoryError):
        reserve(monkeypatch, device_memory.OutOfMemory, shares_device=True)


@pytest.mark.parametrize(
    ("error", "shares_device"),
    [(device_memory.OutOfMemory, False), (device_memory.DriverError, True)],
)
def test_otherwise_it_uses_the_hosts_memory(monkeypatch, error, shares_device):
    assert not reserve(monkeypatch, error, shares_device).on_device
