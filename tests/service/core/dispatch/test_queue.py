import asyncio
import signal
import sqlite3
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kernelproof.client import AsyncClient, Client
from kernelproof.core.dispatch.attempts import MAX_INTERRUPTIONS
from kernelproof.core.service import open_service
from kernelproof.core.settings import Settings
from kernelproof.schema.records import Submission
from kernelproof.schema.requests import ToolRequest, TrialQuery
from kernelproof.store import Store
from kernelproof.store.tables import TrialRow
from kernelproof_sandbox.protocol import Options
from tests.service.processes import SCRIPTED, command, eventually, serve_process
from tests.service.scripted import REFERENCE, kernel


def test_trials_fill_the_slots_in_order(api, gate):
    ids = [api.queue(kernel(gate=gate)) for _ in range(3)]
    eventually(lambda: api.listed(status="running") == [ids[1], ids[0]])
    assert api.trial(ids[0])["progress"] == "Following the script"
    assert api.trial(ids[2], wait=0.05)["status"] == "queued"
    gate.touch()
    assert [api.trial(each, wait=60)["verdict"] for each in ids] == ["correct"] * 3


def test_cancelling_stops_a_running_trial_and_skips_a_queued_one(api, scripted, gate):
    running, other, queued = (api.queue(kernel(gate=gate)) for _ in range(3))
    eventually(lambda: len(scripted.jobs) == 2)
    for trial_id in (queued, running):
        trial = api.post(f"/v1/trials/{trial_id}/cancel").json()
        assert (trial["status"], trial["verdict"]) == ("cancelled", None)
    assert scripted.stopped.wait(60)
    gate.touch()
    done = api.trial(other, wait=60)
    assert api.post(f"/v1/trials/{other}/cancel").json() == done
    api.finish()
    assert len(scripted.jobs) == 3


@pytest.mark.parametrize("script", [{"crash": "out of order"}, {"speedup": float("inf")}])
def test_a_fault_of_the_executor_is_not_the_kernels(api, script, monkeypatch):
    monkeypatch.setattr("kernelproof.core.dispatch.attempts.RETRY_AFTER_S", (0, 0))
    trial = api.finish(kernel(**script))
    assert (trial["verdict"], trial["reason"]) == ("no_verdict", "service_error")
    assert api.finish()["verdict"] == "correct"


def count_busy_threads():
    """Counts the threads in the service's code. A pool's idle ones outlast a burst of requests."""
    stacks = (traceback.walk_stack(frame) for frame in sys._current_frames().values())
    modules = ([frame.f_globals.get("__name__", "") for frame, _ in stack] for stack in stacks)
    return sum(any(name.startswith("kernelproof.") for name in names) for names in modules)


def test_waiters_hold_no_threads(api, gate):
    before = count_busy_threads()

    async def crowd():
        async with AsyncClient(str(api.base_url)) as client:
            calls = [
                asyncio.create_task(client.run_tool("run_compile", code, problem="add_one"))
                for code in [kernel(gate=gate)] * 100
            ]
            while len(api.server.service.dispatcher.waiters.trial_ids()) < 100:
                await asyncio.sleep(0.05)
            eventually(lambda: len(api.listed(status="running")) == 2)
            assert (await client.health()).queued == 98
            eventually(lambda: 0 < count_busy_threads() < before + 10)
            gate.touch()
            return await asyncio.gather(*calls)

    assert [trial.verdict for trial in asyncio.run(crowd())] == ["correct"] * 100


def test_racing_repeats_of_a_request_make_one_trial(api):
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: api.queue(headers={"Idempotency-Key": "k"}), range(8)))
    assert list(ids) == api.listed()


def test_a_stopping_server_answers_its_waiters_and_keeps_their_trials(serving, scripted, gate):
    with serving() as api, ThreadPoolExecutor() as pool:
        body = {"kernel_code": kernel(gate=gate), "problem": "add_one"}
        answer = pool.submit(api.post, "/v1/tools/run_compile", json=body)
        (trial_id,) = eventually(lambda: api.listed(status="running"))
        api.server.should_exit = True
        assert answer.result().status_code == 503
        assert trial_id in answer.result().json()["error"]["message"]
    gate.touch()
    with serving() as api:
        assert api.trial(trial_id, wait=60)["verdict"] == "correct"


def test_acknowledged_trials_outlive_a_killed_server(start, db, gate):
    db.parent.mkdir()
    with serve_process(SCRIPTED, db) as (process, url), Client(url) as client:
        codes = [kernel(gate=gate)] * 3
        ids = [client.submit("run_compile", code, problem="add_one").id for code in codes]
        eventually(lambda: client.trial(ids[0]).status == "running")
        process.kill()
    gate.touch()
    api = start()
    assert [api.trial(each, wait=60)["verdict"] for each in ids] == ["correct"] * 3


def test_a_trial_that_keeps_killing_the_service_is_given_up(start, scripted, db):
    with closing(Store(db)) as store:
        row = TrialRow(tool="run_compile", run_id=None, problem=None)
        trial = store.trials.add(row, Submission(kernel(), REFERENCE, Options()))
        for _ in range(MAX_INTERRUPTIONS):
            store.queue.claim("dead", None)
            store.queue.release("dead", died=True)
    assert start().trial(trial.id, wait=60)["reason"] == "interrupted"
    assert scripted.jobs == []


def test_two_servers_on_one_database_run_each_trial_once(start, scripted):
    servers = [start(), start()]
    ids = [servers[seed % 2].queue(seed=seed) for seed in range(20)]
    assert {servers[0].trial(each, wait=60)["verdict"] for each in ids} == {"correct"}
    assert sorted(job.options.seed for job in scripted.jobs) == list(range(20))


def test_a_command_runs_only_its_own_trials_and_a_server_can_cancel_them(start, scripted, db, gate):
    with closing(Store(db)) as store:
        row = TrialRow(tool="run_compile", run_id=None, problem=None)
        left = store.trials.add(row, Submission(kernel(), REFERENCE, Options()))
    with open_service(Settings(), shared=False) as service:
        request = ToolRequest(kernel_code=kernel(gate=gate), problem="add_one")
        own = service.submit("run_compile", request)
        eventually(lambda: service.trials.page(TrialQuery(status="running")).items)
        assert service.trials.get(left.id).status == "queued"
        start().post(f"/v1/trials/{own.id}/cancel")
        assert scripted.stopped.wait(60)


@pytest.mark.parametrize(
    ("stop", "exit_code", "status"),
    [(signal.SIGINT, 130, "cancelled"), (signal.SIGKILL, -9, "done")],
)
def test_a_server_takes_over_only_from_a_dead_command(
    start, scripted, tmp_path, gate, stop, exit_code, status
):
    (tmp_path / "kernel.py").write_text(kernel(gate=gate))
    arguments = ("check", tmp_path / "kernel.py", "--reference", "add_one")
    with command(SCRIPTED, *arguments, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == "Following the script\n"
        api = start()
        (trial_id,) = api.listed(status="running")
        api.finish()  # by now the server has looked for trials to resume
        assert len(scripted.jobs) == 1
        process.send_signal(stop)
        assert process.wait(60) == exit_code
    gate.touch()
    assert api.trial(trial_id, wait=60)["status"] == status


def test_a_locked_database_refuses_new_trials_and_loses_no_result(
    start, db, gate, monkeypatch, caplog
):
    monkeypatch.setattr("kernelproof.store.database.BUSY_TIMEOUT_S", 0.3)
    api = start()
    trial_id = api.queue(kernel(gate=gate))
    eventually(lambda: api.listed(status="running"))
    with closing(sqlite3.connect(db)) as other:
        other.execute("BEGIN IMMEDIATE")
        gate.touch()
        assert api.submit().json()["error"]["code"] == "database_unavailable"
        eventually(lambda: "cannot be stored yet" in caplog.text)
    assert api.trial(trial_id, wait=60)["verdict"] == "correct"
