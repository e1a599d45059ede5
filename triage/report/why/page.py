"""Builds the page of `sweny why`. Errors are read and classified by the sweep's code, on memory that is never saved."""

from collections.abc import Sequence
from dataclasses import dataclass

from triage.domain.clock import format_minute
from triage.domain.events import Group
from triage.domain.text import pluralize, to_single_line
from triage.errors import ConfigError, TriageError
from triage.features.gather.defer_reasons import DEFER_REASONS
from triage.features.gather.gather import triage_reads
from triage.features.gather.read_sources import merge_groups, read_sources
from triage.memory.schema import MemoryDocument
from triage.memory.ticket_index import get_lookup_keys
from triage.report import memory_entries
from triage.report.blocks import Block, Cell, Page, ReportSection, Row, Table
from triage.report.known_tickets import get_titles
from triage.report.why import explanations, tables
from triage.report.why.excluded import LOOKBACK, find_excluded_groups
from triage.report.why.explanations import Explanation
from triage.report.why.selector import ErrorSelector, parse_selector
from triage.runtime.context import RunContext
from triage.runtime.run_state import SourceRead

_MAX_EXPLAINED = 3  # errors; any others are only listed
_MAX_LISTED = 20


@dataclass(frozen=True)
class _ExplainedGroup:
    group: Group
    answers: list[Explanation]
    ticket: str | None = None
    is_swept: bool = True


def build_explanation_page(text: str, run: RunContext) -> Page:
    """Return a page that explains how the error or ticket identified by `text` was handled."""
    run.ticket_index.memory.load()
    run.ticket_index.refresh()
    selector = parse_selector(text, run)
    stored_entries = _find_memory_entries(selector, run)  # before classification modifies memory
    explained_groups = []
    if selector.ticket_keys or not selector.ticket:
        stored = run.ticket_index.memory.document.model_copy(deep=True)
        explained_groups = _explain_swept_groups(selector, stored, run) or _explain_excluded_groups(selector, run)
    sections = _build_error_sections(explained_groups) if explained_groups else _build_memory_sections(stored_entries)
    tickets = [explained_group.ticket for explained_group in explained_groups[:_MAX_EXPLAINED]] or [
        memory_entry.verdict for memory_entry in stored_entries[:_MAX_EXPLAINED]
    ]
    for ticket in dict.fromkeys([selector.ticket.id] if selector.ticket else tickets):
        if ticket and ticket in run.ticket_index.entries:
            sections.append(_build_ticket_section(ticket, explained_groups, run))
    explanation = _build_conclusion(selector, explained_groups, bool(stored_entries), run)
    return Page(explanation.text, "failed" if run.log.errors else "open", sections, explanation.hint)


def _explain_swept_groups(selector: ErrorSelector, stored: MemoryDocument, run: RunContext) -> list[_ExplainedGroup]:
    reads = _read_full_range(run)
    matching_groups = selector.select_groups(merge_groups(reads))
    matching_keys = {key for group in matching_groups for key in group.keys}
    classified_groups = triage_reads(reads, run)
    explained_groups: list[_ExplainedGroup] = []
    for classified_group in classified_groups:
        # Noise groups and variants get their fingerprints during classification.
        matches_key = any(map(selector.has_key, get_lookup_keys(classified_group.group)))
        if matches_key or not matching_keys.isdisjoint((*classified_group.group.keys, *classified_group.parent_keys)):
            if classified_group.ticket and len(explained_groups) < _MAX_EXPLAINED:
                # a list response does not reveal a move or deletion
                run.ticket_index.fetch_ticket(classified_group.ticket)
            explained_groups.append(
                _ExplainedGroup(
                    classified_group.group,
                    explanations.explain_swept_group(classified_group, stored, run),
                    classified_group.ticket,
                )
            )
    classified_keys = {
        key
        for classified_group in classified_groups
        for key in (*classified_group.group.keys, *classified_group.parent_keys)
    }
    noise_groups = {
        classified_group.group.service: classified_group
        for classified_group in classified_groups
        if classified_group.group.junk
    }
    for group in matching_groups:
        if classified_keys.isdisjoint(group.keys) and (noise_group := noise_groups.get(group.service)):
            explained_groups.append(
                _ExplainedGroup(group, [explanations.explain_noise(noise_group)], noise_group.ticket, is_swept=False)
            )
    return explained_groups


def _read_full_range(run: RunContext) -> list[SourceRead]:
    """Read the full time range. Log a source failure instead of raising, so that memory can still be shown."""
    if not run.sources:
        return []
    try:
        return read_sources(run, is_idle=lambda _: False)[0]
    except ConfigError:
        raise
    except TriageError as error:
        run.log.log_error(str(error))
        return []


def _explain_excluded_groups(selector: ErrorSelector, run: RunContext) -> list[_ExplainedGroup]:
    if run.log.errors:
        return []
    try:
        excluded_groups = find_excluded_groups(selector, run)
    except TriageError as error:
        run.log.log_error(f"A source failed when it was asked with its filters off. {error}")
        return []
    explained_groups = []
    for excluded_group in excluded_groups:
        ticket = run.ticket_index.find_by_group(excluded_group.group)
        if ticket:
            ticket_explanation = explanations.explain_ticket(ticket, run)
            group_explanations = [ticket_explanation, Explanation("A sweep with these settings does not see it now.")]
        else:
            group_explanations = explanations.explain_excluded_group(excluded_group, run)
        explained_groups.append(_ExplainedGroup(excluded_group.group, group_explanations, ticket, is_swept=False))
    return explained_groups


def _find_memory_entries(selector: ErrorSelector, run: RunContext) -> list[memory_entries.MemoryEntry]:
    if selector.ticket:
        return []
    stored_entries = [
        memory_entry
        for memory_entry in memory_entries.list_entries(run.ticket_index)
        if selector.has_key(memory_entry.fingerprint)
    ]
    for checkpoint in run.ticket_index.memory.document.checkpoints.values():
        for key, deferred_group in checkpoint.deferred_groups.items():
            if selector.has_key(key):
                stored_entries.append(
                    memory_entries.MemoryEntry(key, "waiting", f"for {DEFER_REASONS[deferred_group.reason]}")
                )
    return stored_entries


def _build_memory_sections(stored_entries: Sequence[memory_entries.MemoryEntry]) -> list[ReportSection]:
    rows: list[Row] = [
        (memory_entry.fingerprint, memory_entry.verdict, memory_entry.why)
        for memory_entry in stored_entries[:_MAX_LISTED]
    ]
    return [ReportSection("In memory", [Table(("Fingerprint", "Verdict", "Reason"), rows)])] if rows else []


def _build_error_sections(explained_groups: Sequence[_ExplainedGroup]) -> list[ReportSection]:
    sections = [_build_error_section(explained_group) for explained_group in explained_groups[:_MAX_EXPLAINED]]
    if others := explained_groups[_MAX_EXPLAINED:]:
        rows: list[Row] = [
            (explained_group.group.fingerprint, explained_group.group.title) for explained_group in others[:_MAX_LISTED]
        ]
        sections.append(ReportSection(f"And {len(others):,} more", [Table(("Fingerprint", "Error"), rows)]))
    return sections


def _build_error_section(explained_group: _ExplainedGroup) -> ReportSection:
    group = explained_group.group
    event_summary = pluralize(group.count, "event")
    if group.last_seen:
        event_summary += f", the last at {format_minute(group.last_seen)}"
    blocks: list[Block] = [Cell(explanation.text, note=explanation.hint) for explanation in explained_group.answers]
    return ReportSection(
        to_single_line(group.title, 200), [Cell(f"{event_summary}."), *blocks, tables.build_fingerprint_table(group)]
    )


def _build_ticket_section(ticket: str, explained_groups: Sequence[_ExplainedGroup], run: RunContext) -> ReportSection:
    title = get_titles([ticket], run, may_fetch=True).get(ticket)
    groups = [
        explained_group.group
        for explained_group in explained_groups
        if explained_group.ticket == ticket and explained_group.is_swept
    ]
    return ReportSection(
        f"{ticket}: {title}" if title else ticket, list(tables.build_ticket_blocks(ticket, groups, run))
    )


def _build_conclusion(
    selector: ErrorSelector, explained_groups: Sequence[_ExplainedGroup], is_in_memory: bool, run: RunContext
) -> Explanation:
    """Return the explanation for the page's last line."""
    if selector.ticket:
        indexed_ticket = run.ticket_index.entries.get(selector.ticket.id)
        if indexed_ticket is None or not (selector.ticket_keys or indexed_ticket.case):
            return Explanation(f"No error is linked to {selector.ticket.id}.")
        explanation = explanations.explain_ticket(selector.ticket.id, run)
        return Explanation(explanation.text) if explained_groups else explanation
    if len(explained_groups) == 1:
        return Explanation(explained_groups[0].answers[0].text)
    if explained_groups:
        return Explanation(f"{len(explained_groups):,} errors match.", "Give a fingerprint to see one alone.")
    if run.log.errors:
        return Explanation("Its events could not be searched, because a source failed.")
    if not run.sources:
        memory_status = "It is in memory" if is_in_memory else "It is not in memory"
        return Explanation(
            f"{memory_status}, and there is no source to search.", "Pass --log-file, or set a provider's keys."
        )
    if is_in_memory:
        return Explanation("It is in memory, but no source has an event of it now.")
    hint = (
        f"Searched {', '.join(run.sources)} with every filter off, and {LOOKBACK.days} days back for errors and "
        "warnings. Try fewer words and no ids, and check that the service's logs reach that source."
    )
    return Explanation("Never seen: no error's title or samples match, and it is not in memory.", hint)
