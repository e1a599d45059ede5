"""The claim "the error has stopped", as pure functions. `verdict_evidence.py` collects the evidence."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from triage.domain.activity import Activity
from triage.domain.claims import InsufficientEvidence

BASELINE_DURATION = timedelta(days=1)  # ends with the error's last event
MIN_EXPECTED_EVENTS = 5  # chance alone explains their absence less than once in a hundred times
MIN_RATE_RATIO = 0.25  # of the baseline's log rate, which allows for a weekend
MAX_LOG_GAP = timedelta(days=1)  # since the service's last entry, which allows for a nightly job


@dataclass(frozen=True)
class ServiceEvidence:
    """The activity of one affected service, in one source whose filters show the error."""

    service: str | None
    activity: Activity  # in the error-free period
    baseline_entry_count: int  # in `BASELINE_DURATION`, without the error's events; 0 if unknown


@dataclass(frozen=True)
class ErrorStoppedEvidence:
    """The period after a fix in which no sweep saw the error, and what the sources have for that period."""

    start: datetime
    end: datetime
    expected_event_count: float | None  # at the error's old rate; None if that is unknown
    services: tuple[ServiceEvidence, ...] = ()
    has_activity_source: bool = True
    query_failure: str = ""
    missed_event_at: datetime | None = None  # the latest event in the period that the source has and no sweep saw


@dataclass(frozen=True)
class ErrorStopped:
    expected_event_count: float


def claim_error_stopped(evidence: ErrorStoppedEvidence) -> ErrorStopped | InsufficientEvidence:
    """Claim that the error stopped if each of its services kept logging, under filters that show the error."""
    if evidence.missed_event_at:
        return InsufficientEvidence(
            f"the source has an event at {evidence.missed_event_at:%Y-%m-%d %H:%M} UTC that no sweep saw, "
            "as when an issue is archived there"
        )
    expected_count = evidence.expected_event_count
    if expected_count is None:
        return InsufficientEvidence("the error's old rate is not known")
    if expected_count < MIN_EXPECTED_EVENTS:
        return InsufficientEvidence(f"at the error's old rate, fewer than {MIN_EXPECTED_EVENTS} events were expected")
    if not evidence.has_activity_source:
        return InsufficientEvidence("the error's source cannot show whether the service kept running")
    if evidence.query_failure:
        return InsufficientEvidence(f"the query for the service's activity failed ({evidence.query_failure})")
    if not evidence.services:
        return InsufficientEvidence(
            "with the current sources and filters, even the error's last event is not shown, "
            "so a new one could be hidden"
        )
    for service in dict.fromkeys(item.service for item in evidence.services):
        reasons = [
            _get_inactivity_reason(item, evidence, expected_count)
            for item in evidence.services
            if item.service == service
        ]
        if all(reasons):  # one source that shows the service running is enough
            return InsufficientEvidence(reasons[0])
    return ErrorStopped(expected_count)


def _get_inactivity_reason(item: ServiceEvidence, evidence: ErrorStoppedEvidence, expected_event_count: float) -> str:
    """Return why `item` does not show that its service kept running, or "" if it does."""
    activity = item.activity
    subject = f"the service {item.service}" if item.service else "the service"
    if activity.is_error_only:
        return "" if activity.entry_count else f"no other event or session of {subject} was found in that period"
    if activity.has_undated_entries and not activity.entry_count:
        return f"the logs of {subject} have no full dates"
    if not (activity.entry_count and activity.last_entry_at):
        return f"the source has no logs of {subject} in that period"
    if evidence.end - activity.last_entry_at > MAX_LOG_GAP:
        return f"the source has no logs of {subject} after {activity.last_entry_at:%Y-%m-%d %H:%M} UTC"

    # Without a baseline, as after log rotation, the service is known to have logged at least the error's events.
    day_count = (evidence.end - evidence.start) / BASELINE_DURATION
    expected_entry_count = item.baseline_entry_count * day_count or expected_event_count
    # Less traffic also means fewer events, so a rare error needs a rate closer to the baseline.
    min_ratio = max(MIN_RATE_RATIO, MIN_EXPECTED_EVENTS / 2 / expected_event_count)
    ratio = activity.entry_count / expected_entry_count
    return f"{subject} logged at only {ratio:.0%} of its earlier rate" if ratio < min_ratio else ""
