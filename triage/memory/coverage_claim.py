"""Checks the claim "a time range was read", which determines how far a source's checkpoint advances."""

from dataclasses import dataclass

from triage.domain.claims import InsufficientEvidence
from triage.domain.intervals import Interval, subtract_intervals


@dataclass(frozen=True)
class CoverageEvidence:
    required: tuple[Interval, ...] = ()  # intervals that no previous sweep has read
    fetched: tuple[Interval, ...] = ()  # intervals of which this sweep fetched or counted every page
    is_truncated: bool = False  # the main query alone left an interval unread

    @property
    def unread(self) -> list[Interval]:
        return subtract_intervals(self.required, self.fetched)


@dataclass(frozen=True)
class RangeRead:
    """Every required interval was fetched or counted."""


def check_range_read(evidence: CoverageEvidence) -> RangeRead | InsufficientEvidence:
    """Return `RangeRead` if `evidence.fetched` covers all of `evidence.required`, or else the unread span."""
    if unread := evidence.unread:
        return InsufficientEvidence(f"events from {Interval(unread[0].start, unread[-1].end)} are not all read")
    return RangeRead()
