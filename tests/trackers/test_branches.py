"""Tests commits to sweny's branches against a real git server."""

from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.fakes.github import FakeGitHub
from tests.fakes.github_reviews import WORKFLOW_CHECK_TIMEOUT, WORKFLOW_REJECTION
from tests.fakes.gitlab import FakeGitLab
from tests.fakes.gitserver import GitServer
from tests.fakes.server import DROP, Response
from tests.support import commit_files, run_git
from tests.trackers.support import connect
from triage.domain.clock import Deadline
from triage.domain.tickets import GitCredential, NewCommit
from triage.features.reviews.policy import ReviewTask, format_revision_message, parse_revision
from triage.git.branches import Branches, BranchMovedError
from triage.git.command import GitError
from triage.git.repository import Checkout, Mirror, RemoteFile
from triage.redact import Redactor

BRANCH = "1-sweny-fix"
USER_CONFIG = {"user.name": "Shop Bot", "user.email": "bot@example.com"}


@pytest.fixture
def start_host(tmp_path):
    """Yield a factory for a fake host with its git server, a clone, and the first commit of a fix."""
    with ExitStack() as stack:

        def start_host(fake_class=FakeGitHub, user_config=None, **fake_options):
            server = stack.enter_context(GitServer(tmp_path / "server", fake_class.token))
            fake = stack.enter_context(fake_class(server.path, server_url=server.url, **fake_options))
            clone = tmp_path / "clone"
            base = commit_files(clone, {"cart.py": "broken\n", "pay.py": "pay\n"})
            run_git(clone, "push", "-q", str(server.path), "main")
            run_git(clone, "remote", "add", "origin", server.remote)
            limits = Deadline(30), Redactor([])
            credential = GitCredential(server.url, "x", fake_class.token)
            mirror = Mirror(Checkout.find(clone, *limits), credential, *limits, user_config)
            stack.callback(mirror.close)
            host = connect(fake).code_host

            def build_tree(text):
                return run_git(clone, "rev-parse", commit_files(clone, {"cart.py": text}) + "^{tree}")

            first = NewCommit(BRANCH, build_tree("mended\n"), (base,), "Guard the cart", starts_branch=True)
            branches = Branches(mirror, host)
            return SimpleNamespace(fake=fake, mirror=mirror, host=host, branches=branches, tree=build_tree, first=first)

        yield start_host


def format_tip_commit(fake, log_format):
    return fake.run_git("log", "-1", f"--format={log_format}", BRANCH).strip()


@pytest.mark.parametrize("account", ["job", "app"])
def test_app_commits_are_signed_and_pass_signature_rule(start_host, account):
    harness = start_host(account=account)
    harness.fake.require_signatures()
    first = harness.branches.add_commit(harness.first)
    second = harness.branches.add_commit(NewCommit(BRANCH, harness.tree("better\n"), (first,), "Use a default"))
    assert (harness.fake.signed, harness.fake.get_branch_head(BRANCH)) == ({first, second}, second)
    assert harness.fake.run_git("for-each-ref", "refs/sweny") == ""
    pull_request = harness.host.get_pull_request(f"#{harness.fake.add_pull_request(BRANCH)['number']}")
    assert [item.is_bot_authored for item in harness.host.reviews.list_commits(pull_request)] == [True, True]


@pytest.mark.parametrize(
    ("fake_class", "fake_options", "author"),
    [
        (FakeGitHub, {"account": "personal"}, "triage-user <7+triage-user@users.noreply.127.0.0.1>"),
        (FakeGitLab, {}, "Triage token <project_42_bot_3f2a@noreply.example.com>"),
    ],
)
def test_unsigned_commit_uses_account_identity_and_is_bot_authored(start_host, fake_class, fake_options, author):
    harness = start_host(fake_class, **fake_options)
    assert harness.branches.add_commit(harness.first) == harness.branches.add_commit(harness.first)
    assert format_tip_commit(harness.fake, "%an <%ae>") == author
    pull_request = harness.host.get_pull_request(f"#{harness.fake.add_pull_request(BRANCH)['number']}")
    assert [item.is_bot_authored for item in harness.host.reviews.list_commits(pull_request)] == [True]


def test_falls_back_to_unsigned_push_if_signing_fails(start_host):
    harness = start_host()
    harness.fake.fail(Response("Not Found", 404), path="/git/commits")
    assert harness.branches.add_commit(harness.first) == harness.fake.get_branch_head(BRANCH)
    assert format_tip_commit(harness.fake, "%ae").startswith("41898282+github-actions[bot]@users.noreply.")


def test_lost_response_creates_one_commit(start_host):
    harness = start_host()
    harness.fake.fail(DROP, path="/git/refs", after=True)
    assert {harness.branches.add_commit(harness.first)} == harness.fake.signed
    assert format_tip_commit(harness.fake, "%P") == harness.first.parents[0]


@pytest.mark.parametrize("account", ["job", "personal"])
@pytest.mark.parametrize("during_write", [False, True])
def test_user_commit_is_not_overwritten(start_host, monkeypatch, account, during_write):
    harness = start_host(account=account)
    second = NewCommit(BRANCH, harness.tree("better\n"), (harness.branches.add_commit(harness.first),), "Use a default")
    identity = harness.host.get_git_identity()

    def push_as_user():
        harness.fake.push(BRANCH, {"cart.py": "theirs\n"}, "Theirs")
        return identity

    if during_write:  # between reading the branch and pushing to it
        monkeypatch.setattr(harness.host, "get_git_identity", push_as_user)
    else:
        push_as_user()
    with pytest.raises(BranchMovedError):
        harness.branches.add_commit(second)
    assert format_tip_commit(harness.fake, "%s") == "Theirs"


def test_deleted_branch_is_not_recreated(start_host):
    harness = start_host(account="personal")
    first = harness.branches.add_commit(harness.first)
    harness.fake.run_git("update-ref", "-d", f"refs/heads/{BRANCH}")
    with pytest.raises(BranchMovedError):
        harness.branches.add_commit(replace(harness.first, parents=(first,), starts_branch=False))
    assert not harness.fake.get_branch_head(BRANCH)


def test_merges_base_and_lists_conflicts(start_host):
    harness = start_host()
    head = harness.branches.add_commit(harness.first)
    harness.fake.push("main", {"pay.py": "paid\n"})
    base = harness.mirror.fetch_branch("main")
    merge = harness.branches.merge_commits(head, base)
    merged = harness.branches.add_commit(NewCommit(BRANCH, merge.tree, (head, base), "Merge main"))
    assert (merge.conflicts, format_tip_commit(harness.fake, "%P"), merged in harness.fake.signed) == (
        (),
        f"{head} {base}",
        True,
    )
    assert harness.fake.run_git("show", f"{BRANCH}:pay.py", f"{BRANCH}:cart.py") == "paid\nmended\n"
    harness.fake.make_conflict(harness.fake.add_pull_request(BRANCH))
    merge = harness.branches.merge_commits(merged, harness.mirror.fetch_branch("main"))
    assert merge.conflicts == ("cart.py",)
    assert "<<<<<<<" in harness.mirror.git("show", f"{merge.tree}:cart.py")


def test_merges_when_merge_base_precedes_shallow_history(start_host, tmp_path):
    harness = start_host(account="personal")
    harness.branches.add_commit(harness.first)
    for text in ("paid\n", "paid twice\n"):
        base = harness.fake.push("main", {"pay.py": text})
    run_git(tmp_path, "clone", "-q", "--depth=1", f"file://{harness.fake.git}", "shallow")
    limits = Deadline(30), Redactor([])
    with closing(Mirror(Checkout.find(tmp_path / "shallow", *limits), None, *limits)) as mirror:
        head = mirror.fetch(f"refs/heads/{BRANCH}", "--depth=1")
        merge = Branches(mirror, harness.host).merge_commits(head, base)
        assert mirror.git("show", f"{merge.tree}:cart.py", f"{merge.tree}:pay.py") == "mended\npaid twice"


@pytest.mark.parametrize("account", ["job", "personal"])
def test_a_push_is_retried_after_the_workflow_check_times_out(start_host, retry_delays, account):
    harness = start_host(account=account)
    harness.fake.reject_pushes(WORKFLOW_CHECK_TIMEOUT, times=2)
    commit_id = harness.branches.add_commit(harness.first)
    assert (harness.fake.get_branch_head(BRANCH), commit_id in harness.fake.signed) == (commit_id, account == "job")


def test_signing_is_retried_after_the_workflow_check_times_out(start_host, retry_delays):
    harness = start_host()
    harness.fake.require_signatures()
    harness.fake.fail(Response({"message": WORKFLOW_CHECK_TIMEOUT}, 403), path="/git/refs", times=1)
    assert {harness.branches.add_commit(harness.first)} == harness.fake.signed & {harness.fake.get_branch_head(BRANCH)}


def test_memory_push_is_retried(start_host, retry_delays):
    harness = start_host()
    harness.fake.reject_pushes(WORKFLOW_CHECK_TIMEOUT, times=1)
    assert RemoteFile(harness.mirror, "refs/sweny/memory", "memory.json").compare_and_swap(None, "{}")


@pytest.mark.parametrize(
    ("rejection", "expected_message", "expected_retry_count"),
    [
        (WORKFLOW_CHECK_TIMEOUT, "due to timeout", 3),
        (WORKFLOW_REJECTION, "`.github/workflows/ci.yml`.*`bot-token`", 0),
        ("GH006: Protected branch update failed", "GH006", 0),
    ],
)
def test_a_persistent_rejection_is_reported(
    start_host, retry_delays, rejection, expected_message, expected_retry_count
):
    harness = start_host(account="personal")
    harness.fake.reject_pushes(rejection, times=99)
    with pytest.raises(GitError, match=expected_message):
        harness.branches.add_commit(harness.first)
    assert len(retry_delays) == expected_retry_count


def list_pull_request_commits(harness):
    return harness.host.reviews.list_commits(
        harness.host.get_pull_request(f"#{harness.fake.add_pull_request(BRANCH)['number']}")
    )


@pytest.mark.parametrize("fake_class", [FakeGitHub, FakeGitLab])
@pytest.mark.parametrize("name", ["Shop Bot", '"Zoë" $(id) Ltd;', "person"])
def test_a_configured_identity_is_recognized_and_a_users_commit_is_not(start_host, fake_class, name):
    harness = start_host(fake_class, USER_CONFIG | {"user.name": name})
    harness.branches.add_commit(harness.first)
    harness.fake.push(BRANCH, {"cart.py": "theirs\n"})  # committed under the name `person`
    assert [commit.is_bot_authored for commit in list_pull_request_commits(harness)] == [True, False]


def test_a_commit_with_a_configured_identity_is_not_recognized_after_a_user_amends_it(start_host):
    harness = start_host(user_config=USER_CONFIG)
    harness.branches.add_commit(harness.first)
    amended = harness.fake.run_git(
        "commit-tree", harness.first.tree, "-p", "main", "-m", format_tip_commit(harness.fake, "%B")
    )
    harness.fake.run_git("update-ref", f"refs/heads/{BRANCH}", amended.strip())
    assert [commit.is_bot_authored for commit in list_pull_request_commits(harness)] == [False]


@pytest.mark.parametrize(
    ("user_config", "expected"),
    [
        ({"user.name": "Shop Bot"}, "Shop Bot <{account}>, Shop Bot <{account}>"),
        ({"user.email": "bot@example.com"}, "triage-user <bot@example.com>, sweny-triage <bot@example.com>"),
    ],
)
def test_unset_identity_field_keeps_its_default(start_host, user_config, expected):
    harness = start_host(user_config=user_config, account="personal")
    harness.branches.add_commit(harness.first)
    assert format_tip_commit(harness.fake, "%an <%ae>, %cn <%ce>") == expected.format(
        account=harness.host.get_git_identity().email
    )


def test_a_configured_identity_that_equals_the_apps_is_still_signed(start_host):
    harness = start_host(user_config={"user.name": "github-actions[bot]"})
    assert {harness.branches.add_commit(harness.first)} == harness.fake.signed


@pytest.mark.parametrize("requires_signatures", [False, True])
def test_a_configured_identity_becomes_coauthor_only_where_signatures_are_required(start_host, requires_signatures):
    harness = start_host(user_config=USER_CONFIG)
    if requires_signatures:
        harness.fake.require_signatures()
    message = format_revision_message(
        "Address the review", "Guests get a name.", ReviewTask("change", "0" * 16), proven=True
    )
    commit_id = harness.branches.add_commit(replace(harness.first, message=message))
    identity_format = "%(trailers:key=Co-authored-by,valueonly)" if requires_signatures else "%an <%ae>"
    assert format_tip_commit(harness.fake, identity_format) == "Shop Bot <bot@example.com>"
    assert (commit_id in harness.fake.signed) == requires_signatures
    (pull_request_commit,) = list_pull_request_commits(harness)
    assert parse_revision(pull_request_commit).summary == "Guests get a name."
