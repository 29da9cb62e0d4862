"""The sandbox's side of `worker/device_calls.py`."""

import pkgutil
from typing import Any

from kernelproof_sandbox.harness.model.runner import keep_freed_memory


def call(request: dict[str, Any]) -> Any:
    """Calls a function with `malloc` set as in a trial.

    On a CPU, page faults would otherwise decide which part of a model seems slow.
    """
    keep_freed_memory()
    return pkgutil.resolve_name(request["function"])(request["payload"])
