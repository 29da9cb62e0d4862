"""The judge's requests to the candidate, and the replies. No reply is trusted."""

import math
import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from kernelproof_sandbox.protocol import Options

Size = Annotated[int, Field(ge=0, lt=1 << 48)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Tf32 = Literal["default", "off", "on"]
FaultKind = Literal[
    "out_of_bounds",
    "misaligned",
    "deadlock",
    "race",
    "lost_update",
    "unset_shared",
    "assertion",
    "too_large",
    "grid_too_large",
    "unsupported",
]


@dataclass(frozen=True)
class TensorSpec:
    dtype: str
    shape: Annotated[list[Size], Field(max_length=64)]


@dataclass(frozen=True)
class Layout:
    """Where an input's elements lie in memory, counted in elements."""

    strides: list[int]
    storage: int | None = None  # inputs with one number share it; None if dense and alone
    offset: int = 0


@dataclass(frozen=True)
class HostTensor:
    """A call of an extension's function that had tensors on both the CPU and the GPU."""

    function: str
    arguments: str  # the positions or keywords of those on the CPU
    line: int | None


@dataclass(frozen=True)
class Failure:
    """Why the candidate could not carry out a request."""

    kind: Literal[
        "exception",
        "build_failed",
        "compile_failed",
        "out_of_memory",
        "device_fault",
        "calls_reference",
        "missing_model",
        "not_plain_tensor",
        "no_gradient",
        "patched_timer",
        "background_work",
        "unsupported",
        "unsupported_feature",
    ]
    message: str
    line: int | None = None
    host_tensor: HostTensor | None = None  # that came before a device fault


@dataclass(frozen=True)
class Launch:
    """One kernel launch: its configuration, its CUDA error code and the kernel's resources."""

    kernel: str
    grid: list[int]
    block: list[int]
    dynamic_shared_bytes: int = 0
    error: int = 0
    registers: int = 0
    max_threads_per_block: int = 0
    blocks_per_multiprocessor: int = 0
    static_shared_bytes: int = 0
    max_dynamic_shared_bytes: int = 0
    local_bytes: int = 0
    line: int | None = None


@dataclass(frozen=True)
class Fault:
    """An error that an emulator found inside a kernel, such as an access out of bounds."""

    kind: FaultKind
    kernel: str
    message: str
    line: int | None = None

    @property
    def is_race(self) -> bool:
        return self.kind in ("race", "lost_update")

    @property
    def ends_trial(self) -> bool:
        """False for the faults that a kernel can have and still give the right answer."""
        return not self.is_race and self.kind != "unset_shared"


@dataclass(frozen=True)
class Hint:
    """Something that a language's compiler noticed, which may explain a wrong answer."""

    kind: Literal["rounding", "unused_input"]
    kernel: str
    message: str


@dataclass(frozen=True)
class Tuning:
    """Overrides `triton.autotune` for the kernels that it names.

    It stays in force until a request brings another, so that a diagnosis runs under it too. Timed
    calls and launches that a CUDA graph captures are never affected.
    """

    configs: dict[str, int] = field(default_factory=dict)  # indices into `TunedLaunch.others`
    rerun: list[str] = field(default_factory=list)  # these run once more first, as in a tuning
    # Each kernel's arguments to restore after that run. If given, changed arguments are reported.
    restore: dict[str, list[str]] | None = None


@dataclass(frozen=True)
class TunedLaunch:
    """A launch of a kernel whose configuration `triton.autotune` chose."""

    kernel: str
    line: int | None
    winner: str
    others: Annotated[list[str], Field(max_length=100_000)]  # the configurations that lost
    in_forward: bool  # or else in the constructor, or on import
    follows_tuning: bool  # an earlier launch in the same call was tuned for the same key
    captured: bool = False  # into a CUDA graph
    forced: str | None = None  # the configuration that `Tuning.configs` asked for
    skipped: bool = False  # that one cannot launch, so the winner ran
    # The arguments that a rerun changed, and whether each is a sum of atomics that began at zero.
    changed: dict[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Observed:
    """What happened in the candidate since its last reply. It comes with every reply."""

    launch_count: int = 0
    launches: list[Launch] = field(default_factory=list)  # the first of each configuration
    extension_calls: int = 0
    extension_errors: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    changed_settings: list[str] = field(default_factory=list)
    failure: Failure | None = None
    compile_s: Amount | None = None  # of a language that compiles in the candidate, so far
    hints: list[Hint] = field(default_factory=list)


@dataclass(frozen=True)
class Ping:
    """Asks only for a reply, after pinning the process to `cpu` if that is given."""

    cpu: int | None = None  # the index of a core


@dataclass(frozen=True)
class Attach:
    """Map the exchange, whose descriptor comes with the message."""

    size: int
    on_device: bool


@dataclass(frozen=True)
class Load:
    """Run the kernel file, with the problem's imports and constants."""

    modules: dict[str, str]
    values: dict[str, str]  # pickled
    dropout_off: bool
    unavailable: dict[str, str]  # the problem's names that cannot be sent, and why
    reference_code: str | None = None  # under KernelBench's rules the kernel has all of its names


@dataclass(frozen=True)
class Injection:
    """Names the moment in a constructor at which a weight is to be replaced.

    `slot` counts the weights in the order of their registration, and `version` the writes to one.
    """

    slot: int
    version: int


@dataclass(frozen=True)
class Construct:
    """Construct ModelNew from a seed, replacing the weights in `injections`."""

    init_inputs: str  # pickled
    seed: int
    options: Options
    injections: list[Injection] = field(default_factory=list)
    values: list[TensorSpec] = field(default_factory=list)  # in the exchange, one an injection
    tf32: Tf32 = "off"
    suppress_launches: bool = False
    tuning: Tuning | None = None


@dataclass(frozen=True)
class Weight:
    """One value that a parameter or buffer held in the constructor, and that was then used."""

    slot: int
    version: int
    name: str | None  # None if the finished model does not keep it
    kind: Literal["parameter", "buffer"]
    shape: tuple[Size, ...]
    fingerprint: str
    constant: bool
    final: bool


@dataclass(frozen=True)
class Constructed:
    weights: Annotated[list[Weight], Field(max_length=100_000)]


@dataclass(frozen=True)
class Bind:
    """Tell the runner which tensors are state, and which buffers and gradients are outputs."""

    state: list[str]  # restored before each call
    gradients: dict[str, str]  # maps the reference's parameter names to this model's
    buffers: list[str]


@dataclass(frozen=True)
class ElementChange:
    """Sets one element of a parameter, by its flat index."""

    name: str
    place: int
    value: float


@dataclass(frozen=True)
class Probe:
    """How to instrument or alter one call. Timed calls have no probe."""

    suppress: Literal["launches", "calls"] | None = None
    fill: Literal["marker", "poison"] | None = None  # for fresh buffers
    poison_only: int | None = None  # this buffer is poisoned and the others marked
    perturbed: list[str] = field(default_factory=list)  # names of weights to change during the call
    element: ElementChange | None = None  # during the call too
    trace: bool = False
    inspect: bool = False  # report on the filled buffers
    stages: bool = False  # report on the intermediate tensors
    schedule: int = 0  # another order of the emulator's threads
    tuning: Tuning | None = None


@dataclass(frozen=True)
class CallInputs:
    """One call's arguments, without the tensors' values, which are in the exchange."""

    skeleton: str  # pickled, around the tensors
    tensors: list[TensorSpec]
    layouts: list[Layout]
    differentiable: list[bool]
    seed: int
    written: dict[int, str]  # the inputs that are outputs too: their indices and names


@dataclass(frozen=True)
class Call:
    """Call forward once for each of `calls`.

    Each has a slot of the exchange for inputs and outputs.
    """

    calls: list[CallInputs]
    slot_bytes: int
    time_left_s: float
    probe: Probe | None = None
    hold_ms: float = 0  # if set, GPU time is measured: see `harness/probes/gpu_time.py`


@dataclass(frozen=True)
class CallResult:
    outputs: Annotated[dict[str, TensorSpec], Field(max_length=100_000)]
    elapsed_ms: Amount  # until the device was idle
    host_ms: Amount  # until forward returned
    gpu_ms: Amount | None = None


@dataclass(frozen=True)
class Span:
    """One interval of work: a launch or copy on a GPU, an operator or extension call on a CPU."""

    name: str
    start_ms: Amount
    duration_ms: Amount
    custom: bool


@dataclass(frozen=True)
class Buffer:
    """A tensor that the kernel allocated, and how much of it still held the marker afterwards."""

    index: int
    shape: list[Size]
    zeroed: bool  # asked for as zeros, not as empty
    unwritten_share: Amount
    pattern: str
    name: str | None
    line: int | None
    kernel: str | None  # the first launch that was given its address
    kernel_line: int | None
    output: str | None  # which output it became


@dataclass(frozen=True)
class Sketch:
    """A tensor in a few numbers: see `harness/probes/stages.py`. Only `sums` shows its order."""

    shape: Annotated[list[Size], Field(max_length=64)]
    sums: Annotated[list[Finite], Field(max_length=1024)]
    low: Finite
    high: Finite
    rms: Finite

    @property
    def count(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Stage:
    """An intermediate tensor, and the step that wrote it."""

    label: str
    line: int | None
    custom: bool  # or else the step is one of PyTorch's operators
    sources: list[Size]  # the earlier stages that the step was given
    sketch: Sketch


@dataclass(frozen=True)
class CallResponse:
    """The reply to `Call`: the outputs' shapes and the times, and what the probe saw."""

    results: list[CallResult]
    mutated_inputs: list[int] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    stages: Annotated[list[Stage], Field(max_length=2048)] = field(default_factory=list)
    cpu_wait_share: Amount = 0  # of timed calls: how long threads waited for a core
    tuned_launches: list[TunedLaunch] = field(default_factory=list)  # since the last such reply


Request = Ping | Attach | Load | Construct | Bind | Call


def short_name(demangled: str) -> str:
    """Strips a demangled name: `void ns::scale<float>(float*)` becomes `ns::scale`."""
    return strip_name_prefixes(demangled).split("<")[0].split("(")[0].strip()


def strip_name_prefixes(demangled: str) -> str:
    """Drops a kernel's return type, and anonymous namespaces, also those that splitting renamed."""
    return re.sub(r"(\(anonymous namespace\)|kp_anonymous\d*)::", "", demangled).removeprefix(
        "void "
    )
