"""MCP over stdio and streamable HTTP, driven by the official client."""

import asyncio
import json
import os
import re
import sys
from subprocess import PIPE

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from kernelproof.schema.tool_schemas import tool_names
from tests.service.processes import REAL, ROOT, SCRIPTED, command, eventually
from tests.service.scripted import REFERENCE, kernel
from tests.service.test_end_to_end import WRONG_KERNEL


def stdio(module, *arguments, **variables):
    return StdioServerParameters(
        command=sys.executable,
        args=["-m", module, "mcp", *map(str, arguments)],
        env=os.environ | variables,
        cwd=ROOT,
    )


async def ask(client, name, progress=None, **arguments):
    result = await client.call_tool(name, arguments, progress_callback=progress)
    return result.content[0].text, result.is_error


def test_the_official_client_takes_a_wrong_kernel_to_a_correct_one(cache_dir):
    steps = []

    async def progress(step, _, message):
        steps.append((step, message))

    async def session():
        async with Client(stdio(REAL, KERNELPROOF_CACHE_DIR=str(cache_dir))) as client:
            started, _ = await ask(client, "start_run", reference_code=REFERENCE, device="cpu")
            run = {"run_id": re.search(r"run (\w+)\.", started)[1]}
            assert "x + 1" in (await ask(client, "get_problem", **run))[0]
            wrong, failed = await ask(
                client, "run_correctness", progress, kernel_code=WRONG_KERNEL, **run
            )
            assert wrong.startswith("Incorrect") and not failed
            fix = {"base_trial_id": wrong.split()[-1], "edits": [{"old": "1.5", "new": "1.0"}]}
            assert (await ask(client, "run_correctness", **fix, **run))[0].startswith("Correct")
            assert "add(x, 1.0)" in (await ask(client, "get_kernel", **run))[0]

    asyncio.run(session())
    numbers, messages = zip(*steps, strict=True)
    assert len(set(messages)) > 1 and list(numbers) == sorted(set(numbers))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_over_http_a_run_is_bound_and_a_long_call_is_heard_from(start, gate, mode, monkeypatch):
    monkeypatch.setattr("kernelproof.agent.mcp_server.HEARTBEAT_S", 0)
    api = start()
    api.headers["Authorization"] = f"Bearer {api.server.service.store.keys.add('lab', 1)}"
    run_id = api.post("/v1/runs", json={"problem": "add_one"}).json()["id"]
    conversation_text = []

    async def progress(step, _, message):
        conversation_text.append(message)
        if conversation_text.count("Following the script") == 2:
            gate.touch()

    async def session():
        url = f"{api.base_url}/mcp?run_id={run_id}"
        async with (
            httpx2.AsyncClient(headers=dict(api.headers), timeout=60) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            tools = (await client.list_tools()).tools
            assert [tool.name for tool in tools] == tool_names(in_run=True)
            code = kernel("incorrect", gate=gate, text="Row 7.")
            wrong, _ = await ask(client, "run_benchmark", progress, kernel_code=code)
            fix = {
                "base_trial_id": wrong.split()[-1],
                "edits": [{"old": "incorrect", "new": "correct"}],
            }
            await ask(client, "run_benchmark", **fix)
            assert (await ask(client, "run_benchmark", kernel_code=code, atol=1))[1]

    asyncio.run(session())
    trials = api.get(f"/v1/runs/{run_id}").json()["trials"]
    assert [trial["verdict"] for trial in trials] == ["correct", "incorrect"]
    with api.server.service.store.engine.connect() as database:
        assert set(database.exec_driver_sql("SELECT client FROM trials").scalars()) == {"lab"}
    assert api.post("/mcp", json={}, headers={"Authorization": "Bearer no"}).status_code == 401
    assert api.post("/mcp?run_id=", json={}).status_code == 404
    assert api.post(f"/mcp?run={run_id}", json={}).status_code == 422


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_cancelled_call_cancels_its_trial_in_the_running_service(api, gate, transport):
    url = str(api.base_url)
    server = stdio(SCRIPTED, KERNELPROOF_URL=url) if transport == "stdio" else f"{url}/mcp"

    async def session():
        async with Client(server) as client:
            held = ask(client, "run_correctness", kernel_code=kernel(gate=gate), problem="add_one")
            call = asyncio.create_task(held)
            await asyncio.to_thread(eventually, lambda: api.listed(status="running"))
            call.cancel()
            await asyncio.to_thread(eventually, lambda: api.listed(status="cancelled"))
            assert "softmax" in (await ask(client, "get_problem"))[0]

    asyncio.run(session())


def test_a_stdio_server_that_is_told_to_stop_cancels_its_trial_and_ends(api, gate):
    peer = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": peer}
    call = {"name": "run_compile", "arguments": {"kernel_code": kernel(gate=gate)}}
    flags = "--reference", "add_one", "--seed", 3, "--url", api.base_url
    with command(SCRIPTED, "mcp", *flags, stdin=PIPE, stdout=PIPE) as server:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ):
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
        (trial_id,) = eventually(lambda: api.listed(status="running"), 120)
        server.terminate()
        assert server.wait(60) == 130
    assert api.trial(trial_id)["status"] == "cancelled"
    assert api.get(f"/v1/trials/{trial_id}/submission").json()["options"]["seed"] == 3


def test_a_stdio_server_ends_quietly_if_its_client_has_gone():
    with command(SCRIPTED, "mcp", stdin=PIPE, stdout=PIPE, stderr=PIPE) as server:
        server.stdout.close()
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}), file=server.stdin)
        server.stdin.close()
        assert (server.stderr.read(), server.wait(60)) == ("", 0)


def test_a_long_call_answers_with_its_trial_which_can_be_waited_for(api, gate):
    run_id = api.post("/v1/runs", json={"problem": "add_one"}).json()["id"]
    body = {"kernel_code": kernel(), "problem": "add_one"}
    elsewhere = api.post("/v1/tools/run_compile", json=body).json()["id"]

    async def session():
        async with Client(f"{api.base_url}/mcp?run_id={run_id}&answer_within=0.3") as client:
            assert (await client.list_tools()).tools[-1].name == "wait_for_trial"
            code = kernel("incorrect", gate=gate, text="Row 7.")
            early, failed = await ask(client, "run_benchmark", kernel_code=code)
            assert "call wait_for_trial" in early and not failed
            trial = {"trial_id": early.split()[-1]}
            assert "has not ended" in (await ask(client, "wait_for_trial", **trial))[0]
            gate.touch()
            await asyncio.to_thread(eventually, lambda: api.trial(trial["trial_id"])["verdict"])
            assert (await ask(client, "wait_for_trial", **trial))[0].startswith("Row 7.")
            for wrong in ({"trial_id": elsewhere}, {"trial_id": "nope"}, {}):
                assert (await ask(client, "wait_for_trial", **wrong))[1]

    asyncio.run(session())
    for seconds in ("0", "nan", "soon"):
        assert api.post(f"/mcp?answer_within={seconds}", json={}).status_code == 422


def test_over_http_no_tool_takes_a_path(api, scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.py").write_text(kernel())

    async def session():
        async with Client(f"{api.base_url}/mcp") as client:
            assert "kernel_path" not in (await client.list_tools()).model_dump_json()
            return await ask(client, "run_compile", kernel_path="k.py", problem="add_one")

    text, failed = asyncio.run(session())
    assert failed and "no field 'kernel_path'" in text and scripted.jobs == []
