"""What the judge reports to the worker, and the exception that ends a trial early."""

from dataclasses import dataclass, field, replace

from kernelproof_sandbox.common.findings import FINDINGS, Code
from kernelproof_sandbox.common.setups import Replay
from kernelproof_sandbox.common.sizes import describe_sizes
from kernelproof_sandbox.protocol import (
    Benchmark,
    Check,
    ErrorMap,
    Finding,
    Profile,
    Verdict,
)


@dataclass
class Report:
    """What is known of a trial so far. It has no verdict until a step gives one."""

    verdict: Verdict | None = None
    reason: str | None = None
    retryable: bool | None = None
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    custom_time_share: float | None = None
    benchmark: Benchmark | None = None
    baseline: str = "the reference"  # as a summary names it
    error_map: ErrorMap | None = None
    profile: Profile | None = None
    suspect: Replay | None = None  # the inputs that failed, or else the first
    is_large: bool = False  # those inputs are too large for the emulator or the sanitizer
    racecheck_sizes: dict[str, int] = field(default_factory=dict)  # for a large, correct kernel
    kernel_names: list[str] = field(default_factory=list)
    judge_gpu_bytes: int = 0
    compile_s: float | None = None  # in the candidate
    hints: list[Finding] = field(default_factory=list)  # shown with a wrong answer

    def add(self, finding: Finding) -> None:
        if finding not in self.findings:
            self.findings.append(finding)

    def add_causes(self, causes: list[Finding], sizes: dict[str, int]) -> None:
        """Lists these findings first, with the smaller sizes at which they were made, if any."""
        if any(cause.severity == "error" for cause in causes):
            self.findings = [each for each in self.findings if each.code != Code.RULED_OUT]
        self.findings[:0] = [at_sizes(cause, sizes) for cause in causes]

    def has(self, *codes: Code) -> bool:
        """Whether any finding has one of the codes."""
        return any(finding.code in codes for finding in self.findings)


def at_sizes(finding: Finding, sizes: dict[str, int]) -> Finding:
    """Says that a finding was made at other sizes than the problem's own."""
    message = f"At {describe_sizes(sizes)}: {finding.message}"
    return replace(finding, message=message) if sizes else finding


class EarlyVerdict(Exception):
    """Ends a trial with findings. Causes come first, so the last error decides the verdict."""

    def __init__(self, *findings: Finding, retryable: bool = False) -> None:
        super().__init__(findings[0].message)
        self.findings = findings
        self.code = [FINDINGS[each.code] for each in findings if each.severity == "error"][-1]
        self.verdict = self.code.verdict
        self.retryable = retryable or self.code.retryable

    def write_to_report(self, report: Report | None = None) -> Report:
        """Gives the verdict to `report`, or to a new one, and drops any times that it holds."""
        report = report or Report()
        report.verdict = self.verdict
        report.findings = [*self.findings, *report.findings]
        report.benchmark = report.profile = None
        if self.verdict == "no_verdict":
            report.reason, report.retryable = self.code.value, self.retryable
        return report


def verdict_for(code: Code, message: str, line: int | None = None) -> EarlyVerdict:
    """Makes the exception that ends a trial with one finding, and the verdict of its code."""
    return EarlyVerdict(code.finding(message, line))


def timeout_verdict(timeout_s: float) -> EarlyVerdict:
    return verdict_for(
        Code.TIME_LIMIT,
        f"The kernel ran for more than {timeout_s:g} s (`timeout_s`). Look for a loop that never "
        "ends or a barrier that some threads never reach.",
    )


def baseline_verdict(cause: EarlyVerdict) -> EarlyVerdict:
    """Gives `no_verdict` for a failure of the baseline's kernel, which is not the one on trial."""
    if cause.verdict == "no_verdict":
        return cause
    return verdict_for(Code.BASELINE_FAILED, f"The baseline kernel fails itself: {cause}")
