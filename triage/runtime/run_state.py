"""The mutable state that a run's steps share with later steps and with finalization, apart from their results."""

from dataclasses import dataclass, field

from triage.cases.policy import ReleaseRelation
from triage.domain.events import Group, Query, SourceResult
from triage.domain.tickets import Deploy, PullRequest
from triage.memory.checkpoints import ReadPlan
from triage.memory.coverage_claim import CoverageEvidence
from triage.memory.schema import DeferReason, NotificationKind


@dataclass(frozen=True)
class SourceRead:
    source: str
    key: str  # of the source's checkpoint in memory
    query: Query
    result: SourceResult
    plan: ReadPlan
    coverage: CoverageEvidence


@dataclass(frozen=True)
class ObservedGroup:
    """A group that this sweep observed."""

    group: Group
    defer_reason: DeferReason | None = None  # applies if the run ends without a decision on the group
    parent_keys: tuple[str, ...] = ()  # of the error that it is a variant of


@dataclass
class FixAttempt:
    """The run's single fix attempt."""

    ticket: str
    is_scheduled: bool  # False if a user requested it
    tokens_before: int
    status: str = ""  # of its proof; empty if the attempt aborted before the proof
    reason: str = ""  # why it produced no PR
    diff: str = ""
    ticket_notes: str = ""  # Markdown: what the attempt showed about the bug itself
    is_recorded: bool = False


@dataclass
class RunState:
    workflow_index: int = 0  # of the running workflow
    reads: list[SourceRead] = field(default_factory=list)
    observed_groups: list[ObservedGroup] = field(default_factory=list)
    attempt: FixAttempt | None = None
    reinvestigated_tickets: set[str] = field(default_factory=set)  # reinvestigated on a command
    tickets_with_finished_pr: set[str] = field(default_factory=set)  # tickets whose PR needs nothing more in this run
    attempted_pr_tasks: set[str] = field(default_factory=set)
    is_aborted: bool = False  # a previous workflow of this run aborted
    model_failed: bool = False  # it aborted at a node that calls the model
    attempted_notifications: set[tuple[str, NotificationKind]] = field(default_factory=set)  # (ticket, kind) pairs
    attempted_messages: set[str] = field(default_factory=set)  # failures and notices
    failed_notifiers: set[str] = field(default_factory=set)
    # Cached code host responses, so that each request is made once.
    tracked_pull_requests: dict[str, PullRequest | None] = field(default_factory=dict)  # by ticket
    releases: dict[str, ReleaseRelation] = field(default_factory=dict)  # by ticket
    deploys: list[Deploy] | None = None
