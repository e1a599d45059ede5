"""Parses, validates and responds to requests in the fake model's three wire formats."""

import hashlib
import json
import re
import uuid
from dataclasses import dataclass, field

from tests.fakes.server import Response


@dataclass
class Call:
    name: str
    arguments: object  # a string is sent verbatim


@dataclass
class Stopped:
    """A response with an explicit stop reason (None for the default), or with a fixed output token count."""

    reason: str | None
    content: object = ""
    tokens: int = 0


@dataclass
class Result:
    name: str
    text: str
    ok: bool


@dataclass
class Turn:
    system: str
    prompt: str
    tools: list
    schema: dict | None
    model: str
    number: int
    results: list
    note: str  # the user's text since the model's last response
    max_tokens: int
    body: dict = field(repr=False)


class InvalidRequestError(Exception):
    pass


def require(condition, message):
    if not condition:
        raise InvalidRequestError(message)


def estimate_tokens(text):
    return len(text.encode(errors="replace")) // 4


def sign(*data):
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]


def extract_text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or [])


def strip_mcp_prefix(name):
    return re.sub(r"^mcp__\w+?__", "", name)


def generate_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


def serialize_arguments(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


class Format:
    """A wire format. A subclass provides `system`, `schemas`, `history`, `max_tokens` and `iter_events`, which yields
    the history in a format-neutral form.
    """

    def __init__(self, body):
        self.body = body

    @staticmethod
    def build_error(status, message):
        return Response({"error": {"message": message, "type": "invalid_request_error"}}, status)

    def is_caching_enabled(self):
        return True

    def list_prompt_parts(self):
        return [[self.body["model"], self.schemas, self.system], *self.history]

    def check(self):
        for name, schema in self.schemas.items():
            require(re.fullmatch(r"[\w-]{1,64}", name), f"tool name {name!r} is not allowed")
            require(schema.get("type") == "object", f"{name}: the schema's type must be object")
            require(not {"oneOf", "anyOf", "allOf"} & set(schema), f"{name}: no oneOf, allOf or anyOf at the top")
        pending_calls = set()
        for kind, *details in self.iter_events():
            if kind == "call":
                pending_calls.add(details[0])
            elif kind == "result":
                require(details[0] in pending_calls, f"the result {details[0]} answers no call")
                pending_calls.remove(details[0])
            else:
                require(not pending_calls, f"calls were left without results: {pending_calls}")
        require(not pending_calls, f"calls were left without results: {pending_calls}")

    def build_turn(self):
        number, names, results, texts, notes = 1, {}, [], [], []
        for kind, *details in self.iter_events():
            if kind == "assistant":
                number, results, notes = number + 1, [], []
            elif kind == "call":
                names[details[0]] = strip_mcp_prefix(details[1])
            elif kind == "result":
                results.append(Result(names[details[0]], *details[1:]))
            elif not details[0].startswith("<system-reminder>"):  # Claude Code's own additions
                texts.append(details[0])
                notes.append(details[0])
        schemas = {strip_mcp_prefix(name): schema for name, schema in self.schemas.items()}
        system, schema, model, note = self.system, schemas.get("submit_result"), self.body["model"], "\n".join(notes)
        return Turn(system, texts[0], list(schemas), schema, model, number, results, note, self.max_tokens, self.body)

    def resolve_calls(self, reply):
        declared = {strip_mcp_prefix(name): name for name in self.schemas}
        calls = [] if isinstance(reply.content, str) else reply.content
        return [Call(declared.get(call.name, call.name), call.arguments) for call in calls]


def build_result_event(identifier, text):
    """Build a result event. OpenAI's formats have no error field, so an "Error: " prefix marks a failed call."""
    return "result", identifier, text.removeprefix("Error: "), not text.startswith("Error: ")


class Messages(Format):
    truncation_reason = "max_tokens"

    def __init__(self, body):
        super().__init__(body)
        self.system = extract_text(body.get("system"))
        self.schemas = {tool["name"]: tool["input_schema"] for tool in body.get("tools", [])}
        self.max_tokens = body["max_tokens"]
        self.history = [(message["role"], self._normalize_blocks(message["content"])) for message in body["messages"]]

    @staticmethod
    def _normalize_blocks(content):
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]

    @staticmethod
    def build_error(status, message):
        kind = {401: "authentication_error", 404: "not_found_error"}.get(status, "invalid_request_error")
        return Response({"type": "error", "error": {"type": kind, "message": message}}, status)

    def is_caching_enabled(self):
        return '"cache_control": {' in json.dumps(self.body)

    def iter_events(self):
        for role, blocks in self.history:
            if role == "assistant":
                yield ("assistant",)
            for block in blocks:
                if block["type"] == "tool_use":
                    yield "call", block["id"], block["name"]
                elif block["type"] == "tool_result":
                    yield "result", block["tool_use_id"], extract_text(block["content"]), not block.get("is_error")
                elif role == "user" or "hook additional context" in block.get("text", ""):
                    yield "user", block["text"]

    def _compute_signature(self, end):
        """Sign the history before index `end`: a thinking block is bound to everything that precedes it."""
        return sign(self.system, self.schemas, self.history[:end])

    def check(self):
        super().check()
        body = self.body
        require(not {"temperature", "top_p", "top_k"} & set(body), "sampling parameters were removed")
        require(body.get("tool_choice", {}).get("type") not in ("tool", "any"), "forced tool use is not supported")
        if "haiku-4-5" in body["model"]:
            require("effort" not in body.get("output_config", {}), "this model does not support effort")
        else:
            require(body.get("thinking", {}).get("type") in (None, "adaptive"), "thinking is always on")
        require(0 < self.max_tokens <= 128_000, "max_tokens is out of range")
        require(json.dumps(body).count('"cache_control": {') <= 4, "at most 4 blocks may have cache_control")
        paused = self.history[-1][1][-1:] == [{"type": "text", "text": "(paused)"}]
        require(self.history[-1][0] != "assistant" or paused, "this model does not support prefill")
        is_claude_code = any(name.startswith("mcp__") for name in self.schemas)
        for index, (role, blocks) in enumerate(self.history):
            require(blocks and all(block.get("text", "x").strip() for block in blocks), "content must be non-empty")
            if role == "assistant":
                require(not any("parsed_output" in block for block in blocks), "extra inputs are not permitted")
                require(all(isinstance(block.get("input", {}), dict) for block in blocks), "input must be an object")
                if is_claude_code and all(block["type"] == "text" for block in blocks):
                    continue  # it keeps the text of an aborted response, and drops the thinking
                signature = blocks[0].get("signature")
                require(signature == self._compute_signature(index), "thinking is bound to a different conversation")

    def respond(self, reply, input_tokens, cached_tokens, output_tokens):
        calls = self.resolve_calls(reply)
        text = "(paused)" if reply.reason == "pause_turn" else "" if calls else reply.content
        blocks = [{"type": "thinking", "thinking": "", "signature": self._compute_signature(len(self.history))}]
        blocks += [{"type": "text", "text": text}] if text else []
        blocks += [
            {"type": "tool_use", "id": generate_id("toolu"), "name": c.name, "input": c.arguments} for c in calls
        ]
        cache_write_tokens = max(0, input_tokens - cached_tokens - 3) if self.is_caching_enabled() else 0
        usage = {"cache_read_input_tokens": cached_tokens, "cache_creation_input_tokens": cache_write_tokens}
        usage |= {"input_tokens": input_tokens - cached_tokens - cache_write_tokens, "output_tokens": output_tokens}
        stop = {"stop_reason": reply.reason or ("tool_use" if calls else "end_turn"), "stop_sequence": None}
        if reply.reason == "refusal":
            stop["stop_details"] = {"type": "refusal", "category": "cyber"}
        message = {"id": generate_id("msg"), "type": "message", "role": "assistant", "model": self.body["model"]}
        if not self.body.get("stream"):
            return Response(message | stop | {"content": blocks, "usage": usage})
        start = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": start}, {"type": "ping"}]
        events += [
            event | {"index": index} for index, block in enumerate(blocks) for event in self._stream_block(block)
        ]
        events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": output_tokens}}]
        return build_event_stream([*events, {"type": "message_stop"}])

    @staticmethod
    def _stream_block(block):
        key, empty, delta, name = {
            "thinking": ("signature", "", "signature_delta", "signature"),
            "text": ("text", "", "text_delta", "text"),
            "tool_use": ("input", {}, "input_json_delta", "partial_json"),
        }[block["type"]]
        serialized = serialize_arguments(block[key])
        half = len(serialized) // 2
        yield {"type": "content_block_start", "content_block": block | {key: empty}}
        for chunk in [serialized] if key == "signature" else [serialized[:half], serialized[half:]]:
            yield {"type": "content_block_delta", "delta": {"type": delta, name: chunk}}
        yield {"type": "content_block_stop"}


def build_event_stream(events):
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Response(body, headers={"content-type": "text/event-stream"})


def build_failed_stream(error_type, message="Overloaded", blocks=()):
    """Build a Messages stream that starts with HTTP 200, sends `blocks`, and ends with an `error` event."""
    start = {
        "id": generate_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-5-6",
        "content": [],
    }
    start["usage"] = {"input_tokens": 7000, "output_tokens": 1}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(blocks):
        events += [event | {"index": index} for event in Messages._stream_block(block)]
    return build_event_stream([*events, {"type": "error", "error": {"type": error_type, "message": message}}])


def build_spend_cap_response():
    """Build Anthropic's response at the monthly spend cap: a rate limit's status and type, and no `retry-after`."""
    error = {
        "type": "rate_limit_error",
        "message": "You have reached your API usage limits: your organization has crossed its monthly threshold.",
        "details": {"error_code": "enforced_spend_limit_reached"},
    }
    return Response({"type": "error", "error": error}, 429)


class Responses(Format):
    truncation_reason = "max_output_tokens"

    def __init__(self, body):
        super().__init__(body)
        self.system = body.get("instructions", "")
        self.schemas = {tool["name"]: tool["parameters"] for tool in body.get("tools", [])}
        self.max_tokens = body["max_output_tokens"]
        self.history = body["input"]

    def iter_events(self):
        for item in self.history:
            if item.get("type") == "reasoning":
                yield ("assistant",)
            elif item.get("type") == "function_call":
                yield "call", item["call_id"], item["name"]
            elif item.get("type") == "function_call_output":
                yield build_result_event(item["call_id"], item["output"])
            elif item["role"] == "user":
                yield "user", extract_text(item["content"])

    def check(self):
        super().check()
        require(self.body.get("store") is False, "store must be false, or the logs are kept")
        require("temperature" not in self.body, "temperature is not supported with this model")
        require(self.max_tokens >= 16, "max_output_tokens must be at least 16")
        require(all(tool.get("strict") is False for tool in self.body.get("tools", [])), "the schema is not strict")
        for previous_item, item in zip(self.history, self.history[1:], strict=False):
            if item.get("type") == "reasoning":
                require(
                    item.get("encrypted_content") == sign(item["id"]), "items are not persisted when store is false"
                )
            if item.get("type") == "function_call":
                require(
                    previous_item.get("type") in ("reasoning", "function_call"), "a call came without its reasoning"
                )

    def respond(self, reply, input_tokens, cached_tokens, output_tokens):
        items = [{"type": "reasoning", "id": generate_id("rs"), "summary": []}]
        if "reasoning.encrypted_content" in self.body.get("include", []):
            items[0]["encrypted_content"] = sign(items[0]["id"])
        for call in self.resolve_calls(reply):
            function = {"name": call.name, "arguments": serialize_arguments(call.arguments)}
            items.append({"type": "function_call", "id": generate_id("fc"), "call_id": generate_id("call"), **function})
        if isinstance(reply.content, str):
            content = [{"type": "output_text", "text": reply.content, "annotations": []}]
            items.append({"type": "message", "id": generate_id("msg"), "role": "assistant", "content": content})
        usage = {
            "input_tokens": input_tokens,
            "input_tokens_details": {"cached_tokens": cached_tokens},
            "output_tokens": output_tokens,
        }
        return Response(
            {
                "id": generate_id("resp"),
                "status": "incomplete" if reply.reason else "completed",
                "incomplete_details": reply.reason and {"reason": reply.reason},
                "error": None,
                "output": items,
                "usage": usage | {"total_tokens": input_tokens + output_tokens},
            }
        )


class Chat(Format):
    truncation_reason = "length"

    def __init__(self, body):
        super().__init__(body)
        self.system = "\n".join(message["content"] for message in body["messages"] if message["role"] == "system")
        self.schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in body.get("tools", [])}
        self.max_tokens = body["max_tokens"]
        self.history = [message for message in body["messages"] if message["role"] != "system"]
        self.gemini = body["model"].startswith("gemini")

    def iter_events(self):
        for message in self.history:
            if message["role"] == "assistant":
                yield ("assistant",)
                yield from (("call", call["id"], call["function"]["name"]) for call in message.get("tool_calls", []))
            elif message["role"] == "tool":
                yield build_result_event(message["tool_call_id"], message["content"])
            else:
                yield "user", extract_text(message["content"])

    def check(self):
        super().check()
        if self.body["model"].startswith("gpt") and self.schemas:
            require("reasoning_effort" not in self.body, "Function tools with reasoning_effort are not supported")
        for message in self.history:
            require(message.get("content") or message.get("tool_calls"), "a message has no content")
            for call in message.get("tool_calls", []) if self.gemini else []:
                signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
                require(signature == sign(call["id"]), "Function call is missing a thought_signature")

    def respond(self, reply, input_tokens, cached_tokens, output_tokens):
        calls = [
            {
                "id": generate_id("call"),
                "type": "function",
                "function": {"name": c.name, "arguments": serialize_arguments(c.arguments)},
            }
            for c in self.resolve_calls(reply)
        ]
        for call in calls if self.gemini else []:
            call["extra_content"] = {"google": {"thought_signature": sign(call["id"])}}
        message = {"role": "assistant", "content": None if calls else reply.content, "tool_calls": calls or None}
        choice = {"index": 0, "message": message, "finish_reason": reply.reason or ("tool_calls" if calls else "stop")}
        usage = {"prompt_tokens": input_tokens, "prompt_tokens_details": {"cached_tokens": cached_tokens}}
        # Gemini leaves its thinking out of completion_tokens.
        usage |= {
            "completion_tokens": output_tokens // 2 if self.gemini else output_tokens,
            "total_tokens": input_tokens + output_tokens,
        }
        return Response({"id": generate_id("chatcmpl"), "choices": [choice], "usage": usage})
