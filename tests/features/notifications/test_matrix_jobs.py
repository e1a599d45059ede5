"""Tests that jobs with different service filters share memory and handle only the tickets that they filed."""

import shutil

import pytest

from tests.e2e.concurrency import run_during_first_fix
from tests.fakes.chat import FakeSlack
from triage.features.notifications import notify

pytestmark = pytest.mark.slow

SHOP, SEARCH = ("--service-filter", "shop"), ("--service-filter", "search")


@pytest.fixture(autouse=True)
def log_to_both_services(e2e):
    e2e.datadog.log("Started", service="search", status="info")
    e2e.log_bug()


def test_a_ticket_is_announced_only_by_the_job_that_filed_it(e2e):
    e2e.env["SWENY_MEMORY"] = "git"
    search_chat = e2e.enter(FakeSlack())
    run_during_first_fix(e2e, lambda: e2e.run_sweep(*SEARCH, env=search_chat.env, cwd=e2e.clone()))
    e2e.run_sweep(*SHOP, cwd=e2e.clone())
    assert not search_chat.texts
    assert "new issue" in e2e.slack.texts[0]


def test_commands_and_reviews_are_handled_by_job_that_filed_ticket(e2e):
    e2e.sweep_in_process(*SHOP)
    e2e.github.add_comment(1, "/sweny investigate")
    e2e.github.add_pull_request_comment(e2e.github.pull_requests[0], "/sweny what")
    search_run = e2e.sweep_in_process(*SEARCH)
    assert search_run.requests == 0 and not search_run.list_writes()
    assert [write["type"] for write in e2e.sweep_in_process(*SHOP).list_writes()] == ["comment", "pr_update"]


def test_a_ticket_with_no_case_is_announced_only_by_the_job_that_reopened_it(e2e, advance_clock, monkeypatch):
    e2e.log_bug()  # again, since `advance_clock` starts at a later date
    e2e.sweep_in_process(*SHOP)
    e2e.github.close(1)
    shutil.rmtree(e2e.repo / ".sweny")
    advance_clock(days=2)
    e2e.log_bug()
    e2e.datadog.log("Started", service="search", status="info")
    search_chat = e2e.enter(FakeSlack())
    send_notifications = notify.send_notifications

    def run_search_job_then_send(run, *args):
        monkeypatch.setattr(notify, "send_notifications", send_notifications)
        run.ticket_index.memory.save()
        e2e.sweep_in_process(*SEARCH, env=search_chat.env)
        return send_notifications(run, *args)

    monkeypatch.setattr(notify, "send_notifications", run_search_job_then_send)
    e2e.sweep_in_process(*SHOP)
    assert not search_chat.texts
    assert "Reopened" in e2e.slack.texts[-1]
