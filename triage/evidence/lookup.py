"""Looks up one error in the repository and its code host: its location, dependencies and related commits."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial

from triage.domain.events import Frame, Group, Stack
from triage.domain.text import to_single_line
from triage.domain.tickets import Commit, Deploy, PullRequest
from triage.errors import DeadlineError, TriageError
from triage.evidence import locate, releases
from triage.evidence.code_index import CodeIndex
from triage.evidence.data_flow import CodeDependencies, trace_dependencies
from triage.evidence.history import History, get_history
from triage.evidence.locate import Location
from triage.evidence.slices import get_enclosing_lines
from triage.evidence.suspects import Suspect, rank_suspects
from triage.git.command import GitError
from triage.logs.deploy_environments import is_service_production

_MAX_LOCATIONS_PER_FRAME = 3  # of the places that one frame could be
_MAX_DEPLOYS = 50


class ErrorLookup:
    """Lazily computed evidence for one error. A failed lookup is recorded in `gaps` and does not stop the others."""

    def __init__(self, group: Group, code_index: CodeIndex, deployed_commit: str | None) -> None:
        self.group = group
        self._deployed_commit = deployed_commit  # if the error's source reports it
        self.gaps: list[str] = []  # reported, so that missing data is not read as a negative result
        self._checkout = code_index
        self._external_repository = code_index.find_external_repository(group.service)

    def try_read[T](self, subject: str, read: Callable[[], T]) -> T | None:
        """Return `read()`. If it fails, record a gap for `subject` and return None."""
        try:
            return read()
        except DeadlineError:
            raise
        except TriageError as error:
            self.gaps.append(to_single_line(self._checkout.redact(f"{subject} could not be read: {error}"), 160))
            return None

    @cached_property
    def history(self) -> History | None:
        """The history of the checkout, if available."""
        history = None if self._external_repository else get_history(self._checkout)
        return history if history and history.mirror.deepen_history() else None

    @cached_property
    def deploys(self) -> Sequence[Deploy]:
        """The deployments to this service's production environment."""
        if self._external_repository:
            return []
        deploys = self.try_read(
            "Deploys", lambda: self._checkout.call_cached(self._checkout.code_host.list_deploys, _MAX_DEPLOYS)
        )
        service_names = self._checkout.list_service_names(self.group.service)
        return [deploy for deploy in deploys or () if is_service_production(deploy.environment, service_names)]

    @cached_property
    def merged_pull_requests(self) -> Sequence[PullRequest]:
        if self._external_repository:
            return []
        host = self._checkout.code_host
        return self.try_read("Merged PRs", lambda: self._checkout.call_cached(host.list_merged_pull_requests)) or []

    @cached_property
    def source(self) -> CodeIndex:
        """The index of the failing release if it is known, otherwise of the checkout."""
        history = self.history
        if history is None:
            return self._checkout
        release = releases.find_first_failing_commit(self.group, self._deployed_commit, self.deploys, history)
        if release is None or release == history.head:
            return self._checkout
        release_index = self.try_read(
            "The release's source", lambda: self._checkout.call_cached(_build_release_index, history, release)
        )
        return release_index or self._checkout

    @cached_property
    def last_failing_commit(self) -> str | None:
        if self.history is None:
            return None
        return releases.find_last_failing_commit(self.group, self._deployed_commit, self.deploys, self.history)

    @cached_property
    def frames(self) -> list[tuple[Frame, list[Location]]]:
        """Each in-app frame, with its candidate locations in `source`."""
        frames = locate.list_in_app_frames(self.group.stack)
        if self._external_repository or not self._checkout.checkout:
            return [(frame, []) for frame in frames]
        find = partial(
            locate.locate_frame, code_index=self.source, service=self.group.service, map_line=self._map_deployed_line
        )
        return [(frame, self.try_read("Source", partial(find, frame)) or []) for frame in frames]

    @property
    def has_located_frames(self) -> bool:
        return any(candidates for _, candidates in self.frames)

    @cached_property
    def candidate_locations(self) -> list[list[Location]]:
        """The candidate locations of each frame, or else of each part of the message."""
        if self._external_repository:
            self.gaps.append(f"Source: this service's code is in another repository, {self._external_repository}.")
            return []
        if not self._checkout.checkout:
            self.gaps.append("Source: there is no checkout.")
            return []
        candidate_locations = [candidates for _, candidates in self.frames if candidates]
        if not candidate_locations:
            candidate_locations = (
                self.try_read("Source", lambda: locate.find_logging_lines(self.group, self.source)) or []
            )
            if self.frames:
                self.gaps.append("Source: no file of this repository matches a frame.")
            elif not candidate_locations:
                self.gaps.append("Source: no line of this repository matches the message.")
        if candidate_locations and len(candidate_locations[0]) > 1:
            self.gaps.append(f"Source: which of {len(candidate_locations[0])} matching locations the error came from.")
        if candidate_locations and not candidate_locations[0][0].is_exact:
            self.gaps.append(
                f"Source: which line of {candidate_locations[0][0].function} threw. The frame's number does not fit."
            )
        return candidate_locations

    @cached_property
    def start_locations(self) -> list[Location]:
        """The locations to show, innermost first."""
        locations: list[Location] = []
        for candidates in self.candidate_locations:
            locations += candidates[:_MAX_LOCATIONS_PER_FRAME]
        return list(dict.fromkeys(locations))

    @cached_property
    def dependencies(self) -> CodeDependencies:
        stack = self.group.stack
        message = " ".join([stack.message, *stack.causes[-1:]]) if stack else self.group.title
        return trace_dependencies(self.start_locations, message, self.source, has_stack=self.has_located_frames)

    def find_suspects(self, limit: int) -> list[Suspect]:
        if self._external_repository:
            return []
        if self.history and (history := get_history(self.source)):
            with suppress(GitError):  # as in a partial clone, which has commits without their files
                return rank_suspects(self.group, self.start_locations, self.dependencies, history, limit)
        self.gaps.append("History: no diffs or blame, only the code host's list of commits.")
        path = self.start_locations[0].path if self.start_locations else None
        commits = self.try_read("History", lambda: self._checkout.list_host_commits(path, self.group.first_seen)) or []
        return [Suspect(commit) for commit in commits[:limit]]

    @cached_property
    def later_commits(self) -> list[Commit]:
        """The commits after the failing release that changed files that the error depends on."""
        paths = sorted({path for path, _ in self.dependencies.lines})
        if not (self.history and self.source.release and paths):
            return []
        return (
            self.try_read("Later commits", partial(self.history.list_commits_since, self.source.release, *paths)) or []
        )

    @property
    def has_changed_since(self) -> bool:
        """True if the failing function has changed since the failing release."""
        if not (self.source.release and self.start_locations):
            return False
        start = self.start_locations[0]
        line_range = get_enclosing_lines(self.source.get_outline(start.path), start.line)
        function = "\n".join(self.source.read_lines(start.path)[line_range.start - 1 : line_range.stop - 1])
        return function not in "\n".join(self._checkout.read_lines(start.path))

    def get_checkout_locations(self) -> list[Location]:
        """Return the unique locations in the checkout, innermost first, or [] if the innermost is not among them."""
        if (
            not self.candidate_locations
            or len(self.candidate_locations[0]) > 1
            or (self.frames and not self.has_located_frames)
        ):
            return []
        checkout_locations = [
            self._map_to_checkout(candidates[0]) for candidates in self.candidate_locations if len(candidates) == 1
        ]
        return list(dict.fromkeys(filter(None, checkout_locations))) if checkout_locations[0] else []

    def get_checkout_stack(self) -> Stack | None:
        """Return the error's stack with the checkout's paths and lines."""
        if self.group.stack is None:
            return None
        located = [
            (frame, list(filter(None, map(self._map_to_checkout, candidates)))) for frame, candidates in self.frames
        ]
        return locate.with_locations(self.group.stack, located)

    def _map_to_checkout(self, location: Location) -> Location | None:
        """Map `location` in the failing release to the checkout."""
        if not self.source.release:
            return location
        frame = Frame(location.path, function=location.function)
        if location.is_exact:
            text = self.source.read_lines(location.path)[location.line - 1]
            frame = Frame(location.path, location.line, location.function, source=text)
        return locate.locate_in_file(
            frame, location.path, self._checkout, partial(self._map_line_to_head, self.source.release)
        )

    def _map_deployed_line(self, path: str, line: int) -> int:
        """Map a deployed `line` to `source`. Without a known release, assume the branch tip at the latest event."""
        if self.source.release or self.last_failing_commit or not self.history:
            return line
        return self._map_line_to_head(self.history.find_tip_at(self.group.last_seen), path, line)

    def _map_line_to_head(self, version: str | None, path: str, line: int) -> int:
        if self.history and version:
            with suppress(GitError):  # `find_suspects` hits the same failure, and reports it
                return self.history.map_line_to_head(version, path, line)
        return line


def _build_release_index(history: History, release: str) -> CodeIndex:
    return history.code_index.with_release(release, history.read_changed_files(release))
