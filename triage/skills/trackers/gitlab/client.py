"""API client for one GitLab project and token."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.skills.trackers.repository_client import RepositoryClient


@dataclass(frozen=True)
class GitLabClient(RepositoryClient):
    project: str  # numeric ID or path

    @property
    def path(self) -> str:
        return f"/projects/{quote(self.project, safe='')}"

    @property
    def not_found_message(self) -> str:
        return f"The GitLab token cannot access the project {self.project}: check gitlab-project-id."

    @cached_property
    def account(self) -> Json:
        return dict(self.api.get("/user"))

    @property
    def account_id(self) -> int:
        return int(self.account["id"])

    def get_access_level(self, user_id: int) -> int:
        member = self.find_resource(f"/members/all/{user_id}")
        return int(member["access_level"]) if member else 0

    def send_write(self, method: str, path: str, **fields: Any) -> Json:
        return dict(self.api.request(method, self.path + path, json=fields).json())

    def query_graphql(self, query: str) -> Json:
        """Run a read-only GraphQL `query`, and return its `data`. GitLab reports errors with HTTP 200."""
        url = self.api.base_url.removesuffix("/v4") + "/graphql"
        response = self.api.request("POST", url, json={"query": query}, repeatable=True).json()
        if errors := response.get("errors"):
            raise ServiceError(f"GitLab's GraphQL API returned an error: {self.api.redact(errors[0]['message'])}")
        return dict(response["data"])
