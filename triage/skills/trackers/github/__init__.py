"""GitHub and GitHub Enterprise Server: tracker and code host."""

import re
from urllib.parse import urlsplit

from triage.domain.general_options import REPOSITORY
from triage.domain.options import Option, Settings, make_secret_option, make_url_option
from triage.domain.text import pluralize
from triage.errors import ConfigError
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.trackers.github.authors import GitHubAuthors
from triage.skills.trackers.github.client import ACTIONS_SETTING, HEADERS, GitHubClient, get_rate_limit_delay
from triage.skills.trackers.github.code import GitHubCodeHost
from triage.skills.trackers.github.issues import GitHubIssues
from triage.skills.trackers.github.reviews import GitHubReviews
from triage.skills.trackers.github.tools import build_read_tools
from triage.skills.trackers.responses import build_probes

TOKEN = make_secret_option(
    "github-token", "The token for GitHub. In the Action, the job's own.", "GITHUB_TOKEN", "GH_TOKEN"
)
BOT_TOKEN = make_secret_option(
    "bot-token", "An App or personal access token for pushes and PRs, so that CI runs on them.", "BOT_TOKEN"
)
SERVER_URL = make_url_option("github-server-url", "GitHub's web URL. Default: github.com.", "GITHUB_SERVER_URL")
API_URL = make_url_option("github-api-url", "GitHub's REST API URL. Default: the server's.", "GITHUB_API_URL")
GRAPHQL_URL = make_url_option(
    "github-graphql-url", "GitHub's GraphQL URL. Default: the server's.", "GITHUB_GRAPHQL_URL"
)


def resolve_urls(settings: Settings) -> tuple[str, str, str]:
    """Return the web, REST and GraphQL URLs. Either of the first two determines the others."""
    server, api = settings.get(SERVER_URL), settings.get(API_URL)
    if not server:
        api = api or "https://api.github.com"
        server = api.removesuffix("/api/v3") if api.endswith("/api/v3") else api.replace("://api.", "://", 1)
    if not api:
        is_cloud = server.endswith(("://github.com", ".ghe.com"))
        api = server.replace("://", "://api.", 1) if is_cloud else f"{server}/api/v3"
    return server, api, settings.get(GRAPHQL_URL) or f"{api.removesuffix('/v3')}/graphql"


def _build_client(context: SkillContext, token: Option[str]) -> GitHubClient:
    name = context.settings[REPOSITORY]
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", name, re.ASCII):
        raise ConfigError(f"{REPOSITORY.label} must be owner/name, not {name!r}.")
    server, *endpoints = resolve_urls(context.settings)
    headers = HEADERS | {"authorization": f"Bearer {context.settings[token]}"}
    hint = f"check {token.label}, which needs write access to issues, contents and pull requests in {name}"
    rest, graphql = (
        context.create_api("GitHub", url, hint, headers=headers, rate_limit=get_rate_limit_delay) for url in endpoints
    )
    return GitHubClient(rest, graphql, name, server)


def _build_tracker_probes(client: GitHubClient, issues: GitHubIssues) -> tuple[Probe, ...]:
    def probe_read() -> str:
        issues.check_enabled()
        client.api.get(f"{client.path}/issues", per_page=1)
        return f"{client.name} is {'public' if issues.is_public() else 'private'}"

    def probe_write() -> str:
        return client.probe_write("/issues", {"title": ""}, "issues: write")

    return build_probes("GitHub", {"read issues": probe_read, "write issues": probe_write})


def _build_code_probes(client: GitHubClient, code: GitHubCodeHost, token: Option[str]) -> tuple[Probe, ...]:
    def probe_pull_requests() -> str:
        base = client.details["default_branch"]
        client.probe_write("/pulls", {"title": "", "head": base, "base": base}, "pull-requests: write")
        # Reading that setting requires administrator access, which the job's token lacks.
        return f"allowed; a job's own token also needs {ACTIONS_SETTING}" if token is TOKEN else "allowed"

    invalid_ref = {"ref": "refs/sweny/check", "sha": "0" * 39 + "1"}
    checks = {
        "read pull requests": lambda: pluralize(len(code.list_pull_requests()), "open pull request"),
        "push branches": lambda: client.probe_write("/git/refs", invalid_ref, "contents: write"),
        "open pull requests": probe_pull_requests,
    }
    return build_probes("GitHub", checks)


def connect(context: SkillContext) -> Connection:
    tokens = [token for token in (TOKEN, BOT_TOKEN) if context.settings.is_set(token)] or [TOKEN]
    clients = [_build_client(context, token) for token in tokens]
    # With both tokens, the first files tickets and reads CI, and the bot's pushes and opens PRs.
    issue_client, code_client, code_token = clients[0], clients[-1], tokens[-1]
    authors = GitHubAuthors(clients, context.warn)
    issues = GitHubIssues(issue_client, authors, context.warn)
    reviews = GitHubReviews(code_client, issue_client, authors)
    code = GitHubCodeHost(code_client, context.settings[code_token], reviews)
    probes: tuple[Probe, ...] = ()
    if "tracker" in context.roles:
        probes += _build_tracker_probes(issue_client, issues)
    if "code_host" in context.roles:
        probes += _build_code_probes(code_client, code, code_token)
    return Connection(
        tracker=issues,
        code_host=code,
        tools=build_read_tools(code_client, issues, code),
        probes=probes,
        hosts=(urlsplit(issue_client.server).hostname or "",),
    )


_REQUIRED_OPTIONS = ((TOKEN, REPOSITORY), (BOT_TOKEN, REPOSITORY))
SKILL = Skill(
    "github",
    "GitHub",
    (TOKEN, BOT_TOKEN, SERVER_URL, API_URL, GRAPHQL_URL),
    {"tracker": _REQUIRED_OPTIONS, "code_host": _REQUIRED_OPTIONS},
    connect,
    aliases=("github-issues",),
)
