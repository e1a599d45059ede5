"""Anthropic's Messages format, for the Anthropic API, gateways, Bedrock and Vertex."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import anthropic

from triage.agent.claude_reply import assemble_message, contains_output, parse_message
from triage.agent.conversation import (
    Conversation,
    ModelReply,
    ToolResult,
    build_client_options,
    translate_transport_errors,
)
from triage.agent.error_responses import ErrorResponse, parse_error, parse_sdk_error
from triage.agent.model_names import OLD_BEDROCK_API, needs_old_bedrock_api
from triage.domain.agent import CredentialError
from triage.domain.tools import Json
from triage.http import UnreachableError

CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}


@dataclass
class Messages(Conversation):
    client: Any
    use_streaming: bool = True  # until a gateway rejects streaming

    def add_input(self, results: Sequence[ToolResult], text: str) -> None:
        blocks = []
        for result in results:
            block: Json = {"type": "tool_result", "tool_use_id": result.call.id, "content": result.text}
            if not result.ok:
                block["is_error"] = True
            blocks.append(block)
        if text:
            blocks.append({"type": "text", "text": text})
        if blocks:
            self.history.append({"role": "user", "content": blocks})

    def send(self, max_tokens: int, timeout_seconds: float) -> ModelReply | ErrorResponse:
        try:
            with _translate_credential_errors(), translate_transport_errors(anthropic):
                message = self._create_message(max_tokens, timeout_seconds)
                if isinstance(message, ErrorResponse):
                    return message
                if message.get("error"):  # a gateway that does not stream
                    return parse_error(200, message)
                reply = parse_message(message)
        except anthropic.APIStatusError as error:
            return parse_sdk_error(error)
        if reply.stop != "cut" and message["content"]:
            # Keep every block, since a thinking signature covers all preceding content.
            blocks = [_sanitize_tool_input(block) for block in message["content"]]
            self.history.append({"role": "assistant", "content": blocks})
        return reply

    def _create_message(self, max_tokens: int, timeout_seconds: float) -> Json | ErrorResponse:
        setup = self.setup
        last_message = self.history[-1]
        # `cache_control` is set on blocks, since not every cloud and gateway accepts it at the request level.
        if last_message["role"] == "user":
            last_message = {
                "role": "user",
                "content": [*last_message["content"][:-1], last_message["content"][-1] | CACHE_CONTROL],
            }
        tools = [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in setup.tools
        ]
        create = partial(
            self.client.messages.create,
            model=setup.model,
            max_tokens=max_tokens,
            system=[{"type": "text", "text": setup.system} | CACHE_CONTROL] if setup.system else anthropic.omit,
            tools=tools or anthropic.omit,
            messages=[*self.history[:-1], last_message],
            output_config={"effort": setup.effort} if setup.effort else anthropic.omit,
            timeout=timeout_seconds,
            extra_body=self._build_version_body(),
        )
        if self.use_streaming:
            try:
                return self._read_stream(create(stream=True))
            except anthropic.APIStatusError as error:
                if error.status_code not in (400, 422, 501) or not re.search(r"(?i)\bstream", str(error.body)):
                    raise
                self.use_streaming = False
        return dict(create().to_dict(warnings=False))

    def _build_version_body(self) -> Json | None:
        if isinstance(self.client, anthropic.AnthropicBedrock) and needs_old_bedrock_api(self.setup.model):
            return {"anthropic_version": OLD_BEDROCK_API}
        return None

    @staticmethod
    def _read_stream(stream: Any) -> Json | ErrorResponse:
        events: list[Json] = []
        with stream:
            if "json" in stream.response.headers.get("content-type", ""):  # a gateway that ignores `stream`
                return dict(json.loads(stream.response.read()))
            try:
                for event in stream:
                    events.append(event.to_dict(warnings=False))
            except anthropic.APIStatusError as error:  # an `error` event, or a Bedrock exception frame
                return parse_sdk_error(error, contains_output(events))
        if not any(event["type"] == "message_stop" for event in events):
            raise UnreachableError("its response was an incomplete event stream", sent=True)
        return assemble_message(events)


def _sanitize_tool_input(block: Json) -> Json:
    """Replace a tool call's input with {} if it is not an object, since the API rejects it in the history."""
    if isinstance(block.get("input", {}), dict):
        return block
    return block | {"input": {}}


def connect(class_name: str, arguments: Json) -> Any:
    """Create the SDK client whose class is named `class_name`."""
    with _translate_credential_errors():
        return getattr(anthropic, class_name)(**arguments, **build_client_options(anthropic))


@contextmanager
def _translate_credential_errors() -> Iterator[None]:
    """Raise `CredentialError` for a cloud library's error. The libraries are optional, so match by module name."""
    try:
        yield
    except Exception as error:
        is_cloud_error = type(error).__module__.startswith(("botocore.", "google.auth."))
        if is_cloud_error or (isinstance(error, RuntimeError) and "resolve" in str(error)):
            raise CredentialError(
                f"Authentication with the model's cloud provider failed ({error}): check its credentials."
            ) from error
        raise
