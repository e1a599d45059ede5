"""`sweny report`, in a terminal, as JSON, and from a job."""

import json
from datetime import timedelta

import pytest

from tests.e2e import app
from tests.e2e.environment import get_past_time
from tests.e2e.report_commands import run_read_only
from tests.fakes.server import Response


def test_metrics_track_bug_lifecycle(e2e, advance_clock):
    e2e.log_bug(count=60, over=timedelta(hours=2), time=get_past_time(hours=1))
    e2e.log_error("load", time=get_past_time(hours=1))
    cost = e2e.sweep_in_process().json["usage"]["cost_usd"]
    initial_metrics = run_read_only(e2e, "report", "--json").json
    assert [(ticket["ticket"], ticket["waits_for"]) for ticket in initial_metrics["waiting_tickets"]] == [
        ("#1", "a review of #3"),
        ("#2", "a maintainer: sweny has no fix planned"),
    ]
    advance_clock(hours=1)
    e2e.github.merge("#3")
    advance_clock(hours=26)
    e2e.datadog.log("Started", status="info")
    e2e.sweep_in_process()
    metrics = run_read_only(e2e, "report", "--json").json
    count_names = ("tickets_filed", "prs_opened", "prs_proven", "fixes_merged", "fixes_confirmed", "errors_back")
    assert [metrics[name] for name in count_names] == [2, 1, 1, 1, 1, 0]
    hours = {name: round(seconds / 3600) for name, seconds in metrics["median_seconds"].items()}
    assert hours == {"to_ticket": 2, "to_pr": 3, "to_confirmation": 30}
    assert metrics["cost_usd"] == pytest.approx(cost) and metrics["warning"] is None
    assert metrics["days"][-2] == {"date": "2031-03-03", "tickets_filed": 2, "cost_usd": metrics["cost_usd"]}
    assert [ticket["title"] for ticket in metrics["waiting_tickets"]] == [e2e.github.find_issue("#2")["title"]]
    output = run_read_only(e2e, "report").out
    assert "In 7 days: 2 tickets filed, 1 fixed, 1 confirmed" in output and "█" * 24 in output
    assert "Week from" in run_read_only(e2e, "report", "--since", "30d").out
    recent_metrics = run_read_only(e2e, "report", "--json", "--since", "2h").json
    assert [recent_metrics[name] for name in count_names] == [0, 0, 0, 0, 1, 0]
    advance_clock(days=3)
    assert "No sweep has read its sources in full since 2031-03-04 12:00 UTC" in run_read_only(e2e, "report").out


def test_job_writes_summary_and_notifies_without_source_or_model_keys(e2e):
    for number in range(12):
        e2e.log_error(app.make_word(number), time=get_past_time(hours=number + 1))
    e2e.push({".sweny.yml": "observability-provider: datadog\nagent: claude\ntime-range: 1d\n"})
    e2e.sweep_in_process("--agent", "none", "--memory", "git")
    e2e.github.set_title("#1", "<!channel> **Checkout** is down")
    e2e.remove_fakes(e2e.datadog, e2e.model)
    e2e.slack.messages.clear()
    memory = e2e.run_remote_git("rev-parse", "refs/sweny/memory")
    run = e2e.run_action(workflow="report")
    assert run.summary.startswith("## 🟠 In 7 days: 10 tickets filed, 0 fixed")
    assert r"\*\*Checkout\*\* is down" in run.summary and "| 2 | its turn in the backlog" in run.summary
    assert run.outputs["status"] == "success" and run.json["waiting_errors"] == {"backlog": 2}
    (payload,) = map(json.dumps, e2e.slack.messages)
    assert "10 tickets filed" in payload and "/actions/runs/42" in payload and "<!channel>" not in payload
    assert e2e.run_remote_git("rev-parse", "refs/sweny/memory") == memory


def test_report_notifies_only_with_flag_and_fails_on_notifier_error(e2e):
    assert "Memory records no sweep" in run_read_only(e2e, "report").out
    assert not e2e.slack.requests
    e2e.slack.fail(Response("no_service", 404))
    assert "The notifier slack failed" in run_read_only(e2e, "report", "--notify", code=1).err


@pytest.mark.parametrize("since", ["soon", "0d", "91d"])
def test_invalid_period_is_rejected(e2e, since):
    assert "The report's period is" in run_read_only(e2e, "report", "--since", since, code=2).err
