"""The `investigate` step: finds the root causes of unknown groups, and adds the known groups without a model call."""

from collections import defaultdict
from collections.abc import Sequence

from triage.domain.agent import AgentError, BudgetError, CredentialError
from triage.domain.events import Group
from triage.domain.text import pluralize
from triage.domain.tickets import Severity
from triage.engine import NodeCall
from triage.features.gather.spikes import update_baseline_rate
from triage.features.investigation.batch import BatchInvestigation
from triage.memory import group_state
from triage.runtime.context import RunContext
from triage.runtime.findings import ClassifiedGroup, Finding, estimate_severity, get_finding_groups, sort_by_severity
from triage.runtime.step import Step, StepData

_MAX_TITLES_IN_WARNING = 3
_ISOLATION_THRESHOLD = 2


class InvestigateInput(StepData):
    groups: list[ClassifiedGroup]


class InvestigateOutput(StepData):
    findings: list[Finding]
    novel_count: int
    highest_severity: Severity
    recommendation: str
    left_out: list[str]  # fingerprints without a finding, which a later sweep retries
    dropped_evidence: int


def _run_investigate(
    step_input: InvestigateInput, call: NodeCall, run: RunContext
) -> tuple[InvestigateOutput, tuple[()]]:
    unknown = [classified for classified in step_input.groups if classified.is_investigated]
    investigations = [BatchInvestigation(batch, call, run) for batch in _build_batches(unknown, run)]
    new_findings = _investigate_batches(investigations, run)

    covered: set[str] = set()
    for finding in new_findings:
        covered.update(group.fingerprint for group in get_finding_groups(finding, unknown))
    uncovered = [classified for classified in step_input.groups if classified.group.fingerprint not in covered]
    omitted_groups = [classified.group for classified in uncovered if classified.is_investigated]
    if omitted_groups:
        _report_omitted_groups(omitted_groups, new_findings, run)

    findings = sort_by_severity([*new_findings, *_build_known_findings(uncovered, run)])
    novel_count = sum(1 for finding in findings if not finding.is_duplicate)
    run.log.log_progress(f"{pluralize(novel_count, 'new finding')}, {len(findings) - novel_count} known")
    return InvestigateOutput(
        findings=findings,
        novel_count=novel_count,
        highest_severity=findings[0].severity if findings else "low",
        recommendation=_join_recommendations(investigations, omitted_groups),
        left_out=[group.fingerprint for group in omitted_groups],
        dropped_evidence=sum(investigation.dropped_evidence for investigation in investigations),
    ), ()


def _report_omitted_groups(omitted_groups: Sequence[Group], new_findings: Sequence[Finding], run: RunContext) -> None:
    """Warn about groups without a finding. If no group has one and no error was logged, log an error instead."""
    titles = "; ".join(group.title for group in omitted_groups[:_MAX_TITLES_IN_WARNING])
    message = f"{pluralize(len(omitted_groups), 'group')} got no finding and will be tried again: {titles}"
    if new_findings or run.log.errors:
        run.log.log_warning(message)
    else:
        run.log.log_error(message)


def _join_recommendations(investigations: Sequence[BatchInvestigation], omitted_groups: Sequence[Group]) -> str:
    distinct = dict.fromkeys(investigation.recommendation for investigation in investigations)
    if recommendation := " ".join(distinct).strip():
        return recommendation
    if omitted_groups:
        return "Try again later."
    return "Nothing new."


def _build_batches(unknown: Sequence[ClassifiedGroup], run: RunContext) -> list[list[ClassifiedGroup]]:
    """Divide the groups into batches, one per conversation.

    Groups share a batch so that the model can merge them. A group that repeatedly gets no finding is isolated, since it
    may be what makes the conversation fail.
    """
    shared_batch = []
    isolated_batches = []
    for classified in unknown:
        attempts = group_state.find_attempts(run.ticket_index.memory.document, classified.group)
        if classified.status == "new" and attempts and attempts.no_finding_count >= _ISOLATION_THRESHOLD:
            isolated_batches.append([classified])
        else:
            shared_batch.append(classified)
    if not shared_batch:
        return isolated_batches
    return [shared_batch, *isolated_batches]


def _investigate_batches(investigations: Sequence[BatchInvestigation], run: RunContext) -> list[Finding]:
    """Run each investigation in turn. The step fails only if all of them do."""
    findings: list[Finding] = []
    failures = []
    for investigation in investigations:
        try:
            batch_findings = _investigate_and_count(investigation, run)
        except CredentialError:
            raise
        except BudgetError as error:
            run.log.log_error(str(error))
            break
        except AgentError as error:
            failures.append(error)
            continue
        _record_low_findings(batch_findings, investigation.batch, run)  # now, as the next conversation may end the run
        findings += batch_findings
    if failures and len(failures) == len(investigations):
        raise failures[0]
    for failure in failures:
        run.log.log_error(str(failure))
    return findings


def _investigate_and_count(investigation: BatchInvestigation, run: RunContext) -> list[Finding]:
    """Run one investigation. Count the attempt even if it fails, so that a failure which costs money backs off."""
    usage = run.log.usage[run.log.node]
    requests_before = usage.requests
    tokens_before = usage.input_tokens
    was_rejected_without_cost = False
    covered_fingerprints: set[str] = set()
    try:
        batch_findings = investigation.investigate_batch()
        for finding in batch_findings:
            covered_fingerprints.update(finding.fingerprints)
        return batch_findings
    except CredentialError:
        was_rejected_without_cost = usage.input_tokens == tokens_before
        raise
    finally:
        if usage.requests > requests_before and not was_rejected_without_cost:
            groups = [classified.group for classified in investigation.batch]
            group_state.record_investigation(run.ticket_index.memory, groups, covered_fingerprints)


def _record_low_findings(
    findings: Sequence[Finding], classified_groups: Sequence[ClassifiedGroup], run: RunContext
) -> None:
    """Store the model's low classifications. Heuristic ones are free to repeat and must not replace a model's."""
    if run.agent is None:
        return
    for finding in findings:
        if finding.severity == "low" and not finding.is_duplicate:
            groups = get_finding_groups(finding, classified_groups)
            group_state.record_low_verdict(run.ticket_index.memory, groups)
            for group in groups:
                update_baseline_rate(run.ticket_index.memory, group)


def _build_known_findings(classified_groups: Sequence[ClassifiedGroup], run: RunContext) -> list[Finding]:
    """Build one finding for each ticket that already covers some of `classified_groups`."""
    by_ticket = defaultdict(list)
    for classified in classified_groups:
        if classified.ticket:
            by_ticket[classified.ticket].append(classified)
    findings = []
    for ticket, ticket_groups in by_ticket.items():
        largest = max(ticket_groups, key=lambda classified: classified.group.count)
        groups = [classified.group for classified in ticket_groups]
        indexed_ticket = run.ticket_index.entries.get(ticket)
        findings.append(
            Finding(
                title=largest.group.title,
                root_cause=f"Already tracked in {ticket}.",
                severity=(indexed_ticket and indexed_ticket.severity) or estimate_severity(largest.group),
                is_duplicate=True,
                known=True,
                duplicate_of=ticket,
                url=largest.url,
                fingerprints=group_state.collect_stored_keys(groups),
                affected_services=sorted({group.service for group in groups if group.service}),
                count=sum(group.count for group in groups),
                trend=largest.trend,
            )
        )
    return findings


STEP = Step(InvestigateInput, InvestigateOutput, _run_investigate, calls_model=True)
