"""Static checks for changes that make the test pass without fixing the error."""

from collections.abc import Sequence
from itertools import chain

from triage.fix.proof.candidate import FixCandidate
from triage.fix.proof.result import CheckResult, make_inconclusive
from triage.fix.proof.static_checks.changed_code import find_new_throws
from triage.fix.proof.static_checks.empty_tests import find_empty_tests, find_expected_errors, find_test_bodies
from triage.fix.proof.static_checks.hidden_errors import find_hidden_errors
from triage.fix.proof.static_checks.weakened_tests import find_weakened_tests
from triage.fix.testing.results import FailedTest


def check_change(candidate: FixCandidate, reproducing: Sequence[FailedTest]) -> CheckResult | None:
    """Return the first reason why `candidate` cannot be proven, regardless of its test results."""
    if not candidate.fixes:
        return make_inconclusive("Only tests were changed: there is no fix.")
    bodies = find_test_bodies(candidate, reproducing)
    reasons = chain(
        find_weakened_tests(candidate),
        find_hidden_errors(candidate, find_expected_errors(bodies)),
        find_empty_tests(candidate, bodies),
    )
    reason = next(reasons, None)
    return make_inconclusive(reason) if reason else None


def has_deliberate_error(candidate: FixCandidate, reproducing: Sequence[FailedTest]) -> bool:
    """Return True if the fix raises a new error or its test expects one."""
    if any(find_new_throws(edit) for edit in candidate.fixes):
        return True
    return bool(find_expected_errors(find_test_bodies(candidate, reproducing)))
