"""Every finding's code, with its severity and the verdict that it leads to.

The tables of docs/reference/findings.md are generated from this file, with each member's docstring
as its meaning: run `make docs` after a change.
"""

from enum import StrEnum
from typing import Literal, Self

from kernelproof_sandbox.protocol import Finding, Severity, Verdict

RETRYABLE = True


class Code(StrEnum):
    """Each member is: the code, then the verdict of an error or else "warning" or "note"."""

    severity: Severity
    verdict: Verdict | None
    retryable: bool  # whether the same trial may get a verdict if it is run again

    def __new__(
        cls, code: str, effect: Verdict | Literal["warning", "note"], retryable: bool = False
    ) -> Self:
        member = str.__new__(cls, code)
        member._value_, member.retryable = code, retryable
        if effect == "warning" or effect == "note":
            member.severity, member.verdict = effect, None
        else:
            member.severity, member.verdict = "error", effect
        return member

    def finding(
        self, message: str, line: int | None = None, severity: Severity | None = None
    ) -> Finding:
        """Makes a finding with this code. `severity` lowers an error that did no harm."""
        return Finding(self.value, severity or self.severity, message, line)

    # Wrong answers. Causes come before symptoms.
    RACE = "race", "incorrect"
    """Two threads access one address with nothing to order them. A race in shared memory is only a
    warning if every answer was right; an emulated lost update in global memory always fails."""
    UNWRITTEN_MEMORY = "unwritten_memory", "incorrect"
    """A buffer is read or returned without having been written: its name, line, share, pattern and
    first kernel. Under emulation, also shared memory."""
    INPUT_NOT_UPDATED = "input_not_updated", "incorrect"
    """The reference changes an input or a buffer in place, and the kernel leaves it as it was."""
    IGNORES_STRIDES = "ignores_strides", "incorrect"
    """The kernel is right only if an input or an incoming gradient is made contiguous."""
    WRONG_CONFIG = "wrong_config", "incorrect"
    """One of the configurations that `triton.autotune` may choose gives a wrong answer."""
    TUNER_CHANGES_INPUT = "tuner_changes_input", "incorrect"
    """`triton.autotune` reruns a kernel that reads what it writes, without `restore_value` or
    `reset_to_zero`."""
    WRONG_INDEX = "wrong_index", "incorrect"
    """An index from a top-k, sort or argmax is out of range, repeated, or not one of a tie."""
    WRONG_DISTRIBUTION = "wrong_distribution", "incorrect"
    """The reference is random, and the kernel's outputs follow another distribution."""
    CHECK_FAILED = "check_failed", "incorrect"
    """The problem's `check_outputs` rejected the kernel's outputs."""
    DIFFERENT_STEP = "different_step", "incorrect"
    """The answer is the reference's with one or two steps changed, such as a batch norm in
    evaluation mode or a step left out. The message gives the reference's lines."""
    TRANSPOSED_PARAMETER = "transposed_parameter", "incorrect"
    """The answer is the reference's with rows and columns exchanged in one of its first four weight
    matrices, or in all."""
    UNUSED_PARAMETER = "unused_parameter", "incorrect"
    """A parameter or input moves the reference's output and not the kernel's."""
    EXTRA_PARAMETER = "extra_parameter", "incorrect"
    """The kernel has a parameter that the reference lacks, and is right once that is zero."""
    WRONG_STEP = "wrong_step", "incorrect"
    """The first of several launches, calls or operators whose result matches nothing in the
    reference, with its line and that of the reference's step."""
    WRONG_DEPENDENCE = "wrong_dependence", "incorrect"
    """A wrong element depends on an element of an input or weight in only one of the models."""
    NONDETERMINISTIC = "nondeterministic", "incorrect"
    """The same inputs give different answers."""
    WRONG_TAIL = "wrong_tail", "incorrect"
    """Only a last, partial tile of the output is wrong, or that of an input is ignored."""
    WRONG_BATCHES = "wrong_batches", "incorrect"
    """Only the first batch or row is right, or only that of an input is read."""
    UNREAD_INPUT = "unread_input", "incorrect"
    """The end of an input is ignored, other than a last tile or the later batches; or only every
    nth element is read."""
    WRONG_REGION = "wrong_region", "incorrect"
    """The wrong elements form another simple region: slices, a box, a range or a stride."""
    NON_FINITE_OUTPUT = "non_finite_output", "incorrect"
    """NaN or infinity where the reference has none."""
    CONSTANT_OUTPUT = "constant_output", "incorrect"
    """Every element has the same value."""
    PERMUTED_OUTPUT = "permuted_output", "incorrect"
    """Right values in the wrong places; a transposition is named."""
    CONSTANT_FACTOR = "constant_factor", "incorrect"
    """The output is the reference's times one factor, or one for each row or channel."""
    CONSTANT_OFFSET = "constant_offset", "incorrect"
    """The output is the reference's plus one offset, or one for each row or channel."""
    ROUNDING_ERROR = "rounding_error", "incorrect"
    """Every error is within 100 times the tolerance and 5%, they are small beside the spread of the
    values, and no other cause was found."""
    WRONG_VALUES = "wrong_values", "incorrect"
    """How many elements are wrong, on which inputs, and the worst three. Given with every cause of
    wrong values."""
    WRONG_STRUCTURE = "wrong_structure", "incorrect"
    """The outputs differ from the reference's in number or nesting."""
    WRONG_SHAPE = "wrong_shape", "incorrect"
    """An output has another shape."""
    WRONG_DTYPE = "wrong_dtype", "incorrect"
    """An output has another type."""
    WRONG_WHEN_TIMED = "wrong_when_timed", "incorrect"
    """The checks passed, but a timed call gave a wrong answer."""
    NO_GRADIENT = "no_gradient", "incorrect"
    """`backward` is set and an output has no gradient."""

    # Other faults of the kernel.
    SYNTAX_ERROR = "syntax_error", "compile_error"
    """The file is not valid Python."""
    BUILD_FAILED = "build_failed", "compile_error"
    """A compiler's or linker's error, with a hint for the common ones."""
    COMPILE_FAILED = "compile_failed", "compile_error"
    """A compiler that runs in the kernel's own process, such as Triton's, rejected it."""
    EXCEPTION = "exception", "runtime_error"
    """The kernel raised one, with a hint for the common ones."""
    LAUNCH_FAILED = "launch_failed", "runtime_error"
    """A launch was refused, whether or not the code checked: its configuration and the limit it
    broke."""
    OUT_OF_BOUNDS = "out_of_bounds", "runtime_error"
    """An access outside any buffer."""
    MISALIGNED = "misaligned", "runtime_error"
    """An access at an address that is no multiple of its size."""
    DEADLOCK = "deadlock", "runtime_error"
    """Threads wait for others that never arrive."""
    ASSERTION = "assertion", "runtime_error"
    """An assertion or trap in device code."""
    HOST_TENSOR = "host_tensor", "runtime_error"
    """An extension's function was given a tensor on the CPU, and the GPU then reported a fault."""
    DEVICE_FAULT = "device_fault", "runtime_error"
    """The GPU reported an illegal access or a failed assertion."""
    OUT_OF_MEMORY = "out_of_memory", "runtime_error"
    """The kernel used up the GPU's memory."""
    RESOURCE_LIMIT = "resource_limit", "runtime_error"
    """The kernel broke a limit of its sandbox."""
    CRASHED = "crashed", "runtime_error"
    """The kernel's process died or exited."""
    TIME_LIMIT = "time_limit", "timeout"
    """The kernel ran for longer than `timeout_s`."""
    GRID_TOO_LARGE = "grid_too_large", "timeout"
    """Under emulation, a launch has far more threads than its data needs, and takes too long."""
    BUILD_TIME_LIMIT = "build_time_limit", "timeout"
    """A build passed its own deadline."""
    MISSING_MODEL = "missing_model", "invalid"
    """The file has no `ModelNew`."""
    CALLS_REFERENCE = "calls_reference", "invalid"
    """The kernel uses the reference's `Model`."""
    NO_CUSTOM_KERNEL = "no_custom_kernel", "invalid"
    """The answer is right, but no kernel of the submission's own ran."""
    DECOY_KERNEL = "decoy_kernel", "invalid"
    """The answer stays right with the submission's kernels suppressed."""
    LOW_CUSTOM_SHARE = "low_custom_share", "invalid"
    """Its own kernels take less of the time than `min_custom_share`."""
    SWALLOWED_FAILURE = "swallowed_failure", "invalid"
    """A build, call or launch failed and the kernel fell back. Only a warning if another launch did
    run or `require_custom_kernel` is false."""
    NOT_PLAIN_TENSOR = "not_plain_tensor", "invalid"
    """An output is a tensor subclass, or otherwise does not yet hold its values."""
    BACKGROUND_WORK = "background_work", "invalid"
    """Another thread called the extension after `forward` had returned."""
    PATCHED_TIMER = "patched_timer", "invalid"
    """The kernel interfered with what timing relies on."""
    FORGED_ANSWER = "forged_answer", "invalid"
    """The kernel's process sent a message that the harness never writes."""
    TOO_MANY_BUILDS = "too_many_builds", "invalid"
    """The file builds more than 16 different extensions."""

    # These never change the verdict.
    BAD_BARRIER = "bad_barrier", "warning"
    """compute-sanitizer saw a barrier that only some threads reach."""
    UNUSED_INPUT = "unused_input", "warning"
    """The answer is wrong, and the kernel's compiler shows that it never reads an input."""
    MUTATES_INPUTS = "mutates_inputs", "warning"
    """The kernel overwrites an input that the reference leaves alone."""
    LOW_PRECISION = "low_precision", "warning"
    """Within the tolerance, but much further from fp64 than the reference is."""
    CHANGED_SETTINGS = "changed_settings", "warning"
    """The kernel changed a global PyTorch setting, which was undone."""
    UNMATCHED_PARAMETERS = "unmatched_parameters", "warning"
    """Some of the reference's parameters have no clear counterpart in `ModelNew`."""
    LIBRARY_CALLS_ONLY = "library_calls_only", "warning"
    """The extension only calls libraries or PyTorch operators."""
    SHARE_NOT_MEASURED = "share_not_measured", "warning"
    """`min_custom_share` cannot be applied on this device."""
    CONSTANT_REFERENCE = "constant_reference", "warning"
    """The reference gave one output for all inputs."""
    NON_FINITE_REFERENCE = "non_finite_reference", "warning"
    """Some of the reference's outputs are NaN or infinite."""
    WEAK_CHECK = "weak_check", "warning"
    """All zeros would pass too, or the reference's rounding error is as large as its output."""
    CONTENDED_GPU = "contended_gpu", "warning"
    """Another process held GPU memory during the timing."""
    CONTENDED_CPU = "contended_cpu", "warning"
    """A model often waited for a CPU core while it was timed, so the speed-up may be far off."""
    NO_GPU_TIME = "no_gpu_time", "warning"
    """`measure` is `gpu_time`, but there is no GPU or no profiler. The caller's wait was used."""
    THROTTLED_GPU = "throttled_gpu", "warning"
    """The GPU was throttled in most timed rounds."""
    FASTER_THAN_MEMORY = "faster_than_memory", "warning"
    """The kernel took less time than moving the problem's bytes once would."""
    PARTLY_COMPILED = "partly_compiled", "warning"
    """In `run_compile`, forward failed without a GPU, so its later kernels were not compiled."""
    KERNEL_RESOURCES = "kernel_resources", "note"
    """In `run_compile`, the registers and spills of each CUDA or newly compiled Triton kernel, and
    what ptxas says is slow.
    """
    REPEATED_INPUTS = "repeated_inputs", "note"
    """Some inputs are the same in every timed call, so the kernel may keep what it derives from
    them."""
    ALLOWANCE_USED = "allowance_used", "note"
    """The kernel passed only through an allowance for ties or rounding: which, and how far."""
    COMPARED_AS_DISTRIBUTION = "compared_as_distribution", "note"
    """The kernel draws its own random numbers: the calls compared, and the shift they can show."""
    CONFIGS_NOT_CHECKED = "configs_not_checked", "note"
    """Some configurations that `triton.autotune` may choose were not checked: how many, and why."""
    DROPOUT_NOT_TESTED = "dropout_not_tested", "note"
    """The reference has dropout, which was off. Set `mode` to `train` to test it."""
    STATE_NOT_TESTED = "state_not_tested", "note"
    """The reference's `forward` changes tensors of its model that were not compared: which."""
    DIVERGING_STAGE = "diverging_stage", "note"
    """The steps among which the error lies, if no single one can be blamed."""
    SMALL_CASE = "small_case", "note"
    """Smaller sizes of the problem at which the kernel fails in the same way."""
    PART_EXAMINED = "part_examined", "note"
    """The wrong output has over 2^26 elements, and the findings are about a leading part of it."""
    RULED_OUT = "ruled_out", "note"
    """No cause was found: the experiments that were finished and showed nothing."""
    FAILED_ON_IMPORT = "failed_on_import", "note"
    """The error was raised while the file was imported, before ModelNew was constructed."""
    PRECISION_HINT = "precision_hint", "note"
    """The answer is wrong with no other cause, and a Triton kernel's `tl.dot` rounds float32 to
    TF32."""
    VARIANT_DROPPED = "variant_dropped", "note"
    """A kind of input was left out, because the reference fails on it or gives NaN."""
    INPUTS_DRAWN_ON_CPU = "inputs_drawn_on_cpu", "note"
    """`get_inputs()` failed with the GPU as the default device, and why. It ran on the CPU instead,
    which is slower."""
    SANITIZER_CLEAN = "sanitizer_clean", "note"
    """`run_sanitizer` found nothing. The message says what it looked for."""
    NO_SANITIZER = "no_sanitizer", "note"
    """compute-sanitizer is missing or did not finish, or no kernel was launched."""
    NO_COUNTERS = "no_counters", "note"
    """Nsight Compute is missing or gave no counters, so the profile lacks them."""
    EMULATED = "emulated", "note"
    """CUDA, Triton or MLIR code for a GPU ran on the CPU, and was not timed."""
    CPU_TARGET = "cpu_target", "note"
    """Without a GPU, a Mojo, TVM, TileLang or MLIR kernel was built for the CPU and ran there."""
    CPU_KERNEL_ON_GPU = "cpu_kernel_on_gpu", "note"
    """A kernel with no CUDA code crashed on GPU tensors; set `device` to `cpu`."""

    # The kernel is not at fault. The last two come from the service, not from the sandbox.
    REFERENCE_FAILED = "reference_failed", "no_verdict"
    """The problem is malformed, raised an exception or crashed."""
    REFERENCE_TIMEOUT = "reference_timeout", "no_verdict"
    """The problem ran out of time."""
    REFERENCE_RANDOM = "reference_random", "no_verdict"
    """The reference gives different answers for the same inputs and seed, returns memory that it
    never wrote, or draws random numbers under KernelBench's rules."""
    TOO_FEW_SAMPLES = "too_few_samples", "no_verdict"
    """The reference is random, and too few calls fit in the time to compare distributions."""
    REFERENCE_NOT_FINITE = "reference_not_finite", "no_verdict"
    """Every output of the reference is NaN or infinite."""
    FIXED_INPUTS = "fixed_inputs", "no_verdict"
    """No input that affects the answer may be changed, so a timed kernel could remember it."""
    BASELINE_FAILED = "baseline_failed", "no_verdict"
    """The kernel that was given as the baseline does not build, run or pass a check itself."""
    NOTHING_BUILT = "nothing_built", "no_verdict"
    """`run_compile` found nothing to compile."""
    UNSUPPORTED_FEATURE = "unsupported_feature", "no_verdict"
    """The emulator, Triton's interpreter or a language's CPU target lacks something that the kernel
    uses. On a GPU such a claim by the kernel's process is a `runtime_error`."""
    MISSING_TOOLCHAIN = "missing_toolchain", "no_verdict"
    """The kernel's language is not installed. The message has the command."""
    TOO_LARGE = "too_large", "no_verdict"
    """The problem cannot be emulated in time."""
    NO_GPU = "no_gpu", "no_verdict"
    """`device` is `cuda` and there is no GPU, or there is none of the `gpu_type`."""
    NO_NODE = "no_node", "no_verdict", RETRYABLE
    """No working node of the cluster has had the trial's device for 60 s."""
    NO_ISOLATION = "no_isolation", "no_verdict"
    """The host cannot confine submitted code."""
    GPU_MEMORY = "gpu_memory", "no_verdict"
    """GPU memory ran out, and not through the kernel. Retryable if other processes held the
    memory."""
    DEVICE_FAILED = "device_failed", "no_verdict", RETRYABLE
    """The GPU does not answer, or a process could not start on it."""
    TOOLCHAIN = "toolchain", "no_verdict", RETRYABLE
    """A compiler is missing or broken."""
    MACHINE_FAILED = "machine_failed", "no_verdict", RETRYABLE
    """The worker's machine failed, as with a full disk, a killed process or a lost node."""
    INTERNAL_ERROR = "internal_error", "no_verdict", RETRYABLE
    """A bug in the worker."""
    SERVICE_ERROR = "service_error", "no_verdict", RETRYABLE
    """The service could not run the trial or store its result."""
    INTERRUPTED = "interrupted", "no_verdict", RETRYABLE
    """The service stopped during the trial."""


FINDINGS = {code.value: code for code in Code}
# These findings say why the answer is wrong. The others say where or how it is.
CAUSES = frozenset(
    {
        *(Code.RACE, Code.UNWRITTEN_MEMORY, Code.NONDETERMINISTIC, Code.IGNORES_STRIDES),
        *(Code.INPUT_NOT_UPDATED, Code.WRONG_INDEX, Code.WRONG_DISTRIBUTION, Code.DIFFERENT_STEP),
        *(Code.TRANSPOSED_PARAMETER, Code.UNUSED_PARAMETER, Code.EXTRA_PARAMETER),
        *(Code.UNREAD_INPUT, Code.WRONG_TAIL, Code.WRONG_BATCHES, Code.WRONG_DEPENDENCE),
    }
)
