"""Tests the claims about test runs as pure functions."""

from collections import Counter

import pytest

from triage.domain.claims import InsufficientEvidence
from triage.fix.error_match import ErrorSignature
from triage.fix.proof.existing_test import ExistingTestEvidence, claim_existing_test_fixed
from triage.fix.proof.suite_claim import MissingTests, NoTestBroken, SuiteBroken, SuiteEvidence, claim_no_test_broken
from triage.fix.testing import results
from triage.fix.testing.results import UNNAMED, FailedTest
from triage.sandbox.base import CommandResult

TEST_B = FailedTest("b", "AssertionError", "b")


def build_run(passed="", failed="", *, exit_code=0, unnamed_count=0, command="make test"):
    """Build a run in which each letter of `passed` and `failed` is a test's name."""
    passes = Counter(passed) + Counter({UNNAMED: unnamed_count})
    test_results = results.TestResults(passes, [FailedTest(name, "AssertionError", name) for name in failed])
    return results.TestRun(command, CommandResult(exit_code, ""), test_results, has_results=bool(passes or failed))


@pytest.mark.parametrize(
    ("base_runs", "fix_runs", "expected"),
    [
        ([build_run("a", "b")], [build_run("a", "b")], NoTestBroken()),
        ([build_run("a", "b")], [build_run("ab")], NoTestBroken()),
        ([build_run("ab")], [build_run("a", "b"), build_run("ab")], NoTestBroken(("b",))),
        ([build_run("ab"), build_run("a", "b")], [build_run("a", "b")], NoTestBroken()),
        ([build_run("ax"), build_run("ay")], [build_run("az")], NoTestBroken()),
        ([build_run("ab")], [build_run("a", "b"), build_run("a", "b")], SuiteBroken((TEST_B,))),
        ([build_run("b", "b")], [build_run("", "bb")], SuiteBroken((TEST_B, TEST_B))),
        ([build_run("a")], [build_run("a", exit_code=2)], SuiteBroken()),
    ],
    ids=["old", "repaired", "flaky", "flaky-base", "random-name", "broken", "shared-name", "command"],
)
def test_runs_are_compared_by_test(base_runs, fix_runs, expected):
    assert claim_no_test_broken(SuiteEvidence(tuple(base_runs), tuple(fix_runs))) == expected


@pytest.mark.parametrize(
    ("base_run", "fix_run", "expected_type", "expected_reason"),
    [
        (build_run("ab"), build_run("ac"), MissingTests, "skipped or not reached: b"),
        (build_run("aa"), build_run("a"), MissingTests, "skipped or not reached: a"),
        (build_run(unnamed_count=21), build_run(unnamed_count=1), MissingTests, "20 tests"),
        (build_run("", "b", unnamed_count=2), build_run(unnamed_count=2), MissingTests, "1 test"),
        (build_run("a", "b"), build_run("a", "c"), InsufficientEvidence, "no result on the base: c"),
        (build_run("a", "b", exit_code=1), build_run("a", "b", exit_code=1), InsufficientEvidence, "later tests"),
        (build_run(exit_code=None), build_run("a"), InsufficientEvidence, "test-timeout"),
        (build_run(), build_run(), InsufficientEvidence, "no per-test results"),
        (build_run("", "b"), build_run("", "b"), InsufficientEvidence, "could not be run"),
    ],
)
def test_reports_missing_evidence(base_run, fix_run, expected_type, expected_reason):
    claim = claim_no_test_broken(SuiteEvidence((base_run,), (fix_run,)))
    assert type(claim) is expected_type
    assert expected_reason in claim.reason


@pytest.mark.parametrize(
    ("command", "expected"),
    [("bundle exec rake test", True), ("rails test --fail-fast", False), ("./gradlew a && ./gradlew b", False)],
)
def test_unhooked_runner_completes_only_when_called_alone(command, expected):
    assert build_run("a", "b", exit_code=1, command=command).completed is expected


def test_restores_masked_exit_code_if_no_test_failed():
    result = CommandResult(0, "1 passed in 0.1s\n", {".sweny-reports/masked-exit-code": b"1\n"})
    assert not results.TestRun.from_result("pytest", result).completed


@pytest.mark.parametrize(
    ("log", "base_runs", "fix_run", "expected"),
    [
        ("FAILED b", [build_run("a", "b")], build_run("ab"), True),
        ("FAILED c", [build_run("a", "b")], build_run("ab"), False),
        ("FAILED b", [build_run("a", "b"), build_run("ab")], build_run("ab"), False),
        ("FAILED b", [build_run("a", "b")], build_run("ac"), False),
    ],
    ids=["fixed", "unrelated", "flaky", "skipped"],
)
def test_existing_test_must_fail_as_reported_then_pass(log, base_runs, fix_run, expected):
    claim = claim_existing_test_fixed(ExistingTestEvidence(ErrorSignature(log=log), tuple(base_runs), (fix_run,)))
    assert (claim == [TEST_B]) is expected
