"""From a call to a request, and from its flags to each half's."""

import inspect
import shlex
from dataclasses import replace

import pytest
from torch.utils import cpp_extension

from kernelproof_sandbox.build.prepared import write_files
from kernelproof_sandbox.languages.cuda.compile import capture, flags
from kernelproof_sandbox.languages.cuda.request import ExtensionRequest
from kernelproof_sandbox.languages.cuda.splitting.tokens import Unsplittable


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    monkeypatch.setattr(capture, "_versions", {})


@pytest.mark.parametrize("name", ["load_inline", "load"])
def test_signatures_are_torchs(name):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(getattr(m, name)).parameters.values()]
        for m in (capture, cpp_extension)
    )
    assert ours[: len(theirs)] == theirs  # the rest are those of newer versions, and `is_own`
    assert ours[-1][0] == "is_own"


def test_a_call_becomes_a_request(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0a")
    request = capture.load_inline("m", "a", ["b"], functions="f", extra_cflags=("-O2",))
    assert request == ExtensionRequest(
        "m", ["a"], ["b"], {"f": "f"}, ["-O2"], with_cuda=True, arch_list="9.0a", include_folders=[]
    )


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({}, TypeError, r"load_inline\(\) missing .* 'cpp_sources'"),
        ({"cpp_sources": "", "extra_cuda_flags": []}, TypeError, "unexpected keyword"),
        ({"cpp_sources": None}, TypeError, "cpp_sources must be"),
        ({"cpp_sources": [1]}, TypeError, "must hold strings"),
        ({"cpp_sources": "", "functions": ("f",)}, ValueError, "list or dict"),
        ({"cpp_sources": "", "sycl_sources": "x"}, ValueError, "SYCL"),
    ],
)
def test_wrong_calls_raise(arguments, error, text):
    with pytest.raises(error, match=text):
        capture.load_inline("m", **arguments)


def test_a_name_used_for_other_sources_gets_a_version():
    names = [capture.load_inline("m", source).name for source in ("a", "b", "a")]
    assert names == ["m", "m_v1", "m"]


def write_project(folder):
    files = {
        "inc/deep/a.h": '#include "b.h"\n#include <vector>',
        "inc/deep/b.h": "",
        "inc/unused.h": "",
        "src/x.cpp": '\ufeff#include "../common.h"\r\n',
        "src/y.cu": "#include <deep/a.h>",
        "common.h": "",
    }
    write_files(folder, files)


def test_only_the_headers_that_a_source_reaches_travel_with_it(tmp_path):
    write_project(tmp_path)
    inline = capture.load_inline(
        "m", '#include "deep/a.h"', extra_include_paths=["inc", "/usr/include"]
    )
    assert list(inline.headers) == ["0/deep/a.h", "0/deep/b.h"]
    assert (inline.include_folders, inline.extra_include_paths) == (["0"], ["/usr/include"])
    files = capture.load("n", ["src/x.cpp", "src/y.cu"], extra_cflags=[f"-I{tmp_path}/inc"])
    assert files.sources["0/src/x.cpp"] == '#include "../common.h"\n'
    assert sorted(files.headers) == ["0/common.h", "0/inc/deep/a.h", "0/inc/deep/b.h"]
    assert (files.extra_cflags, files.with_cuda) == ([], True)


def test_a_request_does_not_depend_on_where_its_folder_is(tmp_path):
    requests = []
    for folder in (tmp_path / "one", tmp_path / "another place"):
        write_project(folder)
        paths = [str(folder / "src/x.cpp"), str(folder / "src/y.cu")]
        requests.append(capture.load("n", paths, extra_include_paths=[str(folder / "inc")]))
        requests[-1].validate()
    assert requests[0] == requests[1]


@pytest.mark.parametrize(
    ("given", "resolved"),
    [
        (["-O3", "-arch=native"], ["-O3", "-arch=sm_90"]),
        (["--gpu-architecture", "native"], ["--gpu-architecture", "sm_90"]),
        (["-O3 -arch native"], ["-O3 -arch sm_90"]),
        (["-Xcompiler", "-march=native"], ["-Xcompiler", "-march=native"]),
        ([], []),
    ],
)
def test_the_native_architecture_is_the_targets(given, resolved):
    assert flags.resolve_native_arch(given, "9.0") == resolved


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "../m"}, "name"),
        ({"name": "m\n"}, "name"),
        ({"headers": {"../a.h": ""}}, "relative path"),
        ({"headers": {"/a.h": ""}}, "relative path"),
        ({"headers": {"a": "", "a/b.h": ""}}, "a file and a folder"),
        ({"cuda_sources": ["x" * (5 << 20)]}, "characters"),
        ({"extra_cflags": ["-w"] * 300}, "flags"),
        ({"extra_ldflags": ["\0"]}, "null"),
        ({"cpp_sources": ["\ud800"]}, "surrogate"),
    ],
)
def test_bad_requests_are_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        replace(ExtensionRequest("m", [""]), **change).validate()


def test_flags_reach_the_halves_that_they_reach_in_stock():
    given = ["", "-O3 -D N=4", "-Xcompiler", "-fopenmp,-Wall", "-Xptxas", "-O1", "--fmad=false"]
    assert flags.parse_cuda_flags(given, "c++20") == flags.Flags(
        "c++20", "-O3", ["-DN=4"], ["-fopenmp"], [], ["-Xptxas", "-O1", "--fmad=false"]
    )


@pytest.mark.parametrize(
    "flag", ["-rdc=true", "-G", "-DA=$B", "-DA=1,B", "-Xcompiler=-fpack-struct"]
)
def test_unknown_flags_fall_back(flag):
    with pytest.raises(Unsplittable, match="flag"):
        flags.parse_cuda_flags([flag], "c++20")


def test_default_flags_are_load_inlines(cuda, toolchain, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0+PTX")
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", str(toolchain.cuda.home))
    monkeypatch.setattr(cpp_extension, "_run_ninja_build", lambda *_, **__: None)
    monkeypatch.setattr(cpp_extension, "verify_ninja_availability", lambda: None)
    monkeypatch.setattr(cpp_extension, "_import_module_from_library", lambda *_: None)
    cpp_extension.load_inline("flags", "", "int x;", build_directory=str(tmp_path))
    lines = (tmp_path / "build.ninja").read_text().splitlines()
    stock = {name: set(shlex.split(text)) for name, _, text in (x.partition(" = ") for x in lines)}
    common = {"-DTORCH_EXTENSION_NAME=flags", "-DTORCH_API_INCLUDE_EXTENSION_H", "-fPIC"}
    common |= {f"-std={toolchain.torch.standard}", *toolchain.include_flags(cuda=True)}
    assert stock["cflags"] == common
    device = {*toolchain.torch.nvcc_flags, *flags.list_arch_flags([], "8.0;9.0+PTX")}
    assert stock["cuda_cflags"] == common | device | {"--compiler-options"}
