"""Records a `/sweny fix` in memory: its effect on the case, and the state of its guidance."""

from datetime import datetime

from triage.cases import transitions
from triage.cases.policy import is_ignored
from triage.domain.claims import InsufficientEvidence
from triage.domain.clock import now
from triage.features.commands.guidance_claim import (
    GuidanceApplied,
    GuidanceEvidence,
    GuidancePending,
    check_guidance_applied,
)
from triage.memory.schema import Case, GuidanceState, IndexedTicket, StoredCommand
from triage.memory.ticket_index import TicketIndex


def accept_fix_command(
    ticket_index: TicketIndex, ticket: str, key: str, guidance_state: GuidanceState, revision: str | None
) -> None:
    """Accept a `/sweny fix` once. `revision` is the id of its comment, if that can be forwarded to an open PR."""
    timestamp = now()

    def accept_command(indexed_ticket: IndexedTicket) -> None:
        command = indexed_ticket.commands.get(key)
        if command is None or command.state != "new":
            return
        command.state = "taken"
        command.guidance_state = guidance_state
        if indexed_ticket.case and indexed_ticket.case.stage == "in_review":
            if revision and indexed_ticket.case.fix.branch:
                indexed_ticket.case.fix.ticket_requests.append(revision)
                indexed_ticket.case.forwarded_requests.append(revision)
                command.revises = True
            elif guidance_state == "pending":
                command.guidance_state = "unusable"
        elif indexed_ticket.state == "open":
            indexed_ticket.case = indexed_ticket.case or Case()
            transitions.record_fix_request(indexed_ticket.case, timestamp)

    ticket_index.change_ticket(ticket, accept_command)


def check_guidance(
    indexed_ticket: IndexedTicket, command: StoredCommand, timestamp: datetime
) -> GuidanceApplied | InsufficientEvidence:
    """Check the guidance of a taken command. One that `revises` is tracked on the PR instead."""
    is_active = indexed_ticket.state == "open" and not is_ignored(indexed_ticket, timestamp)
    stage = indexed_ticket.case.stage if indexed_ticket.case and is_active else None
    return check_guidance_applied(GuidanceEvidence("none" if command.revises else command.guidance_state, stage))


def requeue_pending_guidance(ticket_index: TicketIndex, ticket: str) -> None:
    """Requeue each command whose guidance arrived too late for the running fix attempt."""
    timestamp = now()

    def requeue(indexed_ticket: IndexedTicket) -> None:
        for command in indexed_ticket.commands.values():
            if command.state == "taken" and isinstance(
                check_guidance(indexed_ticket, command, timestamp), GuidancePending
            ):
                command.state = "new"

    ticket_index.change_ticket(ticket, requeue)


def record_guidance_state(ticket_index: TicketIndex, ticket: str, key: str, state: GuidanceState) -> None:
    ticket_index.change_command(ticket, key, lambda command: setattr(command, "guidance_state", state))
