"""Runs a test command and reports which tests passed and failed, for any supported runner."""

from triage.fix.testing.results.outcomes import UNNAMED, FailedTest, TestResults
from triage.fix.testing.results.reporters import TestRun, run_tests

__all__ = ["UNNAMED", "FailedTest", "TestResults", "TestRun", "run_tests"]
