"""Runs MCP servers and exposes their tools. The client is async, so it runs on a dedicated thread."""

import hashlib
import json
import logging
import math
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TextIO

lazy import anyio
lazy import httpx2
lazy from anyio.abc import TaskStatus
lazy from anyio.from_thread import BlockingPortal, start_blocking_portal
lazy from jsonschema.validators import Draft202012Validator, validator_for
lazy from mcp import Client, StdioServerParameters, stdio_client, types
lazy from mcp.client.streamable_http import streamable_http_client

from triage.domain.clock import Deadline
from triage.domain.mcp_server import McpServer
from triage.domain.text import sanitize_for_terminal, to_single_line
from triage.domain.tools import Json, Tool
from triage.errors import ConfigError, ServiceError, ToolError, import_extra, suggest_close_match
from triage.http import MAX_PAGES
from triage.redact import Redactor
from triage.skills.custom.skill_files import CustomSkill

START_TIMEOUT_SECONDS = 120.0  # npx and uvx first install the server
CALL_SECONDS = 120.0
MAX_NAME = 50  # models accept 64 characters, and the Claude Agent SDK adds a prefix
# The variables that any program needs. The rest of the environment is not passed to servers.
_BASE_VARIABLES = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "TZ", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")


class McpServerPool:
    def __init__(self, deadline: Deadline, redact: Callable[[str], str], env: Mapping[str, str]) -> None:
        self._deadline = deadline
        self._redact = redact
        self._env = env
        self._sessions: dict[str, _Session] = {}
        self._cleanup = ExitStack()

    def list_tools(self, skill: CustomSkill, *, read_only: bool) -> tuple[list[Tool], list[str]]:
        """Return the tools of `skill`, and a message for each tool that is withheld."""
        if skill.problem:
            raise ConfigError(skill.problem)
        if skill.server is None:
            return [], []
        if skill.id not in self._sessions:
            self._sessions[skill.id] = self._start_session(skill, skill.server)
        session, declared_read_only = self._sessions[skill.id], skill.server.read_only_tools
        tool_names = [tool.name for tool in session.tools]
        if unknown := next((name for name in declared_read_only if name not in tool_names), None):
            raise ConfigError(
                f"read_only_tools: {skill.id} has no tool {unknown!r}.{suggest_close_match(unknown, tool_names)}"
            )
        available, withheld = [], []
        for tool, name in zip(session.tools, _build_tool_names(skill.id, tool_names), strict=True):
            is_read_only = tool.name in declared_read_only or bool(tool.annotations and tool.annotations.read_only_hint)
            if read_only and not is_read_only:
                hint = f"if it only reads, add {to_single_line(tool.name, 100)!r} to the server's read_only_tools"
                withheld.append(f"{name} is withheld, since its server does not mark it read-only: {hint}.")
            elif not _is_schema(tool.input_schema):
                withheld.append(f"{name} is withheld, since its server gives no valid JSON Schema for it.")
            else:
                description = session.redact(tool.description or tool.name)
                run = partial(session.call_tool, tool.name)
                available.append(Tool(name, description, tool.input_schema, run, "read" if is_read_only else "write"))
        return available, withheld

    def close(self) -> None:
        self._cleanup.close()
        self._sessions.clear()
        vars(self).pop("_portal", None)

    @cached_property
    def _portal(self) -> BlockingPortal:
        import_extra("mcp", "mcp")

        for name in ("mcp", "client"):  # the SDK's log quotes a server's raw output
            logging.getLogger(name).addHandler(logging.NullHandler())
            logging.getLogger(name).propagate = False
        portal = self._cleanup.enter_context(start_blocking_portal())
        self._cleanup.callback(portal.call, portal.stop, True)  # cancels every session, which stops its server
        return portal

    def _start_session(self, skill: CustomSkill, server: McpServer) -> _Session:
        if missing := [name for name in skill.required_variables if not self._env.get(name, "").strip()]:
            raise ConfigError(f"The skill {skill.id} needs {' and '.join(missing)} to be set.")
        redact_secrets = Redactor(server.list_secrets())
        stderr = self._cleanup.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115 - closed with the rest
        session = _Session(
            skill.id, self._portal, self._deadline, lambda text: self._redact(redact_secrets(text)), stderr
        )
        session.start(server, {name: self._env[name] for name in _BASE_VARIABLES if name in self._env})
        return session


# A dataclass evaluates its annotations, which would resolve the lazy imports. A type alias is evaluated only on use.
type _Portal = BlockingPortal
type _Client = Client
type _ServerTools = list[types.Tool]


@dataclass
class _Session:
    name: str
    portal: _Portal
    deadline: Deadline
    redact: Callable[[str], str]
    stderr: TextIO
    client: _Client = field(init=False)
    tools: _ServerTools = field(default_factory=list)
    status: int = 200  # of the last HTTP response, which the SDK's errors omit

    def start(self, server: McpServer, base_env: Mapping[str, str]) -> None:
        timeout = self.deadline.get_remaining_seconds(START_TIMEOUT_SECONDS)
        try:
            self.portal.start_task(self._serve, server, base_env, timeout)
        except Exception as error:  # noqa: BLE001 - the SDK passes on whatever its transports raise
            raise self._build_error("did not start", error) from None

    def call_tool(self, tool: str, /, **arguments: Any) -> str:
        timeout = self.deadline.get_remaining_seconds(CALL_SECONDS)
        try:
            result = self.portal.call(lambda: self.client.call_tool(tool, arguments, timeout))
        except Exception as error:  # noqa: BLE001 - as above
            raise self._build_error(f"failed in {tool}", error) from None
        text = self.redact("\n".join(map(_get_block_text, result.content)) or json.dumps(result.structured_content))
        if result.is_error:
            raise ToolError(text)
        return text

    async def _serve(
        self, server: McpServer, base_env: Mapping[str, str], timeout: float, *, task_status: TaskStatus[None]
    ) -> None:

        with anyio.fail_after(timeout) as startup_scope:
            async with AsyncExitStack() as stack:
                if server.url:
                    http = httpx2.AsyncClient(headers=dict(server.headers), timeout=CALL_SECONDS)
                    http.event_hooks["response"].append(self._record_status)
                    await stack.enter_async_context(http)
                    transport = streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)
                else:
                    env = {**base_env, **server.env}
                    process = StdioServerParameters(command=server.command, args=list(server.args), env=env)
                    transport = stdio_client(process, self.stderr)
                self.client = await stack.enter_async_context(Client(transport))
                await self._load_tools()
                startup_scope.deadline = math.inf
                task_status.started()
                await anyio.sleep_forever()

    async def _record_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.status = response.status_code

    async def _load_tools(self) -> None:
        cursor = None
        for _ in range(MAX_PAGES):
            page = await self.client.list_tools(cursor=cursor)
            self.tools += page.tools
            if not (cursor := page.next_cursor):
                return
        raise ServiceError("its tool list exceeds the page limit")

    def _build_error(self, event: str, error: BaseException) -> ServiceError:
        self.deadline.get_remaining_seconds()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        reason = "timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        reason = f"HTTP {self.status}: {reason}" if self.status >= 400 else reason
        hint = "check the credential in its headers" if self.status in (401, 403) else "check its settings"
        descriptor = self.stderr.fileno()
        stderr_text = os.pread(descriptor, 20_000, max(0, os.fstat(descriptor).st_size - 20_000)).decode(
            errors="replace"
        )
        stderr_tail = " ".join(self.redact(stderr_text).split())[-300:]
        message = f"The MCP server {self.name} {event} ({to_single_line(self.redact(reason), 300)}): {hint}."
        return ServiceError(sanitize_for_terminal(message + (f" End of stderr: {stderr_tail}" if stderr_tail else "")))


def _build_tool_names(skill: str, tools: list[str]) -> list[str]:
    """Build names that every model accepts. One that is too long or not unique gets a hash of the original."""
    names = [re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", f"{skill}_{tool}") for tool in tools]
    return [
        name
        if len(name) <= MAX_NAME and names.count(name) == 1
        else f"{name[: MAX_NAME - 7]}_{hashlib.sha256(f'{skill} {tool}'.encode()).hexdigest()[:6]}"
        for name, tool in zip(names, tools, strict=True)
    ]


def _is_schema(schema: Json) -> bool:

    dialect = validator_for(schema, Draft202012Validator)
    return dialect(dialect.META_SCHEMA).is_valid(schema)


def _get_block_text(block: types.ContentBlock) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return str(getattr(block, "uri", f"[{block.type} left out]") if text is None else text)
