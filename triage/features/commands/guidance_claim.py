"""The claim that the guidance of a `/sweny fix` was applied."""

from dataclasses import dataclass

from triage.domain.claims import InsufficientEvidence
from triage.memory.schema import GuidanceState, Stage

# In these stages, a fix written without the guidance has finished, and can be revised or rewritten.
_RETRYABLE_STAGES: tuple[Stage, ...] = ("in_review", "fix_failed", "given_up")


@dataclass(frozen=True)
class GuidanceEvidence:
    state: GuidanceState
    stage: Stage | None  # the case's stage; None if the ticket is closed or ignored, or has no case


@dataclass(frozen=True)
class GuidanceApplied:
    """The command has no guidance, or a model received it."""


@dataclass(frozen=True)
class GuidancePending(InsufficientEvidence):
    """The command must be processed again, and gets no final reply yet."""


def check_guidance_applied(evidence: GuidanceEvidence) -> GuidanceApplied | InsufficientEvidence:
    """Decide whether the final reply to a command may present a fix as its result."""
    if evidence.state in ("none", "sent"):
        return GuidanceApplied()
    if evidence.state == "edited":
        return InsufficientEvidence("the comment was edited or deleted")
    if evidence.state == "unusable":
        return InsufficientEvidence("sweny cannot revise the open PR from this comment")
    if evidence.stage in _RETRYABLE_STAGES:
        return GuidancePending("a fix was already under way without it")
    return InsufficientEvidence("no fix has been started since")
