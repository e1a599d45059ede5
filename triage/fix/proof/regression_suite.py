"""The third check: runs the base's own tests on the base and on the fix. `suite_claim.py` compares the runs."""

from dataclasses import replace

from triage.domain.claims import InsufficientEvidence
from triage.domain.syntax_tree import detect_language
from triage.fix.change import is_test
from triage.fix.excerpts import build_excerpt
from triage.fix.nearby_tests import find_nearby_tests
from triage.fix.proof.candidate import FixCandidate
from triage.fix.proof.environment import detect_environment_failure
from triage.fix.proof.result import CheckResult, SuiteOutcome, make_environment_failure, make_failure, make_inconclusive
from triage.fix.proof.suite_claim import (
    MissingTests,
    NoTestBroken,
    SuiteBroken,
    SuiteClaim,
    SuiteEvidence,
    claim_no_test_broken,
    format_names,
)
from triage.fix.testing.command import replace_test_targets
from triage.fix.testing.results import TestResults, TestRun

MAX_NEARBY_FILES = 8  # test files that are run if the suite times out


def check_old_tests(candidate: FixCandidate, cached_base_run: TestRun | None = None) -> SuiteOutcome:
    """Check that the fix breaks no existing test. `cached_base_run` is from a previous attempt on the same base."""
    new_files = {edit.path for edit in candidate.edits if edit.old is None}
    base_files = [path for path in candidate.tree.list_files() if path not in new_files]
    nearby_tests = find_nearby_tests([edit.path for edit in candidate.fixes], base_files)
    has_test_files = bool(nearby_tests) or any(is_test(path) and not detect_language(path) for path in base_files)
    suite = candidate.runner.project.suite
    if not suite:
        no_suite = make_environment_failure("The repository's suite could not be run: see `test-command`.")
        return SuiteOutcome(no_suite if has_test_files else None)

    fix_run = candidate.run_suite(suite, candidate.fixes)
    timeout_result = detect_environment_failure(candidate, fix_run) if fix_run.timed_out else None
    # The nearby tests can show that the fix breaks a test, but not that it breaks none.
    if timeout_result and (
        command := replace_test_targets(candidate.command or "", candidate.test_files, nearby_tests[:MAX_NEARBY_FILES])
    ):
        fix_run = candidate.run_suite(command, candidate.fixes)
    if fix_run.timed_out:
        return SuiteOutcome(timeout_result, candidate.runner.redact(suite), build_excerpt(candidate.runner, fix_run))

    base_run = cached_base_run
    if base_run is None or base_run.command != fix_run.command:
        base_run = candidate.run_suite(fix_run.command, [])
    evidence = _collect_evidence(candidate, SuiteEvidence((base_run,), (fix_run,), has_test_files))
    claim = claim_no_test_broken(evidence)
    if isinstance(claim, NoTestBroken) and not any(run.passed_count for run in evidence.fix_runs):
        return SuiteOutcome()  # the base has no test to break
    return SuiteOutcome(
        _evaluate_claim(candidate, claim, evidence) or timeout_result,
        command=candidate.runner.redact(fix_run.command),
        output=build_excerpt(candidate.runner, fix_run, claim.tests if isinstance(claim, SuiteBroken) else ()),
        summary=candidate.runner.redact(_format_summary(claim, evidence)),
        partial=timeout_result is not None,
        flaky=isinstance(claim, NoTestBroken) and bool(claim.flaky_names),
        base_run=base_run,
    )


def _collect_evidence(candidate: FixCandidate, evidence: SuiteEvidence) -> SuiteEvidence:
    """Repeat the suite while the two sides differ. A test is never run alone: its failure may depend on the order."""
    command = evidence.fix_runs[0].command
    for side in ("fix", "base", "fix"):
        if not isinstance(claim_no_test_broken(evidence), SuiteBroken | MissingTests):
            break
        if side == "fix":
            evidence = replace(evidence, fix_runs=(*evidence.fix_runs, candidate.run_suite(command, candidate.fixes)))
        else:
            evidence = replace(evidence, base_runs=(*evidence.base_runs, candidate.run_suite(command, [])))
    return evidence


def _evaluate_claim(candidate: FixCandidate, claim: SuiteClaim, evidence: SuiteEvidence) -> CheckResult | None:
    if isinstance(claim, NoTestBroken):
        return None
    if isinstance(claim, InsufficientEvidence):
        reason = f"{claim.reason[0].upper()}{claim.reason[1:]}."
        return make_inconclusive(reason) if isinstance(claim, MissingTests) else make_environment_failure(reason)
    if claim.tests:
        return _evaluate_broken_tests(candidate, claim, evidence)
    return _evaluate_failed_command(candidate, evidence)


def _evaluate_broken_tests(candidate: FixCandidate, claim: SuiteBroken, evidence: SuiteEvidence) -> CheckResult:
    fix_run = evidence.fix_runs[0]
    names = format_names(test.name for test in claim.tests)
    if any(edit.old for edit in candidate.tests):
        changed_run = candidate.run_suite(fix_run.command, candidate.edits)
        if not isinstance(claim_no_test_broken(replace(evidence, fix_runs=(changed_run,))), SuiteBroken):
            return make_inconclusive(f"It changes what these existing tests expect: {names}.")
    only_broken = replace(fix_run, tests=TestResults(failed=list(claim.tests)))
    return detect_environment_failure(candidate, only_broken) or make_failure(f"The fix breaks the suite: {names}.")


def _evaluate_failed_command(candidate: FixCandidate, evidence: SuiteEvidence) -> CheckResult | None:
    """Run the command with the changed tests too: a type check or a coverage threshold may need them."""
    fix_run = evidence.fix_runs[0]
    changed_run = candidate.run_suite(fix_run.command, candidate.edits)
    if changed_run.completed:
        if any(edit.old for edit in candidate.tests) and evidence.base_runs[0].tests.passed - fix_run.tests.passed:
            return make_inconclusive("The base's tests run only with the change's edits.")
        changed_evidence = replace(evidence, fix_runs=(changed_run,))
        return _evaluate_claim(candidate, claim_no_test_broken(changed_evidence), changed_evidence)
    if environment_failure := detect_environment_failure(candidate, changed_run):
        return environment_failure
    if fix_run.result.build_failed:
        return make_failure("The fix breaks the build.")
    return make_failure("The fix breaks the suite: its command succeeds on the base, and fails with the fix.")


def _format_summary(claim: SuiteClaim, evidence: SuiteEvidence) -> str:
    fix_run = evidence.fix_runs[0]
    if not fix_run.has_results:
        return ""
    parts = [f"{fix_run.passed_count:,} passed"]
    old_failure_count = max((fix_run.tests.failed_names & run.tests.failed_names).total() for run in evidence.base_runs)
    if old_failure_count:
        parts.append(f"{old_failure_count:,} failed on the base too")
    if isinstance(claim, NoTestBroken) and claim.flaky_names:
        parts.append(f"{len(claim.flaky_names):,} failed and then passed ({format_names(claim.flaky_names)})")
    elif new_failure_count := len(fix_run.tests.failed) - old_failure_count:
        parts.append(f"{new_failure_count:,} failed")
    return "; ".join(parts)
