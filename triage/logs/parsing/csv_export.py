"""Reads logs that a service such as Datadog, CloudWatch or Kibana exported as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from triage.domain import log_fields
from triage.logs.parsing.formats import parse_body
from triage.logs.parsing.log_line import LogLine
from triage.logs.parsing.newest_first import order_oldest_first
from triage.logs.parsing.structured import is_field_name

MAX_HEADER_BYTES = 1 << 15
MAX_TITLE_ROWS = 5  # above the header row of a spreadsheet
MAX_CELL_SIZE = 8 << 20
MAX_COLUMN_NAME_TOKENS = 4

_SEPARATORS = ",;\t"  # spreadsheets export with the last two
_EMPTY_CELLS = ("", "-")
_COLUMN_NAME = re.compile(r"[^\W\d][\w.@ ()/-]*|[@_][\w.@/-]+|")
# Maps column names to the record fields that they represent.
_COLUMN_ALIASES = {"content": "message", "log message": "message", "host": "stream", "log level": "level"}


def is_csv(prefix: bytes) -> bool:
    """Return whether the file `prefix` contains a header row with a message column."""
    lines = prefix[:MAX_HEADER_BYTES].splitlines()[: MAX_TITLE_ROWS + 1]
    return any(_detect_separator(line.decode("utf-8-sig", errors="replace")) for line in lines)


def read_csv(lines: Iterable[str]) -> Iterator[LogLine]:
    """Yield the log lines of a CSV export. `lines` must keep their line endings, since a cell may span several."""
    remaining = iter(lines)
    for line_number, line in enumerate(remaining, 1):
        text = line.strip("\ufeff\r\n")
        if separator := _detect_separator(text):
            names = [_get_field_name(column) for column in _split_cells(text, separator)]
            rows = _read_rows(remaining, names, separator, line_number)
            yield from order_oldest_first(
                log_line for first_line, fields in rows for log_line in parse_body(fields, LogLine(first_line))
            )
        else:  # a title above the header row
            yield from parse_body(text, LogLine(line_number))


def _read_rows(
    lines: Iterator[str], names: list[str], separator: str, line_offset: int
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's first line number and its fields. `line_offset` lines of the file precede `lines`."""
    csv.field_size_limit(MAX_CELL_SIZE)
    reader = csv.reader(lines, delimiter=separator)
    while True:
        line_number = line_offset + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:  # reported as an event, so that the row is not silently dropped
            yield line_number, {"level": "error", "message": f"A row of the CSV export could not be read: {error}"}
            continue
        fields = {
            name: _normalize_cell(cell) for name, cell in zip(names, cells, strict=False) if cell not in _EMPTY_CELLS
        }
        if fields:
            yield line_number, fields


def _detect_separator(header: str) -> str | None:
    """Return the separator that splits `header` into column names including a message column, or None."""
    for separator in _SEPARATORS:
        columns = _split_cells(header, separator)
        known_fields = [name for name in map(_get_field_name, columns) if is_field_name(name)]
        has_message = any(name in log_fields.MESSAGE_FIELDS for name in known_fields)
        is_distinctive = len(known_fields) > 1 or len(columns) > 2 or "@message" in columns
        if has_message and is_distinctive and all(map(_is_column_name, columns)):
            return separator
    return None


def _split_cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader(io.StringIO(line, newline=""), delimiter=separator), [])]


def _is_column_name(cell: str) -> bool:
    return bool(_COLUMN_NAME.fullmatch(cell)) and len(cell.split()) <= MAX_COLUMN_NAME_TOKENS


def _get_field_name(column: str) -> str:
    """Return the record field for `column`. Datadog capitalizes built-in columns and prefixes attributes with `@`."""
    for name in (column, column.lower(), column.removeprefix("@"), column.removeprefix("_source.")):
        if is_field_name(name):
            return name
    return _COLUMN_ALIASES.get(column.lower(), column)


def _normalize_cell(cell: str) -> str:
    """Strip the extra quotes that Datadog puts around a name, and normalize line endings."""
    if len(cell) > 2 and cell[0] == cell[-1] == '"' and cell.count('"') == 2:
        return cell[1:-1]
    return cell.replace("\r\n", "\n")
