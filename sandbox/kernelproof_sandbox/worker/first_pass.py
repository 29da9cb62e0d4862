"""The first pass: finds a kernel's builds and does them before any GPU is held."""

import contextlib
import dataclasses
import time

from kernelproof_sandbox.common import serialization
from kernelproof_sandbox.common.channel import ChannelClosed, Message
from kernelproof_sandbox.common.failures import TEXT_LIMIT, verdict_for_failure
from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Observed
from kernelproof_sandbox.common.report import EarlyVerdict, Report, timeout_verdict, verdict_for
from kernelproof_sandbox.isolation.folders import temporary_folder
from kernelproof_sandbox.isolation.forkserver import wait_for
from kernelproof_sandbox.isolation.policy import ConfinementError, Policy
from kernelproof_sandbox.protocol import Finding
from kernelproof_sandbox.worker.context import MESSAGE_TIMEOUT_S, Context, write_tensor_files
from kernelproof_sandbox.worker.exits import describe_exceeded_limit, describe_exit

_DESCRIBE = "kernelproof_sandbox.judge.main:describe"
_FIRST_PASS = "kernelproof_sandbox.candidate.main:first_pass"
_START_TIMEOUT_S = 60
# To draw the inputs, and again to run the model, when compiling ahead. On a busy host the imports
# alone take seconds, and a pass that is cut short leaves its compiling to the GPU's time.
_AHEAD_S = 15.0
_TOO_SLOW_TO_CALL = (
    "To find its kernels, run_compile calls forward on the CPU, and that outlasted `timeout_s`. "
    "Raise it, or use run_correctness."
)


def discover_and_build(context: Context) -> list[Finding]:
    """Does all the compiling that can be done before a GPU is held.

    For `run_compile`, it returns a warning if some of that was not reached.
    """
    builds = context.builds
    warnings: list[Finding] = []
    if context.setup.tool == "run_compile" and builds.caches_run_compile:
        key = builds.digest_jit(_identify_problem(context))
        if not builds.jit_cache.fill(key, lambda: warnings.extend(_run_builds(context))):
            return warnings
    warnings = _run_builds(context)
    if context.gpus and context.setup.tool != "run_compile":
        compile_ahead(context)
    return warnings


def compile_ahead(context: Context) -> None:
    """Calls forward on zeros without a GPU, so that Triton compiles now. No verdict comes of it."""

    def run_pass() -> None:
        with contextlib.suppress(EarlyVerdict):
            _run_once(context, _describe_problem(context, True, _AHEAD_S), _AHEAD_S)

    context.builds.fill_jit_cache(_identify_problem(context), run_pass)


def _identify_problem(context: Context) -> object:
    options = context.setup.options
    settings = (options.rules, options.precision, options.mode, options.backward)
    return context.setup.reference_code, settings


def _run_builds(context: Context) -> list[Finding]:
    """Loads the kernel without a GPU and builds what it asks for.

    After a compile error, and for `run_compile`, it repeats that until the kernel asks for nothing
    new. Raises `EarlyVerdict` if the result already decides the trial.
    """
    builds = context.builds
    builds.require_toolchains()
    compile_only = context.setup.tool == "run_compile"
    # Other languages compile a kernel when it is first called, for the arguments that it gets.
    calls_forward = compile_only and bool(builds.other_languages)
    problem = _describe_problem(context, calls_forward)
    while True:
        observed = _run_once(context, problem)
        if not builds.pending:
            break
        builds.build_pending(context.cancel, lambda text: context.progress("building", text))
        if not (compile_only or builds.errors()):
            return []  # any further builds or errors will show when the kernel is checked
    failure = observed.failure if observed else None
    if errors := builds.errors():
        if failure or not observed or compile_only:
            raise EarlyVerdict(*errors)
        if context.setup.options.require_custom_kernel:
            raise swallowed_build_failure(errors)
    if not (compile_only and observed):
        return []
    if observed.compile_s is not None:
        builds.note_compiled_in_candidate(observed.compile_s)
    if failure and failure.kind != "unsupported":
        # Without a GPU, a failure says little once the kernel has tried to use one.
        used_no_gpu = not observed.extension_calls
        if used_no_gpu or failure.kind in (Code.COMPILE_FAILED, Code.UNSUPPORTED_FEATURE):
            raise verdict_for_failure(failure, [])
    if not (failure and calls_forward):
        return []
    message = (
        "Kernels after this point were not compiled. The model failed here on zeros and without a "
        f"GPU, and may not in a check: {failure.message[:TEXT_LIMIT]}"
    )
    return [Code.PARTLY_COMPILED.finding(message, failure.line)]


def swallowed_build_failure(errors: list[Finding]) -> EarlyVerdict:
    """Returns the verdict for a kernel that caught its build's error and ran on without it."""
    message = "The extension did not build, and the kernel caught the error and carried on."
    return EarlyVerdict(*errors, Code.SWALLOWED_FAILURE.finding(message))


def _describe_problem(context: Context, with_calls: bool, limit_s: float | None = None) -> Message:
    """Imports the reference in a sandbox, and returns what is needed to construct ModelNew."""
    setup = context.setup
    payload = {"setup": serialization.dump(setup), "with_calls": with_calls}
    with temporary_folder() as folder:
        write_tensor_files(folder, context.tensor_files)
        policy = Policy(folder, limits=context.limits)
        reply = context.fork_server.call(
            _DESCRIBE, payload, policy, limit_s or setup.own_time_s, context.cancel
        )
    if reply.value is None:
        exit_info = reply.exit_info
        cause = describe_exceeded_limit(exit_info, context.limits) or describe_exit(exit_info)
        reason = Code.REFERENCE_TIMEOUT if exit_info.exceeded == "time" else Code.REFERENCE_FAILED
        raise verdict_for(reason, f"While it was imported, the reference {cause}")
    if "report" in reply.value:
        raise EarlyVerdict(*serialization.load(Report, reply.value["report"]).findings)
    return dict(reply.value["description"])


def _run_once(
    context: Context, problem: Message, compile_ahead_s: float | None = None
) -> Observed | None:
    """Runs the first pass once, and answers its requests for builds.

    Returns None if the process died, which may only be because there is no GPU.
    """
    timeout_s = context.setup.options.timeout_s
    builds = context.builds
    # A language with a CPU target chooses it by asking whether there is a GPU.
    on_cpu = builds.target.emulated and builds.other_languages and not builds.needs_gpu
    own_setup = context.candidate_setup("cpu" if on_cpu else "emulated", first_pass=True)
    setup = serialization.dump(dataclasses.replace(own_setup, compile_ahead_s=compile_ahead_s))
    with context.sandbox("kernel", _FIRST_PASS) as (sandbox, channel):
        try:
            channel.send({"setup": setup, "problem": problem})
            channel.receive(_START_TIMEOUT_S)
        except (ChannelClosed, TimeoutError):
            raise ConfinementError(f"the first pass {describe_exit(sandbox.end(1))}") from None
        deadline = time.monotonic() + timeout_s
        try:
            while True:
                wait_for([channel], deadline, context.cancel)
                if "observed" in (message := channel.receive(MESSAGE_TIMEOUT_S)):
                    return serialization.load(Observed, message["observed"])
                channel.send(context.builds.answer(message), timeout_s=MESSAGE_TIMEOUT_S)
        except TimeoutError:
            if context.builds.pending:  # it may be waiting for a build that is not done
                return None
            if problem.get("calls"):
                raise verdict_for(Code.TOO_LARGE, _TOO_SLOW_TO_CALL) from None
            raise timeout_verdict(timeout_s) from None
        except (ChannelClosed, ValueError, KeyError):
            if limit := describe_exceeded_limit(sandbox.end(grace_s=1), context.limits):
                raise verdict_for(Code.RESOURCE_LIMIT, f"The kernel {limit}.") from None
            return None
