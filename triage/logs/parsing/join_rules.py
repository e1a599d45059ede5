"""Decides which event of its stream a line joins. The rules are pure, so both log readers share them."""

from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from triage.logs.parsing.line_features import LineFeatures
from triage.logs.parsing.line_kinds import LineRole
from triage.logs.parsing.open_event import OpenEvent

MAX_INTERRUPTIONS = 8  # lines of other workers between two lines of one trace


class JoinAction(Enum):
    BEGIN = auto()  # finish the open event and start a new one
    INTERRUPT = auto()  # suspend the open event and start a new one
    JOIN = auto()  # append to the open event
    RESUME = auto()  # finish the open event and append to the suspended one
    REPLACE = auto()  # replace the open event, which was only this line's prelude
    SPLIT = auto()  # start a new event with the last buffered line, which introduces this traceback


class StreamState(NamedTuple):
    open: OpenEvent | None = None
    interrupted: OpenEvent | None = None  # a suspended trace that may resume after the open event
    interruption_count: int = 0  # interleaved lines since it was suspended


@lru_cache(maxsize=4096)
def get_join_action(state: StreamState, line: LineFeatures) -> tuple[JoinAction, StreamState]:
    """Return the action for `line` and the resulting stream state."""
    if resumed := _try_resume(state, line):
        return JoinAction.RESUME, StreamState(resumed)
    event = state.open
    base_state = _advance_interruption(state, line)
    started_state = base_state._replace(open=_start_event(line))
    if not event:
        return JoinAction.BEGIN, started_state
    if event.head.role is LineRole.PRELUDE and line.level and not (event.has_lines or event.buffered_count):
        return JoinAction.REPLACE, base_state._replace(open=_start_event(line._replace(has_timestamp=True)))
    if extended_event := event.try_append(line):
        return JoinAction.JOIN, base_state._replace(open=extended_event)
    if (event.has_frames or event.in_traceback) and _can_be_interleaved(line):
        return JoinAction.INTERRUPT, StreamState(started_state.open, event, 1)
    if line.role is LineRole.TRACEBACK and event.last_buffered and not event.head.has_header:
        return JoinAction.SPLIT, get_join_action(StreamState(_start_event(event.last_buffered)), line)[1]
    return JoinAction.BEGIN, started_state


def is_empty_line(line: LineFeatures) -> bool:
    return line.is_blank and not (line.has_header or line.is_complete)


def _start_event(line: LineFeatures) -> OpenEvent | None:
    return None if line.is_complete or is_empty_line(line) else OpenEvent.from_line(line)


def _try_resume(state: StreamState, line: LineFeatures) -> OpenEvent | None:
    trace = state.interrupted
    if not trace or not trace.is_resumed_by(line) or _should_take_frames(state.open, trace):
        return None
    return trace.try_append(line)


def _advance_interruption(state: StreamState, line: LineFeatures) -> StreamState:
    """Return the state of the suspended trace after a `line` that does not resume it."""
    trace = state.interrupted
    if not trace or state.interruption_count >= MAX_INTERRUPTIONS:
        return StreamState()
    can_resume = _can_be_interleaved(line) or (line.role is LineRole.BLANK and not line.has_header)
    if trace.in_traceback and line.role is LineRole.PLAIN:  # no other exception's frames look like Python's
        can_resume = not line.opens_traceback
    return StreamState(None, trace, state.interruption_count + 1) if can_resume else StreamState()


def _can_be_interleaved(line: LineFeatures) -> bool:
    """Return whether another worker could have written `line` in the middle of a trace."""
    if line.has_header:
        return line.is_standalone
    return line.role is LineRole.PLAIN and not line.may_be_exception


def _should_take_frames(interrupting_event: OpenEvent | None, trace: OpenEvent) -> bool:
    """Return whether the next frames more likely belong to `interrupting_event` than to the suspended `trace`."""
    if not interrupting_event or trace.in_traceback:
        return False
    if interrupting_event.has_failure_level or interrupting_event.head.role is LineRole.EXCEPTION:
        return True
    # A line without a level may be an exception message. Ruby programs often print only that above the frames.
    if not interrupting_event.head.level and trace.last_has_ruby_location:
        return True
    return interrupting_event.head.may_be_exception
