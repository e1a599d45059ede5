"""`sweny scan`: the error groups in log files, with no model and no credentials."""

import atexit
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
lazy from rich import box
lazy from rich.console import Console
lazy from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn
lazy from rich.table import Table
lazy from rich.text import Text

from triage.cli.flags import with_options
from triage.domain import general_options
from triage.domain.clock import Deadline
from triage.domain.events import Group, SourceResult
from triage.domain.text import format_histogram, pluralize, sanitize_for_terminal, to_safe_json, to_single_line
from triage.logs import scan_files
from triage.redact import Redactor
from triage.settings import build_query, collect_secret_values, load_settings, may_have_secrets
lazy from triage.git.command import Git, GitError

OPTIONS = (
    general_options.FOCUS,
    general_options.TIME_RANGE,
    general_options.SERVICE_FILTER,
    general_options.ENVIRONMENT,
    general_options.IGNORE,
    general_options.REDACT,
    general_options.SERVICE_MAP,
)
MIN_BYTES_FOR_PROGRESS = 20 << 20
MAX_ROWS = 100
HISTOGRAM_WIDTH = 12
GIT_TIMEOUT_SECONDS = 30


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document instead of a table.")
@click.option("--members", is_flag=True, help="List the first line number of each event.")
@with_options(*OPTIONS)
def scan(files: tuple[str, ...], as_json: bool, members: bool, **flags: Any) -> None:
    """Show the error groups in log files. The format is detected; - is standard input."""
    atexit.register(gc.freeze)  # skips garbage collection at exit, which takes 10% of a short scan
    settings = load_settings(flags, OPTIONS)
    query = build_query(settings, use_time_range=settings.is_set(general_options.TIME_RANGE))
    query = replace(query, repository_files=_list_repository_files)
    redact = Redactor(
        collect_secret_values(settings) if may_have_secrets() else (), settings.get(general_options.REDACT) or ()
    )
    with _show_progress(files) as progress:
        source_result = scan_files(files, query, redact, record_members=members, max_samples=0, progress=progress)
    if as_json:
        groups = [_serialize_group(group, members) for group in source_result.groups]
        click.echo(to_safe_json({"lines": source_result.lines, "events": source_result.events, "groups": groups}, 2))
    elif source_result.groups or not source_result.problems:
        _print_result(source_result)
    for message in (*source_result.notes, *(f"Error: {problem}" for problem in source_result.problems)):
        click.echo(sanitize_for_terminal(message), err=True)
    if source_result.problems:
        sys.exit(1)


def _list_repository_files() -> list[str]:
    """Return the files of the current git repository, or an empty list outside one."""

    try:
        return (
            Git(Path(), Deadline(GIT_TIMEOUT_SECONDS), Redactor())
            .with_user_config()
            .run_and_split("ls-files", "-z", "--full-name", ":/")
        )
    except GitError:
        return []


@contextmanager
def _show_progress(files: tuple[str, ...]) -> Iterator[Callable[[int], None] | None]:
    sizes = [Path(name).stat().st_size for name in files if name != "-" and Path(name).is_file()]
    total = sum(sizes) if len(sizes) == len(files) else None
    if not sys.stderr.isatty() or (total is not None and total < MIN_BYTES_FOR_PROGRESS):
        yield None
        return

    columns = BarColumn(), DownloadColumn(), TransferSpeedColumn()
    with Progress("Reading", *columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total)
        yield lambda size: bar.advance(task, size)


def _serialize_group(group: Group, members: bool) -> dict[str, Any]:
    frame = group.stack.frame if group.stack else None
    return {
        "fingerprint": group.fingerprint,
        "title": group.title,
        "count": group.count,
        "level": group.level,
        "service": group.service,
        "exception_type": (group.stack.exception_type or None) if group.stack else None,
        "frame": {"file": frame.file, "line": frame.line, "function": frame.function} if frame else None,
        "first_seen": group.first_seen.isoformat() if group.first_seen else None,
        "last_seen": group.last_seen.isoformat() if group.last_seen else None,
    } | ({"members": group.members} if members else {})


def _print_result(source_result: SourceResult) -> None:
    if source_result.groups:
        _print_table(source_result.groups[:MAX_ROWS])
    summary = f"{pluralize(source_result.events, 'event')} in {pluralize(len(source_result.groups), 'group')}"
    click.echo(f"{summary}, from {pluralize(source_result.lines, 'line')}.")
    if len(source_result.groups) > MAX_ROWS:
        click.echo(f"The table shows the largest {MAX_ROWS}; --json lists all.")


def _print_table(groups: list[Group]) -> None:

    times = [start for group in groups for start in group.timeline]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("Count", justify="right", no_wrap=True)
    if times:
        table.add_column("Over time", style="cyan", no_wrap=True, min_width=HISTOGRAM_WIDTH)
    table.add_column("Error", overflow="fold")
    table.add_column("Fingerprint", style="dim", no_wrap=True, min_width=16)
    span = min(times, default=0), max(times, default=0)
    width = min(HISTOGRAM_WIDTH, (span[1] - span[0]) // 60 + 1)  # bars narrower than a minute would leave false gaps
    for group in groups:
        error = Text.assemble(
            (sanitize_for_terminal(group.title), "bold"), *((f"\n{line}", "dim") for line in _format_details(group))
        )
        bars = [format_histogram(group.timeline, *span, width)] if times else []
        table.add_row(f"{group.count:,}", *bars, error, group.fingerprint)
    with (console := Console(width=None if sys.stdout.isatty() else 160)).capture() as captured:
        console.print(table)
    click.echo(captured.get())


def _format_details(group: Group) -> Iterator[str]:
    frame = group.stack.frame if group.stack else None
    location = (f"{frame.file}:{frame.line}" if frame.line else frame.file) if frame else None
    parts = [group.service, None if group.level == "error" else group.level, location]
    if any(parts):
        yield sanitize_for_terminal(to_single_line("  ".join(filter(None, parts)), 200))
    if group.members:
        yield "lines " + ", ".join(map(str, group.members))
