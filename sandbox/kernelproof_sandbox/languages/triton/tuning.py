"""Reports what `triton.autotune` chooses, and overrides it as the judge's `Tuning` asks.

A tuner keeps its winning configuration for each key in `cache`. To run another configuration, that
entry is replaced until the end of the judge's request, so later calls get the winner again.
"""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import JITFunction

from kernelproof_sandbox.common.messages import TunedLaunch

from ..host import LanguageHost
from .errors import is_submitted

# The tuner skips a configuration that raises one of these.
_CANNOT_LAUNCH = (OutOfResources, CompileTimeAssertionFailure, PTXASError)

Key = tuple[Any, ...]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class _Choice:
    """The outcome of one tuning. `others` leaves out what `prune_configs_by` removed."""

    winner: Any
    others: list[Any]


class TunerWatcher:
    """Wraps `Autotuner.run`."""

    def __init__(self, host: LanguageHost) -> None:
        self._host = host
        self._original = Autotuner.run
        self._choices: weakref.WeakKeyDictionary[Any, dict[Key, _Choice]]
        self._choices = weakref.WeakKeyDictionary()
        # The tuners and keys that have launched in this request, and whether they tuned in it.
        self._has_tuned: dict[tuple[Any, Key], bool] = {}

    def install(self) -> None:
        host, original = self._host, self._original

        def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            if host.watching and is_submitted(_unwrap(tuner)):
                return self._run(tuner, (args, kwargs))
            return original(tuner, *args, **kwargs)

        Autotuner.run = run

    def _run(self, tuner: Any, arguments: Arguments) -> Any:
        tuners, key = self._host.tuners, _make_key(tuner, arguments)
        if not self._has_tuned:
            tuners.cleanup.callback(self._has_tuned.clear)
        if (choice := self._choices.get(tuner, {}).get(key)) is None or key not in tuner.cache:
            return self._tune(tuner, key, arguments)
        launch = self._describe(tuner, key, choice)
        is_first = (tuner, key) not in self._has_tuned
        self._has_tuned.setdefault((tuner, key), False)
        tuner.cache[key] = choice.winner
        # What a CUDA graph captures is replayed in later calls, also in the timed ones.
        if self._host.on_gpu and torch._C._cuda_isCurrentStreamCapturing():
            launch = dataclasses.replace(launch, captured=True)
        elif (index := tuners.setting.configs.get(launch.kernel, -1)) in range(len(choice.others)):
            launch = dataclasses.replace(launch, forced=launch.others[index])
            with contextlib.suppress(*_CANNOT_LAUNCH):
                return self._force(tuner, key, choice.others[index], arguments, launch)
            tuner.cache[key] = choice.winner
            launch = dataclasses.replace(launch, skipped=True)
        elif is_first and launch.kernel in tuners.setting.rerun:
            changed = self._rerun(tuner, choice.winner, arguments, launch.kernel)
            launch = dataclasses.replace(launch, changed=changed)
        tuners.record(launch)
        return self._original(tuner, *arguments[0], **arguments[1])

    def _tune(self, tuner: Any, key: Key, arguments: Arguments) -> Any:
        """Launch as usual. If the tuner timed any configurations, remember which."""
        earlier = getattr(tuner, "configs_timings", None)
        result = self._original(tuner, *arguments[0], **arguments[1])
        if (timings := getattr(tuner, "configs_timings", None)) is not earlier:
            winner = tuner.best_config
            choice = _Choice(winner, [config for config in timings or () if config is not winner])
            self._choices.setdefault(tuner, {})[key] = choice
            self._host.tuners.record(self._describe(tuner, key, choice))
            self._has_tuned[tuner, key] = True
        return result

    def _force(
        self, tuner: Any, key: Key, config: Any, arguments: Arguments, launch: TunedLaunch
    ) -> Any:
        cleanup = self._host.tuners.cleanup
        cleanup.callback(tuner.cache.__setitem__, key, tuner.cache[key])
        cleanup.callback(setattr, tuner, "best_config", tuner.best_config)
        tuner.cache[key] = config
        with self._host.tuners.expect_errors():
            result = self._original(tuner, *arguments[0], **arguments[1])
        self._host.tuners.record(launch)
        return result

    def _rerun(self, tuner: Any, config: Any, arguments: Arguments, kernel: str) -> dict[str, bool]:
        """Run the kernel once as a tuning would, with the tuner's hooks before and after.

        Return `TunedLaunch.changed`.
        """
        (args, kwargs), restore = arguments, self._host.tuners.setting.restore
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        named = tuner.nargs | kwargs
        tensors = {n: t.data for n, t in named.items() if isinstance(t, torch.Tensor)}
        saved = {} if restore is None else {name: t.clone() for name, t in tensors.items()}
        do_bench, tuner.do_bench = tuner.do_bench, run_once
        try:
            tuner._bench(*args, config=config, **kwargs)
        finally:
            tuner.do_bench = do_bench
        tuner.pre_hook(named | config.all_kwargs(), reset_only=True)
        changed = [n for n in saved if not torch.equal(_to_bytes(saved[n]), _to_bytes(tensors[n]))]
        for name in set(changed).intersection((restore or {}).get(kernel, ())):
            tensors[name].copy_(saved[name])
        has_atomics = "atomic_" in _unwrap(tuner).src
        return {name: has_atomics and not _to_bytes(saved[name]).any() for name in changed}

    def _describe(self, tuner: Any, key: Key, choice: _Choice) -> TunedLaunch:
        kernel = _unwrap(tuner).__name__
        return TunedLaunch(
            kernel,
            self._host.describe_launch(kernel).line,
            _format_config(choice.winner),
            list(map(_format_config, choice.others)),
            in_forward=self._host.tuners.in_forward,
            follows_tuning=self._has_tuned.get((tuner, key), False),
        )


def run_once(call: Callable[[], object], quantiles: Any = None, **_: Any) -> Any:
    """Replace `do_bench`: call once and report a time of zero.

    The call cannot be skipped. On a GPU, the autotuner's runs also write to the kernel's buffers,
    which can change its result.
    """
    call()
    return [0.0] * len(quantiles) if quantiles else 0.0


def _unwrap(kernel: Any) -> Any:
    """Return the function under `triton.autotune` and `triton.heuristics`."""
    while hasattr(kernel, "fn") and not isinstance(kernel, JITFunction):
        kernel = kernel.fn
    return kernel


def _make_key(tuner: Any, arguments: Arguments) -> Key:
    """Return the key of these arguments in `tuner.cache`, as `Autotuner.run` computes it."""
    given = dict(zip(tuner.arg_names, arguments[0], strict=False)) | arguments[1]
    named = {name: value for name, value in given.items() if name in tuner.arg_names}
    dtypes = [str(value.dtype) for value in named.values() if hasattr(value, "dtype")]
    return (*(named[name] for name in tuner.keys if name in named), *dtypes)


def _format_config(config: Any) -> str:
    settings = config.all_kwargs().items()
    return ", ".join(f"{n}={value}" for n, value in settings if (n, value) != ("num_ctas", 1))


def _to_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)
