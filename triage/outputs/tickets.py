"""Writes issues, comments and reopenings exactly once, using locks, a refreshed index, markers and lookups."""

import difflib
import re
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import ClassVar

from triage.cases.policy import is_ignored, is_plus_one_due
from triage.cases.transitions import is_stage_changed_by
from triage.domain.clock import now
from triage.domain.hashing import compute_digest
from triage.domain.tickets import Changes, Comment, NewTicket, Ticket
from triage.errors import IndeterminateWriteError, TriageError, WriteRejectedError
from triage.memory import group_state
from triage.memory.markers import MAX_KEYS, Marker, split_footer
from triage.memory.schema import IndexedTicket, PendingFiling
from triage.memory.ticket_index import TicketIndex
from triage.outputs.requests import (
    CommentRequest,
    IssueRequest,
    Occurrence,
    ReopenRequest,
    TextSanitizer,
    TicketRequest,
    WriteFunction,
    WriteResult,
    compute_title_key,
)
from triage.outputs.routing import OwnerRouter

DEFAULT_LABELS = ("sweny", "agent", "triage")
_CLOCK_SKEW = timedelta(minutes=10)
_LOOKUP_DELAYS = (0.0, 0.5, 1.5)


def write_idempotently[T](write: Callable[[], T], look_up: Callable[[], T | None]) -> T:
    """Call `write` once. If its outcome is indeterminate, poll `look_up` for the result instead of retrying."""
    try:
        return write()
    except IndeterminateWriteError as error:
        for delay in _LOOKUP_DELAYS:
            time.sleep(delay)
            if existing := look_up():
                return existing
        raise IndeterminateWriteError(f"{error} A lookup did not find the write, and it was not retried.") from error


class TicketWriter:
    output_types: ClassVar[tuple[str, ...]] = (IssueRequest.type, CommentRequest.type, ReopenRequest.type)

    def __init__(
        self,
        ticket_index: TicketIndex,
        sanitizer: TextSanitizer,
        router: OwnerRouter,
        labels: Sequence[str],
        reopen_grace: timedelta,
        *,
        staged: bool,
    ) -> None:
        self._ticket_index = ticket_index
        self._tracker = ticket_index.tracker
        self._sanitizer = sanitizer
        self._router = router
        self._labels = (*DEFAULT_LABELS, *labels)
        self._reopen_grace = reopen_grace
        self._staged = staged
        self.filed: dict[str, Ticket] = {}  # in this run, or previewed; by id
        self._previews: dict[str, Ticket] = {}  # by key
        self._reopened: set[str] = set()

    def get_ticket(self, reference: str) -> Ticket:
        """Return the ticket `reference`. Only the configured tracker is queried, which confines every write to it."""
        ticket = self.filed.get(reference) or self._ticket_index.fetch_ticket(reference)
        if ticket is None or ticket.state == "moved":
            raise WriteRejectedError(f"There is no ticket {reference} in {self._tracker.destination}.")
        return ticket

    @contextmanager
    def open_session(self, requests: Sequence[TicketRequest]) -> Iterator[WriteFunction]:
        """Lock all `requests` and refresh the ticket index once. Yield the function that executes one request."""
        refresh_error: TriageError | None = None
        lock_keys: set[str] = set()
        for request in requests:
            lock_keys.update(_get_lock_keys(request))
            if isinstance(request, IssueRequest) and request.case:
                filing = PendingFiling(since=now(), severity=request.severity, case=request.case)
                self._ticket_index.record_pending_filing(_get_issue_keys(request)[0], filing)
        with ExitStack() as stack:
            try:
                holds_lock = stack.enter_context(self._ticket_index.memory.lock_keys(lock_keys))
                if requests:
                    self._ticket_index.refresh()
            except TriageError as error:
                refresh_error = error

            def execute_request(request: TicketRequest, write_result: WriteResult) -> None:
                if refresh_error:
                    raise refresh_error
                if not holds_lock(_get_lock_keys(request)):
                    raise WriteRejectedError("Another run is filing this.")
                if isinstance(request, IssueRequest):
                    self._create_issue(request, write_result)
                elif isinstance(request, CommentRequest):
                    self._post_comment(request, write_result)
                else:
                    self._reopen_ticket(request, write_result)
                write_result.status = "staged" if self._staged else "filed"

            yield execute_request

    def append_to_body(self, reference: str, text: str) -> None:
        """Append the paragraph `text` to a ticket that sweny filed. A user's ticket is never edited."""
        indexed_ticket = self._ticket_index.entries.get(reference)
        if self._staged or indexed_ticket is None or indexed_ticket.filed_at is None:
            return
        # refetched, so that no edit made during this run is overwritten
        ticket = self._tracker.get_ticket(reference)
        paragraph = self._sanitizer.sanitize_body(text)
        if ticket and _strip_markup(paragraph) not in _strip_markup(ticket.body):
            body, footer = split_footer(ticket.body)
            self._tracker.update_body(reference, f"{body.rstrip()}\n\n{paragraph}\n\n{footer}")

    def _create_issue(self, request: IssueRequest, write_result: WriteResult) -> None:
        keys = write_result.fingerprints = _get_issue_keys(request)
        write_result.title = self._sanitizer.sanitize_title(request.title)
        if existing := self._find_existing_ticket(keys, request.occurrence):
            write_result.identifier = existing.id
            write_result.url = existing.url
            if not self._staged:
                self._ticket_index.record_match(keys, existing)
            raise WriteRejectedError(f"It is already filed as {existing.id}.")
        owners = self._router.find_owners(request.service, request.paths)
        write_result.owners = list(owners.names)
        marker = Marker("incident" if request.incident else "bug", keys)
        body = self._format_body(request.body, marker, mention=self._router.format_ticket_mention(owners))
        if self._staged:
            write_result.identifier = f"STAGED-{len(self.filed) + 1}"
            write_result.body = body
            self.filed[write_result.identifier] = Ticket(write_result.identifier, "", write_result.title, body)
            self._previews |= dict.fromkeys(keys, self.filed[write_result.identifier])
            return
        labels = tuple(dict.fromkeys((*self._labels, *request.labels)))
        key = compute_digest(*sorted(keys), *self._ticket_index.list_previous_owners(keys))
        new_ticket = NewTicket(write_result.title, body, key, request.severity, labels, service=request.service)
        ticket = write_idempotently(
            lambda: self._tracker.create_ticket(new_ticket),
            lambda: self._refresh_and_find_ticket(keys, request.occurrence),
        )
        write_result.identifier = ticket.id
        write_result.url = ticket.url
        self.filed[ticket.id] = replace(ticket, body=body, trusted=True)
        self._ticket_index.ingest_changes(Changes([self.filed[ticket.id]]))
        self._ticket_index.record_match(keys[MAX_KEYS:], ticket)
        self._ticket_index.change_ticket(
            ticket.id, lambda indexed_ticket: setattr(indexed_ticket, "severity", request.severity)
        )
        self._record_occurrence(ticket.id, keys, request.occurrence)
        if request.case and request.case.pending_notifications:
            write_result.notification_ticket = ticket.id
        self._router.assign_ticket(ticket.id, owners)

    def _post_comment(self, request: CommentRequest, write_result: WriteResult) -> None:
        ticket = self._resolve_target(request.ticket, write_result)
        markers = _build_comment_markers(request, ticket)
        marker = markers[0]
        write_result.fingerprints = request.keys
        if ticket.locked:
            raise WriteRejectedError(f"{ticket.id} is locked.")
        if marker.kind == "seen":
            self._reject_if_ignored(ticket)
        if request.reports_reopening and ticket.id not in self._reopened:
            raise WriteRejectedError(f"This run did not reopen {ticket.id}.")
        if self._is_duplicate_comment(ticket, marker):
            # the run that posted it may have been killed before it saved
            self._update_case_stage(ticket.id, request)
            raise WriteRejectedError(f"Skipped a duplicate comment on {ticket.id}.")
        body = self._format_body(request.body, *markers)
        # first, as the comment marks the request complete
        self._replace_in_body(ticket.id, request, write_result)
        if self._staged:
            write_result.body = body
            self._update_case_stage(ticket.id, request)
            return
        since = now() - _CLOCK_SKEW

        def find_posted_comment() -> Comment | None:
            recent = [comment for comment in self._tracker.list_comments(ticket.id) if comment.created_at >= since]
            return next((comment for comment in recent if comment.trusted and str(marker) in comment.body), None)

        comment = write_idempotently(lambda: self._tracker.add_comment(ticket.id, body), find_posted_comment)
        write_result.url = comment.url or ticket.url
        self._ticket_index.ingest_changes(
            Changes([ticket], [replace(comment, ticket=ticket.id, body=body, trusted=True)])
        )
        self._record_occurrence(ticket.id, request.keys, request.occurrence)
        self._update_case_stage(ticket.id, request)
        if request.notification:
            self._ticket_index.enqueue_notification(ticket.id, request.notification)

    def _reject_if_ignored(self, ticket: Ticket) -> None:
        if is_ignored(self._ticket_index.entries.get(ticket.id, IndexedTicket()), now()):
            raise WriteRejectedError(f"{ticket.id} is ignored at a user's request.")

    def _replace_in_body(self, reference: str, request: CommentRequest, write_result: WriteResult) -> None:
        """Apply `request.replacements` to the ticket's body. Skip a passage that a user has since edited."""
        indexed_ticket = self._ticket_index.entries.get(reference)
        if not (request.replacements and indexed_ticket and indexed_ticket.filed_at):
            return
        ticket = self._tracker.get_ticket(reference)
        if ticket is None:
            return
        old_body = new_body = ticket.body.replace("\r\n", "\n")
        for replacement in request.replacements:
            new_body = new_body.replace(
                f"\n{replacement.old}", f"\n{self._sanitizer.sanitize_body(replacement.new)}", 1
            )
        if self._staged:
            lines = difflib.unified_diff(old_body.split("\n"), new_body.split("\n"), reference, reference, lineterm="")
            write_result.diff = self._sanitizer.redact("\n".join(lines))
        elif new_body != old_body:
            self._tracker.update_body(reference, new_body)

    def _update_case_stage(self, ticket: str, request: CommentRequest) -> None:
        indexed_ticket = self._ticket_index.entries.get(ticket)
        if indexed_ticket and indexed_ticket.case and not is_stage_changed_by(indexed_ticket.case, request.events):
            return  # there are no events, or a concurrent run has applied them
        for event in request.events:
            self._ticket_index.apply_event(ticket, event)

    def _reopen_ticket(self, request: ReopenRequest, write_result: WriteResult) -> None:
        ticket = self._resolve_target(request.ticket, write_result)
        if ticket.state == "open" or ticket.id in self._reopened:
            raise WriteRejectedError(f"{ticket.id} is open already.")
        if ticket.state == "dismissed":
            raise WriteRejectedError(f"{ticket.id} was closed as not planned or as a duplicate, so it stays closed.")
        self._reject_if_ignored(ticket)
        in_grace_period = ticket.state == "fixed" and ticket.closed_at and now() < ticket.closed_at + self._reopen_grace
        if in_grace_period and not request.recurred:
            raise WriteRejectedError(f"The fix for {ticket.id} may not be deployed yet (reopen-grace).")
        if not self._staged:
            self._tracker.reopen(ticket.id)
            self._ticket_index.ingest_changes(Changes([replace(ticket, state="open", closed_at=None)]))
            if request.recurred:
                self._ticket_index.enqueue_notification(ticket.id, "issue_state", request.job_keys)
                write_result.notification_ticket = ticket.id
        self._reopened.add(ticket.id)

    def _resolve_target(self, reference: str, write_result: WriteResult) -> Ticket:
        ticket = self.get_ticket(reference)
        write_result.identifier = ticket.id
        write_result.url = ticket.url
        write_result.title = self._sanitizer.sanitize_title(ticket.title)
        return replace(ticket, state="open", closed_at=None) if ticket.id in self._reopened else ticket

    def _find_existing_ticket(self, keys: Collection[str], occurrence: Occurrence | None) -> Ticket | None:
        if previewed := next((self._previews[key] for key in keys if key in self._previews), None):
            return previewed
        last_seen = occurrence.last_seen if occurrence else None
        while ticket_id := self._ticket_index.find_by_keys(keys, last_seen):
            if ticket := self._ticket_index.fetch_ticket(ticket_id):  # fetching drops a deleted ticket from the index
                return replace(ticket, id=ticket_id)
        return None

    def _refresh_and_find_ticket(self, keys: Collection[str], occurrence: Occurrence | None) -> Ticket | None:
        self._ticket_index.refresh()
        return self._find_existing_ticket(keys, occurrence)

    def _is_duplicate_comment(self, ticket: Ticket, marker: Marker) -> bool:
        if marker.kind == "note":
            previous_comments = self._tracker.list_comments(ticket.id) if ticket.url else []
            return any(comment.trusted and str(marker) in comment.body for comment in previous_comments)
        indexed_ticket = self._ticket_index.entries.get(ticket.id, IndexedTicket())
        has_new_information = (
            marker.kind == "drop" or ticket.id in self._reopened or not indexed_ticket.keys.issuperset(marker.keys)
        )
        return not (has_new_information or is_plus_one_due(indexed_ticket, now()))

    def _format_body(self, body: str, *markers: Marker, mention: str = "") -> str:
        footers = [marker.format_footer(hidden=self._tracker.hides_html_comments) for marker in markers]
        return self._sanitizer.sanitize_body(body) + mention + "".join(footers)

    def _record_occurrence(self, ticket: str, keys: Collection[str], occurrence: Occurrence | None) -> None:
        if occurrence:
            self._ticket_index.record_occurrence(ticket, occurrence.count, occurrence.last_seen)
        group_state.clear_attempts(self._ticket_index.memory, keys)


def _get_issue_keys(request: IssueRequest) -> tuple[str, ...]:
    return request.keys or (compute_title_key(request.title),)


def _get_lock_keys(request: TicketRequest) -> tuple[str, ...]:
    return (
        _get_issue_keys(request) if isinstance(request, IssueRequest) else (compute_digest("ticket", request.ticket),)
    )


def _build_comment_markers(request: CommentRequest, ticket: Ticket) -> list[Marker]:
    """Build the comment's markers. The first is the one used to detect a duplicate."""
    markers = [Marker("note", (request.idempotency_key,))] if request.idempotency_key else []
    if request.keys:
        markers.append(Marker("drop" if request.unlink else "seen", request.keys[:MAX_KEYS]))
    if markers:
        return markers
    # a model's +1 has the same rate limit as a built-in one
    if request.body.lstrip("*# ").startswith("+1"):
        return [Marker("seen", (compute_digest("+1", ticket.id),))]
    return [Marker("note", (compute_digest(request.body),))]


def _strip_markup(markdown: str) -> str:
    """Remove the whitespace, escapes, emphasis and bullets that a tracker may rewrite."""
    return re.sub(r"(?m)^[ \t]*[-+] |[\s\\*_]", "", markdown)
