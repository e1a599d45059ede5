"""Tests the time range that a sweep reads."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.cases.test_policy import get_time
from triage.domain.events import Query, SourceResult
from triage.domain.hashing import compute_digest
from triage.domain.intervals import Interval, subtract_intervals
from triage.memory import checkpoints
from triage.memory.coverage_claim import CoverageEvidence
from triage.memory.schema import DeferredGroup, MemoryDocument, SourceCheckpoint

NOW = 1000
QUERY = Query(start=get_time(NOW - 24), end=get_time(NOW))


def build_plan(**checkpoint_fields):
    document = MemoryDocument(
        checkpoints={checkpoints.compute_checkpoint_key("loki", QUERY): SourceCheckpoint(**checkpoint_fields)}
    )
    return document, checkpoints.plan_read(document, "loki", QUERY)


def build_deferred_groups(hours):
    return {"a" * 16: DeferredGroup(reason="backlog", events_from=get_time(NOW - hours))}


@pytest.mark.parametrize(
    ("checkpoint_fields", "hours_back"),
    [
        ({}, 24),
        ({"until": get_time(NOW - 1)}, 24),
        ({"until": get_time(NOW - 30)}, 30.25),
        ({"until": get_time(NOW - 1), "waiting": build_deferred_groups(50)}, 50),
        ({"until": get_time(NOW - 500)}, 8 * 24),
        ({"until": get_time(NOW - 1), "whole_at": get_time(NOW - 6), "resumable": True}, 30),
    ],
)
def test_full_scan_covers_unread_and_deferred_events(checkpoint_fields, hours_back):
    _, read_plan = build_plan(**checkpoint_fields)
    assert read_plan.incremental_query is None and read_plan.full_query.start == get_time(NOW - hours_back)
    assert (read_plan.expired is not None) == (hours_back == 8 * 24)


@pytest.mark.parametrize(
    ("source", "stored_checkpoints", "hours_back"),
    [
        ("loki", [{"until": get_time(NOW - 1)}], 24),
        ("loki", [{"until": get_time(NOW - 30)}], 30.25),
        ("loki", [{"until": get_time(NOW - 1), "waiting": build_deferred_groups(50)}], 50.25),
        ("loki", [{"until": get_time(NOW - 1)}, {"until": get_time(NOW - 30)}], 30.25),
        # filters that are no longer in use
        ("loki", [{"until": get_time(NOW - 1)}, {"until": get_time(NOW - 100)}], 24),
        ("sentry", [{"until": get_time(NOW - 30)}], 24),
    ],
)
def test_new_filters_resume_from_previous_checkpoint(source, stored_checkpoints, hours_back):
    readings = {
        str(index): SourceCheckpoint(source=compute_digest(source), **fields)
        for index, fields in enumerate(stored_checkpoints)
    }
    read_plan = checkpoints.plan_read(MemoryDocument(checkpoints=readings), "loki", QUERY)
    assert read_plan.full_query.start == read_plan.required[0].start == get_time(NOW - hours_back)


def test_reads_incrementally_unless_a_group_is_deferred():
    checkpoint_fields = {"until": get_time(NOW - 1), "whole_at": get_time(NOW - 5), "resumable": True}
    recent = build_plan(**checkpoint_fields)[1].incremental_query
    assert recent.is_resumed and recent.end - recent.start == timedelta(minutes=75)
    assert build_plan(**checkpoint_fields, waiting=build_deferred_groups(2))[1].incremental_query is None


@pytest.mark.parametrize(
    ("hours", "observed_keys", "expired_count"), [(100, [], 0), (200, [], 1), (200, ["a" * 16], 0)]
)
def test_deferred_group_leaves_lookback_window_after_a_week(hours, observed_keys, expired_count):
    document, read_plan = build_plan(until=get_time(NOW - 1), waiting=build_deferred_groups(hours))
    assert len(checkpoints.list_expired_deferred(document, read_plan, observed_keys)) == expired_count


def build_interval(start_hour, end_hour):
    return Interval(get_time(start_hour), get_time(end_hour))


def record_sweeps(document, end_hours, source="loki", unread=(), **filters):
    """Record a 24-hour sweep at each of `end_hours` that fetches all but `unread`. Return the last expired interval."""
    memory = SimpleNamespace(change=lambda apply: apply(document))
    for end_hour in end_hours:
        query = replace(QUERY, start=get_time(end_hour - 24), end=get_time(end_hour), **filters)
        plan = checkpoints.plan_read(document, source, query)
        fetched = subtract_intervals([Interval(plan.full_query.start, query.end)], unread)
        coverage = CoverageEvidence(plan.required, tuple(fetched))
        checkpoints.record_read(memory, plan, plan.full_query, SourceResult(groups=[]), coverage, [])
    return plan.expired


@pytest.mark.parametrize(
    ("services", "other_filters", "is_covered"),
    [
        (("shop",), {}, True),
        (("shop",), {"services": ("search", "shop")}, True),
        (("shop", "search"), {"services": ("search", "shop")}, True),
        (("shop",), {"services": ("search",)}, False),
        (("shop", "search"), {"services": ("shop",)}, False),
        ((), {"services": ("shop",)}, False),
        (("shop",), {"environment": "staging"}, False),
        (("shop",), {"focus": "all"}, False),
        (("shop",), {"source": "sentry"}, False),
    ],
)
def test_interval_expires_unless_covering_filters_have_read_it(services, other_filters, is_covered):
    document = MemoryDocument()
    record_sweeps(document, [100], services=services)
    record_sweeps(document, range(100, 500, 24), **other_filters)
    expected = None if is_covered else build_interval(100, 308)
    assert record_sweeps(document, [500], services=services) == expected


@pytest.mark.parametrize(
    ("end_hours", "unread", "expected_hours"),
    [
        pytest.param([100, 200], [], (200, 308), id="stopped early"),
        pytest.param([224, 324], [], (100, 200), id="started late"),
        pytest.param([100, 220, 330], [build_interval(200, 210)], (200, 210), id="unread interval"),
        pytest.param([100, 200, 442], [], (200, 250), id="expired interval"),
    ],
)
def test_interval_that_covering_filters_have_not_read_expires(end_hours, unread, expected_hours):
    document = MemoryDocument()
    record_sweeps(document, end_hours, unread=unread)
    key = checkpoints.compute_checkpoint_key("loki", replace(QUERY, services=("shop",)))
    document.checkpoints[key] = SourceCheckpoint(until=get_time(100))
    assert record_sweeps(document, [500], services=("shop",)) == build_interval(*expected_hours)


@pytest.mark.parametrize("missing_fields", [{"scope_hash": ""}, {"since": None}])
def test_checkpoint_with_unknown_filters_or_start_covers_nothing(missing_fields):
    document = MemoryDocument()
    record_sweeps(document, [100], services=("shop",))
    record_sweeps(document, range(100, 500, 24))
    key = checkpoints.compute_checkpoint_key("loki", QUERY)
    document.checkpoints[key] = document.checkpoints[key].model_copy(update=missing_fields)
    assert record_sweeps(document, [500], services=("shop",)) == build_interval(100, 308)
