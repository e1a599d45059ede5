"""Parses a structured record by mapping its fields to roles: level, message, trace and so on."""

from collections.abc import Mapping
from typing import Any

from triage.domain import log_fields
from triage.logs.levels import parse_level
from triage.logs.parsing.field_stacks import find_structured_stack, find_trace_text
from triage.logs.parsing.frame_lines import find_frame_cached
from triage.logs.parsing.log_line import LogLine, strip_ansi
from triage.logs.times import parse_time

_FIELD_NAMES_BY_ROLE = {
    "level": log_fields.LEVEL_FIELDS,
    "hint": log_fields.SEVERITY_FIELDS,
    "time": log_fields.TIME_FIELDS,
    "message": log_fields.MESSAGE_FIELDS,
    "service": log_fields.SERVICE_FIELDS,
    "logger": log_fields.LOGGER_FIELDS,
    "environment": log_fields.ENVIRONMENT_FIELDS,
    "release": log_fields.RELEASE_FIELDS,
    "stream": log_fields.STREAM_FIELDS,
    "trace": log_fields.STACK_FIELDS,
    "type": log_fields.EXCEPTION_TYPE_FIELDS,
    "error": log_fields.ERROR_FIELDS,
    "status": log_fields.STATUS_FIELDS,
    "method": log_fields.METHOD_FIELDS,
    "path": log_fields.PATH_FIELDS,
}


def _index_field_roles() -> dict[str, list[tuple[str, int]]]:
    """Map each field name to its possible roles, each with the name's rank for that role."""
    roles: dict[str, list[tuple[str, int]]] = {}
    for role, names in _FIELD_NAMES_BY_ROLE.items():
        for rank, name in enumerate(names):
            roles.setdefault(name, []).append((role, rank))
    return roles


_ROLES_BY_FIELD_NAME = _index_field_roles()
_PARENT_PATHS = {
    name[:index] for name in _ROLES_BY_FIELD_NAME for index, character in enumerate(name) if character == "."
}
# The fields of these objects are treated as top-level fields.
_FLATTENED_PATHS = {"attributes", "jsonPayload", "_source", "fields", "extra", "record.extra", "body", "message"}
_DOCKER_KEYS = {"log", "stream", "time", "attrs"}
_NULL_ERROR_VALUES = ("<nil>", "nil", "null", "none", "false")


def is_field_name(name: str) -> bool:
    """Return whether `name` is a recognized log field."""
    return name in _ROLES_BY_FIELD_NAME


def is_record(fields: Mapping[str, Any]) -> bool:
    """Return whether `fields` has a message, a level or a time."""
    return bool({"message", "level", "time"} & _select_values(fields).keys())


def get_record_time(fields: Mapping[str, Any]) -> float | None:
    """Return the record's timestamp in epoch seconds, or None."""
    return parse_time(_select_values(fields).get("time"))


def parse_fields(fields: Mapping[str, Any], log_line: LogLine) -> str | None:
    """Populate `log_line` from `fields`. Return the message if it may be a nested log line to parse, otherwise None."""
    values = _select_values(fields)
    text = {role: strip_ansi(_to_text(value)) for role, value in values.items()}
    log_line.is_recognized |= bool({"message", "level", "trace", "status"} & values.keys())
    _parse_levels(fields, values, text, log_line)
    _parse_origin(values, text, log_line)
    _parse_exception(fields, text, log_line)
    is_docker_record = "stream" in fields and fields.keys() <= _DOCKER_KEYS
    log_line.is_partial = is_docker_record and not text.get("message", "\n").endswith("\n")
    if "message" in values and not (log_line.level or "error" in values or "status" in values):
        return text["message"].removesuffix("\n")
    if _is_blank_line(fields, values) and not (log_line.trace or log_line.stack):
        return ""
    logger = text.get("logger")
    log_line.logger = None if logger and logger.endswith(("Error", "Exception")) else logger
    log_line.fields = fields
    log_line.is_data_only = not log_line.level and "time" not in values
    log_line.has_header = True
    log_line.text = log_line.message = _build_message(text) or " ".join(
        f"{key}={value}" for key, value in fields.items()
    )
    if not log_line.level and not log_line.level_hint and ("error" in values or text.get("status", "").startswith("5")):
        log_line.level_hint = "error"
    return None


def _is_blank_line(fields: Mapping[str, Any], values: dict[str, Any]) -> bool:
    """Return whether a log shipper created the record from an empty line, such as the one inside a Go panic."""
    if not values.keys().isdisjoint(("message", "level", "hint", "error", "type", "status")):
        return False
    return fields.get("message") == "" or fields.get("log") == ""


def _parse_levels(fields: Mapping[str, Any], values: dict[str, Any], text: dict[str, str], log_line: LogLine) -> None:
    log_line.level = parse_level(text.get("level"))
    if not log_line.level and "@t" in fields:  # Serilog leaves out this level
        log_line.level = "info"
    if "hint" not in values or fields.get("PRIORITY") in ("6", 6):  # journald gives 6 to all captured output
        return
    is_http_status = values["hint"] == values.get("status") and text["hint"].isdigit()
    if not is_http_status:
        log_line.level_hint = parse_level(values["hint"]) or log_line.level_hint


def _parse_origin(values: dict[str, Any], text: dict[str, str], log_line: LogLine) -> None:
    """Set the timestamp, service, environment, release and stream of `log_line`."""
    if time := parse_time(values.get("time")):
        log_line.raw_timestamp = text["time"]
        log_line.time = time
    log_line.service = text.get("service", "").removesuffix(".service") or log_line.service
    log_line.environment = text.get("environment") or log_line.environment
    log_line.release = text.get("release") or log_line.release
    log_line.stream += text.get("stream", "")


def _parse_exception(fields: Mapping[str, Any], text: dict[str, str], log_line: LogLine) -> None:
    log_line.exception_type = text.get("type") or log_line.exception_type
    log_line.exception_message = (
        text.get("error") or _to_text(fields.get("errorMessage") or "") or log_line.exception_message
    )
    trace = text.get("trace", "")
    if trace == text.get("message"):
        trace = ""
    if "\n" not in trace or trace.startswith("{"):  # the standard fields have no trace as text
        if stack := find_structured_stack(fields, log_line.exception_type or "", log_line.exception_message):
            log_line.stack = stack
            return
        trace = strip_ansi(find_trace_text(fields)) or trace
    log_line.trace = trace or log_line.trace
    name = text.get("logger", "")
    # a browser's error, whose stack is only frames
    if name.endswith("Error") and find_frame_cached(trace.partition("\n")[0]):
        log_line.exception_type = log_line.exception_type or name


def _build_message(text: dict[str, str]) -> str:
    """Return the message combined with the fields that distinguish failures: error, method, path and status."""
    message = text.get("message", "").rstrip()
    error = text.get("error", "")
    if error and error not in message:
        message = f"{message}: {error}" if message else error
    if "status" in text:
        request = [text[part].partition("?")[0] for part in ("method", "path") if part in text]
        message = " ".join([message, *request, "status", text["status"]]).strip()
    return message or text.get("trace", "").partition("\n")[0]


def _select_values(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return, for each role, the value of the highest-priority field in `fields`."""
    values: dict[str, Any] = {}
    ranks: dict[str, int] = {}
    queue = [("", fields)]
    for prefix, node in queue:
        for key, value in node.items():
            path = f"{prefix}{key}"
            if isinstance(value, dict):
                if path in _FLATTENED_PATHS:
                    queue.append(("", value))
                elif path in _PARENT_PATHS:
                    queue.append((f"{path}.", value))
                continue
            for role, rank in _ROLES_BY_FIELD_NAME.get(path, ()):
                if (role not in ranks or rank < ranks[role]) and _is_valid_value(role, value):
                    values[role] = value
                    ranks[role] = rank
    return values


def _is_valid_value(role: str, value: Any) -> bool:
    if isinstance(value, bool) or not (value or value == 0):
        return False
    if role == "status":
        return len(str(value)) == 3 and str(value).isdigit()
    if role == "error":
        return isinstance(value, str) and value.lower() not in _NULL_ERROR_VALUES
    return True


def _to_text(value: Any) -> str:
    if not isinstance(value, list):
        return str(value)
    if all(isinstance(byte, int) and 0 <= byte < 256 for byte in value):  # journald, for text with control codes
        return bytes(value).decode(errors="replace")
    return "\n".join(str(line).rstrip("\n") for line in value)
