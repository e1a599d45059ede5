"""Tests of reopening a ticket, with and without memory."""

import shutil

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("is_memory_lost", "heading"), [(False, "High: Reopened: Bug"), (True, "Reopened: Bug")])
def test_reopening_notification_omits_unknown_severity(e2e, advance_clock, is_memory_lost, heading):
    e2e.script.judge = lambda text: {"title": "Bug", "severity": "high"}
    e2e.log_error("load")
    e2e.sweep_in_process()
    e2e.github.close(1)
    if is_memory_lost:
        shutil.rmtree(e2e.repo / ".sweny")
    advance_clock(days=2)
    e2e.log_error("load")
    e2e.sweep_in_process()
    assert heading in e2e.slack.texts[-1].splitlines()


def test_merged_fix_gets_its_verdict_if_the_first_sweep_without_memory_reopens(e2e, advance_clock):
    e2e.log_bug()
    e2e.sweep_in_process()
    advance_clock(hours=1)
    e2e.github.merge(e2e.github.pull_requests[0])
    shutil.rmtree(e2e.repo / ".sweny")
    for _ in range(2):
        advance_clock(days=2)
        e2e.log_bug()
        e2e.sweep_in_process()
    assert any(comment["body"].startswith("Still happening") for comment in e2e.github.get_issue_comments(1))


def test_failed_reinvestigation_reports_no_cause_and_is_retried(e2e, advance_clock):
    e2e.log_bug()
    e2e.sweep_in_process()
    advance_clock(hours=1)
    e2e.github.merge(e2e.github.pull_requests[0])
    advance_clock(days=2)
    e2e.log_bug()
    e2e.sweep_in_process(env={"SWENY_MAX_DAILY_COST_USD": "0.0001"}, code=None)
    verdict = e2e.github.get_issue_comments(1)[-1]["body"]
    assert verdict.startswith("Still happening") and "second look" not in verdict

    advance_clock(hours=2)
    e2e.log_bug()
    e2e.sweep_in_process()
    assert any("second look" in comment["body"] for comment in e2e.github.get_issue_comments(1))
