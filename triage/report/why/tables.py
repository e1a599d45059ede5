"""The tables of `sweny why`: the components of an error's fingerprint, and the history of its ticket."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from triage import logs
from triage.domain.clock import format_minute
from triage.domain.events import Group
from triage.domain.text import to_single_line
from triage.features.tickets.blocker_evidence import get_blocker
from triage.features.tickets.case_sync import get_ticket_actions
from triage.logs.grouping.fingerprints import get_stack_parts
from triage.memory.schema import IndexedTicket, Stage
from triage.report.blocks import Block, Cell, Row, Table
from triage.report.status_text import ACTION_LABELS
from triage.runtime.context import RunContext

_MAX_PARTS = 12
STAGE_LABELS: dict[Stage, str] = {
    "open": "Left to a maintainer",
    "fix_owed": "A fix was planned",
    "fix_failed": "The fix failed",
    "given_up": "The fix was given up",
    "pushed": "A fix was pushed",
    "in_review": "A PR was opened",
    "declined": "The PR was closed",
    "merged": "A fix was merged",
    "confirmed": "The fix was confirmed: the error has stopped",
    "unconfirmed": "The error did not recur, but the fix is unconfirmed",
    "back": "The error recurred after its fix",
}


def build_fingerprint_table(group: Group) -> Table:
    rows: list[Row] = [("service", group.service or "none named")]
    for name, tokens in _list_fingerprint_parts(group)[:_MAX_PARTS]:
        rows.append((name, to_single_line(" ".join(tokens), 300)))
    if not (group.stack or group.alert or group.junk):
        rows.append(("note", "values are masked as <*>, and a word's final s may be dropped"))
    if group.template:
        rows.append(("template", f"{group.template}, which joins messages that differ in a value"))
    return Table(("Fingerprint", group.fingerprint), rows)


def _list_fingerprint_parts(group: Group) -> Sequence[tuple[str, tuple[str, ...]]]:
    """Return the name and tokens of each component that the fingerprint includes or omits."""
    if group.alert:
        return [("the alert's rule and labels", (group.title,))]
    if group.junk:
        return []
    stack = group.stack
    if stack and stack.frame and stack.exception_type:
        return get_stack_parts(stack, logged_message="")  # unlike a sample, it knows which frames are the repository's
    return logs.explain_fingerprint(group.samples[0]) if group.samples else []


def build_ticket_blocks(ticket: str, groups: Sequence[Group], run: RunContext) -> Iterator[Block]:
    """Yield the history and pending actions of `ticket`. `groups` are its errors that a sweep currently sees."""
    indexed_ticket = run.ticket_index.entries[ticket]
    if events := sorted(_list_history(indexed_ticket), key=lambda event: event[0].replace(microsecond=0)):
        yield Table(("When", "What"), [(format_minute(timestamp), description) for timestamp, description in events])
    pending_actions = dict.fromkeys(ACTION_LABELS[action] for action in sorted(get_ticket_actions(ticket, run, groups)))
    yield Cell(f"Pending for the next sweep: {', '.join(pending_actions) or 'nothing'}.")
    if blocker := get_blocker(ticket, run):
        yield Cell(f"It waits for {blocker.reason}. {blocker.exit_condition}", note=indexed_ticket.url)


def _list_history(indexed_ticket: IndexedTicket) -> Iterator[tuple[datetime, str]]:
    case = indexed_ticket.case
    events = [
        (case.first_event if case else None, "First event"),
        (indexed_ticket.filed_at, f"Filed as {indexed_ticket.severity}" if indexed_ticket.severity else "Filed"),
        *((timestamp, "A +1: it was seen again") for timestamp in indexed_ticket.plus_ones),
        *(
            (timestamp, "Some fingerprints were unlinked from it")
            for timestamp in set(indexed_ticket.unlinked_at.values())
        ),
        *((command.written_at, f"A user wrote /sweny {command.verb}") for command in indexed_ticket.commands.values()),
        *((timestamp, STAGE_LABELS[stage]) for stage, timestamp in (case.entered_at.items() if case else ())),
        (case.fix.deployed_at if case else None, "The fix was deployed"),
        (indexed_ticket.closed_at, "Dismissed" if indexed_ticket.state == "dismissed" else "Closed"),
    ]
    return ((timestamp, description) for timestamp, description in events if timestamp)
