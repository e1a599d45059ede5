"""Read-only model tools for any tracker or code host."""

import posixpath
from collections.abc import Callable, Sequence

from triage.domain.clock import to_iso
from triage.domain.private_files import is_private_file
from triage.domain.protocols import CodeHost, Tracker
from triage.domain.text import shorten
from triage.domain.tickets import Comment, Commit, Ticket
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ToolError

LIMIT_SCHEMA: Json = {"type": "integer", "minimum": 1, "maximum": 30}


def describe_comments(comments: Sequence[Comment]) -> list[Json]:
    return [
        {"at": to_iso(comment.created_at), "by_team": comment.trusted, "body": shorten(comment.body, 1000)}
        for comment in comments
    ]


def _describe_ticket(ticket: Ticket, body_length: int) -> Json:
    return {
        "id": ticket.id,
        "title": ticket.title,
        "state": ticket.state,
        "labels": list(ticket.labels),
        "url": ticket.url,
        "body": shorten(ticket.body, body_length),
    }


def require_ticket(tracker: Tracker, reference: str | int) -> Ticket:
    ticket = tracker.get_ticket(str(reference))
    if ticket is None:
        raise ToolError(f"There is no ticket {reference} in {tracker.destination}.")
    return ticket


def build_ticket_tools(prefix: str, tracker: Tracker, reference: str = "id") -> tuple[Tool, ...]:
    """Build the search and get tools. `reference` names the ticket parameter: "id" (string) or "number" (integer)."""

    def search_tickets(query: str, limit: int = 10) -> list[Json]:
        return [_describe_ticket(ticket, 300) for ticket in tracker.search(query.split(), limit)]

    def get_ticket(**arguments: str | int) -> Json:
        ticket = require_ticket(tracker, arguments[reference])
        comments = [] if ticket.state == "moved" else tracker.list_comments(ticket.id)
        return _describe_ticket(ticket, 6000) | {"latest_comments": describe_comments(comments[-5:])}

    return (
        Tool(
            f"{prefix}_search_issues",
            "Find open and closed tickets that contain all of these words.",
            build_parameter_schema(
                {"query": "string: up to six plain words, with no search operators", "limit?": LIMIT_SCHEMA}
            ),
            search_tickets,
            truncation_hint="Add a word, or lower `limit`.",
        ),
        Tool(
            f"{prefix}_get_issue",
            "Read a ticket and its latest comments.",
            build_parameter_schema({reference: "integer" if reference == "number" else "string"}),
            get_ticket,
        ),
    )


def build_history_tools(prefix: str, host: CodeHost) -> tuple[Tool, ...]:
    def list_merged(limit: int = 10) -> list[Json]:
        return [
            {"id": pr.id, "title": pr.title, "merged": pr.merged_at and to_iso(pr.merged_at), "url": pr.url}
            for pr in host.list_merged_pull_requests(limit)
        ]

    def list_deploys(limit: int = 10) -> list[Json]:
        return [
            {"sha": deploy.sha[:12], "to": deploy.environment, "at": to_iso(deploy.time)}
            for deploy in host.list_deploys(limit)
        ]

    schema, narrow = build_parameter_schema({"limit?": LIMIT_SCHEMA}), "Lower `limit`."
    return (
        Tool(
            f"{prefix}_list_merged_prs", "The latest merged pull requests.", schema, list_merged, truncation_hint=narrow
        ),
        Tool(f"{prefix}_list_deploys", "The latest deploys.", schema, list_deploys, truncation_hint=narrow),
    )


def build_commits_tool(prefix: str, list_commits: Callable[..., list[Commit]]) -> Tool:
    def run_tool(per_page: int = 10, **filters: str) -> list[Json]:
        return [
            {"sha": commit.sha[:12], "at": to_iso(commit.time), "subject": shorten(commit.subject, 200)}
            for commit in list_commits(limit=per_page, **filters)
        ]

    schema = build_parameter_schema(
        {"branch?": "string", "path?": "string: only commits that touch it", "per_page?": LIMIT_SCHEMA}
    )
    return Tool(
        f"{prefix}_list_recent_commits", "The latest commits.", schema, run_tool, truncation_hint="Give a `path`."
    )


def build_file_tool(prefix: str, read_path: Callable[[str, str | None], str | list[str]]) -> Tool:
    """Build the file tool. `read_path` takes a path and a ref, and returns file text or directory entries."""

    def run_tool(path: str, ref: str | None = None, start_line: int = 1) -> str:
        if ".." in path.split("/") or is_private_file(path):
            raise ToolError(f"{path} is not shown: it is outside the repository, or may contain secrets.")
        content = read_path(posixpath.normpath(path).strip("/").removesuffix("."), ref)
        lines = content.split("\n") if isinstance(content, str) else content
        return "\n".join(lines[start_line - 1 :])

    schema = build_parameter_schema(
        {"path": "string", "ref?": "string", "start_line?": {"type": "integer", "minimum": 1}}
    )
    description = "Read a file at a branch, tag or commit."
    return Tool(f"{prefix}_get_file", description, schema, run_tool, truncation_hint="Set `start_line` to continue.")
