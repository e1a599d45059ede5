"""Which job of a matrix is responsible for a ticket."""

from datetime import UTC, datetime, timedelta

import pytest

from triage.cases.job_scope import is_job_responsible
from triage.memory.schema import Case, IndexedTicket, SourceCheckpoint

FILED_AT = datetime(2031, 3, 3, tzinfo=UTC)


@pytest.mark.parametrize(
    ("case", "read_days", "expected"),
    [
        pytest.param(None, {}, True, id="no case"),
        pytest.param(Case(), {}, True, id="no known job"),
        pytest.param(Case(filed_by=["search"]), {}, True, id="filed it"),
        pytest.param(Case(filed_by=["shop"], checkpoint_keys=["search"]), {"shop": 0}, True, id="sees the error"),
        pytest.param(Case(filed_by=["shop"]), {"search": 0}, False, id="the owner is in its first sweep"),
        pytest.param(Case(filed_by=["shop"]), {"search": 9, "shop": 8}, False, id="the owner runs daily"),
        pytest.param(Case(checkpoint_keys=["shop"]), {"search": 9, "shop": 9}, False, id="filed by an earlier release"),
        pytest.param(Case(filed_by=["shop"]), {"search": 9, "shop": 6}, True, id="the owner was removed"),
    ],
)
def test_the_search_job_is_responsible(case, read_days, expected):
    readings = {key: SourceCheckpoint(until=FILED_AT + timedelta(days=days)) for key, days in read_days.items()}
    assert is_job_responsible(IndexedTicket(filed_at=FILED_AT, case=case), ["search"], readings) is expected
