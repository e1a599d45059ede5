"""The roles that a service can implement. Steps depend on these protocols, never on a vendor.

Every method raises `ServiceError` if a read or write fails, and never returns an empty result instead.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol, runtime_checkable

from triage.domain.events import Query, SourceResult
from triage.domain.messages import Message
from triage.domain.reviews import Check, CodeOwnersFormat, Discussion, PullRequestCommit
from triage.domain.tickets import (
    Author,
    BoardState,
    Changes,
    Comment,
    Commit,
    Deploy,
    GitCredential,
    GitIdentity,
    NewCommit,
    NewPullRequest,
    NewTicket,
    PullRequest,
    Repository,
    Ticket,
)


class Source(Protocol):
    def fetch(self, query: Query) -> SourceResult: ...


class Tracker(Protocol):
    """An issue tracker, restricted to one repository, team or project and to those in the service map."""

    @property
    def destination(self) -> str:
        """The tracker's identifier, such as "github:acme/shop". The ticket index is valid for one destination."""

    @property
    def hides_html_comments(self) -> bool:
        """True if `<!-- -->` in a body is stored but not rendered."""

    def is_public(self) -> bool: ...

    def list_changes(self, since: datetime | None) -> Changes:
        """List the tickets, in any state, and comments that changed after `since`. Do not use search, which lags.

        Only if `since` is None, items without the word "sweny" may be omitted: they have no marker or command.
        """

    def search(self, terms: Sequence[str], limit: int = 5) -> list[Ticket]:
        """Return the open and closed tickets that contain all `terms`, which are literals, never query syntax."""

    def get_ticket(self, reference: str, *, existed: bool = False) -> Ticket | None:
        """Return the ticket with the ID, number or URL `reference`, or None if it never existed or was deleted.

        Set `existed` for a previously known ticket. If it is now inaccessible, its state is "moved".
        """

    def find_original(self, duplicate: str) -> str | None:
        """Return a `get_ticket` reference to the original of `duplicate`, or None if none is recorded."""

    def list_comments(self, ticket: str) -> list[Comment]: ...

    def create_ticket(self, new: NewTicket) -> Ticket:
        """Create a ticket. Raise `IndeterminateWriteError` if the request failed but the ticket may exist."""

    def add_comment(self, ticket: str, body: str) -> Comment: ...

    def reopen(self, ticket: str) -> None: ...

    def set_board_state(self, ticket: str, board_state: BoardState) -> None:
        """Move `ticket` to `board_state`, if the tracker has a board and that state is configured."""

    def reset_board_state(self, ticket: str) -> None:
        """Undo `set_board_state`, unless a user has since moved or closed `ticket`."""

    def update_body(self, ticket: str, body: str) -> None:
        """Replace the entire body, including the marker. Idempotent."""

    def can_run_commands(self, author: Author) -> bool:
        """Return whether `author` is a human with write access to the repository, or a team or project member."""

    def assign(self, ticket: str, names: Sequence[str]) -> list[str]:
        """Add `names` ("@name" or email addresses) to the assignees, and return those that are now assigned."""


@runtime_checkable
class TitleLister(Protocol):
    """A tracker that can fetch the titles of many of sweny's tickets in one request."""

    def get_open_titles(self) -> dict[str, str]:
        """Return the titles of sweny's most recently updated open tickets, by ID."""


class Reviews(Protocol):
    """Operations on an open PR. `CodeHost.get_pull_request` returns its head, conflict state and update time."""

    def is_opened_by_bot(self, pull_request: PullRequest) -> bool:
        """Return whether sweny's account opened the PR. The account may be shared, so also check the branch."""

    def can_run_commands(self, author: Author) -> bool:
        """Return whether `author` is a human with write access to the repository."""

    def get_closer(self, pull_request: PullRequest) -> Author:
        """Return the account that closed the PR. A closure by a bot is not a rejection of the fix."""

    def get_discussion(self, pull_request: PullRequest) -> Discussion:
        """Fetch the comments and reviews in up to four requests. Call only after `updated_at` changes."""

    def list_commits(self, pull_request: PullRequest) -> list[PullRequestCommit]:
        """List the PR's commits, oldest first."""

    def list_checks(self, pull_request: PullRequest, *, detailed: bool = True) -> list[Check]:
        """List the head's checks in two requests. `detailed` also finds runs awaiting approval and child pipelines."""

    def list_base_checks(self, pull_request: PullRequest) -> list[Check]:
        """List the checks of the base branch's head commit."""

    def probe_checks(self) -> str:
        """Describe the readable CI data. Raise `ServiceError`, naming the permission, if one is missing."""

    def get_job_log(self, check: Check) -> str:
        """Return the tail of the job's log, or else `check.summary`. The text is untrusted and unredacted."""

    def post_reply(self, pull_request: PullRequest, body: str, thread: str | None = None) -> Comment:
        """Comment on the PR or in an inline `thread`. Raise `IndeterminateWriteError` if the outcome is unknown."""

    def update_body(self, pull_request: PullRequest, body: str) -> None: ...

    def close(self, pull_request: PullRequest) -> None: ...

    def set_draft(self, pull_request: PullRequest, draft: bool) -> None: ...

    def cancel_auto_merge(self, pull_request: PullRequest) -> None: ...

    def request_reviewers(self, pull_request: PullRequest, names: Sequence[str]) -> list[str]:
        """Request reviews from `names` ("@user", "@org/team"). Return those accepted; mention the others."""

    def assign(self, pull_request: PullRequest, names: Sequence[str]) -> list[str]:
        """Add assignees, like `Tracker.assign`."""


class Signer(Protocol):
    def create_signed_commit(self, new: NewCommit) -> None:
        """Create the commit from objects already on the host, and fast-forward the branch to it."""


class CodeHost(Protocol):
    @property
    def can_push(self) -> bool:
        """False if a fix remains a branch of the local repository."""

    @property
    def reviews(self) -> Reviews | None:
        """The review operations, or None if the host does not support reviews."""

    @property
    def code_owners_format(self) -> CodeOwnersFormat: ...

    def get_repository(self) -> Repository: ...

    def get_git_credential(self) -> GitCredential | None: ...

    def get_git_identity(self) -> GitIdentity | None:
        """Return the identity of sweny's account, or None if the host has no accounts or does not disclose it."""

    @property
    def signer(self) -> Signer | None:
        """The commit signer, or None if the host does not sign commits for sweny's account."""

    def list_commits(self, *, path: str | None = None, until: datetime | None = None, limit: int = 10) -> list[Commit]:
        """List the default branch's commits, newest first."""

    def list_deploys(self, limit: int = 10) -> list[Deploy]:
        """Return the successful deployments, most recent success first."""

    def list_merged_pull_requests(self, limit: int = 10) -> list[PullRequest]: ...

    def contains_commit(self, release: str, commit: str) -> bool:
        """Return whether `commit` is in the history of the tag or commit `release`; False if either is unknown."""

    def list_pull_requests(self, branch: str | None = None) -> list[PullRequest]:
        """List the PRs of `branch` in any state or, without `branch`, all open PRs. Exclude PRs from forks."""

    def get_pull_request(self, pull_request_id: str) -> PullRequest | None:
        """Fetch a PR in any state with one request. Return None if it does not exist or is from a fork."""

    def get_branch_head(self, branch: str) -> str | None:
        """Return the head commit of `branch`, or None if the branch does not exist."""

    def open_pull_request(self, new: NewPullRequest) -> PullRequest:
        """Open a PR. Raise `IndeterminateWriteError` if the request failed but the PR may exist."""

    def get_auto_merge_blocker(self) -> str | None:
        """Return the cause and a hint if a merge by sweny's account would not trigger a deployment."""

    def enable_auto_merge(self, pull_request: PullRequest) -> None: ...

    def get_file_url(self, commit: str, path: str, line: int | None = None) -> str | None: ...

    def get_commit_url(self, commit: str) -> str | None: ...


class Notifier(Protocol):
    def send(self, message: Message) -> None: ...


class Documents(Protocol):
    def read(self, url: str) -> str | None:
        """Return the document at `url` as Markdown, or None if `url` does not belong to this service."""
