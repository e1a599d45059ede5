"""Builds the pending notifications about tickets and PRs, and records which failures and notices were sent."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from triage.cases.policy import is_notification_due
from triage.domain.clock import now
from triage.domain.hashing import compute_digest
from triage.domain.messages import Link, MessageItem
from triage.domain.tickets import Severity, Ticket
from triage.errors import TriageError
from triage.features.tickets.metadata_block import parse_ticket_record
from triage.memory.schema import NotificationKind
from triage.memory.transaction import Memory
from triage.outputs.requests import WriteResult
from triage.runtime.context import RunContext
from triage.runtime.findings import Finding
from triage.runtime.job_scope import is_in_job_scope

_MAX_BACKLOG_PER_MESSAGE = 15
_FAILURE_PREFIX_LENGTH = 120  # the prefix of a failure's message that identifies it
_NOUNS: dict[NotificationKind, str] = {
    "issue": "new issue",
    "issue_state": "reopened issue",
    "pr": "pull request",
    "confirmed": "confirmed fix",
    "old_release": "failing old release",
    "silenced": "silenced error",
}
_PROVEN_DETAIL = "Proven: its test fails without it and passes with it."


@dataclass(frozen=True)
class CaseNotification:
    kind: NotificationKind
    item: MessageItem
    ticket: str = ""  # the ticket whose case stores it until delivery; empty if none
    write_result: WriteResult | None = None  # set if a write in this run caused it
    was_investigated: bool = False  # in this run

    @property
    def noun(self) -> str:
        return _NOUNS[self.kind]


def list_pending_notifications(run: RunContext, findings: Sequence[Finding]) -> list[CaseNotification]:
    """Return pending notifications, this run's first. Memory stores no text, so older ones are built from tickets."""
    write_results = [
        write_result
        for write_result in run.gate.write_results
        if write_result.succeeded and not write_result.is_notified
    ]
    notifications = []
    for write_result in write_results:
        if notification := _build_from_write_result(write_result, findings, run):
            notifications.append(notification)
    handled = run.state.attempted_notifications | {
        (notification.ticket, notification.kind) for notification in notifications
    }
    backlog: list[tuple[str, NotificationKind]] = []
    for ticket, case in run.ticket_index.cases.items():
        if case.pending_notifications and is_in_job_scope(ticket, run):
            backlog += [
                (ticket, kind)
                for kind, pending in case.pending_notifications.items()
                if is_notification_due(pending, now())
            ]
    # A workflow with no follow-up, such as `sweny implement`, reports only on its own run.
    if not run.uses_step("review_cases"):
        backlog = [(ticket, kind) for ticket, kind in backlog if run.ticket_index.was_fetched(ticket)]
    for ticket, kind in [pair for pair in backlog if pair not in handled][:_MAX_BACKLOG_PER_MESSAGE]:
        try:
            fetched_ticket = run.ticket_index.fetch_ticket(ticket)
        except TriageError as error:
            run.log.log_warning(f"The notification for {ticket} is deferred until the tracker responds. {error}")
            break
        if fetched_ticket:
            finding = next(
                (candidate for candidate in findings if candidate.duplicate_of == ticket and not candidate.known), None
            )
            item = _build_item_from_ticket(kind, ticket, fetched_ticket, finding, run)
            notifications.append(CaseNotification(kind, item, ticket, was_investigated=finding is not None))
    return notifications


def _build_from_write_result(
    write_result: WriteResult, findings: Sequence[Finding], run: RunContext
) -> CaseNotification | None:
    item_links = build_links(write_result.identifier, write_result.url)
    if write_result.type == "pr":
        detail = f"A draft. {write_result.reason}" if write_result.draft else _PROVEN_DETAIL
        return CaseNotification(
            "pr",
            MessageItem(f"Fix proposed: {write_result.title}", detail, links=item_links),
            write_result.notification_ticket,
            write_result,
        )
    if write_result.type == "issue_state":
        finding = next((candidate for candidate in findings if candidate.duplicate_of == write_result.identifier), None)
        was_investigated = bool(finding and not finding.known)
        # The finding of a known error has a guessed severity if memory has lost the ticket's.
        indexed_ticket = run.ticket_index.entries.get(write_result.identifier)
        severity = indexed_ticket.severity if indexed_ticket and not was_investigated else _get_severity(finding)
        item = MessageItem(f"Reopened: {write_result.title}", "It was seen again.", severity, item_links)
        return CaseNotification("issue_state", item, write_result.notification_ticket, write_result, was_investigated)
    if write_result.type == "issue":
        finding = next(
            (
                candidate
                for candidate in findings
                if write_result.matches_finding(candidate.fingerprints, candidate.title)
            ),
            None,
        )
        item = MessageItem(
            write_result.title, _describe_cause(finding) if finding else "", _get_severity(finding), item_links
        )
        return CaseNotification("issue", item, write_result.notification_ticket, write_result, finding is not None)
    return None


def _describe_cause(finding: Finding) -> str:
    if finding.who_is_hit:
        return f"{finding.root_cause} Who is hit: {'; '.join(finding.who_is_hit)}."
    return finding.root_cause


def _get_severity(finding: Finding | None) -> Severity | None:
    return finding.severity if finding else None


def _build_item_from_ticket(
    kind: NotificationKind, ticket_id: str, ticket: Ticket, finding: Finding | None, run: RunContext
) -> MessageItem:
    indexed_ticket = run.ticket_index.entries[ticket_id]
    assert indexed_ticket.case
    fix = indexed_ticket.case.fix
    item_links = build_links(ticket_id, ticket.url)
    match kind:
        case "issue":
            return MessageItem(
                ticket.title, parse_ticket_record(ticket.body).root_cause, indexed_ticket.severity, item_links
            )
        case "issue_state":
            return MessageItem(f"Reopened: {ticket.title}", "It was seen again.", indexed_ticket.severity, item_links)
        case "pr":
            detail = "A draft." if fix.draft else _PROVEN_DETAIL
            return MessageItem(
                f"Fix proposed: [{ticket_id}] {ticket.title}",
                detail,
                links=build_links(fix.pull_request_id, fix.pull_request_url),
            )
        case "confirmed":
            return MessageItem(f"Fixed: {ticket.title}", "The error has stopped in production.", links=item_links)
        case "old_release":
            detail = "Over a week after the fix, events still name an old release that predates it."
            return MessageItem(f"Still happening: {ticket.title}", detail, indexed_ticket.severity, item_links)
        case "silenced":
            subject = finding.fingerprints[0] if finding else ticket_id.lstrip("#")
            detail = (
                f'A critical error was matched to {ticket_id}, "{ticket.title}", which a user dismissed, so it is not '
                f"filed. If that is wrong, run: sweny memory forget {subject}"
            )
            return MessageItem(
                f"Not filed: {finding.title if finding else 'a critical error'}", detail, "critical", item_links
            )


def build_links(label: str, url: str) -> tuple[Link, ...]:
    return (Link(label, url),) if url else ()


def was_failure_reported_today(memory: Memory, failure: str) -> bool:
    reported_at = memory.document.notified_at.get(_compute_failure_key(failure))
    return reported_at is not None and now() - reported_at < timedelta(days=1)


def record_reported_failures(memory: Memory, failures: Collection[str]) -> None:
    report_times = {_compute_failure_key(failure): now() for failure in failures}
    memory.change(lambda document: document.notified_at.update(report_times))


def was_notice_sent(memory: Memory, notice: str) -> bool:
    """Return whether the one-time notice with the key `notice` was sent."""
    return notice in memory.document.notified_at


def record_sent_notices(memory: Memory, notices: Collection[str]) -> None:
    sent_times = dict.fromkeys(notices, now())
    memory.change(lambda document: document.notified_at.update(sent_times))


def _compute_failure_key(failure: str) -> str:
    """Hash a failure without its request ids, counts and times, which differ between two reports of it."""
    without_numbers = re.sub(r"\S*\d\S*", "", failure)
    return compute_digest(without_numbers[:_FAILURE_PREFIX_LENGTH])
