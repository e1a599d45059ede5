"""Decodes a stream of JSON documents of any size in bounded memory."""

import json
import re
from codecs import iterdecode
from collections.abc import Iterable, Iterator
from typing import Any

from triage.logs.parsing.envelopes import ENVELOPE_KEYS, MAX_DEPTH
from triage.logs.parsing.structured import is_record

BUFFER_SIZE = 8 << 20  # characters; a value up to this size is decoded in one call

_TOP_LEVEL_SEPARATORS = re.compile(r"[\s,\[\]}]*")
_SEPARATORS = re.compile(r"[\s,:]*")
_UNTIL_OBJECT = re.compile(r"[^{]*")
_DECODER = json.JSONDecoder(strict=False)


class JsonDocumentReader:
    """Yields each top-level value, or each element of a top-level array.

    An envelope that is oversized or truncated is yielded once per record, with the fields that precede that record,
    such as an OTLP resource. After a syntax error, reading resumes at the next object.
    """

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self.has_syntax_error = False
        self._chunks = iterdecode(blocks, "utf-8", errors="replace")
        self._buffer = ""
        self._position = 0
        self._line_number = 1  # of `_counted_position`
        self._counted_position = 0
        self._value_line_number = 1

    def read_values(self) -> Iterator[tuple[int, Any]]:
        """Yield each value with the number of its first line."""
        while self._skip(_TOP_LEVEL_SEPARATORS):
            try:
                for value in self._read_value(depth=0):
                    yield self._value_line_number, value
            except ValueError, RecursionError:
                self.has_syntax_error = True
                self._skip(_UNTIL_OBJECT)

    def get_line_count(self) -> int:
        """Return the number of lines, once `read_values` is exhausted."""
        return self._line_number - self._buffer.endswith("\n")

    def _read_value(self, depth: int) -> Iterator[Any]:
        try:
            value = self._decode_value()
        except ValueError, RecursionError:
            if not self._buffer.startswith("{", self._position) or depth >= MAX_DEPTH:
                raise
            yield from self._split_object(depth)
        else:
            yield value

    def _split_object(self, depth: int) -> Iterator[dict[str, Any]]:
        fields: dict[str, Any] = {}
        is_envelope = False
        self._position += 1
        while self._skip(_SEPARATORS) != "}":
            if not self._buffer.startswith('"', self._position):
                raise ValueError("Expected an object key.")
            key = self._decode_value()
            first_character = self._skip(_SEPARATORS)
            has_records = key in ENVELOPE_KEYS and not is_record(fields)
            if has_records and first_character == "[":
                parts = self._split_array(depth + 1)
            elif has_records and key == "hits":  # Elasticsearch nests its array in an object
                parts = self._read_value(depth + 1)
            else:
                fields[key] = self._decode_value()
                continue
            is_envelope = True
            for part in parts:
                yield fields | {key: part}
        self._position += 1
        if not is_envelope:
            yield fields

    def _split_array(self, depth: int) -> Iterator[Any]:
        self._position += 1
        while self._skip(_SEPARATORS) != "]":
            for element in self._read_value(depth):
                yield [element]
        self._position += 1

    def _decode_value(self) -> Any:
        self._value_line_number = self._line_number
        value, self._position = _DECODER.raw_decode(self._buffer, self._position)
        return value

    def _skip(self, pattern: re.Pattern[str]) -> str:
        """Advance past `pattern`, refill the buffer, and return the next character: "" at the end of the input."""
        while True:
            self._position = pattern.match(self._buffer, self._position).end()  # type: ignore[union-attr]
            self._line_number += self._buffer.count("\n", self._counted_position, self._position)
            self._counted_position = self._position
            if len(self._buffer) - self._position >= BUFFER_SIZE or (chunk := next(self._chunks, None)) is None:
                return self._buffer[self._position : self._position + 1]
            self._buffer = self._buffer[self._position :] + chunk
            self._position = self._counted_position = 0
