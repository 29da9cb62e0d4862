"""Which languages a kernel uses, and what happens where one is missing or broken."""

from importlib import metadata

import pytest

from kernelproof_sandbox import languages
from kernelproof_sandbox.common.submission import Submission
from tests.sandbox.languages.submitting import get_example, get_reference, make_new

EXAMPLES = {"cute": "softmax", "helion": "softmax", "tilelang": "projection"}


@pytest.mark.parametrize(
    ("code", "used"),
    [
        ("import cutlass.cute as cute\n@cute.jit\ndef f(): ...", ["cute"]),
        ('SOURCE = "#include <cutlass/cutlass.h>"', []),
        ("import helion.language as hl", ["helion", "triton"]),
        ("from triton.experimental import gluon", ["gluon", "triton"]),
        ("import tilelang\nfrom tvm import DataType", ["tilelang"]),
        ("from tvm import DataType", ["tvm"]),
    ],
)
def test_imports_say_which_languages_are_used(code, used):
    assert [each.name for each in languages.used_by(Submission(code))] == ["cuda", *used]


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_missing_language_gives_no_verdict_and_its_command(submit, monkeypatch, name):
    language = languages.known()[name]
    monkeypatch.setattr(type(language), "distribution", "not-installed")
    result = submit(get_example(EXAMPLES[name], name), get_reference(EXAMPLES[name]))
    [row] = language.capabilities()

    assert (result.verdict, result.reason) == ("no_verdict", "missing_toolchain")
    assert f"kernelproof[{name}]" in result.summary and f"kernelproof[{name}]" in row.fix
    assert not row.works and ("cannot share" in row.fix) == (name == "tilelang")


@pytest.mark.parametrize(
    ("name", "distribution"), [("tilelang", "tilelang"), ("tvm", "apache-tvm")]
)
def test_tilelang_and_tvm_say_when_the_other_broke_them(
    submit, monkeypatch, tmp_path, name, distribution
):
    for package, needs in ((distribution, "apache-tvm-ffi>=2"), ("apache-tvm-ffi", "numpy")):
        (folder := tmp_path / f"{package.replace('-', '_')}-1.0.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\nRequires-Dist: {needs}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert metadata.version(distribution) == "1.0"

    [row] = languages.known()[name].capabilities()
    result = submit(get_example("projection", name), get_reference("projection"))

    assert not row.works and "needs apache-tvm-ffi>=2, but 1.0 is installed" in row.detail
    assert result.reason == "missing_toolchain"
    assert all("TileLang and TVM cannot share" in text for text in (row.fix, result.summary))


@pytest.mark.extra
@pytest.mark.slow
@pytest.mark.parametrize("name", [*EXAMPLES, "gluon"])
def test_what_is_compiled_ahead_is_not_compiled_again(submit, compiling_ahead, name):
    if not languages.known()[name].version():
        pytest.skip(f"needs {name}")
    problem = EXAMPLES.get(name, "softmax")
    code = make_new(get_example(problem, name))
    paths = [submit(code, get_reference(problem)).build.path for _ in range(2)]
    assert paths == ["jit", "cached"]
