"""Linear as the tracker, for the main team and those in the service map."""

import hashlib
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache
from itertools import count, islice

from triage.domain.clock import from_iso, now, to_iso
from triage.domain.text import shorten
from triage.domain.tickets import SEVERITIES, Author, BoardState, Changes, Comment, NewTicket, Ticket, TicketState
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.skills.trackers.linear.client import LinearClient
from triage.skills.trackers.linear.markdown import normalize_links
from triage.skills.trackers.linear.team import LinearTeam, is_uuid
from triage.skills.trackers.responses import parse_optional_time, translate_method_errors
from triage.skills.trackers.text import BOT_NAME, MARKER, has_marker, sanitize_terms

ISSUE_FIELDS = """id identifier url title description createdAt completedAt canceledAt autoClosedAt archivedAt trashed
  state { type } team { id } creator { id } externalUserCreator { id } labels(first: 20) { nodes { name } }"""
COMMENT_FIELDS = """id body url createdAt editedAt issue { identifier trashed }
  user { id displayName isMe app } externalUser { id } botActor { name }"""
UPDATE_MUTATION = (
    "mutation($id: String!, $input: IssueUpdateInput!) { issueUpdate(id: $id, input: $input) { success } }"
)
UNARCHIVE_MUTATION = "mutation($id: String!) { issueUnarchive(id: $id) { success } }"
IDEMPOTENCY_WINDOW = timedelta(hours=1)
AUTO_CLOSE_TOLERANCE = timedelta(minutes=1)

_REFERENCE = re.compile(
    r"""\#?(?P<number>[0-9]+)                                                 # 456
      | (?P<site>https?://\S+/issue/)? (?P<id>\w+-[0-9]+) (?:[/?\#]\S*)?     # https://linear.app/a/issue/ENG-456/b""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class BoardConfig:
    """The configured teams (by ID or key), labels and states (by ID or name)."""

    team: str | None  # None: the entire workspace, read-only
    labels: tuple[str, ...]
    states: Mapping[str, str]  # by "new" and each `BoardState`
    service_teams: Mapping[str, str]  # by the service's name


@translate_method_errors("Linear")
class LinearIssues:
    hides_html_comments = False

    def __init__(self, client: LinearClient, board: BoardConfig) -> None:
        self._client = client
        self._board = board
        self._get_user_teams = cache(self._fetch_user_teams)
        self._teams: dict[str, LinearTeam] = {}  # by configured ID or key; the main team first
        if board.team:
            self._teams[board.team] = LinearTeam(client, board.team, "linear-team-id", board.states)
            # A state's ID is specific to one team, but its name can exist in every team.
            by_name = {state_key: state for state_key, state in board.states.items() if not is_uuid(state)}
            for name in board.service_teams.values():
                self._teams.setdefault(name, LinearTeam(client, name, "linear-team in the service map", by_name))
        self.destination = f"linear:{(board.team or 'workspace').lower()}"

    @property
    def teams(self) -> list[LinearTeam]:
        """The configured teams, main team first."""
        return list(self._teams.values())

    def is_public(self) -> bool:
        return False

    def list_changes(self, since: datetime | None) -> Changes:
        for team in self.teams:
            if "new" in team.states:
                team.get_state_id("new")  # fail on a misspelled state before any model request
        if since:
            issue_filter: Json = {"updatedAt": {"gte": to_iso(since)}}
            comment_filter = issue_filter
        else:
            comment_filter = {"body": {"containsIgnoreCase": BOT_NAME}}
            issue_filter = {"or": [{"description": {"contains": MARKER}}, {"comments": {"some": comment_filter}}]}
        issues = self._client.iter_items("issues", ISSUE_FIELDS, self._build_team_filter() | issue_filter)
        comments = self._client.iter_items(
            "comments", COMMENT_FIELDS, {"issue": self._build_team_filter()} | comment_filter
        )
        return Changes(
            [_parse_ticket(issue) for issue in issues if not issue["trashed"]],
            [_parse_comment(comment) for comment in comments if comment["issue"] and not comment["issue"]["trashed"]],
        )

    def search(self, terms: Sequence[str], limit: int = 5) -> list[Ticket]:
        """Search with a filter: `searchIssues` lags, allows 30 calls per minute, and returns fuzzy matches."""
        conditions = []
        for term in sanitize_terms(terms):
            has_term = {"containsIgnoreCase": term}
            conditions.append({"or": [{"title": has_term}, {"description": has_term}]})
        if not conditions:
            return []
        items = self._client.iter_items(
            "issues", ISSUE_FIELDS, self._build_team_filter() | {"and": conditions}, page_size=limit
        )
        return list(islice((_parse_ticket(issue) for issue in items if not issue["trashed"]), limit))

    def get_ticket(self, reference: str, *, existed: bool = False) -> Ticket | None:
        match = _REFERENCE.fullmatch(reference.strip())
        if not match or (match["number"] and not self.teams):
            return None
        identifier = f"{self.teams[0].key}-{match['number']}" if match["number"] else match["id"].upper()
        issue = self._client.find_entity("issue", identifier, ISSUE_FIELDS + " attachments { nodes { metadata } }")
        if not issue or issue["trashed"] or not issue["url"].startswith(match["site"] or ""):
            return None
        ticket = _parse_ticket(issue)
        if self.teams and issue["team"]["id"] not in [team.id for team in self.teams]:
            was_in_scope = existed or self._find_team(identifier)
            return replace(ticket, id=identifier, state="moved") if was_in_scope else None
        # Linear's GitHub and GitLab integrations attach the pull request.
        merged = any(attachment["metadata"].get("status") == "merged" for attachment in issue["attachments"]["nodes"])
        return replace(ticket, state="fixed") if merged and ticket.state == "closed" else ticket

    def find_original(self, duplicate: str) -> str | None:
        issue = self._client.find_entity("issue", duplicate, "relations { nodes { type relatedIssue { identifier } } }")
        for relation in issue["relations"]["nodes"] if issue else ():
            if relation["type"] == "duplicate":
                return str(relation["relatedIssue"]["identifier"])
        return None

    def list_comments(self, ticket: str) -> list[Comment]:
        items = self._client.iter_items(
            "comments", COMMENT_FIELDS, {"issue": {"id": {"eq": self._get_issue(ticket)["id"]}}}
        )
        return sorted(map(_parse_comment, reversed(list(items))), key=lambda comment: comment.created_at)

    def create_ticket(self, new: NewTicket) -> Ticket:
        """Create an issue with an ID derived from `new.key`, so that concurrent runs create only one."""
        main_team = self.teams[0]
        team = self._teams.get(self._board.service_teams.get(new.service or "", ""), main_team)
        # A label's id may belong to the main team alone, and would then fail the request.
        labels = [label for label in self._board.labels if team.id == main_team.id or not is_uuid(label)]
        label_ids = filter(None, map(team.get_label_id, (*labels, *new.labels)))
        values = {
            "teamId": team.id,
            "title": shorten(new.title, 255),
            "description": new.body,
            "priority": SEVERITIES.index(new.severity) + 1 if new.severity else 0,
            "labelIds": list(dict.fromkeys(label_ids)),
        }
        if "new" in team.states:
            values["stateId"] = team.get_state_id("new")
        generations = count()
        while True:
            digest = hashlib.sha256(f"{team.id}/{new.key}/{next(generations)}".encode()).digest()
            if issue := self._create_idempotently(values | {"id": str(uuid.UUID(bytes=digest[:16], version=4))}):
                return _parse_ticket(issue)

    def add_comment(self, ticket: str, body: str) -> Comment:
        return _parse_comment(
            self._client.create_entity(
                "comment", COMMENT_FIELDS, {"issueId": self._get_issue(ticket)["id"], "body": body}
            )
        )

    def reopen(self, ticket: str) -> None:
        issue = self._get_issue(ticket)
        if issue["archivedAt"]:
            self._client.run_mutation(UNARCHIVE_MUTATION, id=issue["id"])
        self.set_state(ticket, "new")

    def set_board_state(self, ticket: str, board_state: BoardState) -> None:
        if board_state in self._board.states and board_state in self._get_team(ticket).states:
            self.set_state(ticket, board_state)

    def reset_board_state(self, ticket: str) -> None:
        if not self._board.states.keys() - {"new"}:
            return
        team = self._get_team(ticket)
        progress_state_ids = [team.get_state_id(state_key) for state_key in team.states if state_key != "new"]
        if self._get_issue(ticket)["state"]["id"] in progress_state_ids:
            self.set_state(ticket, "new")

    def update_body(self, ticket: str, body: str) -> None:
        self._client.run_mutation(UPDATE_MUTATION, id=ticket, input={"description": body})

    def can_run_commands(self, author: Author) -> bool:
        if author.bot or not author.id:
            return False
        return any(team.id in self._get_user_teams(author.id) for team in self.teams)

    def assign(self, ticket: str, names: Sequence[str]) -> list[str]:
        """Assign the first of `names` that is a member's email address or user name. An issue has one assignee."""
        assignee = self._get_issue(ticket)["assignee"]
        for name in names:
            user = self._find_member(name)
            if user and not assignee:
                self._client.run_mutation(UPDATE_MUTATION, id=ticket, input={"assigneeId": user})
                return [name]
            if user and user == assignee["id"]:
                return [name]
        return []

    def set_state(self, ticket: str, state_key: str) -> None:
        self._client.run_mutation(
            UPDATE_MUTATION, id=ticket, input={"stateId": self._get_team(ticket).get_state_id(state_key)}
        )

    def _build_team_filter(self) -> Json:
        ids = [team.id for team in self.teams]
        if not ids:
            return {}
        return {"team": {"id": {"eq": ids[0]} if len(ids) == 1 else {"in": ids}}}

    def _find_team(self, ticket: str) -> LinearTeam | None:
        return next((team for team in self.teams if ticket.startswith(f"{team.key}-")), None)

    def _get_team(self, ticket: str) -> LinearTeam:
        return self._find_team(ticket) or self.teams[0]

    def _get_issue(self, ticket: str) -> Json:
        issue = self._client.find_entity("issue", ticket, "id archivedAt state { id } assignee { id }")
        if issue is None:
            raise ServiceError(f"Linear has no issue {ticket}.", 404)
        return issue

    def _fetch_user_teams(self, user: str) -> list[str]:
        user_details = self._client.find_entity("user", user, "active teams(first: 250) { nodes { id } }")
        if not user_details or not user_details["active"]:
            return []
        return [team["id"] for team in user_details["teams"]["nodes"]]

    def _find_member(self, name: str) -> str | None:
        field = "displayName" if name.startswith("@") else "email"
        for user in self._client.iter_items(
            "users", "id", {field: {"eqIgnoreCase": name.removeprefix("@")}}, page_size=1
        ):
            if self.can_run_commands(Author(user["id"])):
                return str(user["id"])
        return None

    def _create_idempotently(self, values: Json) -> Json | None:
        """Create or fetch the issue. Return None if its ID belongs to an old ticket that no longer covers the bug."""
        try:
            return self._client.create_entity("issue", ISSUE_FIELDS, values)
        except ServiceError as error:
            if "conflict on insert" not in error.detail.lower():
                raise
        issue = self._client.find_entity("issue", values["id"], ISSUE_FIELDS)
        if not issue or issue["trashed"] or _parse_state(issue) != "open" or issue["team"]["id"] != values["teamId"]:
            return None
        return issue if now() - from_iso(issue["createdAt"]) < IDEMPOTENCY_WINDOW else None


def _parse_state(issue: Json) -> TicketState:
    if issue["state"]["type"] in ("canceled", "duplicate"):
        return "closed" if _is_auto_closed(issue) else "dismissed"  # auto-closing is not a maintainer's decision
    return "closed" if issue["state"]["type"] == "completed" else "open"


def _is_auto_closed(issue: Json) -> bool:
    """Return whether Linear's automation closed `issue` last. A user may have reopened and cancelled it since."""
    auto_closed_at, cancelled_at = parse_optional_time(issue["autoClosedAt"]), parse_optional_time(issue["canceledAt"])
    return auto_closed_at is not None and (cancelled_at is None or cancelled_at - auto_closed_at < AUTO_CLOSE_TOLERANCE)


def _parse_ticket(issue: Json) -> Ticket:
    return Ticket(
        issue["identifier"],
        issue["url"],
        issue["title"],
        normalize_links(issue["description"] or ""),
        _parse_state(issue),
        created_at=from_iso(issue["createdAt"]),
        closed_at=parse_optional_time(issue["completedAt"] or issue["canceledAt"]),
        trusted=bool(issue["creator"]) and not issue["externalUserCreator"],
        labels=tuple(label["name"] for label in issue["labels"]["nodes"]),
        is_duplicate=issue["state"]["type"] == "duplicate",
    )


def _parse_comment(comment: Json) -> Comment:
    user = None if comment["externalUser"] else comment["user"]
    by_integration = bool(comment["botActor"])
    author = Author(bot=by_integration)
    if user:
        author = Author(user["id"], user["displayName"], bot=by_integration or user["app"])
    return Comment(
        comment["issue"]["identifier"],
        normalize_links(comment["body"]),
        from_iso(comment["createdAt"]),
        comment["url"],
        trusted=user is not None,
        id=comment["id"],
        author=author,
        is_bot_authored=bool(user and user["isMe"]) and has_marker(comment["body"]),
        edited=comment["editedAt"] is not None,
    )
