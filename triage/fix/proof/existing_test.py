"""The first two checks for a change with no test edits: an existing test goes from the reported failure to passing."""

import re
from dataclasses import dataclass

from triage.domain.claims import InsufficientEvidence
from triage.fix.error_match import ErrorSignature
from triage.fix.proof.suite_claim import format_names
from triage.fix.testing.results import FailedTest, TestRun


@dataclass(frozen=True)
class ExistingTestEvidence:
    signature: ErrorSignature
    base_runs: tuple[TestRun, ...]
    fix_runs: tuple[TestRun, ...]


def claim_existing_test_fixed(evidence: ExistingTestEvidence) -> list[FailedTest] | InsufficientEvidence:
    """Return the tests that show the reported failure in each run on the base, if they pass in each run on the fix."""
    reproducing = find_reported_failures(evidence.signature, evidence.base_runs[0])
    if not reproducing:
        return InsufficientEvidence("no existing test fails on the base with the reported error")
    names = [test.name for test in reproducing]
    if not all(name in run.tests.failed_names for run in evidence.base_runs for name in names):
        return InsufficientEvidence(f"the existing test is flaky on the base: {format_names(names)}")
    for run in evidence.fix_runs:
        if not all(_has_passed(name, run, evidence.base_runs[0]) for name in names):
            return InsufficientEvidence(f"the existing test does not pass with the fix: {format_names(names)}")
    return reproducing


def find_reported_failures(signature: ErrorSignature, run: TestRun) -> list[FailedTest]:
    """Return the failures that match `signature`. Without a stack frame, the report must name the test too."""
    failures = [test for test in run.tests.failed if not signature.describe_mismatch(test.output)]
    if signature.frame:
        return failures
    return [
        test for test in failures if re.search(rf"(?<!\w){re.escape(test.title or test.name)}(?!\w)", signature.log)
    ]


def _has_passed(name: str, fix_run: TestRun, base_run: TestRun) -> bool:
    if name in fix_run.tests.failed_names:
        return False
    if fix_run.tests.has_passed(name):
        return True
    # A file that failed to load has no passing result of its own, and some runners only count their passes.
    is_test = any(test.title for test in base_run.tests.failed if test.name == name)
    return fix_run.passed_count > base_run.passed_count and (not is_test or fix_run.tests.has_run(name))
