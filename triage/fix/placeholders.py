"""Keeps the redaction placeholder out of the user's files by restoring the original values."""

import re
from collections.abc import Callable
from difflib import SequenceMatcher

from triage.errors import ToolError
from triage.redact import REDACTED

MIN_SIMILARITY = 0.6  # between an edited line and its presumed original

Redact = Callable[[str], str]


class PlaceholderError(ToolError):
    """A placeholder does not correspond to any redacted value."""


def redact_lines(text: str, redact: Redact) -> str:
    """Redact `text` line by line, as it is shown to a model."""
    return "\n".join(redact(line) for line in text.split("\n"))


def restore_redacted(path: str, old: str, new: str, redact: Redact) -> str:
    """Return `new` with each placeholder replaced by the value that was redacted from `old`."""
    if REDACTED not in new:
        return new
    old_lines = old.split("\n")
    redacted_lines = [redact(line) for line in old_lines]
    lines = new.split("\n")
    matcher = SequenceMatcher(None, redacted_lines, [redact(line) for line in lines], autojunk=False)

    unmatched_indexes = {index for index, line in enumerate(redacted_lines) if REDACTED in line}
    edited_indexes = []
    for operation, old_start, _, start, end in matcher.get_opcodes():
        for index in range(start, end):
            origin = old_start + index - start
            if operation == "equal":
                unmatched_indexes.discard(origin)
            if REDACTED not in lines[index]:
                continue
            if operation == "equal":
                lines[index] = old_lines[origin]
            else:
                edited_indexes.append(index)

    for index in edited_indexes:
        origins = [
            candidate
            for candidate in sorted(unmatched_indexes)
            if redacted_lines[candidate].count(REDACTED) == lines[index].count(REDACTED)
        ]
        similarity = {candidate: _compute_similarity(redacted_lines[candidate], lines[index]) for candidate in origins}
        origin = max(origins, key=similarity.__getitem__, default=-1)
        values = _extract_redacted_values(redacted_lines[origin], old_lines[origin]) if origins else None
        if values is None or similarity[origin] < MIN_SIMILARITY:
            raise PlaceholderError(
                f"Line {index + 1} of {path} would contain {REDACTED}, "
                "which is only a placeholder for a redacted value. "
                "Leave the text around it unchanged, and use a dummy value in tests."
            )
        unmatched_indexes.remove(origin)
        lines[index] = _fill_placeholders(lines[index], values)
    return "\n".join(lines)


def _compute_similarity(redacted_line: str, edited_line: str) -> float:
    return SequenceMatcher(
        None, redacted_line.strip().replace(REDACTED, "\0"), edited_line.strip().replace(REDACTED, "\0")
    ).ratio()


def _extract_redacted_values(redacted_line: str, original_line: str) -> tuple[str, ...] | None:
    pattern = "(.+?)".join(re.escape(part) for part in redacted_line.split(REDACTED))
    match = re.fullmatch(pattern, original_line, re.DOTALL)
    return match.groups() if match else None


def _fill_placeholders(line: str, values: tuple[str, ...]) -> str:
    first, *rest = line.split(REDACTED)
    return first + "".join(value + part for value, part in zip(values, rest, strict=True))
