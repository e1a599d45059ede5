"""`sweny report`: shows the tickets, fixes, pending work and cost of a period."""

import os
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from triage import agent
from triage.cli.flags import with_options
from triage.cli.memory import MEMORY_OPTIONS
from triage.domain import general_options
from triage.domain.clock import now
from triage.domain.messages import Link, Message
from triage.domain.options import Settings, parse_duration
from triage.domain.text import to_safe_json
from triage.errors import ConfigError, TriageError
from triage.settings import load_settings
from triage.skills import sources
lazy from triage.cli.read_only_run import open_read_only_run
lazy from triage.features.tickets.blocker_evidence import get_blockers
lazy from triage.report import summary, terminal
lazy from triage.report.known_tickets import get_titles
lazy from triage.report.overview import MAX_LISTED_TICKETS, OverviewView
lazy from triage.report.period_metrics import MAX_REPORT_PERIOD, compute_metrics
lazy from triage.runtime.context import RunContext

DEFAULT_PERIOD = "7d"
_SOURCE_OPTIONS = [option for skill in sources.SKILLS for option in skill.options]
_UNUSED_OPTIONS = (general_options.SOURCES, *_SOURCE_OPTIONS, *agent.OPTIONS)


@click.command()
@click.option("--since", default=DEFAULT_PERIOD, show_default=True, metavar="DURATION", help="How far back to count.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@click.option("--notify", is_flag=True, help="Also send it to each configured notifier, such as Slack.")
@with_options(*MEMORY_OPTIONS, general_options.ALLOW_PUBLIC)
def report(since: str, as_json: bool, notify: bool, **flags: Any) -> None:
    """Show what was filed, fixed and confirmed, what is pending, and what it cost.

    It reads memory and the tracker, and makes no model request. Add --memory git to read a job's memory from a clone.
    """
    _, succeeded = show_overview(load_settings(flags), since, as_json=as_json, notify=notify)
    sys.exit(0 if succeeded else 1)


def show_overview(
    settings: Settings, since: str, *, as_json: bool = False, notify: bool = False
) -> tuple[OverviewView, bool]:
    """Print the report and append it to the job summary. Return the report, and True if no error was logged."""

    period = _parse_period(since)
    with open_read_only_run(
        settings, _UNUSED_OPTIONS if notify else (*_UNUSED_OPTIONS, general_options.NOTIFIERS)
    ) as run:
        text = _load_overview(period, run)
        if as_json:
            click.echo(to_safe_json(text.as_json(), 2))
        else:
            terminal.show_page(text.build_page(), sys.stdout)
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(path).open("a") as file:
                file.write(summary.render_page(text.build_page()))
        if notify:
            _send_report(text.build_message(), run)
    return text, not run.log.errors


def _parse_period(since: str) -> timedelta:

    try:
        period = parse_duration(since)
    except ValueError as error:
        raise ConfigError(f"The report's period is {since!r}: {error}.") from None
    if not timedelta(0) < period <= MAX_REPORT_PERIOD:
        raise ConfigError(
            f"The report's period is {since}: memory keeps {MAX_REPORT_PERIOD.days} days, so give 1h to 90d."
        )
    return period


def _load_overview(period: timedelta, run: RunContext) -> OverviewView:

    ticket_index = run.ticket_index
    ticket_index.memory.load()
    if ticket_index.memory.failure:
        raise TriageError(f"There is no report without memory. {ticket_index.memory.failure}")
    ticket_index.refresh()
    end = now()
    # Fetch the titles before computing the metrics, because only a fetch reveals that a ticket was deleted.
    visible_tickets = compute_metrics(ticket_index, end - period, end).pending_tickets[:MAX_LISTED_TICKETS]
    titles = get_titles(visible_tickets, run, may_fetch=True)
    metrics = compute_metrics(ticket_index, end - period, end)
    return OverviewView(metrics, ticket_index.entries, titles, get_blockers(metrics.pending_tickets, run))


def _send_report(message: Message, run: RunContext) -> None:
    if not run.notifiers:
        run.log.log_warning(
            "No notifier is configured, so the report was not sent: set one, such as SLACK_WEBHOOK_URL."
        )
    if run.job_url:
        message = replace(message, links=(Link("Full report", run.job_url),))
    for name, notifier in run.notifiers.items():
        try:
            notifier.send(message)
        except TriageError as error:
            run.log.log_error(f"The notifier {name} failed. {error}")
