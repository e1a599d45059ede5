"""The claim "the fix breaks no test": each test that passes on the base ran and passed on the fix."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_

from triage.domain.claims import InsufficientEvidence
from triage.domain.text import to_single_line
from triage.fix.testing.results import UNNAMED, FailedTest, TestRun

MAX_NAMES_LENGTH = 300  # characters


@dataclass(frozen=True)
class SuiteEvidence:
    """Full runs of one command, with the base's test files. There is at least one run on each side."""

    base_runs: tuple[TestRun, ...]
    fix_runs: tuple[TestRun, ...]
    base_has_test_files: bool = True


@dataclass(frozen=True)
class NoTestBroken:
    flaky_names: tuple[str, ...] = ()  # failed in some runs on the fix, and in none on the base


@dataclass(frozen=True)
class SuiteBroken:
    tests: tuple[FailedTest, ...] = ()  # empty if the command fails outside any test


@dataclass(frozen=True)
class MissingTests(InsufficientEvidence):
    """Tests that pass on the base have no result on the fix. The change is the cause, not the environment."""


type SuiteClaim = NoTestBroken | SuiteBroken | InsufficientEvidence


def claim_no_test_broken(evidence: SuiteEvidence) -> SuiteClaim:
    """Compare the runs test by test. More runs rule out flaky tests, and names that differ between runs."""
    base_runs, fix_runs = evidence.base_runs, evidence.fix_runs
    if any(run.timed_out for run in (*base_runs, *fix_runs)):
        return InsufficientEvidence("the suite did not finish in time: see `test-timeout`")

    # Names are counted, since tests may share one: `&` keeps the minimum count, and `|` the maximum.
    base_passes = reduce(and_, (run.tests.passed for run in base_runs))
    base_failures = reduce(or_, (run.tests.failed_names for run in base_runs))
    fix_passes = reduce(or_, (run.tests.passed for run in fix_runs))
    fix_failures = reduce(and_, (run.tests.failed_names for run in fix_runs))
    missing_passes = base_passes - fix_passes
    if base_passes[UNNAMED]:
        missing_passes[UNNAMED] = _count_missing_unnamed(base_passes, base_failures, fix_runs)
        missing_passes = +missing_passes

    if new_failures := fix_failures - base_failures:
        if missing_passes or all(run.is_green for run in base_runs):
            return SuiteBroken(tuple(test for test in fix_runs[0].tests.failed if test.name in new_failures))
        return InsufficientEvidence(
            f"these tests fail with the fix, and have no result on the base: {format_names(new_failures)}"
        )
    fix_completed = any(run.completed for run in fix_runs)
    if all(run.completed for run in base_runs) and all(run.result.exit_code for run in fix_runs) and not fix_completed:
        return SuiteBroken()
    if missing_passes:
        return MissingTests(_describe_missing_tests(missing_passes))

    if not fix_passes:
        if not evidence.base_has_test_files and not fix_failures:
            return NoTestBroken()
        if fix_completed and not fix_runs[0].has_results:
            return InsufficientEvidence("the suite's command reports no per-test results: see `test-command`")
        return InsufficientEvidence("the repository's suite could not be run: see `test-command`")
    if not fix_completed:
        cause = format_names(fix_failures) or f"exit code {fix_runs[0].result.exit_code}"
        return InsufficientEvidence(
            f"the suite stops at a failure that the base has too ({cause}), so later tests may not have run"
        )
    flaky_failures = reduce(or_, (run.tests.failed_names for run in fix_runs)) - base_failures
    return NoTestBroken(tuple(flaky_failures))


def format_names(names: Iterable[str]) -> str:
    return to_single_line(", ".join(dict.fromkeys(names)), MAX_NAMES_LENGTH)


def _count_missing_unnamed(base_passes: Counter[str], base_failures: Counter[str], fix_runs: Sequence[TestRun]) -> int:
    """Compare the counts of a runner that names only failures. A repaired test must not offset a skipped one."""
    missing_counts = []
    for run in fix_runs:
        repaired = base_failures - run.tests.failed_names - run.tests.passed
        missing_counts.append(base_passes[UNNAMED] + repaired.total() - run.tests.passed[UNNAMED])
    return min(missing_counts)


def _describe_missing_tests(missing_passes: Counter[str]) -> str:
    count = missing_passes.total()
    subject = "1 test that passes on the base is" if count == 1 else f"{count:,} tests that pass on the base are"
    reason = f"with the fix, {subject} skipped or not reached"
    names = format_names(name for name in missing_passes if name != UNNAMED)
    return f"{reason}: {names}" if names else reason
