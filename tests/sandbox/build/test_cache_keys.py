"""A build's cache key follows every file of its language, so no stale build is served."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kernelproof_sandbox

ONE_FILE_LANGUAGE = """
from kernelproof_sandbox.languages.interface import Language

class Toy(Language):
    name = title = "toy"

    def version(self):
        return "1"

LANGUAGE = Toy()
"""
# Runs on a copy of the package. Prints, for each change to a file, the languages whose key changed.
EDIT_EVERY_FILE = """
import json, threading
from pathlib import Path
from kernelproof_sandbox import languages
from kernelproof_sandbox.build import builder
from kernelproof_sandbox.build.request import CompileRequest, Target

package = Path("kernelproof_sandbox")
assert package.samefile(Path(builder.__file__).parents[1])
worker = builder.Builder(Path("cache"), None, languages.known())
session = worker.session(Target("9.0"), threading.Event(), print)

def keys():
    builder.digest_sources.cache_clear()
    return {n: worker.cache_key(session, CompileRequest(n, "m", {})) for n in languages.known()}

before, changed = keys(), {}
for file in [*package.glob("build/**/*"), *package.glob("languages/**/*")]:
    if file.is_file():
        name, content = str(file.relative_to(package)), file.read_bytes()
        file.write_bytes(content + b" ")
        changed[name] = [language for language, key in keys().items() if key != before[language]]
        file.write_bytes(content)
assert keys() == before
(package / "languages/toy_helper.txt").rename(package / "languages/toy_helper.text")
changed["a rename"] = [language for language, key in keys().items() if key != before[language]]
print(json.dumps(changed))
"""
LANGUAGES = ["cuda", "cute", "gluon", "helion", "mlir", "mojo", "tilelang", "toy", "triton", "tvm"]


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    package = folder / "kernelproof_sandbox"
    original = Path(kernelproof_sandbox.__file__).parent
    shutil.copytree(original, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "languages/toy.py").write_text(ONE_FILE_LANGUAGE)
    (package / "languages/toy_helper.txt").write_text("data")
    command = [sys.executable, "-B", "-c", EDIT_EVERY_FILE]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


@pytest.mark.parametrize("language", LANGUAGES)
def test_an_edit_to_any_file_of_a_language_changes_its_key(changed, language):
    files = [name for name in changed if name.startswith(f"languages/{language}")]
    assert len(files) > (language != "gluon")
    assert [name for name in files if language not in changed[name]] == []


def test_native_files_count(changed):
    assert changed["languages/cuda/emulator/native/runtime/block.cpp"] == ["cuda"]
    assert changed["languages/mlir/native/gpu.cpp"] == ["mlir"]
    assert "mlir" in changed["languages/cuda/compile/native/launch_hook.h"]


def test_an_edit_to_the_shared_build_code_changes_every_key(changed):
    shared = [name for name in changed if name.startswith("build/")]
    for name in [*shared, "languages/interface.py", "languages/in_builder.py"]:
        assert sorted(changed[name]) == LANGUAGES, name


def test_a_files_name_counts(changed):
    assert changed["a rename"] == ["toy"]
