"""Renders `sweny report` as a page for a terminal or step summary, as a chat message, and as JSON."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from triage.cases.blockers import Blocker
from triage.domain.clock import format_minute, to_iso
from triage.domain.messages import Link, Message, MessageItem
from triage.domain.text import format_histogram, pluralize
from triage.domain.tools import Json
from triage.features.gather.defer_reasons import DEFER_REASONS
from triage.memory.schema import IndexedTicket
from triage.report.blocks import Block, Cell, Page, ReportSection, Row, Table, Tone
from triage.report.period_metrics import DailyMetrics, PeriodMetrics
from triage.report.status_text import format_duration, get_stage_start

MAX_LISTED_TICKETS = 10
_MAX_CHAT_TICKETS = 5
_MAX_CHART_ROWS = 15  # a longer period is drawn by the week
_BAR_WIDTH = 24
_BAR_GLYPHS = "▏▎▍▌▋▊▉█"
_STALE_AFTER = timedelta(hours=26)  # even a daily sweep has run by then


@dataclass(frozen=True)
class OverviewView:
    metrics: PeriodMetrics
    entries: Mapping[str, IndexedTicket]
    titles: Mapping[str, str]  # of the listed tickets
    blockers: Mapping[str, Blocker]  # of the pending tickets

    def build_page(self) -> Page:
        sections = [
            ReportSection("Done", [self._build_counts_table()]),
            ReportSection("Pending", list(self._build_pending_blocks())),
            ReportSection("By day", [_build_chart(self.metrics.days)]),
        ]
        period = f"From {format_minute(self.metrics.start)} to {format_minute(self.metrics.end)}."
        warnings = [self._warning] if self._warning else []
        return Page(self._headline, self._tone, [section for section in sections if section.blocks], period, warnings)

    def build_message(self) -> Message:
        metrics = self.metrics
        items = [MessageItem("Warning", self._warning)] if self._warning else []
        count_lines = [
            f"{name}: {count:,}" + _format_median(median) for name, count, median in self._list_counts() if count
        ]
        items.append(MessageItem("Done", "\n".join(count_lines) or "Nothing was filed or fixed."))
        for ticket in metrics.pending_tickets[:_MAX_CHAT_TICKETS]:
            indexed_ticket = self.entries[ticket]
            links = (Link(ticket, indexed_ticket.url),)
            items.append(
                MessageItem(
                    self.titles.get(ticket, ticket), self.blockers[ticket].describe(), indexed_ticket.severity, links
                )
            )
        if remaining_tickets := metrics.pending_tickets[_MAX_CHAT_TICKETS:]:
            items.append(MessageItem(f"And {pluralize(len(remaining_tickets), 'more ticket')}"))
        for reason, count in metrics.deferred_errors.most_common():
            items.append(
                MessageItem(f"Not filed yet: {pluralize(count, 'error')}", f"Each waits for {DEFER_REASONS[reason]}.")
            )
        if metrics.cost_usd:
            cents = {index: round(100 * day.cost_usd) for index, day in enumerate(metrics.days)}
            bars = format_histogram(cents, 0, len(cents) - 1, len(cents)).replace(" ", "·")
            items.append(MessageItem(f"Cost: {_format_cost(metrics.cost_usd)}", f"By day: {bars}"))
        return Message(f"sweny: {self._headline}", tuple(items))

    def as_json(self) -> Json:
        metrics = self.metrics
        return {
            "start": to_iso(metrics.start),
            "end": to_iso(metrics.end),
            "last_read": metrics.last_read and to_iso(metrics.last_read),
            "warning": self._warning,
            "tickets_filed": len(metrics.filed),
            "prs_opened": len(metrics.proposed),
            "prs_proven": len(metrics.proven),
            "fixes_merged": len(metrics.merged),
            "fixes_confirmed": len(metrics.confirmed),
            "errors_back": len(metrics.regressed),
            "median_seconds": {
                "to_ticket": _to_seconds(metrics.time_to_ticket),
                "to_pr": _to_seconds(metrics.time_to_pr),
                "to_confirmation": _to_seconds(metrics.time_to_confirmation),
            },
            "waiting_tickets": [self._serialize_ticket(ticket) for ticket in metrics.pending_tickets],
            "waiting_errors": dict(metrics.deferred_errors),
            "cost_usd": round(metrics.cost_usd, 6),
            "days": [
                {"date": str(day.date), "tickets_filed": day.tickets_filed, "cost_usd": round(day.cost_usd, 6)}
                for day in metrics.days
            ],
        }

    @property
    def _headline(self) -> str:
        metrics = self.metrics
        return (
            f"In {format_duration(metrics.end - metrics.start)}: {pluralize(len(metrics.filed), 'ticket')} filed, "
            f"{len(metrics.merged):,} fixed, {len(metrics.confirmed):,} confirmed, "
            f"for {_format_cost(metrics.cost_usd)}. {len(metrics.pending_tickets):,} pending."
        )

    @property
    def _warning(self) -> str | None:
        """A warning that the metrics may be low only because no logs were read, or None."""
        last_read = self.metrics.last_read
        if last_read is None:
            return "Memory records no sweep, so only the tickets are counted. For a job's memory, add --memory git."
        if self.metrics.end - last_read > _STALE_AFTER:
            since = format_minute(last_read)
            return f"No sweep has read its sources in full since {since}: check the schedule and its runs."
        if self.metrics.has_no_data:
            return "At the last sweep a source had no logs at all: check that logs reach it."
        return None

    @property
    def _tone(self) -> Tone:
        pending_tickets = [self.entries[ticket] for ticket in self.metrics.pending_tickets]
        if any(
            indexed_ticket.state == "open" and (indexed_ticket.incident or indexed_ticket.severity == "critical")
            for indexed_ticket in pending_tickets
        ):
            return "urgent"
        if pending_tickets or self.metrics.deferred_errors or self._warning:
            return "open"
        return "clear"

    def _list_counts(self) -> list[tuple[str, int, timedelta | None]]:
        metrics = self.metrics
        return [
            ("Tickets filed", len(metrics.filed), metrics.time_to_ticket),
            ("PRs opened", len(metrics.proposed), metrics.time_to_pr),
            ("Of those, proven", len(metrics.proven), None),
            ("Fixes merged", len(metrics.merged), None),
            ("Fixes confirmed", len(metrics.confirmed), metrics.time_to_confirmation),
            ("Errors back after a fix", len(metrics.regressed), None),
        ]

    def _build_counts_table(self) -> Table:
        rows: list[Row] = []
        for name, count, median in self._list_counts():
            rows.append((name, count, "" if median is None else format_duration(median)))
        return Table(("What", "Number", "Median from first event"), rows)

    def _build_pending_blocks(self) -> Iterator[Block]:
        tickets = self.metrics.pending_tickets
        if tickets:
            rows = [self._build_ticket_row(ticket) for ticket in tickets[:MAX_LISTED_TICKETS]]
            yield Table(("Ticket", "Severity", "Title", "For"), rows)
        if remaining_tickets := tickets[MAX_LISTED_TICKETS:]:
            yield Cell(f"And {len(remaining_tickets):,} more, which --json lists.")
        if errors := self.metrics.deferred_errors.most_common():
            yield Table(
                ("Errors not filed yet", "Each waits for"), [(count, DEFER_REASONS[reason]) for reason, count in errors]
            )

    def _build_ticket_row(self, ticket: str) -> Row:
        indexed_ticket = self.entries[ticket]
        since = get_stage_start(indexed_ticket)
        title = Cell(self.titles.get(ticket, ticket), note=self.blockers[ticket].describe())
        return (
            Cell(ticket, indexed_ticket.url),
            indexed_ticket.severity or "",
            title,
            format_duration(self.metrics.end - since) if since else "",
        )

    def _serialize_ticket(self, ticket: str) -> Json:
        indexed_ticket = self.entries[ticket]
        since = get_stage_start(indexed_ticket)
        return {
            "ticket": ticket,
            "url": indexed_ticket.url,
            "title": self.titles.get(ticket),
            "severity": indexed_ticket.severity,
            "stage": indexed_ticket.case.stage if indexed_ticket.case else "open",
            "waits_for": self.blockers[ticket].reason,
            "exit_condition": self.blockers[ticket].exit_condition,
            "since": since and to_iso(since),
        }


def _build_chart(days: Sequence[DailyMetrics]) -> Table:
    """Build a bar chart of the cost, or of the ticket count if nothing was spent."""
    heading, rows = "Day", [[day] for day in days]
    if len(days) > _MAX_CHART_ROWS:
        heading, rows = "Week from", [list(days[start : start + 7]) for start in range(0, len(days), 7)]
    tickets = [sum(day.tickets_filed for day in row) for row in rows]
    costs = [sum(day.cost_usd for day in row) for row in rows]
    labels = [f"{row[0].date:%a %d %b}" for row in rows]
    if not any(costs):
        return Table((heading, "Tickets", ""), list(zip(labels, tickets, _draw_bars(tickets), strict=True)))
    by_row = zip(labels, tickets, map(_format_cost, costs), _draw_bars(costs), strict=True)
    return Table((heading, "Tickets", "Cost", ""), list(by_row))


def _draw_bars(values: Sequence[float]) -> list[str]:
    largest = max(values) or 1
    bars = []
    for value in values:
        full_cells, remainder = divmod(math.ceil(value / largest * _BAR_WIDTH * len(_BAR_GLYPHS)), len(_BAR_GLYPHS))
        bars.append(_BAR_GLYPHS[-1] * full_cells + (_BAR_GLYPHS[remainder - 1] if remainder else ""))
    return bars


def _format_median(median: timedelta | None) -> str:
    return "" if median is None else f", a median {format_duration(median)} after the first event"


def _to_seconds(span: timedelta | None) -> int | None:
    return None if span is None else round(span.total_seconds())


def _format_cost(amount: float) -> str:
    return "under $0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"
