"""Runs the trials behind a package: the judge's verdicts, and the sandbox's experiments."""

import base64
import json
import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelproof.client import Backend, TensorFile
from kernelproof.local import cancel_on_error
from kernelproof.packaging.layout import render
from kernelproof.packaging.ranges import Shape
from kernelproof.packaging.resizing import make_sized_problem
from kernelproof.schema.records import Trial
from kernelproof_sandbox.protocol import MAX_SHAPES, Options, Tool

MODULE = "packaged"  # a package's name in the sandbox
_JOB_TIMEOUT_S = 600
_MAX_ANSWER_BYTES = 1 << 24


class PackagingError(Exception):
    """The kernel was not confirmed, so nothing was written. `trial` is the one that showed it."""

    def __init__(self, message: str, trial: Trial | None = None) -> None:
        super().__init__(message)
        self.trial = trial


@dataclass
class Trials:
    backend: Backend
    problem: str
    tensor_files: dict[str, TensorFile]
    options: Options
    show: Callable[[str], None]
    step: str = field(default="", init=False)

    def start_step(self, step: str) -> None:
        self.step = step
        self.show(step)

    def run(
        self, tool: Tool, code: str, files: Mapping[str, str], problem: str, options: Options
    ) -> Trial:
        with cancel_on_error(self.backend, lambda _: self.show(self.step)) as on_progress:
            return self.backend.run_tool(
                tool,
                code,
                files=dict(files),
                reference_code=problem,
                tensor_files=self.tensor_files,
                options=options,
                on_progress=on_progress,
            )

    def check(
        self,
        code: str,
        files: Mapping[str, str],
        shapes: Sequence[Shape],
        addition: str = "",
        **changes: Any,
    ) -> list[Trial]:
        """Checks a kernel at these shapes, up to the first trial that it does not pass.

        `addition` is source to append to the problem.
        """
        done: list[Trial] = []
        for start in range(0, len(shapes), MAX_SHAPES):
            part = shapes[start : start + MAX_SHAPES]
            timeout_s = min(self.options.timeout_s * max(len(part) / 4, 1), 3600)
            options = replace(self.options, timeout_s=timeout_s, min_custom_share=0, **changes)
            problem = make_sized_problem(self.problem, part) + addition
            done.append(self.run("run_correctness", code, files, problem, options))
            if done[-1].verdict != "correct":
                break
        return done

    def check_package(
        self, package: Mapping[str, str], shapes: Sequence[Shape], **changes: Any
    ) -> list[Trial]:
        """Checks a package's ModelNew, which must run its kernel at each of these shapes."""
        code, addition = render("strict_kernel.py"), render("read_tensor_files.py")
        return self.check(code, _as_submitted(package), shapes, addition, **changes)

    def require_correct(self, trial: Trial) -> Trial:
        if trial.verdict != "correct":
            summary = trial.summary or "It was cancelled."
            raise PackagingError(f"{self.step} failed, in trial {trial.id}:\n{summary}", trial)
        return trial

    def ask(self, job: str, package: Mapping[str, str], **question: Any) -> Any:
        """Runs one of the sandbox's `packaging/jobs.py` on a package's files."""
        marker = f"answer-{secrets.token_hex(8)}:"
        code = render("job_kernel.py", job=job, question=json.dumps(question), marker=marker)
        options = Options(
            device=self.options.device,
            gpu_type=self.options.gpu_type,
            build=self.options.build,
            require_custom_kernel=False,
            num_checks=1,
            sanitize_failures=False,
            timeout_s=max(self.options.timeout_s, _JOB_TIMEOUT_S),
        )
        problem = render("job_problem.py")
        trial = self.run("run_correctness", code, _as_submitted(package), problem, options)
        result = _read_answer(trial.log, marker)
        if "refusal" not in result:  # a failed experiment can break the rest of its trial
            self.require_correct(trial)
        if "answer" not in result:
            cause = result.get("refusal", "Its answer did not fit in the trial's log.")
            raise PackagingError(f"{self.step} failed, in trial {trial.id}:\n{cause}", trial)
        return result["answer"]


def _as_submitted(package: Mapping[str, str]) -> dict[str, str]:
    return {f"{MODULE}/{path}": text for path, text in package.items()}


def _read_answer(log: str, marker: str) -> dict[str, Any]:
    try:
        data = base64.b64decode(log.partition(marker)[2].partition("\n")[0])
        return dict(json.loads(zlib.decompressobj().decompress(data, _MAX_ANSWER_BYTES)))
    except (ValueError, TypeError, zlib.error):
        return {}
