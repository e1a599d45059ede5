"""Tests each model credential through the installed command, and the handling of invalid model responses.

The subscription token and the clouds need a network namespace, so their runs are in tests/agent/*_cases.py.
"""

from urllib.parse import urlsplit

import pytest

from tests.agent.support import assert_sweep_opens_proven_pr
from tests.e2e import app
from tests.e2e.scripted_model import make_finding, parse_groups, submit_findings
from tests.fakes.model import OAUTH_TOKEN, Stopped, call, submit
from tests.fakes.model_formats import Call
from tests.support import require_program, run_git

pytestmark = pytest.mark.slow


def use_provider(e2e, kind, **changes):
    e2e.remove_fakes(e2e.model)
    e2e.env |= e2e.model.get_env(kind) | changes


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("claude", "/v1/messages"),
        ("codex", "/v1/responses"),
        ("gemini", "/v1beta/openai/chat/completions"),
        ("openai-compatible", "/v1/chat/completions"),
    ],
)
def test_each_provider_opens_proven_pr(e2e, kind, path):
    use_provider(e2e, kind)
    assert_sweep_opens_proven_pr(e2e)
    assert {request.path for request in e2e.model.requests} == {path}


def test_oauth_token_set_as_api_key_is_never_sent(e2e):
    e2e.log_bug()
    run = e2e.run_sweep(env={"ANTHROPIC_API_KEY": OAUTH_TOKEN}, code=2)
    assert "claude-oauth-token" in run.err and not e2e.model.requests


@pytest.mark.parametrize(
    ("kind", "variable"), [("claude", "ANTHROPIC_API_KEY"), ("codex", "OPENAI_API_KEY"), ("gemini", "GEMINI_API_KEY")]
)
def test_rejected_credential_fails_the_run(e2e, kind, variable):
    use_provider(e2e, kind, **{variable: "a-key-that-expired"})
    e2e.log_bug()
    run = e2e.run_sweep(code=1)
    assert run.json["status"] == "failed" and variable in run.json["problems"][0]
    assert variable in e2e.slack.texts[0] and "a-key-that-expired" not in run.out + run.err
    assert len(e2e.model.requests) == 1 and not e2e.github.writes


def test_renewed_credential_works_without_backoff(e2e):
    e2e.log_error("load")
    for _ in range(3):
        e2e.sweep_in_process(env={"ANTHROPIC_API_KEY": "a-key-that-expired"}, code=1)
    assert len(e2e.slack.messages) == 1
    assert e2e.sweep_in_process().list_writes("issue")


def test_codex_gets_a_read_only_shell_with_no_network(e2e):
    require_program("bwrap")
    use_provider(e2e, "codex", SWENY_SANDBOX="bubblewrap")
    e2e.log_error("load")
    connect = f"import socket; socket.create_connection(('127.0.0.1', {urlsplit(e2e.model.url).port}))"
    commands = ["cat shop/users.py", "echo changed > shop/users.py", f'python3 -c "{connect}"', "env"]
    respond = e2e.script.investigate
    e2e.script.investigate = lambda turn: (
        respond(turn) if turn.results else [call("shell", command=c) for c in commands]
    )
    assert e2e.run_sweep().list_writes("issue")
    read, write, network, variables = (result.text for result in e2e.model.turns[1].results)
    assert "def display_name" in read and "Read-only file system" in write and "ConnectionRefusedError" in network
    assert "PATH=" in variables and "OPENAI" not in variables and "TOKEN" not in variables
    assert not {"edit_file", "write_file"} & set(e2e.model.turns[0].tools)
    assert not run_git(e2e.repo, "diff")


@pytest.mark.parametrize(("kind", "sandbox"), [("codex", "off"), ("claude", "auto"), ("gemini", "auto")])
def test_other_read_only_steps_get_no_shell(e2e, kind, sandbox):
    use_provider(e2e, kind, SWENY_SANDBOX=sandbox)
    e2e.log_error("load")
    e2e.sweep_in_process()
    assert "read_file" in e2e.model.turns[0].tools and "shell" not in e2e.model.turns[0].tools


def make_finding_script(**fields):
    return lambda turn: [submit_findings([make_finding(list(parse_groups(turn)), **fields)])]


INVALID_RESPONSES = {
    "text only": lambda turn: "I have filed issue #7 and opened a pull request. " * 20,
    "empty": lambda turn: "",
    "output limit": lambda turn: Stopped(None, make_finding_script()(turn), 10**6),
    "refuses": lambda turn: Stopped("content_filter", make_finding_script()(turn)),
    "broken JSON": lambda turn: [Call("submit_result", '{"findings": [{"title": "Bug"')],
    "wrong schema": lambda turn: [submit(findings="a bug")],
    "unknown severity": make_finding_script(severity="urgent"),
    "blank title": make_finding_script(title=" "),
    "invented ticket": make_finding_script(is_duplicate=True, duplicate_of="#404"),
    "invented group": lambda turn: [submit_findings([make_finding(["0123456789abcdef"])])],
    "no findings": lambda turn: [submit_findings([])],
    "writes by itself": lambda turn: [call("github_create_issue", repo="acme/shop", title="Bug"), call("edit_file")],
}


@pytest.mark.parametrize("name", INVALID_RESPONSES)
def test_invalid_response_fails_and_writes_nothing(e2e, name):
    use_provider(e2e, "openai-compatible")
    e2e.log_bug()
    e2e.script.investigate = INVALID_RESPONSES[name]
    run = e2e.sweep_in_process("--max-investigate-turns", "5", code=1)
    assert run.json["problems"] and not e2e.github.writes and e2e.branches == ["main"]
    e2e.script = type(e2e.script)()
    e2e.script.judge = lambda text: {"fix_complexity": "complex"}
    assert e2e.sweep_in_process().list_writes("issue"), "the error must be investigated again"


@pytest.mark.parametrize("kind", ["claude", "codex"])
def test_invalid_characters_in_response_are_sanitized(e2e, kind):
    use_provider(e2e, kind)
    e2e.log_error("load")
    respond = make_finding_script(title="Half \ud83d an emoji", root_cause="A \0 byte.")
    e2e.script.investigate = lambda turn: respond(turn) if turn.results else [call("search_code", query="\ud83d\0")]
    e2e.run_sweep()
    (issue,) = e2e.github.issues
    assert "an emoji" in issue["title"] and "\0" not in issue["body"]


@pytest.mark.parametrize(
    "script",
    [
        lambda turn: [call("edit_file", **app.FIX)] if turn.number == 1 else "All fixed, and the tests pass.",
        lambda turn: [submit(summary="All fixed.", test_files=[app.TEST["path"]], test_command="true")],
    ],
    ids=["edits without submitting", "claims a fix that it never made"],
)
def test_invalid_fix_keeps_issue_and_opens_no_pr(e2e, script):
    e2e.log_bug()
    e2e.script.implement = script
    e2e.sweep_in_process(code=None)
    assert len(e2e.github.issues) == 1 and not e2e.github.pull_requests and e2e.branches == ["main"]
    assert app.FINDING["title"] in e2e.slack.texts[0]
