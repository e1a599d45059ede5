"""Tests the rules that compute a ticket's pending actions."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from triage.cases.policy import (
    MAX_ATTEMPTS,
    MAX_TRANSIENT_FAILURES,
    CaseContext,
    get_error_free_period,
    get_pending_actions,
)
from triage.domain.events import Group
from triage.memory.schema import Case, Fix, IndexedTicket, PendingNotification, StoredCommand

FINGERPRINT = "a" * 16


def get_time(hours):
    return datetime(2031, 3, 3, tzinfo=UTC) + timedelta(hours=hours)


def build_ticket(**fields):
    return partial(
        IndexedTicket, filed_at=get_time(0), linked_at={FINGERPRINT: get_time(0)}, seen_count=1, seen_until=get_time(0)
    )(**fields)


def build_context(hours, key=FINGERPRINT, **fields):
    return CaseContext([Group((key,), "It broke", 5, last_seen=get_time(hours))], **fields)


def build_merged_ticket(state="fixed", counted=240, **fix):
    """Build a ticket whose fix was merged at hour 24, for an error that had 10 events an hour."""
    fix = partial(Fix, branch="1-sweny-fix", pull_request_id="#2", merged_at=get_time(24))(**fix)
    case = Case(stage="merged", fix=fix, baseline_count=counted, baseline_start=get_time(0))
    return build_ticket(state=state, closed_at=None if state == "open" else get_time(24), case=case)


@pytest.mark.parametrize(
    ("previous_hours", "hours", "is_due"),
    [([], 1, True), ([1], 24, False), ([1], 25, True), ([1, 25], 192, False), ([1, 25], 193, True)],
)
def test_plus_one_is_due_immediately_then_after_a_day_then_weekly(previous_hours, hours, is_due):
    indexed_ticket = build_ticket(plus_ones=[get_time(hour) for hour in previous_hours])
    assert get_pending_actions(indexed_ticket, build_context(hours), get_time(hours)) == (
        {"plus_one"} if is_due else set()
    )


@pytest.mark.parametrize(
    ("fields", "event", "expected_actions"),
    [
        ({"state": "closed"}, 35, {"reopen", "plus_one"}),
        ({"state": "closed"}, 33, set()),
        ({"state": "closed"}, 9, set()),
        ({"state": "closed", "locked": True}, 35, {"reopen"}),
        ({"state": "closed", "incident": True}, 35, set()),
        ({"state": "fixed"}, 33, set()),
        ({"state": "fixed"}, 35, {"reopen", "plus_one"}),
        ({"state": "dismissed"}, 35, set()),
        ({"state": "moved"}, 35, set()),
        ({"state": "deleted"}, 35, set()),
    ],
)
def test_reopen_depends_on_state_and_event_time(fields, event, expected_actions):
    assert (
        get_pending_actions(build_ticket(closed_at=get_time(10), **fields), build_context(event), get_time(40))
        == expected_actions
    )


def test_newly_matched_fingerprint_is_written_immediately():
    assert get_pending_actions(build_ticket(plus_ones=[get_time(1)]), build_context(2, key="b" * 16), get_time(2)) == {
        "plus_one"
    }


@pytest.mark.parametrize(
    ("stage", "fix", "expected_actions"),
    [
        ("open", {}, set()),
        ("fix_owed", {}, {"fix"}),
        ("fix_owed", {"next_try": get_time(2)}, set()),
        ("fix_owed", {"attempts": MAX_ATTEMPTS}, {"give_up"}),
        ("fix_owed", {"attempts": MAX_ATTEMPTS, "next_try": get_time(2)}, set()),
        ("fix_owed", {"setbacks": MAX_TRANSIENT_FAILURES - 1}, {"fix"}),
        ("pushed", {"attempts": MAX_ATTEMPTS}, {"open_pr"}),
        ("pushed", {"setbacks": MAX_TRANSIENT_FAILURES}, {"give_up"}),
        ("fix_failed", {}, {"give_up"}),
        ("given_up", {}, set()),
        ("in_review", {}, {"watch_pr"}),
        ("declined", {}, set()),
    ],
)
def test_pending_actions_by_stage(stage, fix, expected_actions):
    case = Case(stage=stage, fix=Fix(**fix))
    assert get_pending_actions(build_ticket(case=case), CaseContext(), get_time(1)) == expected_actions
    assert get_pending_actions(
        build_ticket(case=case, state="dismissed"), CaseContext(), get_time(1)
    ) == expected_actions & {"watch_pr"}


def test_marker_only_ticket_has_no_pending_actions():
    assert (
        get_pending_actions(
            build_ticket(state="fixed", closed_at=get_time(1)), CaseContext(read_until=get_time(900)), get_time(900)
        )
        == set()
    )


@pytest.mark.parametrize(
    ("next_try", "hours", "is_due"), [(None, 1, True), (get_time(2), 1, False), (None, 8 * 24, False)]
)
def test_notification_is_retried_for_a_week(next_try, hours, is_due):
    case = Case(pending_notifications={"issue": PendingNotification(since=get_time(0), next_try=next_try)})
    assert get_pending_actions(build_ticket(case=case), CaseContext(), get_time(hours)) == (
        {"announce"} if is_due else set()
    )


RECURRENCE_ACTIONS = {"reopen", "report_back", "investigate"}


@pytest.mark.parametrize(
    ("indexed_ticket", "context", "expected_actions"),
    [
        (build_merged_ticket(), build_context(30), set()),
        (build_merged_ticket(), build_context(49), RECURRENCE_ACTIONS),
        (build_merged_ticket(), build_context(30, release="has_fix"), RECURRENCE_ACTIONS),
        (build_merged_ticket(), build_context(99, release="before_fix"), set()),
        (build_merged_ticket(), build_context(193, release="before_fix"), {"report_old_release"}),
        (build_merged_ticket(deployed_at=get_time(60)), build_context(59), set()),
        (build_merged_ticket(deployed_at=get_time(26)), build_context(26.5), set()),
        (build_merged_ticket(deployed_at=get_time(26)), build_context(28), RECURRENCE_ACTIONS),
        (build_merged_ticket("closed"), build_context(30), set()),  # a tracker that does not report what closed it
        (build_merged_ticket("open"), build_context(49), RECURRENCE_ACTIONS - {"reopen"}),
        (build_merged_ticket("dismissed"), build_context(49), set()),
        (build_merged_ticket(branch=""), build_context(49), RECURRENCE_ACTIONS - {"investigate"}),
    ],
)
def test_detects_recurrence_after_fix(indexed_ticket, context, expected_actions):
    assert get_pending_actions(indexed_ticket, context, get_time(100)) == expected_actions


@pytest.mark.parametrize(
    ("indexed_ticket", "context", "expected_actions"),
    [
        (build_merged_ticket(), CaseContext(read_until=get_time(48)), {"confirm"}),
        (build_merged_ticket(), CaseContext(read_until=get_time(47)), set()),
        (build_merged_ticket(), CaseContext(), set()),
        (build_merged_ticket(), CaseContext(read_until=get_time(60), grace_period=timedelta(days=3)), set()),
        (
            build_merged_ticket(deployed_at=get_time(30)),
            CaseContext(read_until=get_time(54), grace_period=timedelta(days=3)),
            {"confirm"},
        ),
        (build_merged_ticket(deployed_at=get_time(30)), CaseContext(read_until=get_time(53)), set()),
        (build_merged_ticket(next_try=get_time(1001)), CaseContext(read_until=get_time(48)), set()),
        (build_merged_ticket(counted=1), CaseContext(read_until=get_time(4 * 24)), set()),
        (build_merged_ticket(counted=1), CaseContext(read_until=get_time(6 * 24)), {"confirm"}),
        (build_merged_ticket(counted=0), CaseContext(read_until=get_time(15 * 24)), {"report_unconfirmed"}),
    ],
)
def test_a_confirmation_needs_evidence(indexed_ticket, context, expected_actions):
    assert get_pending_actions(indexed_ticket, context, get_time(1000)) == expected_actions


def test_error_free_period_starts_at_last_event():
    case = build_merged_ticket().case
    case.last_event = get_time(30)
    period = get_error_free_period(case, CaseContext(read_until=get_time(56)))
    assert (period.duration, round(period.expected_event_count)) == (timedelta(hours=26), 260)


@pytest.mark.parametrize(
    "indexed_ticket",
    [build_ticket(), build_ticket(state="closed"), build_ticket(case=Case(stage="fix_owed")), build_merged_ticket()],
)
def test_ignored_ticket_has_no_pending_actions_until_expiry(indexed_ticket):
    indexed_ticket = indexed_ticket.model_copy(update={"ignored_until": get_time(100)})
    assert (
        get_pending_actions(indexed_ticket, build_context(99), get_time(99))
        == set()
        != get_pending_actions(indexed_ticket, build_context(100), get_time(100))
    )


@pytest.mark.parametrize(
    ("stage", "command", "expected_actions"),
    [
        ("fix_owed", {}, {"take_command"}),
        ("fix_owed", {"state": "taken"}, {"fix", "answer_command"}),
        ("fix_owed", {"state": "taken", "told_to_wait": True}, {"fix"}),
        ("in_review", {"state": "taken", "told_to_wait": True}, {"watch_pr", "answer_command"}),
        ("open", {"state": "answered"}, set()),
        ("open", {"verb": "investigate", "next_try": get_time(2)}, set()),
    ],
)
def test_command_gets_a_reply_and_at_most_one_interim_reply(stage, command, expected_actions):
    stored = StoredCommand(**{"verb": "fix", "written_at": get_time(0)} | command)
    assert (
        get_pending_actions(
            build_ticket(case=Case(stage=stage), commands={FINGERPRINT: stored}), CaseContext(), get_time(1)
        )
        == expected_actions
    )
