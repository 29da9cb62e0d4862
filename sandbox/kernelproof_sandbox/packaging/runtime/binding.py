"""Binds a package's kernel to a live module, whose `forward` it can then replace."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .package import Call, Package, UnverifiedError
from .recent_calls import RecentCalls
from .tensors import ABSENT, describe, summarise

_PROXY_MODE = torch._C._TorchDispatchModeKey.PROXY
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled


class Binding:
    """Runs the kernel on `module`'s own weights for verified calls, and `forward` for all others.

    `forward` is by default the module's present one. With `strict`, an unverified call raises
    `UnverifiedError` instead. `names` gives the module's path for each of the reference's weights
    or attributes that it keeps elsewhere. If the module differs from the verified one in more than
    device, type and mode, this raises `UnverifiedError`, or without `check` never runs the kernel.
    """

    package: Package  # set by each package's subclass

    def __init__(
        self,
        module: nn.Module,
        forward: Callable[..., Any] | None = None,
        *,
        strict: bool = False,
        names: Mapping[str, str] | None = None,
        check: bool = True,
    ) -> None:
        self.module, self.forward, self.strict = module, forward or module.forward, strict
        self.obstacle: str | None = None  # a reason never to run the kernel
        spec, names = self.package.spec, dict(names or {})
        self._names = names
        self._weights = [_locate(module, names.get(name, name)) for name in spec["weights"]]
        self._settings = _list_settings(module, spec, names)
        self._submodules = [each for each in self._settings if isinstance(each[3], nn.Module)]
        self._attributes = [each for each in self._settings if not isinstance(each[3], nn.Module)]
        self._mismatch = self._find_mismatch()
        if check and self._mismatch:
            module_name = type(module).__name__
            message = f"{spec['name']} was not verified for this {module_name}: {self._mismatch}."
            raise UnverifiedError(message)
        self._start()

    def _start(self) -> None:
        """Sets up what a copy of the binding does not share."""
        self._handle, self._instance = self.package.add_instance()
        self._recent = RecentCalls()

    @property
    def kernel_calls(self) -> int:
        """How many calls ran the kernel. Replays of a CUDA graph are not counted."""
        return self._instance.calls

    @property
    def fallback_calls(self) -> int:
        """How many calls went to `forward`."""
        return self._instance.fallbacks

    def refresh(self) -> None:
        """Takes the weights anew, after a change that PyTorch does not track, as by `.data`."""
        self._mismatch = self._find_mismatch()
        if not self._mismatch:
            self._instance.refresh(self.get_weights())

    def get_weights(self) -> list[Tensor]:
        return [_get_attribute(owner, key) for owner, key in self._weights]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        package, weights = self.package, self.get_weights()
        if not torch.compiler.is_dynamo_compiling() and self._find_change() is None:
            call, inputs = self._recent.find(args, kwargs, weights)
            if inputs is not None:
                return call.pack(*inputs, *package.run(call, self._instance, inputs, weights))
        is_traced = torch.compiler.is_compiling() or _is_traced_without_compiler()
        index, inputs = self.match(args, kwargs, weights, is_traced)
        if inputs is None:
            return self._fall_back(args, kwargs)
        call = package.calls[index]
        if not is_traced:
            self._recent.add(call, inputs, weights)
            return call.pack(*inputs, *package.run(call, self._instance, inputs, weights))
        outputs = package.operators[index](*inputs, *weights, self._handle)
        outputs = (outputs,) if isinstance(outputs, Tensor) else outputs or ()
        return call.pack(*inputs, *outputs)

    def match(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], weights: list[Tensor], is_traced: bool
    ) -> tuple[int, Any]:
        """Returns the index of the verified call that this is, and its inputs. Else 0 and None."""
        if self._find_obstacle() is None:
            for index, call in enumerate(self.package.calls):
                inputs = call.unpack(*args, **kwargs)
                if inputs is not None and call.accepts(*inputs, *weights):
                    if _has_needed_gradients(call, (*inputs, *weights), is_traced):
                        return index, inputs
                    break
        return 0, None

    def _find_change(self) -> str | None:
        """Returns how the module differs from the one that was verified."""
        if self._mismatch or self.obstacle:
            return self._mismatch or self.obstacle
        for path, owner, key, value in self._attributes:
            if _get_attribute(owner, key) != value:
                return f"`{path}` is not as it was verified"
        for path, owner, key, value in self._submodules:
            if _get_attribute(owner, key) is not value:
                return f"`{path}` is not as it was verified"
            if value._forward_hooks or value._forward_pre_hooks:
                return f"`{path}` has a hook, which the kernel would skip"
        return None

    def _find_obstacle(self) -> str | None:
        """Returns what rules the kernel out, whatever the arguments are."""
        if change := self._find_change():
            return change
        # The first test is much quicker than the second, which parses the device's name.
        if _is_any_autocast_enabled() and torch.is_autocast_enabled(self.package.spec["device"]):
            return "autocast is on"
        if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active():
            return "a transform such as vmap is active"
        return None

    def _fall_back(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.strict:
            raise UnverifiedError(self.explain(*args, **kwargs))
        if torch.compiler.is_dynamo_compiling():
            self.package.count_fallback(self._handle)
        else:
            self._instance.fallbacks += 1
            self._instance.release_unless(self.get_weights())
        return self.forward(*args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> str | None:
        """Says why this call would not run the kernel, or returns None if it would."""
        spec, weights = self.package.spec, self.get_weights()
        if self.match(args, kwargs, weights, torch.compiler.is_compiling())[1] is not None:
            return None
        cause = self._find_obstacle()
        with torch.no_grad():
            if not cause and self.match(args, kwargs, weights, False)[1] is not None:
                cause = "it needs gradients that were not verified. Use torch.no_grad()"
        if not cause:
            named = dict(zip(spec["weights"], weights, strict=True))
            given = "; ".join(describe(part) for part in (args, kwargs, named) if part)
            verified = "; or ".join(call.text for call in self.package.calls)
            cause = f"it has {given}, and the verified calls have {verified}"
        return f"{spec['name']} was not verified for this call: {cause}."

    def _find_mismatch(self) -> str | None:
        spec, names = self.package.spec, self._names
        for (name, shape), weight in zip(spec["weights"].items(), self.get_weights(), strict=True):
            if not isinstance(weight, Tensor) or list(weight.shape) != shape:
                return f"`{name}` must be a tensor of shape {shape}"
        for path, owner, key, value in self._settings:
            actual = getattr(owner, key)
            if isinstance(value, nn.Module):
                actual = type(value).__name__
                value = spec["classes"].get(path, actual)
            if key != "training" and (isinstance(actual, Tensor) or actual != value):
                return f"`{path}` is {describe(actual)}, not {value!r}"
        for name, summary in spec["constants"].items():
            actual = _get_attribute(*_locate(self.module, names.get(name, name)))
            expected = torch.tensor(summary, dtype=torch.float64, device="cpu")
            if (
                actual is not None
                and not actual.is_meta
                and not summarise(actual).allclose(expected, 1e-2, 1e-6)
            ):
                return f"`{name}` has other values"
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_instance", "_recent")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()


def _locate(module: nn.Module, path: str) -> tuple[Any, str]:
    """Returns the object that has the attribute at `path`, or None, and the attribute's name."""
    *parents, key = path.split(".")
    owner: Any = module
    for parent in parents:
        owner = getattr(owner, parent, None)
    return owner, key


def _get_attribute(owner: Any, key: str) -> Any:
    """Returns the attribute, or None. A module's `__getattr__` would take ten times as long."""
    if isinstance(owner, nn.Module):
        if key in owner._parameters:
            return owner._parameters[key]
        if key in owner._modules:
            return owner._modules[key]
    return getattr(owner, key, None)


def _list_settings(
    module: nn.Module, spec: dict[str, Any], names: Mapping[str, str]
) -> list[tuple[str, Any, str, Any]]:
    """Lists what each call compares: attributes with their verified values, and submodules.

    An attribute that the module lacks is skipped, since its `forward` cannot depend on it.
    """
    paths = [names.get(name, name) for name in spec["weights"]]
    parents = {path[:at] for path in paths for at, letter in enumerate(path) if letter == "."}
    settings = []
    for path in dict.fromkeys([*spec["settings"], *spec["classes"], *sorted(parents)]):
        owner, key = _locate(module, names.get(path, path))
        if (actual := getattr(owner, key, ABSENT)) is not ABSENT:
            value = spec["settings"].get(path, actual)
            is_tuple = isinstance(value, list) and isinstance(actual, tuple)
            settings.append((path, owner, key, tuple(value) if is_tuple else value))
    return settings


def _is_traced_without_compiler() -> bool:
    return torch._C._is_tracing() or torch._C._get_dispatch_mode(_PROXY_MODE) is not None


def _has_needed_gradients(call: Call, arguments: tuple[Any, ...], is_traced: bool) -> bool:
    """Whether every gradient that the caller may ask for was verified."""
    if torch.is_grad_enabled():
        verified = call.gradients if call.is_differentiable or not is_traced else ()
        for at, argument in enumerate(arguments):
            if isinstance(argument, Tensor) and argument.requires_grad and at not in verified:
                return False
    return True
