"""The interface between the agent loop and a wire format, and the helpers that the formats share."""

import json
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Literal

lazy import httpx2

from triage.agent.error_responses import ErrorResponse
from triage.agent.prices import TokenCounts
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.http import SCHEMA_ERRORS, UnreachableError

# "cut": truncated, so it is excluded from the history and its calls are not run. "full": the context window is full.
StopReason = Literal["done", "cut", "paused", "refused", "full"]
KEEP_ALIVE_SECONDS = 60


class UnexpectedApiResponseError(ServiceError):
    """The response from the model's base URL does not have the API's format."""


@dataclass(frozen=True)
class ToolRequest:
    id: str
    name: str
    arguments: Any  # unvalidated model output


@dataclass(frozen=True)
class ToolResult:
    call: ToolRequest
    text: str
    ok: bool


@dataclass(frozen=True)
class ModelReply:
    stop: StopReason
    tokens: TokenCounts
    text: str = ""  # or a refusal's reason
    calls: Sequence[ToolRequest] = ()
    extra_usage: Sequence[TokenCounts] = ()  # of additional requests that Claude Code started automatically


@dataclass(frozen=True)
class ConversationSetup:
    """The settings that are constant throughout a conversation."""

    model: str
    system: str
    tools: Sequence[Json] = ()  # each has name, description and parameters
    effort: str | None = None


@dataclass
class Conversation:
    """An append-only message history. Each subclass implements one wire format."""

    setup: ConversationSetup
    history: list[Any] = field(default_factory=list, init=False)
    min_output_tokens = 1000  # a request with a lower output limit is not worth its input cost

    def add_input(self, results: Sequence[ToolResult], text: str) -> None:
        """Append the `results` of the last reply's calls, and then any `text`."""
        raise NotImplementedError

    def send(self, max_tokens: int, timeout_seconds: float) -> ModelReply | ErrorResponse:
        """Send one request without retries. Return the reply, which is added to the history, or the service's error."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the conversation's resources."""


def dump_compact_json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"), default=str)


def parse_json_or_text(text: Any) -> Any:
    """Parse `text` as JSON. If it is invalid, return it unchanged for validation to reject."""
    try:
        # a \u escape can produce a lone surrogate
        return json.loads(dump_compact_json(json.loads(text)).encode(errors="replace"))
    except ValueError, TypeError, RecursionError:
        return text


def build_client_options(sdk: ModuleType) -> Json:
    """Return the client options for either SDK.

    Retries are off because the caller retries. Redirects are off because one would send the prompt to another host.
    """
    client = sdk.DefaultHttpxClient(follow_redirects=False, event_hooks={"request": [_add_connection_trace]})
    return {"max_retries": 0, "http_client": client}


def _add_connection_trace(request: Any) -> None:
    request.extensions["trace"] = _enable_keep_alive


def _enable_keep_alive(event: str, details: Json) -> None:
    """Enable TCP keep-alive. A NAT gateway drops a connection that is idle while a model thinks."""
    if event != "connection.connect_tcp.complete":
        return
    connection = details["return_value"].get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # each platform defines a subset of these
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEP_ALIVE_SECONDS)


@contextmanager
def translate_transport_errors(sdk: ModuleType) -> Iterator[None]:
    """Translate either SDK's connection errors and malformed responses into this package's errors."""

    try:
        yield
    except (sdk.APIConnectionError, httpx2.RequestError) as error:
        cause = error.__cause__ if isinstance(error, sdk.APIConnectionError) else error
        is_unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.LocalProtocolError)
        raise UnreachableError(type(cause or error).__name__, sent=not is_unsent) from error
    except SCHEMA_ERRORS as error:
        raise UnexpectedApiResponseError(
            "The model service returned an unexpected response format: check its base URL."
        ) from error
