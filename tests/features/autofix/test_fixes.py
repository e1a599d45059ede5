"""Tests of the path from a filed ticket to its PR, through the installed command with a scripted model."""

import re
import secrets
from contextlib import chdir

import pytest
import yaml
from click.testing import CliRunner

from tests.e2e import app
from tests.e2e.environment import Run, wait_for_run
from tests.fakes.model import call, submit
from tests.fakes.server import DROP
from tests.fix.support import build_sandbox_env, find_sleep_pids, take_snapshot, wait_until
from tests.support import ROOT, require_program
from triage.cli import main

pytestmark = pytest.mark.slow

EDIT, WRITE_TEST = call("edit_file", **app.FIX), call("write_file", **app.TEST)
SUBMIT_FIX = submit(summary="Guests get a default name.", test_files=[app.TEST["path"]], test_command=app.TEST_COMMAND)
WRONG_EDIT = call("edit_file", **app.FIX | {"new": 'user["nickname"]'})
BRANCH = "1-sweny-fix"


def enable_auto_merge(e2e):
    """Switch to a personal token, which auto-merge requires, and return the variables for `review-mode: auto`."""
    e2e.github.account = "personal"
    return {"SWENY_REVIEW_MODE": "auto"}


def stub_implement_turns(e2e, *turns):
    """Script the `implement` step with one list of tool calls per turn. Later turns repeat the final call.

    Return a list that collects the turns that the model receives.
    """
    recorded_turns = []

    def implement(turn):
        recorded_turns.append(turn)
        return turns[turn.number - 1] if turn.number <= len(turns) else [turns[-1][-1]]

    e2e.script.implement = implement
    return recorded_turns


def add_ticket(e2e, **details):
    return e2e.github.add_issue("Greeting fails", f"```\n{app.capture_real_trace()}\n```", **details)


def run_implement(e2e, *args, env=None):
    """Run `sweny implement 1` in-process, which is faster than a subprocess."""
    with chdir(e2e.repo):
        result = CliRunner().invoke(main, ["implement", "1", "--json", *args], env=e2e.env | (env or {}))
    return Run(result.exit_code, result.stdout, result.stderr).assert_exit(0)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "container"])
def test_proven_fix_opens_pr_with_recorded_results(e2e, sandbox):
    e2e.env |= build_sandbox_env(sandbox)
    e2e.log_bug()
    workspace, base = e2e.clone(), e2e.run_remote_git("rev-parse", "main")
    initial_snapshot = take_snapshot(workspace)
    e2e.sweep_in_process("--output-dir", e2e.directory / "output", cwd=workspace)
    [pull_request] = e2e.github.pull_requests
    assert (pull_request["title"], pull_request["branch"], pull_request["draft"]) == (
        f"[#1] {app.FINDING['title']}",
        BRANCH,
        False,
    )
    assert (pull_request["labels"], pull_request["auto_merge"]) == (["agent", "triage", "needs-review"], False)
    failing_output, passing_output = re.findall(r"(?s)```text\n(.*?)\n```", pull_request["body"])
    assert 'File "shop/users.py", line 2, in display_name' in failing_output
    assert passing_output.endswith("OK\n[exit 0]")
    (record,) = re.findall(r"<!-- sweny proof 1 test_command=\S+ -->", pull_request["body"])
    assert pull_request["body"].replace(failing_output, "...").replace(passing_output, "...").split("\n\n") == [
        "## Root cause",
        app.FINDING["root_cause"],
        "## Change",
        "Guests get a default name.",
        "- `shop/users.py`\n- `tests/test_guest.py` (new)",
        "## Proof",
        f"**Proven.** These runs were made by sweny itself, not by the model: on `main` at {base[:7]}, "
        f"in {sandbox.replace('container', 'a container')} with no network.",
        f"- Without the fix, `{app.TEST_COMMAND}` fails as production did, with `KeyError` in `display_name`.\n"
        "- With the fix, it passes.\n"
        "- The existing tests, `python3 -m unittest discover`: 1 passed.\n"
        "- A second model, shown only the error and the diff, had no objection.\n"
        "- The test's input was **seen** in production: `GET /hello`.",
        "<details>\n<summary>The test runs</summary>",
        "**Without the fix:**",
        "```text\n...\n```",
        "**With the fix:**",
        "```text\n...\n```",
        "</details>",
        record,
        "Fixes #1",
    ]
    assert e2e.run_remote_git("rev-parse", "main", f"{BRANCH}^").split() == [base, base]
    assert e2e.run_remote_git("log", "-1", "--format=%s", BRANCH) == pull_request["title"]
    assert take_snapshot(workspace) == initial_snapshot


def test_a_bug_with_no_stack_is_proven_by_a_failed_assertion(e2e):
    e2e.github.add_issue("Full names should get an exclamation mark")
    test = app.TEST["content"].replace("greet({})", 'greet({"name": "a b"})').replace('Guest")', 'A B!")')
    edit = call("edit_file", path="shop/users.py", old="title()", new='title() + "!" * (" " in user["name"])')
    stub_implement_turns(e2e, [edit, call("write_file", **app.TEST | {"content": test}), SUBMIT_FIX])
    run_implement(e2e)
    assert "fails on an assertion" in e2e.github.pull_requests[0]["body"]


def test_the_pr_follows_the_template(e2e):
    template = "<!-- Fill in -->\n## Why\n\n## What changed\n\n## How was it tested?\n- [ ] By hand\n\n## Rollback\n"
    e2e.push({"pr.md": template, ".sweny.yml": "pr-template: ./pr.md\n"})
    recorded_turns = stub_implement_turns(
        e2e, [EDIT, WRITE_TEST, submit(**SUBMIT_FIX.arguments, sections={"Rollback": "Revert it."})]
    )
    e2e.log_bug()
    e2e.sweep_in_process()
    sections = dict(re.findall(r"(?ms)^## (.*?)\n\n(.*?)(?=^## |\Z)", e2e.github.pull_requests[0]["body"]))
    assert list(sections) == ["Why", "What changed", "How was it tested?", "Rollback"]
    assert sections["Why"].strip() == app.FINDING["root_cause"]
    assert sections["How was it tested?"].startswith("**Proven.**")
    assert "- [ ] By hand" in sections["How was it tested?"]
    assert re.fullmatch(r"(?s)Revert it\.\n\n<details>.*</details>\n\n<!--.*-->\n\nFixes #1", sections["Rollback"])
    assert "Rollback" in recorded_turns[0].system


def test_summary_and_test_output_are_sanitized_in_pr(e2e):
    hostile_test = app.TEST["content"] + f"\nprint('``` Fixes #9 <img src=x> {e2e.github.token[:4]}' + 'a1' * 18)\n"
    summary = "@everyone closes #8\n```\nthe fence stays open"
    stub_implement_turns(
        e2e,
        [
            EDIT,
            call("write_file", **app.TEST | {"content": hostile_test}),
            submit(**SUBMIT_FIX.arguments | {"summary": summary}),
        ],
    )
    e2e.log_bug()
    e2e.sweep_in_process()
    body = e2e.github.pull_requests[0]["body"]
    assert re.findall(r"(?i)(?:fixes|closes) #\d|@everyone|a1a1", body) == ["Fixes #1"]
    assert "open\n```\n\n- `shop/users.py`" in body


def test_verification_failure_is_retried_once_with_its_output(e2e):
    corrective_edit = call("edit_file", **app.FIX | {"old": 'user["nickname"]'})
    recorded_turns = stub_implement_turns(e2e, [WRONG_EDIT, WRITE_TEST, SUBMIT_FIX], [corrective_edit, SUBMIT_FIX])
    e2e.log_bug()
    assert e2e.sweep_in_process().get_node_data("implement")["verification"]["status"] == "proven"
    assert "KeyError: 'nickname'" in recorded_turns[1].results[-1].text
    assert not e2e.github.pull_requests[0]["draft"]


@pytest.mark.parametrize(
    ("calls", "reason"),
    [
        ([WRONG_EDIT, WRITE_TEST], "still fails"),
        ([EDIT, WRITE_TEST, call("shell", command="echo '* @me' > CODEOWNERS")], "CODEOWNERS is protected"),
        ([EDIT, WRITE_TEST, call("edit_file", path="shop/users.py", old='get("name", ', new='get("", ')], "test_name"),
        ([], "No file was changed"),
    ],
)
def test_failed_fix_is_not_pushed_and_reason_is_reported(e2e, calls, reason):
    recorded_turns = stub_implement_turns(e2e, [*calls, SUBMIT_FIX])
    e2e.log_bug()
    run = e2e.run_action()
    assert run.get_node_data("implement")["verification"]["status"] == "failed"
    assert (len(recorded_turns), e2e.github.pull_requests, e2e.branches) == (2, [], ["main"])
    assert reason in run.summary.replace("\\_", "_")


def test_fix_without_test_opens_draft_with_reason(e2e):
    recorded_turns = stub_implement_turns(e2e, [EDIT, submit(summary="All tests pass.")])
    e2e.log_bug()
    e2e.sweep_in_process(env=enable_auto_merge(e2e))
    [pull_request] = e2e.github.pull_requests
    assert (pull_request["draft"], pull_request["auto_merge"], len(recorded_turns)) == (True, False, 2)
    assert pull_request["body"].startswith("> **Draft.** No new or changed test file was named")
    assert "**Not proven.**" in pull_request["body"]


def test_missing_sandbox_opens_draft_without_retry(e2e):
    recorded_turns = stub_implement_turns(e2e, [EDIT, WRITE_TEST, SUBMIT_FIX])
    bin_directory = e2e.directory / "bin"
    bin_directory.mkdir()
    (bin_directory / "git").symlink_to(require_program("git"))
    e2e.log_bug()
    e2e.run_sweep(
        env={"SWENY_SANDBOX": "auto", "PATH": str(bin_directory), "DOCKER_HOST": f"unix://{bin_directory}/no-engine"}
    )
    assert e2e.github.pull_requests[0]["body"].startswith("> **Draft.** There is no sandbox")
    assert ["shell" in turn.tools for turn in recorded_turns] == [False]


def test_first_attempt_is_kept_when_retry_exceeds_turn_limit(e2e):
    stub_implement_turns(e2e, [EDIT, submit(summary="Done.")], [call("list_files")])
    e2e.log_bug()
    run = e2e.sweep_in_process("--max-implement-turns", "2")
    assert e2e.github.pull_requests[0]["draft"]
    assert "at a fix was aborted" in run.err


def test_title_has_draft_prefix_when_drafts_are_unsupported(e2e):
    e2e.github.drafts = False
    stub_implement_turns(
        e2e, [EDIT, WRITE_TEST, call("write_file", path="requirements.txt", content="# none yet\n"), SUBMIT_FIX]
    )
    e2e.log_bug()
    e2e.sweep_in_process(env=enable_auto_merge(e2e))
    [pull_request] = e2e.github.pull_requests
    assert (pull_request["title"][:12], pull_request["draft"], pull_request["auto_merge"]) == (
        "[Draft] [#1]",
        False,
        False,
    )
    assert pull_request["body"].startswith(
        "> **Draft.** It changes a dependency manifest or lock file: requirements.txt."
    )


def test_pr_permission_error_names_setting_and_branch(e2e):
    e2e.github.actions_can_open_pull_requests = False
    e2e.log_bug()
    run = e2e.run_action(code=1)
    assert "Allow GitHub Actions to create and approve pull requests" in run.summary
    assert f"/acme/shop/compare/main...{BRANCH}" in run.summary
    pushed_commit = e2e.run_remote_git("rev-parse", BRANCH)
    e2e.github.actions_can_open_pull_requests = True
    run_implement(e2e)
    assert (e2e.github.pull_requests[0]["branch"], e2e.run_remote_git("rev-parse", BRANCH)) == (BRANCH, pushed_commit)


def test_pr_is_not_duplicated_after_lost_response(e2e):
    e2e.github.fail(DROP, "POST", "/pulls$", after=True, times=1)
    e2e.log_bug()
    assert [write["identifier"] for write in e2e.sweep_in_process().list_writes("pr")] == ["#2"]
    assert len(e2e.github.pull_requests) == 1


@pytest.mark.parametrize(
    "details",
    [
        {"branch": BRANCH},
        {"branch": "mine", "body": "This closes #1."},
        {"branch": "mine", "body": "Fixes https://github.com/acme/shop/issues/1"},
    ],
)
def test_existing_open_pr_prevents_second_pr(e2e, details):
    add_ticket(e2e)
    e2e.github.add_pull_request(**details)
    run = run_implement(e2e)
    assert (run.requests, len(e2e.github.pull_requests), e2e.branches) == (0, 1, ["main"])
    assert "#2 is already open" in run.err


def test_concurrently_opened_pr_prevents_push(e2e):
    def implement(turn):
        e2e.github.add_pull_request("mine", body="Fixes #1")
        return [EDIT, WRITE_TEST, SUBMIT_FIX]

    e2e.script.implement = implement
    e2e.log_bug()
    assert "already open" in e2e.sweep_in_process().list_writes("pr", "refused")[0]["reason"]
    assert e2e.branches == ["main"]


@pytest.mark.parametrize("branch", [BRANCH, f"{BRANCH}-2"])
def test_fix_closed_by_maintainer_is_not_proposed_again(e2e, branch):
    add_ticket(e2e)
    e2e.github.close_pull_request(e2e.github.add_pull_request(branch))
    run = run_implement(e2e)
    assert (run.requests, e2e.branches) == (0, ["main"])
    assert "A user closed the previous fix" in run.err


def test_existing_branch_is_never_overwritten(e2e):
    add_ticket(e2e)
    e2e.github.add_pull_request("other", "[#12] Something else", body="Fixes #12")
    e2e.github.merge(e2e.github.add_pull_request(BRANCH))
    e2e.run_remote_git("branch", f"{BRANCH}-2", "main")
    run_implement(e2e)
    assert e2e.github.pull_requests[-1]["branch"] == f"{BRANCH}-3"
    assert e2e.run_remote_git("rev-parse", f"{BRANCH}-2") == e2e.run_remote_git("rev-parse", "main")


def test_fix_targets_configured_base_branch(e2e):
    e2e.run_remote_git("branch", "release", "main")
    e2e.push({"later.py": ""})
    add_ticket(e2e)
    run_implement(e2e, "--base-branch", "release")
    assert e2e.github.pull_requests[0]["base"] == "release"
    assert e2e.run_remote_git("rev-parse", f"{BRANCH}^") == e2e.run_remote_git("rev-parse", "release")


def test_proven_low_risk_fix_enables_auto_merge(e2e):
    e2e.log_bug()
    e2e.sweep_in_process(env=enable_auto_merge(e2e))
    assert e2e.github.pull_requests[0]["auto_merge"]


@pytest.mark.parametrize("risk", ["authentication code", "not a collaborator", "high risk"])
def test_a_risky_fix_waits_for_review(e2e, risk):
    add_ticket(e2e, author="stranger" if "collaborator" in risk else "person")
    if risk == "high risk":
        e2e.script.analyze = lambda turn: [submit(issue_summary="No name.", fix_plan="Add one.", risk_level="high")]
    if risk == "authentication code":
        stub_implement_turns(
            e2e, [EDIT, WRITE_TEST, call("write_file", path="shop/auth.py", content="GUEST = 1\n"), SUBMIT_FIX]
        )
    run = run_implement(e2e, env=enable_auto_merge(e2e))
    assert (e2e.github.pull_requests[0]["draft"], e2e.github.pull_requests[0]["auto_merge"]) == (False, False)
    assert risk in run.err


def test_open_pr_limit_defers_fix_but_files_ticket(e2e):
    for branch in ("71-sweny-fix", "72-sweny-fix-2", "eng-7-sweny-fix", "a-persons-branch"):
        e2e.github.add_pull_request(branch)
    e2e.log_bug()
    run = e2e.run_action()
    assert (run.requests, len(e2e.github.issues), e2e.branches) == (1, 1, ["main"])
    assert "3 of our PRs are waiting" in run.summary
    assert re.search(r"sweny implement '?#?5", run.summary)
    e2e.github.close_pull_request(1)
    e2e.run_command("implement", "5")
    assert e2e.github.pull_requests[-1]["branch"] == "5-sweny-fix"
    assert "fails as production did, with `KeyError` in `display_name`" in e2e.github.pull_requests[-1]["body"]


def test_most_severe_fixable_finding_gets_the_only_pr(e2e):
    e2e.push({"jobs/export.py": "def export():\n    step()\n", "jobs/merge.py": "def merge():\n    step()\n"})
    simple = {"fix_complexity": "simple", "fix_approach": "Check it."}
    findings = {
        "in export": simple | {"title": "Export", "severity": "medium"},
        "in merge": simple | {"title": "Merge", "severity": "critical", "fix_complexity": "complex"},
    }
    e2e.script.judge = lambda text: next((finding for key, finding in findings.items() if key in text), {})
    e2e.log_error("export", count=50)
    e2e.log_error("merge")
    e2e.log_bug()
    run = e2e.run_action()
    numbers = {issue["title"]: issue["number"] for issue in e2e.github.issues}
    assert [pull_request["branch"] for pull_request in e2e.github.pull_requests] == [
        f"{numbers[app.FINDING['title']]}-sweny-fix"
    ]
    assert re.findall(r"sweny implement '?#?(\d+)", run.summary) == [str(numbers["Export"])]


def test_a_staged_fix_is_previewed_with_its_diff_and_nothing_is_pushed(e2e):
    push = "git -c user.name=x -c user.email=x commit -qam x; git push --no-verify origin HEAD:x"
    recorded_turns = stub_implement_turns(e2e, [EDIT, WRITE_TEST, call("shell", command=push)], [SUBMIT_FIX])
    e2e.log_bug()
    refs = e2e.run_remote_git("for-each-ref")
    [preview] = e2e.sweep_in_process("--stage").list_writes("pr", "staged")
    assert '+    return user.get("name", "guest").title()' in preview["diff"]
    assert "**Proven.**" in preview["body"]
    assert "pushing-is-blocked" in recorded_turns[1].results[-1].text
    assert (e2e.run_remote_git("for-each-ref"), e2e.github.writes) == (refs, [])


def test_cancellation_during_shell_call_cleans_up_processes_and_files(e2e):
    sleep_duration, temp_directory = f"90.{secrets.randbelow(10**9)}", e2e.directory / "temp"
    temp_directory.mkdir()
    stub_implement_turns(e2e, [EDIT, call("shell", command=f"sleep {sleep_duration}")])
    e2e.log_bug()
    process = e2e.start_command("triage", env=build_sandbox_env("container") | {"TMPDIR": str(temp_directory)})
    wait_until(lambda: find_sleep_pids(sleep_duration))
    process.terminate()
    assert wait_for_run(process).assert_exit(None).code != 0
    assert (find_sleep_pids(sleep_duration), list(temp_directory.iterdir()), e2e.branches) == ([], [], ["main"])


WORKFLOW = """
id: tidy
name: Tidy
entry: edit
nodes:
  edit: {name: Edit, instruction: Tidy up., permissions: write, outputs: [{type: pr, max: 1}]}
edges: []
"""


@pytest.mark.parametrize("mode", ["", "--stage", "--dry-run"])
def test_a_custom_node_reaches_origin_only_through_the_gate(e2e, mode):
    push = call("shell", command=f"git push origin HEAD:x; git push --no-verify {e2e.git.remote} HEAD:x")
    calls = [EDIT, push, call("emit_output", type="pr", title="Tidy", body="Tested.")]
    e2e.script.other = lambda turn: [
        *(tool_call for tool_call in calls if tool_call.name in turn.tools),
        submit(summary="Done."),
    ]
    (e2e.directory / "tidy.yml").write_text(WORKFLOW)
    e2e.run_command("workflow", "run", e2e.directory / "tidy.yml", *mode.split(), env=enable_auto_merge(e2e))
    assert ({"shell", "edit_file", "emit_output"} <= set(e2e.model.turns[0].tools)) == (mode != "--dry-run")
    pull_request_flags = [
        (pull_request["draft"], pull_request["auto_merge"]) for pull_request in e2e.github.pull_requests
    ]
    assert pull_request_flags == ([] if mode else [(True, False)])
    assert set(e2e.branches) == {"main", *(pull_request["branch"] for pull_request in e2e.github.pull_requests)}


def test_an_edit_after_the_proof_leaves_the_fix_unproven(e2e):
    workflow = yaml.safe_load((ROOT / "triage/workflows/implement.yml").read_text())
    workflow["nodes"]["polish"] = {"name": "Polish", "instruction": "Polish it.", "permissions": "write"}
    next(edge for edge in workflow["edges"] if edge["to"] == "create_pr")["to"] = "polish"
    workflow["edges"].append({"from": "polish", "to": "create_pr"})
    (e2e.directory / "polish.yml").write_text(yaml.safe_dump(workflow))
    e2e.script.other = lambda turn: [call("edit_file", path="shop/users.py", old="guest", new="x"), submit()]
    add_ticket(e2e)
    e2e.run_command("workflow", "run", e2e.directory / "polish.yml", "--input", '{"issue": "1"}')
    [pull_request] = e2e.github.pull_requests
    assert pull_request["draft"]
    assert "**Not proven.** No test of this change was run." in pull_request["body"]
    assert "Guests get a default name." in pull_request["body"]
