"""Tests of the installed `sweny workflow` command."""

import json
import re

import pytest

from tests.e2e.environment import open_environment
from tests.e2e.workflow_helpers import emit_output, parse_context, run_workflow_file, script_nodes, write_workflow
from tests.engine.test_validation import INVALID_WORKFLOW
from tests.fakes.model import call
from tests.support import commit_files, run_sweny

SKILL_TEMPLATE = "---\nname: {name}\ndescription: x\n{front}---\nUse it."


def test_exported_workflow_matches_built_in_triage(tmp_path):
    def run_and_summarize(name, *command):
        (tmp_path / name).mkdir()
        with open_environment(tmp_path / name) as e2e:
            e2e.log_bug()
            (tmp_path / "my.yml").write_text(e2e.run_command("workflow", "export", "triage").out)
            run = e2e.run_command(*command, "--json")
            filed = [(write["type"], write["title"], write.get("fingerprints")) for write in run.list_writes()]
            fix = e2e.run_remote_git("diff", "main", e2e.github.pull_requests[0]["branch"])
            return run.json["trace"], filed, fix, [turn.system for turn in e2e.model.turns], len(e2e.slack.texts)

    assert run_and_summarize("own", "workflow", "run", tmp_path / "my.yml") == run_and_summarize("built-in", "triage")


def test_validate_reports_every_error_with_line_number(tmp_path):
    (tmp_path / "w.yml").write_text(INVALID_WORKFLOW.replace("instruction: Look.", "instruction: ./absent.md"))
    process = run_sweny("workflow", "validate", "w.yml", cwd=tmp_path)
    assert process.returncode == 2
    assert "w.yml:7: UNREADABLE_SOURCE ./absent.md is not a file" in process.stdout
    assert "w.yml:9: UNKNOWN_SKILL There is no skill 'githb'. Did you mean 'github'?" in process.stdout
    report = json.loads(run_sweny("workflow", "validate", "w.yml", "--json", cwd=tmp_path).stdout)
    assert (
        not report["valid"]
        and len(report["errors"]) == len(re.findall(r"(?m)^w\.yml:\d+: [A-Z]", process.stdout)) == 10
    )


def test_a_diagram_and_the_nodes_need_no_credentials(tmp_path):
    assert run_sweny("workflow", "diagram", "triage", "--direction", "LR", "-o", "d.mmd", cwd=tmp_path).returncode == 0
    diagram = (tmp_path / "d.mmd").read_text()
    assert diagram.startswith("flowchart LR\n") and diagram.count("-->") == 9
    assert run_sweny("workflow", "diagram", "absent.yml", "-o", "d.mmd", cwd=tmp_path).returncode == 2
    assert (tmp_path / "d.mmd").read_text() == diagram
    output = run_sweny("workflow", "run", "implement", "--list-nodes", cwd=tmp_path).stdout
    assert re.findall(r"(?m)^\w+", output) == ["prepare", "analyze", "implement", "create_pr", "notify"]


def test_list_and_validate_find_skills_from_subdirectory(tmp_path):
    front_matters = {"style": "", "wiki": "config: {WIKI_KEY: {required: true}}\n", "runs": "mcp: {command: x}\n"}
    files = {
        f".sweny/skills/{n}/SKILL.md": SKILL_TEMPLATE.format(name=n, front=front) for n, front in front_matters.items()
    }
    node = "{name: A, instruction: x, permissions: read, skills: [style, near, runs]}"
    files["api/w.yml"] = f"id: w\nname: W\nentry: a\nedges: []\nnodes:\n  a: {node}\n"
    commit_files(tmp_path, files | {"api/.claude/skills/near/SKILL.md": SKILL_TEMPLATE.format(name="near", front="")})
    output = run_sweny("workflow", "list", cwd=tmp_path / "api", env={"DD_API_KEY": "dummy"}).stdout
    states = dict(line.split(maxsplit=1) for line in output.splitlines())
    assert (states["style"], states["near"], states["wiki"]) == ("ready", "ready", "needs WIKI_KEY")
    assert "DD_APP_KEY" in states["datadog"] and "DD_API_KEY" not in states["datadog"]
    [problem] = run_sweny("workflow", "validate", "w.yml", cwd=tmp_path / "api").stdout.splitlines()
    assert problem.startswith("w.yml:6: INVALID_SKILL") and "SWENY_ALLOW_SKILL_STDIO_COMMAND" in problem


@pytest.mark.parametrize(
    ("late_node", "args", "expected_error"),
    [
        ({"skills": ["githb"]}, [], "w.yml:"),
        ({"instruction": "./absent.md"}, [], "absent.md is not a file"),
        ({}, ["--input", '{"days": "7"}'], "'days' must be a number"),
        ({}, ["--input", "days=7"], "JSON object"),
        ({}, ["--agent", "none"], "needs a model"),
    ],
)
def test_invalid_configuration_fails_before_first_node(e2e, late_node, args, expected_error):
    file = write_workflow(e2e, {"a": {"outputs": "issue"}, "b": late_node}, inputs={"days": {"type": "number"}})
    run = run_workflow_file(e2e, file, *args, code=2)
    assert expected_error in run.err and not (run.out or e2e.model.requests or e2e.github.writes)


def test_input_reaches_nodes_and_edges_also_in_the_action(e2e):
    turns = script_nodes(e2e, {})
    inputs = {"days": {"type": "number", "default": 7}, "deep": {"type": "boolean", "default": False}}
    edges = [{"from": "a", "to": "b", "when": {"expr": "input.deep && input.days > 1"}}]
    file = write_workflow(e2e, {"a": {}, "b": {}}, edges, inputs=inputs)
    assert run_workflow_file(e2e, file, "--input", '{"context": {"pr": 5}}').path == ["a"]
    assert parse_context(turns["a"][0])["input"] == {"context": {"pr": 5}, "days": 7, "deep": False}
    e2e.push({})
    assert e2e.run_action(workflow=file, input='{"deep": true}').path == ["a", "b"]


WRITER_NODE = {"permissions": "write", "outputs": ["issue", "pr"], "skills": ["github", "slack"]}
WRITE_CALLS = [
    call("write_file", path="NOTES.md", content="A note.\n"),
    call("slack_send_message", text="Hello, team"),
    emit_output("issue", title="An issue", body="Its body."),
    emit_output("pr", title="Add a note"),
]


def test_stage_previews_every_write_and_makes_none(e2e):
    script_nodes(e2e, {"a": WRITE_CALLS})
    output = e2e.run_command("workflow", "run", write_workflow(e2e, {"a": WRITER_NODE}), "--stage").out
    assert all(text in output for text in ("Its body.", "+A note.", "Hello, team"))
    assert not (e2e.github.writes or e2e.slack.messages) and e2e.branches == ["main"]


def test_a_dry_run_has_no_write_tool_and_stops_at_the_first_branch(e2e):
    turns = script_nodes(e2e, {"a": WRITE_CALLS})
    file = write_workflow(e2e, {"a": WRITER_NODE, "b": {}}, [{"from": "a", "to": "b", "when": "always"}])
    assert run_workflow_file(e2e, file, "--dry-run").path == ["a"]
    assert not any(result.ok for result in turns["a"][1].results)
    assert not {"shell", "edit_file", "github_create_issue"} & set(turns["a"][0].tools)
    assert not (e2e.github.writes or e2e.slack.messages) and e2e.branches == ["main"]


def test_stream_prints_only_events_and_then_the_result(e2e):
    script_nodes(e2e, {"a": [call("read_file", path="shop/users.py")]})
    file = write_workflow(e2e, {"a": {"permissions": "read"}, "b": {}})
    *events, result = map(json.loads, run_workflow_file(e2e, file, "--stream").out.splitlines())
    kinds = [event["type"] for event in events if event.get("tool") != "submit_result"]
    assert kinds == [
        *("skills:resolved", "workflow:start", "sources:resolved", "node:enter", "tool:call", "tool:result"),
        *("node:exit", "route", "node:enter", "node:exit", "workflow:end"),
    ]
    assert next(e for e in events if e["type"] == "route").items() >= {"from": "a", "to": "b"}.items()
    assert "display_name" in result["results"]["a"]["toolCalls"][0]["output"]
