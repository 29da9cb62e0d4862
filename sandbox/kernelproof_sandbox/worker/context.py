"""The state that every step of one trial shares."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelproof_sandbox.build.cache import Cache
from kernelproof_sandbox.common.channel import Channel
from kernelproof_sandbox.common.setups import Backend, CandidateSetup, JudgeSetup
from kernelproof_sandbox.isolation.folders import temporary_folder
from kernelproof_sandbox.isolation.forkserver import ForkServer, Sandbox
from kernelproof_sandbox.isolation.policy import Limits, Policy
from kernelproof_sandbox.protocol import Progress
from kernelproof_sandbox.worker.builds import TrialBuilds
from kernelproof_sandbox.worker.compile_cache import reuse_compile_cache
from kernelproof_sandbox.worker.gpu.gpus import Gpu
from kernelproof_sandbox.worker.gpu.timing_cores import Core
from kernelproof_sandbox.worker.gpu.turns import Turns
from kernelproof_sandbox.worker.stopwatch import Stopwatch

MESSAGE_TIMEOUT_S = 10


@dataclass
class Context:
    fork_server: ForkServer
    limits: Limits
    setup: JudgeSetup
    kernel_code: str
    builds: TrialBuilds
    readable: tuple[Path, ...]
    gpus: list[Gpu]  # of one model, so any will do; empty for a trial on the CPU
    progress: Progress
    cancel: threading.Event
    compile_cache: Cache
    trials_per_device: int
    timing_cores: dict[int, Core] = field(default_factory=dict)
    gpu_environment: dict[str, str] = field(default_factory=dict)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    turns: Turns | None = None  # while it shares a device
    logs: dict[str, str] = field(default_factory=dict)
    baseline: "Context | None" = None  # of the process that the kernel is timed against
    tensor_files: dict[str, bytes] = field(default_factory=dict, repr=False)

    @property
    def had_neighbours(self) -> bool:
        """Whether another trial was on the device during this one's latest hold of it."""
        return bool(self.turns and self.turns.had_neighbours)

    @property
    def backend(self) -> Backend:
        """How the kernel runs: on a GPU, on an emulated GPU, or on the CPU."""
        if self.gpus:
            return "cuda"
        # If no build has been seen yet, assume CUDA and emulate a GPU. Some kernels call
        # `load_inline` only if `torch.cuda.is_available()`.
        undecided = self.builds.record is None and not self.builds.other_languages
        undecided &= self.setup.options.require_custom_kernel
        return "emulated" if self.builds.needs_gpu or undecided else "cpu"

    def candidate_setup(self, backend: Backend, first_pass: bool = False) -> CandidateSetup:
        builds = self.builds
        names = [language.name for language in builds.languages]
        return CandidateSetup(
            builds.submission,
            backend,
            self.setup.device,
            names,
            builds.target.gpu_arch,
            first_pass,
            builds.target.emulated,
        )

    @contextlib.contextmanager
    def sandbox(
        self, role: str, entry: str, gpu: Gpu | None = None, *others: Channel
    ) -> Iterator[tuple[Sandbox, Channel]]:
        """Starts a judge or a candidate, and stops it afterwards.

        Only a candidate can read the trial's built files.
        """
        channel, far_end = Channel.pair()
        readable = (*self.readable, self.builds.folder) if role == "kernel" else ()
        with (
            contextlib.closing(channel),
            temporary_folder() as folder,
            contextlib.ExitStack() as stack,
        ):
            if (
                role == "reference"
                and self.setup.is_timed
                and self.setup.options.baseline == "compile"
            ):
                stack.enter_context(reuse_compile_cache(self.compile_cache, self.setup, folder))
            if role == "reference":
                write_tensor_files(folder, self.tensor_files)
            if role == "kernel":
                stack.enter_context(self.builds.jit_cache.share_with(folder))
            uuid, environment = (gpu.uuid, self.gpu_environment) if gpu else (None, {})
            policy = Policy(folder, readable, uuid, environment, self.limits)
            sandbox = self.fork_server.spawn(entry, policy, [far_end, *others])
            try:
                yield sandbox, channel
            finally:
                self.logs[role] = sandbox.end().output


def write_tensor_files(folder: Path, tensor_files: Mapping[str, bytes]) -> None:
    """Puts a problem's tensor files beside its reference. A kernel's sandbox never gets them."""
    for name, content in tensor_files.items():
        (folder / name).write_bytes(content)
