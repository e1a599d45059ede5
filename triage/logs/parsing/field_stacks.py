"""Finds a record's stack trace in a nonstandard field, either as text or as a list of frames."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from triage.domain.events import Frame, Stack
from triage.logs.frames import make_frame
from triage.logs.parsing.exception_lines import ExceptionChain, ExceptionLine
from triage.logs.parsing.frame_lines import MAX_TRACE_LINE_LENGTH, find_frame_cached
from triage.logs.parsing.other_traces import realign_php_frames
from triage.logs.parsing.stacks import build_stack

MAX_DEPTH = 5
MAX_CAUSES = 20

_EXCEPTION_KEY = re.compile(
    r"stack|trace(?!_?id)|exc|err|throw|frames|cause|reason|panic|^ex?$|steparray", re.IGNORECASE
)
_LOCATION = re.compile(r"(?P<file>.+):(?P<line>\d{1,9})$")  # /app/Cart.php:14

# Keys of frame objects and exception objects.
_FILE_KEYS = ("filename", "file", "filePath", "fileName", "file_name", "source", "abs_path", "path")
_LINE_KEYS = ("lineno", "line", "lineNumber", "line_number", "lineNo", "fileLine")
_COLUMN_KEYS = ("colno", "column", "columnNumber", "fileColumn")
_FUNCTION_KEYS = ("function", "func", "method", "methodName", "functionName", "label", "name")
_CLASS_KEYS = ("class", "className", "declaringClass")
_CODE_KEYS = ("statement", "context_line", "line")
_FRAMES_KEYS = (
    "frames",
    "trace",
    "stack",
    "stacktrace",
    "stackTrace",
    "stack_trace",
    "extendedStackTrace",
    "stepArray",
)
_TYPE_KEYS = ("exc_type", "type", "class", "className", "name", "errorType", "kind")
_MESSAGE_KEYS = ("exc_value", "value", "message", "errorMessage")
_CAUSE_KEYS = ("cause", "previous")

_LANGUAGES = {"py": "python", "php": "php", "go": "go", "rb": "ruby", "cs": "dotnet", "rs": "rust"}
_LANGUAGES |= dict.fromkeys(("java", "kt", "scala"), "java") | dict.fromkeys(("js", "mjs", "cjs", "ts"), "node")


def find_trace_text(fields: Mapping[str, Any]) -> str:
    """Return the first text that contains a frame in an exception-related field, or "" if there is none."""
    for value in _iter_exception_values(fields):
        if isinstance(value, list) and all(isinstance(line, str) for line in value):
            value = "\n".join(value)
        elif not isinstance(value, str) or "\n" not in value:
            continue
        if any(find_frame_cached(line[:MAX_TRACE_LINE_LENGTH]) for line in value.splitlines()):
            return value
    return ""


def find_structured_stack(fields: Mapping[str, Any], exception_type: str, message: str) -> Stack | None:
    """Return the stack that `fields` contains as structured data, or None.

    `exception_type` and `message` are used for a frame list that has neither.
    """
    for value in _iter_exception_values(fields):
        exceptions = _parse_exceptions(value)
        if not exceptions and (frames := _parse_frames(value)):
            exceptions = [ExceptionLine(exception_type, message, frames)]
        if exceptions:
            return _build_stack(exceptions)
    return None


def _iter_exception_values(fields: Mapping[str, Any], depth: int = 0) -> Iterator[Any]:
    """Yield the values of the fields whose key suggests an exception, outer ones first."""
    for key, value in fields.items():
        if _is_exception_key(key):
            yield value
        if isinstance(value, dict) and depth < MAX_DEPTH:
            yield from _iter_exception_values(value, depth + 1)


@lru_cache(maxsize=1024)
def _is_exception_key(key: object) -> bool:
    return bool(_EXCEPTION_KEY.search(str(key)))


def _parse_exceptions(value: Any) -> list[ExceptionLine]:
    """Return the exception chain in `value`, outermost first. structlog uses a list; others nest each cause."""
    if isinstance(value, list):
        return [exception for item in value if isinstance(item, dict) for exception in _parse_exceptions(item)]
    exceptions: list[ExceptionLine] = []
    while isinstance(value, dict) and len(exceptions) < MAX_CAUSES:
        exception = ExceptionLine(_get_text(value, _TYPE_KEYS), _get_text(value, _MESSAGE_KEYS))
        exception.frames = _parse_frames(_get_first_value(value, _FRAMES_KEYS))
        origin = _parse_frame({key: value.get(key) for key in ("file", "line")})
        if origin and origin.file.endswith(".php") and "class" in value and "function" not in value:
            exception.origin = origin
        exceptions.append(exception)
        value = _get_first_value(value, _CAUSE_KEYS)
    return exceptions if any(exception.frames or exception.origin for exception in exceptions) else []


def _build_stack(exceptions: list[ExceptionLine]) -> Stack | None:
    files = [frame.file for exception in exceptions for frame in (*exception.frames, exception.origin) if frame]
    languages = [_LANGUAGES.get(file.rpartition(".")[2]) for file in files]
    language = next(filter(None, languages), "")
    for exception in exceptions:
        if language == "python":  # Python lists the innermost frame last
            exception.frames.reverse()
        elif exception.origin:
            exception.frames = realign_php_frames(exception.origin, exception.frames)
    return build_stack(ExceptionChain(exceptions), language)


def _parse_frames(value: Any) -> list[Frame]:
    if not isinstance(value, list):
        return []
    return [frame for frame in map(_parse_frame, value) if frame]


def _parse_frame(frame_fields: Any) -> Frame | None:
    if isinstance(frame_fields, str):  # Monolog lists only locations
        location = _LOCATION.match(frame_fields) if ".php:" in frame_fields and " " not in frame_fields else None
        return make_frame(location["file"], int(location["line"]), None) if location else None
    if not isinstance(frame_fields, dict) or not (file := _get_text(frame_fields, _FILE_KEYS)):
        return None
    line = _get_int(frame_fields, _LINE_KEYS)
    if line is None:
        return _parse_frame(file)
    function = ".".join(
        name for name in (_get_text(frame_fields, _CLASS_KEYS), _get_text(frame_fields, _FUNCTION_KEYS)) if name
    )
    code = _get_text(frame_fields, _CODE_KEYS).strip()
    return make_frame(
        file, line, function or None, _get_int(frame_fields, _COLUMN_KEYS), None if code.isdigit() else code or None
    )


def _get_first_value(field_map: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((field_map[key] for key in keys if field_map.get(key)), None)


def _get_text(field_map: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    value = _get_first_value(field_map, keys)
    return value if isinstance(value, str) else ""


def _get_int(field_map: Mapping[str, Any], keys: tuple[str, ...]) -> int | None:
    digits = str(_get_first_value(field_map, keys))
    return int(digits) if digits.isdecimal() and len(digits) < 10 else None
