"""Joins the lines of a trace into one event, stream by stream."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from triage.logs.levels import RANK, is_termination_message
from triage.logs.parsing.events import Event, build_event, get_effective_level, has_crashed, starts_at_entry_point
from triage.logs.parsing.exception_lines import has_exception_name, parse_exception_line
from triage.logs.parsing.formats import parse_body
from triage.logs.parsing.frame_lines import MAX_TRACE_LINE_LENGTH
from triage.logs.parsing.join_rules import JoinAction, StreamState, get_join_action, is_empty_line
from triage.logs.parsing.line_features import LineFeatures, extract_features
from triage.logs.parsing.line_kinds import LineRole, classify_line
from triage.logs.parsing.log_line import LogLine
from triage.logs.parsing.open_event import OpenEvent

MAX_PARTIAL_LENGTH = 1 << 23
MAX_EVENT_LINES = 4000  # past this, lines are dropped from the middle

# Phrases that introduce a logged exception, and ambiguous phrases that may also describe a separate error.
_TRACE_INTRODUCTION = re.compile(
    r"exception|unhandled|uncaught|unexpected|crash|fatal|traceback|abort|exc_info|went wrong|:\s*$", re.IGNORECASE
)
_AMBIGUOUS_TRACE_INTRODUCTION = re.compile(
    r"""error\ (?:occurred|in\b|while|during)
    | ^(?:\S+\ ){0,3}(?:failed|error)\W*$      # job 17 failed
    """,
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(slots=True)
class _EventBuffer:
    """The lines of an open event."""

    head: LogLine
    state: OpenEvent
    lines: list[str] = field(default_factory=list)  # after the head
    buffered: list[LogLine] = field(default_factory=list)
    second_line: LogLine | None = None  # the first of `lines`

    def add(self, log_line: LogLine, state: OpenEvent) -> None:
        self.state = state
        self.buffered.append(log_line)
        if state.buffered_count:
            return
        self.second_line = self.second_line or self.buffered[0]
        self.lines += [_format_continuation(line, self.head) for line in self.buffered]
        self.buffered.clear()
        if len(self.lines) > MAX_EVENT_LINES:
            del self.lines[MAX_EVENT_LINES // 4 : MAX_EVENT_LINES // 2]


@dataclass(slots=True)
class _Stream:
    state: StreamState = field(default_factory=StreamState)
    open: _EventBuffer | None = None
    interrupted: _EventBuffer | None = None
    last_line_number: int = 0  # the number of its last line


class LineJoiner:
    """Joins log lines, fed in order, into events and passes each finished event to `emit`."""

    def __init__(self, emit: Callable[[Event], object]) -> None:
        self._emit = emit
        self._streams: defaultdict[str, _Stream] = defaultdict(_Stream)
        self._partial: dict[str, LogLine] = {}

    def feed(self, log_line: LogLine) -> None:
        if self._partial and (fragment := self._partial.pop(log_line.stream, None)):
            fragment.text += log_line.text
            fragment.is_partial = log_line.is_partial and len(fragment.text) < MAX_PARTIAL_LENGTH
            self._parse_reassembled(fragment)
        elif log_line.is_partial:
            self._partial[log_line.stream] = log_line
        else:
            self._route_line(log_line, self._streams[log_line.stream])

    def close(self, before: int | None = None) -> None:
        """Finish the events of the streams whose last line precedes line `before`, or of all streams if it is None."""
        while before is None and self._partial:
            _, fragment = self._partial.popitem()
            fragment.is_partial = False
            self._parse_reassembled(fragment)
        for name, stream in list(self._streams.items()):
            if before is None or stream.last_line_number < before:
                self._finish_event(stream.interrupted)
                self._finish_event(stream.open)
                del self._streams[name]

    def _parse_reassembled(self, fragment: LogLine) -> None:
        if fragment.is_partial:
            self._partial[fragment.stream] = fragment
            return
        for log_line in parse_body(fragment.text, fragment):
            self.feed(log_line)

    def _route_line(self, log_line: LogLine, stream: _Stream) -> None:
        """Append a complete `log_line` to the event that it continues, or start a new event."""
        line = extract_features(log_line)
        action, stream.state = get_join_action(stream.state, line)
        stream.last_line_number = log_line.number
        buffer, event_state = stream.open, stream.state.open
        if action is JoinAction.RESUME:
            self._finish_event(buffer)
            buffer = stream.open = stream.interrupted
            stream.interrupted = None
        elif stream.interrupted and not stream.state.interrupted:
            self._finish_event(stream.interrupted)
            stream.interrupted = None

        if buffer and event_state and action in (JoinAction.JOIN, JoinAction.RESUME):
            buffer.add(log_line, event_state)
        elif buffer and action is JoinAction.SPLIT:
            self._split_before_traceback(buffer, log_line, stream)
        else:
            if action is JoinAction.INTERRUPT:
                stream.interrupted = buffer
            elif buffer and action is JoinAction.REPLACE:
                log_line.time, log_line.number, log_line.has_timestamp = buffer.head.time, buffer.head.number, True
            else:
                self._finish_event(buffer)
            self._start_event(log_line, line, stream)

    def _split_before_traceback(self, buffer: _EventBuffer, traceback: LogLine, stream: _Stream) -> None:
        message = buffer.buffered.pop()
        self._finish_event(buffer)
        stream.state, stream.open = StreamState(), None
        self._route_line(message, stream)
        self._route_line(traceback, stream)

    def _start_event(self, log_line: LogLine, line: LineFeatures, stream: _Stream) -> None:
        event_state = stream.state.open
        stream.open = _EventBuffer(log_line, event_state) if event_state else None
        if not event_state and not is_empty_line(line):
            self._emit(build_event(log_line, line.role, line.effective_level, []))

    def _finish_event(self, buffer: _EventBuffer | None) -> None:
        if not buffer:
            return
        orphans = []
        for log_line in buffer.buffered:
            orphan = build_single_line_event(log_line)
            if _is_trailing_text(buffer, orphan):
                buffer.lines.append(log_line.message)
            elif log_line.message.strip():
                orphans.append(orphan)
        head = buffer.state.head
        event = build_event(buffer.head, head.role, head.effective_level, buffer.lines)
        for output_event in (*_split_unrelated_crash(event, buffer), *orphans):
            self._emit(output_event)


def build_single_line_event(log_line: LogLine) -> Event:
    """Return the event for `log_line` alone, without continuation lines."""
    role = classify_line(log_line)
    return build_event(log_line, role, get_effective_level(log_line, role), [])


def _format_continuation(log_line: LogLine, head: LogLine) -> str:
    if log_line.is_data_only and classify_line(log_line) is LineRole.PLAIN:
        # Indent it, or re-parsing the sample would treat it as the first line's fields.
        return f" {json.dumps(log_line.fields, ensure_ascii=False, default=str)}"
    if log_line.level and not head.level:  # the apparent header is the first token of the exception text
        return log_line.text
    return log_line.message


def _is_trailing_text(buffer: _EventBuffer, orphan: Event) -> bool:
    """Return whether `orphan`, a buffered line that no trace line followed, still belongs to the event in `buffer`."""
    if not buffer.head.has_header or orphan.head.is_data_only:
        return False
    if buffer.state.has_frames:  # the rest of the exception message, unless it reports a termination
        return not is_termination_message(orphan.head.message[:MAX_TRACE_LINE_LENGTH], "warning")
    head_message = buffer.head.message.strip()
    exception = parse_exception_line(orphan.head.message[:MAX_TRACE_LINE_LENGTH])
    # the JVM omitted its frames
    if exception and has_exception_name(f"{exception.type}:") and exception.type in head_message:
        return True
    has_message_below = not head_message and buffer.state.head.effective_level == "error"
    return buffer.head.has_timestamp and (has_message_below or RANK[orphan.level] < RANK["error"])


def _split_unrelated_crash(event: Event, buffer: _EventBuffer) -> list[Event]:
    """Return `[event]`, or two events if it is a logged line followed by an unrelated uncaught exception."""
    head, stack, second_line = event.head, event.stack, buffer.second_line
    if not stack or not second_line or buffer.state.head.role is not LineRole.PLAIN or not head.has_header:
        return [event]
    # A structured logger would have put the exception inside the record.
    is_uncaught = (buffer.state.is_python and has_crashed(stack)) or bool(head.fields)
    if not is_uncaught or classify_line(second_line) not in (LineRole.TRACEBACK, LineRole.EXCEPTION):
        return [event]
    mentions_exception = stack.exception_type in head.message or (stack.message and stack.message in head.message)
    if mentions_exception or _TRACE_INTRODUCTION.search(head.message) or "exc_info" in (head.fields or ()):
        return [event]
    if _AMBIGUOUS_TRACE_INTRODUCTION.search(head.message) and not (
        buffer.state.is_python and starts_at_entry_point(stack)
    ):
        return [event]
    if second_line.time is None:  # the preceding line is the best estimate of the crash time
        second_line = replace(second_line, time=head.time, raw_timestamp=head.raw_timestamp)
    second_line.environment = second_line.environment or head.environment
    return [build_single_line_event(head), Event(second_line, event.lines[1:], "error", stack)]
