"""Builds the prompt context for a model that investigates a variant of a known error, or a failed fix."""

from triage.cases.policy import MERGED_STAGES
from triage.domain.text import shorten
from triage.domain.tickets import Ticket
from triage.errors import TriageError
from triage.features.gather.variants import NewVariant
from triage.memory.schema import Fix
from triage.runtime.context import RunContext
from triage.runtime.model_call import wrap_in_tag

_MAX_DIFF_LENGTH = 8000
_MAX_TICKET_LENGTH = 1500
_STATE_DESCRIPTIONS = {
    "dismissed": "a user dismissed",
    "open": "is open",
    "closed": "is closed",
    "fixed": "a fix closed",
}


def describe_variant(variant: NewVariant, run: RunContext) -> str:
    """Return prompt context on the previous classification of the fingerprint of `variant`."""
    opening = "These events share a fingerprint with a known error, but fail on another line or with another message."
    indexed_ticket = run.ticket_index.entries.get(variant.owner)
    ticket = run.ticket_index.fetch_ticket(variant.owner) if indexed_ticket else None
    if indexed_ticket is None or ticket is None:
        return f"{opening} That error was judged low. Judge these events on their own."
    parts = [
        f"{opening} That error has the ticket {variant.owner}, "
        f"which {_STATE_DESCRIPTIONS.get(indexed_ticket.state, 'no longer exists')}. "
        "If the cause is the same, they are its duplicate. If it is not, they are a new finding.",
        _quote_ticket(ticket, run),
    ]
    if indexed_ticket.case and indexed_ticket.case.stage in MERGED_STAGES:
        parts.append(_quote_fix(indexed_ticket.case.fix, run))
    return "\n".join(filter(None, parts))


def describe_failed_fix(ticket: str, run: RunContext) -> str:
    """Return prompt context with `ticket` and the merged fix after which the error recurred."""
    case = run.ticket_index.entries[ticket].case
    tracker_ticket = run.ticket_index.fetch_ticket(ticket)
    assert case
    parts = [
        f"This error is the ticket {ticket}. Its fix, {case.fix.pull_request_id}, was merged, and the error continues. "
        "Find what that fix missed, and give a revised cause and approach.",
        _quote_ticket(tracker_ticket, run) if tracker_ticket else "",
        _quote_fix(case.fix, run),
    ]
    return "\n".join(filter(None, parts))


def _quote_ticket(ticket: Ticket, run: RunContext) -> str:
    return wrap_in_tag("earlier_ticket", shorten(run.redact(f"{ticket.title}\n{ticket.body}"), _MAX_TICKET_LENGTH))


def _quote_fix(fix: Fix, run: RunContext) -> str:
    """Quote the merged diff, or else the PR's description. Return "" on failure, since this context is optional."""
    try:
        pull_request = run.code_host.get_pull_request(fix.pull_request_id) if fix.pull_request_id else None
        text = _read_merge_diff(pull_request.merge_commit if pull_request else fix.commit, run)
        if pull_request and not text:
            text = f"{pull_request.title}\n{pull_request.body}"
    except TriageError as error:
        run.log.log_warning(f"Could not read the failed fix. {error}")
        return ""
    return wrap_in_tag("fix_that_failed", shorten(run.redact(text), _MAX_DIFF_LENGTH)) if text else ""


def _read_merge_diff(merge_commit: str | None, run: RunContext) -> str:
    mirror = run.workspace.mirror
    if mirror is None or not merge_commit:
        return ""
    commit = (
        mirror.fetch(merge_commit, "--depth=2")
        if run.code_host.can_push
        else mirror.checkout.resolve_commit(merge_commit)
    )
    return mirror.git("diff", f"{commit}^", commit) if commit else ""
