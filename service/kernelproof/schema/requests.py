"""Defines what callers send. The options are inherited from the sandbox's `Options`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from kernelproof.schema.errors import invalid_fields, invalid_request
from kernelproof.schema.records import Status, TranscriptEntry, adapter
from kernelproof_sandbox.protocol import BaselineKernel, Options, Search, Tool, Verdict

BINARY = "application/octet-stream"
MAX_EDITS = 100
MAX_FILES = 64
MAX_VALUES = 50_000
DEFAULT_CODE_BYTES = 1 << 20
MAX_TENSOR_BYTES = 900 << 20  # no setting goes higher, since SQLite holds 10**9 bytes in a row
REFERENCE_HELP = "A Python file that defines Model, get_inputs() and get_init_inputs()."

Format = Literal["openai", "anthropic", "openai_responses"]  # the model APIs that have tool schemas
Parsed = TypeVar("Parsed")
TensorFiles = Annotated[
    dict[str, Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]],
    Field(
        max_length=MAX_FILES,
        description="The safetensors files beside reference_code: each one's digest by its name.",
    ),
]


@dataclass(frozen=True)
class Body:
    """The base of all request bodies. It rejects unknown fields, NaN and infinity."""

    __pydantic_config__: ClassVar = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Edit(Body):
    """One replacement in an earlier trial's kernel."""

    old: Annotated[str, Field(min_length=1, description="Text that occurs exactly once.")]
    new: Annotated[str, Field(description="The replacement.")]
    file: Annotated[str | None, Field(description="One of files, if not the kernel.")] = None


@dataclass(frozen=True)
class KernelRequest(Body):
    """A kernel to judge against a run's problem, with the run's options."""

    kernel_code: Annotated[
        str | None,
        Field(
            description="A whole Python file that defines ModelNew, which takes the same arguments "
            "as the reference's Model. It may build CUDA or C++ with torch's load_inline, or use "
            "Triton, Gluon, Helion, TileLang, CuTe DSL, Mojo, TVM or MLIR. "
            "Give this or base_trial_id."
        ),
    ] = None
    base_trial_id: Annotated[
        str | None,
        Field(max_length=100, description="An earlier trial whose kernel to start from."),
    ] = None
    edits: Annotated[
        list[Edit], Field(max_length=MAX_EDITS, description="Applied in order to the base kernel.")
    ] = field(default_factory=list)
    files: Annotated[
        dict[str, str],
        Field(max_length=MAX_FILES, description="Other sources: each one's text by relative path."),
    ] = field(default_factory=dict)
    search: Annotated[Search | None, Field(description="For run_autotune.")] = None


@dataclass(frozen=True)
class ProblemChoice(Body):
    """A problem, given either by name or as code."""

    problem: Annotated[
        str | None, Field(description="A problem's name. Give this or reference_code.")
    ] = None
    reference_code: Annotated[str | None, Field(description=REFERENCE_HELP)] = None
    tensor_files: TensorFiles = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class BaselineChoice(Body):
    """A kernel to time in the reference's place, given either as an earlier trial or as code."""

    baseline_trial_id: Annotated[
        str | None,
        Field(max_length=100, description="A correct trial whose kernel is the one to beat."),
    ] = None
    baseline_code: Annotated[
        str | None, Field(description="The kernel to beat, as a file that defines ModelNew.")
    ] = None
    baseline_files: Annotated[
        dict[str, str], Field(max_length=MAX_FILES, description="baseline_code's other sources.")
    ] = field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _default_to_kernel(cls, values: Any) -> Any:
        """Set the option `baseline` to kernel if the request gives a kernel and not the option."""
        if isinstance(values, dict) and any(values.get(name) for name in BASELINE_FIELDS):
            return {"baseline": "kernel"} | values
        return values


BASELINE_FIELDS = tuple(each.name for each in fields(BaselineChoice))


@dataclass(frozen=True)
class _ToolChoice(Body):
    tool: Annotated[Tool, Field(description="The tool to run.")]


# Dataclass fields come in the reverse order of the bases: this puts the kernel first in schemas.
@dataclass(frozen=True)
class ToolRequest(BaselineChoice, Options, ProblemChoice, KernelRequest):
    """A kernel, its problem, and how to judge it."""

    run_id: Annotated[
        str | None,
        Field(max_length=100, description="A run, which then sets the problem and the options."),
    ] = None


@dataclass(frozen=True)
class TrialRequest(ToolRequest, _ToolChoice):
    """A `ToolRequest` that also names the tool."""


@dataclass(frozen=True)
class RunTrialRequest(KernelRequest, _ToolChoice):
    """A kernel for a run, and the tool to run on it."""


@dataclass(frozen=True)
class RunRequest(BaselineChoice, Options, ProblemChoice):
    """The problem and the options for all trials of a run."""

    name: Annotated[str, Field(max_length=200, description="A label for lists.")] = ""


@dataclass(frozen=True)
class ProblemRequest(Body):
    """A reference to store under a name."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=200)]
    reference_code: Annotated[str, Field(description=REFERENCE_HELP)]
    description: Annotated[str, Field(max_length=2000)] = ""
    tensor_files: TensorFiles = field(default_factory=dict)


@dataclass(frozen=True)
class TranscriptRequest(Body):
    """Messages to add to a run's conversation."""

    entries: Annotated[list[TranscriptEntry], Field(max_length=1000)]


class PageQuery(BaseModel):
    """Selects one page of a list."""

    model_config = ConfigDict(extra="forbid")

    limit: int = Field(default=50, ge=1, le=1000, description="Maximum number of items.")
    cursor: str | None = Field(
        default=None, pattern=r"^[0-9]{1,18}$", description="`next_cursor` of the previous page."
    )


class TrialQuery(PageQuery):
    """Filters the list of trials."""

    # From the most selective filter to the least: the store searches by the first that is set.
    run_id: str | None = None
    problem: str | None = None
    verdict: Verdict | None = None
    status: Status | None = None
    tool: Tool | None = None


class WaitQuery(BaseModel):
    """Makes a request a long poll: the trial is returned once it ends or the time is up."""

    wait: float = Field(0, ge=0, le=3600, description="Seconds to wait for the trial to end.")


class TranscriptQuery(BaseModel):
    after: int = Field(0, ge=0, lt=2**53, description="Entries to skip.")


class ToolsQuery(BaseModel):
    format: Format | None = Field(None, description="Answer with that API's `tools` argument.")
    in_run: bool = Field(False, description="With format: for calls within a run.")


def options_of(request: Options) -> Options:
    """Return the options of a request, without its other fields."""
    return Options(**{option.name: getattr(request, option.name) for option in fields(Options)})


def changed_options(options: Options) -> dict[str, Any]:
    """Return the options that differ from their defaults."""
    defaults = asdict(Options())
    return {name: value for name, value in asdict(options).items() if value != defaults[name]}


def to_baseline_fields(baseline: BaselineKernel | None) -> dict[str, Any]:
    """Return the fields of a request that send this baseline kernel as code."""
    if baseline is None:
        return {}
    return {"baseline_code": baseline.kernel_code, "baseline_files": baseline.files}


def check_value_count(values: dict[str, Any]) -> None:
    """Refuse a request of too many values, since each wrong one takes time and memory to report.

    A transcript entry's `data` is not validated, so it counts as one value.
    """
    pending: list[Any] = [values]
    for value in pending:
        if isinstance(value, dict):
            pending += (None if name == "data" else each for name, each in value.items())
        elif isinstance(value, list):
            pending += value
        if len(pending) > MAX_VALUES:
            raise invalid_request(f"The request holds more than {MAX_VALUES:,} values.")


def parse(kind: type[Parsed], values: dict[str, Any], spell: Callable[[str], str] = str) -> Parsed:
    """Validate `values` as a `kind`, and raise the `ServiceError` that an HTTP route would.

    `spell` turns a field's name into the one that the caller used, such as a flag.
    """
    check_value_count(values)
    try:
        return adapter(kind).validate_python(values)
    except ValidationError as error:
        known = getattr(kind, "__dataclass_fields__", ())
        raise invalid_fields(error.errors(), spell, known) from None
