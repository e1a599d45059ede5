"""The first follow-up step: updates each open case and lists its pending actions. It has no outputs."""

from triage.cases import transitions
from triage.cases.policy import Action
from triage.domain import general_options
from triage.domain.text import pluralize
from triage.engine import NodeCall
from triage.errors import ServiceError
from triage.features.tickets import case_sync
from triage.features.tickets.blocker_evidence import get_fix_limits, get_fix_priority, list_open_prs, list_pending_fixes
from triage.features.tickets.case_sync import get_ticket_actions
from triage.runtime.context import RunContext
from triage.runtime.job_scope import is_in_job_scope
from triage.runtime.step import EmptyInput, Step, StepData

_MAX_CLOSING_CHECKS = 10


class PendingAction(StepData):
    ticket: str
    url: str
    action: Action


class CaseReviewResult(StepData):
    owed: list[PendingAction]
    owed_count: int  # excludes fixes and unprocessed commands
    fixable_count: int  # this run may attempt one of these


def _review_cases(_: EmptyInput, call: NodeCall, run: RunContext) -> tuple[CaseReviewResult, tuple[()]]:
    _update_cases(run)
    record_fix_limits(run)
    result = summarize_pending_actions(run)
    if tickets := {item.ticket for item in result.owed}:
        verb = "has" if len(tickets) == 1 else "have"
        run.log.log_progress(f"{pluralize(len(tickets), 'ticket')} {verb} pending actions")
    return result, ()


def record_fix_limits(run: RunContext) -> None:
    """Store this run's limits while a fix is pending, for the views that explain the wait."""
    if list_pending_fixes(run):
        run.ticket_index.record_fix_limits(get_fix_limits(run))


def summarize_pending_actions(run: RunContext) -> CaseReviewResult:
    pending_actions = list_pending_actions(run)
    pending_fixes = [item for item in pending_actions if item.action == "fix"]
    return CaseReviewResult(
        owed=pending_actions,
        owed_count=len([item for item in pending_actions if item.action not in ("fix", "take_command")]),
        fixable_count=len(pending_fixes) if _can_attempt_fix(pending_actions, run) else 0,
    )


def list_pending_actions(run: RunContext) -> list[PendingAction]:
    """List the pending actions of all cases from the current state, most severe first."""
    indexed_tickets = run.ticket_index.entries
    pending_actions = []
    tickets = [
        ticket for ticket, indexed_ticket in indexed_tickets.items() if indexed_ticket.case or indexed_ticket.commands
    ]
    tickets = [ticket for ticket in tickets if is_in_job_scope(ticket, run)]
    for ticket in sorted(tickets, key=lambda ticket: get_fix_priority(indexed_tickets[ticket])):
        actions = get_ticket_actions(ticket, run) - {"watch_pr"}
        pending_actions += [
            PendingAction(ticket=ticket, url=indexed_tickets[ticket].url, action=action) for action in sorted(actions)
        ]
    return pending_actions


def _update_cases(run: RunContext) -> None:
    ticket_index = run.ticket_index
    ticket_index.refresh_once()  # also with no case open, since any ticket may have a command
    # After an aborted workflow, defer the search for old PRs to the next run.
    if not (ticket_index.stored.pull_requests_adopted or run.state.is_aborted):
        case_sync.adopt_pull_requests(run)
    case_sync.adopt_unsaved_tickets(run)
    closing_count = 0
    for ticket in ticket_index.cases:
        if not is_in_job_scope(ticket, run):
            continue
        if case_sync.has_unchecked_closing(ticket_index.entries[ticket]):
            closing_count += 1
            if closing_count > _MAX_CLOSING_CHECKS:
                continue
        try:
            _update_case(ticket, run)
        except ServiceError as error:
            run.log.log_error(f"Could not check the fix for {ticket}. {error}")
            return  # the others would fail the same way


def _update_case(ticket: str, run: RunContext) -> None:
    case_sync.update_fix(ticket, run)
    _update_orphaned_pr(ticket, run)
    case = run.ticket_index.entries[ticket].case
    if not case or case.stage != "pushed":
        return
    # opened by a run that was killed before it saved
    if open_prs := run.code_host.list_pull_requests(case.fix.branch):
        run.ticket_index.apply_event(ticket, transitions.record_pull_request, open_prs[0])
        run.ticket_index.enqueue_notification(ticket, "pr")
    elif "open_pr" in get_ticket_actions(ticket, run) and not run.gate.is_pushed(case.fix):
        run.ticket_index.apply_event(ticket, transitions.record_lost_push)


def _update_orphaned_pr(ticket: str, run: RunContext) -> None:
    """Release the PR slot of a transferred or deleted ticket once its PR is no longer open.

    Nothing else watches that PR, so it costs a request only while other work may need the slot.
    """
    indexed_ticket = run.ticket_index.entries[ticket]
    case = indexed_ticket.case
    if not (case and case.stage == "in_review" and indexed_ticket.state in ("moved", "deleted")):
        return
    if not any(item.action in ("fix", "take_command") for item in list_pending_actions(run)):
        return
    pull_request = run.code_host.get_pull_request(case.fix.pull_request_id)
    run.ticket_index.apply_event(ticket, transitions.record_poll_result, case.fix.pull_request_id, pull_request)


def has_attempted_pr(run: RunContext) -> bool:
    """Return whether this run has used its single attempt at a PR."""
    return run.state.attempt is not None or any(write_result.type == "pr" for write_result in run.gate.write_results)


def _can_attempt_fix(pending_actions: list[PendingAction], run: RunContext) -> bool:
    """Return whether this run may write a fix. A pushed branch has priority, since its cost is already spent."""
    if has_attempted_pr(run) or any(item.action == "open_pr" for item in pending_actions):
        return False
    if run.state.model_failed or not (run.writes_fixes and run.gate.remaining_writes > 0):
        return False
    return not is_open_pr_limit_reached(run)


def is_open_pr_limit_reached(run: RunContext) -> bool:
    return len(list_open_prs(run)) >= run.settings[general_options.MAX_OPEN_PRS]


STEP = Step(EmptyInput, CaseReviewResult, _review_cases)
