"""Jira as the tracker, for the main project and those in the service map."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache
from itertools import islice

from triage.domain.clock import from_iso, now
from triage.domain.tickets import Author, BoardState, Changes, Comment, NewTicket, Ticket, TicketState
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.skills.trackers.jira.create_screen import JiraForm
from triage.skills.trackers.jira.project import JiraProject
from triage.skills.trackers.responses import guard_write_response, parse_optional_time, translate_method_errors
from triage.skills.trackers.text import has_marker, is_dismissal, is_duplicate_name, sanitize_terms

MARKER_CANDIDATES_JQL = '(text ~ "sweny*" OR labels = sweny OR creator = currentUser())'


@translate_method_errors("Jira")
class JiraIssues:
    hides_html_comments = False

    def __init__(self, form: JiraForm, service_forms: Mapping[str, JiraForm], states: Mapping[BoardState, str]) -> None:
        self._form = form
        self._service_forms = service_forms  # by the service's name
        self._states = states
        self._client = form.project.client
        self._api = self._client.api
        self._projects = list({item.project.key: item.project for item in (form, *service_forms.values())}.values())
        self._is_member = cache(lambda author: any(project.has_member(author) for project in self._projects))
        self.destination = f"jira:{form.project.key}"

    def is_public(self) -> bool:
        return any(self._client.has_anonymous_results(project.clause) for project in self._projects)

    def list_changes(self, since: datetime | None) -> Changes:
        condition = MARKER_CANDIDATES_JQL
        if since:
            # A relative time, because JQL reads dates in the account's own time zone.
            minutes = max(1, math.ceil((now() - since).total_seconds() / 60))
            condition = f'updated >= "-{minutes}m"'
        unindexed = [issue for project in self._projects for issue in project.iter_unindexed_issues()]
        results = self._client.search(f"{self._projects_clause} AND {condition} ORDER BY created ASC")
        issues = {issue["key"]: issue for issue in (*results, *unindexed)}.values()
        return Changes(
            list(map(self._parse_ticket, issues)), [item for issue in issues for item in self._list_all_comments(issue)]
        )

    def search(self, terms: Sequence[str], limit: int = 5) -> list[Ticket]:
        clauses = " AND ".join(f'text ~ "\\"{term}\\""' for term in sanitize_terms(terms))
        if not clauses:
            return []
        results = self._client.search(f"{self._projects_clause} AND {clauses} ORDER BY updated DESC", page_size=limit)
        return list(map(self._parse_ticket, islice(results, limit)))

    def get_ticket(self, reference: str, *, existed: bool = False) -> Ticket | None:
        key = self._parse_key(reference.strip())
        issue = self._client.get_issue(key) if key else None
        if key is None or issue is None:
            return None
        ticket = self._parse_ticket(issue)
        if not self._find_project(ticket.id):
            was_in_scope = existed or self._find_project(key)
            return replace(ticket, id=key, state="moved") if was_in_scope else None
        if ticket.state == "closed" and self._has_fix(ticket.id):
            return replace(ticket, state="fixed")
        return ticket

    def find_original(self, duplicate: str) -> str | None:
        """Follow the outward link, "duplicates". An inward one, "is duplicated by", points to another duplicate."""
        issue = self._client.get_issue(duplicate, "issuelinks")
        original_keys: list[str] = []
        for link in issue["fields"].get("issuelinks", ()) if issue else ():
            if "outwardIssue" in link and link["type"]["name"].lower().startswith("duplicate"):
                original_keys.append(link["outwardIssue"]["key"])
        return original_keys[0] if len(original_keys) == 1 else None  # several links identify no original

    def list_comments(self, ticket: str) -> list[Comment]:
        results = self._client.iter_items(f"/issue/{ticket}/comment", "comments")
        return [self._parse_comment(ticket, comment) for comment in results]

    def create_ticket(self, new: NewTicket) -> Ticket:
        fields = self._service_forms.get(new.service or "", self._form).build_fields(new)
        with guard_write_response("Jira"):
            key = self._api.request("POST", "/issue", json={"fields": fields}).json()["key"]
        labels = tuple(fields.get("labels", ()))
        return Ticket(key, self._get_url(key), fields["summary"], new.body, created_at=now(), labels=labels)

    def add_comment(self, ticket: str, body: str) -> Comment:
        self._client.check_authenticated()  # before the write, since parsing the response needs the account
        with guard_write_response("Jira"):
            response = self._api.request(
                "POST", f"/issue/{ticket}/comment", json={"body": self._client.encode_text(body)}
            )
            return self._parse_comment(ticket, response.json())

    def reopen(self, ticket: str) -> None:
        transitions = self._list_transitions(ticket)
        self._apply_transition(
            ticket,
            _filter_transitions("new", transitions) or _filter_transitions("indeterminate", transitions),
            "an open status",
        )

    def set_board_state(self, ticket: str, board_state: BoardState) -> None:
        status_name = self._states.get(board_state)
        if status_name is None:
            return
        transitions = [
            transition
            for transition in self._list_transitions(ticket)
            if transition["to"]["name"].lower() == status_name.lower()
        ]
        if transitions or self._get_status(ticket) != status_name.lower():
            self._apply_transition(ticket, transitions, repr(status_name))

    def reset_board_state(self, ticket: str) -> None:
        if self._states and self._get_status(ticket) in [name.lower() for name in self._states.values()]:
            self._apply_transition(
                ticket, _filter_transitions("new", self._list_transitions(ticket)), "a status that is not in progress"
            )

    def update_body(self, ticket: str, body: str) -> None:
        self._api.request("PUT", f"/issue/{ticket}", json={"fields": {"description": self._client.encode_text(body)}})

    def can_run_commands(self, author: Author) -> bool:
        return bool(author.id) and not author.bot and self._is_member(author)

    def assign(self, ticket: str, names: Sequence[str]) -> list[str]:
        """Assign the first of `names` that is a member's email address or name. An issue has one assignee."""
        project = self._find_project(ticket) or self._form.project
        assignee = self._client.parse_author(self._get_field(ticket, "assignee"))
        for name in names:
            user = project.find_member(name)
            if user and not assignee.id:
                self._api.request("PUT", f"/issue/{ticket}/assignee", json={self._client.user_field: user})
                return [name]
            if user == assignee.id:
                return [name]
        return []

    @property
    def _projects_clause(self) -> str:
        clause = " OR ".join(project.clause for project in self._projects)
        return f"({clause})" if len(self._projects) > 1 else clause

    def _find_project(self, key: str) -> JiraProject | None:
        return next((project for project in self._projects if project.contains_issue(key)), None)

    def _parse_key(self, reference: str) -> str | None:
        """Parse an issue key from "7", "OPS-7" or an issue URL."""
        if number := re.fullmatch(r"#?([0-9]+)", reference):
            return f"{self._form.project.key}-{number[1]}"
        browse = re.escape(f"{self._client.site}/browse/")
        key = re.fullmatch(rf"(?i)(?:{browse})?(\w+-[0-9]+)(?:[/?#]\S*)?", reference)
        return key[1].upper() if key else None

    def _get_field(self, ticket: str, name: str) -> Json | None:
        issue = self._client.get_issue(ticket, name)
        return issue["fields"].get(name) if issue else None

    def _get_status(self, ticket: str) -> str | None:
        status = self._get_field(ticket, "status")
        return status["name"].lower() if status else None

    def _has_fix(self, key: str) -> bool:
        """Return whether the issue has pull requests and none is open. Requires Jira's code host integration."""
        field = "development[pullrequests]"
        return self._client.has_results(f'key = "{key}" AND {field}.all > 0 AND {field}.open = 0')

    def _list_all_comments(self, issue: Json) -> list[Comment]:
        embedded = issue["fields"]["comment"]
        if len(embedded["comments"]) < embedded["total"]:
            return self.list_comments(issue["key"])
        return [self._parse_comment(issue["key"], comment) for comment in embedded["comments"]]

    def _list_transitions(self, ticket: str) -> list[Json]:
        return list(self._api.get(f"/issue/{ticket}/transitions")["transitions"])

    def _apply_transition(self, ticket: str, transitions: Sequence[Json], target: str) -> None:
        if not transitions:
            raise ServiceError(f"The Jira account has no workflow transition for {ticket} to {target}.")
        self._api.request("POST", f"/issue/{ticket}/transitions", json={"transition": {"id": transitions[0]["id"]}})

    def _get_url(self, key: str) -> str:
        return f"{self._client.site}/browse/{key}"

    def _is_trusted(self, user: Json | None) -> bool:
        """Return whether `user` is trusted. Service desk customers, apps and anonymous users are not."""
        if user is None:
            return False
        author = self._client.parse_author(user)
        if user.get("accountType") == "atlassian" or self._client.is_own_account(author):
            return True
        return "accountType" not in user and self._is_member(author)  # Data Center has no account types

    def _get_state(self, issue: Json) -> TicketState:
        fields = issue["fields"]
        if fields["status"]["statusCategory"]["key"] != "done":
            return "open"
        reasons = _get_closing_reasons(fields)
        if not any(map(is_dismissal, reasons)):
            return "closed"
        if any(map(is_duplicate_name, reasons)) or not self._get_closer(issue["key"]).bot:
            return "dismissed"
        return "closed"  # an automation rule closed it, which is not a maintainer's decision

    def _get_closer(self, key: str) -> Author:
        """Return the account that last changed the issue's status or resolution."""
        issue = self._client.get_issue(key, "status", expand="changelog") or {}
        status_changes = []
        for change in issue.get("changelog", {}).get("histories", ()):
            if any(item["field"] in ("status", "resolution") for item in change["items"]):
                status_changes.append(change)
        latest = max(status_changes, key=lambda change: from_iso(change["created"]), default=None)
        return self._client.parse_author(latest.get("author") if latest else None)

    def _parse_ticket(self, issue: Json) -> Ticket:
        fields, state = issue["fields"], self._get_state(issue)
        closed_at = parse_optional_time(fields.get("resolutiondate") or fields.get("statuscategorychangedate"))
        return Ticket(
            issue["key"],
            self._get_url(issue["key"]),
            fields["summary"],
            self._client.decode_text(fields.get("description")),
            state,
            created_at=from_iso(fields["created"]),
            closed_at=None if state == "open" else closed_at,
            trusted=self._is_trusted(fields.get("creator")),
            labels=tuple(fields.get("labels", ())),
            is_duplicate=any(map(is_duplicate_name, _get_closing_reasons(fields))),
        )

    def _parse_comment(self, ticket: str, comment: Json) -> Comment:
        body, author = self._client.decode_text(comment["body"]), self._client.parse_author(comment.get("author"))
        return Comment(
            ticket,
            body,
            from_iso(comment["created"]),
            f"{self._get_url(ticket)}?focusedCommentId={comment['id']}",
            self._is_trusted(comment.get("author")),
            id=str(comment["id"]),
            author=author,
            is_bot_authored=has_marker(body) and self._client.is_own_account(author),
            edited=comment.get("updated", comment["created"]) != comment["created"],
        )


def _get_closing_reasons(fields: Json) -> list[str]:
    return [fields["status"]["name"], (fields.get("resolution") or {}).get("name", "")]


def _filter_transitions(category: str, transitions: Sequence[Json]) -> list[Json]:
    return [transition for transition in transitions if transition["to"]["statusCategory"]["key"] == category]
