"""Tests each path through the built-in workflow."""

import json

import pytest

from tests.e2e import app
from tests.e2e.scripted_model import get_step_name
from tests.support import require_shared_path, run_git, run_sweny

COMMON_PATH = ["prepare", "gather", "investigate"]
PULL_REQUEST_PATH = [*COMMON_PATH, "create_issue", "implement", "create_pr", "notify"]
ISSUE_PATH = [*COMMON_PATH, "create_issue", "notify"]
SKIP_PATH = [*COMMON_PATH, "skip", "notify"]


def test_action_opens_proven_pr_for_datadog_error(e2e):
    e2e.log_bug()
    run = e2e.run_action()
    assert run.path == PULL_REQUEST_PATH
    (issue,), (pull_request,) = e2e.github.issues, e2e.github.pull_requests
    assert issue["title"] == app.FINDING["title"] and {"sweny", "agent", "triage"} <= set(issue["labels"])
    assert (pull_request["title"], pull_request["draft"]) == (f"[#1] {issue['title']}", False)
    assert "Fixes #1" in pull_request["body"] and run.get_node_data("implement")["verification"]["status"] == "proven"
    assert app.FIX["new"] in e2e.run_remote_git("show", f"{pull_request['branch']}:{app.FIX['path']}")
    (message,) = e2e.slack.texts
    assert run.outputs["issue-urls"] in message and run.outputs["pr-url"] in message and "high" in message.lower()
    assert run.requests == 3 and run.outputs["status"] == "success"


def test_node_data_includes_write_results(e2e):
    e2e.log_error("load")
    (write_result,) = e2e.run_sweep().get_node_data("create_issue")["safe_outputs"]
    assert (write_result["identifier"], write_result["url"]) == ("#1", f"{e2e.git.url}/acme/shop/issues/1")


@pytest.mark.parametrize("changes", [{"fix_complexity": "complex"}, {"fix_approach": " "}])
def test_a_bug_with_no_feasible_fix_gets_only_an_issue(e2e, changes):
    e2e.log_bug()
    e2e.script.judge = lambda text: changes
    assert e2e.run_sweep().path == ISSUE_PATH
    assert len(e2e.github.issues) == 1 and e2e.branches == ["main"]


def test_known_errors_cause_no_model_request_or_notification(e2e):
    e2e.log_error("load")
    e2e.log_error("save")
    e2e.run_sweep()
    message_count, write_count = len(e2e.slack.messages), len(e2e.github.writes)
    run = e2e.run_sweep()
    assert (run.path, run.requests) == (SKIP_PATH, 0)
    investigation = run.get_node_data("investigate")
    assert investigation["novel_count"] == 0 and {f["duplicate_of"] for f in investigation["findings"]} == {"#1", "#2"}
    assert (len(e2e.slack.messages), len(e2e.github.writes)) == (message_count, write_count)


def test_a_low_finding_is_logged_and_not_filed(e2e):
    e2e.log_error("probe")
    e2e.script.judge = lambda text: {"severity": "low", "title": "A scanner's probe"}
    run = e2e.run_sweep()
    assert run.path == SKIP_PATH and "A scanner's probe" in run.err
    assert not e2e.github.writes and not e2e.slack.messages


def test_a_closed_duplicate_is_reopened_with_a_comment(e2e):
    e2e.github.add_issue("ValueError in load", "It fails with ValueError.")
    e2e.github.edit(1, state="closed", state_reason="completed", closed_at="2020-01-01T00:00:00Z")
    e2e.log_error("load")
    e2e.script.judge = lambda text: {"is_duplicate": True, "duplicate_of": "#1"} if "#1 (closed)" in text else {}
    run = e2e.run_sweep()
    assert run.path == SKIP_PATH and [write["type"] for write in run.list_writes()] == ["issue_state", "comment"]
    (issue,), (comment,) = e2e.github.issues, e2e.github.comments
    assert issue["state"] == "open" and comment["body"].startswith("+1")
    assert "Reopened" in e2e.slack.texts[0]


def test_idle_sweep_makes_no_model_request_or_write(e2e):
    e2e.datadog.log("Processed 40 orders with 0 errors", status="info")
    run = e2e.run_sweep()
    assert run.path == SKIP_PATH and run.get_node_data("investigate")["highest_severity"] == "low"
    assert not (e2e.model.requests or e2e.github.writes or e2e.slack.messages)
    assert "No errors found" in e2e.run_command("triage").out


def test_stage_previews_everything_and_writes_nothing(e2e):
    e2e.log_bug()
    run = e2e.run_action(stage="true")
    issue, pull_request = run.list_writes(status="staged")
    assert (
        run.path == PULL_REQUEST_PATH
        and app.FINDING["root_cause"] in issue["body"]
        and app.FIX["new"] in pull_request["diff"]
    )
    assert app.FIX["new"] in run.summary and app.FINDING["title"] in json.dumps(run.json["notifications"])
    assert not e2e.github.writes and not e2e.slack.messages
    assert e2e.run_remote_git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_dry_run_stops_at_the_first_branch_and_has_no_write_tool(e2e):
    e2e.log_bug()
    run = e2e.run_sweep("--dry-run")
    assert (
        run.path == COMMON_PATH
        and run.get_node_data("investigate")["novel_count"] == 1
        and not run.json["safe_outputs"]
    )
    assert not {"shell", "edit_file", "write_file", "emit_output"} & set(e2e.model.turns[0].tools)
    assert not e2e.github.writes and not e2e.slack.messages
    assert sorted(path.name for path in (e2e.repo / ".sweny/output").iterdir()) == [".gitignore", "transcripts"]


def test_rules_and_context_reach_every_model_node(e2e):
    e2e.push({"RULES.md": "Never touch billing."})
    e2e.log_bug()
    e2e.run_sweep("--rules", "./RULES.md", "--context", "Guests are new this week.")
    assert [get_step_name(turn) for turn in e2e.model.turns] == ["investigate", "implement", "review"]
    assert all("Never touch billing." in t.system and "Guests are new" in t.system for t in e2e.model.turns)


def test_run_logs_enabled_skills_with_reasons(e2e):
    lines = e2e.run_sweep().err.splitlines()
    assert lines[0].startswith("Datadog: source (DD_API_KEY") and lines[1].startswith("GitHub: tracker, code host (")
    assert lines[2].startswith("Slack: notifier (") and "claude-sonnet-5-6" in lines[3]


def test_repository_is_inferred_from_origin(e2e):
    del e2e.env["GITHUB_REPOSITORY"]
    e2e.log_error("load")
    assert "the origin remote" in e2e.run_sweep().err and len(e2e.github.issues) == 1


def test_origin_on_another_host_is_ignored(e2e):
    del e2e.env["GITHUB_REPOSITORY"]
    run_git(e2e.repo, "remote", "set-url", "origin", "git@git.example.com:acme/shop.git")
    e2e.log_error("load")
    assert e2e.run_sweep().list_writes()[0]["identifier"] == "LOCAL-1" and not e2e.github.requests


def test_a_job_with_no_checkout_step_fetches_the_code(e2e, tmp_path):
    e2e.log_bug()
    (workspace := tmp_path / "bare" / "shop").mkdir(parents=True)
    assert e2e.run_action(workspace=workspace).path == PULL_REQUEST_PATH and len(e2e.github.pull_requests) == 1


def test_log_file_creates_three_local_issues_once(tmp_path):
    log = require_shared_path("logs/formats/python-asctime.log")
    runs = [run_sweny("triage", "--log-file", log, "--agent", "none", cwd=tmp_path) for _ in range(2)]
    assert [run.returncode for run in runs] == [0, 0]
    assert "Filed 3 new issues" in runs[0].stdout and "Nothing new (3 known)" in runs[1].stdout
    issues = sorted((tmp_path / ".sweny/output/issues").glob("*.md"))
    assert [path.name for path in issues] == ["LOCAL-1.md", "LOCAL-2.md", "LOCAL-3.md"]
    assert all("without a model" in path.read_text() for path in issues)


def test_reads_log_from_stdin(tmp_path):
    run = run_sweny(
        "triage", "--log-file", "-", "--json", cwd=tmp_path, stdin=f"ERROR request failed\n{app.capture_real_trace()}\n"
    )
    assert [write["identifier"] for write in json.loads(run.stdout)["safe_outputs"]] == ["LOCAL-1"]
