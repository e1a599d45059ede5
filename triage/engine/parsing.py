"""Parses a YAML document into a draft workflow, and translates pydantic's errors into messages."""

import copy
import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from triage.domain.text import to_single_line
from triage.domain.tools import Json
from triage.engine.host import Catalog
from triage.engine.model import Workflow
from triage.engine.model_base import MAP_TAG, TEXT_TAG
from triage.engine.problems import ProblemCode, ValidationResult, WorkflowDraft, build_problem, format_path
from triage.engine.unsupported import describe_unsupported
from triage.errors import suggest_close_match
from triage.yamlfile import KeyPath, YamlDocument

_UNKNOWN = "?"
_PLACEHOLDERS: Json = {"id": _UNKNOWN, "name": _UNKNOWN, "entry": _UNKNOWN, "nodes": {}, "edges": []}
# The depth at which an invalid path is dropped from the draft: a node's key, an edge, a skill, or a top-level key.
_DROPPED_DEPTH = {"nodes": 3, "edges": 2, "skills": 2}
# Any other unknown top-level key could be a restriction, so it is an error.
_METADATA_KEYS = ("author", "category", "color", "homepage", "icon", "license", "sweny_version", "tags", "version")
_MESSAGES_BY_ERROR_TYPE = {
    "too_short": "must not be empty: add an item, or remove the key",
    "string_too_short": "must not be empty",
    "model_type": "must be a map of keys and values",
    "dict_type": "must be a map of keys and values",
    "list_type": "must be a list",
    "string_type": "must be text: quote it",
    "string_pattern_mismatch": "must not be empty",
    "int_type": "must be an integer, without quotes",
    "bool_type": "must be true or false",
    "missing": "is missing: add it",
}


def parse_workflow(document: YamlDocument, catalog: Catalog, validation: ValidationResult) -> WorkflowDraft:
    dropped_paths: set[KeyPath] = set()
    try:
        workflow = Workflow.model_validate(document.data)
    except ValidationError as validation_error:
        for error in validation_error.errors():
            location = tuple(part for part in error["loc"] if part not in (TEXT_TAG, MAP_TAG))
            if _is_in_map_node(document.data, location):  # report `kind` alone, not each key that map nodes have
                dropped_paths.add(location[:2])
                if location[2:] != ("kind",):
                    continue
            else:
                dropped_paths.add(location[: _DROPPED_DEPTH.get(str(location[0]), 1)])
            if predicate := describe_unsupported(location, error["input"]):
                problem = build_problem(document, "UNSUPPORTED_KEY", f"{format_path(location)} {predicate}.", location)
            else:
                problem = build_problem(
                    document, _get_error_code(error, location), _format_error(error, location), location
                )
            validation.errors.append(problem)
        workflow = Workflow.model_validate(_replace_invalid_parts(document.data, dropped_paths))
    draft = WorkflowDraft(document, catalog, workflow.resolve_nodes(), dropped_paths, validation)
    _check_top_level_keys(draft)
    return draft


def _is_in_map_node(data: Json, location: KeyPath) -> bool:
    if location[0] != "nodes" or len(location) < 3:
        return False
    node = data["nodes"].get(location[1])
    return isinstance(node, dict) and node.get("kind") == "map"


def _check_top_level_keys(draft: WorkflowDraft) -> None:
    for key, value in draft.document.data.items():
        if key in Workflow.model_fields or key.startswith(("x-", "$", ".")):
            continue
        if key in _METADATA_KEYS:
            draft.add_warning("UNKNOWN_KEY", f"The top-level key {key!r} has no effect.", key)
        elif predicate := describe_unsupported((key,), value):
            draft.add_error("UNSUPPORTED_KEY", f"{key} {predicate}.", key)
        else:
            hint = suggest_close_match(key, Workflow.model_fields) or f" If it is metadata, rename it to 'x-{key}'."
            draft.add_error("SCHEMA", f"The workflow has the unknown key {key!r}.{hint}", key)


def _replace_invalid_parts(data: Json, dropped_paths: set[KeyPath]) -> Json:
    """Return a copy of `data` with valid placeholders at `dropped_paths`."""
    data = copy.deepcopy(data)
    for section, *rest in dropped_paths:
        section_data: Any = data.get(str(section))
        match section, rest:
            case "nodes", [node_id, key]:
                section_data[node_id].pop(key)
            case "nodes", [node_id]:
                section_data[node_id] = {}
            case "skills", [skill]:
                section_data[skill] = {"instruction": _UNKNOWN}
            case "edges", [index]:
                edge = section_data[index] if isinstance(section_data[index], dict) else {}
                endpoints = {end: str(edge.get(end) or "").strip() or _UNKNOWN for end in ("from", "to")}
                section_data[index] = endpoints | {"when": _UNKNOWN, "max_iterations": 1}
            case _:
                data[str(section)] = _PLACEHOLDERS.get(str(section))
    return data


def _get_error_code(error: ErrorDetails, location: KeyPath) -> ProblemCode:
    if location[0] == "skills":
        return "INVALID_INLINE_SKILL"
    if location[-1] == "eval_policy" and error["type"] == "literal_error":
        return "UNSUPPORTED_EVAL_POLICY"
    return "SCHEMA"


def _format_error(error: ErrorDetails, location: KeyPath) -> str:
    if error["type"] == "extra_forbidden":
        key = str(location[-1])
        known_keys = _list_allowed_keys(location[:-1])
        hint = suggest_close_match(key, known_keys) or f" The keys are {', '.join(known_keys)}."
        return f"{format_path(location[:-1])} has the unknown key {key!r}.{hint}"
    if error["type"] == "literal_error":
        expected = error["ctx"]["expected"]  # "'read' or 'write'"
        choices = re.findall(r"\w+(?=')", expected)
        actual = to_single_line(str(error["input"]), 60)
        return f"{format_path(location)} must be {expected}, not {actual!r}.{suggest_close_match(actual, choices)}"
    default_message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{format_path(location)} {_MESSAGES_BY_ERROR_TYPE.get(error['type'], default_message)}."


def _list_allowed_keys(location: KeyPath) -> list[str]:
    """Return the keys that are allowed at `location` in a workflow."""
    if location[0] in ("nodes", "skills", "inputs"):  # the next part is a user-defined id, not a key
        location = (location[0], *location[2:])
    model: type[BaseModel] = Workflow
    for key in location:
        if isinstance(key, str):
            model = next(_iterate_models(model.model_fields[key].annotation))
    return [field.alias or name for name, field in model.model_fields.items()]


def _iterate_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _iterate_models(argument)
