"""A workflow's permissions, budgets and output constraints, in complete runs against the fakes."""

import json

import pytest

from tests.e2e import app
from tests.e2e.workflow_helpers import emit_output, parse_context, run_workflow_file, script_nodes, write_workflow
from tests.fakes.model import call, submit
from tests.skills.support import WIKI

FILE_ISSUE = [emit_output("issue", title="Guests crash", body="A KeyError.")]


def list_files_forever(turn):
    return [call("list_files")]


def test_workflow_permissions_decide_which_tools_a_node_gets(e2e):
    turns = script_nodes(e2e, {})
    nodes = {
        "inherits": {},
        "no_edit": {"permissions": {"deny": ["edit"]}},
        "bare": {"permissions": {"native": "none"}},
    }
    run_workflow_file(e2e, write_workflow(e2e, nodes, permissions={"access": "write", "deny": ["shell"]}))
    write_tools = {"shell", "edit_file", "write_file"}
    assert write_tools.intersection(turns["inherits"][0].tools) == {"edit_file", "write_file"}
    assert write_tools.intersection(turns["no_edit"][0].tools) == {"write_file"}
    assert set(turns["bare"][0].tools) == {"submit_result"}


@pytest.mark.slow
def test_a_strict_node_gets_no_server_that_it_does_not_list(e2e):
    turns = script_nodes(e2e, {})
    workflow = write_workflow(e2e, {"default": {}, "strict": {"permissions": {"strict": True}}})
    run_workflow_file(e2e, workflow, env={"SWENY_MCP_SERVERS": json.dumps({"wiki": WIKI})})
    assert [any(name.startswith("wiki_") for name in turns[node][0].tools) for node in turns] == [True, False]


@pytest.mark.parametrize("scope", ["node", "workflow"])
@pytest.mark.parametrize(("unit", "limit"), [("tokens", 6000), ("cost_usd", 0.03)])
def test_a_budget_ends_the_run_before_it_is_exceeded(e2e, scope, unit, limit):
    turns = script_nodes(e2e, {"a": list_files_forever})
    budget = {"budget": {unit: limit}}
    node = {"max_turns": 500, "fail_soft": True, "on_fail": "continue"} | (budget if scope == "node" else {})
    run = run_workflow_file(
        e2e, write_workflow(e2e, {"a": node, "b": {}}, **(budget if scope == "workflow" else {})), code=1
    )
    usage = run.json["usage"]
    usage["tokens"] = usage["input_tokens"] - usage["cached_tokens"] + usage["output_tokens"]
    assert list(turns) == ["a"] and 0 < usage[unit] <= limit
    assert f"budget.{unit} of the {scope}" in run.json["error"]


def test_a_node_budget_does_not_limit_other_nodes(e2e):
    script_nodes(e2e, {"a": [submit(summary="word " * 500)]})
    run = run_workflow_file(e2e, write_workflow(e2e, {"a": {}, "b": {"budget": {"tokens": 1}}}), code=1)
    assert run.json["results"]["a"]["status"] == "success" and run.requests == 1
    nodes = {"a": {"budget": {"tokens": 6000}}, "b": {"instruction": "word " * 6000}}
    assert run_workflow_file(e2e, write_workflow(e2e, nodes)).path == ["a", "b"]


def test_a_cost_budget_blocks_a_model_with_no_known_price(e2e):
    script_nodes(e2e, {})
    run = run_workflow_file(e2e, write_workflow(e2e, {"a": {}}, model="local-1", budget={"cost_usd": 1}), code=1)
    assert "price is unknown" in run.json["error"] and not e2e.model.turns


@pytest.mark.parametrize(
    ("first_keys", "later_keys", "expected_code", "expected_issue_count"),
    [
        ({}, {}, 0, 2),
        ({"budget": {"tokens": 1}}, {}, 1, 0),
        ({}, {"safe_outputs": {"max": 1}}, 0, 1),
        ({}, {"safe_outputs": {"allow": ["comment"]}}, 0, 0),
        ({}, {"safe_outputs": {"staged": True}}, 0, 0),
    ],
)
def test_limits_apply_to_a_later_workflow(e2e, first_keys, later_keys, expected_code, expected_issue_count):
    script_nodes(e2e, {"file": [*FILE_ISSUE, emit_output("issue", title="Another bug", body="A ValueError.")]})
    later_file = e2e.repo / write_workflow(e2e, {"file": {"outputs": "issue"}}, **later_keys)
    later_file.rename(e2e.repo / "later.yml")
    run_workflow_file(
        e2e, write_workflow(e2e, {"a": {"uses": "prepare"}}, then="later.yml", **first_keys), code=expected_code
    )
    assert len(e2e.github.issues) == expected_issue_count


@pytest.mark.parametrize(
    ("policy", "actor", "author", "expected_status"),
    [
        ({"staged": True}, "octocat", "octocat", "staged"),
        ({"trusted_actors": ["OctoCat"]}, "octocat", "octocat", "filed"),
        ({"trusted_actors": ["octocat"]}, "other", "other", "staged"),
        ({"trusted_associations": ["MEMBER"]}, "", "", "staged"),
        ({"trusted_associations": ["MEMBER"]}, "octocat", "octocat", "filed"),
        ({"trusted_associations": ["MEMBER"]}, "other", "octocat", "staged"),
        ({"trusted_associations": ["OWNER"]}, "octocat", "octocat", "staged"),
    ],
)
def test_safe_outputs_decide_whether_a_run_writes(e2e, tmp_path, policy, actor, author, expected_status):
    event_file = tmp_path / "event.json"
    event_file.write_text(json.dumps({"issue": {"user": {"login": author}, "author_association": "MEMBER"}}))
    script_nodes(e2e, {"a": [*FILE_ISSUE, call("slack_send_message", text="Filed.")]})
    node = {"outputs": "issue", "permissions": "write", "skills": "slack"}
    env = {"GITHUB_ACTOR": actor, "GITHUB_EVENT_PATH": str(event_file)}
    run = run_workflow_file(e2e, write_workflow(e2e, {"a": node}, safe_outputs=policy), env=env)
    assert len(run.list_writes(status=expected_status)) == 1
    assert len(e2e.github.issues) == len(e2e.slack.messages) == (expected_status == "filed")
    assert ("This run is staged" in run.err) == (expected_status == "staged")


def test_number_pins_the_ticket(e2e):
    e2e.github.add_issue("First")
    e2e.github.add_issue("Second")
    turns = script_nodes(
        e2e, {"a": [emit_output("comment", number=1, body="Not pinned."), emit_output("comment", body="Pinned.")]}
    )
    workflow = write_workflow(e2e, {"a": {"outputs": [{"type": "comment", "number": {"input": "issueIdentifier"}}]}})
    assert run_workflow_file(e2e, workflow).json["safe_outputs"] == []
    assert all("input that is not set" in result.text for result in turns["a"][-1].results)
    run = run_workflow_file(e2e, workflow, "--issue-override", "2")
    assert [write["identifier"] for write in run.list_writes()] == ["#2"]
    assert "pins the comment output to #2" in turns["a"][-1].results[0].text


def test_constraints_apply_to_built_in_steps(e2e):
    e2e.github.add_issue("Pinned")
    e2e.github.add_issue("Known")
    finding = {"title": "Guests crash", "root_cause": "A KeyError.", "severity": "high", "is_duplicate": False}
    findings = [finding, finding | {"title": "Known", "is_duplicate": True, "duplicate_of": "#2"}]
    script_nodes(e2e, {"a": [submit(findings=findings)]})
    e2e.script.investigate = e2e.script.other
    outputs = [{"type": "issue", "title_prefix": "Bot: ", "labels": "crash"}, {"type": "comment", "number": 1}]
    nodes = {
        "a": {"output": {"properties": {"findings": {}}}},
        "file": {"uses": "create_issue", "outputs": [*outputs, "issue_state"]},
    }
    run = run_workflow_file(e2e, write_workflow(e2e, nodes))
    assert [write["title"] for write in run.list_writes()] == ["Bot: Guests crash"]
    assert "crash" in e2e.github.issues[-1]["labels"]
    assert "pins the comment output to #1" in run.list_writes("comment", "refused")[0]["reason"]


@pytest.mark.parametrize(
    ("constraint", "expected_error"),
    [({"via": "linear"}, "configured provider is github"), ({"target": "acme/other"}, "writes to acme/shop")],
)
def test_a_different_destination_stops_the_run_before_any_request(e2e, constraint, expected_error):
    run = run_workflow_file(e2e, write_workflow(e2e, {"a": {"outputs": [{"type": "issue"} | constraint]}}), code=2)
    assert expected_error in run.err and not e2e.model.turns


def test_a_workflow_with_spec_version_files_a_ticket_and_links_its_pull_request(e2e):
    def request_pull_request(turn):
        (write_result,) = parse_context(turn)["file"]["safe_outputs"]
        assert write_result["status"] == "applied"
        title = f"[{write_result['ref']}] Greet guests"
        return [call("edit_file", **app.FIX), emit_output("pr", title=title, head="ignored", base="main"), submit()]

    issue_requests = [
        emit_output("issue", title=title, body="A KeyError.", dedupe_key="guests") for title in ("One", "Two")
    ]
    script_nodes(e2e, {"file": issue_requests, "fix": request_pull_request})
    destination = {"via": "github", "target": "Acme/Shop"}
    pr_output = {"type": "pr", "title_prefix": "Bot: ", "labels": ["task"]} | destination
    nodes = {
        "file": {"outputs": [{"type": "issue", "max": 2} | destination]},
        "fix": {"permissions": "write", "outputs": [pr_output]},
    }
    run = run_workflow_file(e2e, write_workflow(e2e, nodes, spec_version="3", permissions="write"))
    assert [write["title"] for write in run.list_writes()] == ["One", "Bot: [#1] Greet guests"]
    (pull_request,) = e2e.github.pull_requests
    assert "Fixes #1" in pull_request["body"] and "task" in pull_request["labels"]


def test_a_number_in_a_pull_request_title_does_not_close_an_unrelated_ticket(e2e):
    e2e.github.add_issue("Unrelated")
    script_nodes(e2e, {"fix": [call("edit_file", **app.FIX), emit_output("pr", title="[1] Greet guests")]})
    run_workflow_file(e2e, write_workflow(e2e, {"fix": {"permissions": "write", "outputs": "pr"}}))
    assert "Fixes" not in e2e.github.pull_requests[0]["body"]


def test_a_wrong_count_is_returned_to_the_model(e2e):
    turns = script_nodes(e2e, {"a": lambda turn: [submit(bugs=[{}], total=2 if turn.number == 1 else 1)]})
    output = {"properties": {"bugs": {}, "total": {"x-sweny-count-of": {"array": "bugs"}}}}
    assert run_workflow_file(e2e, write_workflow(e2e, {"a": {"output": output}})).get_node_data("a")["total"] == 1
    assert "bugs has 1 matching" in turns["a"][1].results[0].text
