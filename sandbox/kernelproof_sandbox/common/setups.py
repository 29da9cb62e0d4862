"""What the worker tells a judge or a candidate when it starts."""

from dataclasses import dataclass, field
from typing import Literal

from kernelproof_sandbox.common.messages import CallInputs, Construct, Load
from kernelproof_sandbox.common.submission import Submission
from kernelproof_sandbox.devices import DeviceProperties
from kernelproof_sandbox.protocol import (
    InputKind,
    Options,
    Tool,
)

Backend = Literal["cuda", "cpu", "emulated"]
Step = Literal["queue", "build", "start", "weights", "checks", "diagnosis", "emulation", "timing"]
COMPILE_CACHE = "compile-cache.tar"  # in the judge's folder: what `torch.compile` has built
JIT_CACHE = ".jit-cache"  # in a candidate's folder: what Triton compiled ahead of time
TOOL_LOG = "tool.log"  # the file that compute-sanitizer or Nsight Compute writes its report to
SANITIZING = "KERNELPROOF_SANITIZING"  # in the environment of a process under compute-sanitizer


@dataclass(frozen=True)
class CandidateSetup:
    submission: Submission
    backend: Backend
    device: DeviceProperties
    languages: list[str]
    arch: str | None  # that they build for; None for the CPU
    first_pass: bool = False
    # Not implied by `backend`: a first pass always fakes a GPU, but may load code for a real one.
    emulated_builds: bool = False
    # Set in the pass that fills `JIT_CACHE`: the time allowed for anything but compiling.
    compile_ahead_s: float | None = None


@dataclass(frozen=True)
class Description:
    """What the first pass needs of a problem, to import the kernel and construct ModelNew."""

    load: Load
    construct: Construct
    calls: list[CallInputs] = field(default_factory=list)  # to make on zeros, to find more builds


@dataclass(frozen=True)
class Replay:
    """Names one set of inputs, so that another judge can draw it again."""

    kind: InputKind
    seed: int
    shape_index: int
    sizes: dict[str, int] = field(default_factory=dict)  # that replace the problem's own


@dataclass(frozen=True)
class JudgeSetup:
    tool: Tool
    reference_code: str
    options: Options  # with a seed
    backend: Backend
    device: DeviceProperties
    has_cuda_code: bool = False
    may_race: bool = True  # in shared memory
    fixed_values: list[int] = field(default_factory=list)  # sizes that the kernel may rely on
    host_exchange: bool = False
    shares_device: bool = False  # other trials may be on it, except while this one is timed
    autotunes: bool = False  # the kernel may time several configurations when it is first called
    timing_cpu: int | None = None  # that other sandboxes keep off
    skipped_kinds: list[str] = field(default_factory=list)  # inputs that broke an earlier judge
    replay: Replay | None = None  # only call the kernel on this, for a tool that is watching it

    @property
    def is_timed(self) -> bool:
        return self.tool in ("run_benchmark", "run_profile")

    @property
    def tunes_alone(self) -> bool:
        """Whether the kernel needs the device alone until it has been called on each timed shape.

        Beside other trials a tuner may choose a slow configuration, which would then be timed.
        """
        return self.autotunes and self.is_timed and self.shares_device

    @property
    def own_time_s(self) -> float:
        """The time allowed for the reference and for comparing. Waits do not count."""
        compiling_s = 600 if self.options.baseline == "compile" else 0
        return 2 * self.options.timeout_s + 10 + compiling_s
