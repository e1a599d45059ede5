"""`sweny memory`: shows and removes what is stored for a fingerprint."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

import click

from triage.cli.flags import with_options
from triage.domain import general_options
from triage.domain.run_log import RunLog
from triage.domain.text import pluralize, sanitize_for_terminal, to_safe_json
from triage.errors import ConfigError, TriageError
from triage.settings import load_settings
from triage.skills import trackers
lazy from triage.memory.stores import MEMORY_REF
lazy from triage.memory.ticket_index import TicketIndex
lazy from triage.outputs.requests import CommentRequest, WriteResult
lazy from triage.report import memory_entries
lazy from triage.report.memory_entries import MemoryEntry, list_entries
lazy from triage.startup import Startup

MEMORY_OPTIONS = dict.fromkeys(
    (
        *(
            general_options.MEMORY,
            general_options.TRACKER,
            general_options.REPOSITORY,
            general_options.OUTPUT_DIR,
            general_options.WORKING_DIRECTORY,
        ),
        *(option for skill in trackers.SKILLS for option in skill.options if option.trust == "guarded"),
    )
)
_UNLINKED_COMMENT = "These errors are no longer counted as this ticket, and will be investigated again."


@click.group()
def memory() -> None:
    """Show or undo what is known about an error. Add --memory git to use the Action's memory from a clone."""


@memory.command()
@click.argument("subjects", nargs=-1, metavar="[FINGERPRINT|TICKET]...")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@with_options(*MEMORY_OPTIONS)
def show(subjects: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Show what each fingerprint is matched to, and why. With no argument, show all of them."""
    with _open_ticket_index(flags, writable=False) as (_, ticket_index):
        entries = _find_entries(subjects, ticket_index)
    if as_json:
        click.echo(to_safe_json(list(map(asdict, entries)), 2))
        return
    for memory_entry in entries:
        click.echo(
            sanitize_for_terminal(
                f"{memory_entry.fingerprint}  {memory_entry.verdict:<9} {memory_entry.why}  {memory_entry.url}".rstrip()
            )
        )
    if not entries:
        click.echo(_describe_no_match(subjects, ticket_index))


@memory.command()
@click.argument("subjects", nargs=-1, required=True, metavar="FINGERPRINT|TICKET...")
@with_options(*MEMORY_OPTIONS)
def forget(subjects: tuple[str, ...], **flags: Any) -> None:
    """Undo a verdict or a match, so that the next sweep investigates the error again.

    A TICKET selects all of its fingerprints. If they are linked to it, it gets a comment that unlinks them.
    """

    with _open_ticket_index(flags, writable=True) as (startup, ticket_index):
        entries = _find_entries(subjects, ticket_index)
        if not entries:
            raise ConfigError(_describe_no_match(subjects, ticket_index))
        keys = {memory_entry.fingerprint for memory_entry in entries}
        _unlink_fingerprints(entries, ticket_index, startup)
        memory_entries.delete_entries(ticket_index, keys)
        if not ticket_index.memory.save():
            raise TriageError(
                f"Memory at {ticket_index.memory.location} could not be saved, so its verdicts were not removed."
            )
        click.echo(f"Forgot {pluralize(len(keys), 'fingerprint')}.")
        for ticket in dict.fromkeys(memory_entry.verdict for memory_entry in entries):
            if (indexed_ticket := ticket_index.entries.get(ticket)) and indexed_ticket.keys:
                click.echo(
                    f"{ticket} still has {len(indexed_ticket.keys)} more: name the ticket itself to forget those too."
                )


@contextmanager
def _open_ticket_index(flags: dict[str, Any], *, writable: bool) -> Iterator[tuple[Startup, TicketIndex]]:

    def print_warnings() -> None:
        for message in run_log.warnings:
            click.echo(sanitize_for_terminal(f"Warning: {message}"), err=True)

    run_log = RunLog()
    with ExitStack() as cleanup:
        cleanup.callback(print_warnings)
        startup = Startup(load_settings(flags), run_log, cleanup)
        ticket_index = startup.open_ticket_index(writable=writable)
        ticket_index.refresh()
        yield startup, ticket_index


def _find_entries(subjects: Sequence[str], ticket_index: TicketIndex) -> list[MemoryEntry]:

    selected_ids = set()
    for subject in map(str.strip, subjects):
        ticket = None if re.fullmatch("[0-9a-fA-F]{16}", subject) else ticket_index.fetch_ticket(subject)
        selected_ids.add(ticket.id if ticket else subject.lower())
    return [
        memory_entry
        for memory_entry in list_entries(ticket_index)
        if not selected_ids or selected_ids & {memory_entry.fingerprint, memory_entry.verdict}
    ]


def _unlink_fingerprints(entries: Sequence[MemoryEntry], ticket_index: TicketIndex, startup: Startup) -> None:

    linked_keys = defaultdict(list)
    for memory_entry in entries:
        indexed_ticket = ticket_index.entries.get(memory_entry.verdict)
        if indexed_ticket and indexed_ticket.state != "deleted" and memory_entry.fingerprint in indexed_ticket.keys:
            linked_keys[memory_entry.verdict].append(memory_entry.fingerprint)
    requests = [
        CommentRequest(ticket, _UNLINKED_COMMENT, tuple(keys), unlink=True) for ticket, keys in linked_keys.items()
    ]
    with startup.build_ticket_writer(ticket_index, staged=False).open_session(requests) as write:
        for request in requests:
            write(request, WriteResult("forget", request.type))


def _describe_no_match(subjects: Sequence[str], ticket_index: TicketIndex) -> str:

    hint = "" if ticket_index.memory.location == MEMORY_REF else " For the Action's memory, add --memory git."
    subject_text = f" about {', '.join(subjects)}" if subjects else ""
    return sanitize_for_terminal(
        f"Nothing is known{subject_text} in the tracker or in {ticket_index.memory.location}.{hint}"
    )
