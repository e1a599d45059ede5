"""Builds `ErrorDetails` from the surrounding log entries, for any source."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from triage.domain.error_details import ErrorDetails, LoggedRequest
from triage.domain.log_fields import (
    LEVEL_FIELDS,
    MESSAGE_FIELDS,
    SERVICE_FIELDS,
    STACK_FIELDS,
    TIME_FIELDS,
)
from triage.domain.text import shorten, to_single_line
from triage.redact.personal_fields import (
    build_personal_data_redactor,
    is_personal_field,
    is_user_id_key,
    parse_key_value_pairs,
    redact_personal_fields,
)
from triage.skills.sources.queries import get_first_field, parse_json_fields
lazy from triage.logs.parsing.log_line import strip_ansi

MAX_PRECEDING_LINES = 15
MAX_FAILING_REQUESTS = 200
MAX_EVENT_LENGTH = 2000
MAX_LINE_LENGTH = 300
MAX_VALUE_LENGTH = 80  # of a field that requests are compared by
MAX_ENTRY_LENGTH = 8000  # characters parsed per entry

# Matches the names: trace_id  dd.trace_id  http.request.id  X-Request-Id  reqId  correlationId
_REQUEST_ID = re.compile(r"(?i)(?:^|[._-]|otel|aws)(?:trace|request|req|correlation)[._-]?id$")
# Matches a value that can be unique: one token with a digit, or 16 characters. Not null, None, -, or N/A.
_ID_VALUE = re.compile(r"(?=\S*[1-9])\S+|(?=\S*[^0x\W])[\w-]{16,}")
_UUID = r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
# Matches an id in a line's prefix, as in Rails, Lambda and MDC layouts: [6c79a3de-69f8-4e31-b1f3-b9238224b122]
_PREFIX_ID = re.compile(rf"(?>\[[^\]]*\]|[A-Z]+|[\d\W])*?(?:\[({_UUID})\]|\t({_UUID})\t)")
# Matches an id that carries its own label: req-6c79a3de-69f8-4e31-b1f3-b9238224b122
_LABELLED_ID = re.compile(rf"(?<![\w/])req[-_]{_UUID}\b")
# Matches: "POST /orders/7/pay?ref=mail HTTP/1.1"
_REQUEST_LINE = re.compile(r'\b(?P<method>GET|POST|PUT|PATCH|DELETE) "?(?P<path>/[^\s?"]*)')
_SHORT_TOKEN = re.compile(rf"\S{{1,{MAX_VALUE_LENGTH}}}")
_HEADER_FIELDS = (TIME_FIELDS, LEVEL_FIELDS, MESSAGE_FIELDS)
_COMMIT_FIELDS = ("git.commit.sha", "git_commit_sha", "vcs.ref.head.revision", "vcs_ref_head_revision")


@dataclass(frozen=True, eq=False)
class ContextLine:
    """One log entry, not yet redacted."""

    text: str  # empty for a structured entry
    fields: Mapping[str, str]  # by dotted path
    tags: Mapping[str, str] = field(default_factory=dict)  # the log service's metadata

    @cached_property
    def content(self) -> str:
        """A key that is equal for two reads of the same entry."""
        return self.text or str(self.fields)

    @cached_property
    def all_fields(self) -> dict[str, str]:
        return {**self.tags, **self.fields}

    @cached_property
    def request_id(self) -> str | None:
        for name, value in self.all_fields.items():
            if _REQUEST_ID.search(name) and _ID_VALUE.fullmatch(value) and value != "-1":
                return value
        if labelled_id := _LABELLED_ID.search(self.text):
            return labelled_id[0]
        match = _PREFIX_ID.match(self.text[:MAX_LINE_LENGTH])
        return (match[1] or match[2]) if match else None


def parse_context_line(body: str | Mapping[str, Any], tags: Mapping[str, str] | None = None) -> ContextLine:
    """Parse the fields of `body`, which is a log line or a record's body."""

    structured = parse_json_fields(body) if isinstance(body, str) else body
    if not structured:
        text = strip_ansi(str(body)[:MAX_ENTRY_LENGTH].partition("\n")[0])
        return ContextLine(text, _parse_text_fields(text), tags or {})
    fields = _flatten_fields(structured)
    message = get_first_field(fields, MESSAGE_FIELDS)
    if nested_fields := parse_json_fields(message.strip()):  # a shipper's envelope
        return parse_context_line(nested_fields, tags)
    return ContextLine("", fields, _parse_text_fields(message[:MAX_ENTRY_LENGTH].partition("\n")[0]) | dict(tags or {}))


def _parse_text_fields(text: str) -> dict[str, str]:
    request = _REQUEST_LINE.search(text)
    return (request.groupdict() if request else {}) | parse_key_value_pairs(text)


def _flatten_fields(fields: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in fields.items():
        if isinstance(value, Mapping):
            flat |= _flatten_fields(value, f"{prefix}{name}.")
        elif isinstance(value, str):
            flat[f"{prefix}{name}"] = value
        elif isinstance(value, list):
            flat[f"{prefix}{name}"] = json.dumps(redact_personal_fields(value, name), default=str)
        else:
            flat[f"{prefix}{name}"] = json.dumps(value, default=str)
    return flat


def build_details(
    failures: Sequence[ContextLine], lines: Sequence[ContextLine], redact: Callable[[str], str]
) -> ErrorDetails:
    """Build details from an error's `failures` and the `lines` logged up to the last one. Both are oldest first."""
    if not failures:
        return ErrorDetails()
    event = failures[-1]
    service = get_first_field(event.all_fields, SERVICE_FIELDS)
    by_request: dict[object, list[ContextLine]] = defaultdict(list)
    for line in lines:
        by_request[line.request_id or line].append(line)
    preceding_lines = [line for line in by_request[event.request_id] if line.content != event.content][
        -MAX_PRECEDING_LINES:
    ]
    failing = {line.request_id or line: line for line in failures[-MAX_FAILING_REQUESTS:]}
    failure_contents = {line.content for line in failures}
    others = []
    for key, request_lines in by_request.items():
        service_lines = [
            line for line in request_lines if get_first_field(line.all_fields, SERVICE_FIELDS) in ("", service)
        ]
        if service_lines and key not in failing and service_lines[-1].content not in failure_contents:
            others.append(service_lines)
    mask_private = build_personal_data_redactor([line.all_fields for line in (*preceding_lines, event)], redact)
    return ErrorDetails(
        event=shorten(mask_private(_format_parts(event.text, _get_visible_fields(event))), MAX_EVENT_LENGTH),
        preceding_lines=tuple(
            to_single_line(mask_private(_format_preceding_line(line, event)), MAX_LINE_LENGTH)
            for line in preceding_lines
        ),
        failing_requests=build_requests(
            [_merge_fields([*by_request[key], line]) for key, line in failing.items()], redact
        ),
        other_requests=build_requests(list(map(_merge_fields, others)), redact),
        commit=find_commit(event.all_fields),
    )


def find_commit(fields: Mapping[str, Any]) -> str | None:
    """Return the running commit, if a tracer tagged the event with it."""
    commit = get_first_field(fields, _COMMIT_FIELDS)
    return commit if re.fullmatch("[0-9a-f]{7,64}", commit) else None


def build_requests(requests: Sequence[Mapping[str, str]], redact: Callable[[str], str]) -> tuple[LoggedRequest, ...]:
    """Build requests with only the fields that are comparable and safe to show."""
    results = []
    for fields in requests:
        without_queries = {name: value.partition("?")[0] for name, value in fields.items() if name not in TIME_FIELDS}
        short_fields = {name: value for name, value in without_queries.items() if _SHORT_TOKEN.fullmatch(value)}
        safe_fields = {name: value for name, value in short_fields.items() if _is_safe_to_show(name, value, redact)}
        results.append(LoggedRequest(safe_fields, _hash_user_id(fields)))
    return tuple(results)


@lru_cache(maxsize=1 << 14)  # the errors of one log are compared with mostly the same requests
def _is_safe_to_show(name: str, value: str, redact: Callable[[str], str]) -> bool:
    pair = f"{name}={value}"
    return not is_personal_field(name, value) and redact(pair) == pair


def _hash_user_id(fields: Mapping[str, str]) -> str | None:
    """Hash the field that identifies the request's user, preferring an id."""
    for name in sorted(filter(is_user_id_key, fields), key=lambda name: (not name.lower().endswith("id"), name)):
        if fields[name] not in ("", "-", "null"):
            return hashlib.sha256(fields[name].encode(errors="replace")).hexdigest()[:16]
    return None


def _merge_fields(lines: Sequence[ContextLine]) -> dict[str, str]:
    return {name: value for line in lines for name, value in line.all_fields.items()}


def _get_visible_fields(line: ContextLine) -> dict[str, str]:
    """Return the fields that the text of `line` does not show, without stacks and personal data."""
    fields = dict(line.tags) if line.text else line.all_fields
    return dict(redact_personal_fields({name: value for name, value in fields.items() if not _is_stack(name, value)}))


def _is_stack(name: str, value: str) -> bool:
    return "\n" in value and name.removeprefix("attributes.") in STACK_FIELDS


def _format_parts(*parts: str | dict[str, str]) -> str:
    return " ".join(part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) for part in parts if part)


def _format_preceding_line(line: ContextLine, event: ContextLine) -> str:
    """Format `line` without the fields that it shares with `event`."""
    fields = _get_visible_fields(line)
    header = [line.text] if line.text else [get_first_field(fields, names) for names in _HEADER_FIELDS]
    distinct_fields = {
        name: value for name, value in fields.items() if event.all_fields.get(name) != line.all_fields[name]
    }
    return _format_parts(*header, {name: value for name, value in distinct_fields.items() if value not in header})
