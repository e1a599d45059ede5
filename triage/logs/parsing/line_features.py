"""Extracts the line features that the join rules use. Lines with equal features are joined identically."""

import re
from typing import NamedTuple

from triage.domain.events import Level
from triage.logs.parsing.events import get_effective_level
from triage.logs.parsing.exception_lines import has_exception_name, is_exception_candidate, parse_exception_line
from triage.logs.parsing.frame_lines import MAX_TRACE_LINE_LENGTH, strip_tags
from triage.logs.parsing.line_kinds import UNCLOSED_RAILS_MESSAGE, LineRole, classify_line
from triage.logs.parsing.log_line import LogLine

_ACCESS_LINE = re.compile(r' HTTP/[\d.]+" \d{3}')
# Matches: cart.rb:14:in `pay': PG::Error: no table (Shop::Declined)
_RUBY_CRASH = re.compile(r"\S+:in [`'][^']++': (?:(?P<wrapped>[A-Z]\w*+(?:::\w++)++): )?.* \((?P<type>[A-Z][\w:]*+)\)$")
_TRACEBACK = "Traceback (most recent call last):"
_FRAME_LIST_HEADERS = ("goroutine ", "stack backtrace", "Stack trace:", "PHP Stack trace:")


class LineFeatures(NamedTuple):
    role: LineRole
    level: Level | None  # the explicit level, if any
    effective_level: Level
    has_header: bool
    has_timestamp: bool
    has_trace: bool  # in a field
    is_complete: bool  # no later line can continue it
    has_fields: bool
    is_data_only: bool  # a record that may be part of an exception message

    is_blank: bool
    is_caret: bool  # or blank
    indent: int  # of an indented exception
    exception: str  # the type, if the line is only `Name: message`
    trailing_exception: str  # the exception type at the end of the line
    ruby_exception: str  # the type in a Ruby crash report
    wrapped_exception: str  # the type at the start of that report's message

    mentions_exception: bool
    may_be_exception: bool
    opens_traceback: bool  # possibly after a log message
    may_close_traceback: bool
    ends_with_colon: bool
    ends_like_a_call: bool
    is_access_line: bool
    begins_frames: bool  # goroutine 1 [running]:
    ends_python_group: bool
    has_ruby_location: bool
    in_ruby_rescue: bool
    reports_ruby_thread_exit: bool
    lists_rails_causes: bool
    opens_rails_message: bool  # the message continues on the next line
    begins_rust_panic: bool  # the message is on the next line

    @property
    def is_standalone(self) -> bool:
        """True if the line has a logger header and is either plain text or an exception line."""
        return self.has_header and self.role in (LineRole.PLAIN, LineRole.EXCEPTION) and not self.opens_traceback


def extract_features(log_line: LogLine) -> LineFeatures:
    message, role = log_line.message.rstrip(), classify_line(log_line)
    is_plain = role is LineRole.PLAIN
    has_text = is_plain or role is LineRole.EXCEPTION
    exception = parse_exception_line(message) if role in (LineRole.EXCEPTION, LineRole.INDENTED) else None
    is_complete = bool(log_line.trace or log_line.stack or "\n" in log_line.message)
    ruby_crash = _RUBY_CRASH.match(message[:MAX_TRACE_LINE_LENGTH]) if role is LineRole.CRASH else None
    return LineFeatures(
        role=role,
        level=log_line.level,
        effective_level=get_effective_level(log_line, role),
        has_header=log_line.has_header,
        has_timestamp=log_line.has_timestamp,
        has_trace=bool(log_line.trace),
        is_complete=is_complete,
        has_fields=bool(log_line.fields),
        is_data_only=is_plain and log_line.is_data_only and not is_complete,
        is_blank=not message,
        is_caret=not message.strip(" ^"),
        indent=len(message) - len(message.lstrip()) if role is LineRole.INDENTED else 0,
        exception=exception.type if exception else "",
        trailing_exception="" if log_line.has_header else _get_trailing_exception(message),
        ruby_exception=ruby_crash["type"] if ruby_crash else "",
        wrapped_exception=(ruby_crash and ruby_crash["wrapped"]) or "",
        mentions_exception="xception" in message,
        may_be_exception=is_plain and is_exception_candidate(message[:MAX_TRACE_LINE_LENGTH]),
        opens_traceback=role is LineRole.TRACEBACK or (has_text and message.endswith(_TRACEBACK)),
        may_close_traceback=has_text and _is_exception_line(message),
        ends_with_colon=message.endswith(":"),
        ends_like_a_call=is_plain and message.endswith(")"),
        is_access_line=log_line.has_header and _ACCESS_LINE.search(message) is not None,
        begins_frames=message.startswith(_FRAME_LIST_HEADERS),
        ends_python_group=message.startswith("    +----"),
        has_ruby_location=":in " in message,
        in_ruby_rescue="rescue in " in message,
        reports_ruby_thread_exit=message.endswith("(report_on_exception is true):"),
        lists_rails_causes=message.endswith("Causes:"),
        opens_rails_message=role is LineRole.EXCEPTION and bool(UNCLOSED_RAILS_MESSAGE.match(strip_tags(message))),
        begins_rust_panic=role is LineRole.CRASH and " panicked at " in message and message.endswith(":"),
    )


def _is_exception_line(message: str) -> bool:
    return parse_exception_line(strip_tags(message)) is not None


def _get_trailing_exception(message: str) -> str:
    _, colon, name = message.rpartition(": ")
    return name if colon and " " not in name and has_exception_name(name) else ""
