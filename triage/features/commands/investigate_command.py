"""`/sweny investigate`: investigates a ticket's error again, with the team's comments, and updates its root cause."""

from dataclasses import replace

from triage.cases.policy import ATTEMPT_DELAYS, MAX_ATTEMPTS
from triage.domain.agent import AgentError
from triage.domain.clock import now
from triage.domain.events import Group
from triage.domain.hashing import compute_digest
from triage.domain.text import pluralize
from triage.domain.tickets import Ticket
from triage.engine import NodeCall
from triage.evidence import describe_trend
from triage.features.commands import replies
from triage.features.commands.comments import PendingCommand
from triage.features.investigation.batch import BatchInvestigation
from triage.features.tickets import case_comments, issue_body
from triage.features.tickets.metadata_block import UNKNOWN, escape_record_headers, parse_ticket_record
from triage.features.tickets.prompt import describe_ticket
from triage.features.tickets.templates import parse_issue_sections, sanitize_prose
from triage.memory.markers import split_footer
from triage.memory.schema import StoredCommand
from triage.outputs.requests import BodyReplacement, CommentRequest
from triage.retry import get_backoff_delay
from triage.runtime.context import RunContext
from triage.runtime.findings import ClassifiedGroup, Finding
from triage.runtime.model_call import wrap_in_tag

MAX_INVESTIGATIONS_PER_RUN = 3


def get_investigation_blocker(ticket: str, run: RunContext) -> str | None:
    """Return why this run cannot investigate `ticket`, or None if it can."""
    if run.agent is None:
        return replies.NO_MODEL
    if run.state.model_failed:
        return replies.MODEL_FAILED
    if ticket in run.state.reinvestigated_tickets:
        return "This run has already investigated the ticket."
    if len(run.state.reinvestigated_tickets) >= MAX_INVESTIGATIONS_PER_RUN:
        return f"A run reinvestigates at most {MAX_INVESTIGATIONS_PER_RUN} tickets."
    return None


def reinvestigate_ticket(
    command: PendingCommand, ticket: Ticket, hint: str, call: NodeCall, run: RunContext
) -> CommentRequest | None:
    """Investigate `ticket` and return the reply: the new root cause, or why there is none."""
    if command.stored.attempts >= MAX_ATTEMPTS:
        attempts = pluralize(command.stored.attempts, "investigation")
        return command.build_reply(f"{attempts} ended with no finding. To try again, comment `/sweny investigate`.")
    group = _resolve_group(ticket, run)
    classified_group = ClassifiedGroup(
        status="new",
        group=group,
        trend=describe_trend(group),
        ticket=ticket.id,
        history=_build_prompt_context(ticket, hint, run),
    )
    run.state.reinvestigated_tickets.add(command.ticket)
    _count_attempt(command, run)
    tokens_before = run.log.total_usage.input_tokens
    findings = []
    failure = f"The model gave no finding for {ticket.id}."
    try:
        findings = BatchInvestigation([classified_group], call, run).investigate_batch()
    except AgentError as error:
        run.state.model_failed = True
        failure = str(error)
    if findings:
        return _build_reply(command, ticket, findings[0], group)
    run.log.log_error(failure)
    _record_failure(command, run, paid=run.log.total_usage.input_tokens > tokens_before)
    return command.build_deferral_reply(failure)


def _resolve_group(ticket: Ticket, run: RunContext) -> Group:
    """Return the group that this sweep observed for `ticket`, or else one built from the ticket's record."""
    ticket_index = run.ticket_index
    observed_groups = [
        observed.group
        for observed in run.state.observed_groups
        if ticket_index.find_by_group(observed.group) == ticket.id
    ]
    if observed_groups:
        return max(observed_groups, key=lambda group: group.count)
    indexed_ticket = ticket_index.entries[ticket.id]
    body = run.redact(ticket.body)
    key = min(indexed_ticket.keys, default=compute_digest(ticket.id))
    return Group(
        (key,),
        run.redact(ticket.title),
        indexed_ticket.seen_count or 1,
        stack=parse_ticket_record(body).stack,
        sampled=True,
    )


def _build_prompt_context(ticket: Ticket, hint: str, run: RunContext) -> str:
    parts = [
        f"This error is the ticket {ticket.id}, and its team has asked for a new investigation. The cause that it "
        "gives may be wrong. Weigh what the team says against the code, and give the cause and the approach anew.",
        describe_ticket(ticket, run),
    ]
    if hint:
        parts += ["Their hint, which is the first thing to check:", wrap_in_tag("hint", hint)]
    return "\n".join(parts)


def _count_attempt(command: PendingCommand, run: RunContext) -> None:
    """Increment and save the attempt count immediately, so that the attempt counts even if the run is killed."""

    def increment(stored: StoredCommand) -> None:
        stored.attempts += 1

    run.ticket_index.change_command(command.ticket, command.key, increment)
    run.ticket_index.memory.save()


def _record_failure(command: PendingCommand, run: RunContext, *, paid: bool) -> None:
    """Schedule a retry if `paid`. Otherwise a cap or an outage stopped the attempt, and it does not count."""
    timestamp = now()

    def apply(stored: StoredCommand) -> None:
        if paid:
            stored.next_try = timestamp + get_backoff_delay(stored.attempts, ATTEMPT_DELAYS)
        else:
            stored.attempts = max(0, stored.attempts - 1)

    run.ticket_index.change_command(command.ticket, command.key, apply)


def _build_reply(command: PendingCommand, ticket: Ticket, finding: Finding, group: Group) -> CommentRequest:
    old_sections = parse_issue_sections(split_footer(ticket.body)[0])
    new_sections = {
        "Root cause": sanitize_prose(finding.root_cause),
        "Recommended fix": issue_body.format_recommendation(finding) or UNKNOWN,
    }
    replacements = tuple(
        BodyReplacement(old_sections[name], escape_record_headers(text))
        for name, text in new_sections.items()
        if old_sections.get(name)
    )
    text = case_comments.format_reinvestigation(finding, issue_body.format_evidence(finding, [group]))
    return replace(command.build_reply(text), replacements=replacements)
