"""GitHub's read-only tools. Each accepts `repo`, which existing workflows pass, but only the configured one."""

import base64
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from triage.domain.private_files import is_private_file
from triage.domain.text import shorten
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ToolError
from triage.skills.trackers.github.client import GitHubClient
from triage.skills.trackers.github.code import GitHubCodeHost
from triage.skills.trackers.github.issues import GitHubIssues
from triage.skills.trackers.text import quote_terms
from triage.skills.trackers.tools import (
    LIMIT_SCHEMA,
    build_commits_tool,
    build_file_tool,
    build_history_tools,
    build_ticket_tools,
)


def build_read_tools(client: GitHubClient, issues: GitHubIssues, code: GitHubCodeHost) -> tuple[Tool, ...]:
    def search_code(query: str, limit: int = 10) -> list[Json]:
        terms = quote_terms(query.split())
        headers = {"accept": "application/vnd.github.text-match+json"}
        files = client.search("code", terms, limit, headers=headers) if terms else []
        return [
            {
                "path": file["path"],
                "matches": [shorten(match["fragment"], 300) for match in file.get("text_matches", [])],
            }
            for file in files
            if not is_private_file(file["path"])
        ]

    def read_path(path: str, ref: str | None) -> str | list[str]:
        payload = client.api.get(f"{client.path}/contents/{quote(path)}", ref=ref)
        if isinstance(payload, list):
            return [item["path"] for item in payload]
        # GitHub follows a symbolic link, and `path` then names its target.
        if payload.get("encoding") != "base64" or is_private_file(payload["path"]):
            raise ToolError(f"{path} is not a plain file of 1 MB or less.")
        return base64.b64decode(payload["content"]).decode(errors="replace")

    tools = (
        *build_ticket_tools("github", issues, "number"),
        *build_history_tools("github", code),
        build_commits_tool("github", code.list_commits),
        build_file_tool("github", read_path),
        Tool(
            "github_search_code",
            "Find files on the default branch that contain all of these words.",
            build_parameter_schema(
                {"query": "string: up to six plain words, with no search operators", "limit?": LIMIT_SCHEMA}
            ),
            search_code,
            truncation_hint="Add a word, or lower `limit`.",
        ),
    )
    return tuple(_restrict_to_repository(tool, client.name) for tool in tools)


def _restrict_to_repository(tool: Tool, name: str) -> Tool:
    def run_tool(repo: str = name, **arguments: Any) -> Any:
        if repo.lower() != name.lower():
            raise ToolError(f"Only {name} can be read: omit `repo`.")
        return tool.run(**arguments)

    properties = tool.parameters["properties"] | {"repo": {"type": "string"}}
    return replace(tool, parameters=tool.parameters | {"properties": properties}, run=run_tool)
