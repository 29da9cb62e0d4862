"""Writes and compiles `load_inline`'s main.cpp: the C++ sources and the bindings of `functions`."""

import os
from pathlib import Path

from kernelproof_sandbox.build.session import Session
from kernelproof_sandbox.common.source_map import BINDINGS_FILE, CPP_FILE

from ..request import ExtensionRequest
from ..splitting.tokens import Unsplittable
from . import plain_units
from .flags import Flags, parse_host_flags
from .host import HostObject, HostUnit, compile_host
from .implicit_headers import gets_torch_first


def compile_main(session: Session, request: ExtensionRequest) -> HostObject | None:
    """Compiles main.cpp. Returns None if it is empty."""
    return compile_cpp(session, request, make_main_unit(session, request))


def compile_cpp(session: Session, request: ExtensionRequest, unit: HostUnit) -> HostObject | None:
    """Compiles C++, with the precompiled header only if the source has torch's headers anyway."""
    if not unit.text.strip():
        return None
    if gets_torch_first(request, unit.text):
        return compile_host(session, request, unit)
    return plain_units.compile_with_cxx(session, request, unit)


def make_main_unit(session: Session, request: ExtensionRequest) -> HostUnit:
    flags = parse_host_flags(request.extra_cflags, session.toolchain.torch.standard)
    require_known_includes(session, request, flags)
    text = "\n".join([*request.cpp_sources, *_write_module(request)])
    implicit = not request.no_implicit_headers
    sees_toolkit = request.with_cuda and not session.target.emulated
    return HostUnit(CPP_FILE, text, flags, False, implicit, sees_toolkit=sees_toolkit)


def require_known_includes(session: Session, request: ExtensionRequest, flags: Flags) -> None:
    """Raises `Unsplittable` for an include folder that could shadow a precompiled header."""
    toolchain = session.toolchain
    known = {Path(folder).resolve() for folder in toolchain.include_flags(cuda=True)[1::2]}
    known |= set(toolchain.cuda.includes if toolchain.cuda else ())
    known |= set(toolchain.cutlass.includes if toolchain.cutlass else ())
    for name in [*request.extra_include_paths, *flags.includes]:
        # Unlike Path.is_dir, this does not raise for a name that is too long or not readable.
        exists = os.path.isdir(folder := Path(name.strip()))  # noqa: PTH112
        if exists and folder.is_absolute() and folder.resolve() not in known:
            raise Unsplittable(f"it adds the include folder {name[:120]}")


def _write_module(request: ExtensionRequest) -> list[str]:
    if request.functions is None:
        return []
    wrap = "torch::wrap_pybind_function({})" if request.with_pytorch_error_handling else "{}"
    return [
        f'#line 1 "{BINDINGS_FILE}"',
        "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {",
        *(
            f'm.def("{name}", {wrap.format(name)}, "{doc}");'
            for name, doc in request.functions.items()
        ),
        "}",
    ]
