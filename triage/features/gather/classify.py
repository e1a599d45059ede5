"""Classifies a sweep's groups and selects those to investigate. Nothing here changes memory or makes a request."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from triage.domain import general_options
from triage.domain.clock import format_minute
from triage.domain.events import Group
from triage.evidence import describe_trend
from triage.features.gather import scheduler, variants
from triage.features.gather.defer_reasons import DEFER_REASONS
from triage.features.gather.variants import NewVariant
from triage.features.tickets.case_sync import get_ticket_actions
from triage.memory import group_state
from triage.memory.schema import DeferReason
from triage.memory.ticket_index import get_lookup_keys
from triage.runtime.context import RunContext
from triage.runtime.findings import ClassifiedGroup, estimate_severity
from triage.runtime.run_state import ObservedGroup


@dataclass
class GroupPartition:
    """A sweep's groups, partitioned by whether they have a ticket, a low classification or neither."""

    by_ticket: defaultdict[str, list[Group]] = field(default_factory=lambda: defaultdict(list))
    low: list[Group] = field(default_factory=list)
    unknown: list[Group] = field(default_factory=list)
    variants: dict[str, NewVariant] = field(default_factory=dict)  # in `unknown` or `deferred`, by fingerprint
    deferred: list[Group] = field(default_factory=list)  # variants over their weekly limit

    def get_parent_keys(self, group: Group) -> tuple[str, ...]:
        """Return the keys of the error that `group` is a new variant of, or an empty tuple."""
        variant = self.variants.get(group.fingerprint)
        return get_lookup_keys(variant.parent) if variant else ()


@dataclass(frozen=True)
class Classification:
    groups: list[ClassifiedGroup]
    selected: list[tuple[ClassifiedGroup, NewVariant | None]]  # the unknown ones of `groups` to investigate
    recurring: dict[str, ClassifiedGroup]  # by ticket: those of `groups` to investigate because their fix failed
    observed_groups: list[ObservedGroup]


def partition_groups(groups: Sequence[Group], run: RunContext) -> GroupPartition:
    """Partition `groups` by their owner, after separating the variants that may be other bugs."""
    partition = GroupPartition()
    for group in groups:
        ticket, owner = _find_owner(group, run)
        if owner is None:
            partition.unknown.append(group)
            continue
        split = variants.VariantSplit(group)
        if _should_split_variants(group, ticket, run):
            split = variants.split_variants(run.ticket_index, group, owner)
        if split.remainder:
            bucket = partition.by_ticket[ticket] if ticket else partition.low
            bucket.append(split.remainder)
        for variant_ticket, variant_group in split.filed_separately:
            partition.by_ticket[variant_ticket].append(variant_group)
        partition.unknown += [variant.group for variant in split.new]
        partition.deferred += [variant.group for variant in split.deferred]
        for variant in split.new + split.deferred:
            partition.variants[variant.group.fingerprint] = variant
    return partition


def filter_splittable_groups(groups: Sequence[Group], run: RunContext) -> list[Group]:
    """Return those of `groups` that `partition_groups` checks for new variants."""
    splittable_groups = []
    for group in groups:
        ticket, owner = _find_owner(group, run)
        if owner and _should_split_variants(group, ticket, run):
            splittable_groups.append(group)
    return splittable_groups


def _find_owner(group: Group, run: RunContext) -> tuple[str | None, str | None]:
    """Return the ticket of `group`, and its owner: that ticket, or else the key of its low classification."""
    document = run.ticket_index.memory.document
    ticket = run.ticket_index.find_by_group(group)
    if ticket is None and group_state.is_low(document, group):
        return None, group_state.find_low_key(document, group)
    return ticket, ticket


def _should_split_variants(group: Group, ticket: str | None, run: RunContext) -> bool:
    """Return whether to check `group` for new variants. Heuristics cannot merge two, so they require a source line."""
    indexed_ticket = run.ticket_index.entries[ticket] if ticket else None
    if indexed_ticket and (indexed_ticket.incident or indexed_ticket.state == "moved"):
        return False
    if run.agent:
        return True
    frame = group.stack.frame if group.stack else None
    return bool(indexed_ticket and indexed_ticket.state == "dismissed" and frame and frame.source)


def classify_groups(groups: Sequence[Group], run: RunContext) -> Classification:
    """Select the groups that this sweep investigates, and classify all the others."""
    partition = partition_groups(groups, run)
    actions = {
        ticket: get_ticket_actions(ticket, run, ticket_groups) for ticket, ticket_groups in partition.by_ticket.items()
    }
    heuristic_low = [group for group in partition.unknown if _is_low_by_heuristic(group, run)]
    unknown = [group for group in partition.unknown if not _is_low_by_heuristic(group, run)]
    schedule = scheduler.schedule_investigations(run.ticket_index, unknown)
    schedule.deferred += [(group, "variant_limit") for group in partition.deferred]

    # A heuristic "low" is not stored, so those groups recur at each sweep and get only the remaining capacity.
    capacity = schedule.remaining_capacity
    new_groups = [
        ClassifiedGroup(status="new", group=group, parent_keys=partition.get_parent_keys(group))
        for group in schedule.selected + heuristic_low[:capacity]
    ]
    triaged_groups = _build_triaged_groups(partition, heuristic_low[capacity:], run)
    recurring_tickets = {ticket for ticket in actions if "investigate" in actions[ticket]}
    recurring = _schedule_reinvestigations(triaged_groups, recurring_tickets, capacity - len(heuristic_low), run)

    selected = [(classified, partition.variants.get(classified.group.fingerprint)) for classified in new_groups]
    selected_variants = [variant for _, variant in selected if variant]
    classified_groups = [
        *new_groups,
        *(ClassifiedGroup(status="incident", group=group) for group in schedule.incident),
        *triaged_groups,
        *(
            _build_deferred_group(group, reason, partition, selected_variants, run)
            for group, reason in schedule.deferred
        ),
    ]
    for classified in classified_groups:
        classified.trend = describe_trend(classified.group)
    reopening_tickets = {ticket for ticket in actions if "reopen" in actions[ticket]}
    observed_groups = _list_observed_groups(partition, schedule, reopening_tickets)
    return Classification(classified_groups, selected, recurring, observed_groups)


def _is_low_by_heuristic(group: Group, run: RunContext) -> bool:
    return not run.agent and estimate_severity(group) == "low"


def _build_triaged_groups(
    partition: GroupPartition, heuristic_low: Sequence[Group], run: RunContext
) -> list[ClassifiedGroup]:
    """Classify the groups that have a ticket or are low."""
    triaged_groups = []
    for ticket, groups in partition.by_ticket.items():
        url = run.ticket_index.entries[ticket].url
        triaged_groups += [ClassifiedGroup(status="known", group=group, ticket=ticket, url=url) for group in groups]
    for reason, low_groups in (("judged low in the last 7 days", partition.low), ("low by heuristics", heuristic_low)):
        triaged_groups += [ClassifiedGroup(status="low", group=group, reason=reason) for group in low_groups]
    return triaged_groups


def _build_deferred_group(
    group: Group,
    defer_reason: DeferReason,
    partition: GroupPartition,
    selected_variants: Sequence[NewVariant],
    run: RunContext,
) -> ClassifiedGroup:
    reason = f"waits for {DEFER_REASONS[defer_reason]}"
    if defer_reason == "variant_limit":
        owner = partition.variants[group.fingerprint].owner
        reset_time = variants.get_limit_reset(run.ticket_index.memory.document, owner, selected_variants)
        reason += f", and the next is at {format_minute(reset_time)}"
    return ClassifiedGroup(status="waiting", group=group, reason=reason, parent_keys=partition.get_parent_keys(group))


def _schedule_reinvestigations(
    triaged_groups: Sequence[ClassifiedGroup], recurring_tickets: Collection[str], capacity: int, run: RunContext
) -> dict[str, ClassifiedGroup]:
    """Set the status of up to `capacity` groups to "new": those whose fix failed, or any if novelty-mode is off.

    Return those whose fix failed, one per ticket.
    """
    recurring: dict[str, ClassifiedGroup] = {}
    for classified in sorted(
        triaged_groups, key=lambda candidate: scheduler.get_priority(candidate.group), reverse=True
    ):
        if capacity <= 0:
            break
        ticket = classified.ticket
        if run.agent and ticket and ticket in recurring_tickets and ticket not in recurring:
            if group_state.is_backing_off(run.ticket_index.memory.document, classified.group):
                continue
            recurring[ticket] = classified
        elif run.settings[general_options.NOVELTY]:
            continue
        classified.status = "new"
        capacity -= 1
    return recurring


def _list_observed_groups(
    partition: GroupPartition, schedule: scheduler.InvestigationSchedule, reopening_tickets: Collection[str]
) -> list[ObservedGroup]:
    """List the groups with the reason to keep each in the lookback window if the run does not finish it."""
    unfinished: list[tuple[Group, DeferReason]] = [
        (group, "unfinished") for group in schedule.selected + schedule.incident
    ]
    observed_groups = [
        ObservedGroup(group, defer_reason, partition.get_parent_keys(group))
        for group, defer_reason in unfinished + schedule.deferred
    ]
    for ticket, groups in partition.by_ticket.items():
        observed_groups += [
            ObservedGroup(group, "reopening" if ticket in reopening_tickets else None) for group in groups
        ]
    return observed_groups
