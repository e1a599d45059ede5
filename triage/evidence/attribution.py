"""Decides which commits a ticket may name as suspects. Bisection, in `fix/proof/bisect.py`, proves one later."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from triage.domain.claims import InsufficientEvidence

MAX_COMMIT_AGE = timedelta(days=3)  # at the first event, for attribution without a model
MAX_TIME_ZONE_OFFSET = timedelta(hours=12)  # a local timestamp without a zone is read as UTC


@dataclass(frozen=True)
class CommitEvidence:
    """The attribution inputs for one existing commit and one error."""

    sha: str
    committed_at: datetime
    first_event_at: datetime | None
    has_model: bool  # whether a model investigated the error
    is_cited: bool = False  # by the model
    wrote_failing_line: bool = False
    is_missing_from_release: bool = False  # the release of the latest event is known, and lacks the commit


def attribute_error(evidence: CommitEvidence) -> str | InsufficientEvidence:
    """Return `evidence.sha` if a ticket may name that commit as a suspect."""
    if evidence.is_missing_from_release:
        return InsufficientEvidence("the failing release does not contain the commit")
    commit_age = evidence.first_event_at - evidence.committed_at if evidence.first_event_at else None
    if evidence.has_model:
        if not evidence.is_cited:
            return InsufficientEvidence("the model did not cite the commit")
        if commit_age is not None and commit_age < -MAX_TIME_ZONE_OFFSET:
            return InsufficientEvidence("the error is older than the commit")
        return evidence.sha
    if not evidence.wrote_failing_line:
        return InsufficientEvidence("the commit did not write the failing line")
    if commit_age is None:
        return InsufficientEvidence("the events have no timestamps")
    if not timedelta(0) <= commit_age <= MAX_COMMIT_AGE:
        return InsufficientEvidence("the commit was not made shortly before the first event")
    return evidence.sha
