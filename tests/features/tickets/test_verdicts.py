"""Tests that a merged fix is confirmed only if its service kept logging, under filters that would match the error."""

import json
from datetime import timedelta

import pytest

from tests.e2e import app
from tests.e2e.environment import get_past_time
from tests.fakes.sentry import FakeSentry
from tests.fakes.server import Response

pytestmark = pytest.mark.slow

CONFIRMED = "The error has stopped"


@pytest.fixture(autouse=True)
def disable_model(e2e, advance_clock):
    e2e.env["SWENY_AGENT"] = "none"


def merge_fix(e2e, advance_clock, *flags):
    """File the error as #1, and close that ticket with a user's commit an hour later."""
    e2e.sweep_in_process(*flags)
    advance_clock(hours=1)
    e2e.github.close(1, fix_commit=e2e.push({"fix.txt": "fixed"}))


def log_traffic(e2e, hours, **details):
    e2e.datadog.log("GET /hello 200", status="info", count=60 * hours, over=timedelta(hours=hours), **details)


def list_verdicts(e2e):
    bodies = [comment["body"] for comment in e2e.github.comments]
    return [body for body in bodies if body.startswith((CONFIRMED, "Not confirmed"))]


def count_activity_requests(e2e):
    return len([request for request in e2e.datadog.requests if request.path.endswith("/aggregate")])


@pytest.fixture
def merged_fix(e2e, advance_clock):
    log_traffic(e2e, 24)
    e2e.log_bug(count=240, over=timedelta(hours=23))
    merge_fix(e2e, advance_clock)


def test_activity_is_queried_only_when_the_verdict_is_due(e2e, advance_clock, merged_fix):
    request_counts = []
    for _ in range(3):
        advance_clock(hours=13)
        log_traffic(e2e, 13)
        e2e.datadog.requests.clear()
        e2e.sweep_in_process("--ignore", "UnrelatedError")
        request_counts.append(count_activity_requests(e2e))
    assert request_counts == [0, 2, 0]
    (verdict,) = list_verdicts(e2e)
    assert CONFIRMED in verdict


@pytest.mark.parametrize("details", [{"service": "search"}, {"environment": "staging"}])
def test_a_silent_service_is_not_confirmed(e2e, advance_clock, merged_fix, details):
    advance_clock(hours=26)
    log_traffic(e2e, 26, **details)
    e2e.sweep_in_process()
    (verdict,) = list_verdicts(e2e)
    assert "Not confirmed: the source has no logs of the service shop" in verdict
    assert "confirmed fix" not in e2e.slack.texts[-1]


@pytest.mark.parametrize("flags", [("--ignore", "KeyError"), ("--dd-query", "status:info")])
def test_a_hidden_error_is_not_confirmed(e2e, advance_clock, merged_fix, flags):
    advance_clock(hours=26)
    log_traffic(e2e, 26)
    e2e.log_bug(count=200, over=timedelta(hours=26))
    e2e.sweep_in_process(*flags)
    (verdict,) = list_verdicts(e2e)
    assert "Not confirmed: with the current sources and filters" in verdict


def test_an_event_that_a_temporary_filter_hid_restarts_the_period(e2e, advance_clock, merged_fix):
    advance_clock(hours=10)
    log_traffic(e2e, 10)
    e2e.log_bug(count=1, time=get_past_time(hours=1))
    e2e.sweep_in_process("--ignore", "KeyError")
    advance_clock(hours=30)
    log_traffic(e2e, 30)
    e2e.sweep_in_process()
    assert not list_verdicts(e2e)
    e2e.sweep_in_process()
    assert "none in 31 hours" in list_verdicts(e2e)[0]


def test_a_manual_sweep_with_another_filter_does_not_block_the_verdict(e2e, advance_clock, merged_fix):
    e2e.sweep_in_process("--service-filter", "shop")
    advance_clock(hours=26)
    log_traffic(e2e, 26)
    e2e.sweep_in_process("--service-filter", "mail")
    assert not list_verdicts(e2e)
    e2e.sweep_in_process()
    assert CONFIRMED in list_verdicts(e2e)[0]


def test_a_failed_activity_query_postpones_the_verdict(e2e, advance_clock, merged_fix, retry_delays):
    advance_clock(hours=26)
    log_traffic(e2e, 26)
    e2e.datadog.fail(Response({"errors": ["Unavailable"]}, 503), path="/aggregate")
    assert "postponed" in e2e.sweep_in_process().json["warnings"][0]
    e2e.datadog.clear_faults()
    assert not e2e.sweep_in_process().list_writes()
    advance_clock(hours=6)
    e2e.sweep_in_process()
    assert CONFIRMED in list_verdicts(e2e)[0]


def write_log(path, **fields):
    """Replace the file at `path` with an entry for every 6 minutes of the last 23 hours."""
    entries = [
        {"time": get_past_time(minutes=6 * index).isoformat(), "service": "shop"} | fields
        for index in range(230, 0, -1)
    ]
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


@pytest.mark.parametrize(
    ("state", "expected_verdict", "expected_notice_count"),
    [("rotated", CONFIRMED, 0), ("empty", "Not confirmed", 1), ("unchanged", "Not confirmed", 1)],
)
def test_a_log_file_without_data_confirms_nothing_and_is_reported_once(
    e2e, advance_clock, tmp_path, state, expected_verdict, expected_notice_count
):
    e2e.remove_fakes(e2e.datadog)
    path = tmp_path / "app.log"
    write_log(path, level="error", message="GET /hello failed", stack=app.capture_real_trace())
    merge_fix(e2e, advance_clock, "--log-file", str(path))
    for _ in range(3):
        advance_clock(hours=25)
        if state == "rotated":
            write_log(path, level="info", message="GET /hello 200")
        else:
            path.write_text(path.read_text() if state == "unchanged" else "")
        e2e.sweep_in_process("--log-file", str(path))
    (verdict,) = list_verdicts(e2e)
    assert expected_verdict in verdict
    assert len([text for text in e2e.slack.texts if "The source log-file" in text]) == expected_notice_count


@pytest.mark.parametrize(("session_count", "expected_verdict"), [(500, CONFIRMED), (0, "no other event or session")])
def test_sentry_needs_a_session_or_another_event(e2e, advance_clock, session_count, expected_verdict):
    e2e.remove_fakes(e2e.datadog)
    sentry = e2e.add_fake(FakeSentry())
    sentry.log("GET /hello failed", stack=app.capture_real_trace(), count=240, over=timedelta(hours=23))
    merge_fix(e2e, advance_clock)
    sentry.status = "resolved"
    sentry.session_counts["shop", "production"] = session_count
    advance_clock(hours=26)
    e2e.sweep_in_process()
    assert expected_verdict in list_verdicts(e2e)[0]


def test_an_archived_sentry_issue_that_still_has_events_is_not_confirmed(e2e, advance_clock):
    e2e.remove_fakes(e2e.datadog)
    sentry = e2e.add_fake(FakeSentry())
    sentry.log("GET /hello failed", stack=app.capture_real_trace(), count=240, over=timedelta(hours=23))
    merge_fix(e2e, advance_clock)
    sentry.status = "ignored"
    advance_clock(hours=26)
    sentry.log("GET /hello failed", stack=app.capture_real_trace(), count=240, over=timedelta(hours=23))
    e2e.sweep_in_process()
    assert "that no sweep saw" in list_verdicts(e2e)[0]
