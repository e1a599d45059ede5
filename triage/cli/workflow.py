"""`sweny workflow`: export, check, draw and run workflows, and list their skills."""

import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from triage.cli.flags import RunCommand, with_run_options
from triage.cli.sweep import run_and_exit, with_output_flags
from triage.domain import general_options
from triage.domain.clock import Deadline
from triage.domain.text import sanitize_for_terminal, to_safe_json
from triage.errors import ConfigError
from triage.redact import Redactor
from triage.settings import load_settings
from triage.workflows import BUILT_IN_WORKFLOWS, get_workflow_name_error, resolve_workflow_path
lazy from triage.engine import Catalog, Workflow, check_workflow, load_workflow, render_mermaid
lazy from triage.git.repository import Checkout
lazy from triage.skills import registry
lazy from triage.skills.base import SkillContext
lazy from triage.skills.custom.documents import DocumentLoader
lazy from triage.startup import build_catalog, load_custom_skills


@click.group()
def workflow() -> None:
    """Export, check, draw and run workflows. As a FILE, triage, follow-up and implement name the built-in ones."""


@workflow.command()
@click.argument("name", type=click.Choice(list(BUILT_IN_WORKFLOWS)))
def export(name: str) -> None:
    """Print a built-in workflow, to start your own from."""
    click.echo(BUILT_IN_WORKFLOWS[name].read_text(), nl=False)


@workflow.command(cls=RunCommand)
@click.argument("file")
@click.option("--list-nodes", is_flag=True, help="Print the nodes instead of running them.")
@with_output_flags
@with_run_options(general_options.WORKFLOW)
def run(file: str, list_nodes: bool, **flags: Any) -> None:
    """Run a workflow."""
    if not list_nodes:
        run_and_exit(flags | {general_options.WORKFLOW.name: file})
    for name, node in _load_workflow_file(file).nodes.items():
        click.echo(
            sanitize_for_terminal(f"{name}: {node.name or name} ({f'step {node.uses}' if node.uses else 'agent'})")
        )


@workflow.command()
@click.argument("file")
@click.option("--json", "as_json", is_flag=True, help="Print {valid, errors, warnings}.")
def validate(file: str, as_json: bool) -> None:
    """Report every problem in a workflow."""

    validation = check_workflow(resolve_workflow_path(file), _load_catalog(file))
    success_message = "" if validation.errors else sanitize_for_terminal(f"{file} is valid.")
    click.echo(
        to_safe_json(validation.as_json(), 2) if as_json else f"{validation.render()}\n{success_message}".strip()
    )
    sys.exit(ConfigError.exit_code if validation.errors else 0)


@workflow.command()
@click.argument("file")
@click.option("--direction", default="TB", show_default=True, help="TB, BT, LR or RL.")
@click.option("-o", "--output", type=click.File("w"), default="-", help="Write to this file.")
def diagram(file: str, direction: str, output: Any) -> None:
    """Print a workflow as a Mermaid graph."""

    # before the write, because the first access truncates the file
    graph = render_mermaid(_load_workflow_file(file), direction)
    output.write(graph)


@workflow.command("list")
def list_skills() -> None:
    """Show each skill that a node can name, and its missing options."""

    settings = load_settings({})
    for skill in registry.SKILLS:
        missing = registry.find_missing_options(skill, settings, is_named=not skill.required_options)
        click.echo(f"{skill.id:<18} {f'needs {registry.format_option_labels(missing)}' if missing else 'ready'}")
    for name, custom_skill in load_custom_skills(_find_repository_root(), os.environ, settings).items():
        unset = [variable for variable in custom_skill.required_variables if not os.environ.get(variable, "").strip()]
        click.echo(
            sanitize_for_terminal(
                f"{name:<18} {custom_skill.problem or ('needs ' + ' and '.join(unset) if unset else 'ready')}"
            )
        )


def _find_repository_root() -> Path:

    checkout = Checkout.find(Path.cwd(), Deadline(), Redactor())
    return checkout.root if checkout else Path.cwd()


def _load_catalog(file: str) -> Catalog:
    """Return the catalog that a run would validate `file` against, without requiring credentials."""

    settings, root = load_settings({}), _find_repository_root()
    library = DocumentLoader(SkillContext(settings, Deadline(), Redactor(), Path.cwd(), Path.cwd()), (), root)
    catalog = build_catalog(load_custom_skills(root, os.environ, settings))
    directory = resolve_workflow_path(file).absolute().parent
    return replace(
        catalog,
        find_source_error=partial(library.get_load_error, base=directory),
        find_workflow_error=partial(get_workflow_name_error, directory=directory),
    )


def _load_workflow_file(file: str) -> Workflow:

    loaded = load_workflow(resolve_workflow_path(file), _load_catalog(file)).workflow
    assert loaded
    return loaded
