"""Reads the jobs of GitHub Actions workflows, through matrices, reusable workflows and composite actions."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import Any

from triage.fix.projects.ci.files import GITHUB_WORKFLOW, read_ci_file
from triage.fix.projects.ci.github_expressions import Contexts, PartialContext, evaluate_condition, interpolate
from triage.fix.projects.ci.job import DUMMY_SECRET, Job, JobStep
from triage.fix.projects.directory import ProjectDirectory, flatten_list, format_scalar, get_table
from triage.fix.projects.project import ROOT_VARIABLE
from triage.fix.projects.shell_text import UNKNOWN_VALUE, split_tokens
from triage.sandbox.services import SERVERS, ServerType, Service

_TRIGGERS = {"push", "pull_request", "pull_request_target", "merge_group"}
_LOCAL_PREFIXES = ("./", "$/")  # of a `uses` value that is a path in this repository
_MAX_COMBINATIONS = 60
_MAX_DEPTH = 3
_MAX_STEPS = 200
_BASE_CONTEXTS: Contexts = {
    "github": PartialContext(workspace=ROOT_VARIABLE, event_name="pull_request"),
    "runner": {"os": "Linux", "arch": "X64", "temp": "/tmp"},
}


def read_jobs(root: ProjectDirectory) -> Iterator[Job]:
    """Yield the Linux jobs that a push or a pull request triggers."""
    for name in filter(GITHUB_WORKFLOW.fullmatch, root.files):
        workflow = read_ci_file(root, name)
        triggers = workflow.get("on")
        names = triggers if isinstance(triggers, dict) else map(format_scalar, flatten_list(triggers))
        if _TRIGGERS.intersection(names):
            yield from islice(_read_workflow_jobs(root, name, workflow, {}, 0), _MAX_COMBINATIONS * 10)


def _read_workflow_jobs(
    root: ProjectDirectory, file: str, workflow: dict[str, Any], passed_inputs: dict[str, Any], depth: int
) -> Iterator[Job]:
    inputs = _get_input_defaults(get_table(workflow, "on", "workflow_call", "inputs")) | passed_inputs
    workflow_contexts = {**_BASE_CONTEXTS, "inputs": inputs}
    for name in get_table(workflow, "jobs"):
        job = get_table(workflow, "jobs", name)
        if job.get("if") is False:
            continue
        for matrix in _expand_matrix(interpolate(get_table(job, "strategy", "matrix"), workflow_contexts)):
            contexts = {**workflow_contexts, "matrix": matrix}
            called_workflow = format_scalar(job.get("uses"))
            if called_workflow.startswith(_LOCAL_PREFIXES) and depth < _MAX_DEPTH:
                call_inputs = interpolate(get_table(job, "with"), contexts)
                yield from _read_workflow_jobs(
                    root, called_workflow[2:], read_ci_file(root, called_workflow[2:]), call_inputs, depth + 1
                )
            elif not re.search(r"(?i)windows|macos", str(interpolate(job.get("runs-on"), contexts))):
                yield _JobReader(root, Job(file, name), contexts).read(workflow, job)


def _get_input_defaults(inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: get_table(inputs, name).get("default", "") for name in inputs}


def _expand_matrix(matrix: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the combinations of `matrix`, with `exclude` and `include` applied as GitHub does."""
    axes = {}
    for name, values in matrix.items():
        if name not in ("include", "exclude"):
            axes[name] = values if isinstance(values, list) else [values]
    excluded = [get_table(matrix_row) for matrix_row in flatten_list(matrix.get("exclude"))]
    originals = []
    for values in islice(product(*axes.values()), _MAX_COMBINATIONS):
        combination = dict(zip(axes, values, strict=True))
        if combination and not any(_matches_combination(matrix_row, combination) for matrix_row in excluded):
            originals.append(combination)
    added = []
    for matrix_row in map(get_table, flatten_list(matrix.get("include"))):
        axis_values = {name: value for name, value in matrix_row.items() if name in axes}
        extended = [combination for combination in originals if _matches_combination(axis_values, combination)]
        for combination in extended:
            combination.update(matrix_row)
        if not extended:
            added.append(matrix_row)
    return [*originals, *added][:_MAX_COMBINATIONS] or [{}]


def _matches_combination(matrix_row: dict[str, Any], combination: dict[str, Any]) -> bool:
    return all(combination.get(name) == value for name, value in matrix_row.items())


class _JobReader:
    def __init__(self, root: ProjectDirectory, job: Job, contexts: Contexts) -> None:
        self._root = root
        self._job = job
        self._contexts = dict(contexts)
        self._remaining_steps = _MAX_STEPS

    def read(self, workflow: dict[str, Any], job: dict[str, Any]) -> Job:
        services = get_table(job, "services")
        # A secret that only protects one of the job's services can be a dummy value, if both sides use the same.
        service_secrets = re.findall(r"secrets\.(\w+)", str([get_table(services, name, "env") for name in services]))
        self._contexts["secrets"] = PartialContext(dict.fromkeys(service_secrets, DUMMY_SECRET))
        self._contexts["env"] = self._job.env
        self._job.env.update(self._resolve_env(workflow, self._contexts))
        self._job.env.update(self._resolve_env(job, self._contexts))
        self._job.allows_failure = interpolate(job.get("continue-on-error"), self._contexts) is True
        container = interpolate(job.get("container"), self._contexts)
        self._job.image = (
            format_scalar(get_table(container).get("image") if isinstance(container, dict) else container) or None
        )
        self._job.env.update(self._resolve_env(get_table(container), self._contexts))
        self._read_services(interpolate(services, self._contexts))
        # `job.services` is known only now.
        self._job.env.update(self._resolve_env(job, self._contexts))
        defaults = get_table(workflow, "defaults", "run") | get_table(job, "defaults", "run")
        directory = format_scalar(interpolate(defaults.get("working-directory"), self._contexts))
        self._read_steps(job.get("steps"), self._contexts, directory, 0)
        return self._job

    def _resolve_env(self, section: dict[str, Any], contexts: Contexts) -> dict[str, str]:
        return {name: format_scalar(interpolate(value, contexts)) for name, value in get_table(section, "env").items()}

    def _read_services(self, services: dict[str, Any]) -> None:
        ports_by_service = {}
        for name, declaration in services.items():
            fields = declaration if isinstance(declaration, dict) else {"image": declaration}
            ports = _parse_ports(fields.get("ports"), is_host_job=self._job.image is None)
            ports_by_service[name] = {"ports": ports}
            image = format_scalar(fields.get("image"))
            if not image or UNKNOWN_VALUE in image:  # an empty image is how a matrix leaves a service out
                continue
            options = " ".join(format_scalar(fields.get("options")).split())
            env = _parse_docker_env(options) | self._resolve_env(fields, {})
            service = Service(
                image,
                {key: value for key, value in env.items() if UNKNOWN_VALUE not in value},
                aliases=(name,),
                command=tuple(split_tokens(format_scalar(fields.get("command")))),
                health_command=next(iter(_parse_docker_option(options, "--health-cmd")), ""),
            )
            port = service.server and ports.get(str(service.server.port))
            self._job.services.append(replace(service, port=port or None))
        self._contexts["job"] = {"services": ports_by_service}

    def _read_steps(self, steps: Any, contexts: Contexts, default_directory: str, depth: int) -> None:
        for step in map(get_table, flatten_list(steps)):
            self._remaining_steps -= 1
            if self._remaining_steps < 0 or not evaluate_condition(step.get("if"), contexts):
                continue
            env = self._resolve_env(step, contexts)
            step_contexts = {**contexts, "env": self._job.env | env}
            if "parallel" in step:
                self._read_steps(step["parallel"], contexts, default_directory, depth)
            elif "uses" in step:
                self._read_action(
                    format_scalar(step["uses"]),
                    interpolate(get_table(step, "with"), step_contexts),
                    step_contexts,
                    depth,
                )
            elif format_scalar(step.get("shell") or "bash").startswith(("bash", "sh")):
                script = format_scalar(step.get("run"))
                directory = (
                    format_scalar(interpolate(step.get("working-directory"), step_contexts)) or default_directory
                )
                uses_matrix = "matrix." in script
                self._job.steps.append(
                    JobStep(format_scalar(interpolate(script, step_contexts)), directory or ".", env, uses_matrix)
                )

    def _read_action(self, action: str, passed_inputs: dict[str, Any], contexts: Contexts, depth: int) -> None:
        if action.startswith(_LOCAL_PREFIXES):
            files = (posixpath.join(action[2:], name) for name in ("action.yml", "action.yaml"))
            composite = next(filter(None, (read_ci_file(self._root, file) for file in files)), {})
            inputs = interpolate(_get_input_defaults(get_table(composite, "inputs")), contexts) | passed_inputs
            if depth < _MAX_DEPTH:
                self._read_steps(
                    get_table(composite, "runs").get("steps"), {**contexts, "inputs": inputs}, "", depth + 1
                )
            return
        for key, value in passed_inputs.items():
            if key.endswith("-version"):
                self._job.versions[key.removesuffix("-version")] = format_scalar(value).strip()
            elif key.endswith("-version-file"):
                self._job.version_files[key.removesuffix("-version-file")] = format_scalar(value).removeprefix(
                    f"{ROOT_VARIABLE}/"
                )
        if call := _get_style_command(action, passed_inputs):
            self._job.steps.append(JobStep(call))
        if action.startswith("pnpm/") and "version" in passed_inputs:
            self._job.versions["pnpm"] = format_scalar(passed_inputs["version"])
        for server in SERVERS:  # such as supercharge/redis-github-action
            if re.search(server.name_pattern, action.lower()):
                self._job.services.append(_infer_action_service(server, passed_inputs))


def _get_style_command(action: str, passed_inputs: dict[str, Any]) -> str | None:
    """Return the command equivalent to a formatter or linter `action`, or None for any other action."""
    name = action.partition("@")[0]
    paths = format_scalar(passed_inputs.get("src")) or "."
    if name.endswith("/ruff-action"):
        return f"ruff {format_scalar(passed_inputs.get('args')) or 'check'} {paths}"
    if name == "psf/black":
        return f"black {format_scalar(passed_inputs.get('options'))} {paths}"
    return "pre-commit run" if name == "pre-commit/action" else None


def _infer_action_service(server: ServerType, passed_inputs: dict[str, Any]) -> Service:
    """Return the service that an action starts, inferred from the suffixes of its input names."""
    env = {}
    port = None
    variable_by_suffix = {"user": server.user, "username": server.user, "password": server.password}
    variable_by_suffix |= {"db": server.database, "database": server.database}
    for key, value in passed_inputs.items():
        suffix = re.split(r"[-_ ]", key.lower())[-1]
        if suffix == "port" and format_scalar(value).isdigit():
            port = int(value)
        elif variable_by_suffix.get(suffix) and UNKNOWN_VALUE not in format_scalar(value):
            env[variable_by_suffix[suffix]] = format_scalar(value)
    return Service(server.image, env, port=port)


def _parse_ports(declaration: Any, *, is_host_job: bool) -> dict[str, int]:
    """Map each port of a service's container to the port at which the job reaches it."""
    ports = {}
    for mapping in flatten_list(declaration):
        match = re.search(r"(?:(\d{1,5}):)?(\d{1,5})(/tcp)?$", format_scalar(mapping))
        if match:
            ports[match[2]] = int(match[1] if match[1] and is_host_job else match[2])
    return ports


def _parse_docker_option(options: str, *flags: str) -> list[str]:
    """Return the values of `flags` in the `docker create` `options`. Other options, such as mounts, are ignored."""
    tokens = split_tokens(options)
    values = []
    for token, next_token in zip(tokens, [*tokens[1:], ""], strict=False):
        flag, equals, value = token.partition("=")
        if flag in flags:
            values.append(value if equals else next_token)
    return values


def _parse_docker_env(options: str) -> dict[str, str]:
    pairs = (setting.partition("=") for setting in _parse_docker_option(options, "-e", "--env"))
    return {name: value for name, _, value in pairs}
