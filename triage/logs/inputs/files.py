"""Reads log files and streams in any supported encoding, compression and container format."""

import gzip
import io
import re
import sys
import zlib
from bisect import bisect_left
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, iterdecode
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from triage.domain.events import Query, SourceResult
from triage.domain.text import pluralize
from triage.errors import ConfigError
from triage.logs.grouping.collector import ALL_MEMBERS, EventCollector
from triage.logs.grouping.groups import MAX_SAMPLES
from triage.logs.inputs.json_documents import JsonDocumentReader
from triage.logs.inputs.readers import BlockReader, LargeLogReader, LineReader
from triage.logs.inputs.runner_output import OUTPUT_SIGNATURES, RunnerReader
from triage.logs.parsing.csv_export import is_csv, read_csv
from triage.logs.parsing.envelopes import extract_records
from triage.logs.parsing.formats import parse_body, parse_line
from triage.logs.parsing.log_line import LogLine
from triage.logs.parsing.multiline import LineJoiner
from triage.logs.parsing.newest_first import has_reversed_traces, order_oldest_first
from triage.redact import Redactor

BLOCK_SIZE = 1 << 20
PREFIX_SIZE = 2 << 20  # bytes used to detect the file's format
MIN_VECTORIZED_SIZE = 200_000  # bytes; below this, importing numpy costs more than vectorizing saves
MAX_LINE_SIZE = 8 << 20
_JSON_DOCUMENT = re.compile(
    rb'\s*(?:\[\s*(?:\{\s*"|\[\s*\{|"[^\n]*",?\s*[\n\]]|\]\s*$)|\{[ \t\r]*\n\s*"|\{"[^\n]{500000})'
)

ProgressCallback = Callable[[int], None]


def scan_files(
    paths: Sequence[str],
    query: Query,
    redact: Redactor,
    *,
    record_members: bool = False,
    max_members: int = ALL_MEMBERS,
    max_samples: int = MAX_SAMPLES,
    progress: ProgressCallback | None = None,
) -> SourceResult:
    """Group the events of the log files at `paths`. `-` is standard input.

    With `record_members`, each group has the line numbers of its last `max_members` events. `progress` is called with
    the size in bytes of each read.
    """
    collector = EventCollector(query, max_members if record_members else 0, max_samples)
    for path in dict.fromkeys(paths):
        try:
            with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as stream:
                _scan(stream, "standard input" if path == "-" else path, collector, progress)
        except OSError as error:
            raise ConfigError(f"Cannot read the log file {path}: {error.strerror or error}.") from error
    return collector.finish(redact)


def scan_stream(
    stream: BinaryIO, name: str, query: Query, redact: Redactor, record_members: bool = False
) -> SourceResult:
    collector = EventCollector(query, ALL_MEMBERS if record_members else 0)
    _scan(stream, name, collector, None)
    return collector.finish(redact)


def read_numbered_lines(path: str, line_numbers: Collection[int] | None = None) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, or only those in `line_numbers`. Decoding and numbering match `scan_files`."""
    discarded_result = SourceResult()
    selected_numbers = sorted(line_numbers or ())
    first_number = 1
    with Path(path).open("rb") as stream:
        _, blocks = _open_decoded(stream, path, discarded_result, None)
        for block in _align_to_lines(blocks, path, discarded_result):
            lines = io.BytesIO(block).readlines()
            numbers: Sequence[int] = range(first_number, first_number + len(lines))
            if line_numbers is not None:
                numbers = selected_numbers[
                    bisect_left(selected_numbers, first_number) : bisect_left(
                        selected_numbers, first_number + len(lines)
                    )
                ]
            for number in numbers:
                yield number, lines[number - first_number].decode(errors="replace").rstrip("\r\n")
            first_number += len(lines)


def _scan(stream: BinaryIO, name: str, collector: EventCollector, progress: ProgressCallback | None) -> None:
    collector.begin_file()
    prefix, blocks = _open_decoded(stream, name, collector.source_result, progress)
    if _JSON_DOCUMENT.match(prefix):
        _join_lines(order_oldest_first(_parse_json_document(blocks, name, collector)), collector)
    elif is_csv(prefix):
        _scan_csv(_align_to_lines(blocks, name, collector.source_result), collector)
    elif has_reversed_traces(prefix):
        _scan_newest_first(_align_to_lines(blocks, name, collector.source_result), collector)
    else:
        reader = _select_reader(prefix, collector)
        for block in _align_to_lines(blocks, name, collector.source_result):
            reader.read(block)
        reader.close()
    if prefix.strip() and not collector.is_recognized:
        collector.source_result.problems.append(
            f"Nothing in {name} looks like a log: no time, level or stack trace was recognised. "
            "Check that it is UTF-8 text, or group every line with --severity-focus all."
        )


def _select_reader(prefix: bytes, collector: EventCollector) -> BlockReader:
    if any(signature in prefix for signature in OUTPUT_SIGNATURES):
        return RunnerReader(collector)
    if len(prefix) < MIN_VECTORIZED_SIZE:
        return LineReader(collector)
    return LargeLogReader(collector)


def _open_decoded(
    stream: BinaryIO, name: str, source_result: SourceResult, progress: ProgressCallback | None
) -> tuple[bytes, Iterator[bytes]]:
    """Return the file's prefix, for format detection, and all of its blocks. Both are UTF-8 with LF line endings."""
    blocks = _read_blocks(stream, name, source_result, progress)
    first_block = next(blocks)
    blocks = chain([first_block.removeprefix(BOM_UTF8)], blocks)
    if first_block.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        blocks = (text.encode() for text in iterdecode(blocks, "utf-16", errors="replace"))
    prefix_blocks = list(islice(blocks, PREFIX_SIZE // BLOCK_SIZE))
    prefix, blocks = b"".join(prefix_blocks), chain(prefix_blocks, blocks)
    if b"\r" in prefix and b"\n" not in prefix:
        return prefix.replace(b"\r", b"\n"), (block.replace(b"\r", b"\n") for block in blocks)
    return prefix, blocks


class _PeekedStream(io.RawIOBase):
    """A stream whose first two bytes have been read ahead to detect gzip."""

    def __init__(self, stream: BinaryIO, progress: ProgressCallback | None) -> None:
        self._stream, self._progress = stream, progress
        self.peeked = stream.read(2)

    def read(self, size: int = -1) -> bytes:
        data, self.peeked = self.peeked + self._stream.read(max(size - len(self.peeked), 0)), b""
        if self._progress:
            self._progress(len(data))
        return data


def _read_blocks(
    stream: BinaryIO, name: str, source_result: SourceResult, progress: ProgressCallback | None
) -> Iterator[bytes]:
    source = _PeekedStream(stream, progress)
    read_chunk = gzip.GzipFile(fileobj=source).read1 if source.peeked == b"\x1f\x8b" else source.read
    block = b""
    try:
        while chunk := read_chunk(BLOCK_SIZE):
            if len(block := block + chunk) >= BLOCK_SIZE:
                yield block
                block = b""
    except EOFError, zlib.error, gzip.BadGzipFile:
        source_result.problems.append(f"{name} is a corrupt or truncated gzip file, so it was only partly read.")
    yield block


def _align_to_lines(blocks: Iterable[bytes], name: str, source_result: SourceResult) -> Iterator[bytes]:
    """Yield `blocks` re-split at line boundaries, truncating lines longer than `MAX_LINE_SIZE`."""
    remainder, truncated_count = b"", 0
    for block in blocks:
        end = block.rfind(b"\n") + 1
        if not end:
            remainder = (remainder + block)[: MAX_LINE_SIZE + 1]
            continue
        if len(remainder) + (first_newline := block.find(b"\n")) > MAX_LINE_SIZE:
            remainder, block, end, truncated_count = (
                (remainder + block[:first_newline])[:MAX_LINE_SIZE],
                block[first_newline:],
                end - first_newline,
                truncated_count + 1,
            )
        yield remainder + memoryview(block)[:end]
        remainder = block[end:]
    if remainder:
        truncated_count += len(remainder) > MAX_LINE_SIZE
        yield remainder + b"\n"
    if truncated_count:
        source_result.notes.append(
            f"Read only the first {MAX_LINE_SIZE >> 20} MiB of {pluralize(truncated_count, 'line')} in {name}."
        )


def _scan_csv(blocks: Iterable[bytes], collector: EventCollector) -> None:
    def decode_lines() -> Iterator[str]:
        for block in blocks:
            collector.source_result.lines += block.count(b"\n")
            yield from io.StringIO(block.decode(errors="replace"), newline="")

    collector.is_recognized = True  # the header row is enough, even without data rows
    _join_lines(read_csv(decode_lines()), collector)


def _scan_newest_first(blocks: Iterable[bytes], collector: EventCollector) -> None:
    def parse_lines() -> Iterator[LogLine]:
        for number, line in enumerate(chain.from_iterable(map(io.BytesIO, blocks)), 1):
            collector.source_result.lines += 1
            yield from parse_line(line, number)

    _join_lines(order_oldest_first(parse_lines()), collector)


def _join_lines(log_lines: Iterable[LogLine], collector: EventCollector) -> None:
    joiner = LineJoiner(collector.add)
    for log_line in log_lines:
        joiner.feed(log_line)
    joiner.close()


def _parse_json_document(blocks: Iterator[bytes], name: str, collector: EventCollector) -> Iterator[LogLine]:
    """Yield the records of JSON that is not one value per line."""
    reader = JsonDocumentReader(blocks)
    is_empty = True
    for line_number, value in reader.read_values():
        for record in extract_records(value):
            is_empty = False
            yield from parse_body(record, LogLine(number=line_number))
    collector.is_recognized |= is_empty and not reader.has_syntax_error
    collector.source_result.lines += reader.get_line_count()
    if reader.has_syntax_error:
        collector.source_result.notes.append(f"{name} is not complete JSON; only its complete records were read.")
