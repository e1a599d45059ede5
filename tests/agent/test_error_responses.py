"""Errors whose HTTP status is misleading: a failure inside a 200, and an exhausted account behind a 429."""

import pytest

from tests.agent.support import AgentHarness, build_script
from tests.fakes.model import submit
from tests.fakes.model_formats import build_failed_stream, build_spend_cap_response
from tests.fakes.server import Response
from triage.agent.metered_conversation import MAX_MODEL_ATTEMPTS
from triage.domain.agent import AgentError, BudgetError, CredentialError
from triage.retry import MAX_ATTEMPTS

pytestmark = pytest.mark.usefixtures("retry_delays")
PARTIAL_CALL = {"type": "tool_use", "id": "toolu_1", "name": "submit_result", "input": {"cause": "partial"}}
OVERLOADED = {"type": "overloaded_error", "message": "Overloaded"}
PROVIDER_DOWN = {"code": 502, "message": "Provider returned error"}


def build_failed_response(code, output=()):
    """Build a Responses API object whose generation failed."""
    return Response({"status": "failed", "error": {"code": code, "message": "Failed"}, "output": list(output)})


def build_failed_choice(content):
    """Build a chat completion whose upstream provider failed, as OpenRouter reports it."""
    message = {"role": "assistant", "content": content}
    return Response({"choices": [{"message": message, "finish_reason": "error", "error": PROVIDER_DOWN}]})


@pytest.mark.parametrize(
    ("provider", "response", "is_billed"),
    [
        ("claude", build_failed_stream("overloaded_error"), False),
        ("claude", build_failed_stream("api_error"), False),
        ("claude", build_failed_stream("rate_limit_error"), False),
        ("claude", build_failed_stream("timeout_error"), False),
        ("claude", build_failed_stream("overloaded_error", blocks=[PARTIAL_CALL]), True),
        ("claude", Response({"type": "error", "error": OVERLOADED}), False),
        ("codex", build_failed_response("server_error"), False),
        ("codex", build_failed_response("rate_limit_exceeded"), False),
        ("codex", build_failed_response("server_error", [{"type": "reasoning"}]), True),
        ("openai-compatible", Response({"error": PROVIDER_DOWN}), False),
        ("openai-compatible", build_failed_choice(""), False),
        ("openai-compatible", build_failed_choice("The cause is"), True),
    ],
)
def test_transient_error_inside_a_200_is_retried_for_three_minutes(model, retry_delays, provider, response, is_billed):
    model.script = build_script([submit(cause="x")])
    model.fail(response, times=MAX_MODEL_ATTEMPTS - 1)
    harness = AgentHarness(model.get_env(provider))
    assert harness.run() == {"cause": "x"}
    assert sum(retry_delays) > 180
    assert model.turns[0].number == 1
    assert (harness.budget.usage.input_tokens > model.billed[0][0]) is is_billed


@pytest.mark.parametrize(
    ("provider", "response", "expected_error", "expected_request_count"),
    [
        ("claude", build_failed_stream("invalid_request_error", "Output blocked"), AgentError, 1),
        ("claude", build_failed_stream("billing_error"), CredentialError, 1),
        ("claude", build_failed_stream("overloaded_error"), CredentialError, MAX_MODEL_ATTEMPTS),
        ("claude", build_failed_stream("undocumented_error"), CredentialError, MAX_ATTEMPTS),
        ("codex", build_failed_response("invalid_prompt"), AgentError, 1),
        ("openai-compatible", Response({"error": {"code": 400, "message": "Too long"}}), AgentError, 1),
    ],
)
def test_error_type_inside_a_200_decides_the_attempts(
    model, provider, response, expected_error, expected_request_count
):
    model.fail(response)
    with pytest.raises(AgentError) as failure:
        AgentHarness(model.get_env(provider)).run()
    assert type(failure.value) is expected_error
    assert len(model.requests) == expected_request_count


def test_retries_of_billed_errors_stop_at_the_cost_cap(model):
    model.fail(build_failed_stream("overloaded_error", blocks=[PARTIAL_CALL]))
    harness = AgentHarness(model.env | {"SWENY_MAX_COST_USD": 0.1})
    with pytest.raises(BudgetError):
        harness.run(user="word " * 4000)
    assert 1 < len(model.requests) < MAX_MODEL_ATTEMPTS


OPENAI_BILLING_CODES = [
    "credit_balance_exhausted",
    "billing_not_active",
    "api_key_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
]
GEMINI_BILLING_MESSAGES = [
    "Your project has exceeded its monthly spending cap.",
    "Your prepayment credits are depleted.",
]


@pytest.mark.parametrize(
    ("provider", "body"),
    [
        ("claude", build_spend_cap_response().body),
        ("claude", {"error": {"message": "Paused", "details": {"error_code": "enforced_spend_limit_reached"}}}),
        *(("codex", {"error": {"message": "Paused", "code": code}}) for code in OPENAI_BILLING_CODES),
        ("openai-compatible", {"error": {"message": "Paused", "type": "insufficient_quota", "code": None}}),
        ("claude", {"error": {"message": "Budget has been exceeded!", "type": "budget_exceeded", "code": "429"}}),
        ("openai-compatible", {"error": {"message": "Your account is suspended due to insufficient balance"}}),
        *(("gemini", [{"error": {"code": 429, "message": message}}]) for message in GEMINI_BILLING_MESSAGES),
    ],
)
def test_exhausted_account_fails_without_a_retry(model, provider, body):
    model.fail(Response(body, 429))
    with pytest.raises(CredentialError, match="billing") as failure:
        AgentHarness(model.get_env(provider)).run()
    assert "rate limit" not in str(failure.value)
    assert len(model.requests) == 1
