"""Finds the CI job that tests a project, among those that lint, deploy or test something else."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from triage.fix.projects import node
from triage.fix.projects.ci import github_actions, gitlab_ci
from triage.fix.projects.ci.job import Job
from triage.fix.projects.ci.shell import ShellCommand, list_job_commands
from triage.fix.projects.ci.started_services import find_started_services
from triage.fix.projects.ci.versions import is_supported_build, rank_version
from triage.fix.projects.command_categories import UNRELATED_TASK, CommandKind, classify_call
from triage.fix.projects.directory import ProjectDirectory, is_inside
from triage.fix.projects.discovery import ProjectRoot
from triage.fix.projects.languages import NODE
from triage.fix.projects.shell_text import split_tokens
from triage.git.files import Tree
from triage.sandbox.services import POSTGRES, REDIS

_COMMON_WORKFLOW_NAMES = ("ci", "test", "tests", "main", "build")
_SECONDARY_JOB = re.compile(r"nightly|experimental|latest|minimum|oldest|lowest|compat|downstream")


@dataclass(frozen=True)
class JobMatch:
    """A job's test command that covers the project."""

    job: Job
    preceding_commands: list[ShellCommand]  # the job's commands before `test`
    test: ShellCommand
    call: str
    is_project_specific: bool  # it tests this project alone, rather than a whole workspace
    runs_all_tests: bool


def list_jobs(tree: Tree) -> list[Job]:
    root = ProjectDirectory(tree)
    return [*github_actions.read_jobs(root), *gitlab_ci.read_jobs(root)]


def find_best_match(project_root: ProjectRoot, jobs: list[Job]) -> JobMatch | None:
    """Return the job that best tests `project_root`, or None if no job does."""
    matches = [match for job in jobs if (match := _match_job(job, project_root))]
    # Select one combination from each job's matrix first, and then one of the jobs.
    matches.sort(key=lambda match: _rank_combination(match, project_root), reverse=True)
    by_job: dict[tuple[str, str], JobMatch] = {}
    for match in matches:
        by_job.setdefault((match.job.file, match.job.name), match)
    return max(by_job.values(), key=_rank_job, default=None)


def _match_job(job: Job, project_root: ProjectRoot) -> JobMatch | None:
    commands = list_job_commands(job)
    tests = []
    for index, command in enumerate(commands):
        for call in command.calls:
            if matches_category(call, "test", project_root) and _is_covering_call(command, call, project_root):
                tests.append((index, command, call))
    if not tests:
        return None
    specific_tests = [test for test in tests if _is_targeting_call(test[1], test[2], project_root)]
    index, command, call = (specific_tests or tests)[0]
    runs_all_tests = len(specific_tests) == 1 and "integration" not in f"{job.name} {call}".lower()
    return JobMatch(
        job, commands[:index], command, call, is_project_specific=bool(specific_tests), runs_all_tests=runs_all_tests
    )


def matches_category(call: str, kind: CommandKind, project_root: ProjectRoot) -> bool:
    category = classify_call(call)
    return category is not None and category.kind == kind and category.language in (None, project_root.language.name)


def _is_covering_call(command: ShellCommand, call: str, project_root: ProjectRoot) -> bool:
    """Return True if `call` runs in the project's directory, or above it without selecting another directory."""
    if not is_inside(project_root.directory.path, command.directory):
        return _is_in_project(command, project_root)
    if _is_targeting_call(command, call, project_root):
        return True
    working_directory = ProjectDirectory(project_root.directory.tree, command.directory)
    selects_package = re.search(r" (--filter|-F|-w|--workspace|workspace|--package)[ =]", call)
    selects_directory = any(
        is_inside(file, token) for token in _list_path_arguments(call) for file in working_directory.files
    )
    return not selects_package and not selects_directory


def _is_targeting_call(command: ShellCommand, call: str, project_root: ProjectRoot) -> bool:
    """Return True if `call` runs in the project's directory or names the project."""
    if _is_in_project(command, project_root):
        return True
    if project_root.language is NODE and node.get_package_name(project_root.directory) in re.split(r"[\s='\"]+", call):
        return bool(node.get_package_name(project_root.directory))
    return any(
        is_inside(posixpath.join(command.directory, token), project_root.directory.path)
        for token in _list_path_arguments(call)
    )


def _is_in_project(command: ShellCommand, project_root: ProjectRoot) -> bool:
    """Return True if `command` runs in the project's directory, or in a subdirectory that is not a separate project."""
    if not is_inside(command.directory, project_root.directory.path):
        return False
    for directory in ProjectDirectory(project_root.directory.tree, command.directory).walk_up():
        if directory.path == project_root.directory.path:
            break
        if any(name in directory.files for name in project_root.language.manifests):
            return False
    return True


def _list_path_arguments(call: str) -> list[str]:
    """Return the arguments of `call` that could be paths."""
    tokens = [posixpath.normpath(token.rpartition("=")[2]) for token in split_tokens(call)[1:]]
    return [token for token in tokens if token not in (".", "test") and not token.startswith(("-", "/"))]


def _rank_combination(match: JobMatch, project_root: ProjectRoot) -> tuple[Any, ...]:
    """Return a sort key that prefers a combination that any sandbox can run, on the project's version or the newest."""
    command_services = find_started_services(project_root.directory.tree, match.preceding_commands)
    needs_container = any(service.server not in (POSTGRES, REDIS) for service in match.job.services)
    return (
        match.is_project_specific,
        is_supported_build(match.job, project_root),
        not needs_container and not command_services,
        len(match.job.services),
        rank_version(match.job, project_root),
    )


def _rank_job(match: JobMatch) -> tuple[bool, ...]:
    """Return a sort key that prefers the job most likely to run the project's whole suite."""
    job = match.job
    workflow = PurePosixPath(job.file).stem
    title = f"{job.name} {workflow}".lower()
    category = classify_call(match.call)
    return (
        match.is_project_specific,
        not job.allows_failure,
        not (UNRELATED_TASK.search(title) or _SECONDARY_JOB.search(title)),
        bool(job.services),
        bool(category and category.language),
        workflow in _COMMON_WORKFLOW_NAMES,
        bool(re.search(r"test|unit|spec", job.name.lower())),
    )
