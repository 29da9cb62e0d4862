"""Tests at which sizes run_sanitizer looks for races in a large problem."""

import dataclasses

import pytest

from kernelproof_sandbox.worker import verdict
from kernelproof_sandbox.worker.profiling import nvidia_tools
from kernelproof_sandbox.worker.profiling.replay import replay_under_tools
from tests.sandbox.languages.submitting import read_source
from tests.sandbox.worker.profiling.kernels import MATMUL, matmul_kernel

PROBLEM = """
import torch

rows, width = {}, {}

class Model(torch.nn.Module):
    def forward(self, x):
        return x + 1

def get_inputs():
    return [torch.rand(rows, width)]

def get_init_inputs():
    return []
"""
KERNEL = """
import os
import torch
from torch.utils.cpp_extension import load_inline

class ModelNew(torch.nn.Module):
    def forward(self, x):
        if x.numel() < 2e7:
            {}
        return x + 1
"""
RACE = """========= Error: Race reported between Write access at add+0x10
=========     and Read access at add+0x20
========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)
"""
CLEAN = "========= ERROR SUMMARY: 0 errors"


def fake_sanitizer(monkeypatch, racecheck_log=CLEAN):
    """Stands in for compute-sanitizer. The result gets the sizes that each checker is given."""
    given = {}

    def replay(_context, _gpu, commands, *_):
        given.update({name: call.sizes for name, (_, call) in commands.items()})
        return {name: racecheck_log if name == "racecheck" else CLEAN for name in commands}

    def run_tools(context, _gpu, report):
        report.kernel_names = report.kernel_names or ["add"]
        return nvidia_tools.run_nvidia_tools(context, "a GPU", report)

    monkeypatch.setattr(nvidia_tools, "replay_under_tools", replay)
    monkeypatch.setattr(nvidia_tools, "find_tool", str)
    monkeypatch.setattr(verdict, "run_nvidia_tools", run_tools)
    return given


@pytest.fixture
def sanitize(run_trial, monkeypatch):
    """Runs a trial on the CPU, and returns its result and the sizes that racecheck is given."""

    def sanitize(kernel, problem, racecheck_log=CLEAN):
        given = fake_sanitizer(monkeypatch, racecheck_log)
        options = {"device": "cpu", "require_custom_kernel": False, "num_checks": 1}
        result = run_trial(kernel, problem, "run_sanitizer", **options)
        assert result.verdict == "correct", result.summary
        assert (given["memcheck"], given["synccheck"]) == ({}, given["racecheck"])
        return result, given["racecheck"]

    return sanitize


@pytest.mark.extra
@pytest.mark.parametrize(
    ("shape", "at_small_batch", "sizes"),
    [
        ((2048, 1000), "pass", {}),
        ((2048, 10_000), "pass", {"rows": 128}),
        ((2, 10_000_000), "pass", {"rows": 2, "width": 1664}),
        ((2048, 10_000), "assert len(x) % 256 == 0", {"rows": 1024, "width": 2832}),
        ((2048, 10_000), "return x", {}),
        ((2048, 10_000), "os._exit(1)", {}),
        ((2048, 10_000), "load_inline('other', '#error')", {}),
    ],
    ids=["small", "smaller batch", "no batch to cut", "whole tiles", "wrong", "crash", "build"],
)
def test_sizes_are_smaller_only_if_the_kernel_is_right_there(
    sanitize, shape, at_small_batch, sizes
):
    assert sanitize(KERNEL.format(at_small_batch), PROBLEM.format(*shape))[1] == sizes


def test_a_race_names_the_sizes_at_which_it_was_found(sanitize):
    result, _ = sanitize(KERNEL.format("pass"), PROBLEM.format(2048, 10_000), RACE)
    assert "At rows = 128: " in next(f.message for f in result.findings if f.code == "race")


@pytest.mark.parametrize(
    ("addition", "checkers"),
    [
        ("", ["memcheck"]),
        ("import triton.experimental.gluon", ["memcheck", "racecheck", "synccheck"]),
    ],
    ids=["triton", "gluon"],
)
def test_races_are_looked_for_only_where_the_author_places_the_barriers(
    run_trial, monkeypatch, addition, checkers
):
    used = fake_sanitizer(monkeypatch)
    kernel, problem = (read_source("triton", f"{name}.py") for name in ("affine", "affine_problem"))
    result = run_trial(
        f"{kernel}\n{addition}", problem, "run_sanitizer", device="cpu", num_checks=1
    )
    assert (result.verdict, sorted(used)) == ("correct", checkers), result.summary


@pytest.mark.extra
def test_each_tool_sees_the_call_at_its_own_sizes(run_trial, monkeypatch):
    """`env` stands in for a tool. It writes no log, so the kernel's output is kept instead."""
    logs = {}

    def run_tools(context, gpu, report):
        small = dataclasses.replace(report.suspect, sizes={"rows": 2})
        commands = {"own": (["env"], report.suspect), "small": (["env"], small)}
        replay_under_tools(context, gpu, commands, {}, 60)
        logs.update(context.logs)
        return report

    monkeypatch.setattr(verdict, "run_nvidia_tools", run_tools)
    kernel = KERNEL.format("print('rows:', len(x), flush=True)")
    run_trial(kernel, PROBLEM.format(8, 5), device="cpu", require_custom_kernel=False)
    assert "rows: 8" in logs["own"] and "rows: 2" in logs["small"]


@pytest.mark.gpu
def test_the_sanitizer_finishes_on_a_large_problem(run_trial):
    result = run_trial(matmul_kernel("tiled"), MATMUL.format(size=4096), "run_sanitizer")
    assert "were looked for at" in result.summary, f"{result.summary}\n{result.log}"
