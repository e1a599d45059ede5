"""Shortens a test run's output for a model or a PR: keeps the failures and removes the warnings."""

import re
from collections.abc import Sequence
from dataclasses import replace

from triage.fix.testing.results import FailedTest, TestRun
from triage.fix.testing.runner import TestRunner

MAX_FAILURE_LENGTH = 3_000  # characters
MAX_SUCCESS_LENGTH = 600
MAX_FAILURES = 3

_NOISE = re.compile(
    r"""
    ^(?:
        =+\ warnings\ summary\ =+\n (?s:.*?) ^--\ Docs:.*        # pytest's section of warnings
      | \S+:\d+:\ \w*Warning:\ .* (?:\n\ \ \S.*)?                # app.py:3: DeprecationWarning: …, and its source
      | \S+:\d+:\ warning:\ .*                                   # Ruby's
      | \(node:\d+\)\ .*Warning.* | \(Use\ `node\ --trace-.* | npm\ (?i:warn)\ .*
      | \[WARNING\].* | -+\ (?:generated\ xml\ file|Captured\ (?:Log|Out|Err))\b.* | Test\ results\ written\ to:.*
      | [ ]+(?:at\ )?(?:[\w.<>\[\]\ ]+\ \()?                     # at run (node:internal/test:1:2)
        (?:node:|\S*node_modules/(?:\S*/)?(?:jest|@jest|@vitest|mocha|libtap|@tapjs))\S*:\d+:\d+\)?
      | ===\ (?:RUN|PAUSE|CONT)\ .*                              # Go's progress
    )\n
    """,
    re.VERBOSE | re.MULTILINE,
)


def strip_noise(output: str) -> str:
    return _NOISE.sub("", output)


def build_excerpt(runner: TestRunner, run: TestRun | None, relevant_failures: Sequence[FailedTest] = ()) -> str:
    """Return a redacted excerpt of `run`'s output. `relevant_failures`, if any, replace the full list of failures."""
    if run is None:
        return ""
    failures = relevant_failures or run.tests.failed
    text = run.result.output
    if failures and all(test.output for test in failures):
        text = "\n\n".join(_format_failure(test) for test in failures[:MAX_FAILURES])
        if len(failures) > MAX_FAILURES:
            text += f"\n\n[{len(failures) - MAX_FAILURES} more failed]"
    elif run.passed_count and not text.strip():
        text = f"{run.passed_count:,} passed"
    limit = MAX_SUCCESS_LENGTH if run.is_green else MAX_FAILURE_LENGTH
    return runner.format_result(replace(run.result, output=strip_noise(f"{text}\n")), limit)


def _format_failure(test: FailedTest) -> str:
    output = re.sub(r"\n{3,}", "\n\n", strip_noise(f"{test.output}\n")).strip()
    if test.name in output.partition("\n")[0]:
        return output
    return f"FAILED {test.name}\n{output}"
