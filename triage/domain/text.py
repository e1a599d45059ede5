"""Helpers that format text for display."""

import json
import math
import re
from collections.abc import Mapping

# Terminals interpret control characters, and direction overrides reorder the displayed text.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# The Actions runner executes `::name` at the start of a line, and `##[name]` anywhere.
_RUNNER_COMMANDS = re.compile(r"(?m)(^[^\S\n]*:)(?=:)|(##)(?=\[)")
# Text can be truncated here without splitting a credential. Chinese and Japanese, from U+2E80, have no spaces.
_TOKEN_SEPARATOR = re.compile("[\\s,;&\u2e80-\U0010ffff]")
ZERO_WIDTH_SPACE = "\u200b"  # invisible, and prevents a parser from matching a keyword


def strip_control_characters(text: str) -> str:
    return _CONTROL_CHARACTERS.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def sanitize_for_terminal(text: str) -> str:
    """Return `text` without control characters or Actions runner commands, for a terminal or a job log."""
    return _RUNNER_COMMANDS.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", strip_control_characters(text))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1].rstrip() + "…"


def truncate_middle(text: str, limit: int) -> str:
    """Return at most `limit` characters from both ends of `text`, splitting only a token that fills an entire end."""
    if len(text) <= limit:
        return text
    separator = "\n…\n"
    half = max(1, (limit - len(separator)) // 2)
    start = _drop_first_token(text[:half][::-1])[::-1]
    end = _drop_first_token(text[-half:])
    return start + separator + end


def _drop_first_token(text: str) -> str:
    """Return `text` after its first separator, or all of it if that would leave nothing."""
    return _TOKEN_SEPARATOR.split(text, maxsplit=1)[-1].lstrip() or text


def make_code_fence(text: str, min_length: int = 3) -> str:
    """Return a backtick fence that is longer than any run of backticks in `text`."""
    max_run_length = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(min_length, max_run_length + 1)


def to_single_line(text: str, limit: int) -> str:
    return shorten(" ".join(strip_control_characters(text).split()), limit)


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def to_safe_json(data: object, indent: int | None = None) -> str:
    """Serialize `data` as ASCII JSON that contains no Actions runner command."""
    return json.dumps(data, indent=indent, default=str).replace("##[", "#\\u0023[")


def format_histogram(timeline: Mapping[int, int], start: int, end: int, width: int) -> str:
    """Render `timeline` as a row of `width` bars. A bucket without events is a space."""
    counts = [0] * width
    for time, count in timeline.items():
        counts[(time - start) * width // (end - start + 1)] += count
    return "".join(" ▁▂▃▄▅▆▇█"[math.ceil(8 * count / max(1, *counts))] for count in counts)
