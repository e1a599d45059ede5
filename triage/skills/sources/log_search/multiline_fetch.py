"""Completes traces that are stored one line per entry, for services that are searched by terms.

A line such as `main.main()` contains no search term, so all of a stream's entries around the matched lines are fetched.
One page covers many traces of a low-volume service. For a high-volume one it covers a single trace, whose missing lines
are then copied to the traces with the same matched lines.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, replace

from triage.domain.error_keywords import ERROR_LEVELS
from triage.skills.sources.log_search.dialect import PAGE_SIZE, Dialect, SearchHit, SearchScope, take_newest
from triage.skills.sources.log_search.paging import TRACE_MILLIS, compute_signature
lazy from triage.logs.parsing.formats import parse_body
lazy from triage.logs.parsing.line_kinds import LineRole, classify_line
lazy from triage.logs.parsing.log_line import LogLine

MAX_CONTEXT_QUERIES = 6
MAX_SERVICES_PER_QUERY = 50


@dataclass(eq=False)
class _Burst:
    """Consecutive matched entries of one stream that include part of a trace."""

    matched_hits: list[SearchHit]
    all_hits: list[SearchHit] | None = None  # the stream's entries in this period, once fetched

    @property
    def start(self) -> int:
        return self.matched_hits[0].millis - TRACE_MILLIS // 2

    @property
    def end(self) -> int:
        """The exclusive end time. Two bursts of a stream never overlap."""
        return self.matched_hits[-1].millis + TRACE_MILLIS // 2

    @property
    def signature(self) -> tuple[str, ...]:
        return tuple(map(compute_signature, self.matched_hits))


def complete_traces(hits: list[SearchHit], dialect: Dialect, scope: SearchScope) -> list[SearchHit]:
    """Return `hits` with the missing lines of their traces added."""
    bursts = _find_bursts(hits)
    by_signature = defaultdict(list)
    for burst in bursts:
        by_signature[burst.signature].append(burst)
    _fetch_surrounding_lines(list(by_signature.values()), dialect, scope)
    in_bursts = {id(hit) for burst in bursts for hit in burst.matched_hits}
    completed = [hit for hit in hits if id(hit) not in in_bursts]
    for similar_bursts in by_signature.values():
        reference = next((burst for burst in similar_bursts if burst.all_hits), None)
        for burst in similar_bursts:
            completed += burst.all_hits or _fill_from_reference(burst, reference)
    return completed


def _find_bursts(hits: list[SearchHit]) -> list[_Burst]:
    """Return the bursts in `hits`, newest first."""
    runs: list[list[SearchHit]] = []
    latest_runs: dict[str, list[SearchHit]] = {}  # by stream
    for hit in sorted(hits, key=lambda hit: hit.millis):
        run = latest_runs.get(hit.record.stream)
        if not run or hit.millis - run[-1].millis > TRACE_MILLIS:
            run = latest_runs[hit.record.stream] = []
            runs.append(run)
        run.append(hit)
    return [_Burst(run) for run in reversed(runs) if any(map(_is_trace_line, run))]


def _is_trace_line(hit: SearchHit) -> bool:
    """Return whether `hit` is one line of a trace and matched by terms. At an error level, all lines match."""

    if hit.record.first_seen or (hit.record.level or "").lower() in ERROR_LEVELS:
        return False
    for log_line in parse_body(hit.record.body, LogLine()):
        is_one_line = not log_line.trace and not log_line.stack and "\n" not in log_line.message.strip()
        if is_one_line and classify_line(log_line) not in (LineRole.PLAIN, LineRole.BLANK):
            return True
    return False


def _fetch_surrounding_lines(burst_groups: list[list[_Burst]], dialect: Dialect, scope: SearchScope) -> None:
    """Complete bursts within the query budget: one per signature first, then more while a page covers several."""
    unread = [burst for similar_bursts in burst_groups for burst in similar_bursts]
    untried = list(burst_groups)
    for _ in range(MAX_CONTEXT_QUERIES):
        if not unread:
            return
        target = untried[0][0] if untried else max(unread, key=lambda burst: burst.end)
        covered = _read_page([burst for burst in unread if burst.end <= target.end], dialect, scope) | {target}
        unread = [burst for burst in unread if burst not in covered]
        untried = [similar_bursts for similar_bursts in untried if covered.isdisjoint(similar_bursts)]
        if not untried and len(covered) == 1:
            return
    if untried:
        scope.notes.append(f"{dialect.name} stores many traces line by line, so some stacks may be partial.")


def _read_page(bursts: list[_Burst], dialect: Dialect, scope: SearchScope) -> set[_Burst]:
    """Read one page back from the newest of `bursts`, and return those that it covers completely."""
    services = tuple({burst.matched_hits[0].record.service or "*": None for burst in bursts})
    if len(services) > MAX_SERVICES_PER_QUERY:
        services = scope.query.services
    any_level = replace(scope.query, focus="all", services=services)
    start, end = min(burst.start for burst in bursts), max(burst.end for burst in bursts)
    page = take_newest(dialect.fetch_hits(replace(scope, query=any_level, start=start, end=end)), PAGE_SIZE)[::-1]
    streams = defaultdict(list)
    for hit in page:
        streams[hit.record.stream].append(hit)
    covered = {burst for burst in bursts if len(page) < PAGE_SIZE or burst.start > page[0].millis}
    for burst in covered:
        lines = streams[burst.matched_hits[0].record.stream]
        start_index = bisect_left(lines, burst.start, key=lambda hit: hit.millis)
        end_index = bisect_right(lines, burst.end - 1, key=lambda hit: hit.millis)
        if end_index - start_index >= len(burst.matched_hits):
            burst.all_hits = lines[start_index:end_index]
    return covered


def _fill_from_reference(burst: _Burst, reference: _Burst | None) -> list[SearchHit]:
    """Return the lines of `burst`, interleaved with those that were fetched for `reference`."""
    if not reference or not reference.all_hits:
        return burst.matched_hits
    lines: list[SearchHit] = []
    used_count = 0  # of the burst's matched hits
    for line in reference.all_hits:
        if used_count < len(reference.matched_hits) and line.texts == reference.matched_hits[used_count].texts:
            lines.append(burst.matched_hits[used_count])
            used_count += 1
        elif used_count and line.record.level == lines[-1].record.level:
            lines.append(replace(line, record=replace(line.record, time=lines[-1].record.time)))
    return lines + burst.matched_hits[used_count:]
