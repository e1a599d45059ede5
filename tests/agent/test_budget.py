"""Model prices, and the enforcement of spending caps."""

from contextlib import suppress

import genai_prices
import pytest
import time_machine
from hypothesis import given
from hypothesis import strategies as st

from tests.agent.support import AgentHarness, build_script, build_tool, create_budget
from tests.fakes.model import Stopped, call, submit
from tests.fakes.server import DROP, Response
from triage.agent.options import PRICE
from triage.agent.prices import TokenCounts
from triage.domain.agent import AgentError, BudgetError, DailyBudgetError

READ_TOOL = build_tool("read", lambda: "a line of code\n" * 400)
SUBMIT_REPLY = [submit(cause="x")]


def use_max_output(turn):
    """Use the whole output token limit, and never submit a result."""
    return Stopped(None, [call("read")], turn.max_tokens)


@pytest.mark.parametrize(
    ("name", "expected_cost"),
    [
        ("claude-sonnet-5-6", 0.2 + 0.07 + 0.5 + 1),
        ("global.anthropic.claude-opus-5-6", 0.4 + 0.14 + 1 + 2),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", 1.1 * (0.1 + 0.07 + 0.25 + 0.5)),
        ("claude-haiku-4-5@20251001", 0.92),
        ("anthropic/claude-haiku-5-5", 5 * 0.092),
        ("claude-sonnet-5-9", 0),
    ],
)
def test_prices(name, expected_cost):
    tokens = TokenCounts(1_000_000, cache_read=700_000, cache_write=200_000, output=100_000)
    assert create_budget({}).record_usage(name, tokens).cost_usd == pytest.approx(expected_cost)


@pytest.mark.parametrize("prefix", ["global.", "us.", "eu.", "jp.", ""])
@pytest.mark.parametrize(
    "name",
    ["claude-sonnet-5-6", "claude-opus-4-6-v1", "claude-haiku-4-5-20251001-v1:0", "claude-sonnet-4-20250514-v1:0"],
)
def test_bedrock_cost_matches_the_aws_price_list(prefix, name):
    model_id = f"{prefix}anthropic.{name}"
    usage = genai_prices.Usage(input_tokens=9000, cache_read_tokens=4000, cache_write_tokens=3000, output_tokens=500)
    expected_cost = float(genai_prices.calc_price(usage, model_id, provider_id="aws").total_price)
    assert create_budget({}).compute_cost(model_id, TokenCounts(9000, 4000, 3000, 500)) == pytest.approx(expected_cost)


VERTEX_IN_EUROPE = {"SWENY_USE_VERTEX": "true", "CLOUD_ML_REGION": "europe-west1"}
PROFILE_ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile"


@pytest.mark.parametrize(
    ("env", "model_id", "expected_cost"),
    [
        ({}, f"{PROFILE_ARN}/us.anthropic.claude-sonnet-5-6", 1.1),
        ({}, f"{PROFILE_ARN}/global.anthropic.claude-sonnet-5-6", 1),
        ({}, "bedrock/apac.anthropic.claude-opus-5-6", 2.2),
        (VERTEX_IN_EUROPE, "claude-sonnet-5-6", 1.1),
        (VERTEX_IN_EUROPE, "claude-sonnet-4@20250514", 1.5),
        (VERTEX_IN_EUROPE | {"CLOUD_ML_REGION": "global"}, "claude-sonnet-5-6", 1),
        (VERTEX_IN_EUROPE | {"SWENY_USE_VERTEX": "false"}, "claude-sonnet-5-6", 1),
        (VERTEX_IN_EUROPE | {"SWENY_MODEL_PRICE": "2/10"}, "claude-sonnet-5-6", 1),
    ],
)
def test_regional_premium_applies_only_to_regional_list_prices(env, model_id, expected_cost):
    assert create_budget(env).compute_cost(model_id, TokenCounts(output=100_000)) == pytest.approx(expected_cost)


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
@pytest.mark.parametrize("cap", [0.02, 0.3, 1])
def test_run_cap_is_never_exceeded(model, provider, cap):
    model.script = use_max_output
    harness = AgentHarness(model.get_env(provider) | {"SWENY_MAX_COST_USD": cap})
    with pytest.raises(BudgetError, match="raise `max-cost-usd`") as failure:
        harness.run(READ_TOOL, turns=50)
    assert type(failure.value) is BudgetError
    assert cap / 2 < harness.budget.usage.cost_usd <= cap


def test_requests_final_result_before_budget_is_exhausted(model):
    model.script = lambda turn: SUBMIT_REPLY if "last turn" in turn.note else Stopped(None, [call("read")], 1500)
    harness = AgentHarness(model.env | {"SWENY_MAX_COST_USD": 0.3})
    assert harness.run(READ_TOOL, turns=50) == {"cause": "x"}
    assert 3 < len(model.turns) < 15


def test_conversations_share_the_cap(model):
    model.script = use_max_output
    harness = AgentHarness(model.env | {"SWENY_MAX_COST_USD": 1})
    for _ in range(6):
        with pytest.raises(BudgetError):
            harness.run(READ_TOOL)
    assert 0.9 < harness.budget.usage.cost_usd <= 1


def test_unused_reservation_does_not_limit_later_requests(model):
    model.script = build_script(SUBMIT_REPLY)
    harness = AgentHarness(model.env | {"SWENY_MAX_COST_USD": 0.4})
    assert [harness.run() for _ in range(4)] == [{"cause": "x"}] * 4
    assert {turn.max_tokens for turn in model.turns} == {32_000}


def test_reserves_max_cost_before_each_request(model):
    reservations = []
    harness = AgentHarness(model.env)
    model.script = lambda turn: (
        reservations.append(sum(harness.memory.document.spending.values())) or use_max_output(turn)
    )
    with pytest.raises(AgentError):
        harness.run(READ_TOOL, turns=2)
    first, second = reservations
    assert first < harness.budget.usage.cost_usd <= second


def test_daily_cap_includes_previous_runs(model):
    model.script = use_max_output
    harness = AgentHarness(model.env, spent_today=24.5)
    with pytest.raises(DailyBudgetError, match="max-daily-cost-usd"):
        harness.run(READ_TOOL)
    assert 0.4 < harness.budget.usage.cost_usd <= 0.5


def test_exhausted_daily_cap_sends_no_request(model):
    harness = AgentHarness(model.env, spent_today=25)
    with pytest.raises(DailyBudgetError):
        harness.run()
    assert not model.requests


def test_unpriced_model_has_token_cap(model):
    model.script = use_max_output
    harness = AgentHarness(model.get_env("openai-compatible") | {"SWENY_MAX_RUN_TOKENS": 40_000})
    with pytest.raises(BudgetError, match="max-run-tokens"):
        harness.run(READ_TOOL)
    usage = harness.budget.usage
    assert 10_000 < usage.input_tokens + usage.output_tokens <= 40_000
    assert usage.cost_usd == 0


def test_custom_price_enables_cost_cap(model):
    model.script = use_max_output
    harness = AgentHarness(
        model.get_env("openai-compatible") | {"SWENY_MODEL_PRICE": "$2 / $10", "SWENY_MAX_COST_USD": 0.2}
    )
    with pytest.raises(BudgetError, match="max-cost-usd"):
        harness.run(READ_TOOL)
    assert 0.1 < harness.budget.usage.cost_usd <= 0.2


def test_custom_price_overrides_list_price():
    budget = create_budget({"SWENY_MODEL_PRICE": "3/30"})
    assert budget.record_usage("claude-sonnet-5-6", TokenCounts(1_000_000, output=100_000)).cost_usd == pytest.approx(6)


@pytest.mark.parametrize("price", ["2", "2/10/3", "2,5/10", "-1/3"])
def test_rejects_malformed_price(price):
    with pytest.raises(ValueError, match="such as 2/10"):
        PRICE.parse(price)


def test_lost_response_is_charged(model, harness, retry_delays):
    model.script = build_script(SUBMIT_REPLY)
    model.fail(DROP, times=1, after=True)
    harness.run()
    assert harness.transcript.usage.requests == 2
    assert harness.transcript.usage.input_tokens >= sum(input_tokens for input_tokens, _, _ in model.billed)


def test_cap_applies_when_server_reports_no_usage(model):
    calls = [{"id": "1", "type": "function", "function": {"name": "read", "arguments": ""}}]
    model.fail(Response({"choices": [{"message": {"role": "assistant", "tool_calls": calls}}]}))
    with pytest.raises(BudgetError):
        AgentHarness(model.get_env("openai-compatible") | {"SWENY_MAX_RUN_TOKENS": 20_000}).run(READ_TOOL)


@given(st.floats(0.01, 20), st.lists(st.tuples(st.integers(1, 900_000), st.floats(0, 1)), max_size=30))
def test_no_request_sequence_exceeds_cap(cap, requests):
    budget = create_budget({"SWENY_MAX_COST_USD": f"{cap:.2f}"})
    for input_tokens, output_fraction in requests:
        with suppress(BudgetError):
            output = budget.get_output_limit("claude-opus-5-6", input_tokens, 1000, 32_000)
            budget.record_usage(
                "claude-opus-5-6",
                TokenCounts(input_tokens, cache_write=input_tokens, output=int(output * output_fraction)),
            )
    assert budget.usage.cost_usd <= round(cap, 2)


@pytest.mark.parametrize(("day", "expected_cost"), [("2026-12-31", 0.075 + 0.375), ("2027-01-02", 0.15 + 0.75)])
def test_price_depends_on_date(day, expected_cost):
    with time_machine.travel(f"{day}T12:00:00Z"):
        cost = create_budget({}).record_usage("gemini-3.8-flash", TokenCounts(100_000, output=100_000)).cost_usd
    assert cost == pytest.approx(expected_cost)


def test_openai_cache_writes_are_priced(model):
    usage = {"input_tokens": 100_000, "input_tokens_details": {"cache_write_tokens": 100_000}, "output_tokens": 0}
    function_call = {"type": "function_call", "call_id": "1", "name": "submit_result", "arguments": '{"cause": "x"}'}
    model.fail(Response({"output": [function_call], "usage": usage}))
    harness = AgentHarness(model.get_env("codex"))
    harness.run()
    assert harness.budget.usage.cost_usd == pytest.approx(0.25)


@given(*[st.integers(-10, 2_000_000)] * 4)
def test_any_token_counts_give_non_negative_cost(input_tokens, cache_read, cache_write, output):
    assert (
        create_budget({})
        .record_usage("claude-sonnet-5-6", TokenCounts(input_tokens, cache_read, cache_write, output))
        .cost_usd
        >= 0
    )
