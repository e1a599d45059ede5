"""Reads the toolchain version that a CI job uses."""

import re
from collections.abc import Iterable

from triage.fix.projects.ci.job import Job
from triage.fix.projects.directory import ProjectDirectory
from triage.fix.projects.discovery import ProjectRoot
from triage.fix.projects.version_ranges import Version, format_version, parse_range

# Matches: 3.14-dev, 3.14t, pypy3.11, jruby, ruby-head, 27-ea and nightly
_NONSTANDARD_BUILD = re.compile(r"\d[abt]|rc|pre|dev|pypy|graal|jruby|truffle|head|-ea|alpha|beta|nightly|canary")


def select_version(project_root: ProjectRoot, job: Job | None, all_jobs: Iterable[Job]) -> str:
    """Return the version for `job`. If that names none, prefer the newest that any of `all_jobs` names."""
    selector = project_root.version_selector
    ci_range = job and selector.toolchain.parse_pin(_read_version(job, project_root))
    if ci_range:
        return format_version(selector.select_version(ci_range))
    versions = [
        _find_version(other_job, project_root) for other_job in all_jobs if is_supported_build(other_job, project_root)
    ]
    newest = max(filter(None, versions), default=())
    hint = parse_range(format_version(newest))
    return format_version(selector.select_version(hints=[hint] if hint else []))


def rank_version(job: Job, project_root: ProjectRoot) -> tuple[bool, Version]:
    """Return a sort key that is largest for the project's own version, and otherwise for the newest."""
    version = _find_version(job, project_root)
    return version == project_root.version_selector.select_version(), version


def is_supported_build(job: Job, project_root: ProjectRoot) -> bool:
    """Return True if `job` must pass, on a stable release of the standard implementation."""
    if job.allows_failure or _NONSTANDARD_BUILD.search(_read_version(job, project_root)):
        return False
    default = project_root.version_selector.toolchain.default
    return _find_version(job, project_root)[: len(default)] <= default


def _find_version(job: Job, project_root: ProjectRoot) -> Version:
    """Return an empty tuple if `job` names no version."""
    selector = project_root.version_selector
    ci_range = selector.toolchain.parse_pin(_read_version(job, project_root))
    return selector.select_version(ci_range) if ci_range else ()


def _read_version(job: Job, project_root: ProjectRoot) -> str:
    name = project_root.language.name
    toolchain = project_root.version_selector.toolchain
    if version := toolchain.find_image_version(job.image or ""):
        return version
    if version := job.versions.get(name, ""):
        version = version.splitlines()[-1]  # of several, a setup action makes the last the default
        # YAML reads an unquoted 3.10 as 3.1, and 1.20 as 1.2.
        return f"{version}0" if (name, version) in (("python", "3.1"), ("go", "1.2"), ("go", "1.3")) else version
    if path := job.version_files.get(name):
        return toolchain.read_pin(ProjectDirectory(project_root.directory.tree), path)
    return ""
