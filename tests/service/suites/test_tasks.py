"""Tasks in GPU MODE's format. This one was written for the tests, and runs on a CPU."""

import json

import pytest

FILES = {
    "set/utils.py": "LIMIT = 0.5\n",
    "set/double/task.py": "import torch\ninput_t = tuple[torch.Tensor, torch.Tensor]\n",
    "set/double/reference.py": """\
import torch
from task import input_t
from utils import LIMIT

def generate_input(size, seed):
    x = torch.randn(size, generator=torch.Generator().manual_seed(seed))
    return x, torch.empty(size)

def ref_kernel(data: input_t):
    x, out = data
    out[...] = 2 * x
    return out

def check_implementation(data, output):
    return bool((ref_kernel(data) - output).abs().max() < LIMIT), "too far off"
""",
    "set/double/task.yml": """\
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: utils.py, source: ../utils.py}
  - {name: reference.py, source: reference.py}
  - {name: eval.py, source: ../eval.py}
config: {main: eval.py}
tests: [{size: 7, seed: 1}, {size: 7, seed: 2}]
benchmarks: [{size: 100, seed: 3}, {size: 200, seed: 4}]
""",
}
# It is within the task's own tolerance only, and leaves the output buffer alone.
SUBMISSION = (
    "from task import input_t\n\ndef custom_kernel(data: input_t):\n    return 2 * data[0] + 0.1\n"
)
FLAGS = ("-r", "set/double", "--no-require-custom-kernel", "--device", "cpu", "--num-checks", 1)


@pytest.fixture
def task(tmp_path):
    for name, text in (FILES | {"submission.py": SUBMISSION}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path / "set/double/task.yml"


@pytest.mark.parametrize(
    ("ranking", "timed"), [("", ["size=200"]), ("ranking_by: geom", ["size=100", "size=200"])]
)
def test_the_tasks_checker_decides_and_only_ranked_cases_are_timed(
    judged, cli, task, ranking, timed
):
    task.write_text(task.read_text() + ranking)
    done = cli("benchmark", "submission.py", *FLAGS, "--timing-s", 0.05, "--json")
    trial = json.loads(done.stdout)
    assert trial["verdict"] == "correct", trial["summary"]
    assert {check["shape"] for check in trial["checks"]} == {"size=7", "size=100", "size=200"}
    assert [each["shape"] for each in trial["benchmark"]["shapes"]] == timed


def test_a_submission_that_fails_only_a_test_gets_the_checkers_message(judged, cli, task, tmp_path):
    (tmp_path / "submission.py").write_text(SUBMISSION.replace("0.1", "(len(data[0]) == 7)"))
    done = cli("check", "submission.py", *FLAGS)
    assert done.exit_code == 1 and "too far off" in done.stdout


def test_the_outputs_type_is_left_to_the_checker(judged, cli, task, tmp_path):
    (tmp_path / "submission.py").write_text(SUBMISSION.replace("data[0]", "data[0].double()"))
    assert cli("check", "submission.py", *FLAGS).exit_code == 0


def test_a_submission_is_checked_under_pytorchs_own_tf32_setting(judged, cli, task, tmp_path):
    needs_tf32 = SUBMISSION.replace("0.1", "(not torch.backends.cudnn.allow_tf32)")
    (tmp_path / "submission.py").write_text(f"import torch\n{needs_tf32}")
    assert cli("check", "submission.py", *FLAGS).exit_code == 0


@pytest.mark.parametrize(
    ("addition", "competition", "cause"),
    [
        ("multi_gpu: true", "", "needs several GPUs"),
        ("", "problems: [{directory: set/double, gpus: [MI300]}]", "is for AMD's MI300"),
        ("tests: [", "", "not valid YAML"),
        ("benchmarks: []", "", "benchmarks: List should have at least 1 item"),
        ("files: [{name: reference.py, source: ../key}]", "", "../key is not a Python file"),
    ],
)
def test_a_task_that_cannot_run_is_refused_with_the_cause(
    cli, task, tmp_path, addition, competition, cause
):
    task.write_text(task.read_text() + addition)
    (tmp_path / "set.yaml").write_text(competition)
    done = cli("check", "submission.py", *FLAGS)
    assert done.exit_code == 2 and cause in " ".join(done.stderr.split())
