"""An idle sweep imports no model SDK and no optional dependency."""

import re

from tests.e2e.environment import wait_for_run

UNNEEDED_PACKAGES = {"anthropic", "boto3", "claude_agent_sdk", "docker", "github", "httpx2", "mcp", "numpy", "openai"}


def test_idle_sweep_imports_no_unneeded_package(e2e):
    run = wait_for_run(e2e.start_command("triage", env={"PYTHONPROFILEIMPORTTIME": "1"}))
    imported_packages = set(re.findall(r"(?m)^import time:.*\| +(\w+)", run.err))
    assert run.code == 0 and "httpx" in imported_packages
    assert not imported_packages & UNNEEDED_PACKAGES
