"""Fetches the state of the tickets that match a sweep's groups, so that classification needs no request."""

from collections import defaultdict
from collections.abc import Sequence

from triage.cases.policy import get_fix_time
from triage.domain.events import Group
from triage.errors import ServiceError
from triage.features.tickets import case_sync
from triage.features.tickets.case_sync import get_ticket_actions
from triage.runtime.context import RunContext

_MAX_TICKET_SYNCS_PER_SWEEP = 20


def sync_matching_tickets(groups: Sequence[Group], run: RunContext) -> None:
    """Sync the tickets that this sweep may write to. The errors of a deleted ticket become unknown again."""
    ticket_index = run.ticket_index
    by_ticket = defaultdict(list)
    for group in groups:
        if ticket := ticket_index.find_by_group(group):
            by_ticket[ticket].append(group)
    reopening = []
    others = []
    for ticket, ticket_groups in by_ticket.items():
        actions = get_ticket_actions(ticket, run, ticket_groups)
        if "reopen" in actions or get_fix_time(ticket_index.entries[ticket]):
            reopening.append(ticket)
        elif actions & {"plus_one", "investigate"} or not ticket_index.entries[ticket].url:
            others.append(ticket)
    reopening.sort(key=lambda ticket: "reopen" not in get_ticket_actions(ticket, run, by_ticket[ticket]))
    for ticket in (reopening + others)[:_MAX_TICKET_SYNCS_PER_SWEEP]:
        _sync_ticket(ticket, by_ticket[ticket], run)


def _sync_ticket(ticket: str, groups: Sequence[Group], run: RunContext) -> None:
    write_actions = {"plus_one", "reopen", "report_back", "report_old_release", "investigate"}
    try:
        case_sync.update_fix(ticket, run, groups)
    except ServiceError as error:
        run.log.log_error(f"The fix for {ticket} could not be checked. {error}")
    case_sync.update_release(ticket, groups, run)
    if get_ticket_actions(ticket, run, groups) & write_actions or not run.ticket_index.entries[ticket].url:
        run.ticket_index.fetch_ticket(ticket)
        case_sync.update_release(ticket, groups, run)  # only the fetch may have shown that a fix closed it
