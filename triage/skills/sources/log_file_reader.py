"""Rereads log files, for an investigated error's details and for the model's search tool."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Lock
from typing import Any

from triage.domain.error_details import ErrorDetails
from triage.domain.events import Group, Query, SourceResult
from triage.domain.text import shorten
from triage.domain.tools import Tool, build_parameter_schema
from triage.errors import ToolError
from triage.redact import Redactor
from triage.redact.personal_fields import build_personal_data_redactor
from triage.skills.sources.request_context import (
    MAX_ENTRY_LENGTH,
    MAX_FAILING_REQUESTS,
    ContextLine,
    build_details,
    parse_context_line,
)
lazy from triage.logs import read_numbered_lines, scan_files
lazy from triage.logs.parsing.log_line import strip_ansi

LINES_BEFORE_LAST = 2000  # lines before the last event, sampled for other requests
LINES_BEFORE_EACH = 10  # lines before each event, which usually include the rest of its request
MAX_RECORDED_EVENTS = 500  # line numbers are recorded for this many of a group's last events
MAX_FILE_BYTES = 200 << 20  # the file is reread once per investigated error
MAX_TOOL_LINES = 100
MAX_TOOL_LINE_LENGTH = 1000


@dataclass
class LogFileReader:
    """Files that a source has read."""

    paths: Sequence[str]
    redact: Redactor
    groups: dict[tuple[str, Query], list[Group]] = field(default_factory=dict)  # with their line numbers
    # cached, since errors share most lines
    context_lines: dict[tuple[str, int], ContextLine] = field(default_factory=dict)
    # Errors are investigated concurrently. One scan serves them all, and parallel scans would only contend.
    lock: Lock = field(default_factory=Lock)

    def scan_file(self, path: str, query: Query) -> SourceResult:
        """Group the events in `path`, and record their line numbers so that `fetch_details` need not regroup them."""

        result = scan_files([path], query, self.redact, record_members=True, max_members=MAX_RECORDED_EVENTS)
        self.groups[path, query] = result.groups
        return replace(result, groups=[replace(group, members=[]) for group in result.groups])

    def fetch_details(self, group: Group, query: Query) -> ErrorDetails:
        """Return details from the file that has the most events of `group`."""
        with self.lock:
            return self._build_details(group, query)

    def _build_details(self, group: Group, query: Query) -> ErrorDetails:

        paths = [path for path in self.paths if Path(path).is_file() and Path(path).stat().st_size <= MAX_FILE_BYTES]
        by_file = {path: self._find_matching_groups(path, group, query) for path in paths}
        path = max(by_file, key=lambda path: sum(candidate.count for candidate in by_file[path]), default="")
        if not by_file.get(path):
            return ErrorDetails()
        members = get_member_lines(group, by_file[path])
        events = set(members[-MAX_FAILING_REQUESTS:])
        start = members[-1] - LINES_BEFORE_LAST
        if len(members) >= MAX_RECORDED_EVENTS:  # an earlier line may be an event with no recorded number
            start = max(start, members[-MAX_RECORDED_EVENTS])
        line_numbers = set(range(start, members[-1])).difference(members) | events
        for line_number in events:
            line_numbers.update(range(line_number - LINES_BEFORE_EACH, line_number))
        failures, lines = [], []
        for line_number, text in read_numbered_lines(path, line_numbers=line_numbers):
            if not text[:1].isspace():  # an indented line belongs to a trace
                if (path, line_number) not in self.context_lines:
                    self.context_lines[path, line_number] = parse_context_line(text)
                lines.append(self.context_lines[path, line_number])
                if line_number in events:
                    failures.append(lines[-1])
        return build_details(failures, lines, self.redact)

    def _find_matching_groups(self, path: str, group: Group, query: Query) -> list[Group]:
        if (path, query) not in self.groups:
            self.scan_file(path, query)
        keys = set(group.keys)
        return [candidate for candidate in self.groups[path, query] if keys.intersection(candidate.keys)]

    def search_lines(self, text: str, limit: int = 20) -> dict[str, Any]:

        if not self.paths:
            raise ToolError("This log cannot be read a second time.")
        terms = text.lower().split()
        last_matches: deque[tuple[int, str]] = deque(maxlen=max(1, min(limit, MAX_TOOL_LINES)))
        match_count = 0
        for path in self.paths:
            for line_number, raw_line in read_numbered_lines(path):
                # an escape code between a key and its value would defeat redaction
                line = strip_ansi(raw_line)
                lower = line.lower()
                if all(term in lower for term in terms):
                    match_count += 1
                    last_matches.append((line_number, line))
        mask_private = build_personal_data_redactor(
            [parse_context_line(line).all_fields for _, line in last_matches], self.redact
        )
        lines = [
            f"{line_number}: {shorten(mask_private(line[:MAX_ENTRY_LENGTH]), MAX_TOOL_LINE_LENGTH)}"
            for line_number, line in last_matches
        ]
        return {"matches": match_count, "lines": lines}

    def build_search_tool(self, name: str, subject: str) -> Tool:
        fields = {
            "text": "string: words that a line must all have, in any case, such as a request's id",
            "limit?": f"integer: default 20, at most {MAX_TOOL_LINES}",
        }
        description = f"Search {subject} for lines of any level. Returns the match count and the last matches."
        return Tool(
            name,
            description,
            build_parameter_schema(fields),
            self.search_lines,
            truncation_hint="Add words, or lower the limit.",
        )


def get_member_lines(group: Group, indexed_groups: Sequence[Group]) -> list[int]:
    """Return the line numbers of the events of `group`, which `indexed_groups` recorded."""
    keys = set(group.keys)
    return sorted(
        line_number
        for candidate in indexed_groups
        if keys.intersection(candidate.keys)
        for line_number in candidate.members
    )
