"""The dialect for Datadog's log search."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from triage.domain.clock import from_iso
from triage.domain.events import Query, Record
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.http import UNAVAILABLE_STATUSES, Api, iter_pages
from triage.skills.sources import queries
from triage.skills.sources.alert_records import parse_tags
from triage.skills.sources.log_search.dialect import (
    EmptyResultCache,
    SearchHit,
    SearchScope,
    get_stack_fields,
    take_newest,
)
from triage.skills.sources.log_search.error_filters import WARNING_TRACE_TERMS, get_search_terms, get_termination_terms
from triage.skills.sources.log_search.patterns import FrequentPattern, TextPattern
from triage.skills.sources.queries import get_first_field, quote_string, to_millis

_ERROR_STATUSES = ("emergency", "alert", "critical", "error")
# The statuses that Datadog assigns to unparsed lines, to `levelname`, and to levels such as 50 and SEVERE.
_DEFAULT_STATUSES = ("info", "ok")
_LEVEL_ATTRIBUTES = ("level", "levelname", "level_name", "log.level", "record.level.name", "severity")
_MISSING_TIER_STATUSES = (400, *UNAVAILABLE_STATUSES)


def _escape_wildcard(pattern: str) -> str:
    """Escape `pattern` for use outside quotes, where wildcards work and `?` is the only safe special character."""
    return re.sub(r"[^\w.*]", "?", pattern)


def _join_with_or(terms: Iterable[str]) -> str:
    return f"({' OR '.join(terms)})"


def build_filter_terms(query: Query, extra_filter: str) -> list[str]:
    """Build the terms for the services and environment of `query`, and for the user's `extra_filter`."""
    terms = []
    for tag, globs in (("service", queries.get_service_globs(query)), ("env", queries.get_environment_globs(query))):
        values = [_escape_wildcard(glob) if "*" in glob else quote_string(glob) for glob in map(str.lower, globs)]
        if values:
            terms.append(f"({tag}:{_join_with_or(values)} OR -{tag}:*)")
    if extra_filter:
        terms.append(f"({extra_filter})")
    return terms


def _build_severity_filter(scope: SearchScope) -> str:
    """Match errors by status, by a level attribute that Datadog did not map, or by search terms."""
    statuses = _ERROR_STATUSES if scope.query.focus == "errors" else (*_ERROR_STATUSES, "warn")
    levels = _join_with_or(queries.get_level_spellings(scope.query))
    alternatives = [f"status:{_join_with_or(statuses)}", *(f"@{name}:{levels}" for name in _LEVEL_ATTRIBUTES)]
    if not scope.by_level_only:
        no_level = " ".join(f"-@{name}:*" for name in _LEVEL_ATTRIBUTES)
        alternatives.append(
            f"(status:{_join_with_or(_DEFAULT_STATUSES)} {no_level} {_join_with_or(get_search_terms(scope.query))})"
        )
        alternatives += [f"(status:warn {_join_with_or(WARNING_TRACE_TERMS)})", *get_termination_terms()]
    return _join_with_or(alternatives)


def _build_text_terms(name: str, text_pattern: TextPattern) -> list[str]:
    if name == "message":
        return list(map(quote_string, text_pattern.phrases))
    if not text_pattern.template:
        return [f"-@{name}:*"]
    return [f"@{name}:*{_escape_wildcard(phrase)}*" for phrase in text_pattern.phrases]


def _build_pattern_filter(pattern: FrequentPattern) -> str:
    terms = [f"{name}:{quote_string(value)}" if value else f"-{name}:*" for name, value in pattern.labels.items()]
    for name, text_pattern in pattern.texts.items():
        terms += _build_text_terms(name, text_pattern)
    terms += [f"-{term}" for term in pattern.absent_terms]
    return f"({' '.join(terms)})"


def _build_search(scope: SearchScope) -> str:
    terms = [] if scope.query.focus == "all" else [_build_severity_filter(scope)]
    terms += build_filter_terms(scope.query, scope.extra_filter)
    terms += [f"-{_build_pattern_filter(pattern)}" for pattern in scope.excluded_patterns]
    if scope.required_pattern:
        terms.append(_build_pattern_filter(scope.required_pattern))
    return " ".join(terms) or "*"


def _parse_hit(log: Json) -> SearchHit:
    custom, tags = log.get("attributes") or {}, parse_tags(log.get("tags"))
    message, service, status = (get_first_field(log, [name]) for name in ("message", "service", "status"))
    record = Record(
        custom | {"message": message} if custom else message,
        from_iso(log["timestamp"]),
        service or None,
        level=None if status in _DEFAULT_STATUSES else status,
        environment=tags.get("env"),
        release=tags.get("version") or tags.get("git.commit.sha"),
        stream=f"{log.get('host')} {service} {tags.get('container_id')}",
    )
    labels = {"service": service, "status": status, "env": tags.get("env", "")}
    labels |= {f"@{name}": level for name, level in queries.get_present_fields(custom, _LEVEL_ATTRIBUTES).items()}
    # Free text also searches `title`, `error.message` and `error.stack`, so a pattern must include their words.
    texts = {"message": message} | {
        name: get_first_field(custom, [name]) for name in ("title", "error.kind", "error.message")
    }
    return SearchHit(record, labels, texts | get_stack_fields(custom), tags | queries.get_present_fields(log, ["host"]))


@dataclass
class DatadogDialect:
    api: Api
    tiers: tuple[str, ...]  # storage tiers; any after the first is dropped if the account lacks it
    empty_results: EmptyResultCache = field(default_factory=EmptyResultCache)
    name = "Datadog"
    max_exclusion_length = 6000

    def fetch_hits(self, scope: SearchScope) -> list[SearchHit]:
        hits: list[SearchHit] = []
        seen_keys: set[str] = set()
        for logs in self._query_each_tier(scope, self._search_logs):
            hits += [_parse_hit(log["attributes"]) for log in logs if _get_log_key(log) not in seen_keys]
            seen_keys.update(map(_get_log_key, logs))
        return take_newest(hits, scope.limit)

    def count_hits(self, scope: SearchScope) -> list[tuple[int, int]]:
        """Return the largest count of any tier per bucket, since Flex storage also contains the indexed logs."""
        counts: Counter[int] = Counter()
        for tier_counts in self._query_each_tier(scope, self._fetch_counts):
            counts |= Counter(dict(tier_counts))
        return list(counts.items())

    def _query_each_tier[T](
        self, scope: SearchScope, query_tier: Callable[[SearchScope, str], list[T]]
    ) -> Iterator[list[T]]:
        primary_tier, *other_tiers = self.tiers
        yield query_tier(scope, primary_tier)
        for tier in other_tiers:
            if self.empty_results.is_known_empty(tier, scope):
                continue
            tier_scope = replace(scope, problems=[])
            try:
                results = query_tier(tier_scope, tier)
            except ServiceError as error:
                if error.status not in _MISSING_TIER_STATUSES:
                    raise
                self.tiers = tuple(name for name in self.tiers if name != tier)
                continue
            if results:
                scope.problems.extend(tier_scope.problems)
                yield results
            else:
                self.empty_results.record_empty(tier, tier_scope)

    def _search_logs(self, scope: SearchScope, tier: str) -> list[Json]:
        def fetch_page(cursor: str | None) -> tuple[list[Json], str | None]:
            paging = queries.pick_fields({"limit": scope.limit, "cursor": cursor}, "limit", "cursor")
            response = self._post_query("events/search", scope, tier, sort="-timestamp", page=paging)
            # An empty `data` may be omitted, but only a response with status "done" means that there are no logs.
            if get_first_field(response, ["meta.status"]) == "done" and not response.get("data"):
                return [], None
            logs = response["data"]
            if 0 < len(logs) < scope.limit:  # a short page is not necessarily the last
                return logs, get_first_field(response, ["meta.page.after"]) or None
            return logs, None

        return list(islice(iter_pages(fetch_page), scope.limit))

    def _fetch_counts(self, scope: SearchScope, tier: str) -> list[tuple[int, int]]:
        compute = [{"aggregation": "count", "type": "timeseries", "interval": f"{scope.bucket_seconds // 60}m"}]
        buckets = self._post_query("analytics/aggregate", scope, tier, compute=compute)["data"]["buckets"]
        points = [point for bucket in buckets for point in bucket["computes"]["c0"]]
        return [(to_millis(from_iso(point["time"])), int(point["value"] or 0)) for point in points]

    def _post_query(self, path: str, scope: SearchScope, tier: str, **body: Any) -> Any:
        time_range = {"from": str(scope.start), "to": str(scope.end - 1)}
        body["filter"] = {"query": _build_search(scope), "storage_tier": tier} | time_range
        response = self.api.request("POST", f"/api/v2/logs/{path}", json=body, repeatable=True).json()
        meta = response.get("meta") or {}
        reasons = [get_first_field(warning, ["detail", "title", "code"]) for warning in meta.get("warnings") or ()]
        if meta.get("status") == "timeout":
            reasons.append("the search timed out")
        scope.problems.extend(f"Datadog returned partial results: {reason}" for reason in reasons)
        return response


def _get_log_key(log: Json) -> str:
    """Return a key that identifies `log` across storage tiers. Its id is not guaranteed to do so."""
    return json.dumps(queries.pick_fields(log["attributes"], "timestamp", "host", "service", "message"))
