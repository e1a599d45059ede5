"""`sweny why`: explains how an error was handled."""

import sys
from pathlib import Path
from typing import Any

import click

from triage.cli.flags import RunCommand, with_options
from triage.cli.memory import MEMORY_OPTIONS
from triage.cli.scan import OPTIONS as SCAN_OPTIONS
from triage.domain import general_options
from triage.errors import ConfigError
from triage.settings import load_settings
from triage.skills import notifiers, sources
lazy from triage.cli.read_only_run import open_read_only_run
lazy from triage.report import terminal
lazy from triage.report.why.page import build_explanation_page

_MAX_CHARACTERS = 20_000
_SOURCE_OPTIONS = [option for skill in sources.SKILLS for option in skill.options if option.trust != "secret"]
_OPTIONS = dict.fromkeys((general_options.SOURCES, *SCAN_OPTIONS, *MEMORY_OPTIONS, *_SOURCE_OPTIONS))
_UNUSED_OPTIONS = (general_options.NOTIFIERS, *(option for skill in notifiers.SKILLS for option in skill.options))


@click.command(cls=RunCommand)
@click.argument("words", nargs=-1, required=True, metavar="ERROR...")
@with_options(*_OPTIONS)
def why(words: tuple[str, ...], **flags: Any) -> None:
    """Explain how an error was handled: its fingerprint's components, its history and its pending actions.

    ERROR is a fingerprint or its prefix, a ticket, or search terms from the error. Use the same settings as your
    sweeps, and add --memory git to read a job's memory from a clone. It writes nothing and makes no model request.
    """

    text = " ".join(words).strip()
    if not text or len(text) > _MAX_CHARACTERS:
        raise ConfigError(f"Give a fingerprint, a ticket, or 1 to {_MAX_CHARACTERS:,} characters of the error.")
    settings = load_settings(flags)
    for name in settings.get(general_options.LOG_FILE) or ():
        if name == "-" or Path(name).is_fifo():
            raise ConfigError("sweny why reads a log more than once, so it needs a file: save the log first.")
    with open_read_only_run(settings, _UNUSED_OPTIONS) as run:
        if general_options.is_preview(settings):
            run.log.log_warning(
                "These settings have stage or dry-run on, so their sweeps only preview, and file nothing."
            )
        terminal.show_page(build_explanation_page(text, run), sys.stdout)
    sys.exit(1 if run.log.errors else 0)
