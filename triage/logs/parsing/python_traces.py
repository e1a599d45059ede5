"""Parses Python tracebacks, which print causes first and each exception after its frames."""

import re

from triage.domain.events import Frame
from triage.logs.frames import make_frame
from triage.logs.parsing.exception_lines import ExceptionChain, ExceptionLine, find_exception, parse_exception_line

_CHAIN_SEPARATORS = ("During handling", "The above exception")
_CALL_STACK_HEADERS = ("Stack (most recent call last)", "Call stack:")
_LATER_MEMBER_HEADER = re.compile(r"\+-+ (?:[2-9]|\d\d+) -+$")  # +---------------- 2 ----------------
_BOXED_LOCATION = re.compile(r"(?P<file>.+):(?P<line>\d+) ?in ?(?P<function>\S+)$")  # /srv/shop.py:8 in load
_BOXED_SOURCE = re.compile(r"[❱>] *\d+ [ │]*(?P<code>.*)")  # ❱  8 │   return cart


def parse_python_chain(lines: list[str], frames: list[Frame | None]) -> ExceptionChain:
    """Return the exception chain of a traceback. `frames` has each line's frame, or None."""
    exceptions: list[ExceptionLine] = []
    pending: list[Frame] = []  # printed since the last exception
    latest: ExceptionLine | None = None  # the last exception, until another traceback begins
    indent = 0  # of the frames
    group_depth = 0  # a group is printed before its members
    siblings: list[ExceptionLine] = []
    for index, (line, frame) in enumerate(zip(lines, frames, strict=True)):
        if frame:
            indent = line.index("File")
            pending.append(_attach_source(frame, lines[index + 1 : index + 2], indent))
        elif "+-" in line and _LATER_MEMBER_HEADER.match(line.strip()):
            siblings = _parse_group_members(lines[index:])
            break
        elif "+-+-" in line:
            group_depth, latest = len(exceptions), None
        elif line.startswith(_CHAIN_SEPARATORS):
            group_depth, latest = 0, None
        elif "Traceback (most" in line:
            latest = None
        elif exceptions and line.startswith(_CALL_STACK_HEADERS):
            break
        elif pending and line[indent : indent + 2] != "  " and (exception := parse_exception_line(line)):
            exception.frames = pending[::-1]
            exceptions.insert(group_depth, exception)
            pending, latest = [], exception
    if pending and latest:  # the message includes a location, as FastAPI's does for the endpoint
        latest.frames[:0] = pending[::-1]
    elif pending:
        exceptions.insert(0, _parse_leading_exception(lines, frames, pending))
    return ExceptionChain(exceptions, siblings)


def _attach_source(frame: Frame, next_lines: list[str], indent: int) -> Frame:
    """Return `frame` with its source line, which is the next line if that is indented further."""
    if not next_lines or next_lines[0][indent : indent + 2] != "  ":
        return frame
    return make_frame(frame.file, frame.line, frame.function, None, next_lines[0][indent:].strip() or None)


def _parse_leading_exception(
    lines: list[str], frames: list[Frame | None], pending_frames: list[Frame]
) -> ExceptionLine:
    """Return the exception for frames that no exception line follows.

    Lambda prints the exception first, and a truncated trace has none.
    """
    if lines[0].startswith("Fatal Python error: "):  # faulthandler, which prints the innermost frame first
        return ExceptionLine("Fatal Python error", lines[0].partition(": ")[2], pending_frames)
    exception = None
    if not frames[0] and "Traceback" not in lines[0]:
        exception = parse_exception_line(lines[0]) or find_exception(lines[0])
    if not exception or exception.type.islower():
        exception = ExceptionLine()
    exception.frames = pending_frames[::-1]
    return exception


def _parse_group_members(lines: list[str]) -> list[ExceptionLine]:
    """Return the remaining members of an exception group."""
    members = []
    for line in lines:
        text = line.strip()
        if text.startswith("| ") and not text.startswith("|  ") and (exception := parse_exception_line(text)):
            members.append(exception)
    return members


def convert_rich_traceback(lines: list[str]) -> list[str]:
    """Convert a traceback that the rich library rendered in boxes to Python's standard format."""
    plain_lines = []
    location = ""  # a long one is wrapped over several rows
    for line in lines:
        row = line.strip()
        if row.startswith("╭") and "Traceback" in row:
            plain_lines.append("Traceback (most recent call last):")
        elif not row.startswith(("│", "╰")):
            plain_lines.append(row)
        elif source := _BOXED_SOURCE.match(row[2:-1]):
            plain_lines.append(f"    {source['code'].rstrip()}")
        else:
            text = row[2:-1].rstrip()
            is_location = bool(text) and text[0] not in " │╭╰─"
            match = _BOXED_LOCATION.match(location)
            if match and (not is_location or text.startswith(("/", "<"))):
                plain_lines.append(f'  File "{match["file"]}", line {match["line"]}, in {match["function"]}')
                location = ""
            location = location + text if is_location else ""
    return plain_lines
