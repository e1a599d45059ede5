"""`sweny demo`: real sweeps over a small shop that has real bugs."""

import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import click

from triage import agent
from triage.cli.flags import with_options
from triage.domain import general_options
from triage.domain.options import Settings
from triage.errors import ConfigError
from triage.fix import options as fix_options
from triage.settings import load_settings
lazy from triage.cli.report import show_overview
lazy from triage.demo import scenario
lazy from triage.demo.shop import LOG

# Only these options are read, so that the demo never writes to the user's tracker or notifiers.
_OPTIONS = (*agent.OPTIONS, *fix_options.OPTIONS, general_options.VERBOSE)
_FLAGS = (agent.AGENT, agent.MODEL, agent.MAX_COST, fix_options.SANDBOX, general_options.VERBOSE)


@click.command()
@click.argument("directory", required=False, type=click.Path(file_okay=False, path_type=Path))
@with_options(*_FLAGS)
def demo(directory: Path | None, **flags: Any) -> None:
    """Make a small shop with real bugs, and follow one from its log to a confirmed fix.

    A model does the work if there is a credential, and rules if not. All results stay in DIRECTORY, which must be new
    or empty; the default is a temporary one.
    """

    settings = _build_demo_settings(load_settings(flags, _OPTIONS))
    if directory and directory.exists() and any(directory.iterdir()):
        raise ConfigError(f"{directory} is not empty: pass a new or empty directory, or omit the argument.")
    directory = (directory or Path(tempfile.mkdtemp(prefix="sweny-demo-"))).absolute()
    scenario.set_up(directory)
    click.echo(f"Made a shop in {directory}, and ran it to get a log.")
    click.echo("The sweeps are real. Their clock starts in the past, so that a day can go by.")
    with chdir(directory):
        ticket = scenario.run_scenario(settings)
        scenario.print_heading("The report")
        show_overview(settings, "2d")
    if ticket:
        click.echo(f"\nIn that directory, try: sweny why {ticket} --log-file shop.log")
    if not agent.has_credential(settings):
        click.echo("Rules did this. Set ANTHROPIC_API_KEY and run it again to get root causes and a proven fix.")


def _build_demo_settings(user_settings: Settings) -> Settings:

    values = {option.name: user_settings.get(option) for option in _OPTIONS if user_settings.is_set(option)}
    values[general_options.LOG_FILE.name] = (LOG,)
    values[general_options.ALLOW_PUBLIC.name] = True
    # one fix demonstrates the model; more would only add cost
    values[general_options.MAX_OPEN_PRS.name] = 1
    return Settings(values, {**user_settings.origins, general_options.LOG_FILE.name: LOG})
