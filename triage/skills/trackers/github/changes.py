"""Lists changed issues and comments, at a cost that is independent of the number of pull requests.

REST's issue lists always include PRs and their comments. REST is cheapest when there are few; otherwise GraphQL, which
can exclude them, is used.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice

from triage.domain.clock import now, to_iso
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.http import SCHEMA_ERRORS, iter_pages
from triage.skills.trackers.github.client import GitHubClient
from triage.skills.trackers.responses import PAGE_SIZE
from triage.skills.trackers.text import MARKER

FIRST_SWEEP_PAGES = 5  # per REST list, before falling back to GraphQL. Later sweeps request one page.
PAGES_WITHOUT_GRAPHQL = 100  # per list. A repository's job tokens share 1,000 requests per hour.
MAX_SEARCH_RESULTS = 1000  # GitHub's limit
SEARCH_LAG = timedelta(days=1)

ISSUES_QUERY = """query($owner: String!, $name: String!, $since: DateTime, $after: String) {
  repository(owner: $owner, name: $name) {
    issues(first: 100, after: $after, filterBy: {since: $since}, orderBy: {field: CREATED_AT, direction: ASC}) {
      pageInfo { hasNextPage endCursor }
      nodes {
        number url title state stateReason locked closedAt ...written
        labels(first: 20) { nodes { name } }
        timelineItems(last: 1, itemTypes: [CLOSED_EVENT]) { nodes { ... on ClosedEvent { actor { ...account } } } }
        comments(last: 100) { pageInfo { hasPreviousPage } nodes { fullDatabaseId url ...written } }
      }
    }
  }
}
fragment account on Actor { __typename login }
fragment written on Comment { body createdAt lastEditedAt authorAssociation author { ...account } }"""


@dataclass(frozen=True)
class RawChanges:
    """Issues and their comments in the REST format."""

    issues: list[Json] = field(default_factory=list)
    comments: list[Json] = field(default_factory=list)


def list_changes(client: GitHubClient, since: datetime | None) -> RawChanges:
    page_limit = 1 if since else FIRST_SWEEP_PAGES
    return (
        _list_by_rest(client, since, page_limit)
        or _list_by_graphql(client, since)
        or _list_by_rest(client, since, PAGES_WITHOUT_GRAPHQL)
        or _list_by_search(client, since)
    )


def is_pull_request_item(item: Json) -> bool:
    return bool(item.get("pull_request") or re.search(r"/pull/\d+(#.*)?$", item.get("html_url", "")))


def _list_by_rest(client: GitHubClient, since: datetime | None, max_pages: int) -> RawChanges | None:
    """List the changes through REST. Return None if either list exceeds `max_pages`."""
    # Sort by creation time, so that an edit during pagination cannot move an item to a page already read.
    order = {"sort": "created", "direction": "asc", "since": since and to_iso(since)}
    issues = client.list_bounded("/issues", max_pages, state="all", **order)
    if issues is None:
        return None
    comments = client.list_bounded("/issues/comments", max_pages, **order)
    if comments is None:
        return None
    return RawChanges(_exclude_pull_requests(issues), _exclude_pull_requests(comments))


def _list_by_graphql(client: GitHubClient, since: datetime | None) -> RawChanges | None:
    """List the changes through GraphQL. Return None on any failure, so that the caller falls back to REST."""
    start = to_iso(since) if since else None

    def fetch_page(after: str | None) -> tuple[list[Json], str | None]:
        page = client.run_graphql(ISSUES_QUERY, **client.owner_and_name, since=start, after=after)["repository"][
            "issues"
        ]
        return page["nodes"], page["pageInfo"]["endCursor"] if page["pageInfo"]["hasNextPage"] else None

    changes = RawChanges()
    try:
        for node in iter_pages(fetch_page):
            changes.issues.append(_to_rest_issue(node))
            changes.comments.extend(_list_comments(client, node, start))
    except (ServiceError, *SCHEMA_ERRORS):
        return None
    return changes


def _list_by_search(client: GitHubClient, since: datetime | None) -> RawChanges:
    """List the issues with sweny's label or a marker, and those too recent to be indexed. This is the last fallback."""
    start = to_iso(since) if since else None
    items = [
        *client.iter_items("/issues", state="all", labels="sweny", since=start),
        *client.iter_items("/issues", state="all", since=to_iso(now() - SEARCH_LAG)),
        *_search_marked_issues(client),
    ]
    issues = {issue["number"]: issue for issue in _exclude_pull_requests(items)}
    changes = RawChanges(list(issues.values()))
    for number, issue in issues.items():
        if issue.get("comments") != 0 and issue["updated_at"] >= (start or ""):
            changes.comments.extend(client.iter_items(f"/issues/{number}/comments", since=start))
    return changes


def _search_marked_issues(client: GitHubClient) -> Iterator[Json]:
    def fetch_page(page: int | None) -> tuple[list[Json], int | None]:
        page = page or 1
        items = client.search("issues", f'"{MARKER}1" is:issue in:body,comments', PAGE_SIZE, page=page)
        return items, page + 1 if len(items) == PAGE_SIZE else None

    return islice(iter_pages(fetch_page), MAX_SEARCH_RESULTS)


def _exclude_pull_requests(items: Iterable[Json]) -> list[Json]:
    return [item for item in items if not is_pull_request_item(item)]


def _list_comments(client: GitHubClient, issue: Json, start: str | None) -> list[Json]:
    """List the comments of `issue` that were created or edited since `start`."""
    nodes = issue["comments"]["nodes"]
    if issue["comments"]["pageInfo"]["hasPreviousPage"] and nodes[0]["createdAt"] >= (start or ""):
        return list(client.iter_items(f"/issues/{issue['number']}/comments", since=start))
    issue_link = {"issue_url": f"{client.path}/issues/{issue['number']}"}
    comments = [_to_rest_text(node) | issue_link | {"id": node["fullDatabaseId"]} for node in nodes]
    return [comment for comment in comments if comment["updated_at"] >= (start or "")]


def _to_rest_issue(node: Json) -> Json:
    close_events = node["timelineItems"]["nodes"]
    return _to_rest_text(node) | {
        "number": node["number"],
        "title": node["title"],
        "state": node["state"].lower(),
        "state_reason": (node["stateReason"] or "").lower(),
        "locked": node["locked"],
        "closed_at": node["closedAt"],
        "closed_by": _to_rest_user(close_events[0]["actor"]) if close_events else None,
        "labels": node["labels"]["nodes"],
    }


def _to_rest_text(node: Json) -> Json:
    return {
        "html_url": node["url"],
        "body": node["body"],
        "created_at": node["createdAt"],
        "updated_at": node["lastEditedAt"] or node["createdAt"],
        "last_edited_at": node["lastEditedAt"],
        "user": _to_rest_user(node["author"]),
        "author_association": node["authorAssociation"],
    }


def _to_rest_user(actor: Json | None) -> Json | None:
    """Convert `actor`, restoring the "[bot]" suffix. Without it, a user account could have an App's login."""
    if actor is None:
        return None
    suffix = "[bot]" if actor["__typename"] == "Bot" else ""
    return {"login": actor["login"] + suffix, "type": actor["__typename"]}
