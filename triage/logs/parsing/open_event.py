"""The state of an unfinished event, and the rules that decide which lines continue it."""

from typing import NamedTuple

from triage.logs.levels import is_failure
from triage.logs.parsing.exception_lines import has_exception_name
from triage.logs.parsing.line_features import LineFeatures
from triage.logs.parsing.line_kinds import LineRole

MAX_BUFFERED = 40
MAX_BUFFERED_WITHOUT_TIME = 2  # without a timestamp in the header, continuation is less certain
MAX_BUFFERED_AFTER_CRASH = 3  # message lines; a crash without frames is followed by startup output
# Below the source location, Node prints the code, a caret, one or two blank lines, and the exception.
CARET_LINE_NUMBER = 2
LAST_BLANK_LINE = 4

_TRACE_BODY_ROLES = (LineRole.FRAME, LineRole.LINK)


class OpenEvent(NamedTuple):
    head: LineFeatures
    # These describe the last appended line, or the head if there is none.
    last_role: LineRole
    last_had_header: bool
    last_ends_with_colon: bool
    last_has_ruby_location: bool = False

    has_lines: bool = False  # after the head
    has_frames: bool = False
    is_python: bool = False
    in_traceback: bool = False  # the Python exception line has not appeared yet
    next_preamble_line: int = 0  # the next line number in Node's preamble; 0 after the exception line
    in_rails_message: bool = False  # inside a multiline message that started after the head

    # Buffered lines join the event only if more of the trace follows.
    buffered_count: int = 0
    last_buffered: LineFeatures | None = None
    has_buffered_rails_causes: bool = False

    @classmethod
    def from_line(cls, line: LineFeatures) -> OpenEvent:
        return cls(
            head=line,
            last_role=line.role,
            last_had_header=line.has_header,
            last_ends_with_colon=line.ends_with_colon,
            is_python=line.opens_traceback,
            in_traceback=line.opens_traceback,
            next_preamble_line=1 if line.role is LineRole.LOCATION else 0,
        )

    @property
    def has_failure_level(self) -> bool:
        return is_failure(self.head.effective_level)

    @property
    def expects_cause(self) -> bool:
        """True after a line such as `Caused by:`, whose exception is on the next line."""
        return self.last_role is LineRole.LINK and self.last_ends_with_colon

    def try_append(self, line: LineFeatures) -> OpenEvent | None:
        """Return the state with `line` appended, or buffered if it may continue the event. Return None otherwise."""
        if self._is_expected_message(line):
            return self._append_line(line)
        if line.has_header and not (self._is_relogged(line) or self._can_be_quoted_data(line)):
            return None
        if line.reports_ruby_thread_exit:  # starts a separate report
            return None
        if self._is_continued_by(line):
            return self._append_line(line)
        if self.in_traceback and line.is_standalone:  # interleaved, or logged after a truncated traceback
            return None
        if self.buffered_count < MAX_BUFFERED and not line.opens_traceback and self._should_buffer(line.role):
            return self._replace(
                buffered_count=self.buffered_count + 1,
                last_buffered=line,
                has_buffered_rails_causes=self.has_buffered_rails_causes or line.lists_rails_causes,
                in_rails_message=self.in_rails_message or line.opens_rails_message,
            )
        return None

    def is_resumed_by(self, line: LineFeatures) -> bool:
        """Return whether `line`, which follows another worker's line, can only continue this trace."""
        if line.role in _TRACE_BODY_ROLES:
            return not line.begins_frames
        if self.in_traceback:
            return line.role is LineRole.INDENTED or line.may_close_traceback
        is_go_call = line.ends_like_a_call and not line.has_header
        return is_go_call and self.last_role is LineRole.LINK and not self.is_python

    def _is_relogged(self, line: LineFeatures) -> bool:
        """Return whether `line`, which has a header, is part of a trace that was logged line by line."""
        head, role = self.head, line.role
        if line.level != head.level or line.has_trace:
            return False
        if role is LineRole.TRACEBACK:
            introduces_traceback = head.role is LineRole.PLAIN and not self.has_lines and head.mentions_exception
            return self.last_role is LineRole.LINK or introduces_traceback
        if role is LineRole.BLANK:  # some formats put every message on the line after its header
            awaits_frames = head.role is not LineRole.BLANK and not self.has_frames
            return self.last_had_header and (self.is_python or awaits_frames or self.last_role is LineRole.LINK)
        if role in _TRACE_BODY_ROLES:
            return True
        if not self.last_had_header:
            return False
        if role is LineRole.INDENTED:
            return self.in_traceback or self.has_frames or head.role is LineRole.LOCATION
        if role is LineRole.PLAIN and self.last_role is LineRole.LINK and not self.is_python:  # a call in Go
            return line.ends_like_a_call and not self.buffered_count
        return self.in_traceback or self.next_preamble_line > 0

    def _is_expected_message(self, line: LineFeatures) -> bool:
        """Return whether `line` must be part of the exception message, even if it resembles a new event."""
        if self.buffered_count or line.role not in (LineRole.PLAIN, LineRole.EXCEPTION):
            return False
        if self.is_python:  # HTTPError: the server said:
            after_exception = not self.in_traceback and self.last_role is not LineRole.LINK
            return line.is_data_only and after_exception and self.last_ends_with_colon
        if line.has_timestamp or line.has_fields:
            return False
        is_under_caret = self.next_preamble_line > CARET_LINE_NUMBER  # node-postgres calls its exception `error`
        return is_under_caret or (self.head.begins_rust_panic and not self.has_lines)

    def _can_be_quoted_data(self, line: LineFeatures) -> bool:
        """Return whether the JSON `line` may be part of an exception message whose frames have not appeared yet."""
        if not line.is_data_only or self.head.is_data_only or self.is_python:
            return False
        return not self.has_frames or self.last_role is LineRole.LINK

    def _is_continued_by(self, line: LineFeatures) -> bool:
        role = line.role
        if self.next_preamble_line or role in _TRACE_BODY_ROLES:
            return True
        if role is LineRole.TRACEBACK:
            is_first = not self.has_frames and not self.is_python
            return self.expects_cause or (self.has_failure_level and is_first)
        if role is LineRole.INDENTED and self.has_frames and not self.is_python:
            return not self._starts_indented_trace(line)
        if role is LineRole.INDENTED:
            return self.in_traceback or self.has_failure_level or self.has_frames
        if role is LineRole.CRASH:
            return self._is_ruby_cause(line) or (not self.has_lines and self.head.reports_ruby_thread_exit)
        if self.in_traceback:
            return line.may_close_traceback or self._is_unindented_code(line)
        if role is LineRole.EXCEPTION:
            return self.expects_cause or self._is_repeated_by(line)
        has_message_below = self.last_role is LineRole.CRASH and self.head.ends_with_colon
        return role is LineRole.PLAIN and has_message_below

    def _is_repeated_by(self, line: LineFeatures) -> bool:
        """Return whether `line` repeats the head's exception: Lambda's Java runtime prints `message: type` first."""
        return not self.has_lines and bool(line.exception) and line.exception == self.head.trailing_exception

    def _starts_indented_trace(self, line: LineFeatures) -> bool:
        """Return whether an indented `line` after frames is a new exception. Koa indents entire traces."""
        if self.last_role is not LineRole.FRAME or not line.exception:
            return False
        if self.head.role is LineRole.INDENTED and line.indent == self.head.indent:
            return True
        return self.buffered_count > 0 and has_exception_name(f"{line.exception}:")

    def _is_ruby_cause(self, line: LineFeatures) -> bool:
        """Return whether `line` is the cause of a Ruby exception, which is printed in the same format."""
        is_wrapped = bool(line.ruby_exception) and line.ruby_exception == self.head.wrapped_exception
        has_cause = self.head.has_header or self.head.in_ruby_rescue or is_wrapped
        return (
            has_cause and self.last_role is LineRole.FRAME and not self.buffered_count and self.head.has_ruby_location
        )

    def _is_unindented_code(self, line: LineFeatures) -> bool:
        """Return whether `line` is a frame's source line whose indentation a log shipper stripped."""
        return (
            line.role in (LineRole.PLAIN, LineRole.EXCEPTION)
            and self.last_role is LineRole.FRAME
            and not line.has_header
        )

    def _should_buffer(self, role: LineRole) -> bool:
        head = self.head
        # access logs are never multiline
        is_logged = head.has_header and self.has_failure_level and not head.is_access_line
        is_crash = head.role in (LineRole.CRASH, LineRole.LOCATION)
        if role is LineRole.EXCEPTION:
            follows_error = (
                self.last_role is LineRole.PLAIN
                and head.effective_level == "error"
                and not (is_crash and self.buffered_count)
            )
            return not self.has_frames and (is_logged or follows_error or self.has_buffered_rails_causes)
        if role is LineRole.PLAIN:
            if is_logged and (head.has_timestamp or self.buffered_count < MAX_BUFFERED_WITHOUT_TIME):
                return True
            if not self.has_frames and self._can_message_continue(is_crash):
                return True
            return self.is_python or self.last_role in (LineRole.LINK, LineRole.EXCEPTION, LineRole.CRASH)
        return role is LineRole.BLANK

    def _can_message_continue(self, is_crash: bool) -> bool:
        if is_crash:
            return self.buffered_count < MAX_BUFFERED_AFTER_CRASH
        return self.head.role is LineRole.EXCEPTION or self.in_rails_message

    def _append_line(self, line: LineFeatures) -> OpenEvent:
        role = line.role
        ends_traceback = role not in _TRACE_BODY_ROLES and (line.may_close_traceback or line.ends_python_group)
        in_traceback = line.opens_traceback or (self.in_traceback and not ends_traceback)
        # A frame's line of code may have been written together with the frame, under one header.
        shares_header = not line.has_header and role is LineRole.INDENTED and in_traceback
        return OpenEvent(
            head=self.head,
            last_role=role,
            last_had_header=self.last_had_header if shares_header else line.has_header,
            last_ends_with_colon=line.ends_with_colon,
            last_has_ruby_location=line.has_ruby_location,
            has_lines=True,
            has_frames=self.has_frames or role in _TRACE_BODY_ROLES,
            is_python=self.is_python or line.opens_traceback,
            in_traceback=in_traceback,
            next_preamble_line=self.next_preamble_line + 1 if self._is_preamble_line(line) else 0,
            in_rails_message=self.in_rails_message,
        )

    def _is_preamble_line(self, line: LineFeatures) -> bool:
        line_number = self.next_preamble_line
        if not line_number or line.role in _TRACE_BODY_ROLES:
            return False
        if line_number == CARET_LINE_NUMBER:
            return line.is_caret
        return line_number < CARET_LINE_NUMBER or (line_number <= LAST_BLANK_LINE and line.is_blank)
