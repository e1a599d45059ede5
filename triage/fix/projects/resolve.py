"""Resolves how a project is tested. Precedence, highest first: service map, options, CI file, manifests."""

import re
from collections.abc import Sequence
from dataclasses import replace

from triage.domain.events import ServiceInfo
from triage.domain.options import Settings
from triage.fix import options
from triage.fix.projects import python
from triage.fix.projects.ci.files import find_ci_file_error
from triage.fix.projects.ci.job import Job
from triage.fix.projects.ci.match import list_jobs
from triage.fix.projects.ci.project_settings import infer_project_from_ci
from triage.fix.projects.ci.versions import select_version
from triage.fix.projects.directory import ProjectDirectory
from triage.fix.projects.discovery import ProjectRoot, find_project_root, list_tested_roots
from triage.fix.projects.project import UNKNOWN_PROJECT, Project
from triage.fix.projects.style import find_style_tools
from triage.git.files import Tree
from triage.sandbox.services import Service

_INSTALLS_PYTHON_PACKAGES = re.compile(r"\b(pip3?|poetry|pipenv)\b")


def resolve_project(tree: Tree, settings: Settings, service_map: Sequence[ServiceInfo], path: str | None) -> Project:
    """Return the project that contains `path`, or the repository's main project if `path` is None."""
    return _configure_project(
        find_project_root(tree, path), settings, find_service_for_path(path, service_map) if path else None
    )


def list_projects(tree: Tree, settings: Settings, service_map: Sequence[ServiceInfo]) -> list[Project]:
    """Return each distinct test configuration that the repository's fixes would use."""
    projects = []
    for root in list_tested_roots(tree):
        source_paths = [f"{root.directory.path}/{name}".removeprefix("./") for name in root.sources]
        services = [find_service_for_path(path, service_map) for path in source_paths]
        projects += [_configure_project(root, settings, service) for service in dict.fromkeys(services)]
    for service in service_map:
        paths = [path for path in tree.list_files() if find_service_for_path(path, service_map) is service]
        if (
            paths
            and service.test_command
            and not any(existing_project.suite == service.test_command for existing_project in projects)
        ):
            projects.append(resolve_project(tree, settings, service_map, paths[0]))
    distinct_projects = {
        (project.image, project.setup, project.suite, str(project.env)): project for project in projects
    }
    return list(distinct_projects.values()) or [_configure_project(None, settings, None)]


def find_service_for_path(path: str, services: Sequence[ServiceInfo]) -> ServiceInfo | None:
    """Return the service with the longest `paths` pattern that matches `path`, or None."""
    services_by_pattern = {}
    for service in services:
        if pattern := service.match_path(path):
            services_by_pattern[pattern.removesuffix("/**").removesuffix("/*")] = service
    return services_by_pattern.get(max(services_by_pattern, key=len, default=""))


def _configure_project(root: ProjectRoot | None, settings: Settings, service: ServiceInfo | None) -> Project:
    project = UNKNOWN_PROJECT
    if root:
        jobs = list_jobs(root.directory.tree)
        project = infer_project_from_ci(root, jobs) or _infer_from_manifests(root, jobs)
        style = find_style_tools(root, jobs)
        project = replace(project, style=style, fallback=project.fallback and replace(project.fallback, style=style))
    overrides = ServiceInfo(
        "",
        test_image=settings.get(options.TEST_IMAGE),
        setup_command=settings.get(options.SETUP_COMMAND),
        build_command=settings.get(options.BUILD_COMMAND),
        test_command=settings.get(options.TEST_COMMAND),
        test_env=settings.get(options.TEST_ENV) or {},
        test_services=settings.get(options.TEST_SERVICES) or (),
    )
    project = _apply_overrides(project, overrides)
    if service:
        project = _apply_overrides(project, service)
    return _match_services_to_env(project)


def _infer_from_manifests(root: ProjectRoot, jobs: list[Job]) -> Project:
    project = root.language.build_default_project(root.directory, select_version(root, None, jobs))
    if ci_error := find_ci_file_error(ProjectDirectory(root.directory.tree)):
        return replace(project, origin=f"{project.origin}, since a CI file cannot be read ({ci_error})")
    return project


def _apply_overrides(project: Project, overrides: ServiceInfo) -> Project:
    """Return `project` with the user's `overrides` applied. The user's commands run at the repository root."""
    project = replace(
        project,
        image=overrides.test_image or project.image,
        has_user_image=project.has_user_image or bool(overrides.test_image),
        build=overrides.build_command or project.build,
        suite=overrides.test_command or project.suite,
        user_env={**project.user_env, **overrides.test_env},
        fallback=project.fallback and _apply_overrides(project.fallback, overrides),
    )
    if overrides.setup_command:
        setup = [overrides.setup_command]
        # they may not be allowed to write to the system Python
        if _INSTALLS_PYTHON_PACKAGES.search(overrides.setup_command):
            setup.insert(0, python.build_venv_command("3"))
        project = replace(project, setup=tuple(setup), fallback=None, origin="your settings")
    if overrides.test_services == (options.NO_SERVICES,):
        return replace(project, services=(), migrate="")
    if overrides.test_services:
        return replace(project, services=tuple(_resolve_service(image, project) for image in overrides.test_services))
    return project


def _resolve_service(image: str, project: Project) -> Service:
    """Return the service for `image`, keeping the variables, port and aliases of a matching CI service."""
    requested_service = Service(image)
    for service in project.services:
        if service.name == requested_service.name or (service.server and service.server is requested_service.server):
            return replace(service, image=image)
    return requested_service


def _match_services_to_env(project: Project) -> Project:
    env = {**project.env, **project.user_env}
    services = tuple(service.with_test_env(env) for service in project.services)
    return replace(project, services=services, fallback=project.fallback and _match_services_to_env(project.fallback))
