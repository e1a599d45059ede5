"""Finds an error that a sweep does not see, and the filters that exclude it.

The sources are queried with every filter off, and then with one filter at a time. The result therefore comes from the
filters themselves, whichever source applies them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Literal

from triage import logs
from triage.domain.clock import now
from triage.domain.events import Group, Query
from triage.report.why.selector import ErrorSelector
from triage.runtime.context import RunContext

LOOKBACK = timedelta(days=14)
_LOOKAHEAD = timedelta(days=1)  # for a log in a local time that runs ahead of UTC

Filter = Literal["ignore", "environment", "service", "focus", "range", "echo"]


@dataclass(frozen=True)
class FilteredGroup:
    group: Group
    filters: list[Filter]  # each of them alone would hide it


def find_excluded_groups(selector: ErrorSelector, run: RunContext) -> list[FilteredGroup]:
    """Return the excluded groups that match `selector`. Raise if a source fails, so that no filter is blamed."""
    for unfiltered in _build_unfiltered_queries(run.query):
        if matches := selector.select_groups(_fetch_groups(unfiltered, run)):
            return _identify_filters(matches, unfiltered, run)
    return []


def _build_unfiltered_queries(query: Query) -> Iterator[Query]:
    """Yield `query` with its filters off. Levels below warning have the most lines, so they come last and keep its
    range.
    """
    assert query.start
    unfiltered = replace(query, ignore=(), environment="*", services=(), keep_correlated_lines=True)
    focus: Literal["all", "warnings"] = "all" if query.focus == "all" else "warnings"
    yield replace(unfiltered, focus=focus, start=min(query.start, now() - LOOKBACK), end=now() + _LOOKAHEAD)
    if focus != "all":
        yield replace(unfiltered, focus="all")


def _identify_filters(matches: list[Group], unfiltered: Query, run: RunContext) -> list[FilteredGroup]:
    sweep_query = run.query
    with_one_filter: dict[Filter, Query] = {
        "ignore": replace(unfiltered, ignore=sweep_query.ignore),
        "environment": replace(unfiltered, environment=sweep_query.environment),
        "service": replace(unfiltered, services=sweep_query.services),
        "focus": replace(unfiltered, focus=sweep_query.focus),
        "range": replace(unfiltered, start=sweep_query.start, end=sweep_query.end),
        "echo": replace(unfiltered, keep_correlated_lines=False),
    }
    excluded_groups = [FilteredGroup(group, []) for group in matches]
    for name, query in with_one_filter.items():
        if query == unfiltered:
            continue
        visible_keys = {key for group in _fetch_groups(query, run) for key in group.keys}
        for excluded_group in excluded_groups:
            if visible_keys.isdisjoint(excluded_group.group.keys):
                excluded_group.filters.append(name)
    return excluded_groups


def _fetch_groups(query: Query, run: RunContext) -> list[Group]:
    groups = []
    for name, source in run.sources.items():
        result = source.fetch(query)
        groups += result.groups
        if result.problems or any(group.sampled for group in result.groups):
            run.log.log_warning(
                f"With its filters off, the source {name} was not read in full, so a rare event may be missed."
            )
    return logs.merge_groups(groups)
