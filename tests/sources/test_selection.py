import pytest

from triage.domain.events import Query
from triage.logs.selection import matches_environment


@pytest.mark.parametrize(
    "name", ["production", "Prod-EU", "us-east-1", "blue", "canary", "main", "devon", "dev-portal-prod", "latest", None]
)
def test_selects_possible_production_environments(name):
    assert matches_environment(name, Query())


@pytest.mark.parametrize(
    "name", ["staging", "Staging2", "eu-dev", "test", "vercel-preview", "pr-314", "pre-prod", "non_production", "QA"]
)
def test_excludes_non_production_unless_selected(name):
    assert not matches_environment(name, Query())
    assert matches_environment(name, Query(environment=name))
    assert matches_environment(name, Query(environment="*"))


def test_selected_environment_matches_only_its_synonyms():
    assert matches_environment("PRD", Query(environment="production"))
    assert not matches_environment("us-east-1", Query(environment="production"))
