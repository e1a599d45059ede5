from contextlib import ExitStack

import pytest

from tests.evidence.support import EvidenceProject


@pytest.fixture
def project(tmp_path):
    with ExitStack() as stack:
        yield EvidenceProject(tmp_path, stack)
