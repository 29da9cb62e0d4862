"""Works out which devices a trial may run on, and describes them for a model."""

from kernelproof_sandbox.protocol import Options, Worker


def gpu_workers(workers: list[Worker], options: Options) -> list[Worker]:
    """Return the GPU workers that may run trials with these options."""
    wanted = (options.gpu_type or "").lower()
    gpus = [worker for worker in workers if not _is_cpu(worker) and options.device != "cpu"]
    return [worker for worker in gpus if wanted in worker.device.lower()]


def runs_on_cpu(workers: list[Worker], options: Options) -> bool:
    """Return whether trials with these options will run without a GPU."""
    only_cpus = bool(workers) and all(map(_is_cpu, workers))
    takes_any = options.device == "auto" and options.gpu_type is None
    return options.device == "cpu" or (takes_any and only_cpus)


def lacks_gpu(workers: list[Worker], options: Options) -> bool:
    """Return whether the options need a GPU that certainly no worker has.

    A worker that has failed, or is still starting, may turn out to have one.
    """
    known = bool(workers) and all(worker.state != "failed" for worker in workers)
    return known and not runs_on_cpu(workers, options) and not gpu_workers(workers, options)


def describe_devices(workers: list[Worker], options: Options) -> str:
    """Describe the devices that trials with these options run on, with their limits."""
    if runs_on_cpu(workers, options):
        cpu = next(filter(_is_cpu, workers), None)
        rows = [
            f"Kernels run on the {cpu.device if cpu else 'CPU'}, without a GPU. C++ kernels on CPU "
            "tensors are checked and timed. CUDA and Triton kernels are emulated: checked, but "
            "never timed. CUDA with inline PTX, tensor cores, clusters, grid-wide barriers or "
            "NVIDIA's libraries cannot be emulated, and only run_compile takes it."
        ]
        return "\n".join([*rows, _describe(cpu)] if cpu and cpu.properties else rows)
    kinds = {worker.device: worker for worker in gpu_workers(workers, options)}
    return "\n".join(map(_describe, kinds.values())) or "No worker has a suitable GPU at present."


def _is_cpu(worker: Worker) -> bool:
    return worker.device.startswith("CPU")


def _describe(worker: Worker) -> str:
    if (gpu := worker.properties) is None:
        return f"{worker.device}: its limits are not known. {worker.detail}".rstrip()
    rates = ", ".join(f"{peak:,.0f} in {unit}" for unit, peak in gpu.peak_tflop_per_s.items())
    peaks = f" Its peaks are {gpu.peak_gb_per_s:,.0f} GB/s, and TFLOP/s of {rates}." * bool(rates)
    return (
        f"{gpu.name}: sm_{gpu.major}{gpu.minor}, {gpu.multi_processor_count} multiprocessors, "
        f"{gpu.total_memory / 2**30:.0f} GiB of memory, {gpu.l2_cache_size / 2**20:.3g} MiB of L2. "
        f"A multiprocessor has {gpu.max_threads_per_multi_processor} threads, "
        f"{gpu.regs_per_multiprocessor} registers and "
        f"{gpu.shared_memory_per_multiprocessor >> 10} KiB of shared memory. "
        f"A block may have 1024 threads and {gpu.shared_memory_per_block >> 10} KiB of shared "
        f"memory, or {gpu.shared_memory_per_block_optin >> 10} KiB with cudaFuncSetAttribute."
        + peaks
    )
