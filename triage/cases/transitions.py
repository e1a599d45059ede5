"""The events of a case. No other module changes `Case.stage`.

Each event is a function of the case and a timestamp, and is applied with `TicketIndex.apply_event`. Memory replays it
after a conflicting save, so it must depend only on its arguments.
"""

from collections.abc import Callable, Sequence
from datetime import datetime

from triage.cases.leases import reset_attempts
from triage.domain.clock import now
from triage.domain.tickets import Deploy, PullRequest, Ticket
from triage.memory.schema import Case, Fix, ReviewProgress, Stage

type CaseEvent = Callable[[Case, datetime], None]

_SHORT_SHA_LENGTH = 12


def record_fix_planned(case: Case, timestamp: datetime) -> None:
    """Record that an investigation found a feasible fix."""
    _enter_stage(case, "fix_owed", timestamp)


def record_no_fix_planned(case: Case, timestamp: datetime) -> None:
    """Record that the ticket is left to its maintainers."""
    _enter_stage(case, "open", timestamp)


def record_fix_request(case: Case, timestamp: datetime) -> None:
    """Record a `/sweny fix`. It starts a new fix, or resets the attempt counts of a pending one."""
    if case.stage not in ("fix_owed", "pushed"):
        closed_pr = case.closed_pr
        _enter_stage(case, "fix_owed", timestamp)
        case.fix = Fix(replaces=closed_pr)
    case.fix.is_requested = True
    reset_attempts(case.fix)


def record_fix_failure(case: Case, timestamp: datetime, *, proof_failed: bool) -> None:
    """Record that an attempt completed without a fix that can be pushed."""
    if proof_failed:
        case.fix.proof = "failed"
    _enter_stage(case, "fix_failed", timestamp)


def record_give_up(case: Case, timestamp: datetime) -> None:
    """Record that a comment reported the end of the fix attempts."""
    _enter_stage(case, "given_up", timestamp)


def record_push(case: Case, timestamp: datetime, pushed_fix: Fix) -> None:
    """Record `pushed_fix` before its push, so that a later run can open the PR if this one is killed."""
    previous_fix = case.fix
    case.fix = pushed_fix.model_copy(deep=True)
    case.fix.is_requested = previous_fix.is_requested
    case.fix.attempts = previous_fix.attempts
    case.fix.next_try = previous_fix.next_try
    _enter_stage(case, "pushed", timestamp)


def record_lost_push(case: Case, timestamp: datetime) -> None:
    """Record that the branch is missing or no longer has the pushed tree, so that the fix is pending again."""
    case.fix = Fix(is_requested=case.fix.is_requested, attempts=case.fix.attempts)
    _enter_stage(case, "fix_owed", timestamp)


def record_pull_request(case: Case, timestamp: datetime, pull_request: PullRequest) -> None:
    """Move the case to the stage that corresponds to the state of `pull_request`."""
    if (case.fix.pull_request_id, case.stage) != (pull_request.id, "in_review"):
        _enter_stage(case, "in_review", timestamp)
    case.fix.pull_request_id = pull_request.id
    case.fix.pull_request_url = pull_request.url
    if pull_request.state == "closed":
        record_decline(case, timestamp)
    elif pull_request.state == "merged":
        record_merge(case, pull_request.merged_at or timestamp, pull_request.merge_commit)


def record_poll_result(case: Case, timestamp: datetime, pull_request_id: str, pull_request: PullRequest | None) -> None:
    """Record the fetched state of the PR in review. `pull_request` is None if it no longer exists."""
    if (case.fix.pull_request_id, case.stage) != (pull_request_id, "in_review"):
        return  # a concurrent run has recorded it, and may have opened the next PR
    if pull_request:
        record_pull_request(case, timestamp, pull_request)
    else:
        record_decline(case, timestamp)


def record_adoption(
    case: Case, timestamp: datetime, history: Sequence[tuple[PullRequest, Sequence[CaseEvent]]]
) -> None:
    """Record the bot PRs that predate this memory. `history` lists them oldest first, each with its verdict events."""
    if case.entered_at:
        return  # a concurrent run has adopted them
    case.last_event = timestamp  # earlier events are unknown
    for pull_request, verdict_events in history:
        case.fix.branch = pull_request.branch
        record_pull_request(case, timestamp, pull_request)
        for event in verdict_events:
            event(case, timestamp)


def record_decline(case: Case, timestamp: datetime) -> None:
    """Record that the PR was closed without a merge, or no longer exists."""
    _enter_stage(case, "declined", timestamp)


def record_fix_restart(case: Case, timestamp: datetime) -> None:
    """Start a new fix for a declined PR, and keep the attempt count."""
    if case.stage == "declined":
        case.fix = Fix(attempts=case.fix.attempts)
        _enter_stage(case, "fix_owed", timestamp)


def record_merge(case: Case, timestamp: datetime, commit: str | None) -> None:
    """Record that the fix was merged as `commit` at `timestamp`."""
    if case.fix.merged_at != timestamp:  # the deployment of a previous fix does not apply to this one
        case.fix.deployed_at = None
        case.fix.release = ""
    case.fix.merged_at = timestamp
    case.fix.commit = commit or ""
    _enter_stage(case, "merged", timestamp)


def record_external_fix(case: Case, timestamp: datetime, commit: str | None) -> None:
    """Replace the case's fix with a user's `commit`, which is then verified in production."""
    case.fix = Fix()
    record_merge(case, timestamp, commit)


def record_closing(case: Case, timestamp: datetime, ticket: Ticket) -> None:
    """Record that `ticket` was closed without a merged bot PR."""
    if ticket.closed_at and case.checked_closing == ticket.closed_at:
        return  # a concurrent run has recorded it, and may have posted its verdict
    case.checked_closing = ticket.closed_at
    if ticket.state == "fixed" and ticket.closed_at:
        record_external_fix(case, ticket.closed_at, ticket.fix_commit)


def record_deployment(case: Case, timestamp: datetime, deploy: Deploy) -> None:
    case.fix.deployed_at = deploy.time
    case.fix.release = deploy.sha[:_SHORT_SHA_LENGTH]


def record_confirmation(case: Case, timestamp: datetime) -> None:
    """Record the verdict that the error has stopped."""
    _drop_verification_data(case)
    _enter_stage(case, "confirmed", timestamp)


def record_inconclusive_verdict(case: Case, timestamp: datetime) -> None:
    """Record that the error did not recur, but the evidence does not show that it has stopped."""
    _drop_verification_data(case)
    _enter_stage(case, "unconfirmed", timestamp)


def record_recurrence(case: Case, timestamp: datetime) -> None:
    """Record that the error recurred after its fix was merged."""
    if case.stage != "back":
        case.failed_fixes += 1
    _enter_stage(case, "back", timestamp)


def is_stage_changed_by(case: Case, events: Sequence[CaseEvent]) -> bool:
    """Return whether `case` would end in another stage after `events`."""
    preview = case.model_copy(deep=True)
    for event in events:
        event(preview, now())
    return preview.stage != case.stage


def _enter_stage(case: Case, stage: Stage, timestamp: datetime) -> None:
    """Set the stage, and clear the fields that do not apply in it."""
    if stage == "fix_owed" and case.stage == "back":
        case.fix = Fix()
    if stage != "in_review":
        case.fix.review_progress = ReviewProgress()
        case.fix.ticket_requests = []
        case.pending_notifications.pop("pr", None)
    if stage != "confirmed":
        case.pending_notifications.pop("confirmed", None)
    if stage in ("in_review", "given_up"):
        case.fix.next_try = None
        case.fix.tree = ""
        case.fix.base = ""
        case.fix.is_requested = False
    case.stage = stage
    case.entered_at[stage] = timestamp.replace(microsecond=0)


def _drop_verification_data(case: Case) -> None:
    """Keep memory small: most cases end with a verdict, after which these fields are unused or can be refetched."""
    case.fix.commit = case.fix.pull_request_url = case.fix.release = ""
    case.baseline_count = 0
    case.baseline_start = None
    case.services_by_filter = {}
    case.last_event = None
