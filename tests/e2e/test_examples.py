"""Runs each workflow in examples/ unmodified."""

import json
import os
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.e2e import agent_only, app
from tests.e2e.scripted_model import ScriptedModel, get_step_name
from tests.e2e.workflow_helpers import (
    emit_output,
    fix_with_assertion,
    get_node_name,
    parse_context,
    run_workflow_file,
    script_nodes,
)
from tests.fakes.model import call, submit
from tests.support import ROOT, run_sweny
from triage.yamlfile import read_yaml

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yml")), ids=lambda path: path.name)
def test_example_is_valid_without_warnings(path):
    assert json.loads(run_sweny("workflow", "validate", path, "--json").stdout) == {
        "valid": True,
        "errors": [],
        "warnings": [],
    }


def test_agent_only_has_the_built_in_graph_and_no_step():
    example, built_in = (
        read_yaml(path).data for path in (EXAMPLES / "agent-only.yml", ROOT / "triage/workflows/triage.yml")
    )
    assert [(e["from"], e["to"]) for e in example["edges"]] == [(e["from"], e["to"]) for e in built_in["edges"]]
    assert not any("uses" in node for node in example["nodes"].values())


def test_agent_only_opens_draft_pr_and_later_reopens_ticket(e2e):
    turns = agent_only.install_script(e2e, agent_only.build_new_bug_replies())
    e2e.log_bug()
    run = run_workflow_file(e2e, EXAMPLES / "agent-only.yml")
    assert run.path == ["prepare", "gather", "investigate", "create_issue", "implement", "create_pr", "notify"]
    assert "display_name" in parse_context(turns["Root Cause Analysis"][0])["gather"]["summary"]
    (issue,), (pull_request,) = e2e.github.issues, e2e.github.pull_requests
    assert "sweny:v1" in issue["body"] and (pull_request["title"], pull_request["draft"]) == ("[#1] Greet guests", True)
    assert "OK" in turns["Implement Fix"][1].results[2].text and set(e2e.branches) == {"main", pull_request["branch"]}
    assert app.FIX["new"] in e2e.run_remote_git("show", f"{pull_request['branch']}:{app.FIX['path']}")
    assert all(write["url"] in e2e.slack.texts[0] for write in run.list_writes())

    e2e.github.close(issue)
    agent_only.install_script(e2e, agent_only.build_duplicate_replies(["#1"], closed=True))
    assert run_workflow_file(e2e, EXAMPLES / "agent-only.yml").path[-2:] == ["skip", "notify"]
    assert (issue["state"], len(e2e.github.comments), len(e2e.github.issues)) == ("open", 1, 1)


@pytest.mark.parametrize(("verdicts", "pull_request_count"), [([False, True], 1), ([False] * 3, 0)])
def test_review_requests_at_most_two_revisions(e2e, verdicts, pull_request_count):
    remaining_verdicts = list(verdicts)

    def review(turn):
        if turn.number == 1:
            return [call("read_file", path=app.FIX["path"])]
        assert app.FIX["new"] in turn.results[0].text
        return [submit(approved=remaining_verdicts.pop(0), objections=["Say who has no name."])]

    def implement(turn):
        *edits, submission = ScriptedModel().implement(turn)
        if "Say who has no name." in turn.prompt:
            edits = [call("write_file", path="NOTES.md", content=f"Guests have no name. {len(remaining_verdicts)}\n")]
        return [*edits, submission]

    script_nodes(e2e, {"Review the fix": review})
    e2e.script.implement = implement
    e2e.log_bug()
    run = run_workflow_file(e2e, EXAMPLES / "reviewed-triage.yml")
    assert run.path[4:] == ["implement", "review"] * len(verdicts) + ["create_pr"] * pull_request_count + ["notify"]
    assert (len(e2e.github.issues), len(e2e.github.pull_requests), len(e2e.slack.messages)) == (
        1,
        pull_request_count,
        1,
    )
    for pull_request in e2e.github.pull_requests:
        assert not pull_request["draft"] and "Guests" in e2e.run_remote_git(
            "show", f"{pull_request['branch']}:NOTES.md"
        )


def test_digest_is_filed_once_and_does_not_suppress_triage(e2e):
    def write_digest(turn):
        context = parse_context(turn)
        rows = [
            f"{classified_group['group']['title']}: {classified_group['group']['count']}"
            for classified_group in context["gather"]["groups"]
        ]
        today = re.search(r"now: \w+ ([\d-]+)", turn.prompt)[1]
        body = "\n".join(rows[: context["input"]["top"]])
        return [emit_output("issue", title=f"Error digest, week of {today}", body=body, labels=["digest"]), submit()]

    script_nodes(e2e, {"Write the digest": write_digest, "verdict": [submit(verdict="yes")]})
    command = (EXAMPLES / "weekly-digest.yml", "--time-range", "7d")
    assert run_workflow_file(e2e, *command).requests == 0
    e2e.log_error("load", count=9)
    e2e.log_error("save", "KeyError", count=4)
    for _ in range(2):
        run_workflow_file(e2e, *command)
    (issue,) = e2e.github.issues
    assert re.search(r"ValueError.*: 9\nKeyError.*: 4", issue["body"]) and len(e2e.slack.messages) == 1
    assert ": 9" in next(turn.prompt for turn in e2e.model.turns if get_node_name(turn) == "verdict")
    assert len(e2e.run_sweep().list_writes("issue")) == 2


def test_errors_from_an_mcp_server_get_one_ticket_and_a_proven_fix(e2e):
    pytest.importorskip("mcp")
    e2e.push({"examples/failed_jobs_server.py": (EXAMPLES / "failed_jobs_server.py").read_text()})
    e2e.remove_fakes(e2e.datadog)
    e2e.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    e2e.env["JOBS_DB"] = str(e2e.directory / "queue.db")
    titles = iter(["Greeting a guest fails", "The same bug, in other words", "Nothing"])

    def investigate(turn):
        if turn.number == 1:
            return [call("jobs_list_failures")]
        fingerprints = re.findall(r'"fingerprint": ?"(\w+)"', turn.results[0].text)
        finding = agent_only.FINDING | {"title": next(titles), "is_duplicate": False, "fingerprints": fingerprints}
        return [submit(findings=[finding] if fingerprints else [])]

    e2e.script.investigate, e2e.script.implement = investigate, fix_with_assertion
    with closing(sqlite3.connect(e2e.env["JOBS_DB"])) as database, database:
        database.execute("CREATE TABLE failed_jobs (job, error, traceback, failed_at DEFAULT CURRENT_TIMESTAMP)")
        rows = [("greet", "KeyError: 'name'", app.capture_real_trace())] * 3
        database.executemany("INSERT INTO failed_jobs (job, error, traceback) VALUES (?, ?, ?)", rows)
    for _ in range(2):
        run_workflow_file(e2e, EXAMPLES / "mcp-source.yml")
    (issue,), (pull_request,) = e2e.github.issues, e2e.github.pull_requests
    assert issue["title"] == "Greeting a guest fails" and not pull_request["draft"]
    assert [get_step_name(turn) for turn in e2e.model.turns].count("implement") == 1
    Path(e2e.env["JOBS_DB"]).unlink()
    assert "jobs_list_failures must be called" in run_workflow_file(e2e, EXAMPLES / "mcp-source.yml", code=1).err
