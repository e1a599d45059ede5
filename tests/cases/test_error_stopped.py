"""The claim "the error has stopped", and which run may make it, called directly."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from triage.cases.error_stopped_claim import ErrorStopped, ErrorStoppedEvidence, ServiceEvidence, claim_error_stopped
from triage.domain.activity import Activity
from triage.memory.checkpoints import get_verdict_checkpoint
from triage.memory.schema import MemoryDocument, SourceCheckpoint

START = datetime(2031, 3, 3, tzinfo=UTC)
END = START + timedelta(days=2)


def build_service(entry_count=2000, *, name="shop", baseline_count=1000, gap_hours=0, is_error_only=False):
    last_entry_at = END - timedelta(hours=gap_hours) if entry_count else None
    return ServiceEvidence(name, Activity(entry_count, last_entry_at, is_error_only), baseline_count)


def build_evidence(*services, **fields):
    return replace(ErrorStoppedEvidence(START, END, 480, services), **fields)


@pytest.mark.parametrize(
    "services",
    [
        [build_service()],
        [build_service(500)],
        [build_service(gap_hours=23)],
        [build_service(120, baseline_count=0)],
        [build_service(1, gap_hours=40, is_error_only=True)],
        [build_service(0, is_error_only=True), build_service()],
    ],
)
def test_a_service_that_kept_running_confirms_the_fix(services):
    assert claim_error_stopped(build_evidence(*services)) == ErrorStopped(480)


@pytest.mark.parametrize(
    ("evidence", "expected_reason"),
    [
        (build_evidence(build_service(0)), "no logs of the service shop in that period"),
        (build_evidence(build_service(400)), "only 20% of its earlier rate"),
        (build_evidence(build_service(48, baseline_count=0)), "only 10% of its earlier rate"),
        (build_evidence(build_service(gap_hours=25)), "after 2031-03-03 23:00 UTC"),
        (build_evidence(build_service(0, is_error_only=True)), "no other event or session"),
        (build_evidence(build_service(), build_service(0, name="mail")), "the service mail"),
        (build_evidence(build_service(800), expected_event_count=5), "only 40%"),
        (build_evidence(build_service(), expected_event_count=4.9), "fewer than 5 events"),
        (build_evidence(build_service(), expected_event_count=None), "old rate is not known"),
        (build_evidence(build_service(), missed_event_at=END), "an event at 2031-03-05 00:00 UTC"),
        (build_evidence(ServiceEvidence("shop", Activity(has_undated_entries=True), 0)), "no full dates"),
        (build_evidence(), "could be hidden"),
        (build_evidence(has_activity_source=False), "cannot show whether the service kept running"),
        (build_evidence(build_service(), query_failure="HTTP 403"), "HTTP 403"),
    ],
)
def test_reason_names_missing_evidence(evidence, expected_reason):
    assert expected_reason in claim_error_stopped(evidence).reason


@pytest.mark.parametrize(
    ("error_keys", "run_keys", "expected_checkpoint"),
    [
        (["current", "unused"], ["current"], END),
        (["unused"], ["current"], END),
        ([], ["current"], END),
        (["other_job"], ["current"], None),
        (["current", "other_job"], ["current", "other_job"], START),
        (["current"], [], None),
    ],
)
def test_only_checkpoints_in_use_decide_when_a_verdict_is_due(error_keys, run_keys, expected_checkpoint):
    ends = {"current": END, "other_job": START, "unused": END - timedelta(days=3)}
    document = MemoryDocument(checkpoints={key: SourceCheckpoint(until=end) for key, end in ends.items()})
    assert get_verdict_checkpoint(document, error_keys, run_keys) == expected_checkpoint
