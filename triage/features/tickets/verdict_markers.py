"""The idempotency keys of the verdicts on a merged fix, from which a case is restored after memory is lost."""

from collections.abc import Sequence

from triage.cases import transitions
from triage.domain.hashing import compute_digest
from triage.domain.tickets import Comment
from triage.features.tickets.case_comments import UNCONFIRMED_LABEL, parse_revised_analysis
from triage.memory.markers import Marker, find_markers


def compute_recurrence_key(ticket: str, fix_name: str) -> str:
    """Return the key of the verdict that the error recurred."""
    return compute_digest(ticket, fix_name, "back")


def compute_revised_cause_key(ticket: str, fix_name: str) -> str:
    """Return the key of a reinvestigation that is posted after the verdict, in its own comment."""
    return compute_digest(ticket, fix_name)


def compute_no_recurrence_key(ticket: str, fix_name: str) -> str:
    """Return the key of the verdict that the error has stopped, or that this is not confirmed."""
    return compute_digest(ticket, fix_name, "stayed away")


def parse_verdict_events(ticket: str, fix_name: str, comments: Sequence[Comment]) -> list[transitions.CaseEvent]:
    """Return the case events for the verdict on `fix_name` in `comments`, or an empty list if there is none."""
    if recurrence := _find_comment(compute_recurrence_key(ticket, fix_name), comments):
        revised_cause = _find_comment(compute_revised_cause_key(ticket, fix_name), comments)
        if parse_revised_analysis([revised_cause or recurrence]):
            # The reinvestigation is not repeated. A fix that it planned is lost like any other pending fix.
            return [transitions.record_recurrence, transitions.record_no_fix_planned]
        return [transitions.record_recurrence]
    if verdict := _find_comment(compute_no_recurrence_key(ticket, fix_name), comments):
        is_unconfirmed = verdict.body.startswith(UNCONFIRMED_LABEL)
        return [transitions.record_inconclusive_verdict if is_unconfirmed else transitions.record_confirmation]
    return []


def _find_comment(idempotency_key: str, comments: Sequence[Comment]) -> Comment | None:
    marker = Marker("note", (idempotency_key,))
    return next((comment for comment in comments if comment.trusted and marker in find_markers(comment.body)), None)
