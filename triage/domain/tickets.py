"""Data types of trackers and code hosts. Bodies are Markdown, which a skill converts if its service requires."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

Severity = Literal["critical", "high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = ("critical", "high", "medium", "low")  # most severe first

# "fixed": closed by a merged change. "dismissed": closed by a user as not planned, or as a duplicate. "moved":
# transferred to another destination.
TicketState = Literal["open", "closed", "fixed", "dismissed", "moved"]
BoardState = Literal["in_progress", "in_review"]


@dataclass(frozen=True, slots=True)
class Ticket:
    id: str  # as displayed: "#7", "ENG-456", "LOCAL-3"
    url: str
    title: str
    body: str
    state: TicketState = "open"  # a list response may have "closed" where `get_ticket` returns "fixed"
    created_at: datetime | None = None
    closed_at: datetime | None = None
    fix_commit: str | None = None
    locked: bool = False
    trusted: bool = True  # its author is sweny's account or a collaborator
    labels: tuple[str, ...] = ()
    is_duplicate: bool = False  # the reason for a "dismissed" state. `Tracker.find_original` identifies the original.


@dataclass(frozen=True, slots=True)
class Author:
    id: str = ""  # assigned by the service; empty for an anonymous user or a deleted account
    name: str = ""
    bot: bool = False


@dataclass(frozen=True, slots=True)
class Comment:
    ticket: str  # the ID of the parent ticket or PR
    body: str
    created_at: datetime
    url: str = ""
    trusted: bool = True  # its markers are honored. Commands also require `can_run_commands`.
    id: str = ""  # stable, and unique within its ticket or PR
    author: Author = Author()
    is_bot_authored: bool = False  # by sweny's account, which a user may share, and with a marker
    edited: bool = False


@dataclass(frozen=True, slots=True)
class Changes:
    tickets: list[Ticket] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class NewTicket:
    title: str
    body: str
    key: str  # the same for every attempt to file this bug, for services with idempotent creates
    severity: Severity | None = None
    labels: tuple[str, ...] = ()
    service: str | None = None  # its name in the service map, which may assign it a separate team or project


@dataclass(frozen=True, slots=True)
class Repository:
    name: str
    default_branch: str | None  # None: the checkout's current branch
    public: bool = False


@dataclass(frozen=True, slots=True)
class PullRequest:
    id: str  # "#8", "!8", "pr-1"
    url: str
    title: str
    branch: str
    state: Literal["open", "merged", "closed"] = "open"
    draft: bool = False
    merged_at: datetime | None = None
    body: str = ""
    merge_commit: str | None = None  # the commit that the merge added to the base branch
    base: str = ""
    head: str = ""  # the commit at the tip of `branch`
    author: Author = Author()
    # Has one-second resolution. Comments, reviews and pushes update it; checks and conflicts do not.
    updated_at: datetime | None = None
    conflicts: bool | None = None  # None in a list response, and while the host is computing it
    auto_merge: bool = False
    comment_count: int = 0  # for hosts where a comment may not change `updated_at`


@dataclass(frozen=True, slots=True)
class NewPullRequest:
    title: str
    body: str
    branch: str
    base: str
    draft: bool = False
    labels: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Commit:
    sha: str
    subject: str
    time: datetime
    author: str = ""


@dataclass(frozen=True, slots=True)
class Deploy:
    """A successful deployment."""

    sha: str
    environment: str
    time: datetime  # of its success
    requested_at: datetime


@dataclass(frozen=True, slots=True)
class GitCredential:
    """HTTP Basic credentials that git receives for one command, and only for URLs under `server`."""

    server: str
    username: str
    token: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class GitIdentity:
    """The name and email address by which a host attributes a commit to an account."""

    name: str
    email: str


@dataclass(frozen=True, slots=True)
class NewCommit:
    """A commit to append to one of sweny's branches."""

    branch: str
    tree: str
    parents: tuple[str, ...]  # two for a merge, the branch's tip first
    message: str
    starts_branch: bool = False  # the branch does not exist yet, and its parent is on the base
