"""Runs the generator, which traces the reference and so belongs in a sandbox."""

import threading
from collections.abc import Mapping

from kernelproof_sandbox.common import serialization
from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.report import verdict_for
from kernelproof_sandbox.common.setups import JudgeSetup
from kernelproof_sandbox.isolation.folders import temporary_folder
from kernelproof_sandbox.isolation.forkserver import ForkServer
from kernelproof_sandbox.isolation.policy import Limits, Policy
from kernelproof_sandbox.protocol import SUMMARY_LIMIT, Generated, Result
from kernelproof_sandbox.worker.context import write_tensor_files
from kernelproof_sandbox.worker.exits import describe_exceeded_limit, describe_exit

_GENERATE = "kernelproof_sandbox.generator.main:generate"


def run_generator(
    fork_server: ForkServer,
    limits: Limits,
    setup: JudgeSetup,
    tensor_files: Mapping[str, bytes],
    cancel: threading.Event,
) -> Result:
    """Returns unchecked kernels for the setup's backend. No GPU is held."""
    payload = {"setup": serialization.dump(setup)}
    with temporary_folder() as folder:
        write_tensor_files(folder, tensor_files)
        policy = Policy(folder, limits=limits)
        reply = fork_server.call(_GENERATE, payload, policy, setup.own_time_s, cancel)
    if reply.value is None:
        ended = reply.exit_info
        cause = describe_exceeded_limit(ended, limits) or describe_exit(ended)
        code = Code.REFERENCE_TIMEOUT if ended.exceeded == "time" else Code.REFERENCE_FAILED
        raise verdict_for(code, f"While it was traced, the reference {cause}")
    if error := reply.value.get("error"):
        raise verdict_for(Code.REFERENCE_FAILED, f"The problem cannot be traced. {error}")
    generated = [serialization.load(Generated, each) for each in reply.value["generated"]]
    rows = [f"{each.origin}: {each.description}" for each in generated]
    summary = "\n".join(["Nothing was checked. The kernels are in `generated`.", *rows])
    log = reply.exit_info.output
    return Result("compiled", summary[:SUMMARY_LIMIT], generated=generated, log=log)
