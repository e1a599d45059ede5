"""Contract tests for the `CodeHost` protocol, against a real git repository."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.fakes.github import FakeGitHub
from tests.fakes.gitlab import FakeGitLab
from tests.fakes.server import DROP, Response
from tests.support import commit_files, run_git
from tests.trackers.support import NEW_PULL_REQUEST, SKILLS, call_tool, connect
from triage.errors import IndeterminateWriteError, ServiceError, ToolError, TriageError


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Return a repository's path and its commit hashes, oldest first."""
    root = tmp_path_factory.mktemp("shop")
    changes = ({"shop/cart ü.py": "one\ntwo\n", ".env.production": "two"}, {"README": "shop"}, {"shop/pay.py": "pay"})
    shas = [
        commit_files(root, files, f"Change {day}\n\nWhy.", GIT_COMMITTER_DATE=f"2026-03-0{day}T12:00:00+02:00")
        for day, files in enumerate(changes, 1)
    ]
    run_git(root, "tag", "release/1.0", shas[1])
    run_git(root, "branch", NEW_PULL_REQUEST.branch)
    return root / ".git", shas


@pytest.fixture(params=[FakeGitHub, FakeGitLab], ids=["github", "gitlab"])
def fake(request, history):
    with request.param(history[0]) as service:
        yield service


@pytest.fixture
def host(fake):
    return connect(fake).code_host


def call_host_tool(fake, name, **arguments):
    return call_tool(connect(fake), f"{SKILLS[type(fake)].id}_{name}", **arguments)


def test_returns_repository_details_and_urls(fake, host):
    fake.public, fake.default_branch = True, "trunk"
    repository, credential = host.get_repository(), host.get_git_credential()
    assert (repository.name, repository.default_branch, repository.public) == ("acme/shop", "trunk", True)
    assert connect(fake).tracker.is_public()
    assert (host.can_push, credential.server, credential.token) == (True, fake.url, fake.token)
    assert (
        host.get_file_url("abc", "a b/#c.py", 5).replace("/-/", "/")
        == f"{fake.url}/acme/shop/blob/abc/a%20b/%23c.py#L5"
    )
    assert host.get_commit_url("abc").replace("/-/", "/") == f"{fake.url}/acme/shop/commit/abc"


def test_filters_commits_by_path_and_time(host, history):
    first, second, third = history[1]
    assert [item.sha for item in host.list_commits(limit=2)] == [third, second]
    assert [item.sha for item in host.list_commits(until=datetime(2026, 3, 2, 11, tzinfo=UTC))] == [second, first]
    (path_commit,) = host.list_commits(path="shop/cart ü.py")
    assert (path_commit.subject, path_commit.author, path_commit.time) == (
        "Change 1",
        "Test",
        datetime(2026, 3, 1, 10, tzinfo=UTC),
    )


def test_detects_commit_in_release(host, history):
    assert [host.contains_commit("release/1.0", sha) for sha in history[1]] == [True, True, False]
    assert not any(host.contains_commit(name, history[1][0]) for name in ("v9", "../../issues?x=", ".."))


def test_lists_deploys_and_merges_newest_first(fake, host):
    assert host.list_deploys() == host.list_merged_pull_requests() == host.list_pull_requests() == []
    for name in "abc":
        fake.add_deploy(name * 40, name)
        fake.merge(fake.add_pull_request(name, name))
    fake.close_pull_request(fake.add_pull_request("abandoned"))
    assert [deploy.environment for deploy in host.list_deploys(2)] == ["c", "b"]
    assert [pull_request.branch for pull_request in host.list_merged_pull_requests(2)] == ["c", "b"]
    assert [item["to"] for item in call_host_tool(fake, "list_deploys", limit=1)] == ["c"]
    assert [item["title"] for item in call_host_tool(fake, "list_merged_prs")] == ["c", "b", "a"]


@pytest.mark.parametrize("draft", [False, True])
def test_opens_pull_request(fake, host, draft):
    pull_request = host.open_pull_request(replace(NEW_PULL_REQUEST, draft=draft))
    assert (pull_request.state, pull_request.draft, pull_request.title.removeprefix("Draft: ")) == (
        "open",
        draft,
        NEW_PULL_REQUEST.title,
    )
    assert host.list_pull_requests() == host.list_pull_requests(NEW_PULL_REQUEST.branch) == [pull_request]
    assert pull_request.body == NEW_PULL_REQUEST.body
    assert (fake.pull_requests[0]["body"], fake.pull_requests[0]["labels"]) == (
        NEW_PULL_REQUEST.body,
        ["agent", "triage"],
    )
    with pytest.raises(ServiceError, match="already exists"):
        host.open_pull_request(NEW_PULL_REQUEST)


def test_fetches_pull_request_by_id_in_one_request(fake, host, history):
    opened = host.open_pull_request(NEW_PULL_REQUEST)
    assert (opened.base, opened.head, opened.merge_commit) == ("main", history[1][-1], None)
    fake.merge(opened.id, "c" * 40)
    fake.requests.clear()
    merged = host.get_pull_request(opened.id)
    assert (merged.state, merged.merge_commit, len(fake.requests)) == ("merged", "c" * 40, 1)
    assert merged.merged_at
    assert (
        host.get_pull_request(f"#{fake.add_pull_request('theirs', fork=True)['number']}")
        is host.get_pull_request("#9")
        is None
    )


def test_branch_head_requires_exact_branch_name(host, history):
    assert host.get_branch_head(NEW_PULL_REQUEST.branch) == history[1][-1]
    assert host.get_branch_head(NEW_PULL_REQUEST.branch[:-1]) is host.get_branch_head("release/1.0") is None


def test_rejects_pull_request_for_unpushed_branch(host):
    with pytest.raises(ServiceError, match=r"invalid|does not exist"):
        host.open_pull_request(replace(NEW_PULL_REQUEST, branch="not-pushed"))


def test_list_paginates_excludes_forks_and_includes_closed_branch_prs(fake, host):
    fake.close_pull_request(fake.add_pull_request("fix"))
    fake.merge(fake.add_pull_request("fix"))
    fake.add_pull_request("fix", fork=True)
    for number in range(130):
        fake.add_pull_request(f"branch-{number}")
    assert len(host.list_pull_requests()) == 130
    assert sorted(pull_request.state for pull_request in host.list_pull_requests("fix")) == ["closed", "merged"]


@pytest.mark.parametrize("response", [DROP, Response("Bad gateway", 502)], ids=["drop", "502"])
def test_indeterminate_create_is_not_retried_and_is_listed(fake, host, response):
    fake.fail(response, "POST", after=True)
    with pytest.raises(IndeterminateWriteError):
        host.open_pull_request(NEW_PULL_REQUEST)
    assert len(fake.writes) == len(host.list_pull_requests(NEW_PULL_REQUEST.branch)) == 1


def test_auto_merge_does_not_merge_immediately(fake, host):
    host.enable_auto_merge(host.open_pull_request(NEW_PULL_REQUEST))
    assert (fake.pull_requests[0]["auto_merge"], fake.pull_requests[0]["state"]) == (True, "open")


@pytest.mark.parametrize("response", [*(Response("No", status) for status in (401, 403, 429, 500)), Response({}), DROP])
def test_failed_read_raises_instead_of_returning_empty(fake, host, response):
    fake.fail(response)
    for read in (
        host.get_repository,
        host.list_commits,
        host.list_deploys,
        host.list_pull_requests,
        lambda: host.contains_commit("v1", "abc"),
    ):
        with pytest.raises(TriageError):
            read()


def test_tools_read_files_and_history(fake, history):
    assert call_host_tool(fake, "get_file", path="./shop/cart ü.py", ref="release/1.0", start_line=2) == "two\n"
    assert [
        item["subject"] for item in call_host_tool(fake, "list_recent_commits", branch="release/1.0", per_page=1)
    ] == ["Change 2"]


@pytest.mark.parametrize("path", [".env.production", "shop/.ENV", "/.env", "../../other/contents/x", "tls/site.key"])
def test_private_file_is_rejected_without_a_request(fake, path):
    with pytest.raises(ToolError, match="not shown"):
        call_host_tool(fake, "get_file", path=path)
    assert fake.requests == []
