"""Checks a search's winner at sizes that no trial of the search had."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from kernelproof.client import Backend
from kernelproof.core.text_tools import first_line
from kernelproof.local import cancel_on_error
from kernelproof.schema.records import Run
from kernelproof_sandbox.common.size_ranges import choose_other_sizes, with_sizes
from kernelproof_sandbox.common.source import read_problem
from kernelproof_sandbox.protocol import Verdict


@dataclass(frozen=True)
class SizeCheck:
    """The verdict with some of the problem's sizes changed."""

    sizes: dict[str, int]
    verdict: Verdict | None
    cause: str  # why it is not correct
    trial_id: str


def check_other_sizes(
    backend: Backend, run: Run, code: str, files: dict[str, str], show: Callable[[str], None]
) -> list[SizeCheck]:
    reference = read_problem(run.reference_code).code
    options = replace(run.options, baseline="eager", sanitize_failures=False)
    queued, checks = [], []
    with cancel_on_error(
        backend, lambda t: show(f"Other sizes: {t.progress or 'queued'}")
    ) as watch:
        for sizes in choose_other_sizes(reference):
            trial = backend.submit(
                "run_correctness",
                code,
                files=files,
                reference_code=with_sizes(reference, sizes),
                options=options,
                tensor_files=run.tensor_files,
            )
            watch(trial)
            queued.append((sizes, trial.id))
        for sizes, trial_id in queued:
            trial = backend.trial(trial_id, wait=float("inf"), on_progress=watch)
            cause = "" if trial.verdict == "correct" else first_line(trial.summary)
            checks.append(SizeCheck(sizes, trial.verdict, cause, trial_id))
    return checks


def describe_size_checks(checks: list[SizeCheck]) -> list[str]:
    """Return lines that say at which sizes the kernel holds, and how it fails at the others.

    A size without a verdict says nothing of the kernel: mostly, the reference does not run at it.
    """
    judged = [check for check in checks if check.verdict not in (None, "no_verdict")]
    held = "; ".join(_spell(check.sizes) for check in judged if check.verdict == "correct")
    lines = [f"It is also correct with {held}."] * bool(held)
    lines += [f"It does not hold with {_spell(c.sizes)}. {c.cause}" for c in judged if c.cause]
    return lines or [
        "It was not checked at other sizes, since none was found that the problem takes."
    ]


def _spell(sizes: dict[str, int]) -> str:
    return " and ".join(f"{name} = {value}" for name, value in sizes.items())
