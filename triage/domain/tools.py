"""The tools that a model can call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

Json = dict[str, Any]
# "read" changes nothing. "edit" and "shell" act inside the working copy. "write" changes external state.
Access = Literal["read", "edit", "shell", "write"]


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool definition. `run` takes keyword arguments, and returns text or JSON data or raises `TriageError`.

    `triage.agent` validates the arguments, and redacts and truncates the results.
    """

    name: str
    description: str
    parameters: Json
    run: Callable[..., Any]
    access: Access = "read"
    truncation_hint: str = "Ask for less."  # appended to a truncated result


@dataclass(frozen=True, slots=True)
class ToolCall:
    tool: str
    input: Json
    output: str
    ok: bool


def build_parameter_schema(fields: Mapping[str, str | Json] | None = None) -> Json:
    """Build a JSON Schema from `{"path": "string: description", "limit?": "integer"}`; `?` marks optional fields."""
    properties: Json = {}
    for name, spec in (fields or {}).items():
        if isinstance(spec, str):
            kind, _, description = spec.partition(": ")
            spec = {"type": "array", "items": {"type": kind[:-2]}} if kind.endswith("[]") else {"type": kind}
            if description:
                spec["description"] = description
        properties[name.removesuffix("?")] = spec
    required = [name for name in fields or {} if not name.endswith("?")]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
