"""Runs inside the sandbox: makes a workload of a model file, and analyzes or gates it."""

import base64
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from kernelproof.whole_model.analysis.main import analyze_workload
from kernelproof.whole_model.gate import gate_folder
from kernelproof.whole_model.graphs.tracing import unwrap
from kernelproof.whole_model.model_file import KERNELS_FOLDER
from kernelproof.whole_model.records import FolderError
from kernelproof.whole_model.workload import (
    Call,
    Sizes,
    Workload,
    check_ranges,
    choose_probe_sizes,
    read_sizes,
)
from kernelproof_sandbox.common.sizes import find_sizes, resize

_FILE = "submitted_model.py"
_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_MESSAGE_LIMIT = 1000
_ACCESS_HINT = (
    "\nThe sandbox has no network. It reads only this Python's packages, the models that Hugging "
    "Face's libraries have downloaded, and the folders that --read names."
)


def answer(request: dict[str, Any]) -> dict[str, Any]:
    folder = Path.cwd()
    try:
        sys.path += request["import_paths"]
        code, method, dtype = request["code"], request["method"], _DTYPES.get(request["precision"])
        workload = load_workload(code, folder / _FILE, method, request["backward"], dtype)
        if request["step"] == "gate":
            result = gate_folder(workload, folder / KERNELS_FOLDER, request["with_compile"])
            return {"result": result.model_dump(mode="json")}
        analysis = analyze_workload(workload)
    except FolderError as error:
        return {"error": str(error)}
    except (Exception, SystemExit) as error:
        return {"error": _describe(error)}
    problems = {
        name: (code, base64.b64encode(tensors).decode())
        for name, (code, tensors) in analysis.write_problems().items()
    }
    return {"profile": analysis.profile.model_dump(mode="json"), "problems": problems}


def _describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename.endswith(_FILE)]
    where = f", on line {lines[-1]} of its file" if lines else ""
    text = f"{type(error).__name__}: {error}"[:_MESSAGE_LIMIT].encode(errors="replace").decode()
    hint = _ACCESS_HINT * isinstance(error, OSError | ImportError)
    return f"The model failed{where}. {text}{hint}"


def load_workload(
    code: str, path: Path, method: str, backward: bool, dtype: torch.dtype | None = None
) -> Workload:
    """Runs a model file in this process, after writing it to `path`."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    path.write_text(code, encoding="utf-8")
    torch.manual_seed(0)
    problem = sys.modules[path.stem] = ModuleType(path.stem)
    _execute(code, path, problem)
    model = unwrap(problem.Model(*(problem.get_init_inputs() or [])))
    model.to(device=device, dtype=dtype).train(backward)

    def move(tensor: Tensor) -> Tensor:
        return tensor.detach().to(device, dtype if tensor.is_floating_point() else None)

    arguments = inspect.signature(problem.get_inputs).parameters
    written = {name: size.value for name, size in find_sizes(code).items() if name not in arguments}
    ranges = getattr(problem, "SIZE_RANGES", {})
    defaults = _keep_sizes({name: each.default for name, each in arguments.items()})
    defaults |= {name: value for name, value in written.items() if name in ranges}

    def draw(shape: Mapping[str, Any]) -> Call:
        get_inputs: Callable[..., Any] = problem.get_inputs
        if changed := {k: v for k, v in shape.items() if written.get(k, v) != v}:
            get_inputs = _execute(resize(code, changed), path, ModuleType(path.stem)).get_inputs
        call = Call.of(get_inputs(**{k: v for k, v in shape.items() if k not in written}))
        sizes = _keep_sizes(shape) if method == "forward" else {}
        return Call(call.args, call.kwargs, sizes).copy(move)

    given: list[dict[str, Any]] = problem.get_shapes() if hasattr(problem, "get_shapes") else [{}]
    shapes = [defaults | shape for shape in given]
    if not shapes:
        raise ValueError("get_shapes() returned no shape.")
    calls = [draw(shape) for shape in shapes]
    ranges = check_ranges(ranges, _keep_sizes(shapes[0]))
    if method != "forward":  # sizes are then read from each call of `forward`
        check_ranges(ranges, read_sizes(model, calls[0]))
    probes = [draw(s | choose_probe_sizes(_keep_sizes(s), ranges)) for s in shapes if ranges]
    return Workload(model, calls, method, backward, ranges, probes)


def _execute(code: str, path: Path, module: ModuleType) -> ModuleType:
    module.__file__ = str(path)
    exec(compile(code, path, "exec", dont_inherit=True), vars(module))
    return module


def _keep_sizes(values: Mapping[str, Any]) -> Sizes:
    return {name: value for name, value in values.items() if type(value) is int}
