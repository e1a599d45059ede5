"""Reads the output of pytest, Jest, `node --test` and `go test`: one event for each failed test, none for summaries."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from io import BytesIO

from triage.domain.events import Stack
from triage.logs.frames import make_frame
from triage.logs.grouping.collector import EventCollector
from triage.logs.inputs import node_test_output
from triage.logs.parsing.formats import parse_line
from triage.logs.parsing.frame_lines import MAX_TRACE_LINE_LENGTH, find_frame_cached
from triage.logs.parsing.log_line import LogLine
from triage.logs.parsing.multiline import MAX_EVENT_LINES, LineJoiner, build_single_line_event
from triage.logs.parsing.stacks import parse_stack

OUTPUT_SIGNATURES = (
    *(b"= test session starts =", b"= FAILURES =", b"= ERRORS ="),
    *(b"--- FAIL: ", b"=== RUN   ", b"ok  \t"),
    *(b"Test Suites: ", "\n  ● ".encode()),
    *node_test_output.OUTPUT_SIGNATURES,
)
# Status and summary lines that the runners print outside their failure reports.
_RUNNER_STATUS = re.compile(
    r"""=+\ .*\ =+$ | !+\ .*\ !+$ | collect(?:ed|ing)\ | .*\[\ *\d+%\]$     # pytest: test_cart.py .F  [ 50%]
    | \d+\ (?:failed|passed|errors?)\b .* \ in\ [\d.]+s                     # 1 failed, 3 passed in 0.12s
    | (?:Test\ Suites|Tests|Snapshots):\  | \ +[✓✕○]\  | \ ›\ \d+\ snapshot  # Jest
    | (?:FAIL|PASS)$ | ok\ \ \t\S+\t                                        # go test
    """,
    re.VERBOSE,
)

# Matches: ==== FAILURES ====. The titles are listed, since a test may print a banner too.
_PYTEST_BANNER = re.compile(
    r"""=+\ ( test\ session\ starts | ERRORS | X?FAILURES | X?PASSES | \w+\ summary | short\ test\ summary\ info
            | tests\ coverage | slowest\ .* | .*\ in\ [\d.]+s.* ) \ =+$""",
    re.VERBOSE,
)
_PYTEST_TITLE = re.compile(r"_+ (?!_ )(.*[^_ ]) _+$")  # ____ test_total ____
_PYTEST_LOCATION = re.compile(
    r"""(?P<file> [^\s>][^:]* (?::\\[^:]*)? ) : (?P<line>\d+) :
    (?: \ in\ (?P<function>\S+)     # cart.py:14: in total
      | \ ?(?P<type>\w*) ) $        # cart.py:14: KeyError
    """,
    re.VERBOSE,
)
_PYTEST_DEFINITION = re.compile(r">? +(?:async )?def (\w+)")
_PYTEST_CAPTURED = re.compile(r"\n-+ Captured ")
_PYTEST_CHAIN = re.compile(r"^((?:During handling of the above|The above exception was).*)$", re.MULTILINE)

_JEST_TITLE = re.compile(r"  ● (.+)")
_JEST_SUITE = re.compile(r" ?(?:PASS|FAIL) .*\.[cm]?[jt]sx?(?: \(.*\))?$")  # FAIL src/cart.test.js (5.1 s)
_JEST_FILE = re.compile(r"\.(?:test|spec)\.|__tests__")
_JEST_EXCEPTION = re.compile(r"(\w*(?:Error|Exception))\b(?: \[\w+\])?:? ?(.*)")  # TypeError [ERR_X]: no card
_JEST_ALIAS = re.compile(r"\S+ \[as (\w+)\]")  # Object.total [as price]

_GO_TEST = re.compile(
    r"""(?: ===\ (?:RUN|CONT|NAME|PAUSE)\ +                 # === RUN   TestTotal
          | \ *---\ (?P<verdict>FAIL|PASS|SKIP):\  )        # --- FAIL: TestTotal (0.00s)
    (?P<name>\S+)""",
    re.VERBOSE,
)
_GO_LOG_LINE = re.compile(
    r"""^\ + (\S+\.go) : (\d+) :                            # cart_test.go:14: got 3
    ( .* (?: \n\ {8} (?!\ *\S+\.go:\d+:) .* )* )            # and its further lines
    """,
    re.VERBOSE | re.MULTILINE,
)

# Sections of Jest's output. pytest's sections are named by their banners.
_JEST_REPORTS = "suites"
_JEST_REPEATS = "repeats"  # the same reports again, at the end


@dataclass(slots=True)
class _Report:
    """What a runner printed about one test."""

    name: str
    head: LogLine
    parse_stack: Callable[[str, str], Stack | None]
    lines: list[str] = field(default_factory=list)


class RunnerReader:
    """Reads test runner output. Lines that the runner did not print are parsed as ordinary log lines."""

    def __init__(self, collector: EventCollector) -> None:
        self._collector = collector
        self._line_number = 0
        self._joiner = LineJoiner(collector.add)
        self._report: _Report | None = None
        self._section = ""  # the current section of the output
        self._has_reported = False  # if so, summary lines are duplicates
        self._node_reader = node_test_output.NodeTestReader(collector)
        self._go_test = ""
        self._go_logs: dict[str, list[str]] = defaultdict(list)
        self._go_failed: dict[str, LogLine] = {}
        collector.is_recognized = True

    def read(self, block: bytes) -> None:
        for line in BytesIO(block):
            self._line_number += 1
            self._collector.source_result.lines += 1
            for log_line in parse_line(line, self._line_number):
                text = log_line.text[:MAX_TRACE_LINE_LENGTH].rstrip()
                is_runner_output = (
                    self._consume_report_line(log_line, text)
                    or self._consume_go_line(log_line, text)
                    or self._node_reader.consume_line(log_line, text)
                    or self._is_runner_status(text)
                )
                if not is_runner_output:
                    self._joiner.feed(log_line)

    def close(self) -> None:
        self._finish_report()
        self._finish_go(panicked=False)
        self._node_reader.close()
        self._joiner.close()

    def _is_runner_status(self, text: str) -> bool:
        if _RUNNER_STATUS.match(text) or _JEST_SUITE.match(text):
            return True
        in_summary = self._section == "short test summary info" and text.startswith(("FAILED ", "ERROR "))
        return in_summary and self._has_reported

    def _consume_report_line(self, log_line: LogLine, text: str) -> bool:
        """Consume `log_line` and return True if it is part of a pytest or Jest report, each of which has a title."""
        if banner := _PYTEST_BANNER.match(text):
            self._finish_report()
            self._section = banner[1]
            if self._section == "test session starts":
                self._has_reported = False
        elif self._section in ("FAILURES", "ERRORS"):
            if title := _PYTEST_TITLE.match(text):
                self._finish_report()
                self._report = _Report(title[1], log_line, _parse_pytest_stack)
        elif text == "Summary of all failing tests":
            self._finish_report()
            self._section = _JEST_REPEATS
        elif text.startswith("Test Suites: "):
            self._finish_report()
            self._section = ""
        elif self._section in (_JEST_REPORTS, _JEST_REPEATS) and (title := _JEST_TITLE.match(text)):
            self._finish_report()
            self._report = _Report(title[1], log_line, _parse_jest_stack)
        elif _JEST_SUITE.match(text):
            self._finish_report()
            if self._section != _JEST_REPEATS:
                self._section = _JEST_REPORTS
        elif text[:2].strip():
            self._finish_report()
        if self._report and len(self._report.lines) < MAX_EVENT_LINES:
            self._report.lines.append(text)
        return bool(self._report)

    def _finish_report(self) -> None:
        report, self._report = self._report, None
        if report and report.name != "Console" and self._section != _JEST_REPEATS:
            self._add_report(report)

    def _consume_go_line(self, log_line: LogLine, text: str) -> bool:
        """Consume `log_line` and return True if `go test` printed it. Logs follow the result, or with -v precede it."""
        if match := _GO_TEST.match(text):
            self._go_test = match["name"]
            if match["verdict"] == "FAIL":
                self._go_failed[self._go_test] = log_line
            elif match["verdict"]:
                self._go_logs.pop(self._go_test, None)
            return True
        if self._go_test and text.startswith("    "):
            self._go_logs[self._go_test].append(text)
            del self._go_logs[self._go_test][:-MAX_EVENT_LINES]
            return True
        if text.startswith("panic: "):
            self._finish_go(panicked=True)
            self._has_reported = True
        elif text.startswith(("FAIL", "ok  ")):
            self._finish_go(panicked=False)
        # a package failure is an event only if none of its tests was reported
        if text.startswith("FAIL\t"):
            was_reported = self._has_reported
            self._has_reported = False
            log_line.level_hint = "error"
            return was_reported
        return False

    def _finish_go(self, panicked: bool) -> None:
        parents = {name.rpartition("/")[0] for name in self._go_failed}
        for name, head in self._go_failed.items():
            log_lines = self._go_logs[name]
            is_reported_elsewhere = name in parents or (panicked and name == self._go_test)
            if log_lines or not is_reported_elsewhere:
                self._add_report(_Report(name, head, _parse_go_stack, [head.text, *log_lines]))
        self._go_test = ""
        self._go_failed.clear()
        self._go_logs.clear()

    def _add_report(self, report: _Report) -> None:
        text = "\n".join(report.lines).rstrip()
        stack = report.parse_stack(report.name, text)
        head = replace(report.head, text=text, message=f"{report.name} failed", level="error", stack=stack)
        self._collector.add(build_single_line_event(head))
        self._has_reported = True


def _parse_pytest_stack(title: str, text: str) -> Stack | None:
    text = _PYTEST_CAPTURED.split(text)[0]
    if "\nE  " in text:
        parts = _PYTEST_CHAIN.split(text)
        parts[::2] = map(_convert_to_traceback, parts[::2])
        text = "\n".join(parts)
    stack = parse_stack(text)
    if not stack or not stack.frame:
        return stack
    # An error in the code under test is one bug, regardless of which test triggers it.
    test_name = title.partition("[")[0]
    function = test_name.rpartition(".")[2]
    failed_in_test = stack.exception_type == "AssertionError" or stack.frame.function == function
    frames = []
    for frame in stack.frames:
        is_test_frame = frame.function == function
        frames.append(replace(frame, function=test_name, in_app=failed_in_test) if is_test_frame else frame)
    return replace(stack, frames=tuple(frames))


def _convert_to_traceback(text: str) -> str:
    """Convert one exception in pytest's long or short style to Python's traceback format."""
    lines = []
    function = exception_type = error = ""
    for line in text.splitlines():
        if line.startswith("E  "):
            error = error or line[1:].strip()
        elif location := _PYTEST_LOCATION.match(line):
            lines.append(
                f'  File "{location["file"]}", line {location["line"]}, in {location["function"] or function or "?"}'
            )
            function, exception_type = "", location["type"] or ""
        elif definition := _PYTEST_DEFINITION.match(line):
            function = function or definition[1]
        elif line.startswith("_ _ "):
            function = ""
    if error.startswith("assert ") or (exception_type and not error.partition(":")[0].endswith(exception_type)):
        error = f"{exception_type or 'AssertionError'}: {error}"
    return "\n".join([*lines, error])


def _parse_jest_stack(title: str, text: str) -> Stack | None:
    _, *lines = filter(None, map(str.strip, text.splitlines()))
    calls = [_JEST_ALIAS.sub(r"\1", line) for line in lines if line.startswith("at ")]
    frames = [frame_line.frame for frame_line in map(find_frame_cached, calls) if frame_line]
    if not frames:
        return None
    exception_type, message = _parse_jest_exception(lines[0])
    app_frame = next((frame for frame in frames if frame.in_app), None)
    if app_frame and (exception_type == "expect" or _JEST_FILE.search(app_frame.file)):
        name = re.sub(r"\W+", "_", title)  # test callbacks are anonymous
        for index, frame in enumerate(frames):
            if _JEST_FILE.search(frame.file):
                frames[index] = replace(frame, function=f"<{name}>")
    return Stack(exception_type, message, tuple(frames), "node")


def _parse_jest_exception(line: str) -> tuple[str, str]:
    """Return the exception type and message in a report's first `line`."""
    if match := _JEST_EXCEPTION.match(line):
        return match[1], match[2]
    if line.startswith("expect("):
        return "expect", line
    return "Error", line


def _parse_go_stack(name: str, text: str) -> Stack | None:
    if not (log_lines := _GO_LOG_LINE.findall(text)):
        return None
    file, line, message = log_lines[-1]
    return Stack("FAIL", " ".join(message.split()), (make_frame(file, int(line), name.partition("/")[0]),), "go")
