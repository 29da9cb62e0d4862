from kernelproof.whole_model import building

# Each load leaves a file, and a second one if it then sees that of its partner.
PACKAGE = """
import pathlib, time

def load():
    folder = pathlib.Path(__file__).parents[2]
    (folder / "{name}.started").touch()
    for _ in range(600):
        if len([*folder.glob("*.started")]) > 1:
            (folder / "{name}.met").touch()
            raise RuntimeError("the build failed")
        time.sleep(0.1)
"""


def test_packages_with_native_code_are_built_together_and_may_fail(tmp_path, monkeypatch):
    monkeypatch.setattr(building, "_BYTES_FOR_EACH", 1)
    monkeypatch.setattr(building.os, "sched_getaffinity", lambda _: {0, 1})
    native = "from torch.utils.cpp_extension import load_inline"
    kernels = {"a": native, "b": "import triton", "c": native}
    for name, kernel in kernels.items():
        (module := tmp_path / name / "module").joinpath("source").mkdir(parents=True)
        (module / "source/kernel.py").write_text(kernel)
        (module / "__init__.py").write_text(PACKAGE.format(name=name))
        (module / "spec.json").write_text("{}")
    building.build_packages([tmp_path / name for name in kernels])
    left = sorted(path.name for path in tmp_path.glob("*.*"))
    assert left == ["a.met", "a.started", "c.met", "c.started"]
