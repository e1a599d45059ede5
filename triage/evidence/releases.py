"""Finds the deploys and merges around an error's first event, and the commit that was deployed."""

from collections.abc import Sequence
from datetime import datetime

from triage.domain.clock import to_iso
from triage.domain.events import Group
from triage.domain.tickets import Deploy, PullRequest
from triage.evidence.history import History
from triage.evidence.trend import format_time_span


def format_relative_time(time: datetime, first_seen: datetime | None) -> str:
    """Format `time` relative to `first_seen`, as in "3 h before first seen"."""
    if not first_seen:
        return to_iso(time)
    order = "before" if time <= first_seen else "AFTER"
    return f"{format_time_span(abs(first_seen - time))} {order} first seen"


def describe_deploys_and_merges(
    deploys: Sequence[Deploy], merged: Sequence[PullRequest], first_seen: datetime | None
) -> list[str]:
    """Describe the last two deploys and PRs before `first_seen`, or else the nearest after it."""
    deployed = [(deploy.time, f"deploy of {deploy.sha[:10]} to {deploy.environment}") for deploy in deploys]
    merges = [
        (pull_request.merged_at, f"PR {pull_request.id} {pull_request.title}")
        for pull_request in merged
        if pull_request.merged_at
    ]
    lines = []
    for events in (deployed, merges):
        if first_seen:
            events.sort(key=lambda event: (event[0] > first_seen, abs(event[0] - first_seen)))
        lines += [f"{format_relative_time(time, first_seen)}: {description}" for time, description in events[:2]]
    return lines


def find_first_failing_commit(
    group: Group, reported_commit: str | None, deploys: Sequence[Deploy], history: History
) -> str | None:
    """Return the deployed commit at the first event. `reported_commit` comes from the error's source."""
    return _find_deployed_commit(
        [*_sort_releases(group)[:1], reported_commit], group.first_seen, deploys, history, group.service
    )


def find_last_failing_commit(
    group: Group, reported_commit: str | None, deploys: Sequence[Deploy], history: History
) -> str | None:
    """Return the deployed commit at the latest event. `reported_commit` comes from the error's source."""
    return _find_deployed_commit(
        [*_sort_releases(group)[-1:], reported_commit], group.last_seen, deploys, history, group.service
    )


def _find_deployed_commit(
    names: list[str | None],
    timestamp: datetime | None,
    deploys: Sequence[Deploy],
    history: History,
    service: str | None,
) -> str | None:
    """Resolve the first valid release in `names`, or else the last deploy before `timestamp`, to a commit."""
    previous_deploys = [deploy for deploy in deploys if timestamp and deploy.time <= timestamp]
    if previous_deploys:
        names = [*names, max(previous_deploys, key=lambda deploy: deploy.time).sha]
    commits = (history.resolve(name, history.code_index.list_service_names(service)) for name in names if name)
    return next(filter(None, commits), None)


def _sort_releases(group: Group) -> list[str]:
    """Return the release names of `group`, oldest first."""
    return sorted(group.releases, key=lambda name: str(group.releases[name]))
