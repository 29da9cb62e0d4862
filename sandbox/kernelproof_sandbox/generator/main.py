"""The generator's entry point: writes the kernels that a search starts from."""

import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from kernelproof_sandbox.common import serialization
from kernelproof_sandbox.common.setups import JudgeSetup
from kernelproof_sandbox.generator.inductor import codegen, wrapper
from kernelproof_sandbox.generator.kernel_file import write_kernel
from kernelproof_sandbox.generator.library.program import write_plain_program, write_program
from kernelproof_sandbox.generator.source import Unsupported
from kernelproof_sandbox.generator.tracing import Program, Reference, Trace
from kernelproof_sandbox.harness import fake_cuda
from kernelproof_sandbox.harness.model.modules import exception_text
from kernelproof_sandbox.protocol import Generated, Origin

# Inductor guesses whether convolutions are faster with their channels last. The judge measures it.
_LAYOUTS = ({"layout_optimization": False}, {"force_layout_optimization": True})


def generate(payload: dict[str, Any]) -> dict[str, Any]:
    """Returns a `Generated` for each origin: Triton if the setup's backend is cuda, else C++."""
    setup = serialization.load(JudgeSetup, payload["setup"])
    on_gpu = setup.backend == "cuda"
    if on_gpu:
        codegen.imitate_gpu(setup.device)
    else:
        fake_cuda.install(setup.device)
    try:
        device = torch.device("cuda:0" if on_gpu else "cpu")
        reference = Reference(setup.reference_code, setup.options, device)
    except (Exception, SystemExit) as error:
        return {"error": exception_text(error)}

    @cache
    def make_backward() -> Program:
        try:
            return _use_inductor(reference.trace(backward=True), {}, "backward")
        except codegen.NothingToCompute:  # as in the backward pass of a sum
            return write_plain_program(reference.trace(backward=True))

    def write(origin: Origin, make: Callable[[], Program]) -> Generated:
        try:
            program, backward = make(), make_backward() if setup.options.backward else None
            if not (program.kernels or (backward and backward.kernels)):
                raise Unsupported("Inductor leaves all of it to PyTorch's own kernels")
            program.trace.fixed.update(reference.needed_mode)
            code = write_kernel(setup.reference_code, program, backward)
            constants = (backward.constants if backward else {}) | program.constants
            return Generated(origin, program.description, code, constants)
        except Unsupported as error:
            return Generated(origin, f"No kernel, since {error}.")
        except Exception as error:
            traceback.print_exc()  # into the trial's log
            return Generated(origin, f"No kernel. {exception_text(error).splitlines()[0]}")

    def write_inductor(settings: dict[str, Any]) -> Generated:
        return write("inductor", lambda: _use_inductor(reference.trace(), settings, "fused"))

    kernels = [write("library", lambda: _use_library(reference, on_gpu)), write_inductor({})]
    if on_gpu and "convolution(" in (kernels[-1].kernel_code or ""):
        kernels += map(write_inductor, _LAYOUTS)
    distinct = [each for place, each in enumerate(kernels) if each not in kernels[:place]]
    return {"generated": [serialization.dump(each) for each in distinct]}


def _use_library(reference: Reference, on_gpu: bool) -> Program:
    try:
        trace = reference.trace(widen=True)
    except Exception:  # some operators take no symbolic sizes
        trace = reference.trace()
    return write_program(trace, on_gpu)


def _use_inductor(trace: Trace, settings: dict[str, Any], prefix: str) -> Program:
    return wrapper.convert(codegen.generate_source(trace, settings), trace, prefix)
