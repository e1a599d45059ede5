"""Handles an accepted `/sweny fix`: passes its guidance to the fix, and builds the reply with the outcome."""

from triage.cases.policy import is_fix_settled
from triage.domain import general_options
from triage.domain.claims import InsufficientEvidence
from triage.domain.clock import now
from triage.features.commands import fix_requests
from triage.features.commands.comments import PendingCommand, extract_guidance, find_comment, list_commands
from triage.features.commands.guidance_claim import GuidancePending
from triage.features.commands.parser import compute_dropped_key
from triage.features.commands.replies import MODEL_FAILED, NO_MODEL, format_fix_outcome
from triage.features.tickets.review_cases import has_attempted_pr, is_open_pr_limit_reached, list_pending_actions
from triage.outputs.requests import CommentRequest
from triage.runtime.context import RunContext
from triage.runtime.model_call import wrap_in_tag


def consume_guidance(ticket: str, run: RunContext) -> str:
    """Return the guidance of the ticket's taken commands for a fix's prompt, and record that it was sent."""
    commands = list_commands(ticket, "taken", run)
    comments = run.ticket_index.tracker.list_comments(ticket) if commands else []
    blocks = []
    for command in commands:
        if guidance := extract_guidance(find_comment(command, comments, run), run):
            blocks.append(wrap_in_tag("guidance", guidance))
            fix_requests.record_guidance_state(run.ticket_index, ticket, command.key, "sent")
        elif command.stored.guidance_state in ("pending", "sent"):
            fix_requests.record_guidance_state(run.ticket_index, ticket, command.key, "edited")
    if not blocks:
        return ""
    return "\n".join(
        ["The team asked for this fix. Follow their guidance, also where it differs from the approach:", *blocks]
    )


def build_fix_command_replies(run: RunContext, failure: str = "") -> list[CommentRequest]:
    """Build each accepted command's outcome or deferral reply. `failure` is the workflow's error, if any."""
    tickets = [item.ticket for item in list_pending_actions(run) if item.action == "answer_command"]
    replies = []
    for ticket in tickets:
        replies += [_build_reply(command, run, failure) for command in list_commands(ticket, "taken", run)]
        replies += _build_dropped_replies(ticket, run)
    return [reply for reply in replies if reply]


def _build_dropped_replies(ticket: str, run: RunContext) -> list[CommentRequest]:
    """Build a reply to each request that was forwarded to a PR and will get no reply there."""
    case = run.ticket_index.entries[ticket].case
    if case is None:
        return []
    reason = "the comment was edited or deleted" if case.stage == "in_review" else "the PR is no longer open"
    text = f"Your guidance was not applied, because {reason}. To try again, write `/sweny fix` in a new comment."
    return [
        CommentRequest(ticket, text, idempotency_key=compute_dropped_key(ticket, comment_id))
        for comment_id in case.dropped_requests
    ]


def _build_reply(command: PendingCommand, run: RunContext, failure: str) -> CommentRequest | None:
    indexed_ticket = run.ticket_index.entries[command.ticket]
    if is_fix_settled(indexed_ticket, now()):
        claim = fix_requests.check_guidance(indexed_ticket, command.stored, now())
        if isinstance(claim, GuidancePending):
            return command.build_deferral_reply(f"Its guidance is still pending, because {claim.reason}.")
        outcome = format_fix_outcome(indexed_ticket, command.stored)
        if isinstance(claim, InsufficientEvidence):
            outcome += f" Your guidance was not applied, because {claim.reason}."
        return command.build_reply(outcome)
    attempt = run.state.attempt
    if attempt and attempt.ticket == command.ticket:
        if any(
            write_result.type == "pr" and write_result.status == "staged" for write_result in run.gate.write_results
        ):
            return command.build_reply("The fix is in the PR that this run previews.")
        return command.build_deferral_reply(f"This run's attempt was aborted. {failure}")
    if indexed_ticket.case and indexed_ticket.case.fix.next_try and indexed_ticket.case.fix.next_try > now():
        return None  # another run holds the lease, and will reply
    return command.build_deferral_reply(failure or _get_start_blocker(run))


def _get_start_blocker(run: RunContext) -> str:
    if run.agent is None:
        return NO_MODEL
    if not run.writes_fixes:
        return "This run's workflow writes no fixes."
    if run.state.model_failed:
        return MODEL_FAILED
    if is_open_pr_limit_reached(run):
        limit = general_options.MAX_OPEN_PRS
        return f"The number of open sweny PRs has reached {limit.name} ({run.settings[limit]})."
    if has_attempted_pr(run):
        return "A run makes one fix attempt, and this run used it on another ticket."
    return "This run could not start the fix. See its log for the reason."
