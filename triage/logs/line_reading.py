"""Definitions shared by the line-by-line reader and the vectorized reader."""

from collections.abc import Callable, Iterable

from triage.logs.parsing.log_line import LogLine

MAX_STREAM_GAP = 1000  # maximum lines of other streams between two lines of one trace

LineParser = Callable[[bytes, int], Iterable[LogLine]]  # parses a raw line, given its line number
