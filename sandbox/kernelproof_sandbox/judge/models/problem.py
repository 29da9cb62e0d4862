"""Loads the reference file, and draws its inputs."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Construct, Load
from kernelproof_sandbox.common.report import EarlyVerdict, verdict_for
from kernelproof_sandbox.common.rules import rules_of
from kernelproof_sandbox.common.seeds import derive_seed
from kernelproof_sandbox.common.setups import Description
from kernelproof_sandbox.harness.model import modules, torch_flags
from kernelproof_sandbox.harness.model.construction import drops_dropout, float_type
from kernelproof_sandbox.harness.model.layouts import dense_layout, has_overlapping_windows
from kernelproof_sandbox.harness.model.values import Arguments, Inputs, to_pickle
from kernelproof_sandbox.judge.numerics.domains import Domain, domain_of, parse_domain
from kernelproof_sandbox.judge.numerics.tolerances import parse_tolerances
from kernelproof_sandbox.protocol import MAX_SHAPES, MAX_TEST_SHAPES, InputKind, Options

_MODULE = "reference"
_PLAIN = (bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device, range)

Shape = dict[str, Any]
OutputChecker = Callable[[Any, Any, Any], object]  # inputs, expected, actual


@dataclass(frozen=True)
class Case:
    """One set of inputs, with a domain and a name for each tensor."""

    inputs: Inputs
    domains: list[Domain]
    names: list[str]
    kind: InputKind
    seed: int
    shape: Shape

    @property
    def shape_label(self) -> str:
        return label_of(self.shape)

    def with_seed(self, seed: int) -> "Case":
        """Keeps the inputs, and changes the random numbers that forward draws."""
        return dataclasses.replace(self, inputs=dataclasses.replace(self.inputs, seed=seed))

    def with_tensors(self, tensors: list[torch.Tensor], **changes: Any) -> "Case":
        return dataclasses.replace(self, inputs=self.inputs.with_tensors(tensors), **changes)


def label_of(shape: Shape) -> str:
    return ", ".join(f"{name}={value}" for name, value in shape.items())


@contextlib.contextmanager
def blame_problem_for(activity: str) -> Iterator[None]:
    """Turns an exception in the reference's code into `no_verdict`, naming the activity."""
    try:
        yield
    except (EarlyVerdict, torch.OutOfMemoryError):
        raise
    except (Exception, SystemExit) as error:
        message, line = modules.describe_exception(error, _MODULE)
        where = f", on line {line} of the reference" if line else ""
        if isinstance(error, FileNotFoundError):
            message += f". {_describe_folder()}"
        raise verdict_for(
            Code.REFERENCE_FAILED, f"The problem failed in {activity}{where}: {message}"
        ) from error


def _list_tensor_files() -> list[str]:
    return sorted(path.name for path in modules.module_path(_MODULE).parent.glob("*.safetensors"))


def _describe_folder() -> str:
    return (
        f"It runs as {_MODULE}.py, and can read only the safetensors files that were sent with "
        f"it: {', '.join(_list_tensor_files()) or 'none'}. Keep them beside it, and name them in "
        "its source."
    )


class Problem:
    def __init__(self, code: str, options: Options, device: torch.device) -> None:
        self._options, self._device = options, device
        self._code = code
        self._rules = rules_of(options)
        self._as_kernelbench = self._rules.kernelbench_inputs
        seed = options.seed or 0
        self._seed = seed if self._as_kernelbench else derive_seed(seed, "weights")
        self.kernelbench_seeds = (
            _draw_kernelbench_seeds(seed, options) if self._as_kernelbench else []
        )
        self.casts_integers = False
        self._written: dict[str, dict[int, str]] = {}  # by shape: the inputs that forward changes
        self.gpu_draw_error: str | None = None  # why `get_inputs()` had to run on the CPU
        self.dropout = torch_flags.DropoutStub()
        if drops_dropout(options):
            self.dropout.install()
        with blame_problem_for("its import"):
            torch_flags.seed_everything(self._seed, device)
            self._module = modules.run_module(_MODULE, code, {})
            self.model_class = self._module.Model
            self.check_outputs: OutputChecker | None = getattr(
                self._module, self._rules.checker, getattr(self._module, "check_outputs", None)
            )
            self._declared = {
                key: parse_domain(domain)
                for key, domain in _by_key(getattr(self._module, "INPUT_DOMAINS", [])).items()
            }
            self.tolerances = parse_tolerances(getattr(self._module, "TOLERANCES", {}))
        with blame_problem_for("get_shapes()"):
            self.timed_shapes = self._read_shapes("get_shapes", MAX_SHAPES) or [{}]
        with blame_problem_for("get_test_shapes()"):
            self.shapes = self.timed_shapes + self._read_shapes("get_test_shapes", MAX_TEST_SHAPES)
        with blame_problem_for("get_init_inputs()"):
            torch_flags.seed_everything(self._seed, device)
            arguments = _require_type(self._module.get_init_inputs() or [], by_keyword=False)
            if self._as_kernelbench:
                arguments = tree_map_only(torch.Tensor, self._cast, arguments)
            self._init_inputs = to_pickle(arguments)

    def describe(self) -> Description:
        """Lists what the candidate gets of the problem: imports, constants and constructor
        arguments.
        """
        names = modules.names_in(self._module)
        values, unavailable = {}, {}
        for name, value in names.items():
            if _is_plain(value) or (callable(value) and _is_imported(value)):
                try:
                    values[name] = to_pickle(value)
                except Exception as error:
                    unavailable[name] = modules.exception_text(error)
        imports = {k: v.__name__ for k, v in names.items() if isinstance(v, ModuleType)}
        # The seed would let a kernel work out the inputs of calls to come.
        options = dataclasses.replace(self._options, seed=None)
        load = Load(imports, values, drops_dropout(options), unavailable)
        construct = Construct(self._init_inputs, self._seed, options)
        # The candidate has no tensor files, so it may be unable to run a reference that reads some.
        if self._rules.shares_reference and not _list_tensor_files():
            load = dataclasses.replace(load, reference_code=self._code)
        if not self._rules.checks_without_tf32:
            construct = dataclasses.replace(construct, tf32=options.tf32)
        return Description(load, construct)

    def draw(self, seed: int, shape: Shape) -> Case:
        """Calls `get_inputs()` under a seed, and works out which values each tensor may take."""
        with blame_problem_for("get_inputs()"):
            arguments = self._get_inputs(seed, shape)
            by_key = _by_key(arguments)
            declared = self._match_domains(by_key)
            inputs = Inputs.of(arguments, {}, derive_seed(seed, "forward"))
            places = {
                id(tensor): (key, self._argument_name(key) + path)
                for key, argument in reversed(by_key.items())
                for path, tensor in _name_tensors(argument)
            }
            found = [places.get(id(tensor), (None, "input")) for tensor in inputs.tensors]
            inputs = self._place(inputs)
        domains = [
            Domain(fixed=True)  # values that were changed one by one would contradict each other
            if has_overlapping_windows(tensor, layout)
            else domain_of(tensor, declared.get(key))
            for tensor, layout, (key, _) in zip(inputs.tensors, inputs.layouts, found, strict=True)
        ]
        case = Case(inputs, domains, [name for _, name in found], "drawn", seed, shape)
        return self.mark_written(case, [])

    def draw_inputs(self, seed: int, shape: Shape) -> Inputs:
        """Returns the inputs that `draw` would, without looking at their values."""
        with blame_problem_for("get_inputs()"):
            arguments = self._get_inputs(seed, shape)
            return self._place(Inputs.of(arguments, {}, derive_seed(seed, "forward")))

    def mark_written(self, case: Case, indices: Iterable[int]) -> Case:
        """Makes these inputs outputs too, in `case` and in every later draw of its shape."""
        written = self._written.setdefault(case.shape_label, {})
        for index in indices if self._rules.checks_memory else ():
            name = case.names[index] + (
                f" {index}" if case.names.count(case.names[index]) > 1 else ""
            )
            written[index] = f"input `{name}`"
        present = {index: written[index] for index in sorted(written) if index < len(case.names)}
        return dataclasses.replace(case, inputs=dataclasses.replace(case.inputs, written=present))

    def _match_domains(self, arguments: dict[Any, Any]) -> dict[Any, Domain]:
        """Returns the declared domains by the keys of `arguments`."""
        if self._declared and 0 in self._declared:
            if len(self._declared) != len(arguments):
                raise ValueError(
                    f"INPUT_DOMAINS needs an entry for each of {len(arguments)} inputs"
                )
            return dict(zip(arguments, self._declared.values(), strict=True))
        keys = {self._argument_name(key): key for key in arguments}
        if unknown := self._declared.keys() - keys.keys():
            raise ValueError(f"INPUT_DOMAINS names {sorted(unknown)}, but the inputs are {[*keys]}")
        return {keys[name]: domain for name, domain in self._declared.items()}

    def _get_inputs(self, seed: int, shape: Shape) -> Arguments:
        torch_flags.seed_everything(seed, self._device)
        # Drawing on the GPU is hundreds of times faster, but gives other values than KernelBench's.
        if self._device.type == "cuda" and seed not in self.kernelbench_seeds:
            try:
                with self._device:
                    return _require_type(self._module.get_inputs(**shape))
            except (RuntimeError, TypeError) as error:
                self.gpu_draw_error = modules.exception_text(error)
            torch_flags.seed_everything(seed, self._device)
        return _require_type(self._module.get_inputs(**shape))

    def _place(self, inputs: Inputs) -> Inputs:
        """Gives drawn inputs the trial's device and types, and the layouts that its rules keep."""
        if not self._rules.checks_memory:
            inputs = dataclasses.replace(inputs, layouts=[*map(dense_layout, inputs.tensors)])
        return inputs.with_tensors(list(map(self._move_and_cast, inputs.tensors)))

    def _move_and_cast(self, tensor: torch.Tensor) -> torch.Tensor:
        self.casts_integers |= self._as_kernelbench and not tensor.is_floating_point()
        return tensor.detach().to(device=self._device, dtype=self._type_of(tensor))

    def _cast(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype=self._type_of(tensor))

    def _type_of(self, tensor: torch.Tensor) -> torch.dtype | None:
        converts = tensor.is_floating_point() or self._as_kernelbench
        return float_type(self._options) if converts else None

    def _read_shapes(self, function: str, most: int) -> list[Shape]:
        if not hasattr(self._module, function):
            return []
        shapes = list(getattr(self._module, function)())
        if not 1 <= len(shapes) <= most or not all(isinstance(s, dict) for s in shapes):
            raise ValueError(f"it must return 1 to {most} dicts of arguments for get_inputs")
        return shapes

    def _argument_name(self, key: int | str) -> str:
        if isinstance(key, str):
            return key
        parameters = list(inspect.signature(self.model_class.forward).parameters.values())[1:]
        names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        return names[key] if key < len(names) else f"inputs[{key}]"


def _draw_kernelbench_seeds(seed: int, options: Options) -> list[int]:
    generator = torch.Generator().manual_seed(seed)
    draws = (torch.randint(2**32 - 1, (1,), generator=generator) for _ in range(options.num_checks))
    return list(map(int, draws))


def _require_type(arguments: Any, by_keyword: bool = True) -> Arguments:
    if by_keyword and isinstance(arguments, Mapping) and all(isinstance(k, str) for k in arguments):
        return dict(arguments)
    if not isinstance(arguments, list | tuple):
        wanted = "a list of arguments" + ", or a dict of them by name" * by_keyword
        raise TypeError(f"it must return {wanted}, not a {type(arguments).__name__}")
    return list(arguments)


def _by_key(values: Any) -> dict[Any, Any]:
    return dict(values) if isinstance(values, dict) else dict(enumerate(values))


def _name_tensors(argument: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields each tensor inside an argument with its subscripts, such as `['k'][0]`."""
    if isinstance(argument, torch.Tensor):
        yield "", argument
    elif isinstance(argument, list | tuple | dict):
        for key, item in _by_key(argument).items():
            yield from ((f"[{key!r}]{path}", tensor) for path, tensor in _name_tensors(item))


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_plain(list(value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(_is_plain, value))
    return isinstance(value, _PLAIN)


def _is_imported(value: Any) -> bool:
    """Whether a function or class comes from a library, and not from the reference's file."""
    is_definition = inspect.isclass(value) or inspect.isroutine(value)
    from_typing = type(value).__module__ == "typing"
    return (is_definition or from_typing) and getattr(value, "__module__", None) != _MODULE
