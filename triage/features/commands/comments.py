"""Finds the source comment of a stored command, and builds the replies to it."""

from dataclasses import dataclass

from triage.domain.tickets import Comment, PullRequest
from triage.features.commands import replies
from triage.features.commands.parser import get_deferral_key, get_reply_key, read_command
from triage.memory.schema import CommandState, StoredCommand
from triage.outputs.requests import CommentRequest
from triage.runtime.context import RunContext


@dataclass(frozen=True)
class PendingCommand:
    """A command that has no final reply yet."""

    ticket: str
    key: str  # the key in its reply's marker
    stored: StoredCommand

    def build_reply(self, text: str) -> CommentRequest:
        return CommentRequest(self.ticket, text, idempotency_key=self.key)

    def build_deferral_reply(self, reason: str) -> CommentRequest | None:
        """Build a reply that defers the command for `reason`, or return None if one was already sent."""
        if self.stored.has_wait_reply:
            return None
        return CommentRequest(
            self.ticket, replies.format_deferral(self.stored, reason), idempotency_key=get_deferral_key(self.key)
        )


def list_commands(ticket: str, state: CommandState, run: RunContext) -> list[PendingCommand]:
    """List the commands of `ticket` that are in `state`, oldest first."""
    indexed_ticket = run.ticket_index.entries.get(ticket)
    commands = indexed_ticket.commands if indexed_ticket else {}
    matches = [PendingCommand(ticket, key, stored) for key, stored in commands.items() if stored.state == state]
    return sorted(matches, key=lambda command: command.stored.written_at)


def find_comment(command: PendingCommand, ticket_comments: list[Comment], run: RunContext) -> Comment | None:
    """Return the comment that contains `command`, or None if it was deleted."""
    comments = ticket_comments
    if command.stored.pull_request_id:
        comments = list_pull_request_comments(run.code_host.get_pull_request(command.stored.pull_request_id), run)
    return next((comment for comment in comments if get_reply_key(comment) == command.key), None)


def extract_guidance(comment: Comment | None, run: RunContext) -> str:
    """Return the redacted text after the command, or "" if `comment` was edited, possibly by another user."""
    command = read_command(comment) if comment else None
    return run.redact(command.guidance) if command else ""


def list_pull_request_comments(pull_request: PullRequest | None, run: RunContext) -> list[Comment]:
    """List the PR's comments, including review comments, oldest first."""
    reviews = run.code_host.reviews
    if pull_request is None or reviews is None:
        return []
    discussion = reviews.get_discussion(pull_request)
    comments = list(discussion.comments)
    for review in discussion.reviews:
        comments += [review.summary, *(inline.comment for inline in review.inline)]
    return sorted(comments, key=lambda comment: comment.created_at)
