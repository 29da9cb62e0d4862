"""All that the service knows of the sandbox: a job, its result, and the executor between them."""

import threading
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, ClassVar, Literal, Protocol

from pydantic import ConfigDict, Field

from kernelproof_sandbox.devices import ComputeUnit, DeviceProperties

# Raised whenever a change to the checks could alter a verdict.
RULES_VERSION = 2

Tool = Literal[
    "run_compile",
    "run_correctness",
    "run_benchmark",
    "run_profile",
    "run_sanitizer",
    "run_autotune",
    "run_generate",
]
Stage = Literal["building", "running"]
Severity = Literal["error", "warning", "note"]
Verdict = Literal[
    "correct",
    "incorrect",
    "compile_error",
    "runtime_error",
    "timeout",
    "invalid",
    "no_verdict",
    "compiled",
]
BuildPath = Literal["split", "stock", "cached", "jit"]
InputKind = Literal[
    "drawn", "signed", "regional", "rescaled", "parameters", "strided_gradients", "timed"
]

Measure = Literal["caller_wait", "gpu_time"]
Outcome = Literal["faster", "slower", "no_difference"]

SUMMARY_LIMIT = 2000
MAX_SHAPES, MAX_TEST_SHAPES = 16, 48  # from a problem's get_shapes() and get_test_shapes()


@dataclass(frozen=True)
class Options:
    """How a kernel is judged."""

    device: Annotated[
        Literal["auto", "cuda", "cpu"],
        Field(description="Where to run. auto picks the CPU only on a host that has no GPU."),
    ] = "auto"
    gpu_type: Annotated[
        str | None,
        Field(min_length=1, max_length=100, description="Part of the GPU's name, such as H100."),
    ] = None
    rules: Annotated[
        Literal["strict", "kernelbench", "kernelgym", "sol_execbench", "flashinfer", "gpu_mode"],
        Field(
            description="kernelbench uses its inputs and tolerances, for comparable numbers. "
            "kernelgym is strict with tolerances of 1e-2. The others compare as those suites do."
        ),
    ] = "strict"
    require_custom_kernel: Annotated[
        bool, Field(description="False admits solutions written in PyTorch operators alone.")
    ] = True
    min_custom_share: Annotated[
        float,
        Field(ge=0, le=1, description="Least share of the time that own kernels must take."),
    ] = 0.0
    seed: Annotated[
        int | None,
        Field(ge=0, lt=2**53, description="Repeats weights and inputs. Unpredictable if unset."),
    ] = None
    num_checks: Annotated[
        int, Field(ge=1, le=100, description="Sets of inputs to check for each shape.")
    ] = 5
    atol: Annotated[
        float | None,
        Field(
            ge=0,
            allow_inf_nan=False,
            description="Absolute tolerance. By default rtol's default times the output's scale.",
        ),
    ] = None
    rtol: Annotated[
        float | None,
        Field(
            ge=0,
            allow_inf_nan=False,
            description="Relative tolerance. By default 1e-4 for fp32 and 1e-2 for half types.",
        ),
    ] = None
    precision: Annotated[
        Literal["fp32", "fp16", "bf16"] | None,
        Field(
            description="Converts float inputs and weights. By default the problem's types stay."
        ),
    ] = None
    mode: Annotated[
        Literal["as_built", "train", "eval"],
        Field(description="Mode of both models. as_built keeps theirs but turns dropout off."),
    ] = "as_built"
    backward: Annotated[
        bool, Field(description="Also checks and times gradients of inputs and parameters.")
    ] = False
    baseline: Annotated[
        Literal["eager", "compile", "kernel"],
        Field(
            description="Times the reference as it is or under torch.compile, or another kernel."
        ),
    ] = "eager"
    tf32: Annotated[
        Literal["default", "off", "on"],
        Field(description="TF32 while timing. default is PyTorch's: convolutions only."),
    ] = "default"
    timing_s: Annotated[
        float | None,
        Field(
            gt=0, le=10, description="Seconds to time for. By default longer if times are close."
        ),
    ] = None
    build: Annotated[
        Literal["auto", "stock"],
        Field(description="auto takes the fast split build where it can; stock is load_inline's."),
    ] = "auto"
    sanitize_failures: Annotated[
        bool,
        Field(description="On a GPU, runs compute-sanitizer on a failure that no probe explains."),
    ] = True
    timeout_s: Annotated[
        float,
        Field(gt=0, le=3600, description="Running time allowed. Waiting and builds do not count."),
    ] = 120.0
    _: KW_ONLY  # requests extend this class, and their own fields keep their positions
    measure: Annotated[
        Measure,
        Field(description="Which time the speed-up uses. gpu_time leaves out launch overhead."),
    ] = "caller_wait"


Constant = bool | int | float | str


@dataclass(frozen=True)
class Search:
    """What run_autotune tries."""

    __pydantic_config__: ClassVar = ConfigDict(extra="forbid", allow_inf_nan=False)

    constants: Annotated[
        dict[str, Annotated[list[Constant], Field(min_length=1, max_length=64)]],
        Field(min_length=1, max_length=16, description="Values to try for each named constant."),
    ]
    max_variants: Annotated[int, Field(ge=1, le=256, description="Most variants to try.")] = 24
    budget_s: Annotated[
        float, Field(gt=0, le=3600, description="No variant is started after this time.")
    ] = 300.0


@dataclass(frozen=True)
class BaselineKernel:
    """The kernel that is timed in the reference's place, where the option `baseline` is kernel."""

    kernel_code: str
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One tool call on one kernel, with all that the sandbox needs to run it."""

    tool: Tool
    kernel_code: str
    reference_code: str
    options: Options = Options()
    files: dict[str, str] = field(default_factory=dict)
    search: Search | None = None
    baseline: BaselineKernel | None = None
    tensor_files: dict[str, bytes] = field(default_factory=dict, repr=False)  # the reference's


@dataclass(frozen=True)
class Finding:
    """One thing that a trial found. `common/findings.py` defines every code."""

    code: str
    severity: Severity
    message: str
    line: Annotated[int | None, Field(description="Line in the submitted file.")] = None


@dataclass(frozen=True)
class Check:
    """The outcome on one set of inputs. Differences are over finite elements, if comparable."""

    passed: bool
    max_diff: float | None
    avg_diff: float | None
    seed: int
    kind: InputKind
    shape: Annotated[str, Field(description="Which of the problem's shapes, if several.")] = ""
    tolerance_used: Annotated[
        float | None,
        Field(description="If it passed: no error is a larger share of what was allowed for it."),
    ] = None


@dataclass(frozen=True)
class ErrorMap:
    """Where an output is wrong: its last dimension across, all the others down, in coarse cells."""

    output: str
    shape: list[int]
    wrong_share: list[list[float]]


@dataclass(frozen=True)
class Throughput:
    """What the kernel achieved on the reference's bytes and operations, and the device's limits."""

    gb_per_s: float
    peak_gb_per_s: float | None
    tflop_per_s: float | None
    peak_fp32_tflop_per_s: float | None
    peak_tflop_per_s: Annotated[float | None, Field(description="Of the units it can use.")] = None
    compute_unit: Annotated[ComputeUnit | None, Field(description="The busiest of them.")] = None


@dataclass(frozen=True)
class Coverage:
    """The distinct kernels (on a CPU, functions) of one call and their time: own ones, and all."""

    custom_kernels: int
    total_kernels: int
    custom_ms: float
    total_ms: float


@dataclass(frozen=True)
class Speedup:
    """Both models' median times by one measure, and their ratio with its 95% interval."""

    kernel_ms: float
    reference_ms: float
    speedup: float
    speedup_low: float
    speedup_high: float
    outcome: Outcome


@dataclass(frozen=True)
class Timing:
    """Medians for one shape. The first fields repeat `caller_wait` or `gpu_time`, by `measure`."""

    kernel_ms: float
    reference_ms: float
    speedup: float
    speedup_low: float
    speedup_high: float
    outcome: Outcome
    shape: str = ""
    kernel_gpu_ms: float | None = None
    reference_gpu_ms: float | None = None
    throughput: Throughput | None = None
    kernel_samples_ms: list[float] = field(default_factory=list)
    reference_samples_ms: list[float] = field(default_factory=list)
    discarded_rounds: int = 0
    coverage: Coverage | None = None
    caller_wait: Speedup | None = None
    gpu_time: Speedup | None = None


@dataclass(frozen=True)
class Benchmark:
    """Geometric means over the problem's shapes, and each shape's own timing."""

    kernel_ms: float
    reference_ms: float
    speedup: float
    speedup_low: float
    speedup_high: float
    outcome: Outcome
    measure: Measure = "caller_wait"
    shapes: list[Timing] = field(default_factory=list)
    caller_wait: Speedup | None = None
    gpu_time: Speedup | None = None


@dataclass(frozen=True)
class Counters:
    """From Nsight Compute. Shares are of the device's peak; excess is over the ideal, from 1."""

    compute_share: float | None = None
    memory_share: float | None = None
    dram_share: float | None = None
    achieved_occupancy: float | None = None
    sector_excess: Annotated[float | None, Field(description="1 if fully coalesced.")] = None
    bank_conflict_excess: Annotated[float | None, Field(description="1 without conflicts.")] = None


@dataclass(frozen=True)
class Resources:
    """What a launch of one of the submission's kernels asks for."""

    grid: list[int]
    block: list[int]
    registers: int
    local_bytes: Annotated[int, Field(description="Spills and indexed arrays, for each thread.")]
    shared_bytes: int
    occupancy: Annotated[float | None, Field(description="The most that these allow.")]


@dataclass(frozen=True)
class ProfiledLaunch:
    name: str
    custom: bool
    time_ms: float | None
    gap_ms: Annotated[float | None, Field(description="Idle time before it, under the profiler.")]
    line: int | None = None
    resources: Resources | None = None
    counters: Counters | None = None


@dataclass(frozen=True)
class Profile:
    """One call on the problem's first shape."""

    launches: list[ProfiledLaunch]
    launch_count: int
    pytorch_share: float | None = None
    idle_share: Annotated[float | None, Field(description="Of the time a caller waits.")] = None
    bottleneck: str | None = None
    advice: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Variant:
    """One choice of values that run_autotune tried."""

    constants: dict[str, Constant]
    verdict: Verdict
    kernel_ms: float | None = None
    speedup: float | None = None
    cause: Annotated[str, Field(description="Why it is not correct.")] = ""


@dataclass(frozen=True)
class Autotune:
    """The trial's own verdict and timing are those of the best variant, measured again."""

    variants: list[Variant]
    best: dict[str, Constant] | None = None
    kernel_code: Annotated[str | None, Field(description="The best variant's source.")] = None
    files: dict[str, str] = field(default_factory=dict)


Origin = Literal["library", "inductor"]


@dataclass(frozen=True)
class Generated:
    """A kernel that run_generate wrote and nothing has checked, or why it wrote none."""

    origin: Origin
    description: str
    kernel_code: str | None = None
    constants: Annotated[
        dict[str, list[Constant]], Field(description="Values for run_autotune to try.")
    ] = field(default_factory=dict)


@dataclass(frozen=True)
class Build:
    """A trial's builds together: the slowest path taken, and the time spent waiting for them."""

    path: BuildPath
    seconds: float
    reason: Annotated[
        str | None, Field(description="Why the split build was not used, or not for every source.")
    ] = None


@dataclass(frozen=True)
class StepTimes:
    """Where a trial's time went, in seconds."""

    queue_s: Annotated[float, Field(description="Waiting for a slot or a device.")] = 0.0
    build_s: Annotated[float, Field(description="Importing both files, and compiling.")] = 0.0
    start_s: Annotated[float, Field(description="Starting the sandboxes and CUDA.")] = 0.0
    weights_s: Annotated[float, Field(description="Constructing both models.")] = 0.0
    checks_s: float = 0.0
    diagnosis_s: float = 0.0
    emulation_s: Annotated[float, Field(description="Emulating a small case, off the GPU.")] = 0.0
    timing_s: float = 0.0


@dataclass(frozen=True)
class Environment:
    """Enough to repeat a trial. `settings` holds the seed that was used."""

    device: str
    emulated: bool
    versions: dict[str, str]
    isolation: list[str]
    settings: Options
    rules_version: int = RULES_VERSION


@dataclass(frozen=True)
class Result:
    """A trial's verdict, its findings and its measurements."""

    verdict: Verdict
    summary: str
    reason: Annotated[str | None, Field(description="A stable code, with no_verdict.")] = None
    retryable: bool | None = None
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    error_map: ErrorMap | None = None
    custom_time_share: float | None = None
    benchmark: Benchmark | None = None
    profile: Profile | None = None
    autotune: Autotune | None = None
    build: Build | None = None
    environment: Environment | None = None
    log: Annotated[str, Field(description="What compilers and the kernel printed.")] = ""
    times: StepTimes | None = field(default=None, kw_only=True)
    generated: list[Generated] = field(default_factory=list)


@dataclass(frozen=True)
class Capability:
    """One row of `kernelproof doctor`: whether something works on a machine, and its fix."""

    name: str
    works: bool
    detail: str
    fix: str | None = None
    required: bool = False


@dataclass(frozen=True)
class Worker:
    """One GPU, or the CPUs of a host."""

    name: str
    device: str
    state: Literal["idle", "busy", "failed"]
    detail: str = ""
    properties: Annotated[
        DeviceProperties | None, Field(description="The limits of its GPU, real or emulated.")
    ] = None


class Cancelled(Exception):
    """The job was stopped on request."""


Progress = Callable[[Stage, str], None]


class Executor(Protocol):
    """Runs jobs, on this machine or on a cluster."""

    @property
    def slots(self) -> int:
        """How many jobs are worth running at once."""

    def warm_up(self) -> None:
        """Do ahead of the first job what it would otherwise wait for. Blocks."""

    def run(self, job: Job, progress: Progress, cancel: threading.Event) -> Result:
        """Block until the job has a result. Thread-safe. Raises only `Cancelled`."""

    def capabilities(self) -> list[Capability]: ...

    def workers(self) -> list[Worker]:
        """Returns the last known state of each GPU or host, without waiting for any."""

    def close(self) -> None: ...
