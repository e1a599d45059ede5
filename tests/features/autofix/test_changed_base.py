"""Tests of a base branch that is renamed or rewritten while a fix is in progress."""

import pytest

from tests.e2e.scripted_model import get_step_name
from tests.fakes.server import Response
from tests.features.reviews.support import ReviewHarness
from tests.support import run_git

pytestmark = pytest.mark.slow


def rewrite_root_commit(e2e):
    run_git(e2e.repo, "commit", "--amend", "-qm", "Rewritten")
    run_git(e2e.repo, "push", "-qf", str(e2e.git.path), "HEAD:main")


def push_fix_without_pull_request(e2e):
    e2e.log_bug()
    e2e.github.fail(Response({"message": "Resource not accessible by integration"}, 403), "POST", "/pulls", times=1)
    e2e.sweep_in_process(code=1)
    assert e2e.branches == ["1-sweny-fix", "main"]
    assert not e2e.github.pull_requests
    e2e.model.turns.clear()


@pytest.mark.parametrize("is_shallow", [False, True])
def test_request_after_history_rewrite_gets_one_reply_with_working_advice(e2e, advance_clock, is_shallow):
    review = ReviewHarness(e2e, advance_clock).open_pull_request()
    rewrite_root_commit(e2e)
    if is_shallow:
        previous_directory, e2e.repo = e2e.repo, e2e.clone()
        (previous_directory / ".sweny").rename(e2e.repo / ".sweny")
    review.post_comment("/sweny fix add a docstring")

    for _ in range(3):
        assert review.run_follow_up(minutes=300).requests == 0
    (reply,) = review.replies
    assert "no commit in common with `main`" in reply
    assert review.host.get_branch_head(review.branch) == review.first_commit

    e2e.github.close_pull_request(review.pull_request)
    review.post_comment("/sweny fix")
    review.run_follow_up()
    review.run_follow_up()
    _, replacement = e2e.github.pull_requests
    assert e2e.run_remote_git("rev-parse", f"{replacement['branch']}^") == e2e.run_remote_git("rev-parse", "main")


def test_a_pushed_fix_gets_its_pull_request_against_the_renamed_base(e2e, advance_clock):
    push_fix_without_pull_request(e2e)
    e2e.run_remote_git("branch", "-m", "main", "trunk")
    e2e.github.default_branch = "trunk"
    advance_clock(hours=2)

    assert e2e.sweep_in_process().requests == 0

    (pull_request,) = e2e.github.pull_requests
    assert (pull_request["branch"], pull_request["base"]) == ("1-sweny-fix", "trunk")


def test_a_pushed_fix_keeps_its_base_while_that_branch_exists(e2e, advance_clock):
    push_fix_without_pull_request(e2e)
    e2e.run_remote_git("branch", "develop", "main")
    e2e.github.default_branch = "develop"
    advance_clock(hours=2)

    e2e.sweep_in_process()

    assert [pull_request["base"] for pull_request in e2e.github.pull_requests] == ["main"]


def test_pushed_fix_is_regenerated_on_rewritten_base(e2e, advance_clock):
    """A PR from the old branch would restore the commits that the rewrite removed."""
    e2e.push({"notes.txt": "To be removed from history.\n"})
    push_fix_without_pull_request(e2e)
    run_git(e2e.repo, "reset", "-q", "--hard", "HEAD^")
    run_git(e2e.repo, "push", "-qf", str(e2e.git.path), "HEAD:main")

    for _ in range(2):
        advance_clock(hours=2)
        e2e.sweep_in_process()

    (pull_request,) = e2e.github.pull_requests
    assert "implement" in map(get_step_name, e2e.model.turns)
    assert e2e.run_remote_git("rev-parse", f"{pull_request['branch']}^") == e2e.run_remote_git("rev-parse", "main")
