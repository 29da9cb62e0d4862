"""Summarises a trial in a few lines of plain text, with the cause first."""

import math

from kernelproof_sandbox.common.report import Report
from kernelproof_sandbox.common.roofline import exceeds_compute_peak, find_limit, find_reached_limit
from kernelproof_sandbox.protocol import SUMMARY_LIMIT, Benchmark, Finding, Verdict
from kernelproof_sandbox.worker.profiling.summary import format_profile

_HEADINGS: dict[Verdict, str] = {
    "incorrect": "Incorrect",
    "compile_error": "Compile error",
    "runtime_error": "Runtime error",
    "timeout": "Timeout",
    "invalid": "Invalid",
    "no_verdict": "No verdict",
}
_OUTCOMES = {"faster": "", "slower": ", so slower", "no_difference": ", so no clear difference"}
_ORDER = ("error", "warning", "note")
_NOTABLE_SHARE = 0.25  # of a tolerance
_QUOTE_LIMIT = 140


def sort_by_severity(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _ORDER.index(finding.severity))


def summarise(report: Report, kernel_code: str) -> str:
    source = kernel_code.split("\n")
    rows = [_format_finding(finding, source) for finding in sort_by_severity(report.findings)]
    if report.verdict and report.verdict in _HEADINGS:
        rows[:1] = [f"{_HEADINGS[report.verdict]}: {''.join(rows[:1])}"]
    else:
        rows[:0] = _describe_success(report)
    text = rows[0][:SUMMARY_LIMIT]
    for shown, row in enumerate(rows[1:], start=1):
        rest = f"\n({len(rows) - shown} more in `findings`.)"
        if len(text) + len(row) + len(rest) >= SUMMARY_LIMIT:
            return (text + rest)[:SUMMARY_LIMIT]
        text += f"\n{row}"
    return text


def _format_finding(finding: Finding, source: list[str]) -> str:
    prefix = "" if finding.severity == "error" else f"{finding.severity.capitalize()}: "
    if not finding.line or not 0 < finding.line <= len(source):
        return prefix + finding.message
    quote = source[finding.line - 1].strip()[:_QUOTE_LIMIT]
    return f"{prefix}{finding.message}\n  line {finding.line}: {quote}"


def _describe_success(report: Report) -> list[str]:
    if report.verdict == "compiled":
        return ["Compiled. Nothing was run."]
    differences = [check.max_diff for check in report.checks if check.max_diff is not None]
    largest = f"; the largest difference is {max(differences):.2g}" if differences else ""
    closest = max(report.checks, key=lambda check: check.tolerance_used or 0, default=None)
    if closest and (used := closest.tolerance_used):
        largest += f", and none is over {math.ceil(100 * used)}% of its tolerance"
        largest += f" (on the `{closest.kind}` inputs)" * (used > _NOTABLE_SHARE)
    count = len(report.checks)
    checks = f"all {count} checks" if count > 1 else "its one check"
    rows = [f"Correct: passed {checks}{largest}."]
    rows += _format_timing(report.benchmark, report.baseline) if report.benchmark else []
    return rows + (format_profile(report.profile) if report.profile else [])


def _format_timing(benchmark: Benchmark, baseline: str) -> list[str]:
    """Gives the speed-up by the trial's measure, and then that by the other."""
    measures = [
        ("the caller's wait", "a caller waits", benchmark.caller_wait),
        ("GPU time", "the GPU takes", benchmark.gpu_time),
    ]
    rows: list[str] = []
    for name, verb, found in measures[:: -1 if benchmark.measure == "gpu_time" else 1]:
        if found:
            rows.append(
                f"{f'By {name}:' if rows else 'Speed-up'} {found.speedup:.3g}x (95% interval "
                f"{found.speedup_low:.3g} to {found.speedup_high:.3g}{_OUTCOMES[found.outcome]}): "
                f"{verb} {found.kernel_ms:.4g} ms, and {found.reference_ms:.4g} ms for {baseline}."
            )
    if len(benchmark.shapes) > 1:
        each = "; ".join(f"{t.speedup:.3g}x at {t.shape}" for t in benchmark.shapes)
        rows.append(f"The speed-up is the geometric mean of: {each}.")
    return rows + _format_limits(benchmark)


def _format_limits(benchmark: Benchmark) -> list[str]:
    """Gives the share of the GPU's limit that the kernel reaches, and says if that is enough."""
    limits = [(t.shape, limit) for t in benchmark.shapes if (limit := find_limit(t.throughput))]
    rows = []
    if any(exceeds_compute_peak(timing.throughput) for timing in benchmark.shapes):
        rows.append(
            "It beats the peak for the reference's operations, so it does fewer "
            "or uses a faster unit."
        )
    if not limits:
        return rows
    first = limits[0][1]
    each = "; ".join(f"{one.share:.0%} of the {one.name} limit at {shape}" for shape, one in limits)
    text = f"It reaches {first.describe() if len(benchmark.shapes) == 1 else each}."
    if all(map(find_reached_limit, benchmark.shapes)):
        text += f" That is near the limit: only {first.way_past} can gain much."
    return [*rows, text]
