"""Compiles the device half directly to a fat binary, with no more headers than it needs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelproof_sandbox.build.request import BuildError
from kernelproof_sandbox.build.session import Session, Step, StepFailed
from kernelproof_sandbox.common.source_map import CUDA_FILE

from ..request import ExtensionRequest
from ..splitting.device_half import instantiate, write_device_half
from ..splitting.edits import remove_includes
from ..splitting.program import Program
from ..splitting.tokens import Unsplittable
from .diagnostics import parse_errors
from .flags import Flags, list_arch_flags
from .header_names import HeaderNames, HeaderNeeds
from .host import get_header_names

IMPLICIT_HEADERS = "#include <torch/types.h>\n#include <cuda.h>\n#include <cuda_runtime.h>\n"
TORCH_NAMESPACES = (
    "namespace c10 {} namespace at { using namespace c10; } "
    "namespace torch { using namespace at; }\n"
)
# `HeaderNames` knows every name in these headers, so it can tell whether they are needed.
_LISTED_HEADER = re.compile(
    r"torch/(extension|torch|all|types|library|python|script)\.h|pybind11/(pybind11|stl)\.h"
    r"|ATen/(ATen|Dispatch|Tensor|Functions|NativeFunctions|TensorUtils|Parallel|core/Tensor)\.h"
    r"|ATen/cuda/(CUDAContext|CUDAContextLight|Exceptions|CUDAUtils|CUDABlas)\.h"
    r"|c10/cuda/CUDA(Guard|Stream|Exception|Functions|CachingAllocator)\.h"
    r"|c10/util/(Optional|Exception)\.h|cublas(_v2|Lt)\.h|cuda(_fp16|_bf16)?\.h"
)
_HEAVY_STANDARD_HEADER = re.compile(
    r"vector|string|[ios]{1,2}stream|fstream|stdexcept|(unordered_)?(map|set)|memory|optional"
    r"|algorithm|functional|numeric|tuple|array|chrono|random|mutex|thread"
)
_LIST_SYMBOLS = "cat device*.ptx | grep -E '^(\\.(visible|weak) )?\\.(entry|const|global) '; true"


@dataclass(frozen=True)
class DeviceCode:
    fatbin: Path
    spaces: dict[str, str]  # each symbol's kind in the PTX: entry, const or global


def compile_device(
    session: Session,
    request: ExtensionRequest,
    program: Program,
    flags: Flags,
    instances: Sequence[str] = (),
) -> DeviceCode:
    """Compiles the device half with nvcc: first with a few cheap headers, then with all of torch's.

    `instances` are the kernel templates that the host half uses. Raises `BuildError` for an error
    in the source, and `Unsplittable` for one that splitting may have caused.
    """
    half = write_device_half(program, instances)
    tail = instantiate(instances)
    names = get_header_names(session, cuda=True)
    needs = names.find_needs("\n".join([half, tail]))
    cheap = set(list(names.groups)[: list(names.groups).index("types")])
    line = f'#line 1 "{CUDA_FILE}"\n'
    texts = []
    if needs.surely <= cheap:
        texts.append(_write_prelude(names, needs, cheap) + line + _without_includes(half, needs))
    if not needs.possibly <= cheap:
        texts.append(("" if request.no_implicit_headers else IMPLICIT_HEADERS) + line + half)
    for text in texts:
        try:
            return _compile(session, request, flags, text + tail)
        except StepFailed as error:
            rejection = error
    errors = parse_errors(rejection.output)
    about_instances = re.search(r"^instances\.cu\(\d+\): error", rejection.output, re.MULTILINE)
    # An error at the end of the source, with none before it, may come from how it was split.
    only_at_end = len(errors) == 1 and "At end of source: error" in rejection.output
    if rejection.crashed or not errors or about_instances or only_at_end:
        cause = errors[0].message if errors else "nvcc gave no reason"
        raise Unsplittable(f"its device half did not compile: {cause[:200]}")
    session.log.append(rejection.output)
    raise BuildError("failed", *errors, cacheable=errors[0].line is not None)


def list_nvcc_flags(session: Session, request: ExtensionRequest, flags: Flags) -> list[str]:
    toolchain = session.toolchain
    arch_list = request.arch_list or session.target.arch
    command = ["-DTORCH_API_INCLUDE_EXTENSION_H", *toolchain.host_compiler_flags]
    command += [*toolchain.include_flags(cuda=True), *toolchain.torch.nvcc_flags]
    command += list_arch_flags(request.extra_cuda_cflags, arch_list)
    command += [f"-Xcompiler={flag}" for flag in ("-fPIC", flags.optimisation, *flags.tuning)]
    command += [*flags.macros, *flags.device, f"-std={flags.standard}"]
    return [*command, "-lineinfo", "--resource-usage"]


def _write_prelude(names: HeaderNames, needs: HeaderNeeds, cheap: set[str]) -> str:
    """Returns the includes that replace torch's headers for a half that needs only cheap ones."""
    headers = names.list_headers(needs.possibly & cheap | {"light"})
    return "".join(f"#include <{header}>\n" for header in headers) + TORCH_NAMESPACES


def _without_includes(half: str, needs: HeaderNeeds) -> str:
    """Removes the source's own includes of slow headers that the half does not need."""
    if not needs.beyond_light_std:
        half = remove_includes(half, _HEAVY_STANDARD_HEADER.fullmatch)
    return remove_includes(half, _LISTED_HEADER.fullmatch)


def _compile(session: Session, request: ExtensionRequest, flags: Flags, text: str) -> DeviceCode:
    command = [session.toolchain.require_cuda().nvcc, *list_nvcc_flags(session, request, flags)]
    if "TORCH_EXTENSION_NAME" in text:
        command.append(f"-DTORCH_EXTENSION_NAME={request.name}")
    command += ["--keep", "-fatbin", "device.cu", "-o", "device.fatbin"]
    done = session.run(
        Step(
            {"device.cu": text},
            [command, ["sh", "-c", _LIST_SYMBOLS, ">", "symbols.txt"]],
            ["device.fatbin", "symbols.txt"],
            environment=session.toolchain.environment(cuda=True),
        )
    )
    spaces = {}
    for row in (done.folder / "symbols.txt").read_text(errors="replace").splitlines():
        if found := re.search(r"\.(entry|const|global) (?:\.\w+ (?:\d+ )?)*([\w$]+)", row):
            spaces[found[2]] = found[1]
    return DeviceCode(done.folder / "device.fatbin", spaces)
