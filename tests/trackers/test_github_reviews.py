"""Tests edit detection and superseded workflow runs on GitHub."""

import pytest

from tests.fakes.github import FakeGitHub, build_error
from tests.fakes.tracker_state import format_now
from tests.support import commit_files, run_git
from tests.trackers.support import NEW_PULL_REQUEST, connect


@pytest.fixture
def fake(tmp_path):
    commit_files(tmp_path, {"cart.py": "broken\n"})
    run_git(tmp_path, "checkout", "-qb", NEW_PULL_REQUEST.branch)
    commit_files(tmp_path, {"cart.py": "fixed\n"})
    with FakeGitHub(tmp_path / ".git") as service:
        service.add_pull_request(NEW_PULL_REQUEST.branch)
        service.add_issue()
        yield service


def add_commands(fake):
    """Write a command on the issue, on the PR and on a line, and return the three comments."""
    fake.add_review("#1", inline=[("cart.py", 1, "/sweny fix")])
    return [
        fake.add_comment("#2", "/sweny fix"),
        fake.add_pull_request_comment("#1", "/sweny fix"),
        fake.inline_comments[0],
    ]


def get_edited_flags(fake):
    """Return `edited` for the commands of `add_commands`, through every method that reads them."""
    connection = connect(fake)
    discussion = connection.code_host.reviews.get_discussion(connection.code_host.get_pull_request("#1"))
    comments = [
        *connection.tracker.list_changes(None).comments,
        *connection.tracker.list_comments("#2"),
        *discussion.comments,
        discussion.reviews[0].inline[0].comment,
    ]
    return [comment.edited for comment in comments]


@pytest.mark.parametrize("lag_seconds", [1, 60])
def test_a_later_updated_at_is_not_an_edit(fake, lag_seconds):
    for comment in add_commands(fake):
        comment["updated_at"] = format_now(lag_seconds)
    assert get_edited_flags(fake) == [False] * 4


def test_an_edit_one_second_after_creation_is_detected(fake):
    timestamps = {"created_at": format_now(10), "updated_at": format_now(11)}
    for comment in add_commands(fake):
        comment.update(timestamps, edited=True)
    assert get_edited_flags(fake) == [True] * 4


@pytest.mark.parametrize(("lag_seconds", "expected"), [(1, False), (60, True)])
def test_without_graphql_a_short_lag_is_tolerated(fake, lag_seconds, expected):
    fake.fail(build_error(404, "Not Found"), path="/graphql")
    timestamps = {"created_at": format_now(), "updated_at": format_now(lag_seconds)}
    for comment in add_commands(fake):
        comment.update(timestamps)
    assert get_edited_flags(fake) == [expected] * 4


def test_only_a_command_with_a_later_updated_at_costs_a_request(fake):
    fake.add_comment("#2", "/sweny fix")
    fake.edit_comment(fake.add_comment("#2", "A typo"), "No typo")
    assert [comment.edited for comment in connect(fake).tracker.list_changes(None).comments] == [False, True]
    assert not [request for request in fake.requests if request.path == "/graphql"]


def test_edit_times_are_fetched_for_more_than_one_page_of_comments(fake):
    for _ in range(101):
        fake.add_comment("#2", "/sweny fix")["updated_at"] = format_now(60)
    assert [comment.edited for comment in connect(fake).tracker.list_comments("#2")] == [False] * 101


@pytest.mark.parametrize("branch", [NEW_PULL_REQUEST.branch, "main"])
@pytest.mark.parametrize(
    ("state", "second_run", "expected_states"),
    [
        ("passed", {}, ["passed"]),
        ("pending", {}, ["pending"]),
        ("failed", {}, ["failed"]),
        ("cancelled", {}, ["failed", "cancelled"]),
        ("skipped", {}, ["failed", "passed"]),
        ("passed", {"workflow_id": 2}, ["failed", "passed"]),
        ("passed", {"event": "push"}, ["failed", "passed"]),
    ],
)
def test_a_failed_run_is_superseded_only_by_a_real_run_of_the_same_workflow_and_event(
    fake, branch, state, second_run, expected_states
):
    fake.add_workflow_run(branch, "failed")
    latest_check = fake.add_workflow_run(branch, state, **second_run)
    host = connect(fake).code_host
    list_checks = host.reviews.list_base_checks if branch == "main" else host.reviews.list_checks
    checks = list_checks(host.get_pull_request("#1"))
    assert [check.state for check in checks] == expected_states
    assert checks[-1].job == str(latest_check["id"])
