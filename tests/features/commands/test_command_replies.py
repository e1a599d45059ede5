"""Tests that an authorized user's command is either applied or rejected with a reason."""

import json

import pytest

from tests.e2e.concurrency import run_during_first_fix

pytestmark = pytest.mark.slow


def list_replies(e2e):
    return [comment["body"] for comment in e2e.github.comments if (comment["issue"], comment["author"]) == (1, "us")]


def test_guidance_that_arrives_during_a_fix_revises_its_pull_request(e2e):
    def post_guidance():
        e2e.github.add_comment(1, "/sweny fix Reject guests with PermissionError")
        e2e.run_command("follow-up", cwd=e2e.clone())

    e2e.env["SWENY_MEMORY"] = "git"
    run_during_first_fix(e2e, post_guidance)
    e2e.log_bug()
    e2e.run_sweep(cwd=e2e.clone())
    e2e.run_sweep(cwd=e2e.clone())
    assert "PermissionError" in json.dumps([turn.body for turn in e2e.model.turns])
    wait_reply, final_reply = list_replies(e2e)
    assert "is deferred" in wait_reply and "Your request goes to" in final_reply


def test_reply_reports_that_edited_guidance_was_not_applied(e2e):
    e2e.script.judge = lambda text: {"fix_complexity": "complex"}
    e2e.log_bug()
    e2e.sweep_in_process()
    comment = e2e.github.add_comment(1, "/sweny fix Use a default")
    e2e.sweep_in_process("--agent", "none")
    e2e.github.edit_comment(comment, "/sweny fix Raise instead")
    e2e.sweep_in_process()
    assert "guidance was not applied, because the comment was edited" in list_replies(e2e)[-1]


@pytest.mark.parametrize(
    ("prose", "is_edited", "expected_reason"),
    [("This began at 14:02:11.", False, "looks like a log line"), ("Right.", True, "was edited")],
)
def test_a_rejected_command_gets_one_reply_with_the_reason(e2e, prose, is_edited, expected_reason):
    e2e.log_error("load")
    e2e.sweep_in_process()
    comment = e2e.github.add_comment(1, f"{prose}\n\n/sweny investigate")
    if is_edited:
        e2e.github.edit_comment(comment, comment["body"])
    assert [e2e.sweep_in_process().requests for _ in range(2)] == [0, 0]
    (reply,) = list_replies(e2e)
    assert expected_reason in reply


def test_clock_skew_does_not_skip_commands(e2e, advance_clock):
    advance_clock(hours=2)
    e2e.log_error("load")
    e2e.sweep_in_process()
    advance_clock(hours=-2)
    e2e.github.add_comment(1, "/sweny ignore for 7d")
    advance_clock(minutes=40)
    e2e.sweep_in_process()
    assert "Ignored until" in list_replies(e2e)[-1]


def test_workflow_without_follow_up_omits_command_help_and_warns(e2e):
    exported_workflow = e2e.run_command("workflow", "export", "triage").out
    workflow_path = e2e.directory / "triage.yml"
    workflow_path.write_text(exported_workflow.replace("then: follow-up", ""))
    e2e.log_error("load")
    assert not e2e.sweep_in_process("--workflow", str(workflow_path)).json["warnings"]
    assert "/sweny" not in e2e.github.issues[0]["body"]
    e2e.github.add_comment(1, "/sweny investigate")
    (warning,) = e2e.sweep_in_process("--workflow", str(workflow_path)).json["warnings"]
    assert "#1" in warning and "then: follow-up" in warning


@pytest.mark.parametrize(
    ("event", "expected_reason"), [("edit", "was edited"), ("close", "no longer open"), ("revise", None)]
)
def test_guidance_forwarded_to_a_pull_request_gets_one_reply_if_it_is_dropped(e2e, event, expected_reason):
    e2e.env["SWENY_SANDBOX"] = "off"
    e2e.log_bug()
    e2e.sweep_in_process()
    comment = e2e.github.add_comment(1, "/sweny fix Use a default")
    e2e.sweep_in_process(*(() if event == "revise" else ("--agent", "none")))
    assert "Your request goes to" in list_replies(e2e)[-1]
    if event == "edit":
        e2e.github.edit_comment(comment, "/sweny fix Raise instead")
    else:
        e2e.github.close_pull_request(e2e.github.pull_requests[0]["number"])
    e2e.sweep_in_process()
    e2e.sweep_in_process()  # an edit is detected after the step that replies
    assert e2e.sweep_in_process().list_writes() == []
    replies = [reply for reply in list_replies(e2e) if "guidance was not applied" in reply]
    assert [expected_reason in reply for reply in replies] == ([True] if expected_reason else [])
