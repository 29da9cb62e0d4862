"""Takes a model through every step: analysis, a search for each hot spot, packages, the last gate.

Each step leaves its result in the model's folder, so that a repeated call goes on from there.
"""

import fcntl
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernelproof.agent.budget import Budget
from kernelproof.agent.confirmation import Outcome
from kernelproof.agent.endpoint import ModelChoice
from kernelproof.agent.kernels import describe_result
from kernelproof.agent.search import search_run
from kernelproof.client import Backend, Options
from kernelproof.client.sources import read_problem, read_source
from kernelproof.core.devices import lacks_gpu
from kernelproof.local import cancel_on_error
from kernelproof.packaging import PackagingError, package_kernel
from kernelproof.packaging.ranges import read_declared_ranges
from kernelproof.schema.errors import ServiceError, invalid_request
from kernelproof.schema.records import Run, TranscriptEntry
from kernelproof.whole_model import records, reports
from kernelproof.whole_model.model_file import ModelFile
from kernelproof.whole_model.parallel import Show, run_tasks
from kernelproof.whole_model.records import FolderError, HotSpot, Profile, Report, Work
from kernelproof_sandbox.common.alignment import count_padding

MIN_GAIN = 0.005  # of all hot spots' time; the last gate could not tell less from noise
MIN_MINUTES = 3.0  # a shorter search would end before its first kernels are judged
# Hot spots to work on together. On a CPU, the others' builds would disturb a timing.
AT_ONCE = {"cuda": 6, "cpu": 1}

# Where the GPU is busy for more of a model's time, kernels are ranked by their time on it. A launch
# then mostly hides behind earlier work, and `apply` makes it cheaper than it is in a trial.
_GPU_BOUND_SHARE = 0.5
_DRAFT_FOLDER = ".package-draft"


def choose_hot_spots(profile: Profile, with_language_model: bool) -> list[HotSpot]:
    """Returns those worth a search. Little but a language model can beat a vendor library."""
    least = MIN_GAIN * sum(spot.share for spot in profile.hot_spots)
    return [
        spot
        for spot in profile.hot_spots
        if spot.possible_gain > least
        and (with_language_model or not spot.in_library or _gains_by_padding(spot, profile))
    ]


def _gains_by_padding(spot: HotSpot, profile: Profile) -> bool:
    """Whether it takes a 16-bit matrix that the generator would pad for a GPU."""
    inputs = zip(spot.shapes[0], spot.operators.dtypes, strict=True)
    matrices = (shape for shape, dtype in inputs if len(shape) == 2 and dtype.endswith("float16"))
    return profile.device == "cuda" and any(any(count_padding(each)) for each in matrices)


def divide_budget(budget: Budget, gains: list[float], place: int, earlier: list[Work]) -> Budget:
    """Returns the part for one of `gains`, out of what the `earlier` hot spots have left.

    Those are the ones that have ended, so searches that run together end within the budget too.
    It does not depend on what this hot spot or a later one has used, so resuming keeps the parts.
    """
    share = gains[place] / sum(gains[place:])
    variants = int(budget.max_variants * gains[place] / sum(gains))
    budget = replace(budget, max_variants=variants if variants > 1 else 0)  # one is no choice
    minutes = max(budget.max_minutes - sum(work.seconds for work in earlier) / 60, 0)
    tokens = max(budget.max_tokens - sum(work.tokens for work in earlier), 0)
    minutes = max(minutes * share, min(minutes, MIN_MINUTES))
    return replace(budget, max_minutes=minutes, max_tokens=int(tokens * share))


@dataclass
class ModelOptimizer:
    """`tell` gets each result, `show` each step, and `link` the address of the model's page."""

    backend: Backend
    model: ModelFile
    folder: Path
    budget: Budget
    language_model: ModelChoice | None
    hint: str
    tell: Callable[[str], None]
    show: Callable[[str], None]
    link: Callable[[str], None]
    language_model_failed: bool = False

    def __post_init__(self) -> None:
        self._saving = threading.Lock()  # held to write the report, or to add a hot spot to it

    def run(self, with_compile: bool) -> Report:
        if not (self.folder / Profile.file_name).exists():
            records.check_unused(self.folder)
            self.show("Analyzing the model")
            records.write_analysis(self.folder, *self.model.analyze())
        with _lock(self.folder):
            self._report = report = Report.read(self.folder)
            self._check_flags(report.profile)
            self.tell(reports.format_profile(report.profile))
            self._open_page()
            self._work_on_hot_spots(report.profile)
            self.show("Trying the kernels in the whole model")
            report.result = self.model.gate(self.folder, with_compile)
            report.result.write(self.folder)
            self._save()
            return report

    def _check_flags(self, profile: Profile) -> None:
        """The folder's analysis decides how the model is called, and so how kernels are judged."""
        options = self.model.options
        if (
            options.device not in ("auto", profile.device)
            or self.model.method not in ("forward", profile.method)
            or options.backward > profile.backward
        ):
            raise FolderError(
                f"{self.folder} was analyzed with another --device, --method or --backward. "
                "Leave them out to resume it, or choose another folder."
            )
        self._options = replace(
            options, device=profile.device, backward=profile.backward, precision=None
        )
        if (profile.gpu_busy_share or 0) > _GPU_BOUND_SHARE:
            self._options = replace(self._options, measure="gpu_time")
        if lacks_gpu(self.backend.workers(), self._options):
            raise invalid_request("The model was analyzed on a GPU, but no worker has one.")

    def _choose_options(self, spot: HotSpot) -> Options:
        """Returns the options with which the kernels of a hot spot are judged."""
        return replace(self._options, backward=self._options.backward and spot.needs_gradients)

    def _open_page(self) -> None:
        """The service keeps the page's content in the transcript of a run without trials."""
        progress, name = self._report.progress, f"whole model {self._report.profile.model}"[:200]
        if self._find_run(progress.run_id) is None:
            progress.run_id = self.backend.create_run(reference_code=self.model.code, name=name).id
        self._save()
        self.link(f"/models/{progress.run_id}")

    def _save(self) -> None:
        report = self._report
        with self._saving:
            report.progress.write(self.folder)
            data = {records.PAGE_KEY: report.summarize()}
            entry = TranscriptEntry("note", reports.describe_outcome(report), data=data)
            self.backend.append_transcript(str(report.progress.run_id), [entry])

    def _find_run(self, run_id: str | None) -> Run | None:
        """Returns None also if the run was pruned, or is in another database."""
        try:
            return self.backend.run(run_id, limit=1) if run_id else None
        except ServiceError as error:
            if error.code != "unknown_run":
                raise
            return None

    def _work_on_hot_spots(self, profile: Profile) -> None:
        """Packages only after the last search, since a timing would wait for a package's tests."""
        chosen = choose_hot_spots(profile, self.language_model is not None)
        works, done = self._report.progress.work, list[Work]()

        def search(spot: HotSpot, show: Show) -> Outcome | None:
            path, work = self.folder / spot.name, works.get(spot.name) or Work()
            budget, outcome = replace(self.budget, max_minutes=0), None
            if spot in chosen:
                gains = [each.possible_gain for each in chosen]
                budget = divide_budget(self.budget, gains, chosen.index(spot), [*done])
            has_work = budget.max_minutes or work.run_id or (path / records.KERNEL_FILE).exists()
            if records.digest_package(self.folder, spot.name) not in (None, work.package_digest):
                work.origin = work.speedup = None  # the user has put a package there
            elif has_work:
                with self._saving:
                    works[spot.name] = work
                outcome = self._search(spot, work, budget, _prefix(spot.name, show))
            done.append(work)
            return outcome

        def package(spot: HotSpot, outcome: Outcome, show: Show) -> None:
            self._package(spot, works[spot.name], outcome, _prefix(spot.name, show))
            self._save()

        at_once = 1 if self.language_model else AT_ONCE[profile.device]
        searches = [partial(search, spot) for spot in profile.hot_spots]
        outcomes = zip(profile.hot_spots, run_tasks(searches, at_once, self.show), strict=True)
        packagings = [partial(package, spot, outcome) for spot, outcome in outcomes if outcome]
        run_tasks(packagings, AT_ONCE[profile.device], self.show)

    def _search(self, spot: HotSpot, work: Work, budget: Budget, show: Show) -> Outcome:
        path = self.folder / spot.name
        problem = read_problem(path / records.REFERENCE_FILE, self.model.settings.max_code_bytes)
        run, options = self._find_run(work.run_id), self._choose_options(spot)
        if not run or (run.reference_code, run.options) != (problem["reference_code"], options):
            name = f"{self._report.profile.model}: {path.name}"[:200]
            work.run_id = self.backend.create_run(**problem, options=options, name=name).id
            work.added_digest = None
            self._save()
        tell = _prefix(path.name, self.tell)
        self._judge_added_kernel(path / records.KERNEL_FILE, work, show)
        searches, started = budget.max_minutes > 0, time.monotonic()
        try:
            outcome = search_run(
                self.backend,
                str(work.run_id),
                replace(budget, starts=budget.starts and searches),
                self.language_model if searches and not self.language_model_failed else None,
                hint=self.hint,
                confirm=False,  # packaging does that
                tell=tell,
                show=show,
            )
        finally:
            work.seconds += time.monotonic() - started
            with self._saving:
                self._report.progress.write(self.folder)
        work.tokens = outcome.input_tokens + outcome.output_tokens
        self.language_model_failed |= outcome.model_failed
        tell(outcome.message)
        return outcome

    def _judge_added_kernel(self, file: Path, work: Work, show: Show) -> None:
        """Submits a kernel that someone has put in the folder, to compete with the search's."""
        if not file.exists():
            return
        code = read_source(str(file), self.model.settings.max_code_bytes)
        if records.digest(code) != work.added_digest:
            with cancel_on_error(self.backend, lambda _: show(f"Judging {file}")) as watch:
                trial = self.backend.run_tool(
                    "run_benchmark", code, run_id=work.run_id, on_progress=watch
                )
            self.tell(f"{file}: {describe_result(trial)}")
            work.added_digest = (
                records.digest(code) if trial.verdict and not trial.retryable else None
            )

    def _package(self, spot: HotSpot, work: Work, outcome: Outcome, show: Show) -> None:
        """Packages the winner, unless that was tried. An earlier package stays if it fails."""
        if outcome.kernel_code is None or outcome.winner is None:
            work.note = outcome.message
            return
        path = self.folder / spot.name
        problem = read_problem(path / records.REFERENCE_FILE, self.model.settings.max_code_bytes)
        tried = records.digest(problem["reference_code"], outcome.kernel_code, outcome.files)
        package, draft = path / records.PACKAGE_FOLDER, path / _DRAFT_FOLDER
        if tried == work.refused_digest or (tried == work.packaged_digest and package.exists()):
            return
        shutil.rmtree(draft, ignore_errors=True)
        try:
            packaged = package_kernel(
                self.backend,
                outcome.kernel_code,
                **problem,
                name=f"{path.name}_kernel",
                folder=draft,
                files=outcome.files,
                options=self._choose_options(spot),
                ranges=read_declared_ranges(problem["reference_code"]) or {},
                show=show,
            )
        except PackagingError as error:
            work.note = f"Its kernel was not packaged. {error}"
            work.refused_digest = None if error.trial and error.trial.retryable else tried
            self.tell(f"{path.name}: {work.note}")
            return
        is_added = records.digest(outcome.winner.code) == work.added_digest
        work.origin = "submitted" if is_added else outcome.origin or "submitted"
        work.speedup, work.packaged_digest, work.note = packaged.record["speedup"], tried, ""
        shutil.rmtree(package, ignore_errors=True)
        draft.rename(package)
        work.package_digest = records.digest_package(self.folder, path.name)


def _prefix(name: str, write: Callable[[str], None]) -> Callable[[str], None]:
    return lambda text: write(f"{name}: {text}")


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderError(f"Another command is working on {folder}.") from None
        yield
    finally:
        os.close(descriptor)
