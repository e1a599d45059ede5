"""Runs a project's tests on other commits of its history, reusing setups where possible."""

import io
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from triage.fix.projects.directory import is_inside
from triage.fix.projects.project import Project
from triage.fix.testing.runner import TestRunner
from triage.git.command import Git, GitError
from triage.sandbox.base import Edits, FileContent

SETUP_BUDGET_SECONDS = 150  # for all other commits together

_SUBMODULE_MODE = "160000"
_ABSENT_MODE = "000000"
_FILE_KIND_BY_MODE: dict[str, Literal["program", "link"]] = {"100755": "program", "120000": "link"}
# Matches: api/requirements/test.txt and package-lock.json
_DEPENDENCY_FILE = re.compile(
    r"""(^|/) (
        pyproject\.toml | setup\.(py|cfg) | Pipfile | [\w.-]*requirements[\w./-]*\.txt
      | package(-lock)?\.json | pnpm-lock\.yaml | go\.(mod|sum) | Cargo\.toml | pom\.xml | build\.gradle(\.kts)?
      | Gemfile | [\w-]+\.gemspec | \w+\.lock
    )$""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class _DiffEntry:
    path: str
    mode: str  # in the other commit
    blob: str
    is_submodule: bool


class CommitRunners:
    """Provides a test runner for any commit."""

    def __init__(
        self, git: Git, base: str, runner: TestRunner, create_runner: Callable[[Project, str], TestRunner]
    ) -> None:
        self._git = git
        self._base = base
        self._create_runner = create_runner
        self._runners = {base: runner}  # the runners that have their own setup, by commit

    def get_runner(self, commit: str) -> TestRunner:
        """Return a runner for `commit`, reusing a setup that has the same manifests.

        If there is none, run a new setup while the time budget allows, and otherwise reuse the base's.
        """
        base_runner = self._runners[self._base]
        project = base_runner.project
        for prepared_commit, runner in self._runners.items():
            differences = self._diff_commits(prepared_commit, commit)
            if not any(_is_setup_change(difference, project) for difference in differences):
                return replace(runner, commit_edits=self._load_edits(differences))
        # The base's setup time is included, as the estimate for the next setup.
        if sum(runner.installation.elapsed_seconds for runner in self._runners.values()) > SETUP_BUDGET_SECONDS:
            return replace(base_runner, commit_edits=self._load_edits(self._diff_commits(self._base, commit)))
        runner = self._runners[commit] = self._create_runner(project, commit)
        runner.installation.timeout_seconds = min(runner.timeout_seconds, SETUP_BUDGET_SECONDS)
        return runner

    def _diff_commits(self, prepared_commit: str, commit: str) -> list[_DiffEntry]:
        fields = self._git.run_and_split("diff-tree", "-r", "-z", "--no-renames", prepared_commit, commit)
        differences = []
        for summary, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, mode, _, blob, _ = summary.removeprefix(":").split()
            differences.append(_DiffEntry(path, mode, blob, is_submodule=_SUBMODULE_MODE in (old_mode, mode)))
        return differences

    def _load_edits(self, differences: list[_DiffEntry]) -> Edits:
        files = [difference for difference in differences if not difference.is_submodule]
        edits: dict[str, FileContent | None] = {file.path: None for file in files if file.mode == _ABSENT_MODE}
        existing_files = [file for file in files if file.mode != _ABSENT_MODE]
        batch_input = "".join(f"{file.blob}\n" for file in existing_files)
        batch_output = io.BytesIO(self._git.run_raw("cat-file", "--batch=%(objectsize)", stdin=batch_input.encode()))
        for file in existing_files:
            size = batch_output.readline().strip()
            if not size.isdigit():
                raise GitError(f"This partial clone lacks an earlier version of {file.path}.")
            edits[file.path] = FileContent(batch_output.read(int(size)), _FILE_KIND_BY_MODE.get(file.mode, "file"))
            batch_output.readline()
        return edits


def _is_setup_change(difference: _DiffEntry, project: Project) -> bool:
    """Return True if `difference` is a submodule, or a manifest in, above or below the project's directory."""
    if difference.is_submodule:
        return True
    directory = posixpath.dirname(difference.path) or "."
    is_related = is_inside(directory, project.directory) or is_inside(project.directory, directory)
    return is_related and bool(_DEPENDENCY_FILE.search(difference.path))
