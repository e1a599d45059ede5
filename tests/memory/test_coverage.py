"""The claim that a time range was read."""

import random

import pytest

from tests.cases.test_policy import get_time
from triage.domain.claims import InsufficientEvidence
from triage.domain.intervals import Interval
from triage.memory.coverage_claim import CoverageEvidence, RangeRead, check_range_read


def build_intervals(bounds):
    return tuple(Interval(get_time(start), get_time(end)) for start, end in bounds)


def list_hours(intervals):
    return {hour for hour in range(30) for interval in intervals if interval.start <= get_time(hour) < interval.end}


@pytest.mark.parametrize("fetched", [[(0, 24)], [(12, 30), (0, 12)], [(0, 20), (5, 24)]])
def test_a_range_is_read_when_fetches_cover_it(fetched):
    assert check_range_read(CoverageEvidence(build_intervals([(0, 24)]), build_intervals(fetched))) == RangeRead()


@pytest.mark.parametrize(("fetched", "unread"), [([], (0, 24)), ([(3, 24)], (0, 3)), ([(0, 5), (6, 24)], (5, 6))])
def test_the_reason_names_the_unread_interval(fetched, unread):
    claim = check_range_read(CoverageEvidence(build_intervals([(0, 24)]), build_intervals(fetched)))
    assert claim == InsufficientEvidence(f"events from {build_intervals([unread])[0]} are not all read")


def test_unread_intervals_are_the_set_difference():
    rng = random.Random(1)
    for _ in range(200):
        required, fetched = (build_intervals(rng.choices(range(30), k=2) for _ in range(4)) for _ in range(2))
        assert list_hours(CoverageEvidence(required, fetched).unread) == list_hours(required) - list_hours(fetched)
