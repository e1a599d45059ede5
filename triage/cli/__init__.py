"""The `sweny` command. Subcommands are imported on use, which keeps `--help` quick."""

import gc
import importlib
from typing import Any

import click

from triage import __version__
from triage.errors import TriageError, suggest_close_match
lazy from triage.domain.text import sanitize_for_terminal
lazy from triage.settings import list_all_options

# allocations; with Python's default, a log of many groups spends 25% of its time in GC
GC_THRESHOLD = 50_000

# name -> (module in this package, its one-line help)
COMMANDS = {
    "triage": ("sweep", "Sweep for new errors, file tickets and propose a fix."),
    "scan": ("scan", "Show the error groups in log files."),
    "demo": ("demo", "Follow a small shop's bugs from log to confirmed fix."),
    "implement": ("sweep", "Go from a ticket to a PR."),
    "follow-up": ("sweep", "Run only the pending actions on tickets and PRs."),
    "workflow": ("workflow", "Export, check, draw and run workflows."),
    "report": ("report", "Show what was filed and fixed, what is pending and the cost."),
    "why": ("why", "Explain how an error was handled."),
    "memory": ("memory", "Show or undo what is known about an error."),
    "check": ("check", "Probe each credential and permission."),
    "init": ("init", "Write a scheduled job for GitHub or GitLab."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if hint := suggest_close_match(cmd_name, COMMANDS):
                ctx.fail(f"No such command {cmd_name!r}.{hint}")
            return None
        module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(GC_THRESHOLD)
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            # click would suggest a flag with a similar name, such as --dd-api-url for --dd-api-key.
            for option in list_all_options():
                if option.trust == "secret" and error.option_name == f"--{option.name}":
                    variable = (*option.env, *option.variables)[0]
                    raise click.UsageError(f"{option.name} is secret, so it has no flag: set {variable}.") from None
            raise
        except TriageError as error:
            click.echo(f"Error: {sanitize_for_terminal(str(error))}", err=True)
            ctx.exit(error.exit_code)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="sweny")
def main() -> None:
    """Sweeps production errors, files one ticket for each new bug and opens a PR with a proven fix."""
