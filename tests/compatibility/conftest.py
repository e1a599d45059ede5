import json
import os
from pathlib import Path

import pytest

from tests.e2e.conftest import e2e  # noqa: F401

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"


@pytest.fixture
def assert_snapshot():
    """Return a function that compares JSON data with a stored snapshot. TEST_UPDATE_SNAPSHOTS=1 stores it first."""

    def assert_equal(name, data):
        path = SNAPSHOT_DIRECTORY / f"{name}.json"
        text = json.dumps(data, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
        if os.environ.get("TEST_UPDATE_SNAPSHOTS"):
            path.write_text(text)
        assert text == path.read_text()

    return assert_equal
