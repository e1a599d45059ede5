"""Formats an error's production data as lines for an evidence bundle or a ticket."""

import re
from collections.abc import Sequence
from itertools import groupby

from triage.domain.clock import to_iso
from triage.domain.events import Frame, Group, Stack
from triage.domain.text import pluralize, to_single_line, truncate_middle
from triage.evidence.line_patterns import get_indent
from triage.evidence.locate import MAX_FRAMES
from triage.evidence.trend import describe_trend

_MAX_TITLE_LENGTH = 120
_MAX_RELEASES = 3
_MAX_MESSAGE_LENGTH = 600
_MAX_SOURCE_LENGTH = 200
_LIBRARY_CONTEXT_FRAMES = 2  # shown at the throw, and on either side of the application's frames
_TIME_OF_DAY = re.compile(r"\d\d:\d\d:\d\d[.,\d]*")


def describe_error(group: Group) -> list[str]:
    count = pluralize(group.count, "event")
    if group.sampled:
        count = f"at least {count}"
    summary_parts = [count, describe_trend(group), f"level {group.level}"]
    lines = [to_single_line(group.title, _MAX_TITLE_LENGTH), ", ".join(part for part in summary_parts if part)]
    if group.first_seen and group.last_seen:
        lines.append(f"first seen {to_iso(group.first_seen)}, last seen {to_iso(group.last_seen)}")
    if group.first_seen_ever:
        lines.append(f"first seen ever {to_iso(group.first_seen_ever)}, which the commits below are timed against")
    releases = list(group.releases)[-_MAX_RELEASES:]
    attributes = {"service": [group.service or ""], "source": group.sources, "release": releases}
    return lines + [f"{name}: {', '.join(values)}" for name, values in attributes.items() if any(values)]


def describe_stack(stack: Stack, unlocated_frames: Sequence[Frame]) -> list[str]:
    """Return lines for the exception, its causes and its frames.

    Library frames and `unlocated_frames` include the source line from the trace.
    """
    lines = [to_single_line(f"{stack.exception_type}: {stack.message}", _MAX_MESSAGE_LENGTH)]
    causes = stack.causes or filter(None, [stack.cause_type])
    lines += [to_single_line(f"caused by {cause}", _MAX_MESSAGE_LENGTH) for cause in causes]
    for in_app, run in groupby(dict.fromkeys(stack.frames), key=lambda frame: frame.in_app):
        frames = list(run)
        if not in_app and len(frames) > 2 * _LIBRARY_CONTEXT_FRAMES:
            frames = frames[:_LIBRARY_CONTEXT_FRAMES] + frames[-_LIBRARY_CONTEXT_FRAMES:]
        for frame in frames:
            lines.append(_format_frame(frame))
            if frame.source and (not in_app or frame in unlocated_frames):
                lines.append(f"    {to_single_line(frame.source, _MAX_SOURCE_LENGTH)}")
    return lines


def list_other_sample_lines(group: Group) -> list[str]:
    """Return the lines of the other samples that the first lacks, ignoring frames and timestamps."""
    if not group.samples:
        return []
    seen_lines = {_TIME_OF_DAY.sub("", line) for line in group.samples[0].split("\n")}
    lines = []
    for line in "\n".join(group.samples[1:]).split("\n"):
        normalized = _TIME_OF_DAY.sub("", line)
        if normalized not in seen_lines and not (group.stack and get_indent(line)):
            seen_lines.add(normalized)
            lines.append(line)
    return lines


def shorten_event(text: str, stack: Stack | None, limit: int) -> str:
    """Truncate an event to about `limit` characters: library frames first, then other text, never in-app frames."""
    frames = list(dict.fromkeys(stack.frames)) if stack else []
    in_app_frames = [frame for frame in frames if frame.in_app][:MAX_FRAMES]
    if len(text) > limit:
        text = _collapse_frames(text, [frame for frame in frames if not frame.in_app])
    if len(text) > limit:
        text = "\n".join(truncate_middle(line, limit // 4).replace("\n", " ") for line in text.split("\n"))
    max_length = limit
    while True:
        truncated = truncate_middle(text, max_length)
        omitted_frames = [
            _format_frame(frame)
            for frame in in_app_frames
            if "…" in truncated and not _contains_frame(truncated, frame)
        ]
        result = (
            "\n".join([truncated, "The application's frames that were cut:", *omitted_frames])
            if omitted_frames
            else truncated
        )
        if len(result) <= limit or max_length < limit // 4:
            return result
        max_length -= max(len(result) - limit, limit // 20, 1)


def _format_frame(frame: Frame) -> str:
    file = "/".join(re.split(r"[/\\]", frame.file)[-3:])
    parts = [f"{file}:{frame.line or '?'}", frame.function, None if frame.in_app else "(library)"]
    return to_single_line(" ".join(filter(None, parts)), _MAX_SOURCE_LENGTH)


def _contains_frame(text: str, frame: Frame) -> bool:
    if frame.file not in text:
        return False
    return not frame.line or bool(re.search(rf"{re.escape(frame.file)}\D{{1,9}}{frame.line}\b", text))


def _collapse_frames(text: str, frames: Sequence[Frame]) -> str:
    """Replace each consecutive run of `frames` in `text` with one placeholder line."""
    lines = text.split("\n")
    dropped_indexes: set[int] = set()
    for index, line in enumerate(lines):
        frame = next((frame for frame in frames if _contains_frame(line, frame)), None)
        if frame is None or not re.match(r"\s|#\d", line):  # an unindented line also contains the message
            continue
        dropped_indexes.add(index)
        if frame.file.endswith((".go", ".rs")):  # the function is on the line above
            dropped_indexes.add(index - 1)
        next_index = index + 1
        while frame.source and next_index < len(lines) and get_indent(lines[next_index]) > get_indent(line):
            dropped_indexes.add(next_index)
            next_index += 1
    output_lines = []
    for is_dropped, run in groupby(enumerate(lines), key=lambda indexed_line: indexed_line[0] in dropped_indexes):
        output_lines += ["  … frames in libraries"] if is_dropped else [line for _, line in run]
    return "\n".join(output_lines)
