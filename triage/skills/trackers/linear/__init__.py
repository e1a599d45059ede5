"""Linear: a tracker, and documents for rules and context."""

import re
from dataclasses import dataclass
from itertools import islice

from triage.domain.options import Option, make_secret_option, make_url_option, parse_text
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ServiceError
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.trackers.linear.client import LinearClient, get_rate_limit_delay
from triage.skills.trackers.linear.issues import BoardConfig, LinearIssues
from triage.skills.trackers.linear.team import is_uuid
from triage.skills.trackers.responses import build_probes, translate_method_errors
from triage.skills.trackers.tools import LIMIT_SCHEMA, build_ticket_tools, describe_comments, require_ticket


def _build_option(name: str, help: str) -> Option[str]:
    return Option(name, help, parse_text, env=(name.upper().replace("-", "_"),))


API_KEY = make_secret_option("linear-api-key", "A Linear API key or OAuth token.", "LINEAR_API_KEY")
API_URL = make_url_option("linear-api-url", "Linear's API.", "LINEAR_API_URL", default="https://api.linear.app/graphql")
TEAM = Option(
    "linear-team-id",
    "The team that gets tickets: its id, or a key such as ENG.",
    parse_text,
    None,
    ("LINEAR_TEAM_ID",),
    "guarded",
)
LABELS = (
    _build_option("linear-bug-label-id", "A label for every ticket, by id or name."),
    _build_option("linear-triage-label-id", "A second label for every ticket, by id or name."),
)
STATES = {
    "new": _build_option("linear-state-backlog", "The state for new and reopened tickets, by id or name."),
    "in_progress": _build_option(
        "linear-state-in-progress", "The state for a ticket that is being fixed, by id or name."
    ),
    "in_review": _build_option("linear-state-peer-review", "The state for a ticket that has a PR, by id or name."),
}


@translate_method_errors("Linear")
@dataclass(frozen=True)
class LinearDocuments:
    client: LinearClient

    def read(self, url: str) -> str | None:
        # A document's URL ends in its title, which may change, and its stable slug.
        match = re.match(r"https://linear\.app/[^/]+/(?:document/(?:[^/?#]*-)?(\w+)|issue/(\w+-[0-9]+))", url)
        if not match:
            return None
        kind, body = ("document", "content") if match[1] else ("issue", "description")
        entity = self.client.find_entity(kind, match[1] or match[2], f"title {body}")
        if entity is None:
            raise ServiceError(f"Linear found no {kind} at {url}: check the URL and the API key's teams.", 404)
        return f"# {entity['title']}\n\n{entity[body] or ''}"


def _build_tools(client: LinearClient, issues: LinearIssues) -> tuple[Tool, ...]:
    def list_comments(issueId: str, limit: int = 10) -> list[Json]:
        return describe_comments(issues.list_comments(require_ticket(issues, issueId).id)[-limit:])

    def list_teams() -> list[Json]:
        return list(islice(client.iter_items("teams", "id key name", {}, archived=False), 100))

    def list_labels(teamId: str | None = None) -> list[Json]:
        label_filter = {"or": [{"team": {"id": {"eq": teamId}}}, {"team": {"null": True}}]} if teamId else {}
        return list(islice(client.iter_items("issueLabels", "id name", label_filter, archived=False), 100))

    return (
        *build_ticket_tools("linear", issues),
        Tool(
            "linear_list_comments",
            "A ticket's latest comments.",
            build_parameter_schema({"issueId": "string", "limit?": LIMIT_SCHEMA}),
            list_comments,
            truncation_hint="Lower `limit`.",
        ),
        Tool("linear_list_teams", "The workspace's teams.", build_parameter_schema(), list_teams),
        Tool(
            "linear_list_labels",
            "Issue labels.",
            build_parameter_schema({"teamId?": "string"}),
            list_labels,
            truncation_hint="Give `teamId`.",
        ),
    )


def _build_probes(client: LinearClient, issues: LinearIssues, board: BoardConfig) -> tuple[Probe, ...]:
    def check_board() -> str:
        for team in issues.teams:
            for state_key in team.states:
                team.get_state_id(state_key)
        for label in filter(is_uuid, board.labels):
            if not client.find_entity("issueLabel", label, "id"):
                raise ServiceError(f"Linear has no label {label}: check the linear label options.")
        return ", ".join(f"{team.details['name']} ({team.key})" for team in issues.teams)

    def probe_write() -> str:
        """Update a nonexistent issue. Linear returns "not found" only if the key has write access."""
        try:
            issues.set_state(f"{issues.teams[0].key}-0", "new")
        except ServiceError as error:
            if error.status != 404:
                raise
        return "allowed"

    checks = {
        "sign in": lambda: client.run_query("{ organization { name } }")["organization"]["name"],
        "find the team, its states and labels": check_board,
        "write issues": probe_write,
    }
    return build_probes("Linear", checks)


def connect(context: SkillContext) -> Connection:
    settings, key = context.settings, context.settings[API_KEY]
    headers = {"authorization": f"Bearer {key}" if key.startswith("lin_oauth_") else key}
    hint = f"check {API_KEY.label}, which needs the Read and Write permissions for the team"
    client = LinearClient(
        context.create_api("Linear", settings[API_URL], hint, headers=headers, rate_limit=get_rate_limit_delay)
    )
    board = BoardConfig(
        settings.get(TEAM),
        tuple(settings[label] for label in LABELS if settings.is_set(label)),
        {state_key: settings[state] for state_key, state in STATES.items() if settings.is_set(state)},
        {service.name: service.linear_team for service in context.services if service.linear_team},
    )
    issues = LinearIssues(client, board)
    probes = _build_probes(client, issues, board)
    return Connection(
        tracker=issues if board.team else None,
        documents=LinearDocuments(client),
        tools=_build_tools(client, issues),
        probes=probes if board.team and "tracker" in context.roles else probes[:1],
        hosts=("linear.app",),
    )


SKILL = Skill(
    "linear",
    "Linear",
    (API_KEY, API_URL, TEAM, *LABELS, *STATES.values()),
    {"tracker": ((API_KEY, TEAM),), "tools": ((API_KEY,),)},
    connect,
)
