"""The builds that one trial has asked for, in any language, and what their outcomes mean for it."""

import dataclasses
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelproof_sandbox import languages
from kernelproof_sandbox.build.builder import Builder
from kernelproof_sandbox.build.cache import digest
from kernelproof_sandbox.build.prepared import OnProgress
from kernelproof_sandbox.build.request import BuildOutcome, CompileRequest, Diagnostic, Target
from kernelproof_sandbox.common import serialization
from kernelproof_sandbox.common.channel import Message
from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.report import verdict_for
from kernelproof_sandbox.common.source_map import (
    BINDINGS_FILE,
    SourceLine,
    SourceMap,
    find_listed_name,
    shorten_paths,
)
from kernelproof_sandbox.common.submission import Submission, shorten_line
from kernelproof_sandbox.languages.cuda.compile.causes import find_causes
from kernelproof_sandbox.languages.cuda.request import CUDA, ExtensionRequest
from kernelproof_sandbox.protocol import Build, BuildPath, Finding
from kernelproof_sandbox.worker.compile_cache import JitCache

MAX_BUILDS = 16
_SLOWEST_FIRST: tuple[BuildPath, ...] = ("stock", "split", "jit", "cached")
# The statuses that say nothing about whether the source is right, and so end the trial at once.
_ABORTED = {
    "timeout": Code.BUILD_TIME_LIMIT,
    "broken": Code.TOOLCHAIN,
    "unsupported": Code.UNSUPPORTED_FEATURE,
    "missing_toolchain": Code.MISSING_TOOLCHAIN,
}


class TrialBuilds:
    """Collects a candidate's requests, builds them while no GPU is held, and answers again."""

    def __init__(
        self, builder: Builder, target: Target, submission: Submission, folder: Path
    ) -> None:
        self._builder, self.target, self.submission = builder, target, submission
        self.languages = languages.used_by(submission)
        self.other_languages = [each for each in self.languages if each.name != CUDA]
        self.folder = folder  # holds the only built files that the candidate can read
        folder.chmod(0o755)
        self._requests: dict[str, CompileRequest] = {}
        self._outcomes: dict[str, BuildOutcome] = {}
        self.jit_cache = JitCache(builder.cache("jit"), folder)
        self._jit_paths: set[BuildPath] = set()
        self._waited_s = 0.0

    @property
    def pending(self) -> bool:
        """Whether a request has yet to be built."""
        return len(self._outcomes) < len(self._requests)

    @property
    def may_race(self) -> bool:
        """Whether the author, and not a compiler, may have placed the barriers of any kernel."""
        languages = self.other_languages
        return self.has_cuda or not (languages and all(each.places_barriers for each in languages))

    @property
    def has_cuda(self) -> bool:
        """Whether an extension that was asked for has CUDA code."""
        requests = self._requests.values()
        return any(each.language == CUDA and each.arguments.get("with_cuda") for each in requests)

    @property
    def needs_gpu(self) -> bool:
        """Whether the kernel has GPU code, which a host without a GPU must emulate."""
        return self.has_cuda or any(each.emulates(self.submission) for each in self.languages)

    @property
    def versions(self) -> dict[str, str]:
        return {each.name: each.version() or "built elsewhere" for each in self.other_languages}

    @property
    def record(self) -> Build | None:
        """The trial's `build` field, which names the slowest path. None if nothing was built."""
        outcomes = self._outcomes.values()
        paths = [*(outcome.path for outcome in outcomes), *self._jit_paths]
        if not paths:
            return None
        reason = next((o.fallback_reason for o in outcomes if o.fallback_reason), None)
        return Build(min(paths, key=_SLOWEST_FIRST.index), round(self._waited_s, 3), reason)

    @property
    def log(self) -> str:
        return "\n".join(outcome.log for outcome in self._outcomes.values() if outcome.log)

    def require_toolchains(self) -> None:
        """Raises `EarlyVerdict` if this host can neither build nor run one of the languages."""
        for language in self.languages:
            if language.version() is None and not language.runs_prebuilt():
                raise verdict_for(Code.MISSING_TOOLCHAIN, language.describe_missing_toolchain())

    def note_compiled_in_candidate(self, seconds: float) -> None:
        """Counts a compilation that did not go through the builder. 0 s means it was saved."""
        self._jit_paths.add("jit" if seconds else "cached")
        self._waited_s += seconds

    def fill_jit_cache(self, problem: object, compile_ahead: Callable[[], None]) -> None:
        """Gets what Triton compiles for this kernel and `problem`, from the cache if possible."""
        if not any(language.default_path == "jit" for language in self.languages):
            return
        key, start = self.digest_jit(problem), time.monotonic()
        was_cached = self.jit_cache.fill(key, compile_ahead)
        self._jit_paths.add("cached" if was_cached else "jit")
        self._waited_s += time.monotonic() - start

    @property
    def caches_run_compile(self) -> bool:
        """Whether `run_compile` leaves all that compiling ahead would, and so can be cached."""
        jit = [each for each in self.languages if each.default_path == "jit"]
        return bool(jit) and all(each.caches_run_compile for each in jit)

    def digest_jit(self, problem: object) -> str:
        code = (self.submission.kernel_code, sorted(self.submission.files.items()))
        tools = [self._builder.fingerprint(), self.versions, self.target.gpu_arch]
        return digest(code, tools, problem)

    def answer(self, message: Message) -> Message:
        """Returns the reply to a candidate's request for a build: empty until that is done."""
        request = serialization.load(CompileRequest, message["build"])
        # Some kernels make up a new name for their extension on every run.
        name = "" if request.language == CUDA else request.name
        key = digest(request.language, name, request.files, request.arguments)
        self._requests.setdefault(key, request)
        if len(self._requests) > MAX_BUILDS:
            text = f"A kernel may build at most {MAX_BUILDS} different extensions."
            raise verdict_for(Code.TOO_MANY_BUILDS, text)
        if (outcome := self._outcomes.get(key)) is None:
            return {}
        if outcome.artifact is None:
            return {"error": " ".join(diagnostic.message for diagnostic in outcome.diagnostics)}
        return {"artifact": str(outcome.artifact), "name": outcome.name}

    def build_pending(self, cancel: threading.Event, progress: OnProgress) -> None:
        """Builds the new requests in parallel.

        Raises `EarlyVerdict` for every outcome but success and a compile error.
        """

        def build(key: str) -> BuildOutcome:
            outcome = self._builder.build(self._requests[key], self.target, cancel, progress)
            if outcome.artifact is None:
                return outcome
            shutil.copyfile(outcome.artifact, copy := self.folder / (key + outcome.artifact.suffix))
            copy.chmod(0o755)
            return dataclasses.replace(outcome, artifact=copy)

        keys = [key for key in self._requests if key not in self._outcomes]
        start = time.monotonic()
        try:
            with ThreadPoolExecutor(max(len(keys), 1)) as pool:
                self._outcomes.update(zip(keys, pool.map(build, keys), strict=True))
        finally:
            self._waited_s += time.monotonic() - start
        for key in keys:
            if code := _ABORTED.get((outcome := self._outcomes[key]).status):
                message, line = self._cite(self._requests[key], outcome.diagnostics[0])
                raise verdict_for(code, message, line if code == Code.UNSUPPORTED_FEATURE else None)

    def errors(self) -> list[Finding]:
        """Returns a finding for each compile error.

        An extension is excused if the same sources were built with other flags. In other
        languages the arguments choose what is compiled, so every failure counts.
        """
        builds = [(self._requests[key], outcome) for key, outcome in self._outcomes.items()]
        built = [_list_texts(request) for request, outcome in builds if outcome.artifact]
        findings = [
            Code.BUILD_FAILED.finding(*self._cite(request, diagnostic))
            for request, outcome in builds
            if outcome.status == "failed"
            and (request.language != CUDA or _list_texts(request) not in built)
            for diagnostic in _list_errors(request, outcome)
        ]
        return list(dict.fromkeys(findings))

    def submitted_line(self, kernel: str, where: SourceLine) -> int | None:
        """Maps a line of the extension that defines `kernel` to the submitted file."""
        sources = map(_list_texts, self._requests.values())
        owners = [texts for texts in sources if any(kernel in text for text in texts.values())]
        if len(owners) != 1:
            return None
        text = owners[0].get(where.file, "")
        return SourceMap(self.submission.kernel_code, [text]).line(SourceLine("cpp", where.line))

    def _cite(self, request: CompileRequest, diagnostic: Diagnostic) -> tuple[str, int | None]:
        """Returns a finding's message and line. A line that the kernel generated is quoted."""
        message, line = diagnostic.message, diagnostic.line
        if diagnostic.hint:
            sentence = message if message.endswith("?") else f"{message.rstrip('.')}."
            message = f"{sentence} {diagnostic.hint}"
        if request.language == CUDA and diagnostic.file == BINDINGS_FILE and line:
            name = list(request.arguments["functions"])[line - 1]
            return message, find_listed_name(self.submission.kernel_code, name)
        text = _list_texts(request).get(diagnostic.file or "")
        if text is None or not line or line < 1:
            return message, None
        # A build reads a file without its byte order mark and carriage returns.
        files = self.submission.files.values()
        text = next((t for t in files if t.lstrip("\ufeff").replace("\r\n", "\n") == text), text)
        if place := self.submission.find(text, line, shorten_paths(diagnostic.file or "")):
            return self.submission.cite(message, place)
        row = shorten_line("".join(text.split("\n")[line - 1 : line]))
        return f"{message}\n  line {line} of the generated source: {row}", None


def _list_errors(request: CompileRequest, outcome: BuildOutcome) -> Sequence[Diagnostic]:
    extension = _read_extension(request)
    return find_causes(extension, outcome.diagnostics) if extension else outcome.diagnostics


def _list_texts(request: CompileRequest) -> dict[str, str]:
    """Returns a request's sources and headers, by the names that its diagnostics have for them."""
    extension = _read_extension(request)
    return extension.texts if extension else request.files


def _read_extension(request: CompileRequest) -> ExtensionRequest | None:
    if request.language != CUDA:
        return None
    try:
        extension = ExtensionRequest.from_compile_request(request)
        extension.validate()
    except ValueError:  # the builder refused the request for this, and no compiler saw it
        return None
    return extension
