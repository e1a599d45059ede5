"""The options that select the model, its credential and its spending caps."""

from typing import Any

from triage.agent.prices import parse_price
from triage.domain.options import (
    Option,
    make_choice_parser,
    make_secret_option,
    make_url_option,
    parse_bool,
    parse_dollars,
    parse_positive_int,
    parse_text,
)

AGENT = Option(
    "agent",
    "claude, codex, gemini, openai-compatible, or none to investigate by rules. "
    "Default: the first of claude, codex and gemini that has a credential.",
    make_choice_parser("claude", "codex", "gemini", "openai-compatible", "none"),
)
MODEL = Option("model", "The model's id. Default: claude-sonnet-5-6, gpt-6.2-sol or gemini-3.8-flash.", parse_text)

ANTHROPIC_KEY = make_secret_option("anthropic-api-key", "An Anthropic API key.", "ANTHROPIC_API_KEY")
WORKSPACE_ID = Option(
    "anthropic-workspace-id",
    "The workspace (`wrkspc_...`) to use with an Anthropic API key that is not scoped to one.",
    parse_text,
    env=("ANTHROPIC_WORKSPACE_ID",),
    trust="guarded",
)
GATEWAY_TOKEN = make_secret_option(
    "anthropic-auth-token", "A gateway's token, used when there is no key.", "ANTHROPIC_AUTH_TOKEN"
)
ANTHROPIC_URL = make_url_option(
    "anthropic-base-url",
    "The base URL of Anthropic's API, or of a gateway.",
    "ANTHROPIC_BASE_URL",
    default="https://api.anthropic.com",
)
OAUTH_TOKEN = make_secret_option(
    "claude-oauth-token",
    "A subscription token from `claude setup-token`, passed only to Claude Code. Overrides the API key.",
    "CLAUDE_CODE_OAUTH_TOKEN",
)
BEDROCK = Option(
    "use-bedrock", "Reach Claude through Amazon Bedrock.", parse_bool, False, ("CLAUDE_CODE_USE_BEDROCK",), "guarded"
)
BEDROCK_KEY = make_secret_option(
    "bedrock-api-key", "A Bedrock API key, instead of AWS credentials.", "AWS_BEARER_TOKEN_BEDROCK"
)
VERTEX = Option(
    "use-vertex", "Reach Claude through Google Vertex AI.", parse_bool, False, ("CLAUDE_CODE_USE_VERTEX",), "guarded"
)
VERTEX_REGION = Option("vertex-region", "The Vertex AI region.", parse_text, "global", ("CLOUD_ML_REGION",), "guarded")

OPENAI_KEY = make_secret_option(
    "openai-api-key", "An API key for OpenAI, or for an OpenAI-compatible server.", "OPENAI_API_KEY"
)
OPENAI_URL = make_url_option(
    "openai-base-url",
    "The base URL of OpenAI's API, or of a compatible server, with its /v1.",
    "OPENAI_BASE_URL",
    default="https://api.openai.com/v1",
)
GEMINI_KEY = make_secret_option("gemini-api-key", "A Gemini API key.", "GEMINI_API_KEY", "GOOGLE_API_KEY")
GEMINI_URL = make_url_option(
    "gemini-base-url",
    "The base URL of Gemini's OpenAI-compatible API.",
    "GEMINI_BASE_URL",
    default="https://generativelanguage.googleapis.com/v1beta/openai",
)

MAX_COST = Option("max-cost-usd", "The maximum model cost of one run.", parse_dollars, 5)
MAX_DAILY_COST = Option("max-daily-cost-usd", "The maximum model cost of all runs in one UTC day.", parse_dollars, 25)
MAX_TOKENS = Option(
    "max-run-tokens",
    "The maximum input and output tokens of one run on models of unknown price.",
    parse_positive_int,
    2_000_000,
)
PRICE = Option(
    "model-price",
    "Dollars per million tokens as INPUT/OUTPUT, such as 2/10, instead of the list price or where none is known.",
    parse_price,
    trust="guarded",
)

OPTIONS: tuple[Option[Any], ...] = (
    *(AGENT, MODEL),
    *(ANTHROPIC_KEY, WORKSPACE_ID, GATEWAY_TOKEN, ANTHROPIC_URL, OAUTH_TOKEN),
    *(BEDROCK, BEDROCK_KEY, VERTEX, VERTEX_REGION),
    *(OPENAI_KEY, OPENAI_URL, GEMINI_KEY, GEMINI_URL),
    *(MAX_COST, MAX_DAILY_COST, MAX_TOKENS, PRICE),
)
