"""Tests GitLab-specific behaviour."""

import time
from dataclasses import replace

import pytest

from tests.fakes.gitlab import FakeGitLab
from tests.fakes.server import Response
from tests.trackers.support import MARKER, NEW_PULL_REQUEST, build_new_ticket, connect, get_probe_failures
from triage.domain.clock import from_iso
from triage.errors import ServiceError
from triage.features.commands.parser import read_command


@pytest.fixture
def fake():
    with FakeGitLab() as service:
        yield service


@pytest.mark.parametrize("project", ["42", "acme/shop", "acme%2Fshop"])
def test_accepts_project_id_or_path_and_both_issue_urls(fake, project):
    tracker = connect(fake, GITLAB_PROJECT_ID=project, GITLAB_BASE_URL=f"{fake.url}/api/v4/").tracker
    url = tracker.create_ticket(build_new_ticket(tracker)).url
    assert tracker.get_ticket(url).id == tracker.get_ticket(url.replace("/issues/", "/work_items/")).id == "#1"


def test_error_names_inaccessible_project(fake):
    with pytest.raises(ServiceError, match="cannot access the project acme/shoq: check gitlab-project-id"):
        connect(fake, GITLAB_PROJECT_ID="acme/shoq").tracker.list_changes(None)


def test_retries_after_rate_limit_reset(fake, delays):
    fake.fail(Response("Retry later", 429, {"ratelimit-reset": int(time.time()) + 20}), times=1)
    connect(fake).tracker.list_changes(None)
    assert delays == [pytest.approx(20, abs=5)]


def test_reports_guest_as_untrusted_and_ticket_as_locked(fake):
    fake.lock_issue(fake.add_issue(body=MARKER, author="guest"))
    (ticket,) = connect(fake).tracker.list_changes(None).tickets
    assert (ticket.trusted, ticket.locked) == (False, True)


def test_ignored_reopen_raises(fake):
    fake.close(fake.add_issue())
    fake.fail(Response({"state": "closed"}), "PUT")
    with pytest.raises(ServiceError, match="left #1 closed"):
        connect(fake).tracker.reopen("#1")


@pytest.mark.parametrize("pipeline", [None, "failed"])
def test_auto_merge_requires_running_or_passed_pipeline(fake, pipeline):
    fake.pipeline = pipeline
    host = connect(fake).code_host
    with pytest.raises(ServiceError, match="no running or passed pipeline"):
        host.enable_auto_merge(host.open_pull_request(NEW_PULL_REQUEST))
    assert (fake.pull_requests[0]["state"], fake.pull_requests[0]["auto_merge"]) == ("open", False)


def test_auto_merge_waits_for_the_pipeline_to_start(fake, delays):
    host = connect(fake).code_host
    pull_request = host.open_pull_request(NEW_PULL_REQUEST)
    fake.fail(Response({"head_pipeline": None}), "GET", times=2)
    host.enable_auto_merge(pull_request)
    assert (delays, fake.pull_requests[0]["auto_merge"]) == ([1, 2], True)


@pytest.mark.parametrize(("level", "roles"), [(10, ["Reporter", "Developer"]), (20, ["Developer"]), (40, [])])
def test_probes_name_missing_role(fake, level, roles):
    fake.access_level = level
    expected_messages = [f"gitlab-token (GITLAB_TOKEN) needs the {role} role or higher in acme/shop." for role in roles]
    assert list(get_probe_failures(connect(fake)).values()) == expected_messages
    assert fake.writes == []


def test_disabled_issues_raise(fake):
    fake.has_issues = False
    with pytest.raises(ServiceError, match="Issues are off"):
        connect(fake).tracker.list_changes(None)
    assert list(get_probe_failures(connect(fake))) == ["manage issues"]


def test_service_account_with_custom_name_is_a_bot(fake):
    issue = fake.add_issue()
    fake.add_comment(issue, "/sweny fix", author="robot")
    fake.close(issue, "not_planned", by="robot")
    tracker = connect(fake).tracker
    assert (tracker.can_run_commands(tracker.list_comments("#1")[0].author), tracker.get_ticket("#1").state) == (
        False,
        "closed",
    )


def test_ignores_allowed_failure_and_outdated_pipeline(fake):
    host = connect(fake).code_host
    pull_request = host.open_pull_request(NEW_PULL_REQUEST)
    fake.fail_check(NEW_PULL_REQUEST.branch, "")["allow_failure"] = True
    assert [check.state for check in host.reviews.list_checks(pull_request)] == ["passed"]
    assert host.reviews.list_checks(replace(pull_request, head="b" * 40)) == []


def count_requests(fake, path_suffix):
    return sum(request.path.endswith(path_suffix) for request in fake.requests)


def test_a_reaction_does_not_cancel_a_command_but_an_edit_does(fake):
    issue = fake.add_issue(body=MARKER)
    fake.add_reaction(fake.add_comment(issue, "/sweny fix"))
    fake.edit_comment(fake.add_comment(issue, "/sweny fix"), "/sweny ignore")
    tracker = connect(fake).tracker
    since = from_iso(issue["created_at"])
    for comments in (
        tracker.list_changes(None).comments,
        tracker.list_changes(since).comments,
        tracker.list_comments("#1"),
    ):
        assert [read_command(comment).rejection == "edited" for comment in comments] == [False, True]


def test_reaction_or_resolved_thread_is_not_a_merge_request_edit(fake):
    host = connect(fake).code_host
    pull_request = host.open_pull_request(NEW_PULL_REQUEST)
    fake.add_reaction(fake.add_pull_request_comment(1, "Why this guard?"))
    fake.edit_comment(fake.add_pull_request_comment(1, "Why?"), "Why not?")
    fake.add_review(1, inline=[("cart.py", 3, "Rename this.")])
    fake.add_reaction(fake.inline_comments[0])
    discussion = host.reviews.get_discussion(pull_request)
    assert [comment.edited for comment in discussion.comments] == [False, True]
    assert not discussion.reviews[0].inline[0].comment.edited


def test_only_an_updated_command_costs_an_edit_lookup(fake):
    issue = fake.add_issue(body=MARKER)
    fake.add_comment(issue, "/sweny fix")
    fake.add_reaction(fake.add_comment(issue, "Did sweny file this?"))
    fake.add_reaction(fake.add_comment(issue, f"Comment `/sweny fix` to retry. {MARKER}", author="us"))
    assert len(connect(fake).tracker.list_changes(None).comments) == 3
    assert count_requests(fake, "/graphql") == 0


def test_edit_lookups_are_batched_within_the_complexity_limit(fake):
    issue = fake.add_issue()
    for _ in range(90):
        fake.add_reaction(fake.add_comment(issue, "/sweny fix"))
    assert [comment.edited for comment in connect(fake).tracker.list_comments("#1")] == [False] * 90
    assert count_requests(fake, "/graphql") == 2


def test_a_note_that_is_deleted_before_the_edit_lookup_is_rejected(fake):
    comment = fake.add_comment(fake.add_issue(), "/sweny fix")
    fake.add_reaction(comment)
    fake.fail(Response({"data": {f"note{comment['id']}": None}}), "POST")
    assert read_command(connect(fake).tracker.list_comments("#1")[0]).rejection == "edited"


def test_a_failed_edit_lookup_raises_instead_of_dropping_the_command(fake):
    fake.add_reaction(fake.add_comment(fake.add_issue(), "/sweny fix"))
    fake.fail(Response({"errors": [{"message": "Timeout on Query.note"}]}), "POST")
    with pytest.raises(ServiceError, match=r"Timeout on Query\.note"):
        connect(fake).tracker.list_changes(None)


def test_a_failed_trigger_job_is_replaced_by_the_failed_jobs_of_its_child_pipelines(fake):
    host = connect(fake).code_host
    pull_request = host.open_pull_request(NEW_PULL_REQUEST)
    child = fake.add_downstream_pipeline(fake.fail_check(NEW_PULL_REQUEST.branch, "", name="backend"))
    fake.add_downstream_job(child, "lint", "passed")
    fake.add_downstream_job(child, "audit")["allow_failure"] = True
    fake.add_downstream_job(child, "unit", log="FAILED test_cart")
    grandchild = fake.add_downstream_pipeline(fake.add_downstream_job(child, "database"))
    fake.add_downstream_job(grandchild, "migrate", log="no such column")
    logs = {check.name: host.reviews.get_job_log(check) for check in host.reviews.list_checks(pull_request)}
    assert logs == {"backend / unit": "FAILED test_cart", "backend / database / migrate": "no such column"}
    fake.fail(Response({"commit": {"id": pull_request.head}}), "GET", ".*/repository/branches/main")
    assert [check.name for check in host.reviews.list_base_checks(pull_request)] == list(logs)


@pytest.mark.parametrize(
    ("status", "project_id", "expected_state", "expected_log"),
    [
        (None, 42, "failed", "downstream_pipeline_creation_failed"),
        ("failed", 43, "failed", "/projects/43/-/pipelines/"),
        ("canceled", 42, "cancelled", "canceled"),
    ],
)
def test_a_trigger_job_with_no_readable_failed_job_gives_the_reason(
    fake, status, project_id, expected_state, expected_log
):
    host = connect(fake).code_host
    pull_request = host.open_pull_request(NEW_PULL_REQUEST)
    fake.add_downstream_pipeline(fake.fail_check(NEW_PULL_REQUEST.branch, ""), status, project_id)
    (check,) = host.reviews.list_checks(pull_request)
    assert check.state == expected_state
    assert expected_log in host.reviews.get_job_log(check)
    assert count_requests(fake, "/jobs") == 0


def test_polling_a_failed_pipeline_takes_two_requests(fake):
    host = connect(fake).code_host
    pull_request = host.open_pull_request(NEW_PULL_REQUEST)
    fake.add_downstream_pipeline(fake.fail_check(NEW_PULL_REQUEST.branch, ""))
    fake.requests.clear()
    assert [check.state for check in host.reviews.list_checks(pull_request, detailed=False)] == ["failed"]
    assert len(fake.requests) == 2
