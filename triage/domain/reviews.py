"""Data types for a pull request's reviews, commits and CI checks."""

from dataclasses import dataclass
from typing import Literal

from triage.domain.tickets import Comment

ReviewState = Literal["approved", "changes_requested", "commented", "dismissed"]
# "passed" includes a check that was skipped or is allowed to fail. One that awaits approval has not run.
CheckState = Literal["passed", "failed", "pending", "awaiting_approval", "cancelled"]


@dataclass(frozen=True, slots=True)
class InlineComment:
    comment: Comment
    path: str
    line: int | None  # None for a comment on an entire file
    thread: str  # for `Reviews.post_reply`; the comments of one thread share it


@dataclass(frozen=True, slots=True)
class Review:
    """A submitted review. A reply in a thread is a review with an empty body and one inline comment."""

    summary: Comment  # its id, author, time and text
    state: ReviewState
    inline: tuple[InlineComment, ...] = ()


@dataclass(frozen=True, slots=True)
class Discussion:
    """A PR's comments and reviews, oldest first. Comment IDs are unique across both."""

    comments: list[Comment]
    reviews: list[Review]


@dataclass(frozen=True, slots=True)
class PullRequestCommit:
    sha: str
    subject: str
    committer: str  # display name
    is_bot_authored: bool  # False also for a sweny commit that a user amended or rebased
    message: str = ""  # the full commit message


@dataclass(frozen=True, slots=True)
class Check:
    name: str  # the same on a PR and on its base
    state: CheckState
    url: str = ""
    summary: str = ""  # the description that the check reports
    job: str = ""  # the host's id of the job, if the host ran it and may have its log


@dataclass(frozen=True, slots=True)
class CodeOwnersFormat:
    """A code host's CODEOWNERS dialect."""

    paths: tuple[str, ...]  # the first existing file is used
    has_sections: bool = False  # "[Section]" headings with default owners, and "!" exclusions
    matches_any_depth: bool = False  # "docs/api.md" also matches in subdirectories, unless it starts with "/"
