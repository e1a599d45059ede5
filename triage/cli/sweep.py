"""`sweny triage`, `sweny implement` and `sweny follow-up`."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click

from triage.cli.flags import RunCommand, with_run_options
from triage.domain import general_options
from triage.settings import load_settings
lazy from triage.run import run_and_report

_SOURCE_READ_OPTIONS = (
    general_options.LOG_FILE,
    general_options.FOCUS,
    general_options.SERVICE_FILTER,
    general_options.IGNORE,
    general_options.NOVELTY,
    general_options.ISSUE_LABELS,
    general_options.ISSUE_TEMPLATE,
)
_SWEEP_ONLY_OPTIONS = (*_SOURCE_READ_OPTIONS, general_options.ENVIRONMENT, general_options.REOPEN_GRACE)


def with_output_flags[F: Callable[..., Any]](command: F) -> F:
    flags: list[Callable[[F], F]] = [
        click.option("--stream", is_flag=True, help="Print each event as a line of JSON."),
        click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON document."),
    ]
    for flag in flags:
        command = flag(command)
    return command


def run_and_exit(flags: dict[str, Any]) -> NoReturn:
    """Run the workflow and exit with its code. `flags` come from `with_output_flags` and `with_run_options`."""
    as_json, stream = flags.pop("as_json"), flags.pop("stream")
    settings = load_settings(flags)

    sys.exit(run_and_report(settings, as_json=as_json, stream=stream).exit_code)


@click.command(cls=RunCommand, context_settings={"allow_extra_args": True})
@with_output_flags
@with_run_options()
def triage(**flags: Any) -> None:
    """Sweep for new errors, file one ticket for each, propose a fix and notify the team.

    Each option can also be a key in .sweny.yml or a variable such as SWENY_LOG_FILE. Secrets are variables only.
    """
    if extra_args := click.get_current_context().args:
        raise click.UsageError(f"{extra_args[0]!r} follows no flag. To read a log, write --log-file before each file.")
    run_and_exit(flags)


@click.command(cls=RunCommand)
@click.argument("issue")
@with_output_flags
@with_run_options(general_options.ISSUE, general_options.WORKFLOW, *_SWEEP_ONLY_OPTIONS)
def implement(issue: str, **flags: Any) -> None:
    """Go from a ticket to a PR with a proven fix. ISSUE is its number, key or URL."""
    run_and_exit(flags | {general_options.ISSUE.name: issue, general_options.WORKFLOW.name: "implement"})


@click.command("follow-up", cls=RunCommand)
@with_output_flags
@with_run_options(general_options.ISSUE, general_options.AGAIN, general_options.WORKFLOW, *_SOURCE_READ_OPTIONS)
def follow_up(**flags: Any) -> None:
    """Run only the pending actions from earlier sweeps, and users' commands. No source is read."""
    run_and_exit(flags | {general_options.WORKFLOW.name: "follow-up"})
