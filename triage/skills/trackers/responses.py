"""Handles tracker and code host responses, which may be delayed, lost or malformed."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from inspect import isfunction
from itertools import islice
from operator import attrgetter

from triage import retry
from triage.domain.clock import Deadline, from_iso
from triage.domain.reviews import Check
from triage.domain.tickets import PullRequest
from triage.errors import IndeterminateWriteError, ServiceError
from triage.http import SCHEMA_ERRORS, Api, translate_schema_errors
from triage.skills.base import Probe

PAGE_SIZE = 100
MAX_LOG_CHARS = 200_000  # a job stops at its failure, so the tail of its log is kept

# The terminal's colour codes, and the time at the start of a line: "2027-01-04T16:48:36.1234567Z \x1b[31mFAILED".
_LOG_DECORATION = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|^\ufeff?[0-9-]{10}T[0-9:.]+Z ", re.MULTILINE)


def parse_optional_time(text: str | None) -> datetime | None:
    return from_iso(text) if text else None


def iter_attempts(deadline: Deadline, *delays: float) -> Iterator[None]:
    """Yield immediately and after each of `delays`, to poll an eventually consistent resource."""
    yield
    for delay in delays:
        retry.sleep_for(deadline.get_remaining_seconds(delay))
        yield


def translate_method_errors[T](service: str) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that applies `translate_schema_errors` to each public method."""

    def decorate(cls: type[T]) -> type[T]:
        for name, method in vars(cls).items():
            if isfunction(method) and not name.startswith("_"):
                setattr(cls, name, translate_schema_errors(service)(method))
        return cls

    return decorate


def build_probes(service: str, checks: Mapping[str, Callable[[], str]]) -> tuple[Probe, ...]:
    return tuple(Probe(name, translate_schema_errors(service)(run)) for name, run in checks.items())


@contextmanager
def guard_write_response(service: str) -> Iterator[None]:
    """Raise `IndeterminateWriteError` if a write was accepted but its response cannot be parsed."""
    message = f"{service} accepted a write, but its response could not be parsed."
    try:
        yield
    except ServiceError as error:
        if error.status and error.status < 300:
            raise IndeterminateWriteError(message, error.status) from error
        raise
    except SCHEMA_ERRORS as error:
        raise IndeterminateWriteError(message) from error


def select_latest_merged(pull_requests: Iterable[PullRequest], limit: int) -> list[PullRequest]:
    """Return the latest merges in the first page of `pull_requests`. Some hosts cannot sort by merge time."""
    merged = [pull_request for pull_request in islice(pull_requests, PAGE_SIZE) if pull_request.merged_at]
    return sorted(merged, key=attrgetter("merged_at"), reverse=True)[:limit]


def fetch_job_log(api: Api, path: str, check: Check) -> str:
    """Return the tail of a job's log as plain text, or `check.summary` if the log is missing or expired."""
    if not check.job:
        return check.summary
    # redirects to a storage host
    response = replace(api, allow_cross_host_redirects=True).request("GET", path, allow=(404, 410))
    if response.status != 200:
        return check.summary
    log = response.text
    if len(log) > MAX_LOG_CHARS:
        log = log[-MAX_LOG_CHARS:].partition("\n")[2]
    return _LOG_DECORATION.sub("", log)
