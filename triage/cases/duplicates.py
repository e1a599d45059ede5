"""Rules for a ticket that was closed as a duplicate: its original covers its errors."""

from datetime import datetime, timedelta

from triage.domain.events import Group
from triage.memory.schema import IndexedTicket

# How long a ticket silently suppresses an error when progress on the bug cannot be observed.
UNTRACKED_TIMEOUT = timedelta(days=7)


def get_untracked_deadline(ticket: IndexedTicket) -> datetime | None:
    """Return the time after which a continuing error is reported, if `ticket` is transferred or a duplicate.

    `ticket` must be the result of `resolve_original`, so that a duplicate is one without a readable original.
    """
    if not (ticket.state == "moved" or ticket.is_duplicate):
        return None
    start = ticket.closed_at or max(filter(None, (ticket.last_reported_at, *ticket.linked_at.values())), default=None)
    return start + UNTRACKED_TIMEOUT if start else None


def is_untracked_past_deadline(ticket: IndexedTicket, group: Group, timestamp: datetime) -> bool:
    """Return whether `group` has events after the deadline of `get_untracked_deadline`, and is not ignored."""
    deadline = get_untracked_deadline(ticket)
    if deadline is None or (ticket.ignored_until and timestamp < ticket.ignored_until):
        return False
    return min(group.last_seen or timestamp, timestamp) > deadline
