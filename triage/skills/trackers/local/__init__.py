"""Tickets and pull requests as files in the output directory."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

from triage.domain.clock import now, to_iso
from triage.domain.reviews import CodeOwnersFormat
from triage.domain.text import pluralize, to_single_line
from triage.domain.tickets import (
    Author,
    BoardState,
    Changes,
    Comment,
    Commit,
    Deploy,
    NewPullRequest,
    NewTicket,
    PullRequest,
    Repository,
    Ticket,
    TicketState,
)
from triage.errors import ServiceError
from triage.git.repository import Checkout
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.trackers.local.records import LocalRecord, RecordDirectory
from triage.skills.trackers.text import has_marker, is_duplicate_name, sanitize_terms
from triage.skills.trackers.tools import build_ticket_tools

TICKET_STATES: dict[str, TicketState] = {
    "open": "open",
    "closed": "closed",
    "done": "closed",
    "fixed": "fixed",
    "dismissed": "dismissed",
    "not planned": "dismissed",
    "wontfix": "dismissed",
    "duplicate": "dismissed",
}
PULL_REQUEST_STATES: dict[str, Literal["open", "merged", "closed"]] = {
    "open": "open",
    "merged": "merged",
    "closed": "closed",
}
# A body line that matches this heading is stored with an extra leading backslash, so it remains in that body.
_HEADING = r"## Comment at ([0-9]{4}-\S+)[ \t]*$"


class LocalTracker:
    destination = "local"
    hides_html_comments = True

    def __init__(self, directory: RecordDirectory) -> None:
        self._directory = directory

    def is_public(self) -> bool:
        return False

    def list_changes(self, since: datetime | None) -> Changes:
        """List all tickets and comments, since a restored or copied file can have any modification time."""
        records = self._directory.list_records()
        comments = [comment for record in records for comment in _parse_comments(record)]
        return Changes(list(map(_parse_ticket, records)), comments)

    def search(self, terms: Sequence[str], limit: int = 5) -> list[Ticket]:
        def matches_terms(ticket: Ticket) -> bool:
            text = f"{ticket.title}\n{ticket.body}".casefold()
            return all(term.casefold() in text for term in search_terms)

        search_terms = sanitize_terms(terms)
        if not search_terms:
            return []
        newest_first = map(_parse_ticket, reversed(self._directory.list_records()))
        return list(filter(matches_terms, newest_first))[:limit]

    def get_ticket(self, reference: str, *, existed: bool = False) -> Ticket | None:
        record = self._directory.find_record(reference)
        return _parse_ticket(record) if record else None

    def find_original(self, duplicate: str) -> str | None:
        return _require_record(self._directory, duplicate).get_text("duplicate_of") or None

    def list_comments(self, ticket: str) -> list[Comment]:
        return _parse_comments(_require_record(self._directory, ticket))

    def create_ticket(self, new: NewTicket) -> Ticket:
        fields = {
            "title": to_single_line(new.title, 256),
            "state": "open",
            "severity": new.severity,
            "labels": new.labels,
        }
        return _parse_ticket(
            self._directory.add_record(fields | {"created": to_iso(now())}, _escape_headings(new.body))
        )

    def add_comment(self, ticket: str, body: str) -> Comment:
        with self._directory.acquire_lock():
            record, timestamp = _require_record(self._directory, ticket), to_iso(now())
            record.save(_get_closed_field(record), f"\n## Comment at {timestamp}\n\n{_escape_headings(body)}\n")
            return self.list_comments(ticket)[-1]

    def reopen(self, ticket: str) -> None:
        with self._directory.acquire_lock():
            _require_record(self._directory, ticket).save({"state": "open", "closed": None})

    def set_board_state(self, ticket: str, board_state: BoardState) -> None:
        """Do nothing: local tickets have no board state."""

    def reset_board_state(self, ticket: str) -> None:
        """Do nothing: local tickets have no board state."""

    def update_body(self, ticket: str, body: str) -> None:
        with self._directory.acquire_lock():
            record = _require_record(self._directory, ticket)
            first_comment = re.search(rf"(?m)^{_HEADING}", record.body)
            comments = f"\n\n{record.body[first_comment.start() :]}" if first_comment else ""
            replace(record, body=_escape_headings(body) + comments).save(_get_closed_field(record))

    def can_run_commands(self, author: Author) -> bool:
        """Return True: anyone who can edit the files is a maintainer."""
        return True

    def assign(self, ticket: str, names: Sequence[str]) -> list[str]:
        """Assign nobody: the local tracker has no accounts."""
        return []


class LocalCodeHost:
    """A code host that leaves each fix on a branch of the checkout. Callers read its history with git."""

    can_push = False
    code_owners_format = CodeOwnersFormat(
        (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS"), has_sections=True
    )
    reviews = None
    signer = None

    def __init__(self, directory: RecordDirectory, context: SkillContext) -> None:
        self._directory = directory
        self._context = context

    def get_repository(self) -> Repository:
        return Repository(self._context.root.absolute().name, None)

    def get_git_credential(self) -> None:
        return None

    def get_git_identity(self) -> None:
        return None

    def list_commits(self, *, path: str | None = None, until: datetime | None = None, limit: int = 10) -> list[Commit]:
        return []

    def list_deploys(self, limit: int = 10) -> list[Deploy]:
        return []

    def list_merged_pull_requests(self, limit: int = 10) -> list[PullRequest]:
        return [
            pull_request
            for pull_request in map(self._load_pull_request, reversed(self._directory.list_records()))
            if pull_request.state == "merged"
        ][:limit]

    def contains_commit(self, release: str, commit: str) -> bool:
        return self._checkout is not None and self._checkout.contains_commit(release, commit)

    def list_pull_requests(self, branch: str | None = None) -> list[PullRequest]:
        records = self._directory.list_records()
        if branch:
            return [self._load_pull_request(record) for record in records if record.get_text("branch") == branch]
        pull_requests = [
            self._load_pull_request(record) for record in records if record.get_state(PULL_REQUEST_STATES) == "open"
        ]
        return [pull_request for pull_request in pull_requests if pull_request.state == "open"]

    def get_pull_request(self, pull_request_id: str) -> PullRequest | None:
        record = self._directory.find_record(pull_request_id)
        return self._load_pull_request(record) if record else None

    def get_branch_head(self, branch: str) -> str | None:
        return self._checkout.resolve_commit(f"refs/heads/{branch}") if self._checkout else None

    def open_pull_request(self, new: NewPullRequest) -> PullRequest:
        fields = {"title": to_single_line(new.title, 256), "state": "open", "branch": new.branch, "base": new.base}
        details = {"draft": new.draft, "labels": new.labels, "created": to_iso(now())}
        return _parse_pull_request(self._directory.add_record(fields | details, new.body))

    def get_auto_merge_blocker(self) -> None:
        return None

    def enable_auto_merge(self, pull_request: PullRequest) -> None:
        raise ServiceError(f"A local pull request cannot be auto-merged: run git merge {pull_request.branch}.")

    def get_file_url(self, commit: str, path: str, line: int | None = None) -> None:
        return None

    def get_commit_url(self, commit: str) -> None:
        return None

    @cached_property
    def _checkout(self) -> Checkout | None:
        return Checkout.find(self._context.root, self._context.deadline, self._context.redact)

    def _load_pull_request(self, record: LocalRecord) -> PullRequest:
        """Parse `record`. The PR counts as merged once its base contains its branch, even if the file is unchanged."""
        pull_request = _parse_pull_request(record)
        if pull_request.state == "closed" or pull_request.merge_commit:
            return pull_request
        head = self.get_branch_head(pull_request.branch)
        if not (head and self.contains_commit(f"refs/heads/{pull_request.base}", head)):
            return pull_request
        # git records no time for a fast-forward, so use the time of detection.
        return replace(pull_request, state="merged", merge_commit=head, merged_at=pull_request.merged_at or now())


def _require_record(directory: RecordDirectory, reference: str) -> LocalRecord:
    record = directory.find_record(reference)
    if record is None:
        raise ServiceError(f"There is no {reference} in {directory.path}.", 404)
    return record


def _get_closed_field(record: LocalRecord) -> dict[str, str | None]:
    """Return the `closed` field to save with any edit. Users rarely set it, so it defaults to the file's mtime."""
    closed_at = _parse_ticket(record).closed_at
    if closed_at:
        return {"closed": to_iso(closed_at)}
    return {"closed": None} if record.get_text("closed") else {}


def _escape_headings(body: str) -> str:
    return re.sub(rf"(?m)^(?=\\*{_HEADING})", r"\\", re.sub(r"\r\n?", "\n", body))


def _split_sections(record: LocalRecord) -> list[str]:
    """Return the ticket's body, followed by the timestamp and body of each comment."""
    parts = re.split(rf"(?m)^{_HEADING}", record.body)
    return [re.sub(rf"(?m)^\\(?=\\*{_HEADING})", "", part).strip("\n") for part in parts]


def _parse_ticket(record: LocalRecord) -> Ticket:
    state, created, closed = record.get_state(TICKET_STATES), record.get_text("created"), record.get_text("closed")
    closed_at = record.parse_time(closed) if closed else record.saved_at
    return Ticket(
        record.id,
        record.path.as_uri(),
        record.get_text("title"),
        _split_sections(record)[0],
        state,
        created_at=record.parse_time(created) if created else None,
        closed_at=None if state == "open" else closed_at,
        fix_commit=record.get_text("fix_commit") or None,
        labels=record.get_labels(),
        is_duplicate=is_duplicate_name(record.get_text("state")),
    )


def _parse_comments(record: LocalRecord) -> list[Comment]:
    parts = _split_sections(record)
    comments: list[Comment] = []
    for timestamp, body in zip(parts[1::2], parts[2::2], strict=True):
        created_at = record.parse_time(timestamp)
        # An ID based on the timestamp stays stable when another comment is removed.
        simultaneous = [comment for comment in comments if comment.created_at == created_at]
        identifier = f"{to_iso(created_at)}/{len(simultaneous) + 1}"
        url = record.path.as_uri()
        comments.append(Comment(record.id, body, created_at, url, id=identifier, is_bot_authored=has_marker(body)))
    return comments


def _parse_pull_request(record: LocalRecord) -> PullRequest:
    state = record.get_state(PULL_REQUEST_STATES)
    return PullRequest(
        record.id,
        record.path.as_uri(),
        record.get_text("title"),
        record.get_text("branch"),
        state,
        draft=record.fields.get("draft") is True,
        merged_at=record.saved_at if state == "merged" else None,
        body=record.body,
        merge_commit=record.get_text("merge_commit") or None,
        base=record.get_text("base"),
    )


def build_write_probe(path: Path) -> Probe:
    def probe_write() -> str:
        nearest = next(directory for directory in (path, *path.parents) if directory.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise ServiceError(f"{nearest} is not a writable directory: set output-dir.")
        return str(path)

    return Probe("write files", probe_write)


def connect(context: SkillContext) -> Connection:
    output_directory = context.output_dir.absolute()
    tracker = LocalTracker(RecordDirectory(output_directory / "issues", "LOCAL-"))
    code = LocalCodeHost(RecordDirectory(output_directory / "prs", "pr-"), context)
    probes = [build_write_probe(output_directory)]
    if "tracker" in context.roles:
        probes.append(Probe("read tickets", lambda: pluralize(len(tracker.list_changes(None).tickets), "ticket")))
    tools = build_ticket_tools("local", tracker) if "tracker" in context.roles else ()
    return Connection(tracker=tracker, code_host=code, tools=tools, probes=tuple(probes))


SKILL = Skill(
    "local",
    "Local files",
    (),
    {},
    connect,
    required_options_if_named={"tracker": ((),), "code_host": ((),)},
    aliases=("file",),
    is_local=True,
)
