"""The results of a single check and of a whole proof."""

from dataclasses import dataclass, field
from typing import Literal

from triage.fix.testing.results import TestRun

ProofStatus = Literal["proven", "unverified", "failed"]


@dataclass(frozen=True)
class CheckResult:
    status: ProofStatus
    reason: str
    is_retryable: bool  # another change or test could succeed; the environment is not the cause


def make_failure(reason: str) -> CheckResult:
    """Return the result for a change that breaks something or does not fix the error."""
    return CheckResult("failed", reason, is_retryable=True)


def make_inconclusive(reason: str) -> CheckResult:
    """Return the result for a change or test that gives insufficient evidence."""
    return CheckResult("unverified", reason, is_retryable=True)


def make_environment_failure(reason: str) -> CheckResult:
    """Return the result for a timeout, a flaky test or an environment error."""
    return CheckResult("unverified", reason, is_retryable=False)


@dataclass(frozen=True)
class SuiteOutcome:
    check_result: CheckResult | None = None  # None: the fix breaks nothing
    command: str = ""
    output: str = ""
    summary: str = ""  # what passed, and which failures were ruled out
    partial: bool = False  # only the tests near the change were run
    flaky: bool = False  # a test failed with the fix, and passed when it was run again
    base_run: TestRun | None = field(default=None, repr=False)  # unredacted; cached for the next attempt


@dataclass(frozen=True)
class Proof:
    status: ProofStatus
    reason: str
    is_retryable: bool = False
    tree: str = ""  # the git tree that the proof is valid for; empty if the change was rejected
    command: str = ""
    before: str = ""  # the new test's output without the fix
    after: str = ""
    reproduced: bool = False  # without the fix, the new test failed with the reported error
    reproducing_tests: tuple[str, ...] = ()  # their names, if the runner reported any
    suite: SuiteOutcome = SuiteOutcome()
    fix_digest: str = ""  # of the change without its tests
    deliberate_error: bool = False  # the crash became a deliberately raised error
    seen_input: str = ""  # the quote that shows the test's input in production; empty if the input was inferred
    introduced_by: str | None = None  # the commit at which the test fails, and at whose parent it passes

    @property
    def is_blocked(self) -> bool:
        """True if the environment blocked the proof, so the same change might be proven later."""
        return self.status == "unverified" and not self.is_retryable

    @property
    def risks(self) -> list[str]:
        """The reasons why the change needs a manual merge, even if it is proven."""
        risks = []
        if self.deliberate_error:
            risks.append("It turns the crash into a deliberate error.")
        if not self.seen_input:
            risks.append("The test's input was inferred, not seen in production.")
        if self.suite.flaky:
            risks.append("An existing test failed with the fix, and then passed.")
        return risks
