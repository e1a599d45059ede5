"""Collects the evidence for `claim_error_stopped`, with queries that are made only when a fix's verdict is due.

Each source is read twice with the current filters. The day up to the error's last event is a positive control: it must
show the error, or the filters hide it. The period since the fix must not show it. Both periods' activity is counted.
"""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from triage.cases.error_stopped_claim import (
    BASELINE_DURATION,
    MIN_EXPECTED_EVENTS,
    ErrorStoppedEvidence,
    ServiceEvidence,
)
from triage.cases.policy import MAX_VERIFICATION_DURATION, ErrorFreePeriod
from triage.domain.activity import ActivitySource
from triage.domain.clock import now
from triage.domain.events import Group, Query
from triage.domain.general_options import REOPEN_GRACE
from triage.domain.text import to_single_line
from triage.errors import ServiceError
from triage.http import UNAVAILABLE_STATUSES
from triage.logs.variants import compute_variant_fingerprint
from triage.memory import checkpoints
from triage.memory.schema import Case
from triage.runtime.context import RunContext

_RETRY_DELAY = timedelta(hours=6)
_TIMESTAMP_PRECISION = timedelta(seconds=1)  # of `Case.last_event`
_PERMANENT_STATUSES = (400, *UNAVAILABLE_STATUSES)
_MAX_FAILURE_CHARACTERS = 200


@dataclass(frozen=True)
class _Occurrences:
    """The events of one group that belong to the ticket."""

    service: str | None
    count: int
    last_seen: datetime | None


@dataclass(frozen=True)
class Postponement:
    """The verdict must wait: a query failed, or the source has an event in the grace period that no sweep recorded."""

    query_failure: str = ""
    missed_event_at: datetime | None = None


def collect_evidence(
    ticket: str, case: Case, period: ErrorFreePeriod, run: RunContext
) -> ErrorStoppedEvidence | Postponement:
    """Query the sources about the error-free `period` of `case`. Writes nothing."""
    evidence = ErrorStoppedEvidence(
        period.start, period.end, period.expected_event_count if case.baseline_count else None
    )
    if period.expected_event_count < MIN_EXPECTED_EVENTS or case.last_event is None:
        return evidence  # no response could confirm the fix
    sources = _list_activity_sources(run)
    if not sources:
        return replace(evidence, has_activity_source=False)

    baseline_end = case.last_event + _TIMESTAMP_PRECISION
    baseline_query = replace(run.query, start=baseline_end - BASELINE_DURATION, end=baseline_end, is_verification=True)
    period_query = replace(baseline_query, start=period.start + _TIMESTAMP_PRECISION, end=period.end)
    services: list[ServiceEvidence] = []
    try:
        for name, source in sources.items():
            if missed_events := _fetch_occurrences(ticket, name, period_query, run):
                missed_at = max(item.last_seen or period.end for item in missed_events)
                # Within the grace period, the old release may have logged it.
                if case.fix.merged_at and missed_at <= case.fix.merged_at + run.settings[REOPEN_GRACE]:
                    return Postponement(missed_event_at=missed_at)
                return replace(evidence, missed_event_at=missed_at)
            recorded_services = case.services_by_filter.get(checkpoints.compute_filter_key(name, run.query), [])
            baseline_events = _fetch_occurrences(ticket, name, baseline_query, run)
            for service, entry_count in _count_baselines(source, baseline_query, baseline_events, recorded_services):
                services.append(ServiceEvidence(service, source.count_activity(period_query, service), entry_count))
    except ServiceError as error:
        failure = to_single_line(run.redact(str(error)), _MAX_FAILURE_CHARACTERS)
        if error.status in _PERMANENT_STATUSES or period.duration >= MAX_VERIFICATION_DURATION:
            return replace(evidence, query_failure=failure)
        return Postponement(query_failure=failure)

    # With no control, the error may be from a source that was not queried, such as an alert source.
    other_keys = {checkpoints.compute_checkpoint_key(name, run.query) for name in run.sources.keys() - sources.keys()}
    has_activity_source = bool(services) or other_keys.isdisjoint(case.checkpoint_keys)
    return replace(evidence, services=tuple(services), has_activity_source=has_activity_source)


def record_postponement(ticket: str, postponement: Postponement, run: RunContext) -> None:
    """Restart the error-free period at a missed event, or schedule the retry of a failed query."""
    retry_at = now() + _RETRY_DELAY

    def apply(case: Case) -> None:
        if postponement.missed_event_at:
            case.last_event = postponement.missed_event_at
        else:
            case.fix.next_try = retry_at

    run.ticket_index.change_case(ticket, apply)
    if postponement.query_failure:
        run.log.log_warning(f"The verdict on {ticket} is postponed, since a query failed. {postponement.query_failure}")


def _list_activity_sources(run: RunContext) -> dict[str, ActivitySource]:
    sources: dict[str, ActivitySource] = {}
    for name, source in run.sources.items():
        if isinstance(source, ActivitySource) and source.can_count_activity:
            sources[name] = source
    return sources


def _count_baselines(
    source: ActivitySource, query: Query, baseline_events: list[_Occurrences], recorded_services: list[str]
) -> list[tuple[str | None, int]]:
    """List each service whose error the filters show, with the number of its other entries in the baseline."""
    event_counts: Counter[str | None] = Counter()
    for item in baseline_events:
        event_counts[item.service] += item.count
    if event_counts:
        return [
            (service, max(0, source.count_activity(query, service).entry_count - event_count))
            for service, event_count in event_counts.items()
        ]
    # A source that has dropped the baseline, as by log rotation, has no control. A previous sweep that saw the error
    # with the same filters substitutes for it. If the baseline is still there, something hides the error.
    services = [name or None for name in recorded_services]
    return [(service, 0) for service in services if not source.count_activity(query, service).entry_count]


def _fetch_occurrences(ticket: str, source_name: str, query: Query, run: RunContext) -> list[_Occurrences]:
    source_result = run.sources[source_name].fetch(query)
    if source_result.problems:
        raise ServiceError(source_result.problems[0])
    occurrences = [item for group in source_result.groups for item in _select_occurrences(ticket, group, run)]
    # Sweeps cover what this fetch left unread, unless it is from before `since`, as after an interval expired.
    checkpoint = run.ticket_index.memory.document.checkpoints.get(
        checkpoints.compute_checkpoint_key(source_name, run.query)
    )
    for interval in source_result.unread:
        if not occurrences and checkpoint and checkpoint.since and interval.start < checkpoint.since:
            raise ServiceError(f"events from {interval} exceed the query limits of the source {source_name}")
    return occurrences


def _select_occurrences(ticket: str, group: Group, run: RunContext) -> list[_Occurrences]:
    """Select the events of `group` that belong to `ticket`. A variant may have a different ticket than its group."""
    group_ticket = run.ticket_index.find_by_group(group)
    variants = [
        variant
        for key, variant in group.variants.items()
        if (run.ticket_index.find_by_keys((compute_variant_fingerprint(group, key),)) or group_ticket) == ticket
    ]
    if group_ticket == ticket and len(variants) == len(group.variants):
        return [_Occurrences(group.service, group.count, group.last_seen)]
    return [_Occurrences(group.service, variant.count, variant.last_seen) for variant in variants]
