"""The `gather` step: reads every source and classifies the error groups as known or unknown, without a model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from triage.cases.duplicates import is_untracked_past_deadline
from triage.domain import general_options
from triage.domain.clock import now
from triage.domain.events import Group
from triage.domain.hashing import compute_digest
from triage.domain.text import pluralize
from triage.engine import NodeCall
from triage.features.gather import classify, noise, prompt_context, scheduler, spikes, variants
from triage.features.gather.read_sources import Notice, SourceHealth, merge_groups, read_sources
from triage.features.gather.ticket_sync import sync_matching_tickets
from triage.features.tickets import case_sync
from triage.features.tickets.blocker_evidence import get_blocker
from triage.features.tickets.case_sync import get_ticket_actions
from triage.memory.transaction import Memory
from triage.runtime.context import RunContext
from triage.runtime.findings import ClassifiedGroup, Spike
from triage.runtime.run_state import SourceRead
from triage.runtime.step import EmptyInput, Step, StepData


class GatherOutput(StepData):
    groups: list[ClassifiedGroup]
    spikes: list[Spike]
    sources: list[SourceHealth]
    notices: list[Notice]
    event_count: int
    unknown_count: int


def _run_gather(_: EmptyInput, call: NodeCall, run: RunContext) -> tuple[GatherOutput, tuple[()]]:
    reads, sources_report = read_sources(run, partial(_probe_idle, run))
    classified_groups = triage_reads(reads, run)
    run.state.reads = reads
    measured_groups = _filter_measurable_groups(classified_groups, reads, run)
    detected_spikes = _detect_spikes(measured_groups, run)
    for classified in measured_groups:
        spikes.update_baseline_rate(run.ticket_index.memory, classified.group)
    unknown_count = sum(1 for classified in classified_groups if classified.is_investigated)
    event_count = sum(group.count for group in merge_groups(reads))
    run.log.log_progress(
        f"{pluralize(event_count, 'event')} in {pluralize(len(classified_groups), 'group')}, "
        f"{unknown_count} to investigate"
    )
    return GatherOutput(
        spikes=detected_spikes,
        groups=[_strip_details(classified) for classified in classified_groups],
        sources=sources_report.health,
        notices=sources_report.notices + _report_untracked_tickets(classified_groups, run),
        event_count=event_count,
        unknown_count=unknown_count,
    ), ()


def triage_reads(reads: Sequence[SourceRead], run: RunContext) -> list[ClassifiedGroup]:
    """Sync, classify and record the groups in `reads`. `sweny why` also calls this, on memory that is never saved."""
    ticket_index = run.ticket_index
    memory = ticket_index.memory
    groups = merge_groups(reads)
    if groups:
        ticket_index.refresh_once()
    for read in reads:
        scheduler.record_backlog(ticket_index, run.query, read.source, read.result)

    noise_by_service = noise.detect_noise(groups, ticket_index)
    noise.record_noise(memory, noise_by_service)
    groups = noise.collapse_noise(groups, noise_by_service)

    sync_matching_tickets(groups, run)
    variants.record_missing_variants(memory, classify.filter_splittable_groups(groups, run))
    classification = classify.classify_groups(groups, run)
    _record_selected_groups(memory, classification)
    _fetch_prompt_context(classification, run)
    run.state.observed_groups = classification.observed_groups
    return classification.groups


def _record_selected_groups(memory: Memory, classification: classify.Classification) -> None:
    for classified, variant in classification.selected:
        if variant:
            variants.record_investigation(memory, variant)
        else:
            variants.record_known_variants(memory, classified.group)


def _fetch_prompt_context(classification: classify.Classification, run: RunContext) -> None:
    """Set the `history` of each selected variant and recurring error, from its ticket and fix."""
    for classified, variant in classification.selected:
        if variant:
            classified.history = prompt_context.describe_variant(variant, run)
    for ticket, classified in classification.recurring.items():
        classified.history = prompt_context.describe_failed_fix(ticket, run)


def _probe_idle(run: RunContext, groups: list[Group]) -> bool:
    """Sync what an incremental read's `groups` depend on, and return whether they need no action.

    An investigation, a write or a notification requires the counts of a full scan.
    """
    if not groups:
        return True
    run.ticket_index.refresh_once()
    partition = classify.partition_groups(groups, run)
    if partition.unknown or partition.deferred or not run.settings[general_options.NOVELTY]:
        return False
    for ticket, ticket_groups in partition.by_ticket.items():
        case_sync.update_release(ticket, ticket_groups, run)
        if get_ticket_actions(ticket, run, ticket_groups) - get_ticket_actions(ticket, run):
            return False
    return not any(spikes.is_possible_spike(run.ticket_index.memory.document, group) for group in groups)


def _filter_measurable_groups(
    classified_groups: Sequence[ClassifiedGroup], reads: Sequence[SourceRead], run: RunContext
) -> list[ClassifiedGroup]:
    """Return the groups whose rate can be compared with a baseline. An incremental read is too short for that."""
    resumed_sources = {read.source for read in reads if read.query.is_resumed}
    return [
        classified
        for classified in classified_groups
        if _has_baseline_rate(classified, run) and resumed_sources.isdisjoint(classified.group.sources)
    ]


def _detect_spikes(classified_groups: Sequence[ClassifiedGroup], run: RunContext) -> list[Spike]:
    """Return the spikes of the groups that have a ticket or are low."""
    document = run.ticket_index.memory.document
    triaged_groups = [classified for classified in classified_groups if classified.ticket or classified.status == "low"]
    return [spike for classified in triaged_groups if (spike := spikes.detect_spike(document, classified))]


def _has_baseline_rate(classified: ClassifiedGroup, run: RunContext) -> bool:
    """Return whether the group has a baseline rate. Incidents and deferred groups have none."""
    if classified.ticket:
        return not run.ticket_index.entries[classified.ticket].incident
    return classified.status in ("low", "new")


def _report_untracked_tickets(groups: Sequence[ClassifiedGroup], run: RunContext) -> list[Notice]:
    """Warn of each error that continues under a ticket whose outcome we cannot observe."""
    notices: list[Notice] = []
    for classified in groups:
        ticket = classified.ticket
        if not (ticket and is_untracked_past_deadline(run.ticket_index.entries[ticket], classified.group, now())):
            continue
        key = compute_digest("untracked", ticket, str(run.ticket_index.entries[ticket].closed_at))
        blocker = get_blocker(ticket, run)
        if blocker and all(notice.key != key for notice in notices):
            text = f"The error of {ticket} continues. {blocker.describe()}"
            run.log.log_warning(text)
            notices.append(Notice(key=key, text=text, headline=f"The error of {ticket} continues"))
    return notices


def _strip_details(classified: ClassifiedGroup) -> ClassifiedGroup:
    """Drop the samples, timeline and variants of a group that is not investigated. Later nodes do not need them."""
    if classified.is_investigated:
        return classified
    stack = classified.group.stack
    top_frame_stack = stack and replace(stack, frames=(stack.frame,) if stack.frame else ())
    summary_group = replace(classified.group, stack=top_frame_stack, samples=(), timeline={}, variants={})
    return classified.model_copy(update={"group": summary_group})


STEP = Step(EmptyInput, GatherOutput, _run_gather)
