"""Reads a log either line by line or, with the vectorized reader, a block at a time."""

import os
from io import BytesIO
from typing import Protocol

from triage.logs.grouping.collector import EventCollector
from triage.logs.line_reading import MAX_STREAM_GAP, LineParser
from triage.logs.parsing.formats import parse_line
from triage.logs.parsing.log_line import strip_ansi_bytes
from triage.logs.parsing.multiline import LineJoiner
lazy from triage.logs.vectorized.reader import VectorizedReader


class BlockReader(Protocol):
    def read(self, block: bytes, /) -> None:
        """Process `block`, which contains only complete lines."""

    def close(self) -> None: ...


class LineReader:
    def __init__(self, collector: EventCollector, parse: LineParser = parse_line, first_number: int = 1) -> None:
        self._collector = collector
        self._parse = parse
        self._joiner = LineJoiner(collector.add)
        self._next_number = first_number

    def read(self, block: bytes) -> None:
        for line in BytesIO(block):
            self.read_line(line, self._next_number)
            self._next_number += 1

    def read_line(self, line: bytes, line_number: int) -> None:
        log_lines = list(self._parse(line, line_number))
        self._collector.source_result.lines += 1
        self._collector.is_recognized |= not log_lines  # an export with no records
        for log_line in log_lines:
            self._joiner.feed(log_line)
        if line_number % MAX_STREAM_GAP == 0:
            self._joiner.close(before=line_number - MAX_STREAM_GAP)

    def close(self) -> None:
        self._joiner.close()


class LargeLogReader:
    """Uses the vectorized reader, and falls back to the line reader if the log is not repetitive enough."""

    def __init__(self, collector: EventCollector, parse: LineParser = parse_line) -> None:
        # otherwise importing numpy starts a busy thread per core
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

        self._collector = collector
        self._parse = parse
        self._vectorized_reader = VectorizedReader(collector, parse)
        self._line_reader: LineReader | None = None

    def read(self, block: bytes) -> None:
        if self._line_reader:
            self._line_reader.read(block)
            return
        self._vectorized_reader.read(strip_ansi_bytes(block))  # ANSI digits would turn the next token into a value
        if self._vectorized_reader.should_fall_back():
            self._line_reader = LineReader(self._collector, self._parse, self._vectorized_reader.next_number)
            for line, line_number in self._vectorized_reader.take_unread_lines():
                self._line_reader.read_line(line, line_number)

    def close(self) -> None:
        (self._line_reader or self._vectorized_reader).close()
