"""Turns option declarations into click flags."""

from collections.abc import Callable
from typing import Any

import click

from triage.domain import general_options
from triage.domain.options import Option, parse_bool, parse_lines, parse_patterns
from triage.settings import OPTION_ALIASES, group_options_by_section, list_all_options


class RunCommand(click.Command):
    """A command whose help groups the flags under section headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {}  # each flag's line of help, by the name of its variable
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                records[param.name] = record
        sections = {}
        for title, options in group_options_by_section().items():
            variables = [option.name.replace("-", "_") for option in options]
            sections[title] = [records.pop(variable) for variable in variables if variable in records]
        for title, rows in {"Options": list(records.values()), **sections}.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def with_options[F: Callable[..., Any]](*options: Option[Any]) -> Callable[[F], F]:
    """Return a decorator that adds `options` as flags. An omitted flag is empty, so the environment and `.sweny.yml`
    apply.
    """

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = _build_flag(option)(command)
        return command

    return decorate


def with_run_options[F: Callable[..., Any]](*excluded: Option[Any]) -> Callable[[F], F]:
    """Return a decorator that adds every option except `excluded` and the secrets.

    Other processes could read a secret from the command line.
    """
    return with_options(
        *(option for option in list_all_options() if option.trust != "secret" and option not in excluded)
    )


def _build_flag[F: Callable[..., Any]](option: Option[Any]) -> Callable[[F], F]:
    name = option.name
    variable = option.name.replace("-", "_")
    default_suffix = "" if option.default in (None, False) else f"  [default: {str(option.default).lower()}]"
    shared_kwargs: dict[str, Any] = {
        "help": option.help + default_suffix,
        "hidden": option in general_options.RETIRED_OPTIONS,
    }
    if option.parse is parse_bool:
        return click.option(f"--{name}/--no-{name}", variable, default=None, **shared_kwargs)
    names = [f"--{name}"]
    names += [f"--{alias}" for alias, canonical_name in OPTION_ALIASES.items() if canonical_name == name]
    repeatable = option.parse in (parse_lines, parse_patterns) or option in (
        general_options.RULES,
        general_options.CONTEXT,
    )
    return click.option(*names, variable, multiple=repeatable, metavar="VALUE", **shared_kwargs)
