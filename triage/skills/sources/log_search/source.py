"""Adapts a log service to a source, with a search tool and a probe. Each service supplies only its `Dialect`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Literal

from triage.domain.activity import Activity
from triage.domain.clock import to_iso
from triage.domain.error_details import ErrorDetails
from triage.domain.events import Group, Query, SourceResult
from triage.domain.text import shorten
from triage.domain.tools import Tool, build_parameter_schema
from triage.errors import ServiceError
from triage.http import translate_schema_errors
from triage.redact import Redactor
from triage.redact.personal_fields import build_personal_data_redactor
from triage.skills.base import Probe
from triage.skills.sources.activity import build_activity_query, summarize_activity
from triage.skills.sources.log_file_reader import get_member_lines
from triage.skills.sources.log_search.dialect import Dialect, SearchHit, SearchScope
from triage.skills.sources.log_search.legacy_keys import add_legacy_keys
from triage.skills.sources.log_search.multiline_fetch import complete_traces
from triage.skills.sources.log_search.paging import Pager
from triage.skills.sources.queries import (
    TIME_PARAMETERS,
    build_request_check,
    build_source_result,
    from_millis,
    get_time_range,
    parse_tool_time_range,
    to_millis,
)
from triage.skills.sources.request_context import ContextLine, build_details, parse_context_line
lazy from triage.logs import group_records

UNFILTERED_QUERY = Query(focus="all", environment="*")
RECENT_MILLIS = 15 * 60_000
CONTEXT_MILLIS = 60 * 60_000  # other requests are sampled from this period before an error
MAX_TOOL_LOGS = 100
MAX_TOOL_TEXT_LENGTH = 2000


@dataclass
class LogSearchSource:
    """A `Source` backed by a `Dialect`."""

    dialect: Dialect
    extra_filter: str  # the user's additional condition
    redact: Callable[[str], str]
    resumable: bool = False  # each query scans the full range, which is slow or billed
    uses_term_search: bool = False  # some lines of a trace contain none of the search terms
    hits: list[SearchHit] = field(default_factory=list)  # of the latest fetch and its backfill, oldest first
    indexed_groups: list[Group] | None = None  # the groups of `hits`, with member positions
    can_count_activity = True

    def fetch(self, query: Query) -> SourceResult:
        start, end = get_time_range(query)
        last_included = end - timedelta(microseconds=1) if query.is_backfill else end
        scope = SearchScope(query, self.extra_filter, to_millis(start), to_millis(last_included) + 1)
        pager = Pager(self.dialect, scope)
        no_data_reason = None
        try:
            with translate_schema_errors(self.dialect.name):
                pager.run()
                if self.uses_term_search and query.focus != "all":
                    pager.hits = complete_traces(pager.hits, self.dialect, scope)
                if not (pager.hits or scope.problems or query.is_resumed or query.is_backfill):
                    no_data_reason = self._get_no_data_reason(scope)
        except ServiceError as error:
            if not pager.hits:
                raise
            scope.problems.append(str(error))
        self.indexed_groups = None
        hits = sorted(pager.hits, key=lambda hit: hit.record.time or 0)
        self.hits = _merge_hits(self.hits, hits) if query.is_backfill else hits
        source_result = build_source_result([hit.record for hit in hits], query, self.redact)
        add_legacy_keys(source_result.groups, hits, query)
        source_result.unread = pager.unread
        source_result.resumable = self.resumable
        source_result.no_data_reason = source_result.no_data_reason or no_data_reason
        source_result.notes += dict.fromkeys(scope.notes)
        source_result.problems += dict.fromkeys(map(self.redact, scope.problems))
        if scope.notes or scope.problems:
            for group in source_result.groups:
                group.sampled = True
        return source_result

    def _get_no_data_reason(self, scope: SearchScope) -> Literal["filtered", "empty"] | None:
        """Return why `scope` can match no logs at all, or None if it has logs of other levels."""
        any_level = replace(scope, query=replace(scope.query, focus="all"), limit=1, problems=[])
        # Query the last minutes first: that suffices for a busy service, and is cheap where scans are billed.
        recent = replace(any_level, start=max(scope.start, scope.end - RECENT_MILLIS))
        if self.dialect.fetch_hits(recent) or self.dialect.fetch_hits(any_level) or any_level.problems:
            return None
        has_filters = scope.query.services or scope.query.environment
        if has_filters and self.dialect.fetch_hits(replace(any_level, query=UNFILTERED_QUERY)):
            return "filtered"
        return "empty"

    def count_activity(self, query: Query, service: str | None) -> Activity:
        """Count in the log service, and scale the total by the share of the newest page that belongs to `service`.

        A dialect's filters also match entries with no service or from other environments, and count a trace's lines.
        """
        query = build_activity_query(query, service)
        start, end = map(to_millis, get_time_range(query))
        scope = SearchScope(query, self.extra_filter, start, end + 1)
        with translate_schema_errors(self.dialect.name):
            hits = self.dialect.fetch_hits(scope)
            is_complete = len(hits) < scope.limit
            total_count = len(hits) if is_complete else sum(count for _, count in self.dialect.count_hits(scope))
        records = [hit.record for hit in reversed(hits) if service or not hit.record.service]
        sample = build_source_result(records, query, self.redact)
        sample.problems += map(self.redact, scope.problems)
        activity = summarize_activity(sample, service)
        return replace(activity, entry_count=activity.entry_count * total_count // max(len(hits), 1))

    def fetch_details(self, group: Group, query: Query) -> ErrorDetails:
        """Compare the events of `group` with one extra page: its service's logs up to the last event."""

        if self.indexed_groups is None:
            records = [hit.record for hit in self.hits]
            any_time = replace(query, start=None, end=None)  # the fetch may have covered a longer range
            self.indexed_groups = group_records(records, any_time, Redactor(), record_members=True).groups
        hits = [self.hits[position - 1] for position in get_member_lines(group, self.indexed_groups)]
        events = [hit for hit in hits if not hit.record.first_seen]  # the other hits are aggregate counts
        if not events:
            return ErrorDetails()
        last_event = events[-1]
        services = (last_event.record.service,) if last_event.record.service else ()
        any_level = replace(query, focus="all", services=services, service_map=())
        with translate_schema_errors(self.dialect.name):
            preceding_hits = self.dialect.fetch_hits(
                SearchScope(any_level, self.extra_filter, last_event.millis - CONTEXT_MILLIS, last_event.millis + 1)
            )
        same_environment = [
            hit for hit in reversed(preceding_hits) if hit.record.environment == last_event.record.environment
        ]
        return build_details(_parse_context_lines(events), _parse_context_lines(same_environment), self.redact)

    def build_search_tool(self, name: str, syntax_description: str, sanitize: Callable[[str], str] = str) -> Tool:
        """Build the search tool. `syntax_description` documents its query, and `sanitize` makes that safe to send."""

        def search_logs(query: str, limit: int = 20, **times: str) -> dict[str, Any]:
            scope = _build_unfiltered_scope(sanitize(query), times, max(1, min(limit, MAX_TOOL_LOGS)))
            result: dict[str, Any] = {"logs": [self._summarize_hit(hit) for hit in self.dialect.fetch_hits(scope)]}
            if scope.problems:
                result["incomplete"] = scope.problems
            return result

        limit = f"integer: default 20, at most {MAX_TOOL_LOGS}"
        fields = {"query": f"string: {syntax_description}", **TIME_PARAMETERS, "limit?": limit}
        description = f"Search {self.dialect.name}'s logs of any level, newest first."
        truncation_hint = "Narrow the query, shorten the time range or lower the limit."
        return Tool(name, description, build_parameter_schema(fields), search_logs, truncation_hint=truncation_hint)

    def _summarize_hit(self, hit: SearchHit) -> dict[str, str]:
        mask_private = build_personal_data_redactor(
            parse_context_line(hit.record.body, hit.tags).all_fields, self.redact
        )
        texts = {name: shorten(mask_private(text), MAX_TOOL_TEXT_LENGTH) for name, text in hit.texts.items() if text}
        labels = {name: value for name, value in hit.labels.items() if value}
        return {"time": to_iso(from_millis(hit.millis))} | labels | texts

    def build_probe(self, permission: str) -> Probe:
        def read_one_entry() -> None:
            scope = _build_unfiltered_scope(self.extra_filter, {"from": "15m"}, 1)
            self.dialect.fetch_hits(scope)
            if scope.problems:
                raise ServiceError(self.redact(scope.problems[0]))

        return Probe(permission, build_request_check(read_one_entry))


def _merge_hits(previous_hits: list[SearchHit], new_hits: list[SearchHit]) -> list[SearchHit]:
    """Merge two fetches, oldest first. Where both have entries for a stream and a timestamp, keep the new ones."""
    refetched = {(hit.millis, hit.record.stream) for hit in new_hits}
    retained = [hit for hit in previous_hits if (hit.millis, hit.record.stream) not in refetched]
    return sorted(retained + new_hits, key=lambda hit: hit.record.time or 0)


def _parse_context_lines(hits: list[SearchHit]) -> list[ContextLine]:
    return [parse_context_line(hit.record.body, hit.tags) for hit in hits]


def _build_unfiltered_scope(condition: str, times: dict[str, str], limit: int) -> SearchScope:
    start, end = map(to_millis, parse_tool_time_range(times))
    return SearchScope(UNFILTERED_QUERY, condition, start, end + 1, limit)
