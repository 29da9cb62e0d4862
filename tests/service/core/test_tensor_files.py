"""Tensor files, from a reference's folder to the executor, a backup and their pruning."""

import hashlib
import pickle
import random
import sqlite3
from contextlib import closing

import numpy
import pytest
from safetensors.numpy import save

from kernelproof.agent.other_sizes import check_other_sizes
from kernelproof.client import Client, ServiceError, TensorFile, read_problem
from kernelproof.client.tensor_files import find_tensor_files
from kernelproof.local import open_backend
from tests.service.scripted import REFERENCE, kernel

READS = f'{REFERENCE}FILE = "inputs.safetensors"\n'


def content(count=10):
    return save({"ids": numpy.arange(count, dtype=numpy.int8)})


def count_stored(db):
    with closing(sqlite3.connect(db)) as connection:
        return connection.execute("SELECT count(*) FROM tensor_files").fetchone()[0]


@pytest.fixture
def reference(tmp_path):
    (tmp_path / "inputs.safetensors").write_bytes(content())
    (tmp_path / "checkpoint.safetensors").write_bytes(b"never read")
    (tmp_path / "problem.py").write_text(READS)
    return tmp_path / "problem.py"


@pytest.fixture(params=["server", "local"])
def backend(request, start, scripted):
    with Client(str(start().base_url)) if request.param == "server" else open_backend() as opened:
        yield opened


def test_trials_runs_and_problems_bring_their_files_to_the_executor(
    backend, scripted, reference, db
):
    problem = read_problem(reference)
    trial = backend.run_tool("run_correctness", kernel(), **problem)
    backend.run_tool("run_correctness", kernel(), run_id=backend.create_run(**problem).id)
    backend.add_problem("saved", **problem)
    backend.run_tool("run_correctness", kernel(), problem="saved")
    given = backend.submission(trial.id)
    again = {"reference_code": given.reference_code, "tensor_files": given.tensor_files}
    backend.run_tool("run_correctness", kernel(), **again)

    assert [job.tensor_files for job in scripted.jobs] == [{"inputs.safetensors": content()}] * 4
    assert given.tensor_files == {"inputs.safetensors": hashlib.sha256(content()).hexdigest()}
    assert backend.read_tensor_file(given.tensor_files["inputs.safetensors"]) == content()
    assert count_stored(db) == 1


def test_a_winner_gets_its_problems_files_at_other_sizes_too(backend, scripted, reference):
    reference.write_text(READS.replace("64", "ROWS") + 'ROWS = 64\nSIZE_RANGES = {"ROWS": (1, 99)}')
    run = backend.create_run(**read_problem(reference))
    checks = check_other_sizes(backend, run, kernel(), {}, print)
    given = [job.tensor_files for job in scripted.jobs]
    assert checks and given == [{"inputs.safetensors": content()}] * len(checks)


def test_a_file_is_sent_once_and_may_exceed_the_limit_on_bodies(start):
    files = {"a.safetensors": TensorFile.from_bytes(content(50_000))}
    with Client(str(start(max_body_bytes=10_000).base_url)) as client:
        posted = []
        client.http.event_hooks["request"].append(lambda request: posted.append(request.url.path))
        for _ in range(2):
            client.submit("run_correctness", kernel(), reference_code=READS, tensor_files=files)
    assert posted.count("/v1/tensor-files") == 1


def test_the_trials_page_repeats_it_with_its_files(api, scripted, reference):
    with Client(str(api.base_url)) as client:
        trial = client.run_tool("run_correctness", kernel(), **read_problem(reference))
    api.post("/v1/tools/run_correctness", json=api.get(f"/trials/{trial.id}/request.json").json())
    assert scripted.jobs[1].tensor_files == scripted.jobs[0].tensor_files != {}


def test_a_stored_name_and_a_run_keep_their_files(backend, reference):
    backend.add_problem("saved", **read_problem(reference))
    run = backend.create_run(problem="saved")
    other = {"inputs.safetensors": TensorFile.from_bytes(content(11))}
    with pytest.raises(ServiceError, match="already is a problem"):
        backend.add_problem("saved", READS, tensor_files=other)
    with pytest.raises(ServiceError, match="a named problem has its own"):
        backend.submit("run_correctness", kernel(), problem="saved", tensor_files=other)
    assert run.tensor_files == backend.problem("saved").tensor_files != other


@pytest.mark.parametrize(
    "bad", [b"", pickle.dumps([1, 2]), content()[:-1], content() + b"x", b"\xff" * 8 + b"{}"]
)
def test_what_is_not_safetensors_is_refused_by_name(api, bad, db):
    files = {"inputs.safetensors": TensorFile.from_bytes(bad)}
    with Client(str(api.base_url)) as client, pytest.raises(ServiceError) as raised:
        client.submit("run_correctness", kernel(), reference_code=READS, tensor_files=files)
    assert raised.value.code == "invalid_tensor_file"
    assert raised.value.message.startswith("inputs.safetensors: ")
    assert count_stored(db) == 0


def test_a_damaged_header_never_fails_the_server(api):
    draw = random.Random(0)
    for _ in range(40):
        damaged = bytearray(content())
        damaged[draw.randrange(len(damaged) - 10)] = draw.randrange(256)
        assert api.post("/v1/tensor-files", content=bytes(damaged)).status_code in (201, 422)


def test_names_digests_and_sizes_are_checked(start):
    api = start(max_tensor_bytes=1000)
    too_large = api.post("/v1/tensor-files", content=content(1000)).json()["error"]
    assert too_large["code"] == "tensors_too_large"
    digest = api.post("/v1/tensor-files", content=content(600)).json()["digest"]

    def refusal(files):
        return api.submit(tensor_files=files).json()["error"]["code"]

    for name in ("../a.safetensors", "a/b.safetensors", "reference.py", ".safetensors", ""):
        assert refusal({name: digest}) == "invalid_request"
    assert refusal({"a.safetensors": "0" * 64}) == "unknown_tensor_file"
    assert refusal({"a.safetensors": digest, "b.safetensors": digest}) == "tensors_too_large"
    assert api.submit(tensor_files={"my inputs (1).safetensors": digest}).status_code == 202


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("from safetensors.torch import load_file", ""),
        ("with_name('a.safetensors')", "a"),
        ('f"{HERE}/my a.safetensors"', "my a"),
        ('f"layer{index}_in.safetensors"', "layer1_in"),
        ('name + "_in.safetensors"', "layer1_in"),
        ('"layer%d_in.safetensors" % index', "layer1_in"),
        ('glob("*.safetensors")', "a,layer1_in,my a"),
    ],
)
def test_only_the_files_that_a_reference_mentions_are_found(tmp_path, code, found):
    for name in ("a", "my a", "layer1_in", "._a"):
        (tmp_path / f"{name}.safetensors").write_bytes(content())
    names = find_tensor_files(tmp_path / "reference.py", code)
    assert ",".join(name.removesuffix(".safetensors") for name in names) == found


def test_backups_have_the_files_and_pruning_keeps_those_in_use(
    cli, scripted, reference, db, tmp_path
):
    (tmp_path / "kernel.py").write_text(kernel())
    assert cli("check", "kernel.py", "--reference", reference).exit_code == 0
    kept = {"inputs.safetensors": TensorFile.from_bytes(content(11))}
    with open_backend() as backend:
        backend.add_problem("saved", READS, tensor_files=kept)
    assert cli("backup", "copy.db").exit_code == 0
    cli("prune", "--older-than", 1)
    assert count_stored(db) == count_stored(tmp_path / "copy.db") == 2

    cli("prune", "--older-than", 0)
    assert count_stored(db) == 1
    assert cli("check", "kernel.py", "--reference", "saved").exit_code == 0
    assert scripted.jobs[-1].tensor_files == {"inputs.safetensors": content(11)}


def test_a_tool_call_sends_the_tensor_files_that_the_service_lacks(api, scripted):
    arguments = {"kernel_code": "x", "reference_code": REFERENCE}
    arguments["tensor_files"] = {"a.safetensors": TensorFile.from_bytes(content())}
    with Client(str(api.base_url)) as client:
        assert not client.call_tool("run_correctness", arguments).is_error
    assert scripted.jobs[0].tensor_files == {"a.safetensors": content()}
