"""Finds the database's fastest correct kernels for problems that resemble a run's.

Resemblance only chooses what is worth a trial. The judge decides whether a kernel fits.
"""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from kernelproof.agent.kernels import read_kernel
from kernelproof.agent.standalone import make_standalone
from kernelproof.client import Backend
from kernelproof.core.devices import runs_on_cpu
from kernelproof.schema.errors import ServiceError
from kernelproof.schema.records import Run, TrialEntry
from kernelproof_sandbox.common.definitions import find_forward
from kernelproof_sandbox.common.source import SourceError, read_problem
from kernelproof_sandbox.protocol import Constant

MAX_TRIALS_LISTED = 1000
MAX_PROBLEMS_READ = 200
MAX_KERNELS = 3
MAX_STEPS_COMPARED = 1000  # the comparison takes quadratic time
MIN_RESEMBLANCE = 0.8


@dataclass(frozen=True)
class SimilarKernel:
    code: str
    files: dict[str, str]
    constants: dict[str, list[Constant]]  # that it was tuned over


def find_similar_kernels(backend: Backend, run: Run) -> list[SimilarKernel]:
    """Return a few kernels, those of the most similar problems first, and then the fastest."""
    steps, input_count = list_steps(run.reference_code), _count_inputs(run.reference_code)
    ranked = []
    for entry in _list_fastest(backend, run)[:MAX_PROBLEMS_READ]:
        try:
            given = backend.submission(entry.id)
        except ServiceError:  # pruned since it was listed
            continue
        if run.options.backward and not given.options.backward:
            continue
        resemblance = measure_resemblance(steps, list_steps(given.reference_code))
        if resemblance >= MIN_RESEMBLANCE and _count_inputs(given.reference_code) == input_count:
            is_same = given.reference_code == run.reference_code
            ranked.append(((is_same, resemblance, entry.speedup or 0), entry.id, given))
    found: list[SimilarKernel] = []
    for _, trial_id, given in sorted(ranked, key=lambda each: each[0], reverse=True):
        try:
            kernel = read_kernel(backend, backend.trial(trial_id))
            # It may use constants of its reference. This problem's values of them come first.
            code = make_standalone(kernel.code, run.reference_code)
            code = make_standalone(code, given.reference_code)
        except (ServiceError, SourceError):
            continue
        if all((each.code, each.files) != (code, kernel.files) for each in found):
            constants = given.search.constants if given.search else {}
            found.append(SimilarKernel(code, kernel.files, constants))
        if len(found) == MAX_KERNELS:
            break
    return found


def list_steps(reference_code: str) -> list[str]:
    """Return the calls and operators in a problem's classes, without variables' names or sizes."""
    try:
        classes = _list_classes(reference_code)
        return [step for each in classes for step in _walk_steps(each)][:MAX_STEPS_COMPARED]
    except RecursionError:
        return []


def measure_resemblance(steps: list[str], others: list[str]) -> float:
    """Return a number from 0 to 1."""
    return SequenceMatcher(None, steps, others, autojunk=False).ratio() if steps else 0.0


def _list_classes(reference_code: str) -> list[ast.ClassDef]:
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(read_problem(reference_code).code).body
    except (SourceError, RecursionError):
        return []
    return [statement for statement in body if isinstance(statement, ast.ClassDef)]


def _count_inputs(reference_code: str) -> int | None:
    """Return how many arguments `Model.forward` names, or None if the source does not show it."""
    forward = find_forward(_list_classes(reference_code))
    return len(forward.args.args) if forward else None


def _walk_steps(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        yield from _walk_steps(child)
    match node:
        case ast.Call(ast.Attribute(ast.Name("self"))):  # a layer, whose class is a step already
            yield "layer"
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)):
            yield from [name] * (name not in ("super", "__init__"))
        case ast.operator() | ast.unaryop() | ast.cmpop():
            yield type(node).__name__


def _list_fastest(backend: Backend, run: Run) -> list[TrialEntry]:
    """Return the fastest trial of each recent run or problem on this kind of device."""
    on_cpu = runs_on_cpu(backend.workers(), run.options)
    fastest: dict[str, TrialEntry] = {}
    for entry in backend.trials(verdict="correct", limit=MAX_TRIALS_LISTED).items:
        same_device = (entry.device or "").startswith("CPU") == on_cpu
        if entry.speedup and same_device and entry.run_id != run.id:
            group = entry.run_id or entry.problem or entry.id
            if group not in fastest or entry.speedup > (fastest[group].speedup or 0):
                fastest[group] = entry
    return list(fastest.values())
