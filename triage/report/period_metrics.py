"""Computes the metrics of a period from memory: completed work, latency, pending work and cost."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from statistics import median

from triage.cases.policy import is_ignored
from triage.domain.tickets import SEVERITIES
from triage.memory import checkpoints
from triage.memory.schema import DeferReason, IndexedTicket, MemoryDocument, Stage
from triage.memory.ticket_index import TicketIndex

MAX_REPORT_PERIOD = timedelta(days=90)  # how long memory retains daily spending
_FINAL_STAGES: tuple[Stage, ...] = ("confirmed", "unconfirmed")

TicketTimes = Mapping[str, datetime]  # ticket ID -> time of an event


@dataclass(frozen=True)
class DailyMetrics:
    date: date
    tickets_filed: int
    cost_usd: float


@dataclass(frozen=True)
class PeriodMetrics:
    """The metrics of a period. Each `TicketTimes` field contains the tickets that had that event in the period."""

    start: datetime
    end: datetime
    last_read: datetime | None  # the time up to which sweeps have read their sources
    has_no_data: bool  # the latest read showed no logs at all
    filed: TicketTimes
    proposed: TicketTimes  # sweny opened a PR
    proven: TicketTimes  # those of `proposed` whose fix was proven
    merged: TicketTimes  # includes fixes by maintainers
    confirmed: TicketTimes
    regressed: TicketTimes
    time_to_ticket: timedelta | None  # medians, from the error's first event
    time_to_pr: timedelta | None
    time_to_confirmation: timedelta | None
    pending_tickets: list[str]  # most severe first, including those filed before the period
    deferred_errors: Counter[DeferReason]  # those that have no ticket or verdict yet
    days: list[DailyMetrics]

    @property
    def cost_usd(self) -> float:
        return sum(day.cost_usd for day in self.days)


def compute_metrics(ticket_index: TicketIndex, start: datetime, end: datetime) -> PeriodMetrics:
    document = ticket_index.memory.document
    indexed_tickets = ticket_index.entries
    filed = {
        ticket: indexed_ticket.filed_at
        for ticket, indexed_ticket in indexed_tickets.items()
        if indexed_ticket.filed_at and indexed_ticket.filed_at >= start
    }
    proposed = _get_stage_times(ticket_index, "in_review", start)
    confirmed = _get_stage_times(ticket_index, "confirmed", start)
    cases = ticket_index.cases
    last_read = checkpoints.get_read_until(document, ())
    return PeriodMetrics(
        start=start,
        end=end,
        last_read=last_read,
        has_no_data=any(
            checkpoint.has_no_data and checkpoint.until == last_read for checkpoint in document.checkpoints.values()
        ),
        filed=filed,
        proposed=proposed,
        proven={ticket: timestamp for ticket, timestamp in proposed.items() if cases[ticket].fix.proof == "proven"},
        merged=_get_stage_times(ticket_index, "merged", start),
        confirmed=confirmed,
        regressed=_get_stage_times(ticket_index, "back", start),
        time_to_ticket=_compute_median_latency(filed, indexed_tickets),
        time_to_pr=_compute_median_latency(proposed, indexed_tickets),
        time_to_confirmation=_compute_median_latency(confirmed, indexed_tickets),
        pending_tickets=sort_tickets_by_severity(
            [ticket for ticket in indexed_tickets if _is_pending(indexed_tickets[ticket], end)], indexed_tickets
        ),
        deferred_errors=_count_deferred_errors(ticket_index),
        days=_compute_daily_metrics(document, filed, start.date(), end.date()),
    )


def sort_tickets_by_severity(tickets: Iterable[str], indexed_tickets: Mapping[str, IndexedTicket]) -> list[str]:
    """Sort `tickets` with incidents first, then by severity, then by event count."""

    def get_sort_key(ticket: str) -> tuple[bool, int, int]:
        indexed_ticket = indexed_tickets[ticket]
        return (
            not indexed_ticket.incident,
            SEVERITIES.index(indexed_ticket.severity or "medium"),
            -(indexed_ticket.seen_count or 0),
        )

    return sorted(tickets, key=get_sort_key)


def _get_stage_times(ticket_index: TicketIndex, stage: Stage, start: datetime) -> TicketTimes:
    times = {ticket: case.entered_at.get(stage) for ticket, case in ticket_index.cases.items()}
    return {ticket: timestamp for ticket, timestamp in times.items() if timestamp and timestamp >= start}


def _compute_median_latency(times: TicketTimes, indexed_tickets: Mapping[str, IndexedTicket]) -> timedelta | None:
    seconds = []
    for ticket, timestamp in times.items():
        case = indexed_tickets[ticket].case
        # A log in a local time that runs ahead of UTC can put the event after its ticket.
        if case and case.first_event and case.first_event <= timestamp:
            seconds.append((timestamp - case.first_event).total_seconds())
    return timedelta(seconds=round(median(seconds))) if seconds else None


def _is_pending(indexed_ticket: IndexedTicket, timestamp: datetime) -> bool:
    """Return True if the ticket is open, or its fix is in review or awaiting confirmation."""
    if is_ignored(indexed_ticket, timestamp) or not (indexed_ticket.linked_at or indexed_ticket.case):
        return False
    stage = indexed_ticket.case.stage if indexed_ticket.case else "open"
    if indexed_ticket.state in ("moved", "deleted", "dismissed") or stage in _FINAL_STAGES:
        return False
    if stage == "merged" and not indexed_ticket.linked_at:
        return False  # no error is linked to it, so it gets no verdict
    return indexed_ticket.state == "open" or stage in ("in_review", "merged")


def _count_deferred_errors(ticket_index: TicketIndex) -> Counter[DeferReason]:
    """Count the deferred errors by reason. An error that appears in several sources is counted once."""
    reasons: dict[str, DeferReason] = {}
    for checkpoint in ticket_index.memory.document.checkpoints.values():
        for fingerprint, deferred_group in checkpoint.deferred_groups.items():
            if deferred_group.reason == "reopening" or not ticket_index.find_by_keys((fingerprint,)):
                reasons[fingerprint] = deferred_group.reason
    return Counter(reasons.values())


def _compute_daily_metrics(document: MemoryDocument, filed: TicketTimes, first: date, last: date) -> list[DailyMetrics]:
    tickets = Counter(timestamp.date() for timestamp in filed.values())
    dates = [first + timedelta(days=offset) for offset in range((last - first).days + 1)]
    return [DailyMetrics(day, tickets[day], document.spending.get(day, 0.0)) for day in dates]
