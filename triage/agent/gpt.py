"""OpenAI's two formats: Responses for its own models, Chat Completions for Gemini and compatible servers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import openai

from triage.agent.conversation import (
    Conversation,
    ModelReply,
    StopReason,
    ToolRequest,
    ToolResult,
    build_client_options,
    parse_json_or_text,
    translate_transport_errors,
)
from triage.agent.error_responses import ErrorResponse, parse_error, parse_sdk_error
from triage.agent.prices import TokenCounts
from triage.domain.tools import Json

STOP_REASONS: Mapping[str | None, StopReason] = {
    "length": "cut",
    "max_output_tokens": "cut",
    "content_filter": "refused",
}


@cache
def connect(base_url: str, api_key: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=base_url, api_key=api_key, **build_client_options(openai))


@dataclass
class _OpenAIConversation(Conversation):
    """Keeps replies as plain JSON, so that fields unknown to the SDK are sent back unchanged."""

    client: openai.OpenAI

    def send(self, max_tokens: int, timeout_seconds: float) -> ModelReply | ErrorResponse:
        path, body = self._build_request(max_tokens)
        body = {name: value for name, value in body.items() if value not in (None, [])}
        try:
            with translate_transport_errors(openai):
                response: Any = self.client.with_options(timeout=timeout_seconds).post(path, body=body, cast_to=object)
                if response.get("error"):
                    return parse_error(200, response["error"], has_output=bool(response.get("output")))
                return self._parse_response(response)
        except openai.APIStatusError as error:
            return parse_sdk_error(error)

    def _build_request(self, max_tokens: int) -> tuple[str, Json]:
        raise NotImplementedError

    def _parse_response(self, response: Json) -> ModelReply | ErrorResponse:
        raise NotImplementedError


class Responses(_OpenAIConversation):
    def add_input(self, results: Sequence[ToolResult], text: str) -> None:
        for result in results:
            self.history.append(
                {"type": "function_call_output", "call_id": result.call.id, "output": _format_result(result)}
            )
        if text:
            self.history.append({"role": "user", "content": text})

    def _build_request(self, max_tokens: int) -> tuple[str, Json]:
        return "/responses", {
            "model": self.setup.model,
            "instructions": self.setup.system,
            "tools": [{"type": "function", "strict": False, **tool} for tool in self.setup.tools],
            "input": self.history,
            "max_output_tokens": max_tokens,
            "reasoning": {"effort": self.setup.effort} if self.setup.effort else None,
            "store": False,  # otherwise OpenAI retains the quoted logs
            "include": ["reasoning.encrypted_content"],
        }

    def _parse_response(self, response: Json) -> ModelReply:
        items = response["output"]
        parts = []
        for output_item in items:
            if output_item["type"] == "message":
                parts += output_item["content"]
        incomplete = response.get("incomplete_details") or {}
        stop = STOP_REASONS.get(incomplete.get("reason"), "done")
        if any(part["type"] == "refusal" for part in parts):
            stop = "refused"
        if stop != "cut":
            self.history += items
        return ModelReply(
            stop,
            _parse_usage(response.get("usage") or {}, "input", "output"),
            "".join(part.get("text") or part.get("refusal") or "" for part in parts),
            [
                _parse_call(output_item["call_id"], output_item)
                for output_item in items
                if output_item["type"] == "function_call"
            ],
        )


class Chat(_OpenAIConversation):
    def add_input(self, results: Sequence[ToolResult], text: str) -> None:
        for result in results:
            self.history.append({"role": "tool", "tool_call_id": result.call.id, "content": _format_result(result)})
        if text:
            self.history.append({"role": "user", "content": text})

    def _build_request(self, max_tokens: int) -> tuple[str, Json]:
        return "/chat/completions", {
            "model": self.setup.model,
            "tools": [{"type": "function", "function": tool} for tool in self.setup.tools],
            "messages": [{"role": "system", "content": self.setup.system}, *self.history],
            "max_tokens": max_tokens,
            # OpenAI's models reject this parameter in combination with tools.
            "reasoning_effort": self.setup.effort if self.setup.model.startswith("gemini") else None,
        }

    def _parse_response(self, response: Json) -> ModelReply | ErrorResponse:
        choice = response["choices"][0]
        message = {name: value for name, value in (choice.get("message") or {}).items() if value is not None}
        if choice.get("error"):  # a gateway's upstream provider failed
            has_output = any(map(message.get, ("content", "reasoning", "tool_calls")))
            return parse_error(200, choice["error"], has_output=has_output)
        stop = STOP_REASONS.get(choice.get("finish_reason"), "done")
        if message.get("refusal"):
            stop = "refused"
        text = str(message.get("refusal") or message.get("content") or "")
        calls = [_parse_call(call.get("id", ""), call["function"]) for call in message.get("tool_calls", [])]
        if stop != "cut" and (text or calls):
            self.history.append(message)  # as received, for Gemini's thought signatures
        else:  # many chat templates require alternating roles
            self.history.append({"role": "assistant", "content": "(no reply)"})
        return ModelReply(stop, _parse_usage(response.get("usage") or {}, "prompt", "completion"), text, calls)


def _format_result(result: ToolResult) -> str:
    return result.text if result.ok else f"Error: {result.text}"


def _parse_call(call_id: str, function: Json) -> ToolRequest:
    return ToolRequest(call_id, function["name"], parse_json_or_text(function.get("arguments") or "{}"))


def _parse_usage(usage: Json, input_prefix: str, output_prefix: str) -> TokenCounts:
    input_tokens = usage.get(f"{input_prefix}_tokens") or 0
    details = usage.get(f"{input_prefix}_tokens_details") or {}
    # Gemini includes thinking tokens only in the total.
    output = max(usage.get(f"{output_prefix}_tokens") or 0, (usage.get("total_tokens") or 0) - input_tokens)
    return TokenCounts(input_tokens, details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0, output)
