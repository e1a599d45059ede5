"""Tests the selection and timestamps of deployments."""

import pytest

from tests.fakes.github import FakeGitHub
from tests.fakes.gitlab import FakeGitLab
from tests.fakes.tracker_state import format_now
from tests.trackers.support import connect
from triage.domain.clock import to_iso
from triage.domain.events import Query
from triage.logs.deploy_environments import matches_deploy_environment

HOUR = 3600


@pytest.fixture
def fake():
    with FakeGitHub() as service:
        yield service


def list_deploys(fake, limit=10):
    return [(deploy.sha, to_iso(deploy.time)) for deploy in connect(fake).code_host.list_deploys(limit)]


@pytest.mark.parametrize(
    "states", [[], ["WAITING"], ["QUEUED", "IN_PROGRESS"], ["FAILURE"], ["ERROR"], ["FAILURE", "INACTIVE"]]
)
def test_a_deployment_without_a_success_status_is_omitted(fake, states):
    fake.add_deploy("a", statuses=[(state, format_now()) for state in states])
    assert list_deploys(fake) == []


def test_a_deployment_that_failed_after_a_success_status_is_omitted(fake):
    fake.add_deploy(
        "a", statuses=[("SUCCESS", format_now(-60)), ("FAILURE", format_now(-30)), ("INACTIVE", format_now())]
    )
    assert list_deploys(fake) == []


def test_deployments_are_timed_and_ordered_by_their_success_in_one_request(fake):
    requested, first, second = format_now(-9 * HOUR), format_now(-5 * HOUR), format_now(-HOUR)
    fake.add_deploy("approved late", created_at=requested, statuses=[("WAITING", requested), ("SUCCESS", second)])
    fake.add_deploy("superseded", created_at=format_now(-6 * HOUR), statuses=[("SUCCESS", first), ("INACTIVE", second)])
    for _ in range(20):
        fake.add_deploy("failed", statuses=[("FAILURE", format_now())])
    assert list_deploys(fake, limit=2) == [("approved late", second), ("superseded", first)]
    assert len(fake.requests) == 1


def test_active_deployment_is_listed_after_its_statuses_expire(fake):
    success_time = format_now(-100 * 24 * HOUR)
    fake.add_deploy("a", created_at=success_time, statuses=[("SUCCESS", success_time)])
    assert list_deploys(fake) == [("a", success_time)]


def test_a_gitlab_deployment_is_timed_from_the_end_of_its_job():
    job_end, api_update = format_now(-HOUR), format_now(-2 * HOUR)
    with FakeGitLab() as fake:
        fake.add_deploy("manual job", created_at=format_now(-9 * HOUR), deployable={"finished_at": job_end})
        fake.add_deploy("external", created_at=format_now(-8 * HOUR), updated_at=api_update, deployable=None)
        assert list_deploys(fake) == [("manual job", job_end), ("external", api_update)]


@pytest.mark.parametrize("swept_environment", [None, "*", "prod"])
def test_an_environment_must_name_production_and_no_other_service(swept_environment):
    production = ["production", "Production - shop", "prod-eu", "prod-us-east-1", "production-release"]
    others = ["github-pages", "Production - docs", "pypi", "TestPyPI", "npm-publish", "crates.io", "release"]
    others += ["Preview", "staging2", "pre-prod", "review/fix-prod", "publishNewVersion", "NuGet", "changeset"]
    others += ["us-east-1", "devices", "shop", "Production - blog", "production-shop-admin", "live-demo", ""]
    query = Query(environment=swept_environment)
    assert [name for name in production + others if matches_deploy_environment(name, ["shop"], query)] == production


@pytest.mark.parametrize("swept_environment", ["staging", "docs"])
def test_an_explicit_environment_selects_its_own_deployments(swept_environment):
    query = Query(environment=swept_environment)
    names = ["production", "staging", "docs", ""]
    assert [name for name in names if matches_deploy_environment(name, ["shop"], query)] == [swept_environment]
