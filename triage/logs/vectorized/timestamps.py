"""Parses timestamps in bulk. Only the seconds are parsed here; `parse_time` is called once per minute."""

import re
from typing import Any, NamedTuple

import numpy as np

from triage.logs.times import parse_time
from triage.logs.vectorized.block import LineBlock, ValueIndex
from triage.logs.vectorized.tables import UNKNOWN, Array, HashMemo, IntTable, combine_hashes
from triage.logs.vectorized.value_tokens import Span

MICROSECONDS_PER_SECOND = 1_000_000
NO_TIME = -1
INVALID_TIME = -2  # the timestamp does not match its line format
_FRACTION_DIGITS = 9
# Matches "12:30:05" or "1767225605" up to the digits that change within a minute.
_BEFORE_SECONDS = re.compile(rb"(?<!\d)\d\d?:\d\d?:(?=\d\d?(?!\d|:\d\d(?!\d)))|^\d{9}(?=\d)")


class TimePosition(NamedTuple):
    """The location of a line's timestamp. Each position is a value index and an offset from that value."""

    first_value: int = UNKNOWN  # UNKNOWN if the line has no timestamp
    prefix_length: int = 0  # timestamp bytes before that value
    seconds_value: int = 0
    seconds_offset: int = 0
    seconds_digits: int = 0  # at most, before the fraction
    last_value: int = 0
    suffix_length: int = 0


def locate_timestamp(line: bytes, values: list[Span], timestamp_span: Span) -> TimePosition | None:
    """Return the position of `timestamp_span` relative to `values`, or None if they do not delimit its parts."""
    start, end = timestamp_span
    value_indexes = [index for index, value in enumerate(values) if value[0] < end and value[1] > start]
    minute = _BEFORE_SECONDS.search(line[start:end])
    if not value_indexes or not minute or values[value_indexes[0]][0] < start or values[value_indexes[-1]][1] > end:
        return None
    seconds_start = start + minute.end()
    seconds_value = max(index for index in value_indexes if values[index][0] <= seconds_start)
    first, last = value_indexes[0], value_indexes[-1]
    digits = 2 if b":" in minute[0] else 1
    return TimePosition(
        first,
        values[first][0] - start,
        seconds_value,
        seconds_start - values[seconds_value][0],
        digits,
        last,
        end - values[last][1],
    )


class TimestampParser:
    def __init__(self) -> None:
        self.minutes = HashMemo()

    def parse(
        self, block: LineBlock, values: ValueIndex, lines: Array, time_positions: IntTable, format_ids: Array
    ) -> Array:
        """Return each line's time in microseconds, NO_TIME or INVALID_TIME. `time_positions` has a row per format."""
        times = np.full(len(lines), NO_TIME)
        timed = (time_positions.get_column(0, format_ids) != UNKNOWN).nonzero()[0]
        lines, position = lines[timed], TimePosition(*time_positions.get_columns(format_ids[timed]))
        starts = values.get_spans(lines, position.first_value)[0] - position.prefix_length
        ends = values.get_spans(lines, position.last_value)[1] + position.suffix_length
        seconds_starts = np.minimum(values.get_spans(lines, position.seconds_value)[0] + position.seconds_offset, ends)
        seconds, seconds_ends = _parse_seconds(block.bytes, seconds_starts, position.seconds_digits, ends)

        def parse_minute_start(index: int, _: int) -> int | None:
            time = parse_time(block.text[starts[index] : ends[index]].decode(errors="replace"))
            if time is None:
                return None
            return (
                round((time * MICROSECONDS_PER_SECOND - int(seconds[index])) / MICROSECONDS_PER_SECOND)
                * MICROSECONDS_PER_SECOND
            )

        hashes = combine_hashes(block.hash_spans(starts, seconds_starts), block.hash_spans(seconds_ends, ends) >> 1)
        minutes = self.minutes.look_up(hashes, parse_minute_start)
        times[timed] = minutes + seconds
        times[timed[(minutes == UNKNOWN) | (seconds >= 60 * MICROSECONDS_PER_SECOND)]] = INVALID_TIME
        return times


def _parse_seconds(text: Array, starts: Array, max_digits: Any, ends: Array) -> tuple[Array, Array]:
    """Parse the seconds at each of `starts`, and return them in microseconds with their end offsets."""
    first, second = _get_digits(text, starts).astype(np.int64), _get_digits(text, starts + 1)
    has_two_digits = (second < 10) & (max_digits > 1)
    total = np.where(has_two_digits, first * 10 + second, first) * MICROSECONDS_PER_SECOND
    positions = starts + 1 + has_two_digits
    separator = text.take(positions)
    positions += (separator == ord(".")) | (separator == ord(",")) | (separator == ord(":"))
    for decimal_position in range(1, _FRACTION_DIGITS + 1):
        digit = _get_digits(text, positions)
        is_fraction_digit = (digit < 10) & (positions < ends)
        if not is_fraction_digit.any():
            break
        total += (digit * is_fraction_digit) * np.int64(MICROSECONDS_PER_SECOND // 10**decimal_position)
        positions += is_fraction_digit
    return total, np.minimum(positions, ends)


def _get_digits(text: Array, positions: Array) -> Array:
    """Return the digit at each of `positions`, or a number above 9 for any other byte."""
    return text.take(positions) - np.uint8(ord("0"))
