"""Parses a Sentry event's tags, variables and breadcrumbs."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl

from triage.domain.error_details import ErrorDetails
from triage.domain.text import to_single_line
from triage.domain.tools import Json
from triage.redact.personal_fields import build_personal_data_redactor, redact_personal_fields
from triage.skills.sources.queries import get_first_field
from triage.skills.sources.request_context import MAX_EVENT_LENGTH, MAX_LINE_LENGTH, MAX_PRECEDING_LINES, find_commit
from triage.skills.sources.sentry.stacks import (
    build_event_stack,
    get_interface,
    list_exceptions,
    list_raw_frames,
    parse_frame,
)

MAX_TRACE_LINES = 30
MAX_LIBRARY_FRAMES = 3  # of the innermost
MAX_VARIABLE_FRAMES = 4
MAX_VARIABLES_LENGTH = 500  # characters, for one function
MAX_DEPTH = 2

_NULL_VALUES = (None, "None", "null", "undefined", "nil", "<undefined>")
_FIELD_NAME = re.compile(r"[a-z_][\w-]{0,40}")  # other keys, such as a name or a number, may be data themselves
# Patterns for the Python SDK's value representations, and the description of each.
_REPRESENTATIONS = (
    (re.compile(r"""b?(?:''|"")|"""), "empty text"),
    (re.compile(r"True|False"), "boolean"),
    (re.compile(r"-?[\d.]+"), "number"),
    (re.compile(r"<(?:[\w.]+\.)?([A-Z]\w*)(?: object at |: ).*", re.DOTALL), r"\1"),  # <shop.Cart object at 0x7f>
)


def get_event_tags(event: Json) -> dict[str, str]:
    return {tag["key"]: tag["value"] or "" for tag in event.get("tags") or ()}


def format_trace_lines(event: Json) -> list[str]:
    """Format the in-app frames of `event`, and its innermost frames even if they are library code."""
    stack = build_event_stack(event)
    if not stack:
        return []
    frames = [frame for depth, frame in enumerate(stack.frames) if frame.in_app or depth < MAX_LIBRARY_FRAMES]
    return [f"    at {frame.function} ({frame.file}:{frame.line})" for frame in frames[:MAX_TRACE_LINES]]


def build_event_details(event: Json, redact: Callable[[str], str], *, show_values: bool) -> ErrorDetails:
    """Build details from `event`. Variables and request data are user data, so values need `show_values`."""
    tags, request = get_event_tags(event), get_interface(event, "request")
    data = _get_variables(event) | _get_request_data(request)
    breadcrumbs = (get_interface(event, "breadcrumbs").get("values") or [])[-MAX_PRECEDING_LINES:]
    user = {"user": event.get("user")}
    mask_private = build_personal_data_redactor(
        [user, tags, *data.values(), *(breadcrumb.get("data") for breadcrumb in breadcrumbs)], redact
    )
    format_value = _format_value if show_values else _describe_type
    route = f"{request.get('method') or ''} {tags.get('transaction', '')}".strip()
    tags.pop("url", None)  # the route is equivalent, and has no ids
    return ErrorDetails(
        event=to_single_line(
            mask_private(json.dumps(redact_personal_fields(tags), ensure_ascii=False)), MAX_EVENT_LENGTH
        )
        if tags
        else "",
        preceding_lines=tuple(
            to_single_line(mask_private(_format_breadcrumb(breadcrumb)), MAX_LINE_LENGTH) for breadcrumb in breadcrumbs
        ),
        variables=tuple(
            to_single_line(mask_private(f"{name}: {format_value(value)}"), MAX_VARIABLES_LENGTH)
            for name, value in data.items()
        ),
        attributes={"route": mask_private(route)} if "transaction" in tags else {},
        commit=find_commit(tags),
    )


def _get_variables(event: Json) -> Json:
    """Return the local variables of the innermost in-app frames."""
    frames = [frame for exception in list_exceptions(event) for frame in list_raw_frames(exception)]
    in_app_frames = [frame for frame in frames if frame.get("vars") and parse_frame(frame).in_app]
    return {f"locals of {frame.get('function')}": frame["vars"] for frame in in_app_frames[:MAX_VARIABLE_FRAMES]}


def _get_request_data(request: Json) -> Json:
    query = request.get("query") or ()
    parts = {"request query": dict(parse_qsl(query) if isinstance(query, str) else query)}
    parts["request body"] = request.get("data") or {}
    return {name: value for name, value in parts.items() if value}


def _format_breadcrumb(breadcrumb: Json) -> str:
    """Format `breadcrumb`. Of its data, include only the HTTP method, URL and status: the rest may be sensitive."""
    data = breadcrumb.get("data") or {}
    parts = [
        get_first_field(breadcrumb, ["timestamp"]),
        get_first_field(breadcrumb, ["category", "type"]),
        get_first_field(breadcrumb, ["message"]),
        get_first_field(data, ["http.method", "http.request.method", "method"]),
        get_first_field(data, ["url", "to"]).partition("?")[0],
        get_first_field(data, ["http.response.status_code", "status_code"]),
    ]
    return " ".join(filter(None, parts))


def _format_value(value: Any) -> str:
    return json.dumps(redact_personal_fields(value), ensure_ascii=False)


def _describe_type(value: Any, depth: int = 0) -> str:
    """Describe the names, types and emptiness in `value`, as in `{coupon: None, items: empty list, total: number}`."""
    if isinstance(value, Mapping):
        has_field_names = depth == 0 or all(map(_FIELD_NAME.fullmatch, value))
        if depth >= MAX_DEPTH or not has_field_names:
            return f"mapping of {len(value)}"
        return "{" + ", ".join(f"{name}: {_describe_type(item, depth + 1)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"list of {len(value)}" if value else "empty list"
    if value in _NULL_VALUES:
        return str(value)
    for pattern, description in _REPRESENTATIONS:
        if match := pattern.fullmatch(str(value)):
            return match.expand(description)
    return "text"
