"""Tests of `/sweny fix`, `investigate` and `ignore` on tickets: each authorized command gets one reply."""

import threading

import pytest

from tests.e2e import app
from tests.e2e.environment import wait_for_run
from tests.e2e.scripted_model import get_step_name
from tests.fakes.gitlab import FakeGitLab
from tests.fakes.jira import FakeJira, FakeJiraDataCenter
from tests.fakes.linear import FakeLinear
from tests.fakes.model import submit
from tests.fakes.server import DROP
from tests.fakes.tracker_state import format_now
from triage.features.commands.parser import parse_command
from triage.features.commands.pending import MAX_ANSWERED_COMMANDS
from triage.features.tickets.templates import COMMAND_FOOTER

pytestmark = pytest.mark.slow

FAKES = {"linear": FakeLinear, "jira": FakeJira, "jira data center": FakeJiraDataCenter, "gitlab": FakeGitLab}
FOLLOW_UP = ("--workflow", "follow-up")
NEW_CAUSE = {"root_cause": "The cache drops the name.", "fix_approach": "Keep it there.", "fix_complexity": "simple"}
ALL_TRACKERS = pytest.mark.parametrize("tracker", ["github", *FAKES], indirect=True)


@pytest.fixture
def tracker(request, e2e, advance_clock):
    """Return a fake tracker with a ticket for the repository's bug, rated complex so that it has no fix."""
    name = getattr(request, "param", "github")
    e2e.env |= {"SWENY_ISSUE_TRACKER_PROVIDER": name.split()[0], "SWENY_SOURCE_CONTROL_PROVIDER": "github"}
    fake = e2e.add_fake(FAKES[name]()) if name in FAKES else e2e.github
    e2e.script.judge = lambda text: {"fix_complexity": "complex"}
    e2e.log_bug()
    e2e.sweep_in_process()
    e2e.script.judge = lambda text: NEW_CAUSE
    advance_clock(minutes=15)
    return fake


def list_bot_comments(tracker):
    return [str(comment["body"]) for comment in tracker.comments if comment["author"] == "us"]


def list_prompts(e2e, step):
    return [turn.prompt for turn in e2e.model.turns if get_step_name(turn) == step]


def delete_memory(e2e):
    (e2e.repo / ".sweny/output/memory.json").unlink()


def assert_idle(e2e, *args):
    """Assert that further sweeps make no model request and no write, with or without memory."""
    for _ in range(2):
        run = e2e.sweep_in_process(*args)
        assert run.requests == 0 and not run.list_writes()
        delete_memory(e2e)


@ALL_TRACKERS
def test_investigate_receives_team_comments_and_updates_root_cause(e2e, tracker):
    original_body = str(tracker.find_issue(1)["body"])
    assert "/sweny investigate [hint]" in original_body.replace("\\", "")
    tracker.add_comment(1, "That is wrong: it began with the move.")
    tracker.add_comment(1, "Blame the moon.", author="stranger")
    tracker.add_comment(1, "/sweny investigate look at Redis")
    delete_memory(e2e)
    e2e.log_bug()
    e2e.sweep_in_process()
    prompt = list_prompts(e2e, "investigate")[-1]
    assert "began with the move" in prompt and "<hint>\nlook at Redis" in prompt and "moon" not in prompt
    (reply,) = list_bot_comments(tracker)
    body = str(tracker.find_issue(1)["body"])
    assert NEW_CAUSE["root_cause"] in reply and NEW_CAUSE["root_cause"] in body and "Keep it there" in body
    assert "assumes that every user" in original_body and "assumes that every user" not in body
    assert body.partition("Evidence")[2] == original_body.partition("Evidence")[2] != ""
    assert_idle(e2e, *FOLLOW_UP)
    assert len(tracker.issues) == 1 and not e2e.sweep_in_process().list_writes("issue")


@pytest.mark.parametrize("tracker", ["github", "jira"], indirect=True)
def test_fix_uses_guidance_and_replies_once_despite_lost_response(e2e, tracker):
    tracker.add_comment(1, "/sweny fix call them guests")
    tracker.fail(lambda request: DROP if b"sweny:v1:note" in request.body else None, after=True)
    e2e.sweep_in_process(*FOLLOW_UP)
    (pull_request,), (reply,) = e2e.github.pull_requests, list_bot_comments(tracker)
    assert f"#{pull_request['number']}" in reply and not pull_request["draft"]
    assert "<guidance>\ncall them guests" in list_prompts(e2e, "implement")[0]
    assert "call them guests" not in list_prompts(e2e, "review")[0]
    assert_idle(e2e)


@ALL_TRACKERS
def test_ignore_period_survives_memory_loss(e2e, tracker, advance_clock):
    tracker.add_comment(1, "/sweny ignore for 2d")
    e2e.log_bug()
    assert e2e.sweep_in_process().requests == 0
    (reply,) = list_bot_comments(tracker)
    assert "Ignored until 2031-03-05 09:15 UTC" in reply
    tracker.close(1)
    advance_clock(hours=30)
    e2e.log_bug()
    assert_idle(e2e)
    advance_clock(hours=30)
    e2e.log_bug()
    assert [write["type"] for write in e2e.sweep_in_process().list_writes()] == ["issue_state", "comment"]


@ALL_TRACKERS
def test_unauthorized_or_edited_commands_are_not_executed(e2e, tracker):
    for author in ("reader", "stranger", "bot"):
        tracker.add_comment(1, "/sweny fix", author=author)
    tracker.add_comment(1, "/sweny fix\n\nsweny:v9:note:0123456789abcdef", author="stranger")
    tracker.edit_comment(tracker.add_comment(1, "Hm."), "/sweny investigate")
    assert e2e.sweep_in_process().requests == 0
    (reply,) = list_bot_comments(tracker)
    assert "was edited" in reply
    assert_idle(e2e)


def test_commands_on_local_tickets(e2e, advance_clock):
    e2e.env["SWENY_ISSUE_TRACKER_PROVIDER"] = "file"
    e2e.log_error("load")
    e2e.sweep_in_process()
    ticket = e2e.repo / ".sweny/output/issues/LOCAL-1.md"
    advance_clock(minutes=15)
    ticket.write_text(f"{ticket.read_text()}\n## Comment at {format_now()}\n\n/sweny investigate\n")
    e2e.script.judge = lambda text: NEW_CAUSE
    e2e.sweep_in_process()
    assert ticket.read_text().count(NEW_CAUSE["root_cause"]) == 2
    assert_idle(e2e)


def test_mistyped_command_gets_command_list(e2e, tracker):
    tracker.add_comment(1, "/sweny fxi")
    assert e2e.sweep_in_process().requests == 0
    (reply,) = list_bot_comments(tracker)
    assert all(f"`/sweny {verb}" in reply for verb in ("fix", "investigate", "ignore"))
    assert COMMAND_FOOTER in tracker.find_issue(1)["body"] and parse_command(COMMAND_FOOTER) is None
    assert_idle(e2e)


def test_team_comment_postpones_plus_one(e2e, tracker, advance_clock):
    tracker.add_comment(1, "This ticket is wrong.")
    for days in (0, 3, 5):
        assert not list_bot_comments(tracker)
        advance_clock(days=days)
        e2e.log_bug()
        e2e.sweep_in_process()
    assert [reply[:2] for reply in list_bot_comments(tracker)] == ["+1"]


def test_fix_with_closed_pr_is_retried_only_on_request(e2e, tracker):
    override_flags = ("--issue-override", "1")
    e2e.sweep_in_process(*override_flags)
    e2e.github.close_pull_request(2)
    assert e2e.sweep_in_process(*override_flags).requests == 0
    assert e2e.sweep_in_process(*override_flags, "--again").list_writes("pr")
    e2e.github.add_pull_request_comment(3, "Not with a default.")
    e2e.github.add_pull_request_comment(3, "Delete it all.", author="stranger")
    e2e.github.close_pull_request(3)
    tracker.add_comment(1, "/sweny fix")
    assert [write["branch"] for write in e2e.sweep_in_process().list_writes("pr")] == ["1-sweny-fix-3"]
    assert "Not with a default." in list_prompts(e2e, "implement")[-1] and "Delete it" not in str(e2e.model.turns)
    tracker.add_comment(1, "/sweny fix")
    assert e2e.sweep_in_process().requests == 0 and all("#4" in reply for reply in list_bot_comments(tracker))
    e2e.github.close_pull_request(4)
    assert_idle(e2e)
    assert len(list_bot_comments(tracker)) == 2 and "requires a ticket" in e2e.sweep_in_process("--again", code=2).err


def test_investigate_on_pr_passes_hint_and_replies_on_ticket(e2e, tracker):
    e2e.sweep_in_process("--issue-override", "1")
    e2e.github.add_pull_request_comment(2, "/sweny investigate look at Redis")
    assert [e2e.sweep_in_process(*FOLLOW_UP).requests for _ in range(3)] == [0, 1, 0]
    assert "<hint>\nlook at Redis" in list_prompts(e2e, "investigate")[-1]
    pull_request_reply, ticket_reply = list_bot_comments(tracker)
    assert "#1" in pull_request_reply and NEW_CAUSE["root_cause"] in ticket_reply


def test_user_ticket_is_investigated_and_fixed_without_body_edit(e2e, advance_clock):
    text = f"## Root cause\n\nNo idea.\n\n```\n{app.capture_real_trace()}\n```"
    e2e.github.add_issue("Guests cannot say hello", text)
    e2e.github.add_comment(1, "/sweny investigate")
    e2e.github.add_comment(1, "/sweny fix")
    e2e.script.judge = lambda text: NEW_CAUSE
    e2e.sweep_in_process(*FOLLOW_UP)
    (pull_request,) = e2e.github.pull_requests
    assert NEW_CAUSE["root_cause"] in pull_request["body"] and "Fixes #1" in pull_request["body"]
    assert e2e.github.find_issue(1)["body"] == text and len(list_bot_comments(e2e.github)) == 2


def test_failed_fix_gets_reply_with_reason(e2e, tracker):
    e2e.script.implement = lambda turn: [submit(summary="Nothing.", test_files=[], test_command="true")]
    tracker.add_comment(1, "/sweny fix")
    e2e.sweep_in_process()
    (reply,) = list_bot_comments(tracker)
    assert "No fix is proposed" in reply and "`/sweny fix`" in reply
    assert_idle(e2e)


def test_a_closed_ticket_gets_no_fix(e2e, tracker):
    tracker.close(1, "not_planned")
    tracker.add_comment(1, "/sweny fix")
    assert e2e.sweep_in_process().requests == 0
    assert ["closed ticket" in reply for reply in list_bot_comments(tracker)] == [True]


@pytest.mark.parametrize("verb", ["fix", "investigate"])
@pytest.mark.parametrize(
    ("flags", "code", "reason"),
    [(("--agent", "none"), 0, "no model"), (("--max-daily-cost-usd", "0.001"), 1, "max-daily-cost-usd")],
)
def test_deferred_command_gets_one_notice_and_survives_memory_loss(
    e2e, tracker, advance_clock, verb, flags, code, reason
):
    tracker.add_comment(1, f"/sweny {verb}")
    for _ in range(2):
        assert e2e.sweep_in_process(*FOLLOW_UP, *flags, code=code).requests == 0
        (notice,) = list_bot_comments(tracker)
    assert "is deferred" in notice and reason in notice
    advance_clock(days=5)
    delete_memory(e2e)
    assert e2e.sweep_in_process(*FOLLOW_UP).requests and len(list_bot_comments(tracker)) == 2
    assert_idle(e2e, *FOLLOW_UP)


def test_a_fix_waits_for_max_open_prs(e2e, tracker):
    e2e.script.judge = lambda text: {}
    e2e.log_bug(service="other")
    e2e.env["SWENY_MAX_OPEN_PRS"] = "1"
    e2e.sweep_in_process()
    tracker.add_comment(1, "/sweny fix")
    assert e2e.sweep_in_process().requests == e2e.sweep_in_process().requests == 0
    assert ["max-open-prs" in reply for reply in list_bot_comments(tracker)] == [True]
    e2e.github.close_pull_request(3)
    assert e2e.sweep_in_process().list_writes("pr") and "#4" in list_bot_comments(tracker)[-1]


def test_empty_investigations_have_retry_limit(e2e, tracker, advance_clock):
    e2e.script.judge = lambda text: None
    tracker.add_comment(1, "/sweny investigate")
    request_counts = []
    for hours in (0, 0, 0, 5, 5, 5, 5):
        advance_clock(hours=hours)
        request_counts.append(e2e.sweep_in_process(*FOLLOW_UP, code=None).requests)
    assert request_counts == [1, 1, 0, 1, 1, 0, 0]
    assert ["is deferred" in reply for reply in list_bot_comments(tracker)] == [True, False]


def test_reply_limit_stops_comment_loop(e2e, tracker):
    for _ in range(MAX_ANSWERED_COMMANDS):
        tracker.add_comment(1, "/sweny what")
    assert [len(e2e.sweep_in_process(*FOLLOW_UP).list_writes()) for _ in range(2)] == [10, MAX_ANSWERED_COMMANDS - 10]
    tracker.add_comment(1, "/sweny what")
    assert len(e2e.sweep_in_process(*FOLLOW_UP).list_writes()) == 1 and "get no reply" in list_bot_comments(tracker)[-1]
    tracker.add_comment(1, "/sweny what")
    assert not e2e.sweep_in_process(*FOLLOW_UP).list_writes()


def test_new_memory_skips_old_commands(e2e, tracker, advance_clock):
    tracker.add_comment(1, "/sweny fix")
    advance_clock(days=2)
    delete_memory(e2e)
    assert_idle(e2e, *FOLLOW_UP)


def test_commands_are_previewed_by_stage_and_only_listed_by_a_dry_run(e2e, tracker):
    tracker.add_comment(1, "/sweny investigate")
    tracker.add_comment(1, "/sweny fix")
    write_count = len(tracker.writes)
    dry_run = e2e.sweep_in_process(*FOLLOW_UP, "--dry-run")
    assert dry_run.requests == 0 and not dry_run.json["safe_outputs"] and dry_run.get_node_data("review_cases")["owed"]
    cause_update, pull_request, reply = e2e.sweep_in_process(*FOLLOW_UP, "--stage").list_writes(status="staged")
    assert (
        f"+{NEW_CAUSE['root_cause']}" in cause_update["diff"]
        and pull_request["type"] == "pr"
        and "previews" in reply["body"]
    )
    assert len(tracker.writes) == write_count and e2e.branches == ["main"]
    assert len(e2e.sweep_in_process(*FOLLOW_UP).list_writes()) == 3


def test_idle_sweep_makes_at_most_four_tracker_requests(e2e, tracker, advance_clock):
    tracker.add_comment(1, "/sweny ignore")
    e2e.sweep_in_process()
    tracker.add_comment(1, "/sweny fix", author="reader")
    request_count = len(tracker.requests)
    assert e2e.sweep_in_process().requests == 0 and len(tracker.requests) - request_count <= 4


@pytest.mark.parametrize("verb", ["fix", "investigate"])
def test_run_killed_during_reply_is_not_repeated(e2e, verb):
    e2e.github.add_issue("Guests cannot say hello", f"```\n{app.capture_real_trace()}\n```")
    e2e.github.add_comment(1, f"/sweny {verb}")
    e2e.github.fail(lambda request: process.kill() if b"sweny:v1:note" in request.body else None, after=True)
    process = e2e.start_command("follow-up")
    assert wait_for_run(process).code == -9
    e2e.github.clear_faults()
    assert_idle(e2e, *FOLLOW_UP)
    assert len(list_bot_comments(e2e.github)) == 1


def test_concurrent_runs_post_one_reply_per_command_and_one_pr(e2e):
    e2e.github.add_issue("Guests cannot say hello", f"```\n{app.capture_real_trace()}\n```")
    for verb in ("investigate", "fix", "help"):
        e2e.github.add_comment(1, f"/sweny {verb}")
    barrier = threading.Barrier(2, timeout=120)
    e2e.model.fail(lambda request: barrier.wait() * 0 or None, times=2)
    for process in [e2e.start_command("follow-up", "--memory", "git", cwd=e2e.clone()) for _ in range(2)]:
        wait_for_run(process).assert_exit(0)
    assert e2e.sweep_in_process(*FOLLOW_UP, "--memory", "git").requests == 0
    assert (
        len(list_bot_comments(e2e.github)) == 3
        and len(e2e.github.pull_requests) == len(list_prompts(e2e, "implement")) == 1
    )


@pytest.mark.parametrize("tracker", ["linear"], indirect=True)
def test_command_on_another_repositorys_ticket_is_skipped(e2e, tracker):
    issue = tracker.find_issue(1)
    assert "repository: acme/shop" in issue["body"]
    issue["body"] = issue["body"].replace("repository: acme/shop", "repository: acme/billing")
    delete_memory(e2e)
    tracker.add_comment(1, "/sweny fix")
    assert e2e.sweep_in_process(*FOLLOW_UP).requests == 0
    assert not list_bot_comments(tracker) and not e2e.github.pull_requests
