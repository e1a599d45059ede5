"""Routes tickets and PRs to their owners. Names come only from the base branch, never from a log or a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from triage.domain.protocols import CodeHost, Tracker
from triage.domain.run_log import RunLog
from triage.domain.tickets import PullRequest
from triage.errors import ServiceError
from triage.fix.workspace import Workspace
from triage.git.code_owners import CodeOwners, normalize_owner
from triage.git.command import GitError
from triage.outputs.markdown import format_code_span

MAX_OWNERS = 10  # GitHub's limit on assignees


@dataclass(frozen=True)
class Owners:
    users: tuple[str, ...] = ()  # "@alice" or an email address
    teams: tuple[str, ...] = ()  # "@acme/payments"

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.users, *self.teams)


class OwnerRouter:
    """Assigns tickets and requests reviews. Routing is best-effort: a failure is only a warning."""

    def __init__(
        self,
        workspace: Workspace,
        host: CodeHost,
        tracker: Tracker,
        run_log: RunLog,
        *,
        is_enabled: bool,
        tracker_is_code_host: bool,
    ) -> None:
        """With `tracker_is_code_host`, a team name is valid in both, so tickets can mention it."""
        self._workspace = workspace
        self._host = host
        self._tracker = tracker
        self._run_log = run_log
        self._is_enabled = is_enabled
        self._tracker_is_code_host = tracker_is_code_host

    def find_owners(self, service: str | None, paths: Sequence[str]) -> Owners:
        """Return the service map's owners of `service` or `paths`, falling back to CODEOWNERS."""
        names: list[str] = []
        if self._is_enabled:
            with self._warn_on_failure("The owners could not be looked up"):
                names = self._find_in_service_map(service, paths) or self._find_in_code_owners(paths)
        names = list(dict.fromkeys(names))[:MAX_OWNERS]
        return Owners(
            users=tuple(name for name in names if "/" not in name),
            teams=tuple(name for name in names if "/" in name),
        )

    def format_ticket_mention(self, owners: Owners) -> str:
        """Return a paragraph that mentions the owning teams, since no tracker can assign a team."""
        if self._tracker_is_code_host:
            return _format_mention(owners.teams)
        return _format_mention([format_code_span(team) for team in owners.teams])

    def format_pull_request_mention(self, owners: Owners) -> str:
        """Return a paragraph that mentions the owning teams, since a job's token cannot request a team's review."""
        return _format_mention(owners.teams)

    def assign_ticket(self, ticket: str, owners: Owners) -> None:
        if owners.users:
            with self._warn_on_failure(f"{ticket} could not be assigned"):
                if not self._tracker.assign(ticket, owners.users):
                    self._run_log.log_warning(
                        f"{ticket} has no assignee: the tracker rejected {', '.join(owners.users)}."
                    )

    def request_reviews(self, pull_request: PullRequest, owners: Owners) -> None:
        """Request reviews from `owners`. A code host does so only for non-draft PRs, and only from CODEOWNERS."""
        if owners.names and self._host.reviews:
            with self._warn_on_failure(f"Could not request reviewers for {pull_request.id}"):
                self._host.reviews.request_reviewers(pull_request, owners.names)

    def _find_in_service_map(self, service: str | None, paths: Sequence[str]) -> list[str]:
        services = self._workspace.base_services
        matching_services = [
            service_info for service_info in services if service_info.name == service and service_info.owners
        ]
        matching_services = matching_services or [
            service_info for service_info in services if any(map(service_info.match_path, paths))
        ]
        names = []
        for service_info in matching_services:
            for owner in service_info.owners:
                if name := normalize_owner(owner):
                    names.append(name)
        return names

    def _find_in_code_owners(self, paths: Sequence[str]) -> list[str]:
        return self._code_owners.find_owners(paths) if paths and self._code_owners else []

    @cached_property
    def _code_owners(self) -> CodeOwners | None:
        mirror = self._workspace.mirror
        if mirror is None:
            return None
        return CodeOwners.read(mirror.git, self._workspace.base_commit, self._host.code_owners_format)

    @contextmanager
    def _warn_on_failure(self, message: str) -> Iterator[None]:
        try:
            yield
        except (ServiceError, GitError) as error:
            self._run_log.log_warning(f"{message}. {error}")


def _format_mention(teams: Sequence[str]) -> str:
    return f"\n\nFor {', '.join(teams)}." if teams else ""
