"""The `update_cases` step: posts verdicts on merged fixes, reports failed fixes and opens PRs for pushed branches."""

from datetime import timedelta

from triage.cases import leases, transitions
from triage.cases.error_stopped_claim import ErrorStopped, claim_error_stopped
from triage.cases.policy import get_error_free_period
from triage.engine import NodeCall
from triage.features.autofix.implement import build_give_up_comment, record_attempt
from triage.features.commands.fix_command import build_fix_command_replies
from triage.features.tickets import case_comments
from triage.features.tickets.case_sync import build_case_context
from triage.features.tickets.metadata_block import parse_ticket_record
from triage.features.tickets.review_cases import has_attempted_pr, list_pending_actions
from triage.features.tickets.verdict_evidence import Postponement, collect_evidence, record_postponement
from triage.features.tickets.verdict_markers import compute_no_recurrence_key
from triage.outputs.requests import CommentRequest, PullRequestRequest, Request
from triage.runtime.context import RunContext
from triage.runtime.step import EmptyInput, Step, StepData

_OPEN_PR_LEASE_DURATION = timedelta(minutes=10)


class CaseUpdateResult(StepData):
    tickets: list[str]  # those with an output request


def _update_cases(_: EmptyInput, call: NodeCall, run: RunContext) -> tuple[CaseUpdateResult, list[Request]]:
    record_attempt(run)
    pending_actions = list_pending_actions(run)
    pushed_ticket = next((item.ticket for item in pending_actions if item.action == "open_pr"), None)
    pr_request = _build_deferred_pr_request(pushed_ticket, run) if pushed_ticket else None
    requests: list[CommentRequest | PullRequestRequest] = [pr_request] if pr_request else []
    remaining_capacity = max(0, min(call.node.caps["comment"], run.gate.remaining_writes - len(requests)))
    comments = []
    comment_actions = [item for item in pending_actions if item.action in ("give_up", "confirm", "report_unconfirmed")]
    # This run's failure goes first, since no later run will have its diff.
    comment_actions.sort(key=lambda item: not (run.state.attempt and run.state.attempt.ticket == item.ticket))
    for item in comment_actions[:remaining_capacity]:
        if not _is_ticket_available(item.ticket, run):
            continue
        comment = (
            build_give_up_comment(item.ticket, run) if item.action == "give_up" else _build_verdict(item.ticket, run)
        )
        if comment:
            comments.append(comment)
    idempotency_keys = {comment.idempotency_key for comment in comments}
    comments += [reply for reply in build_fix_command_replies(run) if reply.idempotency_key not in idempotency_keys]
    requests += comments[:remaining_capacity]
    return CaseUpdateResult(tickets=[request.ticket for request in requests if request.ticket]), list(requests)


def reply_after_failure(run: RunContext, failure: str) -> None:
    """Reply to `/sweny fix` for a workflow that aborted before its `update_cases` node, within that node's caps."""
    for name, node in run.workflow.nodes.items():
        if node.uses == "update_cases" and (replies := build_fix_command_replies(run, failure)):
            for write_result in run.gate.execute_requests(name, node.caps, replies, run.build_constraints(node)):
                run.log.log_progress(write_result.describe())
            return


def _is_ticket_available(ticket: str, run: RunContext) -> bool:
    """Return False if `ticket` was deleted or moved. The fetch records that in memory, which ends its actions."""
    tracker_ticket = run.gate.get_filed_ticket(ticket) or run.ticket_index.fetch_ticket(ticket)
    return tracker_ticket is not None and tracker_ticket.state != "moved"


def _build_verdict(ticket: str, run: RunContext) -> CommentRequest | None:
    """Build the comment that says whether the error has stopped. Return None if the verdict is postponed."""
    case = run.ticket_index.entries[ticket].case
    period = get_error_free_period(case, build_case_context(ticket, run)) if case else None
    if not (case and period):
        return None
    evidence = collect_evidence(ticket, case, period, run)
    if isinstance(evidence, Postponement):
        record_postponement(ticket, evidence, run)
        return None
    claim = claim_error_stopped(evidence)
    body = case_comments.format_verdict(case, period, claim)
    idempotency_key = compute_no_recurrence_key(ticket, case.fix.name)
    if isinstance(claim, ErrorStopped):
        return CommentRequest(
            ticket,
            body,
            idempotency_key=idempotency_key,
            events=(transitions.record_confirmation,),
            notification="confirmed",
        )
    return CommentRequest(
        ticket, body, idempotency_key=idempotency_key, events=(transitions.record_inconclusive_verdict,)
    )


def _build_deferred_pr_request(ticket: str, run: RunContext) -> PullRequestRequest | None:
    if has_attempted_pr(run) or run.gate.remaining_writes < 1 or not _is_ticket_available(ticket, run):
        return None
    if not leases.acquire_fix_lease(run.ticket_index, ticket, "open_pr", _OPEN_PR_LEASE_DURATION):
        return None
    # saved with the other changes; irrelevant once the PR opens
    run.ticket_index.apply_event(ticket, leases.record_transient_fix_failure)
    tracker_ticket = run.gate.get_ticket(ticket)
    case = run.ticket_index.entries[ticket].case
    assert case
    record = parse_ticket_record(run.redact(tracker_ticket.body))
    body = case_comments.format_deferred_pr_body(tracker_ticket, record.root_cause, case.fix)
    return PullRequestRequest(
        tracker_ticket.title, body, ticket, tuple(record.closes), pushed_fix=case.fix.model_copy()
    )


STEP = Step(EmptyInput, CaseUpdateResult, _update_cases, outputs=("comment", "pr"), access="write")
