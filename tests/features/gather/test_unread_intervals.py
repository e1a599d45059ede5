"""Tests that no error is lost when a source exceeds its query limits: the checkpoint stays before unread intervals."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.e2e import app
from tests.e2e.environment import get_past_time
from tests.fakes.sentry import FakeGlitchTip, FakeSentry
from tests.fakes.server import Response

pytestmark = pytest.mark.slow


@pytest.fixture
def limited_e2e(e2e, advance_clock, monkeypatch):
    """Return an environment with small query limits and no model, after its first sweep."""
    monkeypatch.setattr("triage.skills.sources.log_search.paging.MAX_QUERIES", 1)
    monkeypatch.setattr("triage.skills.sources.log_search.paging.MAX_LEVEL_ONLY_QUERIES", 0)
    monkeypatch.setattr("triage.features.gather.backfill.MAX_BACKFILL_FETCHES", 2)
    e2e.env["SWENY_AGENT"] = "none"
    e2e.datadog.log("Started", status="info", count=2000, time=get_past_time(days=-40), over=timedelta(days=41))
    e2e.sweep_in_process()
    advance_clock(hours=1)
    return e2e


def log_burst(limited_e2e, count, minutes_ago=10):
    limited_e2e.datadog.log(
        "Cache failed", count=count, time=get_past_time(minutes=minutes_ago), over=timedelta(minutes=1)
    )


def list_titles(sweep):
    return " ".join(classified_group["group"]["title"] for classified_group in sweep.get_node_data("gather")["groups"])


def get_status(sweep):
    return sweep.get_node_data("gather")["sources"][0]["status"]


def test_later_sweeps_read_error_that_precedes_burst(limited_e2e, advance_clock):
    log_burst(limited_e2e, 2500)
    limited_e2e.log_error("hidden", count=5, time=get_past_time(minutes=10, seconds=20))
    log_burst(limited_e2e, 3500, minutes_ago=9)
    first_sweep = limited_e2e.sweep_in_process()
    assert get_status(first_sweep) == "partial" and "hidden" not in list_titles(first_sweep)
    assert any("are not all read" in warning for warning in first_sweep.json["warnings"])
    for _ in range(12):
        advance_clock(hours=6)
        if get_status(limited_e2e.sweep_in_process()) == "ok":
            break
    else:
        pytest.fail("12 sweeps did not read the burst")
    assert any("hidden" in issue["title"] for issue in limited_e2e.github.issues)


def test_a_burst_is_not_read_again_by_idle_sweeps(limited_e2e, advance_clock):
    log_burst(limited_e2e, 1500)
    for _ in range(3):
        limited_e2e.sweep_in_process()
        advance_clock(hours=1)
    limited_e2e.datadog.requests.clear()
    assert limited_e2e.sweep_in_process().json["warnings"] == []
    assert len([request for request in limited_e2e.datadog.requests if "error-tracking" in request.path]) == 1


def test_the_run_fails_once_when_an_unread_interval_expires(limited_e2e, advance_clock):
    log_burst(limited_e2e, 9000)
    limited_e2e.sweep_in_process()
    advance_clock(days=4)
    assert get_status(limited_e2e.sweep_in_process()) == "partial"
    advance_clock(days=5)
    assert "were never read" in limited_e2e.sweep_in_process(code=1).json["problems"][0]
    assert get_status(limited_e2e.sweep_in_process()) == "ok"


def test_deferred_error_is_fetched_despite_later_burst(limited_e2e, advance_clock, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("triage.features.gather.scheduler.MAX_GROUPS_PER_SWEEP", 0)
        limited_e2e.log_error("deferred", count=5, time=get_past_time(minutes=5))
        assert limited_e2e.sweep_in_process().get_node_data("gather")["groups"][0]["status"] == "waiting"
    advance_clock(hours=1)
    log_burst(limited_e2e, 1200)
    monkeypatch.setattr("triage.features.gather.backfill.MAX_BACKFILL_FETCHES", 0)
    assert "deferred" in list_titles(limited_e2e.sweep_in_process())


def test_a_gap_that_exceeds_the_scan_limit_of_a_service_is_read_in_parts(limited_e2e, advance_clock, monkeypatch):
    def reject_long_ranges(request):
        bounds = json.loads(request.body or "{}").get("filter")
        is_too_long = bounds and int(bounds["to"]) - int(bounds["from"]) > 2 * 86_400_000
        return Response({"errors": ["too many bytes"]}, 400) if is_too_long else None

    monkeypatch.setattr("triage.features.gather.backfill.MAX_BACKFILL_FETCHES", 6)
    limited_e2e.log_error("hidden", count=5, time=get_past_time(minutes=5))
    advance_clock(days=4)
    limited_e2e.datadog.fail(reject_long_ranges)
    sweep = limited_e2e.sweep_in_process()
    assert get_status(sweep) == "ok" and "hidden" in list_titles(sweep)


@pytest.mark.parametrize("make_server", [FakeSentry, FakeGlitchTip])
def test_issues_beyond_the_limit_of_one_query_are_read(limited_e2e, advance_clock, monkeypatch, make_server):
    monkeypatch.setattr("triage.skills.sources.sentry.issues.MAX_ISSUES", 4)
    monkeypatch.setattr("triage.features.gather.backfill.MAX_BACKFILL_FETCHES", 6)
    limited_e2e.remove_fakes(limited_e2e.datadog)
    sentry = limited_e2e.add_fake(make_server())
    functions = [app.make_word(index) for index in range(6)]
    for index, function in enumerate(functions):
        sentry.log("Failed", stack=app.make_trace(function), time=datetime.now(UTC) - timedelta(hours=1 + 3 * index))
    sweep = limited_e2e.sweep_in_process()
    assert get_status(sweep) == "ok" and all(function in list_titles(sweep) for function in functions)


def test_a_truncated_error_tracking_response_is_not_a_complete_read(limited_e2e):
    for index in range(101):
        limited_e2e.datadog.add_issue("ValueError", app.make_word(index), state="IGNORED")
    assert get_status(limited_e2e.sweep_in_process()) == "partial"


def test_late_logs_behind_a_burst_are_read(limited_e2e, advance_clock):
    log_burst(limited_e2e, 1500)
    for _ in range(3):
        sweep = limited_e2e.sweep_in_process()
        advance_clock(hours=1)
    assert get_status(sweep) == "ok"
    limited_e2e.log_error("delayed", count=5, time=get_past_time(hours=5))
    for _ in range(3):
        advance_clock(hours=4)
        limited_e2e.sweep_in_process()
    assert any("delayed" in issue["title"] for issue in limited_e2e.github.issues)


def test_an_idle_sweep_over_the_issue_limit_makes_one_query(limited_e2e, advance_clock, monkeypatch):
    monkeypatch.setattr("triage.skills.sources.sentry.issues.MAX_ISSUES", 4)
    monkeypatch.setattr("triage.features.gather.backfill.MAX_BACKFILL_FETCHES", 6)
    limited_e2e.remove_fakes(limited_e2e.datadog)
    sentry = limited_e2e.add_fake(FakeSentry())
    for index in range(6):
        sentry.log(
            "Failed",
            stack=app.make_trace(app.make_word(index)),
            time=datetime.now(UTC) - timedelta(hours=1 + 3 * index),
        )
    for _ in range(4):
        sentry.requests.clear()
        sweep = limited_e2e.sweep_in_process()
        advance_clock(hours=1)
    assert get_status(sweep) == "ok"
    assert len([request for request in sentry.requests if request.path.endswith("/issues/")]) == 1
