"""The worker's interface to sandboxes: starts them, waits for them and kills them."""

import contextlib
import dataclasses
import multiprocessing.connection
import os
import pkgutil
import select
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kernelproof_sandbox
from kernelproof_sandbox.common import serialization
from kernelproof_sandbox.common.channel import Channel, ChannelClosed
from kernelproof_sandbox.isolation.policy import ConfinementError, ExitInfo, Killed, Layer, Policy
from kernelproof_sandbox.protocol import Cancelled

CANCEL_POLL_S = 0.05
_PRELOAD = ("kernelproof_sandbox.preload",)
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CC", "CXX")
_END_TIMEOUT_S = 60
_SPARES = 2  # a judge and a candidate start together


@dataclass(frozen=True)
class Reply:
    """The result of `ForkServer.call`."""

    value: Any  # None if the function raised or its process died
    exit_info: ExitInfo


class Sandbox:
    """A running confined process. Leaving a `with` block kills it and all its descendants."""

    def __init__(self, control: Channel, entry: str) -> None:
        self._control = control
        self._entry = entry
        self._stopped = False
        self._exit_info: ExitInfo | None = None

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def pause(self) -> None:
        self._send_command("pause")

    def resume(self) -> None:
        self._send_command("resume")

    def stop(self) -> None:
        """Ask the keeper to kill the sandbox without waiting, so that several can exit at once."""
        if not self._stopped:
            self._stopped = True
            self._send_command("end")

    def end(self, grace_s: float = 0) -> ExitInfo:
        """Kill the sandbox, wait for it, and return how it exited.

        `grace_s` gives a process that is already exiting time to finish, so that its own return
        code is reported. The first call raises `ConfinementError` if the machine may have ended the
        sandbox.
        """
        if self._exit_info is None:
            if not multiprocessing.connection.wait([self._control.fileno()], grace_s):
                self.stop()
            try:
                message = self._control.receive(_END_TIMEOUT_S)
                self._exit_info = serialization.load(ExitInfo, message)
            except (ChannelClosed, TimeoutError) as error:
                self._exit_info = ExitInfo(-1, None, "")
                late = isinstance(error, TimeoutError)
                cause = "a sandbox did not exit in time" if late else "a sandbox's supervisor died"
                raise ConfinementError(cause) from error
            finally:
                self._control.close()
            if self._exit_info.killed:
                raise Killed(self._entry)
        return self._exit_info

    def _send_command(self, command: str) -> None:
        with contextlib.suppress(ChannelClosed, OSError):  # it has ended already
            self._control.send({"command": command})


class ForkServer:
    """Starts sandboxes by forking a parent process that has already imported torch.

    It is thread-safe. The parent is started on first use, and again if it dies.
    """

    def __init__(
        self,
        hidden: Sequence[Path] = (),
        preload: Sequence[str] = _PRELOAD,
        without: Collection[Layer] = (),
        cache_dir: Path | None = None,
        reserved_cpus: Collection[int] = (),
    ) -> None:
        """Store the parent's settings.

        No sandbox sees the `hidden` paths. The parent imports the `preload` modules, and leaves off
        the layers in `without`. It removes unfinished entries that a killed worker left in
        `cache_dir`. Sandboxes start on CPUs other than the reserved ones.
        """
        self._settings = {
            "hidden": [str(path.resolve()) for path in hidden],
            "preload": list(preload),
            "without": list(without),
            "reserved_cpus": list(reserved_cpus),
            "cache": cache_dir and str(cache_dir.resolve()),
        }
        self._lock = threading.Lock()
        self._parent: tuple[subprocess.Popen[bytes], Channel] | None = None
        self._layers: list[Layer] = []
        self._spares: list[Channel] = []  # channels to keepers that were forked in advance

    @property
    def layers(self) -> list[Layer]:
        """The layers of confinement that work on this host and are in use."""
        with self._lock:
            self._connect()
            return self._layers

    def spawn(self, entry: str, policy: Policy, channels: Sequence[Channel] = ()) -> Sandbox:
        """Run `entry(*channels)` in a new sandbox. `entry` is written as `module:function`.

        The sandbox takes over the channels: they are closed in this process.
        """
        request = {"entry": entry, "policy": serialization.dump(policy)}
        try:
            # Try a spare keeper, then new ones: the spare may have been killed, and the parent too.
            for fresh in (False, True, True):
                control = self._take_keeper(fresh)
                try:
                    control.send(request, [channel.fileno() for channel in channels])
                    error = control.receive().get("error")
                except ChannelClosed as closed:
                    error = str(closed)
                if not error:
                    self._fork_spares()
                    return Sandbox(control, entry)
                control.close()
        finally:
            for channel in channels:
                channel.close()
        raise ConfinementError(f"a sandbox could not be started: {error}")

    def call(
        self,
        function: str,
        payload: Any,
        policy: Policy,
        timeout_s: float,
        cancel: threading.Event | None = None,
    ) -> Reply:
        """Run `function(payload)` in a new sandbox.

        The payload and the result must be JSON values.
        """
        deadline = time.monotonic() + timeout_s
        channel, far_end = Channel.pair()
        with (
            contextlib.closing(channel),
            self.spawn(f"{__name__}:_answer_call", policy, [far_end]) as sandbox,
        ):
            try:
                channel.send({"function": function, "payload": payload}, timeout_s=timeout_s)
                wait_for([channel], deadline, cancel)
                value = channel.receive(max(deadline - time.monotonic(), 1)).get("value")
            except TimeoutError:
                return Reply(None, dataclasses.replace(sandbox.end(), exceeded="time"))
            except ChannelClosed:
                value = None
            return Reply(value, sandbox.end(grace_s=1))

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _take_keeper(self, fresh: bool) -> Channel:
        """Return the channel of a spare keeper, or of a new one if `fresh` or there is no spare."""
        with self._lock:
            return self._spares.pop(0) if self._spares and not fresh else self._fork_keeper()

    def _fork_spares(self) -> None:
        with self._lock, contextlib.suppress(ConfinementError, OSError):
            for _ in range(_SPARES - len(self._spares)):
                self._spares.append(self._fork_keeper())

    def _fork_keeper(self) -> Channel:
        parent = self._connect()
        control, far_end = Channel.pair()
        with contextlib.closing(far_end):
            try:
                parent.send({}, [far_end.fileno()])
            # The parent has just died. The caller will find `control` closed, and retry.
            except ChannelClosed:
                self._disconnect()
        return control

    def _connect(self) -> Channel:
        """Return the channel to the parent, which is started if it is not running."""
        if self._parent is None or self._parent[0].poll() is not None:
            self._disconnect()
            self._parent = self._start_parent()
        return self._parent[1]

    def _disconnect(self) -> None:
        """Dismiss the spare keepers with an empty request, and kill the parent."""
        while self._spares:
            with (
                contextlib.closing(self._spares.pop()) as spare,
                contextlib.suppress(ChannelClosed),
            ):
                spare.send({})
        if self._parent is not None:
            process, channel = self._parent
            process.kill()
            process.wait()
            channel.close()
            self._parent = None

    def _start_parent(self) -> tuple[subprocess.Popen[bytes], Channel]:
        channel, far_end = Channel.pair()
        with tempfile.TemporaryFile() as errors, contextlib.closing(far_end):
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", f"{__package__}.parent", str(far_end.fileno())],
                env=_make_parent_environment(),
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                pass_fds=[far_end.fileno()],
                start_new_session=True,  # Ctrl-C is the worker's to handle
            )
            far_end.close()
            try:
                channel.send(self._settings | {"temporary": tempfile.gettempdir()})
                self._layers = channel.receive()["layers"]
            except ChannelClosed as error:
                process.wait()
                errors.seek(0)
                cause = errors.read().decode(errors="replace").strip()[-600:]
                raise ConfinementError(f"the fork server failed to start: {cause}") from error
        return process, channel


def wait_for(
    channels: Sequence[Channel], deadline: float, cancel: threading.Event | None
) -> list[Channel]:
    """Wait until some channels are readable, and return those. Raise TimeoutError or Cancelled."""
    poller = select.poll()
    for channel in channels:
        poller.register(channel, select.POLLIN)
    while cancel is None or not cancel.is_set():
        if time.monotonic() > deadline:
            raise TimeoutError
        if ready := dict(poller.poll(CANCEL_POLL_S * 1000)):
            return [channel for channel in channels if channel.fileno() in ready]
    raise Cancelled


def _answer_call(channel: Channel) -> None:
    """Run inside the sandbox as the entry point of `ForkServer.call`."""
    request = channel.receive()
    channel.send({"value": pkgutil.resolve_name(request["function"])(request["payload"])})


def _make_parent_environment() -> dict[str, str]:
    """Return the variables that sandboxes start with. Few are inherited from this process."""
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    import_paths = [*os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    if (package_root := Path(kernelproof_sandbox.__file__).parents[1]).name != "site-packages":
        import_paths.append(str(package_root))
    return environment | {
        # ninja is installed beside the interpreter, whose environment may not be activated.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "PYTHONPATH": os.pathsep.join(path for path in import_paths if path.startswith("/")),
        "LANG": "C.UTF-8",
        "OPENBLAS_NUM_THREADS": "1",  # a parent that forks must have no threads
        # Limit OpenMP's busy-waiting, or an idle judge's threads would take the candidate's CPUs.
        "GOMP_SPINCOUNT": "10000",
    }
