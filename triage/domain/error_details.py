"""Additional data that a source can provide about one error. It is fetched only for investigated errors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from triage.domain.events import Group, Query, Stack


@dataclass(frozen=True, slots=True)
class LoggedRequest:
    """The logged fields of one request, or of one event if the logs have no request IDs."""

    fields: Mapping[str, str]  # such as route, tenant and host; never personal data
    user_key: str | None = None  # equal for all requests of one user; use it only to count users


@dataclass(frozen=True, slots=True)
class ErrorDetails:
    """Redacted details of one error, without personal data. Any field may be empty."""

    event: str = ""  # one event with all of its fields, except the stack trace
    preceding_lines: tuple[str, ...] = ()  # what the same trace or request logged before that event, oldest first
    variables: tuple[str, ...] = ()  # local variables and request data, one line per function or part
    attributes: Mapping[str, str] = field(default_factory=dict)  # such as the route, and the service's issue ID
    failing_requests: tuple[LoggedRequest, ...] = ()  # a sample of the requests with this error
    other_requests: tuple[LoggedRequest, ...] = ()  # a sample of the same service's other traffic
    user_count: int | None = None  # affected users, if the service counts them
    stack: Stack | None = None  # the complete stack, if the sweep read only a part
    commit: str | None = None  # the deployed commit


@runtime_checkable
class DetailedSource(Protocol):
    def fetch_details(self, group: Group, query: Query) -> ErrorDetails:
        """Return details of `group`, from this source's latest `fetch`. Raise `ServiceError` if the request fails."""
