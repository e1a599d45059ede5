"""Contract tests for the `Reviews` protocol, against a real git repository."""

import shutil
from dataclasses import replace

import pytest

from tests.fakes.github import FakeGitHub
from tests.fakes.gitlab import FakeGitLab
from tests.fakes.server import DROP, Response
from tests.support import commit_files, run_git
from tests.trackers.support import MARKER, NEW_PULL_REQUEST, connect, get_fake_id
from triage.errors import IndeterminateWriteError, TriageError

OLD_TIMESTAMP = "2020-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def template_repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("shop")
    commit_files(root, {"cart.py": "broken\n"})
    run_git(root, "checkout", "-qb", NEW_PULL_REQUEST.branch)
    commit_files(root, {"cart.py": "mended\n"}, "Guard the cart", GIT_COMMITTER_NAME="sweny-triage")
    return root / ".git"


@pytest.fixture(params=[FakeGitHub, FakeGitLab], ids=get_fake_id)
def fake(request, template_repository, tmp_path):
    with request.param(shutil.copytree(template_repository, tmp_path / "shop.git")) as service:
        yield service


@pytest.fixture
def host(fake):
    return connect(fake).code_host


@pytest.fixture
def pull_request(host):
    return host.open_pull_request(replace(NEW_PULL_REQUEST, labels=()))


def get_check_states(checks):
    return {check.name: check.state for check in checks}


def test_identifies_pull_request_opened_by_bot(fake, host, pull_request):
    user_pull_request = fake.add_pull_request("2-sweny-fix", body=MARKER, author="person")
    assert host.reviews.is_opened_by_bot(pull_request)
    assert not host.reviews.is_opened_by_bot(host.get_pull_request(f"#{user_pull_request['number']}"))


def test_reports_comment_authors_and_command_permission(fake, host, pull_request):
    for author in ("person", "maintainer", "reader", "stranger", "bot"):
        fake.add_pull_request_comment(pull_request.id, "/sweny fix", author=author)
    bot_comment = host.reviews.post_reply(pull_request, f"Done.\n\n<!-- {MARKER} -->")
    *other_comments, last = host.reviews.get_discussion(pull_request).comments
    assert (last, bot_comment.is_bot_authored, bot_comment.ticket) == (bot_comment, True, pull_request.id)
    assert [host.reviews.can_run_commands(item.author) for item in other_comments] == [True, True, False, False, False]
    assert [item.author.bot for item in other_comments] == [False, False, False, False, True]
    assert (other_comments[0].author.name, other_comments[0].body) == ("person", "/sweny fix")
    assert not any(item.is_bot_authored or item.edited for item in other_comments)


def test_reviews_include_inline_comments(fake, host, pull_request):
    fake.add_review(
        pull_request.id, "changes_requested", inline=[("cart.py", 1, "Use a default."), ("pay.py", 9, "And here.")]
    )
    fake.add_review(pull_request.id, "approved", author="maintainer")
    fake.add_review(pull_request.id, "pending", inline=[("cart.py", 1, "Not sent yet.")], author="reader")
    fake.inline_comments[1]["outdated"] = True
    changes, approval = host.reviews.get_discussion(pull_request).reviews
    assert (changes.state, changes.summary.author.name, approval.state) == (
        "changes_requested",
        "person",
        "approved",
    )
    assert [(item.path, item.line, item.comment.body) for item in changes.inline] == [
        ("cart.py", 1, "Use a default."),
        ("pay.py", 9, "And here."),
    ]


def test_reply_joins_thread_and_comment_ids_are_unique(fake, host, pull_request):
    fake.add_pull_request_comment(pull_request.id, "Thanks.")
    fake.add_review(pull_request.id, "commented", inline=[("cart.py", 1, "Why?")])
    fake.reply_in_thread(fake.inline_comments[0], "I wonder too.", author="maintainer")
    second = host.reviews.get_discussion(pull_request).reviews[1].inline[0]
    posted_reply = host.reviews.post_reply(pull_request, f"A guest has none. <!-- {MARKER} -->", second.thread)
    discussion = host.reviews.get_discussion(pull_request)
    inline = [item for review in discussion.reviews for item in review.inline]
    assert ([item.thread for item in inline], inline[-1].comment) == ([second.thread] * 3, posted_reply)
    all_comments = [
        *discussion.comments,
        *(item.summary for item in discussion.reviews),
        *(item.comment for item in inline),
    ]
    assert len({comment.id for comment in all_comments}) == len(all_comments) == 7


def test_detects_edits_of_every_comment_type(fake, host, pull_request):
    review = fake.add_review(
        pull_request.id, "commented", "Fine.", inline=[("cart.py", 1, "Fine."), ("cart.py", 1, "Untouched.")]
    )
    for comment in (fake.add_pull_request_comment(pull_request.id, "Fine."), review, fake.inline_comments[0]):
        fake.edit_comment(comment, "/sweny fix")
    discussion = host.reviews.get_discussion(pull_request)
    all_comments = discussion.comments + [item.summary for item in discussion.reviews]
    all_comments += [item.comment for review in discussion.reviews for item in review.inline]
    assert sorted((item.body, item.edited) for item in all_comments if item.body) == [
        *[("/sweny fix", True)] * 3,
        ("Untouched.", False),
    ]


def test_poll_takes_three_requests_and_detects_activity(fake, host, pull_request):
    actions = (
        lambda: fake.add_pull_request_comment(pull_request.id, "Why?"),
        lambda: fake.add_review(pull_request.id),
        lambda: fake.push(NEW_PULL_REQUEST.branch, {"notes.txt": "more"}),
    )
    for action in actions:
        fake.find_pull_request(pull_request.id)["updated_at"] = OLD_TIMESTAMP
        fake.requests.clear()
        polled = host.get_pull_request(pull_request.id)
        host.reviews.list_checks(polled, detailed=False)
        assert len(fake.requests) == 3
        action()
        assert host.get_pull_request(pull_request.id).updated_at > polled.updated_at


def test_distinguishes_user_commits_from_bot_commits(fake, host, pull_request):
    pushed = fake.push(NEW_PULL_REQUEST.branch, {"cart.py": "better\n"}, "Tidy up")
    commits = host.reviews.list_commits(pull_request)
    assert [(item.subject, item.is_bot_authored) for item in commits] == [("Guard the cart", True), ("Tidy up", False)]
    assert (commits[1].sha, commits[1].committer, host.get_pull_request(pull_request.id).head) == (
        pushed,
        "person",
        pushed,
    )


def test_conflict_state_is_initially_unknown(fake, host, pull_request):
    assert [host.get_pull_request(pull_request.id).conflicts for _ in range(2)] == [None, False]
    fake.make_conflict(pull_request.id)
    assert [host.get_pull_request(pull_request.id).conflicts for _ in range(2)] == [None, True]


def test_lists_head_and_base_checks(fake, host, pull_request):
    assert host.reviews.list_checks(pull_request) == []
    expected = {state: state for state in ("passed", "failed", "pending", "awaiting_approval", "cancelled")}
    for state in expected:
        fake.set_check(NEW_PULL_REQUEST.branch, state, state)
    fake.set_check(NEW_PULL_REQUEST.branch, "failed", "ci/other", external=True)
    fake.fail_check("main", "", "lint")
    assert get_check_states(host.reviews.list_checks(pull_request)) == expected | {"ci/other": "failed"}
    assert get_check_states(host.reviews.list_base_checks(pull_request)) == {"lint": "failed"}
    fake.push(NEW_PULL_REQUEST.branch, {"cart.py": "again\n"})
    assert host.reviews.list_checks(host.get_pull_request(pull_request.id)) == []


def test_paginates_checks(fake, host, pull_request):
    for number in range(130):
        fake.set_check(NEW_PULL_REQUEST.branch, "failed" if number == 129 else "passed", f"shard {number}")
    assert [check.name for check in host.reviews.list_checks(pull_request) if check.state == "failed"] == ["shard 129"]


def test_job_log_is_plain_text_and_storage_host_gets_no_token(fake, host, pull_request):
    fake.fail_check(NEW_PULL_REQUEST.branch, "collected 2 items\n\x1b[31mFAILED\x1b[0m test_cart\n")
    fake.fail_check(NEW_PULL_REQUEST.branch, "an early line\n" * 30_000 + "the end\n", "long")
    fake.fail_check(NEW_PULL_REQUEST.branch, None, "expired")
    fake.set_check(NEW_PULL_REQUEST.branch, "failed", "ci/other", "2 tests failed", external=True)
    short, long, expired, other = map(host.reviews.get_job_log, host.reviews.list_checks(pull_request))
    assert (short, expired, other) == ("collected 2 items\nFAILED test_cart\n", "", "2 tests failed")
    assert long.startswith("an early line\n") and long.endswith("the end\n") and len(long) <= 200_000
    assert len(fake.storage.requests) == 2


def test_updates_body_toggles_draft_and_closes(fake, host, pull_request):
    host.reviews.update_body(pull_request, "Now with a default.")
    fake.edit_pull_request(pull_request.id, title="A person's title")
    for draft in (True, True, False, False):
        host.reviews.set_draft(pull_request, draft)
        assert host.get_pull_request(pull_request.id).draft == draft
    host.reviews.close(pull_request)
    updated = host.get_pull_request(pull_request.id)
    assert (updated.body, updated.title, updated.state) == ("Now with a default.", "A person's title", "closed")


def test_distinguishes_bot_closer_from_user_closer(fake, host, pull_request):
    for closer in ("bot", "person"):
        fake.close_pull_request(pull_request.id, by=closer)
        assert host.reviews.get_closer(pull_request).bot == (closer == "bot")


def test_returns_accepted_reviewers_and_assignees(fake, host, pull_request):
    names = ["@stranger", "@Person", "@acme/payments", "a@example.com", "@nobody"]
    fake.edit_pull_request(pull_request.id, reviewers=["maintainer"], assignees=["maintainer"])
    assert (
        host.reviews.request_reviewers(pull_request, names) == host.reviews.assign(pull_request, names) == ["@Person"]
    )
    assert fake.pull_requests[0]["reviewers"] == fake.pull_requests[0]["assignees"] == ["maintainer", "person"]


def test_indeterminate_reply_is_not_retried_and_is_listed(fake, host, pull_request):
    fake.fail(DROP, "POST", "/comments|/notes", after=True)
    with pytest.raises(IndeterminateWriteError):
        host.reviews.post_reply(pull_request, f"<!-- {MARKER} -->")
    assert [comment.is_bot_authored for comment in host.reviews.get_discussion(pull_request).comments] == [True]


@pytest.mark.parametrize(
    "response", [Response("No", 403), Response("No", 404), Response({})], ids=["403", "404", "json"]
)
def test_failed_read_raises_instead_of_returning_empty(fake, host, pull_request, response):
    fake.fail(response)
    for read in (
        host.reviews.get_discussion,
        host.reviews.list_commits,
        host.reviews.list_checks,
        host.reviews.list_base_checks,
    ):
        with pytest.raises(TriageError):
            read(pull_request)
