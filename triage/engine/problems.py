"""Validation errors and warnings, and the partially parsed workflow that is validated."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from triage.domain.text import sanitize_for_terminal
from triage.domain.tools import Json
from triage.engine.host import Catalog
from triage.engine.model import Workflow
from triage.errors import suggest_close_match
from triage.yamlfile import KeyPath, YamlDocument

ProblemCode = Literal[
    "IO",
    "PARSE",
    "SCHEMA",
    "MISSING_ENTRY",
    "UNKNOWN_EDGE_SOURCE",
    "UNKNOWN_EDGE_TARGET",
    "SELF_LOOP",
    "UNBOUNDED_CYCLE",
    "AMBIGUOUS_EDGES",
    "UNREACHABLE_NODE",
    "INVALID_EXPRESSION",
    "UNKNOWN_NODE",
    "UNKNOWN_FIELD",
    "UNKNOWN_STEP",
    "UNKNOWN_SKILL",
    "INVALID_INLINE_SKILL",
    "INVALID_SKILL",
    "UNREADABLE_SOURCE",
    "UNKNOWN_WORKFLOW",
    "MISSING_INPUT",
    "MISSING_PERMISSION",
    "UNSUPPORTED_EVAL_POLICY",
    "UNSUPPORTED_KEY",
    "UNSUPPORTED_OUTPUT",
    "PERMISSION_CEILING",
    "PERMISSION_ALLOW_READ",
    "BUDGET_CEILING",
    "WRITE_TOOLS_WITHHELD",
    "OUTPUT_NOT_ALLOWED",
    "RETRY_WITHOUT_EVAL",
    "UNKNOWN_KEY",
]


@dataclass(frozen=True)
class ValidationProblem:
    code: ProblemCode
    message: str
    line: int | None = None
    node_id: str | None = None

    def as_json(self) -> Json:
        fields = {"message": self.message, "code": self.code, "nodeId": self.node_id, "line": self.line}
        return {key: value for key, value in fields.items() if value is not None}


@dataclass
class ValidationResult:
    name: str
    workflow: Workflow | None = None  # only when there is no error
    errors: list[ValidationProblem] = field(default_factory=list)
    warnings: list[ValidationProblem] = field(default_factory=list)

    def as_json(self) -> Json:
        return {
            "valid": not self.errors,
            "errors": [problem.as_json() for problem in self.errors],
            "warnings": [problem.as_json() for problem in self.warnings],
        }

    def render(self) -> str:
        return "\n".join(self.format_lines())

    def format_lines(self) -> list[str]:
        lines = []
        for label, problems in (("", self.errors), ("warning ", self.warnings)):
            for problem in problems:
                file_location = f"{self.name}:{problem.line}" if problem.line else self.name
                lines.append(f"{file_location}: {label}{problem.code} {problem.message}")
        return list(map(sanitize_for_terminal, lines))


@dataclass
class WorkflowDraft:
    """The valid part of a workflow, so that one error does not hide the others."""

    document: YamlDocument
    catalog: Catalog
    workflow: Workflow
    dropped_paths: set[KeyPath]  # the invalid keys that were removed, each already reported
    validation: ValidationResult

    def add_error(self, code: ProblemCode, message: str, *location: str | int) -> None:
        self.validation.errors.append(build_problem(self.document, code, message, location))

    def add_warning(self, code: ProblemCode, message: str, *location: str | int) -> None:
        self.validation.warnings.append(build_problem(self.document, code, message, location))

    def has_dropped_key(self, node_id: str, *keys: str) -> bool:
        """Return whether one of `keys` was dropped from the node as invalid or misspelled, so is not really missing."""
        paths = [path for path in self.dropped_paths if path[:2] == ("nodes", node_id)]
        return any(len(path) == 2 or suggest_close_match(str(path[2]), keys) for path in paths)

    def find_reachable(
        self, start: Iterable[str], *, stop_at: Collection[str] = (), backwards: bool = False
    ) -> set[str]:
        """Return the nodes reachable from `start`, inclusive. Traversal does not continue past a node in `stop_at`."""
        successors: dict[str, list[str]] = {}
        for edge in self.workflow.edges:
            source, target = (edge.to, edge.from_) if backwards else (edge.from_, edge.to)
            successors.setdefault(source, []).append(target)
        visited: set[str] = set()
        stack = list(start)
        while stack:
            node_id = stack.pop()
            if node_id not in visited and node_id not in stop_at:
                stack += successors.get(node_id, [])
            visited.add(node_id)
        return visited


def build_problem(document: YamlDocument, code: ProblemCode, message: str, location: KeyPath) -> ValidationProblem:
    return ValidationProblem(code, message, document.get_line_number(*location), _find_node_id(document, location))


def _find_node_id(document: YamlDocument, location: KeyPath) -> str | None:
    """Return the id of the node that `location` belongs to. For an edge, that is its source node."""
    match location:
        case ("nodes", node_id, *_):
            return str(node_id)
        case ("edges", index, *_):
            edge = document.data["edges"][index]
            if isinstance(edge, dict) and edge.get("from"):
                return str(edge["from"])
    return None


def format_path(location: KeyPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).removeprefix(".")
