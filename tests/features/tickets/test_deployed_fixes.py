"""Tests of which events reopen a ticket after its fix, based on deployments and the events' release."""

import json
from datetime import timedelta

import pytest

from tests.e2e.environment import get_past_time

pytestmark = pytest.mark.slow

REOPEN_WRITES = ["issue_state", "comment"]


@pytest.fixture
def sweep_event(e2e, advance_clock, tmp_path):
    """File ticket #1. Return a function that advances the clock, logs the error, sweeps, and returns write types."""

    def run_sweep(release=None, **delay):
        advance_clock(**delay)
        event = {
            "level": "error",
            "service": "shop",
            "message": "Payment failed",
            "time": get_past_time(seconds=1).isoformat(),
        }
        log_path = tmp_path / "app.log"
        log_path.write_text(json.dumps(event | ({"release": release} if release else {})) + "\n")
        return [write["type"] for write in e2e.sweep_in_process("--log-file", str(log_path)).list_writes()]

    assert run_sweep(minutes=1) == ["issue"]
    advance_clock(minutes=1)
    return run_sweep


@pytest.fixture
def fix_commit(e2e, sweep_event):
    """Tag v2.9.0, then close ticket #1 with a later commit."""
    e2e.run_remote_git("tag", "v2.9.0", "main")
    commit = e2e.push({"fix.txt": "fixed"})
    e2e.github.close(1, fix_commit=commit)
    return commit


def test_a_ticket_closed_without_a_commit_gets_the_grace_period(e2e, sweep_event):
    e2e.github.close(1)
    assert sweep_event(minutes=5) == sweep_event(hours=23) == []
    assert sweep_event(hours=1) == REOPEN_WRITES


def test_a_package_release_resolves_to_its_version_tag(e2e, sweep_event, fix_commit):
    e2e.run_remote_git("tag", "v2.10.0", fix_commit)
    assert sweep_event("shop@2.9.0", hours=30) == []
    assert sweep_event("shop@2.10.0", hours=1) == REOPEN_WRITES
    assert "in a release that has the fix" in e2e.github.comments[-1]["body"]


@pytest.mark.parametrize("deployment_delay", [timedelta(minutes=5), timedelta(days=3)])
def test_an_untagged_deployment_contradicts_an_old_version(
    e2e, advance_clock, sweep_event, fix_commit, deployment_delay
):
    assert sweep_event("v2.9.0", seconds=deployment_delay.total_seconds()) == []
    e2e.github.add_deploy(fix_commit)
    assert sweep_event("v2.9.0", minutes=30) == []
    assert sweep_event("v2.9.0", hours=1) == REOPEN_WRITES
    assert f"after the deployment of `{fix_commit[:7]}`" in e2e.github.comments[-1]["body"]


def test_an_old_release_that_fails_after_a_week_is_reported_once(e2e, sweep_event, fix_commit):
    e2e.run_remote_git("tag", "v2.10.0", fix_commit)
    e2e.github.add_deploy(fix_commit)
    assert [sweep_event("shop@2.9.0", days=days) for days in (6, 2, 1, 7, 1)] == [[], ["comment"], [], [], []]
    (comment,) = e2e.github.comments
    assert "names the release `shop" in comment["body"] and "predates the fix" in comment["body"]
    assert e2e.github.find_issue(1)["state"] == "closed"
    assert len([text for text in e2e.slack.texts if "old release" in text]) == 1


@pytest.mark.parametrize(("service", "expected_writes"), [("shop", REOPEN_WRITES), ("blog", [])])
def test_only_a_deployment_of_this_service_counts(e2e, sweep_event, fix_commit, service, expected_writes):
    e2e.github.add_deploy(fix_commit, f"Production - {service}")
    assert sweep_event(hours=2) == expected_writes


def test_a_branch_name_is_no_evidence_of_a_deployment(e2e, sweep_event, fix_commit):
    assert sweep_event("main", hours=2) == []
    assert sweep_event("main", hours=23) == REOPEN_WRITES
    assert "No deployment or release shows" in e2e.github.comments[-1]["body"]
