"""Runs the diagnoses on a wrong answer, and lists the findings with causes before symptoms."""

import dataclasses

from kernelproof_sandbox.common.findings import CAUSES, Code
from kernelproof_sandbox.common.report import EarlyVerdict, at_sizes
from kernelproof_sandbox.common.sizes import describe_sizes
from kernelproof_sandbox.judge.diagnosis.evidence import Evidence, get_overrun_s, skip_on_failure
from kernelproof_sandbox.judge.diagnosis.experiments import run_experiments
from kernelproof_sandbox.judge.diagnosis.in_place import find_missing_updates
from kernelproof_sandbox.judge.diagnosis.patterns import find_error_pattern
from kernelproof_sandbox.judge.diagnosis.shrink import SmallCase, find_small_case, is_large
from kernelproof_sandbox.judge.diagnosis.wrong_values import describe_errors, map_errors
from kernelproof_sandbox.judge.models.context import JudgeContext
from kernelproof_sandbox.judge.models.mismatch import Mismatch
from kernelproof_sandbox.judge.numerics.compare import Comparison
from kernelproof_sandbox.protocol import Finding

_SMALL_CASE_BUDGET = 0.7  # as a share of the time for the probes at full size
# After one of these findings a pattern in the output means nothing, or nothing new.
_CAUSES_OF_PATTERNS = {
    Code.RACE,
    Code.IGNORES_STRIDES,
    Code.INPUT_NOT_UPDATED,
    Code.WRONG_INDEX,
    Code.UNWRITTEN_MEMORY,
    Code.NONDETERMINISTIC,
    Code.TRANSPOSED_PARAMETER,
    Code.DIFFERENT_STEP,
    Code.EXTRA_PARAMETER,
}


def diagnose(context: JudgeContext, mismatch: Mismatch) -> EarlyVerdict:
    """Returns the verdict for a failed check, with findings that explain the wrong answer."""
    if failed := context.observations.failed_launches:
        return EarlyVerdict(*failed)
    if isinstance(comparison := mismatch.outcome, Finding):
        return EarlyVerdict(*filter(None, [_get_tuning_cause(mismatch)]), comparison)
    # Describe the mismatch first: that needs no call, and a probe could leave the GPU unusable.
    facts = _describe(context, mismatch, comparison)
    if mismatch.cause and mismatch.cause.code == Code.TUNER_CHANGES_INPUT:
        return EarlyVerdict(mismatch.cause, facts)  # it is the only fault
    findings = [*context.observations.races, *find_missing_updates(context, mismatch, comparison)]
    if mismatch.cause:
        findings.insert(0 if _get_tuning_cause(mismatch) else len(findings), mismatch.cause)
    ruled_out = _explain(Evidence(context, mismatch, comparison, findings))
    context.report.is_large = is_large(context.reference, mismatch)
    # A misread step is wrong at every size, so a small case would add nothing.
    is_misread = any(finding.code == Code.DIFFERENT_STEP for finding in findings)
    if context.report.is_large and not (context.reference.draws_random or is_misread):
        with context.candidate.ignore_failures(get_overrun_s(context)), skip_on_failure():
            context.steps.begin("diagnosis")
            if small := find_small_case(context, mismatch, comparison):
                context.steps.begin("diagnosis")
                ruled_out = max(ruled_out, _explain_small_case(small, findings), key=len)
    if ruled_out and not _has_cause(findings):
        findings.append(Code.RULED_OUT.finding(f"Ruled out: {', '.join(ruled_out)}."))
    warnings = [context.weights.warn_of_guessed(), context.weights.warn_of_uncopied()]
    return EarlyVerdict(*findings, facts, *filter(None, warnings))


def reject_timed_mismatch(context: JudgeContext, mismatch: Mismatch) -> EarlyVerdict:
    """Returns the verdict for a wrong answer in a timed call.

    No probes are run: the kernel passed every check, so it would pass the probes too.
    """
    message = (
        "The kernel passed the checks but gave a wrong answer in a timed call. Every call must "
        "compute its result from the inputs that it is given."
    )
    outcome = mismatch.outcome
    facts = outcome if isinstance(outcome, Finding) else _describe(context, mismatch, outcome)
    return EarlyVerdict(Code.WRONG_WHEN_TIMED.finding(message), facts)


def _get_tuning_cause(mismatch: Mismatch) -> Finding | None:
    """Returns the mismatch's cause if it lies in `triton.autotune`. Such a cause is named first."""
    codes = (Code.WRONG_CONFIG, Code.TUNER_CHANGES_INPUT)
    return mismatch.cause if mismatch.cause and mismatch.cause.code in codes else None


def _explain(evidence: Evidence) -> list[str]:
    """Appends the probes' findings and any pattern to the evidence. Returns what was ruled out."""
    path, pattern = evidence.path, None
    with skip_on_failure():
        actual, expected = evidence.actual[path], evidence.expected[path]
        pattern = find_error_pattern(path, actual, expected, evidence.tolerances[path])
    evidence.pattern = pattern
    ruled_out = run_experiments(evidence)
    if pattern and _is_pattern_informative(evidence.findings, pattern):
        evidence.findings.append(pattern)
        if pattern.code in (Code.ROUNDING_ERROR, Code.NON_FINITE_OUTPUT):  # these say why
            evidence.findings.sort(key=lambda finding: finding.code == Code.WRONG_STEP)
    if evidence.is_partial and evidence.findings:
        shape = list(evidence.expected[path].shape)
        message = f"Only the leading part of {path}, of shape {shape}, was examined."
        evidence.findings.append(Code.PART_EXAMINED.finding(message))
    return ruled_out


def _explain_small_case(small: SmallCase, findings: list[Finding]) -> list[str]:
    """Notes the small case, and probes it if no cause is known. Returns what was ruled out."""
    report, sizes = small.context.report, describe_sizes(small.sizes)
    if report.suspect:
        report.suspect = dataclasses.replace(report.suspect, sizes=small.sizes)
    message = f"The kernel fails in the same way at smaller sizes: {sizes}."
    findings.append(Code.SMALL_CASE.finding(message))
    if _has_cause(findings):
        return []
    evidence = Evidence(small.context, small.mismatch, small.comparison, [], _SMALL_CASE_BUDGET)
    ruled_out = _explain(evidence)
    known = {finding.code for finding in findings}
    findings[:0] = [
        at_sizes(finding, small.sizes)
        for finding in evidence.findings
        if finding.code in {*CAUSES, Code.WRONG_STEP} - known
    ]
    return ruled_out


def _has_cause(findings: list[Finding]) -> bool:
    return any(finding.code in CAUSES for finding in findings)


def _is_pattern_informative(findings: list[Finding], pattern: Finding) -> bool:
    """Returns whether the error pattern tells the user more than the findings so far."""
    causes = {finding.code for finding in findings if finding.severity == "error"}
    causes -= {Code.WRONG_CONFIG, Code.WRONG_STEP}  # these say when and where, and not why
    # A real bug can have a small effect, which must not be blamed on rounding.
    if causes and pattern.code == Code.ROUNDING_ERROR:
        return False
    return not causes & {*_CAUSES_OF_PATTERNS, pattern.code}


def _describe(context: JudgeContext, mismatch: Mismatch, comparison: Comparison) -> Finding:
    """Returns the `wrong_values` finding, and stores the error map in the report."""
    with skip_on_failure():
        path = comparison.first_wrong
        tolerance = comparison.outputs[path].tolerance
        context.report.error_map = map_errors(
            path, mismatch.actual[path], mismatch.expected[path], tolerance
        )
        return describe_errors(mismatch, comparison, context.report.checks)
    return Code.WRONG_VALUES.finding(f"{comparison.wrong} output elements are wrong.")
