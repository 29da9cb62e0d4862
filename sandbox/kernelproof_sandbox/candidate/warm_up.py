"""Loads onto the GPU what the first call will need, while the judge runs the reference."""

import contextlib
import re

import torch

from kernelproof_sandbox.harness.runner import Device

# A wrong guess only costs time, and the judge is loading the same libraries meanwhile.
_CUDNN = re.compile(r"\b(?:nn\.Conv|(?:F|functional|torch)\.conv)")
_CUBLAS = re.compile(r"\b(?:nn\.Linear|(?:F|functional)\.linear|torch\.(?:matmul|b?mm))\b")


def warm_up(device: Device, kernel_code: str) -> None:
    with contextlib.suppress(RuntimeError):  # the kernel's own call will meet it again
        device.flush_cache()
        zeros = torch.zeros(8, 8, 8, 8, device=device.torch)
        torch.equal(zeros, zeros.clone())
        if _CUDNN.search(kernel_code):
            torch.conv2d(zeros, zeros)
        if _CUBLAS.search(kernel_code):
            torch.matmul(zeros, zeros)
