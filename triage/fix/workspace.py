"""Owns the run's repository, working copy, sandboxes and proofs. Each is created on first use."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from triage.domain import general_options
from triage.domain.ci_environment import is_github_job
from triage.domain.clock import Deadline
from triage.domain.events import ServiceInfo
from triage.domain.options import Settings
from triage.domain.protocols import CodeHost
from triage.domain.tools import Tool, build_parameter_schema
from triage.errors import WriteRejectedError
from triage.fix.options import SANDBOX
from triage.fix.projects.project import Project
from triage.fix.proof import Proof
from triage.fix.sandboxes import SandboxFactory, create_temp_directory
from triage.fix.testing.runner import TestRunner
from triage.fix.working_copy import MAX_SHELL_OUTPUT_LENGTH, WorkingCopy
from triage.git.command import Git, GitError
from triage.git.files import Tree
from triage.git.repository import Checkout, Mirror
from triage.redact import Redactor
from triage.sandbox.base import SandboxError
from triage.service_map import find_service_map, read_service_map, read_services
lazy from triage.fix.projects.resolve import list_projects, resolve_project


class Workspace:
    def __init__(
        self,
        checkout: Checkout | None,
        host: CodeHost,
        settings: Settings,
        env: Mapping[str, str],
        deadline: Deadline,
        redact: Redactor,
    ) -> None:
        self.edited_copy: WorkingCopy | None = None  # the working copy, once a node has requested it
        self.proofs: dict[str, Proof] = {}  # by git tree, so that an edit after the proof leaves the change unproven
        self._checkout = checkout
        self._host = host
        self._settings = settings
        self._env = env
        self._deadline = deadline
        self._redact = redact
        self._test_runners: dict[tuple[Project, str], TestRunner] = {}  # by project and commit
        self._cleanup = ExitStack()
        self._lock = threading.RLock()

    @cached_property
    def origin(self) -> Mirror | None:
        """The mirror for remote operations, which do not need the files."""
        return self._create_mirror(self._checkout or self._create_empty_checkout())

    @cached_property
    def mirror(self) -> Mirror | None:
        """The mirror for reading code. In a job with no checkout step, the default branch is fetched from the host."""
        if self._checkout or self.origin is None:
            return self.origin
        empty_checkout = self.origin.checkout
        try:
            empty_checkout.git.with_remote_access(self._host.get_git_credential())(
                "fetch", "--quiet", "--depth=1", "origin", "HEAD"
            )
        except GitError as error:
            raise GitError(f"There is no checkout here, and the code could not be fetched. {error}") from error
        empty_checkout.git("checkout", "--quiet", "--detach", "FETCH_HEAD")
        return self._create_mirror(Checkout.find(empty_checkout.root, self._deadline, self._redact))

    @cached_property
    def base_commit(self) -> str:
        """The base branch's latest commit, as of the first access in this run."""
        branch = self.get_base_branch()
        commit = self.find_branch_tip(branch)
        if commit is None:
            remote_name = "origin" if self._host.can_push else "This repository"
            raise GitError(f"{remote_name} has no commit on a branch named {branch}: set `base-branch`.")
        return commit

    @cached_property
    def base_services(self) -> tuple[ServiceInfo, ...]:
        """The trusted service map. In a job it is read from the base branch, since the checkout may be untrusted."""
        if self.mirror is None:
            return read_service_map(self._settings, Path.cwd())
        name = self._settings[general_options.SERVICE_MAP]
        root = self.mirror.checkout.root
        path = find_service_map(self._settings, root)
        if path is None:
            return ()
        in_checkout = next(
            (candidate for candidate in (path.resolve(), path.absolute()) if candidate.is_relative_to(root)), None
        )
        if in_checkout is None or not is_github_job(self._env):
            return read_services(path, name)
        relative_path = str(in_checkout.relative_to(root))
        if not self.mirror.git.run_and_split(
            "ls-tree", "-z", "--name-only", "--full-tree", self.base_commit, "--", relative_path
        ):
            return ()
        copy = create_temp_directory(self._cleanup) / path.name
        copy.write_bytes(self.mirror.git.run_raw("cat-file", "blob", f"{self.base_commit}:{relative_path}"))
        return read_services(copy, name)

    def get_working_copy(self) -> WorkingCopy:
        """Return the run's single working copy of the base branch."""
        with self._lock:
            if self.edited_copy is None:
                self.edited_copy = self._create_working_copy(self.get_base_branch(), self.base_commit)
            return self.edited_copy

    @contextmanager
    def open_revision_copy(self, base: str, base_commit: str) -> Iterator[WorkingCopy]:
        """Yield a working copy for revising an open PR. Tools use it until the context exits."""
        previous_copy = self.edited_copy
        try:
            self.edited_copy = self._create_working_copy(base, base_commit)
            yield self.edited_copy
        finally:
            self.edited_copy = previous_copy

    def select_project(self, path: str) -> None:
        """Select the project that contains `path` for test runs. A repository may contain several."""
        with self._lock:
            if self.edited_copy:
                self._assign_test_runner(self.edited_copy, path)

    def build_read_only_shell(self) -> Tool | None:
        """Build a shell tool for read-only nodes. Return None without a sandbox, since only that can prevent writes."""
        if self._settings[SANDBOX] == "off":
            return None
        try:
            test_runner = self._sandboxes.create_read_only_runner()
        except SandboxError:
            return None

        def run_shell(command: str) -> str:
            with self._lock:
                return test_runner.format_result(test_runner.run(command, {}), MAX_SHELL_OUTPUT_LENGTH)

        description = "Run a command in a read-only copy of the repository, with no network."
        return Tool("shell", description, build_parameter_schema({"command": "string"}), run_shell)

    def list_test_runners(self) -> list[TestRunner]:
        """Return a runner for each project on the base, before setup. Raise `SandboxError` if no sandbox works."""

        working_copy = self.get_working_copy()
        tree = self._get_base_tree(working_copy)
        projects = list_projects(tree, self._settings, self.base_services)
        return [self._get_test_runner(project, working_copy) for project in projects]

    def close(self) -> None:
        self._cleanup.close()

    @property
    def _repository(self) -> Mirror:
        if self.mirror is None:
            raise WriteRejectedError("There is no git repository here to make a fix in.")
        return self.mirror

    @cached_property
    def _sandboxes(self) -> SandboxFactory:
        credential = self._host.get_git_credential()
        return SandboxFactory(
            self._repository, credential, self._settings, self._env, self._deadline, self._redact, self._cleanup
        )

    def get_base_branch(self) -> str:
        configured_branch = (
            self._settings.get(general_options.BASE_BRANCH) or self._host.get_repository().default_branch
        )
        return configured_branch or self._repository.checkout.branch or "HEAD"

    def find_branch_tip(self, branch: str) -> str | None:
        """Return the latest commit of `branch`: on the remote if fixes are pushed there, else in the checkout."""
        if self._host.can_push:
            return self._repository.fetch_branch(branch)
        checkout = self._repository.checkout
        if branch == "HEAD":
            return checkout.resolve_commit("HEAD")
        return checkout.resolve_commit(f"refs/heads/{branch}") or checkout.resolve_commit(
            f"refs/remotes/origin/{branch}"
        )

    def _create_working_copy(self, base: str, base_commit: str) -> WorkingCopy:
        working_copy = WorkingCopy(
            self._repository, base, base_commit, create_temp_directory(self._cleanup), self._host
        )
        self._assign_test_runner(working_copy, None)
        return working_copy

    def _assign_test_runner(self, working_copy: WorkingCopy, source_path: str | None) -> None:

        tree = self._get_base_tree(working_copy)
        project = resolve_project(tree, self._settings, self.base_services, source_path)
        try:
            working_copy.test_runner = self._get_test_runner(project, working_copy)
        except SandboxError as error:
            if self._settings[SANDBOX] != "auto":
                raise
            working_copy.sandbox_error = str(error)

    def _get_test_runner(self, project: Project, working_copy: WorkingCopy) -> TestRunner:
        """Return the cached runner for `project`, so that each project is set up once."""
        key = project, working_copy.base_commit
        if key not in self._test_runners:
            self._test_runners[key] = self._sandboxes.create_test_runner(*key)
        return self._test_runners[key]

    def _get_base_tree(self, working_copy: WorkingCopy) -> Tree:
        """Return the unedited base tree. Setup has network access, so a model's edits must not influence it."""
        if not working_copy.list_edits():
            return working_copy.tree
        directory = create_temp_directory(self._cleanup)
        return WorkingCopy(self._repository, working_copy.base, working_copy.base_commit, directory, self._host).tree

    def _create_empty_checkout(self) -> Checkout | None:
        """Create an empty repository whose origin is the code host."""
        credential = self._host.get_git_credential()
        if credential is None:
            return None
        directory = create_temp_directory(self._cleanup)
        git = Git(directory, self._deadline, self._redact)
        git("init", "--quiet")
        git("remote", "add", "origin", f"{credential.server.rstrip('/')}/{self._host.get_repository().name}.git")
        return Checkout.find(directory, self._deadline, self._redact)

    def _create_mirror(self, checkout: Checkout | None) -> Mirror | None:
        if checkout is None:
            return None
        options = {"user.name": general_options.GIT_USER_NAME, "user.email": general_options.GIT_USER_EMAIL}
        user_config = {key: value for key, option in options.items() if (value := self._settings.get(option))}
        mirror = Mirror(checkout, self._host.get_git_credential(), self._deadline, self._redact, user_config)
        self._cleanup.callback(mirror.close)
        return mirror
