"""Tests that the service map's `paths` select a service's test settings by the same rule that routes its tickets."""

import pytest

from tests.fix.test_ci_files import build_tree
from triage.domain.events import ServiceInfo
from triage.domain.options import Settings
from triage.fix.projects.resolve import resolve_project


@pytest.mark.parametrize(
    ("pattern", "path"), [("services/*-api", "services/cart-api/app.py"), ("./api/**", "api/app.py")]
)
def test_glob_selects_service_test_command(tmp_path, pattern, path):
    services = [
        ServiceInfo("api", paths=(pattern,), test_command="make test-api"),
        ServiceInfo("default", paths=(".",), test_command="make test"),
    ]
    assert resolve_project(build_tree(tmp_path, {path: "\n"}), Settings(), services, path).suite == "make test-api"
