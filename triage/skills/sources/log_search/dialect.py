"""The interface that each log service implements in its own query language."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from triage.domain.events import Query, Record
from triage.domain.log_fields import STACK_FIELDS
from triage.skills.sources.log_search.patterns import FrequentPattern
from triage.skills.sources.queries import get_present_fields, to_millis

PAGE_SIZE = 1000
MAX_BUCKETS = 289  # five-minute count buckets for one day

# A name such as `@x` would need different escaping in each query language.
SEARCHABLE_STACK_FIELDS = tuple(name for name in STACK_FIELDS if not name.startswith("@"))


@dataclass(frozen=True)
class SearchHit:
    """A record, with its fields under the service's own names. An absent field is empty."""

    record: Record
    labels: Mapping[str, str]  # matched exactly
    texts: Mapping[str, str]  # matched by pattern
    tags: Mapping[str, str] = field(default_factory=dict)  # the service's other metadata
    legacy_record: Record | None = None  # without the stack or service that an earlier release did not fetch

    @property
    def millis(self) -> int:
        return to_millis(self.record.time) if self.record.time else 0


@dataclass(frozen=True)
class SearchScope:
    """The entries to read or count. Times are epoch milliseconds, and `end` is exclusive."""

    query: Query
    extra_filter: str  # in the service's query language
    start: int
    end: int
    limit: int = PAGE_SIZE
    excluded_patterns: tuple[FrequentPattern, ...] = ()
    required_pattern: FrequentPattern | None = None
    by_level_only: bool = False  # a dialect may omit entries that match only by search terms
    problems: list[str] = field(default_factory=list)  # a dialect reports a partial response here
    notes: list[str] = field(default_factory=list)  # a dialect explains inexact counts here

    @property
    def bucket_seconds(self) -> int:
        """The duration of a count bucket in seconds, rounded up to whole minutes."""
        minutes = (self.end - self.start) / 60_000
        return 60 * math.ceil(minutes / MAX_BUCKETS)


@dataclass
class EmptyResultCache:
    """The subqueries that returned nothing, which later pages skip. For services with several requests per page."""

    scopes: dict[str, SearchScope] = field(default_factory=dict)  # by subquery name

    def record_empty(self, part: str, scope: SearchScope) -> None:
        """Record that the subquery `part` has no entry in `scope`."""
        if not (
            scope.excluded_patterns or scope.required_pattern or scope.problems or self.is_known_empty(part, scope)
        ):
            self.scopes[part] = scope

    def is_known_empty(self, part: str, scope: SearchScope) -> bool:
        """Return whether `scope` is within an empty scope of the same fetch, which its `notes` list identifies."""
        empty_scope = self.scopes.get(part)
        if not empty_scope or empty_scope.notes is not scope.notes or empty_scope.query != scope.query:
            return False
        return empty_scope.start <= scope.start and scope.end <= empty_scope.end


class Dialect(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def max_exclusion_length(self) -> int:
        """The number of characters that a query may use for exclusions."""

    def fetch_hits(self, scope: SearchScope) -> list[SearchHit]:
        """Return the newest `scope.limit` entries, newest first."""

    def count_hits(self, scope: SearchScope) -> list[tuple[int, int]]:
        """Return the start time and the entry count of each bucket."""


def take_newest(hits: list[SearchHit], limit: int) -> list[SearchHit]:
    """Return the newest `limit` hits, newest first. Hits with equal timestamps keep their order."""
    return sorted(hits, key=lambda hit: hit.record.time or 0, reverse=True)[:limit]


def get_stack_fields(fields: Mapping[str, Any], names: tuple[str, ...] = SEARCHABLE_STACK_FIELDS) -> dict[str, str]:
    """Return the stack fields that are set. If none is, return all as empty, which matches no entry with a stack."""
    return get_present_fields(fields, names) or dict.fromkeys(names, "")
