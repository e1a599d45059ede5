"""Checks that can reject a run before any node executes."""

from pathlib import Path

from triage.domain import general_options
from triage.domain.ci_environment import is_github_job
from triage.domain.tools import Json
from triage.engine.restrictions import Output, resolve_pin
from triage.errors import ConfigError
from triage.outputs.staging import read_job_event
from triage.runtime.context import RunContext


def check_setup(run: RunContext) -> None:
    """Raise `ConfigError` if options conflict with the workflow or with each other. Makes no request."""
    if not run.sources and run.uses_step("gather"):
        raise ConfigError(
            "There is no source of errors: pass --log-file, or set a provider's keys, such as DD_API_KEY."
        )
    if run.settings.is_set(general_options.ISSUE) and run.uses_step("gather") and not run.uses_step("analyze"):
        raise ConfigError(
            f"The workflow {run.workflow.id} is a sweep and would ignore issue-override: unset one of the two."
        )
    if run.settings[general_options.AGAIN] and not run.input.get("issue"):
        raise ConfigError("again requires a ticket: run `sweny implement TICKET --again`, or unset again.")
    source_maps = run.settings.get(general_options.SOURCE_MAPS)
    if source_maps and not Path(source_maps).expanduser().is_dir():
        raise ConfigError(f"source-maps is {source_maps}, which is not a directory: download the maps first.")
    if run.settings[general_options.STAGE] and run.settings[general_options.DRY_RUN]:
        raise ConfigError("Set only one of stage, which previews every write, and dry-run, which only investigates.")
    for file in run.workflows:
        defaults = {name: declaration.default for name, declaration in file.workflow.inputs.items()}
        for node_id, node in file.workflow.nodes.items():
            for output in node.outputs:
                _check_destination(run, node_id, output, defaults | run.input)


def _check_destination(run: RunContext, node_id: str, output: Output, run_input: Json) -> None:
    """Raise `ConfigError` if the configuration would send `output` anywhere but to its `via` and `target`."""
    if not (output.via or output.target):
        return
    role = "code_host" if output.type in ("pr", "pr_update") else "tracker"
    provider = next(choice.skill.id for choice in run.skills.choices if role in choice.roles)
    subject = f"The {output.type} output of {node_id}"
    if output.via and output.via != provider:
        raise ConfigError(f"{subject} has via: {output.via}, but the configured provider is {provider}: change one.")
    target = resolve_pin(output.target or "", run_input)
    if not target:
        return
    if role == "code_host":
        destinations = [run.settings.get(general_options.REPOSITORY) if provider == "github" else provider]
    else:
        destinations = [run.ticket_index.tracker.destination.removeprefix(f"{provider}:")]
        for service in run.query.service_map:
            destinations.append({"linear": service.linear_team, "jira": service.jira_project}.get(provider))
    for destination in filter(None, destinations):
        if destination.casefold() != target.casefold():
            raise ConfigError(f"{subject} has target: {target}, but this run writes to {destination}: change one.")


def resolve_sources(run: RunContext) -> list[str]:
    """Load the workflow's instructions, rules and context. Return the names of those that came from a file or URL."""
    cascades = [run.workflow.rules, run.workflow.context]
    cascades += [cascade for node in run.workflow.nodes.values() for cascade in (node.rules, node.context)]
    sources = [source for cascade in cascades if cascade for source in cascade.sources]
    sources += [node.instruction for node in run.workflow.nodes.values() if node.instruction]
    documents = [run.library.load(source, run.workflow_dir) for source in sources]
    return list(dict.fromkeys(document.name for document in documents if not document.inline))


def check_public_exposure(run: RunContext) -> None:
    """Raise `ConfigError` if log data would be public without `allow-public`: redaction cannot detect names."""
    if not run.settings[general_options.ALLOW_PUBLIC] and (destination := _find_public_destination(run)):
        raise ConfigError(
            f"{destination} would be public, and logs can hold personal data that redaction misses: "
            "use a private repository, or set allow-public."
        )


def check_auto_merge(run: RunContext) -> None:
    """Raise `ConfigError` if an auto-merge would not trigger a deploy of the fix."""
    if run.settings[general_options.REVIEW_MODE] != "auto" or run.previewing or not run.agent:
        return
    if hint := run.code_host.get_auto_merge_blocker():
        raise ConfigError(f"review-mode: auto would not deploy the fix. {hint}")


def _find_public_destination(run: RunContext) -> str | None:
    if is_github_job(run.env) and _is_job_public(run):
        return "This job's log"
    if run.previewing:
        return None
    if run.ticket_index.tracker.is_public():
        return "The tickets"
    if run.agent and run.code_host.get_repository().public:
        return "The pull requests"
    return None


def _is_job_public(run: RunContext) -> bool:
    try:
        return not read_job_event(run.env)["repository"]["private"]
    except OSError, ValueError, LookupError, TypeError:
        # Not every event names its repository.
        github = run.skills.built_in.get("github")
        return bool(github and github.code_host and github.code_host.get_repository().public)
