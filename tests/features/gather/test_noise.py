"""Tests that an initial backlog, an incident and noise neither create excess tickets nor hide a new bug."""

import json
import random
import shutil
from datetime import timedelta

import pytest

from tests.e2e import app
from tests.e2e.environment import get_past_time
from tests.e2e.scripted_model import make_finding, parse_groups, submit_findings
from tests.fakes.pagerduty import FakePagerDuty
from tests.fakes.sentry import FakeSentry
from tests.fakes.server import Response

NEW_BUG = app.FINDING["title"]


@pytest.fixture
def append_log(e2e, tmp_path, advance_clock):
    """Return a function that appends to the log file that the sweeps read."""
    path = tmp_path / "app.log"
    path.write_text(json.dumps({"level": "info", "message": "Started"}) + "\n")
    e2e.env["SWENY_LOG_FILE"] = str(path)
    e2e.script.judge = lambda text: {"fix_complexity": "complex"}

    def append_entries(message, stack=None, count=1, time=None, **fields):
        log_entry = {"level": "error", "service": "shop", "message": message, "stack": stack} | fields
        with path.open("a") as file:
            file.write(
                (json.dumps(log_entry | {"time": (time or get_past_time(seconds=5)).isoformat()}) + "\n") * count
            )

    return append_entries


def list_titles(run):
    return [write["title"] for write in run.list_writes("issue")]


def test_backlog_is_processed_ten_per_day_by_priority_after_new_bugs(e2e, append_log, advance_clock):
    for index in range(400):
        append_log("Job failed", app.make_trace(app.make_word(index)), count=1 + (index >= 380) + (index >= 390))
    first_day = e2e.sweep_in_process()
    assert {finding_data["count"] for finding_data in first_day.get_node_data("investigate")["findings"]} == {
        3
    } and len(list_titles(first_day)) == 10
    advance_clock(minutes=15)
    assert e2e.sweep_in_process().requests == 0
    advance_clock(minutes=15)
    append_log("GET /hello failed", app.capture_real_trace())
    assert list_titles(e2e.sweep_in_process()) == [NEW_BUG]
    advance_clock(hours=24)
    second_day = e2e.sweep_in_process()
    assert {
        finding_data["count"]
        for finding_data in second_day.get_node_data("investigate")["findings"]
        if not finding_data["is_duplicate"]
    } == {2}
    assert (len(e2e.github.issues), len(e2e.model.requests), len(e2e.github.comments)) == (21, 3, 0)


def test_many_chronic_alerts_are_a_backlog_too(e2e, advance_clock):
    e2e.remove_fakes(e2e.datadog)
    pagerduty = e2e.add_fake(FakePagerDuty())
    for index in range(25):
        pagerduty.log("The disk is full", service=app.make_word(index), time=get_past_time(minutes=30 * index + 1))
    assert [len(list_titles(e2e.sweep_in_process())) for _ in range(2)] == [10, 0]


def log_chronic_errors(e2e, word_indexes):
    for index in word_indexes:
        e2e.log_error(app.make_word(index), count=300, over=timedelta(days=2))


def test_chronic_errors_in_added_scope_are_backlog_not_incident(e2e, advance_clock):
    e2e.log_error("load", service="mail")
    e2e.sweep_in_process("--service-filter", "mail")
    advance_clock(days=3)
    log_chronic_errors(e2e, range(22))
    runs = [e2e.sweep_in_process("--service-filter", "shop") for _ in range(2)]
    assert [len(list_titles(run)) for run in runs] == [10, 0]


def test_new_bug_precedes_backlog_without_memory(e2e, advance_clock):
    log_chronic_errors(e2e, range(12))
    e2e.sweep_in_process()
    shutil.rmtree(e2e.repo / ".sweny")
    advance_clock(minutes=15)
    e2e.log_error("load", count=1)
    assert len(list_titles(e2e.sweep_in_process())) == 1


@pytest.mark.parametrize("path", ["/issues/$", "/events/"])
def test_initially_failed_or_partial_source_still_has_backlog(e2e, advance_clock, path):
    sentry = e2e.add_fake(FakeSentry())
    sentry.log("It broke", stack=app.make_trace("load"))
    sentry.fail(Response({"detail": "Forbidden"}, 403), path=path)
    e2e.sweep_in_process(code=1)
    sentry.clear_faults()
    for index in range(15):
        sentry.log("It broke", stack=app.make_trace(app.make_word(index)), time=get_past_time(hours=8 + index))
    e2e.sweep_in_process()
    assert e2e.sweep_in_process().requests == 0 and len(e2e.github.issues) <= 11


def test_backlog_limit_counts_groups_not_fingerprints(e2e, append_log, advance_clock):
    e2e.script.judge = lambda text: {"severity": "low"}
    for index in range(40):
        for user in ("ada", "bob", "eve"):
            append_log(f"Sync failed for user {user}", service=app.make_word(index))
    assert [e2e.sweep_in_process().requests for _ in range(4)] == [1, 1, 1, 0]


def test_expired_low_classifications_do_not_starve_backlog(e2e, append_log, advance_clock):
    e2e.script.judge = lambda text: {"severity": "low"} if "LookupError" in text else {}
    for index in range(10):
        append_log("Job failed", app.make_trace(app.make_word(index), "LookupError"), count=5)
    append_log("Job failed", app.make_trace("load"))
    assert not list_titles(e2e.sweep_in_process())
    advance_clock(days=7, hours=1)
    assert len(list_titles(e2e.sweep_in_process())) == 1


def test_warnings_do_not_starve_backlog_without_model(e2e, append_log, advance_clock):
    flags = ("--agent", "none", "--severity-focus", "warnings")
    for index in range(11):
        append_log("Job failed", app.make_trace(app.make_word(index)))
    assert len(list_titles(e2e.sweep_in_process(*flags))) == 10
    advance_clock(hours=25)
    for index in range(12):
        append_log("Slow", count=2, level="warning", service=app.make_word(index))
    assert len(list_titles(e2e.sweep_in_process(*flags))) == 1


def log_incident(append_log, word_indexes=range(60)):
    for index in word_indexes:
        append_log(
            "Query failed",
            app.make_trace(app.make_word(index), "OperationalError", "could not connect"),
            3,
            get_past_time(seconds=60 + index),
        )


def report_incident(turn):
    incident = turn.prompt.partition("## Incident ")[2][:16]
    bug_keys = [
        line[:16] for line in turn.prompt.splitlines() if "KeyError in display_name" in line and line[16:18] == " x"
    ]
    bugs = [make_finding([key], **app.FINDING | {"fix_complexity": "complex"}) for key in bug_keys]
    fix = {"fix_approach": "Restart it.", "fix_complexity": "simple"}
    return [
        submit_findings([make_finding([incident], title="The database is down", severity="critical", **fix), *bugs])
    ]


def test_incident_gets_one_ticket_without_pr_and_unrelated_bug_is_separate(e2e, append_log, advance_clock):
    e2e.sweep_in_process()
    advance_clock(minutes=15)
    log_incident(append_log)
    append_log("GET /hello failed", app.capture_real_trace(), time=get_past_time(seconds=90))
    e2e.script.investigate = report_incident
    run = e2e.sweep_in_process()
    assert list_titles(run) == ["The database is down", NEW_BUG] and run.requests == 1 and "implement" not in run.path
    assert e2e.model.request_bytes < 40_000
    for _ in range(3):
        advance_clock(minutes=15)
        log_incident(append_log)
        assert e2e.sweep_in_process().requests == 0
    assert (len(e2e.github.issues), len(e2e.github.comments), len(e2e.slack.messages)) == (2, 1, 1)


def test_closed_incident_does_not_cover_later_events(e2e, append_log, advance_clock):
    e2e.sweep_in_process()
    log_incident(append_log)
    default_investigate, e2e.script.investigate = e2e.script.investigate, report_incident
    e2e.sweep_in_process()
    advance_clock(hours=1)
    e2e.github.close(1)
    advance_clock(hours=1)
    assert e2e.sweep_in_process().requests == 0
    log_incident(append_log, [7])
    e2e.script.investigate = default_investigate
    assert len(list_titles(e2e.sweep_in_process())) == 1 and e2e.github.find_issue(1)["state"] == "closed"


def test_two_incidents_between_sweeps_get_two_tickets(e2e, append_log, advance_clock):
    e2e.sweep_in_process("--agent", "none")
    log_incident(append_log, range(25))
    advance_clock(hours=1)
    log_incident(append_log, range(25, 50))
    assert [len(list_titles(e2e.sweep_in_process("--agent", "none"))) for _ in range(3)] == [1, 1, 0]


def test_closed_incident_covers_its_events_with_future_timestamps(e2e, append_log, advance_clock):
    e2e.sweep_in_process("--agent", "none")
    for index in range(25):
        append_log(
            "Query failed", app.make_trace(app.make_word(index), "OperationalError"), time=get_past_time(hours=-9)
        )
    e2e.sweep_in_process("--agent", "none")
    advance_clock(hours=1)
    e2e.github.close(1)
    assert not e2e.sweep_in_process("--agent", "none").list_writes() and len(e2e.github.issues) == 1


def test_incident_gets_one_ticket_without_model(e2e, append_log, advance_clock):
    e2e.sweep_in_process("--agent", "none")
    log_incident(append_log)
    append_log("GET /hello failed", app.capture_real_trace(), time=get_past_time(seconds=90))
    assert [title.split()[0] for title in list_titles(e2e.sweep_in_process("--agent", "none"))] == [
        "Outage:",
        "KeyError",
    ]


def test_scanner_noise_is_one_low_severity_group(e2e, append_log, advance_clock):
    rng = random.Random(4)
    e2e.script.judge = lambda text: {"severity": "low"} if "one-off" in text else {"fix_complexity": "complex"}
    e2e.sweep_in_process()
    for sweep_index in range(4):
        advance_clock(minutes=15)
        for _ in range(300):
            append_log(" ".join(app.make_word(rng.randrange(1000)) for _ in range(rng.randint(3, 8))))
        if sweep_index == 2:
            append_log("GET /hello failed", app.capture_real_trace())
        run = e2e.sweep_in_process()
        assert list_titles(run) == ([NEW_BUG] if sweep_index == 2 else []) and run.requests == (sweep_index in (0, 2))
    assert all(len(parse_groups(turn)) == 1 for turn in e2e.model.turns) and not e2e.github.comments


def test_remaining_noise_stays_noise_as_time_range_advances(e2e, append_log, advance_clock):
    flags = ("--agent", "none", "--time-range", "24h")
    for index in range(30):
        append_log(f"{app.make_word(400 + index)} broke", time=get_past_time(hours=1 if index < 8 else 5))
    assert not list_titles(e2e.sweep_in_process(*flags))
    advance_clock(hours=21)
    append_log("Refund was rejected by the bank")
    assert list_titles(e2e.sweep_in_process(*flags)) == ["Refund was rejected by the bank"]


def test_repeated_stackless_error_is_no_longer_noise(e2e, append_log, advance_clock):
    rng = random.Random(5)
    e2e.script.judge = lambda text: {"severity": "low"} if "one-off" in text else {"title": "Refunds fail"}
    for _ in range(50):
        append_log(" ".join(app.make_word(rng.randrange(1000)) for _ in range(5)))
    append_log("Refund was rejected by the bank")
    assert list_titles(e2e.sweep_in_process()) == []
    append_log("Refund was rejected by the bank")
    assert list_titles(e2e.sweep_in_process()) == ["Refunds fail"]


def test_rare_errors_with_tickets_do_not_count_toward_noise(e2e, append_log, advance_clock):
    e2e.sweep_in_process()
    ticket_counts = []
    for word_indexes in (range(10), [10], [11]):
        for index in word_indexes:
            append_log(f"{app.make_word(400 + index)} broke")
        ticket_counts.append(len(list_titles(e2e.sweep_in_process())))
    assert ticket_counts == [10, 1, 1]


def test_ignored_and_staging_events_are_excluded_and_reported(e2e, append_log):
    append_log("Health check timed out", count=2)
    append_log("Migration failed", count=2, environment="staging")
    run = e2e.sweep_in_process("--ignore", "(?i)health check")
    assert not run.get_node_data("gather")["groups"] and "staging" in " ".join(
        run.get_node_data("gather")["sources"][0]["notes"]
    )
    assert len(list_titles(e2e.sweep_in_process("--ignore", "Health", "--environment", "staging"))) == 1


@pytest.mark.parametrize("severity", ["medium", "low"])
def test_tenfold_spike_notifies_once_without_model_request(e2e, advance_clock, severity):
    e2e.script.judge = lambda text: {"severity": severity}
    e2e.log_error("load", count=5)
    e2e.sweep_in_process()
    alert_counts = []
    for count in (30, 600, 650):
        advance_clock(hours=2)
        e2e.log_error("load", count=count, over=timedelta(minutes=5))
        assert e2e.sweep_in_process().requests == 0
        alert_counts.append(sum("Spiking" in text for text in e2e.slack.texts))
    assert alert_counts == [0, 1, 1]


@pytest.mark.parametrize("severity", ["medium", "low"])
def test_spike_in_first_hour_notifies_once(e2e, advance_clock, severity):
    e2e.script.judge = lambda text: {"severity": severity}
    e2e.log_error("load", count=5)
    e2e.sweep_in_process()
    for _ in range(5):
        advance_clock(minutes=15)
        e2e.log_error("load", count=300, over=timedelta(minutes=15))
        e2e.sweep_in_process()
        assert sum("Spiking" in text for text in e2e.slack.texts) == 1


@pytest.mark.parametrize("source", ["datadog", "sentry"])
def test_a_new_bug_at_a_steady_rate_is_no_spike(e2e, advance_clock, source):
    service = e2e.add_fake(FakeSentry()) if source == "sentry" else e2e.datadog
    for minutes in (1, 15, 15, 45, 60, 20 * 60):
        advance_clock(minutes=minutes)
        service.log("It broke", stack=app.make_trace("load"), count=minutes, over=timedelta(minutes=minutes))
        e2e.sweep_in_process("--observability-provider", source)
    assert len(e2e.slack.messages) == 1
    advance_clock(hours=1)
    service.log("It broke", stack=app.make_trace("load"), count=20_000, over=timedelta(minutes=30))
    e2e.sweep_in_process("--observability-provider", source)
    assert "Spiking" in e2e.slack.texts[1]


def test_a_service_of_another_repository_gets_a_ticket_and_no_fix(e2e):
    e2e.push({".github/service-map.yml": "services:\n  shop:\n    repository: acme/other\n    owners: [team-a]\n"})
    e2e.log_bug()
    run = e2e.sweep_in_process()
    assert "implement" not in run.path and "team-a" in e2e.github.issues[0]["body"]
