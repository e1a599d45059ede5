"""Agent nodes: their prompts, their permissions, and how the gate handles their write requests."""

import json
import re

import pytest

from tests.e2e import app
from tests.e2e.scripted_model import get_step_name
from tests.e2e.workflow_helpers import (
    emit_output,
    get_node_name,
    parse_context,
    run_workflow_file,
    script_nodes,
    write_workflow,
)
from tests.fakes.model import call, submit
from tests.fakes.server import FakeService, Response
from tests.skills.support import WIKI, is_running

READ_ONLY_TOOLS = {"read_file", "list_files", "search_code", "git_log", "git_show", "git_blame", "submit_result"}
OK_EVAL = {"name": "ok", "kind": "value", "rule": {"output_matches": [{"path": "ok", "equals": True}]}}


def get_tool_names(turns, node):
    return set(turns[node][0].tools)


def test_permissions_and_filters_decide_which_tools_exist(e2e):
    turns = script_nodes(e2e, {})
    skills = {"skills": ["github", "slack", "sentry"]}
    nodes = {
        "reader": skills,
        "filer": skills | {"outputs": "comment"},
        "writer": skills | {"permissions": "write"},
        "picky": skills | {"tools": {"allow": ["github_get_issue", "github_get_file"], "deny": ["github_get_file"]}},
        "no_shell": {"permissions": "write", "disallowed_tools": ["Bash", "Grep", "WebFetch"]},
        "slip": skills | {"permissions": "write", "tools": {"deny": "slack_send_mesage"}},
    }
    run = run_workflow_file(e2e, write_workflow(e2e, nodes))
    reads = get_tool_names(turns, "reader")
    assert reads > READ_ONLY_TOOLS and all(
        re.match("github_(get|search|list)_", tool) for tool in reads - READ_ONLY_TOOLS
    )
    assert get_tool_names(turns, "filer") - reads == {"emit_output", "github_add_comment"}
    assert get_tool_names(turns, "writer") - reads == {
        "edit_file",
        "write_file",
        "shell",
        "read_dependency",
        "slack_send_message",
    }
    assert get_tool_names(turns, "picky") - READ_ONLY_TOOLS == {"github_get_issue"}
    assert get_tool_names(turns, "no_shell") & {"shell", "search_code", "edit_file"} == {"edit_file"}
    assert "Did you mean 'slack_send_message'?" in run.err


def test_node_receives_run_options_and_overrides_model_and_turn_limit(e2e):
    turns = script_nodes(e2e, {"b": lambda turn: [call("list_files")]})
    nodes = {"a": {}, "b": {"model": "claude-opus-5-5", "max_turns": 2, "fail_soft": True}, "c": {}}
    run = run_workflow_file(e2e, write_workflow(e2e, nodes, model="claude-haiku-4-5"), "--service-filter", "billing-*")
    assert "services: billing-*" in turns["a"][0].prompt and "repository: acme/shop" in turns["a"][0].prompt
    assert [turn.model for turn in (*turns["a"], *turns["b"])] == ["claude-haiku-4-5", *["claude-opus-5-5"] * 2]
    assert run.json["status"] == "success" and parse_context(turns["c"][0])["b"]["fail_soft"] is True


def test_node_can_read_truncated_context(e2e):
    items = [{"n": number, "text": "word " * 40} for number in range(300)]
    reads = [call("read_context", path=path) for path in ("input.items[299].n", "input.items[*].n", "input.items[x]")]
    turns = script_nodes(e2e, {"a": reads})
    run_workflow_file(e2e, write_workflow(e2e, {"a": {}}), "--input", json.dumps({"items": items}))
    assert parse_context(turns["a"][0])["input"]["items"][-1].endswith("more")
    last_result, wildcard_result, invalid_result = turns["a"][1].results
    assert (last_result.text, json.loads(wildcard_result.text), invalid_result.ok) == ("299", list(range(300)), False)


def test_retry_files_only_outputs_of_passing_attempt(e2e):
    def run_attempt(turn):
        is_retry = "Mind the gap." in turn.prompt
        return [emit_output("issue", title=f"Attempt {1 + is_retry}", body="x"), submit(ok=is_retry)]

    script_nodes(
        e2e, {"a": run_attempt, "advice": [submit(advice="Mind the gap.")], "verdict": [submit(verdict="yes")]}
    )
    evals = [OK_EVAL, {"name": "good", "kind": "judge", "rubric": "Is it good?"}]
    node = {"outputs": "issue", "eval": evals, "retry": {"max": 2, "instruction": {"auto": True}}}
    run = run_workflow_file(e2e, write_workflow(e2e, {"a": node}))
    assert [issue["title"] for issue in e2e.github.issues] == ["Attempt 2"]
    assert [get_node_name(turn) for turn in e2e.model.turns] == ["a", "advice", "a", "verdict"]
    assert "haiku" in e2e.model.turns[-1].model and run.get_node_data("a")["evals"]["good"]["pass"]


@pytest.mark.parametrize(
    "check",
    [
        OK_EVAL,
        {"name": "ok", "kind": "judge", "rubric": "Is it good?"},
        {"name": "ok", "kind": "function", "rule": {"no_tool_called": "github_create_issue"}},
    ],
    ids=lambda check: check["kind"],
)
def test_failed_eval_files_nothing_and_notifies(e2e, check):
    script_nodes(
        e2e, {"a": [emit_output("issue", title="T", body="x"), submit(ok=False)], "verdict": [submit(verdict="no")]}
    )
    node = {"outputs": "issue", "eval": [check], "retry": {"max": 1}, "fail_soft": True}
    run = run_workflow_file(e2e, write_workflow(e2e, {"a": node, "b": {}}), code=1)
    assert run.path == ["a"] and "failed its evals" in run.err and not e2e.github.writes
    assert "failed its evals" in e2e.slack.texts[0]


def test_writes_are_capped_per_type_and_per_run(e2e):
    for _ in range(11):
        e2e.github.close(e2e.github.add_issue())
    numbers = range(1, 12)
    replies = {
        "issues": [emit_output("issue", title=app.make_word(n), body="x") for n in numbers],
        "reopenings": [emit_output("issue_state", ticket=f"#{n}") for n in numbers],
        "pulls": [
            call("write_file", path="a.txt", content="a"),
            emit_output("pr", title="One"),
            emit_output("pr", title="Two"),
        ],
        "comments": [emit_output("comment", ticket=f"#{n}", body="x") for n in numbers],
    }
    turns = script_nodes(e2e, replies)
    nodes = {
        name: {"outputs": kind} for name, kind in zip(replies, ["issue", "issue_state", "pr", "comment"], strict=True)
    }
    nodes["pulls"]["permissions"] = "write"
    run = run_workflow_file(e2e, write_workflow(e2e, nodes))
    assert [len(run.list_writes(kind)) for kind in ("issue", "issue_state", "pr", "comment")] == [10, 10, 1, 4]
    assert (len(e2e.github.issues), len(e2e.github.pull_requests), len(e2e.github.comments)) == (21, 1, 4)
    assert "cap of 25" in turns["comments"][1].results[4].text


def test_a_loop_shares_one_cap_and_the_workflow_limits_the_types(e2e):
    titles = map(app.make_word, range(99))

    def request_writes(turn):
        tool_calls = [emit_output("issue", title=next(titles), body="x") for _ in range(6)] + [
            emit_output("pr", title="T")
        ]
        tool_calls += [emit_output("comment", ticket="#1", body=next(titles)) for _ in range(6)]
        return tool_calls if turn.number == 1 else [submit()]

    e2e.github.add_issue()
    script_nodes(e2e, {"a": request_writes})
    nodes, edges = {"a": {"outputs": ["issue", "comment", "pr"]}}, [{"from": "a", "to": "a", "max_iterations": 1}]
    run = run_workflow_file(e2e, write_workflow(e2e, nodes, edges, safe_outputs={"allow": ["comment"]}))
    assert [write["type"] for write in run.list_writes()] == ["comment"] * 10
    assert (len(e2e.github.issues), len(e2e.github.comments)) == (1, 10)


def test_writes_are_pinned_sanitized_and_idempotent(e2e):
    e2e.github.add_issue()
    requests = [
        call("github_create_issue", repo="other/repo", title="Disk full", body="Tell @everyone. Fixes #1"),
        emit_output("comment", ticket=f"{e2e.git.url}/other/repo/issues/1", body="Elsewhere"),
        call("write_file", path="a.txt", content="a"),
        call("github_create_pr", repo="other/repo", title="Add a", head="main", base="release"),
    ]
    turns = script_nodes(e2e, {"a": requests})
    node = {"skills": "github", "permissions": "write", "outputs": ["issue", "comment", "pr"]}
    file, base_commit = write_workflow(e2e, {"a": node, "b": {}}), e2e.run_remote_git("rev-parse", "main")
    for _ in range(2):
        run_workflow_file(e2e, file)
    (_, issue), (pull_request,) = e2e.github.issues, e2e.github.pull_requests
    assert all(request.path.startswith("/repos/acme/shop/") for request in e2e.github.writes)
    assert "@everyone" not in issue["body"] and "Fixes #1" not in issue["body"] and not e2e.github.comments
    assert (pull_request["base"], pull_request["draft"], e2e.run_remote_git("rev-parse", "main")) == (
        "main",
        True,
        base_commit,
    )
    assert parse_context(turns["b"][0])["a"]["safe_outputs"][0]["identifier"] == "#2"


def test_rules_and_context_reach_every_later_model_node(e2e):
    site = e2e.enter(FakeService())
    site.fail(Response("RULE-FROM-URL"), path="/rules")
    site.fail(Response("CONTEXT-FROM-URL"), path="/context")
    e2e.push({".sweny.yml": "rules: ./docs/rules.md\n", "docs/rules.md": "RULE-FROM-FILE"})
    e2e.log_bug()
    turns = script_nodes(e2e, {"deploys": [submit(summary="FOUND-BY-A-NODE")]})
    nodes = {
        **{step: {"uses": step} for step in ("prepare", "gather")},
        "deploys": {"rules": "RULE-OF-THE-NODE"},
        "investigate": {"uses": "investigate", "instruction": "OWN-INSTRUCTION"},
        "create_issue": {"uses": "create_issue", "outputs": ["issue", "comment", "issue_state"]},
        "implement": {"uses": "implement", "permissions": "write"},
        "alone": {"rules": {"only": True, "sources": "RULE-OF-THE-NODE"}},
    }
    run_input = {
        "rules_urls": [f"{site.url}/rules"],
        "context_urls": [f"{site.url}/context"],
        "rules": "RULE-FROM-INPUT",
    }
    file = write_workflow(e2e, nodes, rules="RULE-OF-THE-WORKFLOW")
    run_workflow_file(e2e, file, "--input", json.dumps(run_input), "--allow-private-hosts", "127.0.0.1")
    steps = {get_step_name(turn): turn for turn in e2e.model.turns}
    shared_rules = ["RULE-FROM-FILE", "RULE-FROM-INPUT", "RULE-FROM-URL", "RULE-OF-THE-WORKFLOW"]

    def find_sentinels(turn):
        return re.findall(r"\b[A-Z]{3,}(?:-[A-Z]+)+\b", turn.system + str(parse_context(turn)))

    assert find_sentinels(turns["deploys"][0]) == [*shared_rules, "RULE-OF-THE-NODE", "CONTEXT-FROM-URL"]
    assert find_sentinels(steps["investigate"]) == [
        *shared_rules,
        "CONTEXT-FROM-URL",
        "OWN-INSTRUCTION",
        "FOUND-BY-A-NODE",
    ]
    assert find_sentinels(steps["implement"]) == [*shared_rules, "CONTEXT-FROM-URL", "FOUND-BY-A-NODE"]
    assert find_sentinels(turns["alone"][0]) == ["RULE-OF-THE-NODE", "CONTEXT-FROM-URL", "FOUND-BY-A-NODE"]
    assert len(site.requests) == 2


def test_a_rules_url_on_a_private_address_stops_triage(e2e):
    site = e2e.enter(FakeService())
    e2e.log_bug()
    run = e2e.run_sweep("--input", json.dumps({"rules_urls": [f"{site.url}/rules"]}), code=1)
    assert "allow-private-hosts" in run.err and not (site.requests or e2e.model.requests or e2e.github.writes)


def test_skill_instructions_are_included_unless_variable_is_missing(e2e):
    front_matter = "---\nname: {}\ndescription: x\nconfig: {{{}}}\n---\n"
    e2e.push(
        {
            ".claude/skills/style/SKILL.md": front_matter.format("style", "") + "Be brief.",
            ".claude/skills/paid/SKILL.md": front_matter.format("paid", "PAID_KEY: {required: true}") + "Pay up.",
            ".claude/skills/unused/SKILL.md": "Faulty, and named by no node.",
        }
    )
    turns = script_nodes(e2e, {})
    nodes = {"a": {"skills": ["style", "paid", "own"]}, "b": {}}
    run = run_workflow_file(e2e, write_workflow(e2e, nodes, skills={"own": {"instruction": "Be kind."}}))
    assert "Be brief.\n\nBe kind." in turns["a"][0].system and "Be brief." not in turns["b"][0].system
    assert "paid is disabled: it needs PAID_KEY" in run.err


@pytest.fixture
def wiki(e2e):
    pytest.importorskip("mcp")
    return WIKI | {"env": {"WIKI_PID_FILE": str(e2e.directory / "pid")}}


@pytest.mark.parametrize("stage", ["--no-stage", "--stage"])
def test_a_servers_write_tools_are_withheld_called_or_previewed(e2e, wiki, stage):
    page = e2e.directory / "page"
    publish = call("wiki_publish", path=str(page), text="Hello")
    turns = script_nodes(e2e, {"reader": [call("wiki_environment")], "writer": [publish]})
    nodes = {"reader": {"skills": "wiki"}, "writer": {"skills": "wiki", "permissions": "write"}}
    run = run_workflow_file(e2e, write_workflow(e2e, nodes, skills={"wiki": {"mcp": wiki}}), stage)
    assert "wiki_publish" not in get_tool_names(turns, "reader") and "wiki_publish is withheld, since" in run.err
    assert not set(json.loads(turns["reader"][1].results[0].text)) & set(e2e.env)
    assert turns["writer"][1].results[0].ok and page.exists() is (stage == "--no-stage")
    assert not is_running((e2e.directory / "pid").read_text())


def test_mcp_servers_start_only_for_investigation(e2e, wiki):
    e2e.env["SWENY_MCP_SERVERS"] = json.dumps({"wiki": wiki, "down": {"command": "no-such-program"}})
    e2e.run_sweep()
    assert not (e2e.directory / "pid").exists()
    e2e.log_error("load")
    run = e2e.run_sweep(code=1)
    assert "wiki_search" in e2e.model.turns[0].tools and "down did not start" in run.err
    assert len(e2e.github.issues) == 1 and not is_running((e2e.directory / "pid").read_text())


def test_a_cancelled_run_stops_its_server(e2e, wiki):
    script_nodes(e2e, {"a": [call("wiki_hang")]})
    file = write_workflow(e2e, {"a": {"skills": "wiki"}}, skills={"wiki": {"mcp": wiki}})
    with e2e.start_command("workflow", "run", file, "--stream") as process:
        next(line for line in process.stdout if "tool:call" in line)
        process.terminate()
        process.communicate(timeout=30)
    assert process.returncode == 130 and not is_running((e2e.directory / "pid").read_text())


LEGACY_WORKFLOW = """\
id: flaky-report
name: Flaky report
workflow_type: monitor
entry: look
judge_budget: 5
inputs:
  labels: {type: "string[]", default: [flaky]}
skills:
  tone: {name: Tone, description: How we write., instruction: Be brief.}
nodes:
  look:
    name: Look
    instruction: {file: prompts/look.md}
    skills: [github, linear, tone]
    tools: {deny: [github_create_issue, github_add_comment, github_create_pr]}
    disallowed_tools: [Write, Edit, WebFetch]
    max_turns: 5
    output:
      type: object
      properties:
        tests: {type: array, items: {type: object}}
    eval_policy: all_pass
    eval:
      - {name: read, kind: function, rule: {any_tool_called: [Read]}}
      - {name: named, kind: value, rule: {output_required: ["tests[*].name"]}}
  report:
    name: Report
    instruction: File an issue, and tell the team.
    skills: [github, slack]
    requires:
      output_matches: [{path: "any:look.tests[*].runs", in: [3, 4]}, {path: look.evals.read.pass, equals: true}]
    eval:
      - {name: filed, kind: function, rule: {all_tools_called: [github_create_issue]}}
edges:
  - {from: look, to: report, when: a flaky test was found}
"""


def test_legacy_workflow_runs_after_suggested_change(e2e):
    e2e.push({".sweny/workflows/old.yml": LEGACY_WORKFLOW, "prompts/look.md": "Find flaky tests."})
    path = e2e.repo / ".sweny/workflows/old.yml"
    replies = {
        "Look": [call("read_file", path="tests/test_web.py"), submit(tests=[{"name": "test_name", "runs": 3}])],
        "choice": [submit(choice="report")],
        "Report": [
            call("github_create_issue", repo="acme/shop", title="test_name is flaky", labels=["flaky"]),
            call("slack_send_message", text="One flaky test"),
        ],
    }
    turns = script_nodes(e2e, replies)
    warnings = json.loads(e2e.run_command("workflow", "validate", path, "--json").out)["warnings"]
    advice, lines = next(warning["message"] for warning in warnings if warning["nodeId"] == "report").split("\n", 1)
    assert "github_create_issue" in advice and "slack_send_message" in advice
    rejected_run = run_workflow_file(e2e, path, code=1)
    assert advice in rejected_run.err and lines in rejected_run.err and not e2e.github.writes
    assert "Be brief." in turns["Look"][0].system and "Find flaky tests." in turns["Look"][0].system
    path.write_text(LEGACY_WORKFLOW.replace("    name: Report\n", f"    name: Report\n{lines}\n"))
    assert run_workflow_file(e2e, path).path == ["look", "report"]
    assert "flaky" in e2e.github.issues[0]["labels"] and "One flaky test" in e2e.slack.texts[-1]
