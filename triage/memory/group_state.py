"""The stored state of groups that have no ticket: low verdicts, the backlog and failed investigations."""

from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta

from triage.domain.clock import now
from triage.domain.events import Group
from triage.memory.schema import InvestigationAttempts, MemoryDocument
from triage.memory.ticket_index import get_lookup_keys, get_stored_keys
from triage.memory.transaction import Memory
from triage.retry import get_backoff_delay

LOW_VERDICT_TTL = timedelta(days=7)
_NEVER = datetime.min.replace(tzinfo=UTC)
_HOUR = timedelta(hours=1)
_BACKOFF_DELAYS = tuple(hours * _HOUR for hours in (0, 1, 4, 12, 24))  # after each investigation with no finding
# A failed ticket write is the tracker's failure, so its backoff grows more slowly.
_WRITE_BACKOFF_DELAYS = tuple(hours * _HOUR for hours in (0, 1, 4, 4, 4, 4, 4, 4, 24))


def collect_stored_keys(groups: Iterable[Group]) -> list[str]:
    """Return the keys under which `groups` are stored."""
    keys: list[str] = []
    for group in groups:
        keys += get_stored_keys(group)
    return keys


def is_low(document: MemoryDocument, group: Group) -> bool:
    return now() - get_low_verdict_time(document, group) < LOW_VERDICT_TTL


def is_low_key(document: MemoryDocument, key: str) -> bool:
    return now() - document.low_verdicts.get(key, _NEVER) < LOW_VERDICT_TTL


def find_low_key(document: MemoryDocument, group: Group) -> str | None:
    """Return the key of the latest low verdict on `group`, even if it has expired."""
    low_keys = [key for key in (group.template, *get_lookup_keys(group)) if key and key in document.low_verdicts]
    return max(low_keys, key=lambda key: document.low_verdicts[key], default=None)


def get_low_verdict_time(document: MemoryDocument, group: Group) -> datetime:
    return document.low_verdicts.get(find_low_key(document, group) or "", _NEVER)


def record_low_verdict(memory: Memory, groups: Sequence[Group]) -> None:
    verdicts = dict.fromkeys(collect_stored_keys(groups), now())
    memory.change(lambda document: document.low_verdicts.update(verdicts))
    clear_attempts(memory, verdicts)


def find_backlog_key(document: MemoryDocument, group: Group) -> str | None:
    """Return the backlog key of `group`, or None. An expired low verdict also puts a group in the backlog."""
    return next(
        (key for key in get_lookup_keys(group) if key in document.backlog or key in document.low_verdicts), None
    )


def find_attempts(document: MemoryDocument, group: Group) -> InvestigationAttempts | None:
    return next((document.attempts[key] for key in group.keys if key in document.attempts), None)


def is_backing_off(document: MemoryDocument, group: Group) -> bool:
    attempt_record = find_attempts(document, group)
    return attempt_record is not None and now() < get_next_attempt_time(attempt_record)


def get_next_attempt_time(attempt_record: InvestigationAttempts) -> datetime:
    delays = _BACKOFF_DELAYS if attempt_record.no_finding_count else _WRITE_BACKOFF_DELAYS
    return attempt_record.last_attempt_at + get_backoff_delay(attempt_record.count, delays)


def record_investigation(memory: Memory, groups: Sequence[Group], resolved_fingerprints: Collection[str]) -> None:
    """Count an investigation of `groups`. `resolved_fingerprints` are those that got a finding.

    Only a ticket or a verdict clears the count, so that a write which keeps failing backs off too.
    """
    timestamp = now()

    def apply(document: MemoryDocument) -> None:
        for group in groups:
            previous_record = find_attempts(document, group) or InvestigationAttempts(
                count=0, last_attempt_at=timestamp
            )
            no_finding_count = 0 if group.fingerprint in resolved_fingerprints else previous_record.no_finding_count + 1
            attempt_record = InvestigationAttempts(
                count=previous_record.count + 1, last_attempt_at=timestamp, no_finding_count=no_finding_count
            )
            document.attempts |= dict.fromkeys(get_stored_keys(group), attempt_record)
            if key := find_backlog_key(document, group):
                # one key per group, so that daily investigations can be counted
                document.backlog[key] = timestamp

    memory.change(apply)


def clear_attempts(memory: Memory, keys: Collection[str]) -> None:
    def apply(document: MemoryDocument) -> None:
        for key in keys:
            document.attempts.pop(key, None)

    memory.change(apply)
