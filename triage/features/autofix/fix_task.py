"""Builds the task for the model that writes a fix, from this run's finding or from a ticket."""

from collections.abc import Sequence

from triage.domain import general_options
from triage.domain.events import Frame, Group
from triage.domain.hashing import compute_digest
from triage.domain.text import shorten
from triage.domain.tickets import Ticket
from triage.evidence import build_bundle
from triage.features.autofix.prompt import FixTask
from triage.features.commands.comments import list_pull_request_comments
from triage.features.investigation.batch import collect_bundles
from triage.features.tickets.metadata_block import parse_ticket_record
from triage.features.tickets.prompt import MAX_COMMENT_CHARS, MAX_TEAM_COMMENTS, describe_ticket
from triage.features.tickets.templates import parse_issue_sections
from triage.runtime.context import RunContext
from triage.runtime.findings import Finding
from triage.runtime.model_call import wrap_in_tag

_MAX_PULL_REQUEST_CHARS = 3000


def build_from_finding(ticket: str, finding: Finding, groups: Sequence[Group], run: RunContext) -> FixTask:
    locations = [f"{item.file}:{item.line} {item.note or ''}" for item in finding.evidence if item.file]
    commits = [item.commit for item in (*finding.evidence, *finding.suspects) if item.commit]
    task = FixTask(
        ticket=ticket,
        title=finding.title,
        root_cause=finding.root_cause,
        fix_approach="\n".join([finding.fix_approach or "", *locations]),
        stack=finding.stack,
        suspects=list(dict.fromkeys(commits)),
        observed="\n".join(sample for group in groups for sample in group.samples),
        closes=[short_id for group in groups for short_id in group.closes],
    )
    if groups:
        task.stack = finding.stack or groups[0].stack
        bundle = collect_bundles(groups[:1], run)[groups[0].fingerprint]
        task.material = bundle.text
        task.observed += f"\n{bundle.production_text}"
    if finding.origin and finding.origin.file:
        throwing_frame = task.stack.frame if task.stack else None
        task.place = Frame(
            finding.origin.file, finding.origin.line, throwing_frame.function if throwing_frame else None
        )
    return task


def build_from_ticket(ticket: Ticket, run: RunContext) -> FixTask:
    """Build a task without a model request. The cause and approach are empty unless `ticket` has sweny's format."""
    record = parse_ticket_record(run.redact(ticket.body))
    title = run.redact(ticket.title)
    text = describe_ticket(ticket, run)
    task = FixTask(
        ticket=ticket.id,
        title=title,
        root_cause=record.root_cause,
        fix_approach=record.fix_approach,
        stack=record.stack,
        material=text + _describe_closed_pull_request(ticket.id, run),
        observed=text,
        closes=record.closes,
    )
    if record.root_cause:  # in a bot-authored ticket, only the sample is production data
        task.observed = parse_issue_sections(run.redact(ticket.body)).get("Sample", "")
    if record.stack:
        group = Group((compute_digest(ticket.id),), title, 1, stack=record.stack)
        bundle = build_bundle(group, run.code_index, run.settings[general_options.DEPTH])
        task.material += f"\n{bundle.text}"
        task.suspects = [commit.sha for commit in bundle.suspects]
        if bundle.locations and record.stack.frame:
            task.place = Frame(bundle.locations[0].path, bundle.locations[0].line, record.stack.frame.function)
    return task


def _describe_closed_pull_request(ticket: str, run: RunContext) -> str:
    """Format the closed PR that this fix replaces and the team's comments, so that the model does not repeat it."""
    case = run.ticket_index.cases.get(ticket)
    pull_request = run.code_host.get_pull_request(case.closed_pr) if case and case.closed_pr else None
    if pull_request is None:
        return ""
    team_comments = [
        comment.body
        for comment in list_pull_request_comments(pull_request, run)
        if comment.trusted and comment.body and not comment.is_bot_authored
    ]
    blocks = [
        "\nThe team closed an earlier fix without merging it, and has asked for another.",
        wrap_in_tag("closed_fix", shorten(pull_request.body, _MAX_PULL_REQUEST_CHARS)),
        *(wrap_in_tag("comment", shorten(body, MAX_COMMENT_CHARS)) for body in team_comments[-MAX_TEAM_COMMENTS:]),
    ]
    return run.redact("\n".join(blocks))
