"""Builds compute-sanitizer's command line, and turns its log into findings."""

import re
from collections.abc import Callable, Iterator

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.setups import SANITIZING, TOOL_LOG
from kernelproof_sandbox.protocol import Finding

# With its caching allocator off, PyTorch gives each tensor its own allocation, so that memcheck
# knows each tensor's bounds.
ENVIRONMENT = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", SANITIZING: "1"}
_MAX_FINDINGS = 3
_LOCATION = re.compile(
    r"\bat (?P<function>.+?)(?:\+0x[0-9a-f]+)?(?: in (?P<file>\S+):(?P<line>\d+))?(?: \[.*\])?$"
)
_CALLER = re.compile(
    r"Device Frame: ?(?P<function>.+?)(?:\+0x[0-9a-f]+)? in (?P<file>\S+):(?P<line>\d+)"
)
_THREAD = re.compile(r"by thread \(.*?\) in block \(.*?\)")
_DISTANCE = re.compile(
    r"is ([\d,]+) bytes (after|before) the nearest allocation at \S+ of size ([\d,]+)"
)

# Maps a kernel's name, a source file and a line in it to a line of the submitted file.
Locate = Callable[[str, str, int], int | None]


def build_command(program: str, checker: str, kernels: list[str]) -> list[str]:
    """Returns the command that runs one checker on the kernels. The caller appends the target."""
    line = [program, "--tool", checker, "--log-file", TOOL_LOG, "--print-limit", "20"]
    line += ["--show-backtrace", "device", "--report-api-errors", "no"]
    if checker == "memcheck":
        line += ["--padding", "256"]  # otherwise an adjacent tensor would hide an overrun
    names = {part for name in kernels if (part := name.split("::")[-1]).isidentifier()}
    return [*line, *(word for name in sorted(names) for word in ("--kernel-name", f"kns={name}"))]


def has_run(log: str) -> bool:
    """Returns whether the sanitizer ran to its end, without an error of its own."""
    refused = re.search(r"^=+ Error: (?!Race reported)", log, re.MULTILINE)
    return "SUMMARY" in log and not refused


def parse_findings(log: str, kernels: list[str], locate: Locate) -> list[Finding]:
    """Returns the first few findings in the log, at most one for each code and line."""
    found: dict[tuple[str, int | None], Finding] = {}
    for rows in _split_reports(log):
        if finding := _parse_report(rows, kernels, locate):
            found.setdefault((finding.code, finding.line), finding)
    return list(found.values())[:_MAX_FINDINGS]


def _split_reports(log: str) -> Iterator[list[str]]:
    """Yields the rows of each report in the log. Only a report's first row is not indented."""
    rows = [row.lstrip("=").removeprefix(" ") for row in log.splitlines() if row.startswith("===")]
    for report in re.split(r"\n(?=\S)", "\n".join(rows)):
        if report.strip():
            yield [row.strip()[:2000] for row in report.strip().splitlines()]


def _parse_report(rows: list[str], kernels: list[str], locate: Locate) -> Finding | None:
    """Returns the finding for an invalid access, a data race or a barrier error, or else None."""
    text = " ".join(rows)
    kernel = next((name for name in kernels if re.search(rf"\b{re.escape(name)}\b", text)), "")
    inside = f"In `{kernel}`" if kernel else "In a kernel"

    def find_line(row: str) -> int | None:
        location = _CALLER.search(row) or _LOCATION.search(row)
        if not location or not location["file"]:
            return None
        return locate(kernel.split("::")[-1], location["file"], int(location["line"]))

    line = next(filter(None, map(find_line, rows)), None)
    thread = f" {found[0]}" if (found := _THREAD.search(text)) else ""
    if access := re.match(r"Invalid __(\w+)__ (\w+) of size (\d+)", rows[0]):
        what = f"{inside}: a {access[3]}-byte {access[2]} of {access[1]} memory{thread}"
        if Code.MISALIGNED in text:
            return Code.MISALIGNED.finding(f"{what} is misaligned.", line)
        if distance := _DISTANCE.search(text):
            where = f"{distance[1]} bytes {distance[2]} a buffer of {distance[3]} bytes"
            return Code.OUT_OF_BOUNDS.finding(f"{what} is {where}.", line)
        return Code.OUT_OF_BOUNDS.finding(f"{what} is out of bounds.", line)
    if "Race reported" in rows[0]:
        accesses = [
            f"a {kind[1].lower()}" + (f" on line {number}" if (number := find_line(row)) else "")
            for row in rows[:2]
            if (kind := re.search(r"(Read|Write) access", row))
        ]
        message = (
            f"{inside}: {' and '.join(accesses)} of shared memory have no barrier between them."
        )
        # racecheck only warns if the threads are lanes of one warp, which usually run in lockstep.
        return Code.RACE.finding(message, line, None if rows[0].startswith("Error") else "warning")
    if rows[0].startswith("Barrier error"):
        return Code.BAD_BARRIER.finding(f"{inside}: {rows[0].rstrip('.')}{thread}.", line)
    return None
