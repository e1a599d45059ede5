"""Finds the significant values in a text by substituting other values and parsing it again."""

from collections.abc import Callable, Mapping
from string import ascii_lowercase, ascii_uppercase, digits
from typing import NamedTuple

MAX_CODE_LENGTH = 6  # bytes; a longer value is never parsed as a status, a level or a failure count
_PROBE_CODES = (b"502", b"15", b"0")  # together these change the meaning of any such number or signal
# Hex stays hex, 0x stays, and no number gains a leading zero.
_SUBSTITUTION_TABLE = bytes.maketrans(
    (digits + ascii_lowercase).encode(), b"1234567891" + b"bcdefa" + b"hijklmnopqrstuvwyxzg"
)
_NEXT_CAPITAL = bytes.maketrans(ascii_uppercase.encode(), b"BCDEFA" + b"HIJKLMNOPQRSTUVWXYZG")


class LineValue(NamedTuple):
    """A value in a line. Equal values are substituted together, since trace lines repeat their stream name."""

    text: bytes
    in_header: bool  # if so, a replacement must have the same format


Substitutions = frozenset[tuple[LineValue, bytes]]  # pairs of a value and its replacement
NO_SUBSTITUTIONS: Substitutions = frozenset()
_Trial = Mapping[LineValue, bytes]


def make_similar_value(value: bytes) -> bytes:
    """Return a different value with the same format.

    Only a leading capital changes, since it may be a level; any other may be part of a timestamp format.
    """
    return (value[:1].translate(_NEXT_CAPITAL) + value[1:]).translate(_SUBSTITUTION_TABLE)


def find_significant_values(
    values: list[LineValue], compute_outcome: Callable[[Substitutions], object]
) -> tuple[set[LineValue], set[LineValue]]:
    """Return the names, in which every byte is significant, and the values that are significant only as short codes."""

    def run_trial(changes: _Trial) -> object:
        return compute_outcome(frozenset(changes.items()))

    def bisect_values(base: _Trial, other: _Trial, candidates: list[LineValue]) -> list[LineValue]:
        """Return the `candidates` whose change from `base` to `other` changes the outcome, using bisection."""
        if not candidates or run_trial({**base, **{value: other[value] for value in candidates}}) == run_trial(base):
            return []
        if len(candidates) == 1:
            return candidates
        half = len(candidates) // 2
        return (
            bisect_values(base, other, candidates[:half]) + bisect_values(base, other, candidates[half:]) or candidates
        )

    names: set[LineValue] = set()
    codes: set[LineValue] = set()
    while True:  # one significant value can hide another, so retry the rest without it
        remaining = [value for value in values if value not in names and value not in codes]
        if significant := bisect_values({}, {value: make_similar_value(value.text) for value in remaining}, remaining):
            names.update(significant)
            continue
        remaining = list(filter(_can_be_code, remaining))
        trials = [{value: _fit_code(value, code) for value in remaining} for code in _PROBE_CODES]
        if not (significant := [value for trial in trials for value in bisect_values({}, trial, remaining)]):
            break
        codes.update(significant)
    # Some values are significant only in combination, as in "0 errors, 0 failed".
    for code in _PROBE_CODES:
        background = {value: _fit_code(value, code) for value in (*names, *codes) if _is_short_number(value)}
        codes.update(value for trial in trials for value in bisect_values(background, trial, remaining))
    return names, codes


def _can_be_code(value: LineValue) -> bool:
    return not value.in_header or _is_short_number(value)


def _is_short_number(value: LineValue) -> bool:
    return value.text.isdigit() and len(value.text) <= len(_PROBE_CODES[0])


def _fit_code(value: LineValue, code: bytes) -> bytes:
    """Return `code` as a replacement for `value`, truncated or padded to its length if it is in a header."""
    if not value.in_header:
        return code
    return code.rjust(len(value.text), b"1")[: len(value.text)]
