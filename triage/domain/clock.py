"""UTC timestamps and the run's deadline."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from triage.errors import DeadlineError

_clock_offset = timedelta(0)


def now() -> datetime:
    return datetime.now(UTC) - _clock_offset


@contextmanager
def rewind_clock(offset: timedelta) -> Iterator[None]:
    """Subtract `offset` from `now()` inside the block, so that the demo can simulate several days."""
    global _clock_offset
    _clock_offset = offset
    try:
        yield
    finally:
        _clock_offset = timedelta(0)


def as_utc(timestamp: datetime) -> datetime:
    """Convert `timestamp` to UTC. A naive one is read as UTC, so that results do not depend on the machine."""
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def from_iso(text: str) -> datetime:
    return as_utc(datetime.fromisoformat(text))


def to_iso(timestamp: datetime) -> str:
    return as_utc(timestamp).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_minute(timestamp: datetime) -> str:
    return f"{as_utc(timestamp):%Y-%m-%d %H:%M} UTC"


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self._expires_at = time.monotonic() + seconds

    def reset(self, seconds: float) -> None:
        """Move the deadline to `seconds` from now, so that a timed-out run can still save and notify."""
        self._expires_at = time.monotonic() + seconds

    def get_remaining_seconds(self, max_seconds: float = math.inf) -> float:
        """Return the remaining seconds, capped at `max_seconds`, for use as a timeout.

        Raise `DeadlineError` if the deadline has passed.
        """
        remaining_seconds = self._expires_at - time.monotonic()
        if remaining_seconds <= 0:
            raise DeadlineError("The run reached its time limit: raise `timeout` if it needs longer.")
        return min(remaining_seconds, max_seconds)
