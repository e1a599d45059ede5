"""Flags the lines that an `ignore` pattern may match, since a match can depend on any of their values."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import re2

from triage.logs.grouping import ids
from triage.logs.grouping.describe import get_ignore_texts
from triage.logs.parsing.events import Event
from triage.logs.vectorized.block import LineBlock
from triage.logs.vectorized.tables import Array

_CHARACTER_CLASS = r"\[\^?\]?(?:\\.|[^\]\\])*\]"
_QUANTIFIER = r"\{[\d,]*\}"
_PATTERN_PART = re.compile(rf"\\.|{_CHARACTER_CLASS}|[\^$]", re.DOTALL)
# A message is a substring of its line, so anchors become token boundaries.
_ANCHORS = {"^": r"(?<!\w)", r"\A": r"(?<!\w)", "$": r"(?![\w.@-])", r"\Z": r"(?![\w.@-])"}
_PATTERN_TOKEN = re.compile(
    rf"""\(\? (?:P<\w+> | P=\w+ | [a-zA-Z-]*) | {_QUANTIFIER}                             # syntax, not text
    | \\ (?:[xuU][0-9a-fA-F]+ | \d+ | N\{{.*?\}} | [^dwS.-])
    | (?P<word> (?: (?:[\w@-] | \\[dwS.-] | {_CHARACTER_CLASS} | \.(?![*+])) (?:[*+?]|{_QUANTIFIER})* )+ )  # 4\d{{2}}
    """,
    re.VERBOSE | re.DOTALL,
)
# Most patterns are simple, such as: (?i)^mail to .* bounced|timeout after \d+
# RE2 interprets these as Python does, and matches them all in one pass. They cannot match a JSON escape.
_SIMPLE_PATTERN = re.compile(
    r"(?:\(\?i\))? (?: [A-Za-z0-9_\ :,|()^$-] | \(\?: | \)\? | \.[*+] | \\d[*+]? | \\\. )*", re.VERBOSE
)
_RE2_ANCHORS = {"^": r"(?:^|\W|\\n)", "$": r"[^\w.@-]"}
_TOKEN = re.compile(r"(?P<word>[\w@.-]+)")
_VALUE_INDICATOR = re.compile(r"\d|@|\\d")


class IgnoreMatcher:
    def __init__(self, patterns: Sequence[str]) -> None:
        simple_patterns = list(filter(_SIMPLE_PATTERN.fullmatch, patterns))
        alternation = "|".join(f"(?:{_replace_anchors(pattern, _RE2_ANCHORS)})" for pattern in simple_patterns)
        self._simple_regex = re2.compile(f"(?m){alternation}".encode()) if simple_patterns else None
        self._complex_regexes = [_compile_for_line(pattern) for pattern in patterns if pattern not in simple_patterns]
        self._generalized_regexes = []  # patterns with a literal value, changed to match any value
        for pattern in patterns:
            generalized = _PATTERN_TOKEN.sub(_replace_value_with_zero, pattern)
            if generalized != pattern:
                self._generalized_regexes.append(_compile_for_line(generalized))

    def match_lines(self, block: LineBlock, lines: Array) -> Array:
        """Return a flag per line of `block`: 1 if it is in `lines` and a pattern matches it, otherwise 0."""
        lines = np.sort(lines)
        text = block.get_text(lines)
        match_flags = np.zeros(len(block.line_starts) - 1, np.uint64)
        if self._simple_regex and text:
            ends = np.cumsum(block.line_starts[lines + 1] - block.line_starts[lines])
            last_bytes = [match.end() - 1 for match in self._simple_regex.finditer(text)]
            match_flags[lines[np.searchsorted(ends, last_bytes, "right")]] = 1
        for text_variant in _get_text_variants(text.decode(errors="replace")) if self._complex_regexes else ():
            for pattern in self._complex_regexes:
                match_flags[lines[list(_find_matching_lines(pattern, text_variant))]] = 1
        return match_flags

    def can_miss_match(self, lines: bytes, events: list[Event]) -> bool:
        """Return whether, for some values, a pattern would match `events` but not their raw `lines`.

        This can happen because a record's message and sample are assembled from its fields.
        """
        raw_texts = _get_text_variants(lines.decode(errors="replace"))
        parsed_texts = [text for event in events for text in get_ignore_texts(event)]
        return any(
            _matches_any_text(regex, parsed_texts) and not _matches_any_text(regex, raw_texts)
            for regex in self._generalized_regexes
        )


def _compile_for_line(pattern: str) -> re.Pattern[str]:
    return re.compile(_replace_anchors(pattern, _ANCHORS))


def _replace_anchors(pattern: str, anchors: dict[str, str]) -> str:
    return _PATTERN_PART.sub(lambda part: anchors.get(part[0], part[0]), pattern)


def _get_text_variants(text: str) -> list[str]:
    """Return `text`, plus a JSON-unescaped copy if it has escapes. Both have the same line count."""
    if "\\" not in text:
        return [text]
    return [text, text.replace('\\"', '"').replace("\\n", "\r").replace("\\\\", "\\")]


def _matches_any_text(generalized_regex: re.Pattern[str], texts: list[str]) -> bool:
    return any(generalized_regex.search(_TOKEN.sub(_replace_value_with_zero, text)) for text in texts)


def _replace_value_with_zero(match: re.Match[str]) -> str:
    token = match["word"]
    return "0" if token and (_VALUE_INDICATOR.search(token) or ids.is_id(token)) else match[0]


def _find_matching_lines(pattern: re.Pattern[str], text: str) -> Iterator[int]:
    line, position = 0, 0
    while (match := pattern.search(text, position)) and match.start() < len(text):
        line += text.count("\n", position, match.start())
        yield line
        line, position = line + 1, text.index("\n", match.start()) + 1
