"""Tests the rule that attributes an error to a commit."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from triage.evidence.attribution import CommitEvidence, attribute_error

FIRST_EVENT = datetime(2031, 3, 3, tzinfo=UTC)
CITED = CommitEvidence("abc1234", FIRST_EVENT - timedelta(hours=3), FIRST_EVENT, has_model=True, is_cited=True)
BLAMED = replace(CITED, has_model=False, is_cited=False, wrote_failing_line=True)


@pytest.mark.parametrize(
    "evidence",
    [
        CITED,
        replace(CITED, committed_at=FIRST_EVENT - timedelta(days=900)),
        replace(CITED, committed_at=FIRST_EVENT + timedelta(hours=8)),
        replace(CITED, first_event_at=None),
        BLAMED,
        replace(BLAMED, committed_at=FIRST_EVENT - timedelta(days=3)),
    ],
)
def test_attributes_commit_with_sufficient_evidence(evidence):
    assert attribute_error(evidence) == "abc1234"


@pytest.mark.parametrize(
    ("evidence", "expected_reason"),
    [
        (replace(BLAMED, has_model=True), "did not cite"),
        (replace(CITED, committed_at=FIRST_EVENT + timedelta(hours=13)), "older than the commit"),
        (replace(CITED, is_missing_from_release=True), "does not contain"),
        (replace(BLAMED, is_missing_from_release=True), "does not contain"),
        (replace(BLAMED, wrote_failing_line=False), "did not write"),
        (replace(BLAMED, first_event_at=None), "no timestamps"),
        (replace(BLAMED, committed_at=FIRST_EVENT - timedelta(days=3, seconds=1)), "shortly before"),
        (replace(BLAMED, committed_at=FIRST_EVENT + timedelta(seconds=1)), "shortly before"),
    ],
)
def test_does_not_attribute_commit_without_evidence(evidence, expected_reason):
    assert expected_reason in attribute_error(evidence).reason
