"""Collects the evidence for `cases.blockers` from memory and the settings. It makes no request."""

from triage.agent.options import MAX_DAILY_COST
from triage.cases.blockers import Blocker, BlockerEvidence, find_blocker
from triage.domain import general_options
from triage.domain.clock import now
from triage.domain.tickets import SEVERITIES
from triage.features.tickets.case_sync import get_ticket_actions
from triage.memory.schema import FixLimits, IndexedTicket
from triage.memory.ticket_index import resolve_original
from triage.runtime.context import RunContext

_REQUESTED_FIX_PRIORITY = -1


def get_blocker(ticket: str, run: RunContext) -> Blocker | None:
    return get_blockers([ticket], run).get(ticket)


def get_blockers(tickets: list[str], run: RunContext) -> dict[str, Blocker]:
    """Return the blocker of each of `tickets` that has one."""
    index = run.ticket_index.stored
    timestamp = now()
    # A command that only reads has no model, which is no evidence that sweeps have none.
    limits = index.fix_limits or get_fix_limits(run).model_copy(update={"writes_fixes": True})
    open_prs = list_open_prs(run)
    if len(open_prs) < limits.max_open_prs:  # the code host may have bot PRs that no case records
        open_prs = index.blocking_prs or open_prs
    fix_queue = [ticket for ticket in list_pending_fixes(run) if get_ticket_actions(ticket, run) & {"fix", "open_pr"}]
    blockers = {}
    for ticket in tickets:
        original = resolve_original(ticket, index.tickets, timestamp)
        evidence = BlockerEvidence(
            index.tickets[ticket],
            timestamp,
            limits,
            original="" if original == ticket else original,
            open_prs=tuple(open_prs),
            spent_today_usd=run.ticket_index.memory.document.spending.get(timestamp.date(), 0.0),
            fixes_ahead=tuple(fix_queue[: fix_queue.index(ticket)]) if ticket in fix_queue else (),
        )
        if blocker := find_blocker(evidence):
            blockers[ticket] = blocker
    return blockers


def get_fix_limits(run: RunContext) -> FixLimits:
    return FixLimits(
        writes_fixes=run.writes_fixes,
        max_open_prs=run.settings[general_options.MAX_OPEN_PRS],
        max_daily_cost_usd=run.settings[MAX_DAILY_COST],
    )


def list_open_prs(run: RunContext) -> list[str]:
    """Return the ids of the open PRs that count towards `max-open-prs`."""
    fixes = [case.fix for case in run.ticket_index.cases.values() if case.stage == "in_review"]
    return [fix.pull_request_id for fix in fixes if fix.branch]


def list_pending_fixes(run: RunContext) -> list[str]:
    """Return the open tickets whose fix is not written or has no PR yet, in the order in which sweeps take them."""
    tickets = run.ticket_index.entries
    stages = {ticket: case.stage for ticket, case in run.ticket_index.cases.items() if tickets[ticket].state == "open"}
    pending = [ticket for ticket, stage in stages.items() if stage in ("fix_owed", "pushed")]
    return sorted(pending, key=lambda ticket: (stages[ticket] != "pushed", get_fix_priority(tickets[ticket])))


def get_fix_priority(indexed_ticket: IndexedTicket) -> tuple[int, int]:
    """Return a sort key: fixes that a user requested first, then by severity and event count."""
    if indexed_ticket.case and indexed_ticket.case.fix.is_requested:
        return _REQUESTED_FIX_PRIORITY, 0
    event_count = indexed_ticket.case.baseline_count if indexed_ticket.case else 0
    return SEVERITIES.index(indexed_ticket.severity or "medium"), -event_count
