"""The vectorized reader: turns each block's lines into segments, segments into events, and events into counts."""

from io import BytesIO

import numpy as np

from triage.logs.grouping.collector import EventCollector
from triage.logs.line_reading import LineParser
from triage.logs.vectorized.counts import CountBuffer
from triage.logs.vectorized.segment_cache import SegmentCache
from triage.logs.vectorized.segmented_block import LineFormatCache, SegmentedBlock
from triage.logs.vectorized.tables import Array
from triage.logs.vectorized.timestamps import INVALID_TIME, MICROSECONDS_PER_SECOND, NO_TIME, TimestampParser

MAX_CACHE_SIZE = 48 << 20  # approximate bytes; above this, all caches are reset
MAX_UNFINISHED_SIZE = 4 << 20  # bytes
WORKING_MEMORY = 24 << 20  # bytes
ENTRY_SIZE = 300  # bytes per table entry, excluding its text
MIN_FORMATS_FOR_FALLBACK = 3000
MAX_FORMATS_PER_LINE = 0.6


class VectorizedReader:
    def __init__(self, collector: EventCollector, parse: LineParser) -> None:
        np.empty(WORKING_MEMORY, np.uint8)  # after freeing this much, malloc retains memory between blocks
        self._collector = collector
        self._parse = parse
        self._unfinished = b""  # lines whose segment may continue in the next block
        self._unfinished_numbers: Array = np.zeros(0, np.int64)
        self.next_number = 1
        self._reset_caches()

    def read(self, text: bytes) -> None:
        """Process `text`, which must end with a line feed."""
        if not text:
            return
        self._read_block(self._unfinished + text, has_more=True)
        entry_count = (
            len(self._format_cache) + len(self._segment_cache) + len(self._timestamp_parser.minutes.values_by_hash)
        )
        if self._format_cache.size + ENTRY_SIZE * entry_count > MAX_CACHE_SIZE:
            self._counts.flush()
            self._reset_caches()

    def close(self) -> None:
        if self._unfinished:
            self._read_block(self._unfinished, has_more=False)
        self._counts.flush()

    def should_fall_back(self) -> bool:
        """Return True if an unfinished segment is too large, or too many lines have unique formats to cache."""
        if len(self._unfinished) > MAX_UNFINISHED_SIZE:
            return True
        format_count = len(self._format_cache.formats)
        return format_count >= MIN_FORMATS_FOR_FALLBACK and format_count > MAX_FORMATS_PER_LINE * self.next_number

    def take_unread_lines(self) -> list[tuple[bytes, int]]:
        """Stop reading, instead of `close`, and return the unprocessed lines with their numbers."""
        self._counts.flush()
        self._reset_caches()
        return list(zip(BytesIO(self._unfinished), self._unfinished_numbers.tolist(), strict=True))

    def _reset_caches(self) -> None:
        self._format_cache = LineFormatCache()
        self._segment_cache = SegmentCache(self._collector)
        self._timestamp_parser = TimestampParser()
        self._counts = CountBuffer(self._collector, self._segment_cache.classifications)

    def _read_block(self, text: bytes, has_more: bool) -> None:
        segmented = SegmentedBlock(text, self._format_cache, self._parse, has_more)
        line_numbers = self._assign_line_numbers(len(segmented.format_ids))
        self._unfinished = segmented.block.get_text(segmented.segments.unfinished)
        self._unfinished_numbers = line_numbers[segmented.segments.unfinished]
        self._collector.source_result.lines += len(segmented.segments.lines)
        if not len(segmented.segments.starts):
            return

        events, uncached_segments = self._segment_cache.look_up_events(segmented)
        times = self._timestamp_parser.parse(
            segmented.block, events.values, events.lines, self._format_cache.times, segmented.format_ids[events.lines]
        )
        is_counted = self._is_in_range(times)
        needs_parsing = np.zeros(len(segmented.segments.starts), bool)
        needs_parsing[uncached_segments] = True
        needs_parsing[events.segments[times == INVALID_TIME]] = True
        # A sample may parse as a different event than predicted, so repeat until every prediction has a valid sample.
        while True:
            samples = self._counts.select_samples(events.classification_ids, line_numbers[events.lines], is_counted)
            needs_parsing[events.segments[samples]] = True
            if not needs_parsing.any():
                break
            self._parse_segments(segmented, line_numbers, needs_parsing.nonzero()[0])
            is_counted &= ~needs_parsing[events.segments]
            needs_parsing[:] = False
        self._counts.add(
            events.classification_ids[is_counted], times[is_counted], line_numbers[events.lines[is_counted]]
        )

    def _assign_line_numbers(self, count: int) -> Array:
        """Return the log line number of each of a block's `count` lines."""
        first_number = self.next_number
        self.next_number += count - len(self._unfinished_numbers)
        return np.concatenate([self._unfinished_numbers, np.arange(first_number, self.next_number)])

    def _is_in_range(self, times: Array) -> Array:
        collector = self._collector
        seconds = times / MICROSECONDS_PER_SECOND
        is_outside = (times >= 0) & ((seconds < collector.start) | (seconds > collector.end))
        collector.has_out_of_range_events |= bool(is_outside.any())
        return ((times >= 0) & ~is_outside) | (times == NO_TIME)

    def _parse_segments(self, segmented: SegmentedBlock, line_numbers: Array, segments: Array) -> None:
        """Parse `segments` and add all their events to the collector, in log order."""
        first_lines = segmented.segments.lines[segmented.segments.starts[segments]]
        for segment in segments[np.argsort(first_lines)].tolist():
            lines = segmented.segments.get_lines(segment)
            events = segmented.parse_segment(segment)
            for event in events:
                event.head.number = line_numbers.item(lines[event.head.number])
                self._collector.add(event)
            if not events and not self._collector.is_recognized:  # an empty export yields no log lines
                self._collector.is_recognized = not list(self._parse(segmented.block.get_line(lines[0]), 0))
