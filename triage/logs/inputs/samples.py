"""Re-parses the sample of a group or ticket under the current fingerprint rules."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from triage.domain.events import Query, Record
from triage.logs.grouping.explain import get_fingerprint_parts
from triage.logs.grouping.fingerprints import FingerprintPart
from triage.logs.inputs.records import group_records, parse_record
from triage.logs.levels import RANK
from triage.logs.parsing.events import Event
from triage.logs.parsing.formats import parse_line
from triage.logs.parsing.multiline import LineJoiner
from triage.redact import REDACTED, Redactor

_TRACE_PLACEHOLDER = "…"  # replaces the trace in a sample's fields; the trace follows them
_TRUNCATION_MARK = re.compile(r"^ *…", re.MULTILINE)  # marks the omitted part of a long sample
_DOTNET_HEADER = re.compile(r"(?:fail|crit): [\w.]+\[\d+\]$")
_REDACTED_REPLACEMENT = "0"  # redacted text was a value, so it must be masked as one


def compute_sample_keys(sample: str, service: str | None, require_certain: bool = False) -> tuple[str, ...]:
    """Return the current fingerprints of the event in `sample`, or () if it contains no event.

    With `require_certain`, also return () if it contains several events or truncation may have removed its trace.
    """
    groups = group_records(_build_records(sample, service), Query(focus="all", environment="*"), Redactor()).groups
    traces = [group for group in groups if group.stack and group.stack.frames]
    failures = [group for group in groups if RANK[group.level] >= RANK["warning"]]
    candidates = traces or failures or groups
    if require_certain and (len(candidates) > 1 or (_TRUNCATION_MARK.search(sample) and not traces)):
        return ()
    return tuple(key for group in candidates for key in group.keys)


def explain_fingerprint(sample: str) -> list[FingerprintPart]:
    """Return the named parts of the fingerprint of `sample`, and the values that were masked."""
    events: list[Event] = []
    joiner = LineJoiner(events.append)
    for number, record in enumerate(_build_records(sample, None)):
        for log_line in parse_record(record, number):
            joiner.feed(log_line)
    joiner.close()
    events.sort(key=lambda event: event.stack is None)
    return get_fingerprint_parts(events[0]) if events else []


def _build_records(sample: str, service: str | None) -> list[Record]:
    bodies = _extract_bodies(
        _get_first_event_lines(sample.replace(REDACTED, _REDACTED_REPLACEMENT).strip("\n").splitlines())
    )
    # The level may have come from a wrapper, which samples omit.
    return [Record(body, service=service, level=None if index else "error") for index, body in enumerate(bodies)]


def _get_first_event_lines(lines: list[str]) -> list[str]:
    """Return the first event's lines. A previous release merged .NET records, replacing later headers with blanks."""
    if lines and _DOTNET_HEADER.match(lines[0]) and "" in lines:
        return lines[: lines.index("")]
    return lines


def _extract_bodies(lines: list[str]) -> Iterator[str | dict[str, Any]]:
    """Invert `format_sample`, which writes a structured record as its message, its fields, then its trace."""
    for index, line in enumerate(lines):
        if not index or (fields := _parse_fields(line)) is None:
            continue
        if any(log_line.fields for log_line in parse_line(lines[0].encode(errors="replace"))):
            yield from lines[:index]  # the first line has these fields after its message
        else:
            yield _restore_trace(fields, "\n".join(lines[index + 1 :]))
        return
    yield from lines


def _parse_fields(line: str) -> dict[str, Any] | None:
    if line.startswith('{"'):
        with suppress(ValueError, RecursionError):
            return dict(json.loads(line))
    return None


def _restore_trace(value: Any, trace: str) -> Any:
    if isinstance(value, dict):
        return {key: _restore_trace(inner, trace) for key, inner in value.items()}
    return trace if value == _TRACE_PLACEHOLDER else value
