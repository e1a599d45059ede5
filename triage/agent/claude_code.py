"""Runs a subscription token through the Agent SDK. Only Claude Code, unmodified and restricted, receives the token.

Claude Code has its own loop, but blocks on our tools. Our loop therefore keeps control: it reads each reply from the
stream, and delivers the tool results only when it needs another request and the budget allows one.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import anyio
import claude_agent_sdk as sdk
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import types as mcp
from mcp.server import Server

from triage.agent.claude_reply import assemble_message, contains_output, parse_message
from triage.agent.conversation import Conversation, ConversationSetup, ModelReply, ToolRequest, ToolResult
from triage.agent.error_responses import PAYMENT_REQUIRED, ErrorResponse, parse_error
from triage.agent.prices import TokenCounts
from triage.domain.agent import CredentialError
from triage.domain.text import to_single_line
from triage.domain.tools import Json
from triage.http import UnreachableError

SERVER_NAME = "triage"
TOOL_PREFIX = f"mcp__{SERVER_NAME}__"
CONTINUE_PROMPT = "Continue."
INHERITED_VARIABLES = {
    "PATH",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
}
RESTRICTED_ENV = {
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_SKIP_PROMPT_HISTORY": "1",
    # it would present its empty working directory as the project
    "CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO": "1",
    "CLAUDE_CODE_PROMPT_CACHE_TTL": "5m",
    "ENABLE_TOOL_SEARCH": "false",
    "MAX_MCP_OUTPUT_TOKENS": "100000",  # the toolbox has already truncated each result
    # Each remaining feature would send a request that our loop did not initiate.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_REFUSAL_RETRY": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "DISABLE_AUTO_COMPACT": "1",
}


class ClaudeCode(Conversation):
    def __init__(self, setup: ConversationSetup, token: str, base_url: str) -> None:
        super().__init__(setup)
        self._auth_env = {"CLAUDE_CODE_OAUTH_TOKEN": token, "ANTHROPIC_BASE_URL": base_url}
        self._resources = ExitStack()
        self._session: tuple[BlockingPortal, sdk.ClaudeSDKClient] | None = None
        self._results: defaultdict[str, Future[ToolResult]] = defaultdict(Future)  # by call id
        self._pending_calls: Sequence[ToolRequest] = ()
        self._next_input: tuple[Sequence[ToolResult], str] = ((), "")
        self._additional_context = ""

    def add_input(self, results: Sequence[ToolResult], text: str) -> None:
        self._next_input = results, text

    def send(self, max_tokens: int, timeout_seconds: float) -> ModelReply | ErrorResponse:
        try:
            portal, client = self._session = self._session or self._start_session(max_tokens, timeout_seconds)
            return portal.call(self._run_request, client)
        except sdk.ClaudeSDKError as error:
            raise CredentialError(
                f"Claude Code did not run ({to_single_line(str(error), 200)}): use anthropic-api-key instead."
            ) from error

    def close(self) -> None:
        self._resources.close()

    def _start_session(self, max_tokens: int, timeout_seconds: float) -> tuple[BlockingPortal, sdk.ClaudeSDKClient]:
        # The output limit is fixed at startup, so use a fraction that later turns can also afford. Each turn reserves
        # twice that, for the request that `_interrupt_auto_retries` may have to stop.
        output_tokens = min(max_tokens, max(self.min_output_tokens, max_tokens // 4))
        self.min_output_tokens = 2 * output_tokens
        home = Path(self._resources.enter_context(TemporaryDirectory(prefix="sweny-", ignore_cleanup_errors=True)))
        portal = self._resources.enter_context(start_blocking_portal())
        client = sdk.ClaudeSDKClient(self._build_options(home, output_tokens, timeout_seconds))
        self._resources.enter_context(portal.wrap_async_context_manager(client))
        # Only closing its input would fail the pending calls, and Claude Code would send that to the model.
        self._resources.callback(portal.call, self._interrupt, client)
        return portal, client

    def _build_options(self, home: Path, output_tokens: int, timeout_seconds: float) -> sdk.ClaudeAgentOptions:
        (home / "work").mkdir()
        # a command line has a length limit and is visible to other processes
        (home / "system.txt").write_text(self.setup.system)
        # The SDK merges `env` into this process's environment, so each variable to exclude is set to "".
        cleared_env = {name: "" for name in os.environ if name.upper() not in INHERITED_VARIABLES}
        directory_env = dict.fromkeys(("HOME", "TMPDIR", "CLAUDE_CONFIG_DIR"), str(home))
        limit_env = {
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(output_tokens),
            "API_TIMEOUT_MS": str(int(timeout_seconds * 1000)),
        }
        server = Server(SERVER_NAME, on_list_tools=self._list_tools, on_call_tool=self._call_tool)
        return sdk.ClaudeAgentOptions(
            model=self.setup.model,
            effort=cast(Any, self.setup.effort),
            system_prompt={"type": "file", "path": str(home / "system.txt")},
            tools=[],
            mcp_servers={SERVER_NAME: {"type": "sdk", "name": SERVER_NAME, "instance": server}},
            strict_mcp_config=True,
            allowed_tools=[f"mcp__{SERVER_NAME}"],
            permission_mode="dontAsk",
            hooks={cast(Any, "PostToolBatch"): [sdk.HookMatcher(hooks=[self._wait_for_batch])]},
            setting_sources=[],
            skills=[],
            verbatim_prompts=True,  # otherwise an @/path in a log line would be read, and a /command run
            include_partial_messages=True,
            max_buffer_size=2**26,
            cwd=home / "work",
            env=cleared_env | RESTRICTED_ENV | directory_env | limit_env | self._auth_env,
            stderr=lambda line: None,
        )

    async def _list_tools(self, *_: Any) -> mcp.ListToolsResult:
        tools = self.setup.tools
        return mcp.ListToolsResult(
            tools=[
                mcp.Tool(name=tool["name"], description=tool["description"], input_schema=tool["parameters"])
                for tool in tools
            ]
        )

    async def _call_tool(self, _: Any, request: mcp.CallToolRequestParams) -> mcp.CallToolResult:
        result = await self._wait_for_result(cast(Json, request.meta)["claudecode/toolUseId"])
        return mcp.CallToolResult(content=[mcp.TextContent(text=result.text)], is_error=not result.ok)

    async def _wait_for_batch(self, batch: Any, *_: Any) -> Any:
        """Block the next request until every call in `batch` has a result, even calls that Claude Code rejected."""
        for call in batch["tool_calls"]:
            await self._wait_for_result(call["tool_use_id"])
        return {"hookSpecificOutput": {"hookEventName": "PostToolBatch", "additionalContext": self._additional_context}}

    async def _wait_for_result(self, call_id: str) -> ToolResult:
        return await asyncio.shield(asyncio.wrap_future(self._results[call_id]))

    async def _run_request(self, client: sdk.ClaudeSDKClient) -> ModelReply | ErrorResponse:
        """Let Claude Code send one request, and return the reply."""
        is_idle, text = not self._pending_calls, self._deliver_results()
        if is_idle:
            await client.query(text or CONTINUE_PROMPT)
        events: list[Json] = []
        has_complete_call = False
        is_plan_exhausted = False
        async for message in client.receive_messages():
            match message:
                case sdk.RateLimitEvent(rate_limit_info=limit):
                    is_plan_exhausted = limit.status == "rejected" and limit.resets_at is not None
                case sdk.AssistantMessage(content=blocks):
                    has_complete_call |= any(isinstance(block, sdk.ToolUseBlock) for block in blocks)
                case sdk.ResultMessage():
                    return _parse_failure(message, events, is_plan_exhausted)
                case sdk.StreamEvent(event={"type": "message_stop"}):
                    response = assemble_message(events)
                    reply = parse_message(response)
                    calls = [replace(call, name=call.name.removeprefix(TOOL_PREFIX)) for call in reply.calls]
                    if response.get("stop_reason"):
                        self._pending_calls = calls
                        extra_usage = () if calls else await self._interrupt_auto_retries(client)
                        return replace(reply, calls=calls, extra_usage=extra_usage)
                    # The stream failed, and Claude Code closed it. Its error follows, unless it waits for tool results.
                    if has_complete_call:
                        self._pending_calls = calls  # the retry reports them as not run
                        raise UnreachableError("its response was aborted", sent=True)
                case sdk.StreamEvent(event=event):
                    events.append(event)
        raise sdk.ClaudeSDKError("it exited without a response")

    async def _interrupt_auto_retries(self, client: sdk.ClaudeSDKClient) -> list[TokenCounts]:
        """Interrupt the requests that Claude Code starts after an empty or truncated reply, and return their usage.

        Such a reply has no tool call that would block it.
        """
        replies: list[list[Json]] = []
        async for message in client.receive_response():
            if isinstance(message, sdk.StreamEvent):
                if message.event["type"] == "message_start":
                    replies.append([])
                    await self._interrupt(client)
                replies[-1].append(message.event)
        return [parse_message(assemble_message(events)).tokens for events in replies]

    def _deliver_results(self) -> str:
        """Resolve every pending call. The text is sent with the results, or returned if no call is pending."""
        (results, self._additional_context), self._next_input = self._next_input, ((), "")
        calls, self._pending_calls = self._pending_calls, ()
        results_by_id = {result.call.id: result for result in results}
        for call in calls:
            self._results[call.id].set_result(results_by_id.get(call.id, ToolResult(call, "Not run.", False)))
        return "" if calls else self._additional_context

    async def _interrupt(self, client: sdk.ClaudeSDKClient) -> None:
        with suppress(Exception), anyio.move_on_after(5):
            await client.interrupt()


def _parse_failure(message: sdk.ResultMessage, events: Sequence[Json], is_plan_exhausted: bool) -> ErrorResponse:
    """Parse the result that ends a failed request, whose stream had sent `events`."""
    reason = message.result or "; ".join(message.errors or ()) or message.subtype
    status = message.api_error_status
    if not status:
        raise UnreachableError(to_single_line(reason, 200), sent=bool(events))
    if status == 429 and is_plan_exhausted:  # a plan's limit resets after hours or days
        status = PAYMENT_REQUIRED
    return parse_error(status, reason, has_output=contains_output(events))
