"""Prepares the toolchain for one kind of build, and tests it on a known-good kernel."""

import os
import re
from pathlib import Path

from kernelproof_sandbox.build.prepared import Recipe
from kernelproof_sandbox.build.request import BuildError, Diagnostic
from kernelproof_sandbox.build.session import Session
from kernelproof_sandbox.build.toolchain import INSTALL_CUTLASS, Toolchain

from ..request import ExtensionRequest
from ..splitting.tokens import Unsplittable
from . import recipes
from .host import choose_recipe
from .recipes import HeaderOptions
from .split_build import build_split
from .stock_build import build_stock

_SPARE_CPUS = 8
_NVIDIA_LIBRARY = re.compile(
    r"(?<!\S)-l(cuda|cublas|cublasLt|cudnn|cufft|curand|cusolver|cusparse|nvrtc)\b"
)
_NO_CUTLASS = re.compile(r"\b(?:cutlass|cute)/[\w./]+(?:: No such file|' file not found)")


_DECLARATION = "torch::Tensor twice(torch::Tensor x)"
_CUDA = f"""
template <typename T>
__global__ void double_all(T* values) {{ values[threadIdx.x] *= 2; }}

{_DECLARATION} {{
  auto out = x.clone();
  double_all<<<1, out.numel()>>>(out.data_ptr<float>());
  return out;
}}
"""


def make_known_good(cuda: bool) -> ExtensionRequest:
    """Returns a correct extension.

    If a toolchain cannot build it, failures are not the kernel's.
    """
    cpp = _DECLARATION + (";" if cuda else " { return x * 2; }")
    return ExtensionRequest("self_test", [cpp], [_CUDA] * cuda, {"twice": "twice"}, with_cuda=cuda)


def check_toolchain(session: Session, cuda: bool) -> str | None:
    """Builds a known-good kernel, once for each worker and target.

    Returns why only stock builds work on this machine, or None if split builds work too. Raises
    `BuildError` if neither does.
    """
    if cuda:
        require_cuda_target(session.toolchain, session.target.arch)
    results, kind = session.environment.self_tests, (cuda, session.target.arch if cuda else "")
    with session.lock("CUDA self-test" if cuda else "C++ self-test"):
        if kind not in results:
            for recipe in list_usual_recipes(session, cuda):
                session.prepared.start(recipe)
            results[kind] = _run_self_test(session, cuda)
        return results[kind]


def list_usual_recipes(session: Session, cuda: bool) -> list[Recipe]:
    """Returns the recipes that most builds need.

    With g++, each optimisation level needs a header, so a machine with many CPUs also makes the one
    for -O3.
    """
    toolchain = session.toolchain
    if toolchain.torch.split_problem:
        return []
    compiler = toolchain.clang or toolchain.cxx
    levels = ["-O0", "-O3"] if len(os.sched_getaffinity(0)) >= _SPARE_CPUS else ["-O0"]
    usual = [recipes.make_bindings_recipe(toolchain)]
    for is_cuda in {False, cuda}:
        usual.append(recipes.make_names_recipe(toolchain, is_cuda))
        for level in levels:
            options = HeaderOptions(toolchain.torch.standard, is_cuda, optimisation=level)
            usual.append(choose_recipe(session, compiler, options))
    return [*usual, recipes.make_cuda_recipe(toolchain)] if cuda else usual


def list_rarer_recipes(session: Session) -> list[Recipe]:
    """Returns the other common headers, with the most useful first.

    All of torch/extension.h serves `torch::nn` and unusual bindings. g++ decides most errors in
    host code, and needs a header for each optimisation level.
    """
    toolchain = session.toolchain
    fastest, kinds = toolchain.clang or toolchain.cxx, {False, toolchain.has_cuda}
    wanted = [(toolchain.cxx, False, level) for level in ("-O0", "-O3")]
    wanted.insert(0 if toolchain.clang else 2, (fastest, True, "-O0"))
    wanted.append((toolchain.cxx, True, "-O0" if toolchain.clang else "-O3"))
    standard = toolchain.torch.standard
    return [
        choose_recipe(session, compiler, HeaderOptions(standard, cuda, full, level))
        for compiler, full, level in wanted
        for cuda in sorted(kinds)
    ]


def require_cuda_target(toolchain: Toolchain, arch: str) -> None:
    """Raises `BuildError` unless this machine can compile CUDA for the architecture."""
    if not toolchain.torch.cuda:
        message = f"PyTorch {toolchain.torch.version} was built without CUDA."
        raise BuildError("unsupported", Diagnostic(message, hint="Install a CUDA build of torch."))
    cuda = toolchain.require_cuda()
    if arch.replace(".", "") not in cuda.architectures:
        message = f"nvcc {cuda.version} cannot compile for compute capability {arch}."
        raise BuildError("broken", Diagnostic(message, hint=toolchain.torch.cuda_advice))


def require_libraries(toolchain: Toolchain, request: ExtensionRequest) -> None:
    """Raises `unsupported` if the kernel links an NVIDIA library that this machine lacks.

    A full toolkit has them all, so that is not the kernel's fault.
    """
    libraries = toolchain.require_cuda().libraries
    for name in _NVIDIA_LIBRARY.findall(" ".join(request.extra_ldflags)):
        file = f"lib{name}.so"
        found = [libraries / file, libraries / "stubs" / file, *toolchain.find_system_library(file)]
        if file not in recipes.find_libraries(toolchain) and not any(map(Path.exists, found)):
            message = f"The kernel links {file}, which this machine's CUDA toolkit lacks."
            raise BuildError("unsupported", Diagnostic(message, hint="Install the whole toolkit."))


def require_cutlass(toolchain: Toolchain, errors: list[Diagnostic]) -> None:
    """Raises `missing_toolchain` if a build failed for want of CUTLASS's headers.

    That is known only afterwards, since a kernel or the system may have a copy of them.
    """
    if not toolchain.cutlass and any(_NO_CUTLASS.search(error.message) for error in errors):
        message = "CUTLASS is not installed on this host."
        raise BuildError("missing_toolchain", Diagnostic(message, hint=INSTALL_CUTLASS))


def _run_self_test(session: Session, cuda: bool) -> str | None:
    test = session.restart(session.target)
    if not (split_problem := session.toolchain.torch.split_problem):
        try:
            build_split(test, make_known_good(cuda))
            return None
        except (BuildError, Unsplittable) as error:
            split_problem = f"the split build does not work on this machine: {error}"
    try:
        session.progress("Testing the toolchain with a stock build")
        build_stock(test, make_known_good(cuda))
    except BuildError as error:
        first = error.diagnostics[0]
        message = f"This machine's toolchain cannot build a known-good kernel: {first.message}"
        raise BuildError("broken", Diagnostic(message, hint=first.hint)) from None
    return split_problem
