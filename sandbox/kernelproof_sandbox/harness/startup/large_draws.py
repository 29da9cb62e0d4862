"""Draws large random tensors on all cores, with exactly the values that PyTorch draws on one.

Each thread fills one part of the tensor, from a generator that has jumped ahead to that part.
"""

import contextlib
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode

from kernelproof_sandbox.harness.startup import twister
from kernelproof_sandbox.isolation import libc

_aten = torch.ops.aten
_FACTORIES = {
    _aten.rand.default: _aten.uniform_.default,
    _aten.randn.default: _aten.normal_.default,
}
_FILLS = tuple(_FACTORIES.values())
_ONE_WORD_TYPES = (torch.float32, torch.bfloat16, torch.float16)  # of the generator, for a value
# A part has `twister.WORDS << doublings` values. One jump costs as much as drawing half a million.
_DOUBLINGS = range(12, 19)
_MIN_VALUES = 3 * twister.WORDS << _DOUBLINGS[0]
_MAX_THREADS = 16


def prepare() -> None:
    """Computes the tables for every jump size ahead of their first use."""
    for doublings in _DOUBLINGS:
        twister.jump_offsets(doublings)


def run(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Returns `operator(*args, **kwargs)`, in parallel if it is a large draw on the CPU."""
    if operator in _FILLS and not any(kwargs.values()):
        if _is_worth_splitting(args[0]) and _fill_in_parts(operator, args[0], args[1:]):
            return args[0]
    elif operator in _FACTORIES and torch.Size(args[0]).numel() >= _MIN_VALUES:
        tensor = _aten.empty.memory_format(*args, **kwargs)
        if _is_worth_splitting(tensor) and _fill_in_parts(_FACTORIES[operator], tensor, ()):
            return tensor
        del tensor
    return operator(*args, **kwargs)


def _count_threads() -> int:
    return min(len(os.sched_getaffinity(0)), _MAX_THREADS)


def _is_worth_splitting(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.dtype in _ONE_WORD_TYPES
        and tensor.layout == torch.strided
        and tensor.numel() >= _MIN_VALUES
        and tensor.is_cpu
        and tensor.is_contiguous()
        and not tensor.is_inference()
        and _count_threads() > 1
        and not _get_current_dispatch_mode()  # it would not see the other threads' work
    )


def _fill_in_parts(fill: Any, tensor: Tensor, parameters: tuple[Any, ...]) -> bool:
    """Fills the tensor in parallel, and advances the global generator as one draw would.

    Each part must end in the generator state from which the next began. If one does not, this
    returns False with the global generator unchanged, and the caller draws the tensor again.
    """
    values, threads = tensor.detach().view(-1), _count_threads()
    fitting = (d for d in _DOUBLINGS if (twister.WORDS << d) * threads * 2 >= len(values))
    doublings = next(fitting, _DOUBLINGS[-1])
    step = twister.WORDS << doublings
    # `normal_` works in groups of 16, which divides `WORDS`, so only the last part has a remainder.
    starts = range(twister.WORDS, len(values) - twister.WORDS, step)
    head, *parts = values.tensor_split(list(starts))

    def draw_part(part: Tensor, state: Tensor) -> Tensor:
        generator = torch.Generator().set_state(state)
        fill(part, *parameters, generator=generator)
        return generator.get_state()

    _ask_for_huge_pages(values)
    states = [draw_part(head, torch.get_rng_state())]
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(draw_part, parts[0], states[0])]
        for part in parts[1:]:
            states.append(twister.jump_ahead(states[-1], doublings))
            futures.append(pool.submit(draw_part, part, states[-1]))
    *ends, last = (future.result() for future in futures)
    if joined := all(map(torch.equal, ends, states[1:])):
        torch.set_rng_state(last)
    return joined


def _ask_for_huge_pages(tensor: Tensor) -> None:
    """Requests transparent huge pages. Without them the threads mostly wait for page faults."""
    padding = -tensor.data_ptr() % mmap.PAGESIZE
    with contextlib.suppress(OSError):
        start, size = tensor.data_ptr() + padding, tensor.nbytes - padding
        libc.call("madvise", start, size, mmap.MADV_HUGEPAGE)
