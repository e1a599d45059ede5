"""Jira Cloud and Jira Data Center: a tracker."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from triage.domain.options import Option, make_secret_option, make_url_option, parse_mapping, parse_text
from triage.domain.tickets import BoardState
from triage.errors import ConfigError, ServiceError, suggest_close_match
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.trackers.jira.client import DataCenterClient, JiraClient
from triage.skills.trackers.jira.create_screen import JiraForm
from triage.skills.trackers.jira.issues import JiraIssues
from triage.skills.trackers.jira.project import JiraProject
from triage.skills.trackers.responses import build_probes
from triage.skills.trackers.tools import build_ticket_tools


def _parse_project_key(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", parse_text(value)):
        raise ValueError("expected a project's key, such as OPS")
    return parse_text(value).upper()


BASE_URL = make_url_option("jira-base-url", "The Jira site, such as https://acme.atlassian.net.", "JIRA_BASE_URL")
API_URL = make_url_option(
    "jira-api-url",
    "For a token with scopes: https://api.atlassian.com/ex/jira/CLOUD_ID. Default: the site.",
    "JIRA_API_URL",
)
EMAIL = Option("jira-email", "The email address of the API token's account.", parse_text, env=("JIRA_EMAIL",))
TOKEN = make_secret_option("jira-api-token", "An Atlassian API token.", "JIRA_API_TOKEN")
PERSONAL_TOKEN = make_secret_option(
    "jira-personal-token",
    "For Jira Data Center: a personal access token, in place of an API token.",
    "JIRA_PERSONAL_TOKEN",
)
PROJECT = Option(
    "jira-project", "The key of the project that gets tickets.", _parse_project_key, None, ("JIRA_PROJECT",), "guarded"
)
ISSUE_TYPE = Option(
    "jira-issue-type", "The type of new tickets. Default: Bug, else Task.", parse_text, env=("JIRA_ISSUE_TYPE",)
)
FIELDS = Option(
    "jira-fields", "More fields for new tickets, as a JSON object by field id.", parse_mapping, trust="guarded"
)
STATES: dict[BoardState, Option[str]] = {
    "in_progress": Option("jira-state-in-progress", "The status for a ticket that is being fixed.", parse_text),
    "in_review": Option("jira-state-peer-review", "The status for a ticket that has a PR.", parse_text),
}
PERMISSIONS = ("BROWSE_PROJECTS", "CREATE_ISSUES", "ADD_COMMENTS", "TRANSITION_ISSUES")


def _check_permissions(project: JiraProject) -> None:
    project.check_access()
    response = project.client.api.get("/mypermissions", projectKey=project.key, permissions=",".join(PERMISSIONS))
    permissions = [response["permissions"][name] for name in PERMISSIONS]  # Data Center lists every permission
    if missing := [permission["name"] for permission in permissions if not permission["havePermission"]]:
        raise ServiceError(f"The Jira account needs these permissions in {project.key}: {', '.join(missing)}.")


def _check_statuses(project: JiraProject, states: Mapping[BoardState, str]) -> None:
    issue_types = project.client.api.get(f"/project/{project.key}/statuses")
    status_names = {
        status["name"].lower(): status["name"] for issue_type in issue_types for status in issue_type["statuses"]
    }
    for board_state, name in states.items():
        if name.lower() not in status_names:
            hint = suggest_close_match(name, status_names.values())
            raise ServiceError(f"{project.key} has no status {name!r}: check {STATES[board_state].name}.{hint}")


def _build_probes(client: JiraClient, forms: Sequence[JiraForm], states: Mapping[BoardState, str]) -> tuple[Probe, ...]:
    def probe_permissions() -> str:
        for form in forms:
            _check_permissions(form.project)
        return "allowed"

    def probe_screens() -> str:
        return "; ".join(f"{form.issue_type['name']}, with {len(form.screen)} fields" for form in forms)

    def probe_statuses() -> str:
        for form in forms:
            _check_statuses(form.project, states)
        return ", ".join(states.values())

    checks = {
        "sign in": lambda: client.account["displayName"],
        "browse, create, comment and transition": probe_permissions,
        "fill the required fields": probe_screens,
    }
    if states:
        checks["find the statuses"] = probe_statuses
    return build_probes("Jira", checks)


def _build_client(context: SkillContext) -> JiraClient:
    settings = context.settings
    site = re.sub(r"/(rest/api|browse|secure|jira/(software|core|servicedesk))(?=[/?#]|$).*", "", settings[BASE_URL])
    api_root = settings.get(API_URL) or site
    if settings.is_set(PERSONAL_TOKEN):
        hint = f"check {PERSONAL_TOKEN.label}, and the account's permissions in the project"
        headers = {"authorization": f"Bearer {settings[PERSONAL_TOKEN]}"}
        return DataCenterClient(context.create_api("Jira", f"{api_root}/rest/api/2", hint, headers=headers), site)
    hint = f"check {EMAIL.label} and {TOKEN.label}, and the account's permissions in the project"
    return JiraClient(
        context.create_api("Jira", f"{api_root}/rest/api/3", hint, auth=(settings[EMAIL], settings[TOKEN])), site
    )


def _get_project_keys(context: SkillContext) -> dict[str, str]:
    """Return the project keys in the service map, by service name."""
    keys = {}
    for service in context.services:
        try:
            if service.jira_project:
                keys[service.name] = _parse_project_key(service.jira_project)
        except ValueError as error:
            raise ConfigError(f"In the service map, jira-project of {service.name}: {error}.") from None
    return keys


def connect(context: SkillContext) -> Connection:
    settings, client = context.settings, _build_client(context)
    issue_type, fields = settings.get(ISSUE_TYPE), settings.get(FIELDS) or {}
    main_form = JiraForm(JiraProject(client, settings[PROJECT], PROJECT.name), issue_type, fields, is_main=True)
    forms = {main_form.project.key: main_form}
    service_forms = {}
    for service, key in _get_project_keys(context).items():
        form = JiraForm(JiraProject(client, key, "jira-project in the service map"), issue_type, fields, is_main=False)
        service_forms[service] = forms.setdefault(key, form)
    states = {board_state: settings[state] for board_state, state in STATES.items() if settings.is_set(state)}
    issues, probes = JiraIssues(main_form, service_forms, states), _build_probes(client, list(forms.values()), states)
    return Connection(
        tracker=issues,
        tools=build_ticket_tools("jira", issues),
        probes=probes if "tracker" in context.roles else probes[:1],
        hosts=(urlsplit(client.site).hostname or "",),
    )


SKILL = Skill(
    "jira",
    "Jira",
    (BASE_URL, API_URL, EMAIL, TOKEN, PERSONAL_TOKEN, PROJECT, ISSUE_TYPE, FIELDS, *STATES.values()),
    {"tracker": ((BASE_URL, EMAIL, TOKEN, PROJECT), (BASE_URL, PERSONAL_TOKEN, PROJECT))},
    connect,
)
