"""Python code written for a GPU. Each case must pass both there and under `fake_cuda`."""

import copy

import torch
from torch import nn


def factories_accept_every_spelling_of_the_device():
    for device in ("cuda", "cuda:0", 0, torch.device("cuda"), torch.device("cuda", 0)):
        x = torch.arange(4.0, device=device)
        made = [torch.zeros_like(x, device=device), x.new_ones(2, device=device), x.to(device)]
        made += [torch.tensor([1.0], device=device), torch.randn(2, device=x.device)]
        assert all(tensor.is_cuda for tensor in made)
        assert x.to(device=device, dtype=torch.int32).tolist() == [0, 1, 2, 3]


def tensors_say_that_they_are_on_the_gpu():
    x = torch.ones(2, pin_memory=True).pin_memory().cuda(non_blocking=True)
    assert (x.device.type, x.device.index, x.get_device(), x.is_cpu) == ("cuda", 0, 0, False)
    assert x.type("torch.cuda.HalfTensor").dtype == torch.float16
    assert not torch.empty(1, device="meta").is_cuda


def modules_move_and_train():
    model = nn.Sequential(nn.Linear(2, 3, device="cuda"), nn.BatchNorm1d(3)).cuda().to("cuda:0")
    model = copy.deepcopy(model)
    model(torch.randn(4, 2).cuda()).square().sum().backward()
    assert all(parameter.grad.is_cuda for parameter in model.parameters())


def a_backward_pass_may_allocate():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return gradient * torch.full((1,), 2.0, device="cuda")

    x = torch.ones(1, device="cuda", requires_grad=True)
    Double.apply(x).backward()
    assert x.grad.item() == 2


def the_default_device_can_be_set():
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda
    with torch.device("meta"):
        assert torch.ones(1).is_meta


def generators_repeat():
    generator = torch.Generator(device="cuda")
    first, second = (torch.rand(3, device="cuda", generator=generator.manual_seed(1)) for _ in "12")
    assert isinstance(generator, torch.Generator)
    assert torch.equal(first, second)


def the_device_answers_queries():
    properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    assert torch.cuda.is_available()
    assert torch.cuda.device_count() >= 1
    assert torch.cuda.get_device_capability() == (properties.major, properties.minor)
    assert properties.multi_processor_count > 0


def streams_and_events_order_work():
    stream, start, end = torch.cuda.Stream(), torch.cuda.Event(True), torch.cuda.Event(True)
    with torch.cuda.device(0), torch.cuda.stream(stream):
        start.record()
        x = torch.ones(3, device="cuda") + 1
        end.record()
    torch.cuda.current_stream().wait_stream(stream)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    assert x.sum().item() == 6
    assert start.elapsed_time(end) >= 0


def autocast_defaults_to_half():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled()
        assert (x @ x).dtype == torch.float16
    with torch.amp.autocast(device_type="cuda", dtype=torch.bfloat16):
        assert (x @ x).dtype == torch.bfloat16


def torchscript_still_compiles_factories():
    @getattr(torch.jit, "script", lambda function: function)  # torch 2.16 has no TorchScript
    def padded(x):
        return torch.cat([x, torch.zeros(1, device=x.device)])

    assert padded(torch.ones(1, device="cuda")).tolist() == [1, 0]


def custom_operators_reach_their_cuda_implementation():
    library = torch.library.Library("fake_cuda_cases", "DEF")
    library.define("triple(Tensor x) -> Tensor")
    library.impl("triple", lambda x: x * 3, "CUDA")
    assert torch.ops.fake_cuda_cases.triple(torch.ones(1, device="cuda")).item() == 3


CASES = [value for value in list(globals().values()) if type(value).__name__ == "function"]
