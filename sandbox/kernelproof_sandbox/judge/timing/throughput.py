"""Counts a problem's bytes and operations, and turns a time into throughput."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.utils.flop_counter import flop_registry

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.devices import ComputeUnit, DeviceProperties
from kernelproof_sandbox.harness.operators import OperatorWatcher, name_of, tensors_in
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.problem import Shape
from kernelproof_sandbox.judge.timing.gpu_state import GpuState
from kernelproof_sandbox.judge.timing.traffic import Traffic
from kernelproof_sandbox.protocol import Finding, Throughput

_CUDNN_PRODUCTS = re.compile("conv|rnn")
_FUSED_ATTENTION = re.compile("_scaled_dot_product_(flash|efficient|cudnn)_attention")
# What nn.MultiheadAttention and nn.TransformerEncoderLayer call in evaluation mode.
_FUSED_LAYERS = ("_native_multi_head_attention", "_transformer_encoder_layer_fwd")
_UNITS_BY_BYTES: dict[int, ComputeUnit] = {1: "fp8", 2: "fp16", 4: "fp32"}


@dataclass(frozen=True)
class Work:
    bytes: int  # the used parts of inputs and parameters read once, outputs written once
    flops: int  # of matrix products, convolutions and attention
    convolves: bool  # or has a recurrent layer: what PyTorch's default TF32 bears on
    peak_tflop_per_s: float | None = None  # with each operation on the unit that it can use
    compute_unit: ComputeUnit | None = None  # the one that takes longest


class WorkCounter(OperatorWatcher):
    """Counts bytes, and operations by the unit that can run them under the option `tf32`."""

    def __init__(self, tf32: str = "default") -> None:
        super().__init__()
        self.flops_by_unit = Counter[ComputeUnit | None]()  # None for fp64
        self.convolves = False
        self.traffic = Traffic()
        self._tf32 = tf32

    @property
    def flops(self) -> int:
        return self.flops_by_unit.total()

    def run(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        self.traffic.record(operator, (args, kwargs), result)
        in_cudnn = bool(_CUDNN_PRODUCTS.search(name_of(operator)))
        self.convolves |= in_cudnn
        if flops := _count_flops(operator, args, kwargs, result):
            unit = _UNITS_BY_BYTES.get(next(tensors_in(args)).element_size())
            if unit == "fp32" and (self._tf32 == "on" or (self._tf32 == "default" and in_cudnn)):
                unit = "tf32"
            self.flops_by_unit[unit] += flops
        return result


def _count_flops(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> int:
    name = name_of(operator)
    if name in _FUSED_LAYERS or _FUSED_ATTENTION.match(name):
        names = (argument.name for argument in operator._schema.arguments)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        if name in _FUSED_LAYERS:
            return _count_layer(args[0], arguments)
        return _count_attention(arguments, "backward" in name)
    formula = flop_registry.get(operator.overloadpacket)
    return int(formula(*args, **kwargs, out_val=result)) if formula else 0


def _count_attention(arguments: dict[str, Any], backward: bool) -> int:
    """Counts attention's products for every query head, without the pairs that `is_causal` masks.

    PyTorch's own formula counts those pairs, and in version 2.11 it fails on grouped keys.
    """
    query, value = arguments["query"], arguments["value"]
    queries, keys = query.shape[-2], value.shape[-2]
    pairs = queries * keys
    if arguments.get("is_causal"):
        square = min(queries, keys)
        pairs = square * (square + 1) // 2 + (queries - square) * keys
    # Backward, the scores are computed again, and each of the two products has two gradients.
    with_keys, with_values = (3, 2) if backward else (1, 1)
    depth = with_keys * query.shape[-1] + with_values * value.shape[-1]
    return 2 * query.shape[:-2].numel() * pairs * depth


def _count_layer(tokens: Tensor, arguments: dict[str, Any]) -> int:
    """Counts a self-attention layer: each weight matrix and each other token, for every token."""
    matrices = ("qkv_weight", "proj_weight", "ffn_weight_1", "ffn_weight_2")
    weights = sum(arguments[name].numel() for name in matrices if name in arguments)
    batch, length, width = tokens.shape
    return 2 * batch * length * (weights + 2 * length * width)


def measure_work(context: JudgeContext, shape: Shape) -> Work:
    counter, case = WorkCounter(context.options.tf32), context.draw(context.seed("trace"), shape)
    try:
        call = context.reference.runner.run(case.inputs, watcher=counter)
        inputs, outputs = call.inputs, call.outputs
    except Exception:  # some operators cannot be watched
        inputs, outputs, counter = case.inputs.tensors, context.reference.run(case), WorkCounter()
        counter.convolves = True
    sources = [*inputs, *context.reference.model.parameters()]
    size = counter.traffic.count_bytes(sources, outputs.values())
    peak = find_peak(counter.flops_by_unit, context.setup.device)
    return Work(size, counter.flops, counter.convolves, *peak)


def find_peak(
    flops_by_unit: Counter[ComputeUnit | None], device: DeviceProperties
) -> tuple[float | None, ComputeUnit | None]:
    """Returns the peak TFLOP/s for this mixture of operations, and the unit that takes longest."""
    peaks, times = device.peak_tflop_per_s, dict[ComputeUnit, float]()
    for unit, flops in flops_by_unit.items():
        if unit is None or not peaks:
            return None, None
        unit = unit if unit in peaks else "fp32"  # such as TF32 before Ampere
        times[unit] = times.get(unit, 0) + flops / peaks[unit]
    if not times:
        return None, None
    return flops_by_unit.total() / sum(times.values()), max(times, key=times.__getitem__)


def throughput(work: Work, time_ms: float, gpu: GpuState) -> Throughput:
    return Throughput(
        work.bytes / time_ms / 1e6,
        gpu.peak_gb_per_s,
        work.flops / time_ms / 1e9 if work.flops else None,
        gpu.peak_fp32_tflop_per_s,
        work.peak_tflop_per_s,
        work.compute_unit,
    )


def warn_if_faster_than_memory(
    work: Work, kernel_ms: float, reference_ms: float, gpu: GpuState, l2_bytes: int
) -> Finding | None:
    """Warns if the kernel took less time than moving the problem's bytes would.

    If the reference does so too, the problem does not need all its bytes, and there is no warning.
    """
    if not gpu.peak_gb_per_s:
        return None
    bound_ms = (work.bytes - l2_bytes) / gpu.peak_gb_per_s / 1e6  # writes may still be in L2
    if not kernel_ms < bound_ms <= reference_ms:
        return None
    message = (
        f"{kernel_ms:.4g} ms is less than the {bound_ms:.4g} ms that this GPU needs to move the "
        f"problem's {work.bytes / 1e6:.0f} MB once. Unless the kernel has folded its "
        "weights into fewer bytes, check that it reads all it should."
    )
    return Code.FASTER_THAN_MEMORY.finding(message)
