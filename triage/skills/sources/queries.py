"""Helpers that sources share: filter names, time ranges, quoting, field access and probes."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any, cast
from urllib.parse import urlsplit

from triage.domain import general_options
from triage.domain.clock import from_iso, now, to_iso
from triage.domain.error_keywords import ERROR_LEVELS, WARNING_LEVELS
from triage.domain.events import Query, Record, SourceResult
from triage.domain.options import Settings, parse_duration
from triage.domain.protocols import Source
from triage.domain.tools import Tool
from triage.errors import ServiceError, ToolError
from triage.http import translate_schema_errors
from triage.redact import Redactor
from triage.skills.base import Connection, Probe
lazy from triage.logs import group_records
lazy from triage.logs.selection import PRODUCTION_NAMES, matches_environment

MAX_POINTS = 30  # per metric series in a tool result
TIME_PARAMETERS = {
    "from?": "string: an ISO time, or a duration before now, such as 2h; default 24h",
    "to?": "string: same format; default now",
}


def build_source_result(
    records: Iterable[Record], query: Query, redact: Callable[[str], str], *, alerts: bool = False
) -> SourceResult:
    """Group a service's `records`. If `alerts` is true, mark the groups as alerts."""

    source_result = group_records(records, query, cast(Redactor, redact))
    for group in source_result.groups:
        group.alert = alerts  # `identity` cannot decide this: some issues have one, and some alerts do not
    return source_result


def get_level_names(query: Query) -> tuple[str, ...]:
    """Return the level names that `query.focus` selects. An empty result means all levels."""
    return {"errors": ERROR_LEVELS, "warnings": ERROR_LEVELS + WARNING_LEVELS, "all": ()}[query.focus]


def get_level_spellings(query: Query) -> list[str]:
    """Return the selected level names in each letter case, for a case-sensitive service."""
    spellings = (spelling for level in get_level_names(query) for spelling in (level, level.upper(), level.title()))
    return list(dict.fromkeys(spellings))


def get_service_globs(query: Query) -> list[str]:
    """Return the service filter and all aliases of the services that it matches.

    Only `*` is special. An empty result means all services.
    """
    globs = list(query.services)
    for service in query.service_map:
        names = (service.name, *service.aliases)
        if any(fnmatchcase(name.lower(), glob.lower()) for name in names for glob in query.services):
            globs += names
    return _normalize_globs(globs)


def get_environment_globs(query: Query) -> list[str]:
    """Return globs for `query.environment`. If it is unset, all are read, so the report can list those excluded."""

    if not query.environment:
        return []
    synonyms = [name for name in PRODUCTION_NAMES if matches_environment(name, query)]
    return _normalize_globs([query.environment, *synonyms])


def _normalize_globs(globs: Iterable[str]) -> list[str]:
    """Replace each wildcard with `*`, the only one that all services support. Return [] if a glob matches all."""
    normalized = dict.fromkeys(re.sub(r"(\[.+?\]|[?*])+", "*", glob) for glob in globs)
    return [] if "*" in normalized else list(normalized)


def get_time_range(query: Query) -> tuple[datetime, datetime]:
    end = query.end or now()
    return query.start or end - timedelta(days=1), end


def drop_default_time_range(query: Query, settings: Settings) -> Query:
    """Remove the time range from `query`, so that user-supplied input is read in full, unless the user set one."""
    if query.is_verification or settings.is_set(general_options.TIME_RANGE):
        return query
    return replace(query, start=None, end=None)


def parse_tool_time_range(arguments: Mapping[str, Any]) -> tuple[datetime, datetime]:
    """Parse the `TIME_PARAMETERS` of a tool call."""
    return _parse_time(str(arguments.get("from", "24h"))), _parse_time(str(arguments.get("to", "now")))


def _parse_time(text: str) -> datetime:
    if text == "now":
        return now()
    if re.fullmatch(r"[0-9]{10}([0-9]{3})?", text):
        return from_millis(int(text.ljust(13, "0")))
    try:
        if text[:4].isdigit() and "-" in text:
            return from_iso(text)
        return now() - parse_duration(text.removeprefix("now-"))
    except (ValueError, OverflowError) as error:
        raise ToolError(f"{text!r} is not a valid time: give an ISO time, or a duration such as 2h.") from error


def to_millis(timestamp: datetime) -> int:
    return (timestamp - from_millis(0)) // timedelta(milliseconds=1)


def from_millis(millis: float) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=millis)


def quote_string(text: str, delimiter: str = '"') -> str:
    """Return `text` as a string literal, for query languages that escape with a backslash."""
    escaped = re.sub(rf"[\\{delimiter}]", r"\\\g<0>", text)
    return delimiter + escaped.replace("\n", "\\n").replace("\r", "\\r") + delimiter


def get_first_field(fields: Mapping[str, Any], names: Iterable[str]) -> str:
    """Return the value of the first of `names` that is set, or "". A dotted name may be a single key or a path."""
    for name in names:
        value = fields.get(name)
        head, _, rest = name.partition(".")
        if value is None and isinstance(fields.get(head), Mapping):
            value = get_first_field(fields[head], [rest])
        if isinstance(value, str | int | float) and value != "":
            return str(value)
    return ""


def get_present_fields(fields: Mapping[str, Any], names: Iterable[str]) -> dict[str, str]:
    """Return the fields among `names` that are set."""
    return {name: value for name in names if (value := get_first_field(fields, [name]))}


def parse_json_fields(line: str) -> dict[str, Any]:
    """Parse `line` as a JSON object. Return {} if it is not one."""
    with suppress(ValueError, RecursionError):
        return dict(json.loads(line)) if line.startswith("{") else {}
    return {}


def build_bearer_headers(token: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"} if token else {}


def reduce_series(points: Iterable[Sequence[Any]]) -> dict[str, float]:
    """Reduce (epoch seconds, value) `points` to at most `MAX_POINTS`, keeping the maximum of each bucket."""
    finite_points = [
        (time, float(value)) for time, value in points if value is not None and math.isfinite(float(value))
    ]
    bucket_size = len(finite_points) // MAX_POINTS + 1
    peaks = [
        max(finite_points[index : index + bucket_size], key=lambda point: point[1])
        for index in range(0, len(finite_points), bucket_size)
    ]
    return {to_iso(from_millis(time * 1000)): float(f"{value:.6g}") for time, value in peaks}


def pick_fields(fields: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Return the non-empty fields among `names`, for a compact tool result."""
    return {name: fields[name] for name in names if fields.get(name) not in (None, "", [], {})}


def get_hostname(url: str) -> str:
    return urlsplit(url).hostname or ""


def build_connection(
    service: str, source: Source, tools: Iterable[Tool], probes: Iterable[Probe], hosts: tuple[str, ...] = ()
) -> Connection:
    """Build a source's connection, whose tools and probes raise a clear error on an unexpected response schema."""
    return Connection(
        source=source,
        tools=tuple(replace(tool, run=translate_schema_errors(service)(tool.run)) for tool in tools),
        probes=tuple(replace(probe, run=translate_schema_errors(service)(probe.run)) for probe in probes),
        hosts=hosts,
    )


def build_request_check(
    send_request: Callable[[], object], optional_statuses: tuple[int, ...] = ()
) -> Callable[[], str]:
    """Build a probe check that passes if `send_request` succeeds or fails with one of `optional_statuses`."""

    def run_check() -> str:
        try:
            result = send_request()
        except ServiceError as error:
            if error.status not in optional_statuses:
                raise
            return "not granted; sweeps continue without it"
        if isinstance(result, SourceResult) and result.problems:
            raise ServiceError(result.problems[0])
        return "readable"

    return run_check


def record_failure(
    source_result: SourceResult, feature: str, error: ServiceError, optional_statuses: tuple[int, ...]
) -> None:
    """Record that `feature` could not be read: as a note for one of `optional_statuses`, otherwise as a problem."""
    if error.status in optional_statuses:
        source_result.notes.append(f"Skipped {feature}: not available to this credential or account.")
    else:
        source_result.problems.append(f"Could not read {feature}: {error}")
