"""Explains why an error was or was not filed, for each possible cause."""

from dataclasses import dataclass

from triage.agent.options import MAX_DAILY_COST
from triage.cases.blockers import is_daily_cap_reached
from triage.cases.policy import is_ignored
from triage.domain.clock import format_minute, now
from triage.domain.events import Group
from triage.domain.text import pluralize
from triage.features.gather import scheduler
from triage.features.gather.defer_reasons import DEFER_REASONS
from triage.features.gather.noise import MAX_SINGLETONS_PER_SERVICE
from triage.features.tickets.blocker_evidence import get_blocker
from triage.memory import checkpoints, group_state
from triage.memory.schema import MAX_IGNORE_PERIOD, DeferReason, MemoryDocument
from triage.memory.ticket_index import get_lookup_keys
from triage.report.why.excluded import Filter, FilteredGroup
from triage.runtime.context import RunContext
from triage.runtime.findings import ClassifiedGroup, estimate_severity

_SEE_LOG_HINT = "That sweep's log has the cause, and `sweny check` probes each credential."
_PREVIEW_HINT = "`stage` and `dry-run` only preview, and leave no record."


@dataclass(frozen=True)
class Explanation:
    text: str
    hint: str = ""  # what happens next, or how to change it


def explain_excluded_group(excluded_group: FilteredGroup, run: RunContext) -> list[Explanation]:
    if not excluded_group.filters:
        text = "Not filed: a sweep does not see it, though no single filter leaves it out."
        return [
            Explanation(text, "It may have only just arrived, or its source may have more events than a sweep reads.")
        ]
    return [_explain_filter(name, excluded_group.group, run) for name in excluded_group.filters]


def _explain_filter(name: Filter, group: Group, run: RunContext) -> Explanation:
    query = run.query
    match name:
        case "ignore":
            return Explanation("Not filed: a pattern of `ignore` drops it.", f"The patterns: {', '.join(query.ignore)}")
        case "environment":
            text = f"Not filed: it is from another environment, and only {query.environment or 'production'} is swept."
            return Explanation(text, "Set `environment` to its name, or to * for all.")
        case "service":
            text = f"Not filed: `service-filter` does not name its service, {group.service}."
            return Explanation(text, f"It names {', '.join(query.services)}.")
        case "focus":
            return _explain_level(group, run)
        case "range":
            return _explain_time_range(group)
        case "echo":
            text = "Not filed separately: it only repeats the failure of a stack trace that comes with it."
            return Explanation(text, "Ask about that trace's exception instead.")


def _explain_level(group: Group, run: RunContext) -> Explanation:
    wider_focus = "warnings" if group.level == "warning" else "all"
    hint = f"Log it as an error, or set `severity-focus` to {wider_focus}."
    if group.stack:
        return Explanation(
            f"Not filed: the program handled this exception, and logged it at level {group.level}.", hint
        )
    return Explanation(f"Not filed: its level is {group.level}, and `severity-focus` is {run.query.focus}.", hint)


def _explain_time_range(group: Group) -> Explanation:
    if group.first_seen and group.first_seen > now():
        text = f"Not filed: its first event is in the future, at {format_minute(group.first_seen)}."
        return Explanation(
            text, "A time with no zone is taken as UTC. A sweep reads the event once that time has come."
        )
    return Explanation("Not filed: its last event is before the time range.", "Sweep a longer `time-range`.")


def explain_ticket(ticket: str, run: RunContext) -> Explanation:
    """Explain the status of an error that `ticket` covers."""
    indexed_ticket = run.ticket_index.entries[ticket]
    blocker = get_blocker(ticket, run)
    exit_condition = blocker.exit_condition if blocker else ""
    if indexed_ticket.is_duplicate:
        original = indexed_ticket.duplicate_of or "a ticket that sweny cannot identify"
        return Explanation(
            f"Not filed again: its ticket, {ticket}, was closed as a duplicate of {original}.", exit_condition
        )
    if indexed_ticket.state == "dismissed":
        hint = f"To have it investigated again, reopen it, or run `sweny memory forget {ticket.lstrip('#')}`."
        return Explanation(f"Not filed again: a user dismissed its ticket, {ticket}.", hint)
    if indexed_ticket.state == "moved":
        return Explanation(
            f"Not filed again: its ticket, {ticket}, was transferred, and still covers it.", exit_condition
        )
    if indexed_ticket.state == "deleted":
        hint = "A sweep notices that when a +1 falls due, and then investigates the error again."
        return Explanation(f"Its ticket, {ticket}, was deleted.", hint)
    if indexed_ticket.ignored_until and indexed_ticket.last_command_at and is_ignored(indexed_ticket, now()):
        is_permanent = indexed_ticket.ignored_until - indexed_ticket.last_command_at >= MAX_IGNORE_PERIOD
        until = "" if is_permanent else f" until {format_minute(indexed_ticket.ignored_until)}"
        text = f"Filed as {ticket}, where `/sweny ignore` has silenced it{until}."
        return Explanation(text, exit_condition)
    if indexed_ticket.incident:
        text = f"Not filed separately: it is part of the outage {ticket}."
        return Explanation(text, "Once that is closed, it counts as new.")
    if indexed_ticket.state == "open":
        return Explanation(f"Filed as {ticket}, which is open.")
    hint = "An event reopens it once `reopen-grace` has passed since the closing, or its fix is deployed."
    return Explanation(f"Filed as {ticket}, which is {indexed_ticket.state}.", hint)


def explain_noise(noise_group: ClassifiedGroup) -> Explanation:
    text = (
        f"Not filed separately: it was seen once, with no stack trace, as were {MAX_SINGLETONS_PER_SERVICE} "
        "or more other messages of its service. They are judged together, as noise."
    )
    reference = (
        f"They have the ticket {noise_group.ticket}"
        if noise_group.ticket
        else f"Their fingerprint is {noise_group.group.fingerprint}"
    )
    return Explanation(text, f"{reference}. A message that comes a second time is judged on its own.")


def explain_swept_group(
    classified_group: ClassifiedGroup, stored: MemoryDocument, run: RunContext
) -> list[Explanation]:
    """Explain the status of an error that a sweep sees. `stored` is the memory saved by the last sweep."""
    if classified_group.ticket:
        return [explain_ticket(classified_group.ticket, run)]
    if group_state.is_low(stored, classified_group.group):
        return [_explain_low_verdict(classified_group.group, stored)]
    previous_failure = _explain_previous_failure(classified_group.group, stored, run)
    if not (run.agent or previous_failure) and estimate_severity(classified_group.group) == "low":
        hint = "With a model, it is investigated."
        return [Explanation("Not filed: with no model, rules judge it low, as it is no error and has no trace.", hint)]
    next_step = _explain_next_step(classified_group, stored, run)
    return [previous_failure, next_step] if previous_failure else [next_step]


def _explain_low_verdict(group: Group, stored: MemoryDocument) -> Explanation:
    judged_at = group_state.get_low_verdict_time(stored, group)
    hint = (
        f"That verdict expires at {format_minute(judged_at + group_state.LOW_VERDICT_TTL)}. "
        f"To end it now, run `sweny memory forget {group_state.find_low_key(stored, group)}`."
    )
    return Explanation(f"Not filed: it was judged low at {format_minute(judged_at)}.", hint)


def _explain_previous_failure(group: Group, stored: MemoryDocument, run: RunContext) -> Explanation | None:
    """Explain why previous sweeps failed to file `group`, or return None if none failed."""
    filings = run.ticket_index.stored.filings
    attempts = group_state.find_attempts(stored, group)
    if filing := next((filings[key] for key in group.keys if key in filings), None):
        cause = f"writing its ticket failed at {format_minute(filing.since)}, or met the run's cap on writes"
    elif attempts and attempts.no_finding_count:
        investigations = pluralize(attempts.no_finding_count, "investigation")
        cause = f"{investigations} gave no finding, the last at {format_minute(attempts.last_attempt_at)}"
    elif attempts:
        cause = f"it was investigated at {format_minute(attempts.last_attempt_at)}, but no ticket was written"
    elif _get_defer_reason(group, stored) == "unfinished":
        cause = "a sweep chose it and stopped before it had a finding, at a failure or a cap on spending"
    else:
        return None
    return Explanation(f"Not filed: {cause}.", _SEE_LOG_HINT)


def _get_defer_reason(group: Group, stored: MemoryDocument) -> DeferReason | None:
    """Return the reason why the last sweep deferred `group`, or None."""
    for checkpoint in stored.checkpoints.values():
        for key in get_lookup_keys(group):
            if key in checkpoint.deferred_groups:
                return checkpoint.deferred_groups[key].reason
    return None


def _explain_next_step(classified_group: ClassifiedGroup, stored: MemoryDocument, run: RunContext) -> Explanation:
    """Explain what the next sweep would do with an error that has no ticket or verdict."""
    attempts = group_state.find_attempts(stored, classified_group.group)
    if attempts and group_state.is_backing_off(stored, classified_group.group):
        hint = f"To have the next sweep try, run `sweny memory forget {classified_group.group.fingerprint}`."
        return Explanation(
            f"It waits for a retry, from {format_minute(group_state.get_next_attempt_time(attempts))}.", hint
        )
    spent, cap = stored.spending.get(now().date(), 0.0), run.settings[MAX_DAILY_COST]
    if is_daily_cap_reached(spent, cap):
        text = f"Not filed yet: today's sweeps have spent ${spent:.2f}, and `max-daily-cost-usd` is {cap:g}."
        return Explanation(
            text, "It stays queued. If no request fits under the cap, it is deferred until midnight UTC."
        )
    if classified_group.status == "waiting":
        return Explanation(f"Not filed yet: it {classified_group.reason}.")
    if classified_group.status == "incident":
        text = f"Not filed yet: it is one of over {scheduler.INCIDENT_GROUP_THRESHOLD} errors that began together."
        return Explanation(text, "The next sweep files them as one outage.")
    if classified_group.parent_keys:
        text = "Not filed yet: it shares a fingerprint with a known error, but fails on another line or message."
        return Explanation(text, "The next sweep investigates whether it is another bug.")
    return Explanation("Not filed yet: the next sweep investigates it.", _explain_delay(classified_group.group, stored))


def _explain_delay(group: Group, stored: MemoryDocument) -> str:
    defer_reason = _get_defer_reason(group, stored)
    if defer_reason == "unfinished":
        return "The last sweep chose it, and did not finish it."
    if defer_reason:
        return f"At the last sweep it waited for {DEFER_REASONS[defer_reason]}."
    if group_state.find_low_key(stored, group):
        judged_at = group_state.get_low_verdict_time(stored, group)
        return f"It was judged low at {format_minute(judged_at)}, and that verdict has expired."
    last_read = checkpoints.get_read_until(stored, ())
    if last_read is None:
        return f"Memory records no sweep. {_PREVIEW_HINT} For a job's memory, add `--memory git`."
    progress = f"Sweeps have read up to {format_minute(last_read)}"
    if group.first_seen and group.first_seen < last_read:
        return f"{progress} and have no record of it: it came late, or they filter it."
    return f"{progress}. {_PREVIEW_HINT}"
