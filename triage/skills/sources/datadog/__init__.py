"""The Datadog source: logs, Error Tracking and alerting monitors, with tools for logs, metrics and monitors."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from triage.domain.activity import Activity
from triage.domain.clock import to_iso
from triage.domain.error_details import ErrorDetails
from triage.domain.events import Frame, Group, Query, Record, SourceResult, Stack
from triage.domain.intervals import Interval
from triage.domain.log_fields import STACK_FIELDS
from triage.domain.options import Option, make_secret_option, make_url_option, parse_list, parse_text
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ServiceError, ToolError
from triage.http import UNAVAILABLE_STATUSES, Api, iter_pages, make_rate_limit_parser, translate_schema_errors
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.sources import queries
from triage.skills.sources.alert_records import apply_service_labels, build_alert_record, parse_tags
from triage.skills.sources.datadog.logs import DatadogDialect, build_filter_terms
from triage.skills.sources.log_search.dialect import SearchScope
from triage.skills.sources.log_search.source import LogSearchSource
from triage.skills.sources.queries import (
    build_request_check,
    build_source_result,
    from_millis,
    get_first_field,
    pick_fields,
    to_millis,
)
from triage.skills.sources.request_context import ContextLine, build_details, parse_context_line
lazy from triage.logs import parse_stack
lazy from triage.logs.grouping.describe import redact_stack
lazy from triage.logs.selection import NON_PRODUCTION_NAMES


def _parse_site(value: Any) -> str:
    site = re.sub(r"^(https://)?(ap[pi]\.)?", "", parse_text(value).lower()).rstrip("/")
    if not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)+", site):
        raise ValueError("expected a site such as datadoghq.com, datadoghq.eu or us5.datadoghq.com")
    return site


def _parse_tiers(value: Any) -> tuple[str, ...]:
    tiers = parse_list(value)
    if not tiers or set(tiers) - {"indexes", "flex", "online-archives"}:
        raise ValueError("expected indexes, flex or online-archives, as a comma list")
    return tiers


API_KEY = make_secret_option("dd-api-key", "Datadog's API key.", "DD_API_KEY")
APP_KEY = make_secret_option("dd-app-key", "Datadog's application key.", "DD_APP_KEY")
SITE = Option("dd-site", "Datadog's site.", _parse_site, "datadoghq.com", ("DD_SITE",), "guarded")
API_URL = make_url_option("dd-api-url", "Datadog's API URL. Default: the site's.", "DD_API_URL")
TIERS = Option(
    "dd-storage-tier",
    "Datadog's log storage tiers, as a comma list.",
    _parse_tiers,
    "indexes,flex",
    ("DD_STORAGE_TIER",),
)
QUERY = Option("dd-query", "A Datadog search that logs and issues must also match.", parse_text, env=("DD_QUERY",))

MAX_ISSUES = 100  # Error Tracking's limit per query
MAX_ISSUE_EVENTS = 50  # fetched per investigated issue
_ISSUE_PAGE = "/error-tracking/issue/"
_UNAVAILABLE_STATUSES = (401, *UNAVAILABLE_STATUSES)  # a proxy that allows only log search may return any of these
_CLOSED_STATES = ("RESOLVED", "IGNORED", "EXCLUDED")  # Datadog reopens a resolved issue that recurs


@dataclass(frozen=True)
class DatadogSource:
    api: Api
    logs: LogSearchSource
    app_url: str
    can_count_activity = True

    def fetch(self, query: Query) -> SourceResult:
        """Read logs, Error Tracking and monitors. A failure in one does not stop the others."""
        logs_error = None
        try:
            source_result = self.logs.fetch(query)
        except ServiceError as error:
            if error.status == 401:
                raise
            logs_error = error
            source_result = SourceResult(problems=[f"Could not read Datadog's logs: {error}"])
        read_issues = partial(self._list_issues, source_result=source_result)
        issues = self._read_optional_feature("Error Tracking (error_tracking_read)", read_issues, query, source_result)
        _merge_result(source_result, build_source_result(issues, query, self.api.redact))
        if not query.is_backfill:  # monitors have only a current state
            alerts = self._read_optional_feature("monitors (monitors_read)", self._list_alerts, query, source_result)
            _merge_result(source_result, build_source_result(alerts, query, self.api.redact, alerts=True))
        if logs_error and not source_result.groups:
            raise logs_error
        return source_result

    @staticmethod
    def _read_optional_feature(
        feature: str, read: Callable[[Query], list[Record]], query: Query, source_result: SourceResult
    ) -> list[Record]:
        """Return the records of `feature`, or [] on failure. A feature that the key or account lacks is only a note."""
        try:
            with translate_schema_errors("Datadog"):
                return read(query)
        except ServiceError as error:
            queries.record_failure(source_result, f"Datadog's {feature}", error, _UNAVAILABLE_STATUSES)
            return []

    def count_activity(self, query: Query, service: str | None) -> Activity:
        return self.logs.count_activity(query, service)

    def fetch_details(self, group: Group, query: Query) -> ErrorDetails:
        details = self.logs.fetch_details(group, query)
        prefix = f"{self.app_url}{_ISSUE_PAGE}"
        issue = next((url.removeprefix(prefix) for url in group.urls if url.startswith(prefix)), None)
        if issue and not details.failing_requests:
            details = self._fetch_issue_details(issue, query)
        if group.first_release:
            details = replace(details, attributes={"first release": group.first_release})
        return details

    @translate_schema_errors("Datadog")
    def _fetch_issue_details(self, issue: str, query: Query) -> ErrorDetails:
        """Fetch the full stack from the logs of `issue` or, for an APM error, its spans. An issue has one frame."""

        start, end = map(to_millis, queries.get_time_range(query))
        search = f"@issue.id:{queries.quote_string(issue)}"
        logs = self.logs.dialect.fetch_hits(
            SearchScope(replace(query, focus="all"), search, start, end + 1, limit=MAX_ISSUE_EVENTS)
        )
        events = [parse_context_line(hit.record.body, hit.tags) for hit in logs] or self._search_spans(search, query)
        stack = parse_stack(get_first_field(events[0].fields, STACK_FIELDS)) if events else None
        details = build_details(events[::-1], [], self.api.redact)
        return replace(details, stack=stack and redact_stack(stack, self.api.redact))

    def _search_spans(self, search: str, query: Query) -> list[ContextLine]:
        """Return the matching spans, newest first, or [] if the key lacks apm_read."""
        start, end = map(to_iso, queries.get_time_range(query))
        span_filter = {"query": " ".join([search, *build_filter_terms(query, "")]), "from": start, "to": end}
        attributes = {"filter": span_filter, "sort": "-timestamp", "page": {"limit": MAX_ISSUE_EVENTS}}
        body = {"data": {"type": "search_request", "attributes": attributes}}
        response = self.api.request(
            "POST", "/api/v2/spans/events/search", json=body, repeatable=True, allow=_UNAVAILABLE_STATUSES
        )
        if response.status in _UNAVAILABLE_STATUSES:
            return []
        spans = [span["attributes"] for span in response.json().get("data") or ()]
        return [parse_context_line(span.get("custom") or {}, parse_tags(span.get("tags"))) for span in spans]

    def _list_issues(self, query: Query, source_result: SourceResult) -> list[Record]:
        """List the open issues. If the response is truncated, mark the range as unread in `source_result`."""
        start, end = queries.get_time_range(query)
        # An issue has no environment field, so other environments cannot be filtered out later.
        environment_terms = [] if query.environment else [_build_production_filter()]
        terms = " ".join(build_filter_terms(query, self.logs.extra_filter) + environment_terms)
        search = {"query": terms or "*", "persona": "ALL", "order_by": "FIRST_SEEN"}
        attributes = search | {"from": to_millis(start), "to": to_millis(end)}
        response = self.api.request(
            "POST",
            "/api/v2/error-tracking/issues/search",
            params={"include": "issue"},
            json={"data": {"type": "search_request", "attributes": attributes}},
            repeatable=True,
        ).json()
        counts = {result["id"]: result["attributes"].get("total_count", 1) for result in response.get("data") or ()}
        if len(counts) >= MAX_ISSUES:
            source_result.unread.append(Interval(start, end))
            source_result.notes.append(f"Datadog's Error Tracking returns at most {MAX_ISSUES} issues per query.")
        issues = [issue for issue in response.get("included") or () if issue["type"] == "issue"]
        excluded_states = () if query.is_verification else _CLOSED_STATES
        open_issues = [issue for issue in issues if issue["attributes"].get("state") not in excluded_states]
        return [
            self._parse_issue(issue["id"], issue["attributes"], counts[issue["id"]], query) for issue in open_issues
        ]

    def _parse_issue(self, key: str, issue: Json, count: int, query: Query) -> Record:
        start, end = queries.get_time_range(query)
        error_type, message = issue.get("error_type") or "Error", issue.get("error_message") or ""
        frames = (Frame(issue["file_path"], function=issue.get("function_name")),) if issue.get("file_path") else ()
        return Record(
            f"{error_type}: {message}",
            min(from_millis(issue["last_seen"]), end),
            issue.get("service"),
            "error",
            release=issue.get("last_seen_version") or None,
            count=count,
            first_seen=max(from_millis(issue["first_seen"]), start),
            first_seen_ever=from_millis(issue["first_seen"]),
            first_release=issue.get("first_seen_version") or None,
            stack=Stack(error_type, message, frames),
            identity=f"datadog issue {key}",
            url=f"{self.app_url}{_ISSUE_PAGE}{key}",
        )

    def _list_alerts(self, query: Query) -> list[Record]:
        def fetch_page(page_number: int | None) -> tuple[list[Json], int | None]:
            response = self.api.get("/api/v1/monitor/search", query=search, page=page_number or 0, per_page=100)
            next_page = (page_number or 0) + 1
            is_last = next_page >= int(get_first_field(response, ["metadata.page_count"]) or 0)
            return response["monitors"], None if is_last else next_page

        search = "muted:false status:" + ("alert" if query.focus == "errors" else "(alert OR warn)")
        alerts = [self._parse_monitor(monitor, queries.get_time_range(query)[1]) for monitor in iter_pages(fetch_page)]
        # Monitors are organization-wide, so a sweep with a service filter skips those that name no service.
        return [alert for alert in alerts if alert.service or not queries.get_service_globs(query)]

    def _parse_monitor(self, monitor: Json, end: datetime) -> Record:
        triggered = monitor.get("last_triggered_ts")
        record = build_alert_record(
            f"datadog monitor {monitor['id']}",
            monitor["name"],
            end,
            severity=monitor["status"],
            detail=monitor.get("query") or "",
            first_seen=min(from_millis(triggered * 1000), end) if triggered else None,
            url=f"{self.app_url}/monitors/{monitor['id']}",
        )
        return apply_service_labels(record, parse_tags([*(monitor.get("scopes") or ()), *(monitor.get("tags") or ())]))

    def query_metrics(self, query: str, **times: str) -> list[Json]:
        start, end = (int(time.timestamp()) for time in queries.parse_tool_time_range(times))
        response = self.api.get("/api/v1/query", query=query, to=end, **{"from": start})
        if response.get("status") == "error":
            raise ToolError(f"Datadog rejected the query: {response.get('error')}")
        return [_summarize_series(series) for series in response["series"]]

    def list_monitors(self, name: str | None = None, tags: str | None = None) -> list[Json]:
        monitors = self.api.get("/api/v1/monitor", name=name, monitor_tags=tags, page=0, page_size=50)
        return [pick_fields(monitor, "id", "name", "overall_state", "query", "tags") for monitor in monitors]

    def build_probes(self) -> tuple[Probe, ...]:
        build_optional_check = partial(build_request_check, optional_statuses=_UNAVAILABLE_STATUSES)
        return (
            self.logs.build_probe("logs_read_data"),
            Probe("error_tracking_read", build_optional_check(lambda: self._list_issues(Query(), SourceResult()))),
            Probe("monitors_read", build_optional_check(lambda: self._list_alerts(Query()))),
            Probe(
                "timeseries_query",
                build_optional_check(lambda: self.query_metrics("avg:system.load.1{*}", **{"from": "5m"})),
            ),
        )


def _merge_result(source_result: SourceResult, extra_result: SourceResult) -> None:
    """Merge `extra_result`. An issue that duplicates a log group only adds its URL and first-seen data to it."""
    log_groups = list(source_result.groups)
    source_result.notes += extra_result.notes
    for group in extra_result.groups:
        if duplicate := next((other for other in log_groups if _is_same_error(group, other)), None):
            duplicate.urls += group.urls
            duplicate.first_seen_ever, duplicate.first_release = group.first_seen_ever, group.first_release
        else:
            source_result.groups.append(group)
            source_result.events += group.count
    if source_result.groups:
        source_result.no_data_reason = None


def _build_production_filter() -> str:
    """Build a search for all environments except those that are clearly not production."""

    patterns = [form.format(name) for name in NON_PRODUCTION_NAMES for form in ("{}", r"{}\-*", r"*\-{}")]
    non_production = " OR ".join([*patterns, "*staging*"])
    return f"(-env:({non_production}) OR env:*prod*) -env:(*preprod* OR *pre?prod* OR *nonprod* OR *non?prod*)"


def _summarize_series(series: Json) -> Json:
    points = queries.reduce_series((millis / 1000, value) for millis, value in series["pointlist"])
    return pick_fields(series, "expression") | {"points": points}


def _is_same_error(issue: Group, log_group: Group) -> bool:
    """Return whether both groups are one error. An issue has at most one frame, so the fingerprints never match."""
    if not issue.stack or issue.service != log_group.service:
        return False
    same_message = bool(issue.stack.message) and any(issue.stack.message in sample for sample in log_group.samples)
    if not log_group.stack:
        return same_message
    if issue.stack.exception_type.rpartition(".")[2] != log_group.stack.exception_type.rpartition(".")[2]:
        return False
    locations = {_get_location(frame) for frame in log_group.stack.frames}
    return _get_location(issue.stack.frames[0]) in locations if issue.stack.frames else same_message


def _get_location(frame: Frame) -> tuple[str, str]:
    return PurePosixPath(frame.file).name, (frame.function or "").rpartition(".")[2]


def connect(context: SkillContext) -> Connection:
    settings, site = context.settings, context.settings[SITE]
    api = context.create_api(
        "Datadog",
        settings.get(API_URL) or f"https://api.{site}",
        "check DD_API_KEY, DD_APP_KEY (which needs logs_read_data) and DD_SITE",
        headers={"DD-API-KEY": settings[API_KEY], "DD-APPLICATION-KEY": settings[APP_KEY]},
        rate_limit=make_rate_limit_parser("x-ratelimit-reset", "seconds"),
    )
    app_host = f"app.{site}" if site.count(".") == 1 else site
    logs = LogSearchSource(
        DatadogDialect(api, settings[TIERS]), settings.get(QUERY) or "", context.redact, uses_term_search=True
    )
    source = DatadogSource(api, logs, f"https://{app_host}")
    tools = (
        source.logs.build_search_tool("datadog_search_logs", 'a Datadog log search, such as service:shop "timed out"'),
        Tool(
            "datadog_query_metrics",
            "Read a Datadog metric over time.",
            build_parameter_schema(
                {"query": "string: such as avg:system.cpu.user{service:shop}", **queries.TIME_PARAMETERS}
            ),
            source.query_metrics,
            truncation_hint="Filter by tag, or group by fewer tags.",
        ),
        Tool(
            "datadog_list_monitors",
            "List up to 50 Datadog monitors and their states.",
            build_parameter_schema(
                {"name?": "string: part of the name", "tags?": "string: a comma list, such as service:shop"}
            ),
            source.list_monitors,
            truncation_hint="Give a name or tags.",
        ),
    )
    return queries.build_connection("Datadog", source, tools, source.build_probes(), (app_host,))


SKILL = Skill(
    "datadog", "Datadog", (API_KEY, APP_KEY, SITE, API_URL, TIERS, QUERY), {"source": ((API_KEY, APP_KEY),)}, connect
)
