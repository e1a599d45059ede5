"""The parts of `ActivitySource.count_activity` that all sources share."""

from dataclasses import replace

from triage.domain.activity import Activity
from triage.domain.events import Query, SourceResult
from triage.errors import ServiceError


def build_activity_query(query: Query, service: str | None) -> Query:
    """Build the query for every entry of `service` in the time range and environment of `query`."""
    services = (service,) if service else query.services
    return replace(query, focus="all", services=services, ignore=(), keep_correlated_lines=True, is_verification=True)


def summarize_activity(source_result: SourceResult, service: str | None) -> Activity:
    """Count the timestamped entries of `service` in `source_result`, or those of all services if it is None."""
    if source_result.problems:
        raise ServiceError(source_result.problems[0])
    entry_count = 0
    timestamps = []
    has_undated_entries = False
    for group in source_result.groups:
        # Filters also match entries without a service, which are no evidence about a named one.
        is_selected = service is None or (group.service or "").casefold() == service.casefold()
        if is_selected and group.last_seen:
            entry_count += group.count
            timestamps.append(group.last_seen)
        elif is_selected:
            has_undated_entries = True
    return Activity(entry_count, max(timestamps, default=None), has_undated_entries=has_undated_entries)
