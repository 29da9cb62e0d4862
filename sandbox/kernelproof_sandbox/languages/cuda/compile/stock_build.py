"""The stock build: PyTorch's own `load_inline`, with line information and the launch hook added."""

import shlex
from pathlib import Path
from typing import Any

from kernelproof_sandbox.build.request import BuildError, Diagnostic
from kernelproof_sandbox.build.session import Session, Step, StepFailed
from kernelproof_sandbox.common.source_map import BINDINGS_FILE, CPP_FILE, CUDA_FILE, USER_HEADERS

from ..request import ExtensionRequest
from . import link, sandboxed
from .diagnostics import parse_errors


def build_stock(session: Session, request: ExtensionRequest) -> Path:
    toolchain = session.toolchain
    environment = toolchain.environment(request.with_cuda, request.texts.values())
    environment["MAX_JOBS"] = "2"
    environment["TORCH_CUDA_ARCH_LIST"] = request.arch_list or session.target.arch
    if request.with_cuda:
        environment |= link.get_link_environment(session)
    payload = {
        "arguments": _make_arguments(session, request),
        "cuda_home": str(toolchain.cuda.home) if toolchain.cuda else None,
    }
    step = Step(
        request.texts,
        [],
        [sandboxed.LIBRARY],
        environment=environment,
        entry=f"{sandboxed.__name__}:run_load_inline",
        payload=payload,
    )
    try:
        done = session.run(step)
    except StepFailed as rejection:
        session.log.append(rejection.output)
        raise _explain_failure(rejection) from None
    link.require_importable(request, done.answer)
    return done.folder / sandboxed.LIBRARY


def _make_arguments(session: Session, request: ExtensionRequest) -> dict[str, Any]:
    hook = link.list_hook_flags(session) if request.with_cuda else []
    own = [f"{USER_HEADERS}/{folder}" for folder in request.include_folders]
    arguments: dict[str, Any] = {
        "name": request.name,
        "extra_cflags": ["-g1", *request.extra_cflags],
        "extra_cuda_cflags": ["-lineinfo", "-Xcompiler=-g1", *request.extra_cuda_cflags],
        "extra_ldflags": [*request.extra_ldflags, *map(shlex.quote, hook)],
        "extra_include_paths": [*own, *request.extra_include_paths],
        "with_cuda": request.with_cuda,
        "is_python_module": request.is_python_module,
    }
    if request.sources:
        return arguments | {"sources": [f"{USER_HEADERS}/{name}" for name in request.sources]}
    cuda = [f'#line 1 "{CUDA_FILE}"', *request.cuda_sources] if request.cuda_sources else None
    return arguments | {
        "cpp_sources": [
            f'#line 1 "{CPP_FILE}"',
            *request.cpp_sources,
            f'#line 1 "{BINDINGS_FILE}"',
        ],
        "cuda_sources": cuda,
        "functions": request.functions,
        "with_pytorch_error_handling": request.with_pytorch_error_handling,
        "no_implicit_headers": request.no_implicit_headers,
    }


def _explain_failure(rejection: StepFailed) -> BuildError:
    """Blames the kernel if a compiler reported an error, and otherwise the machine.

    The toolchain has built a known-good kernel before, and a compiler that crashes or is killed
    reports nothing.
    """
    errors = parse_errors(rejection.output)
    if errors:
        return BuildError("failed", *errors, cacheable=errors[0].line is not None)
    message = "A compiler stopped without reporting an error. It may have crashed or been killed."
    return BuildError("broken", Diagnostic(message))
