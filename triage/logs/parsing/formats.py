"""Parses a raw line or a record into `LogLine`s: strips wrappers, then parses the fields or the header."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from triage.logs.parsing.envelopes import extract_records
from triage.logs.parsing.headers import parse_header, prefix_short_message
from triage.logs.parsing.log_line import LogLine, strip_ansi
from triage.logs.parsing.structured import parse_fields
from triage.logs.parsing.wrappers import strip_wrappers

MAX_NESTING = 3  # depth of records embedded in the message of another record

_PAIR = re.compile(r'(?<!\S)([\w.@-]++)=(?:"((?:[^"\\]++|\\.)*+)"|(\S*+))')
_LOGFMT = re.compile(r'(?>[\w.@-]++=(?:"(?:[^"\\]++|\\.)*+"|\S*+)(?: ++|$)){2,}+$')
_LOGFMT_KEYS = {"level", "lvl", "severity", "msg", "message", "event"}
_LABEL = re.compile(r" (service|env|environment|release)=\"?([\w.-]+)")
_REQUEST_DETAILS = re.compile(r", client: \S+, server: [^,]*(?:, request: (\"\w+ [^\s?\"]*))?.*")
_JSON_PAIR = re.compile(r'[{,] ?"([\w.@]++)": ?(?:"((?:[^"\\]++|\\.)*+)|([\d.]++))')


def parse_line(line: bytes, line_number: int = 0) -> Iterator[LogLine]:
    """Parse one raw `line` of a file into log lines."""
    text = line.decode(errors="replace").rstrip("\r\n").removeprefix("\ufeff")
    return parse_body(text, LogLine(line_number))


def parse_body(body: str | Mapping[str, Any], log_line: LogLine, depth: int = 0) -> Iterator[LogLine]:
    """Yield the log lines in a text or decoded record `body`: one, unless it is an export envelope."""
    if isinstance(body, str):
        body = strip_wrappers(strip_ansi(body).replace("\xa0", " "), log_line)
        fields = None if log_line.is_partial or depth > MAX_NESTING else _decode_fields(body)
        if fields is None:
            yield _parse_text(body, log_line)
            return
        body = fields
    for record in extract_records(body):
        record_line = log_line if record is body else replace(log_line)
        inner = record if isinstance(record, str) else parse_fields(record, record_line)
        if inner is None:
            yield record_line
        else:
            yield from parse_body(inner, record_line, depth + 1)


def _parse_text(text: str, log_line: LogLine) -> LogLine:
    if "\r" in text and not log_line.is_partial:  # Lambda uses CR line endings to keep a trace in one record
        text = text.rstrip("\r").replace("\r\n", "\n").replace("\r", "\n")
    log_line.text = log_line.message = text
    header = None if log_line.is_partial else parse_header(log_line)
    if header is not None:
        _parse_trailer(log_line)
        prefix_short_message(header, log_line)
    return log_line


def _parse_trailer(log_line: LogLine) -> None:
    """Parse the fields that some loggers append to the message."""
    message, brace, rest = log_line.message.partition(' {"' if ' {"' in log_line.message else '\t{"')
    rest = rest.rstrip(" []")
    if brace and rest.endswith("}") and (fields := _decode_fields('{"' + rest)):
        level = log_line.level
        parse_fields({**fields, "message": message, "level": level or "info"}, log_line)
        log_line.level = level
    elif log_line.message.startswith('{"') and (fields := _decode_fields(log_line.message)):
        _copy_exception_fields(fields, log_line)
    elif ", client: " in log_line.message:  # nginx
        log_line.message = _REQUEST_DETAILS.sub(lambda match: f' {match[1]}"' if match[1] else "", log_line.message)
    elif "=" in log_line.message:
        labels = dict(_LABEL.findall(log_line.message))
        log_line.service = labels.get("service", log_line.service)
        log_line.environment = labels.get("environment") or labels.get("env") or log_line.environment
        log_line.release = labels.get("release", log_line.release)


def _copy_exception_fields(fields: Mapping[str, Any], log_line: LogLine) -> None:
    """Copy only the exception from a message that is itself a record. The header provides the other fields."""
    inner = LogLine()
    parse_fields(fields, inner)
    if inner.stack or "\n" in inner.trace:
        log_line.stack = inner.stack
        log_line.trace = inner.trace
        log_line.exception_type = inner.exception_type
        log_line.exception_message = inner.exception_message
    elif inner.exception_type:  # Lambda's Go runtime reports a type without a trace
        log_line.level_hint = log_line.level_hint or "error"


def _decode_fields(line: str) -> Mapping[str, Any] | None:
    """Return the fields of a JSON or logfmt `line`, or None for other text."""
    if line.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return dict(_decode_json(line))
        # truncated; the first duplicate key is the outer one
        return _build_fields(_JSON_PAIR.findall(line)[::-1])
    if _LOGFMT.match(line):
        return _build_fields(_PAIR.findall(line))
    return None


def _build_fields(pairs: list[tuple[str, str, str]]) -> dict[str, str] | None:
    """Return the (key, quoted value, unquoted value) `pairs` as a dict, or None if they are not a log record."""
    fields = {key: unquoted_value or _unescape(quoted_value) for key, quoted_value, unquoted_value in pairs}
    return fields if _LOGFMT_KEYS & fields.keys() else None


def _decode_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, UnicodeError:  # loggers also write NaN, raw tabs and lone surrogates
        return json.loads(text, strict=False)


def _unescape(text: str) -> str:
    with suppress(ValueError):
        return str(_decode_json(f'"{text}"'))
    return text
