"""Runs the lifecycle of a bug: filed, seen again, fixed by a commit, and confirmed.

The sweeps are real. Only the clock is set back, because a confirmation requires an error-free day.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import click

from triage.demo import shop
from triage.demo.history import DatedCommit
from triage.domain import general_options
from triage.domain.clock import now, rewind_clock, to_iso
from triage.domain.options import Settings
from triage.domain.text import sanitize_for_terminal
from triage.errors import TriageError
from triage.memory.markers import split_footer
from triage.report import outline
from triage.report.record import Report
from triage.run import run_and_report, run_workflow
from triage.skills.trackers.local import LocalTracker
from triage.skills.trackers.local.records import RecordDirectory

_FIRST_SWEEP_AGE = timedelta(hours=32)
_SECOND_SWEEP_AGE = timedelta(hours=26)


def set_up(directory: Path) -> None:
    with rewind_clock(_FIRST_SWEEP_AGE):
        shop.build_repository(directory)


def run_scenario(settings: Settings) -> str | None:
    """Run the scenario in the current directory. Return the ticket used, or None if no ticket has a prepared fix."""
    record_directory = RecordDirectory(Path(settings[general_options.OUTPUT_DIR]).absolute() / "issues", "LOCAL-")
    with _enter_phase("Filed: the first sweep, 32 hours ago", _FIRST_SWEEP_AGE):
        first_report = run_and_report(settings)
        if first_report.exit_code:
            sys.exit(first_report.exit_code)
    selected_bug = _choose_bug(first_report)
    if selected_bug is None:
        return None
    ticket, fix = selected_bug
    with _enter_phase("Repeated: a sweep six hours later", _SECOND_SWEEP_AGE):
        shop.simulate_traffic(Path(), _FIRST_SWEEP_AGE - _SECOND_SWEEP_AGE)
        _run_sweep(settings, ticket, record_directory)
    with _enter_phase(f"Fixed: the shop's team commits, and closes {ticket}", _SECOND_SWEEP_AGE):
        commit = shop.commit_fix(Path(), fix)
        record = record_directory.find_record(ticket)
        assert record
        record.save({"state": "fixed", "closed": to_iso(now()), "fix_commit": commit})
        click.echo(f"{commit[:7]} {fix.subject}")
    with _enter_phase("Confirmed: a sweep after a day on the fixed code", timedelta(0)):
        shop.simulate_traffic(Path(), _SECOND_SWEEP_AGE)
        _run_sweep(settings, ticket, record_directory)
    return ticket


def print_heading(title: str) -> None:
    click.secho(f"\n━━ {title} ━━", bold=True)


@contextmanager
def _enter_phase(title: str, ago: timedelta) -> Iterator[None]:
    print_heading(title)
    with rewind_clock(ago):
        yield


def _choose_bug(first_report: Report) -> tuple[str, DatedCommit] | None:
    """Return a filed ticket and its prepared fix. Skip tickets with a PR, which are left for the user to review."""
    fixes = shop.load_fixes()
    in_review = {
        write_result.notification_ticket for write_result in first_report.receipts if write_result.type == "pr"
    }
    for classified_group in first_report.groups or ():
        group = classified_group["group"]
        frames = group["stack"]["frames"] if group["stack"] else []
        fix = next((fixes[frame["function"]] for frame in frames if frame["function"] in fixes), None)
        for write_result in first_report.receipts:
            matches_group = write_result.succeeded and write_result.matches_finding(group["fingerprints"], "")
            if fix and matches_group and write_result.identifier not in in_review:
                return write_result.identifier, fix
    return None


def _run_sweep(settings: Settings, ticket: str, record_directory: RecordDirectory) -> None:
    """Run a sweep, and print only its outcome and its new comments on `ticket`."""
    tracker = LocalTracker(record_directory)
    previous_comment_count = len(tracker.list_comments(ticket))
    report = run_workflow(settings)
    if report.failures:
        raise TriageError(report.redact(" ".join(report.failures)))
    click.echo(f"{outline.format_headline(report)} {outline.format_footer(report)}")
    for comment in tracker.list_comments(ticket)[previous_comment_count:]:
        text, _ = split_footer(comment.body)
        click.echo(f"On {ticket}:")
        for line in filter(None, sanitize_for_terminal(text).splitlines()):
            click.echo(click.wrap_text(line, initial_indent="│ ", subsequent_indent="│ "))
