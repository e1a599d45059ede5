"""Production data: the records of a source, their events, and the groups of those events."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any, Literal

from triage.domain.intervals import Interval

Level = Literal["debug", "info", "warning", "error", "fatal"]
Focus = Literal["errors", "warnings", "all"]
# The filters excluded every event; the source has no logs in the range; its files have not changed for a day.
NoDataReason = Literal["filtered", "empty", "unchanged"]

LOGGED_MESSAGE = "logged message"  # the `exception_type` of a stack that shows where a message was logged


@dataclass(frozen=True, slots=True)
class Frame:
    file: str
    line: int | None = None
    function: str | None = None
    in_app: bool = True
    column: int | None = field(default=None, compare=False)  # 1-based; required for source maps
    source: str | None = field(default=None, compare=False)  # the line of code, where the trace printed it


@dataclass(frozen=True, slots=True)
class Stack:
    """A parsed stack trace. `frames` is ordered innermost first, starting with the deepest cause."""

    exception_type: str
    message: str
    frames: tuple[Frame, ...]
    language: str = ""
    cause_type: str | None = None
    failed_handler: Frame | None = None  # the frame where handling that cause failed
    causes: tuple[str, ...] = field(default=(), compare=False)  # "Type: message" of each cause, the deepest last

    @property
    def frame(self) -> Frame | None:
        """The innermost application frame."""
        return next((frame for frame in self.frames if frame.in_app), None)


@dataclass(frozen=True, slots=True)
class Record:
    """One log entry as a service returns it. `body` is unwrapped and parsed like a line of a file.

    The other fields are the service's metadata. Values in `body` take precedence, except for `service` and `time`.
    """

    body: str | Mapping[str, Any]
    time: datetime | None = None
    service: str | None = None
    level: str | None = None
    environment: str | None = None
    release: str | None = None
    stream: str = ""  # consecutive records of one stream may be the lines of one trace
    count: int = 1  # the number of events that this record represents, if the service aggregated them
    first_seen: datetime | None = None  # of those events; `time` is the last
    # the error's first occurrence, which may be long before the range
    first_seen_ever: datetime | None = None
    # the service name that a previous sweny release derived, used to find its tickets
    former_service: str | None = None
    first_release: str | None = None  # the version that it was first seen in
    stack: Stack | None = None  # when the service has already parsed it
    identity: str | None = None  # an alert's rule and stable labels: fingerprinted instead of the body
    # the service's group ID, such as "sentry:123": an additional fingerprint
    external_id: str | None = None
    url: str | None = None
    closes: str | None = None  # the ID that a PR references to resolve the issue, such as a Sentry short ID


@dataclass(frozen=True, slots=True)
class ServiceInfo:
    """An entry of the service map."""

    name: str
    aliases: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()
    repository: str | None = None
    labels: tuple[str, ...] = ()  # for its tickets
    linear_team: str | None = None
    jira_project: str | None = None
    slack_channel: str | None = None
    # Test settings for this service's fixes. They override the repository's and the options.
    test_image: str | None = None
    setup_command: str | None = None
    build_command: str | None = None
    test_command: str | None = None
    test_env: Mapping[str, str] = field(default_factory=dict, hash=False)
    test_services: tuple[str, ...] = ()

    def match_path(self, path: str) -> str | None:
        """Return the longest of `paths` that matches `path` or one of its parent directories, or None."""
        patterns = [pattern.removeprefix("./").strip("/") for pattern in self.paths]
        for pattern in sorted(patterns, key=len, reverse=True):
            if pattern in ("", "."):
                return "."
            if fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*"):
                return pattern
        return None


@dataclass(frozen=True, slots=True)
class Query:
    """The event filter of a sweep. Sources push down what they can; `triage.logs` applies all of it again."""

    start: datetime | None = None
    end: datetime | None = None
    focus: Focus = "errors"
    services: tuple[str, ...] = ()  # globs; empty matches all
    environment: str | None = None  # None selects production if events have an environment; "*" selects all
    ignore: tuple[str, ...] = ()  # regular expressions
    service_map: tuple[ServiceInfo, ...] = ()
    # `start` is near the end of the previous read, so an empty result is not significant
    is_resumed: bool = False
    is_backfill: bool = False  # reads an interval that this run's previous fetch left unread; `end` is exclusive
    keep_correlated_lines: bool = False  # lines correlated with a trace stay in separate groups, for `sweny why`
    # The read verifies a fix: the time range also applies to files, and resolved or archived issues are included.
    is_verification: bool = False
    # Lists the repository's files, to distinguish in-app frames from library frames. None without a repository.
    repository_files: Callable[[], Collection[str]] | None = field(default=None, compare=False)


@dataclass(slots=True)
class Variant:
    """The events of a group that share a failing source line or, where the trace has none, a masked message."""

    count: int
    sample: str = ""  # one complete event, redacted
    last_seen: datetime | None = None
    # other fingerprints of these events: the source's IDs, or from previous rules
    aliases: tuple[str, ...] = ()


@dataclass(slots=True)
class Group:
    """The events of one error. All of its text is already redacted."""

    fingerprints: tuple[str, ...]  # sorted; the first identifies the group
    title: str
    count: int
    level: Level = "error"
    service: str | None = None
    stack: Stack | None = None
    samples: tuple[str, ...] = ()  # a few complete events, including the trace
    first_seen: datetime | None = None
    last_seen: datetime | None = None
    timeline: dict[int, int] = field(default_factory=dict)  # start of a bucket in epoch seconds -> events
    releases: dict[str, datetime | None] = field(default_factory=dict)  # release -> its latest event
    template: str | None = None  # in fingerprint format; set when several messages were joined
    near: tuple[str, ...] = ()  # candidate templates that this group would match: looked up, never stored
    # legacy keys from other service names or previous rules: looked up, never stored
    former_keys: tuple[str, ...] = ()
    variants: dict[str, Variant] = field(default_factory=dict)  # keyed by a hash in fingerprint format
    sources: tuple[str, ...] = ()
    urls: tuple[str, ...] = ()
    closes: tuple[str, ...] = ()
    first_seen_ever: datetime | None = None  # if a source provides it; `first_seen` is within the range
    first_release: str | None = None
    sampled: bool = False  # `count` is a lower bound
    alert: bool = False  # identified by a rule and its labels, not by a message
    junk: bool = False  # a service's excess singleton messages, collapsed into one group
    members: list[int] = field(default_factory=list)  # each event's first line number, if requested

    @property
    def fingerprint(self) -> str:
        return self.fingerprints[0]

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys under which ticket markers and memory store this group."""
        return (*self.fingerprints, self.template) if self.template else self.fingerprints


@dataclass(slots=True)
class SourceResult:
    """The result of one fetch from one source."""

    groups: list[Group] = field(default_factory=list)
    lines: int = 0
    events: int = 0
    notes: list[str] = field(default_factory=list)  # what was deliberately excluded or sampled
    problems: list[str] = field(default_factory=list)  # what could not be read: these fail the run
    unread: list[Interval] = field(default_factory=list)  # where a limit on queries or issues left events unread
    # the fetch cost grows with the range, so the next sweep may read only new events
    resumable: bool = False
    no_data_reason: NoDataReason | None = None
    content_hash: str = ""  # of log files, to detect that they have stopped changing
