"""Parses the console output of runners that write no report, or whose report is unavailable because of a wrapper."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from triage.fix.testing.results.outcomes import UNNAMED, FailedTest, TestResults


@dataclass(frozen=True)
class ConsoleFormat:
    """The patterns for one runner's console output.

    `summary` captures either `passed`, or `ran` and `others`, the text that counts the tests that did not pass.
    `failure` matches the heading of a failed test's output, and is searched for after `failure_section`.
    """

    runner: str
    summary: str
    failure: str
    failure_section: str = ""


_FORMATS = (
    ConsoleFormat(
        "unittest",  # Django's too
        r"^Ran (?P<ran>\d+) tests? in .*\n\n(?P<others>.*)",  # Ran 3 tests in 0.1s, then FAILED (errors=1)
        r"^(?:FAIL|ERROR): (?P<name>(?P<title>\S+) \([\w.]+\).*)",  # ERROR: test_guest (tests.Web.test_guest)
    ),
    ConsoleFormat(
        "node",
        r"^ℹ pass (?P<passed>\d+)",
        r"^✖ (?P<name>(?P<title>.*)) \([\d.]+ms\)$",  # ✖ greets a guest (1.2ms)
        failure_section="✖ failing tests:",
    ),
    ConsoleFormat(
        "cargo",
        r"^test result: \w+\. (?P<passed>\d+) passed",
        r"^---- (?P<name>(?:\w+::)*(?P<title>.*)) stdout ----",  # ---- tests::empty stdout ----
    ),
    ConsoleFormat(
        "minitest",
        r"^(?P<ran>\d+) (?:runs|tests), \d+ assertions(?P<others>, \d+ failures, \d+ errors, \d+ skips)",
        r"^(?: *\d+\) )?(?:Failure|Error):\n(?P<name>.*?#(?P<title>.*?))(?: \[.*\])?:$",  # Error:\nCart#test_empty:
    ),
    ConsoleFormat(
        "test-unit",
        r"^(?P<ran>\d+) tests, \d+ assertions(?P<others>, \d+ failures, \d+ errors, \d+ pendings, \d+ omissions)",
        r"^(?:Failure|Error): (?P<name>(?P<title>.*?)\([\w:]+\))",  # Error: test_empty(CartTest): NoMethodError
    ),
    ConsoleFormat(
        "pytest",
        r"^(?:=+ )?(?:\d+ failed, )?(?:(?P<passed>\d+) passed|\d+ \w+|no tests ran).* in [\d.]+s\b",
        r"^(?:FAILED|ERROR) (?P<name>\S+\.py(?:\S*::(?P<title>\w+))?.*?)(?: - .*)?$",  # FAILED a.py::test_b - Error
    ),
    ConsoleFormat(
        "jest",
        r"^Tests: +(?:.*?(?P<passed>\d+) passed)?.* total",  # Tests:       1 failed, 3 passed, 4 total
        r"^ +● (?!Console)(?P<name>(?:.* › )?(?P<title>.*))",  # ● users › has no contact
    ),
    ConsoleFormat(
        "vitest",
        r"^ +Tests +(?:.*?(?P<passed>\d+) passed)?.*\(\d+\)",  # Tests  1 failed | 3 passed (4)
        r"^ FAIL +(?P<name>(?:.* > )?(?P<title>.*))",  # FAIL  src/users.test.ts > has no contact
    ),
    ConsoleFormat("mocha", r"^ +(?P<passed>\d+) passing\b", r"^ +\d+\) (?P<name>.*)", failure_section=" failing\n"),
    ConsoleFormat(
        "rspec",
        r"^(?P<ran>\d+) examples?(?P<others>, .*)",  # 3 examples, 1 failure, 1 pending
        r"^ +\d+\) (?P<name>.*)",
        failure_section="\nFailures:\n",
    ),
)
# A line of Node's spec reporter: "▶ users" opens a group, and "✔ users (1.2ms)" ends a group or a test.
_NODE_LINE = re.compile(r"(?m)^(?P<indent> *)(?P<mark>[▶✔✖]) (?P<name>.*?)(?P<duration> \([\d.]+ms\))?$")


def parse_console_output(
    output: str, skipped_runners: Collection[str], unittest_passes: Sequence[str]
) -> TestResults | None:
    """Return the results of each runner whose summary is in `output`, or None if there is none.

    `unittest_passes` are the names that `hooks/sitecustomize.py` recorded, since unittest prints only a count.
    """
    results = None
    for console_format in _FORMATS:
        summaries = list(re.finditer(console_format.summary, output, re.MULTILINE))
        if summaries and console_format.runner not in skipped_runners:
            results = results or TestResults()
            failures = _parse_failures(console_format, output)
            passed = sum(_count_passed(summary) for summary in summaries)
            names = _list_node_passes(output) if console_format.runner == "node" else []
            if console_format.runner == "unittest":  # its summary counts each failed subtest, but their test only once
                passed += len(failures) - len({test.name.partition(")")[0] for test in failures})
                names = list(unittest_passes)
            results.add(TestResults(Counter(names) + Counter({UNNAMED: passed - len(names)}), failures))
    return results


def _list_node_passes(output: str) -> list[str]:
    """Return the names of the innermost passing tests."""
    open_groups = set()
    names = []
    for line in _NODE_LINE.finditer(output):
        key = line["indent"], line["name"]
        if line["mark"] == "▶":
            open_groups.add(key)
        elif key in open_groups:
            open_groups.remove(key)
        elif line["mark"] == "✔" and line["duration"]:
            names.append(line["name"])
    return names


def _count_passed(summary: re.Match[str]) -> int:
    parts = summary.groupdict()
    if "passed" in parts:
        return int(parts["passed"] or 0)
    not_passed_count = sum(int(number) for number in re.findall(r"\d+", parts["others"]))
    return int(parts["ran"]) - not_passed_count


def _parse_failures(console_format: ConsoleFormat, output: str) -> list[FailedTest]:
    if console_format.failure_section:
        output = output.partition(console_format.failure_section)[2]
    headings = list(re.finditer(console_format.failure, output, re.MULTILINE))
    ends = [heading.start() for heading in headings[1:]] + [len(output)]
    failures = []
    for heading, end in zip(headings, ends, strict=False):
        title = heading.groupdict().get("title") or ""
        failures.append(
            FailedTest(heading["name"].strip(), output[heading.start() : end], title, console_format.runner)
        )
    return failures
