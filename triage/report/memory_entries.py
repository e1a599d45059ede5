"""Lists and erases what memory stores for each fingerprint."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime

from triage.domain.clock import now
from triage.domain.text import pluralize
from triage.memory.group_state import LOW_VERDICT_TTL, get_next_attempt_time
from triage.memory.schema import MemoryDocument
from triage.memory.ticket_index import TicketIndex


@dataclass(frozen=True)
class MemoryEntry:
    fingerprint: str
    verdict: str  # a ticket's id, "low", "failing" or "backlog"
    why: str
    url: str = ""


def list_entries(ticket_index: TicketIndex) -> Iterator[MemoryEntry]:
    index = ticket_index.stored
    document = ticket_index.memory.document
    for ticket, indexed_ticket in index.tickets.items():
        for key in sorted(indexed_ticket.keys):
            link_origin = (
                "filed for it"
                if indexed_ticket.linked_at[key] == indexed_ticket.filed_at
                else "a comment links it to the ticket"
            )
            yield MemoryEntry(
                key,
                ticket,
                f"{link_origin}, {_format_date(indexed_ticket.linked_at[key])}; the ticket is {indexed_ticket.state}",
                indexed_ticket.url,
            )
    for key, ticket in index.matches.items():
        yield MemoryEntry(key, ticket, "matched in memory only", index.tickets[ticket].url)
    for key, timestamp in document.low_verdicts.items():
        expiry_verb = "expires" if now() < timestamp + LOW_VERDICT_TTL else "expired"
        yield MemoryEntry(
            key, "low", f"judged {_format_date(timestamp)}; {expiry_verb} {_format_date(timestamp + LOW_VERDICT_TTL)}"
        )
    for key, attempts in document.attempts.items():
        retry_text = f"tried again from {get_next_attempt_time(attempts):%Y-%m-%d %H:%M} UTC"
        yield MemoryEntry(
            key, "failing", f"{pluralize(attempts.count, 'investigation')} led to no ticket; {retry_text}"
        )
    for key in document.backlog.keys() - document.low_verdicts.keys() - document.attempts.keys():
        if not ticket_index.find_by_keys((key,)):
            yield MemoryEntry(key, "backlog", "present at the first sweep, and queued")


def delete_entries(ticket_index: TicketIndex, keys: Collection[str]) -> None:
    """Delete `keys` from memory, except for markers. A low verdict is deleted for every fingerprint that it covered."""
    verdict_times = {timestamp for key, timestamp in ticket_index.memory.document.low_verdicts.items() if key in keys}

    def apply(document: MemoryDocument) -> None:
        removed_keys = {*keys, *(key for key, timestamp in document.low_verdicts.items() if timestamp in verdict_times)}
        for mapping in (document.low_verdicts, document.attempts, document.backlog):
            for key in removed_keys:
                mapping.pop(key, None)

    ticket_index.remove_matches(keys)
    ticket_index.memory.change(apply)


def _format_date(timestamp: datetime) -> str:
    return f"{timestamp:%Y-%m-%d}"
