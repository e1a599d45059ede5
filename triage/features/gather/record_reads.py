"""Records what a sweep read: each source's checkpoint, its deferred groups and each case's events."""

from collections import defaultdict
from collections.abc import Sequence

from triage.cases.policy import MERGED_STAGES, get_last_seen
from triage.domain.clock import now
from triage.domain.events import Group
from triage.memory import checkpoints, group_state
from triage.memory.schema import Case, DeferReason
from triage.runtime.context import RunContext
from triage.runtime.run_state import ObservedGroup, SourceRead


def record_reads(run: RunContext) -> None:
    """Advance each source's checkpoint at the end of a sweep, keeping deferred groups in the lookback window."""
    memory = run.ticket_index.memory
    reads = run.state.reads
    run.state.reads = []
    if not (reads and run.uses_step("create_issue")):
        return
    deferred: list[tuple[Group, DeferReason]] = []
    by_ticket = defaultdict(list)
    for observed in run.state.observed_groups:
        ticket = run.ticket_index.find_by_group(observed.group)
        if observed.defer_reason and _is_still_deferred(observed, ticket, run):
            deferred.append((observed.group, observed.defer_reason))
            # the variant may still turn out to be the parent's bug
            ticket = ticket or run.ticket_index.find_by_keys(observed.parent_keys)
        # A verdict must account for the events that are reported on another ticket of the same error.
        for owner in dict.fromkeys(filter(None, (ticket, *run.ticket_index.list_owners(observed.group.keys)))):
            by_ticket[owner].append(observed.group)
    is_due = any(checkpoints.should_save_checkpoint(memory.document, read.key, read.query) for read in reads)
    cases = [run.ticket_index.entries[ticket].case for ticket in by_ticket]
    # its fix may merge before the next sweep
    has_first_count = any(case and not case.checkpoint_keys for case in cases)
    has_unread = any(read.coverage.unread and not read.result.problems for read in reads)
    if not (deferred or is_due or has_unread or has_first_count or memory.has_changed):
        return
    for read in reads:
        source_deferred = [(group, defer_reason) for group, defer_reason in deferred if read.source in group.sources]
        checkpoints.record_read(memory, read.plan, read.query, read.result, read.coverage, source_deferred)
        if read.plan.expired:
            run.log.log_error(
                f"Events in the source {read.source} from {read.plan.expired} were never read with the current "
                "filters, and are now outside the lookback window. Sweep once with a longer `time-range`. If the "
                "source keeps exceeding its query limits, sweep more often or split the sweep with `service-filter`."
            )
    for ticket, groups in by_ticket.items():
        if run.ticket_index.entries[ticket].case:
            _record_case_events(ticket, groups, reads, run)


def _is_still_deferred(observed: ObservedGroup, ticket: str | None, run: RunContext) -> bool:
    if ticket is None:
        return not group_state.is_low(run.ticket_index.memory.document, observed.group)
    return observed.defer_reason == "reopening" and run.ticket_index.entries[ticket].state != "open"


def _record_case_events(ticket: str, groups: Sequence[Group], reads: Sequence[SourceRead], run: RunContext) -> None:
    """Record the case's last event and, until its fix is merged, the event count that gives its baseline rate."""
    sources: set[str] = set()
    for group in groups:
        sources.update(group.sources)
    matching_reads = [read for read in reads if read.source in sources]
    is_full_scan = not any(read.query.is_resumed for read in matching_reads)
    first_event = min((group.first_seen for group in groups if group.first_seen), default=None)
    last_event = (get_last_seen(groups) or now()).replace(microsecond=0)
    is_open = run.ticket_index.entries[ticket].state == "open"
    count = sum(group.count for group in groups)
    services_by_filter = {
        checkpoints.compute_filter_key(read.source, read.query): sorted(
            {group.service or "" for group in groups if read.source in group.sources}
        )
        for read in matching_reads
    }

    def update_case(case: Case) -> None:
        # Without a new event, the count differs only because the time range has moved past counted events.
        is_new = case.last_event is None or last_event > case.last_event
        case.last_event = max(last_event, case.last_event or last_event)
        case.checkpoint_keys = sorted(set(case.checkpoint_keys) | {read.key for read in matching_reads})
        if case.stage not in ("confirmed", "unconfirmed"):
            case.services_by_filter |= services_by_filter
        awaits_fix = is_open and case.stage not in MERGED_STAGES
        if first_event and is_full_scan and awaits_fix and (is_new or not case.baseline_count):
            case.baseline_count = count
            case.baseline_start = first_event.replace(microsecond=0)

    run.ticket_index.change_case(ticket, update_case)
