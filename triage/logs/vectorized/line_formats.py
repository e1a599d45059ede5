"""Parses one line or segment to learn what applies to all others with the same masked lines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from triage.domain.events import Level
from triage.logs.grouping.accumulator import EventTarget
from triage.logs.grouping.collector import EventCollector
from triage.logs.levels import is_failure, parse_level
from triage.logs.line_reading import LineParser
from triage.logs.parsing.events import Event
from triage.logs.parsing.line_features import extract_features
from triage.logs.parsing.line_kinds import LineRole
from triage.logs.parsing.log_line import LogLine
from triage.logs.parsing.multiline import LineJoiner
from triage.logs.vectorized.block import replace_spans
from triage.logs.vectorized.segments import UNKNOWN_KIND, LineKind
from triage.logs.vectorized.sensitivity import (
    NO_SUBSTITUTIONS,
    LineValue,
    Substitutions,
    find_significant_values,
    make_similar_value,
)
from triage.logs.vectorized.timestamps import TimePosition, locate_timestamp
from triage.logs.vectorized.value_tokens import Span

_WORD = re.compile("[A-Za-z]{3,}")
_OTHER_LEVELS: tuple[Level, ...] = ("info", "error")  # together these cover every join behavior
_NUMBER_LIST = re.compile(rb"\[ ?\d+,")
_MESSAGE_PREFIX_LENGTH = 24  # characters used to locate the message in its line


class LineFormat(NamedTuple):
    """The format shared by lines with the same masked line. Values are identified by their index in the line."""

    kind: LineKind
    stream: str = ""  # the stream name without its values
    stream_values: tuple[int, ...] = ()
    time: TimePosition | None = None  # None if events that start on this line must be parsed to be counted
    header_value_count: int = 0  # values before the message
    is_opaque: bool = False  # masking hides the content, so the format cannot be reused for other lines


class SegmentLine(NamedTuple):
    text: bytes
    values: list[Span]
    format: LineFormat


class SignificantValue(NamedTuple):
    """A value that affects which events a segment contains."""

    line_index: int
    value_index: int
    only_as_code: bool


class _Outcome(NamedTuple):
    """The result of parsing an event. The query's filters are ignored, since they would hide significant values."""

    line: int
    target: EventTarget | None  # None if it is below the severity threshold
    environment: str | None
    # a number that only turns info into debug here may produce an error elsewhere
    levels: tuple[Level | None, ...]
    format_flags: tuple[bool, ...]  # exposes a value that breaks the format, which would hide significant values


def parse_events(lines: Iterable[bytes], parse: LineParser) -> list[Event]:
    """Return the events in `lines`. The `number` of each event's head is its index in `lines`."""
    events: list[Event] = []
    joiner = LineJoiner(events.append)
    for index, line in enumerate(lines):
        for log_line in parse(line, index):
            joiner.feed(log_line)
    joiner.close()
    return events


def detect_line_format(text: bytes, log_lines: list[LogLine], values: list[Span], parse: LineParser) -> LineFormat:
    """Return the format of `text`, given its value spans and the `log_lines` that `parse` returns for it."""
    if len(log_lines) != 1:  # an export's envelope
        return LineFormat(UNKNOWN_KIND, is_opaque=True)
    log_line = log_lines[0]

    def is_field_affected(span: Span, field: str) -> bool:
        modified_text = replace_spans(text, [(span, make_similar_value(text[span[0] : span[1]]))])
        return [getattr(modified_line, field) for modified_line in parse(modified_text, 0)] != [
            getattr(log_line, field)
        ]

    stream, stream_values = log_line.stream, []
    for index, (start, end) in enumerate(values if stream else ()):
        value = text[start:end]
        if value.decode() in stream and (text.count(value) == 1 or is_field_affected((start, end), "stream")):
            stream = stream.replace(value.decode(), "", 1)
            stream_values.append(index)

    word = _WORD.search(log_line.text)
    is_text_visible = word[0].encode() in text if word else not _NUMBER_LIST.search(text)
    if not is_text_visible:  # journald may write a message as a list of numbers
        return LineFormat(_get_possible_features(log_line, text), stream, tuple(stream_values), is_opaque=True)

    time: TimePosition | None = TimePosition()
    if log_line.raw_timestamp or log_line.time is not None:
        timestamp_spans = list(_find_occurrences(log_line.raw_timestamp.encode(), text))
        if len(timestamp_spans) > 1:
            timestamp_spans = [
                span for span in timestamp_spans if is_field_affected(_get_last_digit_span(text, span), "raw_timestamp")
            ]
        time = locate_timestamp(text, values, timestamp_spans[0]) if len(timestamp_spans) == 1 else None

    header_end = _find_header_end(text, log_line)
    header_value_count = sum(1 for _, end in values if end <= header_end)
    return LineFormat(_get_possible_features(log_line, text), stream, tuple(stream_values), time, header_value_count)


def find_significant_slots(
    lines: Sequence[SegmentLine], parse: LineParser, collector: EventCollector
) -> list[SignificantValue] | None:
    """Return the values that affect the events in `lines`, or None if no values bring any to the severity threshold."""
    candidates_by_line = [list(_iter_candidate_values(line)) for line in lines]
    unique_values = list(dict.fromkeys(value for values in candidates_by_line for _, value in values))

    @cache
    def parse_with_changes(changes: Substitutions) -> list[Event]:
        texts, replacements = [], dict(changes)
        for line, values in zip(lines, candidates_by_line, strict=True):
            changed = [(line.values[index], replacements[value]) for index, value in values if value in replacements]
            texts.append(replace_spans(line.text, changed))
        return parse_events(texts, parse)

    @cache
    def compute_outcomes(changes: Substitutions, as_failure: bool = False) -> list[_Outcome]:
        return [_build_outcome(event, collector, as_failure) for event in parse_with_changes(changes)]

    names, codes = find_significant_values(unique_values, compute_outcomes)
    baseline = compute_outcomes(NO_SUBSTITUTIONS)
    collector.is_recognized |= any(event.head.is_recognized for event in parse_with_changes(NO_SUBSTITUTIONS))
    if not names and not codes:
        return [] if any(outcome.target for outcome in baseline) else None
    if not all(outcome.target and is_failure(outcome.target.level) for outcome in baseline):
        # A value may be the level, and more values are significant in a failure.
        more_names, more_codes = find_significant_values(unique_values, partial(compute_outcomes, as_failure=True))
        names, codes = names | more_names, codes | more_codes
    return [
        SignificantValue(line_index, index, only_as_code=value not in names)
        for line_index, values in enumerate(candidates_by_line)
        for index, value in values
        if value in names or value in codes
    ]


def _get_possible_features(log_line: LogLine, text: bytes) -> LineKind:
    """Return the feature sets that a line with this masked form may have, since its level may depend on its values."""
    if log_line.is_partial:
        return UNKNOWN_KIND
    features = extract_features(log_line)
    if explicit_level := log_line.level or log_line.level_hint:
        is_certain = explicit_level in map(parse_level, _WORD.findall(text.decode(errors="replace")))
    else:
        is_certain = features.role is not LineRole.PLAIN
    if is_certain:
        return frozenset([features])
    alternatives = [features._replace(level=log_line.level and level, effective_level=level) for level in _OTHER_LEVELS]
    return frozenset([features, *alternatives])


def _build_outcome(event: Event, collector: EventCollector, as_failure: bool) -> _Outcome:
    head = event.head
    target, environment = None, None
    if as_failure or collector.matches_severity(event):
        target = collector.get_target(event, failure=as_failure or is_failure(event.level))
        environment = head.environment
    format_flags = (head.is_recognized, head.has_header, bool(head.stream), bool(head.fields))
    return _Outcome(head.number, target, environment, (event.level, head.level, head.level_hint), format_flags)


def _iter_candidate_values(line: SegmentLine) -> Iterator[tuple[int, LineValue]]:
    """Yield each value of `line` with its index, except those in its timestamp."""
    time = line.format.time or TimePosition()
    for index, (start, end) in enumerate(line.values):
        if time.first_value < 0 or not time.first_value <= index <= time.last_value:
            in_header = index < line.format.header_value_count or index in line.format.stream_values
            yield index, LineValue(line.text[start:end], in_header)


def _find_occurrences(part: bytes, text: bytes) -> Iterator[Span]:
    start = text.find(part) if part else -1
    while start >= 0:
        yield start, start + len(part)
        start = text.find(part, start + 1)


def _get_last_digit_span(text: bytes, timestamp_span: Span) -> Span:
    """Return the span from the timestamp's last digit to its end."""
    start, end = timestamp_span
    return max(start, *(text.rfind(digit, start, end) for digit in b"0123456789")), end


def _find_header_end(text: bytes, log_line: LogLine) -> int:
    """Return the offset at which the message or the fields start. Values after it may have any format."""
    message_start = text.rfind(log_line.message[:_MESSAGE_PREFIX_LENGTH].encode(errors="replace"))
    if not log_line.fields:
        return message_start
    first_key = str(next(iter(log_line.fields))).encode(errors="replace")
    fields_start = text.find(b"{") if b"{" in text else text.find(first_key + b"=")
    return min(fields_start, message_start) if message_start >= 0 else fields_start
