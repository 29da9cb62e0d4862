"""Builds the `compile` baseline, and leaves the device to other trials meanwhile."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from kernelproof_sandbox.common.messages import Tf32
from kernelproof_sandbox.common.setups import COMPILE_CACHE
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.problem import blame_problem_for
from kernelproof_sandbox.judge.timing.device_alone import take_device


def compile_reference(context: JudgeContext, tf32: Tf32) -> Callable[..., Any]:
    """Returns the reference under `torch.compile`, once it has run on each timed shape.

    Those calls have the device alone, since Inductor times its kernels' configurations in them.
    """
    reference = context.reference
    context.steps.begin("build")  # this step holds no turn on the device
    os.environ.pop("TORCHDYNAMO_DISABLE", None)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # within the limit on processes
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(_inductor_folder())
    os.environ["TRITON_CACHE_DIR"] = str(_inductor_folder() / "triton")
    if (archive := Path.home() / COMPILE_CACHE).exists():
        shutil.unpack_archive(archive, _inductor_folder())
    forward = torch.compile(reference.model, dynamic=False)
    take_device(context)
    with _leave_device_while_compiling(context):
        for shape in context.problem.timed_shapes:
            inputs = context.draw(context.seed("compile"), shape).inputs
            with blame_problem_for("a timed call"), reference.use(tf32, forward):
                reference.runner.run(inputs)
    return forward


def save_compile_cache() -> None:
    """Packs what `torch.compile` has built, for the worker to give to later judges."""
    archive = Path.home() / COMPILE_CACHE
    if _inductor_folder().exists() and not archive.exists():
        shutil.make_archive(str(archive.with_suffix("")), "tar", _inductor_folder())


@contextlib.contextmanager
def _leave_device_while_compiling(context: JudgeContext) -> Iterator[None]:
    """Gives the device up for each compilation in the block, or until that one measures something.

    Inductor may time a padded matmul while it compiles. It always synchronizes before it measures.
    """
    synchronize, callbacks, has_left = torch.cuda.synchronize, torch._dynamo.callback_handler, False

    def leave(_: object) -> None:
        nonlocal has_left
        has_left = True
        context.steps.begin("build")

    def come_back(_: object = None) -> None:
        nonlocal has_left
        if has_left:
            has_left = False
            take_device(context)

    def come_back_and_synchronize(device: Any = None) -> None:
        come_back()
        synchronize(device)

    with contextlib.ExitStack() as stack:
        stack.callback(callbacks.remove_start_callback, callbacks.register_start_callback(leave))
        stack.callback(callbacks.remove_end_callback, callbacks.register_end_callback(come_back))
        stack.enter_context(mock.patch("torch.cuda.synchronize", come_back_and_synchronize))
        yield


def _inductor_folder() -> Path:
    return Path.home() / "inductor"
