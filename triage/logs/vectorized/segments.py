"""Splits a block's lines into segments that the joiner parses identically in isolation and in context.

The join rules determine each line's lookback: how many preceding lines it depends on. If a line has several possible
feature sets, the largest lookback is used, since an overlong segment is only slower.
"""

from itertools import accumulate
from operator import attrgetter, getitem
from typing import NamedTuple

import numpy as np

from triage.logs.line_reading import MAX_STREAM_GAP
from triage.logs.parsing.join_rules import MAX_INTERRUPTIONS, JoinAction, StreamState, get_join_action
from triage.logs.parsing.line_features import LineFeatures
from triage.logs.parsing.line_kinds import LineRole
from triage.logs.parsing.open_event import MAX_BUFFERED
from triage.logs.vectorized.tables import Array, IntTable, expand_ranges

LineKind = frozenset[LineFeatures]  # a line's possible feature sets; empty if unknown

UNKNOWN_KIND: LineKind = frozenset()
_MORE = 0  # the id of UNKNOWN_KIND; also the sentinel after a stream that the next block may continue
_END = 1  # the sentinel after each stream
# After this many standalone lines, no previous event can continue. One of them may itself end a trace.
_RESET_AFTER_STANDALONE = 2 * (MAX_INTERRUPTIONS + 2)
_RESET_AFTER_HEADERLESS = _RESET_AFTER_STANDALONE + 2 * MAX_BUFFERED  # headerless and data lines may be buffered first


class Segments(NamedTuple):
    lines: Array  # line indexes in the block, ordered by stream
    starts: Array  # of each segment in `lines`
    lengths: Array
    unfinished: Array  # lines deferred to the next block

    def gather_lines(self, segments: Array) -> Array:
        return self.lines[expand_ranges(self.starts[segments], self.lengths[segments])]

    def sum_by_segment(self, line_values: Array) -> Array:
        """Return each segment's sum of `line_values`, which has one element per element of `lines`."""
        totals: Array = np.cumsum(line_values).take(self.starts + self.lengths - 1)
        totals[1:] -= totals[:-1].copy()
        return totals

    def get_lines(self, segment: int) -> list[int]:
        start = self.starts.item(segment)
        return self.lines[start : start + self.lengths.item(segment)].tolist()  # type: ignore[no-any-return]


class _AutomatonState(NamedTuple):
    """The possible joiner states of a stream after one of its lines."""

    states: frozenset[StreamState] = frozenset([StreamState()])  # empty if any state is possible
    lookback: int = 0  # distance to the earliest line that this one depends on
    # While `states` is empty, these count the consecutive standalone, headerless and data-only lines.
    standalone_count: int = 0
    headerless_count: int = 0
    data_only_count: int = 0


class _Transition(NamedTuple):
    before: StreamState
    action: JoinAction
    after: StreamState


class _Node(dict[int, "_Node"]):
    """An automaton state, with lazily computed transitions by line kind id."""

    __slots__ = ("automaton_state", "lookback", "segmenter")

    def __init__(self, segmenter: Segmenter, automaton_state: _AutomatonState) -> None:
        self.segmenter = segmenter
        self.automaton_state = automaton_state
        self.lookback = automaton_state.lookback

    def __missing__(self, kind: int) -> _Node:
        self[kind] = self.segmenter.get_next_node(self.automaton_state, kind)
        return self[kind]


class Segmenter:
    def __init__(self) -> None:
        self._kind_ids = {UNKNOWN_KIND: _MORE}
        self._kinds = [UNKNOWN_KIND, UNKNOWN_KIND]
        self._standalone_flags = IntTable(1)
        self._standalone_flags.append([False])
        self._standalone_flags.append([False])
        self._nodes = {_AutomatonState(): _Node(self, _AutomatonState())}

    def __len__(self) -> int:
        return len(self._nodes)

    def get_kind_id(self, kind: LineKind) -> int:
        if kind not in self._kind_ids:
            self._kind_ids[kind] = self._standalone_flags.append([_is_standalone(kind)])
            self._kinds.append(kind)
        return self._kind_ids[kind]

    def split(self, kinds: Array, streams: Array, has_more: bool) -> Segments:
        """Split a block into segments. `kinds` and `streams` have one element per line."""
        lines = np.argsort(streams, kind="stable")
        sorted_streams = streams[lines]
        stream_ends = np.append(np.flatnonzero(sorted_streams[1:] != sorted_streams[:-1]) + 1, len(lines))
        open_ends = stream_ends[has_more & (lines[stream_ends - 1] >= len(lines) - MAX_STREAM_GAP)]
        sentinels = np.repeat([_MORE, _END], [len(open_ends), len(stream_ends)])
        sentinel_indexes = np.concatenate([open_ends, stream_ends])
        is_line = np.insert(np.ones(len(lines), bool), sentinel_indexes, False)
        kinds_with_sentinels = np.insert(kinds[lines], sentinel_indexes, sentinels)

        indexes = np.arange(len(kinds_with_sentinels))
        starts_segment = (
            np.minimum.accumulate((indexes - self._compute_lookbacks(kinds_with_sentinels))[::-1])[::-1] == indexes
        )
        starts = starts_segment.nonzero()[0]
        continuation_indexes = (~is_line & (kinds_with_sentinels == _MORE)).nonzero()[0]
        unfinished_starts = starts[np.searchsorted(starts, continuation_indexes, "right") - 1]
        is_finished = is_line.copy()
        is_finished[expand_ranges(unfinished_starts, continuation_indexes - unfinished_starts)] = False

        finished = is_finished[is_line]
        segment_starts = np.flatnonzero(starts_segment[is_finished])
        lengths = np.diff(segment_starts, append=np.count_nonzero(finished))
        return Segments(lines[finished], segment_starts, lengths, np.sort(lines[~finished]))

    def get_next_node(self, automaton_state: _AutomatonState, kind: int) -> _Node:
        next_state = _AutomatonState() if kind == _END else _advance_state(automaton_state, self._kinds[kind])
        if next_state not in self._nodes:
            self._nodes[next_state] = _Node(self, next_state)
        return self._nodes[next_state]

    def _compute_lookbacks(self, kinds: Array) -> Array:
        # Most lines are standalone and far from any that is not, so they are skipped.
        dependent_indexes = (self._standalone_flags.get_column(0, kinds) == 0).nonzero()[0]
        starts = np.maximum(dependent_indexes - 1, 0)
        ends = np.minimum(dependent_indexes + _RESET_AFTER_STANDALONE + 2, np.append(starts[1:], len(kinds)))
        selected = expand_ranges(starts, ends - starts)
        nodes = accumulate(kinds[selected].tolist(), getitem, initial=self._nodes[_AutomatonState()])
        lookbacks = np.zeros(len(kinds), np.uint8)
        lookbacks[selected] = np.frombuffer(bytes(map(attrgetter("lookback"), nodes)), np.uint8)[1:]
        return lookbacks


def _advance_state(automaton_state: _AutomatonState, kind: LineKind) -> _AutomatonState:
    states = automaton_state.states
    if states and not kind:
        return _AutomatonState(frozenset(), lookback=max(map(_get_max_lookback, states)))
    if not states:
        standalone_count = automaton_state.standalone_count + 1 if _is_standalone(kind) else 0
        headerless_count = automaton_state.headerless_count + 1 if _is_headerless_text(kind) else 0
        data_only_count = automaton_state.data_only_count + 1 if kind and all(line.is_data_only for line in kind) else 0
        if (
            standalone_count <= _RESET_AFTER_STANDALONE
            and max(headerless_count, data_only_count) <= _RESET_AFTER_HEADERLESS
        ):
            return _AutomatonState(states, 1, standalone_count, headerless_count, data_only_count)
        states = _AutomatonState().states
    transitions = [_Transition(state, *get_join_action(state, line)) for state in states for line in kind]
    lookback = 0 if all(map(_leaves_orphan, transitions)) else max(map(_get_lookback, transitions))
    return _AutomatonState(frozenset(transition.after for transition in transitions), lookback)


def _leaves_orphan(transition: _Transition) -> bool:
    """Return whether the line is buffered, and becomes a separate event unless more of the trace follows."""
    event = transition.after.open
    return bool(transition.action is JoinAction.JOIN and event and event.buffered_count and not event.head.has_header)


def _get_lookback(transition: _Transition) -> int:
    if transition.action is JoinAction.RESUME:
        return _get_max_lookback(transition.before)
    if transition.action is JoinAction.JOIN:
        return _get_max_lookback(StreamState(transition.before.open))
    return 1 if transition.action in (JoinAction.REPLACE, JoinAction.SPLIT) else 0


def _get_max_lookback(state: StreamState) -> int:
    """Return the next line's lookback if it continued the earliest event that is still open."""
    if state.interrupted:
        return state.interrupted.buffered_count + state.interruption_count + 1
    return state.open.buffered_count + 1 if state.open else 0


def _is_standalone(kind: LineKind) -> bool:
    return bool(kind) and all(line.is_standalone and not line.is_data_only for line in kind)


def _is_headerless_text(kind: LineKind) -> bool:
    """Return whether a line of this `kind` has no header and does not resemble any part of a trace."""
    return bool(kind) and all(
        line.role is LineRole.PLAIN and not (line.has_header or line.opens_traceback) for line in kind
    )
