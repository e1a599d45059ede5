"""A block of lines, with the spans of their values and their masked form, in which each value is one placeholder."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np

from triage.logs.vectorized import bitsets
from triage.logs.vectorized.tables import Array, combine_hashes, expand_ranges
from triage.logs.vectorized.value_tokens import VALUE_PLACEHOLDER, Span, find_id_spans, find_value_bits

_LOW_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_TYPICAL_SPAN_LENGTH = 32  # bytes; few spans are longer
_MAX_SPARSE_FRACTION = 0.3  # up to this fraction of a block, indexing only the selected lines is faster


class LineBlock:
    """Complete lines, indexed from 0."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        # The padding also keeps reads near the end of the text within bounds.
        padded = text.replace(VALUE_PLACEHOLDER, b"\1") + b" " * (bitsets.WORD_BITS + -len(text) % bitsets.WORD_BITS)
        self.bytes = np.frombuffer(padded, np.uint8)
        # the 8 bytes at each offset
        self.uint64_view = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
        line_feeds = bitsets.find_set_bits(bitsets.pack_bits(self.bytes == ord("\n")))
        self.line_starts = np.concatenate(([0], line_feeds + 1))
        values = find_value_bits(self.bytes)
        self._outside_values = bitsets.unpack_bits(~values)
        # keep each value's first byte
        self._in_masked_line = bitsets.unpack_bits(~(values & bitsets.shift_forward(values)))
        self._all_values: ValueIndex | None = None

    def get_line(self, line_index: int) -> bytes:
        return self.text[self._get_line_slice(line_index)]

    def get_text(self, lines: Array) -> bytes:
        """Return the concatenated text of `lines`, which must be sorted."""
        if len(lines) == len(self.line_starts) - 1:
            return self.text
        begins_run = np.diff(lines, prepend=-2) != 1
        ends_run = np.diff(lines, append=-2) != 1
        starts, ends = self.line_starts[lines[begins_run]], self.line_starts[lines[ends_run] + 1]
        return b"".join([self.text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)])

    def build_masked_lines(self) -> list[bytes]:
        marked = self.bytes * self._outside_values.view(np.uint8)
        return BytesIO(marked[self._in_masked_line].tobytes()).readlines()[:-1]

    def mask_ids(self, line_index: int, masked_line: bytes, id_free_tokens: set[bytes]) -> bytes:
        """Mask the ids that have no digit in the line at `line_index`, and return its new masked line."""
        spans = find_id_spans(masked_line, id_free_tokens)
        if not spans:
            return masked_line
        line_slice = self._get_line_slice(line_index)
        line_offsets = self._in_masked_line[line_slice].nonzero()[0]  # the offset of each byte of `masked_line`
        for start, end in spans:
            self._outside_values[
                line_slice.start + line_offsets.item(start) : line_slice.start + line_offsets.item(end)
            ] = False
        return replace_spans(masked_line, [(span, VALUE_PLACEHOLDER) for span in spans])

    def get_value_spans(self, line_index: int) -> list[Span]:
        """Return the value spans of the line at `line_index`, relative to its start."""
        edges = _find_value_edges(self._outside_values[self._get_line_slice(line_index)]).nonzero()[0].tolist()
        return list(zip(edges[::2], edges[1::2], strict=True))

    def build_value_index(self, lines: Array) -> ValueIndex:
        """Return an index of the values in `lines`. Call `mask_ids` first."""
        if self._all_values:
            return self._all_values
        edge_flags = _find_value_edges(self._outside_values)
        if len(lines) > _MAX_SPARSE_FRACTION * len(self.line_starts):
            self._all_values = ValueIndex(edge_flags.nonzero()[0], self.line_starts)
            return self._all_values
        rows = edge_flags.reshape(-1, bitsets.WORD_BITS)
        first_rows, last_rows = (
            self.line_starts[lines] // bitsets.WORD_BITS,
            self.line_starts[lines + 1] // bitsets.WORD_BITS,
        )
        is_selected = np.zeros(len(rows), bool)
        is_selected[expand_ranges(first_rows, last_rows - first_rows + 1)] = True
        selected_rows = is_selected.nonzero()[0]
        edge_offsets = rows.take(selected_rows, axis=0).ravel().nonzero()[0]
        return ValueIndex(
            selected_rows[edge_offsets // bitsets.WORD_BITS] * bitsets.WORD_BITS + edge_offsets % bitsets.WORD_BITS,
            self.line_starts,
        )

    def hash_spans(self, starts: Array, ends: Array) -> Array:
        """Return a hash of the bytes in each span from `starts` to `ends`."""
        lengths = ends - starts
        hashes = np.zeros(len(lengths), np.uint64)
        # Iterate backward, since a hash stays 0 until its span is reached.
        for offset in reversed(range(0, lengths.max(initial=0), 8)):
            selection = slice(None) if offset < _TYPICAL_SPAN_LENGTH else (lengths > offset).nonzero()[0]
            chunks = self.uint64_view[starts[selection] + offset] & _LOW_BYTE_MASKS.take(
                lengths[selection] - offset, mode="clip"
            )
            hashes[selection] = combine_hashes(hashes[selection], chunks)
        return hashes

    def _get_line_slice(self, line_index: int) -> slice:
        return slice(self.line_starts.item(line_index), self.line_starts.item(line_index + 1))


class ValueIndex:
    """Looks up value spans by line index and by value index within the line."""

    def __init__(self, edges: Array, line_starts: Array) -> None:
        self._edges = edges  # alternating start and end offsets
        self._first_edges = np.searchsorted(edges, line_starts)

    def get_spans(self, lines: Array, value_indexes: Array | int) -> tuple[Array, Array]:
        """Return the start offsets and end offsets of the values at `value_indexes` in `lines`."""
        edges = self._first_edges.take(lines) + 2 * value_indexes
        return self._edges.take(edges), self._edges.take(edges + 1)


def replace_spans(line: bytes, changes: Sequence[tuple[Span, bytes]]) -> bytes:
    """Return `line` with each span in `changes` replaced by its text. The spans must be sorted."""
    parts, position = [], 0
    for (start, end), text in changes:
        parts += [line[position:start], text]
        position = end
    return b"".join(parts) + line[position:]


def _find_value_edges(outside_values: Array) -> Array:
    """Return flags for the first byte of each value and the byte after its last."""
    edge_flags = np.empty_like(outside_values)
    edge_flags[0] = not outside_values[0]
    np.not_equal(outside_values[1:], outside_values[:-1], out=edge_flags[1:])
    return edge_flags
