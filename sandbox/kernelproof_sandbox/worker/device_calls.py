"""Runs one function in a sandbox on this machine, which has a device to itself meanwhile.

It serves the steps on a whole model. They run submitted code, but they are not trials: a model
is too large to send to a service, and gets no verdict.
"""

import contextlib
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelproof_sandbox.common.report import EarlyVerdict
from kernelproof_sandbox.isolation.folders import temporary_folder
from kernelproof_sandbox.isolation.forkserver import ForkServer
from kernelproof_sandbox.isolation.policy import ConfinementError, Policy
from kernelproof_sandbox.protocol import Options
from kernelproof_sandbox.worker.doctor import is_confined
from kernelproof_sandbox.worker.exits import describe_exceeded_limit, describe_exit
from kernelproof_sandbox.worker.gpu.gpus import GpuFailure
from kernelproof_sandbox.worker.gpu.leases import lease
from kernelproof_sandbox.worker.gpu.pool import GpuPool
from kernelproof_sandbox.worker.settings import WorkerSettings

_ENTRY = "kernelproof_sandbox.harness.device_call:call"


class CallFailed(Exception):
    """The function gave no answer. The message is a whole sentence."""


@dataclass(frozen=True)
class Access:
    """What a sandbox gets besides the system and this Python."""

    files: Mapping[str, bytes] = field(default_factory=dict)  # put into its working folder
    readable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    environment: Mapping[str, str] = field(default_factory=dict)


def call_on_device(function: str, payload: Any, options: Options, access: Access) -> Any:
    """Calls `module:function` with a JSON value, and returns its own. Raises `CallFailed`.

    Of the options, `device`, `gpu_type` and `timeout_s` count.
    """
    settings = WorkerSettings()
    try:
        with contextlib.ExitStack() as stack:
            gpus = stack.enter_context(contextlib.closing(GpuPool())).choose_for_trial(options)
            server = stack.enter_context(contextlib.closing(ForkServer(access.hidden, preload=())))
            if not (is_confined(server.layers) or settings.allow_unconfined):
                raise CallFailed("This machine cannot confine code. See `kernelproof doctor`.")
            folder = stack.enter_context(temporary_folder())
            for name, content in access.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            names = [gpu.uuid for gpu in gpus] or ["cpu"]
            held = stack.enter_context(lease(names, threading.Event()))
            gpu, environment = held if gpus else None, dict(access.environment)
            policy = Policy(folder, tuple(access.readable), gpu, environment, settings.limits)
            request = {"function": function, "payload": payload}
            reply = server.call(_ENTRY, request, policy, options.timeout_s)
    except EarlyVerdict as early:
        raise CallFailed(str(early)) from None
    except (ConfinementError, GpuFailure, OSError) as error:
        raise CallFailed(f"The machine failed: {error}") from None
    if reply.value is None:
        ended = reply.exit_info
        cause = describe_exceeded_limit(ended, settings.limits) or describe_exit(ended)
        raise CallFailed(f"The sandbox's process {cause}")
    return reply.value
