"""Finds the tokens of a text that may be values. Missing one only makes the vectorized reader slower."""

import re
from itertools import filterfalse

import numpy as np

from triage.logs.grouping import ids
from triage.logs.vectorized.bitsets import (
    fill_to_run_end,
    find_set_bits,
    pack_bits,
    select_runs,
    shift_backward,
    shift_forward,
)
from triage.logs.vectorized.tables import Array

VALUE_PLACEHOLDER = b"\0"  # replaces a value in a masked line
Span = tuple[int, int]

_SEPARATORS_TO_SPACES = bytes.maketrans(b'"\t\n\r\v\f', b"      ")
_AFFIX_LENGTH = 4  # of which the first three are letters
_NAME_AFFIXES = np.frombuffer("".join([*ids.NAME_PREFIXES, *ids.NAME_SUFFIXES]).encode(), "<u4")
_LONG_TOKEN = re.compile(
    rb"""(?<![\w.@+/\\%\0-])
    (?: [\w+-]{8,}+ (?![.@/\0])                         # cus_KqZtLwYbHcdX
      | (?P<base64>                                     # kq/Zt==, which is split at its slashes
            [\w+\0]++ / [\w+/\0]*+ (?===)
          | (?=[\w/]*?[\d+\0]) [\w+\0]++ / [\w+/\0]*+ (?==(?![\w\0]))  # with one =, it must not be a class's name
        )
    )""",
    re.VERBOSE,
)


def find_value_bits(text: Array) -> Array:
    """Return the bitset of the tokens that are clearly values.

    Such a token contains an @ or a digit. A short number directly after letters, as in sha256, counts only in a
    hyphenated token.
    """
    digits = pack_bits(_is_in_range(text, "0", "9"))
    letters = pack_bits(_is_in_range(text | 32, "a", "z"))
    at_signs = pack_bits(text == ord("@"))
    hyphens = pack_bits(text == ord("-"))
    other_joiners = pack_bits((text == ord(".")) | (text == ord("_")) | (text == ord("+")))
    alphanumerics = digits | letters
    token_bits = alphanumerics | at_signs | hyphens | other_joiners
    after_alphanumerics = shift_forward(alphanumerics)
    inner_hyphens = hyphens & after_alphanumerics & shift_backward(alphanumerics)
    two_digits = digits & shift_backward(digits)

    seeds = at_signs & after_alphanumerics  # ada@example.com
    seeds |= digits & ~after_alphanumerics  # 17
    seeds |= digits & shift_backward(letters | inner_hyphens)  # a7f, eu1-west
    seeds |= two_digits & shift_backward(two_digits, 2)  # job2048
    seeds |= digits & fill_to_run_end(inner_hyphens, token_bits)  # web-kq7
    return _exclude_names(select_runs(seeds, token_bits), text, letters)


def split_tokens(masked_line: bytes) -> list[bytes]:
    """Split `masked_line` at separators that no id can contain."""
    return masked_line.translate(_SEPARATORS_TO_SPACES).split()


def find_id_spans(masked_line: bytes, id_free_tokens: set[bytes]) -> list[Span]:
    """Return the spans of the ids without digits in `masked_line`, skipping `id_free_tokens`."""
    spans, position = [], 0
    spaced = b" " + masked_line.translate(_SEPARATORS_TO_SPACES)
    for token in filterfalse(id_free_tokens.__contains__, spaced.split()):
        start = spaced.index(b" %b " % token, position)
        position = start + len(token)
        for match in _LONG_TOKEN.finditer(masked_line, start, position):
            if match["base64"] or ids.is_id(match[0].decode()):
                spans.append(match.span())
    return spans


def _is_in_range(text: Array, first: str, last: str) -> Array:
    return text - ord(first) <= ord(last) - ord(first)  # a lower byte wraps around


def _exclude_names(values: Array, text: Array, letters: Array) -> Array:
    """Return `values` without the tokens that may be names with digits or that start with an escape."""
    starts = values & ~shift_forward(values)
    last_four = shift_backward(values & ~shift_backward(values), _AFFIX_LENGTH - 1) & values
    offsets = find_set_bits((starts | last_four) & letters & shift_backward(letters) & shift_backward(letters, 2))
    four_bytes = np.ndarray(len(text) - 3, "<u4", text, strides=(1,))[offsets]
    affix_offsets = offsets[(four_bytes == _NAME_AFFIXES[:, None]).any(axis=0)]

    names = starts & shift_forward(pack_bits(text == ord("\\")))
    np.bitwise_or.at(names.view(np.uint8), affix_offsets >> 3, (1 << (affix_offsets & 7)).astype(np.uint8))
    if names.any():
        values &= ~select_runs(names, values)
    return values
