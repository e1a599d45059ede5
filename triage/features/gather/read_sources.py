"""Reads all sources concurrently, back to their checkpoints, and reports their health."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from triage import logs
from triage.domain.claims import InsufficientEvidence
from triage.domain.events import Group, Query
from triage.domain.hashing import compute_digest
from triage.domain.text import pluralize
from triage.errors import ConfigError, TriageError
from triage.features.gather.backfill import read_source
from triage.logs.selection import format_no_data_warning
from triage.memory import checkpoints
from triage.memory.checkpoints import ReadPlan
from triage.memory.coverage_claim import check_range_read
from triage.memory.ticket_index import get_lookup_keys
from triage.memory.transaction import Memory
from triage.runtime.context import RunContext
from triage.runtime.run_state import SourceRead
from triage.runtime.step import StepData
from triage.threads import map_concurrently


class SourceHealth(StepData):
    name: str
    status: Literal["ok", "partial", "failed"]
    events: int = 0
    notes: list[str] = []


class Notice(StepData):
    """A warning that is sent to the team once."""

    key: str
    text: str
    headline: str = "Some logs may have gone unseen"  # for the summary of the run


class SourcesReport(StepData):
    health: list[SourceHealth]
    notices: list[Notice]


def read_sources(run: RunContext, is_idle: Callable[[list[Group]], bool]) -> tuple[list[SourceRead], SourcesReport]:
    """Read every source. Return the successful reads and a report of each source's health.

    Sources that support it are read incrementally. If `is_idle` returns False for the groups, those sources are read
    again with a full scan.
    """
    plans = {name: _plan_source_read(name, run) for name in run.sources}
    results = _fetch_sources(
        {name: plan.incremental_query or plan.full_query for name, plan in plans.items()}, plans, run
    )
    reads = _filter_successful(results)
    resumed_sources = [read.source for read in reads if read.query.is_resumed]
    is_truncated = any(read.query.is_resumed and read.result.unread for read in reads)
    if resumed_sources and (is_truncated or not is_idle(merge_groups(reads))):
        results |= _fetch_sources({name: plans[name].full_query for name in resumed_sources}, plans, run)
        reads = _filter_successful(results)

    failures = {name: result for name, result in results.items() if isinstance(result, TriageError)}
    health = _report_failures(failures, run, all_failed=not reads)
    notices = []
    for read in reads:
        health.append(_report_health(read, run))
        notices += _build_notices(read, run)
        _record_source_recovery(run.ticket_index.memory, read)
    for notice in notices:
        run.log.log_warning(notice.text)
    return reads, SourcesReport(health=health, notices=notices)


def merge_groups(reads: Sequence[SourceRead]) -> list[Group]:
    groups: list[Group] = []
    for read in reads:
        groups += read.result.groups
    return logs.merge_groups(groups)


def _filter_successful(results: Mapping[str, SourceRead | TriageError]) -> list[SourceRead]:
    return [result for result in results.values() if isinstance(result, SourceRead)]


def _plan_source_read(source: str, run: RunContext) -> ReadPlan:
    """Plan the time range to read. A workflow that files nothing, such as a digest, reads only `time-range`."""
    if not run.uses_step("create_issue"):
        return checkpoints.plan_time_range(source, run.query)
    return checkpoints.plan_read(run.ticket_index.memory.document, source, run.query)


def _fetch_sources(
    queries: Mapping[str, Query], plans: Mapping[str, ReadPlan], run: RunContext
) -> dict[str, SourceRead | TriageError]:
    stored_checkpoints = run.ticket_index.memory.document.checkpoints

    def fetch_source(name: str) -> SourceRead | TriageError:
        try:
            read = read_source(name, run.sources[name], plans[name], queries[name], run.query)
        except TriageError as error:
            return error
        for group in read.result.groups:
            group.sources = (name,)
        if checkpoints.has_unchanged_content(stored_checkpoints.get(plans[name].key), read.query, read.result):
            read.result.no_data_reason = "unchanged"
        return read

    return dict(zip(queries, map_concurrently(fetch_source, list(queries)), strict=True))


def _report_failures(failures: Mapping[str, TriageError], run: RunContext, *, all_failed: bool) -> list[SourceHealth]:
    for error in failures.values():
        if isinstance(error, ConfigError):
            raise error
    messages = [f"The source {name} failed. {error}" for name, error in failures.items()]
    if all_failed:
        raise TriageError(" ".join(messages))
    for message in messages:
        run.log.log_error(message)
    return [SourceHealth(name=name, status="failed", notes=[str(error)]) for name, error in failures.items()]


def _report_health(read: SourceRead, run: RunContext) -> SourceHealth:
    result = read.result
    for problem in result.problems:
        run.log.log_error(f"The source {read.source} was not read in full. {problem}")
    notes = result.problems + result.notes
    if read.query.is_resumed:
        notes.append(f"Read from {read.query.start:%Y-%m-%d %H:%M} UTC, since earlier sweeps read the rest.")
    range_check = check_range_read(read.coverage)
    if isinstance(range_check, InsufficientEvidence) and not result.problems:
        hint = "Later sweeps continue there." if run.uses_step("create_issue") else "Shorten `time-range`."
        notes.append(f"The source {read.source} exceeded its query limits: {range_check.reason}. {hint}")
        run.log.log_warning(notes[-1])
    is_partial = result.problems or isinstance(range_check, InsufficientEvidence)
    status: Literal["ok", "partial"] = "partial" if is_partial else "ok"
    return SourceHealth(name=read.source, status=status, events=result.events, notes=notes)


def _build_notices(read: SourceRead, run: RunContext) -> list[Notice]:
    """Build notices for a source with no data, and for deferred errors that have left the lookback window."""
    notices = []
    if read.result.no_data_reason:
        text = format_no_data_warning(read.source, read.result.no_data_reason)
        notices.append(Notice(key=_compute_no_data_key(read), text=text))
    observed_keys: set[str] = set()
    for group in read.result.groups:
        observed_keys.update(get_lookup_keys(group))
    expired_keys = [
        key
        for key in checkpoints.list_expired_deferred(run.ticket_index.memory.document, read.plan, observed_keys)
        if not run.ticket_index.find_by_keys((key,))
    ]
    if expired_keys and not read.result.problems:
        text = (
            f"{pluralize(len(expired_keys), 'error')} in the source {read.source} left the lookback window "
            "while deferred, with no ticket or classification: sweep a longer time-range. "
            f"The first is {expired_keys[0]}."
        )
        notices.append(Notice(key=compute_digest("lost", *expired_keys), text=text))
    return notices


def _record_source_recovery(memory: Memory, read: SourceRead) -> None:
    """Clear the sent "no data" notice once a full scan has data, so that a recurrence is reported."""
    key = _compute_no_data_key(read)
    if key in memory.document.notified_at and not (read.result.no_data_reason or read.query.is_resumed):
        memory.change(lambda document: document.notified_at.pop(key, None))


def _compute_no_data_key(read: SourceRead) -> str:
    return compute_digest("blind", read.key)
