"""API client for one GitHub repository and token.

Writes use PyGithub. Reads use plain JSON, so a sweep without writes never imports it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

lazy from github.Repository import Repository
lazy from github.Requester import Requester

from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.http import UNAVAILABLE_STATUSES, Api, HttpResponse, parse_reset_delay, parse_retry_after
from triage.skills.trackers.repository_client import RepositoryClient
from triage.skills.trackers.responses import PAGE_SIZE

JOB_ACCOUNT = "github-actions[bot]"
MAX_ASSIGNEES = 10
ACTIONS_REJECTION = "not permitted to create"
ACTIONS_SETTING = '"Allow GitHub Actions to create and approve pull requests" under Settings > Actions > General'
HEADERS = {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"}
DEFAULT_RETRY_DELAY = 60.0  # seconds; GitHub's documented delay if a response specifies none
_UNAVAILABLE_PATTERN = re.compile(r"not accessible by|required scopes|doesn't exist on type")


def get_rate_limit_delay(response: HttpResponse) -> float | None:
    """Return the retry delay if `response` is rate limited (a 429, a 403 or a GraphQL error), or else None."""
    is_exhausted = response.headers.get("x-ratelimit-remaining") == "0"
    requested_delay = parse_retry_after(response)
    if response.status == 403:
        is_limited = is_exhausted or requested_delay is not None or "rate limit" in response.text.lower()
    else:
        is_limited = response.status == 429 or (is_exhausted and '"RATE_LIMIT' in response.text)
    if not is_limited:
        return None
    if requested_delay is not None:
        return requested_delay
    until_reset = parse_reset_delay(response, "x-ratelimit-reset", "epoch seconds")
    if is_exhausted and until_reset is not None:
        return until_reset
    return DEFAULT_RETRY_DELAY


@dataclass(frozen=True)
class GitHubClient(RepositoryClient):
    graphql_api: Api
    name: str  # owner/name
    server: str

    @property
    def path(self) -> str:
        return f"/repos/{self.name}"

    @property
    def not_found_message(self) -> str:
        return f"The GitHub token cannot access the repository {self.name}: check the name and the token."

    @property
    def current_name(self) -> str:
        """The repository's current name. After a rename, the configured name still resolves."""
        return str(self.details.get("full_name") or self.name)

    @property
    def owner_and_name(self) -> dict[str, str]:
        """The GraphQL variables that identify the repository."""
        owner, name = self.name.split("/")
        return {"owner": owner, "name": name}

    @cached_property
    def account(self) -> Json | None:
        """The token's account: its `login` and, for a user, its `id`. None if GitHub does not disclose it."""
        response = self.api.request("GET", "/user", allow=UNAVAILABLE_STATUSES)
        if response.status == 200:
            return dict(response.json())
        payload = self.try_graphql("{ viewer { login } }")  # /user rejects an App's token
        if payload is None:
            return None
        return {"login": payload["viewer"]["login"].removesuffix("[bot]") + "[bot]"}

    @property
    def login(self) -> str | None:
        return self.account["login"] if self.account else None

    def list_bounded(self, path: str, max_pages: int, /, **params: Any) -> list[Json] | None:
        """Return all items at `path`, or None if they exceed `max_pages`."""
        items: list[Json] = []
        query = {name: value for name, value in params.items() if value is not None}
        for page in range(1, max_pages + 1):
            response = self.api.request("GET", self.path + path, params=query | {"per_page": PAGE_SIZE, "page": page})
            payload = response.json()
            if not isinstance(payload, list):
                raise ServiceError("GitHub's response is not a list: check github-api-url.", response.status)
            items += payload
            if 'rel="next"' not in response.headers.get("link", ""):
                return items
        return None

    def add_assignees(self, number: int, names: Sequence[str]) -> list[str]:
        """Add assignees to an issue or a PR, and return those accepted: GitHub silently drops invalid ones."""
        logins = {name: name[1:] for name in names if re.fullmatch(r"@[\w-]+", name)}
        if not logins:
            return []
        request_body = {"assignees": list(logins.values())[:MAX_ASSIGNEES]}
        issue = self.api.request(
            "POST", f"{self.path}/issues/{number}/assignees", json=request_body, repeatable=True
        ).json()
        assigned = [user["login"].lower() for user in issue["assignees"]]
        return [name for name, login in logins.items() if login.lower() in assigned]

    def search(self, kind: str, query: str, limit: int, page: int = 1, **request_options: Any) -> list[Json]:
        params = {"q": f"{query} repo:{self.current_name}", "per_page": limit, "page": page}
        payload = self.api.request("GET", f"/search/{kind}", params=params, **request_options).json()
        if payload.get("incomplete_results"):
            raise ServiceError("GitHub's search timed out with incomplete results: try again.")
        return list(payload["items"])

    def run_graphql(self, query: str, **variables: Any) -> Json:
        """Run a query or an idempotent mutation, and return its `data`."""
        payload = self.graphql_api.request(
            "POST", json={"query": query, "variables": variables}, repeatable=True
        ).json()
        if payload.get("errors"):
            detail = self.api.redact("; ".join(error["message"] for error in payload["errors"]))
            raise ServiceError(f"GitHub rejected the request: {detail}", detail=detail)
        return dict(payload["data"])

    def try_graphql(self, query: str, **variables: Any) -> Json | None:
        """Run `query`, or return None if GraphQL is unavailable to this token. Raise on a transient error."""
        try:
            return self.run_graphql(query, **variables)
        except ServiceError as error:
            if error.status in (401, *UNAVAILABLE_STATUSES) or _UNAVAILABLE_PATTERN.search(error.detail):
                return None
            raise

    def probe_write(self, path: str, invalid_body: Json, permission: str) -> str:
        """Test `permission` without side effects by posting `invalid_body`: GitHub authorizes before it validates."""
        response = self.api.request(
            "POST", self.path + path, json=invalid_body, repeatable=True, allow=(403, 404, 410, 422)
        )
        if response.status != 422:
            detail = self.api.build_service_error(response).detail
            hint = f"turn on {ACTIONS_SETTING}" if ACTIONS_REJECTION in detail else f"the token needs `{permission}`"
            raise ServiceError(f"GitHub returned HTTP {response.status} ({detail}): {hint}.")
        return "allowed"

    @cached_property
    def writer(self) -> Repository:

        api = self.api

        class PolicyRequester(Requester):
            """Replaces PyGithub's transport, which would repeat a POST, sleep, and follow a write's redirect."""

            def requestJsonAndCheck(self, verb: str, url: str, *_: Any, **kwargs: Any) -> tuple[dict[str, Any], Any]:
                response = api.request(verb, url, json=kwargs.get("input"))
                return dict(response.headers), response.json()

        # With `lazy`, `get_issue` makes no request.
        requester = PolicyRequester(None, api.base_url, 0, "unused", 100, True, None, None, lazy=True)
        return Repository(requester, url=self.path)
