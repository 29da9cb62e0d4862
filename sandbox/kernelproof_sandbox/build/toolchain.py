"""Finds this machine's compilers, headers and libraries, without importing torch."""

import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from pathlib import Path

from kernelproof_sandbox.build.request import BuildError, Diagnostic

INSTALL_WHEELS = "python -m kernelproof_sandbox.build.install_compiler"
INSTALL_CUDA = f"Install the CUDA toolkit, or run `{INSTALL_WHEELS}`."
FIRST_WITH_NVCC_WHEEL = 13
INSTALL_CUTLASS = "Run `pip install 'kernelproof[cutlass]'`."
INSTALL_CXX = "Install g++, or point CXX at it."
_CUTLASS_HEADER = re.compile(r'[<"](?:cutlass|cute)/')
_OLDEST_CLANG = 14
_GLIBC_FIX = Path(__file__).parent / "native"  # see bits/mathcalls.h there
_FIRST_CLASHING_GLIBC, _FIRST_MENDED_NVCC = (2, 41), (13, 2)
# Every parameter of `load_inline` and `load` that the split build knows.
_KNOWN_PARAMETERS = {
    *("name", "sources", "cpp_sources", "cuda_sources", "sycl_sources", "functions", "verbose"),
    *("extra_cflags", "extra_cuda_cflags", "extra_sycl_cflags", "extra_ldflags", "use_pch"),
    *("extra_include_paths", "build_directory", "with_cuda", "with_sycl", "is_python_module"),
    *("is_standalone", "with_pytorch_error_handling", "keep_intermediates", "no_implicit_headers"),
    "gil_not_used",
}


@dataclass(frozen=True)
class Compiler:
    path: str
    is_clang: bool
    version: str

    @property
    def major(self) -> int:
        return int(self.version.split(".")[0])


@dataclass(frozen=True)
class Cuda:
    """A CUDA toolkit, or the part of one that NVIDIA's wheels install."""

    home: Path
    version: str
    architectures: tuple[str, ...]  # such as "90"
    host_defines: tuple[str, ...]  # what nvcc defines for its host pass
    includes: tuple[Path, ...]

    @property
    def nvcc(self) -> str:
        return str(self.home / "bin" / "nvcc")

    @property
    def libraries(self) -> Path:
        return self.home / ("lib64" if (self.home / "lib64").exists() else "lib")

    def suits(self, torch_cuda: str) -> bool:
        """Whether it has torch's major version, and is new enough for every GPU that torch is."""
        own, wanted = parse_version(self.version), parse_version(torch_cuda)
        return own[0] == wanted[0] and own >= wanted


@dataclass(frozen=True)
class Cutlass:
    """CUTLASS's and CuTe's C++ headers, as NVIDIA's wheel installs them."""

    version: str
    includes: tuple[Path, ...]


@dataclass(frozen=True)
class Torch:
    """What a build needs to know of the installed PyTorch."""

    folder: Path
    version: str
    cuda: str | None
    standard: str  # load_inline's -std
    oldest_standard: int  # the oldest C++ standard that its headers accept
    nvcc_flags: tuple[str, ...]
    is_known: bool = field(default=True, repr=False)  # whether its load_inline is one that we know

    @property
    def split_problem(self) -> str | None:
        """Why the split build cannot be used with this PyTorch, if it cannot."""
        unknown = f"kernelproof does not know the load_inline of PyTorch {self.version}"
        return None if self.is_known else unknown

    @property
    def cuda_advice(self) -> str:
        """How to get the nvcc that suits this PyTorch, and so every GPU that it runs on."""
        has_wheels = parse_version(self.cuda or "0")[0] >= FIRST_WITH_NVCC_WHEEL
        toolkit = f"Install the CUDA {self.cuda} toolkit and point CUDA_HOME at it"
        return f"{toolkit}, or run `{INSTALL_WHEELS}`." if has_wheels else f"{toolkit}."


@dataclass(frozen=True)
class Toolchain:
    """All that CUDA and C++ builds use on this machine."""

    torch: Torch
    cxx: Compiler  # the one that load_inline uses
    clang: Compiler | None  # much faster with a precompiled header
    cuda: Cuda | None
    cc: Compiler | None = field(default=None, repr=False)  # nvcc's host compiler, if CC names one
    cutlass: Cutlass | None = field(default=None, repr=False)

    @cached_property
    def key(self) -> str:
        """A hash of everything here that could change a build, including the CPU's features."""
        return hashlib.sha256((self.portable_key + _read_cpu_features()).encode()).hexdigest()[:16]

    @cached_property
    def portable_key(self) -> str:
        """The same as `key`, but equal on machines that differ only in their model of CPU."""
        stamp = (self.torch.folder / "version.py").read_text()
        facts = (self, stamp, sys.version, platform.libc_ver(), platform.machine())
        return hashlib.sha256(f"{facts!r}{self.cc or ''}".encode()).hexdigest()[:16]

    @property
    def has_cuda(self) -> bool:
        """Whether there is both an nvcc and a CUDA build of torch."""
        return bool(self.cuda and self.torch.cuda)

    @property
    def host_compiler_flags(self) -> list[str]:
        """The flags with which `load_inline` passes CC on to nvcc."""
        return ["-ccbin", self.cc.path] if self.cc else []

    @cached_property
    def clashes_with_glibc(self) -> bool:
        """Whether CUDA's headers and glibc's declare some math functions differently."""
        is_new_glibc = parse_version(platform.libc_ver()[1] or "0") >= _FIRST_CLASHING_GLIBC
        is_old_nvcc = self.cuda and parse_version(self.cuda.version) < _FIRST_MENDED_NVCC
        return bool(is_new_glibc and is_old_nvcc)

    def key_for(self, flags: object) -> str:
        """Returns the key for a build with these flags, which may be nested lists.

        Only a flag such as -march=native makes the result depend on the CPU.
        """
        return self.key if "=native" in repr(flags) else self.portable_key

    def include_flags(self, cuda: bool) -> list[str]:
        """Returns the include flags that `load_inline` passes, in the same order."""
        root = self.torch.folder / "include"
        folders = [root, root / "torch/csrc/api/include"]
        if cuda and self.cuda and self.cuda.home != Path("/usr"):
            folders.append(self.cuda.home / "include")
        folders.append(Path(sysconfig.get_path("include", scheme="posix_prefix")))
        return [part for folder in folders for part in ("-isystem", str(folder))]

    @cached_property
    def wheel_folders(self) -> list[Path]:
        """The folders of cuBLAS, cuDNN and the like, as installed by torch's dependencies."""
        if not self.cuda or not self.torch.cuda:
            return []
        if self.cuda.version.split(".")[0] != self.torch.cuda.split(".")[0]:
            return []
        return sorted(path.parent for root in _find_wheel_roots() for path in root.glob("*/lib"))

    def cutlass_for(self, sources: Iterable[str]) -> Cutlass | None:
        """Returns CUTLASS if a source names one of its headers. No other build depends on it."""
        return self.cutlass if any(map(_CUTLASS_HEADER.search, sources)) else None

    def environment(self, cuda: bool, sources: Iterable[str] = ()) -> dict[str, str]:
        """Returns the variables for the compilers of the split and the stock build.

        The wheels' headers, and CUTLASS's if `sources` use them, are searched after the toolkit's.
        """
        folders = [str(folder / "include") for folder in self.wheel_folders if cuda]
        folders += [str(_GLIBC_FIX)] * (cuda and self.clashes_with_glibc)
        variables = {"CXX": self.cxx.path} | ({"CC": self.cc.path} if self.cc else {})
        if cuda and (cutlass := self.cutlass_for(sources)):
            folders += map(str, cutlass.includes)
            variables["CUTLASS_VERSION"] = cutlass.version  # for the key of a cached step
        return {"LC_ALL": "C", **variables, "CPLUS_INCLUDE_PATH": os.pathsep.join(folders)}

    @property
    def folders(self) -> tuple[Path, ...]:
        """The folders outside /usr that a sandbox must read to run these compilers."""
        compilers = [each for each in (self.cxx, self.clang, self.cc) if each]
        roots = {Path(each.path).resolve().parent.parent for each in compilers}
        roots |= {self.torch.folder, *self.wheel_folders, *([self.cuda.home] if self.cuda else [])}
        return tuple(sorted(root for root in roots if not root.is_relative_to("/usr")))

    def find_system_library(self, library: str) -> list[Path]:
        """Returns the library's path if the linker finds it without a -L flag."""
        found = Path(_read_output(self.cxx.path, f"-print-file-name={library}").strip())
        return [found] if found.is_absolute() else []

    def require_cuda(self) -> Cuda:
        if not self.cuda:
            diagnostic = Diagnostic("No nvcc was found.", hint=self.torch.cuda_advice)
            raise BuildError("broken", diagnostic)
        return self.cuda


def find_toolchain() -> Toolchain:
    wanted = os.environ.get("CXX", "c++")
    cxx = _inspect_compiler(wanted)
    if not cxx:
        message = f"The C++ compiler {wanted} was not found, or does not run."
        raise BuildError("broken", Diagnostic(message, hint=INSTALL_CXX))
    cc = _inspect_compiler(named) if (named := os.environ.get("CC")) else None
    clang = None if cxx.is_clang else _find_clang()
    torch = find_torch()
    return Toolchain(torch, cxx, clang, find_cuda(torch.cuda, cc), cc, find_cutlass())


def find_cutlass() -> Cutlass | None:
    try:
        wheel = metadata.distribution("nvidia-cutlass")
    except metadata.PackageNotFoundError:
        return None
    source = Path(str(wheel.locate_file("cutlass_library/source"))).resolve()
    return Cutlass(wheel.version, (source / "include", source / "tools/util/include"))


def find_torch() -> Torch:
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        raise BuildError("broken", Diagnostic("PyTorch is not installed."))
    return read_torch(Path(spec.origin).parent)


def read_torch(folder: Path) -> Torch:
    """Reads PyTorch's version and `load_inline`'s default flags from its source files.

    Its `load_inline` is known if the flags are where they used to be, and no parameter is new.
    """
    versions = (folder / "version.py").read_text()
    builder = (folder / "utils/cpp_extension.py").read_text()
    version = re.search(r"^__version__ = '(.*)'", versions, re.MULTILINE)
    cuda = re.search(r"^cuda\b.*= '(.*)'", versions, re.MULTILINE)
    standard = re.search(r"\['-fPIC', '-std=(c\+\+\d+)'\]", builder)
    flags = re.search(r"^COMMON_NVCC_FLAGS = \[(.*?)\]", builder, re.MULTILINE | re.DOTALL)
    signatures = re.findall(r"^def load(?:_inline)?\((.*?)\)[^(),]*:$", builder, re.M | re.S)
    parameters = set(re.findall(r"(?:^|,)\s*(\w+)\s*(?=[:=,]|$)", ",".join(signatures)))
    is_known = bool(standard and flags) and len(signatures) == 2 and parameters <= _KNOWN_PARAMETERS
    oldest = re.search(r"#error C\+\+(\d+) or later", (folder / "include/ATen/ATen.h").read_text())
    return Torch(
        folder,
        version[1] if version else "unknown",
        cuda[1] if cuda else None,
        standard[1] if standard else f"c++{oldest[1] if oldest else 20}",
        int(oldest[1]) if oldest else 0,
        tuple(re.findall(r"'(.*?)'", flags[1])) if flags else (),
        is_known,
    )


def find_cuda(wanted: str | None = None, cc: Compiler | None = None) -> Cuda | None:
    """Looks for nvcc where `load_inline` does, and then among NVIDIA's wheels.

    `wanted` is torch's CUDA version. Returns the first that suits it, or else the first of its
    major version, or else any.
    """
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    toolkits = [f"{home}/bin/nvcc"] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    wheels = [str(path) for root in _find_wheel_roots() for path in root.glob("cu*/bin/nvcc")]
    others = []
    for cuda in filter(None, (_inspect_nvcc(nvcc, cc) for nvcc in [*toolkits, *wheels])):
        if not wanted or cuda.suits(wanted):
            return cuda
        others.append(cuda)
    major = parse_version(wanted or "0")[0]
    return min(others, key=lambda each: parse_version(each.version)[0] != major, default=None)


def parse_version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _inspect_nvcc(nvcc: str, cc: Compiler | None) -> Cuda | None:
    """Describes the toolkit of this nvcc from a dry run. Returns None if it does not work."""
    version = re.search(r"V(\d+\.\d+\.\d+)", _read_output(nvcc, "--version"))
    host = ["-ccbin", cc.path] if cc else []
    plan = _read_output(nvcc, *host, "--dryrun", "--expt-relaxed-constexpr", "-c", "probe.cu")
    here = re.search(r"^#\$ _HERE_=(.*)", plan, re.MULTILINE)
    passes = [line for line in plan.splitlines() if " -E " in line]
    host_pass = next((line for line in passes if "-D__CUDA_ARCH__=" not in line), None)
    if not (version and here and host_pass):
        return None
    words = shlex.split(host_pass)
    home = Path(here[1]).resolve().parent
    if not (home / "include/cuda_runtime.h").exists() and Path("/usr/bin/nvcc").exists():
        home = Path("/usr")  # a Linux distribution's package
    folders = [word[2:] for word in words if word.startswith("-I")]
    folders += [words[at + 1] for at, word in enumerate(words) if word == "-isystem"]
    return Cuda(
        home,
        version[1],
        tuple(re.findall(r"compute_(\d+)", _read_output(nvcc, "--list-gpu-arch"))),
        tuple(word for word in words if word.startswith("-D") and "ARCH_LIST" not in word),
        tuple(Path(folder).resolve() for folder in folders),
    )


def _find_clang() -> Compiler | None:
    if (wanted := os.environ.get("KERNELPROOF_CLANG")) is not None:
        names = [wanted]
    else:
        names = ["clang++", *(f"clang++-{major}" for major in range(30, _OLDEST_CLANG - 1, -1))]
    found = filter(None, map(_inspect_compiler, names))
    return next((each for each in found if each.is_clang and each.major >= _OLDEST_CLANG), None)


def _inspect_compiler(name: str) -> Compiler | None:
    """Identifies a C++ compiler by its predefined macros. Returns None if it does not work."""
    path = shutil.which(name)
    macros = _read_output(path, "-x", "c++", "-dM", "-E", os.devnull) if path else ""
    values = dict(re.findall(r"#define (\w+) (\d+)$", macros, re.MULTILINE))
    is_clang = "__clang__" in values
    parts = ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")
    if is_clang:
        parts = ("__clang_major__", "__clang_minor__", "__clang_patchlevel__")
    if not path or parts[0] not in values:
        return None
    return Compiler(path, is_clang, ".".join(values[part] for part in parts))


def _find_wheel_roots() -> list[Path]:
    return [root.resolve() for entry in sys.path if (root := Path(entry, "nvidia")).is_dir()]


def _read_cpu_features() -> str:
    found = re.search(r"^(flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[0] if found else platform.machine()


def _read_output(*command: str) -> str:
    """Returns all that a command prints, or "" if it fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout + done.stderr
