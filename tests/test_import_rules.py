"""The three packages depend on each other in one direction, and through few modules."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SANDBOX_DOORS = (
    *("protocol", "worker.executor", "worker.device_calls", "cluster"),
    *("common.findings", "common.sizes", "common.source", "common.submission"),
    *("common.definitions", "common.roofline", "common.size_ranges", "common.alignment"),
)
# These take the caller's own tensors and modules, and are imported only on first use.
WITH_TORCH = ("kernelproof.functions", "kernelproof.testing", "kernelproof.whole_model")

IMPORT_ALL = f"""
import importlib, pkgutil, sys

names = sys.argv[1:]
for name in names:
    if not name.endswith("__main__") and name not in {WITH_TORCH}:
        folders = getattr(importlib.import_module(name), "__path__", [])
        names += [module.name for module in pkgutil.iter_modules(folders, name + ".")]
print(*sys.modules)
"""


def imports(folder):
    """Each file and dotted name that it imports, at any depth of its code."""
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield str(file.relative_to(ROOT)), prefix + alias.name


def within(name, *packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def loaded_by(*modules):
    command = [sys.executable, "-c", IMPORT_ALL, *modules]
    return set(subprocess.check_output(command, text=True).split())


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("service", ["torch"]),
        ("sandbox", ["kernelproof", "kernelproof_models"]),
        ("reference_models", ["kernelproof", "kernelproof_sandbox"]),
    ],
)
def test_a_package_names_nothing_forbidden(folder, forbidden):
    exempt = tuple(f"service/{name.replace('.', '/')}" for name in WITH_TORCH)
    found = [(file, name) for file, name in imports(folder) if within(name, *forbidden)]
    assert [(file, name) for file, name in found if not file.startswith(exempt)] == []


def test_the_service_enters_the_sandbox_by_its_doors():
    doors = [f"kernelproof_sandbox.{door}" for door in SANDBOX_DOORS]
    entries = [entry for entry in imports("service") if within(entry[1], "kernelproof_sandbox")]
    assert entries
    assert [(file, name) for file, name in entries if not within(name, *doors)] == []


def test_the_service_and_its_worker_load_no_torch():
    assert "torch" not in loaded_by("kernelproof", "kernelproof_sandbox.worker.executor")


def test_the_client_loads_no_server():
    assert not loaded_by("kernelproof.client") & {"fastapi", "sqlalchemy", "torch"}
