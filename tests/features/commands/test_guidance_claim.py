"""Tests of when the final reply to `/sweny fix` may present a fix as the command's result."""

from typing import get_args

import pytest

from triage.domain.claims import InsufficientEvidence
from triage.features.commands.guidance_claim import (
    GuidanceApplied,
    GuidanceEvidence,
    GuidancePending,
    check_guidance_applied,
)
from triage.memory.schema import GuidanceState, Stage


@pytest.mark.parametrize("state", get_args(GuidanceState))
def test_only_sent_or_absent_guidance_is_applied(state):
    for stage in (None, *get_args(Stage)):
        claim = check_guidance_applied(GuidanceEvidence(state, stage))
        assert (claim == GuidanceApplied()) == (state in ("none", "sent"))


@pytest.mark.parametrize(
    ("state", "stage", "expected_type"),
    [
        ("pending", "in_review", GuidancePending),
        ("pending", "fix_failed", GuidancePending),
        ("pending", "given_up", GuidancePending),
        ("pending", "merged", InsufficientEvidence),
        ("pending", None, InsufficientEvidence),
        ("edited", "in_review", InsufficientEvidence),
        ("unusable", "in_review", InsufficientEvidence),
    ],
)
def test_guidance_stays_pending_only_while_a_model_can_receive_it(state, stage, expected_type):
    assert type(check_guidance_applied(GuidanceEvidence(state, stage))) is expected_type
