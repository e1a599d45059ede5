"""Reads the records that a log service returned."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from typing import Any

import msgspec

from triage.domain.events import Query, Record, SourceResult
from triage.logs.grouping.collector import ALL_MEMBERS, EventCollector
from triage.logs.inputs.readers import LargeLogReader
from triage.logs.levels import parse_level
from triage.logs.parsing.formats import parse_body
from triage.logs.parsing.log_line import LogLine
from triage.logs.parsing.multiline import LineJoiner, build_single_line_event
from triage.logs.times import to_epoch_seconds
from triage.redact import Redactor

BATCH_SIZE = 4000  # records; vectorizing does not pay off for fewer


def group_records(
    records: Iterable[Record], query: Query, redact: Redactor, record_members: bool = False
) -> SourceResult:
    """Group `records`, which must be oldest first within each stream. Members are 1-based record indexes."""
    collector = EventCollector(query, ALL_MEMBERS if record_members else 0)
    remaining = iter(records)
    first_batch = list(islice(remaining, BATCH_SIZE))
    if record_members or len(first_batch) < BATCH_SIZE:
        _parse_records(chain(first_batch, remaining), collector)
    else:
        reader = LargeLogReader(collector, _parse_encoded)
        for batch in chain([first_batch], iter(lambda: list(islice(remaining, BATCH_SIZE)), [])):
            lines, unencoded_records = _encode_records(batch)
            reader.read(lines)
            _parse_records(unencoded_records, collector)
        reader.close()
    return collector.finish(redact)


def _parse_records(records: Iterable[Record], collector: EventCollector) -> None:
    joiner = LineJoiner(collector.add)
    for record in records:
        collector.source_result.lines += 1
        is_one_line = _is_one_line(record)
        for log_line in parse_record(record, collector.source_result.lines):
            if is_one_line:
                joiner.feed(log_line)
            else:
                collector.add(build_single_line_event(log_line))
    joiner.close()


def _is_one_line(record: Record) -> bool:
    """Return whether `record` is a raw log line, not something that the service aggregated or parsed."""
    return record.count == 1 and not (record.first_seen or record.identity or record.external_id or record.stack)


def parse_record(record: Record, line_number: int) -> Iterator[LogLine]:
    template = LogLine(
        number=line_number,
        level_hint=parse_level(record.level),
        environment=record.environment,
        release=record.release,
        stream=f"{record.service}\0{record.stream}\0",
        stack=record.stack,
        record=record,
    )
    for log_line in parse_body(record.body.rstrip("\r\n") if isinstance(record.body, str) else record.body, template):
        if record.time:  # a timestamp in the body may be local, or cover only one of the events
            log_line.time = to_epoch_seconds(record.time)
        if record.identity or record.external_id:  # services only group and alert on errors
            log_line.level_hint = log_line.level_hint or "error"
        yield log_line


def _encode_records(records: list[Record]) -> tuple[bytes, list[Record]]:
    """Return `records` as JSON lines for the vectorized reader, and those that such a line cannot represent."""
    rows, unencoded_records = [], []
    for record in records:
        if _is_one_line(record) and not (
            record.url or record.closes or record.first_seen_ever or record.former_service
        ):
            rows.append(
                (
                    record.time,
                    record.service,
                    record.level,
                    record.environment,
                    record.release,
                    record.stream,
                    record.body,
                )
            )
        else:
            unencoded_records.append(record)
    try:
        return msgspec.json.Encoder(enc_hook=str).encode_lines(rows), unencoded_records
    except UnicodeError, TypeError, OverflowError, RecursionError:  # such as a lone surrogate
        return b"", records


def _parse_encoded(line: bytes, line_number: int) -> Iterator[LogLine]:
    try:
        row: list[Any] = msgspec.json.decode(line)
        timestamp, service, level, environment, release, stream, body = row
        time = timestamp and datetime.fromisoformat(timestamp)
    except ValueError:  # sensitivity analysis substitutes values, which may be invalid
        return
    for log_line in parse_record(Record(body, time, service, level, environment, release, stream), line_number):
        log_line.raw_timestamp = timestamp or log_line.raw_timestamp
        yield log_line
