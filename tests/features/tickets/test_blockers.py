"""Tests that suppressing states expire, and that the sweep, `sweny report` and `sweny why` name what blocks pending
work.
"""

import json
from datetime import timedelta

import pytest

from tests.e2e import app
from tests.e2e.report_commands import run_read_only, run_why

pytestmark = pytest.mark.slow


def sweep_with_error(e2e, advance_clock, **interval):
    """Advance the clock by `interval`, log the error again, and return the type and ticket of each write."""
    advance_clock(**interval)
    e2e.log_error("load")
    return [(write["type"], write["identifier"]) for write in e2e.sweep_in_process().list_writes()]


def create_duplicate(e2e):
    """File #1 and close it as a duplicate of a maintainer's ticket, #2."""
    e2e.log_error("load")
    e2e.sweep_in_process()
    e2e.github.close_as_duplicate(1, e2e.github.add_issue("Loading fails"))


def test_why_names_the_original_and_idle_sweeps_do_not_look_it_up(e2e, advance_clock):
    create_duplicate(e2e)
    assert sweep_with_error(e2e, advance_clock, hours=1) == [("comment", "#2")]
    assert "#2 gets the +1s, and is reopened" in run_why(e2e, "1")
    sweep_with_error(e2e, advance_clock, hours=1)
    e2e.github.requests.clear()
    assert sweep_with_error(e2e, advance_clock, hours=1) == []
    assert not [request for request in e2e.github.requests if request.path.endswith(("/graphql", "/1", "/2"))]


def test_an_original_that_is_not_planned_silences_the_error(e2e, advance_clock):
    create_duplicate(e2e)
    sweep_with_error(e2e, advance_clock, hours=1)
    e2e.github.close(2, "not_planned")
    message_count = len(e2e.slack.texts)
    assert sweep_with_error(e2e, advance_clock, days=7, hours=1) == [] and len(e2e.slack.texts) == message_count


def test_a_duplicate_that_an_earlier_release_indexed_follows_its_original(e2e, advance_clock):
    create_duplicate(e2e)
    advance_clock(hours=1)
    e2e.github.close(2)
    memory_path = e2e.repo / ".sweny/output/memory.json"
    memory = json.loads(memory_path.read_text())
    (index,) = memory["indexes"].values()
    del index["duplicates_resolved"]
    index["tickets"]["#1"] |= {"state": "dismissed", "closed_at": e2e.github.find_issue(1)["closed_at"]}
    index["cursor"] = e2e.github.find_issue(2)["closed_at"]
    memory_path.write_text(json.dumps(memory))
    assert sweep_with_error(e2e, advance_clock, hours=25) == [("issue_state", "#2"), ("comment", "#2")]


@pytest.mark.parametrize("state", ["duplicate", "transferred"])
def test_an_error_that_continues_under_an_untracked_ticket_is_reported_once(e2e, advance_clock, state):
    e2e.log_error("load")
    e2e.sweep_in_process()
    if state == "duplicate":
        e2e.github.close(1, "duplicate")
    else:
        e2e.github.transfer(1)
    assert sweep_with_error(e2e, advance_clock, days=1) == []
    assert "a sweep that sees the error warns the team" in run_why(e2e, "load")
    message_count = len(e2e.slack.texts)
    assert sweep_with_error(e2e, advance_clock, days=7) == ([("comment", "#1")] if state == "duplicate" else [])
    assert sweep_with_error(e2e, advance_clock, hours=1) == []
    (message,) = e2e.slack.texts[message_count:]
    assert "The error of #1 continues" in message


def log_key_error(e2e, source_line, key, **details):
    frame = f'  File "/srv/app/shop/views.py", line 10, in checkout\n    {source_line}\n'
    e2e.datadog.log("failed", stack=f"Traceback (most recent call last):\n{frame}KeyError: '{key}'", **details)


def test_a_variant_over_the_weekly_limit_is_investigated_when_the_limit_resets(e2e, advance_clock):
    log_key_error(e2e, 'ref = headers["Referer"]', "Referer", count=30)
    e2e.sweep_in_process()
    e2e.github.close(1, "not_planned")
    duplicate = {"is_duplicate": True, "duplicate_of": "#1"}
    e2e.script.judge = lambda text: {"severity": "critical"} if "charge(" in text else duplicate
    for header in ("Origin", "Accept", "Host"):
        log_key_error(e2e, f'{header.lower()} = headers["{header}"]', header, count=2)
    e2e.sweep_in_process()
    advance_clock(hours=1)
    log_key_error(e2e, 'charge(prices["EUR"])', "EUR", count=50, over=timedelta(minutes=30))
    assert e2e.sweep_in_process().requests == 0
    assert (
        "the weekly limit to reset" in (explanation := run_why(e2e, "checkout"))
        and "next is at 2031-03-10" in explanation
    )
    assert run_read_only(e2e, "report", "--json").json["waiting_errors"] == {"variant_limit": 1}
    advance_clock(days=6)
    assert e2e.sweep_in_process().requests == 0
    advance_clock(days=1)
    assert len(e2e.sweep_in_process().list_writes("issue")) == 1


@pytest.mark.parametrize("removal", ["transfer", "delete"])
def test_a_removed_ticket_releases_its_pr_slot(e2e, advance_clock, removal):
    e2e.env["SWENY_MAX_OPEN_PRS"] = "1"
    e2e.log_bug()
    e2e.sweep_in_process()
    getattr(e2e.github, removal)(1)
    e2e.script.judge = lambda text: {"severity": "low"}
    advance_clock(hours=1)
    e2e.log_bug()
    e2e.sweep_in_process()  # posting the +1 detects the removed ticket
    e2e.github.close_pull_request(2)
    e2e.script.judge = lambda text: {}
    ticket = e2e.github.add_issue("Guests crash", f"```\n{app.capture_real_trace()}\n```")
    e2e.github.add_comment(ticket, "/sweny fix")
    assert len(e2e.sweep_in_process().list_writes("pr")) == 1


@pytest.mark.parametrize("has_case", [True, False])
def test_every_command_names_draft_that_blocks_fix(e2e, advance_clock, has_case):
    if has_case:
        e2e.log_bug(service="mail")
        e2e.sweep_in_process()
        draft = e2e.github.edit_pull_request(2, draft=True)
    else:
        draft = e2e.github.add_pull_request("0a1b2c3d-sweny-fix", draft=True)
    advance_clock(hours=1)
    e2e.log_bug()
    sweep = e2e.sweep_in_process("--max-open-prs", "1")
    expected_reason = f"a PR slot: `max-open-prs` is 1, reached by #{draft['number']}"
    (pending,) = sweep.json["pending_fixes"]
    assert pending["reason"] == expected_reason
    # These commands run with the default limit, 3.
    waiting_tickets = run_read_only(e2e, "report", "--json").json["waiting_tickets"]
    assert expected_reason in [ticket["waits_for"] for ticket in waiting_tickets]
    assert f"{expected_reason}. Merge or close a PR" in run_why(e2e, pending["ticket"])
    assert expected_reason in " ".join(e2e.run_command("triage", "--max-open-prs", "1").out.split())
