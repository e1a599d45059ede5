"""The first two checks: on the base the new test fails with the reported error, and with the fix it passes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from triage.domain.claims import InsufficientEvidence
from triage.fix.error_match import FAILED_ASSERTION
from triage.fix.proof import static_checks
from triage.fix.proof.candidate import FixCandidate
from triage.fix.proof.control_runs import FLAKY, check_control_runs
from triage.fix.proof.environment import MISSING_DEPENDENCY, detect_environment_failure
from triage.fix.proof.existing_test import ExistingTestEvidence, claim_existing_test_fixed
from triage.fix.proof.result import CheckResult, make_failure, make_inconclusive
from triage.fix.testing.results import UNNAMED, FailedTest, TestRun

EXISTING_TEST_RUN_COUNT = 3  # on the base, and again on the fix

_NO_NEW_TEST = "No new or changed test file was named"


@dataclass
class NewTestOutcome:
    check_result: CheckResult | None = None  # None if the test reproduces the error and passes with the fix
    before: TestRun | None = None
    after: TestRun | None = None
    reproduced: bool = False
    reproducing_tests: list[FailedTest] = field(default_factory=list)

    @property
    def was_runnable(self) -> bool:
        """True unless the environment may have prevented the test from running."""
        return self.after is None or self.reproduced or self.after.is_green


def check_new_test(candidate: FixCandidate) -> NewTestOutcome:
    if not candidate.test_files:
        if candidate.command and not candidate.tests:
            return _check_existing_test(candidate, candidate.command)
        return NewTestOutcome(make_inconclusive(f"{_NO_NEW_TEST}, so nothing shows that the fix works."))
    if candidate.command is None:
        return NewTestOutcome(
            make_inconclusive("The test command is not a plain call of a test runner or of a test script.")
        )
    before = candidate.run(candidate.command, candidate.tests)
    if before.timed_out:
        return NewTestOutcome(detect_environment_failure(candidate, before), before)
    after = candidate.run(candidate.command, candidate.edits)

    outcome = NewTestOutcome(before=before, after=after)
    if mismatch_reason := _describe_non_reproduction(candidate, before):
        outcome.check_result = _explain_non_reproduction(candidate, before, after) or make_inconclusive(mismatch_reason)
        return outcome
    outcome.reproduced = True
    outcome.reproducing_tests = _find_reproducing_tests(candidate, before)
    outcome.check_result = (
        _check_error_fixed(candidate, outcome.reproducing_tests, before, after)
        or static_checks.check_change(candidate, outcome.reproducing_tests)
        or check_control_runs(candidate, before, after)
    )
    return outcome


def _check_existing_test(candidate: FixCandidate, command: str) -> NewTestOutcome:
    """Check a change with no test edits, as for a failed CI job. The runs are repeated to rule out a flaky test."""
    evidence = ExistingTestEvidence(candidate.signature, (), ())
    for _ in range(EXISTING_TEST_RUN_COUNT):
        before = candidate.run_suite(command, [])
        if before.timed_out:
            return NewTestOutcome(detect_environment_failure(candidate, before), before)
        after = candidate.run_suite(command, candidate.fixes)
        if after.timed_out:
            return NewTestOutcome(detect_environment_failure(candidate, after), before, after)
        evidence = replace(evidence, base_runs=(*evidence.base_runs, before), fix_runs=(*evidence.fix_runs, after))
        claim = claim_existing_test_fixed(evidence)
        if isinstance(claim, InsufficientEvidence):
            return NewTestOutcome(make_inconclusive(f"{_NO_NEW_TEST}, and {claim.reason}."), before, after)
        outcome = NewTestOutcome(None, before, after, reproduced=True, reproducing_tests=claim)
    return replace(outcome, check_result=static_checks.check_change(candidate, outcome.reproducing_tests))


def _describe_non_reproduction(candidate: FixCandidate, before: TestRun) -> str | None:
    if before.is_green:
        return "The new test passes on the base too, so it does not show the error."
    if mismatch := candidate.signature.describe_mismatch(before.output):
        return f"On the base the test fails, but {mismatch}."
    return None


def _find_reproducing_tests(candidate: FixCandidate, before: TestRun) -> list[FailedTest]:
    """Return the tests that fail with the error. If the application only logged it, return all failed tests."""
    failed = before.tests.failed
    matching_tests = [test for test in failed if not candidate.signature.describe_mismatch(test.output)]
    if matching_tests or not failed:
        return matching_tests
    return [replace(failed[0], output=before.output), *failed[1:]]


def _explain_non_reproduction(candidate: FixCandidate, before: TestRun, after: TestRun) -> CheckResult | None:
    """Return a more specific result, if possible, for a test that does not reproduce the error on the base."""
    if after.is_green:
        if after.has_results and not after.passed_count:
            return make_inconclusive("The test command ran no test.")
        return None
    if environment_failure := detect_environment_failure(candidate, after):
        return environment_failure
    if not _find_new_failures(candidate, after) and after.passed_count:
        return None
    if before.is_green or FAILED_ASSERTION.search(after.output):
        return _confirm_failure(candidate, "The new test fails with the fix.")
    if MISSING_DEPENDENCY.search(after.output):
        return make_inconclusive("The test needs something that is not installed: see `setup-command`.")
    if not after.tests.failed:
        return make_inconclusive("The test command could not start, or ran no test.")
    return make_inconclusive("The test fails with and without the fix, and not with the reported error.")


def _check_error_fixed(
    candidate: FixCandidate, reproducing: Sequence[FailedTest], before: TestRun, after: TestRun
) -> CheckResult | None:
    # The new test may share its file with tests that fail whatever the change does.
    only_old_failures = after.passed_count and after.tests.failed and not _find_new_failures(candidate, after)
    if not after.is_green and not only_old_failures:
        reason = "The fix breaks the build." if after.result.build_failed else "The new test still fails with the fix."
        has_same_error = not after.timed_out and not candidate.signature.describe_mismatch(after.output)
        if not has_same_error and (environment_failure := detect_environment_failure(candidate, after)):
            return environment_failure
        return _confirm_failure(candidate, reason)
    if before.has_results and not _is_passing_with_fix(reproducing, before, after):
        return make_inconclusive(
            "With the fix, the test that showed the error is skipped, is not reached or fails as it did."
        )
    if not before.has_results and not after.passed_count and not _is_test_file_in_command(candidate):
        return make_inconclusive("The test command reported no test, and does not name the new one.")
    return None


def _is_passing_with_fix(reproducing: Sequence[FailedTest], before: TestRun, after: TestRun) -> bool:
    """Return True if a reproducing test passes in `after`. Compare by name if names are reported, else by count."""
    titled_tests = [test for test in reproducing if test.title]
    if titled_tests and not after.tests.passed[UNNAMED]:
        return any(after.tests.has_passed(test.name) for test in titled_tests)
    return after.passed_count > before.passed_count


def _find_new_failures(candidate: FixCandidate, after: TestRun) -> list[FailedTest]:
    """Return the tests that fail with the change, except those that also fail on the unmodified base."""
    if not after.tests.failed:
        return []
    base_failures = candidate.run(after.command, [], only=after.tests.failed).tests.failed_names
    return [test for test in after.tests.failed if test.name not in base_failures]


def _confirm_failure(candidate: FixCandidate, reason: str) -> CheckResult:
    """Rerun the test, and return a failure with `reason` only if it fails again."""
    rerun = candidate.run(str(candidate.command), candidate.edits)
    if rerun.is_green or rerun.timed_out:
        return FLAKY
    return make_failure(reason)


def _is_test_file_in_command(candidate: FixCandidate) -> bool:
    names = [path.rpartition("/")[2].partition(".")[0] for path in candidate.test_files]
    return any(name in str(candidate.command) for name in names)
