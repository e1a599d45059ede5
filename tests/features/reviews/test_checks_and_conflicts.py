"""Tests of automatic actions on a bot-authored PR: check repair, base merge, closing and re-verification."""

import os
import sys
from pathlib import Path

import pytest

from tests.e2e import app
from tests.fakes.model import call, submit
from tests.fakes.server import Response
from tests.features.reviews.support import DOCUMENTED_SOURCE, USERS_PATH, ReviewHarness, build_conflicting_files

pytestmark = pytest.mark.slow

BOTH_HOSTS = pytest.mark.parametrize("unopened_review", ["github", "gitlab"], indirect=True)
FIXED_SOURCE = app.FILES[USERS_PATH].replace(app.FIX["old"], app.FIX["new"])
RUFF = Path(sys.executable).with_name("ruff")
SECRET = "ghp_" + "a1B2" * 9


@pytest.fixture
def unopened_review(request, e2e, advance_clock):
    return ReviewHarness(e2e, advance_clock, getattr(request, "param", "github"))


@pytest.fixture
def review(unopened_review):
    return unopened_review.open_pull_request()


@BOTH_HOSTS
def test_failed_check_is_repaired_from_redacted_log_at_most_twice(review):
    for number in range(4):
        review.stub_revision({USERS_PATH: f"{DOCUMENTED_SOURCE}# {number}\n"})
        review.host.fail_check(review.branch, f"token={SECRET}\nD103 Missing docstring", name="lint")
        run = review.run_follow_up()
        assert (run.requests > 0) == (number < 2)
    assert review.commit_subjects == ["Repair the failed check"] * 2
    assert len(review.replies) == 3 and "Still failing" in review.replies[2]
    assert "D103 Missing docstring" in review.model_input and SECRET not in review.model_input


@BOTH_HOSTS
def test_check_failing_on_base_or_awaiting_approval_is_reported_once(review):
    review.host.fail_check("main", "broken")
    review.host.set_check(review.branch, "awaiting_approval", "deploy preview")
    for _ in range(2):
        review.host.fail_check(review.branch, "broken")
        assert review.run_follow_up().requests == 0
    approval_reply, base = review.replies
    assert "approval" in approval_reply and "`deploy preview`" in approval_reply and "`main` too" in base


def test_unrelated_failure_is_investigated_once_and_sweep_job_is_ignored(review):
    review.host.fail_check(review.branch, "sweny failed", name="Sweep")["event"] = "pull_request_review"
    assert review.run_follow_up().requests == 0
    review.stub_revision({}, "The runner lost its network.")
    for _ in range(2):
        review.host.fail_check(review.branch, "ECONNRESET")
        review.run_follow_up()
    (reply,) = review.replies
    assert "lost its network" in reply and review.commit_subjects == [] and len(review.e2e.model.turns) == 1


def test_missing_checks_permission_is_reported_and_replies_continue(review):
    review.host.fail(Response({"message": "Resource not accessible by integration"}, 403), "GET", "/check-runs")
    review.post_comment("/sweny help")
    assert "checks: read" in review.run_follow_up().err and len(review.replies) == 1
    assert "checks: read" in " ".join(review.e2e.run_command("check").out.split())


@BOTH_HOSTS
def test_conflict_is_resolved_by_proven_merge(review):
    base = review.host.push("main", build_conflicting_files() | {"NEW.md": "new\n"})
    resolved_source = build_conflicting_files()[USERS_PATH].replace(app.FIX["old"], app.FIX["new"])
    submission = submit(summary="Guests get a name.", reply="I kept both.")
    # The first submission leaves the conflict markers in the file.
    turns = {1: [submission], 2: [call("write_file", path=USERS_PATH, content=resolved_source), submission]}
    review.e2e.script.implement = lambda turn: turns[turn.number]
    review.run_follow_up()
    assert review.e2e.run_remote_git("log", "-1", "--format=%P", review.branch).split() == [review.first_commit, base]
    assert review.read_branch_file() == resolved_source and review.read_branch_file("NEW.md") == "new\n"
    (reply,) = review.replies
    assert "**Proven** again" in reply and base[:7] in review.pull_request["body"]
    assert review.run_follow_up().requests == 0


def test_a_merge_rejected_for_workflow_files_is_explained_once_and_not_retried(review):
    review.host.push("main", build_conflicting_files() | {".github/workflows/ci.yml": "on: push\n"})
    review.host.reject_workflow_changes()
    review.stub_revision({USERS_PATH: build_conflicting_files()[USERS_PATH].replace(app.FIX["old"], app.FIX["new"])})
    original_body = review.pull_request["body"]
    review.run_follow_up()
    (reply,) = review.replies
    assert "`.github/workflows/ci.yml`" in reply and "`bot-token`" in reply and "Proven" not in reply
    assert (review.commit_subjects, review.pull_request["body"]) == ([], original_body)
    assert review.run_follow_up(minutes=600).requests == 0 and len(review.replies) == 1


def test_the_action_revises_and_merges_from_a_shallow_clone_with_signed_commits(e2e):
    review = ReviewHarness(e2e, advance_clock=None)
    e2e.github.require_signatures()
    e2e.log_bug()
    e2e.run_action()
    review.record_pull_request()
    e2e.github.push("main", {"A.md": "a\n"})
    review.stub_revision({USERS_PATH: DOCUMENTED_SOURCE})
    review.post_comment("/sweny fix add a docstring")
    e2e.run_action()
    assert "A.md" not in e2e.run_remote_git("ls-tree", review.branch)  # a revision does not merge the base

    e2e.github.push("main", build_conflicting_files())
    review.stub_revision({USERS_PATH: DOCUMENTED_SOURCE.replace(".title()", ".strip().title()")})
    e2e.run_action()
    assert review.commit_subjects == ["Address the review", "Merge the base branch"] and len(review.replies) == 2
    assert e2e.github.get_branch_head(review.branch) in e2e.github.signed


@BOTH_HOSTS
def test_pr_is_closed_without_model_when_base_is_fixed(review):
    review.host.push("main", {"A.md": "a\n"})
    fix_commit = review.host.push(
        "main", {USERS_PATH: 'def display_name(user):\n    return (user.get("name") or "guest").title()\n'}
    )
    review.host.push("main", {"B.md": "b\n"})
    assert review.run_follow_up().requests == 0
    (reply,) = review.replies
    assert fix_commit in reply and review.pull_request["state"] == "closed" and review.commit_subjects == []
    assert review.run_follow_up().requests == 0 and len(review.host.pull_requests) == 1


def test_fix_elsewhere_on_base_closes_pr_after_failed_close(review):
    web_source = app.FILES["shop/web.py"].replace("display_name(user)}", "display_name({'name': 'guest'} | user)}")
    fix_commit = review.e2e.push({"shop/web.py": web_source})
    review.host.fail(Response({"message": "No"}, 403), "PATCH", "/pulls/", times=1)
    review.run_follow_up(code=1)
    assert review.run_follow_up().requests == 0
    (reply,) = review.replies
    assert fix_commit in reply and review.pull_request["state"] == "closed"


def test_different_fix_on_base_is_verified_by_models_test(review):
    fix_commit = review.host.push("main", {USERS_PATH: FIXED_SOURCE.replace("guest", "friend")})
    test = app.TEST["content"].replace('"Hello, Guest"', '"Hello, Friend"')
    review.stub_revision({app.TEST["path"]: test}, already_fixed="Guests are called friend.")
    review.run_follow_up()
    assert fix_commit in review.replies[0] and review.pull_request["state"] == "closed"


@BOTH_HOSTS
def test_draft_is_marked_ready_once_setup_succeeds(unopened_review):
    e2e = unopened_review.e2e
    e2e.push({"shop/__init__.py": "import vendored\n"})
    e2e.env["SWENY_SETUP_COMMAND"] = "false"
    review = unopened_review.open_pull_request()
    assert review.pull_request["draft"]
    assert review.run_follow_up().requests == 0 and review.pull_request["draft"] and review.replies == []

    e2e.env["SWENY_SETUP_COMMAND"] = "touch vendored.py"
    assert review.run_follow_up().requests == 1  # the review request to the model
    (reply,) = review.replies
    assert not review.pull_request["draft"] and "ready for review" in reply and review.commit_subjects == []
    assert "**Draft.**" not in review.pull_request["body"] and "**Proven.**" in review.pull_request["body"]

    review.host.edit_pull_request(review.pull_request, draft=True)  # a maintainer converts it to a draft
    assert review.run_follow_up(minutes=3000).requests == 0 and review.pull_request["draft"]


@pytest.mark.skipif(not RUFF.exists(), reason="needs ruff")
def test_the_repositorys_formatter_and_linter_run_before_the_first_push(unopened_review):
    e2e = unopened_review.e2e
    (e2e.directory / "ruff").symlink_to(RUFF)
    e2e.env["PATH"] = f"{e2e.directory}{os.pathsep}{os.environ['PATH']}"
    steps = "[{run: ruff format --check .}, {run: ruff check .}]"
    ci_workflow = f"on: pull_request\njobs: {{lint: {{runs-on: ubuntu-latest, steps: {steps}}}}}\n"
    e2e.push({".github/workflows/ci.yml": ci_workflow})
    unformatted_source = "import os\ndef display_name( user ):\n  return user.get('name','guest').title()\n"
    submission = submit(summary="Guests get a name.", test_files=[app.TEST["path"]], test_command=app.TEST_COMMAND)

    def implement(turn):
        if turn.number == 1:
            invalid_source = f"{unformatted_source}def other(): return missing\n"
            return [
                call("write_file", path=USERS_PATH, content=invalid_source),
                call("write_file", **app.TEST),
                submission,
            ]
        assert "F821" in turn.results[-1].text
        return [call("write_file", path=USERS_PATH, content=unformatted_source.removeprefix("import os\n")), submission]

    e2e.script.implement = implement
    review = unopened_review.open_pull_request()
    assert review.read_branch_file() == FIXED_SOURCE and not review.pull_request["draft"]
