"""Tracks each command on a ticket, from the listing that contains it until its reply.

Memory stores no text: a command's comment is looked up on its ticket by its reply key.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from triage.domain.tickets import Author, Comment
from triage.features.commands.parser import (
    Command,
    collect_reply_keys,
    compute_dropped_key,
    get_deferral_key,
    get_reply_key,
    read_command,
)
from triage.memory.schema import MAX_IGNORE_PERIOD, IndexedTicket, StoredCommand, TrackerIndex
from triage.memory.ticket_index import TicketIndex
from triage.skills.trackers.text import has_marker

# A new memory ignores older commands, unless they were deferred.
COMMAND_LOOKBACK = timedelta(days=1)
# The limit per ticket within the retention period, about a week. It stops a reply loop with another script.
MAX_ANSWERED_COMMANDS = 12


@dataclass(frozen=True)
class AuthorizedCommand:
    """A command whose author is permitted to run commands."""

    comment: Comment
    command: Command
    is_answered: bool = False
    is_deferral_sent: bool = False


class CommandListener:
    """The ticket index's `CommentListener` for commands and their replies."""

    def handle_listing(
        self, ticket_index: TicketIndex, comments: Sequence[Comment], since: datetime, listed_at: datetime
    ) -> None:
        since = min(since, listed_at - COMMAND_LOOKBACK)
        for command in find_commands(comments, since, ticket_index.tracker.can_run_commands):
            record_command(ticket_index, command.comment.ticket, command)

    def apply_comments(self, index: TrackerIndex, comments: Sequence[Comment]) -> None:
        _apply_replies(index, comments)


def find_commands(
    comments: Sequence[Comment], since: datetime, can_run_commands: Callable[[Author], bool]
) -> list[AuthorizedCommand]:
    """Return the commands in `comments` that are answered, deferred, or authorized and not older than `since`."""
    reply_keys = collect_reply_keys(comments)
    commands = []
    for comment in sorted(comments, key=lambda comment: comment.created_at):
        if command := read_command(comment):
            is_answered = get_reply_key(comment) in reply_keys
            is_deferral_sent = get_deferral_key(get_reply_key(comment)) in reply_keys
            if is_answered or is_deferral_sent or (comment.created_at >= since and can_run_commands(comment.author)):
                commands.append(AuthorizedCommand(comment, command, is_answered, is_deferral_sent))
    return commands


def record_command(ticket_index: TicketIndex, ticket: str, command: AuthorizedCommand) -> None:
    """Store `command` on `ticket`. This is idempotent."""
    ticket_index.change_index(lambda index: _apply_command(index, ticket, command))


def _apply_command(index: TrackerIndex, ticket: str, authorized_command: AuthorizedCommand) -> None:
    comment = authorized_command.comment
    command = authorized_command.command
    if authorized_command.is_answered and ticket not in index.tickets and command.verb != "ignore":
        return
    indexed_ticket = index.tickets.setdefault(ticket, IndexedTicket())
    _update_ignore_period(indexed_ticket, command, comment.created_at)
    answered_count = sum(stored.state == "answered" for stored in indexed_ticket.commands.values())
    if answered_count >= MAX_ANSWERED_COMMANDS:
        if any(stored.rejection == "rate_limit" for stored in indexed_ticket.commands.values()):
            return
        command = Command("mistyped", rejection="rate_limit")  # one last reply, which says that no more follow
    if not authorized_command.is_answered:
        stored = StoredCommand(
            verb=command.verb,
            rejection=command.rejection,
            written_at=comment.created_at,
            has_wait_reply=authorized_command.is_deferral_sent,
        )
        if comment.ticket != ticket:
            stored.pull_request_id = comment.ticket
        indexed_ticket.commands.setdefault(get_reply_key(comment), stored)


def _apply_replies(index: TrackerIndex, comments: Sequence[Comment]) -> None:
    """Record the replies to commands in `comments`, and the time of each ticket's latest team comment."""
    for comment in comments:
        indexed_ticket = index.tickets.get(comment.ticket)
        if indexed_ticket is None:
            continue
        if _is_team_comment(comment):
            indexed_ticket.last_team_comment_at = max(
                comment.created_at, indexed_ticket.last_team_comment_at or comment.created_at
            )
        dropped_ids = indexed_ticket.case.dropped_requests if indexed_ticket.case else []
        reply_keys = collect_reply_keys([comment]) if indexed_ticket.commands or dropped_ids else set()
        for comment_id in dropped_ids:
            if indexed_ticket.case and compute_dropped_key(comment.ticket, comment_id) in reply_keys:
                indexed_ticket.case.forwarded_requests.remove(comment_id)
        for key, stored in indexed_ticket.commands.items():
            if key in reply_keys:
                stored.state = "answered"
            if get_deferral_key(key) in reply_keys:
                stored.has_wait_reply = True


def _update_ignore_period(indexed_ticket: IndexedTicket, command: Command, written_at: datetime) -> None:
    """Apply `command` if it is the latest: `ignore` sets the period, and `fix` and `investigate` clear it."""
    if command.verb == "mistyped" or (indexed_ticket.last_command_at and indexed_ticket.last_command_at > written_at):
        return
    indexed_ticket.last_command_at = written_at
    indexed_ticket.ignored_until = None
    if command.verb == "ignore":
        indexed_ticket.ignored_until = written_at + (command.period or MAX_IGNORE_PERIOD)


def _is_team_comment(comment: Comment) -> bool:
    if not comment.trusted or comment.author.bot or has_marker(comment.body):
        return False
    command = read_command(comment)
    return command is None or command.verb != "ignore"  # `ignore` sets its own suppression period
