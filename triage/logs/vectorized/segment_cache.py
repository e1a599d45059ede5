"""Predicts the events in a block's segments from previously parsed segments with the same formats.

A segment's plan is the list of its significant values. An instance is a plan with those values filled in: all segments
of one instance contain the same events, apart from their times.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from triage.logs.grouping.collector import Classification, EventCollector
from triage.logs.vectorized.block import ValueIndex
from triage.logs.vectorized.ignore import IgnoreMatcher
from triage.logs.vectorized.line_formats import find_significant_slots
from triage.logs.vectorized.segmented_block import SegmentedBlock
from triage.logs.vectorized.sensitivity import MAX_CODE_LENGTH
from triage.logs.vectorized.tables import (
    UNKNOWN,
    Array,
    HashMemo,
    RaggedTable,
    combine_hashes,
    expand_ranges,
    hash_integers,
)
from triage.logs.vectorized.timestamps import TimePosition

MIN_OCCURRENCES = 6  # of a segment before it gets a plan, which costs about as many parses
_NO_EVENTS_PLAN = -2  # plan id of a segment with no event at the severity threshold, for any values


class CachedEvents(NamedTuple):
    """The events of a block that can be counted without parsing. Each array has one element per event."""

    classification_ids: Array  # indexes into `SegmentCache.classifications`
    segments: Array
    lines: Array  # the line with the event's header
    values: ValueIndex  # of those lines


class SegmentCache:
    def __init__(self, collector: EventCollector) -> None:
        self.classifications: list[Classification] = []
        self._classification_ids: dict[Classification, int] = {}
        self._collector = collector
        self._ignore = IgnoreMatcher(collector.query.ignore) if collector.query.ignore else None
        self._occurrence_counts: Counter[int] = Counter()
        self._plans = HashMemo()
        self._slots = RaggedTable(3)  # of each plan
        self._instances = HashMemo()
        self._events = RaggedTable(2)  # per instance: classification id, and line offset in the segment

    def __len__(self) -> int:
        """Return the number of cached entries."""
        return len(self._occurrence_counts) + len(self._instances.values_by_hash)

    def look_up_events(self, segmented: SegmentedBlock) -> tuple[CachedEvents, Array]:
        """Return the cached events of `segmented`, and the segments that must be parsed."""
        plans = self._get_plans(segmented)
        planned = (plans >= 0).nonzero()[0]
        values = segmented.block.build_value_index(segmented.segments.gather_lines(planned))
        hashes = self._hash_instances(segmented, planned, plans[planned], values)
        instance_ids = self._instances.look_up(hashes, lambda index, _: self._build_instance(segmented, planned[index]))
        is_cached = instance_ids != UNKNOWN
        uncached = np.concatenate([(plans == UNKNOWN).nonzero()[0], planned[~is_cached]])

        parent_indexes, (classification_ids, offsets) = self._events.expand(instance_ids[is_cached])
        segments = planned[is_cached][parent_indexes]
        lines = segmented.segments.lines[segmented.segments.starts[segments] + offsets]
        return CachedEvents(classification_ids, segments, lines, values), uncached

    def _get_plans(self, segmented: SegmentedBlock) -> Array:
        segments = segmented.segments
        positions = expand_ranges(np.ones_like(segments.lengths), segments.lengths)
        hashes = segments.sum_by_segment(combine_hashes(segmented.format_ids[segments.lines] << 24, positions))

        def resolve_plan(segment: int, count: int) -> int | None:
            key = hashes.item(segment)
            self._occurrence_counts[key] += count
            return self._build_plan(segmented, segment) if self._occurrence_counts[key] >= MIN_OCCURRENCES else None

        return self._plans.look_up(hashes, resolve_plan)

    def _build_plan(self, segmented: SegmentedBlock, segment: int) -> int:
        lines = segmented.get_segment_lines(segment)
        if any(line.format.is_opaque for line in lines):
            return UNKNOWN
        slots = find_significant_slots(lines, segmented.parse, self._collector)
        if slots is None:
            return _NO_EVENTS_PLAN
        if self._ignore and self._ignore.can_miss_match(
            b"".join(line.text for line in lines), segmented.parse_segment(segment)
        ):
            return UNKNOWN
        return self._slots.append(slots)

    def _hash_instances(self, segmented: SegmentedBlock, selected: Array, plans: Array, values: ValueIndex) -> Array:
        """Return a hash of the plan and the significant values of each `selected` segment."""
        block, segments = segmented.block, segmented.segments
        parent_indexes, (offsets, value_indexes, only_as_code) = self._slots.expand(plans)
        starts, ends = values.get_spans(
            segments.lines[segments.starts[selected[parent_indexes]] + offsets], value_indexes
        )
        is_too_long = (only_as_code == 1) & (ends - starts > MAX_CODE_LENGTH)
        ends[is_too_long] = starts[is_too_long]
        hashes = hash_integers(plans + 1)
        np.add.at(
            hashes, parent_indexes, combine_hashes(block.hash_spans(starts, ends), (offsets << 24) + value_indexes)
        )
        if self._ignore:
            lines = segments.gather_lines(selected)
            parent_indexes = np.repeat(np.arange(len(selected)), segments.lengths[selected])
            np.add.at(hashes, parent_indexes, self._ignore.match_lines(block, lines)[lines])
        return hashes

    def _build_instance(self, segmented: SegmentedBlock, segment: int) -> int:
        lines = segmented.segments.get_lines(segment)
        rows = []
        for event in segmented.parse_segment(segment):
            classification = self._collector.classify(event)
            if not classification:
                continue
            time = segmented.format_cache.formats[segmented.format_ids[lines[event.head.number]]].time
            # its time requires parsing
            if not time or (time == TimePosition() and event.head.time is not None):
                return UNKNOWN
            self._collector.is_recognized = True
            rows.append((self._get_classification_id(classification), event.head.number))
        return self._events.append(rows)

    def _get_classification_id(self, classification: Classification) -> int:
        if classification not in self._classification_ids:
            self._classification_ids[classification] = len(self.classifications)
            self.classifications.append(classification)
        return self._classification_ids[classification]
