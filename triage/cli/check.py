"""`sweny check`: reports the problems that would stop a run, with a hint for each."""

import os
import sys
from collections import Counter
from typing import Any

import click

from triage.cli.flags import RunCommand, with_run_options
from triage.cli.probe_result import ProbeResult
from triage.domain import general_options
from triage.domain.text import pluralize, sanitize_for_terminal, to_safe_json
from triage.settings import load_settings
lazy from triage.cli.probes import run_all_probes

_STATUS_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "untried": "blue"}
_INDENT = " " * 11  # aligns continuation lines with the text after the status


@click.command(cls=RunCommand)
@click.option("--fixes", is_flag=True, help="Also run each project's setup and suite in the sandbox.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as one JSON document.")
@with_run_options(general_options.VERBOSE)
def check(fixes: bool, as_json: bool, **flags: Any) -> None:
    """Probe each credential and permission that `sweny triage` would use with these options.

    Nothing is written or sent to the team. The model gets one request of a few tokens.
    """
    settings = load_settings(flags)

    results = run_all_probes(settings, fixes=fixes)
    failed = any(result.status == "failed" for result in results)
    if as_json:
        checks = [vars(result) for result in results]
        click.echo(to_safe_json({"status": "failed" if failed else "success", "checks": checks}, 2))
    else:
        _print_results(results)
        click.echo(f"\n{_summarize_results(results)}")
    sys.exit(1 if failed else 0)


def _print_results(results: list[ProbeResult]) -> None:
    colour = False if os.environ.get("NO_COLOR") else None
    for subject in dict.fromkeys(result.subject for result in results):
        click.secho(sanitize_for_terminal(subject), bold=True, color=colour)
        for result in results:
            if result.subject == subject:
                status = click.style(f"{result.status:7}", fg=_STATUS_COLOURS[result.status])
                text = sanitize_for_terminal(f"{result.what}: {result.detail}").replace("\n", f"\n{_INDENT}")
                click.echo(f"  {status}  {text}", color=colour)


def _summarize_results(results: list[ProbeResult]) -> str:
    counts = Counter(result.status for result in results)
    total = pluralize(len(results) - counts["untried"], "check")
    if counts["failed"]:
        return f"{counts['failed']} of {total} failed."
    if counts["untried"]:
        return f"None of {total} failed. Setup and tests were skipped: run `sweny check --fixes`."
    if counts["warning"]:
        return f"None of {total} failed, with {pluralize(counts['warning'], 'warning')}."
    return f"Ready: {total}, and none failed."
