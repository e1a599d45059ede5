"""Detects test failures that are caused by the sandbox's environment and not by the change."""

import re

from triage.fix.change import is_manifest
from triage.fix.proof.candidate import FixCandidate
from triage.fix.proof.result import CheckResult, make_environment_failure
from triage.fix.testing.results import TestRun

MISSING_DEPENDENCY = re.compile(r"ModuleNotFoundError|Cannot find (module|package)|cannot load such file|GOPROXY=off")
_SIGKILL_EXIT_CODE = 137  # the exit code after SIGKILL, as when memory runs out
_REASON_BY_PATTERN = {
    r"(?i)connection refused|ECONNREFUSED|name resolution|EAI_AGAIN|is unreachable": (
        "The tests need a database or another service: see `test-services`."
    ),
    r"note: module requires Go|requires go1\.\d+ or later|requires rustc \d": (
        "The code needs a newer version of its language than the sandbox has: see `test-image`."
    ),
    r"No space left on device|Cannot allocate memory|JavaScript heap out of memory": (
        "The tests ran out of memory or disk space in the sandbox."
    ),
}


def detect_environment_failure(candidate: FixCandidate, run: TestRun) -> CheckResult | None:
    """Return the environment failure that explains the failed `run`, or None if there is none."""
    if run.timed_out:
        return make_environment_failure("The tests did not finish in time: see `test-timeout`.")
    if run.result.exit_code == _SIGKILL_EXIT_CODE:
        return make_environment_failure("The tests were killed, perhaps for lack of memory.")
    # A passing test may log a refused connection, so if tests failed, only their output is searched.
    output = "\n".join(test.output for test in run.tests.failed)
    if not all(test.title for test in run.tests.failed) or not output:
        output = run.output
    for pattern, reason in _REASON_BY_PATTERN.items():
        if re.search(pattern, output):
            return make_environment_failure(reason)
    if MISSING_DEPENDENCY.search(output):
        if candidate.runner.get_setup_error():
            return make_environment_failure(
                "The tests need a dependency that setup failed to install: see `setup-command`."
            )
        if any(is_manifest(edit.path) for edit in candidate.fixes):
            return make_environment_failure(
                "The fix needs a new dependency, which cannot be installed without a network."
            )
    return None
