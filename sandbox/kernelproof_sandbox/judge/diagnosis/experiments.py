"""The order in which the experiments on a wrong answer run, and what each of them rules out."""

from collections.abc import Callable, Iterator

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.judge.diagnosis.changed_reference import find_changed_reference
from kernelproof_sandbox.judge.diagnosis.dependence import find_wrong_dependence
from kernelproof_sandbox.judge.diagnosis.evidence import Evidence, get_overrun_s, skip_on_failure
from kernelproof_sandbox.judge.diagnosis.nondeterminism import (
    find_nondeterminism,
    has_harmless_race,
)
from kernelproof_sandbox.judge.diagnosis.stages import find_wrong_step
from kernelproof_sandbox.judge.diagnosis.strides import find_ignored_strides
from kernelproof_sandbox.judge.diagnosis.transposed import find_transposed_parameters
from kernelproof_sandbox.judge.diagnosis.unread import find_unread_input
from kernelproof_sandbox.judge.diagnosis.unused import find_extra_parameter, find_unused_parameters
from kernelproof_sandbox.judge.diagnosis.unwritten import (
    find_unset_shared_memory,
    find_unwritten_memory,
)
from kernelproof_sandbox.protocol import Finding

Experiment = Callable[[Evidence], Iterator[Finding]]

# A changed reference does not rule these out: stale memory may hold an earlier step's values.
_ON_MEMORY = (find_ignored_strides, find_unset_shared_memory, find_unwritten_memory)
# Each can see the findings of the earlier ones. Those that need many calls come last.
_EXPERIMENTS: tuple[Experiment, ...] = (
    *_ON_MEMORY,
    find_transposed_parameters,
    find_nondeterminism,
    find_wrong_step,
    find_extra_parameter,
    find_unused_parameters,
    find_unread_input,
    find_wrong_dependence,
)
# These are cheap to find, but say less than the other findings, and so are listed after them.
_LISTED_LATER: dict[str, int] = {Code.NONDETERMINISTIC: 1, Code.WRONG_STEP: 2}
# What an experiment that finishes without a finding has shown not to be the cause.
_RULES_OUT: dict[Experiment, str] = {
    find_unwritten_memory: "a tensor that is read before it is written",
    find_nondeterminism: "answers that vary from call to call",
}
_RULES_OUT_IF_CHANGES_SHOW: dict[Experiment, str] = {
    find_unused_parameters: "a parameter or input that is never read",
    find_unread_input: "an input whose end is never read",
}


def run_experiments(evidence: Evidence) -> list[str]:
    """Appends the findings of every experiment to the evidence, and returns what was ruled out."""
    context, findings, ruled_out = evidence.context, evidence.findings, []
    explanation, races = None, []
    with context.candidate.ignore_failures(get_overrun_s(context)):
        context.candidate.time_left_s += evidence.budget_s
        context.weights.perturb_constant_weights(evidence.case.kind == "parameters")
        if not evidence.find_wrong(evidence.actual, evidence.path).any() and evidence.is_partial:
            return []
        with skip_on_failure():
            if has_harmless_race(evidence):  # it is listed last, and hides no other cause
                races = [finding for finding in findings if finding.code == Code.RACE]
                findings[:] = [finding for finding in findings if finding not in races]
        with skip_on_failure():
            explanation, tried = find_changed_reference(evidence)
            ruled_out += [f"{tried} common misreadings of the reference's steps"] * (tried > 1)
        experiments = _EXPERIMENTS
        if explanation:  # a lost operand is better reported as an unused parameter, by its name
            experiments = (*_ON_MEMORY, *[find_unused_parameters] * explanation.drops_operand)
        for experiment in experiments:
            if evidence.has_finding(Code.IGNORES_STRIDES):  # it is the only fault
                break
            with skip_on_failure():
                for finding in experiment(evidence):
                    # Append one at a time, so that a later call that fails loses none of them.
                    findings.append(finding)
                ruled_out += _list_ruled_out(experiment, evidence)
    if explanation and not evidence.has_finding(Code.IGNORES_STRIDES, Code.UNUSED_PARAMETER):
        findings.append(explanation.finding)
    findings += races
    findings.sort(key=lambda finding: _LISTED_LATER.get(finding.code, 0))
    return ruled_out


def _list_ruled_out(experiment: Experiment, evidence: Evidence) -> list[str]:
    evidence.require_time()  # or else the experiment may have been cut short
    if experiment in _RULES_OUT_IF_CHANGES_SHOW and evidence.can_detect_changes:
        return [_RULES_OUT_IF_CHANGES_SHOW[experiment]]
    return [_RULES_OUT[experiment]] if experiment in _RULES_OUT else []
