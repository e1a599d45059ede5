"""Selects what a sweep investigates, and limits the tickets that an incident or the initial backlog creates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from triage.domain.clock import now
from triage.domain.events import Group, Query, SourceResult
from triage.memory import group_state
from triage.memory.checkpoints import compute_checkpoint_key
from triage.memory.schema import DeferReason, MemoryDocument
from triage.memory.ticket_index import TicketIndex

MAX_GROUPS_PER_SWEEP = 10
MAX_BACKLOG_TICKETS_PER_DAY = 10
MAX_BACKLOG_INVESTIGATIONS_PER_DAY = 30  # bounds the cost when most of a backlog turns out to be low
INCIDENT_GROUP_THRESHOLD = 20
INCIDENT_WINDOW = timedelta(minutes=10)
_DAY = timedelta(days=1)
_RECENT_FRACTION = 0.25  # errors that began in this final fraction of the time range are recent


@dataclass
class InvestigationSchedule:
    selected: list[Group] = field(default_factory=list)
    incident: list[Group] = field(default_factory=list)
    deferred: list[tuple[Group, DeferReason]] = field(default_factory=list)

    @property
    def remaining_capacity(self) -> int:
        """The number of further groups that the sweep can investigate. An incident counts as one."""
        used_capacity = len(self.selected)
        if self.incident:
            used_capacity += 1
        return MAX_GROUPS_PER_SWEEP - used_capacity


def get_priority(group: Group) -> tuple[bool, bool, bool, int]:
    """Return a sort key that estimates the severity of `group` before investigation. Higher is more severe."""
    return group.level == "fatal", group.level == "error", group.stack is not None, group.count


def record_backlog(ticket_index: TicketIndex, query: Query, source: str, source_result: SourceResult) -> None:
    """Add the errors of `source` to the backlog, until that source has been read once without errors."""
    scope = compute_checkpoint_key(source, query)
    if scope in ticket_index.memory.document.swept:
        return
    since = _compute_backlog_cutoff(ticket_index, query)
    old_groups = [
        group for group in source_result.groups if not (since and group.first_seen and group.first_seen > since)
    ]
    alerts = [group for group in old_groups if group.alert]
    if len(alerts) <= MAX_GROUPS_PER_SWEEP:  # a few alerts are urgent, and hundreds are chronic
        old_groups = [group for group in old_groups if not group.alert]
    keys = dict.fromkeys(group_state.collect_stored_keys(old_groups))

    def apply(document: MemoryDocument) -> None:
        if not source_result.problems:
            document.swept = sorted({*document.swept, scope})
        document.backlog = keys | document.backlog

    ticket_index.memory.change(apply)


def _compute_backlog_cutoff(ticket_index: TicketIndex, query: Query) -> datetime | None:
    """Return the time after which an error must have begun to count as new when memory was lost, or None.

    It is no earlier than sweny's latest ticket. It is also recent, because every chronic error appears to begin at the
    start of the time range.
    """
    filing_times = [
        indexed_ticket.filed_at for indexed_ticket in ticket_index.entries.values() if indexed_ticket.filed_at
    ]
    if not filing_times:
        return None
    span = min(_DAY, now() - query.start) if query.start else _DAY
    recent_start = now() - span * _RECENT_FRACTION
    return max(*filing_times, recent_start)


def schedule_investigations(ticket_index: TicketIndex, unknown: Sequence[Group]) -> InvestigationSchedule:
    """Select no more groups than could be filed: new errors before the backlog, in order of priority."""
    document = ticket_index.memory.document
    schedule = InvestigationSchedule()
    new_groups = []
    backlog = []
    for group in sorted(unknown, key=get_priority, reverse=True):
        if any(key in document.locks and document.locks[key].expires > now() for key in group.keys):
            schedule.deferred.append((group, "claimed"))
        elif group_state.is_backing_off(document, group):
            schedule.deferred.append((group, "backing_off"))
        elif group_state.find_backlog_key(document, group):
            backlog.append(group)
        else:
            new_groups.append(group)
    # Expired low classifications go last, oldest first, so that they do not starve the other groups.
    backlog.sort(key=lambda group: group_state.get_low_verdict_time(document, group))
    while incident := _detect_incident(new_groups):
        incident_ids = {id(group) for group in incident}
        new_groups = [group for group in new_groups if id(group) not in incident_ids]
        schedule.deferred += [(group, "outage") for group in schedule.incident]
        schedule.incident = incident  # the latest goes first
    backlog_quota = _get_backlog_quota(ticket_index)
    queue = new_groups + backlog[:backlog_quota]
    remaining_capacity = schedule.remaining_capacity
    schedule.selected = queue[:remaining_capacity]
    schedule.deferred += [(group, "queued") for group in queue[remaining_capacity:]]
    schedule.deferred += [(group, "backlog") for group in backlog[backlog_quota:]]
    return schedule


def _detect_incident(new_groups: Sequence[Group]) -> list[Group]:
    """Return the groups of the earliest burst in which many new errors began together."""
    starts = sorted(group.first_seen for group in new_groups if group.first_seen)
    spans = zip(starts, starts[INCIDENT_GROUP_THRESHOLD:], strict=False)  # windows of that many consecutive groups
    bursts = [(start, end) for start, end in spans if end - start <= INCIDENT_WINDOW]
    if not bursts:
        return []
    first, last = bursts[0]
    for start, end in bursts:  # extend the incident while groups keep starting at that rate
        if start <= last:
            last = end
    return [group for group in new_groups if group.first_seen and first <= group.first_seen <= last]


def _get_backlog_quota(ticket_index: TicketIndex) -> int:
    """Return how many more backlog groups may be investigated today.

    Tickets are counted in the tracker, so that losing memory does not reset the daily quota.
    """
    backlog = ticket_index.memory.document.backlog
    since = now() - _DAY
    recent = [
        indexed_ticket
        for indexed_ticket in ticket_index.entries.values()
        if indexed_ticket.filed_at and indexed_ticket.filed_at > since
    ]
    filed_count = sum(1 for indexed_ticket in recent if not indexed_ticket.keys.isdisjoint(backlog))
    investigated_count = sum(1 for investigated_at in backlog.values() if investigated_at and investigated_at > since)
    return max(
        0, min(MAX_BACKLOG_TICKETS_PER_DAY - filed_count, MAX_BACKLOG_INVESTIGATIONS_PER_DAY - investigated_count)
    )
