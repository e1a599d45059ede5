"""Startup for the read-only commands `sweny why` and `sweny report`."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from triage import agent, preflight
from triage.domain import general_options
from triage.domain.options import Option, Settings
from triage.domain.run_log import RunLog
from triage.domain.text import sanitize_for_terminal
from triage.runtime.context import RunContext
from triage.startup import Startup

_RUN_ONLY_OPTIONS = (
    general_options.WORKFLOW,
    general_options.ISSUE,
    general_options.INPUT,
    general_options.WORKSPACE_TOOLS,
)


@contextmanager
def open_read_only_run(settings: Settings, unused_options: Collection[Option[Any]]) -> Iterator[RunContext]:
    """Open a dry run that is never executed, so its memory cannot be saved.

    `unused_options` are removed from `settings`, so that their credentials are not required.
    """
    dropped_options = [*unused_options, *_RUN_ONLY_OPTIONS]
    if not agent.has_credential(settings):
        dropped_options += [agent.AGENT, agent.MODEL]
    values = dict(settings.values) | {general_options.DRY_RUN.name: True, general_options.STAGE.name: False}
    for option in dropped_options:
        values.pop(option.name, None)
    run_log = RunLog()
    with ExitStack() as cleanup:
        run = Startup(Settings(values, settings.origins), run_log, cleanup).build_run_context()
        preflight.check_public_exposure(run)
        try:
            yield run
        finally:
            for kind, messages in (("Warning", run_log.warnings), ("Error", run_log.errors)):
                for message in messages:
                    click.echo(sanitize_for_terminal(f"{kind}: {run.redact(message)}"), err=True)
