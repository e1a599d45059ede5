"""Describes the trend of an error's rate."""

import math
from datetime import timedelta

from triage.domain.clock import now
from triage.domain.events import Group

MAX_BURST_DURATION = timedelta(minutes=10)
_MIN_IDLE_DURATION = timedelta(hours=1)
_MAX_IDLE_INTERVALS = 6  # mean intervals between events, after which an error has no current trend
_MIN_CHANGE_RATIO = 2  # between the event counts of the two halves of the timeline
_MIN_Z_SCORE = 2.5  # standard deviations


def describe_trend(group: Group) -> str:
    """Return a short phrase for the trend of `group`, or "" if its events have no timestamps."""
    if not group.first_seen or not group.last_seen:
        return ""
    active_duration = group.last_seen - group.first_seen
    idle_duration = now() - group.last_seen
    if group.sampled:
        # A sample omits events, so it shows neither when the error started nor how its rate changed.
        return f"last seen {format_time_span(idle_duration)} ago" if idle_duration > _MIN_IDLE_DURATION else "ongoing"
    if group.count == 1:
        return f"once, {format_time_span(idle_duration)} ago"
    if active_duration <= MAX_BURST_DURATION:
        return (
            "just started"
            if idle_duration <= MAX_BURST_DURATION
            else f"one burst, {format_time_span(idle_duration)} ago"
        )
    # A rare error is often absent for hours, so compare the idle time with its mean interval.
    if idle_duration > max(_MIN_IDLE_DURATION, _MAX_IDLE_INTERVALS * active_duration / (group.count - 1)):
        return f"last seen {format_time_span(idle_duration)} ago"  # not "stopped": its service may have stopped logging
    return _classify_direction(group.timeline) if len(group.timeline) > 1 else "ongoing"


def _classify_direction(timeline: dict[int, int]) -> str:
    middle = (min(timeline) + max(timeline)) / 2
    early = sum(count for start, count in timeline.items() if start < middle)
    late = sum(count for start, count in timeline.items() if start > middle)
    is_small = max(early, late) < _MIN_CHANGE_RATIO * min(early, late)
    is_insignificant = abs(late - early) < _MIN_Z_SCORE * math.sqrt(early + late)
    if is_small or is_insignificant:
        return "steady"
    return "rising" if late > early else "falling"


def format_time_span(duration: timedelta) -> str:
    minutes = max(1, round(duration.total_seconds() / 60))
    if minutes < 60:
        return f"{minutes} min"
    hours = minutes / 60
    if hours < 48:
        return f"{round(hours)} h"
    return f"{round(minutes / (24 * 60))} days"
