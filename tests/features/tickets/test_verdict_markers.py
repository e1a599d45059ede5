"""Tests which case events are restored from a ticket's verdict comments."""

import pytest

from triage.cases import transitions
from triage.domain.clock import now
from triage.domain.hashing import compute_digest
from triage.domain.tickets import Comment
from triage.features.tickets.verdict_markers import parse_verdict_events

REVISED_CAUSE = "**Root cause, on a second look:** The name is null."
RECURRED = [transitions.record_recurrence]
REINVESTIGATED = [transitions.record_recurrence, transitions.record_no_fix_planned]


def build_comment(text, *key_parts, trusted=True):
    body = f"{text}\n\n<!-- sweny:v1:note:{compute_digest('#1', *key_parts)} -->"
    return Comment("#1", body, now(), trusted=trusted)


RECURRENCE = build_comment("Still happening.", "#2", "back")
CONFIRMATION = build_comment("The error has stopped: none in 2 days.", "#2", "stayed away")


@pytest.mark.parametrize(
    ("comments", "expected_events"),
    [
        ([], []),
        ([RECURRENCE], RECURRED),
        ([RECURRENCE, build_comment(REVISED_CAUSE, "#2")], REINVESTIGATED),
        ([build_comment(f"Still happening.\n\n{REVISED_CAUSE}", "#2", "back")], REINVESTIGATED),
        ([CONFIRMATION], [transitions.record_confirmation]),
        ([build_comment("Not confirmed: no data.", "#2", "stayed away")], [transitions.record_inconclusive_verdict]),
        ([CONFIRMATION, RECURRENCE], RECURRED),
        ([build_comment("Still happening.", "#3", "back")], []),
        ([build_comment("Still happening.", "#2", "back", trusted=False)], []),
    ],
)
def test_events_follow_the_trusted_markers_of_the_fix(comments, expected_events):
    assert parse_verdict_events("#1", "#2", comments) == expected_events
