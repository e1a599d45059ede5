"""Loads display data for tickets filed by previous runs. Memory stores no text, so titles come from the tracker."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from triage.cases.policy import is_ignored
from triage.domain.clock import now
from triage.domain.protocols import TitleLister
from triage.domain.text import to_single_line
from triage.errors import TriageError
from triage.report.record import KnownTicket, Report
from triage.runtime.context import RunContext

_MAX_FETCHES = 10
_MAX_TITLE_CHARACTERS = 200


def load_known_tickets(report: Report, run: RunContext) -> dict[str, KnownTicket]:
    """Return the tickets that the findings in `report` duplicate, by ID."""
    indexed_tickets = run.ticket_index.entries
    ticket_ids = [finding.duplicate_of for finding in report.findings if finding.duplicate_of]
    ticket_ids = [ticket_id for ticket_id in ticket_ids if ticket_id in indexed_tickets]
    # An idle sweep minimizes API calls, and a failed run makes no more.
    is_busy = bool(report.receipts or report.usage.requests)
    titles = get_titles(ticket_ids, run, may_fetch=is_busy and not report.failures)
    untitled = [
        ticket_id for ticket_id in ticket_ids if ticket_id not in titles and indexed_tickets[ticket_id].state == "open"
    ]
    if untitled and "GITHUB_STEP_SUMMARY" in run.env and not report.failures:
        titles |= _fetch_summary_titles(untitled, run)
    tickets = {}
    for ticket_id in ticket_ids:
        indexed_ticket = indexed_tickets[ticket_id]
        is_open = indexed_ticket.state == "open" and not is_ignored(indexed_ticket, now())
        tickets[ticket_id] = KnownTicket(titles.get(ticket_id), is_open, indexed_ticket.incident)
    return tickets


def get_titles(tickets: Sequence[str], run: RunContext, *, may_fetch: bool) -> dict[str, str]:
    """Return the cached titles of `tickets`. If `may_fetch` is true, first fetch up to `_MAX_FETCHES` missing ones."""
    cached_titles = run.ticket_index.titles
    if may_fetch:
        with suppress(TriageError):  # titles are optional
            for ticket in [ticket for ticket in tickets if ticket not in cached_titles][:_MAX_FETCHES]:
                run.ticket_index.fetch_ticket(ticket)
    return _format_titles(tickets, cached_titles, run)


def _fetch_summary_titles(tickets: Sequence[str], run: RunContext) -> dict[str, str]:
    """Fetch titles for the job summary. Most sweeps are viewed there, so even an idle sweep makes this call."""
    tracker = run.ticket_index.tracker
    if not isinstance(tracker, TitleLister):
        return get_titles(tickets, run, may_fetch=True)  # not a code host, whose rate limit all jobs share
    try:
        return _format_titles(tickets, tracker.get_open_titles(), run)
    except TriageError:
        return {}


def _format_titles(tickets: Sequence[str], titles: Mapping[str, str], run: RunContext) -> dict[str, str]:
    return {
        ticket: to_single_line(run.redact(titles[ticket]), _MAX_TITLE_CHARACTERS)
        for ticket in tickets
        if ticket in titles
    }
