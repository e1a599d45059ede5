"""The updates that a built-in step can request for a bot-authored PR. A model cannot request them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from triage.domain.tickets import PullRequest
from triage.features.reviews.policy import ReviewTask
from triage.fix.change import Change
from triage.outputs.pull_request_body import ProofRecord


@dataclass(frozen=True)
class Revision:
    """One commit for the PR's branch."""

    change: Change  # the branch's total change against its base, including this commit
    parents: tuple[str, ...]  # the branch head and, for a merge, the base head
    subject: str
    summary: str
    diff: str  # this commit's diff, for previews
    risks: Sequence[str] = ()  # any risk cancels auto-merge


@dataclass(frozen=True)
class BodySection:
    name: str
    old_text: str  # the current text in the body; empty if the section is missing
    new_text: str


@dataclass(frozen=True)
class BodyUpdate:
    """The changes to a PR's body."""

    sections: Sequence[BodySection]
    draft_reasons: Sequence[str]  # why the PR is a draft
    proven: bool
    test_output: str = ""  # Markdown: the output of the proof
    record: ProofRecord | None = None  # None keeps the existing record


@dataclass(frozen=True)
class PullRequestUpdate:
    type: ClassVar[str] = "pr_update"
    ticket: str
    pull_request: PullRequest  # its state when the task started
    task: ReviewTask
    reply: str
    revision: Revision | None = None
    body_update: BodyUpdate | None = None
    fixed_by: str = ""  # a base commit that fixed the bug; if set, the PR is closed
