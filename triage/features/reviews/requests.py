"""Extracts requests from a PR's discussion. The code host checks each author's permission."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from triage.domain.reviews import Discussion, InlineComment, Review
from triage.domain.tickets import Comment
from triage.features.commands.parser import (
    Command,
    collect_reply_keys,
    extract_author_prose,
    get_reply_key,
    read_command,
)
from triage.skills.trackers.text import has_marker

_QUOTED_LINE = re.compile(r"^[ \t]*>.*\n?", re.MULTILINE)
_QUESTION_MARK = re.compile(r"\?(?![\w.])|\uff1f")
_OTHER_USER_MENTION = re.compile(r"(?<!\w)@(?!sweny\b)\w", re.IGNORECASE)


@dataclass(frozen=True)
class ReviewRequest:
    kind: Literal["change", "question", "command"]  # "command" is any command except `fix`
    comment: Comment
    text: str = ""  # the request, without quoted lines
    thread: str | None = None  # the thread to reply in; None for a top-level comment
    command: Command | None = None

    @property
    def key(self) -> str:
        return get_reply_key(self.comment)


def list_unanswered_requests(discussion: Discussion) -> list[ReviewRequest]:
    """Return the requests in `discussion` that have no reply, oldest first."""
    replied_keys = collect_reply_keys(list_bot_comments(discussion))
    requests = [_parse_request(comment) for comment in discussion.comments]
    for review in discussion.reviews:
        if review.state == "changes_requested":
            if not _is_superseded(review, discussion):
                requests.append(_build_change_request(review, replied_keys))
        elif review.state != "dismissed":
            requests.append(_parse_request(review.summary))
            requests += [_parse_request(inline.comment, inline) for inline in review.inline]
    unanswered = [request for request in requests if request and request.key not in replied_keys]
    return sorted(unanswered, key=lambda request: request.comment.created_at)


def parse_ticket_request(comment: Comment) -> ReviewRequest | None:
    """Parse a ticket's `comment` as a change request for the PR. Return None if it was edited after acceptance."""
    request = _parse_request(comment)
    return request if request and request.kind == "change" else None


def list_bot_comments(discussion: Discussion) -> list[Comment]:
    return [comment for comment, _ in iter_comments(discussion) if comment.is_bot_authored]


def iter_comments(discussion: Discussion) -> Iterator[tuple[Comment, InlineComment | None]]:
    """Yield each comment with its inline location, or with None if it has none."""
    for comment in discussion.comments:
        yield comment, None
    for review in discussion.reviews:
        yield review.summary, None
        for inline in review.inline:
            yield inline.comment, inline


def extract_author_text(text: str, inline: InlineComment | None = None) -> str:
    """Return `text` without quoted lines, which may be untrusted, and prefixed with the location of `inline`."""
    author_text = _QUOTED_LINE.sub("", text).strip()
    if inline is None or not author_text:
        return author_text
    if inline.line is None:
        return f"On {inline.path}: {author_text}"
    return f"On {inline.path}:{inline.line}: {author_text}"


def _parse_request(comment: Comment, inline: InlineComment | None = None) -> ReviewRequest | None:
    thread = inline.thread if inline else None
    command = read_command(comment)
    if command and command.verb == "fix":
        return ReviewRequest("change", comment, extract_author_text(command.guidance, inline), thread, command)
    if command:
        return ReviewRequest("command", comment, thread=thread, command=command)
    if _is_question(comment):
        return ReviewRequest("question", comment, extract_author_text(comment.body, inline), thread)
    return None


def _is_question(comment: Comment) -> bool:
    """Return True if `comment` is a question for sweny.

    A comment that mentions another user, or that cites a command without issuing it, is not addressed to sweny.
    """
    if comment.author.bot or comment.edited or has_marker(comment.body) or "/sweny" in comment.body.lower():
        return False
    prose = extract_author_prose(comment.body)
    return bool(_QUESTION_MARK.search(prose)) and not _OTHER_USER_MENTION.search(prose)


def _build_change_request(review: Review, replied_keys: set[str]) -> ReviewRequest | None:
    """Combine `review` into one request, omitting answered comments: on GitLab, some may predate its verdict."""
    if review.summary.author.bot:
        return None
    parts = [extract_author_text(review.summary.body)]
    for inline in review.inline:
        if get_reply_key(inline.comment) not in replied_keys:
            parts.append(extract_author_text(inline.comment.body, inline))
    return ReviewRequest("change", review.summary, "\n\n".join(filter(None, parts)))


def _is_superseded(review: Review, discussion: Discussion) -> bool:
    """Return True if the author of `review` approved the PR later."""
    later_reviews = discussion.reviews[discussion.reviews.index(review) + 1 :]
    return any(other.state == "approved" and other.summary.author == review.summary.author for other in later_reviews)
