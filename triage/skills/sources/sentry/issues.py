"""Clients for Sentry and GlitchTip that list the issues matching a query, each with one complete event."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import chain, dropwhile, islice, takewhile
from typing import Any
from urllib.parse import quote

from triage.domain.clock import from_iso, to_iso
from triage.domain.events import Query
from triage.domain.intervals import Interval
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.http import UNAVAILABLE_STATUSES, Api, iter_pages
from triage.skills.sources import queries
from triage.skills.sources.queries import get_first_field, quote_string
from triage.skills.sources.sentry.events import get_event_tags
lazy from triage.logs import matches_environment, matches_service

MAX_ISSUES = 1000
MAX_STACKS = 100  # each costs a request, so only the newest and the most frequent issues get one
MAX_GLITCHTIP_EVENTS = 50  # fetched per issue, to count those in the range
MAX_CONCURRENT_REQUESTS = 4
ALL_PROJECTS = "-1"

_LEVELS = {"errors": "level:[error,fatal]", "warnings": "level:[warning,error,fatal]", "all": ""}
_NO_SESSIONS_STATUSES = (400, 422, *UNAVAILABLE_STATUSES)  # an older server rejects a project's slug
_ANY_LEVEL = "level:[debug,info,warning,error,fatal]"  # without a query, Sentry lists only unresolved issues
# A separate search: inside a list, Sentry interprets "" as every named environment.
_NO_ENVIRONMENT = 'environment:""'


@dataclass
class SentryIssue:
    """An issue, restricted to the query's time range and environment."""

    payload: Json  # as the server returned it
    count: int
    first_seen: datetime
    last_seen: datetime
    search: str = ""  # the search that selects its events
    event: Json = field(default_factory=dict)  # the latest selected event
    sampled: bool = False

    @property
    def id(self) -> str:
        return str(self.payload["id"])

    @property
    def environment(self) -> str:
        return get_event_tags(self.event).get("environment", "")


@dataclass
class SentryIssueList:
    issues: list[SentryIssue] = field(default_factory=list)
    is_filtered: bool = False  # some issues were excluded by service or environment
    unread: list[Interval] = field(default_factory=list)  # where issues beyond MAX_ISSUES may have events
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass
class SentryClient:
    api: Api  # of the organization
    projects: tuple[str, ...]  # slugs or ids; none means all
    extra_filter: str
    accepts_slugs: bool = True

    def collect_issues(self, query: Query) -> SentryIssueList:
        """List the matching issues. Only events have an environment, so exclude each unselected one found and retry."""

        issue_list = SentryIssueList()
        selected_environments = _get_environment_spellings(query)
        excluded_environments: set[str] = set()
        events: dict[str, Json] = {}
        while True:
            candidates = chain.from_iterable(
                self._list_issues(query, search)
                for search in _build_environment_searches(selected_environments, excluded_environments)
            )
            issue_list.issues = self._filter_issues(candidates, query, issue_list)
            # The omitted issues may have events anywhere in the range.
            issue_list.unread = (
                [Interval(*queries.get_time_range(query))] if len(issue_list.issues) == MAX_ISSUES else []
            )
            for issue in issue_list.issues:
                issue.event = events.get(issue.id, {})
            unfetched = [issue for issue in _select_for_stacks(issue_list.issues) if issue.id not in events]
            _read_concurrently(unfetched, lambda issue: self._read_event(issue, query), issue_list)
            newly_excluded = {
                issue.environment for issue in unfetched if not matches_environment(issue.environment, query)
            }
            if newly_excluded <= excluded_environments:
                break
            excluded_environments |= newly_excluded
            events |= {issue.id: issue.event for issue in unfetched if issue.environment not in newly_excluded}
        if excluded_environments:
            issue_list.issues = [issue for issue in issue_list.issues if issue.environment not in excluded_environments]
            issue_list.is_filtered = True
            names = ", ".join(sorted(excluded_environments))
            issue_list.notes.append(f"Skipped Sentry's events from {names}: set `environment` to sweep them.")
        if selected_environments and not issue_list.issues:
            issue_list.is_filtered |= next(self._list_issues(query, ""), None) is not None
        return issue_list

    def _filter_issues(
        self, issues: Iterable[SentryIssue], query: Query, issue_list: SentryIssueList
    ) -> list[SentryIssue]:
        """Return the issues of the selected projects and services, without duplicates."""

        selected: dict[str, SentryIssue] = {}
        for issue in issues:
            project = issue.payload["project"]
            if self.projects and not {project["slug"], str(project.get("id"))}.intersection(self.projects):
                continue
            if matches_service(project["slug"], query):
                selected.setdefault(issue.id, issue)
            else:
                issue_list.is_filtered = True
            if len(selected) == MAX_ISSUES:
                break
        return list(selected.values())

    def _list_issues(self, query: Query, environments: str) -> Iterator[SentryIssue]:
        search = " ".join(
            filter(None, [_get_status_filter(query), _LEVELS[query.focus], environments, self.extra_filter])
        )
        for payload in self.search_issues(
            query=search or _ANY_LEVEL, sort="new", limit=100, **_build_range_params(query)
        ):
            stats = payload["filtered"] if get_first_field(payload, ["filtered.lastSeen"]) else payload
            yield SentryIssue(
                payload, int(stats["count"]), from_iso(stats["firstSeen"]), from_iso(stats["lastSeen"]), environments
            )

    def search_issues(self, projects: tuple[str, ...] = (), **params: Any) -> Iterator[Json]:
        """List the issues of `projects`, or of the configured ones. For a server that rejects slugs, list all."""
        projects = projects or self.projects

        def fetch_page(cursor: str | None) -> tuple[list[Json], str | None]:
            project_filter = projects if self.accepts_slugs and projects else (ALL_PROJECTS,)
            try:
                return _fetch_page(self.api, "issues/", cursor, project=list(project_filter), **params)
            except ServiceError as error:
                if error.status not in (400, 422) or all(name.lstrip("-").isdecimal() for name in project_filter):
                    raise
                self.accepts_slugs = False
                return fetch_page(cursor)

        return iter_pages(fetch_page)

    def _read_event(self, issue: SentryIssue, query: Query) -> None:
        """Fetch the latest event of `issue`. The list endpoint can filter, but may be unavailable or omit stacks."""
        try:
            events = self.list_events(
                issue.id, 1, full="true", query=issue.search or None, **_build_range_params(query)
            )
        except ServiceError as error:
            if error.status not in UNAVAILABLE_STATUSES:
                raise
            events = [{"eventID": "latest"}]
        issue.event = events[0] if events else {}
        if "entries" not in issue.event and "eventID" in issue.event:
            issue.event = dict(self.api.get(f"{self.get_issue_path(issue.id)}events/{quote(issue.event['eventID'])}/"))

    def count_sessions(self, project: str, query: Query) -> int:
        """Count the release health sessions of `project`. Return 0 if the server or the token does not offer them."""
        start, end = queries.get_time_range(query)
        # Sentry rounds `start` down to the hour, which would count sessions from before the range.
        period = _build_range_params(replace(query, start=start + timedelta(hours=1), end=end))
        params = {"field": "sum(session)", "groupBy": "environment", "interval": "1h", "project": project} | period
        response = self.api.request("GET", "sessions/", params=params, allow=_NO_SESSIONS_STATUSES)
        if response.status in _NO_SESSIONS_STATUSES:
            return 0
        groups = [
            group for group in response.json()["groups"] if matches_environment(group["by"]["environment"], query)
        ]
        return sum(int(group["totals"]["sum(session)"]) for group in groups)

    def get_issue_path(self, issue: str) -> str:
        return f"issues/{quote(issue)}/"

    def list_events(self, issue: str, limit: int, **params: Any) -> list[Json]:
        """Return the latest `limit` events of `issue`, newest first."""
        return _require_list(self.api.get(f"{self.get_issue_path(issue)}events/", per_page=limit, **params))[:limit]

    def sample_events(self, issue: SentryIssue, query: Query) -> list[Json]:
        """Return up to one page of the selected events of `issue`, with their tags."""
        return self.list_events(issue.id, 100, query=issue.search or None, **_build_range_params(query))


class GlitchTipClient(SentryClient):
    """GlitchTip has Sentry's endpoints, but cannot filter by time range and returns lifetime counts."""

    def collect_issues(self, query: Query) -> SentryIssueList:
        start, end = queries.get_time_range(query)
        issue_list = SentryIssueList()
        payloads = self.search_issues(query=f"{_get_status_filter(query)} {self.extra_filter}".strip())
        recent: Iterable[Json] = takewhile(lambda payload: from_iso(payload["lastSeen"]) >= start, payloads)
        if query.is_backfill:  # an issue with a later event belongs to a later interval
            recent = dropwhile(lambda payload: from_iso(payload["lastSeen"]) >= end, recent)
        issues = self._filter_issues((_parse_glitchtip_issue(payload, start) for payload in recent), query, issue_list)
        if len(issues) == MAX_ISSUES:
            issue_list.unread = [Interval(start, issues[-1].last_seen + timedelta(milliseconds=1))]
        _read_concurrently(_select_for_stacks(issues), lambda issue: self._count_events(issue, query), issue_list)
        issue_list.issues = [issue for issue in issues if issue.count]
        if len(issue_list.issues) < len(issues):
            issue_list.is_filtered = True
            issue_list.notes.append(
                "Skipped GlitchTip's issues of other environments: set `environment` to sweep them."
            )
        return issue_list

    def search_issues(self, projects: tuple[str, ...] = (), **params: Any) -> Iterator[Json]:
        """List the issues of all projects, most recently seen first."""
        return iter_pages(
            lambda cursor: _fetch_page(self.api, "issues/", cursor, query=params["query"], sort="-last_seen")
        )

    def _count_events(self, issue: SentryIssue, query: Query) -> None:

        start, _ = queries.get_time_range(query)
        in_range = [
            event for event in self.list_events(issue.id, MAX_GLITCHTIP_EVENTS) if _get_event_time(event) >= start
        ]
        selected = [event for event in in_range if matches_environment(get_event_tags(event).get("environment"), query)]
        issue.event = selected[0] if selected else {}
        if selected == in_range and not issue.sampled:
            return
        issue.count, issue.sampled = len(selected), len(in_range) == MAX_GLITCHTIP_EVENTS
        if selected:
            issue.first_seen, issue.last_seen = _get_event_time(selected[-1]), _get_event_time(selected[0])

    def get_issue_path(self, issue: str) -> str:
        """Return the URL of `issue` without the organization path, as older versions require."""
        return f"{self.api.base_url.rpartition('organizations/')[0]}issues/{quote(issue)}/"

    def list_events(self, issue: str, limit: int, **params: Any) -> list[Json]:
        return _require_list(self.api.get(f"{self.get_issue_path(issue)}events/", limit=limit))[:limit]


def _parse_glitchtip_issue(payload: Json, start: datetime) -> SentryIssue:
    """Parse an issue. If it is older than `start`, only its last event is known to be in the range."""
    first_seen, last_seen = from_iso(payload["firstSeen"]), from_iso(payload["lastSeen"])
    payload = payload | {"lifetime": {"firstSeen": payload["firstSeen"]}}
    if first_seen >= start:
        return SentryIssue(payload, int(payload["count"]), first_seen, last_seen)
    return SentryIssue(payload, 1, last_seen, last_seen, sampled=True)


def _get_event_time(event: Json) -> datetime:
    return from_iso(get_first_field(event, ["dateCreated", "date_created"]))


def _read_concurrently(
    issues: list[SentryIssue], read: Callable[[SentryIssue], None], issue_list: SentryIssueList
) -> None:
    """Call `read` for each issue. On failure, record a problem; the issue is still reported, without its stack."""

    def try_read(issue: SentryIssue) -> None:
        try:
            read(issue)
        except ServiceError as error:
            issue_list.problems.append(f"Could not read the stack of some Sentry issues: {error}")

    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        list(pool.map(try_read, issues))


def _select_for_stacks(newest_first: list[SentryIssue]) -> list[SentryIssue]:
    """Select up to `MAX_STACKS` issues, alternating between the newest and the most frequent."""
    frequent_first = sorted(newest_first, key=lambda issue: issue.count, reverse=True)
    interleaved = chain.from_iterable(zip(newest_first, frequent_first, strict=True))
    return list(islice({issue.id: issue for issue in interleaved}.values(), MAX_STACKS))


def _get_status_filter(query: Query) -> str:
    """Return the search term for issue statuses. Merging a fix resolves its issue, and archiving one hides it."""
    return "" if query.is_verification else "is:unresolved"


def _get_environment_spellings(query: Query) -> list[str]:
    """Return the spellings of the selected environment, or [] for a glob, since Sentry matches only exact names."""
    names = queries.get_environment_globs(query)
    if any("*" in name for name in names):
        return []
    return list(dict.fromkeys(form for name in names for form in (name, name.lower(), name.title(), name.upper())))


def _build_environment_searches(selected_environments: list[str], excluded_environments: set[str]) -> list[str]:
    """Build the searches that together cover the selected environments."""
    if not (selected_environments or excluded_environments):
        return [""]
    term = f"environment:[{','.join(map(quote_string, selected_environments or sorted(excluded_environments)))}]"
    return [term if selected_environments else f"!{term}", _NO_ENVIRONMENT]


def _build_range_params(query: Query) -> Json:
    start, end = queries.get_time_range(query)
    return {"start": to_iso(start), "end": to_iso(end)}


def _fetch_page(api: Api, path: str, cursor: str | None, **params: Any) -> tuple[list[Json], str | None]:
    response = api.request("GET", path, params=params | ({"cursor": cursor} if cursor else {}))
    next_link = re.search(r'rel="next"; results="true"; cursor="([^"]+)"', response.headers.get("link", ""))
    return _require_list(response.json()), next_link[1] if next_link else None


def _require_list(response: Any) -> list[Json]:
    if not isinstance(response, list):
        raise ServiceError("Sentry's response is not a list: check SENTRY_BASE_URL.")
    return response


def describe_exceeded_limits(issue_list: SentryIssueList) -> list[str]:
    notes = []
    if len(issue_list.issues) > MAX_STACKS:
        notes.append(f"Read the stacks of only {MAX_STACKS} Sentry issues: the newest and the most frequent.")
    if issue_list.unread:
        notes.append(f"Sentry has more than {MAX_ISSUES:,} issues in the range, so counts come from a sample.")
    return notes
