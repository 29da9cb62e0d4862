"""The judge's connection to the candidate, whose replies are all untrusted."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelproof_sandbox.common import messages, serialization
from kernelproof_sandbox.common.channel import Channel, ChannelClosed
from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import CallResponse, CallResult, Observed, Probe
from kernelproof_sandbox.common.report import EarlyVerdict, timeout_verdict, verdict_for
from kernelproof_sandbox.common.setups import JudgeSetup
from kernelproof_sandbox.harness.model.runner import Device
from kernelproof_sandbox.harness.model.values import Inputs, Outputs
from kernelproof_sandbox.harness.transfer import device_memory
from kernelproof_sandbox.harness.transfer.exchange import Exchange, bytes_needed, dtype_of
from kernelproof_sandbox.harness.transfer.slots import Slots

_START_TIMEOUT_S = 60
_POLL_S = 0.01


@dataclass(frozen=True)
class RemoteCallResult:
    called: CallResponse
    outputs: list[Outputs]  # views of the exchange, valid until the next request
    roundtrip_s: float
    transfer_s: float


class Candidate:
    """Sends requests to the kernel's process, and keeps account of its `timeout_s`."""

    def __init__(
        self,
        channel: Channel,
        setup: JudgeSetup,
        device: Device,
        review: Callable[[Observed], None],
    ) -> None:
        self._channel, self._device, self._review = channel, device, review
        self._timeout_s = self.time_left_s = setup.options.timeout_s
        self._memory_bytes = setup.device.total_memory
        self._share_device_memory = device.on_gpu and not setup.host_exchange
        self._may_have_neighbours = setup.shares_device
        self._exchange: Exchange | None = None
        self._polls = False
        self.slowest_call_s = self.last_call_s = 0.0
        self.is_dead = False  # it timed out, exited or lost its CUDA context

    def wait_until_ready(self) -> None:
        self._exchange_message(messages.Ping(), (), _START_TIMEOUT_S)

    def ask(self, request: messages.Request, descriptors: Sequence[int] = ()) -> Any:
        """Sends a request and returns its answer. Raises `EarlyVerdict` if the kernel failed."""
        start = time.monotonic()
        try:
            answer, observed = self._exchange_message(request, descriptors, self.time_left_s)
        finally:
            self.time_left_s -= time.monotonic() - start
        self.is_dead |= observed.failure is not None and observed.failure.kind == "device_fault"
        self._review(observed)
        return answer

    def wake(self, cpu: int | None) -> None:
        """Waits until a candidate that was stopped answers, and moves it to `cpu` if that is given.

        The judge polls rather than sleeps: after a core has gone idle, the times of the
        next calls scatter more.
        """
        self._polls = True
        try:
            self.ask(messages.Ping(cpu))
        finally:
            self._polls = False

    def construct(self, request: messages.Construct, values: list[Tensor]) -> list[messages.Weight]:
        if values:
            self._reserve(bytes_needed(request.values)).write(values)
            self._device.wait()
        with _reject_malformed_reply():
            return serialization.load(messages.Constructed, self.ask(request)).weights

    def call(
        self,
        calls: list[Inputs],
        output_bytes: int,
        probe: Probe | None,
        share_of_time: float = 1,
        hold_ms: float = 0,
    ) -> RemoteCallResult:
        """Writes the inputs to the exchange, and has the kernel called on each set."""
        slots = Slots.plan(calls, output_bytes)
        slot_bytes, exchange = slots.slot_bytes, self._reserve(slots.total_bytes)
        start = time.monotonic()
        slots.fill(exchange, calls)
        self._device.wait()
        self._release_spare_memory()
        sent = time.monotonic()
        answer = self.ask(
            messages.Call(slots.calls, slot_bytes, self.time_left_s * share_of_time, probe, hold_ms)
        )
        roundtrip_s = time.monotonic() - sent
        with _reject_malformed_reply():
            called = serialization.load(CallResponse, answer)
            outputs = [
                self._outputs(result, index * slot_bytes, slot_bytes)
                for index, (result, _) in enumerate(zip(called.results, calls, strict=True))
            ]
        self.last_call_s = roundtrip_s / len(calls)
        self.slowest_call_s = max(self.slowest_call_s, self.last_call_s)
        return RemoteCallResult(called, outputs, roundtrip_s, sent - start)

    @contextlib.contextmanager
    def ignore_failures(self, limit_s: float | None = None) -> Iterator[None]:
        """For calls that a probe alters: a failure ends the block, and changes no verdict."""
        review, time_left_s = self._review, self.time_left_s

        def stop_at_failure(observed: Observed) -> None:
            if observed.failure or any(fault.ends_trial for fault in observed.faults):
                raise verdict_for(Code.EXCEPTION, "A probe failed.")

        self._review = stop_at_failure
        self.time_left_s = min(self._timeout_s, limit_s or 10 + 10 * self.slowest_call_s)
        try:
            with contextlib.suppress(EarlyVerdict):
                yield
        finally:
            self._review, self.time_left_s = review, time_left_s

    def _exchange_message(
        self, request: messages.Request, descriptors: Sequence[int], timeout_s: float
    ) -> tuple[Any, Observed]:
        message = {"kind": type(request).__name__, "request": serialization.dump(request)}
        if not self._polls and not (isinstance(request, messages.Call) and request.probe is None):
            message["timeout_s"] = timeout_s  # timed calls are left undisturbed
        if self.is_dead:
            raise verdict_for(Code.CRASHED, "The kernel's process ended.")
        self.is_dead = True
        # The judge's own time limit is paused while it waits.
        own_time_s, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            self._channel.send(message, descriptors, max(timeout_s, 0.01))
            poll_until = time.monotonic() + _POLL_S * self._polls
            while (
                time.monotonic() < poll_until and not select.select([self._channel], [], [], 0)[0]
            ):
                os.sched_yield()
            reply = self._channel.receive(timeout_s)
        except TimeoutError:
            raise timeout_verdict(self._timeout_s) from None
        except ChannelClosed:
            raise verdict_for(Code.CRASHED, "The kernel's process ended.") from None
        finally:
            signal.setitimer(signal.ITIMER_REAL, own_time_s)
        with _reject_malformed_reply():
            observed = serialization.load(Observed, reply.get("observed"))
        self.is_dead = False
        return reply.get("answer"), observed

    def _outputs(self, result: CallResult, start: int, room: int) -> Outputs:
        assert self._exchange is not None
        specs = result.outputs.values()
        if bytes_needed(specs) <= room:
            views = self._exchange.views(specs, start)
        else:  # too large to have been written, so only their form can be looked at
            views = [torch.empty(s.shape, dtype=dtype_of(s), device="meta") for s in specs]
        return dict(zip(result.outputs, views, strict=True))

    def _reserve(self, size: int) -> Exchange:
        """Returns an exchange of at least `size` bytes, on the host if the GPU cannot share one."""
        while self._exchange is None or self._exchange.size < size:
            self._exchange = None
            try:
                exchange, descriptor = Exchange.create(size, self._share_device_memory)
            except device_memory.DriverError as error:
                # Host memory is far slower, so the trial first gets to run without neighbours.
                if self._may_have_neighbours and isinstance(error, device_memory.OutOfMemory):
                    raise torch.OutOfMemoryError(str(error)) from error
                self._share_device_memory = False
                continue
            try:
                attached = self.ask(
                    messages.Attach(exchange.size, exchange.on_device), [descriptor]
                )
            finally:
                os.close(descriptor)
            if attached or not exchange.on_device:
                self._exchange = exchange
            else:
                self._share_device_memory = False
        return self._exchange

    def _release_spare_memory(self) -> None:
        """Empties this process's allocator cache if it is large, so the kernel has room."""
        if self._device.reserved_bytes() > self._memory_bytes // 3:
            torch.cuda.empty_cache()


@contextlib.contextmanager
def _reject_malformed_reply() -> Iterator[None]:
    """Gives the verdict `invalid` if a reply cannot be read inside the block."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        message = "The kernel's process sent an answer that the harness never writes."
        raise verdict_for(Code.FORGED_ANSWER, message) from error
