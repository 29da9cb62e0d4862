"""Installs NVIDIA's compiler wheels where no CUDA toolkit suits PyTorch.

Usage: python -m kernelproof_sandbox.build.install_compiler [PIP OPTIONS]
"""

import importlib.util
import shutil
import subprocess
import sys

from kernelproof_sandbox.build.request import BuildError
from kernelproof_sandbox.build.toolchain import (
    FIRST_WITH_NVCC_WHEEL,
    find_cuda,
    find_torch,
    parse_version,
)

# The nvcc wheel does not pin the others, but it works only with those of its own CUDA release.
_WHEELS = ("cuda-nvcc", "nvvm", "cuda-crt", "cuda-cccl", "cuda-runtime")


def list_requirements(cuda_version: str) -> list[str]:
    curand = f"cuda-toolkit[curand]=={cuda_version}.*"  # the newest PyTorch does not bring it
    return [*(f"nvidia-{wheel}=={cuda_version}.*" for wheel in _WHEELS), curand]


def main(pip_options: list[str]) -> int:
    torch = find_torch()
    if not torch.cuda:
        print(f"PyTorch {torch.version} has no CUDA, so only C++ kernels can be built.")
        return 0
    cuda = find_cuda(torch.cuda)
    if cuda and cuda.suits(torch.cuda):
        print(f"nvcc {cuda.version} is in {cuda.home}; nothing to install.")
        return 0
    if parse_version(torch.cuda)[0] < FIRST_WITH_NVCC_WHEEL:
        found = f"nvcc {cuda.version} in {cuda.home} may not serve every GPU. " if cuda else ""
        print(
            f"{found}NVIDIA's wheels for CUDA {torch.cuda} hold no nvcc. Install the CUDA "
            f"{torch.cuda} toolkit, or a PyTorch built for CUDA {FIRST_WITH_NVCC_WHEEL}.",
            file=sys.stderr,
        )
        return 0 if cuda else 1
    return subprocess.call([*_find_installer(), *pip_options, *list_requirements(torch.cuda)])


def _find_installer() -> list[str]:
    """Returns the command that installs packages. An environment that uv made has no pip."""
    if not importlib.util.find_spec("pip") and (uv := shutil.which("uv")):
        return [uv, "pip", "install", "--python", sys.executable]
    return [sys.executable, "-m", "pip", "install"]


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except BuildError as error:
        sys.exit(str(error))
