"""Plans each source's lookback window and stores its checkpoint, so that no event or deferred group is skipped."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import islice

from triage.domain.events import Group, Query, SourceResult
from triage.domain.hashing import compute_digest
from triage.domain.intervals import Interval, subtract_intervals
from triage.memory.coverage_claim import CoverageEvidence, RangeRead, check_range_read
from triage.memory.schema import DeferReason, DeferredGroup, MemoryDocument, SourceCheckpoint
from triage.memory.transaction import Memory

MAX_LOOKBACK = timedelta(days=7)  # beyond the time range
OVERLAP = timedelta(minutes=15)  # with the previous read, to allow for ingestion delay
FULL_SCAN_INTERVAL = timedelta(hours=6)  # for logs whose ingestion delay exceeds OVERLAP
MIN_FULL_SCANS_PER_RANGE = 4  # shortens FULL_SCAN_INTERVAL for a short time range
IDLE_SAVE_INTERVAL = timedelta(minutes=50)  # minimum time between checkpoint saves by idle sweeps
DEFERRED_EVENT_WINDOW = timedelta(hours=1)  # span of a deferred group that stays in the lookback window
MAX_UNCHANGED = timedelta(days=1)  # log files that are unchanged for this long count as having no data
MAX_CHECKPOINT_LAG = timedelta(days=3)  # a checkpoint that lags by this much has filters that are no longer used
MAX_DEFERRED_GROUPS = 1000  # per checkpoint
MAX_UNREAD_INTERVALS = 50  # per checkpoint; newer ones are merged into one
MAX_PREVIOUS_READS = 20  # per checkpoint; older ones are dropped


@dataclass(frozen=True)
class ReadPlan:
    key: str  # of the source's `SourceCheckpoint`
    full_query: Query  # the time range, extended back to unread intervals and deferred groups
    incremental_query: Query | None = None  # starts at the checkpoint; None if a full scan is required
    required: tuple[Interval, ...] = ()  # intervals that no previous sweep has read
    expired: Interval | None = None  # spans the unread intervals that precede the lookback window
    deferred: Mapping[str, Interval] = field(default_factory=dict)  # event intervals by fingerprint, urgent first
    source: str = ""  # the source's name
    is_rescan: bool = False  # intervals that `full_query` leaves unread are required again, for delayed logs


def compute_checkpoint_key(source: str, query: Query) -> str:
    """Return the memory key of the checkpoint of `source`. Each focus, environment and service list has its own."""
    return compute_digest(source, query.focus, query.environment or "", *query.services)


def compute_filter_key(source: str, query: Query) -> str:
    """Hash the filters of `query` that decide whether `source` shows an error."""
    return compute_digest(compute_checkpoint_key(source, query), *sorted(query.ignore))


def has_unchanged_content(checkpoint: SourceCheckpoint | None, query: Query, result: SourceResult) -> bool:
    """Return whether the log files of `result` have been identical for `MAX_UNCHANGED`."""
    if not (checkpoint and checkpoint.content_changed_at and result.content_hash and query.end):
        return False
    is_identical = checkpoint.content_hash == result.content_hash
    return is_identical and query.end - checkpoint.content_changed_at >= MAX_UNCHANGED


def plan_read(document: MemoryDocument, source: str, query: Query) -> ReadPlan:
    """Plan to read the range of `query`, extended back to the unread intervals and deferred groups of `source`."""
    key = compute_checkpoint_key(source, query)
    checkpoint = document.checkpoints.get(key) or _inherit_checkpoint(document, source, query)
    if checkpoint is None or query.start is None or query.end is None:
        return plan_time_range(source, query)
    scanned_until = checkpoint.scanned_until or checkpoint.until
    time_range = query.end - query.start
    starts = [query.start]
    starts += [deferred.events_from for deferred in checkpoint.deferred_groups.values()]
    if scanned_until:
        starts.append(scanned_until - OVERLAP)
    if checkpoint.resumable and checkpoint.full_scan_at:
        starts.append(checkpoint.full_scan_at - time_range)  # or two full scans could both miss a delayed log
    scan_period = min(FULL_SCAN_INTERVAL, time_range / MIN_FULL_SCANS_PER_RANGE)
    rescanned_at = checkpoint.rescanned_at or query.start
    is_rescan = not checkpoint.unread and query.end - rescanned_at >= scan_period
    if is_rescan and checkpoint.is_truncated:
        starts.append(rescanned_at - time_range)
    earliest_start = query.start - MAX_LOOKBACK
    full_query = replace(query, start=max(earliest_start, min(starts)))
    required = _list_required_intervals(checkpoint, Interval(query.start, query.end))
    plan = ReadPlan(
        key,
        full_query,
        required=tuple(
            Interval(max(interval.start, earliest_start), interval.end)
            for interval in required
            if interval.end > earliest_start
        ),
        expired=_find_expired_interval(checkpoint, earliest_start, _list_covered_intervals(document, source, query)),
        deferred=_locate_deferred_events(checkpoint, Interval(earliest_start, query.end)),
        source=source,
        is_rescan=is_rescan,
    )
    if plan.expired or checkpoint.unread or checkpoint.deferred_groups:
        return plan
    # Between rescans, an incremental query avoids the truncation and its backfill fetches.
    can_resume = not is_rescan if checkpoint.is_truncated else checkpoint.resumable
    if not (can_resume and checkpoint.until and checkpoint.full_scan_at):
        return plan
    next_full_scan = checkpoint.full_scan_at + scan_period
    if not checkpoint.full_scan_at <= query.end < next_full_scan or (
        checkpoint.since and query.start < checkpoint.since
    ):
        return plan
    incremental_query = replace(query, start=checkpoint.until - OVERLAP, is_resumed=True)
    return replace(plan, incremental_query=incremental_query)


def _inherit_checkpoint(document: MemoryDocument, source: str, query: Query) -> SourceCheckpoint | None:
    """Return a checkpoint for new filters, if the previous ones left events unread or deferred before `query.start`."""
    checkpoints = [item for item in document.checkpoints.values() if item.source == compute_digest(source)]
    ends = [(item, end) for item in checkpoints if (end := item.scanned_until or item.until)]
    if not (ends and query.start):
        return None
    latest_end = max(end for _, end in ends)
    starts = []
    for checkpoint, end in ends:
        if latest_end - end < MAX_CHECKPOINT_LAG:
            starts.append(checkpoint.until or end)
            starts += [
                max(item.events_from, query.start - MAX_LOOKBACK) for item in checkpoint.deferred_groups.values()
            ]
    return SourceCheckpoint(until=min(starts)) if min(starts) < query.start else None


def plan_time_range(source: str, query: Query) -> ReadPlan:
    """Plan to read exactly the range of `query`, regardless of previous sweeps."""
    required = (Interval(query.start, query.end),) if query.start and query.end else ()
    return ReadPlan(compute_checkpoint_key(source, query), query, required=required, source=source)


def _list_required_intervals(checkpoint: SourceCheckpoint, time_range: Interval) -> list[Interval]:
    """List the intervals after `checkpoint`, those it has as unread, and any part of `time_range` before its start."""
    scanned_until = checkpoint.scanned_until or checkpoint.until
    new_interval = Interval(scanned_until - OVERLAP, time_range.end) if scanned_until else time_range
    unread = [Interval(*bounds) for bounds in checkpoint.unread]
    older_interval = Interval(time_range.start, checkpoint.since or time_range.start)
    return sorted(unread + subtract_intervals([older_interval, new_interval], unread))


def _compute_scope_hash(source: str, query: Query) -> str:
    """Hash every part of the checkpoint key except `query.services`."""
    return compute_checkpoint_key(source, replace(query, services=()))


def _hash_services(query: Query) -> set[str]:
    return {compute_digest(service) for service in query.services}


def _list_covered_intervals(document: MemoryDocument, source: str, query: Query) -> list[Interval]:
    """List the intervals of `source` that were read with the filters of `query`, or with a superset of its services."""
    scope_hash = _compute_scope_hash(source, query)
    service_hashes = _hash_services(query)
    intervals = []
    for checkpoint in document.checkpoints.values():
        has_all_services = not checkpoint.service_hashes
        has_query_services = bool(service_hashes) and service_hashes.issubset(checkpoint.service_hashes)
        if checkpoint.scope_hash == scope_hash and (has_all_services or has_query_services):
            intervals += _list_read_intervals(checkpoint)
    return intervals


def _list_read_intervals(checkpoint: SourceCheckpoint) -> list[Interval]:
    """List the intervals that `checkpoint` records as read. Without `since`, the start of its reads is unknown."""
    intervals = [Interval(*bounds) for bounds in checkpoint.previous_reads]
    if checkpoint.since and (scanned_until := checkpoint.scanned_until or checkpoint.until):
        intervals.append(Interval(checkpoint.since, scanned_until))
    return subtract_intervals(intervals, [Interval(*bounds) for bounds in checkpoint.unread])


def _find_expired_interval(
    checkpoint: SourceCheckpoint, earliest_start: datetime, covered: Sequence[Interval]
) -> Interval | None:
    """Return the span of the unread intervals of `checkpoint` before `earliest_start` that are outside `covered`."""
    unread = [Interval(*bounds) for bounds in checkpoint.unread]
    if scanned_until := checkpoint.scanned_until or checkpoint.until:
        unread.append(Interval(scanned_until, earliest_start))
    expired = [interval for interval in subtract_intervals(unread, covered) if interval.start < earliest_start]
    return Interval(expired[0].start, min(expired[-1].end, earliest_start)) if expired else None


def _locate_deferred_events(checkpoint: SourceCheckpoint, lookback: Interval) -> dict[str, Interval]:
    """Return an interval for each deferred group that ends at one of its events, where paging starts."""
    intervals = {}
    by_urgency = sorted(
        checkpoint.deferred_groups.items(), key=lambda item: item[1].reason in ("backlog", "backing_off")
    )
    for fingerprint, deferred in by_urgency:
        event_at = deferred.event_at or deferred.events_from + 2 * DEFERRED_EVENT_WINDOW
        if deferred.events_from >= lookback.start:
            intervals[fingerprint] = Interval(deferred.events_from, min(event_at + timedelta(seconds=1), lookback.end))
    return intervals


def find_missing_deferred(
    deferred: Mapping[str, Interval], groups: Iterable[Group], fetched: Sequence[Interval]
) -> dict[str, Interval]:
    """Return the `deferred` groups that are not in `groups`, and may have events outside `fetched`."""
    seen_keys = {key for group in groups for key in (*group.keys, *group.former_keys)}
    return {
        fingerprint: interval
        for fingerprint, interval in deferred.items()
        if fingerprint not in seen_keys and subtract_intervals([interval], fetched)
    }


def list_expired_deferred(document: MemoryDocument, plan: ReadPlan, fetched_keys: Collection[str]) -> list[str]:
    """List the keys of deferred groups whose events precede the lookback window, except for `fetched_keys`."""
    checkpoint = document.checkpoints.get(plan.key)
    if checkpoint is None or plan.full_query.start is None:
        return []
    return [
        key
        for key, deferred in checkpoint.deferred_groups.items()
        if deferred.events_from < plan.full_query.start and key not in fetched_keys
    ]


def record_read(
    memory: Memory,
    plan: ReadPlan,
    query: Query,
    result: SourceResult,
    coverage: CoverageEvidence,
    deferred_groups: Sequence[tuple[Group, DeferReason]],
) -> None:
    """Advance the checkpoint as far as `coverage` allows. Store `deferred_groups`, and retain unfetched ones."""
    missing_keys = find_missing_deferred(plan.deferred, result.groups, coverage.fetched)
    dated_entries = []
    for group, reason in deferred_groups:
        if start := _get_deferred_window_start(group):
            dated_entries.append(
                (group.fingerprint, DeferredGroup(reason=reason, events_from=start, event_at=group.last_seen))
            )
    dated_entries.sort(key=lambda pair: pair[1].events_from)
    still_deferred = dict(dated_entries[:MAX_DEFERRED_GROUPS])

    def apply(document: MemoryDocument) -> None:
        checkpoint = document.checkpoints.setdefault(plan.key, SourceCheckpoint())
        checkpoint.source = compute_digest(plan.source)
        checkpoint.scope_hash = _compute_scope_hash(plan.source, query)
        checkpoint.service_hashes = sorted(_hash_services(query))
        checkpoint.resumable = result.resumable
        if result.problems:
            # A partial read may have omitted groups that are still deferred.
            merged_entries = checkpoint.deferred_groups | still_deferred
            checkpoint.deferred_groups = dict(islice(merged_entries.items(), MAX_DEFERRED_GROUPS))
            return
        retained = {key: deferred for key, deferred in checkpoint.deferred_groups.items() if key in missing_keys}
        for key, deferred in still_deferred.items():
            retained[key] = _choose_deferred_entry(checkpoint.deferred_groups.get(key), deferred)
        checkpoint.deferred_groups = dict(islice(retained.items(), MAX_DEFERRED_GROUPS))
        _advance_checkpoint(checkpoint, plan, query, coverage)
        if not query.is_resumed:
            checkpoint.full_scan_at = query.end
            checkpoint.is_truncated = coverage.is_truncated
            if plan.is_rescan or not (coverage.is_truncated and checkpoint.rescanned_at):
                checkpoint.rescanned_at = query.end
            checkpoint.has_no_data = result.no_data_reason in ("empty", "unchanged")
        if checkpoint.content_hash != result.content_hash:
            checkpoint.content_hash = result.content_hash
            checkpoint.content_changed_at = query.end

    memory.change(apply)


def _choose_deferred_entry(previous: DeferredGroup | None, current: DeferredGroup) -> DeferredGroup:
    """Keep `previous` if only `event_at` differs, so that an ongoing error does not change memory at every sweep."""
    is_equivalent = previous and (previous.reason, previous.events_from) == (current.reason, current.events_from)
    return previous if previous and is_equivalent else current


def _advance_checkpoint(checkpoint: SourceCheckpoint, plan: ReadPlan, query: Query, coverage: CoverageEvidence) -> None:
    if plan.expired:
        # These intervals still cover queries with fewer services after `since` has moved past them.
        previous_reads = _list_read_intervals(checkpoint)[-MAX_PREVIOUS_READS:]
        checkpoint.previous_reads = [(interval.start, interval.end) for interval in previous_reads]
        checkpoint.since = plan.expired.end
    elif plan.required and (checkpoint.since or not checkpoint.until):
        checkpoint.since = min(plan.required[0].start, checkpoint.since or plan.required[0].start)
    if isinstance(check_range_read(coverage), RangeRead):
        checkpoint.until = query.end
        checkpoint.unread = []
        checkpoint.scanned_until = None
        return
    unread = [(interval.start, interval.end) for interval in coverage.unread]
    if excess := unread[MAX_UNREAD_INTERVALS - 1 :]:
        unread[MAX_UNREAD_INTERVALS - 1 :] = [(excess[0][0], excess[-1][1])]
    checkpoint.until = unread[0][0]
    checkpoint.unread = unread
    checkpoint.scanned_until = query.end


def should_save_checkpoint(document: MemoryDocument, key: str, query: Query) -> bool:
    """Return whether an idle sweep should save the checkpoint `key`. A stale one only widens the next query."""
    checkpoint = document.checkpoints.get(key)
    if (
        checkpoint is None
        or checkpoint.until is None
        or query.end is None
        or checkpoint.deferred_groups
        or checkpoint.unread
    ):
        return True
    if (checkpoint.resumable or checkpoint.is_truncated) and not query.is_resumed:
        return True
    return abs(query.end - checkpoint.until) >= IDLE_SAVE_INTERVAL


def get_read_until(document: MemoryDocument, keys: Collection[str]) -> datetime | None:
    """Return the earliest `until` of the checkpoints `keys`, or the latest of all checkpoints if `keys` is empty."""
    ends = {key: checkpoint.until for key, checkpoint in document.checkpoints.items() if checkpoint.until}
    if not keys:
        return max(ends.values(), default=None)
    return min((ends[key] for key in keys if key in ends), default=None)


def get_verdict_checkpoint(
    document: MemoryDocument, error_keys: Collection[str], run_keys: Collection[str]
) -> datetime | None:
    """Return the time up to which the checkpoints `run_keys` cover an error that was observed under `error_keys`.

    Return None if only another job's filters match the error, unless that job lags by `MAX_CHECKPOINT_LAG`.
    """
    if shared_keys := set(run_keys).intersection(error_keys):
        return get_read_until(document, shared_keys)
    run_ends = [end for key in run_keys if (end := get_read_until(document, [key]))]
    other_checkpoints = [document.checkpoints[key] for key in error_keys if key in document.checkpoints]
    other_ends = [end for other in other_checkpoints if (end := other.scanned_until or other.until)]
    if not run_ends or any(max(run_ends) - end < MAX_CHECKPOINT_LAG for end in other_ends):
        return None
    return max(run_ends)


def _get_deferred_window_start(group: Group) -> datetime | None:
    """Return the time from which the events of the deferred `group` stay in the lookback window.

    It is rounded down to the hour, so that an ongoing error does not change memory at every sweep.
    """
    if group.last_seen is None:
        return None
    return (group.last_seen - DEFERRED_EVENT_WINDOW).replace(minute=0, second=0, microsecond=0)
