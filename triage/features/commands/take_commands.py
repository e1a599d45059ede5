"""The `take_commands` step: replies to `/sweny ignore` and `/sweny investigate`, and queues a fix for `/sweny fix`."""

from triage.cases.policy import is_command_due
from triage.domain import general_options
from triage.domain.clock import now
from triage.domain.tickets import Changes, Comment, Ticket
from triage.engine import NodeCall
from triage.errors import ServiceError
from triage.features.commands import fix_requests
from triage.features.commands.comments import PendingCommand, extract_guidance, find_comment, list_commands
from triage.features.commands.investigate_command import get_investigation_blocker, reinvestigate_ticket
from triage.features.commands.parser import Command
from triage.features.commands.pending import AuthorizedCommand, record_command
from triage.features.commands.replies import REJECTION_REPLIES, format_ignored, format_retry_time
from triage.features.tickets.metadata_block import parse_ticket_record
from triage.features.tickets.review_cases import list_pending_actions, record_fix_limits, summarize_pending_actions
from triage.memory.schema import GuidanceState
from triage.outputs.requests import CommentRequest
from triage.runtime.context import RunContext
from triage.runtime.step import EmptyInput, Step, StepData


class TakeCommandsOutput(StepData):
    """The counts of `review_cases`, recomputed after the commands are processed."""

    owed_count: int
    fixable_count: int


def _take_commands(_: EmptyInput, call: NodeCall, run: RunContext) -> tuple[TakeCommandsOutput, list[CommentRequest]]:
    replies: list[CommentRequest] = []
    capacity = min(call.node.caps["comment"], run.gate.remaining_writes)
    if run.settings[general_options.DRY_RUN] or not run.gate.is_allowed("comment"):
        capacity = 0
    for ticket, indexed_ticket in run.ticket_index.entries.items():
        if indexed_ticket.commands:
            fix_requests.requeue_pending_guidance(run.ticket_index, ticket)
    for command in _list_due_commands(run):
        if len(replies) >= capacity:
            break
        try:
            reply = _process_command(command, call, run)
        except ServiceError as error:
            run.log.log_error(f"A command on {command.ticket} could not be processed. {error}")
            break  # the others would fail the same way
        if reply:
            replies.append(reply)
    record_fix_limits(run)
    summary = summarize_pending_actions(run)
    return TakeCommandsOutput(owed_count=summary.owed_count, fixable_count=summary.fixable_count), replies


def execute_command(ticket: str, command: Command, comment: Comment, run: RunContext) -> str:
    """Record a command from the PR of `ticket`, and return the acknowledgement to post on that PR."""
    if command.verb == "mistyped":
        return REJECTION_REPLIES[command.rejection]
    authorized_command = AuthorizedCommand(
        comment, command, is_answered=command.verb == "ignore", is_deferral_sent=True
    )
    record_command(run.ticket_index, ticket, authorized_command)
    if command.verb == "ignore":
        return format_ignored(run.ticket_index.entries[ticket])
    action = "writes a new fix" if command.verb == "fix" else "investigates the cause again"
    return f"The next run {action}, and reports the result on {ticket}."


def warn_unanswered_commands(run: RunContext) -> None:
    """Warn if the run files tickets, has no step that takes commands, and a command is waiting."""
    if not run.ignores_commands:
        return
    if tickets := [ticket for ticket in run.ticket_index.entries if list_commands(ticket, "new", run)]:
        run.log.log_warning(
            f"A `/sweny` command on {', '.join(tickets)} is unanswered, because this workflow has no take_commands "
            "step: add `then: follow-up` to it, or run `sweny follow-up`."
        )


def _list_due_commands(run: RunContext) -> list[PendingCommand]:
    tickets = [item.ticket for item in list_pending_actions(run) if item.action == "take_command"]
    commands = []
    for ticket in tickets:
        commands += list_commands(ticket, "new", run)
    due = [command for command in commands if is_command_due(command.stored, now())]
    return sorted(due, key=lambda command: command.stored.written_at)


def _process_command(command: PendingCommand, call: NodeCall, run: RunContext) -> CommentRequest | None:
    """Execute `command` and return its reply, or None if there is none yet."""
    verb = command.stored.verb
    ticket_index = run.ticket_index
    blocker = get_investigation_blocker(command.ticket, run) if verb == "investigate" else None
    if blocker and command.stored.has_wait_reply:
        return None
    ticket = ticket_index.fetch_ticket(command.ticket)
    if ticket is None or ticket.state == "moved" or ticket.locked:
        return None
    comments = ticket_index.tracker.list_comments(command.ticket)
    ticket_index.ingest_changes(Changes(comments=comments))  # another run may have replied since the last sync
    if ticket_index.entries[command.ticket].commands[command.key].state != "new":
        return None
    comment = find_comment(command, comments, run)
    if comment is None or _is_from_other_repository(ticket, run):  # deleting a command withdraws it
        ticket_index.change_command(command.ticket, command.key, lambda stored: setattr(stored, "state", "answered"))
        return None
    match verb:
        case "mistyped":
            return command.build_reply(REJECTION_REPLIES[command.stored.rejection])
        case "ignore":
            return command.build_reply(format_ignored(ticket_index.entries[command.ticket]))
        case "fix":
            return _process_fix_command(command, comment, run)
    if blocker:
        return command.build_deferral_reply(blocker)
    return reinvestigate_ticket(command, ticket, extract_guidance(comment, run), call, run)


def _is_from_other_repository(ticket: Ticket, run: RunContext) -> bool:
    """Return True if another repository filed `ticket` in a shared tracker. That repository handles its commands."""
    indexed_ticket = run.ticket_index.entries.get(ticket.id)
    if indexed_ticket and indexed_ticket.case:
        return False  # it has a case here, even if the repository was renamed
    filed_by = parse_ticket_record(ticket.body).repository
    return bool(filed_by) and filed_by.lower() != run.code_host.get_repository().name.lower()


def _process_fix_command(command: PendingCommand, comment: Comment, run: RunContext) -> CommentRequest | None:
    """Queue the fix. `update_cases` posts the final reply when the outcome is known."""
    has_guidance = bool(extract_guidance(comment, run))
    guidance_state: GuidanceState = "pending" if has_guidance else "none"
    if comment.edited:
        guidance_state = "edited"
    can_revise = run.code_host.reviews is not None and has_guidance and not command.stored.pull_request_id
    fix_requests.accept_fix_command(
        run.ticket_index, command.ticket, command.key, guidance_state, comment.id if can_revise else None
    )
    case = run.ticket_index.entries[command.ticket].case
    if case and case.stage in ("fix_owed", "pushed") and case.fix.next_try and case.fix.next_try > now():
        return command.build_deferral_reply(format_retry_time(case.fix.next_try))
    return None


STEP = Step(EmptyInput, TakeCommandsOutput, _take_commands, calls_model=True, outputs=("comment",))
