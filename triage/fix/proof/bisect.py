"""Finds the commit that introduced or fixed a bug, by bisecting history with the test that reproduces it."""

import time
from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal

from triage.errors import ToolError
from triage.fix.change import to_sandbox_edits
from triage.fix.proof.candidate import FixCandidate
from triage.fix.proof.result import Proof
from triage.fix.testing.results import run_tests
from triage.git.command import GitError
from triage.sandbox.base import SandboxError

TIMEOUT_SECONDS = 300  # no further commit is tested after this
MAX_TIME_FRACTION = 0.25  # of the run's remaining time, since the PR must still be opened
MAX_SUSPECTS = 3
INITIAL_DEPTH = 200  # commits
MAX_COMMITS = 2000

CommitOutcome = Literal["shows the error", "passes", "unclear"]


def find_introducing_commit(candidate: FixCandidate, proof: Proof, suspects: Sequence[str]) -> str | None:
    """Return the commit at which the test shows the error and at whose parent it passes, or None if inconclusive."""
    try:
        return _Bisector(candidate, proof.reproducing_tests).find_introduction(suspects)
    except GitError, SandboxError, ToolError:
        return None


def find_fixing_commit(candidate: FixCandidate, since: str) -> str | None:
    """Return the commit after `since` that fixed the error, if the test passes on the base without the fix."""
    if not (candidate.command and candidate.tests):
        return None
    try:
        return _Bisector(candidate, ()).find_fix(since)
    except GitError, SandboxError, ToolError:
        return None


class _Bisector:
    def __init__(self, candidate: FixCandidate, reproducing: Sequence[str]) -> None:
        self._working_copy = candidate.working_copy
        self._candidate = candidate
        self._reproducing = reproducing
        self._outcomes: dict[str, CommitOutcome] = {}
        seconds = (
            candidate.runner.deadline.get_remaining_seconds(TIMEOUT_SECONDS / MAX_TIME_FRACTION) * MAX_TIME_FRACTION
        )
        self._deadline = time.monotonic() + seconds

    def find_introduction(self, suspects: Sequence[str]) -> str | None:
        self._outcomes[self._working_copy.base_commit] = "shows the error"  # the proof established this
        self._working_copy.deepen_history(INITIAL_DEPTH)
        history = self._list_commits(self._working_copy.base_commit)
        for suspect in suspects[:MAX_SUSPECTS]:
            commit = next((commit for commit in history if commit.startswith(suspect)), None)
            if commit and self._is_introducing_commit(commit):
                return commit

        oldest = self._bisect()
        # the error predates the shallow history
        if self._get_parent(oldest) is None and len(history) >= INITIAL_DEPTH:
            self._working_copy.deepen_history(MAX_COMMITS)
            oldest = self._bisect()
        return oldest if self._is_introducing_commit(oldest) else None

    def find_fix(self, since: str) -> str | None:
        base = self._working_copy.base_commit
        if self._get_outcome(base) != "passes" or self._get_outcome(since) != "shows the error":
            return None
        later_commits = self._list_commits(base, "--first-parent", f"^{since}")
        latest_with_error = bisect_left(
            later_commits, True, key=lambda commit: self._get_outcome(commit) == "shows the error"
        )
        commit = later_commits[latest_with_error - 1]
        parent = self._get_parent(commit)
        return commit if parent and self._get_outcome(parent) == "shows the error" else None

    def _bisect(self) -> str:
        """Return the oldest commit with the error. The few commits that touch the affected files are searched first."""
        base = self._working_copy.base_commit
        paths = [edit.path for edit in self._candidate.fixes]
        paths += [path for path in self._candidate.tree.list_files() if self._candidate.signature.is_thrown_in(path)]
        relevant_commits = self._list_commits(base, "--no-merges", "--", *(f":(literal){path}" for path in paths))
        oldest = self._find_oldest_failing(relevant_commits) or base
        parent = self._get_parent(oldest)
        if parent and self._get_outcome(parent) == "shows the error":
            oldest = self._find_oldest_failing(self._list_commits(parent, "--first-parent")) or parent
        return oldest

    def _find_oldest_failing(self, commits: Sequence[str]) -> str | None:
        """Bisect `commits`, which are sorted newest first."""
        boundary_index = bisect_left(commits, True, key=lambda commit: self._get_outcome(commit) != "shows the error")
        return commits[boundary_index - 1] if boundary_index else None

    def _is_introducing_commit(self, commit: str) -> bool:
        parent = self._get_parent(commit)
        if parent is None or self._get_outcome(commit) != "shows the error":
            return False
        return self._get_outcome(parent) == "passes"

    def _get_outcome(self, commit: str) -> CommitOutcome:
        if commit not in self._outcomes:
            self._outcomes[commit] = self._test_commit(commit)
        return self._outcomes[commit]

    def _test_commit(self, commit: str) -> CommitOutcome:
        candidate = self._candidate
        seconds = min(self._deadline - time.monotonic(), candidate.runner.timeout_seconds)
        if seconds <= 0:
            return "unclear"
        run = run_tests(
            candidate.runner.switch_commit(commit),
            str(candidate.command),
            to_sandbox_edits(candidate.tests),
            timeout_seconds=seconds,
        )
        if run.timed_out:
            return "unclear"
        failing = [name for name in self._reproducing if name in run.tests.failed_names]
        if (
            not run.is_green
            and not candidate.signature.describe_mismatch(run.output)
            and (failing or not self._reproducing)
        ):
            return "shows the error"
        # An existing test is not copied to the commit, so it may be absent there.
        if candidate.tests and run.is_green and (run.passed_count or not run.has_results):
            return "passes"
        # Other tests of the file may be for features that came later.
        all_ran = self._reproducing and run.passed_count and all(run.tests.has_run(name) for name in self._reproducing)
        return "passes" if all_ran and not failing else "unclear"

    def _get_parent(self, commit: str) -> str | None:
        return next(iter(self._working_copy.list_commits("--first-parent", "--skip=1", "--max-count=1", commit)), None)

    def _list_commits(self, newest: str, *arguments: str) -> list[str]:
        return self._working_copy.list_commits("--topo-order", f"--max-count={MAX_COMMITS}", newest, *arguments)
