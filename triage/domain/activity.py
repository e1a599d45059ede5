"""The log volume of a service in a time range, which shows whether an error's absence is significant."""

from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, runtime_checkable

from triage.domain.events import Query


@dataclass(frozen=True)
class Activity:
    entry_count: int = 0
    last_entry_at: datetime | None = None
    is_error_only: bool = False  # the source has errors and sessions but no logs, so its rate shows nothing
    has_undated_entries: bool = False  # these are not counted, since they could be from any time


@runtime_checkable
class ActivitySource(Protocol):
    """A `Source` that can verify a fix. Alert sources cannot, since they do not show that a service is running."""

    @property
    def can_count_activity(self) -> bool: ...

    def count_activity(self, query: Query, service: str | None) -> Activity:
        """Count the entries of `service`, at any level, in the time range and environment of `query`.

        Raise `ServiceError` if the count is incomplete.
        """
