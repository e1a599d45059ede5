"""Runs commands, with edits applied, in a sandbox where the project has been set up once."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from triage.domain.clock import Deadline
from triage.errors import ToolError
from triage.fix import scripts
from triage.fix.installation import Installation
from triage.fix.projects.project import Project
from triage.redact import Redactor
from triage.sandbox.base import CommandResult, Edits, SandboxCopy

MAX_REPORT_BYTES = 30_000_000
_READ_ONLY_PROGRAMS = {"cat", "cd", "echo", "find", "git", "grep", "head", "ls", "rg", "sed", "tail", "wc"}


@dataclass(frozen=True)
class TestRunner:
    installation: Installation
    sandbox_name: str
    get_commit_runner: Callable[[str], TestRunner] | None = None  # returns the runner for another commit
    # the diff from the setup's commit to the one under test
    commit_edits: Edits = field(default_factory=dict)

    @property
    def project(self) -> Project:
        """The effective project. Accessing it runs setup, which may switch to the fallback commands."""
        return self.installation.prepared.project

    @property
    def setup_result(self) -> CommandResult:
        """The result of the first failed setup step, or a successful result."""
        return self.installation.prepared.result

    @property
    def timeout_seconds(self) -> float:
        return self.installation.timeout_seconds

    @property
    def deadline(self) -> Deadline:
        return self.installation.deadline

    @property
    def redact(self) -> Redactor:
        return self.installation.redact

    def get_setup_error(self) -> str | None:
        """Run setup if it has not run, and return a summary of its errors, or None if there were none."""
        return "\n".join(self.installation.prepared.errors) or None

    def switch_commit(self, commit: str) -> TestRunner:
        """Return a runner for `commit`. It shares this runner's setup if their manifests are the same."""
        assert self.get_commit_runner
        return self.get_commit_runner(commit)

    def run(
        self,
        command: str,
        edits: Edits,
        *,
        variables: Mapping[str, str] | None = None,
        reports: Sequence[str] = (),
        timeout_seconds: float | None = None,
    ) -> CommandResult:
        """Run `command` offline at the root of a fresh copy, after starting its services and building `edits`.

        `$NAME` in the values of `variables` is expanded. `reports` are globs of files to return, if the command wrote
        them. Files in the directory `$SWENY_REPORTS` are always returned.
        """
        script = scripts.build_report_prelude(variables or {}) + command
        globs = [f"{scripts.REPORT_DIRECTORY}/*", *reports]
        result = self._run_for_reports(script, edits, timeout_seconds, globs, build="must_pass")
        if not result.output.startswith(scripts.BUILD_FAILED):
            return result
        if self.installation.builds_offline:
            return replace(result, build_failed=True)
        # The build fails on the base too, and the tests may not need it.
        return self._run_for_reports(script, edits, timeout_seconds, globs, build="may_fail")

    @contextmanager
    def open_shell_run(self, command: str, edits: Edits) -> Iterator[tuple[CommandResult, SandboxCopy]]:
        """Run `command` for the model's shell, even if the build fails. Yield the result and the copy it ran in."""
        programs = re.findall(r"(?:^|[;&|\n(`])\s*([^\s;&|]+)", re.sub(r"'[^']*'|\"[^\"]*\"", "", command))
        is_read_only = _READ_ONLY_PROGRAMS.issuperset(programs)
        with self._open_run(command, edits, None, build="skip" if is_read_only else "may_fail") as result_and_copy:
            yield result_and_copy

    def format_result(self, result: CommandResult, limit: int) -> str:
        """Format the output in about `limit` characters, followed by the exit status."""
        return self.installation.format_result(result, limit)

    def _run_for_reports(
        self,
        script: str,
        edits: Edits,
        timeout_seconds: float | None,
        globs: Sequence[str],
        *,
        build: scripts.BuildMode,
    ) -> CommandResult:
        with self._open_run(script, edits, timeout_seconds, build=build) as (result, copy):
            if result.exit_code is None:  # the copy is destroyed after a timeout
                return result
            return replace(result, reports=_read_reports(copy, globs))

    @contextmanager
    def _open_run(
        self, command: str, edits: Edits, timeout_seconds: float | None, *, build: scripts.BuildMode
    ) -> Iterator[tuple[CommandResult, SandboxCopy]]:
        prepared = self.installation.prepared
        all_edits = {**self.commit_edits, **edits}
        script = scripts.build_offline_script(prepared.project, command, build, edited=bool(all_edits))
        with prepared.sandbox.create_copy(all_edits, services=prepared.project.services) as copy:
            yield self.installation.execute(copy, script, timeout_seconds), copy


def _read_reports(copy: SandboxCopy, globs: Sequence[str]) -> dict[str, bytes]:
    """Return the changed files that match `globs`, up to `MAX_REPORT_BYTES` in total."""
    reports = {}
    remaining_bytes = MAX_REPORT_BYTES
    for path in sorted(copy.list_changed_paths()):
        if not any(fnmatchcase(path, glob) for glob in globs):
            continue
        with suppress(ToolError):
            file = copy.read(path, remaining_bytes)
            if file and file.kind != "link":
                reports[path] = file.content
                remaining_bytes -= len(file.content)
    return reports
