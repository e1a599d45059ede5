from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from tests.e2e.environment import open_environment


@pytest.fixture
def e2e(tmp_path, retry_delays):
    with open_environment(tmp_path) as environment:
        yield environment


@pytest.fixture
def advance_clock():
    """Start a simulated clock, which in-process sweeps share with the fakes. Yield a function that advances it."""
    with time_machine.travel(datetime(2031, 3, 3, 9, tzinfo=UTC)) as traveller:
        yield lambda **duration: traveller.shift(timedelta(**duration))
