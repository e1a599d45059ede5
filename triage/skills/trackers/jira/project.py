"""A Jira project's issue types, newest issues and members."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from triage.domain.tickets import Author
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.skills.trackers.jira.client import JiraClient

INDEX_LOOKBACK = 10  # the number of recent keys that the search index may lack
MAX_KEY_GAP = 3  # deleted issues and failed creates leave numbers unused
NAME_FIELDS = ("emailAddress", "name", "displayName")


@dataclass(frozen=True)
class JiraProject:
    client: JiraClient
    key: str
    setting: str  # the option that configured it

    @property
    def clause(self) -> str:
        """The JQL clause that restricts a search to this project."""
        return f'project = "{self.key}"'

    def contains_issue(self, issue_key: str) -> bool:
        return issue_key.startswith(f"{self.key}-")

    @cached_property
    def issue_types(self) -> list[Json]:
        self.client.check_authenticated()
        try:
            return list(self.client.iter_items(f"/issue/createmeta/{self.key}/issuetypes", "issueTypes"))
        except ServiceError as error:
            if error.status not in (400, 404):
                raise
            return []

    def check_access(self) -> None:
        if not self.issue_types:
            raise ServiceError(f"The Jira account cannot create issues in {self.key}: check {self.setting}.", 404)

    def iter_unindexed_issues(self) -> Iterator[Json]:
        """Yield the issues missing from the search index. Reads by key are consistent, and keys are sequential."""
        newest = self.client.search(
            f"{self.clause} AND created is not EMPTY ORDER BY key DESC", "created", INDEX_LOOKBACK
        )
        indexed = {int(issue["key"].rpartition("-")[2]) for issue in islice(newest, INDEX_LOOKBACK)}
        if not indexed:
            self.check_access()  # an inaccessible project also returns no results
        last_number = max(indexed, default=0)
        number = max(0, last_number - INDEX_LOOKBACK)
        while number < last_number + MAX_KEY_GAP:
            number += 1
            issue = None if number in indexed else self.client.get_issue(f"{self.key}-{number}")
            if issue:
                last_number = max(last_number, number)
            if issue and self.contains_issue(issue["key"]):
                yield issue

    def has_member(self, author: Author) -> bool:
        """Return whether `author` can be assigned the project's issues."""
        users = self._search_assignable_users(self.client.user_parameter, author.id)
        return any(user[self.client.user_field] == author.id for user in users)

    def find_member(self, name: str) -> str | None:
        """Return the ID of the only member whose email address or name is `name`."""
        query = name.removeprefix("@").lower()
        users = self._search_assignable_users(self.client.name_parameter, query)
        # Jira's search also returns prefix matches.
        matches = [user for user in users if any((user.get(field) or "").lower() == query for field in NAME_FIELDS)]
        if not matches and "@" in query:
            # A user whose privacy settings hide `emailAddress` is still found by it.
            matches = [user for user in users if not user.get("emailAddress")]
        return str(matches[0][self.client.user_field]) if len(matches) == 1 else None

    def _search_assignable_users(self, parameter: str, value: str) -> list[Json]:
        return list(self.client.api.get("/user/assignable/search", project=self.key, **{parameter: value}))
