"""Pages through a log service so that a frequent error cannot hide a rare one.

After each full page, the service counts that page's frequent patterns and excludes them from the next page.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise

from triage.domain.events import Record
from triage.domain.intervals import Interval
from triage.errors import ServiceError
from triage.http import UNAVAILABLE_STATUSES
from triage.skills.sources.log_search.dialect import PAGE_SIZE, Dialect, SearchHit, SearchScope, take_newest
from triage.skills.sources.log_search.error_filters import FRAME_LINE
from triage.skills.sources.log_search.frequent_patterns import find_frequent_patterns, mask_numbers
from triage.skills.sources.log_search.patterns import FrequentPattern
from triage.skills.sources.queries import from_millis, get_level_names

MAX_QUERIES = 16
MAX_LEVEL_ONLY_QUERIES = 2  # extra queries for error-level entries, after MAX_QUERIES is exhausted
MAX_COUNTS_PER_PAGE = 3  # reserves queries for patterns on later pages
FREQUENCY_THRESHOLD = PAGE_SIZE // 20  # entries per page that make a pattern frequent
LINE_FREQUENCY_THRESHOLD = FREQUENCY_THRESHOLD // 10  # the same, for traces stored one line per entry
MIN_SPLIT_TRACE_PAGES = 6  # such lines cannot be counted as events, so read this many pages before excluding any
TRACE_MILLIS = 50  # the maximum duration over which one trace's lines are written


@dataclass
class Pager:
    """Reads one time range, from its end back to its start."""

    dialect: Dialect
    scope: SearchScope  # the part that is still unread
    hits: list[SearchHit] = field(default_factory=list)  # counted patterns are records with a count
    unread: list[Interval] = field(default_factory=list)  # where entries were neither fetched nor counted
    query_count: int = 0
    # services with excluded line-by-line traces
    split_trace_services: set[str | None] = field(default_factory=set)
    refetched_signatures: set[str] = field(default_factory=set)  # of lines whose trace was refetched

    def run(self) -> None:
        """Fill `hits` and `unread`. Add the reason for any sampling to `scope.notes`."""
        last_page = self._read_pages(MAX_QUERIES)
        if not last_page:
            return
        self._record_budget_exhausted(self.scope.start, self.scope.end)
        selected_levels = get_level_names(self.scope.query)
        level_matches = [hit for hit in last_page if (hit.record.level or "").lower() in selected_levels]
        if selected_levels and len(level_matches) < len(last_page) / 2:
            self.scope = replace(self.scope, by_level_only=True)
            self._read_pages(MAX_QUERIES + MAX_LEVEL_ONLY_QUERIES)

    def _read_pages(self, max_queries: int) -> list[SearchHit]:
        """Read pages until the range is complete. If `max_queries` is reached first, return the last page."""
        previous_page: list[SearchHit] = []
        while self.query_count < max_queries:
            page = self._read_page(self.scope)
            if len(page) < PAGE_SIZE:
                self._store_hits(page)
                return []
            previous_scope = self.scope
            self._advance(_drop_oldest_hits(page))
            self._exclude_frequent_patterns(previous_page, page)
            if self.scope == previous_scope:
                self._advance(page)
                self.unread.append(Interval(from_millis(page[0].millis), from_millis(page[0].millis + 1)))
                self._record_note(
                    f"has more than {PAGE_SIZE} entries with one timestamp, so counts come from a sample."
                )
            if self.scope.end <= self.scope.start:
                return []
            previous_page = page
        return previous_page

    def _record_note(self, predicate: str) -> None:
        self.scope.notes.append(f"{self.dialect.name} {predicate}")

    def _record_budget_exhausted(self, start_millis: int, end_millis: int) -> None:
        self.unread.append(Interval(from_millis(start_millis), from_millis(end_millis)))
        self._record_note(f"has more entries than {MAX_QUERIES} queries can read, so counts come from a sample.")

    def _read_page(self, scope: SearchScope) -> list[SearchHit]:
        """Read one page, oldest first."""
        self.query_count += 1
        return take_newest(self.dialect.fetch_hits(scope), PAGE_SIZE)[::-1]

    def _advance(self, hits: list[SearchHit]) -> None:
        """Store `hits`, and move the end of the scope back to the oldest of them."""
        if hits:
            self._store_hits(hits)
            self.scope = replace(self.scope, end=hits[0].millis)

    def _store_hits(self, hits: list[SearchHit]) -> None:
        orphan_lines = []
        for hit in hits:
            if hit.record.service in self.split_trace_services:
                orphan_lines.append(hit)
            else:
                self.hits.append(hit)
        for line in sorted(orphan_lines, key=_is_frame, reverse=True):
            if compute_signature(line) in self.refetched_signatures:
                continue
            if self.query_count >= MAX_QUERIES:
                times = [hit.millis for hit in orphan_lines if compute_signature(hit) not in self.refetched_signatures]
                self._record_budget_exhausted(min(times) - TRACE_MILLIS, max(times) + TRACE_MILLIS)
                return
            trace = self._refetch_trace(line)
            self.refetched_signatures.update(map(compute_signature, [line, *trace]))
            self.hits += trace

    def _refetch_trace(self, line: SearchHit) -> list[SearchHit]:
        """Fetch the complete trace of `line`, since the exclusions removed lines shared with a frequent pattern."""
        scope = replace(
            self.scope, start=line.millis - TRACE_MILLIS, end=line.millis + TRACE_MILLIS, excluded_patterns=()
        )
        stream_hits = [hit for hit in self._read_page(scope) if hit.record.stream == line.record.stream]
        times = sorted({scope.start, line.millis, scope.end, *(hit.millis for hit in stream_hits)})
        _, start = _find_longest_gap([time for time in times if time <= line.millis])
        end, _ = _find_longest_gap([time for time in times if time >= line.millis])
        return [hit for hit in stream_hits if start <= hit.millis <= end]

    def _exclude_frequent_patterns(self, previous_page: list[SearchHit], page: list[SearchHit]) -> None:
        """Exclude the frequent patterns of `page` from later pages, and count them where possible."""
        frame_counts = Counter(hit.record.service for hit in previous_page + page if _is_frame(hit))
        stored_by_line = {service for service, count in frame_counts.items() if count >= FREQUENCY_THRESHOLD}
        count_query_limit = min(self.query_count + MAX_COUNTS_PER_PAGE, MAX_QUERIES - 1)
        # Include the previous page, since a token that was constant there may vary in this one.
        for pattern, sample, count in find_frequent_patterns(
            previous_page + page, LINE_FREQUENCY_THRESHOLD if stored_by_line else FREQUENCY_THRESHOLD
        ):
            exclusions = (*self.scope.excluded_patterns, pattern)
            if (
                pattern in self.scope.excluded_patterns
                or sum(exclusion.size for exclusion in exclusions) > self.dialect.max_exclusion_length
            ):
                continue
            if sample.service in stored_by_line:
                if self.query_count < MIN_SPLIT_TRACE_PAGES:
                    continue
                self.split_trace_services.add(sample.service)
                self._record_note("has too many line-by-line traces to read, so counts come from a sample.")
            elif count >= FREQUENCY_THRESHOLD and self.query_count < count_query_limit:
                self._count_pattern(pattern, sample)
            else:
                continue
            self.scope = replace(self.scope, excluded_patterns=exclusions)

    def _count_pattern(self, pattern: FrequentPattern, sample: Record) -> None:
        """Store one copy of `sample` per time bucket, with the count of `pattern` in that bucket."""
        scope = self.scope
        for start, count in self._fetch_bucket_counts(replace(scope, required_pattern=pattern)):
            first_seen = from_millis(max(start, scope.start))
            last_seen = from_millis(min(start + scope.bucket_seconds * 1000, scope.end) - 1)
            if count:
                aggregate = replace(sample, count=count, first_seen=first_seen, time=last_seen, stream=f"#{start}")
                self.hits.append(SearchHit(aggregate, {}, {}))

    def _fetch_bucket_counts(self, scope: SearchScope) -> list[tuple[int, int]]:
        """Return the service's counts per bucket, or [] if the credential may only search."""
        note = f"{self.dialect.name} denies count queries for this credential, so large counts come from a sample."
        if note in scope.notes:
            return []
        self.query_count += 1
        try:
            return self.dialect.count_hits(scope)
        except ServiceError as error:
            if error.status not in (401, *UNAVAILABLE_STATUSES):
                raise
            scope.notes.append(note)
            return []


def _is_frame(hit: SearchHit) -> bool:
    """Return whether `hit` is a single frame line of a trace."""
    return any(text and "\n" not in text.rstrip() and re.search(FRAME_LINE, text) for text in hit.texts.values())


def compute_signature(hit: SearchHit) -> str:
    """Return a signature that is equal for entries that differ only in their numbers."""
    return " ".join(map(mask_numbers, f"{hit.record.service} {hit.texts}".split()))


def _find_longest_gap(times: list[int]) -> tuple[int, int]:
    """Return the longest gap in `times`, which is the least likely to split a trace stored one line per entry."""
    return max(pairwise(times), key=lambda pair: pair[1] - pair[0])


def _drop_oldest_hits(page: list[SearchHit]) -> list[SearchHit]:
    """Drop the hits before the longest gap in the oldest tenth of a full `page`. The next page includes them."""
    times = sorted({hit.millis for hit in page})
    if len(times) == 1:
        return []
    _, boundary = _find_longest_gap(times[: len(times) // 10 + 2])
    return [hit for hit in page if hit.millis >= boundary]
