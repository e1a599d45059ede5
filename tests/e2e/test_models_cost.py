"""Enforcement of the cost caps, the turn limits and the deadline, and the reported usage."""

import re
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from tests.e2e.scripted_model import parse_groups
from tests.fakes.model import Stopped, call
from tests.fakes.server import Response
from triage.agent.metered_conversation import MAX_MODEL_ATTEMPTS

pytestmark = pytest.mark.slow

READ_CALLS = [call("read_file", path="shop/users.py")]


def exhaust_output_tokens(turn):
    """Return a response that uses all of `turn.max_tokens` and submits no result."""
    return Stopped(None, READ_CALLS, turn.max_tokens)


def compute_cost(model):
    """Return the cost in USD of the requests to `model` at Sonnet 5.6 prices, computed independently of sweny."""
    return (
        sum((input_tokens - cached) * 2.5 + cached * 0.1 + output * 10 for input_tokens, cached, output in model.billed)
        / 1e6
    )


@pytest.fixture
def clock():
    with time_machine.travel(datetime.now(UTC).replace(hour=12)) as traveller:
        yield traveller


def test_run_stops_at_cost_cap(e2e):
    e2e.log_bug()
    e2e.script.investigate = exhaust_output_tokens
    run = e2e.run_sweep("--max-cost-usd", "0.50", code=1)
    assert 0.3 < compute_cost(e2e.model) <= 0.5
    assert run.json["usage"]["cost_usd"] == pytest.approx(compute_cost(e2e.model), rel=0.01)
    assert "max-cost-usd" in e2e.slack.texts[0] and not e2e.github.writes


def test_cap_covers_all_nodes_and_filed_ticket_is_announced(e2e):
    e2e.log_bug()
    e2e.script.implement = exhaust_output_tokens
    run = e2e.run_sweep(code=1)
    assert 4.5 < compute_cost(e2e.model) <= 5 and "max-cost-usd" in run.json["problems"][0]
    assert len(e2e.github.issues) == 1 and e2e.branches == ["main"]
    (message,) = e2e.slack.texts
    assert "/issues/1" in message and "max-cost-usd" in message


def test_a_model_of_unknown_price_has_a_token_cap(e2e):
    e2e.log_bug()
    e2e.script.investigate = exhaust_output_tokens
    run = e2e.run_sweep("--model", "local", "--max-run-tokens", "90000", code=1)
    assert 45_000 < sum(input_tokens + output for input_tokens, _, output in e2e.model.billed) <= 90_000
    assert "max-run-tokens" in run.json["problems"][0]
    assert "price unknown" in e2e.run_command("triage", "--model", "local", "--max-run-tokens", "20000", code=1).out


def test_daily_cap_spans_runs_notifies_once_and_resets_next_day(e2e, clock):
    e2e.env["SWENY_MAX_DAILY_COST_USD"] = "0.50"
    respond = e2e.script.investigate
    e2e.script.investigate = lambda turn: Stopped(None, respond(turn), turn.max_tokens)

    def count_notifications():
        return sum("max-daily-cost-usd" in text for text in e2e.slack.texts)

    for name in ("load", "save"):
        e2e.log_error(name)
        e2e.sweep_in_process()
    e2e.log_error("sync")
    for _ in range(3):
        assert e2e.sweep_in_process(code=1).requests == 0
    assert 0.4 < compute_cost(e2e.model) <= 0.5 and (len(e2e.github.issues), count_notifications()) == (2, 1)
    clock.shift(timedelta(hours=13))
    assert e2e.sweep_in_process().list_writes("issue")
    e2e.log_error("send")
    e2e.sweep_in_process()
    e2e.log_error("sort")
    e2e.sweep_in_process(code=1)
    assert count_notifications() == 2


def test_action_persists_daily_spending_between_jobs(e2e):
    e2e.log_error("load")
    e2e.script.investigate = exhaust_output_tokens
    e2e.run_action(max_daily_cost_usd="0.20", code=1)
    assert e2e.run_action(max_daily_cost_usd="0.20", code=1).requests == 0
    assert 0.1 < compute_cost(e2e.model) <= 0.2 and len(e2e.slack.messages) == 1


@pytest.mark.parametrize("node", ["investigate", "implement"])
def test_node_stops_at_turn_limit(e2e, node):
    e2e.log_bug()
    setattr(e2e.script, node, lambda turn: READ_CALLS)
    run = e2e.run_sweep(f"--max-{node}-turns", "3", code=1)
    assert run.json["usage"]["nodes"][node]["requests"] == 3 and "3 turns" in run.json["problems"][0]
    assert ["last turn" in turn.note for turn in e2e.model.turns[-3:]] == [False, False, True]
    assert not e2e.github.pull_requests


def test_the_deadline_ends_a_run_whose_model_hangs(e2e):
    e2e.log_bug()
    e2e.sweep_in_process("--dry-run")  # so that import time does not count toward the timeout
    e2e.model.fail(Response({}, 500), delay=900)
    run = e2e.sweep_in_process("--timeout", "5s", code=1)
    assert run.path[-1] == "investigate" and "timeout" in e2e.slack.texts[0] and not e2e.github.writes


def make_server_error_script(e2e):
    def fail_next_request(turn):
        e2e.model.fail(Response({}, 500), times=MAX_MODEL_ATTEMPTS)
        return READ_CALLS

    return fail_next_request


@pytest.mark.parametrize(
    "make_script", [lambda e2e: lambda turn: "Hm.", make_server_error_script], ids=["text only", "500"]
)
def test_a_group_that_keeps_failing_backs_off(e2e, clock, make_script, retry_delays):
    e2e.log_error("load")
    e2e.script.investigate = make_script(e2e)
    attempts = []
    for minutes in (0, 15, 15, 50, 120, 125, 600):
        clock.shift(timedelta(minutes=minutes))
        run = e2e.sweep_in_process(code=None)
        attempts.append(run.requests > 0)
    assert attempts == [True, True, False, True, False, True, False]
    assert [group["status"] for group in run.get_node_data("gather")["groups"]] == ["waiting"]


def test_failing_group_does_not_block_other_groups(e2e, clock):
    e2e.log_error("load")
    e2e.log_error("poison")
    respond = e2e.script.investigate
    e2e.script.investigate = lambda turn: "Hm." if "poison" in str(parse_groups(turn)) else respond(turn)
    for minutes in (0, 15, 61):
        clock.shift(timedelta(minutes=minutes))
        e2e.sweep_in_process(code=1)
    (issue,) = e2e.github.issues
    assert "poison" not in issue["body"]


def test_the_report_shows_each_nodes_usage(e2e):
    e2e.log_bug()
    respond = e2e.script.investigate
    e2e.script.investigate = lambda turn: respond(turn) if turn.results else READ_CALLS
    run = e2e.run_action()
    nodes = run.json["usage"]["nodes"]
    assert list(nodes) == ["investigate", "implement"]
    for node, billed in zip(nodes, (e2e.model.billed[:2], e2e.model.billed[2:]), strict=True):
        counts = [len(billed), *map(sum, zip(*billed, strict=True))]
        assert [nodes[node][key] for key in ("requests", "input_tokens", "cached_tokens", "output_tokens")] == counts
        row = r" *\| *".join([node, *(f"{count:,}" for count in counts), r"\S*\$"])
        assert re.search(row, run.summary), run.summary
    assert nodes["investigate"]["cached_tokens"] > 1000
    assert sum(usage["cost_usd"] for usage in nodes.values()) == pytest.approx(compute_cost(e2e.model), rel=0.01)
