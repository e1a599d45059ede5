"""The results that a test runner reported."""

from collections import Counter
from dataclasses import dataclass, field

UNNAMED = ""  # the key for passing tests when a runner reports only their count


@dataclass(frozen=True)
class FailedTest:
    name: str  # fully qualified, and stable across runs
    output: str = ""
    title: str = ""  # the last part of the name, by which a runner selects it; empty for a file or a hook that failed
    runner: str = ""


@dataclass
class TestResults:
    """Names are counted, since two tests may share one. A skipped test has neither passed nor failed."""

    passed: Counter[str] = field(default_factory=Counter)
    failed: list[FailedTest] = field(default_factory=list)
    aborted: bool = False  # the runner stopped before its last test, as Go does after a panic

    @property
    def failed_names(self) -> Counter[str]:
        return Counter(test.name for test in self.failed)

    def add(self, other: TestResults) -> None:
        self.passed.update(other.passed)
        self.failed += other.failed
        self.aborted |= other.aborted

    def has_passed(self, name: str) -> bool:
        """Return True if the test `name`, one of its subtests, or its parent unittest test passed."""
        parent, separator, _ = name.partition(") ")  # test_total (tests.Cart.test_total) (count=0)
        if separator and self.passed[f"{parent})"]:
            return True
        return any(passed == name or passed.startswith(f"{name} > ") for passed in self.passed)

    def has_run(self, name: str) -> bool:
        """Return True if the test `name` ran, or may have run because the runner reports only a count."""
        return bool(self.has_passed(name) or self.passed[UNNAMED] or self.failed_names[name])
