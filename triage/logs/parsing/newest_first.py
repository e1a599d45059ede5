"""Reorders newest-first exports, in which a trace with one record per line is reversed."""

from collections.abc import Iterable, Iterator
from itertools import islice

from triage.logs.parsing.formats import parse_line
from triage.logs.parsing.line_kinds import LineRole, classify_line
from triage.logs.parsing.log_line import LogLine

REORDER_BATCH_SIZE = 20_000  # log lines buffered for reordering
PROBE_LINE_COUNT = 500


def has_reversed_traces(prefix: bytes) -> bool:
    """Return whether the file `prefix` is newest-first JSON lines, some of which are single frames."""
    lines = prefix.split(b"\n", PROBE_LINE_COUNT)[:-1]
    if (
        not lines
        or not lines[0].startswith(b"{")
        or not _is_newest_first([*parse_line(lines[0]), *parse_line(lines[-1])])
    ):
        return False
    return any(classify_line(log_line) is LineRole.FRAME for line in lines for log_line in parse_line(line))


def order_oldest_first(log_lines: Iterable[LogLine]) -> Iterator[LogLine]:
    remaining = iter(log_lines)
    while batch := list(islice(remaining, REORDER_BATCH_SIZE)):
        yield from reversed(batch) if _is_newest_first(batch) else batch


def _is_newest_first(log_lines: list[LogLine]) -> bool:
    times = [log_line.time for log_line in log_lines if log_line.time]
    return bool(times) and times[0] > times[-1]
