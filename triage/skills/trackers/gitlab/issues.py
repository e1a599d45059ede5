"""GitLab's issues as the tracker."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from itertools import islice

from triage.domain.clock import from_iso, to_iso
from triage.domain.text import shorten
from triage.domain.tickets import Author, BoardState, Changes, Comment, NewTicket, Ticket, TicketState
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.skills.trackers.gitlab.client import GitLabClient
from triage.skills.trackers.gitlab.code import get_merge_commit
from triage.skills.trackers.gitlab.edits import find_unedited_note_ids
from triage.skills.trackers.gitlab.members import GitLabMembers, parse_author, parse_created_comment
from triage.skills.trackers.responses import (
    PAGE_SIZE,
    guard_write_response,
    parse_optional_time,
    translate_method_errors,
)
from triage.skills.trackers.text import (
    BOT_NAME,
    COMMAND_PREFIX,
    MARKER,
    is_dismissal,
    is_duplicate_name,
    parse_id_number,
    parse_reference_number,
    quote_terms,
)

PARALLEL_REQUESTS = 8


@translate_method_errors("GitLab")
class GitLabIssues:
    hides_html_comments = True

    def __init__(self, client: GitLabClient, members: GitLabMembers) -> None:
        self._client = client
        self._members = members
        self.destination = f"gitlab:{client.project.lower()}"

    def is_public(self) -> bool:
        return bool(self._client.details["visibility"] == "public")

    def list_changes(self, since: datetime | None) -> Changes:
        """List the changes. Notes can be listed only per issue, but a new note updates its issue."""
        self.check_enabled()
        order = {"order_by": "created_at", "sort": "asc", "updated_after": since and to_iso(since)}
        issues = list(self._client.iter_items("/issues", **order))
        commented_numbers = [issue["iid"] for issue in issues if issue["user_notes_count"]]
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            notes = [note for batch in pool.map(self._list_notes, commented_numbers) for note in batch]
        if since:
            notes = [note for note in notes if from_iso(note["updated_at"]) >= since]
        else:  # each author costs a request
            notes = [note for note in notes if BOT_NAME in note["body"].lower()]
            marked_numbers = {note["noteable_iid"] for note in notes}
            issues = [
                issue for issue in issues if issue["iid"] in marked_numbers or MARKER in (issue["description"] or "")
            ]
        return Changes(list(map(self._parse_ticket, issues)), self._parse_comments(notes))

    def get_open_titles(self) -> dict[str, str]:
        issues = self._client.iter_items("/issues", labels="sweny", state="opened", order_by="updated_at")
        return {f"#{issue['iid']}": issue["title"] for issue in islice(issues, PAGE_SIZE)}

    def search(self, terms: Sequence[str], limit: int = 5) -> list[Ticket]:
        if not quote_terms(terms):
            return []
        issues = self._client.iter_items("/issues", search=quote_terms(terms), per_page=limit)
        return list(map(self._parse_ticket, islice(issues, limit)))

    def get_ticket(self, reference: str, *, existed: bool = False) -> Ticket | None:
        """Fetch a ticket. A moved issue remains in the project as closed, so a missing issue was deleted."""
        client = self._client
        number = parse_reference_number(
            reference.replace("/-/work_items/", "/-/issues/"), f"{client.details['web_url']}/-/issues/"
        )
        issue = client.find_resource(f"/issues/{number}") if number else None
        if issue is None:
            return None
        ticket = self._parse_ticket(issue)
        if ticket.state != "closed":
            return ticket
        fixes = [
            merge_request
            for merge_request in client.iter_items(f"/issues/{number}/closed_by")
            if merge_request["state"] == "merged"
        ]
        if not fixes:
            return ticket
        latest = max(fixes, key=lambda merge_request: merge_request["merged_at"])
        return replace(ticket, state="fixed", fix_commit=get_merge_commit(latest))

    def find_original(self, duplicate: str) -> str | None:
        issue = self._client.find_resource(f"/issues/{parse_id_number(duplicate)}")
        project_url, _, number = _get_original_url(issue or {}).rpartition("/issues/")
        return f"#{number}" if project_url.endswith(f"/projects/{self._client.details['id']}") else None

    def list_comments(self, ticket: str) -> list[Comment]:
        return self._parse_comments(self._list_notes(parse_id_number(ticket)))

    def create_ticket(self, new: NewTicket) -> Ticket:
        fields = {"title": shorten(new.title, 255), "description": new.body, "labels": new.labels}
        with guard_write_response("GitLab"):
            return _parse_ticket(self._client.send_write("POST", "/issues", **fields), "open", trusted=True)

    def add_comment(self, ticket: str, body: str) -> Comment:
        issue_url = self._get_issue_url(parse_id_number(ticket))
        with guard_write_response("GitLab"):
            note = self._client.send_write("POST", f"/issues/{parse_id_number(ticket)}/notes", body=body)
            return parse_created_comment(note, ticket, issue_url)

    def reopen(self, ticket: str) -> None:
        if (
            self._client.send_write("PUT", f"/issues/{parse_id_number(ticket)}", state_event="reopen")["state"]
            != "opened"
        ):
            raise ServiceError(f"GitLab left {ticket} closed: gitlab-token needs the Reporter role or higher.")

    def set_board_state(self, ticket: str, board_state: BoardState) -> None:
        """Do nothing: GitLab's boards are based on labels, which the team manages."""

    def reset_board_state(self, ticket: str) -> None:
        """Do nothing, like `set_board_state`."""

    def update_body(self, ticket: str, body: str) -> None:
        self._client.send_write("PUT", f"/issues/{parse_id_number(ticket)}", description=body)

    def can_run_commands(self, author: Author) -> bool:
        return self._members.can_write(author)

    def assign(self, ticket: str, names: Sequence[str]) -> list[str]:
        return self._members.add_users(f"/issues/{parse_id_number(ticket)}", "assignee", names)

    def check_enabled(self) -> None:
        if self._client.details.get("issues_access_level") == "disabled":
            raise ServiceError(
                f"Issues are off in {self._client.project}: turn them on, or set issue-tracker-provider."
            )

    def _list_notes(self, number: int) -> list[Json]:
        return [note for note in self._client.iter_items(f"/issues/{number}/notes", sort="asc") if not note["system"]]

    def _get_issue_url(self, number: int) -> str:
        return f"{self._client.details['web_url']}/-/issues/{number}"

    def _parse_ticket(self, issue: Json) -> Ticket:
        return _parse_ticket(issue, self._get_state(issue), self._members.is_trusted(issue["author"]))

    def _parse_comments(self, notes: Sequence[Json]) -> list[Comment]:
        # On an issue, an edit matters only to a command.
        command_notes = [note for note in notes if COMMAND_PREFIX.search(note["body"])]
        unedited_ids = find_unedited_note_ids(self._client, command_notes)
        comments = []
        for note in notes:
            number = note["noteable_iid"]
            comments.append(self._members.parse_comment(note, f"#{number}", self._get_issue_url(number), unedited_ids))
        return comments

    def _get_state(self, issue: Json) -> TicketState:
        if issue["state"] == "opened":
            return "open"
        if issue.get("moved_to_id"):
            return "moved"
        if _get_original_url(issue):
            return "dismissed"
        # GitLab records no reason for closing, so teams use a label, often a scoped one such as "closed::duplicate".
        if not any(is_dismissal(label.rpartition("::")[2]) for label in issue["labels"]):
            return "closed"
        closer = parse_author(issue.get("closed_by"))
        if closer.id and self._members.is_bot(closer):
            return "closed"  # closure by a stale bot is not a maintainer's decision
        return "dismissed"


def _get_original_url(issue: Json) -> str:
    """Return the API URL of the issue that `issue` was closed as a duplicate of, or an empty string."""
    return issue.get("_links", {}).get("closed_as_duplicate_of") or ""


def _parse_ticket(issue: Json, state: TicketState, trusted: bool) -> Ticket:
    has_duplicate_label = any(is_duplicate_name(label.rpartition("::")[2]) for label in issue["labels"])
    return Ticket(
        f"#{issue['iid']}",
        issue["web_url"],
        issue["title"],
        issue["description"] or "",
        state,
        created_at=from_iso(issue["created_at"]),
        closed_at=parse_optional_time(issue["closed_at"]),
        locked=bool(issue["discussion_locked"]),
        trusted=trusted,
        labels=tuple(issue["labels"]),
        is_duplicate=has_duplicate_label or bool(_get_original_url(issue)),
    )
