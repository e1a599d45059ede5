import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# All other variables are removed, so that no test can read a real credential.
ALLOWED_VARIABLES = ("PATH", "LANG", "LC_ALL", "TMPDIR", "SSL_CERT_FILE", "DOCKER_HOST", "JAVA_HOME", "RUSTUP_HOME")
ALLOWED_PREFIXES = ("PYTEST_", "TEST_", "PIP_")


def pytest_configure(config):
    for name in list(os.environ):
        if name not in ALLOWED_VARIABLES and not name.startswith(ALLOWED_PREFIXES):
            del os.environ[name]
    # An activated environment's `python` would find this checkout's `tests` package before a sample project's.
    venv_bin = str(Path(sys.executable).parent)
    if sys.prefix != sys.base_prefix:
        os.environ["PATH"] = os.pathsep.join(part for part in os.environ["PATH"].split(os.pathsep) if part != venv_bin)
    home = config.cache.mkdir("home") if hasattr(config, "cache") else config.rootpath / ".pytest_cache"
    os.environ.update(HOME=str(home), GIT_CONFIG_NOSYSTEM="1", AWS_EC2_METADATA_DISABLED="true")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Fail a skipped test that is not marked optional if TEST_NO_SKIPS is set: `.ci/run` provides everything."""
    report = yield
    if report.skipped and os.environ.get("TEST_NO_SKIPS") and not item.get_closest_marker("optional"):
        report.outcome = "failed"
        report.longrepr = f"Skipped although TEST_NO_SKIPS is set: {report.longrepr}"
    return report


@pytest.fixture
def retry_delays(monkeypatch):
    """Record retry delays in this process instead of sleeping, and return the list."""
    delays = []
    monkeypatch.setattr("triage.retry.time", SimpleNamespace(sleep=delays.append))
    return delays
