"""`git-user-name` and `git-user-email` set the identity of every commit."""

import pytest

from tests.features.reviews.support import DOCUMENTED_SOURCE, USERS_PATH, ReviewHarness, build_conflicting_files
from tests.support import run_git

pytestmark = pytest.mark.slow

IDENTITY_FORMAT = "--format=%an <%ae>, %cn <%ce>"
EXPECTED_IDENTITY = "Shop Bot <bot@example.com>, Shop Bot <bot@example.com>"


def test_the_actions_inputs_apply_to_a_fix_a_revision_a_merge_and_memory(e2e):
    inputs = {"git_user_name": "Shop Bot", "git_user_email": "bot@example.com"}
    review = ReviewHarness(e2e, advance_clock=None)
    e2e.log_bug()
    e2e.run_action(**inputs)
    review.record_pull_request()
    review.post_comment("/sweny fix Document it.")
    review.stub_revision({USERS_PATH: DOCUMENTED_SOURCE})
    e2e.run_action(**inputs)
    # A merge is unrequested work, so it happens only if both earlier commits are recognized as sweny's.
    e2e.github.push("main", build_conflicting_files())
    review.stub_revision({USERS_PATH: DOCUMENTED_SOURCE.replace(".title()", ".strip().title()")})
    e2e.run_action(**inputs)
    assert review.commit_subjects == ["Address the review", "Merge the base branch"]
    assert e2e.run_remote_git("log", IDENTITY_FORMAT, f"main..{review.branch}").splitlines() == [EXPECTED_IDENTITY] * 3
    assert e2e.run_remote_git("log", IDENTITY_FORMAT, "refs/sweny/memory") == EXPECTED_IDENTITY


def test_the_flags_apply_to_a_local_branch(e2e):
    e2e.remove_fakes(e2e.github)
    e2e.log_bug()
    e2e.sweep_in_process("--git-user-name", "Shop Bot", "--git-user-email", "bot@example.com")
    assert run_git(e2e.repo, "log", IDENTITY_FORMAT, "--branches", "--not", "main") == EXPECTED_IDENTITY


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--git-user-name", "Bot <bot@example.com>"),
        ("--git-user-name", "Bot\nSecond line"),
        ("--git-user-name", ";"),
        ("--git-user-email", "<bot@example.com>"),
    ],
)
def test_an_invalid_identity_is_a_configuration_error(e2e, flag, value):
    assert "without angle brackets" in e2e.run_command("triage", flag, value, code=2).err
