"""A candidate fix, split into its test edits and its source edits."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from triage.fix.change import Edit, is_test, to_sandbox_edits
from triage.fix.error_match import ErrorSignature
from triage.fix.testing.command import sanitize_command
from triage.fix.testing.results import FailedTest, TestRun, run_tests
from triage.fix.testing.runner import TestRunner
from triage.fix.working_copy import WorkingCopy
from triage.git.files import Tree

_RUNNER_CONFIG = re.compile(
    r"(^|/)(\.?pytest\.\w+|tox\.ini|(jest|vitest|ava)\.config\.\w+|\.mocharc.*|\.taprc|\.rspec|phpunit\..*)$"
)


@dataclass(frozen=True)
class FixCandidate:
    working_copy: WorkingCopy
    runner: TestRunner
    signature: ErrorSignature
    tests: list[Edit]
    fixes: list[Edit]
    test_files: list[str]  # the paths in `tests` that the model declared as test files
    command: str | None  # None if the model's command was rejected

    @classmethod
    def from_working_copy(
        cls,
        working_copy: WorkingCopy,
        runner: TestRunner,
        signature: ErrorSignature,
        test_files: Sequence[str],
        command: str,
    ) -> FixCandidate:
        declared_paths = {working_copy.tree.normalize_path(path) for path in test_files}
        tests, fixes = [], []
        for edit in working_copy.list_edits():
            if _is_test_edit(edit, declared_paths, signature):
                tests.append(edit)
            else:
                fixes.append(edit)
        written_tests = [edit.path for edit in tests if edit.new and edit.path in declared_paths]
        unchanged_paths = set(working_copy.tree.list_files()) - {edit.path for edit in working_copy.list_edits()}
        scripts = {path for path in unchanged_paths if _is_test_script(path)} | set(written_tests)
        safe_command = sanitize_command(command, runner.project.suite, scripts)
        return cls(working_copy, runner, signature, tests, fixes, written_tests, safe_command)

    @property
    def tree(self) -> Tree:
        """The repository's files, with the change."""
        return self.working_copy.tree

    @property
    def edits(self) -> list[Edit]:
        return [*self.tests, *self.fixes]

    def run(self, command: str, edits: Sequence[Edit], only: Sequence[FailedTest] = ()) -> TestRun:
        """Run `command` on a fresh copy of the base with `edits` applied."""
        return run_tests(self.runner, command, to_sandbox_edits(edits), only=only)

    def run_suite(self, command: str, edits: Sequence[Edit]) -> TestRun:
        """Run all of the command's tests, even after one has failed."""
        return run_tests(self.runner, command, to_sandbox_edits(edits), keep_going=True)


def is_runner_config(path: str) -> bool:
    return bool(_RUNNER_CONFIG.search(path))


def _is_test_edit(edit: Edit, declared_paths: Collection[str], signature: ErrorSignature) -> bool:
    if edit.path in declared_paths:  # an existing source file is part of the fix, even if declared as a test
        return edit.old is None or is_test(edit.path)
    if signature.frame and signature.frame.file == edit.path:  # production runs it, whatever its name
        return False
    return is_test(edit.path) or is_runner_config(edit.path)


def _is_test_script(path: str) -> bool:
    return bool(re.search(r"(?i)test|spec|check|\bci\b|(^|/)(bin|scripts?)/", path))
