"""Decides which tasks are pending on a bot-authored PR. `get_pending_tasks` is a pure function with all the rules.

The PR is the source of truth: each bot reply and bot commit contains the key of the task that it completes. Memory only
schedules retries and avoids requests while the PR is idle.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from triage.cases.policy import DAY, HOUR
from triage.domain.hashing import compute_digest
from triage.domain.reviews import Check, PullRequestCommit
from triage.domain.tickets import Comment, PullRequest
from triage.features.commands.parser import collect_reply_keys
from triage.features.reviews.requests import ReviewRequest
from triage.git.trailers import strip_identity_trailers
from triage.memory.schema import Case, ReviewProgress

ReviewTaskKind = Literal[
    "change",  # apply a change that a user requested
    "question",
    "command",
    "repair",  # fix a failed check
    "merge",  # merge the base branch to resolve a conflict
    "recheck",  # check if the base still has the bug, and if a draft can now be proven
    "report",  # report a commit whose run ended before it replied
    "close",  # close the PR: a run reported that the base is fixed, then ended before closing it
    "base_fails",
    "awaiting_approval",
    "repairs_spent",
    "replies_spent",
]
MODEL_TASK_KINDS: tuple[ReviewTaskKind, ...] = ("change", "question", "repair", "merge", "recheck")

MAX_REPAIRS = 2
MAX_REPLIES = 15  # per PR, to stop an infinite loop with a bot that replies to each reply
MAX_ATTEMPTS = 3  # per task; counts aborted attempts that incurred a cost
MAX_RECHECKS = 30
MAX_IMMEDIATE_RECHECKS = 6  # after these, a frequently changing base is rechecked once a day
RECHECK_DELAYS = (timedelta(0), HOUR, 4 * HOUR, DAY, 3 * DAY, 7 * DAY)  # while conditions are unchanged
CLOSED_WATCH_PERIOD = 7 * DAY  # how long a closed PR is polled for commands
TIMESTAMP_MARGIN = timedelta(seconds=2)  # timestamps are in whole seconds, so a quick update may not change them

# The last line of a commit's message: "Sweny-Task: repair 0123456789abcdef proven"
_TRAILER = re.compile(r"^Sweny-Task: (?P<kind>\w+) (?P<key>[0-9a-f]{16}) (?P<state>proven|draft)\s*\Z", re.MULTILINE)


@dataclass(frozen=True)
class PushedRevision:
    """The metadata parsed from the message of a bot commit."""

    commit: str
    kind: str
    key: str
    proven: bool
    summary: str


@dataclass(frozen=True)
class ReviewTask:
    kind: ReviewTaskKind
    key: str  # stored in the marker of the reply that completes the task
    request: ReviewRequest | None = None
    checks: Sequence[Check] = ()
    pushed: PushedRevision | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys in the reply's marker. The second identifies the task kind, so that repairs can be counted."""
        return self.key, compute_digest("kind", self.pushed.kind if self.pushed else self.kind)


@dataclass(frozen=True)
class PullRequestContext:
    pull_request: PullRequest
    requests: Sequence[ReviewRequest] = ()  # unanswered, from users with write access
    replies: Sequence[Comment] = ()  # bot-authored
    commits: Sequence[PullRequestCommit] = ()
    checks: Sequence[Check] = ()
    base_checks: Sequence[Check] = ()
    conditions: str = ""  # a hash of the inputs of a recheck; empty if its result cannot change
    blocked: bool = False  # it is a draft only because its tests could not be run
    ignored: bool = False  # its ticket is silenced by `/sweny ignore`

    @property
    def has_user_commit(self) -> bool:
        return not all(commit.is_bot_authored for commit in self.commits)


def is_watched(case: Case, now: datetime, *, ticket_is_open: bool) -> bool:
    """Return True if `case` has a bot-authored PR that is open, or was closed recently while its ticket is open."""
    if not (case.fix.branch and case.fix.pull_request_id):
        return False
    if case.stage == "declined":
        return ticket_is_open and now < case.entered_at["declined"] + CLOSED_WATCH_PERIOD
    return case.stage == "in_review"


def get_pending_tasks(context: PullRequestContext, progress: ReviewProgress, now: datetime) -> list[ReviewTask]:
    """Return the PR's pending tasks in execution order. Completing one may change the others."""
    replied_keys = collect_reply_keys(context.replies)
    if context.pull_request.state != "open":  # only commands apply, and `fix` requests a new PR
        tasks = [ReviewTask("command", request.key, request) for request in context.requests if request.command]
    elif progress.fixed_by:
        return [ReviewTask("close", compute_digest(context.pull_request.id, "close"))]
    elif reports := [task for task in _iter_report_tasks(context) if task.key not in replied_keys]:
        return reports
    else:
        tasks = [
            ReviewTask(request.kind, request.key, request, _filter_failed(context.checks))
            for request in context.requests
        ]
        if not (context.has_user_commit or context.ignored):  # otherwise, act only on request
            tasks += _iter_automatic_tasks(context, progress, now)
    tasks = [task for task in tasks if task.key not in replied_keys]
    if tasks and len(context.replies) >= MAX_REPLIES:
        limit_notice = ReviewTask("replies_spent", compute_digest(context.pull_request.id, "replies spent"))
        return [] if limit_notice.key in replied_keys else [limit_notice]
    return tasks


def _iter_report_tasks(context: PullRequestContext) -> Iterator[ReviewTask]:
    requests = {request.key: request for request in context.requests}
    for commit in context.commits:
        if pushed := parse_revision(commit):
            yield ReviewTask("report", pushed.key, requests.get(pushed.key), pushed=pushed)


def _iter_automatic_tasks(context: PullRequestContext, progress: ReviewProgress, now: datetime) -> Iterator[ReviewTask]:
    pull_request = context.pull_request
    if pull_request.conflicts:  # its check results do not apply to the merged code
        yield ReviewTask("merge", compute_digest(pull_request.id, "merge", pull_request.head))
    else:
        yield from _iter_check_tasks(context)
    if is_recheck_due(context.conditions, progress, now, blocked=context.blocked):
        yield ReviewTask("recheck", compute_digest(pull_request.id, "recheck", pull_request.head, context.conditions))


def _iter_check_tasks(context: PullRequestContext) -> Iterator[ReviewTask]:
    pull_request = context.pull_request
    if unapproved := [check for check in context.checks if check.state == "awaiting_approval"]:
        yield ReviewTask("awaiting_approval", compute_digest(pull_request.id, "awaiting approval"), checks=unapproved)
    failing_on_base = {check.name for check in _filter_failed(context.base_checks)}
    if base_failures := [check for check in _filter_failed(context.checks) if check.name in failing_on_base]:
        yield ReviewTask("base_fails", compute_digest(pull_request.id, "base fails"), checks=base_failures)
    new_failures = [check for check in _filter_failed(context.checks) if check.name not in failing_on_base]
    repair = ReviewTask("repair", compute_digest(pull_request.id, "repair", pull_request.head), checks=new_failures)
    if not new_failures or repair.key in collect_reply_keys(context.replies):
        return
    repairs = [reply for reply in context.replies if repair.keys[1] in collect_reply_keys([reply])]
    if len(repairs) < MAX_REPAIRS:
        yield repair
    else:
        yield ReviewTask("repairs_spent", compute_digest(pull_request.id, "repairs spent"), checks=new_failures)


def is_recheck_due(conditions: str, progress: ReviewProgress, now: datetime, *, blocked: bool) -> bool:
    """Return True if `conditions` changed, or a `blocked` draft is due for a retry: a registry may have recovered."""
    if not conditions or progress.rechecks >= MAX_RECHECKS:
        return False
    if progress.rechecked_at is None:
        return True
    if conditions != progress.conditions_hash:
        return progress.rechecks < MAX_IMMEDIATE_RECHECKS or now >= progress.rechecked_at + DAY
    if not blocked or progress.rechecks >= len(RECHECK_DELAYS):
        return False
    return now >= progress.rechecked_at + RECHECK_DELAYS[progress.rechecks]


def can_start(task: ReviewTask, progress: ReviewProgress, now: datetime) -> bool:
    """Return False if `task` needs a model while another run holds the lease or a retry delay is in effect."""
    return task.kind not in MODEL_TASK_KINDS or progress.next_try is None or now >= progress.next_try


def has_exhausted_attempts(task: ReviewTask, progress: ReviewProgress) -> bool:
    return task.kind != "recheck" and progress.task == task.key and progress.attempts >= MAX_ATTEMPTS


def compute_state_hash(context: PullRequestContext) -> str:
    """Hash the PR state that is cheap to fetch. While the hash is unchanged, there are no new tasks."""
    pull_request = context.pull_request
    unsuccessful_checks = [
        f"{check.name} {check.job}" for check in context.checks if check.state in ("failed", "awaiting_approval")
    ]
    fields = (
        pull_request.updated_at,
        pull_request.comment_count,
        pull_request.head,
        pull_request.state,
        bool(pull_request.conflicts),
        context.ignored,
    )
    return compute_digest(*map(str, fields), *sorted(unsuccessful_checks))


def is_state_stable(pull_request: PullRequest, read_at: datetime) -> bool:
    """Return True if any event after `read_at` is certain to change the PR's state hash."""
    return pull_request.updated_at is not None and read_at >= pull_request.updated_at + TIMESTAMP_MARGIN


def format_revision_message(subject: str, summary: str, task: ReviewTask, *, proven: bool) -> str:
    """Format a commit message from which a later run can reply. Branches store this format, so only extend it."""
    state = "proven" if proven else "draft"
    return f"{subject}\n\n{summary}\n\nSweny-Task: {task.kind} {task.key} {state}"


def parse_revision(commit: PullRequestCommit) -> PushedRevision | None:
    trailer = _TRAILER.search(commit.message)
    if not (commit.is_bot_authored and trailer):
        return None
    summary = strip_identity_trailers(commit.message[: trailer.start()]).partition("\n")[2].strip()
    return PushedRevision(commit.sha, trailer["kind"], trailer["key"], trailer["state"] == "proven", summary)


def _filter_failed(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.state == "failed"]
