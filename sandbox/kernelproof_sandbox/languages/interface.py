"""The interface of a language.

The worker imports every language, so none may import torch or its toolchain at module level.
"""

import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from kernelproof_sandbox.build.builder import digest_toolchain
from kernelproof_sandbox.build.cache import digest
from kernelproof_sandbox.build.request import BuildError, CompileRequest, Diagnostic, Status
from kernelproof_sandbox.build.session import Session, Step
from kernelproof_sandbox.common import serialization
from kernelproof_sandbox.common.submission import Submission
from kernelproof_sandbox.protocol import BuildPath, Capability

if TYPE_CHECKING:
    from .host import LanguageHost

ARCHIVE = ".built.tar"  # holds the folder that `Language.compile` filled
_COMPILE = "kernelproof_sandbox.languages.in_builder:build"
# The code outside a language's own files that its builds depend on. MLIR includes the header.
_SHARED_SOURCES = ("interface.py", "in_builder.py", "cuda/compile/native/launch_hook.h")


@dataclass(frozen=True)
class Processor:
    """What code is built for. `arch` is a compute capability such as "9.0", or None for the CPU."""

    arch: str | None

    @property
    def is_gpu(self) -> bool:
        return self.arch is not None

    @property
    def chip(self) -> str:
        return f"sm_{self.arch.replace('.', '')}" if self.arch else "the CPU"


class CompileError(BuildError):
    """The toolchain rejects the code: a compile error."""

    status: Status = "failed"

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(self.status, *diagnostics, cacheable=True)


class Unsupported(CompileError):
    """The code may be right, but this host cannot build or run it: no verdict."""

    status = "unsupported"


class Language:
    """One language of kernels. Its methods are grouped by the process that calls them."""

    name: ClassVar[str]  # of its package or file, and its key in a trial's `versions`
    title: ClassVar[str]  # its name in messages
    imports: ClassVar[tuple[str, ...]] = ()  # a submission that imports one uses the language
    builds_on: ClassVar[tuple[str, ...]] = ()  # the languages that it is compiled through
    install: ClassVar[str] = ""  # the command that installs its toolchain
    install_note: ClassVar[str] = ""  # what to know before running that command
    environment: ClassVar[dict[str, str]] = {}  # variables for its builders and candidates
    portable: ClassVar[bool] = True  # whether its cache entries can be copied to another host
    artifact_name: ClassVar[str] = ARCHIVE  # of the file that a build leaves in the cache
    default_path: ClassVar[BuildPath] = "stock"  # a trial's `build.path`, unless cached
    # For a `JitLanguage`: whether `run_compile` saves and reuses files, as compiling ahead does.
    caches_run_compile: ClassVar[bool] = False
    places_barriers: ClassVar[bool] = False  # its compiler does, and alone uses shared memory

    # In the worker. These must neither run submitted code nor import anything heavy.

    def used_in(self, python: str) -> bool:
        """Whether a submission with this Python code uses the language."""
        return any(imports(python, module) for module in self.imports)

    def emulates(self, submission: Submission) -> bool:
        """Whether a host without a GPU emulates one for it. Otherwise it is built for the CPU."""
        return False

    def version(self) -> str | None:
        """Returns the version of the toolchain, or None if it is not installed."""
        raise NotImplementedError

    def find_obstacle(self) -> Diagnostic | None:
        """Says why a toolchain that is installed cannot work. Its `version` is then None."""
        return None

    def runs_prebuilt(self) -> bool:
        """Whether builds that were made elsewhere can run here, without the toolchain."""
        return False

    def capabilities(self) -> list[Capability]:
        """Returns the language's rows for `kernelproof doctor`."""
        if version := self.version():
            return [Capability(self.title, True, version)]
        if obstacle := self.find_obstacle():
            return [Capability(self.title, False, obstacle.message, obstacle.hint)]
        detail = f"optional: kernels in {self.title}"
        return [Capability(self.title, False, detail, self._describe_install())]

    def describe_missing_toolchain(self) -> str:
        if obstacle := self.find_obstacle():
            return f"{self.title} does not work on this host. {obstacle.message} {obstacle.hint}"
        return f"{self.title} is not installed on this host. {self._describe_install()}"

    def _describe_install(self) -> str:
        return f"Run `{self.install}`. {self.install_note}".rstrip()

    # In the worker, called by `build/builder.py`. By default a build is one call of `compile` in
    # one sandbox, so only a language that runs and caches several steps overrides these.

    def source_paths(self) -> list[Path]:
        """Returns the files and folders of kernelproof in which an edit outdates its builds."""
        folder = Path(__file__).parent
        return [*folder.glob(f"{self.name}*"), *(folder / name for name in _SHARED_SOURCES)]

    def validate_request(self, request: CompileRequest) -> None:
        """Raises ValueError, with a message for the user, to refuse a request at once."""

    def prepare_build(self, session: Session, request: CompileRequest) -> None:
        """Makes what the result needs on this machine, even if it then comes from the cache."""

    def digest_request(self, session: Session, request: CompileRequest) -> str:
        """Digests the request and what it is built for. Code for the CPU suits only this CPU."""
        is_gpu = not session.target.emulated
        return digest(_make_payload(session, request), is_gpu or session.toolchain.key)

    def run_build(self, session: Session, request: CompileRequest) -> Path:
        """Compiles the request and returns the built file. Raises `BuildError`."""
        if self.version() is None:
            raise BuildError("missing_toolchain", Diagnostic(self.describe_missing_toolchain()))
        session.progress(f"Compiling {request.name[:80]} with {self.title}")
        payload = _make_payload(session, request)
        payload["built_with"] = digest_toolchain(self, session.toolchain)  # for the step's own key
        done = session.run(Step(request.files, [], [ARCHIVE], entry=_COMPILE, payload=payload))
        if diagnostics := serialization.load(list[Diagnostic], done.answer["complaints"]):
            raise (Unsupported if done.answer["unsupported"] else CompileError)(*diagnostics)
        return done.folder / ARCHIVE

    # In the candidate.

    def hook(self, host: "LanguageHost") -> None:
        """Sends the language's builds and launches through `host`.

        Runs before the kernel's import.
        """
        raise NotImplementedError

    def explain_exception(self, error: BaseException) -> CompileError | None:
        """Recognises the errors of a toolchain that also compiles in the candidate's process."""
        return None

    # In the builder's sandbox, whose working folder holds the request's files.

    def compile(self, request: CompileRequest, processor: Processor, output: Path) -> None:
        """Compiles into the folder `output`, or raises.

        It has a process of its own, and may abort.
        """
        raise NotImplementedError

    def explain(
        self, request: CompileRequest, processor: Processor, log: str
    ) -> CompileError | None:
        """Finds the cause in what `compile` printed, if it failed without a `CompileError`."""
        return None


class JitLanguage(Language):
    """A language that compiles in the candidate, for the arguments of each call.

    Its hook uses `in_candidate.py` and `saved_files.py`, and it has no part in the builder.
    """

    distribution: ClassVar[str]  # the name by which pip knows its toolchain
    default_path = "jit"

    def emulates(self, submission: Submission) -> bool:
        return True

    def version(self) -> str | None:
        return find_version(self.distribution)

    def source_paths(self) -> list[Path]:
        return [*super().source_paths(), Path(__file__).with_name("saved_files.py")]


def find_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _make_payload(session: Session, request: CompileRequest) -> dict[str, object]:
    """These keys are part of the names of entries that were built ahead, so they must stay."""
    return {"order": serialization.dump(request), "processor": {"arch": session.target.gpu_arch}}


def imports(python: str, module: str) -> bool:
    """Whether a line of Python code imports `module` or something inside it."""
    name = re.escape(module)
    listed = r"(?:[\w., \t]{0,200},[ \t]*)?"
    forms = [rf"from[ \t]+{name}\b", rf"import[ \t]+{listed}{name}\b"]
    if "." in module:
        package, _, last = map(re.escape, module.rpartition("."))
        forms.append(rf"from[ \t]+{package}[ \t]+import[ \t(]+{listed}{last}\b")
    start = r"(?:^|[;:])[ \t]*"
    return bool(re.search(rf"{start}(?:{'|'.join(forms)})", python, re.MULTILINE))


# The names that languages written for release 0.1.0 import.
Order, Complaint, Refused = CompileRequest, Diagnostic, CompileError
