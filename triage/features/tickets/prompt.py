"""Formats a ticket as prompt context."""

from triage.domain.text import shorten
from triage.domain.tickets import Ticket
from triage.runtime.context import RunContext
from triage.runtime.model_call import wrap_in_tag

MAX_COMMENT_CHARS = 1500
MAX_TEAM_COMMENTS = 10
_MAX_BOT_COMMENTS = 2
_MAX_TICKET_CHARS = 12_000


def describe_ticket(ticket: Ticket, run: RunContext) -> str:
    """Format `ticket` and its latest comments. Only collaborators' are included, since anyone can comment in public."""
    trusted = [comment for comment in run.ticket_index.tracker.list_comments(ticket.id) if comment.trusted]
    latest = [comment for comment in trusted if not comment.is_bot_authored][-MAX_TEAM_COMMENTS:]
    latest += [comment for comment in trusted if comment.is_bot_authored][-_MAX_BOT_COMMENTS:]
    blocks = [wrap_in_tag("ticket", f"{ticket.id}: {ticket.title}\n\n{shorten(ticket.body, _MAX_TICKET_CHARS)}")]
    blocks += [
        wrap_in_tag("comment", shorten(comment.body, MAX_COMMENT_CHARS)) for comment in trusted if comment in latest
    ]
    return run.redact("\n".join(blocks))
