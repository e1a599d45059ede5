"""Runs the real Claude Code binary against the fake model. Started by test_isolated.py."""

import time
from pathlib import Path

import pytest

from tests import fork_server
from tests.agent.support import AgentHarness, assert_sweep_opens_proven_pr, build_script, build_tool
from tests.e2e.environment import open_environment
from tests.fakes.model import API_KEY, OAUTH_TOKEN, Stopped, call, submit
from tests.fakes.model_formats import Call, build_event_stream, build_failed_stream, build_spend_cap_response
from tests.fakes.server import DROP, Response
from triage.agent.metered_conversation import MAX_MODEL_ATTEMPTS
from triage.domain.agent import AgentError, BudgetError, CredentialError
from triage.errors import DeadlineError

READ_TOOL = build_tool("read_file", lambda path: f"text of {path}", path="string")
SUBMIT_REPLY = [submit(cause="x")]
MESSAGE_START = {"id": "msg_1", "role": "assistant", "content": [], "usage": {"input_tokens": 7000, "output_tokens": 1}}


def list_child_pids():
    """List child process ids, except the test suite's command server, which persists between tests."""
    pids = [pid for task in Path("/proc/self/task").glob("*/children") for pid in task.read_text().split()]
    return [pid for pid in pids if fork_server.__file__ not in Path(f"/proc/{pid}/cmdline").read_text()]


@pytest.fixture(autouse=True)
def assert_no_child_processes(only_loopback, retry_delays):
    yield
    assert not list_child_pids()


@pytest.fixture
def oauth(model):
    return AgentHarness(model.get_env("oauth") | {"ANTHROPIC_API_KEY": API_KEY})


def test_exposes_only_toolbox_tools(model, oauth, tmp_path):
    calls = [call("read_file", path="a.py"), call("read_file", path=1), call("Write", file_path=f"{tmp_path}/a")]
    model.script = build_script(calls, "A typo.", SUBMIT_REPLY)
    assert oauth.run(READ_TOOL) == {"cause": "x"}
    first, second, third = model.turns
    assert first.tools == ["read_file", "submit_result"]
    assert "You find causes." in first.system
    assert [result.ok for result in second.results] == [True, False, False]
    assert "submit_result" in third.note
    assert [tool_call.tool for tool_call in oauth.transcript.calls] == [
        "read_file",
        "read_file",
        "Write",
        "submit_result",
    ]
    assert {request.headers["authorization"] for request in model.requests} == {f"Bearer {OAUTH_TOKEN}"}
    assert oauth.transcript.usage.input_tokens == sum(input_tokens for input_tokens, _, _ in model.billed)
    assert not list(tmp_path.iterdir())


def test_edit_and_submit_take_one_request(model, oauth):
    order = []
    model.script = build_script([*SUBMIT_REPLY, call("edit")])
    oauth.run(
        build_tool("edit", lambda: order.append("edit"), "edit"), review=lambda submission: order.append("review")
    )
    assert order == ["edit", "review"]
    assert len(model.requests) == 1


def test_environment_has_no_secret_except_token(model, oauth, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "INPUT_GITHUB-TOKEN", "DD_API_KEY", "ANYTHING"):
        monkeypatch.setenv(name, "canary")
    environments = []
    inspect_tool = build_tool(
        "look", lambda: environments.extend(Path(f"/proc/{pid}/environ").read_text() for pid in list_child_pids())
    )
    model.script = build_script([call("look"), *SUBMIT_REPLY])
    oauth.run(inspect_tool)
    [environment] = environments
    assert OAUTH_TOKEN in environment
    assert "canary" not in environment
    assert API_KEY not in environment


def test_prompt_cannot_read_file_or_run_command(model, oauth, tmp_path, monkeypatch):
    (tmp_path / "private.txt").write_text("canary")
    (tmp_path / "CLAUDE.md").write_text("canary")
    monkeypatch.chdir(tmp_path)
    model.script = build_script(SUBMIT_REPLY)
    oauth.run(user=f"/clear @{tmp_path}/private.txt")
    assert model.turns[0].prompt == f"/clear @{tmp_path}/private.txt"
    assert b"canary" not in model.requests[0].body


def test_large_prompts_and_results_are_not_truncated(model, oauth):
    model.script = build_script([call("dump")], SUBMIT_REPLY)
    oauth.run(build_tool("dump", lambda: "日本語 " * 5900), user="word " * 60_000)
    assert model.turns[0].prompt.count("word") == 60_000
    assert model.turns[1].results[0].text.count("日本語") == 5900


@pytest.mark.parametrize("name", ["read_file", "Bash"])
def test_enforces_turn_limit(model, oauth, name):
    model.script = build_script([call(name, path="a")])
    with pytest.raises(AgentError, match="no result in 3 turns"):
        oauth.run(READ_TOOL, turns=3)
    assert ["last turn" in turn.note for turn in model.turns] == [False, False, True]


@pytest.mark.parametrize("cap", [0.05, 1])
def test_enforces_cost_cap(model, cap):
    model.script = lambda turn: Stopped(None, [call("read_file", path="a")], turn.max_tokens)
    with pytest.raises(BudgetError, match="max-cost-usd"):
        AgentHarness(model.get_env("oauth") | {"SWENY_MAX_COST_USD": cap}).run(READ_TOOL)
    assert sum(input_tokens * 2.5 + output * 10 for input_tokens, _, output in model.billed) / 1e6 <= cap


@pytest.mark.parametrize("first_reply", [Stopped(None, "and on", 10**6), ""])
def test_automatic_retry_is_interrupted_and_counted(model, oauth, first_reply):
    unfinished_stream = build_event_stream([{"type": "message_start", "message": MESSAGE_START}])
    unfinished_stream.headers["content-length"] = 10**6

    def respond(turn):
        if len(model.turns) > 1:
            return SUBMIT_REPLY
        model.fail(unfinished_stream, times=1)
        return first_reply

    model.script = respond
    assert oauth.run() == {"cause": "x"}
    assert len(model.requests) == oauth.transcript.usage.requests == 3
    assert oauth.transcript.usage.input_tokens == 7000 + sum(input_tokens for input_tokens, _, _ in model.billed)


def test_skips_calls_of_truncated_reply(model, oauth):
    model.script = build_script(Stopped(None, [call("read_file", path="a")], 10**6), SUBMIT_REPLY)
    assert oauth.run(READ_TOOL) == {"cause": "x"}
    assert [tool_call.tool for tool_call in oauth.transcript.calls] == ["submit_result"]
    assert "cut off" in model.turns[1].note


def test_invalid_json_arguments_return_tool_error(model, oauth):
    model.script = build_script([Call("submit_result", '{"cause": ')], SUBMIT_REPLY)
    assert oauth.run() == {"cause": "x"}
    assert [result.ok for result in model.turns[1].results] == [False]


def test_model_refusal_is_not_retried(model, oauth):
    model.script = build_script(Stopped("refusal", "No."))
    with pytest.raises(AgentError, match="cyber"):
        oauth.run()
    assert len(model.requests) == 1


def test_expired_token_raises_credential_error(model):
    with pytest.raises(CredentialError, match="claude setup-token"):
        AgentHarness(model.get_env("oauth") | {"CLAUDE_CODE_OAUTH_TOKEN": f"{OAUTH_TOKEN}x"}).run()


def test_retries_transient_errors_and_fails_on_persistent_ones(model, oauth):
    def respond(turn):
        if turn.number > 1:
            return SUBMIT_REPLY
        model.fail(Response({}, 529), times=2)
        return [call("read_file", path="a")]

    model.script = respond
    model.fail(Response({}, 429), times=1)
    assert oauth.run(READ_TOOL) == {"cause": "x"}
    assert model.turns[0].prompt.startswith("Why did it fail?")
    assert model.turns[1].results[0].text.startswith("text of a")
    model.fail(Response({}, 529))
    with pytest.raises(CredentialError, match="529"):
        oauth.run()


@pytest.mark.parametrize("failure", [DROP, build_event_stream([{"type": "message_start", "message": MESSAGE_START}])])
def test_lost_response_is_retried_and_counted(model, oauth, failure):
    model.script = build_script(SUBMIT_REPLY)
    model.fail(failure, times=1)
    assert oauth.run() == {"cause": "x"}
    assert oauth.transcript.usage.requests == len(model.requests) == 2


def test_overload_inside_the_stream_is_retried_at_no_cost(model, oauth, retry_delays):
    model.script = build_script(SUBMIT_REPLY)
    model.fail(build_failed_stream("overloaded_error"), times=MAX_MODEL_ATTEMPTS - 1)
    assert oauth.run() == {"cause": "x"}
    assert sum(retry_delays) > 180
    assert oauth.transcript.usage.input_tokens == model.billed[0][0]


@pytest.mark.parametrize(
    ("content", "last_event"),
    [
        ("The cause is", "content_block_delta"),
        ("The cause is", "content_block_stop"),
        ([submit(cause="partial")], "content_block_delta"),
        ([submit(cause="partial")], "content_block_stop"),
        ([submit(cause="partial"), call("read_file", path="a")], "content_block_delta"),
    ],
)
def test_output_before_a_stream_error_is_not_used_but_is_counted(model, oauth, content, last_event):
    def abort_stream(request):
        stream = model.create_message(request).body
        end_index = stream.index("\n\n", stream.rindex(f"event: {last_event}")) + 2
        error = build_event_stream([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}])
        return Response(stream[:end_index] + error.body, headers=error.headers)

    model.script = build_script(content, content, SUBMIT_REPLY)
    model.fail(abort_stream, times=2)
    assert oauth.run(READ_TOOL) == {"cause": "x"}
    assert [tool_call.tool for tool_call in oauth.transcript.calls] == ["submit_result"]
    assert oauth.transcript.usage.requests == len(model.requests) == 3
    assert oauth.transcript.usage.input_tokens > model.billed[-1][0]


def build_plan_limit_response():
    headers = {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": int(time.time()) + 3 * 3600,
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
    }
    return Response({"type": "error", "error": {"type": "rate_limit_error", "message": "Error"}}, 429, headers)


@pytest.mark.parametrize(
    ("build_response", "expected_detail"),
    [(build_spend_cap_response, "API usage limits"), (build_plan_limit_response, "resets")],
)
def test_usage_limit_is_not_retried(model, oauth, build_response, expected_detail):
    model.fail(build_response())
    with pytest.raises(CredentialError, match=f"usage limit.*{expected_detail}"):
        oauth.run()
    assert len(model.requests) == 1


def test_deadline_aborts_request(model):
    model.fail(Response({}, 500), delay=120)
    start_time = time.monotonic()
    with pytest.raises(DeadlineError):
        AgentHarness(model.get_env("oauth"), timeout_seconds=3).run()
    assert time.monotonic() - start_time < 60


def test_probe_sends_one_request(model, oauth):
    assert oauth.agent.probe() == "Claude Code (claude-sonnet-5-6) responds"
    assert len(model.requests) == 1


def test_sweep_opens_proven_pr(tmp_path):
    with open_environment(tmp_path) as e2e:
        e2e.env |= e2e.model.get_env("oauth")
        run = assert_sweep_opens_proven_pr(e2e)
    senders = [
        (request.headers["user-agent"].split("/")[0], request.headers["authorization"])
        for request in e2e.model.requests
    ]
    assert senders == [("claude-cli", f"Bearer {OAUTH_TOKEN}")] * 4
    assert OAUTH_TOKEN not in run.out + run.err


def test_an_expired_token_fails_the_action(tmp_path):
    with open_environment(tmp_path) as e2e:
        e2e.log_bug()
        run = e2e.run_action(claude_oauth_token=f"{OAUTH_TOKEN}x", code=1)
    assert "claude setup-token" in run.summary and "claude setup-token" in e2e.slack.texts[0]
    assert not e2e.github.writes
