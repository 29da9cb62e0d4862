"""Implements `kernelproof mcp`."""

import asyncio
import os
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from kernelproof.cli.console import ExitCode, report_errors
from kernelproof.cli.files import fetch_reference, read_problem_choice
from kernelproof.cli.mcp_models import ModelTools
from kernelproof.cli.mcp_paths import read_paths
from kernelproof.cli.options import (
    BaselineFlag,
    DbFlag,
    UrlFlag,
    parse_flags,
    parse_options,
    with_flags,
)
from kernelproof.cli.report import print_page_links
from kernelproof.cli.tool_commands import ReferenceFlag, RunFlag
from kernelproof.core.settings import load_settings
from kernelproof.local import open_backend
from kernelproof.schema.errors import ServiceError
from kernelproof.schema.tools import AnswerTime
from kernelproof_sandbox.protocol import Options


def mcp(
    reference: ReferenceFlag = None,
    run_id: RunFlag = None,
    baseline: BaselineFlag = "eager",
    url: UrlFlag = None,
    db: DbFlag = None,
    **values: Any,
) -> None:
    """Serve the tools over MCP on stdin and stdout.

    --reference starts a run and --run-id continues one. With neither, the agent chooses.
    The tools take paths below the current folder.
    """
    from kernelproof.agent.mcp_server import Extras, serve_stdio

    def end() -> NoReturn:
        stack.close()
        os._exit(ExitCode.INTERRUPTED)

    with report_errors(), ExitStack() as stack:
        limit = load_settings(db=db).max_code_bytes
        options, baseline_fields = parse_options(values, baseline, limit)
        seconds = parse_flags(AnswerTime, values).answer_within
        if (run_id is not None) if reference is not None else (options != Options()):
            message = "Options need --reference, which starts a run and so excludes --run-id."
            raise ServiceError(400, "invalid_request", message)
        backend = stack.enter_context(open_backend(url, db))
        if reference is not None:
            problem = read_problem_choice(reference, limit)
            run_id = backend.create_run(
                **problem, **baseline_fields, options=options, name="mcp"
            ).id
        local_tools = []
        if run_id is None:
            flags = [f"--{name}={value}" for name, value in {"url": url, "db": db}.items() if value]
            local_tools = stack.enter_context(closing(ModelTools(Path.cwd(), flags))).list_tools()
        else:
            print_page_links(backend, f"/runs/{backend.run(run_id, limit=1).id}")
        bound = {"run_id": run_id} if run_id else {}
        paths = partial(
            read_paths,
            Path.cwd(),
            limit,
            fetch_reference=lambda given: fetch_reference(backend, given | bound),
        )
        extras = Extras(seconds, paths, local_tools)
        try:
            asyncio.run(serve_stdio(backend, run_id, end, extras))
        except* BrokenPipeError:
            pass  # the client has gone without waiting for an answer


with_flags(mcp, AnswerTime, Options)
