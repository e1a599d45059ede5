"""`sweny init`: writes a scheduled job and lists the remaining setup steps."""

import os
from pathlib import Path
from typing import Any

import click

from triage import agent
from triage.cli import schedule, starter, starter_files, starter_gitlab
from triage.cli.flags import with_options
from triage.domain import general_options
from triage.domain.clock import Deadline
from triage.errors import ConfigError
from triage.fix.projects.ci.files import GITLAB_FILE
from triage.fix.projects.ci.gitlab_ci import read_pipeline
from triage.fix.projects.directory import ProjectDirectory
from triage.git.repository import Checkout
from triage.redact import Redactor
from triage.settings import load_settings

GITHUB_PATH = ".github/workflows/sweny-triage.yml"
GITLAB_INCLUDE_PATH = ".gitlab/sweny-triage.yml"  # used if the project already has a pipeline


@click.command()
@with_options(agent.AGENT, *starter.PROVIDERS.values(), general_options.WORKING_DIRECTORY)
@click.option("--every", default="1h", show_default=True, metavar="DURATION", help="How often to sweep.")
@click.option("--uses", metavar="OWNER/REPO@REF", help="Where sweny is published.")
@click.option("-o", "--output", type=Path, metavar="FILE", help=f"The file to create.  [default: {GITHUB_PATH}]")
def init(every: str, uses: str | None, output: Path | None, **flags: Any) -> None:
    """Write a GitHub workflow, or a GitLab CI job, that sweeps on a schedule.

    It covers the providers that you name, and those found in the environment, .env, .sweny.yml or the repository's
    dependencies. No value of yours is copied into it, and no file is overwritten.
    """
    interval = schedule.parse_interval(every)
    cron = schedule.build_cron_expression(interval)
    action = starter_files.resolve_action_ref(uses)
    settings = load_settings(flags)
    checkout = Checkout.find(Path.cwd(), Deadline(60), Redactor([]))
    root = checkout.root if checkout else Path.cwd()
    plan = starter.build_plan(settings, root, checkout.origin if checkout else None)
    if plan.on_gitlab:
        path = output or root / (GITLAB_INCLUDE_PATH if (root / GITLAB_FILE).exists() else GITLAB_FILE)
        pipeline = read_pipeline(ProjectDirectory(checkout.tree)) if checkout else {}
        stage = starter_gitlab.find_stage(pipeline) or starter_gitlab.DEFAULT_STAGE
        text = starter_files.render_gitlab_job(plan, action, stage)
        steps = _list_gitlab_steps(plan, pipeline, os.path.relpath(path, root), cron)
    else:
        path = output or root / GITHUB_PATH
        text = starter_files.render_github_workflow(plan, action, cron, root)
        steps = _list_github_steps(plan, path.name)
    if action == starter_files.PLACEHOLDER:
        steps.insert(0, f"In the file, replace {action} with the repository and ref where sweny is published.")
    path = Path(os.path.relpath(path))
    _create_file(path, text)
    click.echo(f"Wrote {path}, for {', '.join(plan.titles)}, to sweep every {every}.")
    click.echo(schedule.describe_cost(interval, on_github=not plan.on_gitlab))
    click.echo("\nNext steps:\n")
    for number, step in enumerate(steps, 1):
        click.echo(f"{number}. {step}")


def _create_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"{path} was not written ({error.strerror}): name a new file with --output.") from None


def _list_github_steps(plan: starter.StarterPlan, file_name: str) -> list[str]:
    commands = {
        f"gh {stored_input.kind} set {stored_input.name}": stored_input.option.help
        for stored_input in plan.stored_inputs
    }
    steps = [*_list_secret_steps(commands, "Settings > Secrets and variables > Actions"), *plan.notes]
    try:
        load_settings({}, in_action=True)
    except ConfigError as error:
        steps.append(str(error))
    return [*steps, f"Push the file, then preview a run that files nothing: gh workflow run {file_name} -f stage=true"]


def _list_gitlab_steps(plan: starter.StarterPlan, pipeline: dict[str, Any], path: str, cron: str) -> list[str]:
    commands = {}
    for stored_input in plan.stored_inputs:
        flags = " --masked --protected" if stored_input.kind == "secret" else ""
        commands[f"glab variable set {stored_input.name}{flags}"] = stored_input.option.help
    steps = [*_list_secret_steps(commands, "Settings > CI/CD > Variables"), *plan.notes]
    if path != GITLAB_FILE:
        steps += starter_gitlab.list_include_steps(pipeline, path)
    return steps + starter_gitlab.list_schedule_steps(cron)


def _list_secret_steps(commands: dict[str, str], settings_page: str) -> list[str]:
    """Return the step that stores the secrets and variables, or an empty list if `commands` is empty."""
    if not commands:
        return []
    width = max(map(len, commands))
    table = "".join(f"\n     {command:{width}}  # {purpose}" for command, purpose in commands.items())
    return [f"Add these, here or under {settings_page}:{table}"]
