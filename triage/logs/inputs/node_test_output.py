"""Reads the output of `node --test` with its default reporter, `spec`: one event for each failed test."""

import re
from dataclasses import replace

from triage.domain.events import Stack
from triage.logs.grouping.collector import EventCollector
from triage.logs.parsing.events import Event
from triage.logs.parsing.log_line import LogLine
from triage.logs.parsing.multiline import MAX_EVENT_LINES, LineJoiner, build_single_line_event
from triage.logs.parsing.stacks import parse_stack

_DETAILS_HEADER = "✖ failing tests:"
OUTPUT_SIGNATURES = ("ℹ duration_ms ".encode(), _DETAILS_HEADER.encode())

# Matches: ✖ totals (4.3ms), ⚠ refunds (0.2ms) # TODO
_RESULT = re.compile(r" *(?P<symbol>[✔✖⚠﹣]) (?P<name>.*) \([\d.]+ms\)(?: # (?P<directive>.*))?$")
_SUITE = re.compile(r" *▶ (?P<name>.*?)(?: \([\d.]+ms\))?$")
_SUMMARY = re.compile(r"ℹ (?:tests|suites|pass|fail|cancelled|skipped|todo|duration_ms) [\d.]+$")
_LOCATION = re.compile(r"test at .+:\d+:\d+$")  # precedes each result line in the details
_CRASH_FOOTER = re.compile(r"Node\.js v\d")
_ANONYMOUS_TEST = "TestContext.<anonymous>"


class NodeTestReader:
    """Node prints one result line for each test as it ends, and then repeats each failure with its error."""

    def __init__(self, collector: EventCollector) -> None:
        self._collector = collector
        self._report: list[LogLine] | None = None  # the latest result line, and the lines indented under it
        self._failures: list[tuple[str, list[LogLine]]] = []  # each failed test's name and report
        self._detailed_count = 0  # the first of `_failures`, which are from the details and are not repeated
        self._suites: set[str] = set()  # started and not ended; a suite's result only repeats those of its tests
        self._crashed_files: set[str] = set()  # their own stack traces report the failure
        self._previous_text = ""

    def consume_line(self, log_line: LogLine, text: str) -> bool:
        """Consume `log_line` if the reporter printed it. `text` is its text without trailing whitespace."""
        previous_text, self._previous_text = self._previous_text, text
        if result := _RESULT.match(text):
            self._start_report(log_line, result, previous_text)
            return True
        if suite := _SUITE.match(text):
            self._suites.add(suite["name"])
        elif text == _DETAILS_HEADER:
            del self._failures[self._detailed_count :]  # each is about to be repeated
        elif self._report is not None and not text[:2].strip():
            if len(self._report) < MAX_EVENT_LINES:
                self._report.append(log_line)
            return True
        self._report = None
        return bool(suite or text == _DETAILS_HEADER or _SUMMARY.match(text) or _LOCATION.match(text))

    def close(self) -> None:
        """Add the failures to the collector."""
        for name, report in self._failures:
            self._add_failure(name, report)

    def _start_report(self, log_line: LogLine, result: re.Match[str], previous_text: str) -> None:
        name = result["name"]
        is_failure = result["symbol"] == "✖" and result["directive"] != "TODO"
        if is_failure and _CRASH_FOOTER.match(previous_text):
            self._crashed_files.add(name)
        self._report = [log_line]
        if name in self._suites:
            self._suites.remove(name)
        elif is_failure and name not in self._crashed_files:
            self._failures.append((name, self._report))
            if _LOCATION.match(previous_text):
                self._detailed_count = len(self._failures)

    def _add_failure(self, name: str, report: list[LogLine]) -> None:
        # Up to rules version 1 these lines were read as a plain log, and tickets have the keys of those events.
        legacy_events: list[Event] = []
        joiner = LineJoiner(legacy_events.append)
        for log_line in report:
            joiner.feed(log_line)
        joiner.close()

        text = "\n".join(log_line.text for log_line in report).rstrip()
        stack = _parse_test_stack(name, text.partition("\n")[2])
        event = build_single_line_event(
            replace(report[0], text=text, message=f"{name} failed", level="error", stack=stack)
        )
        self._collector.add(event)
        self._collector.add_legacy_keys(event, legacy_events)


def _parse_test_stack(name: str, error_text: str) -> Stack | None:
    """Parse the error of test `name`. The test is part of the fingerprint only if its own function threw."""
    stack = parse_stack(error_text)
    if not stack:
        return None
    function = f"<{re.sub(r'\W+', '_', name)}>"
    frames = [
        replace(frame, function=function, in_app=frame is stack.frame) if frame.function == _ANONYMOUS_TEST else frame
        for frame in stack.frames
    ]
    return replace(stack, frames=tuple(frames))
