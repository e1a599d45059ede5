"""Finds the services that a CI job starts with shell commands, such as `docker compose up -d db`."""

import re
from typing import Any

from triage.fix.projects.ci.files import read_ci_file
from triage.fix.projects.ci.shell import ShellCommand
from triage.fix.projects.command_categories import classify_call
from triage.fix.projects.directory import ProjectDirectory, flatten_list, format_scalar, get_table
from triage.fix.projects.shell_text import split_tokens
from triage.git.files import Tree
from triage.sandbox.services import SERVERS, Service

_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
# Matches: ${NAME}, ${NAME:-default} and ${NAME?error}
_COMPOSE_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^}]*)|:?\?[^}]*)?\}")


def find_started_services(tree: Tree, commands: list[ShellCommand]) -> list[Service]:
    services = []
    for command in commands:
        for call in command.calls:
            category = classify_call(call)
            if category is None or category.kind != "start":
                continue
            if "compose" in call:
                services += _read_compose_services(
                    ProjectDirectory(tree, command.directory), split_tokens(call), command.env
                )
            else:
                services += [Service(server.image) for server in SERVERS if re.search(server.name_pattern, call)]
    return list({service.image: service for service in services}.values())


def _read_compose_services(directory: ProjectDirectory, tokens: list[str], env: dict[str, str]) -> list[Service]:
    """Return the database servers that a Compose call starts, without the application's containers."""
    compose_files = [token for token in tokens if token.endswith((".yml", ".yaml"))]
    nearest = next((parent for parent in directory.walk_up() if set(_COMPOSE_FILES) & set(parent.files)), directory)
    definitions: dict[str, Any] = {}
    for name in compose_files or _COMPOSE_FILES:
        definitions |= get_table(read_ci_file(directory if compose_files else nearest, name), "services")
    started_names = [name for name in definitions if name in tokens] or list(definitions)
    services = [_parse_service(name, get_table(definitions, name), env) for name in started_names]
    return [service for service in services if service.server]


def _parse_service(name: str, fields: dict[str, Any], env: dict[str, str]) -> Service:
    def interpolate(value: Any) -> str:
        return _COMPOSE_VARIABLE.sub(lambda match: env.get(match[1]) or match[2] or "", format_scalar(value))

    environment = fields.get("environment")
    if not isinstance(environment, dict):
        pairs = (format_scalar(assignment).partition("=") for assignment in flatten_list(environment))
        environment = {key: value for key, _, value in pairs}
    variables = {key: interpolate(value) for key, value in environment.items() if interpolate(value)}
    port_match = re.search(r"(\d{1,5}):\d+\b(?!:)", " ".join(map(interpolate, flatten_list(fields.get("ports")))))
    port = int(port_match[1]) if port_match else None
    return Service(interpolate(fields.get("image")), variables, aliases=(name,), port=port)
