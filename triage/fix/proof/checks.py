"""Runs the checks that need no model: the test reproduces the error, the fix resolves it, and no test breaks."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256

from triage.errors import ToolError, WriteRejectedError
from triage.fix.error_match import ErrorSignature
from triage.fix.excerpts import build_excerpt
from triage.fix.proof import static_checks
from triage.fix.proof.candidate import FixCandidate
from triage.fix.proof.new_test import NewTestOutcome, check_new_test
from triage.fix.proof.regression_suite import check_old_tests
from triage.fix.proof.result import CheckResult, Proof, SuiteOutcome, make_environment_failure
from triage.fix.working_copy import WorkingCopy
from triage.sandbox.base import SandboxError

_PROVEN = CheckResult(
    "proven", "The test shows the error on the base and passes with the fix, which breaks no test.", is_retryable=False
)


def prove_fix(
    working_copy: WorkingCopy,
    *,
    test_files: Sequence[str],
    test_command: str,
    signature: ErrorSignature,
    previous_proof: Proof | None = None,
) -> Proof:
    """Run the checks on the change in `working_copy`. Every run starts from a fresh copy of the base.

    If only the tests have changed since `previous_proof`, the suite is not run again.
    """
    try:
        tree = working_copy.build_change().tree
    except WriteRejectedError as error:
        return Proof("failed", str(error), is_retryable=True)
    runner = working_copy.test_runner
    if runner is None:
        return Proof("unverified", working_copy.sandbox_error, tree=tree, command=working_copy.git.redact(test_command))
    try:
        setup_error = runner.get_setup_error()
        candidate = FixCandidate.from_working_copy(working_copy, runner, signature, test_files, test_command)
        new_test = check_new_test(candidate)
        suite = _check_suite(candidate, new_test, previous_proof)
    except (SandboxError, ToolError) as error:
        return Proof("unverified", runner.redact(str(error)), tree=tree, command=runner.redact(test_command))

    check_result = _combine_results(new_test.check_result, suite.check_result)
    if (
        setup_error
        and check_result.status == "unverified"
        and not (check_result.is_retryable and new_test.was_runnable)
    ):
        check_result = make_environment_failure(" ".join(setup_error.split()))
    return Proof(
        check_result.status,
        runner.redact(check_result.reason),
        check_result.is_retryable,
        tree,
        command=runner.redact(candidate.command or test_command),
        before=build_excerpt(runner, new_test.before, new_test.reproducing_tests),
        after=build_excerpt(runner, new_test.after),
        reproduced=new_test.reproduced,
        reproducing_tests=tuple(test.name for test in new_test.reproducing_tests),
        suite=suite,
        fix_digest=_compute_fix_digest(candidate),
        deliberate_error=new_test.reproduced
        and static_checks.has_deliberate_error(candidate, new_test.reproducing_tests),
    )


def _check_suite(candidate: FixCandidate, new_test: NewTestOutcome, previous_proof: Proof | None) -> SuiteOutcome:
    if new_test.check_result and new_test.check_result.status == "failed":
        return SuiteOutcome()
    if (
        previous_proof
        and previous_proof.fix_digest == _compute_fix_digest(candidate)
        and previous_proof.suite.command
        and not previous_proof.suite.check_result
    ):
        return previous_proof.suite
    return check_old_tests(candidate, previous_proof.suite.base_run if previous_proof else None)


def _combine_results(new_test: CheckResult | None, suite: CheckResult | None) -> CheckResult:
    """Return the more severe result. A failure outranks an inconclusive one, so a breaking change is never a draft."""
    if new_test is None:
        return suite or _PROVEN
    if suite is None:
        return new_test
    if suite.status == "failed":
        return suite
    if suite.is_retryable:
        return replace(new_test, reason=f"{suite.reason} {new_test.reason}")
    return replace(new_test, reason=f"{new_test.reason} {suite.reason}", is_retryable=False)


def _compute_fix_digest(candidate: FixCandidate) -> str:
    return sha256(repr(candidate.fixes).encode()).hexdigest()
