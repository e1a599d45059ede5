"""Selects the kind of sandbox for a project on this machine, and opens sandboxes that contain the repository."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from triage.domain.clock import Deadline
from triage.domain.options import Settings
from triage.domain.tickets import GitCredential
from triage.fix import sandbox_template, scripts
from triage.fix.installation import Installation
from triage.fix.options import SANDBOX, TEST_IMAGE, TEST_TIMEOUT
from triage.fix.other_commits import CommitRunners
from triage.fix.projects.project import UNKNOWN_PROJECT, Project
from triage.fix.testing.runner import TestRunner
from triage.git.repository import Mirror
from triage.redact import Redactor
from triage.sandbox import host_services
from triage.sandbox.base import Sandbox, SandboxError, remove_path
from triage.sandbox.bubblewrap import Bubblewrap
from triage.sandbox.local import LocalSandbox
lazy from triage.sandbox.docker import DockerSandbox
lazy from triage.sandbox.docker_engine import connect_to_engine

UNCONFINED = "no sandbox"


def create_temp_directory(cleanup: ExitStack) -> Path:
    directory = Path(tempfile.mkdtemp(prefix="sweny-work-")).resolve()
    cleanup.callback(remove_path, directory)
    return directory


class SandboxFactory:
    def __init__(
        self,
        mirror: Mirror,
        credential: GitCredential | None,
        settings: Settings,
        env: Mapping[str, str],
        deadline: Deadline,
        redact: Redactor,
        cleanup: ExitStack,
    ) -> None:
        self._mirror = mirror
        self._credential = credential
        self._settings = settings
        self._env = env
        self._deadline = deadline
        self._redact = redact
        self._cleanup = cleanup
        self._path = env.get("PATH", os.defpath)

    def select_kind(self, project: Project) -> str:
        """Return the kind of sandbox to use for `project`. Raise `SandboxError` if none is available."""
        requested_kind = self._settings[SANDBOX]
        if requested_kind == "off":
            return UNCONFINED
        if requested_kind != "auto":
            kinds = [requested_kind]
        elif self._needs_image(project):
            kinds = ["container", "bubblewrap"]
        else:
            kinds = ["bubblewrap", "container"]
        errors = []
        for kind in kinds:
            try:
                _ = self._docker if kind == "container" else self._bubblewrap
            except SandboxError as error:
                errors.append(str(error))
            else:
                return kind
        reasons = ", and ".join(sorted(errors))
        raise SandboxError(f"There is no sandbox to run tests in: {reasons}. Install one, or set `sandbox`.")

    def create_test_runner(self, project: Project, commit: str) -> TestRunner:
        """Create a runner on a writable copy of `commit`."""
        runner = self._create_commit_runner(project, commit)
        commit_runners = CommitRunners(self._mirror.git, commit, runner, self._create_commit_runner)
        return replace(runner, get_commit_runner=commit_runners.get_runner)

    def create_read_only_runner(self) -> TestRunner:
        """Create a runner on a read-only copy of the files that a model may read."""
        project = replace(UNKNOWN_PROJECT, image=self._settings.get(TEST_IMAGE) or UNKNOWN_PROJECT.image)
        return self._create_runner(
            project, partial(sandbox_template.copy_visible_files, self._mirror.checkout.tree), writable=False
        )

    def _create_commit_runner(self, project: Project, commit: str) -> TestRunner:
        return self._create_runner(
            project, partial(sandbox_template.clone_commit, self._mirror, self._credential, commit), writable=True
        )

    def _needs_image(self, project: Project) -> bool:
        """Return True if the user set an image, or this machine lacks the project's toolchain or any service."""
        if project.has_user_image or (project.program and not shutil.which(project.program, path=self._path)):
            return True
        return not all(host_services.find_program_directory(service, self._path) for service in project.services)

    @cached_property
    def _bubblewrap(self) -> Bubblewrap:
        checkout = self._mirror.checkout
        hidden_paths = [checkout.root, checkout.common_dir, Path(tempfile.gettempdir())]
        if runner_temp := self._env.get("RUNNER_TEMP"):
            hidden_paths.append(Path(runner_temp))
        bubblewrap = Bubblewrap(self._env, hidden_paths)
        bubblewrap.check_usable()
        return bubblewrap

    @cached_property
    def _docker(self) -> Any:

        client = connect_to_engine(self._env)
        self._cleanup.callback(client.close)
        return client

    def _create_runner(self, project: Project, populate: Callable[[Path], list[str]], *, writable: bool) -> TestRunner:
        kind = self.select_kind(project)

        def open_sandbox(selected_project: Project) -> tuple[Sandbox, list[str]]:
            directory = create_temp_directory(self._cleanup) / "seed"
            (directory / "work").mkdir(parents=True)
            scripts.create_home(directory / "home", self._env)
            missing_file_errors = populate(directory / "work")
            sandbox = self._open_sandbox(kind, directory, selected_project.image, writable=writable)
            self._cleanup.callback(sandbox.close)
            return sandbox, missing_file_errors

        timeout_seconds = self._settings[TEST_TIMEOUT].total_seconds()
        return TestRunner(
            Installation(project, open_sandbox, self._env, timeout_seconds, self._deadline, self._redact), kind
        )

    def _open_sandbox(self, kind: str, directory: Path, image: str, *, writable: bool) -> Sandbox:
        if kind == "container":
            return DockerSandbox(self._docker, image, directory, writable=writable)
        bubblewrap = self._bubblewrap if kind == "bubblewrap" else None
        return LocalSandbox(directory, self._path, bubblewrap, writable=writable)
