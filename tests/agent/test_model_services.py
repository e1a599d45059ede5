"""Provider selection, and the handling of model service failures."""

import socket
import subprocess
import sys

import pytest

from tests.agent.support import AgentHarness, build_script, parse_settings
from tests.fakes.model import API_KEY, OAUTH_TOKEN, FakeModel, submit
from tests.fakes.model_formats import build_event_stream
from tests.fakes.server import DROP, Response
from tests.support import ROOT
from triage.agent import has_credential
from triage.agent.metered_conversation import MAX_MODEL_ATTEMPTS
from triage.domain.agent import AgentError, CredentialError
from triage.errors import ConfigError, DeadlineError

pytestmark = pytest.mark.usefixtures("retry_delays")
SUBMIT_REPLY = [submit(cause="x")]
KEYS = {"ANTHROPIC_API_KEY": "a", "OPENAI_API_KEY": "o", "GOOGLE_API_KEY": "g"}


@pytest.mark.parametrize(
    ("env", "name"),
    [
        (KEYS, "Anthropic (claude-sonnet-5-6)"),
        (KEYS | {"SWENY_MODEL": "opus"}, "Anthropic (claude-opus-5-6)"),
        (KEYS | {"CLAUDE_CODE_OAUTH_TOKEN": "t"}, "Claude Code (claude-sonnet-5-6)"),
        (KEYS | {"SWENY_AGENT": "gemini"}, "Gemini (gemini-3.8-flash)"),
        ({"OPENAI_API_KEY": "o", "GEMINI_API_KEY": "g"}, "OpenAI (gpt-6.2-sol)"),
        ({"GEMINI_API_KEY": "g", "CLAUDE_CODE_USE_BEDROCK": "0"}, "Gemini (gemini-3.8-flash)"),
        ({"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}, "Bedrock (global.anthropic.claude-sonnet-5-6)"),
    ],
)
def test_selects_agent_by_credentials(env, name):
    agent = AgentHarness(env).agent
    assert has_credential(parse_settings(env))
    assert (agent.name, agent.read_only_shell) == (name, name.startswith("OpenAI"))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({}, "ANTHROPIC_API_KEY"),
        ({"SWENY_AGENT": "codex", "ANTHROPIC_API_KEY": "a"}, "OPENAI_API_KEY"),
        ({"SWENY_AGENT": "openai-compatible", "OPENAI_API_KEY": "o"}, "OPENAI_BASE_URL"),
        ({"SWENY_AGENT": "openai-compatible", "OPENAI_BASE_URL": "http://localhost:1/v1"}, "needs `model`"),
        ({"ANTHROPIC_API_KEY": OAUTH_TOKEN}, "contains a subscription token"),
        ({"ANTHROPIC_AUTH_TOKEN": OAUTH_TOKEN}, "contains a subscription token"),
        ({"ANTHROPIC_API_KEY": "sk-one\ntwo"}, "paste it again"),
        ({"OPENAI_API_KEY": "“sk-one”"}, "paste it again"),
        ({"CLAUDE_CODE_USE_BEDROCK": "1"}, "AWS_REGION"),
        ({"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", "AWS_ACCESS_KEY_ID": "a"}, "AWS_SECRET_"),
        ({"CLAUDE_CODE_USE_VERTEX": "1"}, "ANTHROPIC_VERTEX_PROJECT_ID"),
        ({"CLAUDE_CODE_USE_VERTEX": "1", "CLAUDE_CODE_USE_BEDROCK": "1"}, "only one"),
    ],
)
def test_config_error_names_missing_or_invalid_setting(env, message):
    with pytest.raises(ConfigError, match=message):
        AgentHarness(env)


def test_missing_extra_error_has_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "claude_agent_sdk", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[claude-code\]'"):
        AgentHarness({"CLAUDE_CODE_OAUTH_TOKEN": "t"})


def test_creating_agent_imports_no_sdk():
    code = """
import sys
import triage.agent
assert "pydantic" not in sys.modules
from tests.agent.support import AgentHarness  # its memory needs pydantic
for name in ("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "GEMINI_API_KEY"):
    AgentHarness({name: "key"})
print({"anthropic", "openai", "claude_agent_sdk", "httpx", "httpx2", "jsonschema"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_models_and_effort(model, claude):
    model.script = build_script(SUBMIT_REPLY)
    claude.run(effort="high")
    claude.run(use_small_model=True, effort="low")
    claude.run(use_small_model=True, model="claude-haiku-4-5")
    AgentHarness(model.env | {"SWENY_MODEL": "claude-opus-9"}).run(use_small_model=True)
    assert [(turn.model, turn.body.get("output_config")) for turn in model.turns] == [
        ("claude-sonnet-5-6", {"effort": "high"}),
        ("claude-haiku-5-5", {"effort": "low"}),
        ("claude-haiku-4-5", None),
        ("claude-opus-9", None),
    ]


def test_gateway_token_and_base_url(model):
    model.script = build_script(SUBMIT_REPLY)
    assert AgentHarness({"ANTHROPIC_AUTH_TOKEN": API_KEY, "ANTHROPIC_BASE_URL": f"{model.url}/"}).run() == {
        "cause": "x"
    }


def test_probe_sends_one_small_request(model, harness):
    assert harness.agent.probe().startswith(f"{harness.agent.name} responds")
    assert [turn.max_tokens for turn in model.turns] == [500]
    assert harness.budget.usage.cost_usd < 0.001


@pytest.mark.parametrize(
    ("provider", "variable"),
    [("claude", "ANTHROPIC_API_KEY"), ("codex", "OPENAI_API_KEY"), ("gemini", "GEMINI_API_KEY")],
)
def test_a_rejected_key_names_its_variable(model, provider, variable):
    with pytest.raises(CredentialError, match=variable):
        AgentHarness(model.get_env(provider) | {variable: "expired"}).agent.probe()
    assert len(model.requests) == 1


def test_unknown_model_raises_credential_error(harness):
    with pytest.raises(CredentialError, match=r"has no model 'sonet'.*check `model`"):
        harness.run(model="sonet")


@pytest.mark.parametrize(
    ("status", "reason", "expected_error", "attempts"),
    [
        (403, "not allowed", CredentialError, 1),
        (400, "Your credit balance is too low", CredentialError, 1),
        (400, "prompt is too long", AgentError, 1),
        (429, "slow down", CredentialError, MAX_MODEL_ATTEMPTS),
        (529, "Overloaded", CredentialError, MAX_MODEL_ATTEMPTS),
    ],
)
def test_distinguishes_service_errors_from_task_errors(model, harness, status, reason, expected_error, attempts):
    model.fail(Response({"error": {"message": reason}}, status))
    with pytest.raises(AgentError) as failure:
        harness.run()
    assert type(failure.value) is expected_error
    assert len(model.requests) == harness.transcript.usage.requests == attempts
    assert harness.transcript.usage.input_tokens == 0


@pytest.mark.parametrize("page", [Response("<html>Sign in</html>"), Response({"ok": True})])
def test_unexpected_response_format_raises_credential_error(model, harness, page):
    model.fail(page)
    with pytest.raises(CredentialError, match="its base URL"):
        harness.run()


def test_unreachable_service_fails_at_no_cost():
    with FakeModel() as stopped_server:
        harness = AgentHarness(stopped_server.env)
    with pytest.raises(CredentialError, match="could not be reached"):
        harness.run()
    assert harness.budget.usage.cost_usd == 0


def test_a_redirect_is_not_followed(model, harness):
    with FakeModel() as redirect_target:
        model.fail(Response("", 307, {"location": f"{redirect_target.url}/v1/messages"}))
        with pytest.raises(CredentialError, match="307"):
            harness.run()
    assert not redirect_target.requests


def test_retries_after_rate_limit_delay(model, harness, retry_delays):
    model.script = build_script(SUBMIT_REPLY)
    model.fail(Response({}, 429, {"retry-after": "0.2"}), times=1)
    assert harness.run() == {"cause": "x"}
    assert retry_delays == [0.2]


def test_retries_for_three_minutes(model, harness, retry_delays):
    model.script = build_script(SUBMIT_REPLY)
    model.fail(Response({}, 503), times=MAX_MODEL_ATTEMPTS - 1)
    assert harness.run() == {"cause": "x"}
    assert sum(retry_delays) > 180


def test_lost_responses_have_lower_retry_limit(model, claude):
    model.script = build_script(SUBMIT_REPLY)
    model.fail(DROP, after=True)
    with pytest.raises(CredentialError, match="could not be reached"):
        claude.run()
    assert len(model.requests) == 4


def test_gemini_rate_limit_uses_retry_delay_from_body(model, retry_delays):
    retry_info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34s"}
    reason = "You exceeded your current quota, please check your plan and billing details."
    error = {"code": 429, "message": reason, "status": "RESOURCE_EXHAUSTED", "details": [retry_info]}
    model.fail(Response([{"error": error}], 429))
    with pytest.raises(CredentialError, match="rate limit") as failure:
        AgentHarness(model.get_env("gemini")).run()
    assert set(retry_delays) == {34}
    assert "GEMINI_API_KEY" not in str(failure.value)


def test_openai_insufficient_quota_is_not_retried(model):
    model.fail(Response({"error": {"message": "You exceeded your current quota.", "code": "insufficient_quota"}}, 429))
    with pytest.raises(CredentialError, match="has no credit"):
        AgentHarness(model.get_env("codex")).run()
    assert len(model.requests) == 1


def test_enables_tcp_keep_alive(model, harness):
    sockets = []

    def record_socket(event, arguments):
        if event == "socket.connect" and not keep_alive_flags:
            sockets.append(arguments[0])

    keep_alive_flags = []
    sys.addaudithook(record_socket)
    model.script = lambda turn: (
        keep_alive_flags.append(sockets[-1].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)) or SUBMIT_REPLY
    )
    harness.run()
    assert keep_alive_flags[0]


def test_retry_delay_beyond_deadline_fails_immediately(model, harness):
    model.fail(Response({}, 429, {"retry-after": "86400"}))
    with pytest.raises(DeadlineError, match="86400 s"):
        harness.run()


@pytest.mark.parametrize(
    "final_events", [[], [{"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}]]
)
def test_retries_aborted_stream(model, claude, final_events):
    start = {"role": "assistant", "content": [], "usage": {"input_tokens": 9, "output_tokens": 1}}
    partial_call = {"type": "tool_use", "id": "1", "name": "submit_result", "input": {"cause": "half"}}
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": partial_call},
    ]
    model.script = build_script(SUBMIT_REPLY)
    model.fail(build_event_stream(events + final_events), times=1)
    assert claude.run() == {"cause": "x"}
    assert claude.transcript.usage.input_tokens > model.billed[0][0]


def test_deadline_aborts_hanging_request(model, claude):
    claude.agent.probe()  # so that the SDK import does not count against the deadline
    model.fail(Response({}, 500), delay=30)
    harness = AgentHarness(model.env, timeout_seconds=1)
    with pytest.raises(DeadlineError):
        harness.run()
    assert harness.budget.usage.cost_usd > 0
