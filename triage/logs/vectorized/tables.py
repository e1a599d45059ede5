"""Tables that grow one entry at a time and support vectorized lookups."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

UNKNOWN = -1
_CACHE_BITS = 17
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_integers(numbers: Array) -> Array:
    """Return a hash of each element of `numbers`. The hash of 0 is 0."""
    hashes: Array = numbers.view(np.uint64) * _HASH_MULTIPLIER
    hashes ^= hashes >> np.uint64(32)
    hashes *= _HASH_MULTIPLIER
    return hashes


def combine_hashes(hashes: Array, values: Array) -> Array:
    """Return `hashes` combined elementwise with `values`."""
    return hash_integers(hashes.view(np.uint64) ^ values.view(np.uint64))


def expand_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of the integer ranges defined by `starts` and `lengths`."""
    offsets = np.cumsum(lengths) - lengths  # of each range in the result
    numbers: Array = np.arange(lengths.sum()) + np.repeat(starts - offsets, lengths)
    return numbers


class IntTable:
    """A table of integers with a fixed number of columns."""

    def __init__(self, width: int) -> None:
        self._columns = [array("q") for _ in range(width)]

    def __len__(self) -> int:
        return len(self._columns[0])

    def append(self, row: Sequence[int]) -> int:
        for column, cell in zip(self._columns, row, strict=True):
            column.append(cell)
        return len(self) - 1

    def get_column(self, index: int, rows: Array) -> Array:
        return np.frombuffer(self._columns[index], np.int64).take(rows)

    def get_columns(self, rows: Array) -> list[Any]:
        return [self.get_column(index, rows) for index in range(len(self._columns))]


class RaggedTable:
    """Variable-length lists of rows, identified by their index."""

    def __init__(self, width: int) -> None:
        self._rows, self._spans = IntTable(width), IntTable(2)

    def append(self, rows: Iterable[Sequence[int]]) -> int:
        start = len(self._rows)
        for row in rows:
            self._rows.append(row)
        return self._spans.append((start, len(self._rows) - start))

    def expand(self, list_ids: Array) -> tuple[Array, list[Array]]:
        """Return the rows of the lists in `list_ids`: each row's index into `list_ids`, and their columns."""
        parent_indexes = (self._spans.get_column(1, list_ids) > 0).nonzero()[0]
        starts, lengths = self._spans.get_columns(list_ids[parent_indexes])
        if lengths.sum() == len(parent_indexes):  # the common case: one row per list
            return parent_indexes, self._rows.get_columns(starts)
        return np.repeat(parent_indexes, lengths), self._rows.get_columns(expand_ranges(starts, lengths))


class HashMemo:
    """Maps hashes to integers: a dict behind a direct-mapped cache that numpy can index."""

    def __init__(self) -> None:
        self.values_by_hash: dict[int, int] = {}
        self._hashes = np.zeros(1 << _CACHE_BITS, np.uint64)
        self._values = np.full(1 << _CACHE_BITS, UNKNOWN)

    def look_up(self, hashes: Array, compute: Callable[[int, int], int | None]) -> Array:
        """Return the value of each hash, calling `compute` with the first index and the count of each new one.

        If `compute` returns None, the value is UNKNOWN and is not cached.
        """
        slots = (hashes >> np.uint64(64 - _CACHE_BITS)).view(np.int64)
        values: Array = self._values.take(slots)
        misses = (self._hashes.take(slots) != hashes).nonzero()[0]
        if not len(misses):
            return values
        keys, first_indexes, inverse_indexes, counts = np.unique_all(hashes[misses])
        miss_values = []
        for key, index, count in zip(keys.tolist(), misses[first_indexes].tolist(), counts.tolist(), strict=True):
            value = self.values_by_hash.get(key)
            if value is None:
                value = compute(index, count)
            if value is not None:
                self._hashes[slots[index]] = key
                self._values[slots[index]] = self.values_by_hash[key] = value
            miss_values.append(UNKNOWN if value is None else value)
        values[misses] = np.array(miss_values)[inverse_indexes]
        return values
