"""Builds an event from its joined lines: extracts the stack trace and determines the level."""

import re
from dataclasses import dataclass, replace

from triage.domain.events import Level, Stack
from triage.logs.frames import get_short_function
from triage.logs.levels import RANK, guess_level, has_server_error, is_termination_message
from triage.logs.libraries import is_library
from triage.logs.ownership import mark_in_app_frames
from triage.logs.parsing.exception_lines import find_exception, has_exception_name, parse_exception_line
from triage.logs.parsing.frame_lines import MAX_TRACE_LINE_LENGTH
from triage.logs.parsing.line_kinds import LineRole
from triage.logs.parsing.log_line import LogLine
from triage.logs.parsing.stacks import NODE_PREAMBLE, STACK_PREFILTER, parse_stack

_TRACE_START_ROLES = (LineRole.TRACEBACK, LineRole.EXCEPTION, LineRole.CRASH, LineRole.LOCATION)
_TRACE_ONLY_ROLES = (LineRole.TRACEBACK, LineRole.CRASH, LineRole.LOCATION, LineRole.FRAME)

# Phrases that indicate a handled exception, and phrases that indicate an unhandled one.
_HANDLED = re.compile(
    r"""\b(?: retry | retries | retrying | reconnect\w* | (?:try|trying)\ again | attempt\ \d | backing\ off
            | fall(?:ing|s)?[\ -]?back | fell\ back | using | instead | serving\ (?:stale|cached)
            | ignor(?:e|ed|ing) | skip(?:ped|ping)? | continu(?:e|ing) | carrying\ on | handled | harmless
            | deprecat\w+ )\b""",
    re.VERBOSE | re.IGNORECASE,
)
_NOT_HANDLED = re.compile(
    r"\b(?:unhandled|uncaught|not handled|fatal|panic\w*|crash\w*|raised|giving up|gave up|exhausted)", re.IGNORECASE
)
# Matches the first line of a thread dump or of an explicitly printed stack.
_THREAD_DUMP = re.compile(r'^goroutine |^"[^"]*" |^(?:Current t|T)hread |most recent call|^Trace\b|^Call stack')
# Header patterns parse such a class as a logger name: WARN: ActiveRecord::RecordNotFound: no hive
_RUBY_CLASS_IN_HEADER = re.compile(r"^.{0,200}?[:-] ([A-Z]\w*+(?:::[A-Z]\w*+)++)(?:: | - )")

# of a program, thread or child process
_ENTRY_FUNCTIONS = ("_run_module_as_main", "_bootstrap", "_bootstrap_inner")
# Matches: main(), sys.exit(cli()), asyncio.run(main(sys.argv))
_ENTRY_CALL = re.compile(r"(?:raise )?(?:[\w.]+\()?(?:[\w.]+\(\)|(?:\w+\.)*main\(.*\))\)?")
_LETTER = re.compile(r"[^\W\d_]")
MAX_BANNER_LINES = 3  # text lines used as the message


@dataclass(slots=True)
class Event:
    head: LogLine
    lines: list[str]  # continuation lines, without the head
    level: Level
    stack: Stack | None


def get_effective_level(log_line: LogLine, role: LineRole) -> Level:
    """Return the explicit level of `log_line`, or else the level inferred from its `role` and text."""
    if log_line.level:
        return log_line.level
    if role in _TRACE_START_ROLES:
        return log_line.level_hint if log_line.level_hint in ("warning", "fatal") else "error"
    if log_line.level_hint:
        return log_line.level_hint
    if log_line.exception_type:
        return "error"
    return guess_level(log_line.message[:MAX_TRACE_LINE_LENGTH]) if role is LineRole.PLAIN else "info"


def build_event(head: LogLine, role: LineRole, level: Level, lines: list[str]) -> Event:
    """Return the event for the first line `head`, with its `role` and `level`, and the continuation `lines`."""
    event = Event(head, lines, level, _extract_stack(head, lines))
    if role is LineRole.LOCATION:
        _set_message_from_exception(event)
    elif role is LineRole.BLANK and not event.stack:
        _set_message_from_banner(event)
    if RANK[level] < RANK["error"] and _should_promote_to_error(event, role):
        event.level = "error"
    return event


def has_crashed(stack: Stack) -> bool:
    """Return whether a Python traceback reaches the top level of the program, as an uncaught one does."""
    return stack.frames[-1].function in ("<module>", *_ENTRY_FUNCTIONS)


def starts_at_entry_point(stack: Stack) -> bool:
    """Return whether a Python traceback starts at the entry point of its program or thread.

    A logged traceback starts in the handler's frame. In a script that is also `<module>`, but rarely on the line that
    calls the entry point.
    """
    outermost = stack.frames[-1]
    if outermost.function == "<module>":
        return bool(_ENTRY_CALL.fullmatch(outermost.source or ""))
    return outermost.function in _ENTRY_FUNCTIONS


def _extract_stack(head: LogLine, lines: list[str]) -> Stack | None:
    if head.stack:
        return _reclassify_frames(head.stack)
    stack = parse_stack(head.trace) if head.trace else None
    if not stack and (lines or STACK_PREFILTER.search(head.message)):
        stack = parse_stack("\n".join([head.message, *lines]))
    return _apply_exception_fields(stack, head) if stack else None


def _apply_exception_fields(stack: Stack, head: LogLine) -> Stack:
    """Return `stack` with a missing exception type and message filled in from `head`."""
    if head.exception_type and stack.exception_type in ("", "Error"):
        stack = replace(stack, exception_type=head.exception_type)
    # Without a type or a named function the message is part of the fingerprint, which must not change.
    if not stack.message and stack.exception_type and stack.frame and get_short_function(stack.frame):
        stack = replace(stack, message=head.exception_message)
    if not stack.exception_type and stack.language == "ruby" and (match := _RUBY_CLASS_IN_HEADER.search(head.text)):
        return replace(stack, exception_type=match[1], message=head.message)
    if not stack.exception_type and stack.language != "go" and head.trace:
        # Firefox and Safari put only frames in a stack.
        exception = parse_exception_line(head.message)
        if exception and has_exception_name(f"{exception.type}:"):
            return replace(stack, exception_type=exception.type, message=exception.message)
    return stack


def _reclassify_frames(stack: Stack) -> Stack:
    """Reapply the local `in_app` rules to a service's stack, so that fingerprints match across sources."""
    frames = []
    for frame in stack.frames:
        frames.append(replace(frame, in_app=False) if is_library(frame.file, frame.function) else frame)
    return replace(stack, frames=tuple(mark_in_app_frames(frames, stack.language, {})))


def _set_message_from_exception(event: Event) -> None:
    """Use the exception, not the source location above it, as the message of a Node crash."""
    text = "\n".join([event.head.message, *event.lines])
    if preamble := NODE_PREAMBLE.match(text):
        event.head.message = text[preamble.end() :].partition("\n")[0] or event.head.message
    elif not event.stack and not event.head.level:  # the line was only a file name
        event.level = event.head.level_hint or "info"


def _set_message_from_banner(event: Event) -> None:
    """If the event starts with a banner, as Spring Boot's startup failure does, use its first text as the message."""
    lines = [line.strip() for line in event.lines if line.strip()]
    if lines and len(set(lines[0])) == 1 and not _LETTER.search(lines[0]):
        text_lines = [line for line in lines if _LETTER.search(line)]
        event.head.message = " ".join(text_lines[:MAX_BANNER_LINES])


def _should_promote_to_error(event: Event, role: LineRole) -> bool:
    """Return whether `event` is an error although its first line has a lower level."""
    head, stack = event.head, event.stack
    if not stack or not stack.frames:
        message = head.message[:MAX_TRACE_LINE_LENGTH]
        return head.level != "debug" and (_is_failed_request(message) or is_termination_message(message, event.level))
    if head.record and head.record.stack:  # a service that parses traces also reports which were handled
        return event.level != "warning" and not head.level
    if stack.exception_type.endswith(("Warning", "Thread.State")):
        return False
    if role in _TRACE_ONLY_ROLES:  # the level comes from the process that forwarded the trace
        return bool(stack.exception_type or head.has_header)
    if not stack.exception_type:
        return not _is_diagnostic_stack(event, stack)
    return not _is_handled(event, stack)


def _is_failed_request(message: str) -> bool:
    """Return whether `message` is a 5xx request summary that names an exception, as lograge writes."""
    exception = find_exception(message) if has_exception_name(message) else None
    return bool(exception and exception.message and has_server_error(message))


def _is_diagnostic_stack(event: Event, stack: Stack) -> bool:
    """Return whether a `stack` without an exception is a thread dump or the call site of a log statement."""
    if _THREAD_DUMP.search(event.head.message):
        return True
    if stack.language == "ruby" and event.level == "warning":  # Ruby often logs only an exception's message
        return bool(_HANDLED.search(event.head.message))
    return bool(event.head.level) or event.level != "info"


def _is_handled(event: Event, stack: Stack) -> bool:
    """Return whether the program caught the exception and deliberately logged it at a lower level."""
    head = event.head
    if not head.level and event.level != "warning":
        return False
    message = head.message.strip() or next(iter(event.lines), "")
    message = message[:MAX_TRACE_LINE_LENGTH].partition("\n")[0]
    if _NOT_HANDLED.search(message):
        return False
    if head.trace or head.stack or event.level == "debug":
        return True
    has_log_message = not message.startswith(stack.exception_type)
    if head.level and has_log_message and not event.lines:  # the trace is inside the record's message
        return True
    return has_log_message and bool(_HANDLED.search(message)) and not has_crashed(stack)
