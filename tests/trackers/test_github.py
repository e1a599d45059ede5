"""Tests GitHub-specific behaviour."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from tests.fakes.github import FakeGitHub, build_error
from tests.fakes.server import Response
from tests.support import ROOT, commit_files, make_skill_context
from tests.trackers.support import MARKER, NEW_PULL_REQUEST, build_new_ticket, call_tool, connect, get_probe_failures
from triage.domain.clock import now
from triage.errors import ConfigError, ServiceError, ToolError
from triage.skills.trackers import github
from triage.skills.trackers.github import changes as github_changes
from triage.skills.trackers.github import code, deployments, edits, issues, reviews

SCHEMA_PATH = os.environ.get("TEST_GITHUB_SCHEMA")  # read at import, since each test gets a clean environment


@pytest.fixture
def fake():
    with FakeGitHub() as service:
        yield service


@pytest.mark.parametrize(
    ("server", "api", "graphql"),
    [
        ("https://github.com", "https://api.github.com", "https://api.github.com/graphql"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com", "https://api.acme.ghe.com/graphql"),
        ("https://git.example.com", "https://git.example.com/api/v3", "https://git.example.com/api/graphql"),
    ],
)
def test_derives_urls_from_server_or_api_url(server, api, graphql):
    for values in ({github.SERVER_URL: f"{server}/"}, {github.API_URL: api}):
        assert github.resolve_urls(make_skill_context(ROOT, values).settings) == (server, api, graphql)


def test_enterprise_server_requires_only_server_url():
    with FakeGitHub(enterprise=True) as fake:
        connection = connect(fake, GITHUB_API_URL=None)
        tracker, host = connection.tracker, connection.code_host
        ticket = tracker.create_ticket(build_new_ticket(tracker))
        pull_request = host.open_pull_request(NEW_PULL_REQUEST)
        host.enable_auto_merge(pull_request)
        fix = fake.merge(pull_request.id)
        assert tracker.get_ticket(ticket.url).fix_commit == fix
        tracker.reopen(ticket.id)
        tracker.add_comment(ticket.id, "Seen again.")
        assert (fake.issues[0]["state"], len(fake.comments), get_probe_failures(connection)) == ("open", 1, {})


@pytest.mark.parametrize("name", ["shop", "acme/shop/issues", "acme/..", "acme/shop?x=1"])
def test_rejects_malformed_repository_name(fake, name):
    with pytest.raises(ConfigError):
        connect(fake, GITHUB_REPOSITORY=name)


def test_error_names_inaccessible_repository(fake):
    with pytest.raises(ServiceError, match="cannot access the repository acme/shoq"):
        connect(fake, GITHUB_REPOSITORY="acme/shoq").tracker.list_changes(None)


def test_reads_do_not_import_pygithub(fake):
    fake.add_issue(body=MARKER)
    script = """
import os, sys
from pathlib import Path
from tests.support import make_skill_context
from triage.domain.general_options import REPOSITORY
from triage.skills.trackers import github
values = {option: os.environ[option.env[0]] for option in (github.TOKEN, github.API_URL, REPOSITORY)}
tracker = github.connect(make_skill_context(Path(), values)).tracker
print(len(tracker.list_changes(None).tickets), tracker.get_ticket("1").id, "github" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ | fake.env, capture_output=True)
    assert result.stdout == b"1 #1 False\n", result.stderr


def test_each_write_is_one_request(fake):
    connection = connect(fake)
    ticket = connection.tracker.create_ticket(build_new_ticket(connection.tracker)).id
    connection.tracker.add_comment(ticket, "Seen again.")
    connection.tracker.reopen(ticket)
    connection.code_host.open_pull_request(replace(NEW_PULL_REQUEST, labels=()))
    assert [request.method for request in fake.requests] == ["POST", "POST", "PATCH", "POST"]
    assert {request.headers["x-github-api-version"] for request in fake.requests} == {"2022-11-28"}


@pytest.mark.parametrize(
    ("message", "headers", "expected_delay"),
    [
        ("You have exceeded a secondary rate limit", {"retry-after": 9}, 9),
        ("You have exceeded a secondary rate limit", {}, 60),
        ("API rate limit exceeded", {"x-ratelimit-remaining": 0}, 200),
    ],
)
def test_retries_rate_limit_403_after_delay(fake, delays, message, headers, expected_delay):
    fake.fail(Response({"message": message}, 403, headers | {"x-ratelimit-reset": int(time.time()) + 200}), times=1)
    assert connect(fake, timeout=600).tracker.list_changes(None).tickets == []
    assert delays == [pytest.approx(expected_delay, abs=5)]


def test_search_timeout_raises(fake):
    fake.fail(Response({"total_count": 0, "incomplete_results": True, "items": []}), path="/search/")
    with pytest.raises(ServiceError, match="timed out"):
        connect(fake).tracker.search(["cart"])


def test_graphql_error_in_200_response_raises(fake):
    fake.close(fake.add_issue(), fix_commit="c" * 40)
    fake.fail(Response({"data": None, "errors": [{"message": "Something went wrong"}]}), path="/graphql")
    with pytest.raises(ServiceError, match="Something went wrong"):
        connect(fake).tracker.get_ticket("1")


def test_pull_requests_are_not_tickets(fake):
    fake.add_pull_request("fix", body=MARKER)
    fake.add_comment(fake.add_issue(), MARKER)["issue"] = 1
    tracker = connect(fake).tracker
    changes = tracker.list_changes(None)
    assert ([ticket.id for ticket in changes.tickets], changes.comments, tracker.get_ticket("1")) == (["#2"], [], None)


@pytest.mark.parametrize("account", ["job", "app", "personal"])
def test_trusted_authors_for_each_token_type(account):
    expected = {"us": True, "github-actions[bot]": True, "private-member": True, "echo[bot]": False, None: False}
    with FakeGitHub(account=account) as fake:
        for author in expected:
            fake.add_issue(body=MARKER, author=author)
        assert [ticket.trusted for ticket in connect(fake).tracker.list_changes(None).tickets] == list(
            expected.values()
        )


def test_skips_permission_request_for_authors_without_markers(fake):
    for number in range(50):
        fake.add_issue(author=f"visitor-{number}")
    assert not any(ticket.trusted for ticket in connect(fake).tracker.list_changes(None).tickets)
    assert len(fake.requests) <= 5


def test_reports_locked_ticket(fake):
    fake.lock_issue(fake.add_issue())
    tracker = connect(fake).tracker
    assert tracker.get_ticket("1").locked and tracker.list_changes(None).tickets[0].locked
    with pytest.raises(ServiceError, match="locked"):
        tracker.add_comment("#1", "Seen again.")


def test_ticket_with_dropped_labels_remains_trusted(fake):
    fake.drops_labels = True
    tracker = connect(fake).tracker
    assert tracker.create_ticket(build_new_ticket(tracker)).labels == ()
    assert tracker.list_changes(None).tickets[0].trusted


def test_disabled_issues_raise(fake):
    fake.has_issues = False
    with pytest.raises(ServiceError, match="Issues are off in acme/shop"):
        connect(fake).tracker.list_changes(None)
    assert "turn them on" in get_probe_failures(connect(fake))["read issues"]


def test_error_names_setting_if_actions_cannot_open_pull_requests(fake):
    fake.actions_can_open_pull_requests = False
    with pytest.raises(ServiceError, match="Allow GitHub Actions to create and approve pull requests") as exc_info:
        connect(fake).code_host.open_pull_request(NEW_PULL_REQUEST)
    assert str(exc_info.value).endswith(f"{fake.url}/acme/shop/compare/main...{NEW_PULL_REQUEST.branch}")
    assert "Settings > Actions" in get_probe_failures(connect(fake))["open pull requests"]


def test_bot_token_is_used_for_pushes_and_pull_requests_but_not_tickets(fake):
    fake.actions_can_open_pull_requests = False
    connection = connect(fake, BOT_TOKEN=fake.bot_token)
    connection.tracker.create_ticket(build_new_ticket(connection.tracker))
    connection.code_host.open_pull_request(NEW_PULL_REQUEST)
    assert [write.headers["authorization"].split()[1] for write in fake.writes[:2]] == [fake.token, fake.bot_token]
    assert connection.code_host.get_git_credential().token == fake.bot_token


def test_prefixes_title_if_drafts_are_unsupported(fake):
    fake.drafts = False
    pull_request = connect(fake).code_host.open_pull_request(replace(NEW_PULL_REQUEST, draft=True))
    assert (pull_request.title, pull_request.draft, len(fake.pull_requests)) == (
        f"[Draft] {NEW_PULL_REQUEST.title}",
        True,
        1,
    )


def test_error_names_setting_if_auto_merge_is_disabled(fake):
    fake.auto_merge = False
    host = connect(fake).code_host
    with pytest.raises(ServiceError, match="Allow auto-merge"):
        host.enable_auto_merge(host.open_pull_request(NEW_PULL_REQUEST))


def test_retries_until_new_pull_request_propagates(fake):
    not_found_message = "Could not resolve to a node with the global id of 'PR_1'"
    fake.fail(build_error(422, "Validation Failed", not_found_message), path="/labels", times=2)
    fake.fail(Response({"data": None, "errors": [{"message": not_found_message}]}), path="/graphql", times=2)
    host = connect(fake).code_host
    host.enable_auto_merge(host.open_pull_request(NEW_PULL_REQUEST))
    assert (fake.pull_requests[0]["labels"], fake.pull_requests[0]["auto_merge"]) == (["agent", "triage"], True)


def test_label_error_does_not_fail_pull_request_creation(fake):
    fake.fail(build_error(403, "Resource not accessible by integration"), path="/labels")
    assert connect(fake).code_host.open_pull_request(NEW_PULL_REQUEST).id == "#1"


def test_an_empty_repository_has_no_commits(fake):
    fake.fail(build_error(409, "Git Repository is empty."), path="/commits")
    assert connect(fake).code_host.list_commits() == []


@pytest.mark.parametrize(
    ("path", "permission"),
    [("/issues$", "issues: write"), ("/git/refs", "contents: write"), ("/pulls$", "pull-requests: write")],
)
def test_probe_reports_only_the_missing_permission(fake, path, permission):
    fake.fail(build_error(403, "Resource not accessible by integration"), "POST", path)
    (failure,) = get_probe_failures(connect(fake)).values()
    assert f"needs `{permission}`" in failure


def test_tools_search_code_only_in_configured_repository(tmp_path):
    commit_files(tmp_path, {"shop/cart.py": "def load_user(): ...\n", ".env": "load_user=hunter2\n"})
    with FakeGitHub(tmp_path / ".git") as fake:
        connection = connect(fake)
        matches = call_tool(connection, "github_search_code", query="load_user", repo="Acme/Shop")
        assert matches == [{"path": "shop/cart.py", "matches": ["def load_user(): ..."]}]
        assert call_tool(connection, "github_search_code", query="load_user repo:acme/vault") == []
        assert call_tool(connection, "github_get_file", path="shop") == "shop/cart.py"
        with pytest.raises(ToolError, match="Only acme/shop"):
            call_tool(connection, "github_get_issue", repo="acme/vault", number=1)


def test_rejects_symlink_to_private_file(fake):
    fake.fail(Response({"path": ".env", "encoding": "base64", "content": "c2VjcmV0"}), path="/contents/")
    with pytest.raises(ToolError):
        call_tool(connect(fake), "github_get_file", path="settings.txt")


def test_ticket_transferred_to_inaccessible_repository_is_moved(fake):
    fake.transfer_to_unreadable_repository(fake.add_issue())
    fake.delete(fake.add_issue())
    tracker = connect(fake).tracker
    assert tracker.get_ticket("#1", existed=True).state == "moved"
    assert tracker.get_ticket("#2", existed=True) is tracker.get_ticket("#9") is None


def add_old_pull_requests(fake, pull_request_count, comment_count):
    """Add `pull_request_count` old PRs, and `comment_count` comments on the first."""
    old_timestamps = {"created_at": "2020-01-01T00:00:00Z", "updated_at": "2020-01-01T00:00:00Z"}
    pull_request = fake.edit_pull_request(fake.add_pull_request("old"), **old_timestamps)
    fake.pull_requests += [pull_request | {"number": 100_000 + number} for number in range(pull_request_count - 1)]
    comment = fake.add_pull_request_comment(pull_request, "Looks good.") | old_timestamps
    fake.comments += [comment | {"id": 100_000 + number} for number in range(comment_count - 1)]


def test_request_count_is_independent_of_pull_request_count(fake):
    add_old_pull_requests(fake, 25_000, 100_000)
    old_timestamps = {"created_at": "2021-01-01T00:00:00Z", "updated_at": "2021-01-01T00:00:00Z"}
    tickets = [fake.add_issue(body=MARKER, author="us", **old_timestamps) for _ in range(5000)]
    fake.add_comment(tickets[-1], MARKER, author="us")
    changes = connect(fake).tracker.list_changes(None)
    assert (len(changes.tickets), len(changes.comments), len(fake.requests)) == (5000, 1, 56)
    for pull_request in fake.pull_requests[:3000]:
        pull_request["updated_at"] = tickets[-1]["updated_at"]
    fake.requests.clear()
    changes = connect(fake).tracker.list_changes(now() - timedelta(minutes=10))
    assert (len(changes.tickets), len(changes.comments), len(fake.requests)) == (1, 1, 3)


def test_graphql_and_rest_return_equal_changes(fake):
    for author in ("us", "person", "stranger", "bot", None):
        fake.add_comment(fake.add_issue(body=MARKER, author=author, labels=["bug"]), MARKER, author=author)
    fake.close_as_stale(1)
    fake.close(2, "not_planned")
    fake.lock_issue(3)
    fake.edit_comment(fake.comments[1], "/sweny fix")
    for _ in range(101):
        fake.add_comment(5, "One of many.")
    rest_changes = connect(fake).tracker.list_changes(None)
    add_old_pull_requests(fake, 600, 1)
    assert connect(fake).tracker.list_changes(None) == rest_changes
    assert any(b"issues(" in request.body for request in fake.requests)


def test_large_repository_without_graphql_falls_back_to_search(fake, monkeypatch):
    monkeypatch.setattr(github_changes, "PAGES_WITHOUT_GRAPHQL", 6)
    fake.fail(build_error(404, "Not Found"), path="/graphql")
    add_old_pull_requests(fake, 1, 700)
    old_timestamps = {"updated_at": "2021-01-01T00:00:00Z"}
    fake.add_issue("Labelled", MARKER, labels=["sweny"], indexed=False, **old_timestamps)
    fake.add_comment(fake.add_issue("Commented on"), MARKER, author="us")
    fake.edit(fake.issues[-1], **old_timestamps)
    fake.add_issue("Not yet indexed", MARKER, indexed=False)
    fake.add_issue("Unrelated", **old_timestamps)
    changes = connect(fake).tracker.list_changes(None)
    assert {ticket.title for ticket in changes.tickets} == {"Labelled", "Commented on", "Not yet indexed"}
    assert [comment.body for comment in changes.comments] == [MARKER]


def test_only_job_token_blocks_auto_merge(fake):
    assert "set bot-token" in connect(fake).code_host.get_auto_merge_blocker()
    assert "set bot-token" in connect(fake, BOT_TOKEN=fake.token).code_host.get_auto_merge_blocker()
    assert connect(fake, BOT_TOKEN=fake.bot_token).code_host.get_auto_merge_blocker() is None
    fake.account = "app"
    assert connect(fake).code_host.get_auto_merge_blocker() is None


def test_bot_token_writes_are_bot_authored_and_can_request_teams(fake):
    host = connect(fake, BOT_TOKEN=fake.bot_token).code_host
    pull_request = host.open_pull_request(NEW_PULL_REQUEST)
    host.reviews.post_reply(pull_request, MARKER)
    assert (
        host.reviews.is_opened_by_bot(pull_request)
        and host.reviews.get_discussion(pull_request).comments[0].is_bot_authored
    )
    assert host.reviews.request_reviewers(pull_request, ["@Acme/Payments", "@other/payments"]) == ["@Acme/Payments"]


def test_other_app_using_sweny_label_is_not_own_account(fake):
    fake.add_comment(fake.add_issue(author="bot", labels=["sweny"]), MARKER, author="bot")
    connection = connect(fake)
    assert not connection.tracker.list_changes(None).comments[0].trusted
    pull_request = connection.code_host.get_pull_request(
        f"#{fake.add_pull_request('2-sweny-fix', author='bot')['number']}"
    )
    assert not connection.code_host.reviews.is_opened_by_bot(pull_request)


def test_set_draft_edits_title_if_drafts_are_unsupported(fake):
    fake.drafts = False
    host = connect(fake).code_host
    pull_request = host.open_pull_request(NEW_PULL_REQUEST)
    for draft, title in ((True, f"[Draft] {NEW_PULL_REQUEST.title}"), (False, NEW_PULL_REQUEST.title)):
        host.reviews.set_draft(pull_request, draft)
        assert fake.pull_requests[0]["title"] == title


def test_review_submission_is_not_an_edit(fake):
    host = connect(fake).code_host
    pull_request = host.open_pull_request(NEW_PULL_REQUEST)
    fake.add_review(pull_request.id, inline=[("cart.py", 1, "/sweny fix")])
    fake.inline_comments[0]["created_at"] = "2020-01-01T00:00:00Z"
    assert not host.reviews.get_discussion(pull_request).reviews[0].inline[0].comment.edited


@pytest.mark.parametrize(
    ("path", "permission"), [("/check-runs", "checks"), ("/status$", "statuses"), ("/actions/", "actions")]
)
def test_error_names_missing_checks_permission(fake, path, permission):
    host = connect(fake).code_host
    fake.fail(build_error(403, "Resource not accessible by integration"), path=path)
    with pytest.raises(ServiceError, match=f"needs `{permission}: read`"):
        host.reviews.list_checks(host.open_pull_request(NEW_PULL_REQUEST))


def test_graphql_queries_validate_against_github_schema():
    from graphql import NoDeprecatedCustomRule, build_schema, parse, specified_rules, validate

    if not SCHEMA_PATH:
        pytest.skip("needs TEST_GITHUB_SCHEMA: the path of schema.graphql from the npm package @octokit/graphql-schema")
    schema = build_schema(Path(SCHEMA_PATH).read_text(), assume_valid=True)
    for query in (
        github_changes.ISSUES_QUERY,
        issues.CLOSER_QUERY,
        code.AUTO_MERGE_MUTATION,
        reviews.MARK_READY,
        reviews.MARK_DRAFT,
        edits.EDITS_QUERY,
        deployments.DEPLOYMENTS_QUERY,
    ):
        assert validate(schema, parse(query), [*specified_rules, NoDeprecatedCustomRule]) == []
