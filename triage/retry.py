"""The retry policy shared by HTTP requests, vendor SDKs, model requests and email."""

import random
import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from triage.domain.clock import Deadline
from triage.errors import DeadlineError, IndeterminateWriteError, ServiceError

MAX_ATTEMPTS = 4
INITIAL_BACKOFF_SECONDS = 0.25  # doubles after each failure
MAX_BACKOFF_SECONDS = 30.0
MAX_JITTER_FACTOR = 1.5  # randomizes delays, so that runs which failed together do not retry together


class TransientError(Exception):
    """Raised by an attempt that may succeed on retry. `failure` is raised if every attempt fails."""

    def __init__(self, failure: ServiceError, *, maybe_applied: bool, retry_after: float | None = None) -> None:
        super().__init__(str(failure))
        self.failure = failure
        self.maybe_applied = maybe_applied  # the service may have processed the request despite the error
        self.retry_after = retry_after  # the delay in seconds that the service requested


def retry[T](
    attempt: Callable[[], T], service: str, deadline: Deadline, *, repeatable: bool, max_attempts: int = MAX_ATTEMPTS
) -> T:
    """Call `attempt` until it returns, with a delay after each `TransientError`.

    If the request is not `repeatable` and may have been applied, raise `IndeterminateWriteError` instead of retrying.
    """
    failure_count = 0
    while True:
        deadline.get_remaining_seconds()
        try:
            return attempt()
        except TransientError as error:
            failure, requested_delay = error.failure, error.retry_after
            if error.maybe_applied and not repeatable:
                raise IndeterminateWriteError(str(failure), failure.status, failure.detail) from None
        failure_count += 1
        if failure_count == max_attempts:
            raise failure
        seconds = requested_delay or _compute_backoff(failure_count)
        if seconds >= deadline.get_remaining_seconds():
            raise DeadlineError(
                f"{service} requires a delay of {seconds:.0f} s, which exceeds the run's `timeout`. {failure}"
            )
        sleep_for(seconds)


def sleep_for(seconds: float) -> None:
    """Sleep for `seconds`. Every delay between requests to a service uses this function."""
    time.sleep(seconds)


def get_backoff_delay(failure_count: int, delays: Sequence[timedelta]) -> timedelta:
    """Return the delay before a later run retries after `failure_count` failures. The last of `delays` repeats."""
    return delays[min(failure_count, len(delays)) - 1]


def _compute_backoff(failure_count: int) -> float:
    seconds = min(INITIAL_BACKOFF_SECONDS * 2.0 ** (failure_count - 1), MAX_BACKOFF_SECONDS)
    return seconds * random.uniform(1, MAX_JITTER_FACTOR)
