"""Parses a reply in the Messages format, from either the API or Claude Code."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from triage.agent.conversation import ModelReply, StopReason, ToolRequest, parse_json_or_text
from triage.agent.prices import TokenCounts
from triage.domain.tools import Json

STOP_REASONS: Mapping[str, StopReason] = {
    "max_tokens": "cut",
    "schema_enforcement_failed": "cut",
    "pause_turn": "paused",
    "refusal": "refused",
    "model_context_window_exceeded": "full",
}


def assemble_message(events: Iterable[Json]) -> Json:
    """Build a message from its stream `events`. Unlike the SDK's helper, tolerate invalid JSON in a tool call."""
    message: Json = {}
    deltas: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    for event in events:
        if event["type"] == "message_start":
            message, deltas = event["message"] | {"content": []}, defaultdict(list)
        elif event["type"] == "content_block_start":
            message["content"].append(event["content_block"])
        elif event["type"] == "content_block_delta":
            for name in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                deltas[event["index"], name].append(event["delta"][name])
        elif event["type"] == "message_delta":
            counts = {name: count for name, count in event.get("usage", {}).items() if count is not None}
            message |= event["delta"] | {"usage": message.get("usage", {}) | counts}
    for (index, name), parts in deltas.items():
        block, joined = message["content"][index], "".join(parts)
        block |= (
            {"input": parse_json_or_text(joined or "{}")}
            if name == "partial_json"
            else {name: block.get(name, "") + joined}
        )
    return message


def parse_message(message: Json) -> ModelReply:
    usage, blocks = message.get("usage") or {}, message["content"]
    uncached, cache_read, cache_write, output = (
        usage.get(f"{kind}_tokens") or 0 for kind in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    stop = STOP_REASONS.get(message.get("stop_reason", ""), "done")
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    if stop == "refused":
        text = (message.get("stop_details") or {}).get("category") or text
    calls = [ToolRequest(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
    return ModelReply(
        stop, TokenCounts(uncached + cache_read + cache_write, cache_read, cache_write, output), text, calls
    )


def contains_output(events: Iterable[Json]) -> bool:
    """Return whether the model began to generate content in the stream `events`."""
    return any(event["type"] == "content_block_start" for event in events)
