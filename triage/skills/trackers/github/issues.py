"""GitHub Issues as the tracker."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice

from triage.domain.clock import from_iso
from triage.domain.text import shorten
from triage.domain.tickets import Author, BoardState, Changes, Comment, NewTicket, Ticket, TicketState
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.http import UNAVAILABLE_STATUSES
from triage.skills.trackers.github.authors import GitHubAuthors, get_label_names, parse_author, parse_created_comment
from triage.skills.trackers.github.changes import is_pull_request_item, list_changes
from triage.skills.trackers.github.client import GitHubClient
from triage.skills.trackers.github.edits import load_edit_times
from triage.skills.trackers.responses import (
    PAGE_SIZE,
    guard_write_response,
    parse_optional_time,
    translate_method_errors,
)
from triage.skills.trackers.text import parse_id_number, parse_reference_number, quote_terms, sanitize_terms

_CLOSING_LAG = timedelta(hours=1)
# The REST API does not report which pull request closed an issue.
CLOSER_QUERY = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) {
    timelineItems(last: 1, itemTypes: [CLOSED_EVENT]) { nodes { ... on ClosedEvent { closer {
      ... on Commit { oid }
      ... on PullRequest { mergeCommit { oid } }
    } } } }
  } }
}"""
# The REST API does not report a duplicate's original either.
ORIGINAL_QUERY = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) { duplicateOf { url } } }
}"""


@translate_method_errors("GitHub")
class GitHubIssues:
    hides_html_comments = True

    def __init__(self, client: GitHubClient, authors: GitHubAuthors, warn: Callable[[str], None]) -> None:
        self._client = client
        self._warn = warn
        self._authors = authors
        self._has_search = True
        self.destination = f"github:{client.name.lower()}"

    def is_public(self) -> bool:
        return not self._client.details["private"]

    def list_changes(self, since: datetime | None) -> Changes:
        self.check_enabled()  # disabled issues would return an empty list
        raw_changes = list_changes(self._client, since)
        return Changes(list(map(self._parse_ticket, raw_changes.issues)), self._parse_comments(raw_changes.comments))

    def get_open_titles(self) -> dict[str, str]:
        issues = self._client.iter_items("/issues", labels="sweny", state="open", sort="updated")
        return {f"#{issue['number']}": issue["title"] for issue in islice(issues, PAGE_SIZE)}

    def search(self, terms: Sequence[str], limit: int = 5) -> list[Ticket]:
        if not quote_terms(terms):
            return []
        try:
            if self._has_search:
                return list(
                    map(self._parse_ticket, self._client.search("issues", f"{quote_terms(terms)} is:issue", limit))
                )
        except ServiceError as error:
            if error.status not in (*UNAVAILABLE_STATUSES, 422):  # 422: a repository that the token may not search
                raise
            self._has_search = False
            self._warn(f"GitHub search is unavailable to this token ({error.status}), so all tickets were listed.")
        return list(map(self._parse_ticket, self._search_by_listing(terms, limit)))

    def get_ticket(self, reference: str, *, existed: bool = False) -> Ticket | None:
        client = self._client
        number = parse_reference_number(reference, f"{client.server}/{client.name}/issues/")
        if not number:
            return self._get_by_other_host_url(reference)
        response = client.api.request("GET", f"{client.path}/issues/{number}", allow=(404, 410))
        if response.status != 200:
            self.check_enabled()  # a token without repository access also gets 404
            if existed and response.status == 404:  # moved to an inaccessible repository; a deleted issue is 410
                return Ticket(f"#{number}", f"{client.server}/{client.name}/issues/{number}", "", "", "moved")
            return None
        issue = response.json()
        if is_pull_request_item(issue):
            return None
        ticket = self._parse_ticket(issue)
        if self._is_transferred(issue):
            return replace(ticket, id=f"#{number}", state="moved")
        if ticket.state == "closed":
            return self._resolve_fix(ticket, number)
        return ticket

    def find_original(self, duplicate: str) -> str | None:
        response = self._client.try_graphql(
            ORIGINAL_QUERY, **self._client.owner_and_name, number=parse_id_number(duplicate)
        )
        original = response and response["repository"]["issue"]["duplicateOf"]
        return original["url"] if original else None

    def list_comments(self, ticket: str) -> list[Comment]:
        return self._parse_comments(list(self._client.iter_items(f"/issues/{parse_id_number(ticket)}/comments")))

    def create_ticket(self, new: NewTicket) -> Ticket:
        repository = self._client.writer
        with guard_write_response("GitHub"):
            issue = repository.create_issue(shorten(new.title, 256), new.body, labels=list(new.labels))
            return _parse_ticket(issue.raw_data, trusted=True)

    def add_comment(self, ticket: str, body: str) -> Comment:
        issue = self._client.writer.get_issue(parse_id_number(ticket))
        with guard_write_response("GitHub"):
            return parse_created_comment(issue.create_comment(body).raw_data, ticket)

    def reopen(self, ticket: str) -> None:
        self._client.writer.get_issue(parse_id_number(ticket)).edit(state="open")

    def set_board_state(self, ticket: str, board_state: BoardState) -> None:
        """Do nothing: GitHub issues have no board state."""

    def reset_board_state(self, ticket: str) -> None:
        """Do nothing: GitHub issues have no board state."""

    def update_body(self, ticket: str, body: str) -> None:
        self._client.writer.get_issue(parse_id_number(ticket)).edit(body=body)

    def can_run_commands(self, author: Author) -> bool:
        return self._authors.can_write(author)

    def assign(self, ticket: str, names: Sequence[str]) -> list[str]:
        return self._client.add_assignees(parse_id_number(ticket), names)

    def check_enabled(self) -> None:
        if not self._client.details.get("has_issues", True):
            raise ServiceError(f"Issues are off in {self._client.name}: turn them on, or set issue-tracker-provider.")

    def _get_by_other_host_url(self, reference: str) -> Ticket | None:
        """Fetch an issue by a URL on another host. Behind an API proxy, only the response reveals the web URL."""
        prefix = re.match(rf"(?i)https?://[^/]+/{re.escape(self._client.name)}/issues/", reference.strip())
        if not prefix:
            return None
        number = parse_reference_number(reference, prefix[0])
        ticket = self.get_ticket(str(number)) if number else None
        if ticket and parse_reference_number(ticket.url, prefix[0]):
            return ticket
        return None

    def _is_transferred(self, issue: Json) -> bool:
        client = self._client
        repository_url = issue.get("repository_url", client.path).lower()
        if repository_url.endswith(client.path.lower()):
            return False
        return not repository_url.endswith(f"/repos/{client.current_name.lower()}")

    def _search_by_listing(self, raw_terms: Sequence[str], limit: int) -> list[Json]:
        lowercase_terms = [term.lower() for term in sanitize_terms(raw_terms)]

        def matches_terms(issue: Json) -> bool:
            text = f"{issue['title']} {issue.get('body') or ''}".lower()
            return all(term in text for term in lowercase_terms)

        return list(filter(matches_terms, self._all_issues))[:limit]

    @cached_property
    def _all_issues(self) -> list[Json]:
        return [issue for issue in self._client.iter_items("/issues", state="all") if not is_pull_request_item(issue)]

    def _resolve_fix(self, ticket: Ticket, number: int) -> Ticket:
        response = self._client.try_graphql(CLOSER_QUERY, **self._client.owner_and_name, number=number)
        if response is None:
            self._warn("GitHub GraphQL is unavailable, so only a merged PR that names a ticket counts as its fix.")
            pull_request = self._find_closing_pull_request(ticket)
            return (
                replace(ticket, state="fixed", fix_commit=pull_request.get("merge_commit_sha"))
                if pull_request
                else ticket
            )
        events = response["repository"]["issue"]["timelineItems"]["nodes"]
        closer = next((event["closer"] for event in events), None) or {}
        commit = (closer.get("mergeCommit") or closer).get("oid")
        return replace(ticket, state="fixed", fix_commit=commit) if commit else ticket

    def _find_closing_pull_request(self, ticket: Ticket) -> Json | None:
        """Return the PR that has a closing keyword for `ticket` and was merged when `ticket` closed."""
        closing_pattern = re.compile(rf"(?i)\b(fix|clos|resolv)\w*:? ({ticket.id}|{re.escape(ticket.url)})\b")
        for pull_request in self._recently_closed_prs:
            merged_at, closed_at = parse_optional_time(pull_request.get("merged_at")), ticket.closed_at
            if (
                merged_at
                and closed_at
                and abs(closed_at - merged_at) < _CLOSING_LAG
                and closing_pattern.search(pull_request.get("body") or "")
            ):
                return pull_request
        return None

    @cached_property
    def _recently_closed_prs(self) -> list[Json]:
        try:
            return list(
                islice(self._client.iter_items("/pulls", state="closed", sort="updated", direction="desc"), 100)
            )
        except ServiceError as error:
            if error.status not in UNAVAILABLE_STATUSES:
                raise
            return []

    def _parse_ticket(self, issue: Json) -> Ticket:
        return _parse_ticket(issue, self._authors.is_trusted(issue))

    def _parse_comments(self, items: Sequence[Json]) -> list[Comment]:
        # On a ticket, an edit matters only for a command, so no other comment costs a request.
        load_edit_times(self._client, [item for item in items if "/sweny" in (item.get("body") or "").lower()])
        return [self._authors.parse_comment(item, "#" + item["issue_url"].rpartition("/")[2]) for item in items]


def _parse_state(issue: Json) -> TicketState:
    if issue["state"] == "open":
        return "open"
    if issue.get("state_reason") == "duplicate":
        return "dismissed"
    # A stale bot also closes as "not planned", which is not a maintainer's decision.
    if issue.get("state_reason") == "not_planned" and not parse_author(issue.get("closed_by")).bot:
        return "dismissed"
    return "closed"


def _parse_ticket(issue: Json, trusted: bool) -> Ticket:
    return Ticket(
        f"#{issue['number']}",
        issue["html_url"],
        issue["title"],
        issue.get("body") or "",
        _parse_state(issue),
        created_at=from_iso(issue["created_at"]),
        closed_at=parse_optional_time(issue.get("closed_at")),
        locked=issue.get("locked", False),
        trusted=trusted,
        labels=get_label_names(issue),
        is_duplicate=issue.get("state_reason") == "duplicate",
    )
