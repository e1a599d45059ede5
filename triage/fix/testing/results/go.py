"""Parses the output of `go test` with -v or -json."""

import json
import re
from collections import defaultdict
from contextlib import suppress

from triage.fix.testing.results.outcomes import FailedTest, TestResults

_PACKAGE_END = re.compile(r"(?m)^(?P<outcome>ok  |FAIL)\t(?P<package>\S+)(?P<rest>.*)$")  # ok  \tshop/cart\t0.004s
_TEST_END = re.compile(r"\s*--- (?P<outcome>PASS|FAIL|SKIP): (?P<test>\S+)")  # --- FAIL: TestEmpty/nil (0.00s)
_TEST_START = re.compile(r"=== (?:RUN|CONT|NAME) +(?P<test>\S+)")


def parse_go_output(output: str) -> TestResults | None:
    text = _unwrap_json_events(output)
    results = TestResults()
    start = 0
    for end in _PACKAGE_END.finditer(text):
        results.add(_parse_package(text[start : end.start()], end))
        start = end.end()
    return results if start else None


def _unwrap_json_events(output: str) -> str:
    """Convert `-json` events back to plain text output, grouped by package."""
    by_package: dict[str, str] = defaultdict(str)
    for line in output.splitlines():
        if line.startswith('{"Time":'):
            with suppress(ValueError, KeyError):
                event = json.loads(line)
                by_package[event["Package"]] += event["Output"]
    return "".join(by_package.values()) or output


def _parse_package(text: str, end: re.Match[str]) -> TestResults:
    package = end["package"]
    outcomes: dict[str, str] = {}
    lines: dict[str, list[str]] = defaultdict(list)
    current_test = ""
    for line in text.splitlines():
        if end_match := _TEST_END.match(line):
            current_test = end_match["test"]
            outcomes[current_test] = end_match["outcome"]
        elif start_match := _TEST_START.match(line):
            current_test = start_match["test"]
        else:
            lines[current_test].append(line)

    # A test binary that runs to its end prints its own FAIL line. After a panic or `os.Exit` it does not.
    results = TestResults(aborted=bool(outcomes) and end["outcome"] == "FAIL" and "FAIL" not in text.splitlines())
    parents = {test.rpartition("/")[0] for test, outcome in outcomes.items() if outcome == "FAIL"}
    for test, outcome in outcomes.items():
        if outcome == "PASS":
            results.passed[f"{package}.{test}"] += 1
        elif outcome == "FAIL" and test not in parents:
            function = test.partition("/")[0]
            results.failed.append(FailedTest(f"{package}.{test}", "\n".join(lines[test]), function, "go"))
    if end["outcome"] == "FAIL" and not results.failed:  # the build failed, or it crashed outside a test
        results.failed.append(FailedTest(package, text.strip() + end["rest"]))
    elif not outcomes and "no tests" not in end["rest"]:
        results.passed[package] += 1
    return results
