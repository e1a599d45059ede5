"""Parses TAP, which `node --test`, tap and tape print."""

import re
from collections import Counter
from dataclasses import replace
from textwrap import dedent

from triage.fix.testing.results.outcomes import FailedTest, TestResults

_PLAN = re.compile(r"(?m)^1\.\.\d+")
_TEST_POINT = re.compile(
    r"""
    ^(?P<indent>[ ]*)
    (?:
        # not ok 2 - greets a guest # time=3ms
        (?P<outcome>ok|not[ ]ok)[ ]\d+ (?:[ ]-)? (?P<name>.*?) (?:[ ]\#[ ](?P<note>.*?))? (?P<opens>[ ]\{)?$
        (?P<details>\n(?P=indent)[ ]+---\n (?s:.*?) \n(?P=indent)[ ]{2}\.\.\.$)?
      | \}$  # ends the subtests that follow their parent's line, where they usually come before it
    )
    """,
    re.VERBOSE | re.MULTILINE,
)
_BAIL_OUT = re.compile(r"(?m)^ *Bail out!")
_NOT_RUN = re.compile(r"(?i)skip|todo")


def parse_tap(output: str) -> TestResults | None:
    """Return the results of the innermost tests, with names prefixed by their parents', or None if not TAP."""
    if not _PLAN.search(output):
        return None
    by_depth: dict[int, TestResults] = {}
    open_parents: dict[int, re.Match[str]] = {}
    for line in _TEST_POINT.finditer(output):
        depth = len(line["indent"])
        if line["opens"]:
            open_parents[depth] = line
            continue
        point = line if line["outcome"] else open_parents.pop(depth, None)
        if point:
            subtests = _pop_subtests(depth, by_depth)
            by_depth.setdefault(depth, TestResults()).add(_parse_test_point(point, subtests))
    return replace(_pop_subtests(-1, by_depth), aborted=bool(_BAIL_OUT.search(output)))


def _pop_subtests(depth: int, by_depth: dict[int, TestResults]) -> TestResults:
    results = TestResults()
    for level in sorted(by_depth):
        if level > depth:
            results.add(by_depth.pop(level))
    return results


def _parse_test_point(point: re.Match[str], subtests: TestResults) -> TestResults:
    name = point["name"].strip()
    details = point["details"] or ""
    if _NOT_RUN.match(point["note"] or ""):
        return TestResults()
    results = TestResults(
        Counter({f"{name} > {subtest_name}": count for subtest_name, count in subtests.passed.items()}),
        [replace(test, name=f"{name} > {test.name}") for test in subtests.failed],
    )
    if point["outcome"] == "not ok" and not subtests.failed:
        # Only Node's points are whole tests. Those of tap and tape are assertions, or the messages of errors.
        is_test = "failureType: 'testCodeFailure'" in details and "exitCode:" not in details
        results.failed.append(FailedTest(name, name + dedent(details), title=name if is_test else ""))
    elif point["outcome"] == "ok" and not subtests.passed and "type: 'suite'" not in details:
        results.passed[name] += 1
    return results
