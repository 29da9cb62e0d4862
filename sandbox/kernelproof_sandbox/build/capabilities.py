"""Describes the toolchain, for `kernelproof doctor` and for a trial's `environment.versions`."""

from kernelproof_sandbox.build.request import BuildError
from kernelproof_sandbox.build.toolchain import INSTALL_CUTLASS, Compiler, Toolchain
from kernelproof_sandbox.protocol import Capability


def describe_missing_compiler(error: BuildError) -> Capability:
    return Capability("C++ compiler", False, str(error), error.diagnostics[0].hint, required=True)


def describe(toolchain: Toolchain) -> list[Capability]:
    clang = toolchain.clang or (toolchain.cxx if toolchain.cxx.is_clang else None)
    return [
        Capability("C++ compiler", True, _describe_compiler(toolchain.cxx), required=True),
        _describe_cuda(toolchain),
        Capability("clang", True, _describe_compiler(clang))
        if clang
        else Capability("clang", False, "Builds take a few seconds longer.", "Install clang."),
        Capability("CUTLASS", True, toolchain.cutlass.version)
        if toolchain.cutlass
        else Capability("CUTLASS", False, "optional: its C++ headers", INSTALL_CUTLASS),
        *([] if toolchain.torch.is_known else [_describe_unknown_torch(toolchain)]),
    ]


def list_versions(toolchain: Toolchain) -> dict[str, str]:
    found = {"torch": toolchain.torch.version}
    for compiler in filter(None, (toolchain.cxx, toolchain.clang)):
        found["clang" if compiler.is_clang else "g++"] = compiler.version
    return found | ({"nvcc": toolchain.cuda.version} if toolchain.cuda else {})


def _describe_cuda(toolchain: Toolchain) -> Capability:
    name, torch, cuda = "CUDA compiler", toolchain.torch, toolchain.cuda
    if not torch.cuda:
        detail = f"PyTorch {torch.version} was built without CUDA."
        return Capability(name, False, detail, "Install a CUDA build of torch.")
    if not cuda:
        return Capability(name, False, "No nvcc was found.", torch.cuda_advice)
    if cuda.version.split(".")[0] != torch.cuda.split(".")[0]:
        detail = f"nvcc is {cuda.version}, but PyTorch was built with CUDA {torch.cuda}."
        return Capability(name, False, detail, torch.cuda_advice)
    return Capability(name, True, f"nvcc {cuda.version} in {cuda.home}")


def _describe_unknown_torch(toolchain: Toolchain) -> Capability:
    detail = f"The load_inline of PyTorch {toolchain.torch.version} is new, so builds take minutes."
    return Capability("split build", False, detail, "Upgrade kernelproof, or use an older torch.")


def _describe_compiler(compiler: Compiler) -> str:
    return f"{'clang' if compiler.is_clang else 'g++'} {compiler.version} at {compiler.path}"
