"""Collapses a multiline exception message to its first line, for runtimes that print a suffix after the message.

Database and HTTP client errors often have such messages. Their continuation lines would parse as other exceptions.
"""

import re
from typing import NamedTuple

from triage.domain.events import Frame
from triage.logs.parsing.exception_lines import DATABASE_DETAIL

_Line = tuple[str, Frame | None]  # a line and its frame, if any
# never the first line of a message
_CONTINUATION_LINE = rf"(?:(?:{DATABASE_DETAIL.pattern}|\s|Did you mean).*)?"


class _MessageFormat(NamedTuple):
    language: str
    opening: re.Pattern[str] | None  # None if the message begins the trace
    closing: re.Pattern[str]  # its group `end` is what follows the message


_MESSAGE_FORMATS = (
    # Rails: Declined (no card…):
    _MessageFormat("ruby", re.compile(r"^ ?[A-Z][\w:]*+ \("), re.compile(r"(?P<end>\):)$")),
    # Ruby's Logger: no card… (Declined)
    _MessageFormat("ruby", None, re.compile(rf"^{_CONTINUATION_LINE}(?P<end> \([A-Z][\w:]*+\))$")),
    # Perl: no card… at /app/Cart.pm line 14.
    _MessageFormat("perl", None, re.compile(rf"^{_CONTINUATION_LINE}(?P<end> at \S+ line \d++[.,].*)")),
    # Monolog: [object] (Declined(code: 0): no card… at /app/a.php:3)
    _MessageFormat("php", re.compile(r"\[object\] \("), re.compile(r"(?P<end> at \S+\.php:\d++\))")),
    # PHP: Uncaught Declined: no card… in /app/a.php:3
    _MessageFormat(
        "php",
        re.compile(r"(?:Uncaught|^Next) [\w\\]++: |(?<!\S)(?:[A-Z]\w*+\\[\w\\]++|\w*(?:Error|Exception)): "),
        re.compile(r"(?P<end> in \S+\.php:\d++)$"),
    ),
)


def collapse_multiline_messages(
    lines: list[str], frames: list[Frame | None], language: str
) -> tuple[list[str], list[Frame | None]]:
    """Return `lines` and their `frames` with every exception message reduced to its first line."""
    pairs = list(zip(lines, frames, strict=True))
    for message_format in _MESSAGE_FORMATS:
        if message_format.language == language:
            pairs = _collapse_messages(pairs, message_format)
    return [text for text, _ in pairs], [frame for _, frame in pairs]


def _collapse_messages(lines: list[_Line], message_format: _MessageFormat) -> list[_Line]:
    collapsed: list[_Line] = []
    start = None if message_format.opening else 0  # index in `collapsed` of the unterminated message
    for text, frame in lines:
        if frame:
            start = None
        elif message_format.opening and message_format.opening.search(text):
            start = len(collapsed)
        collapsed.append((text, frame))
        if start is None or not (closing := message_format.closing.search(text)):
            continue
        if start < len(collapsed) - 1:
            collapsed[start:] = [(collapsed[start][0] + closing["end"], None)]
        start = None
    return collapsed
