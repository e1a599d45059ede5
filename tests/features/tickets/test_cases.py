"""Tests that a later sweep completes unfinished work, and that each merged fix gets a verdict."""

import json
import shutil
from datetime import timedelta

import pytest

from tests.e2e import app
from tests.e2e.environment import get_past_time, write_bug_log
from tests.e2e.scripted_model import get_step_name
from tests.fakes.jira import FakeJira
from tests.fakes.linear import FakeLinear
from tests.fakes.loki import FakeLoki
from tests.fakes.model import call, submit
from tests.fakes.server import Response
from tests.fakes.tracker_state import format_now

pytestmark = pytest.mark.slow

FORBIDDEN = Response({"message": "Resource not accessible by integration"}, 403)
OVERLOADED = Response({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, 529)


@pytest.fixture(autouse=True)
def running_service(e2e, advance_clock):
    """Run a first sweep, with a month of info logs so that the source always has data."""
    e2e.datadog.log("Started", status="info", count=2000, time=get_past_time(days=-40), over=timedelta(days=41))
    e2e.sweep_in_process()
    advance_clock(minutes=15)


def list_model_steps(e2e):
    return [get_step_name(turn) for turn in e2e.model.turns]


def list_comments(e2e):
    return [comment["body"] for comment in e2e.github.comments]


def fail_fix_once(e2e):
    """Run a sweep in which the model is unavailable after the investigation."""
    e2e.script.judge = lambda text: e2e.model.fail(OVERLOADED) or {}
    e2e.log_bug()
    e2e.sweep_in_process(code=1)
    e2e.model.clear_faults()
    assert len(e2e.github.issues) == 1 and not e2e.github.pull_requests


def test_fix_interrupted_by_model_outage_resumes_from_ticket(e2e):
    fail_fix_once(e2e)
    run = e2e.sweep_in_process()
    (pull_request,) = e2e.github.pull_requests
    assert not pull_request["draft"] and app.FINDING["root_cause"] in pull_request["body"]
    assert list_model_steps(e2e).count("investigate") == 1 and "analyze" not in list_model_steps(e2e)
    assert run.path[-1] == "notify" and run.json["then"][0]["results"]["create_pr"]["status"] == "success"
    assert "Fix proposed" in e2e.slack.texts[-1] and e2e.sweep_in_process().requests == 0


def test_follow_up_alone_reads_no_source_and_can_be_previewed(e2e):
    fail_fix_once(e2e)
    e2e.remove_fakes(e2e.datadog)
    follow_up = ("--workflow", "follow-up")
    dry_run = e2e.sweep_in_process(*follow_up, "--dry-run")
    assert dry_run.requests == 0 and [
        pending["action"] for pending in dry_run.get_node_data("review_cases")["owed"]
    ] == ["fix"]
    assert e2e.sweep_in_process(*follow_up, "--stage").list_writes("pr", "staged") and e2e.branches == ["main"]
    assert "--stage" in e2e.run_command("follow-up", "--help").out
    assert e2e.sweep_in_process(*follow_up).list_writes("pr")


def test_export_without_follow_up_skips_pending_actions(e2e):
    exported_workflow = e2e.run_command("workflow", "export", "triage").out
    (e2e.repo / "old.yml").write_text(exported_workflow.replace("then: follow-up", ""))
    fail_fix_once(e2e)
    assert e2e.sweep_in_process("--workflow", "old.yml").requests == 0


@pytest.mark.parametrize(
    ("then", "expected_error"), [("folow-up", "Did you mean 'follow-up'"), ("my.yml", "never end")]
)
def test_then_must_name_another_workflow(e2e, then, expected_error):
    nodes = {"a": {"uses": "prepare"}}
    document = {"id": "a", "name": "A", "entry": "a", "nodes": nodes, "edges": [], "then": then}
    (e2e.repo / "my.yml").write_text(json.dumps(document))
    assert expected_error in e2e.sweep_in_process("--workflow", "my.yml", code=2).err


def test_one_fix_per_run_by_severity_up_to_max_open_prs(e2e):
    severities = {"mail": "medium", "shop": "critical", "search": "high"}
    e2e.script.judge = lambda text: next(
        {"title": name, "severity": severity} for name, severity in severities.items() if name * 3 in text
    )
    for name in severities:
        e2e.log_bug(service=name * 3)
    pr_titles = [
        [write["title"] for write in e2e.sweep_in_process("--max-open-prs", "2").list_writes("pr")] for _ in range(3)
    ]
    assert pr_titles == [["[#1] shop"], ["[#2] search"], []]
    e2e.github.close_pull_request(e2e.github.pull_requests[0])
    assert [write["title"] for write in e2e.sweep_in_process("--max-open-prs", "2").list_writes("pr")] == ["[#3] mail"]


def test_a_pushed_branch_gets_its_pr_with_no_model_request(e2e):
    e2e.log_bug()
    e2e.github.fail(FORBIDDEN, "POST", "/pulls", times=1)
    e2e.sweep_in_process(code=1)
    assert e2e.sweep_in_process().requests == 0
    (pull_request,) = e2e.github.pull_requests
    assert not pull_request["draft"] and "Fixes #1" in pull_request["body"] and e2e.branches == ["1-sweny-fix", "main"]


@pytest.mark.parametrize("is_requested", [False, True])
def test_a_failed_fix_is_explained_once_with_its_diff(e2e, advance_clock, is_requested):
    wrong_edit = call("edit_file", **app.FIX | {"new": 'user["nick"]'})
    submission = submit(summary="Done.", test_files=[app.TEST["path"]], test_command=app.TEST_COMMAND)
    e2e.script.implement = lambda turn: (
        [submission] if turn.number > 1 else [wrong_edit, call("write_file", **app.TEST), submission]
    )
    if is_requested:
        e2e.github.add_issue("Guests crash", f"```\n{app.capture_real_trace()}\n```")
        e2e.sweep_in_process("--issue-override", "1", code=None)
    else:
        e2e.log_bug()
        e2e.sweep_in_process(code=None)
    assert e2e.github.comments
    advance_clock(hours=5)
    assert e2e.sweep_in_process().requests == 0 and not e2e.github.pull_requests
    (comment,) = list_comments(e2e)
    assert '+    return user["nick"]' in comment and "sweny implement 1" in comment


def test_fix_is_attempted_four_times_without_submission(e2e, advance_clock):
    e2e.script.implement = lambda turn: "I would rather chat."
    e2e.log_bug()
    has_requests = []
    for hours in (0, 0, 0, 2, 5, 5, 5):
        advance_clock(hours=hours)
        has_requests.append(e2e.sweep_in_process(code=None).requests > 0)
    assert has_requests == [True, True, False, True, True, False, False]
    (comment,) = list_comments(e2e)
    assert "4 attempts aborted" in comment


def test_a_critical_ticket_is_announced_before_its_fix_with_the_recommendation(e2e):
    e2e.script.judge = lambda text: {"severity": "critical"}
    default_handler, early_messages = e2e.script.implement, []
    e2e.script.implement = lambda turn: early_messages.extend(e2e.slack.texts) or default_handler(turn)
    e2e.log_bug()
    e2e.sweep_in_process()
    assert app.FINDING["title"] in early_messages[0] and "Look into it." in early_messages[0]
    first, second = e2e.slack.texts
    assert "1 new issue" in first and "1 pull request" in second and "new issue" not in second


def test_ticket_notification_is_sent_after_chat_recovers(e2e):
    e2e.log_error("payout")
    e2e.slack.fail(Response("no_service", 404))
    e2e.sweep_in_process(code=1)
    e2e.slack.clear_faults()
    assert [e2e.sweep_in_process().requests for _ in range(2)] == [0, 0]
    (message,) = e2e.slack.texts
    assert e2e.github.issues[0]["title"] in message and "A wrong assumption." in message


def test_delayed_sweep_loses_no_events(e2e, advance_clock):
    advance_clock(minutes=5)
    e2e.log_error("payout", count=200)
    advance_clock(minutes=70)
    (finding,) = e2e.sweep_in_process("--time-range", "1h").get_node_data("investigate")["findings"]
    assert finding["count"] == 200


def test_routine_sweep_is_incremental_and_full_scan_finds_late_logs(e2e, advance_clock):
    def run_sweep(**interval):
        advance_clock(**interval)
        previous_scanned = loki.scanned_bytes
        run = e2e.sweep_in_process()
        return [
            finding["count"] for finding in run.get_node_data("investigate")["findings"]
        ], loki.scanned_bytes - previous_scanned

    e2e.remove_fakes(e2e.datadog)
    loki = e2e.add_fake(FakeLoki())
    loki.log("Started", status="info", count=3000, time=get_past_time(days=-1), over=timedelta(days=2))
    _, full_scan_size = run_sweep(minutes=1)
    loki.log("It broke", stack=app.make_trace("load"), count=4, time=get_past_time(hours=3))
    counts, incremental_scan_size = run_sweep(minutes=15)
    assert counts == [] and 0 < incremental_scan_size < full_scan_size / 10
    assert run_sweep(hours=6)[0] == [4]
    loki.log("It broke", stack=app.make_trace("save"), count=9, time=get_past_time(minutes=-1), over=timedelta(hours=9))
    assert sorted(run_sweep(minutes=15)[0]) == [4, 9]


def test_gap_beyond_lookback_window_notifies_once(e2e, advance_clock):
    advance_clock(days=10)
    assert [e2e.sweep_in_process(code=None).code for _ in range(2)] == [1, 0]
    (message,) = e2e.slack.texts
    assert "never read" in message


def test_backlog_stays_in_lookback_window_until_investigated(e2e, advance_clock):
    shutil.rmtree(e2e.repo / ".sweny")
    for index in range(25):
        e2e.log_error(app.make_word(index), time=get_past_time(minutes=50 * index + 5))
    ticket_counts = []
    for _ in range(3):
        ticket_counts.append(len(e2e.sweep_in_process().list_writes("issue")))
        advance_clock(hours=25)
    assert ticket_counts == [10, 10, 5]


@pytest.mark.parametrize("failure_kind", ["tracker", "prose", "model"])
def test_error_is_filed_after_six_hours_of_failures(e2e, advance_clock, failure_kind):
    e2e.log_error("payout", count=50)
    default_handler = e2e.script.investigate
    if failure_kind == "tracker":
        e2e.github.fail(FORBIDDEN, "POST", "/issues")
    elif failure_kind == "model":
        e2e.model.fail(OVERLOADED)
    else:
        e2e.script.investigate = lambda turn: "I think it is a bug."
    for minutes in (0, 15, 61, 241):
        advance_clock(minutes=minutes)
        e2e.sweep_in_process("--time-range", "1h", code=1)
    e2e.github.clear_faults()
    e2e.model.clear_faults()
    e2e.script.investigate = default_handler
    advance_clock(hours=13 if failure_kind == "prose" else 5)
    assert len(e2e.sweep_in_process("--time-range", "1h").list_writes("issue")) == 1


def test_nightly_failure_is_no_longer_noise_on_repeat(e2e, advance_clock):
    e2e.script.judge = lambda text: {"severity": "low" if "one-off" in text else "critical"}
    for night in range(2):
        for index in range(12 * night, 12 * night + 12):
            e2e.datadog.log(
                f"{app.make_word(index).title()} {app.make_word(index + 300)} rejected {app.make_word(index + 600)}"
            )
        e2e.datadog.log("Nightly payout aborted: ledger is out of balance")
        e2e.sweep_in_process()
        assert len(e2e.github.issues) == night
        advance_clock(hours=24, minutes=1)
    assert "ledger is out" in e2e.github.issues[0]["body"]


def log_key_error(e2e, code, key, **details):
    trace = f'Traceback (most recent call last):\n  File "/srv/app/shop/views.py", line 10, in checkout\n    {code}\n'
    e2e.datadog.log("failed", stack=f"{trace}KeyError: '{key}'", **details)


@pytest.mark.parametrize("is_same_cause", [False, True])
def test_another_line_of_a_dismissed_error_is_investigated_once(e2e, advance_clock, is_same_cause):
    log_key_error(e2e, 'ref = headers["Referer"]', "Referer", count=30)
    e2e.sweep_in_process()
    e2e.github.close(1, "not_planned")
    e2e.script.judge = lambda text: {"is_duplicate": is_same_cause, "duplicate_of": "#1" if is_same_cause else None}
    request_counts = []
    for _ in range(2):
        advance_clock(hours=1)
        log_key_error(e2e, 'charge(prices["EUR"])', "EUR", count=20)
        request_counts.append(e2e.sweep_in_process().requests)
    assert request_counts == [1, 0] and "#1, which a user dismissed" in e2e.model.turns[-1].prompt
    assert len(e2e.github.issues) == (1 if is_same_cause else 2) and not e2e.github.get_issue_comments(1)


def test_a_low_template_does_not_cover_a_far_more_frequent_value(e2e, advance_clock):
    e2e.script.judge = lambda text: {"severity": "critical" if "payments" in text else "low"}
    for names in (("avatars", "emoji", "banners", "icons", "fonts"), ("maps", "tips", "polls", "badges")):
        for name in names:
            e2e.datadog.log(f"Health check failed for {name}", count=4)
        e2e.sweep_in_process()
        advance_clock(hours=1)
    assert not e2e.github.issues and e2e.sweep_in_process().requests == 0  # weekly variant limit reached
    e2e.datadog.log("Health check failed for payments", count=150, over=timedelta(hours=1))
    assert len(e2e.sweep_in_process().list_writes("issue")) == 1 and "payments" in e2e.github.issues[0]["body"]


def test_critical_error_matching_dismissed_ticket_notifies_once(e2e, advance_clock):
    e2e.github.close(e2e.github.add_issue("Dark mode"), "not_planned")
    e2e.script.judge = lambda text: {"is_duplicate": True, "duplicate_of": "#1", "severity": "critical"}
    for _ in range(2):
        e2e.log_error("payout", count=500)
        e2e.sweep_in_process()
        advance_clock(days=2)
    (message,) = e2e.slack.texts
    assert "Dark mode" in message and "sweny memory forget" in message


def test_memory_save_failure_after_spending_fails_and_names_permission(e2e):
    e2e.script.judge = lambda text: setattr(e2e.git, "read_only", True) or {}  # after the cost is reserved
    e2e.log_error("payout")
    assert "contents: write" in e2e.sweep_in_process("--memory", "git", code=1).json["problems"][0]
    assert e2e.sweep_in_process("--memory", "git").requests == 0 and len(e2e.github.issues) == 1


def test_ticket_filed_with_read_only_memory_still_gets_fix(e2e):
    e2e.env["SWENY_MEMORY"] = "git"
    e2e.sweep_in_process()
    e2e.script.judge = lambda text: setattr(e2e.git, "read_only", True) or {}
    e2e.log_bug()
    e2e.sweep_in_process(code=1)
    e2e.git.read_only = False
    assert e2e.sweep_in_process().list_writes("pr") and len(e2e.github.issues) == 1


def test_spending_is_saved_before_the_request_and_settled_after(e2e):
    def read_spending():
        return sum(json.loads((e2e.repo / ".sweny/output/memory.json").read_text()).get("spending", {}).values())

    reserved_costs = []
    e2e.script.judge = lambda text: reserved_costs.append(read_spending()) or {}
    e2e.log_error("payout")
    cost = e2e.sweep_in_process().json["usage"]["cost_usd"]
    assert reserved_costs[0] >= cost > 0 and read_spending() == pytest.approx(cost, abs=1e-6)


@pytest.fixture
def merge_commit(e2e, advance_clock):
    """Merge fix #2 for a bug with 240 events a day, and return the merge commit."""
    e2e.log_bug(count=240, over=timedelta(hours=23))
    e2e.sweep_in_process()
    advance_clock(hours=1)
    return e2e.github.squash_merge(e2e.github.pull_requests[0])


def test_an_open_pr_is_read_in_full_once_and_then_costs_three_calls(e2e, advance_clock):
    e2e.log_bug()
    e2e.sweep_in_process()
    request_counts = []
    for _ in range(3):
        advance_clock(minutes=15)
        e2e.github.requests.clear()
        assert e2e.sweep_in_process().requests == 0
        request_counts.append(len(e2e.github.requests))
    assert request_counts[0] <= 4 + 9 and max(request_counts[1:]) <= 4 + 3


@pytest.mark.parametrize(
    ("environment", "state", "expected_issue_state"),
    [
        ("production", "SUCCESS", "open"),
        ("production", "FAILURE", "closed"),
        ("production", "WAITING", "closed"),
        ("github-pages", "SUCCESS", "closed"),
    ],
)
def test_only_a_successful_production_deployment_ends_the_grace_period(
    e2e, advance_clock, merge_commit, environment, state, expected_issue_state
):
    advance_clock(minutes=2)
    e2e.github.add_deploy(merge_commit, environment, statuses=[(state, format_now())])
    e2e.sweep_in_process()
    advance_clock(hours=2)
    e2e.log_bug(count=20, over=timedelta(minutes=30))
    e2e.sweep_in_process(code=None)
    assert e2e.github.issues[0]["state"] == expected_issue_state


def test_a_deployment_requested_before_the_merge_costs_no_comparison(e2e, advance_clock, merge_commit):
    advance_clock(minutes=5)
    e2e.github.add_deploy("a" * 40, created_at=format_now(-3600), statuses=[("SUCCESS", format_now())])
    e2e.sweep_in_process()
    assert not [request for request in e2e.github.requests if "/compare/" in request.path]


def test_effective_fix_is_confirmed_once_with_metrics(e2e, advance_clock, merge_commit):
    advance_clock(hours=1)
    e2e.github.add_deploy(merge_commit)
    advance_clock(hours=20)
    assert not e2e.sweep_in_process().list_writes()
    advance_clock(hours=6, minutes=1)
    e2e.datadog.fail(FORBIDDEN)
    assert not e2e.sweep_in_process(code=1).list_writes()  # the source query failed, so there is no verdict
    e2e.datadog.clear_faults()
    assert [e2e.sweep_in_process().requests for _ in range(2)] == [0, 0]
    (comment,) = list_comments(e2e)
    assert (
        f"none in 26 hours since release `{merge_commit[:7]}`, which has #2, where about 260 were expected" in comment
    )
    assert "1 confirmed fix" in e2e.slack.texts[-1]


@pytest.mark.parametrize("name", ["linear", "jira"])
def test_pending_fix_and_verdict_work_on_other_trackers(e2e, advance_clock, name):
    e2e.env |= {"SWENY_ISSUE_TRACKER_PROVIDER": name, "SWENY_SOURCE_CONTROL_PROVIDER": "github"}
    tracker = e2e.add_fake({"linear": FakeLinear, "jira": FakeJira}[name]())
    e2e.script.judge = lambda text: e2e.model.fail(OVERLOADED) or {}
    e2e.log_bug(count=24, over=timedelta(hours=23))
    e2e.sweep_in_process(code=1)
    e2e.model.clear_faults()
    assert not e2e.sweep_in_process().list_writes("pr")[0].get("draft")
    e2e.github.merge(e2e.github.pull_requests[0])
    for _ in range(2):
        advance_clock(hours=25)
        e2e.sweep_in_process()
    (comment,) = tracker.comments
    assert "The error has stopped" in str(comment["body"])


@pytest.mark.parametrize("merge_age_days", [0, 10])
def test_a_merged_fix_gets_its_verdict_after_memory_is_lost(e2e, advance_clock, merge_commit, merge_age_days):
    advance_clock(days=merge_age_days)
    shutil.rmtree(e2e.repo / ".sweny")
    for days in (0, 5, 5, 5, 5):
        assert e2e.sweep_in_process().requests == 0
        advance_clock(days=days)
    (comment,) = list_comments(e2e)
    assert "none in 15 days" in comment


def test_failed_fix_gets_no_second_verdict_after_memory_loss(e2e, advance_clock, merge_commit):
    advance_clock(hours=30)
    e2e.script.implement = lambda turn: "I would rather chat."
    e2e.log_bug()
    e2e.sweep_in_process(code=None)
    comments = list_comments(e2e)
    assert comments[0].startswith("Still happening")

    advance_clock(days=2)
    shutil.rmtree(e2e.repo / ".sweny")
    for _ in range(5):
        assert e2e.sweep_in_process().requests == 0
        advance_clock(days=5)
    assert list_comments(e2e) == comments


def test_no_verdict_while_the_error_is_reported_on_another_ticket(e2e, advance_clock):
    e2e.log_bug(count=240, over=timedelta(hours=23))
    e2e.sweep_in_process()
    original = e2e.github.add_issue("Reported by support")
    e2e.github.close_as_duplicate(1, original)
    advance_clock(hours=1)
    e2e.log_bug()
    e2e.sweep_in_process()
    e2e.github.reopen(1)
    e2e.github.squash_merge(e2e.github.pull_requests[0])
    for _ in range(3):
        advance_clock(days=2)
        e2e.log_bug()
        e2e.sweep_in_process()
    assert e2e.github.get_issue_comments(original["number"])
    assert not any("none in" in comment for comment in list_comments(e2e))


def test_only_a_release_that_has_the_fix_reopens_and_is_investigated_with_it(
    e2e, advance_clock, merge_commit, tmp_path
):
    def run_sweep(release):
        advance_clock(hours=30)
        log_path = write_bug_log(tmp_path, release)
        return e2e.sweep_in_process("--log-file", str(log_path), "--max-open-prs", "1", code=None)

    old_release_run = run_sweep(e2e.run_remote_git("rev-parse", f"{merge_commit}^"))
    assert old_release_run.requests == 0 and not old_release_run.list_writes()
    e2e.script.judge = lambda text: {"root_cause": "The name can also be null."}
    e2e.script.implement = lambda turn: "I would rather chat."
    run_sweep(merge_commit)
    (comment,) = list_comments(e2e)
    assert "Still happening in a release that has #2" in comment and "can also be null" in comment
    assert e2e.github.find_issue(1)["state"] == "open"
    prompts = {get_step_name(turn): turn.prompt for turn in e2e.model.turns}
    assert '+    return user.get("name", "guest")' in prompts["investigate"].partition("<fix_that_failed>")[2]
    assert "Root cause: The name can also be null." in prompts["implement"]


def test_losing_memory_starts_no_work_on_old_tickets(e2e, advance_clock):
    fail_fix_once(e2e)
    message_count = len(e2e.slack.messages)
    shutil.rmtree(e2e.repo / ".sweny")
    advance_clock(hours=2)
    run = e2e.sweep_in_process()
    assert run.requests == 0 and not run.list_writes() and len(e2e.slack.messages) == message_count


def test_source_without_data_notifies_once(e2e, advance_clock):
    for _ in range(2):
        assert e2e.sweep_in_process("--service-filter", "nothing", code=0).json["warnings"]
        advance_clock(days=2)
    assert len(e2e.slack.messages) == 1
