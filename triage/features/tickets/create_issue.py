"""The `create_issue` and `skip` steps, which convert findings to requests for tickets, +1 comments and reopenings."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from triage.cases import transitions
from triage.cases.policy import MAX_FAILED_FIXES, Action, get_last_seen, has_unreliable_timestamps, list_unwritten_keys
from triage.domain.clock import now
from triage.domain.events import Group
from triage.domain.hashing import compute_digest
from triage.domain.text import pluralize, to_single_line
from triage.engine import NodeCall
from triage.features.tickets import case_comments
from triage.features.tickets.case_sync import build_case_context, get_ticket_actions
from triage.features.tickets.issue_body import format_issue_body, format_plus_one
from triage.features.tickets.verdict_markers import compute_recurrence_key, compute_revised_cause_key
from triage.memory import group_state
from triage.memory.schema import Case, NotificationKind, PendingNotification
from triage.memory.ticket_index import get_lookup_keys
from triage.outputs.requests import CommentRequest, IssueRequest, Occurrence, ReopenRequest, Request
from triage.runtime.context import RunContext
from triage.runtime.findings import ClassifiedGroup, Finding, index_groups, select_groups, sort_by_severity
from triage.runtime.job_scope import list_job_keys
from triage.runtime.step import Step, StepData

_RESERVED_FOR_PR = 1


class FilingInput(StepData):
    findings: list[Finding]
    groups: list[ClassifiedGroup] = []


class SkipResult(StepData):
    low: list[str]  # the titles of findings that are logged and never filed


class FilingResult(SkipResult):
    fixable_count: int


def _create_issue(step_input: FilingInput, call: NodeCall, run: RunContext) -> tuple[FilingResult, list[Request]]:
    new_findings = [finding for finding in sort_by_severity(step_input.findings) if finding.is_fileable]
    group_index = index_groups(step_input.groups)
    issues: list[Request] = [
        _build_issue_request(finding, select_groups(finding, group_index), run) for finding in new_findings
    ]
    fixable_count = sum(1 for finding in new_findings if finding.is_fixable)
    remaining_capacity = run.gate.remaining_writes - len(issues)
    if fixable_count:
        remaining_capacity -= _RESERVED_FOR_PR
    return FilingResult(low=_log_low_findings(step_input, run), fixable_count=fixable_count), issues + _build_updates(
        step_input, call, run, remaining_capacity
    )


def _skip_filing(step_input: FilingInput, call: NodeCall, run: RunContext) -> tuple[SkipResult, list[Request]]:
    return SkipResult(low=_log_low_findings(step_input, run)), _build_updates(
        step_input, call, run, run.gate.remaining_writes
    )


def _log_low_findings(step_input: FilingInput, run: RunContext) -> list[str]:
    low_findings = [
        finding for finding in step_input.findings if not finding.is_duplicate and finding.severity == "low"
    ]
    for finding in low_findings:
        run.log.log_progress(f"Not filed (low severity): {finding.title}. {to_single_line(finding.root_cause, 200)}")
    return [finding.title for finding in low_findings]


def _build_issue_request(finding: Finding, groups: Sequence[Group], run: RunContext) -> IssueRequest:
    keys = _get_marker_keys(groups)
    if not keys:  # an agent node's finding
        keys = tuple(key for key in finding.fingerprints if re.fullmatch("[0-9a-f]{16}", key))
    service = next((info for info in run.query.service_map if groups and info.name == groups[0].service), None)
    return IssueRequest(
        finding.title,
        format_issue_body(finding, groups, run),
        keys,
        finding.severity,
        labels=service.labels if service else (),
        incident=finding.incident,
        service=service.name if service else None,
        paths=_get_faulty_paths(finding),
        occurrence=_build_occurrence(groups),
        case=_build_case(finding, groups, run),
    )


def _get_faulty_paths(finding: Finding) -> tuple[str, ...]:
    location = finding.faulty_line or finding.origin
    return (location.file,) if location and location.file else ()


def _build_case(finding: Finding, groups: Sequence[Group], run: RunContext) -> Case:
    """Build a case with only the pending actions that the filing workflow would perform."""
    starts = [group.first_seen_ever or group.first_seen for group in groups]
    first_event = min(filter(None, starts), default=None)
    case = Case(first_event=first_event and first_event.replace(microsecond=0), filed_by=list_job_keys(run))
    if groups and any(info.name == groups[0].service for info in run.query.service_map):
        case.service = compute_digest("service", str(groups[0].service))
    if finding.is_fixable and run.writes_fixes:
        transitions.record_fix_planned(case, now())
    if run.uses_step("notify"):
        case.pending_notifications["issue"] = PendingNotification(since=now())
    return case


def _get_marker_keys(groups: Sequence[Group]) -> tuple[str, ...]:
    return tuple(group_state.collect_stored_keys(groups))


def _build_occurrence(groups: Sequence[Group]) -> Occurrence | None:
    return Occurrence(sum(group.count for group in groups), get_last_seen(groups)) if groups else None


def _build_updates(step_input: FilingInput, call: NodeCall, run: RunContext, remaining_capacity: int) -> list[Request]:
    """Build the updates to existing tickets, within the caps. The rest remain pending for the next sweep."""
    by_ticket = defaultdict(list)
    for finding in sort_by_severity(step_input.findings):
        if finding.is_duplicate and finding.duplicate_of:
            by_ticket[finding.duplicate_of].append(finding)
    group_index = index_groups(step_input.groups)
    investigated = {
        classified_group.group.fingerprint: classified_group
        for classified_group in step_input.groups
        if classified_group.is_investigated
    }
    request_batches = []
    for reference, findings in by_ticket.items():
        groups = []
        for finding in findings:
            groups += select_groups(finding, group_index)
        # A `known` finding is only a placeholder, even if its group's investigation was attempted.
        analyses = [
            finding
            for finding in findings
            if not finding.known and not investigated.keys().isdisjoint(finding.fingerprints)
        ]
        if not groups:
            request_batches.append(_build_eventless_update(reference, findings[0], run))
        elif not analyses:
            request_batches.append(_build_ticket_requests(reference, groups, findings[0].trend, None, run))
        elif ticket := _match_ticket(reference, groups, analyses[0], investigated, run):
            groups = [_link_variant(group, investigated.get(group.fingerprint)) for group in groups]
            request_batches.append(_build_ticket_requests(ticket, groups, findings[0].trend, analyses[0], run))
    return _apply_caps([requests for requests in request_batches if requests], call, run, remaining_capacity)


def _apply_caps(
    request_batches: list[list[Request]], call: NodeCall, run: RunContext, remaining_capacity: int
) -> list[Request]:
    """Accept each ticket's requests atomically while they fit the caps, reopenings first."""
    accepted_requests: list[Request] = []
    deferred_count = 0
    for requests in sorted(request_batches, key=lambda requests: not isinstance(requests[0], ReopenRequest)):
        kinds = Counter(request.type for request in accepted_requests + requests)
        if kinds.total() <= remaining_capacity and all(count <= call.node.caps[kind] for kind, count in kinds.items()):
            accepted_requests += requests
        else:
            deferred_count += 1
    if deferred_count:
        run.log.log_progress(f"{pluralize(deferred_count, 'ticket')} will be updated next sweep, because of the caps")
    return accepted_requests


def _build_eventless_update(reference: str, finding: Finding, run: RunContext) -> list[Request]:
    """Build the update for an agent node's finding, which has no events to evaluate."""
    ticket = run.ticket_index.fetch_ticket(reference)
    if ticket is None:
        run.log.log_warning(f"{to_single_line(reference, 60)} is not a ticket, so the update was skipped.")
        return []
    comment = CommentRequest(ticket.id, format_plus_one([], "", finding, reopened=False))
    return [ReopenRequest(ticket.id), comment] if ticket.state in ("closed", "fixed") else [comment]


def _match_ticket(
    reference: str,
    groups: Sequence[Group],
    analysis: Finding,
    investigated: dict[str, ClassifiedGroup],
    run: RunContext,
) -> str | None:
    """Record that an investigation matched `groups` to the ticket `reference`, and return the ticket's id."""
    ticket_index = run.ticket_index
    ticket = ticket_index.fetch_ticket(reference)
    if ticket is None:
        run.log.log_warning(f"{to_single_line(reference, 60)} is not a ticket, so the update was skipped.")
        return None
    classified_groups = [investigated[group.fingerprint] for group in groups if group.fingerprint in investigated]
    newly_matched = [classified_group.group for classified_group in classified_groups if not classified_group.ticket]
    ticket_index.record_match(_get_marker_keys(groups), ticket)
    group_state.clear_attempts(ticket_index.memory, _get_marker_keys(newly_matched))
    if newly_matched and ticket.state == "dismissed" and analysis.severity == "critical":
        ticket_index.enqueue_notification(ticket.id, "silenced", list_job_keys(run))
    return ticket.id


def _link_variant(group: Group, classified_group: ClassifiedGroup | None) -> Group:
    """Add a variant's parent keys to `group`, so that it counts as already linked to the parent's ticket."""
    return (
        replace(group, near=classified_group.parent_keys)
        if classified_group and classified_group.parent_keys
        else group
    )


def _build_ticket_requests(
    ticket: str, groups: Sequence[Group], trend: str, analysis: Finding | None, run: RunContext
) -> list[Request]:
    """Build the requests for the actions that `groups` make pending on `ticket`."""
    actions = get_ticket_actions(ticket, run, groups)
    should_reopen = "reopen" in actions
    if actions & {"reopen", "report_back"} and not run.ticket_index.was_fetched(ticket):
        return []  # a list response omits whether a fix closed it, so defer until it is fetched
    requests: list[Request] = []
    if should_reopen:
        requests.append(ReopenRequest(ticket, recurred=True, job_keys=tuple(list_job_keys(run))))
    if "report_back" in actions or ("investigate" in actions and analysis):
        requests.append(_build_failed_fix_comment(ticket, groups, actions, analysis, run))
    elif "report_old_release" in actions:
        body = case_comments.format_old_release_report(groups)
        keys = tuple(_find_linked_key(ticket, groups, run)) or _get_marker_keys(groups)
        notification_kind: NotificationKind | None = "old_release" if run.ticket_index.entries[ticket].case else None
        requests.append(CommentRequest(ticket, body, keys, _build_occurrence(groups), notification=notification_kind))
    elif "plus_one" in actions:
        marker_keys = list_unwritten_keys(run.ticket_index.entries[ticket], groups) or _find_linked_key(
            ticket, groups, run
        )
        body = format_plus_one(groups, trend, analysis, reopened=should_reopen)
        requests.append(
            CommentRequest(ticket, body, tuple(marker_keys), _build_occurrence(groups), reports_reopening=should_reopen)
        )
    if not requests:
        _record_occurrence(ticket, groups, run)
    return requests


def _build_failed_fix_comment(
    ticket: str, groups: Sequence[Group], actions: set[Action], analysis: Finding | None, run: RunContext
) -> CommentRequest:
    """Build a comment with the verdict on a failed fix, the result of a reinvestigation, or both."""
    case = run.ticket_index.entries[ticket].case
    assert case
    events: list[transitions.CaseEvent] = []
    failed_fixes = case.failed_fixes
    if "report_back" in actions:
        context = build_case_context(ticket, run, groups)
        body = case_comments.format_recurrence(case, groups, context, analysis, reopened="reopen" in actions)
        events.append(transitions.record_recurrence)
        idempotency_key = compute_recurrence_key(ticket, case.fix.name)
        failed_fixes += 1
    else:
        assert analysis
        body = case_comments.format_revised_cause(analysis)
        idempotency_key = compute_revised_cause_key(ticket, case.fix.name)
    if "investigate" not in actions:
        events.append(transitions.record_no_fix_planned)
    elif analysis and failed_fixes >= MAX_FAILED_FIXES:
        body += f"\n\n{case_comments.format_fix_limit_notice(ticket, offers_command=not run.ignores_commands)}"
        events.append(transitions.record_give_up)
    elif analysis:
        is_fixable = analysis.is_feasible and run.writes_fixes
        events.append(transitions.record_fix_planned if is_fixable else transitions.record_no_fix_planned)
    return CommentRequest(
        ticket,
        body,
        _get_marker_keys(groups),
        _build_occurrence(groups),
        reports_reopening="reopen" in actions,
        idempotency_key=idempotency_key,
        events=tuple(events),
    )


def _record_occurrence(ticket: str, groups: Sequence[Group], run: RunContext) -> None:
    """Record in memory an occurrence that needs no comment, for later sweeps."""
    ticket_index = run.ticket_index
    if indexed_ticket := ticket_index.entries.get(ticket):
        if keys := list_unwritten_keys(indexed_ticket, groups):
            ticket_index.add_keys(ticket, keys)
        if has_unreliable_timestamps(groups, now()):
            ticket_index.record_occurrence(ticket, sum(group.count for group in groups), get_last_seen(groups))


def _find_linked_key(ticket: str, groups: Sequence[Group], run: RunContext) -> list[str]:
    """Return at most one key already linked to `ticket`, which is enough for the marker of a plain +1."""
    linked_keys = run.ticket_index.entries[ticket].keys
    for group in groups:
        for key in get_lookup_keys(group):
            if key in linked_keys:
                return [key]
    return []


CREATE_ISSUE = Step(FilingInput, FilingResult, _create_issue, outputs=("issue", "comment", "issue_state"))
SKIP = Step(FilingInput, SkipResult, _skip_filing, outputs=("comment", "issue_state"))
