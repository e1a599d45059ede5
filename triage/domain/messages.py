"""The content of a notification."""

from dataclasses import dataclass

from triage.domain.tickets import Severity


@dataclass(frozen=True, slots=True)
class Link:
    label: str
    url: str


@dataclass(frozen=True, slots=True)
class MessageItem:
    title: str
    detail: str = ""  # the root cause, or the failure
    severity: Severity | None = None
    links: tuple[Link, ...] = ()
    slack_channel: str | None = None  # the service's channel, which overrides the run's


@dataclass(frozen=True, slots=True)
class Message:
    """Plain text, redacted but untrusted: a notifier escapes it for its service and truncates it to its limits."""

    headline: str
    items: tuple[MessageItem, ...] = ()
    links: tuple[Link, ...] = ()
