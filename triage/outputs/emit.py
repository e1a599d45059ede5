"""The `emit_output` tool and the tracker tools that are aliases of it. They only queue a request for the gate."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from triage.domain.tickets import SEVERITIES
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ToolError, WriteRejectedError
from triage.outputs.constraints import OutputConstraints
from triage.outputs.gate import Gate
from triage.outputs.requests import CommentRequest, IssueRequest, PullRequestRequest, ReopenRequest, Request

_REQUIRED_FIELDS = {
    "issue": ("title", "body"),
    "comment": ("ticket", "body"),
    "issue_state": ("ticket",),
    "pr": ("title",),
}

# skill -> tool -> (output type, parameters). Destination parameters are ignored: the configuration decides.
TOOL_ALIASES: Mapping[str, Mapping[str, tuple[str, Mapping[str, str]]]] = {
    "github": {
        "github_create_issue": (
            "issue",
            {"repo?": "string", "title": "string", "body?": "string", "labels?": "string[]"},
        ),
        "github_add_comment": ("comment", {"repo?": "string", "issue_number": "integer", "body": "string"}),
        "github_create_pr": (
            "pr",
            {
                "repo?": "string",
                "title": "string",
                "head?": "string",
                "base?": "string",
                "body?": "string",
                "labels?": "string[]",
            },
        ),
    },
    "linear": {
        "linear_create_issue": (
            "issue",
            {
                "teamId?": "string",
                "title": "string",
                "description?": "string",
                "priority?": "integer: 1 urgent to 4 low",
                "labelIds?": "string[]",
            },
        ),
        "linear_add_comment": ("comment", {"issueId": "string", "body": "string"}),
        "linear_update_issue": ("issue_state", {"issueId": "string: it can only be reopened", "stateId?": "string"}),
    },
}
_FIELD_ALIASES = {"issue_number": "ticket", "issueId": "ticket", "description": "body", "labelIds": "labels"}
_DESTINATION_FIELDS = ("repo", "teamId", "head", "base", "stateId")
_TITLE_WITH_TICKET = re.compile(r"\[(?P<ticket>#?\d+|[A-Z][A-Z0-9]*-\d+)\]\s*(?P<subject>.+)")  # [ENG-7] Fix it
_SEVERITY_BY_PRIORITY = dict(enumerate(SEVERITIES, start=1))


def build_output_tools(
    gate: Gate,
    node: str,
    caps: Mapping[str, int],
    constraints: OutputConstraints,
    skills: Collection[str],
    queue: list[Request],
) -> tuple[Tool, list[Tool]]:
    """Build `emit_output` and its aliases in `skills`. Each appends its request to `queue`."""
    dedupe_keys: set[tuple[str, str]] = set()

    def emit(type: str, number: str | int = "", dedupe_key: str = "", **fields: Any) -> str:
        if dedupe_key and (type, dedupe_key) in dedupe_keys:
            return f"Skipped: a queued {type} has the same dedupe_key."
        gate.check_caps(node, caps, type, queue)
        fields["ticket"] = fields.get("ticket") or number or constraints.get_pinned_ticket(type) or ""
        if missing := [name for name in _REQUIRED_FIELDS[type] if not str(fields.get(name, "")).strip()]:
            raise ToolError(f"A {type} needs {' and '.join(missing)}.")
        if fields["ticket"]:
            fields["ticket"] = gate.get_ticket(str(fields["ticket"])).id
        elif type == "pr":
            fields |= _parse_pr_title(fields["title"], gate, constraints.run_input)
        request = _build_request(type, fields)
        constraints.check_ticket(request)
        queue.append(request)
        dedupe_keys.add((type, dedupe_key))
        return "Queued. It is checked and filed when this step ends, and later steps get its identifier."

    schema = build_parameter_schema(
        {
            "type": {"type": "string", "enum": list(caps)},
            "title?": "string: for issue and pr",
            "body?": "string: Markdown",
            "ticket?": "string: the ticket to comment on or reopen, or that a pr fixes",
            "number?": {"type": ["string", "integer"], "description": "the same as ticket"},
            "state?": {"type": "string", "enum": ["open", "reopen"]},
            "dedupe_key?": "string: of requests with the same type and key, only the first is filed",
            **dict.fromkeys(("target?", "head?", "base?"), "string: optional, as the run's configuration decides"),
            "severity?": {"type": "string", "enum": list(SEVERITIES)},
            "labels?": "string[]",
            "fingerprints?": "string[]: of the errors that an issue or a +1 is about, when you were given them",
        }
    )
    description = "Ask for an issue, comment, reopening (issue_state) or pr (of the edits made in this run)."
    alias_tools = []
    for skill in skills:
        for name, (output_type, fields) in TOOL_ALIASES.get(skill, {}).items():
            if output_type in caps:
                alias_description = f"The same as emit_output with type {output_type}."
                alias_tools.append(
                    Tool(
                        name,
                        alias_description,
                        build_parameter_schema(fields),
                        _build_alias_handler(emit, output_type),
                        "write",
                    )
                )
    return Tool("emit_output", description, schema, emit, "write"), alias_tools


def _parse_pr_title(title: str, gate: Gate, run_input: Json) -> Json:
    """Return the `ticket` and the remaining `title` if `title` starts with a ticket's id in brackets."""
    match = _TITLE_WITH_TICKET.fullmatch(title.strip())
    if not match:
        return {}
    reference = match["ticket"]
    is_run_ticket = gate.get_filed_ticket(f"#{reference}") or reference == str(run_input.get("issueIdentifier"))
    if reference.isdigit() and not is_run_ticket:  # "[404] Fix the page" must not close ticket 404
        return {}
    try:
        return {"ticket": gate.get_ticket(reference).id, "title": match["subject"]}
    except WriteRejectedError:  # such as [UTF-8]
        return {}


def _build_alias_handler(emit: Callable[..., str], output_type: str) -> Callable[..., str]:
    """Build a handler that maps a tracker's field names to those of `emit_output`, then calls `emit`."""

    def handle_call(priority: int = 0, **arguments: Any) -> str:
        fields = {
            _FIELD_ALIASES.get(name, name): value
            for name, value in arguments.items()
            if name not in _DESTINATION_FIELDS
        }
        fields.setdefault("body", fields.get("title", ""))
        fields.setdefault("severity", _SEVERITY_BY_PRIORITY.get(priority))
        return emit(output_type, **fields)

    return handle_call


def _build_request(output_type: str, fields: Mapping[str, Any]) -> Request:
    keys = tuple(fields.get("fingerprints", ()))
    labels = tuple(fields.get("labels", ()))
    if not all(re.fullmatch("[0-9a-f]{16}", key) for key in keys):
        raise ToolError("A fingerprint is 16 hex digits, exactly as you were given it.")
    if output_type == "issue":
        return IssueRequest(fields["title"], fields["body"], keys, fields.get("severity"), labels)
    if output_type == "comment":
        return CommentRequest(fields["ticket"], fields["body"], keys)
    if output_type == "issue_state":
        return ReopenRequest(fields["ticket"])
    return PullRequestRequest(fields["title"], fields.get("body", ""), fields.get("ticket") or None, labels=labels)
