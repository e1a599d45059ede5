"""Plans a starter job: its providers, and the secrets and variables that they need."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from triage.agent import options as model_options
from triage.agent.model_services import CREDENTIALS, has_credential
from triage.domain import general_options
from triage.domain.options import Option, Settings, parse_list
from triage.errors import ConfigError
from triage.settings import CONFIG_FILE
from triage.skills import registry
from triage.skills.base import Role, Skill
from triage.skills.custom import skill_files
from triage.skills.trackers import github, gitlab

PROVIDERS: dict[Role, Option[Any]] = {
    "source": general_options.SOURCES,
    "tracker": general_options.TRACKER,
    "code_host": general_options.CODE_HOST,
    "notifier": general_options.NOTIFIERS,
    "tools": general_options.WORKSPACE_TOOLS,
}
_GITHUB_RUNNER_OPTIONS = (
    github.TOKEN,
    github.SERVER_URL,
    github.API_URL,
    github.GRAPHQL_URL,
    general_options.REPOSITORY,
)
_GITLAB_PIPELINE_OPTIONS = (gitlab.PROJECT, gitlab.BASE_URL)
_MANIFESTS = ("package.json", "pyproject.toml", "requirements*.txt", "go.mod", "Gemfile", "pom.xml", "build.gradle*")
_CLIENT_PATTERNS = {"sentry": r"\b(get)?sentry\b", "datadog": r"\bdd-?trace\b|\bdatadog", "newrelic": r"\bnewrelic\b"}


@dataclass(frozen=True)
class StoredInput:
    """An input whose value is kept in the repository's settings."""

    option: Option[Any]
    kind: str  # "secret" or "variable"

    @property
    def name(self) -> str:
        return self.option.env[0] if self.option.env else self.option.variables[0]


@dataclass(frozen=True)
class StarterPlan:
    titles: list[str]
    provider_inputs: dict[str, str]  # inputs that name providers
    stored_inputs: list[StoredInput]
    github_roles: list[Role]
    notes: list[str]
    on_gitlab: bool  # the code is hosted on GitLab, so the job runs there


def build_plan(settings: Settings, root: Path, origin: str | None) -> StarterPlan:
    """Return the plan of the starter job. `origin` is the URL of the repository's remote."""
    if re.match(r"(\w+://)?([^@/]+@)?gitlab\.", origin or ""):
        settings = _apply_defaults(settings, {general_options.CODE_HOST: "gitlab"})
    job_settings = _fill_missing_settings(settings)
    if not any("source" in choice.roles for choice in registry.select_skills(job_settings)):
        job_settings = _fill_missing_settings(
            _apply_defaults(settings, {general_options.SOURCES: _detect_sources(root)})
        )
    choices = registry.select_skills(job_settings)
    on_gitlab = any(choice.skill is gitlab.SKILL and "code_host" in choice.roles for choice in choices)
    if on_gitlab:  # GitHub was enabled only by the placeholder for its job token
        choices = [choice for choice in choices if choice.skill is not github.SKILL or "tracker" in choice.roles]
    ci_options = _GITLAB_PIPELINE_OPTIONS if on_gitlab else _GITHUB_RUNNER_OPTIONS
    skills = [choice.skill for choice in choices]
    input_options = [option for option in _select_input_options(job_settings, skills) if option not in ci_options]
    provider_options = [
        option for option in input_options if option is model_options.AGENT or option in PROVIDERS.values()
    ]
    github_roles = next((choice.roles for choice in choices if choice.skill is github.SKILL), [])
    return StarterPlan(
        [skill.title for skill in skills],
        {option.name: ",".join(parse_list(job_settings[option])).lower() for option in provider_options},
        [
            StoredInput(option, _get_storage_kind(option, job_settings))
            for option in input_options
            if option not in provider_options
        ],
        github_roles,
        _list_notes(job_settings, skills, github_roles),
        on_gitlab,
    )


def _select_input_options(settings: Settings, skills: list[Skill]) -> list[Option[Any]]:
    """Return the options of the model and `skills` that are set and must be passed to the job as inputs."""
    options: list[Option[Any]] = list(model_options.OPTIONS)
    for skill in skills:
        options += skill.options
    options += skill_files.OPTIONS
    options += PROVIDERS.values()
    input_options = []
    for option in dict.fromkeys(options):
        # What `.sweny.yml` sets still applies in the job, unless it is guarded.
        is_in_file = option.trust == "plain" and CONFIG_FILE in settings.origins.get(option.name, "")
        if settings.is_set(option) and not is_in_file:
            input_options.append(option)
    return input_options


def _apply_defaults(settings: Settings, defaults: dict[Option[Any], Any]) -> Settings:
    """Return `settings` with `defaults` applied to the options that are unset."""
    values = {option.name: value for option, value in defaults.items()}
    values.update(settings.values)
    return replace(settings, values=values)


def _has_secret(skill: Skill, settings: Settings) -> bool:
    for option_sets in skill.required_options.values():
        for options in option_sets:
            if any(option.trust == "secret" and settings.is_set(option) for option in options):
                return True
    return False


def _fill_missing_settings(settings: Settings) -> Settings:
    """Return the job's settings: `settings` with a placeholder for each required option that is missing."""
    missing: list[Option[Any]] = [github.TOKEN, general_options.REPOSITORY]
    for role, option in PROVIDERS.items():
        for name in parse_list(settings.get(option) or ()):
            if role != "notifier" or name.lower() not in registry.REPORT_PROVIDERS:
                skill = registry.get_skill_by_name(role, option, name.lower())
                missing += registry.find_missing_options(
                    skill, settings, None if role == "tools" else role, is_named=True
                )
    for skill in registry.SKILLS:
        if _has_secret(skill, settings):
            missing += registry.find_missing_options(skill, settings)
    agent = settings.get(model_options.AGENT) or "claude"
    if agent == "openai-compatible":
        missing += [model_options.OPENAI_URL, model_options.MODEL]
    elif agent != "none" and not has_credential(settings):
        missing.append(CREDENTIALS[agent][0])
    return _apply_defaults(settings, dict.fromkeys(missing, "to be added"))


def _detect_sources(root: Path) -> tuple[str, ...]:
    """Return the sources whose client libraries the manifests in `root` list. Raise ConfigError if there are none."""
    files = []
    for pattern in _MANIFESTS:
        files += [path for path in root.glob(pattern) if path.is_file()]
    text = "\n".join(path.read_text(errors="replace") for path in files)
    if source_ids := tuple(name for name, client in _CLIENT_PATTERNS.items() if re.search(client, text, re.IGNORECASE)):
        return source_ids
    supported_ids = ", ".join(
        skill.id for skill in registry.SKILLS if "source" in skill.required_options and not skill.is_local
    )
    raise ConfigError(
        f"No source of errors was found: pass --{general_options.SOURCES.name} with any of {supported_ids}."
    )


def _get_storage_kind(option: Option[Any], settings: Settings) -> str:
    has_password = re.search(r"://[^/]*@", str(settings[option]))
    return "secret" if option.trust == "secret" or has_password else "variable"


def _list_notes(settings: Settings, skills: list[Skill], github_roles: list[Role]) -> list[str]:
    notes = []
    if "code_host" in github_roles and not settings.is_set(github.BOT_TOKEN):
        notes.append(
            'Under Settings > Actions > General, turn on "Allow GitHub Actions to create and approve pull requests".'
        )
    bedrock = settings[model_options.BEDROCK] and not settings.is_set(model_options.BEDROCK_KEY)
    if bedrock or any(skill.id == "cloudwatch" for skill in skills):
        notes.append(
            "Have the job sign in to AWS before the triage; on GitHub, with aws-actions/configure-aws-credentials."
        )
    if settings[model_options.VERTEX]:
        notes.append("Have the job sign in to Google Cloud before the triage, and set ANTHROPIC_VERTEX_PROJECT_ID.")
    return notes
