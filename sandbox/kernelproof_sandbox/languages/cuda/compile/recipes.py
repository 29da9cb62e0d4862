"""The recipes for what is prepared once for each toolchain: headers, tables and support code."""

import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kernelproof_sandbox.build.prepared import EVICTABLE, Recipe
from kernelproof_sandbox.build.toolchain import Compiler, Toolchain

PRECOMPILED = "precompiled.h"
BINDINGS_LIBRARY = "kernelproof_bindings"
CUDA_OBJECTS = ("kernel_stubs.o", "cuda_math.o")
HOOK_OBJECT = "launch_hook.o"
NAMES = "names.json"
_GCC_PRECOMPILER = ("precompile.sh", "instantiate_plugin.cpp", "inline_statics.h")


@dataclass(frozen=True)
class HeaderOptions:
    """All that a precompiled header depends on.

    The flags come from fixed lists in flags.py, so they hold no submitted text.
    """

    standard: str
    cuda: bool = False  # the host half of a CUDA source
    full: bool = False  # all of torch/extension.h, and not only torch/types.h
    optimisation: str = "-O0"
    tuning: tuple[str, ...] = ()
    macros: tuple[str, ...] = ()


@cache
def read_own_file(name: str) -> str:
    """Returns the text of a file in this package."""
    return (Path(__file__).parent / name).read_text()


def list_flags(toolchain: Toolchain, compiler: Compiler, options: HeaderOptions) -> list[str]:
    """Returns the flags that a precompiled header and the units that use it must share."""
    flags = ["-DTORCH_API_INCLUDE_EXTENSION_H", "-fPIC", f"-std={options.standard}"]
    if options.cuda:
        cuda = toolchain.require_cuda()
        flags += [flag for flag in toolchain.torch.nvcc_flags if flag.startswith("-D")]
        flags += cuda.host_defines
        # CC is usually set because nvcc refuses the version of CXX. That limit is nvcc's own.
        flags += ["-D__NV_NO_HOST_COMPILER_CHECK=1"] * bool(toolchain.cc)
    flags += toolchain.include_flags(options.cuda)
    if options.cuda:
        own = [folder for folder in cuda.includes if folder != Path("/usr/include")]
        flags += [part for folder in own for part in ("-isystem", str(folder))]
    if compiler.is_clang:
        # libtorch's templates are mangled as g++ and clang 17 do it. Designated initializers out
        # of order are an error for g++, so they must be one here too.
        flags += ["-fclang-abi-compat=17"] * (compiler.major > 17)
        flags += ["-gdwarf-4", "-gline-tables-only", "-Werror=reorder-init-list"]
    else:
        flags.append("-g1")
    return [*flags, options.optimisation, *options.tuning, *options.macros]


def make_header_recipe(toolchain: Toolchain, compiler: Compiler, options: HeaderOptions) -> Recipe:
    text = '#include "inline_statics.h"\n' * (not compiler.is_clang) + "#include <torch/types.h>\n"
    files = {}
    if options.cuda:
        text = f'#define KP_IMPLICIT_HALF_TYPES\n#include "cuda_host.h"\n{text}#include <cuda.h>\n'
        files["cuda_host.h"] = read_own_file("native/cuda_host.h")
    if options.full:
        text += "#include <torch/extension.h>\n"
    output = PRECOMPILED + (".pch" if compiler.is_clang else ".gch")
    command = [compiler.path, *list_flags(toolchain, compiler, options)]
    if compiler.is_clang:
        # clang would know a header with `#pragma once` by its time of change, and so would read
        # it a second time after the same PyTorch was installed again.
        command += ["-Xclang", "-fno-pch-timestamp"]
        command += ["-w", "-fpch-instantiate-templates", "-x", "c++-header", PRECOMPILED]
        command += ["-o", output]
    else:
        text += "extern int kp_end_of_header;\n"
        files |= {name: read_own_file(f"native/{name}") for name in _GCC_PRECOMPILER}
        command = ["sh", "precompile.sh", PRECOMPILED, *command]
    name = f"{EVICTABLE}-{'cuda' if options.cuda else 'cpp'}"
    return Recipe(name, files | {PRECOMPILED: text}, [command], [output], {"LC_ALL": "C"})


def list_header_flags(compiler: Compiler, header: Path) -> list[str]:
    """Returns the flags with which a unit uses a precompiled header."""
    if compiler.is_clang:
        return ["-include-pch", f"{header}.pch", "-Xclang", "-fno-validate-pch"]
    return ["-include", str(header), "-fmax-errors=20"]


def make_names_recipe(toolchain: Toolchain, cuda: bool) -> Recipe:
    """Returns the recipe for the table that `HeaderNames` reads."""
    flags = list_flags(toolchain, toolchain.cxx, HeaderOptions(toolchain.torch.standard, cuda))
    command = [sys.executable, "-I", "header_scan.py", NAMES, "cuda" if cuda else "cpp"]
    return Recipe(
        "names",
        {"header_scan.py": read_own_file("header_scan.py")},
        [[*command, toolchain.cxx.path, "-w", *flags]],
        [NAMES],
        toolchain.environment(cuda),
    )


def make_bindings_recipe(toolchain: Toolchain) -> Recipe:
    """Returns the recipe for the library that holds the real pybind11.

    Extensions link to it instead of to torch's libraries, which saves the linker reading their
    symbols.
    """
    output = f"lib{BINDINGS_LIBRARY}.so"
    libraries = toolchain.torch.folder / "lib"
    flags = ["-DTORCH_API_INCLUDE_EXTENSION_H", "-fPIC", f"-std={toolchain.torch.standard}", "-O1"]
    flags += ["-w", *toolchain.include_flags(False), "-c", "bindings.cpp"]
    link = [toolchain.cxx.path, "-shared", "bindings.o", "-o", output, f"-Wl,-soname,{output}"]
    link += [f"-L{libraries}", "-Xlinker", f"-rpath={libraries}", "-Wl,--no-as-needed"]
    link += ["-lc10", "-ltorch_cpu", "-ltorch", "-ltorch_python"]
    files = {name: read_own_file(f"native/{name}") for name in ("bindings.h", "bindings.cpp")}
    commands = [[toolchain.cxx.path, *flags], link, ["rm", "bindings.o"]]
    return Recipe("bindings", files, commands, [output], {"LC_ALL": "C"})


def make_cuda_recipe(toolchain: Toolchain) -> Recipe:
    """Returns the recipe for the objects that CUDA extensions link.

    It also adds the libfoo.so names that NVIDIA's wheels leave out.
    """
    objects = [*CUDA_OBJECTS, HOOK_OBJECT]
    sources = [name.replace(".o", ".cpp") for name in objects]
    files = {name: read_own_file(f"native/{name}") for name in (*sources, "launch_hook.h")}
    flags = ["-std=c++17", "-O2", "-fPIC", "-w", *toolchain.include_flags(True)]
    commands = [[toolchain.cxx.path, *flags, "-c", *sources]]
    commands += [["ln", "-s", str(path), name] for name, path in find_libraries(toolchain).items()]
    return Recipe("cuda", files, commands, objects, {"LC_ALL": "C"})


def find_libraries(toolchain: Toolchain) -> dict[str, Path]:
    """Maps names such as libcublas.so to the versioned files in the wheels and the toolkit."""
    folders = [folder / "lib" for folder in toolchain.wheel_folders]
    found = {}
    for folder in [*folders, toolchain.require_cuda().libraries]:
        for path in sorted(folder.glob("lib[cn][uv]*.so.*")):
            if versioned := re.fullmatch(r"(lib\w+\.so)\.\d+", path.name):
                found[versioned[1]] = path
    return found
