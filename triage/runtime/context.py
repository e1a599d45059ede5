"""The objects that a run passes to its steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from triage.agent import RunBudget
from triage.domain import general_options
from triage.domain.agent import Agent
from triage.domain.clock import Deadline
from triage.domain.events import Query
from triage.domain.options import Settings
from triage.domain.protocols import CodeHost, Notifier, Source
from triage.domain.run_log import RunLog
from triage.domain.tools import Json
from triage.engine import Node, Workflow, resolve_input
from triage.evidence import CodeIndex
from triage.fix.workspace import Workspace
from triage.memory.cost_ledger import DailyCostLedger
from triage.memory.ticket_index import TicketIndex
from triage.outputs.constraints import OutputConstraints
from triage.outputs.gate import Gate
from triage.redact import Redactor
from triage.runtime.run_state import RunState
from triage.skills.base import Connection
from triage.skills.custom.documents import DocumentLoader
from triage.skills.custom.mcp import McpServerPool
from triage.skills.custom.skill_files import CustomSkill
from triage.skills.registry import SelectedSkill


@dataclass(frozen=True)
class Skills:
    choices: list[SelectedSkill]  # the enabled built-in skills, each with the reason
    built_in: Mapping[str, Connection]  # the enabled skills' connections, by id
    ids_by_name: Mapping[str, tuple[str, ...]]  # a skill name in a workflow -> the skill ids that it resolves to
    custom: Mapping[str, CustomSkill]
    global_servers: tuple[str, ...]  # the MCP servers that no node references, which every node gets
    servers: McpServerPool


@dataclass(frozen=True)
class WorkflowFile:
    workflow: Workflow
    directory: Path  # the base of its relative paths


@dataclass(frozen=True, eq=False)
class RunContext:
    workflows: Sequence[WorkflowFile]  # the requested workflow, then those that `then` leads to
    workflow_warnings: list[str]
    input: Json
    settings: Settings
    env: Mapping[str, str]
    deadline: Deadline
    redact: Redactor
    log: RunLog
    query: Query
    sources: Mapping[str, Source]
    notifiers: Mapping[str, Notifier]
    code_host: CodeHost
    ticket_index: TicketIndex
    gate: Gate
    workspace: Workspace
    skills: Skills
    library: DocumentLoader
    agent: Agent | None  # None: heuristics replace the model
    budget: RunBudget
    spending: DailyCostLedger
    job_url: str | None
    state: RunState = field(default_factory=RunState)

    @property
    def workflow(self) -> Workflow:
        """The workflow that is currently running."""
        return self.workflows[self.state.workflow_index].workflow

    @property
    def workflow_dir(self) -> Path:
        return self.workflows[self.state.workflow_index].directory

    def build_constraints(self, node: Node) -> OutputConstraints:
        """Build the output constraints of a node of the running workflow."""
        return OutputConstraints(node.outputs, resolve_input(self.workflow, self.input), self.gate.get_ticket)

    def uses_step(self, step: str) -> bool:
        """Return whether any of the run's workflows has a node that uses the built-in `step`."""
        nodes = chain.from_iterable(file.workflow.nodes.values() for file in self.workflows)
        return any(node.uses == step for node in nodes)

    @property
    def ignores_commands(self) -> bool:
        """Return whether this is a sweep that takes no commands. Other workflows leave commands to the sweeps."""
        return self.uses_step("create_issue") and not self.uses_step("take_commands")

    @property
    def writes_fixes(self) -> bool:
        """True if this run should write fixes. A copy of `triage` without an `implement` node does not."""
        has_implement_node = any(node.uses == "implement" for node in self.workflows[0].workflow.nodes.values())
        return has_implement_node and self.agent is not None and self.gate.is_allowed("pr")

    @property
    def previewing(self) -> bool:
        return general_options.is_preview(self.settings)

    @cached_property
    def code_index(self) -> CodeIndex:
        """The repository lookup cache that the run's steps share."""
        mirror = self.workspace.mirror
        checkout = mirror.checkout if mirror else None
        source_map_directory = self.settings.get(general_options.SOURCE_MAPS)
        source_maps = Path(source_map_directory).expanduser() if source_map_directory else None
        return CodeIndex(checkout, mirror, self.code_host, self.query.service_map, self.redact, source_maps)
