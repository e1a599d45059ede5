"""Buffers event counts in arrays, so that the collector is called only once per classification and minute."""

import sys
from collections.abc import Iterator

import numpy as np

from triage.logs.grouping.collector import Classification, EventCollector
from triage.logs.vectorized.tables import Array
from triage.logs.vectorized.timestamps import MICROSECONDS_PER_SECOND, NO_TIME

MAX_BUFFERED_EVENTS = 50_000


class CountBuffer:
    """Buffered events. A classification id is an index into `classifications`, a list that grows."""

    def __init__(self, collector: EventCollector, classifications: list[Classification]) -> None:
        self._collector = collector
        self._classifications = classifications
        self._sample_cutoffs: Array = np.zeros(0, np.int64)  # per id, the line where sampling stops
        self._batches: list[tuple[Array, Array, Array]] = []
        self._size = 0

    def select_samples(self, classification_ids: Array, line_numbers: Array, is_in_range: Array) -> Array:
        """Return the indexes of the events that the collector may sample: the first few of each classification."""
        new_count = len(self._classifications) - len(self._sample_cutoffs)
        self._sample_cutoffs = np.append(self._sample_cutoffs, np.full(new_count, sys.maxsize))
        candidates = ((line_numbers < self._sample_cutoffs[classification_ids]) & is_in_range).nonzero()[0]
        candidates = candidates[np.argsort(line_numbers[candidates], kind="stable")]
        samples = []
        for classification_id, event_indexes in _group_by_classification(classification_ids[candidates], candidates):
            first_line = line_numbers.item(event_indexes[0])
            if self._collector.needs_sample(self._classifications[classification_id], first_line):
                samples += event_indexes[: max(1, self._collector.max_samples)].tolist()
            else:
                self._sample_cutoffs[classification_id] = first_line
        return np.array(samples, np.int64)

    def add(self, classification_ids: Array, times: Array, line_numbers: Array) -> None:
        """Buffer events for counting. `times` are in microseconds, or NO_TIME."""
        self._batches.append((classification_ids, times, line_numbers))
        self._size += len(classification_ids)
        if self._size > MAX_BUFFERED_EVENTS:
            self.flush()

    def flush(self) -> None:
        batches, self._batches = self._batches, []
        size, self._size = self._size, 0
        if not size:
            return
        classification_ids, times, line_numbers = map(np.concatenate, zip(*batches, strict=True))
        self._count_by_minute(classification_ids, times)
        if max_members := self._collector.max_members:
            for classification_id, numbers in _group_by_classification(classification_ids, line_numbers):
                self._collector.add_members(
                    self._classifications[classification_id], np.sort(numbers)[-max_members:].tolist()
                )

    def _count_by_minute(self, classification_ids: Array, times: Array) -> None:
        buckets = (classification_ids << 32) + times // (60 * MICROSECONDS_PER_SECOND)
        order = np.argsort(buckets)
        buckets, times = buckets[order], times[order]
        starts = _find_run_starts(buckets)
        columns = (
            classification_ids[order[starts]],
            np.diff(starts, append=len(times)),
            np.minimum.reduceat(times, starts),
            np.maximum.reduceat(times, starts),
        )
        for classification_id, count, first, last in zip(*(column.tolist() for column in columns), strict=True):
            if first == NO_TIME:
                self._collector.add_count(self._classifications[classification_id], count, None, None)
            else:
                self._collector.add_count(
                    self._classifications[classification_id],
                    count,
                    first / MICROSECONDS_PER_SECOND,
                    last / MICROSECONDS_PER_SECOND,
                )


def _group_by_classification(classification_ids: Array, items: Array) -> Iterator[tuple[int, Array]]:
    """Yield each classification id with its `items`, preserving their order."""
    if not len(classification_ids):
        return
    # narrow types sort faster
    order = np.argsort(classification_ids.astype(np.min_scalar_type(classification_ids.max())), kind="stable")
    starts = _find_run_starts(classification_ids[order])
    yield from zip(classification_ids[order[starts]].tolist(), np.split(items[order], starts[1:]), strict=True)


def _find_run_starts(numbers: Array) -> Array:
    return np.append(0, (numbers[1:] != numbers[:-1]).nonzero()[0] + 1)
