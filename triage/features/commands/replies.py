"""Formats the replies to commands."""

from datetime import datetime

from triage.cases.policy import is_ignored
from triage.domain.clock import now
from triage.domain.text import to_single_line
from triage.features.commands.pending import MAX_ANSWERED_COMMANDS
from triage.memory.schema import MAX_IGNORE_PERIOD, Fix, IndexedTicket, Rejection, StoredCommand
from triage.outputs.markdown import escape_markdown

# The code spans are literal, because the Markdown helper would insert a zero-width character into text that users copy.
COMMAND_LIST = """That is not a command that sweny knows. Start a new comment with one of these:

- `/sweny fix [guidance]` writes a fix, or redoes or revises it.
- `/sweny investigate [hint]` investigates the cause again.
- `/sweny ignore [for 7d]` silences the error, permanently or for some hours (`h`), days (`d`) or weeks (`w`)."""
REJECTION_REPLIES: dict[Rejection, str] = {
    "syntax": COMMAND_LIST,
    "edited": "This command was not executed, because its comment was edited. Write it in a new comment.",
    "after_log": (
        "This command was not executed, because the text before it looks like a log line, which anyone could have "
        "written. Start a new comment with the command."
    ),
    "rate_limit": (
        "This command starts no work, "
        f"because {MAX_ANSWERED_COMMANDS} commands on this ticket were answered in the last eight "
        "days. Further commands get no reply until that number falls."
    ),
}
NO_MODEL = "This run has no model."
MODEL_FAILED = "The model failed earlier in this run."
_MAX_REASON_CHARS = 400


def format_ignored(indexed_ticket: IndexedTicket) -> str:
    """Format the reply to `/sweny ignore`."""
    if not (indexed_ticket.ignored_until and indexed_ticket.last_command_at and is_ignored(indexed_ticket, now())):
        return "This is not ignored now: the period is over, or a later command has ended it."
    period = f"until {_format_time(indexed_ticket.ignored_until)}"
    if indexed_ticket.ignored_until - indexed_ticket.last_command_at >= MAX_IGNORE_PERIOD:
        period = "from now on"
    return (
        f"Ignored {period}: no comment, reopening or fix, and no message unless the error grows tenfold. "
        "To end that, comment `/sweny investigate` or `/sweny fix`."
    )


def format_deferral(stored: StoredCommand, reason: str) -> str:
    reason_text = escape_markdown(to_single_line(reason, _MAX_REASON_CHARS))
    return (
        f"Your `/sweny {stored.verb}` is deferred. {reason_text} A later run will execute it: "
        "there is no need to ask again."
    )


def format_retry_time(timestamp: datetime) -> str:
    return f"An attempt is in progress or was just aborted, and no other starts before {_format_time(timestamp)}."


def format_fix_outcome(indexed_ticket: IndexedTicket, stored: StoredCommand) -> str:
    """Format the reply to `/sweny fix`, after the fix has an outcome."""
    case = indexed_ticket.case
    if case and case.stage == "in_review":
        if stored.revises:
            link = _format_pull_request_link(case.fix)
            return f"Your request goes to {link}, which is open. The result will be posted there."
        if not case.fix.branch:
            return f"No other fix is written while {_format_pull_request_link(case.fix)} is open for this ticket."
        kind = "A draft of the fix" if case.fix.draft else "The fix"
        return f"{kind} is in {_format_pull_request_link(case.fix)}, which is ready for your comments."
    if indexed_ticket.state != "open":
        return "No fix is written for a closed ticket. Reopen it, and comment `/sweny fix` again."
    if is_ignored(indexed_ticket, now()):
        return "No fix is written, since this ticket is now ignored."
    if case and case.fix.pull_request_id:
        return f"The fix was in {_format_pull_request_link(case.fix)}, which is no longer open."
    return "No fix could be proposed. To try again, comment `/sweny fix` with some guidance."


def _format_pull_request_link(fix: Fix) -> str:
    return (
        f"[{fix.pull_request_id}]({fix.pull_request_url})"
        if fix.pull_request_url.startswith("http")
        else fix.pull_request_id
    )


def _format_time(timestamp: datetime) -> str:
    return f"{timestamp:%Y-%m-%d %H:%M} UTC"
