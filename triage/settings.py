"""Loads the options. A flag or Action input overrides the environment, which overrides `.sweny.yml`."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

lazy from dotenv import load_dotenv

from triage.domain import general_options
from triage.domain.clock import now
from triage.domain.events import Query
from triage.domain.options import Option, Settings, parse_lines
from triage.errors import ConfigError, suggest_close_match
from triage.redact import Redactor
from triage.service_map import read_service_map
lazy from triage import agent
lazy from triage.fix import options as fix_options
lazy from triage.skills import registry
lazy from triage.skills.custom import skill_files
lazy from triage.skills.custom.skill_files import list_server_secrets
lazy from triage.yamlfile import read_yaml

CONFIG_FILE = ".sweny.yml"
OPTION_ALIASES = {"coding-agent-provider": "agent"}
_PATH_OPTIONS = (
    general_options.LOG_FILE,
    general_options.SERVICE_MAP,
    general_options.SOURCE_MAPS,
    general_options.WORKFLOW,
    general_options.OUTPUT_DIR,
    general_options.FILE_ROOT,
)

_MAX_QUOTED_VALUE_LENGTH = 80  # characters of a rejected value in its error message
_SECRET_VARIABLE_NAME = re.compile(r"^SWENY_|TOKEN|_AP[IP]_KEY|PASSWORD|SECRET|(?:WEBHOOK|SMTP)_URL")

RawSetting = tuple[Any, str]  # an unparsed value and its origin


@cache
def list_all_options() -> tuple[Option[Any], ...]:

    options: list[Option[Any]] = list(agent.OPTIONS)
    options += [value for value in vars(general_options).values() if isinstance(value, Option)]
    options += fix_options.OPTIONS
    for skill in registry.SKILLS:
        options += skill.options
    options += skill_files.OPTIONS
    options += general_options.RETIRED_OPTIONS
    return tuple(dict.fromkeys(options))


def group_options_by_section() -> dict[str, list[Option[Any]]]:
    """Return the options by section heading, for `--help` and the reference."""

    options_by_title = [
        ("Model", agent.OPTIONS),
        ("Sandbox", fix_options.OPTIONS),
        *(("Local sources" if skill.is_local else skill.title, skill.options) for skill in registry.SKILLS),
        ("MCP servers", skill_files.OPTIONS),
        ("Inputs of SWEny's own Action that do not apply", general_options.RETIRED_OPTIONS),
    ]
    sections: dict[str, list[Option[Any]]] = {"General": [], "Local sources": []}
    for option in list_all_options():
        title = next((title for title, options in options_by_title if option in options), "General")
        sections.setdefault(title, []).append(option)
    return sections


def load_settings(
    flags: Mapping[str, Any], options: Sequence[Option[Any]] | None = None, *, in_action: bool = False
) -> Settings:
    """Change to `working-directory` and load the settings. If `options` is set, load only those and the secrets.

    The Action's checkout may be untrusted, so with `in_action`, `.env` is ignored and `.sweny.yml` is restricted.
    """
    explicit = {name.replace("_", "-"): value for name, value in flags.items() if not _is_blank(value)}
    workspace = Path.cwd()
    _enter_working_directory(explicit, in_action)
    if not in_action and Path(".env").is_file():
        _load_dotenv()
    file_settings = _read_config_file(in_action)
    values = {}
    origins = {}
    for option in list_all_options() if options is None else [*options, *_list_secret_options()]:
        if raw_setting := _find_raw_setting(option, explicit, file_settings, in_action):
            value, origin = raw_setting
            values[option.name] = _parse_option(option, value, origin)
            origins[option.name] = origin
    settings = Settings(values, origins)
    if in_action:
        _reject_paths_outside_workspace(settings, workspace)
    return settings


def may_have_secrets() -> bool:
    """Return True if a secret option's variable may be set. This avoids importing every skill, which is slow."""
    return any(map(_SECRET_VARIABLE_NAME.search, os.environ))


def _list_secret_options() -> list[Option[Any]]:
    return [option for option in list_all_options() if option.trust == "secret"] if may_have_secrets() else []


def _is_blank(value: Any) -> bool:
    """Return True if `value` counts as unset. The runner passes an omitted input or a missing secret as ""."""
    return value is None or value in ((), []) or (isinstance(value, str) and not value.strip())


def _find_raw_setting(
    option: Option[Any], explicit: Mapping[str, Any], file_settings: Mapping[str, RawSetting], in_action: bool
) -> RawSetting | None:
    """Return the value and origin of `option` from the highest-precedence source that sets it, or None."""
    if option.name in explicit:
        origin = f"the input {option.name}" if in_action else f"--{option.name}"
        return explicit[option.name], origin
    for variable in option.variables:
        if not _is_blank(os.environ.get(variable)):
            return os.environ[variable], variable
    return file_settings.get(option.name)


def _parse_option(option: Option[Any], value: Any, origin: str) -> Any:
    try:
        return option.parse(value)
    except ValueError as error:
        subject = f"{option.name} (from {origin})"
        if option.trust == "plain":
            subject += f" is {str(value)[:_MAX_QUOTED_VALUE_LENGTH]!r}"
        reason = str(error)
        if not reason.endswith(("?", ".")):
            reason += "."
        raise ConfigError(f"{subject}: {reason}") from None


def _enter_working_directory(explicit: Mapping[str, Any], in_action: bool) -> None:
    raw_setting = _find_raw_setting(general_options.WORKING_DIRECTORY, explicit, {}, in_action)
    if raw_setting is None:
        return
    directory, origin = raw_setting
    try:
        os.chdir(directory)
    except OSError as error:
        raise ConfigError(f"Cannot change to the directory {directory} (from {origin}): {error.strerror}.") from None


def _load_dotenv() -> None:

    try:
        load_dotenv(".env", encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"Cannot read .env ({error}): it must be a readable UTF-8 file.") from None


def _find_config_file() -> Path | None:
    for directory in (Path.cwd(), *Path.cwd().parents):
        if (directory / CONFIG_FILE).is_file():
            return directory / CONFIG_FILE
    return None


def _read_config_file(in_action: bool) -> dict[str, RawSetting]:
    """Read the nearest `.sweny.yml`. Raise `ConfigError` for an option that is not allowed there."""
    path = _find_config_file()
    if path is None:
        return {}

    document = read_yaml(path)
    if not isinstance(document.data, dict | None):
        raise ConfigError(f"{path} must contain lines of `option: value`.")
    options_by_name = {option.name: option for option in list_all_options()}
    raw_settings = {}
    for key, value in (document.data or {}).items():
        origin = f"{os.path.relpath(path)}:{document.get_line_number(key)}"
        option = options_by_name.get(OPTION_ALIASES.get(key) or key)
        if option is None:
            raise ConfigError(
                f"{origin}: {key!r} is not an option.{suggest_close_match(key, options_by_name) or ' Remove it.'}"
            )
        if option.trust == "secret" or option is general_options.WORKING_DIRECTORY:
            raise ConfigError(f"{origin}: {key} cannot be set in this file: set {option.variables[-1]} instead.")
        if option.trust == "guarded" and in_action:
            raise ConfigError(f"{origin}: the Action does not take {key} from the checkout: make it an input instead.")
        if _is_blank(value):
            continue
        if option in general_options.DOCUMENT_OPTIONS:
            value = _resolve_document_paths(value, path.parent)
        elif option in _PATH_OPTIONS:
            value = _resolve_paths(option, _parse_option(option, value, origin), path.parent)
        raw_settings[option.name] = value, origin
    return raw_settings


def _resolve_paths(option: Option[Any], names: str | tuple[str, ...], directory: Path) -> str | tuple[str, ...]:
    """Resolve the paths of `option` against `directory`, which contains `.sweny.yml`."""
    if isinstance(names, tuple):
        return tuple(str(_resolve_paths(option, name, directory)) for name in names)
    is_built_in_workflow = option is general_options.WORKFLOW and not Path(names).suffix
    if names == "-" or is_built_in_workflow or directory == Path.cwd():
        return names
    return str(directory / Path(names).expanduser())


def _reject_paths_outside_workspace(settings: Settings, workspace: Path) -> None:
    """Reject paths from `.sweny.yml` that are outside `workspace`: the container also has the job's credentials."""
    for option in (general_options.LOG_FILE, general_options.SERVICE_MAP):
        origin = settings.origins.get(option.name, "")
        if CONFIG_FILE not in origin:
            continue
        for name in parse_lines(settings[option]):
            path = Path(name).expanduser().resolve()
            if ".git" in path.parts or not path.is_relative_to(workspace):
                raise ConfigError(f"{origin}: {name} is not among the workspace's files: make {option.name} an input.")


def _resolve_document_paths(source: Any, directory: Path) -> Any:
    """Resolve the document paths in `source` against `directory`, which contains `.sweny.yml`."""
    if isinstance(source, list):
        return [_resolve_document_paths(item, directory) for item in source]
    if isinstance(source, dict) and isinstance(source.get("file"), str):
        return source | {"file": str(directory / source["file"])}
    if isinstance(source, str) and source.startswith(("./", "../")):
        return str(directory / source)
    return source


def collect_secret_values(settings: Settings) -> list[str]:
    """Return every secret value of the run, for redaction."""

    secrets: list[Any] = []
    variables: list[str] = []
    for option in list_all_options():
        if option.trust == "secret":
            secrets.append(settings.get(option))
            # An overridden variable, such as GH_TOKEN when GITHUB_TOKEN is set, is still a secret.
            variables += option.variables
    variables += (settings.get(general_options.FETCH) or {}).values()
    variables += ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
    secrets += [os.environ.get(name, "").strip() for name in variables]
    secrets += list_server_secrets(settings)
    return list(dict.fromkeys(value for value in secrets if isinstance(value, str) and value))


def build_redactor(settings: Settings) -> Redactor:
    return Redactor(collect_secret_values(settings), settings.get(general_options.REDACT) or ())


def build_query(settings: Settings, use_time_range: bool, root: Path = Path()) -> Query:
    current_time = now()
    globs = settings[general_options.SERVICE_FILTER]
    return Query(
        start=current_time - settings[general_options.TIME_RANGE] if use_time_range else None,
        end=current_time if use_time_range else None,
        focus=settings[general_options.FOCUS],
        services=() if "*" in globs else globs,
        environment=settings.get(general_options.ENVIRONMENT),
        ignore=settings.get(general_options.IGNORE) or (),
        service_map=read_service_map(settings, root),
    )
