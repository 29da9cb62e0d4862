"""Defines the files of a model's folder.

`analysis.json` lists the hot spots, each of which has a folder with its `reference.py`, and later
its `package`. `progress.json` says how far optimizing got, and `result.json` which
kernels passed the last gate.
"""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

REFERENCE_FILE = "reference.py"
TENSOR_FILE = "inputs.safetensors"
KERNEL_FILE = "kernel.py"
PACKAGE_FOLDER = "package"
PAGE_KEY = "whole_model"  # in the data of a transcript's entry, a `Report` for the web view

Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,49}$")]  # of a hot spot, and of its folder
Milliseconds = Annotated[float, Field(gt=0)]
Shapes = Annotated[list[list[int]], Field(min_length=1)]  # of one call's inputs
Problems = Mapping[str, tuple[str, bytes]]  # by hot spot: its reference, and its tensor file or b""


class FolderError(ValueError):
    """A folder cannot be used: it is not a model's folder, or belongs to another model."""


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _File(_Record):
    file_name: ClassVar[str]
    format: Literal[1] = 1

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / cls.file_name
        try:
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise FolderError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValidationError, UnicodeError) as error:
            raise FolderError(f"{path} is damaged, or from a later version: {error}") from None

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        return cls.read(folder) if (folder / cls.file_name).exists() else None

    def write(self, folder: Path) -> None:
        """Replaces the file in one step, so that an interruption never leaves half of it."""
        draft = (folder / self.file_name).with_suffix(".tmp")
        draft.write_text(self.model_dump_json(indent=1), encoding="utf-8")
        draft.replace(folder / self.file_name)


class Operators(_Record):
    """What `apply` looks for in a model's graphs."""

    steps: list[tuple[str, tuple[int, ...]]] = []
    outputs: list[int] = []
    dims: list[list[int | str]] = []  # for each input: a number, or the name of a size that varies
    dtypes: list[str] = []


class HotSpot(_Record):
    """A part of a model, with all the places where it occurs. Times are over all example calls."""

    name: Name
    title: str
    modules: list[str] = []
    roots: list[str] = Field([], repr=False)  # the modules that are traced to reach it
    calls: int
    shapes: list[Shapes] = Field(min_length=1)  # the most costly first
    size_ranges: dict[str, tuple[int, int]]
    in_library: bool
    needs_gradients: bool = True  # with `backward`, a frozen part or a mask needs none
    time_ms: Milliseconds
    limit_ms: float
    share: float
    max_speedup: float  # of the whole model, if this hot spot ran at its limit
    operators: Operators = Field(Operators(), repr=False)

    @property
    def possible_gain(self) -> float:
        """The share of the model's time that a kernel at the hardware's limit would save."""
        return self.share * (1 - self.limit_ms / self.time_ms)


class Skipped(_Record):
    what: str
    reason: str
    count: int


class Profile(_File):
    """Where a model's time goes."""

    file_name = "analysis.json"

    model: str
    device: Literal["cpu", "cuda"]
    device_name: str
    method: str
    backward: bool
    time_ms: Milliseconds
    gpu_busy_share: float | None = None  # of that time; in the rest, the GPU waits for the host
    hot_spots: list[HotSpot]  # by their possible gain, largest first
    skipped: list[Skipped]
    untraced: list[str] = Field([], repr=False)  # the modules at which a trace has to stop
    structure: dict[str, str] = Field({}, repr=False)  # each module and weight, to notice a change

    @property
    def library_share(self) -> float:
        return sum(spot.share for spot in self.hot_spots if spot.in_library)

    @property
    def other_share(self) -> float:
        """The time in no hot spot: Python's own, and that of what could not be extracted."""
        return max(0.0, 1 - sum(spot.share for spot in self.hot_spots))


class Work(_Record):
    """What was done for one hot spot."""

    run_id: str | None = None
    seconds: float = 0.0
    tokens: int = 0
    added_digest: str | None = None  # of the `kernel.py` that was last submitted to the run
    refused_digest: str | None = None  # of the last reference and kernel that failed packaging
    packaged_digest: str | None = None  # of those in its package
    package_digest: str | None = None  # of that package's files, to tell it from a user's own
    origin: str | None = None  # of that kernel: library, inductor, database, model or submitted
    speedup: float | None = None  # of that kernel alone
    note: str = ""  # why it has no package


class Progress(_File):
    """What optimizing has done so far, from which it resumes."""

    file_name = "progress.json"

    run_id: str | None = None  # under which the service keeps the model's page
    work: dict[Name, Work] = {}


class Gated(_Record):
    """What the last gate found for one kernel."""

    digest: str  # of its package
    rejection: str | None = None
    calls: int = 0  # over all example calls
    saved_ms: float = 0.0  # how much longer the model takes with only this kernel left out


class Result(_File):
    """What the last gate found. Times are medians, over all example calls together."""

    file_name = "result.json"

    eager_ms: Milliseconds
    applied_ms: Milliseconds | None = None  # if any kernel was kept
    compile_ms: Milliseconds | None = None
    applied_compile_ms: Milliseconds | None = None
    rounds: int
    kernels: dict[Name, Gated]
    notes: list[str] = []

    @property
    def kept(self) -> list[str]:
        return [name for name, gated in self.kernels.items() if gated.rejection is None]


class Report(_Record):
    """All that is known of a model."""

    profile: Profile
    progress: Progress = Progress()
    result: Result | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        profile, progress = Profile.read(folder), Progress.find(folder) or Progress()
        return cls(profile=profile, progress=progress, result=Result.find(folder))

    def summarize(self) -> dict[str, object]:
        """Returns JSON without what only `apply` needs, which grows with the model."""
        spots = {"__all__": {"operators", "roots", "modules"}}
        without = {"profile": {"structure": True, "hot_spots": spots}}
        return self.model_dump(mode="json", exclude=without)  # type: ignore[arg-type]


def check_unused(folder: Path) -> None:
    """Refuses a folder that holds anything: its kernels would not belong to the new problems."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FolderError(f"{folder} is not an empty folder. Choose another, or delete it.")


def write_analysis(folder: Path, profile: Profile, problems: Problems) -> None:
    check_unused(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for spot in profile.hot_spots:
            source, tensors = problems[spot.name]
            (folder / spot.name).mkdir()
            (folder / spot.name / REFERENCE_FILE).write_text(source, encoding="utf-8")
            if tensors:
                (folder / spot.name / TENSOR_FILE).write_bytes(tensors)
        profile.write(folder)
    except OSError as error:
        raise FolderError(f"Cannot write {folder}: {error.strerror}.") from None


def read_package(folder: Path, name: str) -> Iterator[tuple[str, bytes]]:
    """Yields the files of a hot spot's package that can be imported, by their path in `folder`."""
    for spec in sorted((folder / name / PACKAGE_FOLDER).glob("*/spec.json")):
        for path in sorted(spec.parent.rglob("*")):
            parts = path.relative_to(folder).parts
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
                yield "/".join(parts), path.read_bytes()


def digest_package(folder: Path, name: str) -> str | None:
    files = [*read_package(folder, name)]
    return digest(*files) if files else None


def digest(*contents: object) -> str:
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:16]
