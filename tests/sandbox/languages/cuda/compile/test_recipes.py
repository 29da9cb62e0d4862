"""Prepared files outlive the installation that they were made from."""

import os
import subprocess
from dataclasses import replace

import pytest

from kernelproof_sandbox.build.prepared import RecipeCache
from kernelproof_sandbox.languages.cuda.compile import recipes


def install_torch(folder, changed_s):
    """Writes the same small PyTorch each time, as new files."""
    header = folder / "include/torch/types.h"
    header.parent.mkdir(parents=True, exist_ok=True)
    header.with_suffix(".new").write_text("#pragma once\nstruct Tensor {};\n")
    header.with_suffix(".new").replace(header)
    os.utime(header, (changed_s, changed_s))
    (folder / "version.py").write_text("")


@pytest.mark.parametrize("which", ["clang", "cxx"])
def test_a_precompiled_header_works_after_torch_is_installed_again(toolchain, tmp_path, which):
    if not (compiler := getattr(toolchain, which)):
        pytest.skip("needs clang")
    install_torch(tmp_path / "torch", 1e9)
    toolchain = replace(toolchain, torch=replace(toolchain.torch, folder=tmp_path / "torch"))
    options = recipes.HeaderOptions(toolchain.torch.standard)
    prepared = RecipeCache(tmp_path / "prepared", toolchain.key_for, 1 << 30, 1)
    header = prepared.get(recipes.make_header_recipe(toolchain, compiler, options))

    install_torch(tmp_path / "torch", 1.1e9)
    command = [compiler.path, *recipes.list_flags(toolchain, compiler, options)]
    command += recipes.list_header_flags(compiler, header / recipes.PRECOMPILED)
    command += ["-Werror=invalid-pch", "-x", "c++", "-c", "-", "-o", tmp_path / "unit.o"]
    source = "#include <torch/types.h>\nTensor tensor;"
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
