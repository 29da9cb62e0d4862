"""Small models for the tests, and packages that stand in for real ones where only logic matters."""

import json
import sys
import textwrap
from types import ModuleType

import torch
from torch import nn

from kernelproof.whole_model.records import Gated, Result, digest_package

MODEL_FILE = """
import torch
from torch import nn

WIDTH = 32
SIZE_RANGES = {"batch": (1, 8), "tokens": (1, 256)}


class Norm(nn.Module):
    def __init__(self, eps=1e-6):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.rand(WIDTH) + 0.5), eps

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps) * self.weight


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.gate = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(WIDTH, 4 * WIDTH)
        self.down, self.norm = nn.Linear(4 * WIDTH, WIDTH), Norm()

    def forward(self, x):
        return self.norm(x + self.down(nn.functional.silu(self.gate(x)) * self.up(x)))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, WIDTH)
        self.blocks = nn.Sequential(Block(), Block(), Block())

    def forward(self, ids):
        return self.blocks(self.embedding(ids))


def get_inputs(batch=2, tokens=20):
    return [torch.randint(50, (batch, tokens))]


def get_init_inputs():
    return []
"""

_STAND_IN = """
def load():
    pass

class bind:
    def __init__(self, module, forward):
        self.forward, self.kernel_calls, self.fallback_calls = forward, 0, 0

    def explain(self, *inputs):
        return None if {accepts} else "It was not verified for this call."

    def __call__(self, *inputs):
        if not ({accepts}):
            self.fallback_calls += 1
            return self.forward(*inputs)
        self.kernel_calls += 1
{body}
"""
# A kernel's outputs are new tensors, also where the reference returns a view.
_AS_NEW_TENSORS = "return torch.utils._pytree.tree_map(torch.clone, Model()(*inputs))"


def load(code):
    """Dynamo imports a traced function's module by its name."""
    name = f"problem_{len(sys.modules)}"
    module = sys.modules[name] = ModuleType(name)
    exec(code, vars(module))
    return vars(module)


def make_model(seed=0):
    torch.manual_seed(seed)
    return load(MODEL_FILE)["Model"]().eval()


def draw_ids(batch=2, tokens=20):
    return torch.randint(50, (batch, tokens))


def add_package(folder, name, body=None, accepts="True"):
    """Writes a package with a real one's interface. By default its kernel is the reference."""
    module = folder / name / "package" / "stand_in"
    module.mkdir(parents=True, exist_ok=True)
    body = textwrap.indent(body or _AS_NEW_TENSORS, " " * 8)
    reference = (folder / name / "reference.py").read_text()
    (module / "__init__.py").write_text(reference + _STAND_IN.format(accepts=accepts, body=body))
    (module / "spec.json").write_text(json.dumps([body, accepts]))


def keep(folder, *names):
    kernels = {name: Gated(digest=digest_package(folder, name)) for name in names}
    Result(eager_ms=2, applied_ms=1, rounds=20, kernels=kernels).write(folder)


def keep_references(analysis, folder):
    """Makes a folder in which each hot spot outside the vendor libraries is its own kernel."""
    analysis.save(folder)
    names = [spot.name for spot in analysis.hot_spots if not spot.in_library]
    for name in names:
        add_package(folder, name)
    keep(folder, *names)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)
