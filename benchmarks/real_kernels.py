"""What the build benchmarks share: a folder of kernels, their builds, and a file of results.

A folder holds <id>/kernel.py and <id>/reference.py.
"""

import argparse
import json
import random
import re
import threading
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from kernelproof_sandbox.build.prepared import write_files
from kernelproof_sandbox.common import serialization
from kernelproof_sandbox.isolation.folders import copy_out, temporary_folder
from kernelproof_sandbox.isolation.forkserver import ForkServer
from kernelproof_sandbox.isolation.policy import Policy
from kernelproof_sandbox.languages.cuda.request import ExtensionRequest

SAMPLE_SIZE = 12

# Runs in a sandbox: records the calls to load_inline that importing, constructing or calling makes.
_DISCOVER = """
import functools, json, runpy, unittest.mock, torch.utils.cpp_extension
from kernelproof_sandbox.languages.cuda.compile.capture import load, load_inline
from kernelproof_sandbox.devices import EMULATED_DEVICE
from kernelproof_sandbox.harness import fake_cuda

fake_cuda.install(EMULATED_DEVICE)
requests = []

def record(*args, requests=requests, capture=load_inline, mock=unittest.mock, **kwargs):
    requests.append(vars(capture(*args, **kwargs)))
    return mock.MagicMock()

torch.utils.cpp_extension.load_inline = record
torch.utils.cpp_extension.load = functools.partial(record, capture=load)
try:
    kernel = runpy.run_path("kernel.py")
    if not requests:
        reference = runpy.run_path("reference.py")
        model = kernel["ModelNew"](*reference["get_init_inputs"]())
    if not requests:
        model(*reference["get_inputs"]())
finally:
    with open("answer.json", "w") as file:
        json.dump(requests, file)
"""


class Results:
    """Keeps named values in a JSON Lines file, so that a stopped benchmark can resume."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        path.touch()
        rows = map(json.loads, path.read_text().splitlines())
        self._values = {(row["id"], row["measure"]): row["value"] for row in rows}

    def once(self, name: str, measure: str, take: Callable[[], Any]) -> Any:
        """Returns the stored value, or else calls `take` and stores its result."""
        if (name, measure) not in self._values:
            value = take()
            with self._lock, self._path.open("a") as file:
                print(json.dumps({"id": name, "measure": measure, "value": value}), file=file)
                self._values[name, measure] = value
        return self._values[name, measure]

    def all(self, measure: str) -> dict[str, Any]:
        return {name: value for (name, each), value in self._values.items() if each == measure}


def parser_for(description: str | None, results: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pairs", type=_pairs, metavar="FOLDER")
    parser.add_argument("--results", type=Path, default=Path(results))
    return parser


def _pairs(folder: str) -> list[Path]:
    if pairs := sorted(path.parent for path in Path(folder).glob("*/kernel.py")):
        return pairs
    raise argparse.ArgumentTypeError(f"{folder} has no <id>/kernel.py")


def sample(pairs: list[Path], usable: Callable[[Path], bool], size: int) -> Iterator[Path]:
    """Yields the first usable kernel of each of `size` equal parts, and then the second."""
    bounds = [index * len(pairs) // size for index in range(size + 1)]
    stretches = [filter(usable, pairs[start:end]) for start, end in pairwise(bounds)]
    turns = (next(stretch, None) for _ in pairs for stretch in stretches)
    return islice(filter(None, turns), size)


def requests_of(pair: Path, server: ForkServer, results: Results) -> list[ExtensionRequest]:
    """Returns the `load_inline` calls that a kernel makes, found by running it in a sandbox."""
    found = results.once(pair.name, "requests", lambda: _discover(pair, server))
    return serialization.load(list[ExtensionRequest], found)


def _discover(pair: Path, server: ForkServer) -> list[dict[str, Any]]:
    paths = [path for path in pair.rglob("*") if path.is_file()]
    files = {str(path.relative_to(pair)): path.read_text(errors="replace") for path in paths}
    return confined_answer(server, _DISCOVER, files, timeout_s=120)[0] or []


def confined_answer(
    server: ForkServer, script: str, files: dict[str, str], timeout_s: float, **policy: Any
) -> tuple[Any, str]:
    """Runs a script in a sandbox. Returns its answer.json, or None, and what it printed."""
    with temporary_folder() as folder, temporary_folder() as own:
        write_files(folder, files)
        reply = server.call("builtins:exec", script, Policy(folder, **policy), timeout_s)
        try:
            copy_out(folder, "answer.json", own / "answer.json")
            return json.loads((own / "answer.json").read_text()), reply.exit_info.output
        except (OSError, ValueError):
            return None, reply.exit_info.output


def never_seen(kernel: str) -> str:
    """Adds random white space to each part of a kernel's extensions, so that no step is cached."""
    spaces = "".join(random.choices(" \t", k=40))
    return re.sub(r"\b(__global__|(?:torch|at)::Tensor|void) ", rf"\1 {spaces}", kernel)


def with_new_constant(kernel: str) -> str:
    """Puts a constant of a new value into the body of the first CUDA or Triton kernel."""
    value = random.getrandbits(30)
    in_cuda = f" if (blockDim.x == {value + 2048}) __trap();"
    in_triton = f"    version: tl.constexpr = {value}\n"
    for head, text in ((r"__global__[^;{]*\{", in_cuda), (r"@triton\.jit.*?\):\n", in_triton)):
        if found := re.search(head, kernel, re.DOTALL):
            return kernel[: found.end()] + text + kernel[found.end() :]
    return never_seen(kernel)
