"""Derives a model's capabilities from its name, and translates the name to each cloud's model id."""

import re

CLAUDE_ALIASES = {"sonnet": "claude-sonnet-5-6", "opus": "claude-opus-5-6", "haiku": "claude-haiku-5-5"}
OLD_BEDROCK_API = "bedrock-2023-05-31"

# The models whose Bedrock id has a date or version suffix.
_BEDROCK_NAMES = {
    "claude-opus-4-6": "claude-opus-4-6-v1",
    "claude-opus-4-5": "claude-opus-4-5-20251101-v1:0",
    "claude-sonnet-4-5": "claude-sonnet-4-5-20250929-v1:0",
    "claude-haiku-4-5": "claude-haiku-4-5-20251001-v1:0",
}
# Matches all but `claude-haiku-4-5` in: us.anthropic.claude-haiku-4-5-20251001-v1:0
_MODEL_AFFIXES = re.compile(
    r"""^.*(/|anthropic\.)                           # a cloud's or a gateway's prefix
      | ([-@]\d{8} | -\d{4}-\d\d-\d\d)? (-v\d+(:\d+)?)? $  # a date and a version
    """,
    re.VERBOSE,
)
# Matches: claude-opus-4-6, claude-3-7-sonnet, gpt-6.2-sol, gemini-3.8-flash
_VERSION = re.compile(r"(?P<family>claude|gpt|gemini)-(?:[a-z]+-)?(?P<major>\d+)(?:[-.](?P<minor>\d)\b)?")
_FIRST_WITH_EFFORT = {"claude": (4, 6), "gpt": (6, 0), "gemini": (3, 0)}
_FIRST_ON_NEW_BEDROCK_API = (4, 7)
_FIRST_WITH_REGIONAL_PREMIUM = (4, 5)


def normalize_model_name(model: str) -> str:
    """Strip the cloud or gateway prefix, the date and the version from `model`."""
    return _MODEL_AFFIXES.sub("", model)


def resolve_claude_id(name: str) -> str:
    return CLAUDE_ALIASES.get(name, name)


def resolve_bedrock_id(name: str) -> str:
    """Return the Bedrock id for an Anthropic model name. Return any other name, such as an ARN, unchanged."""
    model = resolve_claude_id(name)
    if not model.startswith("claude-"):
        return name
    return f"global.anthropic.{_BEDROCK_NAMES.get(normalize_model_name(model), model)}"


def needs_old_bedrock_api(model: str) -> bool:
    """Return whether Bedrock rejects the SDK's default API version for `model`."""
    family, version = _parse_model_version(model)
    return family == "claude" and version < _FIRST_ON_NEW_BEDROCK_API


def is_regional_bedrock_id(model: str) -> bool:
    """Return whether `model` is a Bedrock id of a Claude model, other than a global inference profile."""
    return "anthropic.claude" in model and "global.anthropic." not in model


def has_regional_premium(model: str) -> bool:
    """Return whether Bedrock and Vertex AI charge more for `model` outside their global endpoints."""
    family, version = _parse_model_version(model)
    return family == "claude" and version >= _FIRST_WITH_REGIONAL_PREMIUM


def supports_effort(model: str) -> bool:
    """Return whether `model` supports the effort parameter. Other models reject the request."""
    family, version = _parse_model_version(model)
    return family in _FIRST_WITH_EFFORT and version >= _FIRST_WITH_EFFORT[family]


def _parse_model_version(model: str) -> tuple[str, tuple[int, int]]:
    match = _VERSION.match(normalize_model_name(model))
    if match is None:
        return "", (0, 0)
    return match["family"], (int(match["major"]), int(match["minor"] or 0))
