"""Reads one source: its main query, then the intervals that are still unread, with a bounded number of fetches."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta

from triage import logs
from triage.domain.events import Query, SourceResult
from triage.domain.intervals import Interval, subtract_intervals
from triage.domain.protocols import Source
from triage.errors import ServiceError
from triage.memory.checkpoints import OVERLAP, ReadPlan, find_missing_deferred
from triage.memory.coverage_claim import CoverageEvidence
from triage.runtime.run_state import SourceRead

MAX_BACKFILL_FETCHES = 6  # per source and sweep
MAX_DEFERRED_FETCHES = 2  # in addition, for the events of deferred groups
MIN_SPLIT_DURATION = timedelta(seconds=2)  # some services accept only whole seconds


def read_source(name: str, source: Source, plan: ReadPlan, query: Query, time_range: Query) -> SourceRead:
    """Fetch `query`, then backfill the unread intervals that `plan` requires. `time_range` is the sweep's own query."""
    query, result = _fetch_main_query(source, plan, query, time_range)
    if result.problems or query.start is None or query.end is None:
        return SourceRead(name, plan.key, query, result, plan, CoverageEvidence(plan.required))
    query_range = Interval(query.start, query.end)
    backfill = _Backfill(source, query, result, subtract_intervals([query_range], result.unread))
    required = plan.required
    is_truncated = bool(result.unread)
    if not query.is_resumed:  # a truncated incremental read is followed by a full scan
        rescanned = subtract_intervals([query_range], [*backfill.fetched, *required]) if plan.is_rescan else []
        required = backfill.read_intervals([*required, *rescanned])
        backfill.read_deferred(plan)
    result = replace(backfill.result, unread=subtract_intervals([query_range], backfill.fetched))
    if not backfill.success_count:
        result.problems = backfill.errors[:1]
    coverage = CoverageEvidence(required, tuple(backfill.fetched), is_truncated)
    return SourceRead(name, plan.key, query, result, plan, coverage)


def _fetch_main_query(source: Source, plan: ReadPlan, query: Query, time_range: Query) -> tuple[Query, SourceResult]:
    """Fetch `query`, or only `time_range` if `query` spans an unread gap and fails, as on a timeout or byte limit."""
    has_gap = time_range.start and any(interval.start + OVERLAP < time_range.start for interval in plan.required)
    if has_gap and query != time_range:
        with suppress(ServiceError):
            result = source.fetch(query)
            if not result.problems:
                return query, result
        query = time_range
    return query, source.fetch(query)


@dataclass
class _Backfill:
    source: Source
    query: Query
    result: SourceResult
    fetched: list[Interval]
    errors: list[str] = field(default_factory=list)
    success_count: int = 0

    def read_intervals(self, required: Sequence[Interval]) -> tuple[Interval, ...]:
        """Fetch `required`, oldest first, since those expire first. Return the unread intervals, already split."""
        pending = subtract_intervals(required, self.fetched)
        # A fetch of the whole query range would only repeat the main query.
        pending = [half for interval in pending for half in self._split_if_repeated(interval)]
        stalled: list[Interval] = []
        for _ in range(MAX_BACKFILL_FETCHES):
            if not pending:
                break
            # An interval that cannot be split may never be readable, so it must not starve the others.
            interval = min(pending, key=lambda candidate: (not _can_split(candidate), candidate))
            pending.remove(interval)
            self._fetch_interval(interval)
            remainder = subtract_intervals([interval], self.fetched)
            if remainder == [interval] and not _can_split(interval):
                stalled.append(interval)
            else:
                pending += [half for part in remainder for half in _split_interval(part)]
        return tuple(sorted(pending + stalled))

    def _split_if_repeated(self, interval: Interval) -> list[Interval]:
        return _split_interval(interval) if interval.end == self.query.end else [interval]

    def read_deferred(self, plan: ReadPlan) -> None:
        """Fetch the groups in `plan.deferred` that a truncated result omitted, so that this sweep can triage them."""
        attempted: list[Interval] = []
        for _ in range(MAX_DEFERRED_FETCHES):
            missing = find_missing_deferred(plan.deferred, self.result.groups, self.fetched).values()
            interval = next((interval for interval in missing if interval not in attempted), None)
            if interval is None:
                return
            attempted.append(interval)
            self._fetch_interval(interval)

    def _fetch_interval(self, interval: Interval) -> None:
        """Merge the groups of `interval` into `result`. A failure, such as a timeout, leaves `interval` unread."""
        query = replace(self.query, start=interval.start, end=interval.end, is_backfill=True)
        try:
            part = self.source.fetch(query)
        except ServiceError as error:
            self.errors.append(str(error))
            return
        self.errors += part.problems
        if not part.problems:
            self.success_count += 1
            self.fetched += subtract_intervals([interval], part.unread)
        self.result = _merge_results(self.result, part)


def _can_split(interval: Interval) -> bool:
    return interval.end - interval.start >= MIN_SPLIT_DURATION


def _split_interval(interval: Interval) -> list[Interval]:
    if not _can_split(interval):
        return [interval]
    midpoint = (interval.start + (interval.end - interval.start) / 2).replace(microsecond=0)
    return [Interval(interval.start, midpoint), Interval(midpoint, interval.end)]


def _merge_results(result: SourceResult, part: SourceResult) -> SourceResult:
    """Merge `part` into `result`. Their events may overlap, so each group keeps its larger count as a lower bound."""
    groups = logs.merge_groups([*result.groups, *part.groups])
    for group in groups:
        group.sampled = True
    return replace(
        result,
        groups=groups,
        lines=result.lines + part.lines,
        events=sum(group.count for group in groups),
        notes=list(dict.fromkeys([*result.notes, *part.notes])),
        no_data_reason=None if groups else result.no_data_reason,
    )
