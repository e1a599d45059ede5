"""Converts tool schemas to the form that model APIs accept, and validates and repairs tool call arguments."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

lazy from jsonschema import ValidationError
lazy from jsonschema.validators import Draft202012Validator, validator_for
lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable

from triage.agent.conversation import dump_compact_json, parse_json_or_text
from triage.domain.agent import AgentError
from triage.domain.tools import Json

MAX_REPORTED_ERRORS = 8
MAX_ERROR_LENGTH = 300
MAX_REPAIR_PASSES = 3  # a list sent as a JSON string may contain a null, or another JSON string


def describe_argument_errors(arguments: Any, schema: Json) -> str:
    """Return a message that lists the schema violations of `arguments`, or "" if they are valid."""
    if not isinstance(arguments, dict):
        return "The arguments must be one JSON object."
    messages = []
    for error in _list_errors(arguments, schema)[:MAX_REPORTED_ERRORS]:
        # A message starts with the offending value, which can be long, and ends with the rule.
        message = error.message
        if len(message) > MAX_ERROR_LENGTH:
            message = "…" + message[-MAX_ERROR_LENGTH:]
        messages.append(f"{error.json_path}: {message}")
    return f"Invalid arguments. {'; '.join(messages)}" if messages else ""


def repair_arguments(arguments: Any, schema: Json) -> Any:
    """Return `arguments` with two common model errors fixed wherever they violate `schema`.

    One is null for an omitted field. The other is a list or an object that is sent as a JSON string.
    """
    if not isinstance(arguments, dict):
        return arguments
    arguments = deepcopy(arguments)
    for _ in range(MAX_REPAIR_PASSES):
        errors = _list_errors(arguments, schema)
        if not errors:
            break
        paths = {tuple(error.absolute_path) for error in _flatten_errors(errors) if error.absolute_path}
        for path in sorted(paths, key=len, reverse=True):
            _repair_value(arguments, path)
    return arguments


def _flatten_errors(errors: Sequence[ValidationError]) -> list[ValidationError]:
    """Return `errors` and, recursively, the errors of each `anyOf` alternative."""
    all_errors = list(errors)
    for error in errors:
        all_errors += _flatten_errors(error.context)
    return all_errors


def _repair_value(arguments: Json, path: Sequence[Any]) -> None:
    *parent_path, key = path
    container: Any = arguments
    for segment in parent_path:
        container = container[segment]
    value = container[key]
    if value is None and isinstance(container, dict):
        del container[key]
    elif isinstance(value, str) and isinstance(decoded := parse_json_or_text(value), list | dict):
        container[key] = decoded


def _list_errors(arguments: Json, schema: Json) -> list[ValidationError]:

    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())  # so no $ref is fetched
    try:
        return list(validator.iter_errors(arguments))
    except Unresolvable as error:
        raise AgentError(f"A schema refers to {error.ref!r}, which is not inside it: move that under $defs.") from error


def build_api_schema(schema: Json) -> Json:
    """Return `schema` with a plain object at the top level, as the APIs require. Move other keywords to its
    description.
    """
    api_schema: Json = {"properties": {}, **_strip_titles(schema), "type": "object"}
    rules = {key: api_schema.pop(key) for key in ("allOf", "anyOf", "oneOf", "not", "enum") if key in api_schema}
    if rules:
        api_schema["description"] = (
            f"{api_schema.get('description', '')} Must also match {dump_compact_json(rules)}".strip()
        )
    return api_schema


def _strip_titles(schema: Any) -> Any:
    """Return `schema` without titles, which would repeat each name in every request."""
    if isinstance(schema, list):
        return [_strip_titles(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value if key in ("const", "default", "enum", "examples") else _strip_titles(value)
        for key, value in schema.items()
        if not (key == "title" and isinstance(value, str))
    }
