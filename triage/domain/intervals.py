"""Half-open time intervals, and set operations on lists of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, order=True, slots=True)
class Interval:
    start: datetime
    end: datetime  # exclusive

    def __str__(self) -> str:
        return f"{self.start:%Y-%m-%d %H:%M:%S} to {self.end:%Y-%m-%d %H:%M:%S} UTC"

    def overlaps(self, other: Interval) -> bool:
        return self.start < other.end and other.start < self.end


def subtract_intervals(intervals: Iterable[Interval], removed: Iterable[Interval]) -> list[Interval]:
    """Return the non-empty parts of `intervals` outside `removed`, sorted. Adjacent intervals are not merged."""
    remaining = [interval for interval in intervals if interval.start < interval.end]
    for other in removed:
        if other.start >= other.end:
            continue
        parts = []
        for interval in remaining:
            parts.append(Interval(interval.start, min(interval.end, other.start)))
            parts.append(Interval(max(interval.start, other.end), interval.end))
        remaining = [part for part in parts if part.start < part.end]
    return sorted(remaining)
