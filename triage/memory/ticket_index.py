"""Maps errors to tickets. The tracker is the source of truth; memory caches it to avoid full listings."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Concatenate, Protocol

from triage.domain.clock import now
from triage.domain.events import Group
from triage.domain.protocols import Tracker
from triage.domain.tickets import Changes, Comment, Ticket
from triage.errors import ServiceError
from triage.memory.markers import Marker, find_markers
from triage.memory.migration import RULES_VERSION, compute_ticket_keys
from triage.memory.schema import (
    Case,
    FixLimits,
    IndexedTicket,
    MemoryDocument,
    NotificationKind,
    PendingFiling,
    PendingNotification,
    StoredCommand,
    TrackerIndex,
)
from triage.memory.transaction import Memory

_OVERLAP = timedelta(minutes=10)  # for clock skew, and for list responses that lag behind writes
_MAX_CURSOR_AGE = timedelta(days=1)
_MAX_KEYS_PER_GROUP = 20


def get_stored_keys(group: Group) -> tuple[str, ...]:
    """Return the keys that a marker stores for `group`. A template represents its many fingerprints."""
    if group.template:
        return (*group.fingerprints[:_MAX_KEYS_PER_GROUP], group.template)
    return group.fingerprints


def get_fallback_keys(group: Group) -> tuple[str, ...]:
    """Return the lookup-only keys of `group`: candidate templates, and keys under its service's old names."""
    return (*group.near, *group.former_keys)


def get_lookup_keys(group: Group) -> tuple[str, ...]:
    return (*group.keys, *get_fallback_keys(group))


def resolve_original(ticket: str, tickets: Mapping[str, IndexedTicket], timestamp: datetime) -> str:
    """Return the last ticket in the chain of duplicates that starts at `ticket`. A cycle resolves to `ticket`.

    An active `/sweny ignore` ends the chain, so that it still silences the error.
    """
    chain = [ticket]
    while (current := tickets[chain[-1]]).duplicate_of in tickets:
        if current.ignored_until and timestamp < current.ignored_until:
            break
        if current.duplicate_of in chain:
            return ticket
        chain.append(current.duplicate_of)
    return chain[-1]


class CommentListener(Protocol):
    """Derives a feature's state from the comments that the index reads."""

    def handle_listing(
        self, ticket_index: TicketIndex, comments: Sequence[Comment], since: datetime, listed_at: datetime
    ) -> None:
        """Handle a listing before it is ingested. `since` is the start of the period that is new to this memory."""

    def apply_comments(self, index: TrackerIndex, comments: Sequence[Comment]) -> None:
        """Update `index` from listed or just written `comments`. This is replayed on a conflict, so it does no I/O."""


class TicketIndex:
    def __init__(self, tracker: Tracker, memory: Memory, listeners: Sequence[CommentListener] = ()) -> None:
        self.tracker = tracker
        self.memory = memory
        self.titles: dict[str, str] = {}  # of the tickets that this run has read; never stored
        self._listeners = listeners
        self._listed_at: datetime | None = None
        self._fetched: dict[str, Ticket | None] = {}
        self._owners: tuple[MemoryDocument, dict[str, list[str]]] | None = None

    @property
    def stored(self) -> TrackerIndex:
        """The stored index of this tracker."""
        return self.memory.document.indexes.get(self.tracker.destination) or TrackerIndex()

    @property
    def entries(self) -> dict[str, IndexedTicket]:
        return self.stored.tickets

    @property
    def cases(self) -> dict[str, Case]:
        return {ticket: indexed_ticket.case for ticket, indexed_ticket in self.entries.items() if indexed_ticket.case}

    def refresh_once(self) -> None:
        if self._listed_at is None:
            self.refresh()

    def refresh(self) -> None:
        """Ingest tracker changes since the cursor. If this raises, the index is stale and nothing may be filed."""
        started_at = now()
        base_cursor = None if self.stored.upgraded or self._has_unresolved_duplicates() else self.stored.cursor
        if base_cursor and base_cursor > started_at + _OVERLAP:
            base_cursor = None  # stored by a run with a wrong clock, so it is unreliable
        cursor = base_cursor and (self._listed_at or base_cursor)
        changes = self.tracker.list_changes(cursor and min(cursor, started_at) - _OVERLAP)
        self._listed_at = started_at
        for ticket in changes.tickets:
            cached_ticket = self._fetched.get(ticket.id)
            if cached_ticket and (cached_ticket.closed_at, cached_ticket.locked) != (ticket.closed_at, ticket.locked):
                del self._fetched[ticket.id]
        for listener in self._listeners:
            listener.handle_listing(self, changes.comments, (cursor or started_at) - _OVERLAP, started_at)
        self.ingest_changes(changes)
        self._record_originals(changes.tickets)
        self._migrate_fingerprints(changes.tickets, is_full_list=cursor is None)

        def advance_cursor(index: TrackerIndex) -> None:
            # If this is replayed on memory that was lost meanwhile, the changes do not cover the whole tracker.
            if base_cursor is None or (index.cursor and index.cursor >= base_cursor):
                index.cursor = started_at
                index.duplicates_resolved = True
            if base_cursor is None and index.upgraded:
                index.upgraded = False
                index.upgraded_at = started_at

        # An idle sweep keeps a recent cursor, so that it has nothing to save.
        if changes.tickets or changes.comments or cursor is None or started_at - cursor > _MAX_CURSOR_AGE:
            self.change_index(advance_cursor)

    def ingest_changes(self, changes: Changes) -> None:
        """Index tickets and comments that were listed or just written. This is idempotent and order-independent."""
        self.titles |= {ticket.id: ticket.title for ticket in changes.tickets}
        posts = [(ticket.id, ticket.created_at or now(), ticket.body) for ticket in changes.tickets if ticket.trusted]
        posts += [(comment.ticket, comment.created_at, comment.body) for comment in changes.comments if comment.trusted]
        markers: list[tuple[str, datetime, Marker]] = []
        for ticket_id, created_at, body in posts:
            markers += [(ticket_id, created_at, marker) for marker in find_markers(body)]

        def apply(index: TrackerIndex) -> None:
            for ticket in changes.tickets:
                if ticket.id in index.tickets and _is_id_reused(index.tickets[ticket.id], ticket):
                    index.tickets[ticket.id] = IndexedTicket()
                    index.matches = {key: owner for key, owner in index.matches.items() if owner != ticket.id}
            for ticket_id, created_at, marker in markers:
                if marker.kind != "note":
                    _apply_marker(index, ticket_id, created_at, marker)
            for ticket in changes.tickets:
                if ticket.id in index.tickets:
                    _sync_ticket(index.tickets[ticket.id], ticket)
            for listener in self._listeners:
                listener.apply_comments(index, changes.comments)

        self.change_index(apply)

    def _has_unresolved_duplicates(self) -> bool:
        """Return whether an earlier release indexed dismissed tickets, of which a full listing shows the duplicates."""
        has_dismissed = any(ticket.state == "dismissed" for ticket in self.entries.values())
        return has_dismissed and not self.stored.duplicates_resolved

    def _record_originals(self, tickets: Iterable[Ticket]) -> None:
        """Index the original of each duplicate in `tickets`. Listings then keep its state current at no extra cost."""
        pending_ids = [ticket.id for ticket in tickets if ticket.id in self.entries]
        visited_ids = set()
        while pending_ids:
            ticket_id = pending_ids.pop()
            if ticket_id in visited_ids or not self.entries[ticket_id].is_duplicate:
                continue
            visited_ids.add(ticket_id)
            # A failure must not stop the sweep. The duplicate then times out, and its +1 causes another lookup.
            with suppress(ServiceError):
                if original_id := self._record_original(ticket_id):
                    pending_ids.append(original_id)

    def _record_original(self, duplicate_id: str) -> str:
        """Look up and index the original. Return its id, or an empty string if it is not in this tracker."""
        reference = self.tracker.find_original(duplicate_id)
        original = self.tracker.get_ticket(reference) if reference else None
        original_id = ""
        if original and original.state != "moved":
            original_id = original.id
            self._add_ticket(original)
        self.change_ticket(duplicate_id, lambda duplicate: setattr(duplicate, "duplicate_of", original_id))
        return original_id

    def _add_ticket(self, ticket: Ticket) -> None:
        self.change_index(lambda index: _sync_ticket(index.tickets.setdefault(ticket.id, IndexedTicket()), ticket))

    def change_command(self, ticket: str, key: str, change: Callable[[StoredCommand], object]) -> None:
        self.change_ticket(
            ticket, lambda indexed_ticket: key in indexed_ticket.commands and change(indexed_ticket.commands[key])
        )

    def _migrate_fingerprints(self, listed_tickets: list[Ticket], is_full_list: bool) -> None:
        """Reparse every ticket's sample once after `RULES_VERSION` changes, and otherwise only those without a case."""
        if self.stored.rules_version >= RULES_VERSION:
            cases = self.cases
            self._reparse_samples(ticket for ticket in listed_tickets if ticket.id not in cases)
            return
        self._reparse_samples(listed_tickets if is_full_list else self.tracker.list_changes(None).tickets)
        self.change_index(lambda index: setattr(index, "rules_version", max(index.rules_version, RULES_VERSION)))

    def _reparse_samples(self, tickets: Iterable[Ticket]) -> None:
        """Link tickets that an earlier release may have filed to the current fingerprints of their samples."""
        classified_keys = None
        for ticket in tickets:
            indexed_ticket = self.entries.get(ticket.id)
            if (
                indexed_ticket is None
                or indexed_ticket.filed_at is None
                or indexed_ticket.incident
                or indexed_ticket.unlinked_at
            ):
                continue
            # A ticket with a case is recent and usually has the right key, so it accepts only certain ones.
            sample_keys = compute_ticket_keys(ticket.body, require_certain=indexed_ticket.case is not None)
            keys = [key for key in sample_keys if key not in indexed_ticket.linked_at]
            if keys and indexed_ticket.case:  # a variant's sample has the fingerprint of its parent error
                classified_keys = classified_keys or {*self._get_owners_by_key(), *self.memory.document.low_verdicts}
                keys = [key for key in keys if key not in classified_keys]
            if keys:
                self._link_keys(ticket.id, dict.fromkeys(keys, indexed_ticket.filed_at))

    def _link_keys(self, ticket: str, times: dict[str, datetime]) -> None:
        self.change_ticket(ticket, lambda indexed_ticket: indexed_ticket.linked_at.update(times))

    def fetch_ticket(self, reference: str) -> Ticket | None:
        """Fetch a ticket, once per run. Only this detects a deleted or moved ticket, which list responses omit."""
        if reference not in self._fetched:
            ticket = self._fetched[reference] = self.tracker.get_ticket(reference, existed=reference in self.entries)
            if ticket:
                self._fetched.setdefault(ticket.id, ticket)
                self.titles[reference] = ticket.title
            if reference in self.entries:
                self.change_ticket(reference, lambda indexed_ticket: _sync_ticket(indexed_ticket, ticket))
        return self._fetched[reference]

    def was_fetched(self, ticket: str) -> bool:
        return ticket in self._fetched

    def find_by_keys(self, keys: Iterable[str], last_seen: datetime | None = None) -> str | None:
        """Return the ticket that covers any of `keys`: an open one if possible, or else the last one closed."""
        entries = self.entries
        candidates = [ticket for ticket in self.list_owners(keys) if _is_covering(entries[ticket], last_seen)]
        originals = [resolve_original(ticket, entries, now()) for ticket in candidates]
        covering = [ticket for ticket in originals if _is_covering(entries[ticket], last_seen)]
        return max(covering, key=lambda ticket: _get_match_priority(entries[ticket]), default=None)

    def list_owners(self, keys: Iterable[str]) -> list[str]:
        """List every ticket that is linked to any of `keys`, in any state."""
        owners_by_key = self._get_owners_by_key()
        return list(dict.fromkeys(ticket for key in keys for ticket in owners_by_key.get(key, ())))

    def find_by_group(self, group: Group) -> str | None:
        return self.find_by_keys(group.keys, group.last_seen) or self.find_by_keys(
            get_fallback_keys(group), group.last_seen
        )

    def list_previous_owners(self, keys: Collection[str]) -> list[str]:
        return sorted(
            ticket
            for ticket, indexed_ticket in self.entries.items()
            if not indexed_ticket.linked_at.keys().isdisjoint(keys)
        )

    def record_match(self, keys: Collection[str], ticket: Ticket) -> None:
        """Store a match until a marker records it, or permanently if the ticket rejects comments."""
        self._add_ticket(ticket)
        self._record_originals([ticket])
        self.add_keys(ticket.id, keys)

    def add_keys(self, ticket: str, keys: Collection[str]) -> None:
        def apply(index: TrackerIndex) -> None:
            if ticket in index.tickets:
                linked_keys = index.tickets[ticket].keys
                index.matches |= {key: ticket for key in keys if key not in linked_keys}

        self.change_index(apply)

    def record_occurrence(self, ticket: str, count: int, last_seen: datetime | None) -> None:
        def apply(indexed_ticket: IndexedTicket) -> None:
            indexed_ticket.seen_count = count
            indexed_ticket.seen_until = last_seen

        self.change_ticket(ticket, apply)

    def remove_matches(self, keys: Collection[str]) -> None:
        def apply(index: TrackerIndex) -> None:
            for key in keys:
                index.matches.pop(key, None)

        self.change_index(apply)

    def record_pending_filing(self, key: str, filing: PendingFiling) -> None:
        """Store `filing`, so that the first run to see a new ticket with `key` assigns it the case."""
        self.change_index(lambda index: index.filings.update({key: filing}))

    def change_case(self, ticket: str, change: Callable[[Case], object]) -> None:
        """Apply `change` to the case of `ticket`, creating the case if needed."""

        def apply(document: MemoryDocument) -> None:
            index = document.indexes.setdefault(self.tracker.destination, TrackerIndex())
            indexed_ticket = index.tickets.setdefault(ticket, IndexedTicket())
            indexed_ticket.case = indexed_ticket.case or Case()
            change(indexed_ticket.case)

        self.memory.change(apply)

    def apply_event[**P](
        self, ticket: str, event: Callable[Concatenate[Case, datetime, P], None], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Call `event` with the case of `ticket`, the current time and `args`. A replay uses the same time."""
        timestamp = now()
        self.change_case(ticket, lambda case: event(case, timestamp, *args, **kwargs))

    def enqueue_notification(self, ticket: str, kind: NotificationKind, job_keys: Sequence[str] = ()) -> None:
        """Store a pending notification. A case with no owner gets `job_keys`, so that no other job delivers it."""
        timestamp = now()

        def apply(case: Case) -> None:
            case.pending_notifications.setdefault(kind, PendingNotification(since=timestamp))
            if not (case.filed_by or case.checkpoint_keys):
                case.filed_by = list(job_keys)

        self.change_case(ticket, apply)

    def mark_adopted(self, ticket: str) -> None:
        def apply(index: TrackerIndex) -> None:
            index.unsaved = [other for other in index.unsaved if other != ticket]

        self.change_index(apply)

    def record_fix_limits(self, limits: FixLimits) -> None:
        self.change_index(lambda index: setattr(index, "fix_limits", limits))

    def record_blocking_prs(self, pull_request_ids: list[str]) -> None:
        if pull_request_ids != self.stored.blocking_prs:
            self.change_index(lambda index: setattr(index, "blocking_prs", list(pull_request_ids)))

    def mark_prs_adopted(self) -> None:
        def set_adopted(index: TrackerIndex) -> None:
            index.pull_requests_adopted = True

        self.change_index(set_adopted)

    def change_ticket(self, ticket: str, change: Callable[[IndexedTicket], object]) -> None:
        self.change_index(lambda index: ticket in index.tickets and change(index.tickets[ticket]))

    def change_index(self, change: Callable[[TrackerIndex], object]) -> None:
        self._owners = None
        self.memory.change(
            lambda document: change(document.indexes.setdefault(self.tracker.destination, TrackerIndex()))
        )

    def _get_owners_by_key(self) -> dict[str, list[str]]:
        if self._owners is None or self._owners[0] is not self.memory.document:
            owners = defaultdict(list, {key: [ticket] for key, ticket in self.stored.matches.items()})
            for ticket, indexed_ticket in self.entries.items():
                for key in indexed_ticket.keys:
                    owners[key].append(ticket)
            self._owners = self.memory.document, owners
        return self._owners[1]


def _apply_marker(index: TrackerIndex, ticket: str, created_at: datetime, marker: Marker) -> None:
    """Apply a `marker` that was written on `ticket` at `created_at`."""
    indexed_ticket = index.tickets.setdefault(ticket, IndexedTicket())
    times = indexed_ticket.unlinked_at if marker.kind == "drop" else indexed_ticket.linked_at
    for key in marker.keys:
        times[key] = max(created_at, times.get(key, created_at))
        if index.matches.get(key) == ticket and indexed_ticket.has_key(key):
            del index.matches[key]
    if marker.kind in ("bug", "incident"):
        is_new = indexed_ticket.filed_at is None and not index.upgraded
        indexed_ticket.filed_at = min(created_at, indexed_ticket.filed_at or created_at)
        indexed_ticket.incident |= marker.kind == "incident"
        filing = index.filings.get(marker.keys[0])
        if filing and created_at > filing.since - _OVERLAP:
            del index.filings[marker.keys[0]]
            indexed_ticket.severity = indexed_ticket.severity or filing.severity
            indexed_ticket.case = indexed_ticket.case or filing.case.model_copy(deep=True)
        elif is_new and index.cursor and created_at > index.cursor - _OVERLAP:
            index.unsaved.append(ticket)
    elif marker.kind == "seen":
        indexed_ticket.plus_ones = sorted({*indexed_ticket.plus_ones, created_at})[-2:]


def _is_id_reused(indexed_ticket: IndexedTicket, ticket: Ticket) -> bool:
    """Return whether `ticket` reuses an indexed id, as when a project or ticket directory is recreated."""
    return bool(
        indexed_ticket.filed_at
        and ticket.created_at
        and ticket.created_at > indexed_ticket.filed_at + timedelta(minutes=1)
    )


def _sync_ticket(indexed_ticket: IndexedTicket, ticket: Ticket | None) -> None:
    indexed_ticket.is_duplicate = bool(ticket and ticket.state == "dismissed" and ticket.is_duplicate)
    if not indexed_ticket.is_duplicate:
        indexed_ticket.duplicate_of = ""
    if ticket is None:
        indexed_ticket.state = "deleted"
        return
    # A list response does not distinguish "fixed" from "closed".
    if (indexed_ticket.state, ticket.state, indexed_ticket.closed_at) != ("fixed", "closed", ticket.closed_at):
        indexed_ticket.state = ticket.state
    indexed_ticket.closed_at = ticket.closed_at
    indexed_ticket.locked = ticket.locked
    indexed_ticket.url = re.sub(rf"(?<=/{re.escape(ticket.id)})/.*", "", ticket.url)  # a slug repeats the title


def _is_covering(indexed_ticket: IndexedTicket, last_seen: datetime | None) -> bool:
    """Return whether the ticket covers events up to `last_seen`. A closed incident covers none after its end."""
    if indexed_ticket.incident and indexed_ticket.state != "open":
        # `seen_until` is the later one for a log in a local time that runs ahead of UTC.
        end = indexed_ticket.closed_at and max(
            indexed_ticket.closed_at, indexed_ticket.seen_until or indexed_ticket.closed_at
        )
        return bool(last_seen and end and last_seen <= end)
    return indexed_ticket.state != "deleted"


def _get_match_priority(indexed_ticket: IndexedTicket) -> tuple[bool, bool, float]:
    return (
        indexed_ticket.state == "open",
        not indexed_ticket.incident,
        indexed_ticket.closed_at.timestamp() if indexed_ticket.closed_at else 0,
    )
