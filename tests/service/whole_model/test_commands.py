"""`kernelproof analyze` and `optimize --whole-model`, with real sandboxes."""

import json
import shutil

import pytest
import torch

import kernelproof
from kernelproof.agent.budget import Budget
from kernelproof.whole_model.optimizing import AT_ONCE, choose_hot_spots, divide_budget
from kernelproof.whole_model.records import Operators, Profile, Progress, Result, Work
from tests.service.whole_model.models import MODEL_FILE, load

# One operator written as 180, so that a kernel wins by far on the busiest machine. The tensors
# are too small for PyTorch to use several threads, which would wait for each other there.
SERIES = """
import torch

SIZE_RANGES = {"rows": (1, 256)}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 120)

    def forward(self, x):
        x = self.layer(x)
        for _ in range(90):
            x = x.neg().neg()
        return x


def get_inputs(rows=200):
    return [torch.rand(rows, 8) / 4]


def get_init_inputs():
    return []
"""
SHORT_SERIES = """
import torch


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return x.clone()
"""
PRETRAINED = """
import torch
import transformers

SIZE_RANGES = {"batch": (1, 4), "tokens": (1, 128)}


def Model():
    return transformers.AutoModel.from_pretrained("distilbert/distilgpt2")


def get_inputs(batch=4, tokens=128):
    return {"input_ids": torch.randint(50257, (batch, tokens))}


def get_init_inputs():
    return []
"""
OPTIMIZE = ("optimize", "model.py", "--whole-model", "-o", "kernels", "--device", "cpu")


def test_a_model_file_runs_only_in_the_sandbox(cli, tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/my_network.py").write_text(MODEL_FILE)
    (tmp_path / "model.py").write_text(
        "import contextlib, pathlib\n"
        "from my_network import *\n"
        "with contextlib.suppress(OSError):\n"
        f"    pathlib.Path({str(tmp_path / 'written')!r}).touch()\n"
    )
    done = cli("analyze", "model.py", "--read", "library", "--save", "saved", "--precision", "bf16")
    assert done.exit_code == 0, done.output
    assert "add_norm" in done.stdout and "Wrote 5 problems to saved" in done.stdout
    assert not (tmp_path / "written").exists()
    (norm,) = [s for s in Profile.read(tmp_path / "saved").hot_spots if s.name == "add_norm"]
    assert norm.size_ranges == {"batch": (1, 8), "tokens": (1, 256)}
    assert set(norm.operators.dtypes) == {"torch.bfloat16"}
    assert (tmp_path / "saved/embedding/inputs.safetensors").exists()


def test_a_failing_model_is_reported_at_its_line(cli, tmp_path):
    (tmp_path / "model.py").write_text("import torch\nimport my_network\n" + MODEL_FILE)
    done = cli("analyze", "model.py", "--save", "saved", "--json")
    message = json.loads(done.stdout)["error"]["message"]
    assert done.exit_code == 2 and not (tmp_path / "saved").exists()
    assert "on line 2 of its file" in message and "--read" in message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("analyze", "absent.py"), "Cannot read absent.py"),
        (("analyze", "broken.py"), "In broken.py, on line 1: SyntaxError"),
        (("analyze", "model.py", "--save", "."), "not an empty folder"),
        (("analyze", "model.py", "--read", "absent"), "There is no"),
        (("optimize", "model.py", "--whole-model"), "needs MODEL.py and -o FOLDER"),
        ((*OPTIMIZE, "--resume", "abc"), "repeat the command"),
        (("optimize", "model.py", "--whole-model", "-o", "."), "not an empty folder"),
        (("optimize", "model.py", "--method", "generate"), "need --whole-model"),
        ((*OPTIMIZE, "--backward"), "was analyzed with another"),
    ],
)
def test_wrong_use_is_refused_before_any_work(cli, tmp_path, folder, scripted, arguments, message):
    (tmp_path / "model.py").write_text(MODEL_FILE)
    (tmp_path / "broken.py").write_text("class Model(:\n")
    done = cli(*arguments)
    assert done.exit_code == 2 and message in " ".join(done.stderr.split())


def test_the_budget_follows_the_possible_gain(analysis):
    budget = Budget(max_minutes=100, max_tokens=1000)
    first = divide_budget(budget, [0.3, 0.1, 0.1], 0, [])
    assert (first.max_minutes, first.max_tokens) == pytest.approx((60, 600))
    second = divide_budget(budget, [0.3, 0.1, 0.1], 1, [Work(seconds=20 * 60, tokens=800)])
    assert (second.max_minutes, second.max_tokens) == pytest.approx((40, 100))
    assert (first.max_variants, second.max_variants) == (7, 2)
    small = divide_budget(budget, [0.01, 0.5], 0, [])
    assert (small.max_minutes, small.max_variants) == (3, 0)
    assert divide_budget(budget, [0.1], 0, [Work(seconds=101 * 60)]).max_minutes == 0
    spot = analysis.hot_spots[0].model_copy(update={"share": 0.3, "time_ms": 2, "limit_ms": 1})
    changes = {"a": {}, "b": {"limit_ms": 1.999}, "c": {"in_library": True}}
    spots = [
        spot.model_copy(update={"name": k, "in_library": False} | v) for k, v in changes.items()
    ]
    profile = analysis.profile.model_copy(update={"hot_spots": spots})
    assert [each.name for each in choose_hot_spots(profile, False)] == ["a"]
    assert [each.name for each in choose_hot_spots(profile, True)] == ["a", "c"]


@pytest.mark.parametrize(
    ("device", "dtype", "rows", "is_chosen"),
    [
        ("cuda", "torch.bfloat16", 50257, True),
        ("cuda", "torch.bfloat16", 50264, False),
        ("cuda", "torch.bfloat16", 10, False),
        ("cuda", "torch.float32", 50257, False),
        ("cpu", "torch.bfloat16", 50257, False),
    ],
)
def test_a_library_call_is_searched_if_padding_may_help(analysis, device, dtype, rows, is_chosen):
    product = {"in_library": True, "shapes": [[[4, 99, 768], [rows, 768]]]}
    changes = {"operators": Operators(dtypes=[dtype] * 2), "time_ms": 2, "limit_ms": 1}
    spot = analysis.hot_spots[0].model_copy(update=product | changes)
    profile = analysis.profile.model_copy(update={"hot_spots": [spot], "device": device})
    assert choose_hot_spots(profile, False) == [spot] * is_chosen


def test_the_whole_job_with_an_added_kernel(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(AT_ONCE, "cpu", AT_ONCE["cuda"])
    (tmp_path / "model.py").write_text(SERIES)
    problem, folder = load(SERIES), tmp_path / "kernels"
    model, (x,) = problem["Model"]().eval(), problem["get_inputs"]()
    kernelproof.analyze(model, x).save(folder)
    (folder / "neg/kernel.py").write_text(SHORT_SERIES)
    flags = ("--max-minutes", 0, "--no-require-custom-kernel", "--no-compare-compile")
    done = cli(*OPTIMIZE, *flags, "--num-checks", 1)
    assert done.exit_code == 0, done.output
    assert "as fast with 1 kernel" in done.stdout and "you, or your agent" in done.stdout
    with torch.no_grad():
        expected = model(x)
        with kernelproof.apply(model, folder) as applied:
            torch.testing.assert_close(model(x), expected)
            kernel = applied.kernels["neg"]
            calls = kernel.calls
            torch.testing.assert_close(model(x[:7]), expected[:7])
    assert kernel.calls == calls > 0
    assert "was not verified for this call" in (kernel.fallback_reason or "")


@pytest.mark.slow
def test_the_search_alone_speeds_a_model_up_and_resumes(cli, tmp_path):
    (tmp_path / "model.py").write_text(SERIES.replace(".neg().neg()", " * 0.99 + 0.01"))
    folder = tmp_path / "kernels"
    done = cli(*OPTIMIZE, "--max-variants", 0)
    assert done.exit_code == 0, done.output
    assert "the search (" in done.stdout and "torch.compile with the kernels" in done.stdout
    first = Result.read(folder)  # so long a chain is divided into several hot spots
    again = cli(*OPTIMIZE, "--max-variants", 0, "--no-compare-compile")
    assert again.exit_code == 0 and "Checking the package" not in again.stderr
    second = Result.read(folder)
    for name in second.kept:
        assert second.kernels[name].digest == first.kernels[name].digest
        assert Progress.read(folder).work[name].origin in ("library", "inductor")

    moved = shutil.copytree(folder, tmp_path / "moved")
    model = load((tmp_path / "model.py").read_text())["Model"]()
    with torch.no_grad():
        x = torch.rand(77, 8)
        expected = model(x)
        with kernelproof.apply(model, moved) as applied:
            torch.testing.assert_close(model(x), expected)
            compiled = torch.compile(model, backend=applied.backend, fullgraph=True)
            torch.testing.assert_close(compiled(x), expected)
    calls = {name: kernel.calls for name, kernel in applied.kernels.items()}
    assert calls == {name: 2 * second.kernels[name].calls for name in second.kept}


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_pretrained_model_s_predictions_do_not_change(cli, tmp_path):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    (tmp_path / "model.py").write_text(PRETRAINED)
    done = cli(*OPTIMIZE, "--max-variants", 0, "--max-minutes", 6, "--no-compare-compile")
    assert done.exit_code == 0, done.output
    texts = ["The capital of France is", "To make a kernel faster, you should first"]
    prompts = [tokenizer(text, return_tensors="pt") for text in texts]

    def predict():
        return [
            model.generate(**each, max_new_tokens=20, do_sample=False).tolist() for each in prompts
        ]

    expected = predict()
    with kernelproof.apply(model.transformer, tmp_path / "kernels") as applied:
        assert predict() == expected
    assert applied.kernels and all(kernel.calls for kernel in applied.kernels.values())
