"""Runs jobs on this machine."""

import contextlib
import dataclasses
import functools
import logging
import os
import platform
import re
import threading
from collections.abc import Collection, Sequence
from importlib import metadata
from pathlib import Path
from typing import Literal

from kernelproof_sandbox import languages
from kernelproof_sandbox.build.builder import Builder
from kernelproof_sandbox.build.cache import Cache, read_size_limit
from kernelproof_sandbox.build.idle import IdlePreparer
from kernelproof_sandbox.build.request import BuildError, Target
from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.report import verdict_for
from kernelproof_sandbox.common.seeds import fill_in_seed
from kernelproof_sandbox.common.setups import JudgeSetup
from kernelproof_sandbox.common.submission import Submission
from kernelproof_sandbox.devices import EMULATED_DEVICE
from kernelproof_sandbox.isolation.folders import temporary_folder
from kernelproof_sandbox.isolation.forkserver import ForkServer
from kernelproof_sandbox.isolation.policy import ConfinementError, Layer
from kernelproof_sandbox.languages import cuda
from kernelproof_sandbox.protocol import (
    BaselineKernel,
    Cancelled,
    Capability,
    Environment,
    Job,
    Progress,
    Result,
    Worker,
)
from kernelproof_sandbox.worker import doctor, result
from kernelproof_sandbox.worker.builds import TrialBuilds
from kernelproof_sandbox.worker.context import Context
from kernelproof_sandbox.worker.generation import run_generator
from kernelproof_sandbox.worker.gpu import gpus, timing_cores, work_queues
from kernelproof_sandbox.worker.gpu.pool import GpuPool
from kernelproof_sandbox.worker.machine_faults import run_with_fault_handling
from kernelproof_sandbox.worker.settings import WorkerSettings
from kernelproof_sandbox.worker.small_case import follow_up_small_case
from kernelproof_sandbox.worker.trial import run_trial

_version_of = functools.cache(metadata.version)
_AUTOTUNES = re.compile(r"autotun|helion")  # a wrong guess only costs time
_log = logging.getLogger(__name__)


class LocalExecutor:
    """Implements `protocol.Executor` with this machine's sandboxes, compilers and GPUs."""

    def __init__(
        self,
        cache_dir: Path,
        hidden: Sequence[Path] = (),
        settings: WorkerSettings | None = None,
        without: Collection[Layer] = (),
    ) -> None:
        """No sandbox sees the `hidden` paths. `without` names layers of isolation to leave off."""
        self._settings = settings or WorkerSettings()
        self._timing_cores = timing_cores.reserve_cores()
        self._fork_server = ForkServer(
            [cache_dir, *hidden],
            without=without,
            cache_dir=cache_dir,
            reserved_cpus=[cpu for core in self._timing_cores.values() for cpu in core],
        )
        self.builds = Builder(
            cache_dir, self._fork_server, languages.known(), limits=self._settings.limits
        )
        self._compile_cache = Cache(cache_dir / "baselines", read_size_limit())
        self._gpus = GpuPool()
        self._running: list[Job] = []
        self._idle = IdlePreparer()
        self._closed = threading.Event()

    @property
    def slots(self) -> int:
        """How many trials to run at once, to keep every CPU building while every GPU is held."""
        return len(os.sched_getaffinity(0)) + self._gpus.size * self._settings.count_at_once(
            on_gpu=True
        )

    def warm_up(self) -> None:
        """Prepares what the first builds would wait for. A failure is reported by those builds.

        It returns early if the executor is closed.
        """
        with contextlib.suppress(gpus.GpuFailure, ConfinementError, Cancelled):
            archs = {gpu.properties.arch for gpu in self._gpus.all()}
            emulated = [Target(EMULATED_DEVICE.arch, emulated=True)]
            if doctor.is_confined(self._fork_server.layers) or self._settings.allow_unconfined:
                for target in [*map(Target, archs), *emulated]:  # a small case is emulated too
                    with contextlib.suppress(BuildError, OSError, ConfinementError):
                        cuda.warm_up(self.builds.session(target, self._closed, _log.info))
                with contextlib.suppress(BuildError):
                    session = self.builds.session(Target(""), self._closed, _log.info)
                    recipes = cuda.list_idle_recipes(session)
                    self._idle.start(session.prepared, recipes, lambda: bool(self._running))

    def run(
        self, job: Job, progress: Progress, cancel: threading.Event, builds: Builder | None = None
    ) -> Result:
        """Runs one trial. `builds`, if given, is used instead of this machine's own."""
        job = dataclasses.replace(job, options=fill_in_seed(job.options))

        def trial() -> Result:
            return self._run(result.clean_sources(job), progress, cancel, builds or self.builds)

        self._running.append(job)
        self._idle.interrupt()
        try:
            return run_with_fault_handling(trial, job.kernel_code)
        finally:
            self._running.remove(job)

    def capabilities(self) -> list[Capability]:
        try:
            layers = self._fork_server.layers
            isolation = doctor.isolation_capabilities(layers)
        except ConfinementError as error:
            layers = []
            isolation = [Capability("sandbox", False, str(error), "Reinstall torch.", True)]
        gpu = doctor.gpu_capability(self._gpus.all)
        tools = doctor.tool_capabilities(layers) if gpu.works else []
        return [gpu, *self.builds.capabilities(), *languages.capabilities(), *tools, *isolation]

    def workers(self) -> list[Worker]:
        state: Literal["idle", "busy"] = "busy" if self._running else "idle"
        cpu = Worker(platform.node(), result.cpu_name(), state, "", EMULATED_DEVICE)
        return self._gpus.workers() or [cpu]

    def close(self) -> None:
        self._closed.set()
        self._idle.close()
        self._fork_server.close()
        self._gpus.close()

    def _run(
        self, job: Job, progress: Progress, cancel: threading.Event, builder: Builder
    ) -> Result:
        usable = self._gpus.choose_for_trial(job.options)
        if not (doctor.is_confined(self._fork_server.layers) or self._settings.allow_unconfined):
            message = "This machine cannot confine submitted code. See `kernelproof doctor`."
            raise verdict_for(Code.NO_ISOLATION, message)
        device = usable[0].properties if usable else EMULATED_DEVICE
        # run_compile on a host without a GPU still builds for a real one.
        emulated = not usable and (job.tool != "run_compile" or job.options.device == "cpu")
        target = Target(device.arch, emulated, stock=job.options.build == "stock")
        setup = JudgeSetup(job.tool, job.reference_code, job.options, "cpu", device)
        setup = dataclasses.replace(setup, host_exchange=self._settings.host_exchange)
        if job.tool == "run_generate":
            setup = dataclasses.replace(setup, backend="cuda" if usable else "cpu")
            limits = self._settings.limits
            return run_generator(self._fork_server, limits, setup, job.tensor_files, cancel)
        kernels: list[Job | BaselineKernel] = [job, *filter(None, [job.baseline])]
        sources = [text for each in kernels for text in (each.kernel_code, *each.files.values())]
        setup = dataclasses.replace(setup, autotunes=any(map(_AUTOTUNES.search, sources)))
        gpu_environment = work_queues.choose_environment([job.reference_code, *sources])
        with contextlib.ExitStack() as stack:

            def create_context(kernel: Job | BaselineKernel) -> Context:
                submission = Submission(kernel.kernel_code, kernel.files)
                folder = stack.enter_context(temporary_folder())
                return Context(
                    self._fork_server,
                    self._settings.limits,
                    setup,
                    kernel.kernel_code,
                    TrialBuilds(builder, target, submission, folder),
                    self.builds.readable,
                    usable,
                    progress,
                    cancel,
                    self._compile_cache,
                    self._settings.count_at_once(on_gpu=bool(usable)),
                    timing_cores=self._timing_cores,
                    gpu_environment=gpu_environment,
                    tensor_files=job.tensor_files,
                )

            context = create_context(job)
            if setup.is_timed and job.options.baseline != "compile":
                as_kernel = BaselineKernel(f"{job.reference_code}\nModelNew = Model\n")
                context.baseline = create_context(job.baseline or as_kernel)
            report = run_trial(context)
            if usable:
                follow_up_small_case(
                    job, context, report, lambda small: self._run(small, progress, cancel, builder)
                )
        return result.finish_result(report, context, self._describe_environment(context))

    def _describe_environment(self, context: Context) -> Environment:
        versions = {"python": platform.python_version(), "torch": _version_of("torch")}
        if context.gpus and (driver := gpus.read_driver_version()):
            versions["driver"] = driver
        return Environment(
            device=context.setup.device.name if context.gpus else result.cpu_name(),
            emulated=result.was_emulated(context),
            versions=versions | self.builds.versions() | context.builds.versions,
            isolation=list(self._fork_server.layers),
            settings=context.setup.options,
        )
