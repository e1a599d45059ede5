"""Lists the built-in skills, and selects the skills for each role in a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from triage.domain import general_options
from triage.domain.options import Option, Settings
from triage.errors import ConfigError, suggest_close_match
from triage.skills import notifiers, sources, trackers
from triage.skills.base import Role, Skill

SKILLS: tuple[Skill, ...] = (*sources.SKILLS, *trackers.SKILLS, *notifiers.SKILLS)

REPORT_PROVIDERS = ("console", "github-summary")  # notification providers that the report implements
_UNSUPPORTED_SOURCES = ("honeycomb", "axiom", "heroku", "opsgenie", "vercel", "supabase", "netlify", "fly", "render")
_MCP_ONLY_PROVIDERS = ("notion", "monday", "asana")
_EXPLICIT_INPUT_SOURCES = ("log-file", "alert")  # setting one of these defines the run's input


@dataclass
class SelectedSkill:
    skill: Skill
    reason: str
    roles: list[Role] = field(default_factory=list)


def select_skills(settings: Settings) -> list[SelectedSkill]:
    """Return the enabled skills. Raise `ConfigError` for an unknown or incompletely configured provider."""
    selected: dict[str, SelectedSkill] = {}
    by_role: dict[Role, list[Skill]] = {
        "source": _select_sources(settings),
        "tracker": [_select_single_skill(settings, "tracker", general_options.TRACKER)],
        "code_host": [_select_single_skill(settings, "code_host", general_options.CODE_HOST)],
        "notifier": _select_notifiers(settings),
        "tools": [
            *_list_named_skills(settings, "tools", general_options.WORKSPACE_TOOLS),
            *_list_skills_with_read_tools(settings),
        ],
    }
    for role, skills in by_role.items():
        for skill in skills:
            selection = selected.setdefault(skill.id, SelectedSkill(skill, _describe_origins(skill, settings)))
            if role not in selection.roles and (role != "tools" or not selection.roles):
                selection.roles.append(role)
    _reject_incomplete_configuration(settings, [selection.skill for selection in selected.values()])
    return list(selected.values())


def find_missing_options(
    skill: Skill, settings: Settings, role: Role | None = None, *, is_named: bool = False
) -> list[Option[Any]]:
    """Return the options that are missing from the most complete option set."""
    closest_missing: list[Option[Any]] = []
    max_set_count = -1
    for options in _list_option_sets(skill, role, is_named=is_named):
        missing = [option for option in options if not settings.is_set(option)]
        if not missing:
            return []
        set_count = len(options) - len(missing)
        if set_count > max_set_count:
            closest_missing = missing
            max_set_count = set_count
    return closest_missing


def _list_option_sets(skill: Skill, role: Role | None, *, is_named: bool) -> list[Sequence[Option[Any]]]:
    """Return the alternative option sets that enable `skill` for `role`, or for any role if it is None."""
    tables = [skill.required_options]
    if is_named:
        tables.append(skill.required_options_if_named)
    option_sets: list[Sequence[Option[Any]]] = []
    for table in tables:
        for table_role, table_sets in table.items():
            if role in (None, table_role):
                option_sets += table_sets
    return option_sets


def format_option_labels(options: list[Option[Any]]) -> str:
    return " and ".join(option.label for option in options)


def _list_configured_skills(settings: Settings, role: Role) -> list[Skill]:
    return [
        skill
        for skill in SKILLS
        if skill.required_options.get(role) and not find_missing_options(skill, settings, role)
    ]


def _list_skills_with_read_tools(settings: Settings) -> list[Skill]:
    roles: tuple[Role, ...] = ("source", "tracker", "code_host", "tools")
    skills = []
    for role in roles:
        skills += _list_configured_skills(settings, role)
    return skills


def _list_named_skills(settings: Settings, role: Role, option: Option[Any]) -> list[Skill]:
    """Return the skills named by `option`, such as `notification-provider`."""
    value = settings.get(option) or ()
    if isinstance(value, str):
        value = [value]
    names = [name.lower() for name in value]
    if role == "notifier":
        names = [name for name in names if name not in REPORT_PROVIDERS]
    return [_get_configured_skill(settings, role, option, name) for name in names]


def get_skill_by_name(role: Role, option: Option[Any], name: str) -> Skill:
    """Return the skill called `name` that supports `role`, or raise `ConfigError` with a hint."""
    if name in _UNSUPPORTED_SOURCES + _MCP_ONLY_PROVIDERS:
        alternatives = "add its server to mcp-servers-json"
        if name in _UNSUPPORTED_SOURCES:
            alternatives = f"fetch its logs with log-command, pass one alert as alert, or {alternatives}"
        raise ConfigError(f"{option.name}: {name} has no built-in skill: {alternatives}.")
    by_name: dict[str, Skill] = {}
    for skill in SKILLS:
        if role == "tools" or role in skill.required_options or role in skill.required_options_if_named:
            by_name |= dict.fromkeys((*skill.aliases, skill.id), skill)
    by_name.pop("notification", None)  # an alias for workflow files, not a provider name
    if name in by_name:
        return by_name[name]
    known_names = list(by_name)
    if role == "notifier":
        known_names += REPORT_PROVIDERS
    hint = suggest_close_match(name, known_names) or f" Choose from {', '.join(known_names)}."
    raise ConfigError(f"{option.name}: there is no provider called {name!r}.{hint}")


def _get_configured_skill(settings: Settings, role: Role, option: Option[Any], name: str) -> Skill:
    skill = get_skill_by_name(role, option, name)
    supported_role = role if role in skill.required_options or role in skill.required_options_if_named else None
    if missing := find_missing_options(skill, settings, supported_role, is_named=True):
        raise ConfigError(f"{option.name} names {name}, which also needs {format_option_labels(missing)}.")
    return skill


def _select_sources(settings: Settings) -> list[Skill]:
    configured = _list_configured_skills(settings, "source")
    requested = _list_named_skills(settings, "source", general_options.SOURCES)
    requested += [skill for skill in configured if skill.id in _EXPLICIT_INPUT_SOURCES]
    return requested or configured


def _select_notifiers(settings: Settings) -> list[Skill]:
    if settings.is_set(general_options.NOTIFIERS):
        return _list_named_skills(settings, "notifier", general_options.NOTIFIERS)
    return _list_configured_skills(settings, "notifier")


def _select_single_skill(settings: Settings, role: Role, option: Option[str]) -> Skill:
    """Select the tracker or the code host.

    A dedicated tracker takes precedence over a code host's. GitHub comes last, because a job always has its token.
    """
    if settings.is_set(option):
        return _list_named_skills(settings, role, option)[0]
    configured = _list_configured_skills(settings, role)
    dedicated = [skill for skill in configured if "code_host" not in skill.required_options]
    if len(dedicated) > 1:
        raise ConfigError(f"Both {dedicated[0].title} and {dedicated[1].title} are set up: set {option.name} to one.")
    ranked = dedicated or sorted(configured, key=lambda skill: skill.id == "github")
    return ranked[0] if ranked else _get_configured_skill(settings, role, option, "file")


def _describe_origins(skill: Skill, settings: Settings) -> str:
    """Describe the origins of the options that enabled `skill`."""
    origins = []
    for options in _list_option_sets(skill, None, is_named=True):
        origins += [settings.origins.get(option.name, option.name) for option in options if settings.is_set(option)]
    return ", ".join(dict.fromkeys(origins)) or "needs no credentials"


def _reject_incomplete_configuration(settings: Settings, selected: list[Skill]) -> None:
    used_options: set[Option[Any]] = set()
    for skill in selected:
        used_options.update(skill.options)
    for skill in SKILLS:
        # Many shells and every job have a GitHub token, so it does not indicate the user's intent.
        if skill in selected or skill.id == "github" or not (missing := find_missing_options(skill, settings)):
            continue
        for option in skill.options:
            if option.trust == "secret" and settings.is_set(option) and option not in used_options:
                origin = settings.origins.get(option.name, option.name)
                raise ConfigError(
                    f"{skill.title} configuration is incomplete: "
                    f"it has {origin} but also needs {format_option_labels(missing)}."
                )
