"""The write requests that a node can make, and their results."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Literal, Protocol

from triage.cases.transitions import CaseEvent
from triage.domain.hashing import compute_digest
from triage.domain.tickets import Severity
from triage.domain.tools import Json
from triage.memory.schema import Case, Fix, NotificationKind
from triage.outputs import markdown
from triage.outputs.pull_request_body import ProofRecord
from triage.redact import Redactor

MAX_BODY_LENGTH = 14_000  # leaves room for the largest marker within Jira's 32,767, the smallest limit
MAX_TITLE_LENGTH = 200
_NOUNS = {
    "issue": "issue",
    "comment": "comment on",
    "issue_state": "reopening of",
    "pr": "PR",
    "pr_update": "update of",
}


class Request(Protocol):
    """A write that a node requests. Its `type` selects the cap and the writer."""

    type: ClassVar[str]


@dataclass(frozen=True)
class Occurrence:
    """The events that a ticket or comment reports, so that they are not reported twice."""

    count: int
    last_seen: datetime | None


@dataclass(frozen=True)
class IssueRequest:
    type: ClassVar[str] = "issue"
    title: str
    body: str
    keys: tuple[str, ...] = ()
    severity: Severity | None = None
    labels: tuple[str, ...] = ()
    incident: bool = False
    service: str | None = None  # its name in the service map, which may route the ticket
    paths: tuple[str, ...] = ()  # the faulty files, whose owners get the ticket
    occurrence: Occurrence | None = None
    case: Case | None = field(default=None, repr=False)  # the new ticket's initial case


@dataclass(frozen=True)
class BodyReplacement:
    """A passage of a ticket's body, from the start of a line, and the Markdown that replaces it."""

    old: str
    new: str


@dataclass(frozen=True)
class CommentRequest:
    type: ClassVar[str] = "comment"
    ticket: str
    body: str
    keys: tuple[str, ...] = ()  # if set, the comment is a +1 and links these keys to the ticket
    occurrence: Occurrence | None = None
    unlink: bool = False
    reports_reopening: bool = False
    idempotency_key: str = ""  # the comment is posted once per key, whatever its text
    events: tuple[CaseEvent, ...] = ()  # applied to the case after the comment is posted
    notification: NotificationKind | None = None  # enqueued after the comment is posted
    replacements: tuple[BodyReplacement, ...] = ()  # applied too, if sweny filed the ticket


@dataclass(frozen=True)
class ReopenRequest:
    type: ClassVar[str] = "issue_state"
    ticket: str
    recurred: bool = False  # sweny observed the error after its fix, so the grace period does not apply
    job_keys: tuple[str, ...] = ()  # of the job that observed it, whose notifiers report the reopening


@dataclass(frozen=True)
class PullRequestRequest:
    type: ClassVar[str] = "pr"
    title: str
    body: str
    ticket: str | None = None
    closes: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    risks: tuple[str, ...] = ()  # reasons against auto-merge that the diff does not show
    collapsed_body: str = ""  # Markdown for a collapsed section
    record: ProofRecord | None = None
    pushed_fix: Fix | None = None  # a previous run's branch, used instead of this run's change
    title_prefix: str = ""  # goes before the ticket's id


TicketRequest = IssueRequest | CommentRequest | ReopenRequest


INTERNAL_FIELDS = ("is_notified", "notification_ticket")  # of `WriteResult`, omitted from its JSON


@dataclass
class WriteResult:
    node: str
    type: str
    status: Literal["filed", "staged", "refused", "failed"] = "failed"
    identifier: str = ""
    url: str = ""
    title: str = ""
    reason: str = ""
    fingerprints: tuple[str, ...] = ()
    body: str = ""  # with `diff`, the preview of a staged write
    diff: str = ""
    branch: str = ""
    draft: bool = False
    owners: list[str] = field(default_factory=list)  # those who are assigned, asked for a review or mentioned
    is_notified: bool = False  # the team has been notified
    notification_ticket: str = ""  # the ticket whose case has the pending notification

    @property
    def succeeded(self) -> bool:
        return self.status in ("filed", "staged")

    @property
    def noun(self) -> str:
        return "draft PR" if self.draft else _NOUNS[self.type]

    def matches_finding(self, fingerprints: Collection[str], title: str) -> bool:
        """Return whether this is the issue of a finding. An agent node's issue may match only by `title`."""
        keys = {*fingerprints, compute_title_key(title)}
        return self.type == "issue" and not keys.isdisjoint(self.fingerprints)

    def describe(self) -> str:
        subject = " ".join(filter(None, (self.noun, self.identifier)))
        return " ".join(filter(None, (f"{self.status.capitalize()} {subject}:", self.title, self.reason))).rstrip(":")

    def as_json(self) -> Json:
        required_fields = ("identifier", "url")
        fields = asdict(self) | {"fingerprints": list(self.fingerprints)}
        return {
            name: value
            for name, value in fields.items()
            if (value or name in required_fields) and name not in INTERNAL_FIELDS
        }


# Executes one request, and records the outcome in the result.
type WriteFunction = Callable[[Any, WriteResult], None]


def compute_title_key(title: str) -> str:
    """Return the key that substitutes for the fingerprints of an issue that has none."""
    return compute_digest("title", " ".join(title.casefold().split()))


@dataclass(frozen=True)
class TextSanitizer:
    """Redacts, sanitizes and truncates text before it is published."""

    redact: Redactor
    hosts: Collection[str]

    def sanitize_title(self, text: str) -> str:
        return markdown.sanitize_title(self.redact(text), MAX_TITLE_LENGTH)

    def sanitize_body(self, text: str) -> str:
        return markdown.truncate_markdown(
            markdown.sanitize_markdown(self.redact(text), self.hosts), MAX_BODY_LENGTH
        ).rstrip()
