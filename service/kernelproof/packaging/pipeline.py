"""Takes a kernel through its confirmation, and writes its package."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelproof.agent.kernels import describe_sanitizing, find_hazard
from kernelproof.client import Backend, TensorFile
from kernelproof.packaging import folders, layout, resizing
from kernelproof.packaging.calls import Call, make_calls
from kernelproof.packaging.formulas import NoFormula
from kernelproof.packaging.hub import describe_layer
from kernelproof.packaging.range_search import find_ranges
from kernelproof.packaging.ranges import Ranges, Sampler, Shape, check_ranges, read_declared_ranges
from kernelproof.packaging.record import make_record
from kernelproof.packaging.trials import PackagingError, Trials
from kernelproof.schema.errors import invalid_request
from kernelproof.schema.records import Trial
from kernelproof_sandbox.common.size_ranges import list_keywords
from kernelproof_sandbox.common.source import SourceError, read_problem
from kernelproof_sandbox.protocol import Options

Show = Callable[[str], None]

# The elements of the largest input that a combination of sizes may lead to.
_MOST_ELEMENTS = {"cuda": 1 << 28, "cpu": 1 << 22, "emulated": 1 << 15}
_UNPACKAGED_LANGUAGES = ("cute", "helion", "mlir", "mojo", "tilelang", "tvm")
_EXPLORING_CHECKS = 2
_MAX_TENSOR_BYTES = 32 << 20  # they reach the package's sandbox in one message


@dataclass(frozen=True)
class Packaged:
    """A package that was written. `record` is the content of its `record.json`."""

    name: str
    folder: Path
    record: dict[str, Any]


def package_trial(backend: Backend, trial_id: str, **details: Any) -> Packaged:
    """Packages a trial's kernel, or its best variant. Takes `package_kernel`'s keywords."""
    trial, given = backend.trial(trial_id), backend.submission(trial_id)
    code, files = given.kernel_code, given.files
    if trial.autotune and trial.autotune.kernel_code is not None:
        code, files = trial.autotune.kernel_code, trial.autotune.files
    own = {"files": files, "options": given.options, "tensor_files": given.tensor_files}
    return package_kernel(backend, code, given.reference_code, **{**own, **details})


def package_kernel(
    backend: Backend,
    kernel_code: str,
    reference_code: str,
    *,
    name: str,
    folder: str | Path,
    files: Mapping[str, str] | None = None,
    tensor_files: Mapping[str, str] | None = None,
    options: Options | None = None,
    ranges: Mapping[str, Sequence[int]] | None = None,
    hub: bool = False,
    show: Show = lambda step: None,
) -> Packaged:
    """Confirms a kernel and writes its package to `folder`, which must be new or empty.

    `ranges` adds to the problem's `SIZE_RANGES`. With neither, ranges are found by experiment, and
    an empty one asks for the problem's own shapes only. `hub` adds the layout of Hugging Face
    `kernels`. Raises `PackagingError` if the kernel is not confirmed, and `ServiceError` for a
    wrong request.
    """
    folders.check_name(name)
    folders.check_folder(folder := Path(folder))
    try:
        problem = read_problem(reference_code).numbered_as_submitted
    except SourceError as error:
        raise invalid_request(f"In the reference: {error.message}") from None
    declared = read_declared_ranges(problem) | dict(ranges or {})
    known = [*list_keywords(problem), *resizing.list_written_sizes(problem)]
    wanted = {} if ranges == {} else check_ranges(declared, known) or None
    hub_layer = describe_layer(problem, name) if hub else None
    options = options or Options()
    baseline = "eager" if options.baseline == "kernel" else options.baseline
    options = replace(options, rules="strict", seed=None, baseline=baseline)
    saved = _read_tensor_files(backend, tensor_files or {})
    trials = Trials(backend, problem, saved, options, show)
    module, record = _Confirmation(trials, name, kernel_code, dict(files or {})).run(wanted)
    contents = {path: file.read() for path, file in saved.items()}
    folders.write_folder(folder, layout.make_project(module, record, hub_layer, contents))
    return Packaged(name, folder, record)


def _read_tensor_files(backend: Backend, digests: Mapping[str, str]) -> dict[str, TensorFile]:
    saved = {
        path: file
        if isinstance(file, TensorFile)
        else TensorFile.from_bytes(backend.read_tensor_file(file))
        for path, file in digests.items()
    }
    if sum(len(file.read()) for file in saved.values()) > _MAX_TENSOR_BYTES:
        raise invalid_request(
            f"A package carries the problem's tensor files, up to {_MAX_TENSOR_BYTES >> 20} MiB. "
            "Keep only what cannot be drawn, and draw the rest."
        )
    return saved


class _Confirmation:
    """The steps from a kernel to a confirmed module. `_spec` grows with what each finds."""

    def __init__(self, trials: Trials, name: str, code: str, files: dict[str, str]) -> None:
        self._trials, self._code, self._files = trials, code, files
        trials.start_step("Checking and timing the kernel")
        self._timed = trials.require_correct(
            trials.run("run_benchmark", code, files, trials.problem, trials.options)
        )
        self._spec = _start_spec(name, self._timed, trials.problem)
        self._sources = layout.make_sources(code, files, trials.problem)

    def run(self, declared: Ranges | None) -> tuple[layout.Files, dict[str, Any]]:
        trials = self._trials
        sampler, limits = self._survey(declared)
        while True:
            ranges, explored = self._verify_ranges(sampler, declared, limits)
            groups = sampler.choose(ranges)
            try:
                module, calls = self._make_module(groups, ranges, [self._timed, *explored])
                break
            except NoFormula as error:
                if declared is not None or not ranges:
                    raise PackagingError(
                        f"A package could not recognise its calls: {error}."
                    ) from None
                limits = {name: limits[name] for name in [*ranges][:-1]}
        shapes = [shape for group in groups for shape in group]
        trials.start_step("Checking the package, with fresh seeds")
        backward = any(call.gradients for call in calls)
        if not self._spec["emulated"]:  # an installed package builds with PyTorch's own tools
            trials.options = replace(trials.options, build="stock")
        checked = trials.check_package(module, shapes, backward=backward)
        trials.require_correct(checked[-1])
        trials.start_step("Running the package's tests")
        confirmations = {"fresh_seeds": "passed", **trials.ask("test", module)}
        confirmations["sanitizer"] = self._sanitize(shapes[0], sampler.shapes[0])
        if trials.options.backward and not backward:
            confirmations["gradients"] = (
                "not checked: the kernel keeps its own form of the weights, so training uses the "
                "reference"
            )
        return module, make_record(self._timed, checked, calls, confirmations)

    def _survey(self, declared: Ranges | None) -> tuple[Sampler, dict[str, list[int]]]:
        """Finds the problem's shapes, its mode, and without ranges how far each size can go."""
        trials, spec = self._trials, self._spec
        trials.start_step("Finding the sizes that can vary")
        most = _MOST_ELEMENTS["emulated" if spec["emulated"] else spec["device"]]
        searches = declared is None
        found = trials.ask(
            "survey",
            layout.make_draft(self._sources, spec),
            sizes=spec["sizes"] if searches else {},
            keywords=list_keywords(trials.problem) if searches else [],
            most_elements=most,
        )
        spec["training"] = bool(found["training"])
        trials.options = replace(trials.options, mode="train" if spec["training"] else "eval")
        named = found["limits"] if declared is None else declared
        own = {name: value for name, value in spec["sizes"].items() if name in named}
        shapes = [own | shape for shape in found["shapes"]]
        growth = max(most / found["elements"], 1)
        return Sampler(shapes, growth, secrets.randbits(32)), found["limits"]

    def _verify_ranges(
        self, sampler: Sampler, declared: Ranges | None, limits: dict[str, list[int]]
    ) -> tuple[Ranges, list[Trial]]:
        """Checks the bare kernel, so that a failure is reported at the lines of the user's file."""
        trials, passed = self._trials, list[Trial]()

        def check(ranges: Ranges) -> Trial:
            listed = ", ".join(f"{name} from {each}" for name, each in ranges.items())
            trials.start_step(f"Checking the kernel for {listed or 'its own shapes'}")
            shapes = [shape for group in sampler.choose(ranges) for shape in group]
            changes: dict[str, Any] = {
                "num_checks": _EXPLORING_CHECKS,
                "sanitize_failures": declared is not None,
            }
            done = trials.check(self._code, self._files, shapes, **changes)
            passed.extend(trial for trial in done if trial.verdict == "correct")
            return done[-1]

        ranges = declared or {}
        if declared is None:
            ranges = find_ranges(limits, sampler.shapes, lambda r: check(r).verdict == "correct")
        if declared is not None or not ranges:
            trials.require_correct(check(ranges))
        return ranges, passed

    def _make_module(
        self, groups: list[list[Shape]], ranges: Ranges, passed: list[Trial]
    ) -> tuple[layout.Files, list[Call]]:
        trials = self._trials
        trials.start_step("Matching the kernel's weights with the reference's")
        found = trials.ask("describe", layout.make_draft(self._sources, self._spec), groups=groups)
        codes = {finding.code for trial in passed for finding in trial.findings}
        spec = {**found["spec"], **self._spec} | {
            "overwrites_inputs": "mutates_inputs" in codes,
            "needs_judge": bool(codes & {"allowance_used", "compared_as_distribution"}),
            "examples": [shape for group in groups for shape in group[:2]],
        }
        has_gradients = trials.options.backward and not spec["derives"]
        calls = list(make_calls(groups, found, ranges, has_gradients))
        return layout.make_module(self._sources, spec, calls), calls

    def _sanitize(self, awkward: Shape, own: Shape) -> str:
        """Also takes the problem's own shape, since a tiny one can make a kernel seem a decoy."""
        if self._spec["device"] == "cpu":
            return "not checked: there is no sanitizer for code that runs on the CPU"
        trials = self._trials
        trials.start_step("Running the sanitizer")
        problem = resizing.make_sized_problem(
            trials.problem, [own] if awkward == own else [awkward, own]
        )
        trial = trials.run("run_sanitizer", self._code, self._files, problem, trials.options)
        if hazard := find_hazard(trial):
            message = f"The sanitizer rejected the kernel, in trial {trial.id}:\n{hazard}"
            raise PackagingError(message, trial)
        return describe_sanitizing(trial)


def _start_spec(name: str, timed: Trial, problem: str) -> layout.Spec:
    environment = timed.environment
    assert environment is not None
    if used := [each for each in _UNPACKAGED_LANGUAGES if each in environment.versions]:
        raise PackagingError(f"Only CUDA, C++ and Triton can be packaged, and not {used[0]}.")
    is_cpu = environment.device.startswith("CPU") and not environment.emulated
    device = "cpu" if is_cpu else "cuda"
    return layout.start_spec(name, problem, device, environment.emulated, environment.settings)
