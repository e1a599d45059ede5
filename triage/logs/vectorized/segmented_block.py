"""Assigns a format to each line of a block and splits the block into segments."""

from collections.abc import Iterable
from itertools import repeat

import numpy as np

from triage.logs.line_reading import LineParser
from triage.logs.parsing.events import Event
from triage.logs.parsing.log_line import LogLine
from triage.logs.vectorized.block import LineBlock
from triage.logs.vectorized.line_formats import LineFormat, SegmentLine, detect_line_format, parse_events
from triage.logs.vectorized.segments import Segmenter
from triage.logs.vectorized.tables import UNKNOWN, Array, IntTable, RaggedTable
from triage.logs.vectorized.timestamps import TimePosition
from triage.logs.vectorized.value_tokens import split_tokens


class LineFormatCache:
    """The line formats detected so far. A format's id is its row in each table."""

    def __init__(self) -> None:
        self.ids_by_masked_line: dict[bytes, int] = {}
        self.id_free_tokens: set[bytes] = set()  # tokens of the cached masked lines
        self.formats: list[LineFormat] = []
        self.segmenter = Segmenter()
        self.kinds_and_streams = IntTable(2)
        self.stream_values = RaggedTable(1)
        self.times = IntTable(len(TimePosition._fields))
        self.size = 0  # of the masked lines, in bytes

    def __len__(self) -> int:
        """Return a weighted count of the cached entries, for estimating memory use."""
        return 2 * len(self.formats) + 4 * len(self.segmenter)

    def add(self, masked_line: bytes, line_format: LineFormat) -> int:
        format_id = len(self.formats)
        self.formats.append(line_format)
        self.kinds_and_streams.append((self.segmenter.get_kind_id(line_format.kind), hash(line_format.stream)))
        self.stream_values.append((value,) for value in line_format.stream_values)
        self.times.append(line_format.time or TimePosition())
        if not line_format.is_opaque:
            self.ids_by_masked_line[masked_line] = format_id
            self.id_free_tokens.update(split_tokens(masked_line))
            self.size += 2 * len(masked_line)
        return format_id


class SegmentedBlock:
    def __init__(self, text: bytes, format_cache: LineFormatCache, parse: LineParser, has_more: bool) -> None:
        self.block = LineBlock(text)
        self.format_cache = format_cache
        self.parse = parse
        # from format detection; each is reused at most once
        self._parsed_lines: dict[bytes, list[LogLine]] = {}
        self.format_ids = self._resolve_formats()
        kinds, name_hashes = format_cache.kinds_and_streams.get_columns(self.format_ids)
        self.segments = format_cache.segmenter.split(kinds, self._hash_streams(name_hashes), has_more)

    def get_segment_lines(self, segment: int) -> list[SegmentLine]:
        lines = []
        for line in self.segments.get_lines(segment):
            lines.append(
                SegmentLine(
                    self.block.get_line(line),
                    self.block.get_value_spans(line),
                    self.format_cache.formats[self.format_ids[line]],
                )
            )
        return lines

    def parse_segment(self, segment: int) -> list[Event]:
        """Return the events of `segment`, parsed as the line reader would."""
        return parse_events(map(self.block.get_line, self.segments.get_lines(segment)), self._parse_line)

    def _resolve_formats(self) -> Array:
        ids_by_masked_line = self.format_cache.ids_by_masked_line
        masked_lines = self.block.build_masked_lines()
        format_ids = np.fromiter(
            map(ids_by_masked_line.get, masked_lines, repeat(UNKNOWN)), np.int64, len(masked_lines)
        )
        for line in (format_ids == UNKNOWN).nonzero()[0].tolist():
            masked_line = masked_lines[line]
            if masked_line not in ids_by_masked_line:  # a previous line of this block may have added it
                masked_line = self.block.mask_ids(line, masked_line, self.format_cache.id_free_tokens)
            if masked_line in ids_by_masked_line:
                format_ids[line] = ids_by_masked_line[masked_line]
            else:
                format_ids[line] = self.format_cache.add(masked_line, self._detect_format(line))
        return format_ids

    def _detect_format(self, line: int) -> LineFormat:
        text = self.block.get_line(line)
        log_lines = self._parsed_lines[text] = list(self.parse(text, 0))
        return detect_line_format(text, log_lines, self.block.get_value_spans(line), self.parse)

    def _hash_streams(self, name_hashes: Array) -> Array:
        """Return a hash of each line's stream name. `name_hashes` covers the names without their values."""
        streams = name_hashes.astype(np.uint64)
        lines, (value_indexes,) = self.format_cache.stream_values.expand(self.format_ids)
        if len(lines):
            values = self.block.build_value_index(lines)
            np.add.at(streams, lines, self.block.hash_spans(*values.get_spans(lines, value_indexes)))
        return streams

    def _parse_line(self, text: bytes, line_number: int) -> Iterable[LogLine]:
        log_lines = self._parsed_lines.pop(text, None)
        if log_lines is None:
            return self.parse(text, line_number)
        for log_line in log_lines:
            log_line.number = line_number
        return log_lines
