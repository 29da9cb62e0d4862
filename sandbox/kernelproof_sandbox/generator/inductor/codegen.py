"""Runs Inductor as far as its source code. Nothing is compiled, so no GPU is needed."""

import dataclasses
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import Tensor, fx
from torch._inductor import config, cpu_vec_isa, scheduler
from torch._inductor.compile_fx import compile_fx
from torch._inductor.fx_passes import joint_graph
from torch._inductor.graph import GraphLowering

from kernelproof_sandbox.devices import DeviceProperties
from kernelproof_sandbox.generator.inductor.decompositions import list_decompositions
from kernelproof_sandbox.generator.source import Unsupported
from kernelproof_sandbox.generator.tracing import Trace

_SETTINGS = {
    "compile_threads": 1,
    "fx_graph_cache": False,
    "fallback_random": True,  # PyTorch's own random numbers, which the judge can compare
    # Most of the joint graph's passes run operators on the device. Its plain rewrites do not, and
    # one of them saves the gradient of cross-entropy a tensor of zeros as large as the logits.
    "use_joint_graph_passes": False,
    "post_grad_custom_pre_pass": lambda graph: joint_graph.patterns.apply(graph),
    "size_asserts": True,  # they tell which strides the code assumes of PyTorch's results
    "cpp.dynamic_threads": True,
    "triton.mix_order_reduction": False,  # needs Inductor's own launcher
}


class NothingToCompute(Unsupported):
    """The graph only hands on its inputs."""


class _Generated(BaseException):
    """Carries the source out of Inductor, past its handlers of exceptions."""


@torch.library.custom_op("kernelproof::attention", mutates_args=())
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Stands for scaled_dot_product_attention, which only a real GPU can choose a kernel for."""
    raise NotImplementedError


@_attention.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    shape = (*query.shape[:-1], value.shape[-1])
    return torch.empty_like(query) if shape == query.shape else query.new_empty(shape)


def imitate_gpu(device: DeviceProperties) -> None:
    """Answers Inductor's questions about the GPU from its recorded properties, irreversibly."""
    more = {"warp_size": 32, "max_threads_per_block": 1024, "L2_cache_size": device.l2_cache_size}
    properties = SimpleNamespace(**dataclasses.asdict(device), **more, gcnArchName=device.name)
    replacements = {
        "cuda._lazy_init": None,
        "cuda._get_device_properties": properties,
        "cuda.device_count": 1,
        "_C._cuda_getDevice": 0,
        "_utils._get_current_device_index": 0,
        "_C._select_conv_backend": torch._C._ConvBackend.Cudnn,  # type: ignore[attr-defined]
        "_dynamo.device_interface.CudaInterface.is_bf16_supported": device.major >= 8,
        "utils._triton.triton_hash_with_backend": "",
    }
    for name, answer in replacements.items():
        mock.patch(f"torch.{name}", mock.Mock(return_value=answer), create=True).start()
    mock.patch.object(scheduler, "has_triton", lambda: True).start()


def generate_source(trace: Trace, settings: dict[str, Any]) -> str:
    """Returns the Python module that Inductor writes for a trace, which this uses up."""

    def stop(lowering: GraphLowering) -> NoReturn:
        raise _Generated(lowering.codegen()[0].value)

    _hide_attention(trace.module)
    known = config.get_config_copy()
    try:
        with (
            torch.no_grad(),
            config.patch({name: v for name, v in (_SETTINGS | settings).items() if name in known}),
            mock.patch.object(GraphLowering, "compile_to_module", stop),
            mock.patch.object(cpu_vec_isa.VecISA, "check_build", lambda *_: True),
        ):
            inputs = [each.value for each in trace.inputs]
            compile_fx(trace.module, inputs, decompositions=list_decompositions())
    except _Generated as generated:
        return str(generated.args[0])
    raise NothingToCompute("the reference computes nothing")


def _hide_attention(module: fx.GraphModule) -> None:
    for node in module.graph.nodes:
        if node.target is torch.ops.aten.scaled_dot_product_attention.default:
            node.target = torch.ops.kernelproof.attention.default
    module.recompile()
