"""The claims about deployments and old releases, and the resolution of release names, called directly."""

from datetime import UTC, datetime, timedelta

import pytest

from triage.cases.deployment_claim import DeploymentEvidence, claim_fix_deployed
from triage.cases.old_release_claim import ObservedRelease, OldReleaseEvidence, claim_old_release
from triage.domain.claims import InsufficientEvidence
from triage.domain.tickets import Deploy
from triage.git.release_names import find_tagged_commit


def get_time(hour):
    return datetime(2031, 3, 3, tzinfo=UTC) + timedelta(hours=hour)


@pytest.mark.parametrize(
    ("history", "expected_index"),
    [
        ([], None),
        ([("old", "prod"), ("fixed", "prod"), ("fixed", "prod")], 1),
        ([("fixed", "prod"), ("old", "prod")], None),
        ([("fixed", "prod"), ("old", "prod"), ("fixed", "prod")], 2),
        ([("old", "prod-us"), ("fixed", "prod-eu")], None),
        ([("fixed", "prod-us"), ("fixed", "prod-eu")], 1),
    ],
)
def test_a_fix_is_deployed_once_every_environment_runs_it(history, expected_index):
    deployments = [Deploy(*fields, get_time(hour), get_time(hour)) for hour, fields in enumerate(history)]
    claim = claim_fix_deployed(DeploymentEvidence(deployments, {"fixed"}))
    assert (None if isinstance(claim, InsufficientEvidence) else deployments.index(claim)) == expected_index


@pytest.mark.parametrize(
    ("relation", "is_tag", "last_event_hour", "deployment_hour", "is_old"),
    [
        ("before_fix", True, 5, None, True),
        ("before_fix", True, 5, 4.5, True),
        ("before_fix", True, 5, 3, False),
        ("before_fix", False, 5, 3, True),
        ("before_fix", True, 6, None, False),
        ("unknown", False, 5, None, False),
        ("has_fix", True, 5, None, False),
    ],
)
def test_an_old_release_needs_an_uncontradicted_commit(relation, is_tag, last_event_hour, deployment_hour, is_old):
    release = ObservedRelease("2.9.0", get_time(5), relation, is_tag)
    evidence = OldReleaseEvidence([release], get_time(last_event_hour), deployment_hour and get_time(deployment_hour))
    assert (claim_old_release(evidence) == release) == is_old


@pytest.mark.parametrize(
    ("name", "tags", "expected_tag"),
    [
        ("shop@2.9.0", ["v2.9.0", "v2.9.0-rc.1", "v12.9.0"], "v2.9.0"),
        ("com.acme.shop@2.9.0+77", ["2.9.0"], "2.9.0"),
        ("@acme/web@2.9.0", ["v2.9.0", "@acme/web@2.9.0"], "@acme/web@2.9.0"),
        ("2.9.0", ["2.9.0", "services/shop/v2.9.0"], "services/shop/v2.9.0"),
        ("v2.9.0", ["release-2.9.0"], "release-2.9.0"),
        ("shop@2.9.0", ["shop-parent-2.9.0"], "shop-parent-2.9.0"),
        ("shop@2.9.0", ["billing@2.9.0"], None),
        ("2.9.0-rc.1", ["v2.9.0"], None),
        ("shop@17", ["v17"], "v17"),
        ("build-17", ["build-17"], "build-17"),
    ],
)
def test_a_release_name_matches_the_tag_of_its_own_package(name, tags, expected_tag):
    assert find_tagged_commit(name, ["shop"], {tag: tag for tag in tags}) == expected_tag
