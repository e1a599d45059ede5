"""The `implement` step: selects a ticket, generates its fix, and records the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from triage.cases import leases, transitions
from triage.domain import general_options
from triage.domain.clock import now
from triage.domain.hashing import compute_digest
from triage.domain.tickets import SEVERITIES
from triage.engine import NodeCall
from triage.errors import TriageError, WriteRejectedError
from triage.features.autofix import fix_task
from triage.features.autofix.generate import ImplementOutput, Verification, write_fix
from triage.features.autofix.prompt import FixTask
from triage.features.commands import fix_requests
from triage.features.commands.comments import list_commands
from triage.features.commands.fix_command import consume_guidance
from triage.features.commands.guidance_claim import GuidanceApplied
from triage.features.notifications.notify import NotifyInput, send_critical_notifications
from triage.features.tickets import case_comments
from triage.features.tickets.blocker_evidence import get_fix_priority
from triage.features.tickets.case_sync import get_ticket_actions
from triage.features.tickets.issue_body import format_correction
from triage.features.tickets.review_cases import list_pending_actions
from triage.outputs.markdown import format_code_span
from triage.outputs.pull_requests import describe_blocking_pr
from triage.outputs.requests import CommentRequest, Request, WriteResult
from triage.runtime.context import RunContext
from triage.runtime.findings import ClassifiedGroup, Finding, get_finding_groups, sort_by_severity
from triage.runtime.run_state import FixAttempt
from triage.runtime.step import Step, StepData, parse_step_input

_MAX_CANDIDATES = 3  # checking each for an existing PR may cost requests
_SHUTDOWN_MARGIN = timedelta(minutes=2)


class ImplementInput(StepData):
    fixable_count: int
    assignment: FixTask | None = None
    findings: list[Finding] = []
    groups: list[ClassifiedGroup] = []


@dataclass(frozen=True)
class _Candidate:
    ticket: str
    priority: tuple[int, int]
    finding: Finding | None = None  # if this run filed the ticket


def _implement(
    step_input: ImplementInput, call: NodeCall, run: RunContext
) -> tuple[ImplementOutput, Sequence[Request]]:
    candidates = _list_candidates(step_input.findings, run)
    try:
        if run.settings[general_options.DRY_RUN]:
            raise WriteRejectedError("A dry run only investigates.")
        send_critical_notifications(run, parse_step_input(NotifyInput, call.context))
        if step_input.assignment:
            task = step_input.assignment
            if run.state.attempt is None:  # otherwise a later node has requested a revision
                _start_attempt(task.ticket, run, is_pending=False)
        else:
            task = _build_task(_select_candidate(candidates, run), step_input.groups, run)
        working_copy = run.workspace.get_working_copy()
    except WriteRejectedError as error:
        run.log.log_progress(f"No fix is written. {error}")
        skipped = Verification(status="skipped", reason=str(error))
        return ImplementOutput(
            summary="", verification=skipped, other_tickets=[candidate.ticket for candidate in candidates]
        ), ()
    if guidance := consume_guidance(task.ticket, run):
        task.material = f"{guidance}\n{task.material}"
    run.gate.mark_in_progress(task.ticket)
    result = write_fix(task, working_copy, call, run)
    _record_result(result, run)
    result.other_tickets = [candidate.ticket for candidate in candidates if candidate.ticket != task.ticket]
    # A node that can comment reports the failure immediately. Otherwise the follow-up reports it.
    if run.state.attempt and run.state.attempt.reason and "comment" in call.node.caps:
        record_attempt(run)
        return result, [build_give_up_comment(task.ticket, run)]
    return result, ()


def _list_candidates(findings: Sequence[Finding], run: RunContext) -> list[_Candidate]:
    """List fixable tickets, most severe first: this run's and, if it includes the follow-up, those of previous runs."""
    write_results = [
        write_result
        for write_result in run.gate.write_results
        if write_result.type == "issue" and write_result.succeeded
    ]
    candidates_by_ticket = {}
    for finding in sort_by_severity(findings):
        for write_result in write_results:
            if finding.is_fixable and write_result.matches_finding(finding.fingerprints, finding.title):
                priority = SEVERITIES.index(finding.severity), -finding.count
                candidates_by_ticket[write_result.identifier] = _Candidate(write_result.identifier, priority, finding)
    if run.uses_step("review_cases"):
        for item in list_pending_actions(run):
            if item.action == "fix" and item.ticket not in candidates_by_ticket:
                candidates_by_ticket[item.ticket] = _Candidate(
                    item.ticket, get_fix_priority(run.ticket_index.entries[item.ticket])
                )
    return sorted(candidates_by_ticket.values(), key=lambda candidate: candidate.priority)


def _select_candidate(candidates: Sequence[_Candidate], run: RunContext) -> _Candidate:
    """Return the first candidate with no blocking PR that no other run is fixing. Raise RefusedError if none."""
    reason = "No ticket is waiting for a fix."
    for candidate in candidates[:_MAX_CANDIDATES]:
        ticket = candidate.ticket
        if candidate.finding is None:
            run.ticket_index.fetch_ticket(ticket)
            if "fix" not in get_ticket_actions(ticket, run):
                continue
        if pull_request := run.gate.find_blocking_pr(ticket):
            run.ticket_index.apply_event(ticket, transitions.record_pull_request, pull_request)
            reason = describe_blocking_pr(pull_request)
            continue
        is_pending = ticket in run.ticket_index.cases  # previews and tickets from agent nodes have no case
        lease_duration = timedelta(seconds=run.deadline.get_remaining_seconds()) + _SHUTDOWN_MARGIN
        if is_pending and not leases.acquire_fix_lease(run.ticket_index, ticket, "fix", lease_duration):
            reason = f"Another run is fixing {ticket}."
            continue
        _start_attempt(ticket, run, is_pending=is_pending)
        return candidate
    raise WriteRejectedError(reason)


def _start_attempt(ticket: str, run: RunContext, *, is_pending: bool) -> None:
    run.state.attempt = FixAttempt(ticket, is_pending, run.log.total_usage.input_tokens)


def _build_task(candidate: _Candidate, classified_groups: Sequence[ClassifiedGroup], run: RunContext) -> FixTask:
    if candidate.finding:
        return fix_task.build_from_finding(
            candidate.ticket, candidate.finding, get_finding_groups(candidate.finding, classified_groups), run
        )
    ticket = run.gate.get_ticket(candidate.ticket)
    task = fix_task.build_from_ticket(ticket, run)
    comments = run.ticket_index.tracker.list_comments(ticket.id)
    if revised_diagnosis := case_comments.parse_revised_analysis(comments):
        task.root_cause, task.fix_approach = map(run.redact, revised_diagnosis)
    return task


def _record_result(result: ImplementOutput, run: RunContext) -> None:
    attempt = run.state.attempt
    verification = result.verification
    assert attempt
    attempt.status = verification.status
    attempt.diff = result.diff
    attempt.reason = ""
    if verification.status in ("failed", "skipped"):
        attempt.reason = f"{verification.reason} {result.already_fixed}".strip()
    ticket_notes = []
    if result.corrected_cause:
        ticket_notes.append(format_correction(result.corrected_cause))
    if commit := verification.introduced_by:
        ticket_notes.append(
            f"**Introduced by** {format_code_span(commit[:12])}: the test fails there, and passes on its parent."
        )
    attempt.ticket_notes = "\n\n".join(ticket_notes)


def record_attempt(run: RunContext, *, aborted: bool = False) -> None:
    """Record the result of the run's fix attempt in memory and on the ticket, after the nodes that use it finish."""
    attempt = run.state.attempt
    ticket_index = run.ticket_index
    if attempt is None or attempt.is_recorded:
        return
    attempt.is_recorded = True
    write_result = next((write_result for write_result in run.gate.write_results if write_result.type == "pr"), None)
    case = ticket_index.cases.get(attempt.ticket)
    if write_result and (write_result.succeeded or write_result.identifier):
        pass  # the ticket has a PR, from this run or another
    elif write_result and write_result.status == "failed" and case and case.stage == "pushed":
        ticket_index.apply_event(attempt.ticket, leases.record_transient_fix_failure)
    else:
        attempt.reason = _get_failure_reason(attempt, write_result, aborted=aborted)
        if attempt.reason:
            ticket_index.apply_event(
                attempt.ticket, transitions.record_fix_failure, proof_failed=attempt.status == "failed"
            )
        elif attempt.is_scheduled:
            paid = run.log.total_usage.input_tokens > attempt.tokens_before
            ticket_index.apply_event(attempt.ticket, leases.record_aborted_fix, paid=paid)
        run.gate.clear_in_progress(attempt.ticket)
    if attempt.ticket_notes:
        try:
            run.gate.append_to_body(attempt.ticket, attempt.ticket_notes)
        except TriageError as error:
            run.log.log_warning(f"Could not add the fix's findings to {attempt.ticket}. {error}")


def build_give_up_comment(ticket: str, run: RunContext) -> CommentRequest:
    """Build the comment that explains why `ticket` gets no fix."""
    case = run.ticket_index.entries[ticket].case
    assert case
    attempt = run.state.attempt
    if attempt is None or attempt.ticket != ticket:
        attempt = None
        run.gate.clear_in_progress(ticket)  # the run that started it may have been killed
    idempotency_key = compute_digest(ticket, "gave up", str(case.entered_at.get(case.stage)))
    indexed_ticket = run.ticket_index.entries[ticket]
    for command in list_commands(ticket, "taken", run):
        if isinstance(fix_requests.check_guidance(indexed_ticket, command.stored, now()), GuidanceApplied):
            idempotency_key = command.key  # this comment is the reply to the latest command
    body = case_comments.format_fix_failure(ticket, case, attempt, offers_command=not run.ignores_commands)
    return CommentRequest(ticket, body, idempotency_key=idempotency_key, events=(transitions.record_give_up,))


def _get_failure_reason(attempt: FixAttempt, write_result: WriteResult | None, *, aborted: bool) -> str:
    """Return why the attempt produced no PR, or "" after a transient failure, which is retried."""
    if attempt.reason:
        return attempt.reason
    if write_result:
        return write_result.reason if write_result.status == "refused" else ""
    if attempt.status and not aborted:
        return "The workflow chose not to propose the change."
    return ""


STEP = Step(ImplementInput, ImplementOutput, _implement, calls_model=True, access="write")
