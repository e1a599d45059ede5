"""Unit tests of the policy for an open PR."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from triage.domain.reviews import Check, Discussion, InlineComment, PullRequestCommit, Review
from triage.domain.tickets import Author, Comment, PullRequest
from triage.features.reviews import policy
from triage.features.reviews.policy import PullRequestContext, ReviewTask, get_pending_tasks
from triage.features.reviews.requests import list_unanswered_requests
from triage.memory.markers import Marker
from triage.memory.schema import ReviewProgress
from triage.outputs.pull_request_body import ProofRecord, format_test_runs, parse_proof_record, split_body

NOW = datetime(2031, 3, 3, tzinfo=UTC)
PULL_REQUEST = PullRequest("#2", "", "Fix", "1-sweny-fix", head="a" * 40, updated_at=NOW)
ADA = Author("ada", "ada")


def build_comment(body, comment_id="1", **fields):
    return Comment("#2", body, NOW, id=comment_id, **{"author": ADA} | fields)


def build_reply(task):
    body = f"Done.{Marker('note', task.keys).format_footer(hidden=True)}"
    return build_comment(body, f"reply-{task.key}", is_bot_authored=True)


def get_tasks(progress=None, timestamp=NOW, **snapshot_fields):
    return get_pending_tasks(
        PullRequestContext(**{"pull_request": PULL_REQUEST} | snapshot_fields), progress or ReviewProgress(), timestamp
    )


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("/sweny fix rename it", "change"),
        ("Thanks.\r\n\r\n/sweny fix", "change"),
        ("/sweny ignore", "command"),
        ("/sweny fxi", "command"),
        ("Why a default?", "question"),
        ("@sweny is this safe?", "question"),
        ("@bob is this safe?", None),
        ("Use `user?.name`, see https://example.com/?q=1", None),
        ("> Why a default?\n\nGuests have none.", None),
        ("Does `/sweny fix` work here?", None),
        ("LGTM", None),
        ("Another sweny asks?\n\n<!-- sweny:v1:note:0123456789abcdef -->", None),
    ],
)
def test_comment_is_classified_by_request_kind(body, kind):
    assert [request.kind for request in list_unanswered_requests(Discussion([build_comment(body)], []))] == [
        kind
    ] * bool(kind)


def test_a_review_is_one_request_until_it_is_dismissed_or_its_author_approves():
    inline = InlineComment(build_comment("/sweny fix this too. Why not?", "inline-2"), "a.py", 3, "2")
    request_source = Review(build_comment("Two things.", "review-1"), "changes_requested", (inline,))
    (request,) = list_unanswered_requests(Discussion([], [request_source]))
    assert request.text == "Two things.\n\nOn a.py:3: /sweny fix this too. Why not?"
    assert not list_unanswered_requests(Discussion([], [replace(request_source, state="dismissed")]))
    assert not list_unanswered_requests(
        Discussion([], [request_source, Review(build_comment("", "review-3"), "approved")])
    )
    other_approval = Review(build_comment("", "review-3", author=Author("bob", "bob")), "approved")
    assert list_unanswered_requests(Discussion([], [request_source, other_approval])) == [request]


def test_only_bot_reply_resolves_request():
    request_source = build_comment("/sweny fix")
    (request,) = list_unanswered_requests(Discussion([request_source], []))
    reply = build_reply(ReviewTask("change", request.key))
    assert not list_unanswered_requests(Discussion([request_source, reply], []))
    assert list_unanswered_requests(Discussion([request_source, replace(reply, is_bot_authored=False)], [])) == [
        request
    ]


def test_reply_limit_stops_comment_loop():
    comments = []
    for number in range(100):
        comments.append(build_comment("/sweny fix again", str(number)))
        requests = list_unanswered_requests(Discussion(comments, []))
        comments += map(
            build_reply,
            get_tasks(requests=requests, replies=[comment for comment in comments if comment.is_bot_authored])[:1],
        )
    assert len([comment for comment in comments if comment.is_bot_authored]) == policy.MAX_REPLIES + 1


def test_commit_without_reply_is_reported_first_and_counts_as_repair():
    checks = [Check("lint", "failed")]
    (repair,) = get_tasks(checks=checks)
    commit = PullRequestCommit(
        "b" * 40, "", "sweny", True, policy.format_revision_message("Repair", "Sorted.", repair, proven=True)
    )
    (report,) = get_tasks(checks=checks, commits=[commit])
    assert (report.kind, report.keys, report.pushed.summary) == ("report", repair.keys, "Sorted.")
    assert get_tasks(checks=checks, commits=[replace(commit, is_bot_authored=False)]) == []


@pytest.mark.parametrize("state", ["passed", "pending", "cancelled"])
def test_non_failed_check_creates_no_task(state):
    assert get_tasks(checks=[Check("tests", state)]) == []


def test_conflict_precedes_checks_and_ignored_ticket_gets_neither():
    snapshot_fields = {"pull_request": replace(PULL_REQUEST, conflicts=True), "checks": [Check("tests", "failed")]}
    assert [task.kind for task in get_tasks(**snapshot_fields)] == ["merge"]
    assert get_tasks(**snapshot_fields, ignored=True) == []


@pytest.mark.parametrize(
    ("base_moves", "expected_count"), [(False, len(policy.RECHECK_DELAYS)), (True, policy.MAX_RECHECKS)]
)
def test_a_blocked_draft_is_tried_a_bounded_number_of_times(base_moves, expected_count):
    progress = ReviewProgress()
    for hour in range(24 * 90):
        timestamp, conditions = NOW + timedelta(hours=hour), str(hour) if base_moves else "same"
        if get_tasks(progress, timestamp, conditions=conditions, blocked=True):
            progress = ReviewProgress(
                rechecks=progress.rechecks + 1, rechecked_at=timestamp, conditions_hash=conditions
            )
    assert progress.rechecks == expected_count


def test_attempt_limit_is_per_task():
    progress = ReviewProgress(task="a", attempts=policy.MAX_ATTEMPTS, next_try=NOW + timedelta(hours=1))
    assert policy.has_exhausted_attempts(ReviewTask("change", "a"), progress) and not policy.has_exhausted_attempts(
        ReviewTask("change", "b"), progress
    )
    assert not policy.can_start(ReviewTask("change", "b"), progress, NOW) and policy.can_start(
        ReviewTask("command", "b"), progress, NOW
    )


def test_pr_is_not_idle_within_a_second_of_last_update():
    assert not policy.is_state_stable(PULL_REQUEST, NOW + timedelta(seconds=0.9))
    assert policy.is_state_stable(PULL_REQUEST, NOW + timedelta(seconds=5))


@given(st.text(min_size=1, max_size=60), st.lists(st.text(min_size=1, max_size=30), max_size=3))
def test_proof_record_round_trips_as_one_sanitized_line(command, paths):
    record = ProofRecord(command, tuple(paths), blocked=True)
    line = record.format_line(str)
    assert not set(line.strip()[4:-3]) & set("<>@#:\n")
    body = f"> **Draft.** Why.\n\nText{format_test_runs('output')}{line}\n\nFixes #1".replace("\n", "\r\n")
    assert parse_proof_record(body) == record and split_body(body) == ("Text", "\n\nFixes #1")


def test_a_body_with_no_record_keeps_its_closing_lines():
    body = "## Change\n\nFixes the lookup.\n\nFor @acme/shop.\n\nFixes ENG-4 (https://example.com)"
    assert split_body(body) == ("## Change\n\nFixes the lookup.", body[body.index("\n\nFor") :])
