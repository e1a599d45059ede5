"""Loads custom skills from SKILL.md files, workflows and `mcp-servers-json`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from triage.domain.ci_environment import is_github_job
from triage.domain.mcp_server import McpServer, parse_server
from triage.domain.options import Option, Settings, parse_bool, parse_list, parse_mapping, parse_text
from triage.errors import ConfigError
lazy from triage.yamlfile import load_yaml

SKILL_DIRECTORIES = (".gemini", ".agents", ".claude", ".sweny")  # later ones take precedence
MAX_BYTES = 200_000


@dataclass(frozen=True)
class CustomSkill:
    id: str
    description: str = ""
    instruction: str = ""
    required_variables: tuple[str, ...] = ()
    server: McpServer | None = None
    problem: str | None = None  # why it is unusable; raised only when a node uses the skill


def _parse_servers(value: Any) -> dict[str, McpServer]:
    config = parse_mapping(value)
    servers = {}
    for name, data in parse_mapping(config.get("mcpServers", config)).items():
        try:
            servers[name] = parse_server(data)
        except ValueError as error:
            raise ValueError(f"the server {name!r}: {error}") from None
    return servers


SERVERS = Option(
    "mcp-servers-json",
    "MCP servers as JSON: each name maps to {command, args, env} or {url, headers}, and perhaps read_only_tools.",
    _parse_servers,
    env=("SWENY_MCP_SERVERS",),
    trust="secret",
)
ALLOW_STDIO = Option(
    "allow-skill-stdio-command",
    "Let skills from the checkout start their MCP servers' commands, which run outside the sandbox.",
    parse_bool,
    False,
    trust="guarded",
)
ALLOW_HOSTS = Option(
    "allow-skill-hosts",
    "The MCP hosts that the checkout's skills may use: a comma list of HOST, or HOST=VARIABLE to send it VARIABLE.",
    parse_list,
    trust="guarded",
)
OPTIONS: tuple[Option[Any], ...] = (SERVERS, ALLOW_STDIO, ALLOW_HOSTS)


def load_configured_servers(settings: Settings, env: Mapping[str, str] = os.environ) -> dict[str, CustomSkill]:
    servers = settings.get(SERVERS) or {}
    return {name: _attach_server(CustomSkill(name, f"The MCP server {name}."), servers[name], env) for name in servers}


def list_server_secrets(settings: Settings) -> list[str]:
    skills = load_configured_servers(settings).values()
    return [secret for skill in skills if skill.server for secret in skill.server.list_secrets()]


def parse_inline_skill(id: str, data: dict[str, Any], env: Mapping[str, str], settings: Settings) -> CustomSkill:
    """Parse a workflow's skill. Its server is checked only in a job, which runs whatever was checked out."""
    try:
        skill = CustomSkill(id, parse_text(data.get("description") or ""), parse_text(data.get("instruction") or ""))
        if not data.get("mcp"):
            return skill
        server = parse_server(data["mcp"])
        if is_github_job(env):
            _check_server_allowed(server, settings)
        return _attach_server(skill, server, env)
    except ValueError as error:
        raise ConfigError(_format_error(f"The skill {id}", error)) from None


def discover_skills(root: Path, env: Mapping[str, str], settings: Settings) -> dict[str, CustomSkill]:
    """Load the SKILL.md files under `root`."""
    skills = {}
    for path in (
        path for directory in SKILL_DIRECTORIES for path in sorted(root.glob(f"{directory}/skills/*/SKILL.md"))
    ):
        relative_path, skill = str(path.relative_to(root)), CustomSkill(path.parent.name)
        try:
            front_matter, body = _read_skill_file(path, root, relative_path)
            skill = CustomSkill(
                parse_text(front_matter.get("name") or skill.id),
                parse_text(front_matter.get("description") or ""),
                body,
            )
            skill = _apply_front_matter(skill, front_matter, env, settings)
        except (OSError, RuntimeError, ValueError) as error:
            skill = replace(skill, problem=_format_error(relative_path, error))
        except ConfigError as error:
            skill = replace(skill, problem=str(error))
        skills[skill.id] = skill
    return skills


def _format_error(subject: str, error: Exception) -> str:
    return f"{subject}: {error}{'' if str(error).endswith('?') else '.'}"


def _read_skill_file(path: Path, root: Path, relative_path: str) -> tuple[dict[str, Any], str]:

    resolved_path = path.resolve()
    if not (resolved_path.is_relative_to(root.resolve()) and resolved_path.suffix == ".md" and resolved_path.is_file()):
        raise ValueError("it must be a Markdown file in the repository, or a link to one")
    if resolved_path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES:,} bytes")
    try:
        content = resolved_path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it as UTF-8") from None
    parts = re.fullmatch(r"(?s)(\s*)---[ \t]*(\n.*?)^---[ \t]*$(.*)", content, re.MULTILINE)
    front_matter = load_yaml(parts[1] + parts[2], relative_path).data if parts else None
    if not parts or not isinstance(front_matter, dict):
        raise ValueError("it must start with `name` and `description` between two lines of ---")
    return front_matter, parts[3].strip()


def _apply_front_matter(
    skill: CustomSkill, front_matter: dict[str, Any], env: Mapping[str, str], settings: Settings
) -> CustomSkill:
    config = front_matter.get("config") or {}
    if not isinstance(config, dict) or not all(isinstance(entry, dict | None) for entry in config.values()):
        raise ValueError("expected `config` to map each variable's name to its `description` and `required`")
    skill = replace(
        skill,
        required_variables=tuple(name for name in config if parse_bool((config[name] or {}).get("required", False))),
    )
    if not front_matter.get("mcp"):
        if not skill.instruction:
            raise ValueError("it needs an instruction below its front matter, or `mcp`")
        return skill
    server = parse_server(front_matter["mcp"])
    _check_server_allowed(server, settings)
    if server.command:
        server = replace(server, env={**server.env, **{name: f"${{{name}}}" for name in config if env.get(name)}})
    return _attach_server(skill, server, env)


def _check_server_allowed(server: McpServer, settings: Settings) -> None:
    """Raise `ValueError` unless the user allowed the server's command, or its host and variables.

    The checkout is untrusted, so it cannot grant these itself.
    """
    if server.command:
        if not settings[ALLOW_STDIO]:
            raise ValueError(f"its server runs a command: to allow that, set {ALLOW_STDIO.variables[0]}=true")
        return
    url = urlsplit(server.url)
    if not re.fullmatch(r"[\w.-]+(:\d+)?", url.netloc, re.ASCII):
        raise ValueError("its server's host must be literal, with no variable or password")
    if server.list_variables() and url.scheme != "https" and url.hostname not in ("localhost", "127.0.0.1"):
        raise ValueError("variables are sent only to an https URL")
    entries = [entry.partition("=") for entry in settings.get(ALLOW_HOSTS) or ()]
    granted = [variable.strip() for host, _, variable in entries if host.strip().lower() == url.hostname]
    missing_grants = [f"{url.hostname}={variable}" for variable in server.list_variables() if variable not in granted]
    if missing_grants or not granted:
        needed = ",".join(missing_grants) or url.hostname
        raise ValueError(f"its server is at {url.hostname}: to allow that, add {needed} to {ALLOW_HOSTS.name}")


def _attach_server(skill: CustomSkill, server: McpServer, env: Mapping[str, str]) -> CustomSkill:
    required = tuple(dict.fromkeys((*skill.required_variables, *server.list_variables(required=True))))
    return replace(skill, required_variables=required, server=server.expand_variables(env))
