"""`sweny why` reports each reason for which an error has no ticket."""

import json
import re
from datetime import timedelta

import pytest

from tests.e2e import app
from tests.e2e.environment import get_past_time
from tests.e2e.report_commands import run_read_only, run_why
from tests.fakes.server import Response

NO_MODEL_FLAGS = ("--agent", "none")


def parse_fingerprint(output):
    return re.search(r"Fingerprint ([0-9a-f]{16})", output)[1]


@pytest.fixture
def filtered_e2e(e2e):
    """Log one error that each filter excludes, and one that passes all filters."""
    e2e.log_error("swept")
    e2e.log_error("noisy")
    e2e.log_error("rehearsal", environment="staging")
    e2e.log_error("invoice", service="billing")
    e2e.log_error("ancient", time=get_past_time(days=3))
    e2e.log_error("everything", service="billing", environment="staging")
    e2e.datadog.log("Disk is nearly full", status="warn")
    e2e.datadog.log("Cache was warmed", status="info")
    e2e.datadog.log("Lookup failed, retrying", status="warn", stack=app.make_trace("caught"))
    e2e.env |= {"SWENY_IGNORE": "in noisy", "SWENY_SERVICE_FILTER": "shop"}
    return e2e


def test_reports_filter_that_excludes_error(filtered_e2e):
    reasons = {
        "noisy": "a pattern of `ignore` drops it",
        "rehearsal": "it is from another environment, and only production is swept",
        "invoice": "`service-filter` does not name its service, billing",
        "ancient": "its last event is before the time range",
        "disk FULL": "its level is warning, and `severity-focus` is errors",
        "cache warmed": "its level is info",
        "caught": "the program handled this exception, and logged it at level warning",
    }
    for query, reason in reasons.items():
        output = run_why(filtered_e2e, query)
        assert [candidate for candidate in reasons.values() if candidate in output] == [reason], query
    output = run_why(filtered_e2e, "everything")
    assert reasons["rehearsal"] in output and reasons["invoice"] in output
    assert "Never seen" in run_why(filtered_e2e, "no such words")


def test_finds_correlated_pasted_and_future_lines_in_file(e2e, tmp_path):
    e2e.remove_fakes(e2e.datadog)
    time = f"{get_past_time(minutes=5):%Y-%m-%dT%H:%M:%SZ}"
    trace = app.make_trace("view_handler")
    (log := tmp_path / "app.log").write_text(
        f"{time} ERROR Exception on /cart\n{trace}\n"
        f'{time} ERROR "GET /cart HTTP/1.1" 500 12\n'
        f"{time} ERROR Payment 4711 was refused by the bank\n"
        f"{get_past_time(hours=-3):%Y-%m-%d %H:%M:%S} ERROR The clock runs ahead\n"
    )
    assert "it only repeats the failure of a stack trace" in run_why(e2e, "GET 500", "--log-file", log)
    pasted_output = run_why(e2e, "2020-01-01T00:00:00Z ERROR Payment 98765 was refused by the bank", "--log-file", log)
    assert "the next sweep investigates it" in pasted_output and "masked: word with a digit 4711" in pasted_output
    assert "ValueError in view_handler" in run_why(
        e2e, "2020-01-01T00:00:00Z ERROR Exception on /cart", "--log-file", log
    )
    assert "is in the future" in run_why(e2e, "clock", "--log-file", log, "--time-range", "1h")
    assert "needs a file" in run_read_only(e2e, "why", "clock", "--log-file", "-", code=2).err
    assert "there is no source to search" in run_why(e2e, "clock")


def test_shows_fingerprint_history_and_pending_actions(e2e, advance_clock):
    e2e.log_bug()
    e2e.sweep_in_process()
    advance_clock(hours=2)
    e2e.log_bug()
    output = run_why(e2e, "display_name")
    assert "Filed as #1, which is open." in output and f"#1: {app.FINDING['title']}" in output
    assert "service shop exception type KeyError innermost application frames users:display_name" in output
    assert "2031-03-03 09:00 UTC Filed as high" in output and "A PR was opened" in output
    assert "Pending for the next sweep: a +1" in output and "It waits for a review of #2." in output
    fingerprint = parse_fingerprint(output)
    assert f"sweny:v1:bug:{fingerprint}" in e2e.github.find_issue("#1")["body"]
    for subject in (fingerprint, fingerprint[:6].upper(), "1", "#1"):
        assert run_why(e2e, subject) == output
    advance_clock(days=20)
    assert "It is in memory, but no source has an event of it now." in run_why(e2e, fingerprint)


def test_explains_dismissed_ignored_and_closed_tickets(e2e, advance_clock):
    for count, function in ((5, "dismissed"), (4, "silenced"), (3, "shut")):
        e2e.log_error(function, count=count)
    e2e.sweep_in_process(*NO_MODEL_FLAGS)
    advance_clock(minutes=1)
    e2e.github.close("#1", "not_planned")
    e2e.github.close("#3")
    e2e.github.add_comment("#2", "/sweny ignore for 7d")
    e2e.sweep_in_process(*NO_MODEL_FLAGS)
    assert "a user dismissed its ticket" in run_why(e2e, "in dismissed")
    assert "`/sweny ignore` has silenced it until 2031-03-10 09:01 UTC" in run_why(e2e, "in silenced")
    assert "which is closed" in run_why(e2e, "in shut")
    e2e.github.add_issue("A wish")
    assert "No error is linked to #4." in run_why(e2e, "4")


def test_explains_transferred_and_deleted_tickets(e2e):
    e2e.log_error("moved", count=5)
    e2e.log_error("gone")
    e2e.sweep_in_process(*NO_MODEL_FLAGS)
    e2e.github.transfer("#1")
    e2e.github.delete("#2")
    assert "#1, was transferred, and still covers it" in run_why(e2e, "in moved")
    assert "Its ticket, #2, was deleted." in run_why(e2e, "in gone")


def test_explains_error_locked_by_another_run(e2e):
    e2e.log_error("contested")
    lock = {"nonce": "theirs", "expires": get_past_time(minutes=-5).isoformat()}
    memory = {"format": 2, "claims": {parse_fingerprint(run_why(e2e, "contested")): lock}}
    (e2e.repo / ".sweny/output").mkdir(parents=True)
    (e2e.repo / ".sweny/output/memory.json").write_text(json.dumps(memory))
    assert "it waits for another run, which is filing it" in run_why(e2e, "contested")


def test_explains_low_classification_and_its_expiry(e2e, advance_clock):
    e2e.log_error("harmless")
    e2e.script.judge = lambda text: {"severity": "low"}
    e2e.sweep_in_process()
    output = run_why(e2e, "harmless")
    assert (
        "judged low at 2031-03-03 09:00 UTC" in output and f"sweny memory forget {parse_fingerprint(output)}" in output
    )
    advance_clock(days=8)
    e2e.log_error("harmless")
    assert "that verdict has expired" in run_why(e2e, "harmless")


def test_explains_warning_classified_low_by_rules(e2e):
    e2e.remove_fakes(e2e.model)
    e2e.datadog.log("The queue is slow", status="warn")
    output = run_why(e2e, "slow", "--severity-focus", "warnings")
    assert "rules judge it low" in output


def test_explains_error_deferred_to_backlog(e2e):
    for number in range(11):
        e2e.log_error(app.make_word(number), count=20 - number, time=get_past_time(hours=number + 1))
    assert "it waits for its turn in the backlog" in run_why(e2e, app.make_word(10))
    e2e.sweep_in_process(*NO_MODEL_FLAGS)
    for number in range(20, 31):
        e2e.log_error(app.make_word(number), count=40 - number)
    assert "a sweep investigates 10 errors, most severe first" in run_why(e2e, app.make_word(30))
    assert "22 errors match." in run_why(e2e, "ValueError")


def test_explains_retry_after_investigation_without_finding(e2e, advance_clock):
    e2e.log_error("baffling")
    e2e.script.judge = lambda text: None
    e2e.sweep_in_process(code=1)
    e2e.sweep_in_process(code=1)
    output = run_why(e2e, "baffling")
    assert "2 investigations gave no finding" in output and "It waits for a retry, from 2031-03-03 10:00" in output


def test_explains_failed_write(e2e):
    e2e.log_error("unlucky")
    e2e.github.fail(Response({"message": "Forbidden"}, 403), "POST", "/issues")
    e2e.sweep_in_process(code=1)
    assert "writing its ticket failed at" in run_why(e2e, "unlucky")


def test_explains_cost_cap(e2e):
    e2e.log_error("first")
    cost_usd = e2e.sweep_in_process().json["usage"]["cost_usd"]
    e2e.log_error("costly")
    capped_env = {"SWENY_MAX_DAILY_COST_USD": str(cost_usd / 2)}
    e2e.sweep_in_process(env=capped_env, code=1)
    output = run_why(e2e, "costly", env=capped_env)
    assert "at a failure or a cap on spending" in output and "`max-daily-cost-usd` is" in output


def test_a_preview_leaves_no_record(e2e):
    e2e.log_error("previewed")
    e2e.sweep_in_process("--stage")
    run = run_read_only(e2e, "why", "previewed", env={"SWENY_STAGE": "true"})
    assert "Memory records no sweep. `stage` and `dry-run` only preview" in run.out
    assert "These settings have stage or dry-run on" in run.err


def test_explains_noise_and_incident(e2e):
    e2e.datadog.log("Started", status="info")
    e2e.sweep_in_process(*NO_MODEL_FLAGS)
    for number in range(12):
        e2e.datadog.log(
            " ".join(app.make_word(number + shift) for shift in (100, 200, 300)), time=get_past_time(hours=1)
        )
    for number in range(22):
        e2e.log_error(app.make_word(number), kind="ConnectionError", over=timedelta(minutes=1))
    assert "They are judged together, as noise." in run_why(e2e, app.make_word(103))
    assert "The next sweep files them as one outage." in run_why(e2e, app.make_word(5))
    e2e.sweep_in_process(*NO_MODEL_FLAGS)
    assert "it is part of the outage #1" in run_why(e2e, app.make_word(5))


def test_explains_new_variant_of_known_error(e2e):
    e2e.log_error("load")
    e2e.sweep_in_process()
    e2e.datadog.log("Failed", stack=app.make_trace("load").replace("step()", "other_step()"), count=2)
    assert "fails on another line or message" in run_why(e2e, "other_step")


def test_failed_source_is_not_reported_as_no_match(e2e):
    e2e.datadog.fail(Response({"errors": ["Forbidden"]}, 403))
    run = run_read_only(e2e, "why", "anything", code=1)
    assert "a source failed" in run.out and "Never seen" not in run.out and "The source datadog failed" in run.err


def test_redacts_secrets_and_escapes_log_text(e2e, tmp_path):
    e2e.remove_fakes(e2e.datadog)
    message = "::error::Login failed for ada@example.com \x1b[2J password=hunter2hunter2 [bold]"
    (log := tmp_path / "app.log").write_text(json.dumps({"level": "error", "message": message}) + "\n")
    output = run_read_only(e2e, "why", "ada@example.com", "--log-file", log).out
    assert "Login failed" in output and not re.search(r"(?m)hunter2|ada@|\x1b|^\s*::", output)
