"""Turns a call of `load_inline` or `load`, in the candidate, into a request for the worker."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..request import ExtensionRequest, is_cuda_file
from .own_files import IsOwn, add_own_files

# The different requests that this process has made under each name.
_versions: dict[str, list[ExtensionRequest]] = {}


def is_in_sandbox_home(path: Path) -> bool:
    """Whether a path is in the only place that a kernel can write to."""
    return any(path.resolve().is_relative_to(root.resolve()) for root in (Path.home(), Path.cwd()))


def load_inline(
    name: Any,
    cpp_sources: Any,
    cuda_sources: Any = None,
    sycl_sources: Any = None,
    functions: Any = None,
    extra_cflags: Any = None,
    extra_cuda_cflags: Any = None,
    extra_sycl_cflags: Any = None,
    extra_ldflags: Any = None,
    extra_include_paths: Any = None,
    build_directory: Any = None,
    verbose: Any = False,
    with_cuda: Any = None,
    with_sycl: Any = None,
    is_python_module: Any = True,
    with_pytorch_error_handling: Any = True,
    keep_intermediates: Any = True,
    use_pch: Any = False,
    no_implicit_headers: Any = False,
    gil_not_used: Any = False,  # ignored, so a free-threaded Python keeps its GIL
    *,
    is_own: IsOwn = is_in_sandbox_home,
) -> ExtensionRequest:
    """Takes the arguments of PyTorch's `load_inline`, and raises what it would for wrong ones.

    `is_own` says which headers are the kernel's own, and so become part of the request.
    """
    _refuse_sycl(sycl_sources or with_sycl)
    cuda = _read_sources("cuda_sources", cuda_sources or [])
    request = ExtensionRequest(
        _check_name(name),
        _read_sources("cpp_sources", cpp_sources),
        cuda,
        _read_functions(functions),
        with_cuda=bool(cuda if with_cuda is None else with_cuda),
        is_python_module=bool(is_python_module),
        with_pytorch_error_handling=bool(with_pytorch_error_handling),
        no_implicit_headers=bool(no_implicit_headers),
    )
    request = _with_flags(request, extra_cflags, extra_cuda_cflags, extra_ldflags)
    folders = [os.fspath(build_directory)] if build_directory else []
    folders += _read_strings("extra_include_paths", extra_include_paths)
    return _add_version(_with_files(request, [], folders, is_own))


def load(
    name: Any,
    sources: Any,
    extra_cflags: Any = None,
    extra_cuda_cflags: Any = None,
    extra_sycl_cflags: Any = None,
    extra_ldflags: Any = None,
    extra_include_paths: Any = None,
    build_directory: Any = None,
    verbose: Any = False,
    with_cuda: Any = None,
    with_sycl: Any = None,
    is_python_module: Any = True,
    is_standalone: Any = False,
    keep_intermediates: Any = True,
    *,
    is_own: IsOwn = is_in_sandbox_home,
) -> ExtensionRequest:
    """Takes the arguments of PyTorch's `load`, and reads the source files now."""
    _refuse_sycl(with_sycl)
    if is_standalone:
        raise ValueError("is_standalone builds a program, which cannot be checked as a kernel.")
    given = [sources] if isinstance(sources, str) else sources
    paths = [Path(path).parent.resolve() / Path(path).name for path in given]
    if not paths:
        raise AssertionError("At least one source is required to build a library")
    has_cuda = any(is_cuda_file(path.name) for path in paths)
    request = ExtensionRequest(
        _check_name(name),
        [],
        with_cuda=bool(has_cuda if with_cuda is None else with_cuda),
        is_python_module=bool(is_python_module),
        no_implicit_headers=True,
    )
    request = _with_flags(request, extra_cflags, extra_cuda_cflags, extra_ldflags)
    folders = _read_strings("extra_include_paths", extra_include_paths)
    return _add_version(_with_files(request, paths, folders, is_own))


def _add_version(request: ExtensionRequest) -> ExtensionRequest:
    """Adds a suffix such as `_v1` to a name that was used for another request, as torch does."""
    earlier = _versions.setdefault(request.name, [])
    if request not in earlier:
        earlier.append(request)
    version = earlier.index(request)
    return replace(request, name=f"{request.name}_v{version}") if version else request


def _refuse_sycl(wanted: Any) -> None:
    if wanted:
        raise ValueError("SYCL extensions are not supported; write CUDA or C++.")


def _check_name(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type(name).__name__}")
    return name


def _read_sources(argument: str, given: Any) -> list[str]:
    if not isinstance(given, str | list):
        raise TypeError(f"{argument} must be a string or a list, not {type(given).__name__}")
    return [given] if isinstance(given, str) else _read_strings(argument, given)


def _read_strings(argument: str, given: Iterable[Any] | None) -> list[str]:
    """Checks a list of strings. Like torch, it treats one string as a list of its characters."""
    values = list(given or [])
    for value in values:
        if not isinstance(value, str):
            raise TypeError(f"{argument} must hold strings, not {type(value).__name__}")
    return values


def _read_functions(given: Any) -> dict[str, str] | None:
    if given is None:
        return None
    names = [given] if isinstance(given, str) else given
    if isinstance(names, list):
        return {f"{name}": f"{name}" for name in names}
    if not isinstance(names, dict):
        raise ValueError(f"Expected 'functions' to be a list or dict, but was {type(names)}")
    return {f"{name}": f"{doc}" for name, doc in names.items()}


def _with_flags(
    request: ExtensionRequest, cflags: Any, cuda_cflags: Any, ldflags: Any
) -> ExtensionRequest:
    arch_list = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    return replace(
        request,
        extra_cflags=_read_strings("extra_cflags", cflags),
        extra_cuda_cflags=_read_strings("extra_cuda_cflags", cuda_cflags),
        extra_ldflags=_read_strings("extra_ldflags", ldflags),
        arch_list=arch_list if request.with_cuda and arch_list not in ("", "native") else None,
    )


def _with_files(
    request: ExtensionRequest, sources: list[Path], folders: list[str], is_own: IsOwn
) -> ExtensionRequest:
    """Adds the sources and the include folders.

    The kernel's own folders leave the flags, since their random names would defeat the cache.
    """
    paths = [Path(name.strip()).resolve() for name in folders]
    flags = [*request.extra_cflags, *request.extra_cuda_cflags]
    named = {flag: Path(flag.strip()[2:]).resolve() for flag in flags if flag.strip()[:3] == "-I/"}
    own = {flag: folder for flag, folder in named.items() if is_own(folder)}
    request = replace(
        request,
        extra_include_paths=[str(path) for path in paths if not is_own(path)],
        extra_cflags=[flag for flag in request.extra_cflags if flag not in own],
        extra_cuda_cflags=[flag for flag in request.extra_cuda_cflags if flag not in own],
    )
    return add_own_files(request, sources, [*filter(is_own, paths), *own.values()], is_own)
