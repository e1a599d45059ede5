"""The record of a run, and its JSON form."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from triage.cases.blockers import Blocker
from triage.domain import general_options
from triage.domain.agent import Usage
from triage.domain.options import Settings
from triage.domain.run_log import RunLog
from triage.domain.tools import Json
from triage.engine import RunResult, Workflow
from triage.outputs.requests import WriteResult
from triage.runtime.findings import Finding
from triage.runtime.step import StepData


@dataclass(frozen=True)
class WorkflowRun:
    workflow: Workflow
    result: RunResult


@dataclass(frozen=True)
class KnownTicket:
    """A ticket that one of the run's findings is a duplicate of."""

    title: str | None  # None if the run did not see it
    is_open: bool  # and not muted by `/sweny ignore`
    is_incident: bool


@dataclass
class Report:
    workflow: Workflow
    result: RunResult
    receipts: list[WriteResult]
    journal: RunLog
    settings: Settings
    redact: Callable[[str], str]
    chained_runs: list[WorkflowRun] = field(default_factory=list)  # the workflows started by `then`
    tickets: dict[str, KnownTicket] = field(default_factory=dict)
    pending_fixes: dict[str, Blocker] = field(default_factory=dict)  # by ticket, when the run ended
    cancelled: bool = False
    seconds: float = 0.0

    @property
    def runs(self) -> list[WorkflowRun]:
        return [WorkflowRun(self.workflow, self.result), *self.chained_runs]

    @property
    def failures(self) -> list[str]:
        errors = [workflow_run.result.error for workflow_run in self.runs if workflow_run.result.error]
        return list(dict.fromkeys(self.journal.errors + errors))

    @property
    def status(self) -> str:
        return "failed" if self.failures else self.result.status

    @property
    def exit_code(self) -> int:
        if self.cancelled:
            return 130
        return 0 if self.status == "success" else 1

    @property
    def previewing(self) -> bool:
        return general_options.is_preview(self.settings)

    @property
    def usage(self) -> Usage:
        return self.journal.total_usage

    @property
    def write_counts(self) -> Counter[str]:
        """The number of writes filed or previewed, by type."""
        return Counter(write_result.type for write_result in self.receipts if write_result.succeeded)

    @cached_property
    def findings(self) -> list[Finding]:
        """The findings, with new ones before duplicates."""
        return sorted(self.parse_list_field("findings", Finding), key=lambda finding: finding.is_duplicate)

    @property
    def groups(self) -> list[Json] | None:
        """The groups returned by `gather`, or None if it did not run."""
        context = self.result.context
        steps = [name for name, node in self.workflow.nodes.items() if node.uses == "gather"]
        return next((context[name].get("groups") for name in steps if name in context), None)

    @property
    def deferred_count(self) -> int:
        """The number of errors left without a ticket or verdict."""
        deferred_groups = [
            classified_group for classified_group in self.groups or () if classified_group["status"] == "waiting"
        ]
        return len(deferred_groups) + len(self.get_latest_field("left_out") or ())

    def get_ticket_title(self, ticket: str | None) -> str | None:
        """Return the title of `ticket`, if known. Reports prefer it to the error's title, because the team recognizes
        it.
        """
        known_ticket = self.tickets.get(ticket or "")
        return known_ticket.title if known_ticket else None

    def get_latest_field(self, name: str) -> Any:
        """Return the field `name` from the last node whose output contains it, or None."""
        nodes = [
            data for workflow_run in self.runs for node, data in workflow_run.result.context.items() if node != "input"
        ]
        return next((data[name] for data in reversed(nodes) if name in data), None)

    def parse_list_field[D: StepData](self, name: str, model_class: type[D]) -> list[D]:
        """Parse the field `name` as a list of `model_class`. Return [] if an agent node uses `name` for other data."""
        items = self.get_latest_field(name)
        try:
            return [model_class.model_validate(item) for item in items] if isinstance(items, list) else []
        except ValidationError:
            return []

    def as_json(self) -> Json:
        by_node = {node: _serialize_usage(usage) for node, usage in self.journal.usage.items() if usage.requests}
        return self.result.as_json() | {
            "status": self.status,
            "then": [
                {"workflow": workflow_run.workflow.id} | workflow_run.result.as_json()
                for workflow_run in self.chained_runs
            ],
            "safe_outputs": [write_result.as_json() for write_result in self.receipts],
            "usage": _serialize_usage(self.usage) | {"nodes": by_node},
            "notifications": [asdict(message) for message in self.journal.messages],
            "pending_fixes": [{"ticket": ticket} | asdict(blocker) for ticket, blocker in self.pending_fixes.items()],
            "problems": self.failures,
            "warnings": self.journal.warnings,
        }


def _serialize_usage(usage: Usage) -> Json:
    return asdict(usage) | {"cost_usd": round(usage.cost_usd, 6)}
