"""GitLab, hosted or self-managed: code host and tracker."""

from urllib.parse import quote, urlsplit

from triage.domain.options import Option, make_secret_option, make_url_option, parse_text
from triage.domain.tickets import GitCredential
from triage.errors import ServiceError
from triage.http import make_rate_limit_parser
from triage.skills.base import Connection, Skill, SkillContext
from triage.skills.trackers.gitlab.client import GitLabClient
from triage.skills.trackers.gitlab.code import GitLabCodeHost
from triage.skills.trackers.gitlab.issues import GitLabIssues
from triage.skills.trackers.gitlab.members import DEVELOPER, GitLabMembers
from triage.skills.trackers.gitlab.reviews import GitLabReviews
from triage.skills.trackers.responses import build_probes
from triage.skills.trackers.tools import build_commits_tool, build_file_tool, build_history_tools, build_ticket_tools

TOKEN = make_secret_option("gitlab-token", "A GitLab access token with the api scope.", "GITLAB_TOKEN")
PROJECT = Option(
    "gitlab-project-id",
    "The project's number, or its path: group/name.",
    parse_text,
    None,
    ("GITLAB_PROJECT_ID",),
    "guarded",
)
BASE_URL = make_url_option("gitlab-base-url", "GitLab's URL.", "GITLAB_BASE_URL", default="https://gitlab.com")
ROLES = {"Reporter": 20, "Developer": DEVELOPER}


def _check_role(client: GitLabClient, role: str) -> str:
    name = client.details["path_with_namespace"]
    if client.get_access_level(client.account_id) < ROLES[role]:
        raise ServiceError(f"{TOKEN.label} needs the {role} role or higher in {name}.")
    return f"{role} or higher in {name}"


def _check_scope(client: GitLabClient) -> str:
    if "api" not in client.api.get("/personal_access_tokens/self")["scopes"]:
        raise ServiceError(f"{TOKEN.label} cannot write: make one with the api scope.")
    return "the api scope"


def connect(context: SkillContext) -> Connection:
    token, server = context.settings[TOKEN], context.settings[BASE_URL].removesuffix("/api/v4")
    hint = f"check {TOKEN.label}, which needs the api scope and the Developer role"
    rate_limit = make_rate_limit_parser("ratelimit-reset", "epoch seconds")
    api = context.create_api(
        "GitLab", f"{server}/api/v4", hint, headers={"private-token": token}, rate_limit=rate_limit
    )
    client = GitLabClient(api, context.settings[PROJECT].replace("%2F", "/"))
    members = GitLabMembers(client)
    issues = GitLabIssues(client, members)
    code = GitLabCodeHost(client, GitCredential(server, "oauth2", token), GitLabReviews(client, members))

    def read_path(path: str, ref: str | None) -> str:
        url = f"{client.path}/repository/files/{quote(path, safe='')}/raw"
        return api.request("GET", url, params={"ref": ref or "HEAD"}).text

    def probe_issues() -> str:
        issues.check_enabled()
        return _check_role(client, "Reporter")

    checks = {"write through the API": lambda: _check_scope(client)}
    if "tracker" in context.roles:
        checks["manage issues"] = probe_issues
    if "code_host" in context.roles:
        checks["push branches and open merge requests"] = lambda: _check_role(client, "Developer")
    tools = (
        *build_history_tools("gitlab", code),
        build_commits_tool("gitlab", code.list_commits),
        build_file_tool("gitlab", read_path),
    )
    return Connection(
        tracker=issues,
        code_host=code,
        tools=(*build_ticket_tools("gitlab", issues, "number"), *tools),
        probes=build_probes("GitLab", checks),
        hosts=(urlsplit(server).hostname or "",),
    )


_REQUIRED_OPTIONS = ((TOKEN, PROJECT),)
SKILL = Skill(
    "gitlab",
    "GitLab",
    (TOKEN, PROJECT, BASE_URL),
    {"code_host": _REQUIRED_OPTIONS, "tracker": _REQUIRED_OPTIONS},
    connect,
)
