"""API clients for one Jira account: `JiraClient` for Jira Cloud, and `DataCenterClient` for Data Center."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

from triage.domain.tickets import Author
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.http import Api, iter_pages
from triage.skills.trackers.jira import adf, wiki
from triage.skills.trackers.responses import PAGE_SIZE

FIELDS = "summary,description,status,resolution,resolutiondate,statuscategorychangedate,created,creator,labels,comment"


@dataclass(frozen=True)
class JiraClient:
    api: Api
    site: str

    search_path: ClassVar[str] = "/search/jql"
    user_field: ClassVar[str] = "accountId"  # the field that identifies a user
    user_parameter: ClassVar[str] = "accountId"  # the search parameter for that field
    name_parameter: ClassVar[str] = "query"  # the search parameter for a name or an email address
    wrong_site_message: ClassVar[str] = (
        "is not Jira Cloud: check jira-base-url. For Data Center, set jira-personal-token."
    )

    @cached_property
    def account(self) -> Json:
        response = self.api.request("GET", "/myself", allow=(404,))
        if response.status == 404:
            raise ServiceError(f"{self.site} {self.wrong_site_message}")
        return dict(response.json())

    def check_authenticated(self) -> None:
        """Raise if the token is invalid. Other endpoints may treat it as anonymous, and return an empty list or 404."""
        _ = self.account[self.user_field]

    def is_own_account(self, author: Author) -> bool:
        return bool(author.id == self.account[self.user_field])

    def parse_author(self, user: Json | None) -> Author:
        """Parse `user`. Jira's automation has the account type "app"."""
        if not user:
            return Author()
        return Author(user[self.user_field], user.get("displayName", ""), bot=user.get("accountType") == "app")

    def encode_text(self, markdown: str) -> Any:
        return adf.convert_from_markdown(markdown)

    def decode_text(self, rich_text: Any) -> str:
        return adf.convert_to_markdown(rich_text)

    def get_issue(self, key: str, fields: str = FIELDS, **params: str) -> Json | None:
        self.check_authenticated()
        response = self.api.request("GET", f"/issue/{key}", params={"fields": fields, **params}, allow=(404,))
        return dict(response.json()) if response.status == 200 else None

    def search(self, jql: str, fields: str = FIELDS, page_size: int = PAGE_SIZE) -> Iterator[Json]:
        def fetch_page(token: str | None) -> tuple[list[Json], str | None]:
            page = self.api.get(self.search_path, jql=jql, fields=fields, maxResults=page_size, nextPageToken=token)
            return page["issues"], page.get("nextPageToken")

        self.check_authenticated()
        return iter_pages(fetch_page)

    def has_results(self, jql: str) -> bool:
        """Return whether `jql` matches any issue; False if the site rejects the query."""
        return self._has_results(self.api, jql, allowed_statuses=(400,))

    def has_anonymous_results(self, jql: str) -> bool:
        return self._has_results(replace(self.api, auth=None, headers={}), jql, allowed_statuses=(400, 401, 403))

    def iter_items(self, path: str, key: str, /, page_size: int = PAGE_SIZE, **params: str) -> Iterator[Json]:
        """Iterate over an offset-paginated list under `key`. Some Data Center endpoints use "values" instead."""

        def fetch_page(start: int | None) -> tuple[list[Json], int | None]:
            page = self.api.get(path, startAt=start, maxResults=page_size, **params)
            items = page[key] if key in page else page["values"]
            end = (start or 0) + len(items)
            return items, end if items and end < page["total"] else None

        return iter_pages(fetch_page)

    def _has_results(self, api: Api, jql: str, allowed_statuses: tuple[int, ...]) -> bool:
        response = api.request("GET", self.search_path, params={"jql": jql, "maxResults": 1}, allow=allowed_statuses)
        return response.status == 200 and bool(response.json()["issues"])


class DataCenterClient(JiraClient):
    """Jira Data Center client: API version 2, user names as account IDs, and wiki markup as rich text."""

    search_path = "/search"
    user_field = "name"
    user_parameter = name_parameter = "username"
    wrong_site_message = "is not Jira Data Center: check jira-base-url."

    def encode_text(self, markdown: str) -> str:
        return wiki.convert_from_markdown(markdown)

    def decode_text(self, rich_text: Any) -> str:
        return wiki.convert_to_markdown(rich_text or "")

    def search(self, jql: str, fields: str = FIELDS, page_size: int = PAGE_SIZE) -> Iterator[Json]:
        self.check_authenticated()
        return self.iter_items(self.search_path, "issues", page_size, jql=jql, fields=fields)
