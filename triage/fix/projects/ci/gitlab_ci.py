"""Reads the jobs of `.gitlab-ci.yml`, through local includes, `extends`, `!reference` and `parallel:matrix`."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from triage.fix.projects.ci.files import GITLAB_FILE, REFERENCE_TAG, read_ci_file
from triage.fix.projects.ci.job import DUMMY_SECRET, Job, JobStep
from triage.fix.projects.directory import ProjectDirectory, flatten_list, format_scalar, get_table
from triage.fix.projects.project import ROOT_VARIABLE
from triage.fix.projects.shell_text import UNKNOWN_VALUE
from triage.sandbox.services import Service

_INHERITED_KEYS = ("image", "services", "before_script")
_MAX_DEPTH = 6
_MAX_LOOKUPS = 2000  # of `extends` and `!reference`, for one job: they can multiply
_MAX_VALUE_LENGTH = 10_000
_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)\})")
# This prefix only selects a cache of the image.
_DEPENDENCY_PROXY = re.compile(r"^\$\{?CI_DEPENDENCY_PROXY_\w+\}?/")


def read_jobs(root: ProjectDirectory) -> Iterator[Job]:
    pipeline = read_pipeline(root)
    defaults = {key: pipeline[key] for key in _INHERITED_KEYS if key in pipeline} | get_table(pipeline, "default")
    for name in pipeline:
        if name.startswith(".") or name in ("default", "variables"):
            continue
        resolver = _Resolver(pipeline)
        job = resolver.resolve_references(defaults | resolver.resolve_extends(name))
        if "script" not in job or job.get("when") in ("manual", "never") or "environment" in job:
            continue
        declaration = get_table(resolver.resolve_references(pipeline.get("variables"))) | get_table(job, "variables")
        for combination in _list_matrix_combinations(job):
            yield _build_job(
                name, job, _resolve_variables(declaration | combination), matrix_variables=list(combination)
            )


def read_pipeline(root: ProjectDirectory) -> dict[str, Any]:
    """Return the pipeline with its local includes merged and the references in `stages` resolved."""
    pipeline = _load_with_includes(root, GITLAB_FILE, set())
    if "stages" in pipeline:
        pipeline["stages"] = _Resolver(pipeline).resolve_references(pipeline["stages"])
    return pipeline


def _load_with_includes(root: ProjectDirectory, name: str, visited_files: set[str]) -> dict[str, Any]:
    visited_files.add(name)
    document = read_ci_file(root, name)
    merged: dict[str, Any] = {}
    for include in flatten_list(document.get("include")):
        pattern = (
            format_scalar(include.get("local") if isinstance(include, dict) else include).removeprefix("./").lstrip("/")
        )
        for file in root.files:
            if file not in visited_files and fnmatchcase(file, pattern):
                merged = _merge(merged, _load_with_includes(root, file, visited_files))
    return _merge(merged, document)


def _merge(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge `overrides` into `base`. Maps are merged recursively, and other values are replaced."""
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge(base[key], value)
        else:
            merged[key] = value
    return merged


class _Resolver:
    def __init__(self, pipeline: dict[str, Any]) -> None:
        self._pipeline = pipeline
        self._remaining_lookups = _MAX_LOOKUPS

    def resolve_extends(self, name: str, depth: int = 0) -> dict[str, Any]:
        """Return the job `name` merged with every job that it extends."""
        self._remaining_lookups -= 1
        if depth > _MAX_DEPTH or self._remaining_lookups < 0:
            return {}
        job = get_table(self._pipeline, name)
        inherited: dict[str, Any] = {}
        for parent in flatten_list(job.get("extends")):
            inherited = _merge(inherited, self.resolve_extends(format_scalar(parent), depth + 1))
        return _merge(inherited, job)

    def resolve_references(self, value: Any, depth: int = 0) -> Any:
        """Return `value` with each `!reference` replaced by its target."""
        if isinstance(value, dict):
            return {key: self.resolve_references(item, depth) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        if len(value) < 2 or value[0] != REFERENCE_TAG:
            return [self.resolve_references(item, depth) for item in value]
        target: Any = self.resolve_extends(format_scalar(value[1]), depth)
        for key in value[2:]:
            target = get_table(target).get(format_scalar(key))
        return self.resolve_references(target, depth + 1)


def _list_matrix_combinations(job: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each matrix row's first and last values, since versions may be listed in either order."""
    combinations = []
    for matrix_row in map(get_table, flatten_list(get_table(job, "parallel").get("matrix"))):
        values = {name: flatten_list(value) or [""] for name, value in matrix_row.items()}
        for end in (0, -1):
            combinations.append({name: options[end] for name, options in values.items()})
    return combinations or [{}]


def _resolve_variables(declaration: dict[str, Any]) -> dict[str, str]:
    env = {}
    for name, value in declaration.items():
        env[name] = format_scalar(value.get("value") if isinstance(value, dict) else value)
    # A password from the project's settings that only protects the job's service can be a dummy value.
    for name, value in list(env.items()):
        secret = _VARIABLE.fullmatch(value)
        if secret and re.match(r"(POSTGRES|MYSQL|MARIADB)_", name):
            source = secret[2] or secret[3]
            if source == name or source not in env:
                env[source] = DUMMY_SECRET
    return {name: _expand(value, env) for name, value in env.items()}


def _expand(text: str, env: dict[str, str], depth: int = 0) -> str:
    """Expand `$NAME` in `text`. A name that is not in `env`, such as a secret, becomes `UNKNOWN_VALUE`."""

    def substitute_variable(match: re.Match[str]) -> str:
        name = match[2] or match[3]
        if match[1]:
            return "$"
        if name == "CI_PROJECT_DIR":
            return ROOT_VARIABLE
        if name not in env or depth > 2:
            return UNKNOWN_VALUE
        return _expand(env[name], env, depth + 1)

    expanded = _VARIABLE.sub(substitute_variable, text)
    return expanded if len(expanded) <= _MAX_VALUE_LENGTH else UNKNOWN_VALUE


def _build_job(name: str, job: dict[str, Any], env: dict[str, str], matrix_variables: list[str]) -> Job:
    lines = [format_scalar(line) for line in flatten_list([job.get("before_script"), job.get("script")])]
    script = "\n".join(lines)
    uses_matrix = any(variable in script for variable in matrix_variables)
    services = [_parse_service(declaration, env) for declaration in flatten_list(job.get("services"))]
    # Docker-in-Docker needs privileges that no service gets.
    usable_services = [
        service
        for service in services
        if service.image and UNKNOWN_VALUE not in service.image and service.name != "docker"
    ]
    image = _parse_image(job.get("image"), env) or None
    steps = [JobStep(script, uses_matrix=uses_matrix)]
    allows_failure = job.get("allow_failure") is True
    return Job(GITLAB_FILE, name, image, allows_failure=allows_failure, env=env, services=usable_services, steps=steps)


def _parse_image(declaration: Any, env: dict[str, str]) -> str:
    name = format_scalar(declaration.get("name") if isinstance(declaration, dict) else declaration)
    return _expand(_DEPENDENCY_PROXY.sub("", name), env)


def _parse_service(declaration: Any, job_env: dict[str, str]) -> Service:
    """Parse a service. It inherits `job_env`, and its host names are its aliases and names derived from its image."""
    fields = get_table(declaration)
    image = _parse_image(declaration, job_env)
    env = job_env | {
        name: _expand(format_scalar(value), job_env) for name, value in get_table(fields, "variables").items()
    }
    untagged = re.sub(r"[:@][^/]*$", "", image)
    aliases = format_scalar(fields.get("alias")).replace(",", " ").split()
    return Service(
        image,
        {name: value for name, value in env.items() if UNKNOWN_VALUE not in value},
        aliases=(*aliases, untagged.replace("/", "-"), untagged.replace("/", "__")),
        command=tuple(map(format_scalar, flatten_list(fields.get("command")))),
        entrypoint=tuple(map(format_scalar, flatten_list(fields.get("entrypoint")))),
    )
