"""The candidate's two entry points: the first pass, and serving a judge."""

import contextlib
import faulthandler
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any, get_args

from kernelproof_sandbox.candidate.calling import dry_run_forward, run_calls
from kernelproof_sandbox.candidate.kernel import Kernel
from kernelproof_sandbox.common import messages, serialization
from kernelproof_sandbox.common.channel import Channel, ChannelClosed
from kernelproof_sandbox.common.setups import CandidateSetup, Description
from kernelproof_sandbox.harness.model import modules
from kernelproof_sandbox.harness.model.state import State
from kernelproof_sandbox.harness.startup.large_operators import SkipLargeOperators
from kernelproof_sandbox.harness.startup.warm_up import FOR_CALLS, warm_up
from kernelproof_sandbox.harness.transfer import device_memory
from kernelproof_sandbox.harness.transfer.exchange import Exchange
from kernelproof_sandbox.languages.host import NotBuiltYet

_REQUESTS = {kind.__name__: kind for kind in get_args(messages.Request)}
_SHARE_BEFORE_STACK = 0.9


def first_pass(worker: Channel) -> None:
    """Runs the file and the constructor without a GPU, so that they ask for their builds."""
    message = worker.receive()
    kernel = Kernel(serialization.load(CandidateSetup, message["setup"]), worker)
    problem = serialization.load(Description, message["problem"])
    worker.send({"ready": True})
    error: BaseException | None = None
    try:
        kernel.load(problem.load)
        if kernel.host.extensions.has_found_all(kernel.setup.submission.kernel_code):
            raise NotBuiltYet  # drawing large weights would keep the builds waiting for seconds
        # Skipping imports more of PyTorch, which pays only if forward is called.
        with SkipLargeOperators() if problem.calls else contextlib.nullcontext():
            kernel.construct(problem.construct, {})
            for call in problem.calls:
                dry_run_forward(kernel, call)
    except NotBuiltYet:
        pass
    except (Exception, SystemExit) as raised:
        _log_kernel_frames(error := raised)
    worker.send({"observed": serialization.dump(kernel.take_observations(error))})


def serve(worker: Channel, judge: Channel, under_tool: bool = False) -> None:
    """Answers the judge's requests until it closes the channel."""
    setup = serialization.load(CandidateSetup, worker.receive()["setup"])
    server = _Server(Kernel(setup, worker))
    if setup.backend == "cuda" and not under_tool:
        warm_up(server.kernel.device, setup.submission.kernel_code, FOR_CALLS)
    worker.send({"ready": True})  # whatever fails from here on is the kernel's fault
    with contextlib.suppress(ChannelClosed):
        while True:
            message, descriptors = judge.receive_with_descriptors()
            request = serialization.load(_REQUESTS[message["kind"]], message["request"])
            answer, error = None, None
            try:
                with _log_stack_if_stuck(message.get("timeout_s")):
                    answer = server.answer(request, descriptors)
            except (Exception, SystemExit) as raised:
                _log_kernel_frames(error := raised)
            observed = server.kernel.take_observations(error)
            judge.send(
                {"answer": serialization.dump(answer), "observed": serialization.dump(observed)}
            )


def serve_under_tool() -> None:
    """Runs `serve` in a new interpreter, under compute-sanitizer or Nsight Compute.

    Its channels arrive over stdin, which is the one descriptor that every tool passes on.
    """
    _, descriptors = Channel.adopt(os.dup(0)).receive_with_descriptors()
    worker, judge = map(Channel.adopt, descriptors)
    worker.send({"imported": True})
    serve(worker, judge, under_tool=True)


class _Server:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._exchange: Exchange | None = None

    def answer(self, request: messages.Request, descriptors: list[int]) -> Any:
        kernel = self.kernel
        match request:
            case messages.Ping(cpu) if cpu is not None:
                os.sched_setaffinity(0, [cpu])
            case messages.Attach(size, on_device):
                self._exchange = None
                with contextlib.suppress(device_memory.DriverError):
                    self._exchange = Exchange.attach(descriptors[0], size, on_device)
                os.close(descriptors[0])
                return self._exchange is not None
            case messages.Load():
                kernel.load(request)
            case messages.Construct():
                values = self._exchange.views(request.values) if self._exchange else []
                injections = dict(zip(request.injections, values, strict=True))
                return messages.Constructed(kernel.construct(request, injections))
            case messages.Bind(state, gradients, buffers) if kernel.runner:
                kernel.runner.state = State(kernel.runner.model, state)
                kernel.runner.want_gradients(gradients)
                kernel.runner.buffers = buffers
            case messages.Call() if self._exchange:
                return run_calls(kernel, self._exchange, request)
        return None


@contextlib.contextmanager
def _log_stack_if_stuck(timeout_s: float | None) -> Iterator[None]:
    """Prints the Python stack shortly before a timeout, for `worker/timeouts.py` to read.

    `faulthandler` does this from a native thread, which an extension that hangs cannot block.
    """
    if timeout_s:
        faulthandler.dump_traceback_later(max(_SHARE_BEFORE_STACK * timeout_s, 0.01), file=2)
    try:
        yield
    finally:
        if timeout_s:
            faulthandler.cancel_dump_traceback_later()


def _log_kernel_frames(error: BaseException) -> None:
    """Prints an exception to the trial's log, with only the kernel's own frames."""
    path = str(modules.module_path("kernel"))
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
    ]
    rows = "".join(traceback.format_list(frames)).replace(path, "kernel.py")
    print(f"{rows}{modules.exception_text(error)}", file=sys.stderr)


if __name__ == "__main__":
    serve_under_tool()
