"""The engine's interface to its host: the catalog of steps and skills, the `Host` protocol and the run's result."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

from triage.domain.tools import Json, ToolCall
from triage.engine.model import DocumentSource, Node
from triage.engine.restrictions import Budget


@dataclass(frozen=True)
class StepInfo:
    required_fields: tuple[str, ...] = ()  # fields that an earlier node on every path must declare
    fields: tuple[str, ...] = ()
    calls_model: bool = False
    outputs: tuple[str, ...] = ()  # with `access`: what the step's node must permit
    access: str = "read"


@dataclass(frozen=True)
class SkillInfo:
    # Tool name -> the safe output that it is an alias of, or None if the tool requires `permissions: write`.
    write_tools: Mapping[str, str | None] = field(default_factory=dict)
    problem: str | None = None  # the reason that the skill is unusable


@dataclass(frozen=True)
class Catalog:
    steps: Mapping[str, StepInfo] = field(default_factory=dict)
    skills: Mapping[str, SkillInfo] = field(default_factory=dict)
    # returns the reason that a source cannot be loaded
    find_source_error: Callable[[DocumentSource], str | None] = lambda source: None
    # returns the reason that a `then` value is invalid
    find_workflow_error: Callable[[str], str | None] = lambda name: None


@dataclass(frozen=True)
class NodeCall:
    """The input of one attempt at a node."""

    id: str
    node: Node
    context: Json  # `input`, then each earlier node's latest data, the most recent last
    rules: tuple[DocumentSource, ...] = ()
    background: tuple[DocumentSource, ...] = ()
    model: str | None = None
    feedback: str | None = None  # on a retry: the failures of the previous attempt
    # appended to by the host during the attempt, so that they survive a failure
    calls: list[ToolCall] = field(default_factory=list)
    inherit_rules: bool = True  # whether the run's rules still apply
    inherit_background: bool = True
    agent_results: Json = field(default_factory=dict)  # the part of `context` that came from nodes without `uses`


@dataclass(frozen=True)
class NodeOutcome:
    data: Json
    requests: list[Any] = field(default_factory=list)
    # the calls under their tools' aliases, for function evals
    alias_calls: list[ToolCall] = field(default_factory=list)


@dataclass(frozen=True)
class ModelQuestion:
    node_id: str
    system: str
    prompt: str
    schema: Json
    model: str | None
    prefer_small_model: bool  # if `model` is None, use the provider's small model


class Host(Protocol):
    """Executes nodes for the engine. Each method raises `TriageError` on failure."""

    def run_node(self, call: NodeCall) -> NodeOutcome: ...

    def ask_model(self, question: ModelQuestion) -> Json:
        """Return one structured response from a model that has no tools."""

    def limit_spending(self, owner: str, budget: Budget | None) -> AbstractContextManager[None]:
        """Apply `budget` to the model requests within the context. `owner` names it in a `BudgetError`."""

    def write_outputs(self, node_id: str, node: Node, requests: list[Any]) -> list[Json]:
        """Write the outputs in `requests`. Called at most once per visit to a node, after its evals have passed."""


@dataclass
class NodeResult:
    status: str = "failed"  # or "success" or "skipped"
    data: Json = field(default_factory=dict)
    tool_calls: list[ToolCall] = field(default_factory=list)


@dataclass
class RunResult:
    """Updated during the run. `status` is "failed" until the run succeeds, so an interrupted run reports a failure."""

    status: str = "failed"
    error: str | None = None
    failed_node: str | None = None
    results: dict[str, NodeResult] = field(default_factory=dict)
    steps: list[Json] = field(default_factory=list)  # node, status, iteration
    edges: list[Json] = field(default_factory=list)  # from, to, reason
    context: Json = field(default_factory=dict)

    def as_json(self) -> Json:
        results = {
            node_id: {
                "status": node_result.status,
                "data": node_result.data,
                "toolCalls": list(map(asdict, node_result.tool_calls)),
            }
            for node_id, node_result in self.results.items()
        }
        document = {"status": self.status, "results": results, "trace": {"steps": self.steps, "edges": self.edges}}
        if self.error:
            document["error"] = self.error
        return document
