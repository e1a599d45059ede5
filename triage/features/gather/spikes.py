"""Keeps each known error's baseline hourly rate, and detects growth by SPIKE_FACTOR."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from datetime import timedelta

from triage.domain.clock import now
from triage.domain.events import Group
from triage.memory.schema import BaselineRate, MemoryDocument
from triage.memory.ticket_index import get_lookup_keys, get_stored_keys
from triage.memory.transaction import Memory
from triage.runtime.findings import ClassifiedGroup, Spike

SPIKE_FACTOR = 10
_BASELINE_TTL = timedelta(days=7)
_PARTIAL_READ_FACTOR = 4  # an incremental read may cover only a quarter of the peak hour
_MIN_SAMPLE_DURATION = timedelta(minutes=5)  # for estimating an hourly rate
_HOUR = timedelta(hours=1)
_HOUR_IN_SECONDS = 3600


def detect_spike(document: MemoryDocument, classified: ClassifiedGroup) -> Spike | None:
    """Return a spike if the group's peak rate is at least SPIKE_FACTOR times its baseline.

    The spike persists until `record_baseline_rate` stores the new rate.
    """
    group = classified.group
    baseline = find_baseline_rate(document, get_lookup_keys(group))
    if baseline is None or not group.timeline:
        return None
    current_rate = _estimate_hourly_rate(group, baseline)
    if not _is_spike(current_rate, baseline):
        return None
    return Spike(
        title=group.title,
        fingerprints=list(get_stored_keys(group)),
        usual_per_hour=baseline.per_hour,
        per_hour=current_rate,
        ticket=classified.ticket,
        url=classified.url,
    )


def is_possible_spike(document: MemoryDocument, group: Group) -> bool:
    """Return whether a full scan could show a spike in `group`, which comes from an incremental read."""
    baseline = find_baseline_rate(document, get_lookup_keys(group))
    if baseline is None or not group.timeline:
        return False
    return _is_spike(_PARTIAL_READ_FACTOR * _compute_peak_rate(group), baseline)


def find_baseline_rate(document: MemoryDocument, keys: Iterable[str]) -> BaselineRate | None:
    return next((document.rates[key] for key in keys if key in document.rates), None)


def update_baseline_rate(memory: Memory, group: Group) -> None:
    """Store the hourly rate of `group` if its baseline is missing, provisional or expired, except during a spike."""
    if not group.timeline:
        return  # without a timeline, the count only reflects the log's length
    baseline = find_baseline_rate(memory.document, get_lookup_keys(group))
    current_rate = _estimate_hourly_rate(group, baseline)
    if baseline and _is_spike(current_rate, baseline):
        return
    is_provisional = _get_hour_fraction(group, baseline) < 1
    if baseline is None or (baseline.provisional and not is_provisional):
        record_baseline_rate(memory, get_stored_keys(group), current_rate, provisional=is_provisional)
    elif now() - baseline.since > _BASELINE_TTL:
        # The baseline never increases here, so that slow growth is also detected.
        record_baseline_rate(memory, get_stored_keys(group), min(current_rate, baseline.per_hour))


def record_baseline_rate(memory: Memory, keys: Collection[str], per_hour: int, *, provisional: bool = False) -> None:
    rate = BaselineRate(per_hour=per_hour, since=now(), provisional=provisional)
    memory.change(lambda document: document.rates.update(dict.fromkeys(keys, rate)))


def _is_spike(per_hour: int, baseline: BaselineRate) -> bool:
    return per_hour >= SPIKE_FACTOR * baseline.per_hour


def _estimate_hourly_rate(group: Group, baseline: BaselineRate | None) -> int:
    return math.ceil(_compute_peak_rate(group) / _get_hour_fraction(group, baseline))


def _compute_peak_rate(group: Group) -> int:
    """Return the event count of the busiest hour. Unlike a mean, it is stable for a nightly job."""
    if group.first_seen and group.last_seen:
        before_timeline = min(group.timeline) - group.first_seen.timestamp()
        if before_timeline > _HOUR_IN_SECONDS:  # the source gave one count for the whole span, as Sentry does
            span = max(_HOUR, group.last_seen - group.first_seen)
            return math.ceil(group.count / (span / _HOUR))
    hourly_counts: Counter[int] = Counter()
    for start, event_count in group.timeline.items():
        hourly_counts[start // _HOUR_IN_SECONDS] += event_count
    return max(hourly_counts.values())


def _get_hour_fraction(group: Group, baseline: BaselineRate | None) -> float:
    """Return the error's age in hours, at most 1. Unscaled, a new bug's first full hour would be a spike."""
    # A rare error that recurs after days also appears to have just begun, so its baseline must be recent too.
    is_new = baseline is None or (baseline.provisional and now() - baseline.since < _HOUR)
    if not (is_new and group.first_seen and group.last_seen):
        return 1
    age = max(now(), group.last_seen) - group.first_seen
    return min(1, max(age, _MIN_SAMPLE_DURATION) / _HOUR)
