"""Tests of one bug, from pending fix to verdict, on GitLab and with local files."""

from datetime import timedelta

import pytest

from tests.e2e import app
from tests.e2e.environment import get_past_time, write_bug_log
from tests.fakes.gitlab import FakeGitLab
from tests.features.tickets.test_cases import OVERLOADED
from tests.support import run_git

FOLLOW_UP = ("--workflow", "follow-up")


class GitLabHost:
    def __init__(self, e2e):
        self.e2e = e2e
        self.fake = e2e.add_fake(FakeGitLab(e2e.git.path))
        run_git(e2e.repo, "remote", "set-url", "origin", str(e2e.git.path))

    def list_branches(self):
        return self.e2e.branches

    def list_pr_bodies(self):
        return [pull_request["body"] for pull_request in self.fake.pull_requests]

    def list_comments(self):
        return [comment["body"] for comment in self.fake.comments]

    def merge(self):
        return self.fake.squash_merge(self.fake.pull_requests[0])


class LocalFileHost:
    def __init__(self, e2e):
        self.repo = e2e.repo
        self.output = e2e.repo / ".sweny/output"

    def list_branches(self):
        return run_git(self.repo, "branch", "--format=%(refname:short)").split()

    def list_pr_bodies(self):
        return [path.read_text() for path in self.output.glob("prs/*.md")]

    def list_comments(self):
        return (self.output / "issues/LOCAL-1.md").read_text().split("\n## Comment at ")[1:]

    def merge(self):
        (branch,) = set(self.list_branches()) - {"main"}
        run_git(self.repo, "merge", "-q", branch)
        return run_git(self.repo, "rev-parse", "HEAD")


@pytest.fixture(params=[GitLabHost, LocalFileHost])
def host(request, e2e, advance_clock):
    """Return the tracker and code host, with a ticket whose fix was interrupted by a model outage."""
    e2e.remove_fakes(e2e.github)
    host = request.param(e2e)
    e2e.datadog.log("Started", status="info", count=200, time=get_past_time(days=-4), over=timedelta(days=5))
    e2e.script.judge = lambda text: e2e.model.fail(OVERLOADED) or {}
    e2e.log_bug(count=240, over=timedelta(hours=23))
    assert e2e.sweep_in_process(code=1).list_writes("issue") and not host.list_pr_bodies()
    e2e.model.clear_faults()
    return host


def test_pending_fix_is_previewed_proposed_merged_and_confirmed(e2e, advance_clock, host):
    dry_run = e2e.sweep_in_process(*FOLLOW_UP, "--dry-run")
    assert dry_run.requests == 0 and [
        pending["action"] for pending in dry_run.get_node_data("review_cases")["owed"]
    ] == ["fix"]
    assert e2e.sweep_in_process(*FOLLOW_UP, "--stage").list_writes("pr", "staged")
    assert host.list_branches() == ["main"] and not host.list_pr_bodies()

    assert e2e.sweep_in_process(*FOLLOW_UP).list_writes("pr")
    (pull_request,) = host.list_pr_bodies()
    assert app.FINDING["root_cause"] in pull_request
    assert e2e.sweep_in_process().requests == 0

    advance_clock(hours=1)
    host.merge()
    for _ in range(3):
        assert e2e.sweep_in_process().requests == 0
        advance_clock(hours=25)
    (comment,) = host.list_comments()
    assert "The error has stopped" in comment
    assert "1 confirmed fix" in e2e.slack.texts[-1]


def test_only_release_containing_fix_reopens_ticket(e2e, advance_clock, host, tmp_path):
    def run_sweep(release):
        advance_clock(hours=30)
        log_path = write_bug_log(tmp_path, release)
        return e2e.sweep_in_process("--log-file", str(log_path), code=None)

    old_commit = run_git(e2e.repo, "rev-parse", "HEAD")
    e2e.sweep_in_process(*FOLLOW_UP)
    merge_commit = host.merge()
    e2e.sweep_in_process(*FOLLOW_UP)
    old_release_run = run_sweep(old_commit)
    assert old_release_run.requests == 0 and not old_release_run.list_writes("issue_state")
    assert not any("Still happening" in comment for comment in host.list_comments())

    e2e.script.judge = lambda text: {}
    e2e.script.implement = lambda turn: "I would rather chat."
    run_sweep(merge_commit)
    assert "Still happening in a release that has" in host.list_comments()[-1]
